"""`build_graph`."""

from typing import Any, Unpack

from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer

from mempage.graph.consolidation import Consolidator
from mempage.graph.wiring import wire
from mempage.paging.spec import Setup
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
    setup = Setup(settings, Lease(settings))
    setup.lease.finish_erasures("default")
    setup.after_turn = Consolidator(settings, setup.lease).after_turn
    return wire(setup, checkpointer)
