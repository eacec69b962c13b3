"""Folds the oldest messages into the recursive summary."""

from mempage.flow import Flow
from mempage.nodes.run import Run
from mempage.nodes.state import Update


def compact(run: Run) -> Flow[Update]:
    complete = yield from run.conversation.compact(run.spec.models.summariser, run.config)
    return run.then("compile_context", summariser_failed=not complete)
