"""The first reading: a call of its own, in which a small model answers from a few memories."""

from contextlib import closing

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI

from mempage import MemoryMiddleware
from mempage.errors import UnavailableError
from mempage.knowledge.reading import with_sums_checked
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


@pytest.mark.parametrize("message", ["Thanks!", "Book the piano tuner.", "Why do pianos go flat?", "Who is my vet?"])
def test_other_turns_do_not_pay_for_it(reader, message):
    agent, model = reader(said(TUNER, "2026-02-10"))
    agent.send(message)
    assert model.summary_requests == []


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
    assert "12 February 2026 was 27 days" in ago
    assert "27 days" not in between


def test_records_stand_in_the_order_of_what_they_tell_and_a_date_without_a_year_is_the_nearer(reader):
    history = said("I sowed my leeks on January 20th.", "2026-02-05"), said("I dug my leek bed in.", "2026-02-01")
    agent, model = reader(*history, said("My leeks go to the show on March 2nd.", "2026-02-06"))
    agent.send("What did I do first with my leeks?")
    text = model.summary_requests[0].last.text
    assert text.index("sowed") < text.index("dug") < text.index("show")
    assert "From 20 January 2026 to 2 March 2026: 41 days" in text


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


def test_what_a_tool_once_told_does_not_stand_in_for_a_new_call(reader):
    def order_status(order: str) -> str:
        """Look an order up."""
        return "The piano stool is at the depot."

    agent, model = reader(script=[call("order_status", order="piano stool")], tools=[order_status])
    agent.send("Look up my order of the piano stool.", "earlier")
    agent.send("Where is my piano stool?", "later")
    assert "at the depot" in model.requests[-1].text
    assert model.summary_requests == []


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
        create_agent(model, middleware=[memory]).invoke({"messages": [("user", QUESTION)]})
    assert READING in model.requests[0].last.text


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
    ("text", "checked"),
    [
        ("That is 1,200 + 345 = 1,500 in all, so 1,500.", "That is 1,200 + 345 = 1545."),
        ("$40 - $12.50 = $27.50, and 3 + 4 + 5 = 13 pots.", "$40 - $12.50 = $27.50, and 3 + 4 + 5 = 12."),
        *((text, text) for text in ("1.200 + 345 = 1.545", "1 200 + 300 = 1 500", "1,250 + 2 = 3,250", "3 + 1 = 4,0")),
        *((text, text) for text in ("2 * 3 + 4 = 10", "7:30 + 2 = 9:30", "1,5 + 2 = 3,5", "5 + 5 = 2 * 5")),
    ],
)
def test_a_wrong_sum_is_put_right(text, checked):
    assert with_sums_checked(text) == checked
