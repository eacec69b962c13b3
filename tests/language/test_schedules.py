"""The words in which a reminder's time may be given."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from mempage.errors import InputError
from mempage.language.schedules import schedule_of

ZONE = ZoneInfo("Europe/Berlin")
NOW = datetime(2026, 4, 15, 14, 20, tzinfo=ZONE)  # a Wednesday
# The time that is meant, with its first repeats, and ways to say it.
MEANINGS = """
04-15 14:30 = in 10 minutes | 10 min | 10m | in ten minutes' time
04-15 14:30 = 10 minutes from now | 10分钟后 | 十分钟以后 | 过10分钟
04-21 00:00, 04-28 00:00 = every Monday at midnight | Mondays at 12 at night | 每周一晚上12点
04-22 09:00, 04-29 09:00 = every week | 每周9点
04-15 16:00 = 2026-04-15 14:00 UTC | now + 100 minutes | +100m
04-15 14:21 = in a minute | in 60 seconds | 1分钟后 | 14:21
04-15 14:50 = in half an hour | 半小时后 | 半个小时之后 | 两刻钟后
04-15 15:05 = in forty-five minutes | 四十五分钟后 | 下午三点零五分
04-15 15:50 = in 1 hour and 30 minutes | 1h30m | in an hour and a half | 1.5 hours | 一个半小时后 | 1小时30分钟后
04-15 17:00 = at 5 | 5pm | 5 P.M. | today at 17:00 | 5 o'clock | 五点 | 今天下午5点 | １７：００ | 2026-04-15T15:00:00Z
04-15 20:30 = tonight at 8:30 | 8.30pm | half past eight | 今晚八点半 | 晚上8点30分 | this evening at 8:30
04-16 00:00 = midnight | tonight at 12 | 今晚12点 | 12am | tomorrow 0:00
04-16 02:30 = 02:30 | tonight at 2:30am | tonight at 2:30 | 今晚两点半 | 今晚凌晨两点半 | 2026-04-16 2:30
04-16 02:30 = 凌晨两点半 | tomorrow 2:30 am
04-16 08:00 = 08:00 | 8am | tomorrow at 8 | Tomorrow morning at eight | 明天早上8点 | 明早八点 | 周四8点 | 16号上午8点
04-15 14:30 = 2:30 | today at 2:30 | at two thirty | half two | at 230 | 2.30 | at 14h30 | at 1430 | 两点半
04-15 17:45 = quarter to six | a quarter to 6 pm | 545pm | five forty-five pm | 5:45p | 差一刻六点 | 六点差十五分
04-15 20:05 = 8:05 | five past eight | eight oh five | 5 minutes after 8 tonight | 八点零五
04-15 23:50 = ten to midnight | ten to twelve tonight | 11:50
04-16 00:00 = tonight at midnight | midnight tonight | 12 midnight | tonight at 12am | 半夜12点
04-16 14:30 = tomorrow at 2:30 | tmrw 2:30 | Thursday half past two | 2:30 tomorrow afternoon | 明天2:30
04-18 01:00 = Friday night at 1 | Friday night at 1am | 1am Saturday | 周五夜里一点
04-15 16:30 = this evening at 4:30 | 傍晚四点半
04-16 04:30 = tonight at 4:30 | 夜里四点半
04-16 17:45 = tomorrow at 5:45 | tomorrow at quarter to six
04-15 23:45 = at 11:45 | at quarter to twelve
04-16 12:45 = tomorrow at 12:45 | tomorrow at quarter to one
04-15 16:20 = in a couple of hours | in 2 hrs
04-24 09:00 = a week from Friday
04-25 09:00 = next weekend | 下周末
04-30 09:00 = at the end of the month | 月底 | the thirtieth
05-01 09:00 = the first of May | May first | on the 1st of next month | 1.5.2026
05-15 09:00 = next month | 下个月
04-16 14:30, 04-17 14:30 = every day at 2:30 starting tomorrow
04-30 09:00, 05-31 09:00 = on the last day of every month | 每月最后一天 | 每月底
04-16 09:00 = tomorrow | tomorrow morning | 明天 | 2026-04-16 | Thu 2026-04-16 09:00 CEST | 2026/4/16 9:00
04-16 12:00 = noon | at 12 | tomorrow at noon | 12 pm | 明天中午 | 明天中午12点
04-16 15:00 = tomorrow at 3 | tomorrow afternoon | 明天下午三点 | 明天3点
04-17 09:00 = Friday 9:00 | on Friday | this fri at 9 | next Friday
04-17 09:00 = 9am Friday | 星期五上午九点 | 这周五 | 后天 | the day after tomorrow
04-17 11:15 = 周五十一点一刻 | Friday at quarter past eleven
04-17 11:15 = in 2 days at 11:15 | 2026-04-17T11:15 | 2026-04-17T17:15+08:00
04-17 14:20 = in 2 days | in 48 hours | 两天后
04-18 09:00 = this weekend | 周末 | 大后天
04-22 09:00 = Wednesday | next week | next Wednesday | 下周三 | 下个星期
04-24 09:00 = Friday next week | 下周五 | April 24
04-24 09:00 = 24 April | the 24th of Apr, 2026 | Friday, April 24th at 9 | 四月二十四日
04-29 14:20 = in 2 weeks | 两周后 | 两个星期后
05-03 19:00 = May 3 7pm | 3 May 19:00 | on the 3rd at 7 in the evening | 下个月3号晚上7点 | 2026年5月3日19点
03-01 09:00 = March 1 | 明年3月1日
04-16 08:00, 04-17 08:00 = every day 8:00 | daily at 8am | 8:00 every morning | 每天早上8点 | 2026-04-16T08:00 every day
04-15 21:00, 04-16 21:00 = every night | each evening at 9 | 每晚九点
04-15 16:20, 04-15 18:20 = every 2 hours | every other hour | 每两个小时 | 每隔2小时
04-20 09:00, 04-27 09:00 = every Monday | Mondays at 9 | weekly on Monday | 每周一 | 每个星期一早上九点
04-16 07:00, 04-17 07:00, 04-20 07:00 = weekdays at 7 | every weekday 7:00
04-16 07:00, 04-17 07:00, 04-20 07:00 = every Mon-Fri 7am | 每个工作日7点 | 每周一到周五早上7点
04-17 09:00, 04-20 09:00, 04-22 09:00 = every Monday, Wednesday and Friday | 每周一三五 | 每周一、三、五9点
04-17 09:00, 04-20 09:00 = 每周一和周五
04-17 09:00, 05-01 09:00 = every other Friday at 9 | every 2 weeks on Friday | 每两周周五
04-30 09:00, 05-31 09:00, 06-30 09:00 = every month on the 31st | 每月31号
05-01 09:00, 06-01 09:00 = monthly on the 1st | every 1st of the month | 每个月一号
12-24 09:00, 12-24 09:00 = every year on December 24 | every December 24 | 每年12月24日
"""


@pytest.mark.parametrize("line", MEANINGS.strip().splitlines(), ids=lambda line: line.split(" = ")[1].split(" | ")[0])
def test_words_give_the_time_that_is_meant(line):
    meant, ways = line.split(" = ")
    read = {}
    for when in ways.split(" | "):
        try:
            times = [(schedule := schedule_of(when, NOW)).due]
        except InputError:
            read[when] = "refused"
            continue
        while schedule.every and len(times) < max(meant.count(",") + 1, 2):
            times.append(schedule.after(times[-1], ZONE))
        read[when] = ", ".join(f"{datetime.fromtimestamp(time, ZONE):%m-%d %H:%M}" for time in times)
    assert read == dict.fromkeys(read, meant)


@pytest.mark.parametrize(
    "when",
    "|soon|after lunch|3/4|25:00|13am|February 30|Monday April 24|10 minutes ago|every second"
    "|every 0 days|9:00 and 17:00|Monday or Friday|9am Tokyo time|in 99999999 years|13月1日|in -5 minutes|every|10"
    "|Friday in 2 weeks|9-10am|in 5|in March|morning and evening|tomorrow in 2 hours"
    "|every day until Friday|every hour on Monday|2 days before Friday|first Monday of every month|吃完饭".split("|"),
)
def test_what_is_not_understood_is_refused(when):
    with pytest.raises(InputError, match="in 10 minutes"):
        schedule_of(when, NOW)


@pytest.mark.parametrize("when", ["today 9am", "yesterday 9:00", "2024-04-17T09:00", "今天早上8点", date(2026, 4, 1)])
def test_a_time_that_has_passed_is_refused(when):
    with pytest.raises(InputError, match="has passed: it is Wed 2026-04-15 14:20"):
        schedule_of(when, NOW)


@pytest.mark.parametrize(
    ("eve", "in_utc"),
    [((3, 28), ["29 01:30", "30 00:30", "31 00:30"]), ((10, 24), ["25 00:30", "26 01:30", "27 01:30"])],
)
def test_an_hour_that_is_skipped_or_doubled_has_one_repeat(eve, in_utc):
    now = datetime(2026, *eve, 12, tzinfo=ZONE)
    times = [(schedule := schedule_of("every day 02:30", now)).due]
    times += [schedule.after(times[0], ZONE), schedule.after(times[0] + 36 * 3600, ZONE)]
    assert [f"{datetime.fromtimestamp(time, UTC):%d %H:%M}" for time in times] == in_utc
    for day in ("in 24 hours", timedelta(1)):
        assert schedule_of(day, now).due - now.timestamp() == 86_400


@pytest.mark.parametrize(
    ("now", "when", "due"),
    [
        ("23:28", "at 11:30", "15 23:30"),
        ("23:28", "at 12:15", "16 00:15"),
        ("23:28", "at 1:15", "16 01:15"),
        ("00:30", "tonight at 1am", "15 01:00"),
        ("00:30", "tonight at 11", "15 23:00"),
        ("15:02", "at 2:30", "16 14:30"),
        ("15:02", "this afternoon", "15 16:00"),
        ("20:10", "tonight", "15 21:00"),
        ("21:00", "at 8", "16 08:00"),
    ],
)
def test_the_hour_at_which_it_is_said_counts(now, when, due):
    schedule = schedule_of(when, datetime.fromisoformat(f"2026-04-15T{now}Z"))
    assert f"{datetime.fromtimestamp(schedule.due, UTC):%d %H:%M}" == due
