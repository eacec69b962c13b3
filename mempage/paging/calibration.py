"""Learns from the provider how large its window is and how it counts."""

import logging
import math
import re
from collections.abc import Callable, Iterable

from mempage.context.budget import Budget
from mempage.errors import ContextWindowError
from mempage.models.chat import ChatModel
from mempage.models.faults import Overflow
from mempage.paging.view import View

log = logging.getLogger("mempage")

MAX_OVERFLOWS = 5
# Fewer reported tokens than this say more about the server's bookkeeping than about its window.
_SMALLEST_WINDOW = 1000
_AT_LEAST_A_TOKEN = re.compile(r"[A-Za-z0-9]+|[^\W_]{2,4}")

BudgetFor = Callable[[ChatModel, float], Budget]


def _with_margin(ratio: float) -> float:
    """In steps of a tenth, because each change moves the cuts in long messages and so the cached prefix."""
    return max(1.0, math.ceil(ratio * 10.3) / 10)


def calibrated(scale: float, estimated: int, reported: int) -> float:
    """Rises at once and falls slowly. Never below 1: the next message may be denser than these were."""
    wanted = _with_margin(reported / estimated)
    return wanted if wanted > scale else round(scale - 0.1, 1) if reported and wanted < scale - 0.15 else scale


def _shrink(model: ChatModel, window: int, budget_for: BudgetFor) -> bool:
    """Take on a smaller window, or the smallest that can work. Says whether `window` itself can."""
    before, model.window = model.window, min(model.window, window)
    fits = budget_for(model, 1.0).workable
    while not budget_for(model, 1.0).workable and model.window < before:
        model.window = min(before, model.window + 64)
    return fits


def after_overflow(
    error: Overflow, attempt: int, model: ChatModel, view: View, scale: float, budget_for: BudgetFor
) -> float:
    """Make the next request smaller than the refused one, and return the new scale."""
    before = budget_for(model, scale).eased()
    sent = view.prompt_tokens
    if error.limit and not _shrink(model, error.limit, budget_for):
        raise ContextWindowError(
            f"{error} Its window of {error.limit} tokens cannot hold instructions and tools of about "
            f"{before.fixed}, a reply and the conversation. Give the model a larger window."
        )
    if error.used:
        scale = max(scale, _with_margin(error.used / sent))
    if not error.limit:
        _shrink(model, int((sent * scale + before.reply) * 0.7), budget_for)
    elif (allowed := budget_for(model, scale).prompt) >= sent:
        scale = _with_margin(scale * allowed / sent * 1.15)
    after = budget_for(model, scale).eased()
    if attempt >= MAX_OVERFLOWS or after.prompt >= before.prompt:
        raise ContextWindowError(f"{error} Compacting did not help. Set context_window to the model's real window.")
    log.info("%s refused the prompt as too long; going on with %d tokens.", model.name, model.window)
    return after.scale


def _fewest_tokens(texts: Iterable[str]) -> int:
    """No tokenizer needs fewer. The estimate may be far too high, as for a small image or a row of dashes."""
    return sum(len(_AT_LEAST_A_TOKEN.findall(text)) for text in texts)


def _has_stalled(view: View, reported: int) -> bool:
    """The prompt has grown by a good deal since an earlier step, and the reported count has not."""
    growth = max(400, view.prompt_tokens // 6)
    since = view.window.summary.position if view.window.summary else 0
    for at, group in enumerate(view.groups):
        estimated, then, _ = group.first.entry.get("tokens", (0, 0, 0))
        if reported <= then * 1.02 and view.prompt_tokens - estimated > growth and group.first.position > since:
            return _fewest_tokens(m.text for later in view.groups[at:] for m in later.messages) > growth // 2
    return False


def was_truncated(model: ChatModel, view: View, reported: int, budget_for: BudgetFor) -> bool:
    """Some servers drop the start of a long prompt and say nothing, but report what they read."""
    if reported < _SMALLEST_WINDOW:
        return False
    estimated = view.prompt_tokens
    too_few = reported < estimated * 0.6 and reported < _fewest_tokens(m.text for m in view.messages()) * 0.9
    if not (too_few or _has_stalled(view, reported)):
        return False
    before = model.window
    _shrink(model, 2 ** math.ceil(math.log2(reported)), budget_for)
    if model.window < before:
        log.warning(
            "%s read only %d of about %d prompt tokens: its server truncates silently. Going on with a window of "
            "%d. Raise the server's context length (Ollama: OLLAMA_CONTEXT_LENGTH) or set context_window.",
            *(model.name, reported, estimated, model.window),
        )
    return True
