"""Builds the prompt, and decides whether the window has to be compacted first."""

from mempage.nodes.run import Run
from mempage.nodes.state import Update
from mempage.runtime.flow import Flow


def compile_context(run: Run) -> Flow[Update]:
    if not run.is_up_to_date:
        return run.then("receive")
    yield from run.conversation.read_first(run.config)
    view = run.conversation.view()
    if view.must_compact and not run.turn.get("summariser_failed"):
        return run.then("compact")
    return run.then("call_model", run.conversation.warned(view))
