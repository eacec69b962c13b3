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
import sys
import tempfile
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


def succeeds(agent, case, request, right, thread, tools):
    """At the first try. A model that cannot be used is a result too."""
    try:
        *events, reply = agent.stream(request, thread)
    except MempageError as error:
        print(f"  {error}")
        return False
    calls = [event for event in events if isinstance(event, ToolCall) and event.name in tools]
    if case.tool is None:
        return not calls and right in reply.text
    return bool(calls) and calls[0].name == case.tool and is_right(calls[0].args.get(case.argument), right)


def write_lessons(agent, rules):
    knowledge = Knowledge(agent.memory._store)
    with knowledge.changing():
        for tool, rule in rules.items():
            tell(knowledge, StoredFact(f"{tool}: {rule}", NOW.timestamp(), LESSON, subject=tool))


def run_condition(condition, taught, unrelated, options):
    """How many of the taught tasks, and of the unrelated ones, succeed."""
    tools = {case.tool: tool_of(case) for case in (*taught, *unrelated) if case.tool}
    options = options | {"tools": list(tools.values()), "learn": False, "timezone": "UTC", "clock": lambda: NOW}
    with Agent(condition, **options, lessons=condition == "learned") as agent:
        for case in taught:
            if not succeeds(agent, case, *case.teach, f"teach {case.tool}", tools) and case.correction:
                succeeds(agent, case, case.correction, case.teach[1], f"teach {case.tool}", tools)
        if condition in ("written", "irrelevant"):
            rules = [case.lesson for case in taught]
            rules = rules if condition == "written" else rules[1:] + rules[:1]
            write_lessons(agent, {case.tool: rule for case, rule in zip(taught, rules, strict=True)})
    # The questions must not teach.
    options["learning_model"] = FakeModel(summary='{"evidence": "none"}')
    with Agent(condition, **options, lessons=condition != "none") as agent:
        for lesson in agent.memory.facts.list(topic=LESSON) if condition == "learned" else ():
            print(f"  {lesson.text}")
        return [
            sum(succeeds(agent, case, *case.ask, f"ask {case.ask[0]}", tools) for case in group)
            for group in (taught, unrelated)
        ]


def run(taught, unrelated, options):
    """Says whether lessons have met their aim."""
    right, others = {}, {}
    for name in CONDITIONS:
        right[name], others[name] = run_condition(name, taught, unrelated, options)
        print(f"{name}: {right[name]} of {len(taught)} first calls, {others[name]} of {len(unrelated)} unrelated tasks")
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
    parser.add_argument("--no-embeddings", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, cached(args.base_url) as url:
        options = {"model": args.model, "base_url": url, "data_dir": folder, "temperature": 0, "timeout": 900}
        options |= {"context_window": 8192, "max_steps": 6} | ({"embeddings": False} if args.no_embeddings else {})
        sys.exit(0 if run(list(cases(args.half)), UNRELATED, options) else 1)


if __name__ == "__main__":
    main()
