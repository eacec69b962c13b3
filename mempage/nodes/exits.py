"""The two ways out of a turn besides its end. Each is a node, so that what the node before it wrote is stored first."""

from typing import Any, NoReturn

from langgraph.types import Command

from mempage.errors import InputError, ProviderError
from mempage.nodes.run import Run


def hand_off(run: Run) -> Command[Any]:
    command = run.turn["command"]
    return Command(graph=Command.PARENT, goto=command["goto"], update=list(map(tuple, command["update"])))


def refuse(run: Run) -> NoReturn:
    raise (ProviderError if run.turn.get("filtered") else InputError)(run.turn["refusal"])
