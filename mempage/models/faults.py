"""Reads a provider's error: is it an overflow, is it worth retrying, and what do we tell the user?"""

import re
import time
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from langchain_core import exceptions as langchain

from mempage.errors import AuthenticationError, ContextWindowError, ProviderError, RateLimitError, UnavailableError

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum context length|prompt is too long"
    r"|exceeds? the (?:available |model's )?context|exceed context limit|input token count .{0,20}exceeds"
    r"|range of input length|maximum model length",
    re.IGNORECASE,
)
_FILTER = re.compile(
    r"content[ _](?:filter|policy|management|exists risk)|usage polic|inappropriate content", re.IGNORECASE
)
# llama.cpp, when a call that it began to stream is cut off or turns out malformed, and in builds that stream no calls.
_STREAM_ONLY = re.compile(r"Invalid diff|Cannot use tools with stream")
_LIMIT = re.compile(
    r"(?:maximum (?:context|model) length (?:is|of)|n_ctx\W+|tokens > |context size \(|\d > |tokens allowed \("
    r"|length should be \[1,)\s*(\d{3,})"
)
_USED = re.compile(
    r"(?:n_prompt_tokens\W+|resulted in |too long: |request has |token count \()(\d{3,})|(\d{3,}) in (?:the|your) "
)


class Overflow(ContextWindowError):
    """The request was too long. The graph compacts and tries again."""

    def __init__(self, message: str, limit: int | None = None, used: int | None = None) -> None:
        super().__init__(message)
        self.limit = limit
        self.used = used


class Refused(ProviderError):
    """The provider will not take this request, however often it is sent."""

    def __init__(self, message: str, *, by_filter: bool = False) -> None:
        super().__init__(message)
        self.by_filter = by_filter


class Fault(NamedTuple):
    error: ProviderError
    retries: int | None = 0
    """How many tries it is worth at most. None leaves that to the settings."""
    wait: float | None = None


def _status(error: Exception) -> int | None:
    holders = (error, getattr(error, "response", None))
    return next((code for h in holders if isinstance(code := getattr(h, "status_code", None), int)), None)


def _retry_after(error: Exception) -> float | None:
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    try:
        if millis := headers.get("retry-after-ms"):
            return max(0, float(millis) / 1000)
        if re.fullmatch(r"[\d.]+", after := headers.get("retry-after", "")):
            return float(after)
        return max(0, parsedate_to_datetime(after).timestamp() - time.time())
    except ValueError:
        return None


def needs_whole_answer(error: Exception) -> bool:
    """Whether the same request can work if it is not streamed."""
    return bool(_STREAM_ONLY.search(str(error)))


def detail_of(error: Exception) -> str:
    body = getattr(error, "body", None)
    message = body.get("message") if isinstance(body, dict) else None
    return str(message or error or type(error).__name__)


def classify(error: Exception, where: str, detail: str) -> Fault:
    """`detail` is the provider's own wording, with credentials removed."""
    status, raw = _status(error), f"{error} {getattr(error, 'body', '')}"
    kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
    if isinstance(error, langchain.ContextOverflowError) or (status != 429 and _OVERFLOW.search(raw)):
        limit, used = _LIMIT.search(raw), _USED.search(raw)
        return Fault(
            Overflow(
                f"The prompt is too long for {where}: {detail}",
                int(limit[1]) if limit else None,
                int(used[1] or used[2]) if used else None,
            )
        )
    if status in (401, 403) or isinstance(error, langchain.ModelAuthenticationError):
        return Fault(AuthenticationError(f"The key was refused by {where}. Check OPENAI_API_KEY. ({detail})"))
    if status == 429 or isinstance(error, langchain.ModelRateLimitError):
        limited = RateLimitError(f"Too many requests or no quota left for {where}: {detail}")
        return Fault(limited, 0 if "insufficient_quota" in raw else None, _retry_after(error))
    if "Timeout" in kinds:
        return Fault(
            UnavailableError(f"No answer in time from {where}. If it is just slow, allow a longer timeout."), 1
        )
    if status is None and re.search("Connect|Transport|IncompleteStream", kinds):
        return Fault(UnavailableError(f"Cannot reach {where}. Check that it runs at that address."), None)
    if (status or 0) >= 500 or status == 408 or getattr(error, "is_retryable", False):
        return Fault(UnavailableError(f"Server error from {where}: {detail}"), None, _retry_after(error))
    if status == 404:
        return Fault(ProviderError(f"Not found: {where}. Check the model's name and the base URL. ({detail})"))
    if "Event loop is closed" in raw:
        # A kept connection of an earlier `asyncio.run`.
        return Fault(UnavailableError(f"The connection to {where} was closed."), None, 0)
    failed = f"The request to {where} failed: {detail}"
    return Fault(Refused(failed, by_filter=bool(_FILTER.search(raw))) if status else ProviderError(failed))
