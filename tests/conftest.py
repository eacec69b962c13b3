import gc
import os
from contextlib import ExitStack

import pytest
from hypothesis import settings

import mempage
from tests.support.embeddings import WordEmbeddings
from tests.support.provider import Provider

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        params = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if {"servers", "browser"} & {*item.fixturenames, *(one for one in params if isinstance(one, str))}:
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Or the collector would walk all the imported libraries again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path):
    """No test reads the developer's key or touches their data folder."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "MEMPAGE_", "LANGSMITH_", "LANGCHAIN_")) and "_LIVE_" not in name:
            monkeypatch.delenv(name)
    monkeypatch.setenv("MEMPAGE_HOME", str(tmp_path / "home"))


@pytest.fixture
def data_dir(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def storage(data_dir):
    """The options that say where memory lives."""
    return {"data_dir": data_dir}


@pytest.fixture(params=["folder", "servers"])
def either_storage(request, data_dir, monkeypatch):
    monkeypatch.setattr("mempage.stores.storage.LINGER_SECONDS", 0)
    if request.param == "folder":
        yield {"data_dir": data_dir}
    else:
        with request.getfixturevalue("servers").databases() as urls:
            yield urls


@pytest.fixture
def closing():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def make_memory(storage, closing):
    def make(agent_id="ada", **options):
        return closing(mempage.Memory(agent_id, **{"embeddings": WordEmbeddings(), **storage, **options}))

    return make


@pytest.fixture
def memory(make_memory):
    return make_memory()


@pytest.fixture
def make_agent(storage, closing):
    def make(agent_id="ada", **options):
        defaults = {"model": "offline", "learn": False, "embeddings": WordEmbeddings(), **storage}
        return closing(mempage.Agent(agent_id, **defaults | options))

    return make


@pytest.fixture(scope="session")
def servers():
    """Postgres and Chroma on loopback."""
    from tests.support.servers import missing, running

    if reason := missing():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    with running() as started:
        yield started


@pytest.fixture
def provider(closing):
    return closing(Provider())
