"""A model on this machine is taken for a small one: it reads one message at a time, and code picks its pairs."""

import json
import re

import pytest

from mempage import LearningRules
from mempage.knowledge import examples, prompts
from mempage.knowledge.exchanges import words_like
from mempage.language import tokens
from mempage.models.chat import endpoint
from mempage.models.chat.faults import Overflow
from tests.support.tutor import asked, fact, said, standing, tutor


@pytest.fixture(autouse=True)
def every_model_is_local(monkeypatch):
    monkeypatch.setattr(endpoint, "LOOPBACK", re.compile(""))


def lasting(text, topic, lasts="years", **fields):
    return fact(text, topic, core=False, lasts=lasts, **fields)


def test_each_message_is_read_alone_and_only_related_facts_are_compared(learner):
    told = {
        "Leeds": lasting("Lives in Leeds.", "home"),
        "chess": lasting("Plays chess.", "hobby"),
        "York": lasting("Moved to York.", "home"),
    }
    model = tutor(told, [("Leeds", "York")])
    agent = learner(model, *(said(words, f"2026-01-0{day}") for day, words in enumerate(told, 1)))
    assert agent.learn().calls == 4
    assert (standing(agent), agent.memory.core["human"].value) == (["Moved to York.", "Plays chess."], "Moved to York.")
    assert not any("<known>" in text for text in asked(model, "extract"))
    assert asked(model, "compare") == ["OLD: Lives in Leeds.\nNEW: Moved to York.\nWORDS: York"]


def test_a_fact_of_another_topic_is_compared_if_a_search_finds_it(learner):
    told = {"Pixel": lasting("Has a Pixel phone.", "other"), "sold": lasting("Sold the Pixel phone.", "money")}
    agent = learner(tutor(told, [("Has", "Sold")]), said("Pixel", "2026-01-01"), said("sold", "2026-02-01"))
    agent.learn()
    assert standing(agent) == ["Sold the Pixel phone."]


def test_a_line_that_the_app_wrote_is_ended_though_it_shares_no_word(learner):
    model = tutor({"York": lasting("Moved to York.", "home")}, [("Leeds", "York")])
    agent = learner(model, blocks={"human": "Home: Leeds\nPlays chess."})
    agent.send("York it is.")
    agent.learn()
    assert agent.memory.core["human"].value == "Plays chess.\nMoved to York."


def test_a_change_is_not_put_down_to_another_fact_of_its_message(learner):
    told = {"Leeds": "Leeds is home.", "van was late": "The van was late.", "York is home": "York is home."}
    model = tutor(told)
    learner(model, said("Leeds", "2026-01-01"), said("Well, the van was late, but now York is home.")).learn()
    assert [text.partition("WORDS: ")[2] for text in asked(model, "compare")] == [
        "Well, the van was late, but now",
        ", but now York is home.",
    ]


def test_core_memory_gets_what_lasts_and_is_about_the_speaker(learner):
    told = {
        "nurse": lasting("The user is a nurse.", "work"),
        "cold": lasting("The user has a cold.", "health", "days"),
        "fuse": lasting("The fuse box is in the hall.", "home", subject="fuse box"),
    }
    agent = learner(tutor(told), *map(said, told))
    assert (len(agent.learn().kept), agent.memory.core["human"].value) == (3, "The user is a nurse.")


def test_what_is_listed_as_no_fact_is_reported_without_its_secrets(learner):
    parts = [{"quote": "Which bus", "basis": "asked about"}, {"quote": "code is owl", "basis": "secret"}]
    report = learner(tutor(extract={"facts": parts}), said("Which bus goes home? The door code is owl.")).learn()
    assert (report.failed, report.kept, [one.text for one in report.dropped]) == (0, [], ["Which bus", ""])


def test_each_text_is_held_to_a_ban_alone(learner):
    model = tutor({"Nancy": "Lives in Nancy.", "gout": "Has gout."}, forbids=["gout"])
    agent = learner(model, said("Nancy, and gout."), learn=LearningRules(never=["health data"]))
    agent.learn()
    assert standing(agent) == ["Lives in Nancy."]
    assert not any("\n2. " in text for text in asked(model, "screen"))


@pytest.mark.parametrize("window", [3000, 4096, 8192])
def test_the_examples_leave_room_for_a_message_and_its_answer(window):
    messages = prompts.extraction([], LearningRules(), local_window=window).messages
    assert sum(tokens.estimate(message.text) for message in messages) + window // 4 < window - 150


def test_a_window_that_turns_out_smaller_gets_fewer_examples(learner):
    def extract(_):
        return Overflow("Too long", limit=4096) if len(model.summary_requests[-1].messages) > 20 else None

    model = tutor({"Leeds": "Lives in Leeds."}, extract=extract)
    report = learner(model, said("Leeds"), context_window=8192).learn()
    assert (report.failed, len(report.kept), report.calls) == (0, 1, 3)


def test_a_hosted_model_is_shown_few_examples_and_only_facts():
    hosted, local = (prompts.extraction([], LearningRules(), local_window=window) for window in (0, 8192))
    answers = [json.loads(message.text) for message in hosted.messages if message.type == "ai"]
    required = hosted.schema["properties"]["facts"]["items"]["required"]
    assert len(answers) == 3 and all(list(one) == required for answer in answers for one in answer["facts"])
    assert sum(message.type == "ai" for message in local.messages) == len(examples.EXTRACTED)


def test_every_example_quotes_its_message():
    for one in examples.EXTRACTED:
        for part in one.parts:
            text = one.exchanges[part["message"] - 1].text
            assert words_like(part["quote"], text) and part.get("time_words", "") in text


@pytest.mark.parametrize(
    ("until", "lasts", "stands"),
    [
        ("Thursday", "days", False),
        ("every Thursday", "days", True),
        ("since Thursday", "days", True),
        ("from this month", "days", True),
        ("February", "years", True),
    ],
)
def test_a_start_or_a_routine_that_is_given_as_an_end_does_not_lapse(learner, until, lasts, stands):
    told = {"Review": lasting("Reviews are in room 4.", "work", lasts, until=until, time_words="Review")}
    agent = learner(tutor(told), said("Review", "2026-01-05"))
    agent.learn()
    assert bool(standing(agent)) == stands
