import time
from contextlib import contextmanager
from datetime import datetime, timedelta

import pytest
from langgraph.checkpoint.base import id as checkpoint_ids
from langgraph.pregel import _checkpoint


@contextmanager
def clock_ahead(seconds):
    """Checkpoints made inside get the ids and times of a process whose clock runs ahead."""
    real = time.time_ns

    class Ahead(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(seconds=seconds)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: real() + seconds * 10**9)
        patch.setattr(checkpoint_ids, "_last_v6_timestamp", None)
        patch.setattr(_checkpoint, "datetime", Ahead)
        yield


class Clock:
    """For `clock=`. It stands still until it is moved."""

    def __init__(self, now):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, **span):
        self.now += timedelta(**span)
        return self.now
