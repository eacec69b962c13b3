"""Folds the oldest messages into the recursive summary."""

from mempage.events import Compaction
from mempage.flow import Flow
from mempage.nodes.run import Run
from mempage.nodes.state import Update
from mempage.paging.summarising import summarise


def compact(run: Run) -> Flow[Update]:
    summary = yield from summarise(run.pager, run.view(), run.setup.summariser or run.model, run.config)
    if summary.entry:
        run.record([summary.entry])
        run.emit(Compaction(evicted=summary.evicted, summary=summary.entry["text"]))
    return run.then("compile_context", summariser_failed=not summary.complete)
