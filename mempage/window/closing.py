"""Chooses the last line of a turn's prompt, which a small model heeds more than all before it."""

from collections.abc import Sequence

from mempage.entries import opening_of
from mempage.knowledge.prefetch import FOLLOW, HEED, LAST_SITTING
from mempage.search.query import asks_what_was_told
from mempage.stores.recall.log import Window
from mempage.window.prompt import wording_for


def closing_for(window: Window, recalled: Sequence[str]) -> str:
    turn = [row.entry for row in window.rows[opening_of(window.rows) :]]
    if not turn or "notice" in turn[0]:
        return ""
    text, parts = turn[0]["text"], {ref[0] for ref in recalled}
    kinds = {
        "hint": any(entry.get("notice") == "hint" for entry in turn),
        "event": turn[0]["role"] == "event",
        "advice": HEED in parts,
        "last time": LAST_SITTING in parts,
        "memory" if parts else "no memory": asks_what_was_told(text),
        "instructed": FOLLOW in parts,
    }
    return wording_for(text).closings[next((kind for kind, fits in kinds.items() if fits), "")]
