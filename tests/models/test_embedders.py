import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import pytest
from huggingface_hub import hf_hub_download

from mempage.errors import ConfigError, EmbedderMismatchError, EmbeddingError
from mempage.models import embeddings
from mempage.models.embeddings import local as local_embeddings
from mempage.models.embeddings.local import DEFAULT_MODEL, LocalEmbeddings
from mempage.search.meaning import unit
from mempage.testing import FakeModel, call, say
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
    for name, model in (("ada", "local"), ("bob", Renamed())):
        fill(memory := make_memory(name, embeddings=model))
        scores.append([hit.score for hit in memory.archival.search("puppy")])
    assert scores[0]
    assert scores[1] == pytest.approx(scores[0], rel=0.05)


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


@pytest.fixture
def service(monkeypatch):
    """Like DashScope, it takes 10 texts a request. It also refuses a long text and one word."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            inputs = [asked["input"]] if isinstance(asked["input"], str) else asked["input"]
            refusals = {
                "model not found": asked["model"] != "small",
                "batch size is invalid, it should not be larger than 10": len(inputs) > 10,
                "Range of input length should be [1, 600]": any(len(text) > 600 for text in inputs),
                "Input data may contain inappropriate content": any("taboo" in text for text in inputs),
            }
            refusal = next((message for message, applies in refusals.items() if applies), None)
            sizes.append(len(inputs))
            data = [{"index": at, "embedding": Synonyms().embed_query(text)} for at, text in enumerate(inputs)]
            self.send_response(400 if refusal else 200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            error = {"error": {"code": "InvalidParameter", "message": refusal}}
            self.wfile.write(json.dumps(error if refusal else {"data": data}).encode())

        def log_message(self, *_):
            pass

    sizes = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        yield sizes
        server.shutdown()


def test_batches_shrink_to_what_the_service_takes(make_memory, service):
    memory = make_memory(embeddings="openai:small")
    memory.archival.add([f"note {n}" for n in range(60)])
    service.clear()
    memory.recall.add([("user", f"note {n}") for n in range(40)], thread="notes")
    fill(memory)
    assert found(memory, "puppy") == [[DOG], [DOG]]
    assert 5 < max(service) <= 10


def test_a_text_that_the_service_refuses_blocks_no_other(make_memory, service):
    memory = make_memory(embeddings="openai:small")
    long = "dog " * 400
    for text in (texts := ["A taboo subject.", long, FLAT]):
        memory.recall.add([("user", text)], thread=text[:5])
    memory.archival.add(texts)
    assert found(memory, "puppy") == [[long], [long]]
    assert found(memory, "subject") == [texts[:1], texts[:1]]
    service.clear()
    found(memory, "puppy")
    assert service == [1, 1]


def test_a_service_that_refuses_everything_is_reported_and_the_texts_wait(make_memory, service, caplog):
    fill(memory := make_memory(embeddings="openai:misspelt"))
    assert found(memory, "dog") == [[DOG], [DOG]]
    assert "model not found" in caplog.text
    assert found(make_memory(embeddings="openai:small"), "puppy") == [[DOG], [DOG]]


@pytest.fixture
def model_folder(tmp_path):
    folder = tmp_path / "my-model"
    (folder / "onnx").mkdir(parents=True)
    for file in ("onnx/model_quantized.onnx", "tokenizer.json"):
        (folder / file).symlink_to(hf_hub_download(DEFAULT_MODEL, file))
    return folder


def test_a_models_folder_is_an_embedder(make_memory, model_folder):
    fill(memory := make_memory(embeddings=str(model_folder)))
    assert found(memory, "puppy") == [[DOG], [DOG]]


def stating(folder, file, settings):
    (folder / file).parent.mkdir(exist_ok=True)
    (folder / file).write_text(json.dumps(settings))
    return LocalEmbeddings(str(folder))


def test_a_folders_pooling_and_length_are_followed(model_folder):
    pooling, text = "1_Pooling/config.json", "the dog barks at the moon"
    modes = [{"pooling_mode_mean_tokens": True}, {"pooling_mode_cls_token": True}, {"pooling_mode": "max"}]
    modes += [{"pooling_mode_mean_tokens": False, "pooling_mode_lasttoken": True}]
    vectors = [tuple(stating(model_folder, pooling, mode).embed_query(text)) for mode in modes]
    assert len(set(vectors)) == 4 and vectors[0] == tuple(embeddings._local(DEFAULT_MODEL).embed_query(text))
    short = stating(model_folder, "sentence_bert_config.json", {"max_seq_length": 4})
    assert short.embed_query(text) == short.embed_query("the dog") != short.embed_query("the")
    assert short.count_tokens(text) > 4


@pytest.mark.parametrize(
    ("file", "settings", "cause"),
    [
        ("1_Pooling/config.json", {"pooling_mode_weightedmean_tokens": True}, "weightedmean"),
        ("modules.json", [{"type": "sentence_transformers.models.Dense"}], "Dense"),
    ],
)
def test_a_folder_that_would_give_wrong_vectors_is_refused(model_folder, file, settings, cause):
    stating(model_folder, file, settings)
    with pytest.raises(ConfigError, match=cause):
        embeddings.Embedder(str(model_folder))


def test_nobody_waits_for_a_hub_that_does_not_answer_and_the_download_goes_on(monkeypatch):
    answered, model = threading.Event(), LocalEmbeddings("some/model")

    def load(name, offline):
        if offline:
            raise FileNotFoundError(name)
        return mock.Mock(token_count=len)

    monkeypatch.setattr(local_embeddings, "_ANSWER_SECONDS", 0)
    monkeypatch.setattr(local_embeddings, "_load", load)
    monkeypatch.setattr(local_embeddings, "_contact_hub", lambda: answered.wait(60))
    with pytest.raises(ConnectionError, match="no answer"):
        model.count_tokens("abc")
    answered.set()
    model._download._contact.result(30)
    assert model.count_tokens("abc") == 3


_TURN = """
import sys
from mempage import Agent

def report(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print("network:", args)

sys.addaudithook(report)
with Agent("ada", model="offline", data_dir=sys.argv[1]) as agent:
    agent.send("I live in Oslo.")
    agent.memory.archival.add("My dog is old.")
    print(agent.memory.archival.search("puppy")[0].text)
"""


def test_a_turn_leaves_nothing_in_the_home_folder_and_calls_nobody(tmp_path):
    cache = Path(hf_hub_download(DEFAULT_MODEL, "onnx/model_quantized.onnx")).parents[4]
    hf_hub_download(DEFAULT_MODEL, "tokenizer.json")
    (home := tmp_path / "empty").mkdir()
    env = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_", "HF_"))}
    env |= {"HOME": str(home), "HF_HUB_CACHE": str(cache)}
    # Where the system allows it, the turn has no network at all.
    cut_off = ["unshare", "-rn"]
    if not shutil.which("unshare") or subprocess.run([*cut_off, "true"], check=False).returncode:
        cut_off = []
    command = [*cut_off, sys.executable, "-c", _TURN, str(tmp_path / "data")]
    assert subprocess.check_output(command, env=env, text=True, timeout=120) == "My dog is old.\n"
    assert list(home.rglob("*")) == []


def test_a_store_keeps_the_embedder_that_made_it(make_memory, model_folder):
    fill(make_memory(embeddings=str(model_folder)))
    assert found(make_memory(embeddings=None), "puppy") == [[DOG], [DOG]]
    with pytest.raises(EmbedderMismatchError, match="my-model"):
        found(make_memory(embeddings="multilingual"), "puppy")


def test_a_local_model_reads_the_end_of_a_long_text():
    embedder, start = embeddings.Embedder("local"), "The invoice is overdue. " * 100
    plain, dog = unit(embedder.documents([start * 2, start + "My dog chews bones and barks. " * 80]))
    assert (dog - plain) @ embedder.query("dog bones")[0] > 0.2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows does not fork")
def test_a_local_model_works_in_a_forked_child():
    embedder = embeddings.Embedder("local")
    embedder.documents([f"note {n}" for n in range(20)])
    texts = [f"item {n}" for n in range(20)]
    child = multiprocessing.get_context("fork").Process(target=embedder.documents, args=(texts,), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_folder_with_the_default_models_name_reads_its_stores(make_memory, model_folder):
    fill(make_memory(embeddings="local"))
    copy = model_folder.rename(model_folder.with_name("all-MiniLM-L6-v2"))
    assert found(make_memory(embeddings=str(copy)), "puppy") == [[DOG], [DOG]]


@pytest.mark.parametrize("name", ["", "missing"])
def test_a_folder_without_a_model_is_refused(make_memory, tmp_path, name):
    with pytest.raises(ConfigError, match=r"tokenizer\.json and model\.onnx"):
        make_memory(embeddings=str(tmp_path / name))


def test_the_full_weights_serve_where_the_small_ones_cannot_be_had():
    def cached(name, file):
        return f"cache/{file}" if file in ("onnx/model.onnx", "tokenizer.json") else None

    with (
        mock.patch("huggingface_hub.try_to_load_from_cache", cached),
        mock.patch.object(local_embeddings, "OnnxModel") as run,
    ):
        LocalEmbeddings(DEFAULT_MODEL).embed_documents([])
    assert run.call_args.args[0].weights == Path("cache/onnx/model.onnx")


def test_the_english_model_says_once_what_to_use_for_other_scripts(make_memory, caplog):
    embeddings._advise_multilingual.cache_clear()
    memory = make_memory(embeddings=WordEmbeddings("all-MiniLM-L6-v2"))
    memory.recall.add([("user", text) for n in range(6) for text in (f"Note {n}", f"Item {n}", f"第{n}条")])
    memory.recall.search("note")
    assert "multilingual" not in caplog.text
    memory.recall.add([("user", f"我的第{n}条笔记") for n in range(40)])
    assert memory.recall.search("笔记")
    assert caplog.text.count('embeddings="multilingual"') == 1


def test_a_tools_result_is_found_by_its_words_and_costs_no_embedding(make_agent):
    def weather(city: str) -> str:
        """The forecast."""
        return "Drizzle until noon"

    model = FakeModel([call("weather", city="Porto"), say("Take an umbrella.")])
    agent = make_agent(model=model, tools=[weather], embeddings=(embeddings := WordEmbeddings()))
    agent.send("Will it rain?")
    memory = agent.memory
    for times in (1, 2):
        assert memory.recall.search("drizzle")[0].role == "tool"
        assert embeddings.embedded == ["Will it rain?", "Take an umbrella."] * times
        memory.reindex()


def test_a_message_is_embedded_while_its_turn_begins_but_never_by_a_paid_embedder(make_agent, monkeypatch):
    begun = []
    monkeypatch.setattr("mempage.models.embeddings.start", lambda _, text: begun.append(text))
    local = make_agent("local", embeddings="local")
    local.memory.archival.add("The model is loaded now.")
    local.send("Where are my keys?")
    make_agent("hosted").send("Where is my hat?")
    assert begun == ["Where are my keys?"]
