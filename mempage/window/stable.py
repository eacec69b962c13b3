"""`stable_prompt`: core memory stays as it was at the start of the prompt, and its changes are told near the end.

A step notes the versions that its prompt began with, whenever they differ from those of the step before.
"""

from itertools import pairwise
from typing import NamedTuple

from mempage.knowledge.forget import checksum
from mempage.knowledge.lines import APP, HUMAN
from mempage.language import tokens
from mempage.language.markup import defuse, section
from mempage.records import Block, BlockVersion
from mempage.stores.agent_store import AgentStore
from mempage.stores.recall.log import Window
from mempage.window import prompt

# Stands among the versions, under a name that no block can have.
_FORGOTTEN = ""


class Core(NamedTuple):
    shown: prompt.CoreText
    changes: str = ""
    versions: dict[str, int] | None = None
    """For the next step to note."""


def _versions_in_force(window: Window, cache_seconds: int) -> dict[str, int]:
    recent = window.rows[len(window.rows) - window.since_summary :]
    for later, earlier in pairwise(reversed(recent)):
        if later.entry["time"] - earlier.entry["time"] > cache_seconds:
            break
        if versions := later.entry.get("core") or earlier.entry.get("core"):
            return versions
    return {}


def _changes(then: Block, now: Block) -> str:
    before, after = then.value.splitlines(), now.value.splitlines()
    lines = [f"No longer true: {line}" for line in before if line not in after]
    lines += [f"Now true: {line}" for line in after if line not in before]
    return section("BLOCK", defuse("\n".join(lines)), defuse(f"{now.label} has changed")) if lines else ""


def _is_corrected(store: AgentStore, label: str, since: list[BlockVersion]) -> bool:
    """Whether a person has taken a fact out. What the app alone keeps in a block is none, and may change each turn."""
    by_hand = ((old.value, new.value) for old, new in pairwise(since) if new.author == APP)
    taken = (set(old.splitlines()) - set(new.splitlines()) for old, new in by_hand)
    return any(taken) and (label == HUMAN or any(version.message for version in store.core.history(label)))


def stable_core(store: AgentStore, window: Window, blocks: dict[str, Block], limit: int, cache_seconds: int) -> Core:
    """Falls back to the present if the cache has lapsed, the changes do not fit, or a person took a fact back."""
    versions = _versions_in_force(window, cache_seconds)
    now = {label: block.version for label, block in blocks.items()} | {_FORGOTTEN: checksum(store)}
    present = Core(prompt.core_text(tuple(blocks.values()), limit), "", now)
    if versions == now:
        return Core(present.shown)
    if versions.keys() != now.keys() or versions[_FORGOTTEN] != now[_FORGOTTEN]:
        return present
    earlier = dict(blocks)
    for label, (row, block) in store.core.stored().items():
        if block.version != versions[label]:
            since = store.core.versions(row, versions[label])
            if not since or since[0].version != versions[label] or _is_corrected(store, label, since):
                return present
            earlier[label] = block.model_copy(update={"value": since[0].value, "version": versions[label]})
    shown = prompt.core_text(tuple(earlier.values()), limit)
    changes = "\n".join(filter(None, map(_changes, earlier.values(), blocks.values())))
    return present if shown.cut or shown.tokens + tokens.estimate(changes) + 2 > limit else Core(shown, changes)
