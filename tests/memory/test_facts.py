"""`memory.facts`, and one truth through every door."""

import asyncio
import io
import json
import re
from datetime import UTC, date, datetime, timedelta

import pytest
from langchain.agents import create_agent
from pydantic import BaseModel, Field

from mempage import MemoryMiddleware, errors
from mempage.cli import main
from mempage.testing import FakeModel, call, say
from tests.support.tutor import fact, said, tutor

LEEDS, YORK = "The user lives in Leeds.", "The user lives in York."
TOLD = {
    "I live in Hull": fact("The user lives in Hull.", "home"),
    "I live in Leeds": fact(LEEDS, "home"),
    "Runa keeps bees": fact("Runa keeps bees.", "pets", subject="Runa", core=False),
    "I'm in Rome until Friday": fact("The user is in Rome.", "travel", until="Friday"),
}


@pytest.fixture
def storage(either_storage):
    return either_storage


@pytest.fixture
def now():
    return [datetime(2026, 3, 11, 12, tzinfo=UTC)]


@pytest.fixture
def model():
    return FakeModel(default=say("Noted."))


@pytest.fixture
def agent(make_agent, model, now):
    learner = tutor(TOLD, ends=[("Hull", "Leeds")])
    agent = make_agent(model=model, learning_model=learner, embeddings=False, timezone="UTC", clock=lambda: now[0])
    history = [said("I live in Hull.", "2025-01-10"), said("I live in Leeds. Runa keeps bees.", "2025-07-12", id="m")]
    agent.memory.recall.add(history)
    agent.learn()
    return agent


def texts(hits):
    return [hit.text for hit in hits]


def test_facts_are_listed_with_their_source_and_history(agent):
    facts = agent.memory.facts
    leeds, bees = facts.list()
    assert (leeds.text, leeds.subject, leeds.topic, leeds.quote) == (LEEDS, "user", "home", "I live in Leeds")
    assert agent.memory.recall.get(leeds.message, leeds.thread).time == leeds.time
    (hull,) = facts.list(as_of="2025-03")
    assert (hull.until, hull.replaced_by, facts.get(hull.id)) == (leeds.time, leeds.id, hull)
    assert (facts.list(subject="runa"), facts.list(topic="Home")) == ([bees], [leeds])
    assert facts.list(changed_since="2025-07-12") == [hull, leeds, bees]
    assert facts.list(changed_since="2025-07-13") == facts.list(as_of="2024") == []
    assert all(word in facts.list()._repr_html_() for word in ("<table", leeds.id, "“I live in Leeds”"))
    for read in (facts.get, agent.memory.recall.get, lambda id: facts.list(after=id)):
        with pytest.raises(errors.NotFoundError):
            read("f0")


def test_notes_and_lines_are_facts_and_pages_survive_a_change(make_memory, tmp_path):
    memory = make_memory(embeddings=False)
    assert (memory.facts.list(), memory.agents()) == ([], [])
    (tmp_path / "manual.txt").write_text("The valve is red.")
    memory.archival.ingest(tmp_path / "manual.txt")
    memory.core.set("agent", "I am Sam.")
    memory.archival.add(["Note <b>one</b>.", "Note two.", "Note three."])
    memory.core.set("human", "Is a nurse. Has two cats.")
    everything, seen = memory.facts.list(), []
    assert sorted(texts(everything)) == ["Has two cats.", "Is a nurse.", "Note <b>one</b>.", "Note three.", "Note two."]
    assert "<b>" not in everything._repr_html_()
    while page := memory.facts.list(limit=2, after=seen[-1].id if seen else None):
        seen += page
        memory.forget(page[-1])
    assert seen == everything
    memory.restore(memory.forgotten())
    assert memory.facts.list() == everything


def by_the_model(name, **args):
    def change(agent, model, leeds):
        passage = agent.memory.archival.search("Leeds")[0]
        model.then([call(name, **args | ({"id": passage.id} if "content" in args else {})), say("Noted.")])
        agent.send("That is wrong.")

    return change


DOORS = {
    "facts.correct": lambda agent, _, leeds: agent.memory.facts.correct(leeds.id, YORK),
    "core.set": lambda agent, *_: agent.memory.core.set("human", YORK),
    "update": lambda agent, *_: agent.memory.archival.update(agent.memory.archival.search("Leeds")[0].id, YORK),
    "replaces": lambda agent, *_: agent.memory.archival.add(YORK, replaces=agent.memory.archival.search("Leeds")[0].id),
    "core_memory_replace": by_the_model("core_memory_replace", section="human", old="Leeds", new="York"),
    "core_memory_rewrite": by_the_model("core_memory_rewrite", section="human", memory=YORK),
    "archival_memory_edit": by_the_model("archival_memory_edit", content=YORK),
}


@pytest.mark.parametrize("door", DOORS)
def test_a_correction_through_any_door_reaches_every_copy_and_is_not_learned_back(agent, model, door):
    memory = agent.memory
    DOORS[door](agent, model, *memory.facts.list(topic="home"))
    for _ in range(2):
        assert (memory.core["human"].value, texts(memory.archival.search("lives"))) == (YORK, [YORK])
        assert (texts(memory.facts.list(topic="home")), len(memory.facts.list())) == ([YORK], 2)
        assert memory.recall.get("m").outdated
        agent.learn(again=True)
    agent.send("Where do I live?", "new")
    assert LEEDS not in model.requests[-1].text


@pytest.mark.parametrize("door", ["delete", "core.set", "core.delete"])
def test_a_removal_reaches_every_copy(agent, door):
    memory = agent.memory
    if door == "delete":
        memory.archival.delete(memory.archival.search("Leeds")[0].id)
    else:
        memory.core.set("human", "") if door == "core.set" else memory.core.delete("human")
    agent.learn(again=True)
    assert (memory.core["human"].value, memory.archival.search("lives")) == ("", [])
    assert texts(memory.facts.list()) == ["Runa keeps bees."]


def test_a_correction_reaches_what_the_model_saved_in_its_own_words(make_agent, model):
    agent = make_agent(model=model, learning_model=tutor(TOLD), embeddings=False)
    saves = [call("core_memory_save", section="human", memory=line) for line in ("Home: Leeds", "Runa has bees")]
    model.then([*saves, say("Noted.")])
    agent.send("I live in Leeds. Runa keeps bees.")
    agent.learn()
    facts = agent.memory.facts
    (leeds,) = facts.list(topic="home")
    york = facts.correct(leeds.id, YORK)
    assert agent.memory.core["human"].value == f"Runa has bees\n{YORK}"
    assert (facts.get(leeds.id).replaced_by, facts.correct(york.id, YORK)) == (york.id, york)
    with pytest.raises(errors.ConflictError):
        facts.correct(leeds.id, "The user lives in Bath.")
    assert facts.correct(york.id, LEEDS).until is None
    assert texts(facts.list(topic="home")) == [LEEDS]


def test_a_lapsed_fact_stands_in_no_tier(agent, now):
    memory = agent.memory
    agent.send("I'm in Rome until Friday.", id="rome")
    agent.learn()
    (rome,) = memory.facts.list(topic="travel")
    assert (len(memory.archival.search("Rome")), memory.recall.get("rome").outdated) == (1, False)
    now[0] += timedelta(4)
    assert (memory.facts.list(topic="travel"), memory.archival.search("Rome")) == ([], [])
    assert ("Rome" in memory.core["human"].value, memory.recall.get("rome").outdated) == (False, True)
    assert memory.facts.get(rome.id).until == rome.lapses
    assert texts(memory.archival.search("Rome", as_of="2026-03-12")) == [rome.text]


def test_a_quote_goes_when_its_message_is_redacted_or_expires(agent):
    agent.memory.redact("Hull")
    agent.memory.delete_messages(before="2026")
    agent.memory.export(file := io.StringIO())
    assert not re.search("Hull|I live in", file.getvalue())
    assert [(one.text, one.quote) for one in agent.memory.facts.list(topic="home")] == [(LEEDS, "")]


def test_the_model_can_tell_why_and_what_has_changed(agent, model):
    model.then(
        call("memory_read", id="human", around=True),
        call("archival_memory_search", query="", changed_since="2025-03-01"),
        call("archival_memory_search", query="Runa"),
    )
    agent.send("Why do you think so, and what has changed since March?")
    why, changed, found = (request.last.text for request in model.requests[-3:])
    assert re.search(r"came from:\nm\d+ \(2025-07-12 .*I live in Leeds", why)
    assert re.search(rf"outdated since 2025-07-12.*Hull\. Now: {LEEDS}\n", changed)
    assert re.search(r"from m\d+\): Runa keeps bees", found)


def test_the_async_forms_and_an_export_to_a_stream(agent, make_memory, tmp_path):
    async def use(memory):
        (leeds,) = await memory.facts.alist(topic="home")
        assert (await memory.recall.aget(leeds.message)).id == "m"
        york = await memory.facts.aget((await memory.facts.acorrect(leeds.id, "用户住在约克。")).id)
        assert await memory.aforget(york) == await memory.aforgotten() == [york]
        await memory.aforget_everything()
        assert await memory.facts.alist() == []
        await memory.arestore(await memory.aforgotten())
        await memory.aexport(file := io.BytesIO())
        return file.getvalue()

    (tmp_path / "ada").write_bytes(asyncio.run(use(agent.memory)))
    (copy := make_memory("copy", embeddings=False, timezone="UTC")).load(tmp_path / "ada")
    assert copy.facts.list(changed_since="2000") == agent.memory.facts.list(changed_since="2000")
    assert texts(copy.facts.list()) == ["Runa keeps bees.", "用户住在约克。"]


@pytest.mark.parametrize("either_storage", ["folder"], indirect=True)
def test_facts_in_a_shell(agent, data_dir, capsys):
    def run(*words):
        capsys.readouterr()
        code = main([*words, "--agent", "ada", "--data-dir", str(data_dir), "--embeddings", "off"])
        return capsys.readouterr().out if code == 0 else code

    assert "“I live in Leeds”" in run("facts")
    (bees,) = json.loads(run("facts", "--subject", "Runa", "--json"))
    assert "wasps" in run("facts", "correct", bees["id"], "Runa keeps wasps.")
    assert ("replaced by" in run("facts", "get", bees["id"]), run("facts", "get", "f0")) == (True, 1)
    run("forget", "Leeds", "--yes")
    assert texts(agent.memory.facts.list()) == ["Runa keeps wasps."]
    assert agent.memory.recall.get("m").text == "(forgotten on request). Runa keeps bees."
    run("restore", "Leeds")
    assert len(agent.memory.facts.list()) == 2
    run("forget", "--everything", "--yes")
    assert json.loads(run("facts", "--json")) == []


class Person(BaseModel):
    town: str = Field(description="Where they live", min_length=2)
    born: date | None = None
    pets: list[str] = []


def form_filler(request):
    towns = re.findall(r"lives in (\w+)", request.last.text) or re.findall(r'"town": "(\w+)', request.last.text)
    return "```json\n" + json.dumps({"town": next(iter(towns), None), "born": None, "pets": None}) + "\n```"


def test_a_profile_is_made_from_the_standing_facts_and_again_only_when_they_change(agent, make_agent):
    model, facts = FakeModel(summary=form_filler), agent.memory.facts
    first, second = (make_agent(model=model, embeddings=False) for _ in range(2))
    assert first.profile(Person) == asyncio.run(second.aprofile(Person)) == Person(town="Leeds")
    (request,) = model.summary_requests
    assert ("Where they live" in request.system, "Hull" in request.text) == (True, False)
    york = facts.correct(facts.list(topic="home")[0].id, YORK)
    assert first.profile(Person).town == "York"
    agent.memory.forget(york)
    assert dict(first.profile(Person)) == {"town": None, "born": None, "pets": []}
    assert make_agent("bo", model=model, embeddings=False).profile(Person).town is None
    assert len(model.summary_requests) == 3


def test_the_offline_model_fills_in_what_is_named_and_admits_when_it_forgot_nothing(make_agent):
    agent = make_agent(embeddings=False)
    agent.memory.core.set("human", "My town is Leeds.")
    assert agent.profile(Person) == Person(town="Leeds")
    assert "forgot nothing" in agent.send("Forget my submarine.").text


def test_a_profile_reads_more_facts_than_fit_in_the_window(agent, make_agent):
    agent.memory.archival.add([f"The user has read volume {number} of the almanac." for number in range(300)])
    model = FakeModel(summary=form_filler)
    assert make_agent(model=model, embeddings=False, context_window=4096).profile(Person).town == "Leeds"
    assert len(model.summary_requests) > 1
    assert sum(request.last.text.count("almanac") for request in model.summary_requests) == 300


def test_a_profile_that_does_not_fit_its_schema_is_asked_for_once_more(agent, make_agent):
    answers = iter(['{"born": "long ago"}', "Sorry.", '{"town": "x"}', '{"born": "1990-05-01"}'])
    other = make_agent(model=FakeModel(summary=lambda _: next(answers)), embeddings=False)
    with pytest.raises(errors.ProviderError, match="no valid Person"):
        other.profile(Person)
    assert other.profile(Person).born == date(1990, 5, 1)
    with pytest.raises(errors.InputError, match="pydantic"):
        other.profile(dict)


def test_the_middleware_learns_gives_profiles_and_offers_the_tools_that_were_chosen(storage, make_memory):
    learner = tutor(TOLD)
    model = FakeModel(
        default="Hello.", summary=lambda r: form_filler(r) if "profile" in r.system else learner.invoke(r.messages).text
    )
    middleware = MemoryMiddleware(memory_tools=["conversation_search"], embeddings=False, **storage)
    try:
        make_memory("bo", embeddings=False).recall.add([said("I live in Leeds.")])
        with pytest.raises(errors.ConfigError, match="learning_model"):
            middleware.learn("bo")
        create_agent(model, middleware=[middleware]).invoke({"messages": ["Hi"]}, {"configurable": {"agent_id": "ada"}})
        assert [tool["function"]["name"] for tool in model.requests[0].tools] == ["conversation_search"]
        assert middleware.learn("bo").messages == 1
        assert [middleware.profile(Person, user).town for user in ("bo", "ada")] == ["Leeds", None]
        with pytest.raises(errors.MempageError, match="agent_id"):
            middleware.profile(Person)
    finally:
        middleware.close()
    with pytest.raises(errors.ConfigError, match="memory_forget"):
        MemoryMiddleware("ada", memory_tools=["forget"], **storage)
