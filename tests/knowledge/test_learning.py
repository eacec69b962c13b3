"""When messages are learned: by default, in batches, once, and whatever goes wrong meanwhile."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.callbacks import BaseCallbackHandler

from mempage import Agent, MemoryMiddleware, build_graph, errors
from mempage.cli import main
from mempage.models.chat.faults import Refused
from mempage.testing import FakeModel, say
from mempage.window import after_turn
from tests.support.tutor import asked, fact, said, standing, tutor

LEEDS, YORK = "The user lives in Leeds.", "The user lives in York."
HOMES = {"Leeds": fact(LEEDS, "home"), "York": fact(YORK, "home")}
PETS = {pet: f"The user keeps {pet}." for pet in ("bees", "hens", "goats")}


@pytest.mark.parametrize("entry", ["agent", "graph", "middleware", "light"])
def test_every_entry_point_learns_by_default(entry, storage, make_memory):
    chat, options = FakeModel(["Noted."]), {"learning_model": tutor(HOMES), "embeddings": False, **storage}
    if entry == "agent":
        app = Agent("ada", model=chat, **options).as_runnable()
    elif entry == "graph":
        app = build_graph(model=chat, **options)
    else:
        app = create_agent(chat, middleware=[MemoryMiddleware(paging=entry != "light", **options)])
    app.invoke({"messages": ["I live in Leeds."]}, {"configurable": {"thread_id": "t", "agent_id": "ada"}})
    assert all(one.finish(30) for one in list(after_turn._open))
    memory = make_memory(embeddings=False)
    assert (memory.core["human"].value, memory.core.history("human")[-1].author) == (LEEDS, "ada (learning)")


@pytest.mark.parametrize(("options", "facts"), [({}, 1), ({"learn": False}, 0)])
def test_the_chat_model_learns_unless_it_is_turned_off(storage, make_memory, options, facts):
    with Agent("ada", model="offline", embeddings=False, **storage, **options) as agent:
        agent.send("I live in Leeds.")
    assert sum(bool(one.quote) for one in make_memory(embeddings=False).facts.list()) == facts


def test_the_middleware_learns_with_the_model_that_the_app_chose_for_that_user(storage):
    models = {"ada": tutor(HOMES), "bo": tutor(HOMES)}
    for model in models.values():
        model.then("Noted.")

    def tell(user, text):
        app.invoke({"messages": [text]}, {"configurable": {"thread_id": user}}, context={"agent_id": user})

    @wrap_model_call
    def choose(request, handler):
        user = request.runtime.context["agent_id"]
        response = handler(request.override(model=models[user]))
        if user == "ada":
            # Another user's turn comes between this one's answer and its end.
            with ThreadPoolExecutor() as pool:
                pool.submit(tell, "bo", "I live in York.").result()
        return response

    memory = MemoryMiddleware(learn=True, embeddings=False, **storage)
    app = create_agent(FakeModel(), middleware=[choose, memory])
    tell("ada", "I live in Leeds.")
    memory.close()
    read = {user: " ".join(request.last.text for request in one.summary_requests) for user, one in models.items()}
    assert "I live in Leeds." in read["ada"] and "I live in Leeds." not in read["bo"]


def test_a_fake_model_is_asked_nothing_beyond_its_script(storage, caplog):
    with Agent("ada", model=(chat := FakeModel(["One.", "Two."])), embeddings=False, **storage) as agent:
        assert [agent.send("I keep bees.", thread).text for thread in "ab"] == ["One.", "Two."]
    assert (chat.summary_requests, caplog.text) == ([], "")


def test_messages_wait_for_a_batch_and_closing_learns_the_rest(learner, monkeypatch):
    monkeypatch.setattr(after_turn, "_FIRST_WAIT_SECONDS", 300)
    was_asked = threading.Event()
    with learner(model := tutor(extract=lambda _: was_asked.set())) as agent:
        for number in range(13):
            assert was_asked.wait(30) if number == 10 else number > 10 or not was_asked.is_set()
            agent.send(f"Message {number}")
    assert [text.count("<message") for text in asked(model, "extract")] == [10, 3]


def test_a_batch_that_the_model_is_reading_does_not_make_the_next_message_due(learner, monkeypatch):
    monkeypatch.setattr(after_turn, "_FIRST_WAIT_SECONDS", 300)
    calls, may_answer = threading.Semaphore(0), threading.Event()

    def extract(_):
        calls.release()
        assert may_answer.wait(30)

    with learner(model := tutor(extract=extract)) as agent:
        for number in range(10):
            agent.send(f"Message {number}")
        assert calls.acquire(timeout=30)
        agent.send("Message 10")
        may_answer.set()
        assert not calls.acquire(timeout=0.5)
        agent.send("Message 11")
    assert [text.count("<message") for text in asked(model, "extract")] == [10, 2]


def test_a_new_thread_knows_what_waits_to_be_learned_and_ends_the_wait(learner, monkeypatch):
    monkeypatch.setattr(after_turn, "_FIRST_WAIT_SECONDS", 300)
    was_asked, chat = threading.Event(), FakeModel(default=say("Noted."))
    agent = learner(tutor(extract=lambda _: was_asked.set()), model=chat)
    agent.send("Peanuts send me to hospital.")
    agent.send("Suggest a snack.", "new")
    assert "Peanuts send me to hospital." in chat.requests[-1].text
    assert was_asked.wait(30)


def test_agents_that_learn_side_by_side_write_each_fact_once(learner):
    model = tutor({f"Book{n}": f"The user read Book{n}." for n in range(6)})

    def request(number):
        with learner(model) as agent:
            agent.send(f"I read Book{number}.", f"thread-{number % 2}")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(request, range(6)))
    agent = learner(model)
    assert agent.learn().messages == 0
    assert [len(passage.messages) for passage in agent.memory.archival.search()] == [1] * 6
    assert len(agent.memory._store.facts.all()) == 6


def test_callbacks_see_the_calls_and_the_next_turn_tells_what_was_learned(learner):
    class Watcher(BaseCallbackHandler):
        def on_chat_model_start(self, *_, **__):
            seen.append("call")

        def on_custom_event(self, name, data, **_):
            seen.append((name, [one.text for one in data.kept]))

    seen, agent = [], learner(tutor(HOMES))
    agent.send("I live in Leeds.", config={"callbacks": [Watcher()]})
    agent._after_turn.finish(30)
    assert seen == ["call", "call", ("learning", [LEEDS])]
    (report,) = [event for event in agent.stream("Hello") if event.type == "learning"]
    assert (report.kept[0].text, report.kept[0].reason) == (LEEDS, 'It rests on "Leeds".')


@pytest.mark.parametrize("way", ["redact", "forget", "delete_thread"])
def test_the_next_turn_does_not_tell_of_what_has_been_removed_since(learner, way):
    agent = learner(tutor(HOMES))
    agent.send("I live in Leeds.")
    agent._after_turn.finish(30)
    getattr(agent.memory, way)({"redact": "Leeds", "forget": agent.memory.facts.list(), "delete_thread": "main"}[way])
    assert [event for event in agent.stream("Hello", "other") if event.type == "learning"] == []


def test_what_an_outage_left_is_learned_after_the_next_turn(learner, caplog):
    with learner(tutor(extract=errors.UnavailableError("Down"))) as agent:
        for pet in PETS:
            agent.send(f"I keep {pet}.")
    assert "Down" in caplog.text
    with learner(tutor(PETS)) as agent:
        agent.send("Hello", "another")
    assert standing(learner(tutor())) == sorted(PETS.values())


@pytest.mark.parametrize(
    "answer",
    [Refused("Invalid input.", status=400), Refused("No.", by_filter=True), errors.UnavailableError("500"), "Sure!"],
)
def test_a_message_that_always_fails_delays_no_other_and_waits_for_learn(learner, answer, caplog):
    model = tutor(PETS, extract=lambda text: answer if "Leeds</message>" in text else None)
    for text in ("I live in Leeds", *PETS):
        with learner(model) as agent:
            agent.send(text)
    assert (standing(learner(model)), "1 message(s) were not learned" in caplog.text) == (sorted(PETS.values()), True)
    assert len(re.findall("Leeds</message>", "".join(asked(model, "extract")))) <= 3
    assert [one.text for one in learner(tutor(HOMES)).learn().kept] == [LEEDS]


@pytest.mark.parametrize("beside", ["a refused message", "a known fact"])
def test_a_message_is_learned_though_what_is_shown_beside_it_is_refused(learner, beside):
    model = tutor(PETS, extract=lambda text: Refused("Invalid input.", status=400) if "Leeds" in text else None)
    agent = learner(model, *[said("I live in Leeds")] * (beside == "a refused message"), said("bees"))
    if beside == "a known fact":
        agent.memory.archival.add(LEEDS)
    assert [one.text for one in agent.learn().kept] == [PETS["bees"]]


def test_the_report_names_the_message_that_failed(learner):
    model = tutor(PETS, extract=lambda text: "?" if "odd</message>" in text else None)
    report = learner(model, said("odd", id="odd"), said("bees")).learn()
    assert (report.messages, report.failed, report.dropped[0].message) == (1, 1, "odd")


def test_a_model_that_never_answers_in_json_is_given_up_on(learner):
    with pytest.raises(errors.ProviderError, match="JSON"):
        learner(model := tutor(extract="Sure!"), *(said(f"Message {n}") for n in range(50))).learn()
    assert len(model.summary_requests) == 11


def test_a_refused_message_is_sent_to_no_model_again(learner):
    chat = FakeModel([Refused("The filter refused it", by_filter=True)], default=say("Noted."))
    agent = learner(model := tutor(), model=chat)
    with pytest.raises(errors.ProviderError):
        agent.send("My taboo plan involves ferrets.")
    agent.send("Yes")
    assert agent.learn().messages <= 1
    assert "taboo" not in "".join(asked(model, "extract"))


@pytest.mark.parametrize("step", ["extract", "pair"])
@pytest.mark.parametrize("way", ["erase", "redact", "forget", "delete"])
def test_nothing_waits_for_the_model_and_what_went_meanwhile_is_not_written(learner, make_memory, way, step):
    memory = make_memory(embeddings=False)
    removals = {
        "erase": memory.erase,
        "redact": lambda: memory.redact("zebra"),
        "forget": lambda: memory.forget(memory.recall.get("secret")),
        "delete": lambda: memory.delete_messages(before="2026-02-01"),
    }
    waiting = [removals[way]]

    def remove(_):
        with ThreadPoolExecutor(1) as pool:
            [pool.submit(waiting.pop()).result(30) for _ in list(waiting)]

    model = tutor(PETS | {"zebra": fact("The user is called zebra.", "name")}, **{step: remove})
    agent = learner(model, said("I am zebra.", "2026-01-01", id="secret"), said("bees"))
    agent.learn()
    assert standing(agent) == ([] if way == "erase" else [PETS["bees"]])
    assert "zebra" not in memory.core["human"].value


def test_again_replaces_what_was_garbled_and_reopens_what_was_wrongly_closed(learner):
    garbled = HOMES | {"USA Today": fact("The user works at USA on 6 March.", "work")}
    history = [said("I live in Leeds.", "2026-03-12"), said("I work at USA Today.", "2026-03-13")]
    agent = learner(tutor(garbled, [("Leeds", "USA"), ("Vegan", "USA")]), *history, blocks={"human": "Vegan."})
    assert len(agent.learn().ended) == 2
    job = "The user works at USA Today."
    report = learner(tutor(HOMES | {"USA Today": fact(job, "work")})).learn(again=True)
    assert [one.text for one in report.dropped] == ["The user works at USA on 6 March."]
    assert sorted(agent.memory.core["human"].value.splitlines()) == [LEEDS, job, "Vegan."]
    assert {LEEDS, job} <= set(standing(agent)) <= {LEEDS, job, "Vegan."}
    assert not agent.memory.recall.search("Leeds")[0].outdated


@pytest.mark.parametrize("way", ["correct", "forget", "delete", "update", "core line"])
def test_again_keeps_what_a_person_has_changed(learner, way):
    agent = learner(tutor(HOMES), said("I live in Leeds.", "2026-01-01"))
    agent.learn()
    memory, (passage,), (learned,) = agent.memory, agent.memory.archival.search(), agent.memory.facts.list()
    {
        "correct": lambda: memory.facts.correct(learned.id, YORK),
        "forget": lambda: memory.forget(learned),
        "delete": lambda: memory.archival.delete(passage.id),
        "update": lambda: memory.archival.update(passage.id, YORK),
        "core line": lambda: memory.core.set("human", YORK),
    }[way]()
    before = standing(agent), memory.core["human"].value
    learner(tutor({"Leeds": fact("Leeds is the user's home.", "home")})).learn(again=True)
    assert (standing(agent), memory.core["human"].value) == before


@pytest.mark.parametrize("way", ["reworded", "replaced"])
def test_again_keeps_the_corrections_that_format_2_left_unmarked(learner, way):
    agent = learner(tutor(HOMES), said("I live in Leeds.", "2026-01-01"))
    agent.learn()
    store, (passage,) = agent.memory._store, agent.memory.archival.search()
    if way == "reworded":
        store.archival.writable(None).edit(passage.id, YORK, done=lambda _: store.facts.reword(LEEDS, YORK))
    else:
        agent.memory.archival.add(YORK, replaces=passage.id)
        store.facts.change(store.facts.of(YORK), topic="")
        store.marks.remove(store.marks.of("corrected"))
    assert (agent.learn(again=True).messages, standing(agent)) == (0, [YORK])


def test_again_loses_nothing_to_a_model_that_fails_and_a_plain_pass_takes_it_up(learner):
    agent = learner(tutor(HOMES), said("I live in Leeds."))
    agent.learn()
    with pytest.raises(errors.ProviderError):
        learner(tutor(extract="Sure!")).learn(again=True)
    assert standing(agent) == [LEEDS]
    learner(tutor({"Leeds": "Leeds is home."})).learn()
    assert standing(agent) == ["Leeds is home."]


def test_an_imported_message_does_not_bring_back_a_forgotten_fact(learner):
    agent = learner(tutor(HOMES), said("I live in Leeds.", "2026-01-01"))
    agent.learn()
    agent.memory.forget(agent.memory.facts.list())
    agent.memory.recall.add([said("Leeds is lovely.", "2025-01-01")], "old")
    assert (len(agent.learn().dropped), standing(agent)) == (1, [])


def test_the_shell_reads_a_history_again(learner, data_dir, capsys):
    learner(tutor({"Leeds": "Garbled."}), said("I live in Leeds.")).learn()
    command = ["learn", "--agent", "ada", "--model", "offline", "--data-dir", str(data_dir), "--embeddings", "off"]
    assert main([*command, "--again"]) == 0
    assert "dropped: Garbled." in capsys.readouterr().out
    assert standing(learner(tutor())) == ["I live in Leeds."]
