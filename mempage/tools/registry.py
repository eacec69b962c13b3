"""Runs a memory tool. The model's mistakes come back as results that it can act on."""

from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from mempage.entries import EDIT_TOOLS
from mempage.errors import ConflictError, EmbeddingError, InputError, NotFoundError, StorageError
from mempage.settings import explain
from mempage.tools import editing, looking
from mempage.tools.outcome import Outcome, ToolContext, failure
from mempage.tools.schemas import ARGUMENTS

MEMORY_TOOLS: dict[str, Callable[[ToolContext, Any], Outcome]] = {
    tool.__name__: tool
    for tool in (
        editing.core_memory_save,
        editing.core_memory_replace,
        editing.core_memory_rewrite,
        looking.conversation_search,
        editing.archival_memory_insert,
        looking.archival_memory_search,
        editing.archival_memory_edit,
        looking.memory_read,
    )
}


def run_memory_tool(context: ToolContext, name: str, args: dict[str, Any], receipt: str) -> Outcome:
    context.receipt = receipt
    if name in EDIT_TOOLS and (earlier := context.store.receipt(receipt)):
        return Outcome(text=earlier)
    try:
        return MEMORY_TOOLS[name](context, ARGUMENTS[name].model_validate(args))
    except ValidationError as error:
        return failure(f"bad arguments for {name}. {explain(error)}")
    except (InputError, NotFoundError, ConflictError) as error:
        return failure(str(error))
    except (EmbeddingError, StorageError) as error:
        # With Chroma or the embedder down, the chat goes on. If SQL is down, storing this result fails.
        if not name.startswith("archival"):
            raise
        context.store.embedder.warn_once(error)
        return failure(str(error))
