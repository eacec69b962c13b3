"""The turn that the storage benchmarks repeat: a message, a tool call, its result and a reply, 200 characters each."""

import random
import secrets
import time

import numpy as np
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool

from benchmarks.sentences import CachedEmbeddings, sentences
from mempage import Agent
from mempage.knowledge.learn import BATCH_MESSAGES
from mempage.models.embeddings.local import DEFAULT_MODEL, LocalEmbeddings

MESSAGES_PER_TURN = 4
_SENTENCES = sentences(20_000)


def text():
    return " ".join(random.choices(_SENTENCES, k=12))[:200]


class SummedEmbeddings(LocalEmbeddings):
    """Fills a large store in a tenth of the time: a text's vector is the sum of its sentences' real ones."""

    def __init__(self):
        super().__init__(DEFAULT_MODEL)
        vectors = CachedEmbeddings(_SENTENCES).embed_documents(_SENTENCES)
        self._known = {sentence.rstrip("."): vector for sentence, vector in zip(_SENTENCES, vectors, strict=True)}

    def embed_documents(self, texts):
        parts = [[self._known[part] for part in text.split(". ") if part in self._known] for text in texts]
        return [sum(found) if found else self.embed_query(text) for text, found in zip(texts, parts, strict=True)]


@tool
def lookup(question: str) -> str:
    """Looks something up."""
    return text()


class InstantModel(BaseChatModel):
    """Calls `lookup`, then answers in plain text. With no tools bound, it writes a summary or learns nothing."""

    is_fake: bool = True  # so that, like FakeModel, it is not asked to learn
    calls: int = 0
    messages_seen: int = 0

    @property
    def _llm_type(self):
        return "instant"

    def bind_tools(self, tools, **_):
        return self.bind(has_tools=True)

    def _generate(self, messages, stop=None, run_manager=None, has_tools=False, **_):
        self.calls += has_tools
        self.messages_seen += has_tools * len(messages)
        newest = next((m for m in reversed(messages) if not m.text.startswith("[EVENT]")), messages[-1])
        if has_tools and newest.type == "human":
            request = {"id": f"call_{secrets.token_hex(12)}", "name": "lookup", "args": {"question": text()}}
            answer = AIMessage("", tool_calls=[request])
        elif not has_tools and newest.text.endswith("</message>"):
            answer = AIMessage('{"facts": []}')
        else:
            answer = AIMessage(text() if has_tools else " ".join(text() for _ in range(5)))
        return ChatResult(generations=[ChatGeneration(message=answer)])


def open_agent(folder, *, search, agent_id="bench", window=32_000, model=None):
    """`search` turns prefetch and the default embedder on."""
    options = {"prefetch": search, "embeddings": "local" if search else False, "context_window": window}
    return Agent(agent_id, model=model or InstantModel(), tools=[lookup], data_dir=folder, **options)


def play(agent, turns):
    """The seconds of CPU in all threads, and those spent waiting for replies.

    What a turn leaves to the background is done before the next, as in a user's pause, and counts as CPU.
    """
    cpu, wait = time.process_time(), 0.0
    for turn in range(turns):
        start = time.perf_counter()
        agent.send(text())
        wait += time.perf_counter() - start
        if isinstance(agent, Agent):
            agent.memory._store.storage.background.finish(60)
            if turn % BATCH_MESSAGES == BATCH_MESSAGES - 1:
                agent._after_turn.finish(60)
    return np.array([time.process_time() - cpu, wait])
