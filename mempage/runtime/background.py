"""The scheduler of work that must not delay a reply. Each kind of work has its own, with its own limit."""

import contextvars
import logging
import threading
import time
from collections.abc import Callable, Hashable

from mempage.errors import MempageError
from mempage.runtime.forks import in_each_child
from mempage.runtime.workers import start

log = logging.getLogger("mempage")

Job = Callable[[], bool | None]
"""Does one piece of work, and returns True to be run again."""
# In a process that is never idle, they come faster than they are done. The oldest gives way.
_MOST_JOBS = 1024


class Background:
    """Runs `at_once` jobs side by side, but never two with one key.

    Jobs keep their progress in storage, so one that never runs is made up for later.
    """

    def __init__(self, name: str, patience: float | None = None, at_once: int = 1) -> None:
        self._name, self._patience, self._at_once = name, patience, at_once
        self.closed = False
        self._reset()
        in_each_child(self._reset)

    def _reset(self) -> None:
        self._waiting: dict[Hashable, tuple[float, Job]] = {}
        self._running: dict[Hashable, threading.Thread] = {}
        self._workers = 0
        self._changed = threading.Condition()

    def submit(self, key: Hashable, job: Job, delay: float = 0) -> None:
        """A job that already waits under `key` keeps its place, unless this one is due sooner."""
        due = time.monotonic() + delay
        with self._changed:
            if self.closed or (key in self._waiting and self._waiting[key][0] <= due):
                return
            self._waiting[key] = (due, job)
            if len(self._waiting) > _MOST_JOBS:
                del self._waiting[next(iter(self._waiting))]
            if self._workers < min(self._at_once, len(self._waiting.keys() | self._running.keys())):
                # An empty context, or the job's model calls would be streamed as part of the turn that asked.
                contextvars.Context().run(start, self._work)
                self._workers += 1
            self._changed.notify_all()

    def _work(self) -> None:
        while found := self._take():
            key, job = found
            again = self._run(job)
            with self._changed:
                del self._running[key]
                if again:
                    self.submit(key, job)
                self._changed.notify_all()

    def _take(self) -> tuple[Hashable, Job] | None:
        with self._changed:
            while free := [key for key in self._waiting if key not in self._running]:
                key = min(free, key=lambda key: self._waiting[key][0])
                if (wait := self._waiting[key][0] - time.monotonic()) <= 0:
                    self._running[key] = threading.current_thread()
                    return key, self._waiting.pop(key)[1]
                self._changed.wait(wait)
            self._workers -= 1
            return None

    def _run(self, job: Job) -> bool | None:
        try:
            return job()
        except BaseException as error:
            if not self.closed:
                unexpected = not isinstance(error, MempageError)
                log.warning("Background work failed (%s): %s", self._name, error, exc_info=unexpected)
            return False

    def finish(self, seconds: float) -> bool:
        """Makes the waiting jobs due now, and waits for them for `seconds` at most. Says whether all are done."""
        with self._changed:
            self._waiting = {key: (0, job) for key, (_, job) in self._waiting.items()}
            self._changed.notify_all()
            return self._changed.wait_for(lambda: self._is_at_rest() and not self._is_any_due(), seconds)

    def hurry(self, key: Hashable, seconds: float) -> None:
        """Makes the job under `key` due now, and waits for it for `seconds` at most."""
        with self._changed:
            if key in self._waiting:
                self.submit(key, self._waiting[key][1])
            self._changed.wait_for(lambda: key not in self._waiting and key not in self._running, seconds)

    def withdraw(self, key: Hashable, seconds: float) -> None:
        """For a caller who does that work itself. If the job has begun, it is waited for."""
        with self._changed:
            self._waiting.pop(key, None)
            self._changed.notify_all()
            self.hurry(key, seconds)

    def _is_at_rest(self) -> bool:
        """A job may close its own scheduler, and must not wait for itself."""
        return all(thread is threading.current_thread() for thread in self._running.values())

    def _is_any_due(self) -> bool:
        return any(due <= time.monotonic() for due, _ in self._waiting.values())

    def close(self) -> None:
        """Drops the waiting jobs, and waits for those in hand for as long as its patience lasts."""
        with self._changed:
            self.closed = True
            self._waiting.clear()
            self._changed.notify_all()
            self._changed.wait_for(self._is_at_rest, self._patience)
