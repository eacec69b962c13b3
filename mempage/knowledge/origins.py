"""Which of a few known texts another one was made from.

Where a text came from is recorded when it is written: the turn, the piece of a transcript, or the block that was
condensed. These functions only narrow that down. Where words give no hint, every candidate counts as its origin.
"""

from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from typing import TypeVar

from mempage.language.terms import terms
from mempage.language.vocabulary import content_of, is_pair

Key = TypeVar("Key")

_ANY_USER = content_of("user 用户")


def words_in(text: str) -> set[str]:
    return content_of(text) - _ANY_USER


def has_phrase(text: str, phrase: str) -> bool:
    """Whether its words stand there in a row, whatever their case, endings and punctuation."""
    # Unspaced scripts give each character and each pair, of which the characters will do.
    inner, outer = (" ".join(term for term in terms(side) if not is_pair(term)) for side in (phrase, text))
    return bool(inner) and f" {inner} " in f" {outer} "


def origins_of(text: str, candidates: Mapping[Key, str]) -> list[Key]:
    """The few candidates that account for its words or, if most of those are its own, all. The first wins a tie."""
    words = words_in(text)
    left, shared = set(words), {key: words & words_in(candidate) for key, candidate in candidates.items()}
    chosen: list[Key] = []
    # Beside a better source, one word in common is chance.
    while shared and len(shared[best := max(shared, key=lambda key: len(shared[key] & left))] & left) > bool(chosen):
        chosen.append(best)
        left -= shared.pop(best)
    return chosen if chosen and len(left) * 2 <= len(words) else list(candidates)


def closest(text: str, candidates: Sequence[str]) -> str | None:
    """The one with most words in common, if any has one. Of equals, the shortest."""
    words = words_in(text)
    best = max(candidates, key=lambda candidate: (len(words & words_in(candidate)), -len(candidate)), default=None)
    return best if best and words & words_in(best) else None


def restates(text: str, part: str, whole: str) -> bool:
    """Whether a text that was made from `whole` stands for this part of it, rather than for the rest."""
    words, own = words_in(text), words_in(part)
    others = (words & words_in(whole) or words) - own
    return len(words & own) > 2 * len(others)


def is_substitution(old: str, new: str) -> bool:
    """Whether the same sentence now has another value in one place."""
    before, after = terms(old), terms(new)
    changes = [step for step in SequenceMatcher(None, before, after).get_opcodes() if step[0] != "equal"]
    replaced = sum(end - start for _, start, end, *_ in changes)
    is_lost = bool(words_in(old) - words_in(new))
    return is_lost and {step[0] for step in changes} == {"replace"} and replaced * 2 <= len(before)
