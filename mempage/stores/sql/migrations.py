"""The schema, as numbered steps. A released step never changes: add another."""

from mempage.errors import StorageError
from mempage.stores.sql.database import Database, fence_name
from mempage.stores.sql.keywords import keywords_in

_TYPES = {
    "sqlite": {"id": "INTEGER PRIMARY KEY AUTOINCREMENT", "bytes": "BLOB", "keyed": " WITHOUT ROWID"},
    "postgres": {"id": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "bytes": "BYTEA", "keyed": ""},
}

_TABLES_1 = """
CREATE TABLE scopes (
    id {id}, kind TEXT NOT NULL, name TEXT NOT NULL, token TEXT NOT NULL,
    size BIGINT NOT NULL DEFAULT 0, epoch BIGINT NOT NULL DEFAULT 0, generation BIGINT NOT NULL DEFAULT 0,
    embedder TEXT, dimension BIGINT, UNIQUE (kind, name));
CREATE TABLE threads (
    id {id}, agent BIGINT NOT NULL, thread_id TEXT NOT NULL, name TEXT NOT NULL,
    head TEXT, origin TEXT, ours SMALLINT NOT NULL DEFAULT 0, hidden SMALLINT NOT NULL DEFAULT 0,
    consolidated BIGINT NOT NULL DEFAULT 0, UNIQUE (thread_id, agent));
CREATE INDEX threads_by_agent ON threads (agent, name);
CREATE TABLE messages (
    id {id}, scope BIGINT NOT NULL, thread BIGINT NOT NULL, position BIGINT NOT NULL, key TEXT NOT NULL,
    uid TEXT, role TEXT NOT NULL, time DOUBLE PRECISION NOT NULL, size BIGINT NOT NULL,
    live SMALLINT NOT NULL, imported SMALLINT NOT NULL, searchable SMALLINT NOT NULL,
    spoken SMALLINT NOT NULL, ordinal BIGINT NOT NULL, unembedded SMALLINT NOT NULL, body {bytes} NOT NULL);
CREATE INDEX messages_by_position ON messages (thread, imported, position);
CREATE INDEX messages_by_uid ON messages (scope, uid, thread) WHERE uid IS NOT NULL;
CREATE INDEX messages_by_time ON messages (scope, time) WHERE searchable = 1;
CREATE INDEX messages_spoken ON messages (thread, ordinal) WHERE spoken = 1;
CREATE INDEX messages_summaries ON messages (thread, position) WHERE role = 'summary';
CREATE INDEX messages_unembedded ON messages (scope, id) WHERE unembedded = 1;
CREATE TABLE blocks (
    id {id}, owner TEXT NOT NULL, label TEXT NOT NULL, description TEXT NOT NULL,
    char_limit BIGINT NOT NULL, read_only SMALLINT NOT NULL, version BIGINT NOT NULL, UNIQUE (owner, label));
CREATE TABLE block_versions (
    block BIGINT NOT NULL, version BIGINT NOT NULL, author TEXT NOT NULL, time DOUBLE PRECISION NOT NULL,
    message TEXT, value TEXT NOT NULL, PRIMARY KEY (block, version));
CREATE TABLE block_links (
    agent BIGINT NOT NULL, label TEXT NOT NULL, block BIGINT NOT NULL, read_only SMALLINT NOT NULL,
    PRIMARY KEY (agent, label)){keyed};
CREATE TABLE archive_links (
    agent BIGINT NOT NULL, scope BIGINT NOT NULL, read_only SMALLINT NOT NULL,
    PRIMARY KEY (agent, scope)){keyed};
CREATE TABLE passages (
    id {id}, scope BIGINT NOT NULL, uid TEXT NOT NULL, digest TEXT NOT NULL,
    time DOUBLE PRECISION NOT NULL, details TEXT NOT NULL, text TEXT NOT NULL, UNIQUE (scope, uid));
CREATE INDEX passages_by_digest ON passages (scope, digest);
CREATE INDEX passages_by_time ON passages (scope, time);
CREATE TABLE passage_tags (
    scope BIGINT NOT NULL, tag TEXT NOT NULL, passage BIGINT NOT NULL,
    PRIMARY KEY (scope, tag, passage)){keyed};
CREATE TABLE tag_counts (
    scope BIGINT NOT NULL, tag TEXT NOT NULL, passages BIGINT NOT NULL, PRIMARY KEY (scope, tag)){keyed};
CREATE INDEX tag_counts_by_size ON tag_counts (scope, passages);
CREATE TABLE citations (
    scope BIGINT NOT NULL, path TEXT NOT NULL, passage BIGINT NOT NULL,
    PRIMARY KEY (scope, path, passage)){keyed};
CREATE TABLE files (
    scope BIGINT NOT NULL, path TEXT NOT NULL, digest TEXT NOT NULL, PRIMARY KEY (scope, path)){keyed};
CREATE TABLE receipts (
    agent BIGINT NOT NULL, key TEXT NOT NULL, result TEXT NOT NULL, PRIMARY KEY (agent, key));
CREATE TABLE erasures (id {id}, agent TEXT, kind TEXT NOT NULL, text {bytes});
CREATE TABLE erased_threads (digest TEXT PRIMARY KEY){keyed}
"""

_SQLITE_1 = """
CREATE VIRTUAL TABLE messages_words USING fts5 (words, content='', detail=none, columnsize=0, tokenize=ascii);
CREATE VIRTUAL TABLE passages_words USING fts5 (words, content='', detail=none, columnsize=0, tokenize=ascii);
CREATE TABLE checkpoint_threads (
    id {id}, thread_id TEXT NOT NULL, namespace TEXT NOT NULL, epoch BIGINT NOT NULL DEFAULT 0, latest BLOB,
    UNIQUE (thread_id, namespace));
CREATE TABLE checkpoints (
    thread BIGINT NOT NULL, id BLOB NOT NULL, body BLOB NOT NULL, writes BLOB,
    PRIMARY KEY (thread, id)){keyed};
CREATE TABLE checkpoint_values (id INTEGER PRIMARY KEY, body BLOB NOT NULL)
"""


def _unsampled(columns: str) -> str:
    """The planner's statistics would keep samples of these, which outlive an erasure."""
    return "".join(";ALTER TABLE {} ALTER {} SET STATISTICS 0".format(*name.split(".")) for name in columns.split())


# Texts sort by their bytes, as in SQLite, whatever the server's locale.
_POSTGRES_1 = _TABLES_1.replace(" TEXT", ' TEXT COLLATE "C"')
_POSTGRES_1 += """;
CREATE INDEX block_links_by_block ON block_links (block);
CREATE INDEX archive_links_by_scope ON archive_links (scope);
CREATE TABLE messages_words (scope BIGINT, word TEXT COLLATE "C", doc BIGINT, PRIMARY KEY (scope, word, doc));
CREATE TABLE passages_words (scope BIGINT, word TEXT COLLATE "C", doc BIGINT, PRIMARY KEY (scope, word, doc))
"""
_POSTGRES_1 += _unsampled(
    """scopes.name threads.name messages.uid messages.body blocks.label blocks.description
    block_versions.author block_versions.value passages.details passages.text passage_tags.tag tag_counts.tag
    citations.path files.path receipts.result erasures.agent erasures.text messages_words.word
    passages_words.word"""
)

_TABLES_2 = """
ALTER TABLE scopes ADD small SMALLINT NOT NULL DEFAULT 0;
CREATE TABLE message_vectors (
    scope BIGINT NOT NULL, generation BIGINT NOT NULL, message BIGINT NOT NULL, vector {bytes} NOT NULL,
    PRIMARY KEY (scope, generation, message));
CREATE TABLE pools (
    token TEXT PRIMARY KEY, generation BIGINT NOT NULL, dimension BIGINT NOT NULL, free BIGINT NOT NULL){keyed};
CREATE INDEX pools_with_room ON pools (dimension) WHERE free > 0;
CREATE TABLE pool_seats (
    scope BIGINT NOT NULL, generation BIGINT NOT NULL, pool TEXT NOT NULL, PRIMARY KEY (scope, generation)){keyed};
CREATE INDEX pool_seats_by_pool ON pool_seats (pool);
CREATE INDEX block_versions_by_author ON block_versions (author);
CREATE TABLE waiters (
    name TEXT NOT NULL, token TEXT NOT NULL, sent DOUBLE PRECISION NOT NULL, posted DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (name, token)){keyed};
CREATE TABLE reminders (
    id {id}, agent BIGINT NOT NULL, uid TEXT NOT NULL, thread TEXT NOT NULL, text TEXT NOT NULL,
    due DOUBLE PRECISION NOT NULL, every TEXT NOT NULL, start TEXT NOT NULL, zone TEXT NOT NULL, UNIQUE (agent, uid));
CREATE INDEX reminders_by_time ON reminders (due);
CREATE TABLE marks (
    agent BIGINT NOT NULL, kind TEXT NOT NULL, thread TEXT NOT NULL, message TEXT NOT NULL, cause TEXT NOT NULL,
    PRIMARY KEY (agent, kind, thread, message, cause)){keyed};
CREATE TABLE facts (
    id {id}, scope BIGINT NOT NULL, digest TEXT NOT NULL, text TEXT NOT NULL, since DOUBLE PRECISION NOT NULL,
    topic TEXT NOT NULL, kind TEXT NOT NULL, thread TEXT NOT NULL, message TEXT NOT NULL,
    until DOUBLE PRECISION, successor TEXT, forgotten TEXT, block TEXT);
CREATE INDEX facts_by_digest ON facts (scope, digest);
CREATE INDEX facts_by_topic ON facts (scope, topic);
CREATE INDEX facts_by_message ON facts (scope, message);
CREATE INDEX facts_out ON facts (scope, digest) WHERE until IS NOT NULL OR forgotten IS NOT NULL;
ALTER TABLE passages ADD unembedded SMALLINT NOT NULL DEFAULT 0;
CREATE INDEX passages_unembedded ON passages (scope, id) WHERE unembedded = 1
"""
_POSTGRES_2 = _TABLES_2.replace(" TEXT", ' TEXT COLLATE "C"') + _unsampled(
    """reminders.text reminders.thread marks.thread marks.message marks.cause facts.text facts.digest facts.successor
    facts.thread facts.message facts.forgotten facts.block"""
)

_SQLITE_2 = """
CREATE INDEX block_links_by_block ON block_links (block);
CREATE INDEX archive_links_by_scope ON archive_links (scope);
CREATE TABLE word_keys (scope INTEGER PRIMARY KEY, key BLOB NOT NULL);
INSERT INTO messages_words (messages_words) VALUES ('delete-all');
INSERT INTO passages_words (passages_words) VALUES ('delete-all')
"""

# postgres/format_1.py then moves the old checkpoints over.
_POSTGRES_2 += """;
ALTER TABLE IF EXISTS checkpoints RENAME TO checkpoints_1;
CREATE TABLE checkpoint_threads (
    id {id}, thread_id TEXT COLLATE "C" NOT NULL, namespace TEXT COLLATE "C" NOT NULL,
    epoch BIGINT NOT NULL DEFAULT 0, latest BYTEA, UNIQUE (thread_id, namespace));
CREATE TABLE checkpoints (
    thread BIGINT NOT NULL, id BYTEA NOT NULL, body BYTEA NOT NULL, writes BYTEA, PRIMARY KEY (thread, id));
CREATE TABLE checkpoint_values (id BIGINT PRIMARY KEY, body BYTEA NOT NULL)
"""
_POSTGRES_2 += _unsampled("checkpoints.body checkpoints.writes checkpoint_values.body message_vectors.vector")
# A GIN index needs a bitmap scan, which our sessions turn off for everything else.
_POSTGRES_2 += "".join(
    f""";DROP TABLE {table}_words;
    CREATE TABLE {table}_words (doc BIGINT PRIMARY KEY, words BIGINT[] NOT NULL);
    ALTER TABLE {table}_words ALTER words SET STATISTICS 0;
    CREATE INDEX {table}_by_word ON {table}_words USING gin (words) WITH (fastupdate = off);
    CREATE FUNCTION {table}_having (BIGINT[]) RETURNS SETOF BIGINT LANGUAGE sql STABLE SET enable_bitmapscan = on
    AS 'SELECT doc FROM {table}_words WHERE words @> $1'"""
    for table in ("messages", "passages")
)

# Seats keep the names that their rows have in Chroma. Format 2 writes to Chroma before SQL, where the fence would stop
# it too late, so a column that it reads first gets another name.
_TABLES_3 = """
ALTER TABLE pool_seats ADD seat TEXT NOT NULL DEFAULT '';
UPDATE pool_seats SET seat = scope || '-' || generation;
ALTER TABLE passages RENAME details TO labels;
ALTER TABLE facts ADD subject TEXT NOT NULL DEFAULT '';
ALTER TABLE facts ADD quote TEXT NOT NULL DEFAULT '';
ALTER TABLE facts ADD uid TEXT NOT NULL DEFAULT '';
ALTER TABLE facts ADD parent TEXT NOT NULL DEFAULT '';
UPDATE facts SET uid = 'f' || id;
CREATE INDEX facts_by_uid ON facts (scope, uid);
ALTER TABLE marks ADD spans TEXT NOT NULL DEFAULT '';
ALTER TABLE reminders ADD forgotten TEXT;
ALTER TABLE facts ADD happened DOUBLE PRECISION;
ALTER TABLE facts ADD lapses DOUBLE PRECISION;
CREATE INDEX facts_lapsing ON facts (scope, digest) WHERE lapses IS NOT NULL;
CREATE INDEX facts_by_parent ON facts (scope, parent) WHERE parent <> ''
"""

_POSTGRES_3 = _TABLES_3.replace(" TEXT", ' TEXT COLLATE "C"') + _unsampled("facts.subject facts.quote")

_SQLITE_3 = """
ALTER TABLE word_keys ADD old_key BLOB;
ALTER TABLE word_keys ADD boundary BIGINT NOT NULL DEFAULT 0;
ALTER TABLE word_keys ADD stale SMALLINT NOT NULL DEFAULT 1
"""

MIGRATIONS: list[dict[str, str]] = [
    {"sqlite": f"{_TABLES_1};{_SQLITE_1}", "postgres": _POSTGRES_1},
    {"sqlite": f"{_TABLES_2};{_SQLITE_2}", "postgres": _POSTGRES_2},
    {"sqlite": f"{_TABLES_3};{_SQLITE_3}", "postgres": _POSTGRES_3},
]
# The steps at which `terms` changed.
_NEW_TERMS = {2}


def stored_version(db: Database, where: str) -> int:
    """Reads only. Refuses what a newer mempage wrote."""
    if db.dialect == "sqlite":
        exists = db.value("SELECT 1 FROM sqlite_master WHERE name = 'migrations'")
    else:
        exists = db.value("SELECT to_regclass('migrations')::text")
    version: int = (db.value("SELECT max(version) FROM migrations") or 0) if exists else 0
    if version > len(MIGRATIONS):
        raise StorageError(
            f"{where} has format {version}, from a newer mempage; this one reads up to "
            f"{len(MIGRATIONS)}. Upgrade mempage. Nothing was changed."
        )
    return version


def migrate(db: Database, where: str) -> None:
    """The caller holds the migration lock. It is all one transaction."""
    if not (steps := range(stored_version(db, where) + 1, len(MIGRATIONS) + 1)):
        return
    with db.transaction():
        db.run("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)")
        _lift_fence(db)
        for step in steps:
            for statement in MIGRATIONS[step - 1][db.dialect].format(**_TYPES[db.dialect]).split(";"):
                db.run(statement)
            db.run("INSERT INTO migrations VALUES (?)", step)
        for scope, kind in db.rows("SELECT id, kind FROM scopes") if _NEW_TERMS.intersection(steps) else ():
            keywords_in(db).rebuild("messages" if kind == "recall" else "passages", scope)
        (_fence_sqlite if db.dialect == "sqlite" else _fence_postgres)(db, steps[-1])


def _lift_fence(db: Database) -> None:
    """The fence is triggers that keep an older version, which may still have the store open, from writing."""
    if db.dialect == "postgres":
        db.run("DROP FUNCTION IF EXISTS fence CASCADE")
    else:
        for trigger in db.column("SELECT name FROM sqlite_master WHERE type = 'trigger' AND name GLOB 'fence_*'"):
            db.run(f"DROP TRIGGER {trigger}")


def _fence_sqlite(db: Database, version: int) -> None:
    """The triggers never fire. But a connection that lacks their function cannot even prepare a write."""
    tables = "pragma_table_list WHERE schema = 'main' AND type = 'table' AND name NOT GLOB 'sqlite_*'"
    for table in db.column(f"SELECT name FROM {tables} AND name <> 'migrations'"):
        for write in ("insert", "update", "delete"):
            db.run(
                f"CREATE TRIGGER fence_{table}_{write} AFTER {write} ON {table} WHEN 0 "
                f'BEGIN SELECT "{fence_name(version)}"(); END'
            )


def _fence_postgres(db: Database, version: int) -> None:
    """Sessions of formats 1 and 2 do not name their format, and are known by a setting. Other programs may write."""
    db.run(
        "CREATE FUNCTION fence() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'this database now has format "
        f"{version}. Restart this program with the mempage that upgraded it'; END $$"
    )
    unnamed = "CASE current_setting('enable_mergejoin') WHEN 'off' THEN '2' END"
    is_older = f"coalesce(nullif(current_setting('mempage.format', true), ''), {unnamed})::int < {version}"
    for table in db.column("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"):
        db.run(
            f'CREATE TRIGGER fence BEFORE INSERT OR UPDATE OR DELETE ON "{table}" '
            f"WHEN ({is_older}) EXECUTE FUNCTION fence()"
        )
