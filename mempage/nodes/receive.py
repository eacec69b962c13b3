"""Takes in what is new, and starts a turn."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage, RemoveMessage
from langgraph.graph import END
from langgraph.types import Overwrite

from mempage.context.render import NO_RESULT
from mempage.entries import Entry, is_spoken
from mempage.entries.convert import link_results, public_message, role_of
from mempage.errors import InputError
from mempage.nodes.run import NOT_YOURS, RESUMED, Run
from mempage.nodes.state import Update, fingerprint
from mempage.paging.intake import Intake, take_in
from mempage.stores.core import Blocks
from mempage.stores.recall.log import Window
from mempage.stores.recall.threads import Threads
from mempage.tools.outcome import receipt_key

TAIL_MESSAGES = 40
_TAIL_CHARS = 200_000
_PERSONA_AUTHOR = "settings"


def receive(run: Run) -> Update:
    try:
        if run.trespassing:
            raise InputError(NOT_YOURS)
        return _receive(run)
    except InputError as error:
        if "owner" not in run.state and not run.state["messages"]:
            raise
        # LangGraph has merged the input already. Raising here would leave it for the next run to take.
        tail = [public_message(row.entry) for row in run.log.last_spoken(TAIL_MESSAGES)] if run.head else []
        return {"messages": Overwrite(tail), "turn": {"next": "compile_context", "refusal": str(error)}}


def _receive(run: Run) -> Update:
    messages, (count, _) = run.state["messages"], run.turn.get("heard", (0, 0))
    settled = count if fingerprint(messages[:count]) == run.turn.get("heard") else 0
    erased = False
    if run.head and not run.log.has(run.head):
        # Either the memory was erased, or these checkpoints were copied here and their tail is all we have.
        erased = Threads(run.store).was_erased(run.log.thread.thread_id)
        run.head, settled = None, count if erased else 0
    elif not run.head:
        _adopt(run)
    run.log.checkout(run.head)
    _prepare_blocks(run)
    window = run.pager.window(run.head)
    mid_turn = run.turn.get("next") == "receive"
    intake = take_in(run.log, window, messages[settled:], run.now(), whole=not settled, ask_again=not mid_turn)
    if mid_turn and run.head and not (intake.new or intake.rewritten):
        # As after a redaction during a pause: the turn itself goes on.
        return run.then("compile_context", heard=fingerprint(messages))
    link_results(intake.new)
    if run.setup.consolidating:
        for entry in intake.new:
            entry["notice"] = "transcript"
    run.head, run.journal, run.turn = intake.head, [], {}
    run.record([*(intake.rewritten or _missing_results(run, window)), *intake.new])
    run.log.checkout(run.head)

    kept = _tail([] if erased else messages[:settled], messages[settled:], intake)
    window = run.pager.window(run.head)
    spoken = next((row.entry for row in reversed(window.rows) if is_spoken(row.entry)), None)
    waiting = spoken is not None and spoken["role"] == "user"
    if waiting or any(entry["role"] == "event" for entry in intake.new[-1:]):
        recalled = run.pager.prefetch(run.head)
        update = run.then("compile_context", steps=0, waiting=waiting, heard=fingerprint(kept))
        if recalled:
            update["turn"]["recalled"] = recalled
    else:
        update = run.then(END, steps=0, heard=fingerprint(kept), stop_reason="reply")
    staying = {message.id for message in kept}
    if gone := [RemoveMessage(id=str(message.id)) for message in messages if message.id not in staying]:
        update["messages"] = gone
    if "owner" not in run.state:
        update["owner"] = {"agent_id": run.agent_id, "thread": run.log.thread.name}
    return update | {"journal": run.journal}


def _adopt(run: Run) -> None:
    """A run with no head goes on where recall has the thread, unless it is a fork of its first turn.

    That gives lasting threads to a graph with no checkpointer, and to a subgraph, which starts empty.
    """
    thread = run.log.thread
    resumed = str(run.config.get("configurable", {}).get(RESUMED)) == thread.thread_id
    if resumed or run.config.get("metadata", {}).get("langgraph_step") != 1:
        run.head = thread.origin
    elif not thread.ours:
        run.head = thread.head
        Threads(run.store).set_origin(thread)


def _prepare_blocks(run: Run) -> None:
    blocks, persona = Blocks(run.store), run.context.persona
    blocks.ensure(run.setup.first_blocks, run.log.thread.agent)
    if persona and persona != blocks.last_value_by("agent", _PERSONA_AUTHOR):
        blocks.edit(
            "agent",
            lambda block: block.model_copy(update={"value": persona, "limit": max(block.limit, len(persona))}),
            author=_PERSONA_AUTHOR,
        )


def _missing_results(run: Run, window: Window) -> list[Entry]:
    """For the calls of a turn that was cancelled, killed or left waiting for an approval."""
    if not window.rows or "calls" not in (step := window.rows[-1].entry) or "tokens" not in step:
        return []
    return [
        Entry(
            id="",
            role="tool",
            text=run.store.receipt(receipt_key(step["id"], index)) or NO_RESULT,
            time=run.now(),
            call_id=call["id"],
        )
        for index, call in enumerate(step["calls"])
        if "sent" not in call
    ]


def _tail(settled: Sequence[BaseMessage], incoming: Sequence[BaseMessage], intake: Intake) -> list[BaseMessage]:
    """The public conversation, in order, without repeats and within bounds."""
    new = {entry["id"] for entry in intake.new if is_spoken(entry)}
    kept, position = list(settled), 0
    for message in incoming:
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
