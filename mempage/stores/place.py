"""One agent's place in a storage."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

from mempage.models.embeddings import Embedder, embedder_that_made
from mempage.runtime.forks import cached_property
from mempage.runtime.zones import moment_at
from mempage.settings import MemorySettings
from mempage.stores.sql.database import Database
from mempage.stores.sql.migrations import stored_version
from mempage.stores.sql.scopes import SCOPE_COLUMNS, Kind, Scope
from mempage.stores.storage import Storage


@dataclass(frozen=True)
class Place:
    """It looks up the agent's row each time, since another process may erase the agent between two operations."""

    storage: Storage
    agent_id: str
    given_embedder: Embedder
    settings: MemorySettings
    held_row: int = 0
    """The agent's row, where one operation has looked it up already."""

    def with_row(self, agent: int) -> Self:
        return replace(self, held_row=agent)

    @property
    def agent(self) -> int:
        """The id that the agent's rows carry. If there is no such agent, it matches none."""
        return self.held_row or self.scope().id

    @cached_property
    def embedder(self) -> Embedder:
        """With no `embeddings=`, a memory keeps the local model that made its vectors."""
        if self.settings.embeddings is not None:
            return self.given_embedder
        made_by = self.db.value(
            "SELECT embedder, 0 FROM scopes WHERE kind IN ('recall', 'archive') AND name = ? AND embedder IS NOT NULL "
            "UNION ALL SELECT s.embedder, 1 FROM scopes a JOIN archive_links l ON l.agent = a.id "
            "JOIN scopes s ON s.id = l.scope WHERE a.kind = 'recall' AND a.name = ? AND s.embedder IS NOT NULL "
            "ORDER BY 2 LIMIT 1",
            *(self.agent_id, self.agent_id),
        )
        return (made_by and embedder_that_made(made_by)) or self.given_embedder

    @property
    def db(self) -> Database:
        return self.storage.db

    @property
    def authors(self) -> list[str]:
        """How block history names this agent: in a turn, while it consolidates, and while it learns."""
        return [self.agent_id, f"{self.agent_id} (consolidation)", f"{self.agent_id} (learning)"]

    def now(self) -> datetime:
        return self.zoned(self.settings.clock())

    def zoned(self, moment: datetime) -> datetime:
        """A time without a zone is taken to be in the agent's."""
        zone = self.settings.timezone
        return moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)

    def local(self, timestamp: float) -> datetime:
        return moment_at(timestamp, self.settings.timezone)

    def scope(self, kind: Kind = "recall", name: str | None = None, *, create: bool = False) -> Scope:
        """Reading creates nothing: a scope that is not there has an id that matches no row."""
        name = name or self.agent_id
        row = self.db.row(f"SELECT {SCOPE_COLUMNS} FROM scopes s WHERE kind = ? AND name = ?", kind, name)
        if row or not create:
            return Scope(*row) if row else Scope(-1, kind, name)
        self.db.run(
            "INSERT INTO scopes (kind, name, token) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            *(kind, name, secrets.token_hex(8)),
        )
        return self.scope(kind, name)

    def fresh(self, scope: Scope) -> Scope:
        return self.scope(scope.kind, scope.name)

    @contextmanager
    def holding(self, scope: Scope) -> Iterator[Scope]:
        """For writes that span SQL and Chroma. Yields the scope as it is by then."""
        with self.storage.locks.hold(scope.lock):
            # Chroma has no fence of its own against a version that the store has left behind.
            stored_version(self.db, "This memory")
            yield self.fresh(scope)

    @contextmanager
    def dropping(self, scope: Scope) -> Iterator[None]:
        """Removes a held scope with its vectors and words. The body deletes its rows, in the same transaction."""
        self.storage.vectors.drop(scope)
        with self.db.transaction():
            self.storage.keywords.drop(scope.table, scope.id)
            yield
            self.db.run("DELETE FROM receipts WHERE agent = ?", scope.id)
            self.db.run("DELETE FROM scopes WHERE id = ?", scope.id)

    def receipt(self, key: str) -> str | None:
        """What the memory write with this key answered, if it was made already."""
        found: str | None = self.db.value("SELECT result FROM receipts WHERE agent = ? AND key = ?", self.agent, key)
        return found

    def keep_receipts(self, results: Mapping[str, str]) -> None:
        """Call this in the transaction of the write."""
        agent = self.agent
        self.db.run_many(
            "INSERT INTO receipts VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            [(agent, key, result) for key, result in results.items()],
        )

    def redact_receipts(self, redacted: Callable[[str], str]) -> None:
        agent = self.agent
        for key, result in self.db.rows("SELECT key, result FROM receipts WHERE agent = ?", agent):
            if (changed := redacted(result)) != result:
                self.db.run("UPDATE receipts SET result = ? WHERE agent = ? AND key = ?", changed, agent, key)


def agent_ids(db: Database) -> list[str]:
    return db.column("SELECT name FROM scopes WHERE kind = 'recall' ORDER BY name")
