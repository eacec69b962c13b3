"""The shape of the loop, and the rules that its entry points share."""

import pytest

from mempage import MemoryMiddleware, errors
from mempage.entries import EDIT_TOOLS, LOOKUP_TOOLS
from mempage.tools.registry import MEMORY_TOOLS


def test_the_drawn_graph_names_its_ways_back(make_agent):
    labelled = {(edge.source, edge.data, edge.target) for edge in make_agent().graph.get_graph().edges if edge.data}
    assert labelled == {
        ("dispatch_tools", "heartbeat", "compile_context"),
        ("compile_context", "window full", "compact"),
        ("compile_context", "edited", "receive"),
        ("call_model", "retry", "compile_context"),
    }


def test_stored_entries_know_each_tool_as_an_edit_or_a_lookup():
    assert sorted([*EDIT_TOOLS, *LOOKUP_TOOLS]) == sorted(MEMORY_TOOLS)


def test_the_middleware_says_which_options_it_cannot_honour(storage):
    with pytest.raises(errors.ConfigError, match="HumanInTheLoopMiddleware"):
        MemoryMiddleware(require_approval=["core_memory_save"], **storage)
    MemoryMiddleware(base_url="http://127.0.0.1:1/v1", timeout=5, **storage).close()
    for name in ("model", "max_steps", "misspelt"):
        with pytest.raises(errors.ConfigError, match=f"no option '{name}'"):
            MemoryMiddleware(**{name: "offline"}, **storage)
