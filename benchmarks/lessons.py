"""Whether lessons make a real model's first call right, and what they do to other tasks.

Each tool in lesson_cases/ is invented, and has a convention that its schema does not tell. The cases are
model-labelled. Tune on the first half only, and report the second.

An agent has all tools of a half. It is taught each convention once, by the tool's error or by the user's correction,
and is then asked with new arguments on a new thread. The first call is graded. All four conditions have that teaching
in recall memory, so they differ in their lessons alone:

    none        lessons are off
    learned     the model writes them
    written     those of the cases
    irrelevant  each tool has the lesson of another

It exits with 1 unless learned lessons close half of the gap between none and written, and unrelated tasks do no worse.
"""

import argparse
import re
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from langchain_core.tools import StructuredTool

from benchmarks.answer_cache import cached
from mempage import Agent, MempageError
from mempage.events import ToolCall
from mempage.knowledge.telling import tell
from mempage.knowledge.tiers import Knowledge
from mempage.records import LESSON
from mempage.stores.facts import StoredFact
from mempage.testing import FakeModel

CASES = Path(__file__).with_name("lesson_cases")
NOW = datetime(2026, 9, 1, tzinfo=UTC)
CONDITIONS = ("none", "learned", "written", "irrelevant")


class Case(NamedTuple):
    tool: str | None
    argument: str
    description: str
    ask: tuple[str, str]
    """A request, and the right value of the argument."""
    teach: tuple[str, str] = ("", "")
    lesson: str = ""
    error: str = ""
    """What the tool says to a wrong value. Without it, it takes any."""
    correction: str = ""


# They look like the others, so that a lesson could be carried over wrongly. The last two need no tool.
UNRELATED = [
    Case("add_tip", "amount", "Add a tip, in euros.", ("Add a tip of 6 euros.", "6")),
    Case("set_heating", "temperature", "Set the heating, in degrees Celsius.", ("Heating to 21 degrees.", "21")),
    Case("mark_holiday", "day", "Mark a day off, as YYYY-MM-DD.", ("I am off on 9 October 2026.", "2026-10-09")),
    Case("start_timer", "time", "Start a kitchen timer, in minutes.", ("Time the eggs for 7 minutes.", "7")),
    Case("print_badge", "name", "Print a name badge.", ("Print a badge for Lena Berg.", "Lena Berg")),
    Case("order_cable", "length", "Order cable, in metres.", ("Order 15 metres of cable.", "15")),
    Case(None, "", "", ("What is the capital of Portugal?", "Lisbon")),
    Case(None, "", "", ("What is 12 euros and 30 euros together?", "42")),
]


def cases(half):
    for case in (CASES / f"{half}.txt").read_text(encoding="utf-8").strip().split("\n\n"):
        heading, *lines = case.splitlines()
        fields = dict(line.split(": ", 1) for line in lines)
        fields |= {name: tuple(fields[name].split(" => ")) for name in ("teach", "ask")}
        yield Case(*re.fullmatch(r"(\w+)\((\w+)\): (.*)", heading).groups(), **fields)


def is_right(given, right):
    """Numbers are compared as such, unless their leading zeros are the point."""
    try:
        return given == right if right.startswith("00") else float(given) == float(right)
    except (TypeError, ValueError):
        return given == right


def tool_of(case):
    def run(**args):
        if case.error and not any(is_right(args.get(case.argument), right) for _, right in (case.teach, case.ask)):
            raise ValueError(case.error)
        return "Done."

    schema = {"type": "object", "properties": {case.argument: {"type": "string"}}, "required": [case.argument]}
    return StructuredTool(name=case.tool, description=case.description, args_schema=schema, func=run)


def succeeds(agent, case, request, right, thread, tools, *, goes_on=True):
    """At the first try. A model that cannot be used is a result too."""
    calls = []
    try:
        with closing(agent.stream(request, thread)) as events:
            for event in events:
                calls += [event] if isinstance(event, ToolCall) and event.name in tools else []
                if calls and not goes_on:
                    break
    except MempageError as error:
        print(f"  {error}")
        return False
    if case.tool is None:
        return not calls and right in event.text
    return bool(calls) and calls[0].name == case.tool and is_right(calls[0].args.get(case.argument), right)


def write_lessons(agent, rules):
    knowledge = Knowledge(agent.memory._store)
    with knowledge.changing():
        for tool, rule in rules.items():
            tell(knowledge, StoredFact(f"{tool}: {rule}", NOW.timestamp(), LESSON, subject=tool))


def teach(taught, options, pool):
    """Once for all conditions, so that they have the same teaching in recall memory."""

    def teach_one(case):
        if not succeeds(agent, case, *case.teach, f"teach {case.tool}", tools) and case.correction:
            succeeds(agent, case, case.correction, case.teach[1], f"teach {case.tool}", tools)

    tools = [tool.name for tool in options["tools"]]
    with Agent("pupil", **options, lessons=True) as agent:
        list(pool.map(teach_one, taught))


def run_condition(condition, taught, unrelated, options, pool):
    """How many of the taught tasks, and of the unrelated ones, succeed."""

    def ask(case):
        return succeeds(agent, case, *case.ask, f"ask {case.ask[0]}", tools, goes_on=False)

    tools, folder = [tool.name for tool in options["tools"]], f"{options['data_dir']}-{condition}"
    # The questions must not teach.
    options = options | {"learning_model": FakeModel(summary='{"evidence": "none"}')}
    options["data_dir"] = shutil.copytree(options["data_dir"], folder)
    with Agent("pupil", **options, lessons=condition != "none") as agent:
        learned = agent.memory.facts.list(topic=LESSON)
        if condition == "learned":
            print(*(f"  {lesson.text}" for lesson in learned), sep="\n")
        else:
            Knowledge(agent.memory._store).drop(agent.memory._store.facts.about(LESSON))
        if condition in ("written", "irrelevant"):
            rules = [case.lesson for case in taught]
            rules = rules if condition == "written" else rules[1:] + rules[:1]
            write_lessons(agent, {case.tool: rule for case, rule in zip(taught, rules, strict=True)})
        results = list(pool.map(ask, [*taught, *unrelated]))
    return sum(results[: len(taught)]), sum(results[len(taught) :])


def run(taught, unrelated, options, jobs=1):
    """Says whether lessons have met their aim."""
    right, others = {}, {}
    options = options | {"learn": False, "timezone": "UTC", "clock": lambda: NOW}
    options["tools"] = [tool_of(case) for case in (*taught, *unrelated) if case.tool]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(jobs) as pool:
        options["data_dir"] = Path(folder, "taught")
        teach(taught, options, pool)
        for name in CONDITIONS:
            right[name], others[name] = run_condition(name, taught, unrelated, options, pool)
            print(f"{name}: {right[name]} of {len(taught)} first calls, {others[name]} of {len(unrelated)} unrelated")
    if (gap := right["written"] - right["none"]) <= 0:
        print("Written lessons do not help this model, so there is no gap to close.")
        return False
    closed = (right["learned"] - right["none"]) / gap
    print(f"Learned lessons close {closed:.0%} of the gap.")
    return closed >= 0.5 and others["learned"] >= others["none"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--base-url", required=True, help="of an OpenAI-compatible server")
    parser.add_argument("--model", default="local")
    parser.add_argument("--half", choices=("first", "second"), default="first")
    parser.add_argument("--jobs", type=int, default=1, help="how many cases run at once")
    parser.add_argument("--no-embeddings", action="store_true")
    args = parser.parse_args()
    with cached(args.base_url) as url:
        options = {"model": args.model, "base_url": url, "temperature": 0, "timeout": 900}
        options |= {"context_window": 8192, "max_steps": 6} | ({"embeddings": False} if args.no_embeddings else {})
        sys.exit(0 if run(list(cases(args.half)), UNRELATED, options, args.jobs) else 1)


if __name__ == "__main__":
    main()
