"""The commands and their options."""

import re
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace, RawDescriptionHelpFormatter
from typing import Any, NamedTuple

Option = tuple[tuple[str, ...], dict[str, Any]]
_TOKENS = re.compile(r"(\d{1,3}(?:,\d{3})+|[-+]?\d+(?:_\d+)*|\d+\.\d+(?= ?[km])) ?([km]?)")


def _option(*flags: str, help: str, **more: Any) -> Option:
    return flags, {"help": help, **more}


def _switch(*flags: str, help: str) -> Option:
    return _option(*flags, help=help, action="store_true")


def _words(name: str, help: str) -> Option:
    return _option("words", nargs="*", metavar=name, help=help)


def _tokens(text: str) -> int:
    if not (found := _TOKENS.fullmatch(text.strip().lower())):
        raise ArgumentTypeError(f"{text!r} is no number of tokens, such as 32000 or 32k")
    return round(float(found[1].replace(",", "")) * {"": 1, "k": 1000, "m": 1_000_000}[found[2]])


class Command(NamedTuple):
    handler: str
    summary: str
    options: list[Option]
    usage: str = ""


_FOLDER = [_option("--data-dir", metavar="DIR", help="where memory is kept (MEMPAGE_HOME)")]
_MEMORY = [
    _option("--agent", metavar="ID", help='whose memory (default: "default")'),
    *_FOLDER,
    _option(
        "--embeddings",
        metavar="NAME",
        help="local, multilingual, off, openai:MODEL, a folder or a fastembed model (MEMPAGE_EMBEDDINGS)",
    ),
    _option("--timezone", metavar="ZONE", help="such as Asia/Shanghai (MEMPAGE_TIMEZONE; default: this machine's)"),
]
_THREAD = _option("--thread", metavar="NAME", default="main", help='which conversation (default: "main")')
_MODEL = [
    _option("--model", metavar="NAME", help='a model\'s name, or "offline" for a rule-based stand-in (MEMPAGE_MODEL)'),
    _option("--base-url", metavar="URL", help="an OpenAI-compatible endpoint (OPENAI_BASE_URL)"),
    _option("--context-window", metavar="TOKENS", type=_tokens, help="for prompt and reply together (default: 32000)"),
    _option("--temperature", type=float, metavar="T", help="default: 0 for a local model, else the provider's"),
    _option("--timeout", metavar="SECONDS", type=float, help="how long to wait for the model (default: 300)"),
]
_TOOLS = _option("--tools", metavar="MODULE:NAME", action="append", help="a tool of your own, or a list of them")
_TURN = [
    *_MEMORY,
    _THREAD,
    *_MODEL,
    _TOOLS,
    _option("--reminders", action=BooleanOptionalAction, help="offer the reminder tools (on in chat, wake, resume)"),
    _option("--require-approval", metavar="TOOL", action="append", help="pause before this tool runs"),
]
_LEARNING_MODEL = _option("--learning-model", metavar="NAME", help="a cheaper model for learning")
_LEARNING = [
    _switch("--no-learn", help="do not learn facts from your messages, to save tokens"),
    _LEARNING_MODEL,
]
_UPKEEP = [_option("--consolidate-every", type=int, metavar="TURNS", help="tidy memory in the background"), *_LEARNING]
_ADDRESS = [
    _option("--host", metavar="ADDRESS", help="default: 127.0.0.1; beyond loopback, set MEMPAGE_TOKEN"),
    _option("--port", type=int, help="default: 8765"),
]
_JSON = _switch("--json", help="print JSON")
_YES = _switch("--yes", "-y", help="do not ask first")
_LIMIT = _option("--limit", type=int, default=10, metavar="N", help="how many to show (default: 10)")
_ENCODING = _option("--encoding", metavar="NAME", help="of a text file, such as gb18030 (default: detected)")
_READ_ONLY = _switch("--read-only", help="with attach: the agent may not change it")

COMMANDS = {
    "chat": Command(
        "chat.chat",
        "talk with an agent",
        [
            *_TURN,
            _switch("--greet", help="tell the agent that you are back, and how long you were away"),
            *_UPKEEP,
        ],
    ),
    "serve": Command(
        "serve.serve",
        "give any chat app this memory, and show it on a live page",
        [
            *_MEMORY,
            *_MODEL,
            _TOOLS,
            *_UPKEEP,
            *_ADDRESS,
            _option("--user-header", metavar="NAME", help="the header in which a front end with logins names the user"),
            _option("--allow-host", metavar="NAME", action="append", help="a further name that this server goes by"),
            _option("--allow-origin", metavar="URL", action="append", help="a web app that calls it from the browser"),
        ],
    ),
    "send": Command(
        "turns.send",
        "send one message",
        [_words("MESSAGE", "the message; none or - reads stdin"), *_TURN, *_LEARNING, _JSON],
    ),
    "notify": Command("turns.notify", "wake the agent with an event", [_words("EVENT", "the event"), *_TURN, _JSON]),
    "wake": Command(
        "reminders.wake",
        "deliver the reminders that are due",
        [_switch("--all", help="of every agent"), *(option for option in _TURN if option is not _THREAD), _JSON],
    ),
    "reminders": Command(
        "reminders.reminders",
        "list, set or cancel reminders",
        [_words("ACTION", "one of those above"), *_MEMORY, _THREAD, _JSON],
        "list | set WHEN TEXT | cancel ID",
    ),
    "resume": Command(
        "turns.resume",
        "show, approve, edit or reject calls that wait",
        [_words("DECISION", "one of those above"), *_TURN, _JSON],
        "(nothing) | approve | reject [REASON] | edit JSON-ARGUMENTS",
    ),
    "mcp": Command(
        "serve.mcp",
        "serve this memory to other assistants",
        [
            *_MEMORY,
            _switch("--read-only", help="offer only the tools that read"),
            _switch("--http", help="serve Streamable HTTP instead of standard input and output"),
            *_ADDRESS,
        ],
    ),
    "demo": Command("demo.demo", "watch memory at work, with no key", []),
    "context": Command("turns.context", "show the next prompt and its tokens", [*_TURN, _JSON]),
    "agents": Command("browsing.agents", "list the agents", [*_FOLDER, _JSON]),
    "core": Command(
        "browsing.core",
        "show and edit core memory",
        [
            _words("ACTION", "one of those above"),
            *_MEMORY,
            _option("--limit", type=int, metavar="CHARS", help="with set or attach: the block's size"),
            _READ_ONLY,
            _JSON,
        ],
        "show [LABEL] | set LABEL TEXT | append LABEL TEXT | history LABEL | revert LABEL VERSION\n"
        "| delete LABEL | attach LABEL SHARED | detach LABEL",
    ),
    "facts": Command(
        "browsing.facts",
        "list and correct what is known",
        [
            _words("ACTION", "one of those above"),
            *_MEMORY,
            _option("--subject", metavar="NAME", help='only about this person or thing, such as "user"'),
            _option("--topic", help="only on this topic"),
            _option("--as-of", metavar="DATE", help="what held then"),
            _option("--changed-since", metavar="DATE", help="what has begun or ended since then"),
            _option("--limit", type=int, metavar="N", help="how many to show (default: all)"),
            _option("--after", metavar="ID", help="go on after this fact"),
            _JSON,
        ],
        "list | get ID | correct ID TEXT",
    ),
    "recall": Command(
        "browsing.recall",
        "search past messages",
        [
            _words("QUERY", "the query; none shows the latest messages of --thread"),
            *_MEMORY,
            _option("--thread", metavar="NAME", help="only this conversation"),
            _option("--start", metavar="DATE", help="from this date or time"),
            _option("--end", metavar="DATE", help="up to and including this one"),
            _option("--role", action="append", type=str.lower, help="user, assistant, tool or event"),
            _LIMIT,
            _JSON,
        ],
    ),
    "archive": Command(
        "browsing.archive",
        "search and fill archival memory",
        [
            _words("ACTION", "one of those above"),
            *_MEMORY,
            _option("--tag", action="append", help="a tag to give, or to filter by"),
            _option("--as-of", metavar="DATE", help="with list or search: what held then"),
            _option("--time", metavar="DATE", help="with add: since when it holds"),
            _option("--replaces", metavar="ID", help="with add: the passage that then ceased to hold"),
            _option("--shared", metavar="NAME", help="with add or ingest: an attached archive to write to"),
            _ENCODING,
            _READ_ONLY,
            _LIMIT,
            _JSON,
        ],
        "list | search QUERY | add TEXT | ingest PATH... | get ID | update ID TEXT | delete ID\n"
        "| attach SHARED | detach SHARED",
    ),
    "inspect": Command(
        "upkeep.inspect",
        "write all memory as one HTML page",
        [_option("path", nargs="?", default="mempage.html", help="the page (default: mempage.html)"), *_MEMORY],
    ),
    "learn": Command(
        "turns.learn",
        "take facts from messages not learned yet",
        [*_MEMORY, *_MODEL, _LEARNING_MODEL, _switch("--again", help="also read anew those that are learned"), _JSON],
    ),
    "forget": Command(
        "forgetting.forget",
        "hide memories from the agent, until they are restored",
        [
            _words("WORDS", "words to search for, or ids; none lists what is forgotten"),
            _switch("--everything", help="every message, fact and reminder"),
            *_MEMORY,
            _YES,
            _JSON,
        ],
    ),
    "restore": Command(
        "forgetting.restore", "bring back what was forgotten", [_words("WORDS", "words of it, or ids"), *_MEMORY, _JSON]
    ),
    "consolidate": Command("turns.consolidate", "tidy memory from recent messages", [*_MEMORY, *_MODEL, _JSON]),
    "export": Command("upkeep.export", "write an agent to a file", [_option("path", help="the file"), *_MEMORY]),
    "import": Command(
        "upkeep.import_",
        "read an export, a Letta Agent File or a chat history",
        [
            _option("path", help="the file"),
            *_MEMORY,
            _option(
                "--thread", metavar="NAME", help='for all of a history (default: one per conversation, or "import")'
            ),
            _option("--date-order", choices=["dmy", "mdy"], help="for a history with dates such as 03/04/2026"),
            _ENCODING,
            _option("--source-agent", metavar="NAME", help="which agent, if the file has several"),
            _switch("--overwrite", help="replace an agent that exists"),
            _JSON,
        ],
    ),
    "redact": Command(
        "upkeep.redact",
        "remove a string from all memory",
        [
            _words("TEXT", "the text, in any letter case; none or - reads stdin, which keeps it out of shell history"),
            *_MEMORY,
            _YES,
            _JSON,
        ],
    ),
    "expire": Command(
        "upkeep.expire",
        "delete old messages for good",
        [
            _option("--before", metavar="DATE", required=True, help="a date or time, such as 2026-01-31"),
            _switch("--all-agents", help="of every agent, not only --agent"),
            *_MEMORY,
            _YES,
            _JSON,
        ],
    ),
    "erase": Command("upkeep.erase", "remove an agent for good", [*_MEMORY, _YES, _JSON]),
    "reindex": Command("upkeep.reindex", "rebuild the search index and vectors", [*_MEMORY, _JSON]),
}


def wants_http(args: Namespace) -> bool:
    return bool(args.http or args.host or args.port is not None)


def parse(argv: list[str]) -> Namespace:
    top = ArgumentParser(
        "mempage",
        usage="mempage COMMAND [options]",
        description="An agent with lasting memory.\n\ncommands:\n"
        + "\n".join(f"  {name:<13}{command.summary}" for name, command in COMMANDS.items()),
        epilog="Options follow the command: mempage COMMAND --help",
        formatter_class=RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action="store_true", help="show the version and exit")
    if argv[:1] == ["help"] and argv[1:]:
        argv = [argv[1], "--help"]
    if not argv or argv[0] in ("-h", "--help", "help"):
        top.print_help()
        top.exit(0 if argv else 2)
    if argv[0] == "--version":
        from importlib.metadata import version

        print(f"mempage {version('mempage')}")
        top.exit()
    if argv[0] not in COMMANDS:
        top.error(f"{argv[0]!r} is no command. Options follow the command, one of: {', '.join(COMMANDS)}")
    command = COMMANDS[argv[0]]
    parser = ArgumentParser(
        f"mempage {argv[0]}",
        description=f"{command.summary[0].upper()}{command.summary[1:]}.\n\n{command.usage}".strip(),
        formatter_class=RawDescriptionHelpFormatter,
    )
    for flags, details in command.options:
        parser.add_argument(*flags, **details)
    parser.set_defaults(handler=command.handler, usage=command.usage.replace("\n", " "))
    parser.set_defaults(reminders=argv[0] in ("chat", "wake", "resume"))
    # Intermixed parsing lets options stand between words, but loses track of `--`.
    return parser.parse_args(argv[1:]) if "--" in argv else parser.parse_intermixed_args(argv[1:])
