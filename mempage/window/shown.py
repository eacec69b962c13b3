"""Notes on a step what its prompt had. References are enough, and cannot bring back what is erased later."""

from mempage.entries import Shown
from mempage.stores.agent_store import AgentStore
from mempage.window.view import View


def shown_in(store: AgentStore, view: View) -> Shown:
    shown = Shown(core={label: block.version for label, block in view.blocks.items() if block.value})
    # A message's short id is its row, which an import changes.
    rows = {ref: int(ref[1:]) for ref in view.shown if ref[0] == "m" and ref[1:].isdecimal()}
    if rows:
        shown["messages"] = [list(message.name) for message in store.recall.by_row(rows.values())]
    if passages := [ref for ref in view.shown if ref not in rows]:
        shown["passages"] = passages
    if view.summary and view.window.summary:
        shown["summary"] = view.window.summary.position
    return shown
