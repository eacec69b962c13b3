"""Real Postgres and Chroma servers on loopback, for the tests and for benchmarks/workers.py."""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

PASSWORD = "correct-horse-battery"
_START_SECONDS = 60


def postgres_binaries():
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]
    return next((Path(path).resolve().parent for path in found if path), None)


def missing():
    """Why the servers cannot run here, or None."""
    if sys.platform == "win32":
        return "the test servers need Linux or macOS"
    try:
        import psycopg  # noqa: F401
    except ImportError:
        return "the extra `postgres` is not installed"
    return None if postgres_binaries() else "PostgreSQL is not installed (apt-get install postgresql)"


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class _Server:
    def __init__(self):
        # Not under pytest's folder, which another user cannot enter.
        self.folder = Path(tempfile.mkdtemp(prefix="mempage-server-"))
        self.port = free_port()
        self.process = None

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = self._spawn(stdout=log, stderr=log, cwd=self.folder)
        deadline = time.monotonic() + _START_SECONDS
        while not self._is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{type(self).__name__} did not start:\n{(self.folder / 'log').read_text()[-2000:]}")
            time.sleep(0.05)

    def _is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def _signal_all(self, method):
        main = psutil.Process(self.process.pid)
        # Stopped first, so that it starts no more children.
        main.suspend()
        family = [*main.children(recursive=True), main]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                getattr(process, method)()
        return family

    def kill(self):
        if self.process and self.process.poll() is None:
            family = self._signal_all("kill")
            self.process.wait()
            while any(map(_is_running, family)):
                time.sleep(0.01)

    @contextmanager
    def down(self):
        self.kill()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self):
        """Connections stay open, and nothing answers."""
        self._signal_all("suspend")
        try:
            yield
        finally:
            self._signal_all("resume")

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


def _is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Postgres(_Server):
    def __init__(self, *, fsync=False):
        super().__init__()
        self._fsync = fsync
        self._binaries = postgres_binaries()
        # Postgres refuses to run as root.
        self._as_user = {"user": "nobody"} if os.getuid() == 0 else {}
        (self.folder / "password").write_text(PASSWORD)
        for path in (self.folder, self.folder / "password") if self._as_user else ():
            shutil.chown(path, **self._as_user)
        options = "-D data -U app --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync".split()
        subprocess.run(
            [self._binaries / "initdb", *options], cwd=self.folder, check=True, capture_output=True, **self._as_user
        )

    def _spawn(self, **options):
        command = [self._binaries / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        return subprocess.Popen([*command, "-c", f"fsync={self._fsync}"], **options, **self._as_user)

    def _is_ready(self):
        command = [self._binaries / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port), "-U", "app"]
        return subprocess.run(command, check=False).returncode == 0

    def url(self, database="postgres"):
        return f"postgresql://app:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def __exit__(self, *_):
        # A clean stop gives back the shared memory.
        if self.process and self.process.poll() is None:
            self.process.send_signal(3)
            self.process.wait()
        super().__exit__()


class PgBouncer(_Server):
    def __init__(self, postgres, **settings):
        super().__init__()
        self._as_user = postgres._as_user
        settings |= {"listen_addr": "127.0.0.1", "listen_port": self.port, "unix_socket_dir": ""}
        settings |= {"auth_type": "scram-sha-256", "auth_file": "users"}
        lines = [f"{name} = {value}" for name, value in settings.items()]
        head = ["[databases]", f"* = host=127.0.0.1 port={postgres.port}", "[pgbouncer]"]
        (self.folder / "pool.ini").write_text("\n".join([*head, *lines, ""]))
        (self.folder / "users").write_text(f'"app" "{PASSWORD}"\n')
        for path in (self.folder, *self.folder.iterdir()) if self._as_user else ():
            shutil.chown(path, **self._as_user)

    def _spawn(self, **options):
        return subprocess.Popen([pgbouncer(), "pool.ini"], **options, **self._as_user)


def pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def query(url, sql, *params):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql, params or None)
        return cursor.fetchall() if cursor.description else []


class Chroma(_Server):
    def _spawn(self, **options):
        program = Path(sysconfig.get_path("scripts")) / "chroma"
        address = ["--host", "127.0.0.1", "--port", str(self.port)]
        return subprocess.Popen([program, "run", "--path", self.folder / "data", *address], **options)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"


class Servers:
    def __init__(self, postgres, chroma):
        self.postgres, self.chroma = postgres, chroma

    @contextmanager
    def databases(self):
        """A new database on each server, as the options that name them."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        query(self.postgres.url(), f"CREATE DATABASE {name}")
        httpx.post(f"{self.chroma.url}/api/v2/tenants/default_tenant/databases", json={"name": name}).raise_for_status()
        try:
            yield {"database_url": self.postgres.url(name), "chroma_url": f"{self.chroma.url}?database={name}"}
        finally:
            query(self.postgres.url(), f"DROP DATABASE {name} WITH (FORCE)")

    def collections(self, options):
        import chromadb

        database = options["chroma_url"].rpartition("=")[2]
        settings = chromadb.Settings(anonymized_telemetry=False)
        return chromadb.HttpClient(self.chroma.url, settings=settings, database=database).list_collections()


@contextmanager
def running(*, fsync=False):
    with Postgres(fsync=fsync) as postgres, Chroma() as chroma:
        yield Servers(postgres, chroma)
