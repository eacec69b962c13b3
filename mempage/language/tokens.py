"""A token estimate that needs no vocabulary and errs on the high side."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

MESSAGE_OVERHEAD = 6
CALL_OVERHEAD = 14
IMAGE_TOKENS = 1600

# No token covers more than this on average, so longer text can be cut without being read.
_MAX_CHARS_PER_TOKEN = 5
_MAX_CACHED_CHARS = 20_000

# Hashes, UUIDs and base64 split into pieces of one or two characters.
_DENSE = re.compile(r"\b(?=[A-Za-z]{0,64}(?:\d|[a-z][A-Z]{2}))[A-Za-z\d]+", re.ASCII)
_LONG_WORD = re.compile(r"[A-Za-z]{14,}")
# Every vocabulary has single tokens for the likes of `":` and `"}},`.
_JSON_MARKS = re.compile(rb'["{}\[\]:,]{2,4}')
_LETTERS = bytes(range(65, 91)) + bytes(range(97, 123))
_NOT_ASCII = bytes(range(128, 256))
# Lead bytes of UTF-8, and what a character of that length costs.
_WIDE = (
    (bytes(range(0xC2, 0xE0)), 0.9),
    (bytes(range(0xE0, 0xF0)), 1.5),
    (bytes(range(0xF0, 0xF5)), 3.0),
)


def estimate(text: str) -> int:
    return _recent_estimate(text) if len(text) < _MAX_CACHED_CHARS else _estimate(text)


def _estimate(text: str) -> int:
    data = text.encode(errors="replace")
    cost = 0.0
    if not text.isascii():
        for leads, each in _WIDE:
            cost += each * (len(data) - len(data.translate(None, leads)))
        data = data.translate(None, _NOT_ASCII)
    rest = data.translate(None, _LETTERS)
    spaces = rest.count(b" ")
    # Digits, punctuation and line breaks are about a token each; letters and spaces a quarter.
    cost += len(rest) - spaces + 0.25 * (len(data) - len(rest) + spaces)
    cost -= 0.75 * sum(len(run) - 1 for run in _JSON_MARKS.findall(data))
    dense = "".join(_DENSE.findall(text))
    cost += 0.6 * sum(map(str.isalpha, dense)) + 0.1 * len(dense)
    cost += 0.35 * sum(map(len, _LONG_WORD.findall(text)))
    return math.ceil(cost)


# Fitting a message into its share measures the same text several times.
_recent_estimate = lru_cache(64)(_estimate)


def estimate_up_to(text: str, limit: int) -> int:
    """The estimate, or any number over `limit` if the text is surely longer than that."""
    return limit + 1 if len(text) > limit * _MAX_CHARS_PER_TOKEN else estimate(text)


def credit(counts: Iterable[list[int] | None], limit: int) -> int:
    """By how much the last request's estimate was too high, if all of it fits in `limit`.

    `counts` are the entries' "tokens", newest first. The result is an amount and not a ratio, because what has been
    added since may be denser than what was counted. A tenth of `limit` is held back, for text that is denser than
    even the estimate allows, and for a change of model.
    """
    estimated, reported, *_ = next((count for count in counts if count and count[0]), (0, 0))
    # Far fewer mean that the server has dropped part of the prompt, or leaves what it had cached out of its count.
    return max(0, estimated - reported - limit // 10) if estimated / 2 < reported <= limit else 0


def media_tokens(block: dict[str, Any]) -> int:
    if "image" in str(block.get("type")):
        return IMAGE_TOKENS
    return max(IMAGE_TOKENS, len(str(block)) // 4)


def head(text: str, limit: int) -> str:
    """A long start of `text` that fits in `limit` tokens."""
    text = text[: max(limit, 0) * _MAX_CHARS_PER_TOKEN]
    while (cost := estimate(text)) > limit and text:
        text = text[: min(len(text) - 1, len(text) * limit // cost)]
    return text


def tail(text: str, limit: int) -> str:
    text = text[len(text) - min(len(text), max(limit, 0) * _MAX_CHARS_PER_TOKEN) :]
    while (cost := estimate(text)) > limit and text:
        text = text[max(1, len(text) - len(text) * limit // cost) :]
    return text


def pages(text: str, limit: int) -> Iterator[str]:
    """Pieces of at most `limit` tokens that join to give `text`."""
    offset = 0
    while offset < len(text):
        page = head(text[offset : offset + limit * _MAX_CHARS_PER_TOKEN], limit) or text[offset]
        yield page
        offset += len(page)


def fair_share(costs: list[int], total: int) -> int:
    """The highest cap per item that keeps the sum within `total`: small items stay whole."""
    for index, cost in enumerate(sorted(costs)):
        share = total // (len(costs) - index)
        if cost > share:
            return share
        total -= cost
    return max(costs, default=0)
