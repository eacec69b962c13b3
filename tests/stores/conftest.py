import shutil
import subprocess

import pytest

from tests.support.servers import Chroma, postgres_binaries


@pytest.fixture
def old_servers(servers, old, monkeypatch, closing):
    """Servers that hold the dump and the Chroma files of the test's own fixture `old`."""
    monkeypatch.setattr("mempage.stores.storage.LINGER_SECONDS", 0)
    chroma = Chroma()
    shutil.copytree(old / "chroma", chroma.folder / "data")
    url = closing(servers.databases())["database_url"]
    restore = [postgres_binaries() / "psql", "-q", "-v", "ON_ERROR_STOP=1", url]
    dump = [line for line in (old / "postgres.sql").read_bytes().splitlines(True) if not line.startswith(b"\\")]
    subprocess.run(restore, input=b"".join(dump), check=True, capture_output=True)
    return {"database_url": url, "chroma_url": closing(chroma).url}
