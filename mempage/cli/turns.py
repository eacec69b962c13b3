"""Commands that run the agent once."""

import sys
from argparse import Namespace
from typing import Any

from mempage.agent import Agent
from mempage.cli.chat import Session, decision_of
from mempage.cli.opening import open_agent, open_lease, output, text_of
from mempage.entries.convert import event_message
from mempage.errors import InputError
from mempage.events import Reply
from mempage.views import terminal

WAITING = "Decide, with the same options: mempage resume approve | reject [REASON] | edit JSON"


def send(args: Namespace) -> int:
    message = text_of(args.words, "the message")
    with open_agent(args, learn=not args.no_learn) as agent:
        return _take_turn(args, agent, message)


def notify(args: Namespace) -> int:
    event = text_of(args.words, "the event")
    if not event.strip():
        raise InputError("The event is empty.")
    with open_agent(args) as agent:
        return _take_turn(args, agent, event_message(event))


def _take_turn(args: Namespace, agent: Agent, message: Any) -> int:
    if args.json or not sys.stdout.isatty():
        return _finish(args, agent.send(message, args.thread))
    with Session(agent, args.thread) as session:
        return _status(session.stream(message))


def _finish(args: Namespace, reply: Reply) -> int:
    """A script gets the reply alone on standard output."""
    output(args, reply, lambda reply: terminal.show(reply.text) if reply.text else None)
    if not args.json:
        terminal.show_ending(reply)
    # Learning follows, which a reader of the pipe need not wait for.
    sys.stdout.flush()
    return _status(reply)


def _status(reply: Reply) -> int:
    if reply.pending:
        terminal.note(WAITING)
    return int(reply.stop_reason == "max_steps" and not reply.text)


def resume(args: Namespace) -> int:
    if args.words and args.words[0] not in ("approve", "reject", "edit"):
        raise InputError(f"Expected: {args.usage}")
    with open_lease(args, existing=True), open_agent(args) as agent:
        if args.words:
            return _finish(args, agent.resume(decision_of(args.words, agent.pending(args.thread)), args.thread))
        output(args, agent.pending(args.thread), terminal.show_pending)
        return 0


def context(args: Namespace) -> None:
    with open_lease(args, existing=True), open_agent(args) as agent:
        output(args, agent.context(args.thread), lambda context: terminal.show_context(context, prompt=True))


def consolidate(args: Namespace) -> None:
    with open_lease(args, existing=True), open_agent(args) as agent:
        output(args, agent.consolidate(), terminal.show_consolidation)


def learn(args: Namespace) -> int:
    with open_lease(args, existing=True), open_agent(args) as agent:
        output(args, report := agent.learn(again=args.again), terminal.show_learning)
    return int(report.failed > 0)
