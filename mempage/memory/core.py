"""`memory.core`."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from mempage.entries import checked_name, checked_text, storable
from mempage.errors import InputError, NotFoundError
from mempage.knowledge.editing import editing
from mempage.memory.tier import Tier, durable
from mempage.records import Block, BlockVersion
from mempage.settings import explain
from mempage.stores.core import checked_label


def _revised(block: Block, **changes: Any) -> Block:
    try:
        return Block(**dict(block) | {name: value for name, value in changes.items() if value is not None})
    except ValidationError as error:
        raise InputError(f"Bad block {explain(error)}") from None


def _first(label: str, **given: Any) -> Block:
    block = _revised(Block(label=checked_label(label)), **given)
    if len(block.value) > block.limit:
        raise InputError(f"Block {label!r} would have {len(block.value)} characters and its limit is {block.limit}.")
    return block


class CoreMemory(Tier, Mapping[str, Block]):
    """The blocks that are always in the prompt, by label. Each is a frozen snapshot."""

    def __getitem__(self, label: str) -> Block:
        return self._store.core.get(label)

    def __iter__(self) -> Iterator[str]:
        return iter(self._store.core.all())

    def __len__(self) -> int:
        return len(self._store.core.all())

    @durable
    def set(
        self,
        label: str,
        text: str,
        expected_version: int | None = None,
        *,
        limit: int | None = None,
        description: str | None = None,
        read_only: bool | None = None,
    ) -> Block:
        """Write a block, or make it. With `expected_version`, only if nobody has written since.

        `read_only` binds the model, not your code.
        """
        blocks = self._store.core
        value = storable(checked_text(text, "A block's value"))
        changes = {"value": value, "limit": limit, "description": description, "read_only": read_only}
        if label not in self and not expected_version:
            blocks.create_by_hand(label, _first(label, **changes))
            expected_version = None
        with editing(self._store, label, self._store.now().timestamp()):
            return blocks.edit(
                label, lambda block: _revised(block, **changes), author="app", expected_version=expected_version
            ).after

    @durable
    def append(self, label: str, text: str) -> Block:
        """Add a line. Appends from several writers at once all land."""
        line = storable(checked_text(text, "A block's value"))
        with editing(self._store, self[label].label, self._store.now().timestamp()):
            return self._store.core.edit(
                label, lambda b: _revised(b, value=f"{b.value}\n{line}" if b.value else line), author="app"
            ).after

    @durable
    def delete(self, label: str) -> None:
        """Remove one of the agent's own blocks with its history. `human` and `agent` come back empty."""
        blocks = self._store.core
        if blocks.get(label).shared:
            raise InputError(f"Block {label!r} is shared. Detach it instead.")
        with editing(self._store, label, self._store.now().timestamp()):
            blocks.delete([row for row, block in blocks.stored().values() if block.label == label])

    def history(self, label: str) -> list[BlockVersion]:
        """Oldest first."""
        return self._store.core.history(label)

    def revert(self, label: str, version: int) -> Block:
        """Bring back an earlier value, as a new version."""
        for earlier in self.history(label):
            if earlier.version == version:
                return self.set(label, earlier.value, limit=max(self[label].limit, len(earlier.value)))
        raise NotFoundError(f"Block {label!r} has no version {version}.")

    @durable
    def attach(
        self,
        label: str,
        shared: str,
        read_only: bool = False,
        *,
        value: str | None = None,
        limit: int | None = None,
        description: str | None = None,
    ) -> Block:
        """Use the block `label` of the group `shared`. The last three count only if it is new."""
        first = _first(label, value=value, limit=limit, description=description)
        self._store.core.attach(label, checked_name(shared, "A shared name"), read_only, first)
        return self[label]

    @durable
    def detach(self, label: str) -> None:
        self._store.core.detach(label)

    def __repr__(self) -> str:
        return repr({label: block.value for label, block in self.items()})

    def _repr_html_(self) -> str:
        from mempage.views.notebook import blocks_html

        return blocks_html(list(self.values()))
