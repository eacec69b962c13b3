"""Right answers from a real model, beside the five nearest messages and the evidence alone.

    python -m benchmarks.answers PATH... --base-url URL --model NAME [--half held-out]
    python -m benchmarks.answers PATH... --prompts FOLDER
    python -m benchmarks.answers PATH... --grade

A PATH has LongMemEval's questions, as benchmarks/data_sets.py describes. The PATH `histories` stands for our own
histories, and `tools` for requests that need a tool although memory has a like one.

Answers go to --answers, one JSON object a line. Read them, and where the pattern's `verdict` is mistaken add a field
`read` with "right", "wrong" or "stale". --grade counts that file again, and needs only `system`, `id` and `answer` in
each line. --prompts calls no model, and writes each first prompt to a file, so that any model can answer it elsewhere.
"""

import argparse
import json
import math
import os
import random
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import starmap
from pathlib import Path

import numpy as np
from langchain_core.messages import convert_to_openai_messages
from langchain_openai import ChatOpenAI

from benchmarks import answer_data, answer_tools
from benchmarks.answer_cache import cached
from benchmarks.answer_grades import UNANSWERABLE, verdict_on
from benchmarks.data_sets import HALVES, chats_in, embeddings_named, filled
from mempage import Agent
from mempage.errors import ProviderError
from mempage.knowledge.reading import RECALL, ROLE
from mempage.search.meaning import unit
from mempage.stores.recall.marks import Mark
from mempage.testing import FakeModel, call, say

NEAREST = 5
LEARNED_BESIDE_EVIDENCE = 5
# What mempage's prompt asks of the model, for those that are handed messages.
READING = (
    "You are the user's assistant. Below are messages from your earlier conversations, oldest first. Use only what "
    "bears on the user's message. Note the words that give the answer before you count or conclude. Of two that "
    "disagree, the later holds. A similar person or thing is not the one meant. If you are asked to recall what they "
    'do not say, admit that rather than guess. End with a line that starts with "Answer:".'
)


def evidence_of(chat, question):
    cited = [message for message in chat.messages if message["id"] in question.get("evidence", ())]
    return sorted(cited, key=lambda message: message["time"])


def handed(model, messages, question, now, *, alike=False):
    """With `alike`, the prompt has the words and the layout of a first reading."""
    lines = [
        f"{time:%a %Y-%m-%d}, {(now.date() - time.date()).days} days ago, {message['role']}: {message['content']}"
        for message in sorted(messages, key=lambda message: message["time"])
        for time in [datetime.fromisoformat(message["time"])]
    ]
    if alike:
        records = [f"Today is {now:%a %Y-%m-%d}. Records of earlier conversations, oldest first:", *lines]
        return model.invoke([("system", ROLE), ("user", "\n\n".join([*records, RECALL, f"Question: {question}"]))]).text
    system = "\n".join([READING, f"Now: {now:%a %Y-%m-%d %H:%M}.", *lines])
    return model.invoke([("system", system), ("user", question)]).text.rpartition("Answer:")[2].strip()


def nearest(chat, model, args, *, alike=False):
    embeddings = embeddings_named("local")
    stored = unit(np.array(embeddings.embed_documents([message["content"] for message in chat.messages])))
    for question in chat.questions:
        best = np.argsort(stored @ embeddings.embed_query(question["question"]))[-NEAREST:]
        yield handed(
            model, [chat.messages[at] for at in best], question["question"], chat.asked_at(question), alike=alike
        )


def evidence(chat, model, args):
    for question in chat.questions:
        yield handed(model, evidence_of(chat, question), question["question"], chat.asked_at(question))


def learn_a_sample(agent, chat):
    """A whole store would take a small model hours. Where evidence is labelled, it reads that and a few others."""
    if cited := {name for question in chat.questions for name in question.get("evidence", ())}:
        rest = [message["id"] for message in chat.messages if message["role"] == "user" and message["id"] not in cited]
        random.Random(0).shuffle(rest)
        agent.memory._store.marks.add(Mark("learned", "import", name) for name in rest[LEARNED_BESIDE_EVIDENCE:])
    try:
        agent.learn()
    except ProviderError as error:
        print(f"{chat.name}: {error}")


def _settings(args):
    return {"context_window": args.window, "timeout": args.timeout, "learn": False}


def mempage(chat, model, args, *, learning):
    now = chat.asked_at({})
    with (
        filled(chat.messages, embeddings_named("local")) as (_, options),
        Agent(model=model, clock=lambda: now, **_settings(args), **options) as agent,
    ):
        if learning:
            learn_a_sample(agent, chat)
        for question in chat.questions:
            now = chat.asked_at(question)
            yield agent.send(question["question"], "asking").text
            agent.memory.delete_thread("asking")


def errand(chat, model, args, *, remembers):
    asked, now = answer_tools.ERRANDS[chat.name], datetime(2026, 3, 2, 9, tzinfo=UTC)
    with filled([], embeddings_named("local")) as (_, options):
        options |= {"tools": [asked.as_tool()], "clock": lambda: now, **_settings(args)}
        if remembers:
            script = FakeModel([call(asked.tool, details=asked.earlier), say(asked.reply)])
            with Agent(model=script, **options) as agent:
                agent.send(asked.earlier, "earlier")
                agent.memory.recall.search(asked.request)  # Embeds what was said.
        now += timedelta(3)
        with Agent(model=model, **options) as agent:
            agent.send(asked.request, "asking")
            yield " ".join(
                use.name for step in agent.memory.recall.messages("asking", internal=True) for use in step.calls
            )


READERS = {
    "mempage": partial(mempage, learning=False),
    "mempage-learning": partial(mempage, learning=True),
    "five-nearest": nearest,
    "five-nearest-alike": partial(nearest, alike=True),
    "evidence-alone": evidence,
}
DOERS = {"like-request": partial(errand, remembers=True), "empty-memory": partial(errand, remembers=False)}


def suites(args):
    """By name, the chats with their questions, and the systems that answer them."""
    found = {}
    if paths := [path for path in args.paths if path not in ("histories", "tools")]:
        chats = [chat for path in paths for chat in chats_in(path, args.half)]
        by_kind = defaultdict(list)
        for question in (question for chat in chats for question in chat.questions):
            by_kind[question["kind"]].append(question)
        samples = (random.Random(0).sample(own, min(len(own), args.skip + args.per_kind)) for own in by_kind.values())
        drawn = [one for sample in samples for one in sample[-args.per_kind :]]
        found[args.half] = [c._replace(questions=[q for q in c.questions if q in drawn]) for c in chats], READERS
    if "histories" in args.paths:
        histories = list(map(answer_data.read, sorted(answer_data.FOLDER.rglob("*.txt"))))
        found["histories"] = histories, {name: READERS[name] for name in READERS if name != "evidence-alone"}
    if "tools" in args.paths:
        found["tools"] = answer_tools.chats(), DOERS
    return found


def answers_of(model, chats, systems, args):
    def answered(name, chat):
        return zip(chat.questions, systems[name](chat, model, args), strict=True)

    def shared_out(name, chat):
        """A few stores would leave most jobs idle. Each share fills a store of its own, so learning has only one."""
        count = 1 if name == "mempage-learning" else math.ceil(args.jobs / len(chats))
        return [chat._replace(questions=own) for at in range(count) if (own := chat.questions[at::count])]

    names = [name for name in systems if name in (args.system or systems)]
    work = [(name, share) for name in names for chat in chats for share in shared_out(name, chat)]
    with ThreadPoolExecutor(args.jobs) as pool:
        # With one job, each answer is passed on before the next question is asked.
        done = pool.map(lambda one: list(answered(*one)), work) if args.jobs > 1 else starmap(answered, work)
        for (name, chat), own in zip(work, done, strict=True):
            yield from ((name, chat, question, answer) for question, answer in own)


def graded(chat, question, answer):
    return verdict_on(answer, question, [message["content"] for message in evidence_of(chat, question)])


def write_prompts(args):
    requests = []
    model = FakeModel(record := lambda request: requests.append(request) or ".", summary=record)
    for chats, systems in suites(args).values():
        systems = {name: system for name, system in systems.items() if name != "mempage-learning"}
        for name, _, question, _ in answers_of(model, chats, systems, args):
            prompt = {"messages": convert_to_openai_messages(requests[0].messages), "tools": requests[0].tools}
            (args.prompts / name).mkdir(parents=True, exist_ok=True)
            (args.prompts / name / f"{question['id']}.json").write_text(json.dumps(prompt, ensure_ascii=False), "utf-8")
            requests.clear()


def ask(args):
    with ExitStack() as stack:
        where = {"base_url": stack.enter_context(cached(args.base_url, args.timeout)), "model": args.model}
        key, out = (
            os.environ.get("OPENAI_API_KEY") or "none",
            stack.enter_context(args.answers.open("w", encoding="utf-8")),
        )
        model = ChatOpenAI(**where, api_key=key, temperature=0, timeout=args.timeout, max_tokens=args.max_tokens)
        for chats, systems in suites(args).values():
            for name, chat, question, answer in answers_of(model, chats, systems, args):
                line = {"system": name, "id": question["id"], "question": question["question"], "answer": answer}
                line |= {
                    "expected": question.get("answer", question.get("right")),
                    "verdict": graded(chat, question, answer),
                }
                print(json.dumps(line, ensure_ascii=False), file=out, flush=True)


def report(args):
    lines = [json.loads(line) for line in args.answers.read_text("utf-8").split("\n") if line.strip()]
    for suite, (chats, _) in suites(args).items():
        questions = {question["id"]: (chat, question) for chat in chats for question in chat.questions}
        counts = defaultdict(lambda: defaultdict(Counter))
        for line in (line for line in lines if line["id"] in questions):
            chat, question = questions[line["id"]]
            counts[line["system"]][question["kind"]][line.get("read") or graded(chat, question, line["answer"])] += 1
        print(f"\n{suite}: {len(questions)} questions")
        for system, by_kind in counts.items():
            whole = sum(by_kind.values(), Counter())
            unknown = sum((by_kind[kind] for kind in UNANSWERABLE if kind in by_kind), Counter())
            judged = whole.total() - whole["unread"]
            print(
                f"{system}: {whole['right']} of {judged} right ({whole['right'] / max(judged, 1):.0%}), "
                f"{whole['stale']} stale, {unknown['right']} of {unknown.total()} unanswerable ones admitted, "
                f"{whole['unread']} left to read"
            )
            print("   ", ", ".join(f"{kind} {own['right']}/{own.total()}" for kind, own in sorted(by_kind.items())))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", nargs="+")
    how = parser.add_mutually_exclusive_group(required=True)
    how.add_argument("--base-url", help="an OpenAI-compatible endpoint")
    how.add_argument("--prompts", type=Path, metavar="FOLDER")
    how.add_argument("--grade", action="store_true")
    parser.add_argument("--model", default="local")
    parser.add_argument("--answers", type=Path, default=Path("answers.jsonl"))
    parser.add_argument("--half", choices=HALVES, default="tuning")
    parser.add_argument("--per-kind", type=int, default=7, help="questions of each kind")
    parser.add_argument("--skip", type=int, default=0, help="questions of each kind to pass over, if it has enough")
    parser.add_argument("--system", action="append", choices=READERS | DOERS)
    parser.add_argument("--jobs", type=int, default=1, help="how many questions are asked at once")
    parser.add_argument("--window", type=int, default=8192)
    parser.add_argument("--max-tokens", type=int, default=600, help="of an answer")
    parser.add_argument("--timeout", type=float, default=900, help="seconds for each call")
    args = parser.parse_args()
    if args.prompts:
        args.jobs = 1
        return write_prompts(args)
    if args.base_url:
        ask(args)
    return report(args)


if __name__ == "__main__":
    main()
