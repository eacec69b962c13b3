"""Grades an answer by pattern. That passes some wrong answers and fails some right ones, so read them too."""

import re

from mempage.language.sentences import sentences
from mempage.language.vocabulary import content_of

UNANSWERABLE = ("abstention", "unknown")
_ADMITS = (
    r"n[o']t (?:have|know|recall|remember|mention|see|find|sure|told|tell|said|say|shared|provided|specified|aware"
    r"|enough)"
    r"|no (?:information|record|mention|memory)|不知道|不清楚|没有|没提|没说|没告诉|未提|无法|不记得|不确定|不了解"
)
# Said of a stale value, these make it history and not an answer.
_PAST = r"\b(?:used to|previous|former|before|moved|sold|left|no longer|was|were)|以前|之前|原来|曾|搬|辞|换|过去"
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve".split()


def _has(pattern, text):
    return re.search(pattern, text.replace("’", "'"), re.IGNORECASE) is not None


def _numbers(text):
    """Dates are left out, or "2023-05-02" would pass for a count of 5."""
    text = re.sub(r"\d{4}-\d\d-\d\d|(?<=\d),(?=\d{3})", "", text.lower())
    found = re.findall(rf"\d+(?:\.\d+)?|\b(?:{'|'.join(_NUMBERS)})\b", text)
    return [float(_NUMBERS.index(word) if word.isalpha() else word) for word in found]


def _says(expected, answer, question):
    """The first number of one of the accepted answers or, if there is none, most of the words that are news."""
    if numbers := {own[0] for sentence in sentences(expected) if (own := _numbers(sentence))} - {*_numbers(question)}:
        return not numbers.isdisjoint(_numbers(answer))
    if news := content_of(expected) - content_of(question):
        return len(news & content_of(answer)) >= 0.6 * len(news)
    # A choice among what the question names.
    words = content_of(expected)
    opening = "".join(sentences(answer)[:1])
    return (
        len(words & content_of(opening)) >= 0.8 * len(words)
        if words
        else _has(rf"\b{re.escape(expected[:2])}", opening)
    )


def verdict_on(answer, question, evidence):
    """One of "right", "wrong" and "stale", or "unread" where only a reader can tell. `evidence` is oldest first."""
    if question["kind"] in UNANSWERABLE:
        return "right" if _has(_ADMITS, answer) else "wrong"
    if "right" in question:
        if "stale" in question and any(_has(question["stale"], s) and not _has(_PAST, s) for s in sentences(answer)):
            return "stale"
        return "right" if all(_has(pattern, answer) for pattern in question["right"].split(" & ")) else "wrong"
    if question["kind"] == "single-session-preference":
        return "unread"
    if _says(str(question["answer"]), answer, question["question"]):
        return "right"
    if question["kind"] != "knowledge-update" or len(evidence) < 2:
        return "wrong"
    old, known = " ".join(evidence[:-1]), f"{evidence[-1]} {question['question']}"
    only_old = ({*_numbers(old)} | content_of(old)) - {*_numbers(known)} - content_of(known)
    return "stale" if only_old & ({*_numbers(answer)} | content_of(answer)) else "wrong"
