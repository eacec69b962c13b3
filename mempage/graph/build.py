"""`build_graph`."""

from dataclasses import replace
from typing import Any, Unpack, get_type_hints

from langgraph.graph import MessagesState
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer

from mempage.errors import ConfigError
from mempage.graph.consolidation import Consolidator, after_turn_for
from mempage.graph.wiring import wire
from mempage.nodes.state import State, joined
from mempage.settings import AgentOptions, AgentSettings
from mempage.stores.checkpoints.saver import Saver
from mempage.stores.lease import Lease
from mempage.window.run_context import AgentId, Identity
from mempage.window.spec import chat_spec


def build_graph(
    agent_id: AgentId | None = None,
    *,
    require_agent_id: bool | None = None,
    state_schema: type | None = None,
    checkpointer: Checkpointer = None,
    **options: Unpack[AgentOptions],
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """The agent as a bare LangGraph graph. It takes `Agent`'s options.

    A run names its agent with `context={"agent_id": ...}`, unless `agent_id` is a function of the runtime.
    A run with no id is an error, unless `agent_id` is a text or `require_agent_id` is False.
    `state_schema` has the app's own keys, which tools may read and update. Leave `checkpointer` out for Studio.
    """
    given: dict[str, Any] = dict(options)
    if isinstance(checkpointer, Saver) and not (given.get("data_dir") or given.get("database_url")):
        # `memory.checkpointer` brings the place of that memory with it.
        given |= checkpointer.place
    settings = AgentSettings.resolve(given)
    lease = Lease(settings)
    lease.finish_erasures("default")
    after_turn = after_turn_for(settings, lease, Consolidator(settings, lease))
    spec = chat_spec(settings, lease, after_turn, Identity(agent_id, require_agent_id))
    keys = frozenset(get_type_hints(state_schema or MessagesState)) - {"messages"}
    if clash := keys & State.__annotations__.keys():
        raise ConfigError(f"state_schema has the key {min(clash)!r}, which the graph uses itself. Rename yours.")
    public = joined(MessagesState, state_schema) if state_schema else MessagesState
    return wire(replace(spec, app_keys=keys).answering_in(settings.response_format), checkpointer, public)
