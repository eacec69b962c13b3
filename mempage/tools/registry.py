"""The built-in tools. The model's mistakes come back as results that it can act on."""

from typing import Any

from pydantic import ValidationError

from mempage.entries import EDIT_TOOLS, SEND
from mempage.errors import ConflictError, EmbeddingError, InputError, NotFoundError, StorageError
from mempage.settings import explain
from mempage.tools import archival, core, forget, read, recall, reminders
from mempage.tools.outcome import Outcome, ToolContext, failure
from mempage.tools.tool import Arguments, schema_of


class SendMessage(Arguments):
    """Speak to the user."""

    message: str


# Nothing runs it: its words are streamed as the model writes them.
SEND_SCHEMA = schema_of(SEND, SendMessage)
REMINDER_TOOLS = {tool.name: tool for tool in reminders.TOOLS}
MEMORY_TOOLS = {tool.name: tool for tool in (*core.TOOLS, *recall.TOOLS, *archival.TOOLS, *read.TOOLS, *forget.TOOLS)}


def run_memory_tool(context: ToolContext, name: str, args: dict[str, Any], receipt: str) -> Outcome:
    tool, context.receipt = MEMORY_TOOLS.get(name) or REMINDER_TOOLS[name], receipt
    if name in EDIT_TOOLS and (earlier := context.store.receipt(receipt)):
        return Outcome(text=earlier)
    try:
        arguments = tool.arguments.model_validate(args)
        if name in EDIT_TOOLS:
            saved = [getattr(arguments, field, "") for field in ("memory", "new", "content")]
            context.screen(" ".join([*saved, *(getattr(arguments, "tags", None) or ())]).strip())
        return tool.run(context, arguments)
    except ValidationError as error:
        return failure(f"bad arguments for {name}. {explain(error)}")
    except (InputError, NotFoundError, ConflictError) as error:
        return failure(str(error))
    except (EmbeddingError, StorageError) as error:
        # With Chroma or the embedder down, the chat goes on. If SQL is down, storing this result fails.
        if tool.tier != "archival":
            raise
        context.store.embedder.warn_once(error)
        return failure(str(error))
