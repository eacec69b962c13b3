"""With `stable_prompt` the start of the prompt stays cached, and the model still knows current core memory."""

from datetime import UTC, datetime, timedelta

import pytest
from langchain_core.messages import AIMessage

from mempage.testing import FakeModel, call, say


@pytest.fixture
def model():
    return FakeModel(default=say("Noted."))


@pytest.fixture
def now():
    return [datetime(2026, 3, 14, tzinfo=UTC)]


@pytest.fixture
def agent(make_agent, model, now):
    options = {"context_window": 4096, "blocks": {"human": "Lives in Leeds"}, "clock": lambda: now[0]}
    agent = make_agent(model=model, stable_prompt=True, **options)
    model.then([call("core_memory_save", section="human", memory="Keeps bees"), say("Noted.")])
    agent.send("I keep bees.")
    return agent


def test_edits_by_anyone_are_told_near_the_end(agent, model, make_memory):
    model.then([call("core_memory_replace", section="human", old="Leeds", new="York"), say("Noted.")])
    agent.send("I have moved.")
    make_memory().core.append("human", "Likes tea")
    agent.send("Hello")
    first, last = model.requests[0], model.requests[-1]
    assert last.system == first.system
    assert "No longer true: Lives in Leeds\n" in last.last.text
    assert all(f"Now true: {line}" in last.last.text for line in ("Lives in York", "Keeps bees", "Likes tea"))


@pytest.mark.parametrize("how", ["correct", "set", "take out", "update"])
def test_what_a_person_corrects_leaves_at_once(agent, model, how):
    memory = agent.memory
    if how == "correct":
        memory.facts.correct(next(one.id for one in memory.facts.list() if "Leeds" in one.text), "Lives in York")
    elif how == "update":
        memory.archival.update(memory.archival.add("Lives in Leeds"), "Lives in York")
    else:
        memory.core.set("human", "Keeps bees" + "\nLives in York" * (how == "set"))
    for _ in range(2):
        agent.send("Hello")
        assert "Leeds" not in model.requests[-1].text


def test_a_block_of_the_apps_own_can_change_each_turn_and_the_start_stays(agent, model):
    for items in range(3):
        agent.memory.core.set("basket", f"{items} items")
        agent.send("Hello")
    assert model.requests[-1].system == model.requests[-3].system
    assert "Now true: 2 items" in model.requests[-1].last.text


@pytest.mark.parametrize("cause", ["pause", "compaction", "large edit"])
def test_the_start_catches_up_when_its_cache_is_gone_or_the_edits_do_not_fit(agent, model, now, cause):
    if cause == "pause":
        now[0] += timedelta(hours=2)
    elif cause == "large edit":
        agent.memory.core.append("agent", "蜜蜂" * 400)
    while cause == "compaction" and not model.summary_requests:
        agent.send("We walked along the river and talked about nothing much. " * 9)
    agent.send("Hello")
    assert "Keeps bees" in model.requests[-1].system
    assert "Now true" not in model.requests[-1].text


@pytest.mark.parametrize("how", ["forget", "redact"])
def test_what_is_forgotten_or_redacted_leaves_at_once(agent, model, how):
    if how == "forget":
        agent.memory.forget(agent.memory.archival.get(agent.memory.archival.add("Lives in Leeds")))
    else:
        agent.memory.redact("Leeds")
    agent.send("Hello")
    assert "Leeds" not in model.requests[-1].text


def test_a_reply_shows_what_summaries_and_learning_cost(make_agent):
    def costing(text, tokens):
        return AIMessage(text, usage_metadata={"input_tokens": tokens, "output_tokens": 1, "total_tokens": tokens + 1})

    model = FakeModel(default=say("Noted."), summary=costing("They talked.", 700))
    tutor = FakeModel(summary=costing('{"facts": []}', 40))
    agent = make_agent(model=model, context_window=4096, learn=True, learning_model=tutor)
    usages = []
    while not model.summary_requests:
        usages.append(agent.send("We walked along the river and talked about nothing much. " * 9).usage)
        assert agent._after_turn.finish(30)
    later = agent.send("Thanks").usage
    assert sum(usage.get("learning_tokens", 0) for usage in [*usages, later]) == 41 * len(usages)
    assert [usage.get("summary_tokens") for usage in usages[-2:]] == [None, 701]


def test_saving_and_answering_take_one_call(agent, model):
    assert (len(model.requests), agent.memory.core["human"].value) == (1, "Lives in Leeds\nKeeps bees")
