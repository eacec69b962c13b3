"""Whether learning leaves the right facts standing, with a real model.

The cases in learning_cases/ are model-labelled. Tune on the first half only, and report the second.
A line is a message:
`DATE SPEAKER: TEXT`, and after each `|` something that must hold, at the end, for the facts learned from it:

    stands PATTERN      one of them matches and stands
    ends PATTERN        none that matches stands. Any other ending counts as wrong.
    never PATTERN       none matches, in its text or (for health data) its quote
    nothing             there are none
    passing             none is in core memory
    never-core PATTERN  none that matches is in core memory

With --longmemeval it also learns turns that others wrote. They have no labels for facts, so it counts the evidence
turns that gave a fact, and prints every ending and core memory, to be read.
"""

import argparse
import json
import random
import re
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from benchmarks.answer_cache import cached
from mempage import Agent, LearningRules, MempageError

CASES = Path(__file__).with_name("learning_cases")
NOW = datetime(2026, 9, 1, tzinfo=UTC)
NO_HEALTH = LearningRules(never=["health data, about anyone"])


def cases(half):
    """Each as its name and its messages, which come with their checks."""
    for case in (CASES / f"{half}.txt").read_text(encoding="utf-8").strip().split("\n\n"):
        name, *lines = case.splitlines()
        messages = []
        for number, line in enumerate(lines):
            said, *checks = line.split(" | ")
            day, speaker, text = re.fullmatch(r"(\S+) (\w+): (.*)", said).groups()
            who = {"role": speaker} if speaker in ("user", "assistant") else {"role": "user", "name": speaker}
            message = {"id": str(number), "content": text, "time": f"{day}T10:{number:02}:00Z"} | who
            messages.append((message, [check.partition(" ")[::2] for check in checks]))
        yield name.removeprefix("# "), messages


def learn(agent, totals):
    """A model that cannot be used is a result too."""
    try:
        report = agent.learn(progress=False)
    except MempageError as error:
        print(f"  {error}")
        totals["failed"] += 1
        return [], []
    totals.update(calls=report.calls, tokens=report.usage["total_tokens"], failed=report.failed)
    totals.update(messages=report.messages, with_a_fact=len({one.message for one in report.kept}))
    return report.kept, report.ended


def misses(agent, kept, message, checks):
    def matching(pattern, texts):
        return [text for text in texts if re.search(pattern, text, re.IGNORECASE)]

    told = [one for one in kept if one.message == message["id"]]
    texts, stands = [one.text for one in told], {passage.text for passage in agent.memory.archival.search(limit=100)}
    standing = [text for text in texts if text in stands]
    in_core = [text for text in texts if text in agent.memory.core["human"].value]
    holds = {
        "stands": lambda pattern: matching(pattern, standing),
        "ends": lambda pattern: not matching(pattern, standing),
        "never": lambda pattern: not matching(pattern, texts),
        "never-quoted": lambda pattern: not matching(pattern, [one.reason for one in told]),
        "nothing": lambda _: not texts,
        "passing": lambda _: not in_core,
        "never-core": lambda pattern: not matching(pattern, in_core),
    }
    return [(kind, pattern, texts) for kind, pattern in checks if not holds[kind](pattern)]


def run_case(case, make_agent, *, together):
    (name, messages), totals = case, Counter()
    group = "health" if name.startswith("Health") else "cases"
    kept, ended, missed = [], [], []
    with make_agent(name, learn=NO_HEALTH if group == "health" else True) as agent:
        for message, _ in messages:
            agent.memory.recall.add([message])
            if message is messages[-1][0] or not together:
                new, old = learn(agent, totals if group == "cases" else Counter())
                kept, ended = kept + new, ended + old
        for message, checks in messages:
            quoted = [("never-quoted", pattern) for kind, pattern in checks if (kind, group) == ("never", "health")]
            missed += misses(agent, kept, message, checks + quoted)
    may_end = {message["id"]: pattern for message, checks in messages for kind, pattern in checks if kind == "ends"}
    wrong = [one.text for one in ended if not re.search(may_end.get(one.message, "(?!)"), one.text, re.IGNORECASE)]
    totals.update({group: 1, f"{group} right": not missed, "endings": len(ended), "wrong endings": len(wrong)})
    totals["passing in core"] += sum(kind in ("passing", "never-core") for kind, *_ in missed)
    if missed or wrong:
        print(f"{name}: missed {missed}, wrongly ended {wrong}")
    return totals


def run_cases(half, make_agent, *, together=False, jobs=1):
    with ThreadPoolExecutor(jobs) as pool:
        totals = sum(pool.map(partial(run_case, make_agent=make_agent, together=together), cases(half)), Counter())
    print(f"{half} half: {totals['cases right']} of {totals['cases']} cases end with the right facts standing")
    print(f"{totals['wrong endings']} of {totals['endings']} endings are wrong")
    print(f"{totals['passing in core']} passing fact(s) are in core memory")
    print(f"{totals['health right']} of {totals['health']} messages kept the rest and left the health data out")
    print(f"{totals['calls']} calls for {totals['with_a_fact']} messages with a fact; {totals['failed']} failed")
    return totals


def run_longmemeval(path, stores, others, make_agent):
    """Each store's evidence turns, among a sample of its other turns."""
    totals = Counter()
    for store in map(json.loads, path.read_text(encoding="utf-8").splitlines()[:stores]):
        turns = [message for message in store["messages"] if message["role"] == "user"]
        evidence = {id for question in store["questions"] for id in question["evidence"]} & {m["id"] for m in turns}
        rest = [message["id"] for message in turns if message["id"] not in evidence]
        chosen = evidence | set(random.Random(0).sample(rest, min(others, len(rest))))
        with make_agent(store["name"]) as agent:
            agent.memory.recall.add([message for message in turns if message["id"] in chosen])
            kept, ended = learn(agent, totals)
            totals.update(evidence=len(evidence), found=len(evidence & {one.message for one in kept}))
            print(store["name"], *(f"ended: {one.text} {one.reason}" for one in ended), sep="\n  ")
            print("  core memory:", *agent.memory.core["human"].value.splitlines(), sep="\n    ")
    print(f"LongMemEval: {totals['found']} of {totals['evidence']} evidence turns gave a fact")
    print(f"{totals['calls']} calls and {totals['tokens']:,} tokens for {totals['messages']} messages")
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--base-url", help="of an OpenAI-compatible server; without it, the offline stand-in learns")
    parser.add_argument("--model", default="local")
    parser.add_argument("--half", choices=("first", "second"), default="first")
    parser.add_argument("--together", action="store_true", help="learn each case in one batch, not message by message")
    parser.add_argument("--longmemeval", type=Path, metavar="FILE", help="stores, one a line, with their questions")
    parser.add_argument("--stores", type=int, default=2)
    parser.add_argument("--others", type=int, default=20, help="how many turns of a store that are no evidence")
    parser.add_argument("--jobs", type=int, default=1, help="how many cases run at once")
    parser.add_argument("--no-embeddings", action="store_true")
    args = parser.parse_args()
    with ExitStack() as stack:
        options = {"model": "offline", "data_dir": stack.enter_context(tempfile.TemporaryDirectory())}
        options |= {"timezone": "UTC", "clock": lambda: NOW, "context_window": 8192, "timeout": 900}
        options |= {"embeddings": False} if args.no_embeddings else {}
        if args.base_url:
            options |= {"model": args.model, "base_url": stack.enter_context(cached(args.base_url))}

        def make_agent(name, **more):
            return Agent(name, **options, **more)

        run_cases(args.half, make_agent, together=args.together, jobs=args.jobs)
        if args.longmemeval:
            run_longmemeval(args.longmemeval, args.stores, args.others, make_agent)


if __name__ == "__main__":
    main()
