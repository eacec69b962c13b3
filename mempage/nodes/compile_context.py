"""Builds the prompt, and decides whether the window has to be compacted first."""

from mempage.context.prompt import PRESSURE_WARNING
from mempage.errors import InputError, ProviderError
from mempage.nodes.run import Run
from mempage.nodes.state import Update
from mempage.paging.view import notice


def compile_context(run: Run) -> Update:
    if refusal := run.turn.get("refusal"):
        raise (ProviderError if run.turn.get("filtered") else InputError)(refusal)
    if not run.is_up_to_date:
        return run.then("receive")
    view = run.view()
    if view.must_compact and not run.turn.get("summariser_failed"):
        return run.then("compact")
    if view.must_warn:
        run.record([notice("pressure", PRESSURE_WARNING, run.now())])
        view = run.view()
    return run.hand_on(view, run.then("call_model", view))
