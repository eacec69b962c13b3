"""What has to happen around a run, since a node runs only after its checkpoint is loaded."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, nullcontext
from typing import Any, NamedTuple, cast

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, merge_configs, set_config_context
from langgraph.errors import GraphBubbleUp
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime

from mempage.errors import InputError
from mempage.nodes.run import RESUMED, THREAD_NAME, Node, spec_of_turn
from mempage.runtime.flow import in_thread, relayed
from mempage.stores.locks import HELD_TURNS, turn_lock, turns_in_hand
from mempage.window.run_context import NOT_YOURS, SHARED_ID, OwnContext, RunContext
from mempage.window.spec import AgentSpec

# A step passes at most seven nodes, and overflows and edits add a few.
_NODES_PER_STEP = 8
_SPARE_NODES = 50
# Long enough for a stream that its caller has abandoned to be closed.
_GRACE_SECONDS = 0.1


class _Plan(NamedTuple):
    config: RunnableConfig
    thread_id: str | None
    """None if someone else orders the runs: a parent graph, or LangGraph Server."""
    name: str = ""
    """The thread's name, when the caller is an `Agent`, whose turns queue."""
    patience: float | None = _GRACE_SECONDS


class AgentGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """Adds one turn at a time per thread, durable steps, and a recursion limit that fits `max_steps`."""

    @property
    def _spec(self) -> AgentSpec:
        return cast(Node, self.builder.nodes["receive"].runnable).spec

    def get_context_jsonschema(self) -> dict[str, Any] | None:
        """For Studio's form. LangGraph Server drops every other key, which a function of the runtime may need."""
        return None if callable(self._spec.identity.given) else RunContext.model_json_schema()

    def _plan(self, input: Any, config: RunnableConfig | None, options: dict[str, Any]) -> _Plan:
        merged = ensure_config(config)
        if isinstance(options.get("context"), dict) and not spec_of_turn(merged):
            options["context"] = OwnContext(options["context"])
        configurable = (self.config or {}).get("configurable", {}) | merged["configurable"]
        limit = self._spec.settings.max_steps * _NODES_PER_STEP + _SPARE_NODES
        # Inside an LCEL pipe the limit is 25, whatever the graph was built with.
        config = {**(config or {}), "recursion_limit": max(limit, merged["recursion_limit"])}
        thread_id = configurable.get("thread_id")
        if input is None:
            config["configurable"] = merged["configurable"] | {RESUMED: thread_id}
        if thread_id is None or configurable.get("checkpoint_ns") or "assistant_id" in configurable:
            return _Plan(config, None)
        held = (*turns_in_hand(), turn_lock(str(thread_id)))
        config["configurable"] = config.get("configurable", merged["configurable"]) | {HELD_TURNS: held}
        if self.checkpointer and options.get("durability") is None:
            options["durability"] = "sync"
        name, named_id = configurable.get(THREAD_NAME, (None, None))
        return _Plan(config, thread_id, name, None) if named_id == thread_id else _Plan(config, str(thread_id))

    def _claim(self, plan: _Plan, context: Any) -> None:
        """Check whose thread it is. Before our saver stores anything, note that, so that erasing finds it."""
        lease = self._spec.lease
        ours = self.checkpointer is lease.storage.saver
        if plan.thread_id is None or (self.checkpointer and not ours):
            return
        of_agent, config = spec_of_turn(plan.config), merge_configs(self.config, plan.config)
        identity, runtime = (of_agent or self._spec).identity, Runtime(context=context, store=self.store)
        with set_config_context(config) as inside:
            asked = (None if of_agent else inside.run(identity.asked, runtime, config)) or identity.own
        threads = lease.store(asked or SHARED_ID).threads
        owners = threads.owners(plan.thread_id, ours=ours)
        if not asked:
            # With no checkpointer, no state remembers the owner.
            plan.config["configurable"]["agent_id"] = identity.otherwise(owners[0] if owners else None)
        elif owners and asked not in owners:
            raise InputError(NOT_YOURS)
        if ours and not owners:
            threads.open(plan.thread_id, plan.name, ours=True)

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        plan, storage = self._plan(input, config, options), self._spec.lease.storage
        with storage.locks.hold(turn_lock(plan.thread_id), plan.patience) if plan.thread_id else nullcontext():
            self._claim(plan, options.get("context"))
            try:
                yield from super().stream(input, plan.config, **options)
            except GraphBubbleUp:
                # Within a parent graph, this is how a turn pauses or hands off.
                storage.db.sync()
                raise
        storage.db.sync()

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        async with aclosing(relayed(self._astream(input, config, options))) as chunks:
            async for chunk in chunks:
                yield chunk

    async def _astream(self, input: Any, config: RunnableConfig | None, options: dict[str, Any]) -> AsyncGenerator[Any]:
        plan, storage = self._plan(input, config, options), self._spec.lease.storage
        async with storage.locks.ahold(turn_lock(plan.thread_id), plan.patience) if plan.thread_id else nullcontext():
            await in_thread(self._claim, plan, options.get("context"))
            try:
                async with aclosing(cast(Any, super().astream(input, plan.config, **options))) as chunks:
                    async for chunk in chunks:
                        yield chunk
            except GraphBubbleUp:
                await in_thread(storage.db.sync)
                raise
        await in_thread(storage.db.sync)
