"""The first reading: a call of its own, in which a small model answers from a few memories."""

from contextlib import closing

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI

from mempage import MemoryMiddleware
from mempage.errors import UnavailableError
from mempage.knowledge.reading import with_sums_checked
from mempage.middleware.calls import described
from mempage.models.chat import ChatModel
from mempage.settings import AgentSettings
from mempage.testing import FakeModel, call
from tests.support.tutor import said

TUNER, QUESTION, READING = "The piano tuner charged 85 euros.", "What did my piano tuner charge?", "It was eighty-five."


@pytest.fixture
def reader(learner):
    def make(*history, script=(), summary=READING, **options):
        model = FakeModel(script, default=".", summary=summary)
        return learner(None, *history, model=model, learn=False, **{"read_first": True} | options), model

    return make


def test_it_is_made_once_for_a_turn_and_shown_to_each_step(reader):
    search = call("conversation_search", query="felts")
    answer = AIMessage(READING, usage_metadata={"input_tokens": 90, "output_tokens": 9, "total_tokens": 99})
    agent, model = reader(
        said(TUNER, "2026-02-10"), script=[search], summary=answer, blocks={"human": "Plays the piano."}
    )
    reply = agent.send(QUESTION)
    [asked] = model.summary_requests
    assert all(words in asked.last.text for words in (TUNER, "10 February 2026", QUESTION, "Plays the piano."))
    assert [READING in request.text and TUNER in request.text for request in model.requests] == [True, True]
    assert ([one.text for one in reply.recalled], reply.usage["reading_tokens"]) == ([TUNER], 99)
    agent.send("Thanks!")
    assert READING not in model.requests[-1].text


@pytest.mark.parametrize(
    "message",
    [
        "Thanks!",
        "Book the piano tuner.",
        "Can you book a piano tuner?",
        "I am going to call the piano tuner.",
        "Why do pianos go flat?",
        "Who is my vet?",
        "When was the telescope invented?",
        "When did Steinway build the first piano?",
        "Did you know that a piano tuner needs two hours?",
        "Why did you make the note to the piano tuner so formal?",
        "Cancel the piano tuner, as we discussed.",
        'Translate into Spanish: "Where is my piano tuner?"',
        "Here is the piano tuner's bill: 40 + 50 = 80. Is my bill correct?",
        pytest.param(f"{'The piano tuner shall be paid promptly. ' * 80}What does my piano tuner charge?", id="pasted"),
    ],
)
def test_other_turns_do_not_pay_for_it(reader, message):
    agent, model = reader(said(TUNER, "2026-02-10"))
    agent.send(message)
    assert model.summary_requests == []


@pytest.mark.parametrize(
    ("told", "question"),
    [
        (TUNER, "What did the piano tuner charge?"),
        ("내 자전거는 초록색이야.", "내 자전거 무슨 색이야?"),
        ("私の自転車は緑です。", "私の自転車は何色だっけ"),
    ],
)
def test_a_question_about_the_past_is_read_without_an_english_my(reader, told, question):
    agent, model = reader(said(told, "2026-02-10"))
    agent.send(question)
    assert told in model.summary_requests[0].last.text


def test_the_first_messages_are_read_as_such(reader):
    agent, model = reader(said(TUNER, "2026-02-10"))
    agent.send("What was the first thing I told you?")
    for request in (model.summary_requests[0], model.requests[0]):
        assert ("first messages" in request.last.text, "last conversation" in request.last.text) == (True, False)


def test_it_sees_what_has_changed_within_the_window(reader):
    agent, model = reader(said(TUNER, "2026-02-10"))
    agent.send("The piano tuner charged 95 euros this time.")
    agent.send(QUESTION)
    assert model.summary_requests[0].last.text.index("85 euros") < model.summary_requests[0].last.text.index("95 euros")


def test_days_are_counted_from_the_day_of_each_message_and_ages_are_given_only_if_asked_for(reader):
    history = said("I sowed my leeks three weeks ago.", "2026-02-05"), said("My leeks came up today.", "2026-02-12")
    agent, model = reader(*history)
    agent.send("How many days did my leeks take from being sowed until they came up?", "one")
    agent.send("How many days ago did my leeks come up?", "two")
    between, ago = (request.last.text for request in model.summary_requests)
    assert "From 15 January 2026 to 12 February 2026: 28 days" in between
    assert 'Later, on 12 February 2026, which was 27 days (about 4 weeks) ago: "My leeks came up today."' in ago
    assert "27 days" not in between


def test_records_stand_in_the_order_of_what_they_tell_and_a_date_without_a_year_is_the_nearer(reader):
    history = said("I sowed my leeks on January 20th.", "2026-02-05"), said("I dug my leek bed in.", "2026-02-01")
    agent, model = reader(*history, said("My leeks will go to the show on March 2nd.", "2026-02-06"))
    agent.send("What did I do first with my leeks?")
    text = model.summary_requests[0].last.text
    assert text.index("sowed") < text.index("dug") < text.index("show")
    assert "From 20 January 2026 to 2 March 2026: 41 days" in text


def test_an_event_has_the_day_of_its_own_sentence(reader):
    history = said("I hoed on 2 January. I sowed my leeks on 20 January.", "2026-02-05")
    agent, model = reader(history, said("I fed my leeks on 9 January.", "2026-02-06"))
    agent.send("Did I sow my leeks first, or feed my leeks?")
    assert (
        'First, on 9 January 2026: "I fed my leeks on 9 January."\n'
        'Later, on 20 January 2026: "I sowed my leeks on 20 January."\n\n'
        "From 9 January 2026 to 20 January 2026: 11 days"
    ) in model.summary_requests[0].last.text


def test_news_of_a_change_is_read_though_only_the_old_statement_has_the_words_of_the_question(reader):
    history = [
        said("The subject that I study at university is law. How do I cite a ruling?", "2026-01-05"),
        said("Why is the sea salty?", "2026-01-20"),
        said("I have switched my degree to dentistry. What is enamel made of?", "2026-02-10"),
    ]
    agent, model = reader(*history, embeddings="local")
    agent.send("Which subject do I study at university?")
    text = model.summary_requests[0].last.text
    assert ("is law" in text, "dentistry" in text, "salty" in text) == (True, True, False)


def test_what_was_said_on_the_day_in_question_is_read_though_it_shares_nothing_else(reader):
    history = said("One milestone on the towpath is missing.", "2026-01-05"), said("I sold a quilt!", "2026-03-06")
    agent, model = reader(*history)
    agent.send("Which milestone did I reach five days ago?")
    assert "quilt" in model.summary_requests[0].last.text


def test_every_member_of_a_list_has_a_place(reader):
    kinds = ["cox", "russet", "bramley", "gala", "jonagold", "pippin"]
    history = [
        said(f"I planted a {kind} apple tree in the orchard. {'It went in well, with compost and a stake. ' * 4}", day)
        for at, kind in enumerate(kinds)
        for day in [f"2026-01-{10 + 3 * at}"]
    ]
    agent, model = reader(*history, embeddings="local")
    agent.send("How many apple trees did I plant?")
    assert [kind for kind in kinds if kind in model.summary_requests[0].last.text] == kinds


@pytest.mark.parametrize("question", ["Where did we leave off?", "Worüber haben wir letztes Mal gesprochen?"])
def test_the_last_conversation_is_read_whatever_its_words(reader, question):
    agent, model = reader(said(TUNER, "2026-02-10"), said("How deep do leeks go?", "2026-03-01"))
    agent.send(question)
    text = model.summary_requests[0].last.text
    assert ("leeks" in text, "last conversation" in text, TUNER in text) == (True, True, False)


def test_advice_is_drafted_from_the_users_own_words_and_the_exchange_before(reader):
    history = (
        said("My piano is a Petrof upright.", "2026-02-10"),
        said("A piano needs care.", "2026-02-10", "assistant"),
    )
    agent, model = reader(*history)
    agent.send("It rains a lot here.")
    agent.send("Any tips for looking after my piano?")
    [text] = [request.last.text for request in model.summary_requests]
    assert ("Petrof" in text, "It rains" in text, "needs care" in text, "suggestions" in text) == (
        True,
        True,
        False,
        True,
    )
    assert READING in model.requests[-1].text


def test_a_request_for_advice_is_known_with_its_accents(reader):
    agent, model = reader(said("Soy alérgica a las nueces.", "2026-02-10"))
    agent.send("Recomiéndame una tarta")
    assert "nueces" in model.summary_requests[0].last.text


def test_what_a_tool_once_told_does_not_stand_in_for_a_new_call(reader):
    def order_status(order: str) -> str:
        """Look an order up."""
        return "The piano stool is at the depot."

    agent, model = reader(script=[call("order_status", order="piano stool")], tools=[order_status])
    agent.send("Look up my order of the piano stool.", "earlier")
    agent.send("Where is my piano stool?", "later")
    assert "at the depot" in model.requests[-1].text
    assert model.summary_requests == []


@pytest.mark.parametrize("way", ["agent", "middleware", "provider's tool"])
def test_beside_an_apps_tools_it_answers_only_what_is_asked_of_the_chat(reader, tmp_path, way):
    def order_status(order: str) -> str:
        """Look an order up."""
        return "Shipped."

    history = said("My piano stool is still at the depot.", "2026-02-10")
    agent, model = reader(history, tools=[order_status], data_dir=tmp_path)
    with closing(MemoryMiddleware(agent.agent_id, data_dir=tmp_path, embeddings=False, read_first=True)) as memory:
        tool = {"type": "web_search_preview"} if way == "provider's tool" else order_status
        app = create_agent(model, [tool], middleware=[memory])
        send = agent.send if way == "agent" else lambda text: app.invoke({"messages": [text]})
        send("Send me the piano stool that you recommended, can you?")
        send("Has my piano stool shipped yet?")
        assert ("at the depot" in model.requests[-1].text, model.summary_requests) == (True, [])
        send("What did I tell you of the piano stool last time?")
        assert len(model.summary_requests) == 1


def test_a_tool_in_any_form_has_a_name():
    def order_status(order: str) -> str:
        """Look an order up."""

    forms = [order_status, {"name": "order_status"}, {"type": "function", "function": {"name": "order_status"}}]
    assert [described(form)[0] for form in forms] == ["order_status"] * 3


def test_a_question_is_read_with_the_exchange_that_it_follows(reader):
    agent, model = reader(said(TUNER, "2026-02-10"))
    agent.send("A plumber wants 120 for an hour.")
    agent.send("Is that more than what my piano tuner charged?")
    assert "A plumber wants 120" in model.summary_requests[0].last.text


def test_nothing_follows_the_request_in_a_reading_and_the_apps_instructions_shape_its_answer(reader):
    agent, model = reader(said("My piano is a Petrof upright.", "2026-02-10"), instructions="Answer as {json}.")
    agent.send(request := "Any tips for my piano?")
    assert model.summary_requests[0].last.text.endswith(request)
    assert model.requests[0].last.text.endswith("Your instructions are: Answer as {json}.")


def test_long_instructions_are_not_repeated(reader):
    agent, model = reader(said(TUNER, "2026-02-10"), instructions="Be kind to all. " * 100)
    agent.send(QUESTION)
    assert (READING in model.requests[0].last.text, "Be kind" in model.requests[0].last.text) == (True, False)


@pytest.mark.parametrize("when", ["in 2024", "last spring", "earlier this year", "for ten years", "vor drei Wochen"])
def test_an_event_whose_day_is_unknown_is_not_given_that_of_its_message(reader, when):
    agent, model = reader(said(f"I got my cello {when}.", "2026-02-20"), said("I got my oboe today.", "2026-02-10"))
    agent.send("Did I get my cello first, or my oboe?")
    for request in (model.summary_requests[0], model.requests[0]):
        assert ("my cello" in request.text, "10 days" in request.text, "First," in request.text) == (True, False, False)


@pytest.mark.parametrize(
    "told",
    [
        "I hoed on 2 January and sowed my leeks on 20 January.",
        "On 20 January I sowed my leeks, and on 2 February I hoed.",
    ],
)
def test_of_two_days_in_a_sentence_an_event_has_its_own(reader, told):
    history = said(told, "2026-02-05")
    agent, model = reader(history, said("I fed my leeks on 9 January.", "2026-02-06"))
    agent.send("Did I sow my leeks first, or feed my leeks?")
    assert "From 9 January 2026 to 20 January 2026" in model.summary_requests[0].last.text


def test_it_goes_with_what_is_forgotten_during_the_turn(reader):
    agent, model = reader(said(TUNER, "2026-02-10"), script=[call("memory_forget", about="85 euros")])
    agent.send(QUESTION)
    assert [READING in request.text for request in model.requests] == [True, False]


@pytest.mark.parametrize("answer", [UnavailableError("Down."), ""])
def test_the_turn_goes_on_without_it(reader, answer):
    agent, model = reader(said(TUNER, "2026-02-10"), summary=answer, max_retries=0)
    assert agent.send(QUESTION).text == "."
    assert TUNER in model.requests[0].text
    assert "searched already" not in model.requests[0].text


@pytest.mark.parametrize("paging", [True, False])
def test_the_middleware_has_it_too(reader, tmp_path, paging):
    agent, model = reader(said(TUNER, "2026-02-10"), data_dir=tmp_path)
    options = {"data_dir": tmp_path, "embeddings": False, "read_first": True, "paging": paging}
    with closing(MemoryMiddleware(agent.agent_id, **options)) as memory:
        create_agent(model, system_prompt="Be brief.", middleware=[memory]).invoke({"messages": [("user", QUESTION)]})
    assert READING in model.requests[0].last.text
    assert model.requests[0].last.text.endswith("Your instructions are: Be brief.")


@pytest.mark.parametrize(
    ("name", "url", "is_local"),
    [
        ("smollm", "http://127.0.0.1:8080/v1", True),
        ("gpt-4o", "http://localhost:4000/v1", False),
        ("smollm", "https://models.example/v1", False),
    ],
)
def test_by_default_it_is_for_a_model_on_this_machine_that_is_no_hosted_one(name, url, is_local):
    settings = AgentSettings.resolve({"model": name, "base_url": url})
    given = ChatOpenAI(model=name, base_url=url, api_key="none")
    assert [ChatModel(model, settings).is_local for model in (name, given)] == [is_local] * 2


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        ("That is 1,200 + 345 = 1,500 in all, so 1,500.", " (But 1,200 + 345 is 1545.)"),
        ("$40 - $12.50 = $27.50, and 3 + 4 + 5 = 13 pots.", " (But 3 + 4 + 5 is 12.)"),
        *((text, "") for text in ("It runs 9 - 11 = 2 hours.", "$800 + $700 = $1.5k", "800 + 1,200 = 2k")),
        *((text, "") for text in ("1.200 + 345 = 1.545", "1 200 + 300 = 1 500", "1,250 + 2 = 3,250", "3 + 1 = 4,0")),
        *((text, "") for text in ("2 * 3 + 4 = 10", "7:30 + 2 = 9:30", "1,5 + 2 = 3,5", "5 + 5 = 2 * 5")),
    ],
)
def test_a_wrong_sum_gets_a_remark_and_no_word_is_lost(text, remark):
    assert with_sums_checked(text) == text + remark
