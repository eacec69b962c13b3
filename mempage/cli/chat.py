"""`mempage chat`."""

import asyncio
import json
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, Self

from mempage.agent import Agent
from mempage.agent.reminders import duration
from mempage.cli.opening import agent_of, open_agent, open_lease, piped_reader
from mempage.cli.reminders import show_reminders, waking
from mempage.entries.convert import event_message
from mempage.errors import InputError, MempageError
from mempage.events import Reply
from mempage.records import ToolUse
from mempage.tools.reminders import hint_for
from mempage.views import terminal

HELP = """\
/memory        show core memory
/context       show how the window is used
/search WORDS  search past messages
/reminders     show the reminders
/thread NAME   go to another conversation, with the same memory
/help          show this
/quit          leave (or Ctrl-D)
Ctrl-C cancels a turn. Alt-Enter starts a new line."""
_HISTORY = 400


class Session:
    """Turns run on an event loop, because there Ctrl-C can cancel a request that hangs."""

    def __init__(self, agent: Agent, thread: str) -> None:
        self.agent = agent
        self.thread = thread
        self._runner = asyncio.Runner()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._runner.close()

    def stream(self, message: Any) -> Reply:
        asked = isinstance(message, str) and "set_reminder" in self.agent._spec.reminder_tools and hint_for(message)
        before = self.agent.reminders() if asked else []

        async def turn() -> Reply:
            with terminal.TurnPrinter() as printer:
                async for event in self.agent.astream(message, self.thread):
                    printer.show(event)
            assert isinstance(event, Reply)
            if asked and not event.pending and self.agent.reminders() == before:
                # A small model may have promised one all the same.
                terminal.note("No reminder was set or changed. /reminders lists them.")
            return event

        return self._runner.run(turn())

    def decide(self, ask: Callable[[str], str]) -> None:
        while pending := self.agent.pending(self.thread):
            decisions = [_decision(ask, call) for call in pending]
            reply = self._runner.run(self.agent.aresume(decisions, self.thread))
            with terminal.TurnPrinter() as printer:
                printer.show(reply)

    def command(self, line: str) -> None:
        name, _, rest = line.partition(" ")
        if name == "/memory":
            terminal.show_blocks(list(self.agent.memory.core.values()))
        elif name == "/context":
            terminal.show_context(self.agent.context(self.thread), prompt=False)
        elif name == "/reminders":
            show_reminders(self.agent.reminders())
        elif name == "/search" and rest:
            terminal.show_hits(self.agent.memory.recall.search(rest))
        elif name == "/thread":
            self.thread = rest.strip() or self.thread
            terminal.note(f"On thread {self.thread!r}. Threads: {', '.join(self.agent.memory.threads()) or 'none yet'}")
        else:
            terminal.show(HELP if name == "/help" else f"The commands are:\n{HELP}")


def decision_of(words: list[str], pending: Sequence[ToolUse]) -> dict[str, Any]:
    kind, rest = words[0], " ".join(words[1:])
    if kind != "edit":
        return {"type": kind, "message": rest}
    try:
        return {"type": kind, "args": {**(pending[0].args if pending else {}), **json.loads(rest)}}
    except (ValueError, TypeError) as error:
        raise InputError(f"edit takes the arguments to change as a JSON object: {error}") from None


def _decision(ask: Callable[[str], str], call: ToolUse) -> dict[str, Any]:
    question = f"Run {terminal.call_text(call)}?\n[y]es, [n]o REASON, or [e]dit JSON: "
    while True:
        word, _, rest = ask(question).strip().partition(" ")
        kind = {"y": "approve", "yes": "approve", "n": "reject", "no": "reject", "e": "edit"}.get(word.lower(), word)
        try:
            if kind in ("approve", "reject", "edit"):
                return decision_of([kind, rest], [call])
        except InputError as error:
            terminal.complain(error)


def _reader(agent: Agent, thread: str) -> Callable[[str], str]:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return piped_reader()
    from prompt_toolkit import PromptSession
    from prompt_toolkit.history import InMemoryHistory
    from prompt_toolkit.key_binding import KeyBindings

    # History comes from recall: a file of its own would outlive redact and erase.
    said = agent.memory.recall.messages(thread, last=_HISTORY) if thread in agent.memory.threads() else []
    history = InMemoryHistory([message.text for message in said if message.role == "user"])
    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    return PromptSession[str](history=history, key_bindings=keys).prompt


def _login_event(args: Namespace) -> str:
    with open_lease(args) as lease:
        store = lease.store(agent_of(args))
        if (last := store.threads.last_heard()) is None:
            return "The user has logged in for the first time. Greet them."
        return f"The user has logged in after {duration(store.now() - store.local(last))} away. Greet them."


def chat(args: Namespace) -> int:
    with open_agent(args, learn=not args.no_learn) as agent, Session(agent, args.thread) as session:
        ask, failed = _reader(agent, args.thread), False
        model = agent._spec.models.get().name
        terminal.note(f"Agent {agent.agent_id!r}, thread {args.thread!r}, model {model}. /help lists commands.")
        line: Any = event_message(_login_event(args)) if args.greet and not agent.pending(args.thread) else ""
        while line not in ("/quit", "/exit"):
            try:
                if isinstance(line, str) and line.startswith("/") and line.split()[0][1:].isalpha():
                    session.command(line)
                elif line:
                    # A reminder's turn may have paused meanwhile, and a new message would drop its calls.
                    session.decide(ask)
                    session.stream(line)
                session.decide(ask)
            except KeyboardInterrupt:
                terminal.note("Cancelled.")
            except EOFError:
                break
            except MempageError as error:
                terminal.complain(error)
                failed = True
            try:
                with waking(agent) if args.reminders else nullcontext():
                    line = ask("you> ").strip()
            except KeyboardInterrupt:
                line = ""
            except EOFError:
                break
        if not agent._after_turn.finish(1):
            terminal.note("Learning from your last messages. Ctrl-C leaves that for next time.")
        return int(failed)
