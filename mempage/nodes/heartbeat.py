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
    if any(outcome.final for outcome in outcomes):
        return "reply"
    requested = any(call["args"].get(HEARTBEAT) in (True, "true", "True") for call in calls)
    if not ruling.ends and (requested or user_waits or ruling.insists or any(o.must_read for o in outcomes)):
        return None if steps_left > 0 else "max_steps"
    return "reply" if replied else "silent"
