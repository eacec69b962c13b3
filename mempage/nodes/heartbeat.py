"""The heartbeat: after its calls have run, the model gets another step unless there is a reason to stop."""

from collections.abc import Collection, Sequence

from mempage.entries import HEARTBEAT, Call
from mempage.events import StopReason
from mempage.tools.outcome import Outcome
from mempage.tools.rules import Ruling


def stop_reason(
    calls: Sequence[Call],
    outcomes: Collection[Outcome],
    ruling: Ruling,
    *,
    user_waits: bool,
    replied: bool,
    steps_left: int,
) -> StopReason | None:
    unread = [outcome for outcome in outcomes if outcome.must_read]
    if unread and all(outcome.answer is not None for outcome in unread):
        return "reply"
    requested = any(call["args"].get(HEARTBEAT) in (True, "true", "True") for call in calls)
    if not ruling.ends and (requested or user_waits or ruling.insists or unread):
        return None if steps_left > 0 else "max_steps"
    return "reply" if replied else "silent"
