"""Turns a fact about the user into the words that one would say to them, since a small model copies what it reads."""

import re

_IRREGULAR = {"is": "are", "was": "were", "has": "have", "does": "do", "goes": "go"}
_VERB = re.compile(r"^The user ((?:[a-z]+ly |always |never |now |no longer |often |also |still )?)([a-z]+?)(n't)?\b")
_NEXT_VERB = re.compile(r"\b(and|but) (is|was|has|does)\b")
_QUOTE = re.compile(r' \("|（原话')


def _after_you(verb: str) -> str:
    if verb in _IRREGULAR or not verb.endswith("s"):
        return _IRREGULAR.get(verb, verb)
    if verb.endswith("ies") and len(verb) > 4:
        return verb[:-3] + "y"
    return verb[:-2] if verb.endswith(("sses", "shes", "ches", "xes")) else verb.removesuffix("s")


def addressed(fact: str) -> str:
    end = found.start() if (found := _QUOTE.search(fact)) else len(fact)
    own, quote = fact[:end], fact[end:]
    own, verbs = _VERB.subn(lambda found: f"You {found[1]}{_after_you(found[2])}{found[3] or ''}", own)
    if verbs:
        own = _NEXT_VERB.sub(lambda found: f"{found[1]} {_IRREGULAR[found[2]]}", own).replace(" their ", " your ")
    return own.replace("The user's", "Your").replace("the user's", "your").replace("用户", "你") + quote
