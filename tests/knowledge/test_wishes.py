"""Constraints and preferences reach a request in a language that the embedder cannot compare with them."""

from datetime import UTC, datetime

import pytest

from mempage.knowledge.telling import tell
from mempage.knowledge.tiers import Knowledge
from mempage.stores.facts import StoredFact
from mempage.testing import FakeModel, say
from tests.support.embeddings import WordEmbeddings

ALLERGY, TRAINS = "I'm allergic to sesame.", "Night trains are the only way to travel."
FACT = "The user likes night trains best."


class Chat:
    def __init__(self, make_agent, embeddings="local"):
        self.model, self.day = FakeModel(default=say(".")), 0
        self.agent = make_agent(model=self.model, embeddings=embeddings, clock=lambda: datetime(2026, 3, 1, tzinfo=UTC))
        self.memory = self.agent.memory

    def said(self, text, fact=None):
        self.day += 1
        time = datetime(2026, 1, self.day, tzinfo=UTC).timestamp()
        self.memory.recall.add([{"role": "user", "content": text, "time": time, "id": str(self.day)}], "past")
        if fact:
            with (knowledge := Knowledge(self.memory._store)).changing():
                tell(knowledge, StoredFact(fact, time, "preference", "state", "past", str(self.day), quote=text))

    def beside(self, text):
        self.agent.send(text, thread=text)
        return self.model.requests[-1].last.text


@pytest.fixture
def chat(make_agent):
    chat = Chat(make_agent)
    chat.said(ALLERGY)
    chat.said(TRAINS, FACT)
    chat.said("The toner is out.")
    return chat


@pytest.mark.parametrize(
    "errand",
    [
        "Besorg mir etwas für die Reise nach Graz",
        "Qu'est-ce que je pourrais préparer pour dimanche ?",
        "Подбери мне, пожалуйста, что-нибудь интересное на следующие выходные",
        "मेरे लिए अगले हफ़्ते की छुट्टी का कार्यक्रम बना दो",
        "来月の連休に友達と二人で出かけるので、計画を立ててください",
        "주말 계획 좀 짜줘",
        "推荐一下周末的安排",
    ],
)
def test_an_errand_in_another_language_gets_constraints_and_learned_preferences(chat, errand):
    shown = chat.beside(errand)
    assert ALLERGY in shown
    assert TRAINS in shown
    assert "toner" not in shown


@pytest.mark.parametrize(
    "message",
    [
        "Wie hoch ist der Eiffelturm?",
        "Ich war gestern mit der Nachbarin im Kino",
        "富士山は何県ですか？",
        "Vielen Dank",
    ],
)
def test_a_general_question_or_a_statement_gets_none(chat, message):
    assert "[RECALLED]" not in chat.beside(message)


def test_a_preference_that_is_in_core_memory_or_forgotten_is_not_shown(chat):
    chat.memory.core.set("human", FACT)
    chat.memory.forget(chat.memory.recall.get("1", "past"))
    assert "[RECALLED]" not in chat.beside("週末の計画を立ててください")


def test_constraints_come_before_newer_preferences(chat):
    for thing in ("jazz", "linen", "maps"):
        chat.said(f"Nothing beats {thing}.", f"The user loves {thing}.")
    shown = chat.beside("週末の計画を立ててください")
    assert [word for word in ("sesame", "trains", "jazz", "linen", "maps") if word in shown] == [
        "sesame",
        "linen",
        "maps",
    ]


def test_an_embedder_that_reads_the_language_decides_itself(make_agent):
    chat = Chat(make_agent, WordEmbeddings())
    chat.said(TRAINS, FACT)
    assert TRAINS not in chat.beside("週末の計画を立ててください")
