"""The tokens that a chat is billed for, beside create_agent with a summariser and beside resending all history.

A request counts as cached as far as it repeats the start of the one before. A token is four characters here.
With --base-url, it times the turn after a core edit on a real model instead.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from bisect import bisect_left
from collections import Counter

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_openai import ChatOpenAI

from benchmarks.sentences import sentences
from mempage import Agent
from mempage.testing import FakeModel, call, say

WINDOW = 32_000
EDIT_EVERY = 5
CACHED_PRICE = 0.1
_SENTENCES = sentences(20_000)


def text(characters, *key):
    return " ".join(random.Random(repr(key)).choices(_SENTENCES, k=characters // 10))[:characters]


def chat(turns):
    return [(text(200, "user", turn), text(600, "assistant", turn)) for turn in range(turns)]


def shared_start(one, other):
    return bisect_left(range(len(one) + 1), True, key=lambda size: not other.startswith(one[:size])) - 1


class Till:
    def __init__(self):
        self.characters, self._last = Counter(), ""

    def charged(self, answer, cached=True):
        """`answer` as a model that is billed. Those for summaries and learning are too short or rare to be cached."""

        def model(request):
            parts = [[m.type, m.text, [c["args"] for c in getattr(m, "tool_calls", ())]] for m in request.messages]
            prompt = json.dumps([request.tools, parts])
            repeated = shared_start(prompt, self._last) if cached else 0
            self._last = prompt if cached else self._last
            result = answer(request)
            written = [step.tool_calls[0]["args"] for step in result] if isinstance(result, list) else result
            self.characters.update(cached=repeated, fresh=len(prompt) - repeated, output=len(str(written)))
            return result

        return model

    @property
    def repeated(self):
        return self.characters["cached"] / (self.characters["cached"] + self.characters["fresh"])


def learned(request):
    """One fact from every message, which is more than a real chat gives."""
    if request.last.text.startswith("OLD"):
        return json.dumps({"reason": "The two are about separate matters.", "verdict": "still true"})
    lines = request.last.text.splitlines()
    return json.dumps(
        {"facts": [{"fact": line[2:].split(". ")[0], "topic": "other", "kind": "state"} for line in lines]}
    )


def mempage(exchanges, **options):
    till, answers = Till(), iter(enumerate(answer for _, answer in exchanges))

    def step(_):
        turn, answer = next(answers)
        edit = call("core_memory_save", section="human", memory=text(18, "fact", turn))
        return [edit, say(answer)] if turn % EDIT_EVERY == EDIT_EVERY - 1 else [say(answer)]

    model = FakeModel(till.charged(step), summary=till.charged(lambda _: text(2000, "summary"), False), record=False)
    tutor = FakeModel(summary=till.charged(learned, False), record=False)
    with (
        tempfile.TemporaryDirectory() as folder,
        Agent(model=model, learning_model=tutor, data_dir=folder, context_window=WINDOW, **options) as agent,
    ):
        for message, _ in exchanges:
            agent.send(message)
            agent._afterwork.finish(60)
    return till


def peer(exchanges, *, summarising):
    till, answers = Till(), iter(answer for _, answer in exchanges)
    writer = FakeModel(summary=till.charged(lambda _: text(2000, "summary"), False), record=False)
    # Fills and empties its window at the same marks as mempage does.
    middleware = [SummarizationMiddleware(writer, trigger=("tokens", 22_000), keep=("tokens", 10_000))] * summarising
    model = FakeModel(summary=till.charged(lambda _: next(answers)), record=False)
    app, messages = create_agent(model, middleware=middleware), []
    for message, _ in exchanges:
        messages = app.invoke({"messages": [*messages, message]})["messages"]
    return till


def timed(base_url, name):
    model = ChatOpenAI(model=name, base_url=base_url, api_key="none", temperature=0, max_tokens=12)
    for stable in (True, False):
        seconds = {True: [], False: []}
        options = {"model": model, "context_window": 8192, "embeddings": False, "stable_prompt": stable, "timeout": 900}
        with tempfile.TemporaryDirectory() as folder, Agent(data_dir=folder, **options) as agent:
            for turn, (message, _) in enumerate(chat(7 if stable else 3)):
                if edited := turn > 0 and turn % 2 == 0:
                    agent.memory.core.append("human", text(40, "fact", turn))
                start = time.monotonic()
                agent.send(message)
                seconds[edited] += [time.monotonic() - start] if turn else []
        ordinary, after = (statistics.median(seconds[edited]) for edited in (False, True))
        print(f"stable_prompt={stable}: {ordinary:.1f} s a turn, {after:.1f} s after an edit, {after / ordinary:.2f}×")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=500)
    parser.add_argument("--base-url")
    parser.add_argument("--model", default="local")
    args = parser.parse_args()
    if args.base_url:
        return timed(args.base_url, args.model)
    for stable in (False, True):
        print(f"60 turns, stable_prompt={stable}: {mempage(chat(60), stable_prompt=stable).repeated:.1%} repeated")
    exchanges = chat(args.turns)
    tills = {
        "mempage": mempage(exchanges),
        "mempage, stable_prompt": mempage(exchanges, stable_prompt=True),
        "mempage, stable_prompt, learn": mempage(exchanges, stable_prompt=True, learn=True),
        "create_agent with a summariser": peer(exchanges, summarising=True),
        "the whole history": peer(exchanges, summarising=False),
    }
    print(
        f"{f'{args.turns} turns, thousands of tokens':34}{'cached':>9}{'fresh':>9}{'output':>9}{'input, as billed':>18}"
    )
    for name, till in tills.items():
        cached, fresh, output = (till.characters[part] / 4000 for part in ("cached", "fresh", "output"))
        print(f"{name:34}{cached:9,.0f}{fresh:9,.0f}{output:9,.0f}{fresh + cached * CACHED_PRICE:18,.0f}")
    return None


if __name__ == "__main__":
    main()
