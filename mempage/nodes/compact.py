"""Folds the oldest messages into the recursive summary."""

from mempage.nodes.run import Run
from mempage.nodes.state import Update
from mempage.runtime.flow import Flow


def compact(run: Run) -> Flow[Update]:
    complete = yield from run.conversation.compact(run.spec.models.summariser, run.config)
    return run.then("compile_context", summariser_failed=not complete)
