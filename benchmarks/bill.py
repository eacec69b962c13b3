"""The bill for a chat under each provider's rule for caching, beside that of create_agent with a summariser.

    python -m benchmarks.bill [--turns 500] [--chat PATH] [--sitting 20] [--ways peer agent middleware light]

The model is scripted, and all else has its defaults. Each request is marked and laid out as for the provider's own
LangChain class, and billed by benchmarks/caches.py. A turn comes every minute, the model edits core memory every fifth,
and every tenth message asks about something that has left the window, if anything has. PATH is a .jsonl file of
stores, as benchmarks.search takes, whose chats and questions replace the made-up ones.
"""

import argparse
import json
import math
import random
import re
import tempfile
import threading
from collections import Counter, defaultdict
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_openai import ChatOpenAI

from benchmarks.caches import OUTPUT, Cache, ClaudeCache, GptCache
from benchmarks.sentences import sentences
from mempage import Agent, MemoryMiddleware
from mempage.models.chat.caching import marked
from mempage.models.scripted import ScriptedModel, call, say

EDIT_EVERY, ASK_EVERY, CORE_LINES = 5, 10, 40
# Learning's timer runs out after ten minutes, which are ten turns here.
LEARN_EVERY = 10
START = datetime(2026, 1, 5, 9, tzinfo=UTC)
_SENTENCES = sentences(20_000)
_GPT = ChatOpenAI(model="gpt-6.1-terra", api_key="none", use_responses_api=True)
_CLAUDE = ChatAnthropic(model="claude-sonnet-5-6", api_key="none")
RULES = {"gpt": (_GPT, GptCache), "claude": (_CLAUDE, ClaudeCache), "prefix": (_GPT, Cache)}


def text(characters, *key):
    return " ".join(random.Random(repr(key)).choices(_SENTENCES, k=characters // 10))[:characters]


def made_up_chat(turns):
    """200 characters from the user and 600 in reply."""
    said = [text(200, "user", turn) for turn in range(turns)]
    for turn in range(ASK_EVERY - 1, turns, ASK_EVERY):
        earlier = said[random.Random(turn).randrange(max(turn - 100, 1))]
        said[turn] = f'What did I tell you about "{" ".join(earlier.split()[:6])}"?'
    return [(message, text(600, "assistant", turn)) for turn, message in enumerate(said)]


def chat_in(path, turns):
    exchanges = []
    for store in map(json.loads, path.read_text("utf-8").rstrip().split("\n")):
        heard, questions = set(), list(store["questions"])
        for said, reply in pairwise(store["messages"]):
            heard.add(said["id"])
            if (said["role"], reply["role"]) == ("user", "assistant"):
                exchanges.append((said["content"], reply["content"]))
                due = [one for one in questions if heard & set(one["evidence"])]
                if due and len(exchanges) % ASK_EVERY == ASK_EVERY - 1:
                    questions.remove(due[0])
                    exchanges.append((due[0]["question"], text(300, "answer", len(exchanges))))
    return exchanges[:turns]


def learned(messages):
    """One fact from every message, which is more than a real chat gives, and one pair to compare in each batch."""
    asked = messages[-1].text
    if asked.startswith("KNOWN"):
        other, *_, new = re.findall(r"^- (.*)", asked, re.MULTILINE)
        return json.dumps({"pairs": [{"new": new, "other": other}]})
    if asked.startswith("OLD"):
        return json.dumps({"joined": text(80, "joined"), "verdict": "both true"})
    rest = {"basis": "stated", "subject": "user", "topic": "other", "kind": "state"}
    rest |= {"time_words": "", "when": "", "until": "", "core": False}
    said = re.findall(r'<message number="(\d+)".*?>(.*?)</message>', asked, re.DOTALL)
    facts = [{"message": int(number), "quote": words[:40], "fact": words[:60]} | rest for number, words in said]
    return json.dumps({"facts": facts}, separators=(",", ":"))


class Till:
    """Keeps the time, and bills each request under each rule."""

    def __init__(self, rules, sitting, *, is_peer=False):
        self.turn, self._sitting, self._is_peer, self._lock = 0, sitting, is_peer, threading.Lock()
        self._caches = {rule: RULES[rule][1]() for rule in rules}
        self.bills = {rule: defaultdict(Counter) for rule in rules}
        """By rule, and then by purpose and turn."""

    def now(self):
        return START + timedelta(days=self.turn // self._sitting, minutes=self.turn % self._sitting)

    def charge(self, purpose, messages, tools, answer_format, answer):
        """Returns the usage, from which mempage learns how much its window really holds."""
        written = len(answer.text + "".join(json.dumps(c["args"]) for c in answer.tool_calls)) / 4
        with self._lock:
            bodies = {id(RULES[rule][0]): RULES[rule][0] for rule in self._caches}
            bodies = {key: self._body(client, purpose, messages, tools) for key, client in bodies.items()}
            for rule, cache in self._caches.items():
                body = bodies[id(RULES[rule][0])] | {"tools": tools, "response_format": answer_format}
                bill = cache.bill(body, self.now().timestamp())
                self.bills[rule][purpose, self.turn].update(bill, output=written * OUTPUT, calls=1)
        read, written = int(bill["prompt"]), int(written)
        return {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}

    def _body(self, client, purpose, messages, tools):
        if self._is_peer:
            # As AnthropicPromptCachingMiddleware does. OpenAI marks the end by itself.
            arguments = {"cache_control": {"type": "ephemeral"}} if client is _CLAUDE and purpose == "chat" else {}
        else:
            is_agent = any(tool["function"]["name"] == "send_message" for tool in tools)
            messages, arguments = marked(client, messages, {}, tools, may_split=is_agent)
        return client._get_request_payload(messages, **arguments)

    def total(self, rule, purposes=("chat", "summary", "learning"), turns=None):
        bills = self.bills[rule].items()
        return sum((b for (why, turn), b in bills if why in purposes and (not turns or turn in turns)), Counter())


class Billed(ScriptedModel):
    """Gives the steps in `script` for a turn, and summaries and facts when it is asked for those."""

    till: Any
    script: list = []
    summarises: bool = False
    disable_streaming: bool = True
    profile: Any = {"structured_output": True}

    def _answer(self, messages, tools):
        return self.script.pop(0) if self.script else AIMessage("Done.")

    def _generate(self, messages, stop=None, run_manager=None, tools=(), response_format=None, **_):
        if response_format:
            purpose, answer = "learning", AIMessage(learned(messages))
        elif self.summarises:
            purpose, answer = "summary", AIMessage(text(2000, "summary", self.till.turn))
        else:
            purpose, answer = "chat", self._answer(messages, tools)
        answer.usage_metadata = self.till.charge(purpose, messages, list(tools), response_format, answer)
        return ChatResult(generations=[ChatGeneration(message=answer)])


def edits_in(turn):
    """Core memory grows to CORE_LINES lines. After that, each new one replaces the oldest."""
    number, is_due = turn // EDIT_EVERY, turn % EDIT_EVERY == EDIT_EVERY - 1
    old, new = (text(30, "fact", at).strip() for at in (number - CORE_LINES, number))
    if number < CORE_LINES:
        return [call("core_memory_save", section="human", memory=new)] * is_due
    return [call("core_memory_replace", section="human", old=old, new=new)] * is_due


def play_agent(exchanges, till, options):
    model = Billed(till=till)
    with Agent(model=model, **options) as agent:
        for till.turn, (message, reply) in enumerate(exchanges):
            calls = [c for step in (*edits_in(till.turn), say(reply)) for c in step.tool_calls]
            model.script = [AIMessage("", tool_calls=calls)]
            agent.send(message)
            if till.turn % LEARN_EVERY == LEARN_EVERY - 1:
                agent._after_turn.finish(600)


def play_app(exchanges, till, memory=None, *, summarises=True):
    model, writer = Billed(till=till), Billed(till=till, summarises=True)
    # Fills and empties its window at the same marks as mempage does.
    limits = {"trigger": ("tokens", 22_000), "keep": ("tokens", 10_000)}
    middleware = [SummarizationMiddleware(writer, **limits)] * summarises + [memory] * bool(memory)
    app, messages = create_agent(model, middleware=middleware), []
    for till.turn, (message, reply) in enumerate(exchanges):
        model.script = [*(edits_in(till.turn) if memory else ()), AIMessage(reply)]
        messages = app.invoke({"messages": [*messages, message]}, {"configurable": {"thread_id": "main"}})["messages"]
        if memory and till.turn % LEARN_EVERY == LEARN_EVERY - 1:
            memory._after_turn.finish(600)


def play(way, exchanges, args):
    till = Till(args.rules, args.sitting or len(exchanges), is_peer=way == "peer")
    with tempfile.TemporaryDirectory() as folder:
        helper = Billed(till=till, summarises=True)
        options = {"data_dir": folder, "clock": till.now, "summary_model": helper, "learning_model": helper}
        options |= json.loads(args.options)
        if way == "peer":
            play_app(exchanges, till)
        elif way == "agent":
            play_agent(exchanges, till, options)
        else:
            with closing(MemoryMiddleware("ada", paging=way != "light", **options)) as memory:
                play_app(exchanges, till, memory, summarises=way == "light")
    return till


def report(way, till, peer, turns):
    for rule in till.bills:
        whole, chat, learning = till.total(rule), till.total(rule, ["chat"]), till.total(rule, ["learning"])
        theirs = peer.total(rule) if peer else defaultdict(lambda: math.nan)
        figures = [f"{chat['read'] / chat['prompt']:7.1%}", f"{(chat['prompt'] - chat['read']) / turns:9,.0f}"]
        for parts in (["cost"], ["cost", "output"]):
            ours, peers, learnings = (sum(bill[part] for part in parts) for bill in (whole, theirs, learning))
            figures.append(f"{ours / 1000:9,.0f}{ours / peers:8.2f}{learnings / (ours - learnings):10.0%}")
        print(f"{way:11}{rule:7}{''.join(figures)}{learning['calls']:7}", flush=True)
        if turns >= 1000:
            fifths = (range(at * turns // 5, (at + 1) * turns // 5) for at in range(5))
            print(f"{'':18}a turn, by fifths:", *(f"{till.total(rule, turns=r)['cost'] / len(r):,.0f}" for r in fifths))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--turns", type=int, default=500)
    parser.add_argument("--chat", type=Path)
    parser.add_argument("--sitting", type=int, help="pause for a day after so many turns, so that all caches lapse")
    parser.add_argument(
        "--ways", nargs="+", default=["peer", "agent"], choices=["peer", "agent", "middleware", "light"]
    )
    parser.add_argument("--rules", nargs="+", default=list(RULES), choices=list(RULES))
    parser.add_argument("--options", default="{}", help='for mempage, as JSON, such as {"prefetch": false}')
    args = parser.parse_args()
    exchanges = chat_in(args.chat, args.turns) if args.chat else made_up_chat(args.turns)
    print(f"{len(exchanges)} turns. `unread` is tokens a turn; `input` is thousands of tokens, each at its price.")
    print(f"{'':18} cached   unread    input  × peer  learning + output  × peer  learning  calls")
    tills = {}
    for way in sorted(args.ways, key=lambda way: way != "peer"):
        tills[way] = play(way, exchanges, args)
        report(way, tills[way], tills.get("peer"), len(exchanges))


if __name__ == "__main__":
    main()
