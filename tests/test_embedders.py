import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import pytest

from mempage.errors import EmbedderMismatchError, EmbeddingError
from mempage.models.embeddings import DEFAULT_MODEL, LocalEmbeddings
from tests.support.embeddings import BrokenEmbeddings, WordEmbeddings

DOG, FLAT = "My dog is called Biscuit.", "We bought a flat in Lisbon."


class Synonyms(WordEmbeddings):
    """Knows one synonym. `shared` lifts all cosines, as in models whose unrelated texts are at 0.8."""

    def __init__(self, shared=0):
        super().__init__(f"synonyms-{shared}", 256)
        self.shared = shared

    def embed_query(self, text):
        vector = super().embed_query(text.replace("puppy", "dog"))
        length = sum(value**2 for value in vector) ** 0.5
        return [self.shared, *(value / length for value in vector)]


def fill(memory):
    memory.recall.add([("user", DOG)], thread="a")
    memory.recall.add([("user", FLAT)], thread="b")
    memory.archival.add([DOG, FLAT])


def found(memory, query):
    return [[hit.text for hit in tier.search(query)] for tier in (memory.recall, memory.archival)]


@pytest.mark.parametrize("shared", [0, 1.5])
def test_meaning_counts_alike_on_any_scale_of_cosines(make_memory, shared):
    fill(memory := make_memory(embeddings=Synonyms(shared)))
    assert found(memory, "puppy") == [[DOG], [DOG]]
    assert found(memory, "volcano") == [[], []]


def test_the_default_model_scores_alike_under_another_name(make_memory):
    class Renamed(LocalEmbeddings):
        def __init__(self):
            super().__init__(DEFAULT_MODEL)
            self._engine()
            self.model = "renamed"

    scores = []
    for name, embeddings in (("ada", "local"), ("bob", Renamed())):
        fill(memory := make_memory(name, embeddings=embeddings))
        scores.append([hit.score for hit in memory.archival.search("puppy")])
    assert scores[0]
    assert scores[1] == pytest.approx(scores[0], rel=0.05)


def test_loading_the_model_outlasts_the_interpreters_race_in_parsing():
    engine = mock.Mock(token_count=len)
    with mock.patch("mempage.models.embeddings._load", side_effect=[SystemError("recursion depth mismatch"), engine]):
        assert LocalEmbeddings("any").count_tokens("four") == 4


@pytest.mark.parametrize("other", [WordEmbeddings("other"), WordEmbeddings(size=32)], ids=["name", "size"])
def test_another_embedder_is_refused_until_reindex(make_memory, other):
    fill(first := make_memory())
    second = make_memory(embeddings=other)
    for attempt in (second.recall.search, second.archival.search, second.archival.add):
        with pytest.raises(EmbedderMismatchError, match=r"WordEmbeddings:words \(64 dimensions\).*reindex"):
            attempt("dog")
    report = second.reindex()
    assert (report.messages, report.passages) == (2, 2)
    assert found(second, "dog") == [[DOG], [DOG]]
    with pytest.raises(EmbedderMismatchError):
        first.recall.search("dog")


def test_a_failed_reindex_leaves_the_old_vectors(make_memory):
    fill(memory := make_memory(embeddings=Synonyms()))
    with pytest.raises(EmbeddingError, match="no route"):
        make_memory(embeddings=BrokenEmbeddings("new")).reindex()
    assert found(memory, "puppy") == [[DOG], [DOG]]


def test_with_embeddings_off_what_was_stored_is_found_by_keywords(make_memory):
    fill(make_memory())
    assert found(make_memory(embeddings=False), "dog") == [[DOG], [DOG]]


def test_messages_added_with_embeddings_off_get_vectors_later(make_memory):
    make_memory(embeddings=False).recall.add([("user", DOG)])
    assert make_memory(embeddings=Synonyms()).recall.search("puppy")[0].text == DOG


def test_an_openai_compatible_server(make_memory, monkeypatch):
    models = set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            models.add(asked["model"])
            inputs = [asked["input"]] if isinstance(asked["input"], str) else asked["input"]
            data = [{"index": at, "embedding": Synonyms().embed_query(text)} for at, text in enumerate(inputs)]
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"data": data}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
            fill(memory := make_memory(embeddings="openai:small"))
            assert found(memory, "puppy") == [[DOG], [DOG]]
        finally:
            server.shutdown()
    assert models == {"small"}
