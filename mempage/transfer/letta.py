"""Letta Agent Files, in the layout with a list of agents and in the older one with a single agent.

They are read as data. Of a tool only the name is looked at.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

from pydantic import TypeAdapter

from mempage.documents.chunks import chunks
from mempage.documents.readers import markdown
from mempage.entries import MAX_NAME_CHARS, storable
from mempage.errors import InputError
from mempage.records import MAX_BLOCK_LIMIT, Block
from mempage.stores.agent_store import AgentStore
from mempage.stores.core import MAX_LABEL_CHARS
from mempage.transfer.export_format import BlockLine, Carried, MessageLine, Part, PassageLine, ThreadLine, Version
from mempage.transfer.export_reader import checked
from mempage.transfer.letta_history import History
from mempage.transfer.letta_schema import LettaAgent, LettaBlock, LettaFile, time_of

_AUTHOR = "letta"
_UNREAD = {
    "system": "the system prompt (pass what you need of it as instructions=)",
    "llm_config": "model settings",
    "tool_rules": "tool rules",
    "tool_exec_environment_variables": "tools' environment variables",
    "secrets": "secrets",
}
_UNREAD_OF_FILE = {"mcp_servers": "MCP servers", "skills": "skills", "groups": "groups"}
_file = TypeAdapter(LettaFile)
_flat = TypeAdapter(LettaAgent)
_message = TypeAdapter(MessageLine)


def is_letta(value: Any) -> bool:
    return isinstance(value, dict) and not value.keys().isdisjoint(
        {"agents", "core_memory", "in_context_message_indices"}
    )


def parse(value: dict[str, Any]) -> LettaFile:
    if "agents" in value:
        return checked(_file, value, "As a Letta Agent File")
    agent = checked(_flat, value, "As a Letta Agent File")
    return LettaFile(agents=[agent])


def main_agent(file: LettaFile) -> LettaAgent | None:
    """A sleep-time agent only tends the memory of another."""
    awake = [agent for agent in file.agents if "sleeptime" not in agent.agent_type] or file.agents
    return awake[0] if len(awake) == 1 else None


def read_letta(store: AgentStore, file: LettaFile, source_agent: str | None) -> Carried:
    agent = _chosen(file, source_agent)
    now = store.now().timestamp()
    history = History(agent, time_of(agent.created_at or file.created_at, now))
    blocks = [block for block in file.blocks if block.id in agent.block_ids]
    blocks.sort(key=lambda block: agent.block_ids.index(block.id))
    notes: list[str] = []
    parts: list[Part] = [*_blocks([*agent.core_memory, *blocks, *agent.memory_blocks], now, notes)]
    if history.entries:
        parts.append(ThreadLine(name="main"))
        parts += (checked(_message, {"message": e}, f"Message {e['id']!r}") for e in history.entries)
    opened = {link.file_id for link in agent.files_agents}
    for document in file.files:
        name = storable(document.original_file_name or document.file_name or document.id)[:MAX_NAME_CHARS]
        if document.id in opened or document.source_id in (*agent.source_ids, *agent.folder_ids):
            texts = [text for _, text in chunks(markdown.read(document.content), store.embedder.count_tokens)]
            parts += (PassageLine(text=text, time=now, sources={name: None}) for text in texts)
            if not texts:
                notes.append(f"the file {name!r}, whose text is not in the Agent File")
    return Carried(agent.name or None, lambda: parts, (*notes, *history.left_out, *_left_out(file, agent)))


def _chosen(file: LettaFile, wanted: str | None) -> LettaAgent:
    if wanted is None:
        if agent := main_agent(file):
            return agent
    elif len(found := [agent for agent in file.agents if wanted in (agent.name, agent.id)]) == 1:
        return found[0]
    if not file.agents:
        raise InputError("It has no agent.")
    listed = ", ".join(f"{agent.name!r}" + f" ({agent.id})" * bool(agent.id) for agent in file.agents[:50])
    raise InputError(f"Choose one of its agents, by name or id, with source_agent (--source-agent): {listed}.")


def _blocks(blocks: list[LettaBlock], now: float, notes: list[str]) -> Iterator[BlockLine]:
    labels = [
        "".join(char if char.isprintable() else " " for char in block.label).strip()[:MAX_LABEL_CHARS] or "block"
        for block in blocks
    ]
    used: set[str] = set()
    for block, label in zip(blocks, labels, strict=True):
        if label in used:
            tried = (f"{label[: MAX_LABEL_CHARS - 8]}_{number}" for number in count(2))
            label = next(other for other in tried if other not in used and other not in labels)
        used.add(label)
        if label != block.label:
            notes.append(f"the label {block.label[:200]!r} of one block, which is now {label!r}")
        if len(block.value) > MAX_BLOCK_LIMIT:
            raise InputError(f"Block {label!r} is over the limit of {MAX_BLOCK_LIMIT:,} characters.")
        limit = min(block.limit, MAX_BLOCK_LIMIT) if block.limit > 0 else Block().limit
        if 0 < block.limit < len(block.value):
            notes.append(f"the limit {limit:,} of block {label!r}, raised to fit its {len(block.value):,} characters")
        time = time_of(block.updated_at or block.created_at, now)
        yield BlockLine(
            label=label,
            description=block.description,
            limit=max(limit, len(block.value)),
            read_only=block.read_only,
            history=[Version(version=1, value=block.value, author=_AUTHOR, time=time)],
        )


def _left_out(file: LettaFile, agent: LettaAgent) -> Iterator[str]:
    yield from (f"the agent {other.name!r}" for other in file.agents if other is not agent)
    attached = {block for other in file.agents for block in other.block_ids}
    for block in file.blocks:
        if block.id not in agent.block_ids:
            owner = "another agent" if block.id in attached else "no agent"
            yield f"the block {block.label[:200]!r}, which is attached to {owner}"
    if missing := set(agent.block_ids) - {block.id for block in file.blocks}:
        yield f"blocks that the file names but does not hold: {', '.join(sorted(missing))}"
    tools = [*agent.tools, *(tool for tool in file.tools if tool.id in agent.tool_ids)]
    if names := sorted({tool if isinstance(tool, str) else tool.name for tool in tools}):
        yield f"tools (pass your own as tools=): {', '.join(map(repr, names))}"
    yield from (what for field, what in _UNREAD.items() if getattr(agent, field))
    yield from (what for field, what in _UNREAD_OF_FILE.items() if getattr(file, field))
