"""`build_graph`."""

from typing import Any, Unpack

from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer

from mempage.graph.consolidation import Consolidator, afterwork_for
from mempage.graph.wiring import wire
from mempage.paging.spec import chat_spec
from mempage.settings import AgentOptions, AgentSettings
from mempage.stores.checkpoints.saver import Saver
from mempage.stores.lease import Lease


def build_graph(
    *, checkpointer: Checkpointer = None, **options: Unpack[AgentOptions]
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """The agent as a bare LangGraph graph. It takes `Agent`'s options.

    A run names its agent with `context={"agent_id": ...}`. Leave `checkpointer` out for Studio.
    """
    given: dict[str, Any] = dict(options)
    if isinstance(checkpointer, Saver) and not (given.get("data_dir") or given.get("database_url")):
        # `memory.checkpointer` brings the place of that memory with it.
        given |= checkpointer.place
    settings = AgentSettings.resolve(given)
    lease = Lease(settings)
    lease.finish_erasures("default")
    afterwork = afterwork_for(settings, lease, Consolidator(settings, lease))
    return wire(chat_spec(settings, lease, afterwork.after_turn), checkpointer)
