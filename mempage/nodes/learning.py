"""Learns from the provider how large its window is and how it counts."""

import logging
import math
from collections.abc import Callable

from mempage.context.budget import Budget
from mempage.errors import ContextWindowError
from mempage.models.chat import ChatModel
from mempage.models.faults import Overflow
from mempage.nodes.paging import View

log = logging.getLogger("mempage")

MAX_OVERFLOWS = 5
# Fewer reported tokens than this say more about the server's bookkeeping than about its window.
_SMALLEST_WINDOW = 1000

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


def was_truncated(model: ChatModel, view: View, reported: int, budget_for: BudgetFor) -> bool:
    """Some servers drop the start of a long prompt and say nothing, but report what they read."""
    if reported < _SMALLEST_WINDOW:
        return False
    estimated = view.prompt_tokens
    counts = (row.entry["tokens"] for row in view.window.rows if "tokens" in row.entry)
    # The prompt has grown by a good deal since an earlier step, and the count has not.
    stalled = any(
        reported <= then * 1.02 and estimated - smaller > max(400, estimated // 6) for smaller, then, _ in counts
    )
    if not (stalled or reported < estimated * 0.3):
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
