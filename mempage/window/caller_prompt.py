"""A caller's system messages. They are the app's instructions to the model, and no part of what was said."""

from collections.abc import Sequence
from itertools import groupby
from math import inf

from langchain_core.messages import BaseMessage

from mempage.entries import checked_text
from mempage.language import tokens
from mempage.language.markup import defuse
from mempage.settings import AgentSettings

NO_TURN = (
    "A system message holds instructions for a turn, and starts none. To wake the agent with an event, "
    "use Agent.notify, or pass system_events=True."
)
TOO_LONG = "The system message is too long."


def is_prompt(message: BaseMessage, settings: AgentSettings) -> bool:
    return not settings.system_events and getattr(message, "role", message.type) in ("system", "developer")


def standing_prompts(
    messages: Sequence[BaseMessage], settings: AgentSettings, window: int, room: float = inf
) -> list[BaseMessage]:
    """An app's state keeps the system messages of all its runs. Each text counts once.

    Past an eighth of the window, the oldest give way, but never those of the first run or of the last. An earlier
    one that is larger than all the `room` was refused, and must not fail every run after it.
    """
    runs = [list(run) for ours, run in groupby(messages, lambda message: is_prompt(message, settings)) if ours]
    by_text = {text_of(run): run for run in runs}
    distinct = [(size, run) for text, run in by_text.items() if (size := tokens.estimate(text)) <= room]
    while len(distinct) > 2 and sum(size for size, _ in distinct) > window // 8:
        del distinct[1]
    kept = {id(run) for _, run in distinct} | set(map(id, runs[-1:]))
    return [message for run in runs if id(run) in kept for message in run]


def text_of(prompts: Sequence[BaseMessage]) -> str:
    texts = (checked_text(message.text, "A system message").strip() for message in prompts)
    return defuse("\n\n".join(dict.fromkeys(filter(None, texts))))
