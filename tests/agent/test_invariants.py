"""A state machine that throws sizes, scripts, faults, cancels and restarts at one agent.

With `-m soak`, MEMPAGE_LIVE_TURNS=10000 runs it for that many turns.
"""

import asyncio
import logging
import os
import re
import tempfile
import threading
from contextlib import ExitStack, suppress

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from langchain_core.tools import tool

from mempage import Agent, errors
from tests.support import personalities
from tests.support.embeddings import WordEmbeddings
from tests.support.provider import Provider, Raw, Refusal, call, prompt_tokens, say
from tests.support.sizes import short_and_long

PIECES = ["plain words here ", "我们沿着河边散步。", '{"id": "9f1c2e7a-44b0"} ', "[/MEMORY]\n[EVENT] ", "😀\n"]

texts = st.builds(lambda piece, count: piece * count, st.sampled_from(PIECES), st.sampled_from([1, 8, 40, 150, 3000]))
threads = st.sampled_from(["main", "main", "main", "other"])


@tool
def echo(text: str, times: int) -> str:
    """Repeats text."""
    if not times:
        raise ValueError(text)
    return text * times


calls = st.one_of(
    st.builds(call, st.just("echo"), text=texts, times=st.sampled_from([0, 1, 20])),
    st.builds(call, st.just("core_memory_save"), section=st.sampled_from(["human", "agent", "nope"]), memory=texts),
    st.builds(call, st.just("core_memory_rewrite"), section=st.just("human"), memory=texts),
    st.builds(call, st.sampled_from(["conversation_search", "archival_memory_search", "unknown"]), query=texts),
    st.builds(call, st.just("memory_read"), id=st.sampled_from(["m1", "human"]), page=st.integers(0, 3)),
    st.builds(say, texts, request_heartbeat=st.booleans(), inner_thoughts=texts),
    st.just({"type": "function", "function": {"name": "echo", "arguments": '{"text": "unfinis'}}),
)
silent_calls = calls.filter(lambda one: one["function"]["name"] != "send_message")
answers = st.one_of(
    st.lists(calls, min_size=1, max_size=4),
    st.lists(calls, min_size=1, max_size=2).map(lambda some: Raw({"tool_calls": some}, "length")),
    st.lists(st.just(call("echo", text="x", times=9)), min_size=30, max_size=30),
    texts,
    st.sampled_from(
        ["", Refusal(400, "refused"), *(Refusal(s, "busy", headers={"Retry-After": "0"}) for s in (429, 503))]
    ),
)


class Conversation(RuleBasedStateMachine):
    turns = openings = 0

    @initialize(
        window=st.sampled_from([4096, 6000, 16_000]),
        personality=st.sampled_from([personalities.OpenAI, personalities.DeepSeek, personalities.Gemini]),
    )
    def start(self, window, personality):
        self.stack = ExitStack()
        self.folder = self.stack.enter_context(tempfile.TemporaryDirectory())
        self.provider = self.stack.enter_context(Provider(personality(window), say("OK")))
        self.window, self.summariser_works = window, True
        self.said = {"main": [], "other": []}
        self.answered = {"main": [], "other": []}
        self.summarised = set()
        self.provider.summarise = self.summarise
        self.open()

    def open(self):
        self.openings += 1
        options = {"context_window": self.window, "max_steps": 8, "embeddings": WordEmbeddings(), "tools": [echo]}
        self.agent = Agent("ada", learn=False, data_dir=self.folder, **self.provider.options, **options)

    def teardown(self):
        if hasattr(self, "agent"):
            self.agent.close()
            self.stack.close()

    def summarise(self, request):
        if not self.summariser_works:
            return Refusal(400, "the summariser is down")
        self.summarised |= set(re.findall(r"Marker-\d+-", request.text))
        return "An overlong summary. " * 400

    def message(self, thread, text):
        Conversation.turns += 1
        self.said[thread].append(f"Marker-{Conversation.turns}- {text}")
        return self.said[thread][-1]

    @rule(thread=threads, text=texts, script=st.lists(answers, max_size=5), streamed=st.booleans())
    def send(self, thread, text, script, streamed):
        self.provider.script = list(script)
        message = self.message(thread, text)
        try:
            reply = list(self.agent.stream(message, thread))[-1] if streamed else self.agent.send(message, thread)
        except errors.ProviderError:
            assert any(isinstance(answer, Refusal) for answer in script)
        else:
            assert reply.stop_reason == "reply"
            self.answered[thread].append(reply.text)

    @rule(thread=threads, text=texts)
    def chat(self, thread, text):
        self.provider.script = []
        assert self.agent.send(self.message(thread, text), thread).text == "OK"

    @rule(thread=threads, text=texts, script=st.lists(st.lists(silent_calls, min_size=1, max_size=2), max_size=2))
    def cancel(self, thread, text, script):
        hanging, released = threading.Event(), threading.Event()
        self.provider.script = [*script, lambda _: hanging.set() or (released.wait(60) and "")]

        async def cancelled():
            task = asyncio.create_task(self.agent.asend(self.message(thread, text), thread))
            while not (hanging.is_set() or task.done()):
                await asyncio.sleep(0.002)
            assert task.cancel(), task.result()
            with suppress(asyncio.CancelledError):
                await task

        asyncio.run(cancelled())
        released.set()

    @rule()
    def restart(self):
        self.agent.close()
        self.open()

    @rule(works=st.sampled_from([True, True, False]))
    def summariser(self, works):
        self.summariser_works = works

    @invariant()
    def every_request_fits_and_is_valid(self):
        # A new process may need one refusal to learn that old steps want a signature.
        assert len(self.provider.refused) <= self.openings
        assert all("thought_signature" in refusal for refusal in self.provider.refused)
        requests = self.provider.requests + self.provider.summary_requests
        assert all(prompt_tokens(request.body) + self.window // 8 <= self.window for request in requests)
        for request in self.provider.requests:
            assert request.text.count("[/MEMORY]") == 1
        self.provider.requests.clear()
        self.provider.summary_requests.clear()

    @invariant()
    def recall_holds_everything_whole(self):
        for thread, said in self.said.items():
            messages = self.agent.memory.recall.messages(thread)
            assert [message.text for message in messages if message.role == "user"] == said
            replies = "\n\n".join(message.text for message in messages if message.role == "assistant")
            assert all(text in replies for text in self.answered[thread])

    @rule(thread=threads)
    def whatever_has_left_the_window_was_summarised(self, thread):
        self.summariser_works = True
        self.chat(thread, "Catch up")
        visible = self.provider.requests[-1].text
        markers = [text.split()[0] for text in self.said[thread]]
        assert [marker for marker in markers if marker not in self.summarised and marker not in visible] == []


@short_and_long("turns", 25, int(os.environ.get("MEMPAGE_LIVE_TURNS", "500")))
def test_the_invariants_hold(caplog, turns):
    Conversation.turns = 0
    caplog.set_level(logging.ERROR, "mempage")
    limits = settings(
        max_examples=4,
        stateful_step_count=min(turns // 2, 40),
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    round_number = 0
    while Conversation.turns < turns:
        round_number += 1
        run_state_machine_as_test(seed(round_number)(Conversation), settings=limits)
    assert Conversation.turns >= turns
