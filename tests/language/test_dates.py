from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mempage.language.periods import find_period, period_of

NOW = datetime(2025, 3, 12, 15, 30, tzinfo=UTC)  # a Wednesday


@pytest.mark.parametrize(
    ("queries", "first", "last"),
    [
        ("yesterday|last night|昨天|昨日|어제|1 day ago", "2025-03-11", "2025-03-11"),
        ("the day before yesterday|前天|一昨日|two days ago|两天前|2일 전", "2025-03-10", "2025-03-10"),
        ("today|今天|오늘", "2025-03-12", "2025-03-12"),
        ("last week|上周|先週|지난주|a week ago", "2025-03-03", "2025-03-09"),
        ("last month|上个月|先月|in february", "2025-02-01", "2025-02-28"),
        ("last year|去年|in 2024|2024年|작년", "2024-01-01", "2024-12-31"),
        ("last march|march 2024|march last year|去年三月|去年の3月|작년 3월|2024-03", "2024-03-01", "2024-03-31"),
        ("in march|三月", "2025-03-01", "2025-03-31"),
        ("in december|十二月", "2024-12-01", "2024-12-31"),
        ("on 8 may, 2023|may 8th 2023|2023-05-08|2023年5月8日|2023년 5월 8일", "2023-05-08", "2023-05-08"),
        ("去2023-05-08的会|2023/5/8", "2023-05-08", "2023-05-08"),
        ("last friday|on friday", "2025-03-07", "2025-03-07"),
        ("last wednesday", "2025-03-05", "2025-03-05"),
        ("last summer|summer of 2024|去年夏天|in the summer", "2024-06-01", "2024-08-31"),
        ("大前天|three days ago|三天前|3天之前|上周日|上个星期天", "2025-03-09", "2025-03-09"),
        ("上周三|上个星期三|上礼拜三|上週三|上周的周三|先週の水曜日|지난주 수요일", "2025-03-05", "2025-03-05"),
        ("monday last week|on monday of last week|last week on monday|上周一", "2025-03-03", "2025-03-03"),
        ("this monday|monday this week|这周一|本周一|周一|星期一", "2025-03-10", "2025-03-10"),
        ("上上周|上上个星期|the week before last|two weeks ago|先々週", "2025-02-24", "2025-03-02"),
        ("上上周五|friday the week before last|上个月28号", "2025-02-28", "2025-02-28"),
        ("上上个月|the month before last|两个月前|january this year", "2025-01-01", "2025-01-31"),
        ("大前年|three years ago", "2022-01-01", "2022-12-31"),
        ("last weekend|上周末|上个周末|先週末", "2025-03-08", "2025-03-09"),
        ("上周三次迟到|上周一共花了多少|上周天气", "2025-03-03", "2025-03-09"),
        ("23.01.2024|23/1/2024|1/23/2024|2024.1.23", "2024-01-23", "2024-01-23"),
        ("in the last three days|the past 3 days|最近三天|过去3天", "2025-03-09", "2025-03-12"),
        (
            "since march 5|after 4 march|since last wednesday|3月5日以来|3月4号之后|上周二以后",
            "2025-03-05",
            "2025-03-12",
        ),
        ("since february|after january|从二月开始|上个月以来", "2025-02-01", "2025-03-12"),
        ("between march 3 and march 6|from 3 to 6 march|march 3-6, 2025|3月3日到6日", "2025-03-03", "2025-03-06"),
        ("上周一到周四|从上周一到上周四|2025-03-03 to 2025-03-06|3月3日和3月6日之间", "2025-03-03", "2025-03-06"),
        ("from march to may 2023|2023年3月到5月|between march 2023 and may", "2023-03-01", "2023-05-31"),
        ("from november to february 2024|2023年11月至2024年2月", "2023-11-01", "2024-02-29"),
        ("between 2021 and 2022|from 2021 to 2022", "2021-01-01", "2022-12-31"),
        ("from monday to yesterday|周一到昨天|from monday to tuesday", "2025-03-10", "2025-03-11"),
    ],
)
def test_a_query_names_a_period(queries, first, last):
    for query in queries.split("|"):
        period, _ = find_period(query, NOW)
        assert (f"{period.start:%F}", f"{period.end - timedelta(1):%F}") == (first, last), query


@pytest.mark.parametrize(
    "query", ["before march", "until february", "prior to 1 march", "三月之前", "3月1日前", "到上个月为止"]
)
def test_before_a_date_is_all_the_time_up_to_it(query):
    period, rest = find_period(query, NOW)
    assert (period.start.year < 2000, f"{period.end:%F}", rest.strip("到 ")) == (True, "2025-03-01", "")


@pytest.mark.parametrize(
    "query",
    [
        *("may i ask", "we march on", "31 february", "room 2024b", "the fall of rome", "3/4/2024"),
        *(
            "目前天气",
            "以前天天跑步",
            "马上周末了",
            "如今天气",
            "过去年轻",
            "下周三",
            "每个星期三",
            "on monday next week",
        ),
    ],
)
def test_words_that_only_look_like_dates(query):
    assert find_period(query, NOW) == (None, query)


PIECES = [
    "last ",
    "in ",
    "may",
    "29 ",
    "february ",
    "0",
    "9999",
    "2024",
    "-",
    "十",
    "年",
    "月",
    "日",
    "前",
    " years ago",
    *("before ", "since ", " to ", "到", "上周", "三", "以后", "31日"),
]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.datetimes(datetime(1990, 1, 1), datetime(2100, 1, 1)))
def test_any_period_found_runs_forward(query, now):
    period, _ = find_period(query, now.replace(tzinfo=UTC))
    assert period is None or period.start < period.end


def dinners(memory, *times):
    memory.recall.add([{"role": "user", "content": "We had dinner out.", "time": t, "id": t} for t in times])


@pytest.mark.parametrize("query", ["dinner last March", "去年三月 dinner", "dinner on March 14, 2024"])
def test_a_date_in_the_query_picks_among_equals(make_memory, query):
    memory = make_memory(clock=lambda: NOW, timezone="UTC")
    dinners(memory, "2023-03-14", "2024-03-14", "2024-09-01", "2025-03-10")
    assert memory.recall.search(query)[0].id == "2024-03-14"


def test_a_month_without_a_year_is_the_latest_with_messages(make_memory):
    memory = make_memory(clock=lambda: NOW, timezone="UTC")
    dinners(memory, "2020-06-10", "2021-06-10", "2021-11-10")
    assert memory.recall.search("dinner in June")[0].id == "2021-06-10"


def test_a_date_alone_finds_that_day(make_memory):
    memory = make_memory(clock=lambda: NOW, timezone="UTC")
    dinners(memory, "2025-02-01", "2025-03-11")
    assert [hit.id for hit in memory.recall.search("what happened yesterday?")] == ["2025-03-11"]


def test_a_date_that_a_message_spells_out_is_found_too(make_memory):
    memory = make_memory(clock=lambda: NOW, timezone="UTC")
    memory.recall.add([("user", "The wedding is on 5 October."), ("user", "The wedding cake is lemon.")])
    assert "October" in memory.recall.search("wedding on October 5")[0].text


@pytest.mark.parametrize(("zone", "expected"), [("UTC", "2025-03-11T03:00Z"), ("Asia/Tokyo", "2025-03-12T03:00Z")])
def test_yesterday_depends_on_the_time_zone(make_memory, zone, expected):
    memory = make_memory(clock=lambda: NOW, timezone=zone)  # In Tokyo it is the 13th already.
    dinners(memory, "2025-03-11T03:00Z", "2025-03-12T03:00Z")
    hit = memory.recall.search("dinner yesterday")[0]
    assert (hit.id, hit.time.tzinfo) == (expected, ZoneInfo(zone))


def test_start_and_end_are_days_of_the_agents_zone(make_memory):
    memory = make_memory(timezone="Asia/Shanghai")
    dinners(memory, "2025-03-10T15:59Z", "2025-03-10T16:00Z", "2025-03-11T15:59Z", "2025-03-11T16:00Z")
    for query in (None, "dinner"):
        hits = memory.recall.search(query, start="2025-03-11", end="2025-03-11")
        assert {hit.id for hit in hits} == {"2025-03-10T16:00Z", "2025-03-11T15:59Z"}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("dinner before February", "2024-11-20"),
        ("dinner after February", "2025-03-09"),
        ("dinner between January and February", "2025-02-02"),
        ("大前天 dinner", "2025-03-09"),
    ],
)
def test_a_side_of_a_date_picks_among_equals(make_memory, query, expected):
    memory = make_memory(clock=lambda: NOW, timezone="UTC")
    dinners(memory, "2024-11-20", "2025-03-09", "2025-02-02")
    assert memory.recall.search(query)[0].id == expected


@pytest.mark.parametrize(
    ("query", "wanted", "from_then", "then"),
    [
        ("invoice 2024-11", "Invoice 2024-11 is paid.", "Invoice 2024-12 is open.", "2024-11-05"),
        ("build 2024.11.05", "Build 2024.11.05 is broken.", "Build 2024.10.30 is out.", "2024-11-05"),
        ("birthday of April", "The birthday of April is soon.", "The birthday of Tom is soon.", "2024-04-05"),
        ("a letter from May", "I had a letter from May.", "I had a letter from Tom.", "2024-05-05"),
        ("article in USA Today", "My article is in USA Today.", "My article is in the USA.", "2025-03-12"),
        ("五月天的演唱会", "我去了五月天的演唱会。", "我去了周杰伦的演唱会。", "2024-05-05"),
    ],
)
def test_a_code_or_a_name_that_looks_like_a_date_is_text_too(make_memory, query, wanted, from_then, then):
    memory = make_memory(clock=lambda: NOW, timezone="UTC", embeddings=False)
    said = {wanted: "2025-02-01", from_then: then}
    memory.recall.add([{"role": "user", "content": text, "time": time} for text, time in said.items()])
    assert [hit.text for hit in memory.recall.search(query)] == [wanted, from_then]


@pytest.mark.parametrize(
    ("words", "direction", "first", "days"),
    [
        ("last Friday", "future", "2026-03-06", 1),
        ("until Friday", "future", "2026-03-13", 1),
        ("since Friday", "past", "2026-03-06", 1),
        ("Wednesday", "future", "2026-03-11", 1),
        ("next Wednesday", "past", "2026-03-18", 1),
        ("two weeks ago", "past", "2026-02-23", 7),
        ("in three days", "future", "2026-03-14", 1),
        ("for two weeks", "future", "2026-03-11", 15),
        ("in January", "past", "2026-01-01", 31),
        ("January", "future", "2027-01-01", 31),
        ("next March", "future", "2027-03-01", 31),
        ("from 30 May to 2 June", "future", "2026-05-30", 4),
        ("the 5th", "future", "2026-04-05", 1),
        ("下周三", "future", "2026-03-18", 1),
        ("明年三月", "future", "2027-03-01", 31),
        ("2019", "past", "2019-01-01", 365),
        ("2026-04-02T09:30:00Z", "past", "2026-04-02", 1),
    ],
)
def test_the_words_of_a_time_are_read_in_a_direction(words, direction, first, days):
    period = period_of(words, datetime(2026, 3, 11, 15), direction)
    assert (f"{period.start:%F}", (period.end - period.start).days) == (first, days)


@pytest.mark.parametrize("words", ["", "soon", "31 February", "am 3. März 2027", "3/4/2026"])
def test_words_that_are_not_understood_give_no_period(words):
    assert period_of(words, datetime(2026, 3, 11, 15), "future") is None
