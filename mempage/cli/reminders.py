"""`mempage wake`, `mempage reminders`, and a chat that wakes by itself."""

import sys
import threading
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from mempage.agent import Agent
from mempage.cli.opening import agent_of, open_agent, open_lease, output
from mempage.errors import InputError, MempageError
from mempage.events import Wakeup
from mempage.language.schedules import schedule_of
from mempage.records import Reminder
from mempage.stores.reminders import agents_due, zone_named
from mempage.tools.reminders import when_text
from mempage.views import terminal

_LOOK_SECONDS, _RETRY_SECONDS = 1.0, 60.0


def wake(args: Namespace) -> int:
    if args.all and args.agent:
        raise InputError("Give --all or --agent, not both.")
    with open_lease(args, existing=not args.all) as lease:
        due = agents_due(lease.storage.db, lease.store(agent_of(args)).now().timestamp())
        failed, given = False, list[dict[str, Any]]()
        for name in due if args.all else due.keys() & {agent_of(args)}:
            own = Namespace(**vars(args) | {"agent": name, "timezone": zone_named(due[name]) or args.timezone})
            try:
                with open_agent(own) as agent:
                    for wakeup in agent._wakeups():
                        given.append({"agent": name, **wakeup.model_dump()})
                        if not args.json:
                            _print(wakeup, f"{name}: " * args.all)
            except MempageError as error:
                terminal.complain(MempageError(f"{name}: {error}"))
                failed = True
    output(args, given, lambda _: None)
    return int(failed)


def _print(wakeup: Wakeup, prefix: str) -> None:
    if wakeup.text:
        terminal.show(prefix + wakeup.text)
    terminal.show_ending(wakeup)


def show_reminders(reminders: list[Reminder]) -> None:
    terminal.show("\n".join(f"{one.id}  {when_text(one)}  {one.text}" for one in reminders) or "No reminders.")


def reminders(args: Namespace) -> None:
    with open_lease(args, existing=args.words[:1] != ["set"]) as lease:
        store = lease.store(agent_of(args))
        reminders = store.reminders
        match args.words:
            case ["set", when, _, _, *_] if " " not in when:
                # In `tomorrow 5pm call mum`, where the time ends would be a guess.
                raise InputError('Put the time and the text each in quotes: set "tomorrow 5pm" "Call mum"')
            case ["set", when, *words] if words:
                shown = [reminders.set(schedule_of(when, store.now()), " ".join(words), args.thread)]
            case ["cancel", uid]:
                reminders.cancel(uid)
                shown = reminders.all()
            case [] | ["list"]:
                shown = reminders.all()
            case _:
                raise InputError(f"Expected: {args.usage}")
        output(args, list(map(reminders.public, shown)), show_reminders)


@contextmanager
def waking(agent: Agent) -> Iterator[None]:
    """Delivers reminders while the body waits for the user. Their replies appear above the line being typed."""
    typed = threading.Event()

    def watch() -> None:
        while True:
            try:
                for wakeup in agent._wakeups():
                    terminal.show(f"  Reminder: {wakeup.reminder.text}", "yellow")
                    _print(wakeup, "agent> ")
                pause = _LOOK_SECONDS
            except MempageError as error:
                terminal.complain(error)
                pause = _RETRY_SECONDS
            if typed.wait(pause):
                return

    from prompt_toolkit.patch_stdout import patch_stdout

    # A daemon, so that Ctrl-C can leave a request that hangs.
    watcher = threading.Thread(target=watch, name="mempage-wake", daemon=True)
    with patch_stdout(raw=True) if sys.stdin.isatty() and sys.stdout.isatty() else nullcontext():
        watcher.start()
        try:
            yield
        finally:
            typed.set()
            watcher.join()
