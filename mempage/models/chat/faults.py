"""Reads a provider's error: what kind is it, is it worth retrying, and what do we tell the user?"""

import json
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, Literal, NamedTuple

from langchain_core import exceptions as langchain

from mempage.errors import AuthenticationError, ContextWindowError, ProviderError, RateLimitError, UnavailableError

Kind = Literal["overflow", "filter", "key", "rate", "passing", "missing", "refused", "other"]

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum (?:context|model|prompt) length|range of input length"
    r"|(?:prompt|input|token length) (?:is )?too long|exceeds? the (?:available |model's )?context"
    r"|exceed context limit|input token count .{0,20}exceeds|context length of only|n_keep"
    r"|(?:greater|longer) than the (?:model's )?context length|reduce the length of the messages"
    r"|exceeded model token limit|context window exceeds|prompt exceeds max|exceeds the maximum allowed length"
    r"|code\W+1261\b",
    re.IGNORECASE,
)
# One request is over the plan's tokens a minute. It comes as a rate limit, but waiting never helps.
_OVER_PLAN = re.compile(r"Request too large for .*Limit \d+, Requested \d+")
_LIMIT = re.compile(
    r"(?:maximum (?:context|model|prompt) length (?:is|of)|n_ctx\W+|tokens > |context size \(|\d > |tokens allowed \("
    r"|length should be \[1,|length of only|: Limit|token limit:|(?:context|allowed) length \()\s*(\d{3,})"
)
_USED = re.compile(
    r"(?:n_prompt_tokens\W+|resulted in |too long: |request (?:has|contains) |token count \(|keep the first |n_keep\W+"
    r"|[Ii]nput (?:length )?\()(\d{3,})|(\d{3,}) in (?:the|your) "
)
_USED_WITH_REPLY = re.compile(r"(?:, Requested|\(requested:) (\d{3,})")
_FILTER = re.compile(
    r"content[ _](?:filter|policy|management|exists risk)|usage polic|inappropriate content|data_?inspection_?failed"
    r"|unsafe or sensitive|不安全或敏感|code\W+1301\b|considered high risk|\bflagged|guardrail.{0,20}(?:block|interven)"
    r"|blocked by .{0,40}guardrail|request blocked",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"API[ _]key (?:not valid|invalid)|resolve authentication|locate credentials", re.IGNORECASE)
# Errors that are named and not numbered, as in a stream that began with status 200.
_STATUS_OF = {
    "overloaded_error": 529,
    "api_error": 500,
    "server_error": 500,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "throttlingexception": 429,
    "internalserverexception": 500,
    "modelstreamerrorexception": 500,
    "modeltimeoutexception": 408,
    "serviceunavailableexception": 503,
    "validationexception": 400,
}


class Overflow(ContextWindowError):
    """The request was too long. The graph compacts and tries again."""

    def __init__(self, message: str, limit: int | None = None, used: int | None = None) -> None:
        super().__init__(message)
        self.limit = limit
        self.used = used


class Refused(ProviderError):
    """The provider will not take this request, however often it is sent."""

    def __init__(self, message: str, *, by_filter: bool = False, status: int | None = None) -> None:
        super().__init__(message)
        self.by_filter = by_filter
        self.status = status


class Fault(NamedTuple):
    kind: Kind
    error: ProviderError
    retries: int | None = 0
    """How many tries it is worth at most. None leaves that to the settings."""
    wait: float | None = None
    in_answer: bool = False
    """It came after status 200 or as the model's own mistake, where no client library tries again."""


def _body(error: BaseException) -> dict[str, Any]:
    """The error as the provider sent it, wherever this client keeps that."""
    for holder in (getattr(error, "body", None), getattr(error, "response", None), *error.args[:1]):
        if isinstance(holder, str):
            with suppress(ValueError):
                holder = json.loads(holder)
        if isinstance(holder, dict):
            inner = holder.get("error") or holder.get("Error")
            return inner if isinstance(inner, dict) else holder
    return {}


def _http_status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")  # type: ignore[no-any-return]
    codes = (getattr(holder, "status_code", None) for holder in (error, response))
    found = next((code for code in codes if isinstance(code, int) and code > 0), None)
    return found or (_http_status(error.__cause__) if error.__cause__ else None)


def _status_within(error: Exception) -> int | None:
    body, quoted = _body(error), re.search(r"\(code: (\d{3})\)", str(error))
    codes = (body.get("code"), body.get("Code"), body.get("type"), getattr(error, "code", None), quoted and quoted[1])
    for code in map(str, codes):
        if status := int(code) if re.fullmatch(r"[45]\d\d", code) else _STATUS_OF.get(code.lower()):
            return status
    return None


def _retry_after(error: Exception) -> float | None:
    headers = getattr(getattr(error, "response", error), "headers", None) or {}
    try:
        if millis := headers.get("retry-after-ms"):
            return max(0, float(millis) / 1000)
        if re.fullmatch(r"[\d.]+", after := headers.get("retry-after", "")):
            return float(after)
        return max(0, parsedate_to_datetime(after).timestamp() - time.time())
    except ValueError:
        return None


def complaint_of(error: Exception) -> str:
    """All that the provider said, to be searched and never shown."""
    return f"{error} {getattr(error, 'body', '')}"


def detail_of(error: Exception) -> str:
    body = _body(error)
    # OpenRouter says "Provider returned error", and keeps the cause here.
    cause = metadata.get("raw", "") if isinstance(metadata := body.get("metadata"), dict) else ""
    return f"{body.get('message') or str(error) or type(error).__name__} {cause}"


def _overflow(message: str, raw: str, reply_cap: int) -> Overflow:
    limit, used, total = _LIMIT.search(raw), _USED.search(raw), _USED_WITH_REPLY.search(raw)
    size = int(used[1] or used[2]) if used else int(total[1]) - reply_cap if total else 0
    return Overflow(message, int(limit[1]) if limit else None, size if size > 0 else None)


def classify(error: Exception, where: str, detail: str, key: str = "the key", reply_cap: int = 0) -> Fault:
    """`detail` is the provider's own wording, with credentials removed. `reply_cap` is the request's `max_tokens`."""
    http, raw = _http_status(error), complaint_of(error)
    names = " ".join(kind.__name__ for kind in type(error).__mro__)
    in_answer = http == 200 or "EventStream" in names
    status = _status_within(error) if in_answer or not http else http
    # This one quotes the model's own text, in which any of the words below may stand.
    if "tool_use_failed" in raw:
        return Fault(
            "passing", ProviderError(f"{where} wrote a call that its server cannot read: {detail}"), 2, 0, True
        )
    overflows = isinstance(error, langchain.ContextOverflowError) or _OVERFLOW.search(raw)
    if _OVER_PLAN.search(raw) or (overflows and status != 429):
        return Fault("overflow", _overflow(f"The prompt is too long for {where}: {detail}", raw, reply_cap))
    if isinstance(error, langchain.ModelRefusalError) or (status in (None, 400, 403, 422, 451) and _FILTER.search(raw)):
        return Fault("filter", Refused(f"The content filter of {where} refused: {detail}", by_filter=True))
    if status in (401, 403) or isinstance(error, langchain.ModelAuthenticationError) or _BAD_KEY.search(raw):
        return Fault("key", AuthenticationError(f"The key was refused by {where}. Check {key}. ({detail})"))
    if status == 429 or isinstance(error, langchain.ModelRateLimitError):
        limited = RateLimitError(f"Too many requests or no quota left for {where}: {detail}")
        return Fault("rate", limited, 0 if "insufficient_quota" in raw else None, _retry_after(error), in_answer)
    if "Timeout" in names:
        slow = f"No answer in time from {where}. If it is just slow, allow a longer timeout."
        return Fault("passing", UnavailableError(slow), 1)
    if status is None and re.search("Connect|Transport|IncompleteStream", names):
        return Fault("passing", UnavailableError(f"Cannot reach {where}. Check that it runs at that address."), None)
    if (status or 0) >= 500 or status == 408 or getattr(error, "is_retryable", False):
        failing = UnavailableError(f"Server error from {where}: {detail}")
        return Fault("passing", failing, None, _retry_after(error), in_answer)
    if status in (404, 405):
        return Fault(
            "missing", ProviderError(f"Not found: {where}. Check the model's name and the base URL. ({detail})")
        )
    if "Event loop is closed" in raw:
        # A kept connection of an earlier `asyncio.run`.
        return Fault("passing", UnavailableError(f"The connection to {where} was closed."), None, 0, True)
    failed = f"The request to {where} failed: {detail}"
    return Fault("refused", Refused(failed, status=status)) if status else Fault("other", ProviderError(failed))
