"""Archival passages, as the ranker sees them."""

from collections.abc import Sequence

from mempage.search.corpus import LONG_CHARS, Corpus, Doc
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import PASSAGE_COLUMNS, StoredPassage
from mempage.stores.sql.keywords import Where
from mempage.stores.sql.scopes import Scope


class PassageCorpus(Corpus):
    table = "passages"

    def __init__(self, store: AgentStore, scopes: Sequence[Scope], tags: Sequence[str] | None) -> None:
        """With tags, only passages that have all of them."""
        tagged = " AND EXISTS (SELECT 1 FROM passage_tags WHERE scope = d.scope AND tag = ? AND passage = d.id)"
        super().__init__(store, scopes, Where(tagged * len(tags or ()), tuple(tags or ())))
        self._tag = tuple(tags or ())[:1]
        self.by_id = {scope.id: scope for scope in scopes}

    def load(self, rows: list[int]) -> list[Doc]:
        found = self.store.db.rows(
            f"SELECT {PASSAGE_COLUMNS} FROM passages d WHERE id IN (*) {self.where.sql}",
            rows,
            *self.where.params,
        )
        return [
            Doc(filed.row, filed.scope, filed.text if size <= LONG_CHARS else None, size, filed.time, filed)
            for filed in map(StoredPassage.of, found)
            if filed.scope in self.by_id and (size := len(filed.text))
        ]

    def text(self, doc: Doc) -> str:
        filed: StoredPassage = doc.item
        return filed.text

    def between(self, start: float, end: float, limit: int) -> list[int]:
        if self._tag:
            sql = (
                "SELECT d.id FROM passage_tags t CROSS JOIN passages d WHERE d.id = t.passage AND t.tag = ? AND t.scope"
            )
        else:
            sql = "SELECT d.id FROM passages d WHERE d.scope"
        return [
            row
            for scope in self.scopes
            for row in self.store.db.column(
                f"{sql} = ? AND d.time >= ? AND d.time < ? {self.where.sql} LIMIT ?",
                *(*self._tag, scope.id, start, end, *self.where.params, limit),
            )
        ]

    def vector_ids(self, rows: list[int]) -> dict[int, dict[str, int]]:
        found: dict[int, dict[str, int]] = {}
        for scope, uid, row in self.store.db.rows("SELECT scope, uid, id FROM passages WHERE id IN (*)", rows):
            found.setdefault(scope, {})[uid] = row
        return found

    def rows_of(self, scope: Scope, vector_ids: list[str]) -> dict[str, int]:
        return dict(
            self.store.db.rows("SELECT uid, id FROM passages WHERE scope = ? AND uid IN (*)", scope.id, vector_ids)
        )
