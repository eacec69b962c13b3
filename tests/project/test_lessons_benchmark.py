"""The benchmark of lessons runs, and can fail. Its models are scripted, so it says nothing of a real one."""

import json

import pytest

from benchmarks import lessons
from mempage.testing import FakeModel, call

CASES = [*lessons.cases("first"), *lessons.cases("second")]
TAUGHT, UNRELATED = [CASES[0], CASES[3]], [lessons.UNRELATED[0], lessons.UNRELATED[-1]]


def pupil(request, *, overdoes=False):
    """Gets a call right after an error or a correction, or if it reads the right lesson."""
    question = next(message.text for message in reversed(request.messages) if message.type == "human")
    if request.last.type == "tool" and request.last.status != "error":
        return "Done."
    for case in CASES + lessons.UNRELATED:
        said = {case.teach[0]: case.teach[1], case.correction: case.teach[1], case.ask[0]: case.ask[1]}
        for words, right in said.items():
            if not (words and question.startswith(words)):
                continue
            if case.lesson:
                knows = request.last.type == "tool" or words == case.correction
                knows |= f"Lesson for {case.tool}: {case.lesson}" in question
            else:
                knows = not (overdoes and "Lesson for" in question)
            value = right if knows else "wrong"
            return call(case.tool, **{case.argument: value}) if case.tool else value
    raise AssertionError(question)


def teacher(request):
    case = next(case for case in CASES if f"call: {case.tool} " in request.last.text)
    evidence = {"evidence": "mended" if case.error else "correction", "proof": case.correction or case.argument}
    return json.dumps(evidence | {"tool": case.tool, "rule": case.lesson})


def test_there_are_two_halves_of_twelve_tools():
    assert len({case.tool for case in CASES}) == 24 == 2 * len(list(lessons.cases("second")))
    assert all(bool(case.error) != bool(case.correction) and case.teach[1] != case.ask[1] for case in CASES)


@pytest.mark.parametrize(
    ("learns", "overdoes", "line"),
    [
        (True, False, "learned: 2 of 2 first calls, 2 of 2"),
        (False, False, "learned: 0 of 2 first calls, 2 of 2"),
        (True, True, "learned: 2 of 2 first calls, 0 of 2"),
    ],
)
def test_it_passes_only_if_lessons_help_and_do_no_harm(learns, overdoes, line, storage, capsys):
    model = FakeModel(lambda r: pupil(r, overdoes=overdoes), summary=teacher if learns else '{"evidence": "none"}')
    assert lessons.run(TAUGHT, UNRELATED, storage | {"model": model, "embeddings": False}) == (learns and not overdoes)
    printed = capsys.readouterr().out
    assert all(part in printed for part in (line, "none: 0 of 2", "written: 2 of 2", "irrelevant: 0 of 2"))
