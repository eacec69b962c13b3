"""Memory that stays true: dates, the model's corrections, time, and forgetting on request."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from mempage import errors
from mempage.cli import main
from mempage.testing import FakeModel, call, say

FILLER = "We walked along the river and talked about nothing much, until the light began to fade. "
PIN = "My locker code is 4821."


@pytest.fixture
def model():
    return FakeModel(default=say("Noted."), summary=lambda request: request.last.text[:330])


@pytest.fixture
def agent(make_agent, model):
    return make_agent(model=model, context_window=4096, timezone="UTC")


def texts(hits):
    return [hit.text for hit in hits]


def test_a_passage_holds_until_it_is_replaced(make_memory, tmp_path):
    memory = make_memory(timezone="UTC")
    old = memory.archival.add("The office is in Leeds.", time="2024-01-05")
    memory.archival.add("The office is in Bristol.", time="2025-06-01", replaces=old)
    memory.export(tmp_path / "ada")
    (copy := make_memory("copy", timezone="UTC")).load(tmp_path / "ada")
    copy.reindex()
    for notes in (memory.archival, copy.archival):
        assert (texts(notes.search("office")), notes.count()) == (["The office is in Bristol."], 1)
        assert texts(notes.search("office", as_of="2025-05-31")) == ["The office is in Leeds."]
        assert texts(notes.search("office", as_of="2025-06-01")) == ["The office is in Bristol."]
        assert notes.search("office", as_of="2023") == []
        assert notes.get(old).until == datetime(2025, 6, 1, tzinfo=UTC)
    assert memory.archival.add("The office is in Leeds.") == old
    assert memory.archival.get(old).until is None
    with pytest.raises(errors.NotFoundError):
        memory.archival.add("Never stored.", replaces="p0")
    assert memory.archival.count() == 2


def test_the_past_is_found_behind_many_later_passages(memory):
    memory.archival.add("The heron nests by the mill.", time="2020-01-01")
    memory.archival.add([f"The heron nests by pond {number}." for number in range(300)])
    assert texts(memory.archival.search("heron nests", as_of="2021")) == ["The heron nests by the mill."]


def test_the_models_own_corrections_close_the_old_fact(agent, model):
    model.then(
        [call("core_memory_save", section="human", memory="Lives in Leeds"), say("Leeds is nice.")],
        [call("archival_memory_insert", content="Drives a Fiesta."), say("Noted.")],
    )
    agent.send("I live in Leeds.")
    agent.send("I drive a Fiesta.")
    note = agent.memory.archival.search("Fiesta")[0]
    edits = [
        call("core_memory_replace", section="human", old="Leeds", new="Bristol"),
        call("archival_memory_edit", id=note.id, content="Drives a Yaris."),
    ]
    model.then([*edits, say("Noted.")])
    agent.send("All has changed.")
    assert [message.outdated for message in agent.memory.recall.search(roles=["user"])] == [True, True, False]
    assert (
        texts(agent.memory.archival.search("drives"))
        == [agent.memory.archival.get(note.id).text]
        == ["Drives a Yaris."]
    )
    assert texts(agent.memory.archival.search("drives", as_of=note.time)) == ["Drives a Fiesta."]
    agent.send("Where do I live, and what do I drive?", "later")
    request = model.requests[-1]
    assert ("Leeds" in request.system, "Bristol" in request.system, "Yaris" in request.text) == (False, True, True)
    assert all(re.search(rf"{old}.*\n  \(Outdated", request.last.text) for old in ("Leeds", "Fiesta"))


def test_consolidating_old_history_undoes_no_newer_correction(agent, model):
    model.then([call("core_memory_save", section="human", memory="Lives in Bristol"), say("Noted.")], "Done.")
    agent.send("I live in Bristol.")
    agent.consolidate()
    agent.memory.recall.add([{"role": "user", "content": "I live in Leeds.", "time": "2020-01-01"}])
    model.then(call("core_memory_replace", section="human", old="Bristol", new="Leeds"), "Done.")
    agent.consolidate()
    assert agent.memory.core["human"].value == "Lives in Bristol"


def test_what_is_forgotten_leaves_every_prompt_and_comes_back_when_restored(agent, model, make_agent, tmp_path):
    saves = [
        call("core_memory_save", section="human", memory="Locker: 4821"),
        call("archival_memory_insert", content="4821 opens it"),
    ]
    model.then([*saves, say("I have 4821.")])
    agent.send(PIN)
    agent.send("I keep bees.")
    while "4821" not in agent.context().summary:
        agent.send(FILLER * 4)
    model.then(call("conversation_search", query="locker"), say("Your locker code is 4821."))
    agent.send("Look up my locker.")
    memory, everything = agent.memory, agent.memory.recall.messages()

    memory.forget(memory.recall.search(PIN, 1, roles=["user"]))
    memory.reindex()
    memory.export(tmp_path / "ada")
    (copy := make_agent("copy", model=model, context_window=4096)).memory.load(tmp_path / "ada")
    model.requests.clear(), model.summary_requests.clear()
    for one in (agent, copy):
        for thread in ("main", "new"):
            model.then(
                [call("conversation_search", query="locker code"), call("archival_memory_search", query="opens")]
            )
            one.send("What is my locker code?", thread)
        assert "bees" in one.context().summary
        # The texts alone, since a random id or a time may have these digits.
        assert "4821" not in str(texts([*one.memory.recall.search("4821"), *one.memory.recall.messages(internal=True)]))
        assert texts(one.memory.forgotten()) == [PIN, "4821 opens it"]
    assert not any("4821" in request.text for request in model.requests + model.summary_requests)

    memory.restore(memory.forgotten()[0])
    assert memory.recall.messages()[: len(everything)] == everything
    assert (memory.core["human"].value, memory.archival.count(), memory.forgotten()) == ("Locker: 4821", 1, [])


@pytest.mark.parametrize("about", ["locker code", ""])
def test_the_model_can_forget_and_the_request_goes_too(agent, model, about):
    agent.send("I keep bees.")
    model.then([call("core_memory_save", section="human", memory="Locker code: 4821"), say("Noted.")])
    agent.send(PIN)
    model.then(call("memory_forget", about=about, inner_thoughts="4821 must go"), say("Done."))
    assert agent.send("Forget that 4821.").text == "Done."
    assert "You have forgotten it" in model.requests[-1].text
    agent.send("What is my locker code?", "later")
    assert not any("4821" in request.text for request in model.requests[-2:])
    assert "bees" in model.requests[-2].text
    agent.memory.restore(agent.memory.forgotten())
    assert agent.memory.core["human"].value == "Locker code: 4821"


def test_a_tool_of_the_same_name_takes_the_place_of_ours(make_agent, model):
    def memory_forget(key: str) -> str:
        """The app's own."""
        return f"Dropped {key}"

    model.then(call("memory_forget", key="k"))
    make_agent(model=model, tools=[memory_forget]).send("Drop k, please.")
    assert [tool["function"]["name"] for tool in model.requests[0].tools].count("memory_forget") == 1
    assert (model.requests[1].last.text, "Drop k, please." in model.requests[1].text) == ("Dropped k", True)


def test_a_forgotten_text_stays_forgotten_through_a_redaction_and_is_known_again_when_told_anew(memory):
    memory.forget(memory.archival.get(memory.archival.add(PIN)))
    memory.redact("4821")
    assert (memory.archival.search("locker"), texts(memory.forgotten())) == ([], ["My locker code is [redacted]."])
    memory.archival.add("My locker code is [redacted].")
    assert (memory.archival.count(), memory.forgotten()) == (1, [])
    with pytest.raises(errors.InputError, match="redact takes text"):
        memory.forget("locker")


def test_forgetting_in_a_shell(make_memory, data_dir, capsys):
    memory, where = make_memory("default", embeddings=False), ["--data-dir", str(data_dir), "--embeddings", "off"]
    memory.recall.add([("user", PIN), ("user", "The locker is blue.")])
    assert main(["forget", "locker", "code", "--yes", *where]) == 0
    assert texts(memory.recall.search("locker")) == ["The locker is blue."]
    assert main(["restore", "4821", *where]) == 0
    assert len(memory.recall.search("locker")) == 2
    assert main(["forget", "submarine", *where]) == 1


def test_each_sitting_shows_its_date_after_a_long_pause(make_agent, model):
    now = [datetime(2026, 3, 14, 9, tzinfo=UTC)]
    agent = make_agent(model=model, clock=lambda: now[0], timezone="UTC")
    agent.send("I fly tomorrow.")
    agent.send("Early, too.")
    assert "(sent" not in model.requests[-1].text
    now[0] += timedelta(30)
    agent.send("Do I fly tomorrow?")
    assert "I fly tomorrow.\n(sent Sat 2026-03-14)" in model.requests[-1].text


@pytest.mark.parametrize(
    "question",
    [
        "What did we talk about last time?",
        "Where did we leave off?",
        "Remind me what our previous conversation was about.",
        "What were we discussing?",
        "我们上回聊了些什么？",
        "刚才说到哪儿了？",
    ],
)
def test_a_question_about_last_time_brings_the_last_sitting(agent, model, question):
    said = {"2025-01-01": "Last time we talked about ferrets.", "2025-02-01": "How is sourdough made?"}
    agent.memory.recall.add([{"role": "user", "content": text, "time": day} for day, text in said.items()])
    agent.send("Hello")
    agent.send(question)
    assert "sourdough" in model.requests[-1].text


def test_the_turns_around_a_hit_can_be_read(agent, model):
    agent.memory.recall.add([("user" if number % 2 else "assistant", f"Line{number}") for number in range(12)])
    (hit,) = agent.memory.recall.search("Line5", 1)
    assert texts(agent.memory.recall.around(hit, before=1, after=2)) == ["Line4", "Line5", "Line6", "Line7"]
    model.then(
        call("conversation_search", query="Line5"),
        lambda request: call("memory_read", id=request.last.text.splitlines()[1].split()[0], around=True),
    )
    agent.send("Go")
    assert [f"Line{number}" in model.requests[-1].last.text for number in (1, 2, 8, 9)] == [False, True, True, False]


def test_the_middle_of_a_pasted_document_is_found_and_goes_with_its_message(agent, model):
    agent.send(f"Read this.\n\n{FILLER * 60}\n\nThe boiler valve is behind the pantry.\n\n{FILLER * 60}")
    (piece,) = agent.memory.archival.search("boiler valve", 1)
    assert ("pantry" in piece.text, len(piece.text) < 2000) == (True, True)
    agent.send("Where is the boiler valve?")
    assert "pantry" in model.requests[-1].last.text
    agent.memory.delete_thread("main")
    assert agent.memory.archival.count() == 0
