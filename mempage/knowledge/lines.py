"""The lines of core memory, read and written as facts."""

import re
from itertools import takewhile

from mempage.language.sentences import sentences
from mempage.records import Block
from mempage.stores.agent_store import AgentStore
from mempage.stores.facts import Facts, StoredFact

HUMAN = "human"
"""The block where facts about the user go."""
APP = "app"


def _parts(line: str, text: str) -> list[str]:
    """The line in two, if the text stands in it as whole sentences."""
    if text in line and (wanted := sentences(text)):
        own = sentences(line)
        if any(own[at : at + len(wanted)] == wanted for at in range(len(own))):
            return re.split(rf" *{re.escape(text)}", line, maxsplit=1)
    return []


def has_line(value: str, text: str) -> bool:
    return text in value and (f"\n{text}\n" in f"\n{value}\n" or any(_parts(line, text) for line in value.split("\n")))


def _without(value: str, text: str) -> str:
    while f"\n{text}\n" in f"\n{value}\n":
        value = f"\n{value}\n".replace(f"\n{text}\n", "\n")[1:-1]
    kept = []
    for line in value.split("\n"):
        was_blank = not line
        while parts := _parts(line, text):
            line = "".join(parts).strip()
        kept += [line] if line or was_blank else []
    return "\n".join(kept)


class Lines:
    """`author` is who changes them. All but the app keep out of blocks that others have attached, except `human`."""

    def __init__(self, store: AgentStore, author: str, facts: Facts) -> None:
        self._store, self._author, self._facts = store, author, facts

    def _writable_blocks(self) -> list[Block]:
        core = self._store.core
        alone = core.changeable(alone=self._author != APP)
        blocks = core.stored().values()
        return [block for row, block in blocks if not block.read_only and (row in alone or block.label == HUMAN)]

    def texts_in(self, value: str) -> dict[str, list[StoredFact]]:
        """The lines of a block, or their sentences where a whole line is no fact, each with its tellings."""
        lines = [line.strip() for line in value.splitlines() if line.strip()]
        known = self._facts.by_text([*lines, *sentences(value)])
        return {text: known[text] for line in lines for text in ([line] if known[line] else sentences(line))}

    def of(self, label: str) -> list[StoredFact]:
        """The facts of a block. A line that has none yet gets one, from the version that brought it."""
        blocks = self._store.core
        texts = self.texts_in(blocks.get(label).value)
        if new := [text for text, tellings in texts.items() if all(fact.until is not None for fact in tellings)]:
            versions = blocks.history(label)[::-1]
            for text in new:
                *_, first = takewhile(lambda version: text in version.value, versions)  # noqa: B023
                asked = self._store.recall.question_behind(first.message) if first.message else None
                self._facts.add([StoredFact(text, first.time.timestamp(), "", "state", *(asked or ()))])
            texts = self._facts.by_text(texts)
        return [next(fact for fact in reversed(tellings) if fact.until is None) for tellings in texts.values()]

    def all(self) -> list[StoredFact]:
        """The lines that are facts: those of `human`, and what the agent has saved in other blocks."""
        found: list[StoredFact] = []
        for block in self._writable_blocks():
            if block.label == HUMAN or any(version.message for version in self._store.core.history(block.label)):
                found += (fact for fact in self.of(block.label) if block.label == HUMAN or fact.message)
        return found

    def of_others(self) -> set[str]:
        """In a `human` that others have attached too, the lines that came from none of this agent's messages."""
        row, _ = self._store.core.stored().get(HUMAN, (None, None))
        if row is None or row in self._store.core.changeable(alone=True):
            return set()
        told = self.texts_in(self._store.core.get(HUMAN).value)
        return {text for text, tellings in told.items() if not any(fact.message for fact in tellings)}

    def put(self, label: str, text: str, share: float = 1.0, message: str | None = None) -> bool:
        """Says whether the block has it now. It is filled to that share of its limit at most."""

        def added(block: Block) -> Block:
            value = f"{block.value}\n{text}" if block.value else text
            fits = len(value) <= block.limit * share and not has_line(block.value, text)
            return block.model_copy(update={"value": value}) if fits else block

        is_unwritten = label == HUMAN and label not in self._store.core.stored()
        if not is_unwritten and label not in {block.label for block in self._writable_blocks()}:
            return False
        return text in self._store.core.edit(label, added, author=self._author, message=message).after.value

    def take(self, text: str) -> list[str]:
        """Returns the labels of the blocks that had it."""
        labels = [block.label for block in self._writable_blocks() if has_line(block.value, text)]
        for label in labels:
            self._store.core.edit(
                label,
                lambda block: block.model_copy(update={"value": _without(block.value, text)}),
                author=self._author,
            )
            self._facts.change(self._facts.of(text), block=label)
        return labels
