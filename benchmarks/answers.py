"""Right answers from a real model, months later, beside plain vector search and create_agent with a summariser.

Each question is asked on its own, after the whole history. Results are kept in --work, so a run resumes.
"""

import argparse
import json
import os
from collections import Counter
from pathlib import Path

import numpy as np
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import messages_from_dict, messages_to_dict
from langchain_openai import ChatOpenAI

from benchmarks import answer_data
from mempage import Agent
from mempage.language.tokens import estimate
from mempage.models.embeddings import Embedder
from mempage.testing import FakeModel

PREPARING = "(preparing)"


class Meter(BaseCallbackHandler):
    def __init__(self):
        self.spent = Counter()

    def on_llm_end(self, response, **_):
        usage = response.generations[0][0].message.usage_metadata or {}
        self.spent.update(calls=1, tokens=usage.get("total_tokens", 0))

    def take(self):
        spent, self.spent = self.spent, Counter()
        return spent


def dated(message):
    return f"({message['time']:%Y-%m-%d}) {message['content']}"


def instructions(history):
    return f"You are the user's assistant. Today is {history.now:%Y-%m-%d}. Be brief. If you do not know, say so."


def mempage(history, model, window, folder):
    options = {"data_dir": folder, "context_window": window, "clock": lambda: history.now, "timezone": "UTC"}
    agent = Agent(model=model(), learning_model=model(None, 0), instructions="Be brief.", stable_prompt=True, **options)
    agent.memory.recall.add(history.messages, "main")
    agent.learn()

    def ask(question):
        try:
            return agent.send(question, "asking").text
        finally:
            agent.memory.delete_thread("asking")

    return ask


def vectors(history, model, window, folder):
    embedder = Embedder(None)
    stored = embedder.documents([message["content"] for message in history.messages])

    def ask(question):
        nearest = sorted(np.argsort(stored @ embedder.query(question)[0])[-8:])
        lines = "\n".join(f"{history.messages[at]['role']}: {dated(history.messages[at])}" for at in nearest)
        system = f"{instructions(history)}\nFrom your earlier conversations:\n{lines}"
        return model().invoke([("system", system), ("user", question)]).text

    return ask


def summariser(history, model, window, folder):
    saved = folder / "messages.json"
    if not saved.exists():
        # Counted as mempage counts, or Chinese would pass for a quarter of its size and outgrow the window.
        middleware = SummarizationMiddleware(
            model(window // 8),
            trigger=("tokens", window * 3 // 4),
            keep=("tokens", window // 3),
            token_counter=lambda messages: sum(estimate(message.text) + 6 for message in messages),
        )
        replies = iter(message["content"] for message in history.messages[1::2])
        replay, messages = create_agent(FakeModel(summary=lambda _: next(replies)), middleware=[middleware]), []
        for message in history.messages[::2]:
            messages = replay.invoke({"messages": [*messages, dated(message)]})["messages"]
        saved.write_text(json.dumps(messages_to_dict(messages)))
    messages = messages_from_dict(json.loads(saved.read_text()))
    app = create_agent(model(), system_prompt=instructions(history))
    return lambda question: app.invoke({"messages": [*messages, question]})["messages"][-1].text


SYSTEMS = {system.__name__: system for system in (mempage, vectors, summariser)}


def run(args, name, history):
    """Returns the answers by question, each with what it cost."""
    folder, meter = args.work / name / history.name, Meter()
    folder.mkdir(parents=True, exist_ok=True)
    saved = folder.with_suffix(".json")
    results = json.loads(saved.read_text(encoding="utf-8")) if saved.exists() else {}

    def model(max_tokens=args.max_tokens, temperature=args.temperature):
        how = {"temperature": temperature, "timeout": args.timeout}
        where = {"model": args.model, "base_url": args.base_url, "api_key": os.environ.get("OPENAI_API_KEY") or "none"}
        return ChatOpenAI(**where, **how, max_tokens=max_tokens, callbacks=[meter])

    def keep(key, **fields):
        earlier = Counter({part: results.get(key, {}).get(part, 0) for part in ("calls", "tokens")})
        results[key] = {**fields, **(earlier + meter.take())}
        saved.write_text(json.dumps(results, ensure_ascii=False, indent=1), encoding="utf-8")

    if open_questions := [q for q in history.questions if q.text not in results and q.kind in (args.kind or [q.kind])]:
        try:
            ask = SYSTEMS[name](history, model, args.window, folder)
        finally:
            keep(PREPARING)
        for question in open_questions:
            keep(question.text, answer=(answer := ask(question.text)))
            print(name, "right" if question.is_right(answer) else "WRONG", question.text, repr(answer), flush=True)
    return results


def report(name, histories, results, kinds):
    graded = [
        (question, own[question.text])
        for history, own in zip(histories, results, strict=True)
        for question in history.questions
        if question.text in own and question.kind in (kinds or [question.kind])
    ]
    asked, right = Counter(q.kind for q, _ in graded), Counter(q.kind for q, r in graded if q.is_right(r["answer"]))
    stale = sum(question.is_stale(result["answer"]) for question, result in graded)
    print(f"\n{name}: {right.total()} of {asked.total()} right, {stale} stale")
    print("  " + ", ".join(f"{kind} {right[kind]}/{count}" for kind, count in asked.items()))
    print("  slips:", dict(Counter(slip for q, r in graded for slip in q.slips_in(r["answer"]))) or "none")
    for part, spent in (("answering", [r for _, r in graded]), ("preparing", [r.get(PREPARING, {}) for r in results])):
        calls, tokens = (sum(result.get(what, 0) for result in spent) for what in ("calls", "tokens"))
        print(f"  {part}: {calls} calls, {tokens:,} tokens")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base-url", required=True, help="an OpenAI-compatible endpoint")
    parser.add_argument("--model", default="local")
    parser.add_argument("--work", type=Path, required=True, help="a folder for stores and results")
    parser.add_argument("--system", action="append", choices=SYSTEMS)
    parser.add_argument(
        "--kind", action="append", help="fact, implied, changed, list, date, last, instruction, unknown"
    )
    parser.add_argument("--history", action="append", type=Path, help="a file like those in benchmarks/histories")
    parser.add_argument("--window", type=int, default=4096)
    parser.add_argument("--max-tokens", type=int, default=200, help="of an answer")
    parser.add_argument("--temperature", type=float, default=0, help="of an answer")
    parser.add_argument("--timeout", type=float, default=900)
    args = parser.parse_args()
    histories = list(map(answer_data.read, args.history or sorted(answer_data.FOLDER.glob("*.txt"))))
    for name in args.system or SYSTEMS:
        report(name, histories, [run(args, name, history) for history in histories], args.kind)


if __name__ == "__main__":
    main()
