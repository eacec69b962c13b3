"""`mempage demo`: the real graph and stores, in a temporary folder, on the offline stand-in."""

from argparse import Namespace
from itertools import count
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import SecretStr

from mempage.agent import Agent
from mempage.errors import MempageError
from mempage.events import Compaction
from mempage.views import terminal

_WINDOW = 4096
_ASIDE = "The spare key is under the blue pot."


def _say(agent: Agent, message: str, thread: str = "main") -> str:
    terminal.show(f"you> {message}", "bold")
    with terminal.TurnPrinter() as printer:
        for event in agent.stream(message, thread):
            printer.show(event)
    return str(event)


def _step(number: int, title: str) -> None:
    terminal.show(f"\n{number}. {title}", "bold cyan")


def demo(_: Namespace) -> None:
    terminal.show("The model here is the offline stand-in: a few rules that read only their prompt. The rest is real.")
    with TemporaryDirectory(prefix="mempage-demo-") as folder:
        # Empty addresses keep the demo off any servers that the environment names.
        options: Any = {"model": "offline", "data_dir": folder, "context_window": _WINDOW, "embeddings": "local"}
        options |= {"database_url": SecretStr(""), "chroma_url": SecretStr("")}
        with Agent("demo", **options) as agent:
            _step(1, "A fact is saved to core memory. A remark is only heard.")
            _say(agent, "My name is QuantumForge.")
            _say(agent, _ASIDE)

            _step(2, f"Small talk fills the window of {_WINDOW} tokens, until it is compacted.")
            for turn in count(1):
                events = list(agent.stream(f"Day {turn} was cloudy, with a little rain towards the evening."))
                if compactions := [event for event in events if isinstance(event, Compaction)]:
                    terminal.show(f"… {turn} turns later:")
                    with terminal.TurnPrinter() as printer:
                        printer.show(compactions[0])
                    break
            context = agent.context()
            terminal.show_context(context, prompt=False)
            where = "still in" if _ASIDE in str(context) else "gone from"
            terminal.show(f"The remark about the key is {where} the prompt.")

        _step(3, "A restart: everything is closed, and opened again on a new thread.")
        with Agent("demo", **options) as agent:
            terminal.show_blocks([agent.memory.core["human"]])
            _step(4, "Both are found again.")
            answers = _say(agent, "What is my name?", "later") + _say(agent, "Where is the spare key?", "later")
    if "QuantumForge" not in answers or "blue pot" not in answers:
        raise MempageError("The demo's agent forgot something, which is a bug in mempage.")
    terminal.show("\nNext: mempage chat --model offline, or with a key, mempage chat --model NAME")
