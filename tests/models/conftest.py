import os

import pytest

from tests.support.provider import KEY
from tests.support.wires import Wire, client


@pytest.fixture
def wire(closing, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "AWS_", "GOOGLE_", "GEMINI_", "OLLAMA_", "OPENROUTER_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return closing(Wire())


@pytest.fixture
def agent_on(make_agent, wire):
    def make(kind, *script, max_retries=3, **options):
        wire.script = list(script)
        model = client(kind, wire.url, **options)
        return make_agent(model=model, embeddings=False, max_retries=max_retries, learn=False)

    return make


@pytest.fixture
def named(make_agent, wire):
    def make(name, *script, **options):
        wire.script = list(script)
        return make_agent(model=name, base_url=wire.url, api_key=KEY, embeddings=False, learn=False, **options)

    return make
