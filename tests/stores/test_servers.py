"""What only servers can do to us: go down, freeze, drop a lock, ask for a login, and be shared by workers."""

import base64
import logging
import os
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import httpx
import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate
from pydantic import SecretStr

import mempage
from benchmarks import workers
from mempage.errors import ConfigError, StorageError
from mempage.stores.vectors import SMALL
from mempage.testing import FakeModel, call, say
from tests.support.clocks import clock_ahead
from tests.support.servers import PASSWORD, PgBouncer, free_port, pgbouncer, query
from tests.support.sizes import short_and_long

SESSIONS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = %s"


@pytest.fixture
def storage(servers, monkeypatch):
    monkeypatch.setattr("mempage.stores.storage.LINGER_SECONDS", 0)
    with servers.databases() as urls:
        yield urls


def as_worker(storage, name):
    """Under another URL, this process has other connections, locks and caches, as another worker would."""
    return storage | {"database_url": f"{storage['database_url']}?application_name={name}"}


def spoken(agent):
    return [message.text for message in agent.memory.recall.messages()]


def eventually(check):
    deadline = time.monotonic() + 30
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def raises_without(secret, caplog, kind=StorageError, match=None):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(kind, match=match) as caught:
        yield
    # With the variables of the frames below the facade, as an error tracker would record it.
    frames = [
        frame for frame, _ in traceback.walk_tb(caught.tb) if f"mempage{os.sep}stores" in frame.f_code.co_filename
    ]
    assert frames
    assert secret not in f"{traceback.format_exception(caught.value)} {[f.f_locals for f in frames]} {caplog.text}"


def test_the_environment_is_enough_and_no_file_is_written(storage, monkeypatch, tmp_path):
    monkeypatch.setenv("MEMPAGE_DATABASE_URL", storage["database_url"].replace("postgresql:", "postgresql+psycopg:"))
    monkeypatch.setenv("MEMPAGE_CHROMA_URL", storage["chroma_url"])
    monkeypatch.chdir(tmp_path)
    for table in ("messages", "migrations", "checkpoints", "checkpoint_migrations"):
        query(storage["database_url"], f"CREATE TABLE {table} AS SELECT 99 AS version")
    with mempage.Agent(model="offline", embeddings=workers.WordEmbeddings()) as agent:
        agent.send("Remember that the key is under the mat.")
        assert "mat" in agent.memory.archival.search("key")[0].text
    assert list(tmp_path.iterdir()) == []
    assert query(storage["database_url"], "SELECT * FROM messages") == [(99,)]


def test_workers_that_start_together_migrate_once(storage):
    from mempage.stores.postgres import open_postgres

    together = threading.Barrier(6)

    def start(_):
        with ExitStack() as closing:
            together.wait()
            db, _, _ = open_postgres(SecretStr(storage["database_url"]), closing)
            return db.column("SELECT version FROM migrations ORDER BY 1")

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(start, range(6))) == [[1, 2, 3]] * 6


def test_a_newer_format_is_refused(make_memory, storage):
    make_memory().close()
    query(storage["database_url"], "INSERT INTO mempage.migrations VALUES (99)")
    with pytest.raises(StorageError, match="newer mempage"):
        make_memory()


@pytest.mark.skipif(not (pgbouncer() or os.environ.get("CI")), reason="PgBouncer is not installed")
@pytest.mark.parametrize(("mode", "in_turn"), [("transaction", 0), ("transaction", 1), ("session", 0)])
def test_behind_a_pooler_no_setting_reaches_the_apps_queries(make_agent, servers, storage, closing, mode, in_turn):
    import psycopg

    pooler = closing(PgBouncer(servers.postgres, pool_mode=mode, server_round_robin=in_turn))
    url = storage["database_url"].replace(f":{servers.postgres.port}/", f":{pooler.port}/")

    def settings_of_each_session():
        with ExitStack() as stack:
            apps = [stack.enter_context(psycopg.connect(url)) for _ in range(6)]
            # A session lists PL/pgSQL's own once it has loaded that.
            listed = "SELECT name, setting FROM pg_settings WHERE NOT starts_with(name, 'plpgsql.')"
            return {row for app in apps for row in app.execute(listed)}

    before = settings_of_each_session()
    if mode == "session":
        with make_agent(model=FakeModel(default="Hello."), embeddings=False, database_url=url) as agent:
            assert agent.send("Hi.").text == "Hello."
    else:
        with pytest.raises(ConfigError, match=r"pooler in transaction mode.*session mode"):
            make_agent(database_url=url)
        assert query(url, "SELECT to_regnamespace('mempage')") == [(None,)]
    assert settings_of_each_session() == before


def test_a_role_needs_only_a_schema_of_its_own(make_memory, storage):
    url = storage["database_url"]
    query(url, f"CREATE ROLE modest LOGIN PASSWORD '{PASSWORD}'")
    with pytest.raises(StorageError, match="Grant the role CREATE"):
        make_memory(database_url=url.replace("app:", "modest:"))
    query(url, "CREATE SCHEMA mempage AUTHORIZATION modest")
    assert make_memory(database_url=url.replace("app:", "modest:")).core.set("human", "Ada").version == 2


async def test_the_saver_passes_langgraphs_conformance_suite(memory):
    @checkpointer_test(name="mempage on Postgres")
    async def saver():
        yield memory.checkpointer

    report = await validate(saver)
    assert report.passed_all_base()
    assert [failure for result in report.results.values() for failure in result.failures] == []


def test_loading_a_checkpoint_takes_few_queries(make_agent, make_memory, storage, monkeypatch):
    agent = make_agent(model=FakeModel(default="Hello."), embeddings=False)
    for _ in range(12):
        agent.send("Hi.")
    cold = make_memory(**as_worker(storage, "cold"))
    db = cold._store.db
    thread = {"configurable": {"thread_id": db.value("SELECT thread_id FROM threads")}}
    monkeypatch.setattr(db, "rows", mock.Mock(wraps=db.rows))
    fetched = "SELECT idx_tup_fetch + seq_tup_read FROM pg_stat_xact_user_tables WHERE relname = 'checkpoints'"
    with db.transaction():
        before = db.value(fetched)
        assert len(cold.checkpointer.get_tuple(thread).checkpoint["channel_values"]["messages"]) == 24
        assert 0 < db.value(fetched) - before < 5
    assert db.rows.call_count < 12


def test_an_agent_per_request_reuses_connections_and_gives_them_back(make_agent, servers, storage, monkeypatch):
    def sessions():
        return set(query(storage["database_url"], f"SELECT pid {SESSIONS}", "mempage"))

    def request(number):
        with make_agent(f"user {number % 3}", model=FakeModel(default="Hello.")) as agent:
            agent.send("Hi.")

    monkeypatch.setattr("mempage.stores.storage.LINGER_SECONDS", 5)
    request(0)
    first = sessions()
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(request, range(12)))
    assert first and first <= sessions()
    assert len(sessions()) <= 9
    assert query(storage["database_url"], "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") <= [(2,)]
    # Embedding outlives the request that asked for it.
    eventually(lambda: query(storage["database_url"], "SELECT count(*) FROM mempage.message_vectors") == [(26,)])
    eventually(lambda: not sessions())


def test_turns_on_one_thread_queue_across_workers(make_agent, storage):
    def answer(request):
        time.sleep(0.01)
        return f"Reply {sum(message.type == 'human' for message in request.messages)}"

    agents = [make_agent(model=FakeModel(answer), **as_worker(storage, f"worker{n}")) for n in range(3)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: agents[n % 3].send(f"Message {n}"), range(9)))
    assert spoken(agents[0])[1::2] == [f"Reply {n}" for n in range(1, 10)]


@pytest.mark.parametrize("late", [say("Too late."), RuntimeError("The model failed.")], ids=["reply", "error"])
def test_a_turn_that_lost_its_lock_writes_nothing_more(make_agent, storage, late):
    url, written = storage["database_url"], []
    tables = ("messages", "checkpoints", "checkpoint_values")

    def rows():
        return [query(url, f"SELECT count(*) FROM mempage.{table}") for table in tables]

    def lose_the_lock(_):
        query(url, f"SELECT pg_terminate_backend(pid) {SESSIONS}", "slow")
        assert fast.send("Hello?", id="1").text == "In time."
        # The worker's other turns go on meanwhile, under new locks.
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(slow.send, "Hi.", thread="other").result().text == "Fine."
        written.extend(rows())
        return late

    fast = make_agent(model=FakeModel([say("In time.")]), **as_worker(storage, "fast"))
    slow = make_agent(model=FakeModel([lose_the_lock], default="Fine."), **as_worker(storage, "slow"))
    with pytest.raises(mempage.MempageError, match=r"taken over|model failed"):
        slow.send("Hello?", id="1")
    assert rows() == written
    slow.send("Again.")
    assert spoken(fast) == ["Hello?", "In time.", "Again.", "Fine."]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_gets_connections_of_its_own(make_agent, storage):
    agent = make_agent(model=FakeModel(default="Hello."), embeddings=False)
    agent.send("Before.")
    count = f"SELECT count(*) {SESSIONS}"
    [(before,)] = query(storage["database_url"], count, "mempage")
    if not (child := os.fork()):
        try:
            agent.send("Child.")
            os._exit(0 if query(storage["database_url"], count, "mempage") >= [(before + 2,)] else 2)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    agent.send("After.")
    assert spoken(agent)[::2] == ["Before.", "Child.", "After."]


def test_workers_whose_clocks_differ_lose_no_turn(make_agent):
    agent = make_agent(model=FakeModel(default=say("OK")))
    with clock_ahead(2):
        agent.send("One")
    agent.send("Two")
    with clock_ahead(600):
        agent.send("Three")
    agent.send("Four")
    assert [message.text for message in agent.memory.recall.messages()[::2]] == ["One", "Two", "Three", "Four"]


def test_postgres_going_down_and_coming_back(make_agent, servers, storage, caplog):
    agent = make_agent(model=FakeModel(default="Hello."))
    idle = make_agent(model=FakeModel(default="Hello."), **as_worker(storage, "idle"))
    idle.send("Before.")
    with servers.postgres.down():
        with raises_without(PASSWORD, caplog, match="Cannot reach Postgres at 127.0.0.1"):
            agent.send("Lost.")
        with raises_without(PASSWORD, caplog, match="Cannot reach Postgres"):
            make_agent(**as_worker(storage, "new"))
    agent.send("After.")
    idle.send("Unaware.")
    assert spoken(agent)[::2] == ["Before.", "After.", "Unaware."]


def test_a_frozen_postgres_gives_an_error_and_a_slow_one_does_not(make_memory, servers, storage, monkeypatch, caplog):
    monkeypatch.setattr("mempage.stores.postgres.server.SUSPECT_SECONDS", 0.2)
    memory = make_memory(database_url=storage["database_url"] + "?connect_timeout=2")
    memory.core.set("human", "Ada")
    memory._store.db.run("SELECT pg_sleep(0.7)")
    with servers.postgres.frozen(), raises_without(PASSWORD, caplog, match="Cannot reach Postgres"):
        memory.core.set("human", "Lost")
    time.sleep(1)
    assert memory.core["human"].value == "Ada"


@pytest.mark.parametrize("outage", ["down", "frozen"])
def test_chat_and_keyword_search_go_on_without_chroma(make_agent, servers, storage, monkeypatch, outage):
    monkeypatch.setattr("mempage.stores.vectors.server.SUSPECT_SECONDS", 1)
    monkeypatch.setitem(SMALL, "recall", 0)
    model = FakeModel(default="Hello.")
    agent = make_agent(model=model)
    agent.memory.archival.add("The ferry leaves at dawn.")
    with getattr(servers.chroma, outage)():
        started_late = make_agent(model=model, **as_worker(storage, "late"))
        for each in (agent, started_late):
            model.then(call("archival_memory_insert", content="Pack a coat."))
            assert each.send("When does the ferry leave?").text == "Hello."
            assert "The ferry leaves at dawn." in model.requests[-1].text
            assert "Cannot use Chroma" in model.requests[-1].last.text
            assert "ferry" in each.memory.recall.search("ferry")[0].text
            with pytest.raises(StorageError, match="Cannot use Chroma at http://127"):
                each.memory.archival.add("Pack a hat.")
    for each in (agent, started_late):
        eventually(lambda each=each: not each.memory._store.storage.vectors.chroma._is_stalled())
        each.memory.archival.add("Pack a scarf.")
    agent.memory.recall.search("ferry")
    counts = {collection.name.partition("-")[0]: collection.count() for collection in servers.collections(storage)}
    assert counts["pool"] == agent.memory.archival.count() == 2
    assert counts["recall"] >= 4


def test_connections_are_lent_in_order_and_a_wait_that_ran_out_loses_none(make_memory, monkeypatch):
    monkeypatch.setattr("mempage.stores.postgres.pool._SIZE", 1)
    pool, served = make_memory()._store.db._pool, []

    def borrow(name):
        with pool.lend():
            served.append(name)

    with ThreadPoolExecutor(2) as threads:
        with pool.lend():
            with monkeypatch.context() as patch, pytest.raises(StorageError, match="stayed busy"):
                patch.setattr("mempage.stores.postgres.pool._PATIENCE_SECONDS", 0.01)
                borrow("impatient")
            for place in (1, 2):
                threads.submit(borrow, place)
                eventually(lambda place=place: len(pool._waiting) == place)
        borrow("the last holder")
    assert served == [1, 2, "the last holder"]


def test_a_process_makes_one_chroma_client_however_often_it_opens(make_memory, monkeypatch):
    import chromadb

    made, connect = [], chromadb.HttpClient
    monkeypatch.setattr(chromadb, "HttpClient", lambda *args, **options: made.append(1) or connect(*args, **options))
    monkeypatch.setattr("mempage.stores.storage.LINGER_SECONDS", 0)
    monkeypatch.setattr("mempage.stores.vectors.server.SUSPECT_SECONDS", 60)

    def note(user):
        with make_memory(user) as memory:
            memory.archival.add("A note")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(note, "abcd"))
    note("e")
    assert made == [1]


def test_an_erasure_that_chroma_missed_is_finished_later(make_memory, servers, storage):
    memory = make_memory()
    memory.archival.add("The ferry leaves at dawn.")
    with servers.chroma.down(), pytest.raises(StorageError):
        memory.erase()
    assert len(servers.collections(storage)) == 1
    make_memory("someone else")
    assert servers.collections(storage) == []


@pytest.fixture
def gate(servers):
    """A proxy in front of Chroma, which has no login of its own. It echoes what it refuses."""

    class Gate(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            given = self.headers.get("Authorization") or self.headers.get("X-Key")
            basic = "Basic " + base64.b64encode(b"ada:open/sesame").decode()
            if given in (basic, "Bearer open/sesame", "open/sesame"):
                url = servers.chroma.url + self.path.removeprefix("/vectors")
                answer = client.request(self.command, url, content=body, headers={"Content-Type": "application/json"})
                status, body = answer.status_code, answer.content
            else:
                status, body = 401, f"Refused {given}".encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = relay

        def log_message(self, *_):
            pass

    with httpx.Client() as client, ThreadingHTTPServer(("127.0.0.1", 0), Gate) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,)).start()
        yield f"127.0.0.1:{proxy.server_port}/vectors"
        proxy.shutdown()


def test_chroma_logins(make_memory, storage, gate, monkeypatch, caplog):
    wrong = "wrong-token"
    place = f"{gate}?tenant=default_tenant&{storage['chroma_url'].partition('?')[2]}"
    make_memory(chroma_url=f"http://ada:open%2Fsesame@{place}").archival.add("Basic")
    make_memory(chroma_url=f"http://:open%2Fsesame@{place}").archival.add("Token")
    make_memory(chroma_url=f"http://{place}", chroma_headers={"Authorization": "Bearer open/sesame"}).archival.add(
        "One"
    )
    with raises_without(wrong, caplog, match="Refused Bearer"):
        make_memory(chroma_url=f"http://:{wrong}@{place}").archival.add("Refused")
    with raises_without(wrong, caplog, match="Chroma at https://.*SSL"):
        make_memory(chroma_url=f"https://:{wrong}@{place}").archival.add("Not in the clear")
    with pytest.raises(StorageError, match="nowhere"):
        make_memory(chroma_url=f"http://:open%2Fsesame@{gate}?database=nowhere").archival.add("No such database")
    monkeypatch.setenv("MEMPAGE_CHROMA_HEADERS", '{"X-Key": "open/sesame"}')
    memory = make_memory(chroma_url=f"http://{place}")
    memory.archival.add("Environment")
    assert memory.archival.count() == 4


@pytest.mark.parametrize(
    ("option", "url", "kind"),
    [
        ("database_url", "postgresql://app:hunter22@127.0.0.1:{port}/postgres", StorageError),
        ("database_url", "host=127.0.0.1 port={closed} password=hunter22", StorageError),
        ("database_url", "postgresql://app:x@hunter22@127.0.0.1:{port}/postgres", ConfigError),
        ("database_url", "postgresql://app:hunter22/x@127.0.0.1:{port}/postgres", ConfigError),
        ("database_url", "postgresql://app:hunter22%zz@127.0.0.1:{port}/postgres", ConfigError),
        ("database_url", "mysql://app:hunter22@127.0.0.1:{port}/postgres", ConfigError),
        ("chroma_url", "ada:hunter22@127.0.0.1:{closed}", ConfigError),
        ("chroma_url", "http://ada:hunter22/x@127.0.0.1:{closed}", ConfigError),
        ("chroma_url", "http://127.0.0.1:{closed}?token=hunter22", ConfigError),
        ("chroma_url", "http://:hunter22%0Ax@127.0.0.1:{closed}", ConfigError),
    ],
)
def test_a_bad_url_is_explained_without_its_password(servers, caplog, option, url, kind):
    options = {"database_url": servers.postgres.url(), "chroma_url": servers.chroma.url}
    options[option] = url.format(port=servers.postgres.port, closed=free_port())
    with raises_without("hunter22", caplog, kind, match="(?i)" + option.partition("_")[0]):
        mempage.Memory(embeddings=False, **options)


@short_and_long("turns", 30, 300)
def test_four_workers_survive_a_kill_and_both_servers_restarting(servers, storage, turns):
    options = storage | {"embeddings": workers.WordEmbeddings()}
    outcome = workers.soak(servers, options, agents=8, turns=turns)
    assert len(outcome.replies) == turns
    assert outcome.retries > 1
    assert workers.audit(servers, options, outcome.replies) == []
    # The audit notices a turn that was acknowledged and is not there.
    assert "user0: messages lost or doubled" in workers.audit(servers, options, {workers.Request(0, turns): "Lost"})


def test_no_request_exceeds_chroma_clouds_300_records(make_memory, monkeypatch):
    from chromadb import Collection

    sizes = []

    def watch(method):
        def watched(self, **arguments):
            sizes.append(arguments.get("n_results") or arguments.get("limit") or len(arguments["ids"]))
            return real(self, **arguments)

        real = getattr(Collection, method)
        monkeypatch.setattr(Collection, method, watched)

    for method in ("upsert", "update", "delete", "get", "query"):
        watch(method)
    memory = make_memory(embeddings=workers.WordEmbeddings(size=4))
    memory.archival.add([f"Note {number}" for number in range(400)], ["note"])
    memory.recall.add([("user", f"Line {number}") for number in range(600)], thread="long")
    assert len(memory.archival.search("Note", limit=400, tags=["note"])) > 300
    assert memory.recall.search("Line", limit=400)
    memory.redact("Line 7")
    memory.delete_thread("long")
    store = memory._store
    assert sum(len(page["ids"]) for page in store.storage.vectors.pages(store.scope("archive"))) == 400
    assert max(sizes) == 300
