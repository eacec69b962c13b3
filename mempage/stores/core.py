"""Core memory: versioned blocks, an agent's own or shared."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from mempage.entries import checked_name, storable
from mempage.errors import ConfigError, ConflictError, InputError, NotFoundError
from mempage.records import Block, BlockVersion
from mempage.stores.place import Place

DEFAULT_BLOCKS = {
    "human": Block(label="human", description="What you know about the user"),
    "agent": Block(label="agent", description="Who you are"),
}
MAX_LABEL_CHARS = 100
ERASED_AUTHOR = "(erased agent)"
SETTINGS_AUTHOR = "settings"
_SHARED = "shared:"
_COLUMNS = "b.id, b.owner, b.label, b.description, b.char_limit, b.version, v.value"
_CURRENT = "JOIN block_versions v ON v.block = b.id AND v.version = b.version"


class BlockFullError(InputError):
    pass


class StaleBlockError(ConflictError):
    pass


class Edit(NamedTuple):
    before: Block
    after: Block


def first_values(given: Mapping[str, str | Block]) -> dict[str, Block]:
    """The default blocks, overlaid with the `blocks=` option."""
    blocks = dict(DEFAULT_BLOCKS)
    for label, first in given.items():
        block = Block(value=first) if isinstance(first, str) else first
        description = block.description or blocks.get(label, block).description
        blocks[checked_label(label)] = block.model_copy(update={"label": label, "description": description})
        if block.shared is not None:
            checked_name(block.shared, "A shared name")
        if len(block.value) > block.limit:
            raise ConfigError(
                f"Block {label!r} has {len(block.value)} characters and a limit of {block.limit}. "
                "Pass Block(value=..., limit=...) with a higher limit."
            )
    return blocks


def checked_label(label: str) -> str:
    if len(checked_name(label, "A block's label")) > MAX_LABEL_CHARS or not label.isprintable():
        raise InputError(f"A block's label must be one line of at most {MAX_LABEL_CHARS} characters.")
    return label


def _is_blank_default(block: Block) -> bool:
    return block.version == 1 and block.model_copy(update={"version": 0}) == DEFAULT_BLOCKS[block.label]


def own_owner(agent: int) -> str:
    return f"agent:{agent}"


class Blocks:
    def __init__(self, store: Place) -> None:
        self._store = store
        self._db = store.db

    def stored(self, agent: int | None = None, *, with_shared: bool = True) -> dict[str, tuple[int, Block]]:
        """Row and block by label. An attached block hides the agent's own of the same label."""
        agent = agent or self._store.agent
        rows = self._db.rows(
            f"SELECT 0, b.read_only, {_COLUMNS} FROM blocks b {_CURRENT} WHERE b.owner = ? UNION ALL "
            f"SELECT 1, l.read_only, {_COLUMNS} FROM block_links l JOIN blocks b ON b.id = l.block {_CURRENT} "
            "WHERE l.agent = ? ORDER BY 1, 3",
            *(own_owner(agent), agent if with_shared else -1),
        )
        return {
            label: (
                row,
                Block(
                    value=value,
                    limit=limit,
                    description=description,
                    read_only=bool(read_only),
                    label=label,
                    version=version,
                    shared=owner.removeprefix(_SHARED) if linked else None,
                ),
            )
            for linked, read_only, row, owner, label, description, limit, version, value in rows
        }

    def all(self) -> dict[str, Block]:
        return DEFAULT_BLOCKS | {label: block for label, (_, block) in self.stored().items()}

    def get(self, label: str) -> Block:
        blocks = self.all()
        if label not in blocks:
            raise NotFoundError(f"There is no block {label!r}. The blocks are: {', '.join(blocks)}.")
        return blocks[label]

    def ensure(self, first: Mapping[str, Block], agent: int | None = None) -> None:
        """Create or attach what is missing, and fill what was never written. Nobody's edit is overwritten."""
        agent = agent or self._store.scope(create=True).id
        own = self.stored(agent, with_shared=False)
        seen = self.stored(agent) if any(block.shared for block in first.values()) else {}
        for label, block in first.items():
            row, now = (seen if block.shared else own).get(label, (0, None))
            if block.shared and not (now and (now.shared, now.read_only) == (block.shared, block.read_only)):
                self.attach(label, block.shared, block.read_only, block)
                row, now = self.stored(agent)[label]
            if not now:
                self.create(own_owner(agent), label, block)
            elif block.read_only and block.value and storable(block.value) != now.value and self._follow(row, block):
                continue
            elif not block.shared and block != DEFAULT_BLOCKS.get(label, block) and _is_blank_default(now):
                with self._db.transaction():
                    self._db.run("UPDATE blocks SET version = version WHERE id = ?", row)
                    if self.stored(agent, with_shared=False).get(label) == own[label]:
                        self.delete([row])
                        self.create(own_owner(agent), label, block)

    def _follow(self, row: int, block: Block) -> bool:
        """Gives a read-only block the code's new value, if the code wrote its last. A blank one waits for a value."""
        last = self._db.row(
            f"SELECT b.version FROM blocks b {_CURRENT} WHERE b.id = ? AND v.message IS NULL AND (b.read_only = 1 AND "
            "(b.version = 1 OR v.author = ?) OR b.version = 1 AND v.value = '' AND b.owner LIKE ?)",
            *(row, SETTINGS_AUTHOR, f"{_SHARED}%"),
        )
        if last:
            with self._db.transaction():
                if self._db.rows(
                    "UPDATE blocks SET version = version + 1, char_limit = ?, description = ?, read_only = 1 "
                    "WHERE id = ? AND version = ? RETURNING id",
                    *(block.limit, storable(block.description), row, last[0]),
                ):
                    now = self._store.now()
                    new = BlockVersion(version=last[0] + 1, value=block.value, author=SETTINGS_AUTHOR, time=now)
                    self._add_version(row, new)
        return bool(last)

    def create_by_hand(self, label: str, block: Block) -> None:
        """The empty message tells a read-only block from one that `blocks=` made, which would follow the code."""
        message = "" if block.read_only else None
        first = BlockVersion(version=1, value=block.value, author="app", time=self._store.now(), message=message)
        self.create(own_owner(self._store.scope(create=True).id), label, block, [first])

    def create(self, owner: str, label: str, block: Block, history: list[BlockVersion] | None = None) -> None:
        history = history or [BlockVersion(version=1, value=block.value, author="app", time=self._store.now())]
        with self._db.transaction():
            row = self._db.value(
                "INSERT INTO blocks (owner, label, description, char_limit, read_only, version) "
                "VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING id",
                *(owner, label, storable(block.description), block.limit, int(block.read_only)),
                history[-1].version,
            )
            for version in history if row else ():
                self._add_version(row, version)

    def _add_version(self, row: int, new: BlockVersion) -> None:
        self._db.run(
            "INSERT INTO block_versions VALUES (?, ?, ?, ?, ?, ?)",
            *(row, new.version, new.author, new.time.timestamp(), new.message, storable(new.value)),
        )

    def edit(
        self,
        label: str,
        change: Callable[[Block], Block],
        *,
        author: str,
        message: str | None = None,
        expected_version: int | None = None,
    ) -> Edit:
        """Apply `change` to the newest value. No other writer gets in between."""
        with self._db.transaction():
            if label in DEFAULT_BLOCKS and label not in self.stored():
                self.ensure({label: DEFAULT_BLOCKS[label]})
                expected_version = 1 if expected_version == 0 else expected_version
            self.get(label)
            row = self.stored()[label][0]
            # Takes the row's lock on Postgres. SQLite's transaction excludes other writers already.
            self._db.run("UPDATE blocks SET version = version WHERE id = ?", row)
            before = self.stored()[label][1]
            if before.shared and before.read_only:
                raise InputError(f"Block {label!r} is attached read-only.")
            if expected_version not in (None, before.version):
                raise StaleBlockError(
                    f"Block {label!r} is at version {before.version}, not {expected_version}. Read it again."
                )
            after = change(before)
            if len(after.value) > after.limit:
                raise BlockFullError(
                    f"Block {label!r} would have {len(after.value)} characters and its limit is {after.limit}."
                )
            if after.value != before.value:
                after = after.model_copy(update={"version": before.version + 1})
                now = self._store.now()
                self._add_version(
                    row,
                    BlockVersion(version=after.version, value=after.value, author=author, time=now, message=message),
                )
            self._db.run(
                "UPDATE blocks SET version = ?, char_limit = ?, description = ?, read_only = ? WHERE id = ?",
                *(after.version, after.limit, storable(after.description), int(after.read_only), row),
            )
        return Edit(before, after)

    def history(self, label: str) -> list[BlockVersion]:
        self.get(label)
        found = self.stored().get(label)
        return self.versions(found[0]) if found else []

    def versions(self, row: int, first: int = 0) -> list[BlockVersion]:
        return [
            BlockVersion(version=version, value=value, author=author, time=self._store.local(time), message=by)
            for version, value, author, time, by in self._db.rows(
                "SELECT version, value, author, time, message FROM block_versions WHERE block = ? AND version >= ? "
                "ORDER BY version",
                *(row, first),
            )
        ]

    def last_value_by(self, label: str, author: str) -> str | None:
        found: str | None = self._db.value(
            "SELECT value FROM block_versions WHERE block = ? AND author = ? ORDER BY version DESC LIMIT 1",
            *(self.stored()[label][0], author),
        )
        return found

    def attach(self, label: str, shared: str, read_only: bool, first: Block) -> None:
        owner = _SHARED + shared
        with self._db.transaction():
            agent = self._store.scope(create=True).id
            self.create(owner, label, first)
            self._db.run(
                "INSERT INTO block_links SELECT ?, label, id, ? FROM blocks WHERE owner = ? AND label = ? "
                "ON CONFLICT (agent, label) DO UPDATE SET block = excluded.block, read_only = excluded.read_only",
                *(agent, int(read_only), owner, label),
            )

    def detach(self, label: str) -> None:
        if not self._db.rows(
            "DELETE FROM block_links WHERE agent = ? AND label = ? RETURNING block",
            self._store.agent,
            label,
        ):
            raise NotFoundError(f"No shared block is attached as {label!r}.")

    def delete(self, rows: list[int]) -> None:
        self._db.run("DELETE FROM block_versions WHERE block IN (*)", rows)
        self._db.run("DELETE FROM blocks WHERE id IN (*)", rows)

    def own(self) -> list[int]:
        return [row for row, _ in self.stored(with_shared=False).values()]

    def changeable(self, *, alone: bool = False) -> list[int]:
        """Its own and those attached for writing. With `alone`, not one that another agent has attached too."""
        linked = "SELECT count(*) FROM block_links WHERE block = ?"
        shared = [row for row, block in self.stored().values() if block.shared and not block.read_only]
        return self.own() + [row for row in shared if not (alone and self._db.value(linked, row) > 1)]

    def copy_links(self, heir: int) -> None:
        links = "SELECT ?, label, block, read_only FROM block_links WHERE agent = ?"
        self._db.run(f"INSERT INTO block_links {links} ON CONFLICT DO NOTHING", heir, self._store.agent)

    def hand_over(self, heir: int) -> None:
        self._db.run("UPDATE blocks SET owner = ? WHERE owner = ?", own_owner(heir), own_owner(self._store.agent))

    def erase(self) -> None:
        """Call this in a transaction."""
        self.delete(self.changeable(alone=True))
        self._db.run(
            "UPDATE block_versions SET author = ?, message = NULL WHERE author IN (*) "
            "AND block IN (SELECT id FROM blocks WHERE owner >= 'shared:' AND owner < 'shared;')",
            *(ERASED_AUTHOR, self._store.authors),
        )
        self._db.run("DELETE FROM block_links WHERE agent = ?", self._store.agent)

    def changed_by(self, redacted: Callable[[str], str]) -> list[tuple[str, int, int]]:
        """New value, block and version."""
        rows = self._db.rows("SELECT value, block, version FROM block_versions WHERE block IN (*)", self.changeable())
        return [(new, row, version) for value, row, version in rows if (new := redacted(value)) != value]

    def redact(self, redacted: Callable[[str], str]) -> None:
        db, update = self._db, "UPDATE block_versions SET value = ? WHERE block = ? AND version = ?"
        with db.transaction():
            db.run_many(update, self.changed_by(redacted))
            for row, description in db.rows("SELECT id, description FROM blocks WHERE id IN (*)", self.changeable()):
                db.run("UPDATE blocks SET description = ? WHERE id = ?", redacted(description), row)
