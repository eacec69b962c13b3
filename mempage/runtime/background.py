"""A worker thread for what must not delay a reply."""

import logging
import threading
import time
from collections.abc import Callable, Hashable

from mempage.errors import MempageError
from mempage.runtime.forks import in_each_child

log = logging.getLogger("mempage")

Job = Callable[[], bool]
"""Does one short piece of work and says whether more is left."""
# In a process that is never idle, they come faster than one thread does them. The oldest gives way.
_MOST_JOBS = 1024


class Background:
    """Jobs keep their progress in storage, so one that never runs is made up for later."""

    def __init__(self, name: str, patience: float | None = None) -> None:
        self._name = name
        self._patience = patience
        self.closed = False
        self._start()
        in_each_child(self._start)

    def _start(self) -> None:
        self._jobs: dict[Hashable, tuple[float, Job]] = {}
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def submit(self, key: Hashable, job: Job, delay: float = 0) -> None:
        """A job already waiting under `key` keeps its place, unless this one is due sooner."""
        due = time.monotonic() + delay
        with self._changed:
            if self.closed or (key in self._jobs and self._jobs[key][0] <= due):
                return
            self._jobs[key] = (due, job)
            if len(self._jobs) > _MOST_JOBS:
                del self._jobs[next(iter(self._jobs))]
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._work, name=self._name, daemon=True)
                self._thread.start()
            self._changed.notify_all()

    def _next(self) -> tuple[Hashable, Job] | None:
        with self._changed:
            while self._jobs and not self.closed:
                key = min(self._jobs, key=lambda key: self._jobs[key][0])
                if (wait := self._jobs[key][0] - time.monotonic()) <= 0:
                    return key, self._jobs.pop(key)[1]
                self._changed.wait(wait)
            self._thread = None
            return None

    def _work(self) -> None:
        while found := self._next():
            if self._run(found[1]):
                self.submit(*found)

    def _run(self, job: Job) -> bool:
        try:
            return job()
        except Exception as error:
            if not self.closed:
                log.warning("Background work failed: %s", error, exc_info=not isinstance(error, MempageError))
            return False

    def finish(self, seconds: float) -> None:
        """Do the waiting jobs now, on this thread. No piece of work starts after `seconds`."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with self._changed:
                if not self._jobs:
                    return
                key, (_, job) = self._jobs.popitem()
            if self._run(job):
                self.submit(key, job)

    def close(self) -> None:
        """Drops waiting jobs and waits for the piece of work in hand."""
        with self._changed:
            self.closed = True
            self._jobs.clear()
            self._changed.notify_all()
            thread = self._thread
        if thread and thread is not threading.current_thread():
            thread.join(self._patience)
