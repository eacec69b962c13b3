import time
from datetime import UTC, datetime

import pytest

from mempage import Agent
from mempage.runtime.zones import moment_at


@pytest.fixture
def as_on_windows(monkeypatch):
    """In a zone with summer time, and with no local time before 1970."""
    unlimited = time.localtime

    def localtime(seconds=None):
        if seconds is not None and seconds < 0:
            raise OSError(22, "Invalid argument")
        return unlimited(seconds)

    for name, value in {"localtime": localtime, "timezone": 18_000, "altzone": 14_400, "daylight": 1}.items():
        monkeypatch.setattr(time, name, value)
    monkeypatch.delenv("MEMPAGE_TIMEZONE", raising=False)


def test_a_date_before_1970_is_a_date_like_any_other(as_on_windows, tmp_path):
    with Agent("ada", model="offline", data_dir=tmp_path, embeddings=False) as agent:
        agent.memory.recall.add([{"role": "user", "content": "We sailed to Cork.", "time": "1965-03-03"}], thread="old")
        for text in ("I was born on 3 March 1965.", "What happened in 1969?", "我1965年3月出生"):
            assert agent.send(text).stop_reason == "reply"
        assert f"{agent.memory.recall.search('Cork')[0].time:%F %R}" == "1965-03-03 00:00"


def test_a_negative_unix_time():
    assert moment_at(-86_399.5, UTC) == datetime(1969, 12, 31, 0, 0, 0, 500_000, UTC)
