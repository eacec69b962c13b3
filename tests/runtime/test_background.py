import contextvars
import threading
from functools import partial

from mempage.runtime import background
from mempage.runtime.background import Background


def test_work_that_piles_up_is_bounded_and_the_newest_is_kept(monkeypatch):
    monkeypatch.setattr(background, "_MOST_JOBS", 3)
    scheduler, done = Background("test"), []
    for number in range(9):
        scheduler.submit(number, partial(done.append, number), delay=600)
    assert scheduler.finish(30)
    assert sorted(done) == [6, 7, 8]


def test_a_slow_job_holds_up_only_its_own_key():
    scheduler, done = Background("test", at_once=2), []
    started, other_done, release = threading.Event(), threading.Event(), threading.Event()

    def slow():
        started.set()
        release.wait(30)
        done.append("first")

    scheduler.submit("ann", slow)
    assert started.wait(30)
    scheduler.submit("ann", partial(done.append, "second"))
    scheduler.submit("bob", other_done.set)
    assert other_done.wait(30) and not scheduler.finish(0)
    release.set()
    assert scheduler.finish(30) and done == ["first", "second"]


def test_a_job_runs_again_while_it_has_more_and_a_failure_stops_no_other(caplog):
    scheduler, left = Background("test"), [False, True, True]
    scheduler.submit("broken", lambda: 1 / 0)
    scheduler.submit("long", left.pop)
    assert scheduler.finish(30) and not left
    assert "division by zero" in caplog.text


def test_a_job_does_not_inherit_the_context_of_the_turn_that_asked():
    scheduler, seen, turn = Background("test"), [], contextvars.ContextVar("turn", default=None)
    turn.set("streaming")
    scheduler.submit("job", lambda: seen.append(turn.get()))
    assert scheduler.finish(30) and seen == [None]
