"""The `mempage` command."""

import io
import json
import os
import signal
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from mempage import Memory
from mempage.cli import main
from tests.support.provider import KEY, call, say


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path, provider):
    monkeypatch.chdir(tmp_path)
    # A .env file changes the environment, so each test gets a copy.
    monkeypatch.setattr(os, "environ", {**os.environ, "MEMPAGE_EMBEDDINGS": "openai:embedder"})
    os.environ.update(OPENAI_BASE_URL=provider.url, OPENAI_API_KEY=KEY, MEMPAGE_MODEL="offline")


@pytest.fixture
def run(capsys, monkeypatch):
    def run_command(*argv, stdin="", status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode()), encoding="utf-8"))
        code = main(argv)
        out, err = capsys.readouterr()
        assert code == status, out + err
        return json.loads(out) if "--json" in argv and not status else out + err

    return run_command


def test_help_imports_nothing_heavy():
    program = "import sys, mempage.cli\ntry: mempage.cli.main(['--help'])\nfinally: print(*sys.modules)"
    out = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "consolidate" in out
    assert {"langchain_core", "pydantic", "chromadb", "rich"}.isdisjoint(out.split())


def test_the_demo_saves_compacts_restarts_and_finds(run, tmp_path):
    out = run("demo")
    for sign in ("offline stand-in", "+ Name: QuantumForge", "left the window", "gone from", "remember: The spare key"):
        assert sign in out
    assert list(tmp_path.iterdir()) == []


def test_send_then_browse(run):
    assert run("send", "My", "name", "is", "Ada", "--agent", "ada") == "(offline stand-in) I will remember that.\n"
    assert "Ada" in run("send", "--agent", "ada", "--thread", "new", "--json", stdin="What is my name?\n")["text"]
    assert run("agents", "--json") == [{"id": "ada", "threads": 2, "messages": 5, "passages": 1}]
    assert "ada" in run("agents")
    assert "[MEMORY]" in run("context", "--agent", "ada")
    assert run("context", "--agent", "ada", "--json")["window"] == 32_000
    assert run("recall", "Ada", "--agent", "ada", "--role", "user", "--json")[0]["text"] == "My name is Ada"
    assert "What is my name?" in run("recall", "--agent", "ada", "--thread", "new")
    assert run("recall", "Ada", "--agent", "ada", "--thread", "new", "--json")[0]["thread"] == "new"
    assert "Nothing found" in run("recall", "--agent", "ada", "--end", "2001-01-01")
    assert "Choose one with --agent: ada" in run("recall", "Ada", status=1)


def test_send_learns_unless_it_is_told_not_to(run):
    run("send", "I live in Leeds.", "--no-learn")
    run("send", "I work at a foundry.")
    learned = [one["text"] for one in run("facts", "--json") if one["topic"]]
    assert learned == ["I work at a foundry."]


def test_learn_counts_in_plain_words(run):
    run("send", "I live in Leeds.", "--no-learn")
    assert "Read 1 message, learned 1 fact and ended 0 older facts. That took " in run("learn")


def test_a_newcomers_mistakes_get_the_next_step(run, tmp_path):
    assert "Start one with mempage chat" in run("facts", status=1)
    assert "Bad option timezone: 'Leeds' is no IANA" in run("send", "Hi", "--timezone", "Leeds", status=1)
    for name in ("notes.md", "notes.json"):
        (tmp_path / name).write_text("# Notes")
    assert "mempage archive ingest" in run("import", "notes.md", status=1)
    assert "ingest" not in run("import", "notes.json", status=1)


def test_learning_finds_out_the_window_of_a_small_server(run, provider):
    provider.summarise = lambda _: '{"facts": [{"quote": "I keep bees", "fact": "The user keeps bees."}]}'
    assert run("send", "I keep bees.", "--model", "test-model") == "Noted.\n"
    assert [one["text"] for one in run("facts", "--json")] == ["The user keeps bees."]


def test_core_commands(run):
    run("core", "set", "human", "Likes", "tea")
    run("core", "append", "human", "Likes cats")
    assert "+ Likes cats" in run("core", "history", "human")
    assert run("core", "revert", "human", "2", "--json")[0]["value"] == "Likes tea"
    run("core", "attach", "tasks", "team")
    run("core", "set", "tasks", "Buy wax")
    assert "Buy wax" in run("core", "attach", "tasks", "team", "--agent", "bob", "--read-only")
    assert "read-only" in run("core", "set", "tasks", "x", "--agent", "bob", status=1)
    run("core", "detach", "tasks")
    assert "tasks" not in run("core")
    assert "input is empty" in run("core", "set", "human", status=1)
    run("core", "set", "humna", "Typo")
    run("core", "delete", "humna")
    assert "Typo" not in run("core")
    assert "Expected: show" in run("core", "revert", "human", status=1)


def test_archive_commands(run, tmp_path):
    (note,) = run("archive", "add", "Bees like thyme", "--tag", "garden", "--json")
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "wax.md").write_text("Wax is in the shed.")
    (tmp_path / "docs" / "broken.pdf").write_text("not a PDF")
    assert "broken.pdf" in run("archive", "ingest", "docs", status=1)
    assert "wax.md" in run("archive", "search", "wax")
    run("archive", "update", note["id"], "Bees like sage")
    assert [found["text"] for found in run("archive", "list", "--tag", "garden", "--json")] == ["Bees like sage"]
    run("archive", "delete", note["id"])
    assert "no passage" in run("archive", "get", note["id"], status=1)
    run("archive", "attach", "team")
    run("archive", "add", "Shared note", "--shared", "team")
    run("archive", "detach", "team")
    assert "Shared note" not in run("archive")


def test_import_consolidate_export_inspect_and_reindex(run, tmp_path):
    (tmp_path / "chat.json").write_text(json.dumps([{"role": "user", "content": "I live in Oslo."}]))
    assert "1 message" in run("import", "chat.json", "--agent", "ada")
    assert "+ I live in Oslo." in run("consolidate", "--agent", "ada")
    run("export", "ada.jsonl", "--agent", "ada")
    assert "agent 'ada'" in run("import", "ada.jsonl", "--data-dir", "elsewhere")
    assert "Oslo" in run("core", "--agent", "ada", "--data-dir", "elsewhere")
    assert "overwrite" in run("import", "ada.jsonl", status=1)
    assert "1 message" in run("reindex", "--agent", "ada")
    assert "did not write it" in run("export", "chat.json", "--agent", "ada", status=1)
    run("inspect", "--agent", "ada")
    run("inspect", "--agent", "ada")
    assert (tmp_path / "mempage.html").read_text(encoding="utf-8").lower().startswith("<!doctype html")


def test_redact_and_erase_show_what_will_go_and_ask(run):
    run("send", "My name is Ada")
    assert "3 messages, 1 block version" in run("redact", "Ada", stdin="n\n", status=1)
    assert "pass --yes" in run("erase", status=1)
    assert "Ada" in run("core")
    run("redact", "Ada", stdin="y\n")
    assert "Name: [redacted]" in run("core")
    assert run("erase", "--yes", "--json")["threads"] == 1
    assert run("agents", "--json") == []


def test_notify_prints_an_answer_and_nothing_for_silence(run, provider):
    provider.script = [say("Time for tea"), say("")]
    assert run("notify", "timer", "--model", "m") == "Time for tea\n"
    assert run("notify", "timer", "--model", "m") == ""


def test_approval_across_commands_with_a_tool_of_the_users(run, provider, tmp_path):
    (tmp_path / "shop_tools.py").write_text('def pay(amount: int):\n    "Pays."\n    return f"Paid {amount}"\n')
    options = ("--model", "m", "--tools", "shop_tools:pay")
    provider.script = [call("pay", amount=90)]
    assert "mempage resume" in run("send", "Pay", *options, "--require-approval", "pay")
    assert run("resume") == "pay(amount=90)\n"
    assert "Paid 9\n" in run("resume", "edit", '{"amount": 9}', *options)


def test_chat_has_commands_diffs_and_approvals(run):
    lines = "My name is Ada\ny\n/memory\n/context\n/search Ada\n/help\n/thread two\nWhat is my name?\n/quit\n"
    out = run("chat", "--require-approval", "core_memory_save", stdin=lines)
    for sign in ("model offline stand-in", "human (9/2000", "instructions", "main user: My name", "Ctrl-C cancels"):
        assert sign in out
    assert "I remember: Name: Ada" in out


def test_a_greeting_says_how_long_the_user_was_away(run):
    with Memory() as memory:
        memory.recall.add([{"role": "user", "content": "Bye", "time": datetime.now(UTC) - timedelta(days=3, hours=1)}])
    assert "logged in after 3 days away" in run("chat", "--greet")


def test_stored_text_sends_no_escape_sequence_or_markup(run, provider):
    provider.script = [say("\x1b[2J\x9b31m[bold]loud[/bold]\u202e")]
    for out in (run("send", "Hi", "--model", "m"), run("recall"), run("context")):
        assert "[bold]loud[/bold]" in out
        assert set("\x1b\x9b\u202e").isdisjoint(out)


def test_without_a_model_both_ways_forward_are_named_and_dotenv_is_one(run, tmp_path):
    del os.environ["MEMPAGE_MODEL"]
    out = run("chat", status=1)
    assert "OPENAI_API_KEY" in out
    assert "--model offline" in out
    (tmp_path / ".env").write_text("MEMPAGE_MODEL=test-model\n")
    assert run("send", "Hello", "--no-learn") == "Noted.\n"


def test_a_failure_is_one_line_and_the_message_is_kept(run, provider, tmp_path):
    os.environ["OPENAI_API_KEY"] = "sk-mistaken"
    (tmp_path / "file").touch()
    for options, cause in ((("--model", "m"), "key was refused"), (("--data-dir", "file/x"), "Cannot write")):
        (line,) = run("send", "The first thing", *options, status=1).splitlines()
        assert cause in line
        assert "sk-mistaken" not in line
    os.environ["OPENAI_API_KEY"] = KEY
    run("send", "The second thing", "--model", "m")
    assert "The first thing" in provider.requests[-1].text


@pytest.mark.slow
def test_in_a_terminal_ctrl_c_cancels_the_turn_and_history_comes_back(provider):
    pexpect = pytest.importorskip("pexpect")
    asked, released = threading.Event(), threading.Event()
    provider.script = [lambda _: asked.set() or (released.wait(120) and "late")]

    def start():
        env = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        # A test run in the background has SIGINT ignored, which the child would inherit.
        hear_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        command = ["-m", "mempage", "chat", "--model", "m"]
        chat = pexpect.spawn(sys.executable, command, env=env, timeout=60, preexec_fn=hear_ctrl_c)
        chat.expect("you>")
        return chat

    def leave(chat):
        chat.expect("you>")
        chat.sendeof()
        chat.expect(pexpect.EOF)
        assert chat.wait() == 0

    chat = start()
    chat.send("Hang\r")
    assert asked.wait(90)
    chat.sendintr()
    chat.expect("Cancelled.*you>")
    released.set()
    chat.send("My name is Ad\x1b[D\x1b[Ca\r")
    chat.expect(r"\x1b\[32m  \+ Name: Ada.*Saved")
    leave(chat)

    chat = start()
    chat.send("\x1b[A")
    chat.expect("My name is Ada")
    chat.send("\r")
    chat.expect("Saved")
    leave(chat)
