"""Archival memory. Chroma holds the record; SQL holds a copy for keywords and for when Chroma is down.

Chroma is written first, under ids made from the text, so a write that is cut short can be repeated.
A passage that cannot be embedded yet waits in SQL alone, marked `unembedded`.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mempage.entries import checked_name, checked_text, storable
from mempage.errors import ConflictError, EmbedderMismatchError, EmbeddingError, InputError, NotFoundError, StorageError
from mempage.records import Passage
from mempage.stores import embedding
from mempage.stores.facts import digest_of
from mempage.stores.place import Place
from mempage.stores.sql.database import Row
from mempage.stores.sql.scopes import SCOPE_COLUMNS, Scope
from mempage.stores.vectors.backend import Batch

SHARED_TAG = "shared:"
MAX_PASSAGE_CHARS = 1_000_000
MAX_TAGS = 100
PASSAGE_COLUMNS = "id, scope, uid, time, labels, text"
_BATCH = 256


@dataclass(frozen=True)
class StoredPassage:
    """A passage as it is stored."""

    text: str
    time: float
    tags: tuple[str, ...] = ()
    sources: dict[str, int | None] = field(default_factory=dict)
    """The files that say it, each with its page."""
    noted: bool = True
    """Added directly, so it stays when no file says it any more."""
    uid: str = ""
    row: int = 0
    scope: int = 0

    @classmethod
    def of(cls, row: Row) -> "StoredPassage":
        row_id, scope, uid, time, details, text = row
        tags, sources, noted = json.loads(details)
        return cls(text, time, tuple(tags), sources, noted, uid, row_id, scope)

    @property
    def details(self) -> str:
        return json.dumps([self.tags, self.sources, self.noted], ensure_ascii=False)

    @property
    def metadata(self) -> dict[str, Any]:
        return {"time": self.time, "details": self.details}

    def merged(self, other: "StoredPassage") -> "StoredPassage":
        tags = tuple(dict.fromkeys(self.tags + other.tags))
        return replace(self, tags=tags, sources=self.sources | other.sources, noted=self.noted or other.noted)


def checked_passage(text: str) -> str:
    if not checked_text(text, "A passage").strip():
        raise InputError("A passage cannot be empty.")
    if len(text) > MAX_PASSAGE_CHARS:
        raise InputError(
            f"A passage has {len(text):,} characters and the limit is {MAX_PASSAGE_CHARS:,}. "
            "archival.ingest splits long documents."
        )
    return storable(text)


def checked_tags(tags: Sequence[str] | None) -> tuple[str, ...]:
    tags = [tags] if isinstance(tags, str) else tags or ()
    if len(tags) > MAX_TAGS:
        raise InputError(f"A passage can have {MAX_TAGS} tags at most.")
    return tuple(dict.fromkeys(checked_name(tag, "A tag") for tag in tags))


def batch_of(passages: Sequence[StoredPassage], vectors: Any) -> Batch:
    return {
        "ids": [passage.uid for passage in passages],
        "embeddings": vectors,
        "documents": [passage.text for passage in passages],
        "metadatas": [passage.metadata for passage in passages],
    }


class Archives:
    """The archives that an agent can see: its own, and those attached to it."""

    def __init__(self, store: Place) -> None:
        self.store = store
        self._db = store.db

    def attached(self) -> list[tuple[Scope, bool]]:
        """Each with whether it is read-only."""
        rows = self._db.rows(
            f"SELECT l.read_only, {SCOPE_COLUMNS} FROM archive_links l JOIN scopes s ON s.id = l.scope "
            "WHERE l.agent = ? ORDER BY s.id",
            self.store.agent,
        )
        return [(Scope(*row[1:]), bool(row[0])) for row in rows]

    def visible(self) -> list[Scope]:
        return [self.store.scope("archive"), *(scope for scope, _ in self.attached())]

    def changeable(self, *, alone: bool = False) -> list[Scope]:
        """Its own and those attached for writing. With `alone`, not one that another agent has attached too."""
        linked = "SELECT count(*) FROM archive_links WHERE scope = ?"
        shared = [scope for scope, read_only in self.attached() if not read_only]
        shared = [scope for scope in shared if not (alone and self._db.value(linked, scope.id) > 1)]
        return [scope for scope in [self.store.scope("archive"), *shared] if scope.exists]

    def catch_up(self) -> bool:
        """Before a search: embed a small backlog now, and leave a large one to the background. It can be a job too."""
        for archive in (Archive(self.store, scope) for scope in self.visible() if scope.size):
            if archive.embed_owed():
                self.store.storage.background.submit(archive.scope.lock, archive.embed_owed)
        return False

    def copy_links(self, heir: int) -> None:
        links = "SELECT ?, scope, read_only FROM archive_links WHERE agent = ?"
        self._db.run(f"INSERT INTO archive_links {links} ON CONFLICT DO NOTHING", heir, self.store.agent)

    def detach_all(self) -> None:
        self._db.run("DELETE FROM archive_links WHERE agent = ?", self.store.agent)

    def attach(self, shared: str, read_only: bool) -> None:
        self._db.run(
            "INSERT INTO archive_links VALUES (?, ?, ?) "
            "ON CONFLICT (agent, scope) DO UPDATE SET read_only = excluded.read_only",
            *(self.store.scope(create=True).id, self.store.scope("shared", shared, create=True).id, int(read_only)),
        )

    def detach(self, shared: str) -> None:
        if not self._db.rows(
            "DELETE FROM archive_links WHERE agent = ? AND scope = ? RETURNING scope",
            *(self.store.agent, self.store.scope("shared", shared).id),
        ):
            raise NotFoundError(f"No shared archive {shared!r} is attached.")

    def writable(self, shared: str | None) -> "Archive":
        if shared is None:
            self.store.scope(create=True)
            return Archive(self.store, self.store.scope("archive", create=True))
        for scope, read_only in self.attached():
            if scope.name == shared:
                if read_only:
                    raise InputError(f"The shared archive {shared!r} is attached read-only.")
                return Archive(self.store, scope)
        raise NotFoundError(f"No shared archive {shared!r} is attached.")

    def find(self, uid: str) -> tuple[Scope, StoredPassage]:
        checked_name(uid, "A passage's id")
        for scope in self.visible():
            if found := Archive(self.store, scope).by_uid([uid]):
                return scope, found[0]
        raise NotFoundError(f"There is no passage {uid!r}.")

    def holder_of(self, uid: str) -> "Archive":
        scope = self.find(uid)[0]
        return self.writable(scope.name if scope.kind == "shared" else None)

    def top_tags(self, scopes: Sequence[Scope], hidden: Iterable[str], count: int = 5) -> list[str]:
        """`hidden` has the tags of the passages that do not count."""
        totals: Counter[str] = Counter()
        totals.subtract(hidden)
        top = "SELECT tag, passages FROM tag_counts WHERE scope = ? ORDER BY passages DESC, tag DESC LIMIT ?"
        for scope in scopes:
            totals.update(dict(self._db.rows(top, scope.id, count)) if scope.size else {})
        return [tag for tag, _ in (+totals).most_common(count)]

    def public(self, scope: Scope, filed: StoredPassage, score: float = 0.0) -> Passage:
        source, page = next(iter(filed.sources.items()), (None, None))
        return Passage(
            id=filed.uid,
            text=filed.text,
            time=self.store.local(filed.time),
            tags=filed.tags,
            source=source,
            page=page,
            shared=scope.name if scope.kind == "shared" else None,
            score=score,
        )


class Archive:
    def __init__(self, store: Place, scope: Scope) -> None:
        self.store = store
        self.scope = scope
        self._db = store.db

    def _select(self, condition: str, *params: Any) -> list[StoredPassage]:
        rows = self._db.rows(
            f"SELECT {PASSAGE_COLUMNS} FROM passages WHERE scope = ? AND {condition}", self.scope.id, *params
        )
        return [StoredPassage.of(row) for row in rows]

    def by_uid(self, uids: list[str]) -> list[StoredPassage]:
        return self._select("uid IN (*)", uids)

    def by_row(self, rows: list[int]) -> list[StoredPassage]:
        return [
            filed
            for row in self._db.rows(f"SELECT {PASSAGE_COLUMNS} FROM passages WHERE id IN (*) ORDER BY id", rows)
            if (filed := StoredPassage.of(row)).scope == self.scope.id
        ]

    def by_text(self, texts: Sequence[str]) -> dict[str, StoredPassage]:
        return {filed.text: filed for filed in self._select("digest IN (*)", list(map(digest_of, texts)))}

    def pages(self) -> Iterator[list[StoredPassage]]:
        """All passages, oldest first."""
        rows = self._db.column("SELECT id FROM passages WHERE scope = ? ORDER BY time, id", self.scope.id)
        for start in range(0, len(rows), _BATCH):
            yield self.by_row(rows[start : start + _BATCH])

    def embed_new(self, drafts: Sequence[StoredPassage]) -> dict[str, Any]:
        """Vectors for the texts that are not stored yet. This is the slow part, so it takes no lock."""
        embedding.check_embedder(self.store, self.store.fresh(self.scope))
        texts = {draft.text for draft in drafts}
        return self._embedded(texts - self.by_text(list(texts)).keys())

    def add(
        self,
        drafts: Sequence[StoredPassage],
        done: Callable[[list[StoredPassage]], None] | None = None,
        vectors: dict[str, Any] | None = None,
    ) -> list[StoredPassage]:
        """Store what is new, and merge the rest into the passages that have the same text.

        `done` runs in the transaction that acknowledges the write. `vectors` are from `embed_new`.
        """
        wanted: dict[str, StoredPassage] = {}
        for draft in drafts:
            wanted[draft.text] = wanted[draft.text].merged(draft) if draft.text in wanted else draft
        vectors = self.embed_new(drafts) if vectors is None else vectors
        with self.store.holding(self.scope) as self.scope:
            if not self.scope.exists:
                # Erased meanwhile. Rows under no scope could never be found or erased.
                self.store.scope(create=True)
                self.scope = self.store.scope(self.scope.kind, self.scope.name, create=True)
            known = self.by_text(list(wanted))
            new = self._named([draft for text, draft in wanted.items() if text not in known])
            vectors |= self._embedded({filed.text for filed in new} - vectors.keys())
            owed = self._write_vectors(new, vectors)
            changes = [(old, old.merged(wanted[text])) for text, old in known.items()]
            changes = [(old, merged) for old, merged in changes if merged != old]
            self._write_details([merged for _, merged in changes])
            with self._db.transaction():
                known |= {filed.text: filed for filed in self.index([(None, f) for f in new] + [*changes])}
                self.mark_unembedded(owed)
                result = [known[draft.text] for draft in drafts]
                if done:
                    done(result)
        return result

    def _embedded(self, texts: set[str]) -> dict[str, Any]:
        """None for each, while the embedder is off or fails."""
        ordered, embedder = sorted(texts), self.store.embedder
        try:
            if texts and embedder.enabled:
                return dict(zip(ordered, embedder.documents(ordered), strict=True))
        except EmbeddingError as error:
            embedder.warn_once(error)
        return dict.fromkeys(ordered)

    def _write_vectors(self, passages: Sequence[StoredPassage], vectors: dict[str, Any]) -> list[str]:
        """Returns the ids of those that have none."""
        if ready := [filed for filed in passages if vectors[filed.text] is not None]:
            self.scope = embedding.upsert(self.store, self.scope, batch_of(ready, [vectors[f.text] for f in ready]))
        return [filed.uid for filed in passages if vectors[filed.text] is None]

    def mark_unembedded(self, uids: list[str], mark: bool = True) -> None:
        if uids:
            self._db.run(
                "UPDATE passages SET unembedded = ? WHERE scope = ? AND uid IN (*)", int(mark), self.scope.id, uids
            )

    def embed_owed(self) -> bool:
        """Embed some passages that have no vector yet, and say whether there may be more."""
        if not (self.store.embedder.enabled and (owed := self._select("unembedded = 1 LIMIT ?", _BATCH))):
            return False
        try:
            embedding.check_embedder(self.store, self.store.fresh(self.scope))
            vectors = self._embedded({filed.text for filed in owed})
            with self.store.holding(self.scope) as self.scope:
                same = [f for f in self.by_row([f.row for f in owed]) if vectors.get(f.text) is not None]
                self._write_vectors(same, vectors)
                self.mark_unembedded([filed.uid for filed in same], False)
        except (EmbedderMismatchError, StorageError) as error:
            self.store.embedder.warn_once(error)
            return False
        return len(same) == _BATCH

    def _named(self, drafts: list[StoredPassage]) -> list[StoredPassage]:
        """An edited passage keeps its id, so the id that a text would get may be taken."""
        named: dict[str, StoredPassage] = {}
        while drafts:
            tried = [replace(d, uid=d.uid or "p" + digest_of(self.scope.token + d.text)[:12]) for d in drafts]
            taken = {filed.uid for filed in self.by_uid([draft.uid for draft in tried])}
            drafts = []
            for draft in tried:
                if draft.uid in taken or draft.uid in named:
                    drafts.append(replace(draft, uid="p" + digest_of(draft.uid + draft.text)[:12]))
                else:
                    named[draft.uid] = draft
        return list(named.values())

    def _write_details(self, changed: Sequence[StoredPassage]) -> None:
        batch = {"ids": [filed.uid for filed in changed], "metadatas": [filed.metadata for filed in changed]}
        if self.scope.dimension:
            self.store.storage.vectors.upsert(self.scope, batch)

    def edit(
        self,
        uid: str,
        text: str | None,
        tags: tuple[str, ...] | None = None,
        *,
        unchanged_since: float | None = None,
        done: Callable[[list[StoredPassage]], None] | None = None,
    ) -> tuple[StoredPassage, StoredPassage | None]:
        """Give a passage a new text under the same id or, with None, delete it."""
        vectors = self._embedded({text} if text else set())
        with self.store.holding(self.scope) as self.scope:
            if not (found := self.by_uid([uid])):
                raise NotFoundError(f"There is no passage {uid!r}.")
            old, new = found[0], None
            if unchanged_since is not None and old.time > unchanged_since:
                raise ConflictError(f"Passage {uid} was changed meanwhile. It now says: {old.text}")
            if text:
                new = replace(old, tags=old.tags if tags is None else tags)
                if text != old.text:
                    # No file says this, so it must neither cite one nor go when that file changes.
                    new = replace(new, text=text, time=self.store.now().timestamp(), sources={}, noted=True)
            owed = self._write_vectors([new], vectors) if new else []
            if new and owed and new.text == old.text:
                self._write_details([new])
                owed = []
            elif owed or not new:
                self.store.storage.vectors.delete(self.scope, [uid])
            with self._db.transaction():
                self.index([(old, new)])
                self.mark_unembedded(owed)
                if done:
                    done([new or old])
        return old, new

    def put(self, draft: StoredPassage) -> StoredPassage:
        """Store a new passage in SQL alone, to be embedded later. The caller holds the scope."""
        (filed,) = self.index([(None, self._named([draft])[0])])
        self.mark_unembedded([filed.uid])
        return filed

    def notes(self) -> list[StoredPassage]:
        """The passages that no file says."""
        uncited = "SELECT id FROM passages WHERE scope = ? EXCEPT SELECT passage FROM citations WHERE scope = ?"
        return self._select(f"id IN ({uncited})", self.scope.id, self.scope.id)

    def uncite(self, path: str, rows: list[int]) -> int:
        """The file no longer says these passages. Returns how many nothing else says either, which go."""
        removed = 0
        for start in range(0, len(rows), _BATCH):
            with self.store.holding(self.scope) as self.scope:
                changes: list[tuple[StoredPassage | None, StoredPassage | None]] = []
                for old in self.by_row(rows[start : start + _BATCH]):
                    sources = {source: page for source, page in old.sources.items() if source != path}
                    changes.append((old, replace(old, sources=sources) if sources or old.noted else None))
                gone = [old.uid for old, new in changes if old and not new]
                self.store.storage.vectors.delete(self.scope, gone)
                self._write_details([new for _, new in changes if new])
                self.index(changes)
                removed += len(gone)
        return removed

    def record_files(self, digests: Iterable[tuple[str, str]]) -> None:
        """Note, by path, which content of each file the archive holds."""
        if rows := [(self.scope.id, path, digest) for path, digest in digests]:
            self._db.run_many(
                "INSERT INTO files VALUES (?, ?, ?) ON CONFLICT (scope, path) DO UPDATE SET digest = excluded.digest",
                rows,
            )

    def digest_on_record(self, path: str) -> Any:
        return self._db.value("SELECT digest FROM files WHERE scope = ? AND path = ?", self.scope.id, path)

    def files(self, prefix: str = "") -> list[tuple[str, str]]:
        """Paths and digests."""
        below = "files WHERE scope = ? AND substr(path, 1, CAST(? AS INTEGER)) = ? ORDER BY path"
        return self._db.rows(f"SELECT path, digest FROM {below}", self.scope.id, len(prefix), prefix)

    def drop_file(self, path: str) -> None:
        self._db.run("DELETE FROM files WHERE scope = ? AND path = ?", self.scope.id, path)

    def cited(self, path: str) -> list[tuple[int, str]]:
        """The row and digest of each passage that the file says."""
        cites = "citations c JOIN passages p ON p.id = c.passage WHERE c.scope = ? AND c.path = ?"
        return self._db.rows(f"SELECT p.id, p.digest FROM {cites}", self.scope.id, path)

    def save(self, filed: StoredPassage) -> StoredPassage:
        row = self._db.value(
            "INSERT INTO passages (scope, uid, digest, time, labels, text) VALUES (?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (scope, uid) DO UPDATE SET digest = excluded.digest, time = excluded.time, "
            "labels = excluded.labels, text = excluded.text RETURNING id",
            *(self.scope.id, filed.uid, digest_of(filed.text), filed.time, filed.details, filed.text),
        )
        return replace(filed, row=row, scope=self.scope.id)

    def index(self, changes: Sequence[tuple[StoredPassage | None, StoredPassage | None]]) -> list[StoredPassage]:
        """Bring SQL in line with (old, new) pairs. Returns the new ones, with their rows."""
        scope, keywords = self.scope.id, self.store.storage.keywords
        olds = [old for old, _ in changes if old]
        news: list[StoredPassage] = []
        with self._db.transaction():
            self.store.storage.locks.fence(self.scope.lock)
            for old, new in changes:
                if new:
                    news.append(self.save(new))
                elif old:
                    self._db.run("DELETE FROM passages WHERE id = ?", old.row)
            before, after = ({(filed.row, filed.text) for filed in side} for side in (olds, news))
            keywords.remove("passages", scope, sorted(before - after))
            keywords.add("passages", scope, sorted(after - before))
            for table, column, names in (("passage_tags", "tag", "tags"), ("citations", "path", "sources")):
                gone, come = ([(scope, x, f.row) for f in side for x in getattr(f, names)] for side in (olds, news))
                self._db.run_many(f"DELETE FROM {table} WHERE scope = ? AND {column} = ? AND passage = ?", gone)
                self._db.run_many(f"INSERT INTO {table} VALUES (?, ?, ?)", come)
            tags = Counter(tag for new in news for tag in new.tags)
            tags.subtract(tag for old in olds for tag in old.tags)
            self._db.run_many(
                "INSERT INTO tag_counts VALUES (?, ?, ?) ON CONFLICT (scope, tag) "
                "DO UPDATE SET passages = tag_counts.passages + excluded.passages",
                [(scope, tag, grown) for tag, grown in tags.items() if grown],
            )
            self._db.run("DELETE FROM tag_counts WHERE scope = ? AND passages <= 0", scope)
            self._db.run("UPDATE scopes SET size = size + ? WHERE id = ?", len(news) - len(olds), scope)
        return news
