"""A scripted learning model. Give it to an agent as `learning_model`."""

import json
import re

from mempage.testing import FakeModel

_MESSAGE = re.compile(r'<message number="(\d+)" speaker="(.*?)".*?>(.*?)</message>', re.DOTALL)
_NUMBERED = re.compile(r"^(\d+)\. (.*)", re.MULTILINE)
_LISTED = re.compile(r"^- (.*)", re.MULTILINE)
_STEPS = {"<": "extract", "KNOWN": "pair", "OLD": "compare", "TEXTS": "screen", "SENTENCE": "split"}


def fact(text, topic="other", **fields):
    """One fact as the model gives it. `fields` are those of the schema, such as kind, subject, when or until."""
    return {"fact": text, "topic": topic, "kind": "state", "core": True} | fields


def step_of(request):
    return next(step for start, step in _STEPS.items() if request.last.text.startswith(start))


def asked(model, step):
    """The requests of one step: "extract", "pair", "compare", "screen" or "split"."""
    return [request.last.text for request in model.summary_requests if step_of(request) == step]


def tutor(facts=(), ends=(), same=(), forbids=(), **steps):
    """A model that answers rightly.

    `facts` has, by words of a message, what they tell: a text, a `fact(...)` or a list of those. The words are the
    quote. `ends` and `same` have pairs of words, from an old and a new fact. A text with one of the words in `forbids`
    breaks the app's rules. `steps` answer in its place: extract=, pair=, compare= or screen= is a dict, a text, an
    exception, or a function of the request's text that returns one of these, or None for the right answer.
    """

    def verdict(old, new):
        if any(one in old and other in new for one, other in ends):
            return "outdated"
        return "same" if any((a in old and b in new) or (a in new and b in old) for a, b in same) else "both true"

    def touches(one, two):
        return {verdict(one, two), verdict(two, one)} != {"both true"}

    def with_known(told, text):
        """A test that scripts the pairs gets a model that leaves them out here."""
        if not text.startswith("<known>") or "pair" in steps:
            return told
        known = _LISTED.findall(text.partition("</known>")[0])
        return told | {"known": [other for other in known if touches(told["fact"], other)]}

    def extract(text):
        return {
            "facts": [
                {"message": int(number), "quote": words, "basis": "stated", "subject": speaker}
                | with_known(fact(one) if isinstance(one, str) else one, text)
                for number, speaker, said in _MESSAGE.findall(text)
                for words, told in dict(facts).items()
                if words in said
                for one in (told if isinstance(told, list) else [told])
            ]
        }

    def pair(text):
        return {
            "pairs": [
                {"new": one, "other": two}
                for one in _LISTED.findall(text.partition("\nNEW\n")[2])
                for two in _LISTED.findall(text)
                if touches(one, two)
            ]
        }

    def compare(text):
        return {"verdict": verdict(*text.split("\n")[:2])}

    def screen(text):
        texts = _NUMBERED.findall(text)
        return {"texts": [{"number": int(n), "of_those_kinds": any(w in one for w in forbids)} for n, one in texts]}

    rightly = {"extract": extract, "pair": pair, "compare": compare, "screen": screen, "split": lambda _: {"parts": []}}

    def answer(request):
        step, text = step_of(request), request.last.text
        given = steps[step](text) if callable(steps.get(step)) else steps.get(step)
        given = rightly[step](text) if given is None else given
        return json.dumps(given, ensure_ascii=False) if isinstance(given, dict) else given

    return FakeModel(summary=answer)


def said(text, day="2026-03-11", role="user", **more):
    """A message for `recall.add`. The default day is a Wednesday."""
    return {"role": role, "content": text, "time": day} | more


def standing(agent):
    return sorted(passage.text for passage in agent.memory.archival.search("", limit=200))
