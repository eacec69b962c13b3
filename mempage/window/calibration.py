"""Learns from the provider how large its window is and how it counts."""

import logging
import math
import re
from collections.abc import Iterable

from langchain_core.messages import BaseMessage

from mempage.errors import ContextWindowError
from mempage.models.chat import ChatModel
from mempage.models.chat.faults import Overflow, Refused
from mempage.window.overhead import PromptOverhead
from mempage.window.view import View

log = logging.getLogger("mempage")

MAX_OVERFLOWS = 5
# Fewer reported tokens than this say more about the server's bookkeeping than about its window.
_SMALLEST_WINDOW = 1000
_AT_LEAST_A_TOKEN = re.compile(r"[A-Za-z0-9]+|[^\W_]{2,4}")


def _with_margin(ratio: float) -> float:
    """In steps of a tenth, because each change moves the cuts in long messages and so the cached prefix."""
    return max(1.0, math.ceil(ratio * 10.3) / 10)


def calibrated(scale: float, estimated: int, reported: int) -> float:
    """Rises at once and falls slowly. Never below 1: the next message may be denser than these were."""
    if (wanted := _with_margin(ratio := reported / estimated)) > scale:
        return wanted
    return max(wanted, round(scale - 0.1, 1)) if reported and ratio < scale - 0.2 else scale


def _shrink(model: ChatModel, window: int, overhead: PromptOverhead) -> bool:
    """Take on a smaller window, or the smallest that can work. Says whether `window` itself can."""
    before, model.window = model.window, min(model.window, window)
    fits = overhead.budget(model, 1.0).workable
    while not overhead.budget(model, 1.0).workable and model.window < before:
        model.window = min(before, model.window + 64)
    return fits


def after_overflow(
    error: Overflow, attempt: int, model: ChatModel, view: View, scale: float, overhead: PromptOverhead
) -> float:
    """Make the next request smaller than the refused one, and return the new scale."""
    before = overhead.budget(model, scale).eased()
    sent = view.prompt_tokens
    if error.limit and not _shrink(model, error.limit, overhead):
        raise ContextWindowError(
            f"{error} Its window of {error.limit} tokens cannot hold instructions and tools of about "
            f"{before.fixed}, a reply and the conversation. Give the model a larger window."
        )
    if error.used:
        scale = max(scale, _with_margin(error.used / sent))
    if not error.limit:
        _shrink(model, int((sent * scale + before.reply) * 0.7), overhead)
    elif (allowed := overhead.budget(model, scale).prompt) >= sent:
        scale = _with_margin(scale * allowed / sent * 1.15)
    after = overhead.budget(model, scale).eased()
    if attempt >= MAX_OVERFLOWS or after.prompt >= before.prompt:
        raise ContextWindowError(f"{error} Compacting did not help. Set context_window to the model's real window.")
    log.info("%s refused the prompt as too long; going on with %d tokens.", model.name, model.window)
    return after.scale


def try_smaller(
    error: Refused, attempt: int, model: ChatModel, view: View, scale: float, overhead: PromptOverhead
) -> bool:
    """Not every wording of an overflow is known. So guess once that this is one, if no prompt so large has worked."""
    before, sent = model.window, view.prompt_tokens
    if model.window_before_guess:
        model.window, model.window_before_guess = model.window_before_guess, None
    elif error.status in (400, 413) and sent > model.largest_taken and attempt < MAX_OVERFLOWS:
        wanted = int(sent * scale * 0.7)
        _shrink(model, wanted + model.reply_tokens(wanted), overhead)
        if overhead.budget(model, scale).eased().prompt < sent:
            model.window_before_guess = before
            return True
        model.window = before
    return False


def after_answer(model: ChatModel, view: View) -> None:
    model.largest_taken = max(model.largest_taken, view.prompt_tokens)
    if model.window_before_guess:
        model.window_before_guess = None
        log.warning(
            "%s refused a prompt and took a shorter one. Going on with a window of %d; set context_window to its own.",
            *(model.name, model.window),
        )


def _fewest_tokens(texts: Iterable[str]) -> int:
    """No tokenizer needs fewer. The estimate may be far too high, as for a small image or a row of dashes."""
    return sum(len(_AT_LEAST_A_TOKEN.findall(text)) for text in texts)


def _is_too_few(view: View, reported: int, estimated: int) -> bool:
    """A count that looks like a window's size needs less of a margin than any other."""
    of_estimate, of_fewest = (1.0, 1.0) if reported % 1024 == 0 else (0.6, 0.9)
    if reported >= estimated * of_estimate:
        return False
    return reported < _fewest_tokens(message.text for message in view.messages()) * of_fewest


def _has_stalled(view: View, reported: int) -> bool:
    """The prompt has grown by a good deal since an earlier step, and the reported count has not."""
    now = view.prompt_tokens + view.credit
    growth = max(400, now // 6)
    since = view.window.summary.position if view.window.summary else 0
    for at, group in enumerate(view.groups):
        estimated, then, *_ = group.first.entry.get("tokens", (0, 0, 0))
        # A window's size is a round number, and chance hardly gives the same one twice.
        if reported == then and reported % 1024 == 0 and now > estimated:
            return True
        if reported <= then * 1.02 and now - estimated > growth and group.first.position > since:
            return _fewest_tokens(m.text for later in view.groups[at:] for m in later.messages) > growth // 2
    return False


def check_read_whole(model: ChatModel, view: View, answer: BaseMessage) -> None:
    """Some servers drop the start of a long prompt and say nothing, but report what they read. That is an overflow."""
    usage = getattr(answer, "usage_metadata", None)
    if not usage or (reported := usage["input_tokens"]) < _SMALLEST_WINDOW:
        return
    estimated = view.prompt_tokens + view.credit
    if _is_too_few(view, reported, estimated) or _has_stalled(view, reported):
        cut = (
            f"{model.name} read only {reported} of about {estimated} prompt tokens: its server truncates silently. "
            "Raise the server's context length (Ollama: OLLAMA_CONTEXT_LENGTH) or set context_window."
        )
        log.warning("%s Its answer is dropped.", cut)
        raise Overflow(cut, limit=2 ** math.ceil(math.log2(reported)))
