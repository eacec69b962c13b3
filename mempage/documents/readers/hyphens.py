"""Tells a word that was broken at the end of a line from one that has a hyphen anyway."""

import re
from functools import cache

from mempage.runtime.forks import cached_property

BREAK = "\ufffe"
"""Stands for a hyphen and the line end after it."""
_BROKEN = re.compile(rf"(?<![\w-])([\w-]{{0,60}}?)(\w{{1,40}})(?:{BREAK}|[-‐]\n(?=[a-zß-ÿ]))(\w+)(-?)")


@cache
def _english() -> frozenset[str]:
    from spellchecker import SpellChecker

    return frozenset(SpellChecker(language="en").word_frequency.words())


class Hyphens:
    """The document's own spelling decides and, where it is silent, an English word list."""

    def __init__(self, document: str) -> None:
        self._document = document

    @cached_property
    def _words(self) -> set[str]:
        return set(re.findall(r"\w+(?:-\w+)*", _BROKEN.sub(" ", self._document).lower()))

    def mended(self, text: str) -> str:
        return _BROKEN.sub(self._joined, text).replace(BREAK, "-")

    def _joined(self, found: re.Match[str]) -> str:
        before, left, right, after = found.groups()
        whole, halves = (left + right).lower(), (left.lower(), right.lower())
        if not whole.isalpha() or (right[0].isupper() and not left.isupper()) or (left.isupper() and right.islower()):
            hyphen = True
        elif whole in self._words or "-".join(halves) in self._words:
            hyphen = whole not in self._words
        elif right in ("und", "oder", "and", "or"):
            return f"{before}{left}- {right}{after}"
        else:
            hyphen = whole not in _english() and all(len(half) > 2 and half in _english() for half in halves)
            hyphen |= bool(before or after) and whole not in _english()
        return f"{before}{left}{'-' * hyphen}{right}{after}"
