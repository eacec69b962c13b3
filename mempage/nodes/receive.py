"""Takes in what is new, and starts a turn."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage, RemoveMessage
from langgraph.graph import END
from langgraph.types import Overwrite

from mempage.entries import is_model_step, is_spoken, newest_turn
from mempage.entries.convert import public_message, role_of
from mempage.errors import ConfigError, InputError
from mempage.nodes.run import FORK_AT, RESUMED, Run, spec_of_turn
from mempage.nodes.state import Update
from mempage.stores.core import SETTINGS_AUTHOR
from mempage.tools.reminders import hint_for
from mempage.window.caller_prompt import NO_TURN, TOO_LONG, is_prompt, standing_prompts, text_of
from mempage.window.intake import Intake, fingerprint

TAIL_MESSAGES = 40
_TAKE_OVER = "The conversation has been handed to you. Answer the user's last message."
_TAIL_CHARS = 200_000


def receive(run: Run) -> Update:
    try:
        if run.refusal:
            raise InputError(run.refusal)
        return _receive(run)
    except InputError as error:
        if "owner" not in run.state and not run.state["messages"]:
            raise
        # LangGraph has merged the input already. Raising here would leave it for the next run to take.
        tail = [public_message(row.entry) for row in run.conversation.log.last_spoken(TAIL_MESSAGES)]
        return {
            "messages": Overwrite(tail if run.conversation.head else []),
            "turn": {"next": "refuse", "refusal": str(error)},
        }


def _receive(run: Run) -> Update:
    mid_turn, given = run.turn.get("next") == "receive", run.state["messages"]
    messages = [message for message in given if not is_prompt(message, run.spec.settings)]
    has_prompt = len(messages) < len(given)
    caller_prompt = _take_prompt(run) if has_prompt else run.state.get("caller_prompt", "") if mid_turn else ""
    conversation = run.conversation
    if not conversation.head:
        _adopt(run)
    _prepare_blocks(run)
    _retry_event(run)
    if not mid_turn:
        _fork(run)
    intake = conversation.read(messages, run.turn.get("heard"), ask_again=not mid_turn)
    if mid_turn and conversation.head and not (intake.new or intake.rewritten or has_prompt):
        # As after a redaction during a pause: the turn itself goes on.
        return run.then("compile_context", heard=fingerprint(messages))
    for entry in () if run.spec.speaks else intake.new:
        entry["notice"] = "transcript"
    kept = _tail(messages, intake)
    conversation.take_in(intake)
    run.turn = {"steps": 0}
    spoken = next((row.entry for row in reversed(conversation.window().rows) if is_spoken(row.entry)), None)
    waiting = spoken is not None and spoken["role"] == "user"
    if not waiting and _takes_over(run):
        waiting = True
        conversation.notice("nudge", _TAKE_OVER)
    if run.spec.response_format:
        run.turn["format"] = run.spec.response_format.stored
    if waiting or any(entry["role"] == "event" for entry in intake.new[-1:]):
        conversation.begin_turn()
        _hint(run)
        update = run.then("compile_context", waiting=waiting, heard=fingerprint(kept), recalled=conversation.recalled)
    elif has_prompt and not intake.new and is_prompt(given[-1], run.spec.settings):
        raise InputError(NO_TURN)
    else:
        update = run.then(END, heard=fingerprint(kept), stop_reason="reply")
    staying = {message.id for message in kept}
    if gone := [RemoveMessage(id=str(message.id)) for message in given if message.id not in staying]:
        update["messages"] = gone
    if "owner" not in run.state:
        update["owner"] = {"agent_id": run.agent_id, "thread": run.conversation.log.thread.name}
    if caller_prompt != run.state.get("caller_prompt", ""):
        update["caller_prompt"] = caller_prompt
    return update | {"journal": conversation.journal}


def _take_prompt(run: Run) -> str:
    text = text_of(standing_prompts(run.state["messages"], run.spec.settings, run.model.window))
    try:
        run.instruct(text)
    except ConfigError as error:
        raise InputError(f"{TOO_LONG} {error}") from None
    return text


def _takes_over(run: Run) -> bool:
    """As a node it answers the user although another node has spoken, or if the turn is handed back to it."""
    turn = [row.entry for row in newest_turn(run.conversation.window().rows)]
    if not (run.node_of_parent and turn and turn[0]["role"] == "user"):
        return False
    last = next(entry for entry in reversed(turn) if entry["role"] == "assistant" or entry.get("notice") == "handoff")
    return not is_model_step(last) or last.get("node", run.node_of_parent) != run.node_of_parent


def _adopt(run: Run) -> None:
    """A run with no head goes on where recall has the thread, unless it is a fork of its first turn.

    That gives lasting threads to a graph with no checkpointer, and to a subgraph, which starts empty.
    """
    thread = run.conversation.log.thread
    resumed = str(run.config.get("configurable", {}).get(RESUMED)) == thread.thread_id
    if resumed or run.config.get("metadata", {}).get("langgraph_step") != 1:
        run.conversation.head = thread.origin
    elif not thread.ours:
        run.conversation.head = thread.head
        run.conversation.store.threads.set_origin(thread)


def _fork(run: Run) -> None:
    """The graph of a tool inherits the config, and must not take it for its own."""
    fork = run.config["configurable"].get(FORK_AT)
    if fork and spec_of_turn(run.config):
        run.conversation.head = fork
        run.turn.pop("heard", None)


def _retry_event(run: Run) -> None:
    """An event that is sent again, after its turn failed before the first step, takes the place of its first copy."""
    said = [entry for entry in run.conversation.journal if "notice" not in entry and entry["role"] != "summary"]
    if said and said[-1]["role"] == "event" and [said[-1]["id"]] == [m.id for m in run.state["messages"][-1:]]:
        run.conversation.head = said[-1]["parent"] or None


def _hint(run: Run) -> None:
    conversation = run.conversation
    if "set_reminder" in run.spec.reminder_tools and run.spec.overhead.has_spare_room(conversation.model):
        asked = [entry["text"] for entry in conversation.journal[-1:] if entry["role"] == "user"]
        if hint := hint_for("".join(asked)):
            conversation.notice("hint", hint)


def _prepare_blocks(run: Run) -> None:
    blocks, persona = run.conversation.store.core, run.context.persona
    run.spec.initial_memory.give(run.conversation.store, run.conversation.log.thread.agent)
    if persona and persona != blocks.last_value_by("agent", SETTINGS_AUTHOR):
        blocks.edit(
            "agent",
            lambda block: block.model_copy(update={"value": persona, "limit": max(block.limit, len(persona))}),
            author=SETTINGS_AUTHOR,
        )


def _tail(messages: Sequence[BaseMessage], intake: Intake) -> list[BaseMessage]:
    """The public conversation, in order, without repeats and within bounds."""
    new = {entry["id"] for entry in intake.new if is_spoken(entry)}
    # With no head to go on from, what was heard before has been erased since.
    settled = messages[: intake.settled] if intake.head or intake.rewritten else []
    kept, position = list(settled), 0
    for message in messages[intake.settled :]:
        known = intake.known.get(str(message.id))
        in_order = known and not settled and known.position > position and role_of(message) != "event"
        if message.id in new or (in_order and known and is_spoken(known.entry)):
            kept.append(message)
            position = known.position if known else position
    if len(kept) > TAIL_MESSAGES:
        # In batches, because each trim is one more copy of the list for a checkpointer to store.
        kept = kept[-TAIL_MESSAGES * 3 // 4 :]
    sizes = [len(str(message.content)) for message in kept]
    while len(kept) > 1 and sum(sizes) > _TAIL_CHARS:
        del kept[0], sizes[0]
    return kept
