"""Which groups stay in the window."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from mempage.window.render import Group

_TOKENS = attrgetter("tokens")


class Split(NamedTuple):
    evicted: list[Group]
    kept: list[Group]
    anchor: Group | None
    """The message that opened the turn, when the split falls inside that turn. It stays in view."""

    @property
    def visible(self) -> list[Group]:
        return [self.anchor, *self.kept] if self.anchor else self.kept


def cost(groups: Sequence[Group]) -> int:
    total: int = sum(map(_TOKENS, groups))
    return total


def split_at(groups: Sequence[Group], index: int) -> Split:
    anchor = None
    if not groups[index].opens_turn:
        anchor = next((group for group in reversed(groups[:index]) if group.opens_turn), None)
    return Split(list(groups[:index]), list(groups[index:]), anchor)


def split(groups: Sequence[Group], target: int) -> Split:
    """Keep the newest groups that fit in `target`: whole turns, or the end of a turn that is too long."""
    remaining = cost(groups)
    if remaining <= target:
        return Split([], list(groups), None)
    opening = max((index for index, group in enumerate(groups) if group.opens_turn), default=-1)
    # A notice after the newest step must not push out results that the model has yet to read.
    newest = len(groups) - 1
    while newest > max(opening, 0) and "notice" in groups[newest].first.entry:
        newest -= 1
    anchor_cost = groups[opening].tokens if opening >= 0 else 0
    for index, group in enumerate(groups[:newest]):
        if (group.opens_turn and remaining <= target) or (index > opening and remaining + anchor_cost <= target):
            return split_at(groups, index)
        remaining -= group.tokens
    return split_at(groups, newest)


def fit(groups: Sequence[Group], room: int) -> list[Group]:
    """The groups that can be sent now. This alone guarantees that no request overflows."""
    visible = split(groups, room).visible
    while len(visible) > 1 and cost(visible) > room:
        visible.pop()
    return visible
