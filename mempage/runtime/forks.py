"""A forked child has its parent's locks, connections and queues, but not the threads that use them."""

import functools
import os
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar
from weakref import WeakMethod

T = TypeVar("T")
_resets: set[WeakMethod[Callable[[], None]]] = set()
# Windows does not fork.
register_at_fork = getattr(os, "register_at_fork", lambda **_: None)


class cached_property(functools.cached_property[T]):
    """Without Python 3.11's lock, which all instances share, and which a child may inherit held."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


def in_each_child(reset: Callable[[], None]) -> None:
    """Call this method after every fork, for as long as its object lives."""
    _resets.add(WeakMethod(reset, _resets.discard))


def _reset_all() -> None:
    for reference in list(_resets):
        if reset := reference():
            reset()


register_at_fork(after_in_child=_reset_all)
