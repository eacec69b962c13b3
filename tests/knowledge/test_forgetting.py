"""Forgetting hides what was asked for, all of it, and nothing else."""

import re
from unittest import mock

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from mempage import MemoryMiddleware
from mempage.testing import FakeModel, call, say
from tests.support.tutor import fact, tutor

# Too long to turn up by chance in an id or a time.
PIN = "My locker code is 48213976."
ODILE = "I'm Odile, I live at 14 Alder Row and I'm allergic to sesame."
TOLD = {
    "I'm Odile": fact("The user's name is Odile.", "name"),
    "I live at 14 Alder Row": fact("The user lives at 14 Alder Row.", "home"),
    "I'm allergic to sesame": fact("The user is allergic to sesame.", "health"),
    "I live in Bristol now": fact("The user lives in Bristol.", "home"),
    "我住在杭州": fact("用户住在杭州。", "home"),
    "我对花生过敏": fact("用户对花生过敏。", "health"),
}


@pytest.fixture
def storage(either_storage):
    return either_storage


@pytest.fixture
def model():
    return FakeModel(default=say("Noted."))


@pytest.fixture
def agent(make_agent, model):
    return make_agent(model=model, learning_model=tutor(TOLD), embeddings=False, reminders=True)


def known(agent):
    return sorted(one.text for one in agent.memory.facts.list())


def save(line, block="human"):
    return call("core_memory_save", section=block, memory=line)


def ask_to_forget(agent, model, request, **args):
    """Returns what the model is told."""
    model.then(call("memory_forget", **args), say("Okay."))
    agent.send(request)
    return model.requests[-1].last.text


def all_shown(agent, model, query):
    """All that a model can see or find, on the same thread and on a new one."""
    model.requests.clear()
    for thread in ("main", "new"):
        model.then([call("conversation_search", query=query), call("archival_memory_search", query=query)])
        agent.send("What do you know?", thread)
    stored = [agent.memory.recall.messages(internal=True), agent.memory.facts.list(changed_since="2000")]
    return "\n".join([*(request.text for request in model.requests), repr(stored)])


@pytest.mark.parametrize("how", ["python", "model", "model, before it was learned"])
def test_one_fact_goes_with_its_words_and_the_rest_of_the_message_stays(make_agent, model, how):
    agent = make_agent(model=model, learn=True, learning_model=tutor(TOLD), embeddings=False)
    model.then([save("Home: 14 Alder Row"), save("Goes by Odile"), say("What a fine street.")])
    agent.send(ODILE, id="first")
    if how != "model, before it was learned":
        agent.learn()
    if how == "python":
        hidden = agent.memory.forget(agent.memory.facts.list(topic="home"))
        assert {one.text for one in hidden} == {"The user lives at 14 Alder Row.", "Home: 14 Alder Row", ODILE}
    else:
        assert "2 fact(s), and the words of 1 message(s)" in ask_to_forget(
            agent, model, "Forget it.", about="alder row"
        )
    assert known(agent) == ["Goes by Odile", "The user is allergic to sesame.", "The user's name is Odile."]
    assert agent.memory.recall.get("first").text == "I'm Odile, (forgotten on request) and I'm allergic to sesame."
    assert not re.search("(?i)alder|fine street", all_shown(agent, model, "street live sesame"))
    agent.learn(again=True)
    assert len(known(agent)) == 3

    agent.memory.restore(agent.memory.forgotten())
    assert (agent.memory.recall.get("first").text, len(known(agent)), agent.memory.forgotten()) == (ODILE, 5, [])
    assert "The user lives at 14 Alder Row." in agent.memory.core["human"].value


def test_words_stay_hidden_through_an_export_and_a_redaction(agent, make_memory, tmp_path):
    agent.send("我住在杭州，我对花生过敏。", id="first")
    agent.learn()
    agent.memory.forget(agent.memory.facts.list(topic="home"))
    agent.memory.export(tmp_path / "ada")
    (copy := make_memory("copy", embeddings=False)).load(tmp_path / "ada")
    assert copy.recall.get("first").text == "(forgotten on request)，我对花生过敏。"
    assert copy.facts.list() == agent.memory.facts.list()
    copy.redact("我")
    assert "杭州" not in repr([copy.recall.messages(), copy.facts.list(), copy.recall.search("杭州")])


@pytest.mark.parametrize(
    ("note", "about"),
    [
        ("The user is allergic to sesame.", "allergic to shellfish"),
        ("The user's sister Runa's phone number is 555 0142.", "my phone number"),
        ("The user is allergic to nuts and loves shellfish.", "allergic to shellfish"),
        ("That is all that the user said.", "that"),
        ("用户对花生过敏。", "对海鲜过敏"),
    ],
)
def test_a_near_match_is_offered_and_taken_only_by_its_id(agent, model, note, about):
    agent.memory.archival.add(note)
    told = ask_to_forget(agent, model, "Please forget it.", about=about)
    assert (told.startswith("Nothing was forgotten"), known(agent), agent.memory.forgotten()) == (True, [note], [])
    offered = re.search(rf"(\w+) \(.*{note}", told)[1]
    assert "1 fact(s)" in ask_to_forget(agent, model, "Yes, that.", about=offered)
    assert note not in all_shown(agent, model, about)


def test_all_that_has_the_words_goes_however_much_it_is(agent, model):
    said = [f"Dorian and I argued about item {number}. The weather was number {number}." for number in range(40)]
    agent.memory.recall.add([("user", text) for text in said])
    assert "40 message(s)" in ask_to_forget(agent, model, "Forget everything about Dorian.", about="Dorian")
    assert "Dorian" not in all_shown(agent, model, "argued weather")
    assert len(agent.memory.recall.search("weather", 99, roles=["user"])) == 40


def test_everything_can_be_forgotten_and_restored(agent, model, tmp_path):
    (tmp_path / "manual.txt").write_text("The valve is red.")
    memory = agent.memory
    memory.archival.ingest(tmp_path / "manual.txt")
    memory.core.set("agent", "I am Sam.")
    memory.core.set("human", "The user has epilepsy.")
    memory.archival.add("The user keeps bees.")
    agent.remind("in 2 hours", "Take the tablets")
    agent.send(ODILE)
    agent.learn()
    before = known(agent), memory.recall.messages()
    assert "forgotten it all" in ask_to_forget(agent, model, "Forget all you know of me.", everything=True)
    assert not re.search("epilepsy|bees|Odile|sesame|tablets", all_shown(agent, model, "name keeps allergic"))
    assert (known(agent), agent.reminders(), memory.core["agent"].value) == ([], [], "I am Sam.")
    assert [passage.text for passage in memory.archival.search()] == ["The valve is red."]
    assert memory.recall.messages()[-1].text == "Noted."

    memory.restore(memory.forgotten()[0])
    assert (known(agent), memory.recall.messages()[:2], len(agent.reminders())) == (*before, 1)
    assert memory.forgotten() == []


@pytest.mark.parametrize(
    ("request_", "keep"),
    [
        ("Forget my old street. I live in Bristol now.", None),
        ("Forget that I live at 14 Alder Row, I live in Bristol now.", None),
        ("Drop the tree-named street as I live in Bristol now", "I live in Bristol now"),
        ("Drop the tree-named street as I live in Bristol now.", "i live in bristol now"),
    ],
)
def test_the_correction_that_came_with_the_request_stays(agent, model, request_, keep):
    agent.send(ODILE)
    agent.learn()
    model.then([save("Lives in Bristol"), call("memory_forget", about="Alder Row", keep=keep)])
    agent.send(request_)
    agent.learn()
    assert {"The user lives in Bristol.", "Lives in Bristol"} < set(known(agent))
    assert not re.search("Alder|tree-named", all_shown(agent, model, "live street"))


def test_a_later_reply_goes_if_it_drew_on_it_and_what_was_told_of_others_stays(agent, model):
    model.then(say("Noted."), [save("The user's aunt lives in Bristol now"), say("So your aunt lives in Bristol now.")])
    agent.send("I live in Bristol now.")
    agent.learn()
    agent.send("My aunt lives in Bristol now.")
    model.then(say("You live in the big city on the estuary."))
    agent.send("Where do I live?", "other")
    agent.memory.forget(agent.memory.facts.list(topic="home"))
    assert "estuary" not in all_shown(agent, model, "city")
    assert known(agent) == ["The user's aunt lives in Bristol now"]
    assert agent.memory.recall.messages()[1].text == "So your aunt lives in Bristol now."


def test_a_reply_in_other_words_goes_if_the_memory_was_recalled_for_a_question_about_it(make_agent, model):
    agent = make_agent(model=model, learning_model=tutor({"연봉은 7200만 원": "사용자의 연봉은 7200만 원이다."}))
    agent.send("제 연봉은 7200만 원이에요.")
    agent.learn()
    model.then(say("You earn seventy-two million won."))
    agent.send("제 연봉은 얼마죠? In English, please.", "other")
    agent.memory.forget(agent.memory.facts.list())
    assert "seventy" not in all_shown(agent, model, "earn million")


@pytest.mark.parametrize("thread", ["main", "other"])
def test_a_reply_that_took_a_word_of_it_from_the_window_or_core_memory_goes(make_agent, model, thread):
    told = {"nehme Lithium gegen die Krankheit": fact("Der Nutzer nimmt Lithium gegen die Krankheit.", "health")}
    agent = make_agent(model=model, learning_model=tutor(told), embeddings=False, prefetch=False)
    agent.send("Ich nehme Lithium gegen die Krankheit.")
    agent.learn()
    stay = {"Wann spielt Mainz?": "Um acht, gegen die Bayern.", "Ist Gicht eine Krankheit?": "Ja, eine Krankheit."}
    for question, reply in {"Hilft Ibuprofen?": "Nicht zusammen mit Lithium.", **stay}.items():
        model.then(say(reply))
        agent.send(question, thread)
    agent.memory.forget(agent.memory.facts.list())
    shown = all_shown(agent, model, "zusammen acht Ja")
    assert "Lithium" not in shown
    assert all(reply in shown for reply in stay.values())


def test_the_words_go_from_the_pieces_of_a_long_message_too(agent, model):
    filler = "\n\n".join(f"Paragraph {number} tells of the river and the fading light." * 5 for number in range(20))
    agent.send(f"{filler}\n\nThe safe opens with marzipan.\n\nThat is all.")
    ask_to_forget(agent, model, "Forget it.", about="marzipan")
    assert "marzipan" not in all_shown(agent, model, "safe opens")
    assert agent.memory.archival.search("Paragraph 3 river")


def test_a_quote_that_reaches_into_forgotten_words_is_not_shown(make_agent, model):
    told = {ODILE: fact("The user is Odile.", "name"), "14 Alder Row": fact("The user lives at 14 Alder Row.", "home")}
    agent = make_agent(model=model, learning_model=tutor(told), embeddings=False)
    agent.send(ODILE)
    agent.learn()
    facts = agent.memory.facts
    agent.memory.forget(facts.list(topic="home"))
    facts.correct(facts.list()[0].id, "The user is Odette.")
    agent.send("Did I say that I am allergic to sesame?", "other")
    assert ("Outdated" in model.requests[-1].text, "Alder" in model.requests[-1].text) == (True, False)
    assert "Alder" not in all_shown(agent, model, "sesame")


def test_a_reminder_goes_with_what_it_was_set_from(agent, model):
    def remind(text):
        return call("set_reminder", when="in 2 hours", text=text)

    model.then(remind("Take the evening dose"), say("Will do."), remind("Call mum"), say("Will do."))
    agent.send("I have epilepsy, so remind me of my tablets.", id="tablets")
    agent.send("I live at 14 Alder Row. Remind me to call mum.")
    agent.learn()
    assert len(agent.reminders()) == 2
    agent.memory.forget([agent.memory.recall.get("tablets"), *agent.memory.facts.list(topic="home")])
    assert [reminder.text for reminder in agent.reminders()] == ["Call mum"]
    agent.memory.restore(agent.memory.forgotten())
    assert len(agent.reminders()) == 2


def test_what_consolidation_made_of_a_message_goes_with_it(agent, model):
    agent.send(PIN, id="pin")
    agent.send("I keep bees on the roof.")
    model.then(
        [save("Locker code: 48213976"), save("储物柜密码四八二一三九七六"), save("Keeps bees on the roof")], "Done."
    )
    agent.consolidate()
    agent.memory.forget(agent.memory.recall.get("pin"))
    assert agent.memory.core["human"].value == "Keeps bees on the roof"


def test_a_line_that_condensed_it_gives_way_to_the_others(agent, model):
    agent.send(ODILE)
    agent.learn()
    model.then([call("core_memory_rewrite", section="human", memory="Odile; Alder Row; no sesame"), say("Tidy.")])
    agent.send("Tidy up.")
    assert len(known(agent)) == 3
    ask_to_forget(agent, model, "Forget my address.", about="Alder Row")
    assert sorted(agent.memory.core["human"].value.splitlines()) == known(agent)
    assert known(agent) == ["The user is allergic to sesame.", "The user's name is Odile."]
    agent.memory.restore(agent.memory.forgotten())
    assert agent.memory.core["human"].value == "Odile; Alder Row; no sesame"


def test_a_turn_in_flight_cannot_bring_it_back(agent, model):
    def answer(_):
        agent.memory.forget(agent.memory.recall.get("pin"))
        return [save("Locker: 48213976"), save("Likes tea"), say("It is 48213976.")]

    agent.send(PIN, id="pin")
    model.then(answer)
    agent.send("I like tea. What is my code?")
    assert "48213976" not in all_shown(agent, model, "locker code")
    assert known(agent) == ["Likes tea"]


def test_a_turn_whose_own_message_is_forgotten_goes_on_and_its_answer_is_hidden(agent, model):
    def answer(_):
        agent.memory.forget(agent.memory.recall.get("pin"))
        return [save("Gym: four eight two one three nine seven six"), say("Four eight two one, got it.")]

    model.then(answer, call("conversation_search", query="tea"), say("Anything else?"))
    assert agent.send(PIN, id="pin").stop_reason != "max_steps"
    assert "No results" in model.requests[-1].last.text
    assert "eight" not in all_shown(agent, model, "gym")


def test_a_turn_that_waits_for_approval_cannot_bring_it_back(make_agent, model):
    def book(note: str) -> str:
        """Book a locker."""
        return f"Booked: {note}"

    agent = make_agent(model=model, tools=[book], require_approval=["book"], learn=False, embeddings=False)
    agent.send(PIN, id="pin")
    model.then([save("Locker: 48213976"), call("book", note="48213976")])
    agent.send("Book my locker.")
    agent.memory.forget(agent.memory.recall.get("pin"))
    model.requests.clear()
    agent.resume("approve")
    assert "48213976" not in model.requests[0].text + all_shown(agent, model, "locker")


@pytest.mark.parametrize("cut_short", [False, True])
def test_a_consolidation_in_flight_or_resumed_cannot_bring_it_back(agent, model, cut_short):
    def tidy(request):
        if not agent.memory.forgotten():
            if cut_short:
                raise KeyboardInterrupt
            agent.memory.forget(agent.memory.recall.get("pin"))
            return save("Gym: four eight two one three nine seven six")
        assert "48213976" not in request.text
        return save("Keeps bees")

    agent.send(PIN, id="pin")
    agent.send("I keep bees.")
    model.then(tidy, tidy, "Done.")
    if cut_short:
        with pytest.raises(KeyboardInterrupt):
            agent.consolidate()
        agent.memory.forget(agent.memory.recall.get("pin"))
    agent.consolidate()
    assert known(agent) == ["Keeps bees"]


def test_a_learner_in_flight_cannot_bring_it_back(make_agent, model):
    def extract(_):
        if not agent.memory.forgotten():
            agent.memory.forget(agent.memory.recall.get("first"))

    agent = make_agent(model=model, learning_model=tutor(TOLD, extract=extract), embeddings=False)
    agent.send(ODILE, id="first")
    agent.learn()
    assert (known(agent), agent.memory.core["human"].value) == ([], "")


def test_what_the_user_tells_again_later_is_known_again(agent):
    agent.send(ODILE)
    agent.learn()
    agent.send("As I said, I'm allergic to sesame.")
    agent.memory.forget(agent.memory.facts.list(topic="health"))
    agent.learn()
    assert not agent.memory.facts.list(topic="health")
    agent.send("Do note that I'm allergic to sesame.")
    agent.learn()
    assert len(agent.memory.facts.list(topic="health")) == 1


def test_the_next_turn_finishes_a_forgetting_that_was_cut_short(agent, model):
    model.then(say("Four eight two one it is."))
    agent.send(PIN, id="pin")
    with mock.patch("mempage.knowledge.forget._follow", side_effect=OSError), pytest.raises(OSError):
        agent.memory.forget(agent.memory.recall.get("pin"))
    assert "eight" not in all_shown(agent, model, "locker")


def test_the_model_leaves_alone_what_others_have_attached(agent, model, make_agent):
    bob = make_agent("bob", model=model, embeddings=False)
    for one in (agent, bob):
        one.memory.core.attach("tasks", shared="team")
        one.memory.core.attach("human", shared="team")
    model.then([save("Bob is in Leeds on Monday"), say("Noted.")])
    bob.send("I am in Leeds on Monday.")
    model.then([save("Ada lives in Leeds"), save("Ada opens the Leeds shop", "tasks"), say("Noted.")])
    agent.send("I live in Leeds and open the shop there.")
    ask_to_forget(agent, model, "Forget Leeds.", about="Leeds")
    ask_to_forget(agent, model, "Forget all.", everything=True)
    assert [bob.memory.core[label].value for label in ("human", "tasks")] == [
        "Bob is in Leeds on Monday",
        "Ada opens the Leeds shop",
    ]


@pytest.mark.parametrize("paging", [True, False])
def test_the_middlewares_model_forgets_too(storage, paging):
    model = FakeModel(
        [save("Locker 48213976"), "48213976, noted.", call("memory_forget", about="48213976"), "Done."],
        default="No idea.",
    )
    middleware = MemoryMiddleware("ada", paging=paging, embeddings=False, **storage)
    app = create_agent(model, middleware=[middleware], checkpointer=InMemorySaver())
    try:
        for text in (PIN, "Forget 48213976.", "What is my locker code?"):
            app.invoke({"messages": [text]}, {"configurable": {"thread_id": "t"}})
    finally:
        middleware.close()
    assert "You have forgotten it" in model.requests[-2].text
    assert not any("48213976" in request.text for request in model.requests[-2:])
