"""What a process waits for when it ends."""

import threading
from weakref import WeakSet

from mempage.runtime.background import Background
from mempage.window import after_turn


def test_a_process_waits_for_one_timeout_in_all_however_many_agents_hang(make_agent, monkeypatch):
    monkeypatch.setattr(after_turn, "_open", WeakSet())
    release, allowed, finish = threading.Event(), [], Background.finish
    monkeypatch.setattr(Background, "finish", lambda self, seconds: allowed.append(seconds) or finish(self, seconds))
    for name in ("ada", "bo", "cy"):
        make_agent(name, timeout=0.1, embeddings=False)._after_turn._learning.submit(name, release.wait, delay=600)
    try:
        after_turn._finish_all()
        after_turn._close_all()
    finally:
        release.set()
    assert sum(seconds for seconds in allowed if seconds > 0) <= 0.1
