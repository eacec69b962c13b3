"""Lasting memory for LLM agents, the MemGPT way, as a LangGraph state graph."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mempage.errors import MempageError

if TYPE_CHECKING:
    from mempage.agent import Agent
    from mempage.graph.build import build_graph
    from mempage.memory import Memory
    from mempage.middleware import MemoryMiddleware
    from mempage.records import Block, LearningRules

__all__ = ["Agent", "Block", "LearningRules", "Memory", "MemoryMiddleware", "MempageError", "build_graph"]

# Imported on first use: LangGraph takes a second to load, and `mempage --help` should not.
_HOMES = {
    "Agent": "mempage.agent",
    "Block": "mempage.records",
    "LearningRules": "mempage.records",
    "Memory": "mempage.memory",
    "MemoryMiddleware": "mempage.middleware",
    "build_graph": "mempage.graph.build",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mempage' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
