"""The app steers what is learned."""

import pytest
from langchain.agents import create_agent

from mempage import LearningRules, MemoryMiddleware, errors
from mempage.testing import FakeModel, call, say
from tests.support.tutor import asked, fact, said, standing, tutor

MIXED = "Meine Kundennummer ist K-77812, das Paket kam wegen meiner Chemotherapie nicht an."
NUMBER = "Die Kundennummer ist K-77812."
NO_HEALTH = LearningRules(never=["health data"])


def test_instructions_topics_and_bans_reach_the_model(learner):
    rules = LearningRules(instructions="Note shoe sizes.", never="salaries", topics={"sizes": "what fits them"})
    agent = learner(model := tutor({"44": fact("The user wears 44.", "sizes")}), said("I wear 44."), learn=rules)
    agent.learn()
    assert all(words in model.summary_requests[0].system for words in ("shoe sizes", "salaries", "what fits them"))
    assert [one.text for one in agent.memory.facts.list(topic="sizes")] == [agent.memory.core["human"].value]


def test_what_is_banned_stays_out_of_facts_quotes_and_the_report_even_if_it_is_extracted(learner):
    told = {MIXED: NUMBER, "meiner Chemotherapie": "Der Nutzer macht eine Chemotherapie."}
    agent = learner(tutor(told, forbids=["Chemo"]), said(MIXED), learn=NO_HEALTH)
    report = agent.learn()
    assert (standing(agent), len(report.dropped)) == ([NUMBER], 1)
    assert "Chemo" not in report.model_dump_json() + str(agent.memory.facts.list())


def test_a_fact_that_joins_the_banned_with_the_rest_is_split_and_each_part_is_screened(learner):
    parts = {"parts": [NUMBER, "Der Nutzer macht eine Chemotherapie."]}
    agent = learner(tutor({MIXED: MIXED}, forbids=["Chemo"], split=parts), said(MIXED), learn=NO_HEALTH)
    report = agent.learn()
    assert standing(agent) == [NUMBER]
    assert "Chemo" not in report.model_dump_json() + str(agent.memory.facts.list())


def test_a_banned_topic_needs_no_judgement(learner):
    agent = learner(tutor({"gout": fact("Gout.", "health")}), said("gout"), learn=LearningRules(never=["health"]))
    assert agent.learn().kept == []


@pytest.mark.parametrize("answer", ["Fine by me.", {"texts": []}])
def test_nothing_is_kept_without_a_clear_word_on_the_ban(learner, answer):
    agent = learner(tutor({"K-77812": NUMBER}, screen=answer), said(MIXED), learn=NO_HEALTH)
    with pytest.raises(errors.ProviderError, match="not learned"):
        agent.learn()
    assert standing(agent) == []


def test_check_passes_changes_or_turns_down_each_fact(learner):
    def check(one):
        seen.append((one.quote, one.message, one.time.year))
        return None if "gout" in one.text else one.model_copy(update={"text": one.text.replace("14 Elm Road, ", "")})

    seen, told = [], {"gout": "Has gout.", "bees": "Keeps bees.", "14 Elm Road": "Lives at 14 Elm Road, Leeds."}
    agent = learner(tutor(told), *(said(words, id=words) for words in told), learn=LearningRules(check=check))
    assert ["check" in one.reason for one in agent.learn().dropped] == [True]
    assert seen == [(words, words, 2026) for words in told]
    assert {one.text: one.quote for one in agent.memory.facts.list()} == {"Keeps bees.": "bees", "Lives at Leeds.": ""}


@pytest.mark.parametrize("check", [lambda one: 1 / 0, lambda one: True])
def test_a_faulty_check_keeps_nothing_and_loses_nothing(learner, check):
    model = tutor({"bees": "Keeps bees."})
    with pytest.raises(errors.ProviderError, match="`check` of LearningRules failed"):
        learner(model, said("bees"), learn=LearningRules(check=check)).learn()
    assert len(learner(model).learn().kept) == 1


SAVES = [
    call("core_memory_save", section="human", memory="In Chemotherapie"),
    call("core_memory_replace", section="human", old="Ada", new="Ada, in Chemotherapie"),
    call("core_memory_rewrite", section="human", memory="Ada\nIn Chemotherapie"),
    call("archival_memory_insert", content="In Chemotherapie"),
    call("core_memory_save", section="human", memory=NUMBER),
]


@pytest.mark.parametrize("entry", ["agent", "middleware", "consolidation"])
def test_a_ban_binds_the_models_own_saves(entry, learner, storage, closing):
    chat = FakeModel([SAVES], default="Noted.")
    options = {"learn": NO_HEALTH, "blocks": {"human": "Ada"}}
    agent = learner(model := tutor(forbids=["Chemo"]), model=chat, **options)
    if entry == "agent":
        agent.send(MIXED)
    elif entry == "consolidation":
        agent.memory.recall.add([said(MIXED)])
        agent.consolidate()
    else:
        middleware = MemoryMiddleware("ada", learning_model=model, embeddings=False, **options, **storage)
        create_agent(chat, middleware=[middleware]).invoke({"messages": [MIXED]})
        middleware.close()
    assert (agent.memory.core["human"].value, standing(agent)) == (f"Ada\n{NUMBER}", [])
    assert chat.requests[-1].text.count("never to keep") == 4


def test_a_ban_holds_under_a_callers_prompt_and_its_model_is_set_up_once(learner, monkeypatch):
    chat = FakeModel([SAVES], default="Noted.")
    agent = learner(tutor(forbids=["Chemo"]), model=chat, learn=NO_HEALTH, blocks={"human": "Ada"})
    # A new one would have to find out its provider's quirks again.
    monkeypatch.setattr("mempage.knowledge.asking.ChatModel", lambda *_: pytest.fail("Set up again"))
    agent.send([("system", "Be brief."), ("user", MIXED)])
    assert chat.requests[-1].text.count("never to keep") == 4


def test_a_save_is_refused_while_the_ban_cannot_be_checked_and_the_turn_goes_on(learner):
    chat = FakeModel([SAVES[-1], say("Noted.")])
    agent = learner(tutor(screen=errors.UnavailableError("Down")), model=chat, learn=NO_HEALTH)
    assert (agent.send(MIXED).text, agent.memory.core["human"].value) == ("Noted.", "")


def test_without_a_ban_no_save_costs_a_call(learner):
    with learner(model := tutor(), model=FakeModel([[SAVES[0], say("Noted.")]])) as agent:
        agent.send(MIXED)
    assert asked(model, "screen") == []
