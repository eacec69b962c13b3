from datetime import UTC, datetime

import pytest

from mempage.language.named_days import named_days

SAID = datetime(2026, 11, 10, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I renewed it the day before yesterday.", "2026-11-08"),
        ('I got a 55" screen yesterday, and a 27" one.', "2026-11-09"),
        ("Tomorrow I pick up the van.", "2026-11-11"),
        ("我下周三去上海。", "2026-11-18"),
        ("I broke my wrist in 2019, on March 3.", "2019-03-03"),
        ("I got it last year on September 20.", "2025-09-20"),
        ("I joined on October 5.", "probably 2026-10-05"),
        ("The show is on January 5.", "probably 2027-01-05"),
        ("I bought it three weeks ago.", "about 2026-10-20"),
        ("I went last weekend.", "about 2026-11-07"),
        ("I moved in September.", "about 2026-09-15"),
        ("I left a year ago.", "about 2025-11-10"),
    ],
)
def test_a_day_is_read_from_that_of_its_message(text, expected):
    assert [f"{one.hedge} {one.day}".strip() for one in named_days(text, SAID)] == [expected]


@pytest.mark.parametrize(
    "text",
    [
        "I joined the choir on January 5.",
        "Our wedding is booked for August 14.",
        "My passport expires on 10 June.",
        "The interview is on Friday.",
        "I quit 1.5 months ago.",
        "I adopted her a week ago yesterday.",
        "The service is two weeks from today.",
        "I sold it last year.",
        "I had surgery on October 5, my first since 2009.",
        "My lease ends in August.",
        "I flew to Tokyo on February 2.",
        "我是2月2号搬的家。",
        "It was two years and three months ago.",
        "It was half a year ago.",
        "It was the last night of our trip.",
        "I paid on the 28th of last month.",
        "一百二十天前我搬了家。",
        "我打算在2030年前还清房贷。",
        "I finished it in 3 days.",
        'Her postcard of long ago says: "Rain here. We sail tomorrow."',
        "The log has `retry tomorrow` in it.",
        "我很喜欢《昨天》这首歌。",
        "奶奶是农历9月12日过的生日，我去了。",
    ],
)
def test_a_doubtful_day_is_left_out(text):
    assert named_days(text, SAID) == []
