from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mempage.stores.search.dates import find_period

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
    ],
)
def test_a_query_names_a_period(queries, first, last):
    for query in queries.split("|"):
        period, _ = find_period(query, NOW)
        assert (f"{period.start:%F}", f"{period.end - timedelta(1):%F}") == (first, last), query


@pytest.mark.parametrize("query", ["may i ask", "we march on", "31 february", "room 2024b", "the fall of rome"])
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
