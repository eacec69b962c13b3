"""Paths, options, dates and pipes as people give them to the command."""

import io
import os
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from mempage.cli import main
from mempage.cli.opening import piped_reader
from mempage.cli.parser import parse
from mempage.entries import new_id
from mempage.errors import InputError
from mempage.language.times import timestamp
from tests.cli.test_cli import quick, run  # noqa: F401

# ruff: noqa: F811


@pytest.mark.parametrize("command", ["export", "inspect"])
def test_only_a_file_of_the_same_kind_is_replaced(run, tmp_path, command):
    os.environ.update(HOME=str(tmp_path), USERPROFILE=str(tmp_path))
    run("core", "set", "human", "Ada")
    (notes := tmp_path / "notes.txt").write_text("Try mempage.")
    for spelling in ("notes.txt", "~/notes.txt", "notes.txt/", "missing/../notes.txt"):
        assert "did not write it" in run(command, spelling, status=1)
    assert notes.read_text() == "Try mempage."
    for _ in range(2):
        run(command, "~/own")
    run("inspect" if command == "export" else "export", "own", status=1)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig", "gb18030"])
def test_dotenv_as_windows_saves_it(run, tmp_path, encoding):
    (tmp_path / ".env").write_bytes("A_ZONE=Asia/Tokyo\r\n# 这里是时区的设置\r\n".encode(encoding))
    run("agents")
    assert os.environ["A_ZONE"] == "Asia/Tokyo"


def test_chroma_does_not_trip_over_such_a_dotenv(tmp_path):
    (tmp_path / ".env").write_bytes("MEMPAGE_TIMEZONE=Asia/Tokyo\r\n".encode("utf-16"))
    program = "import mempage.cli as cli, sys; cli.main(['agents']); sys.modules['chromadb'].config.Settings()"
    subprocess.run([sys.executable, "-c", program], env=os.environ, check=True)


def test_chinese_survives_a_pipe_under_a_western_code_page(run, monkeypatch):
    run("core", "set", "human", stdin="我住在西门。")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(pipe := io.BytesIO(), "cp1252"))
    assert main(["core"]) == 0
    assert "我住在西门。" in pipe.getvalue().decode()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gb18030"])
def test_lines_piped_to_a_chat(monkeypatch, encoding):
    pipe = io.BufferedReader(io.BytesIO("我住在西门。\r\n你好\r\n".encode(encoding)))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe, "cp1252"))
    read = piped_reader()
    assert [read(""), read("")] == ["我住在西门。", "你好"]


def test_options_in_ordinary_spellings():
    assert parse(["recall", "--role", "User"]).role == ["user"]
    sizes = [parse(["context", "--context-window", size]).context_window for size in ("32k", "32K", "32,000", "0.032M")]
    assert sizes == [32_000] * 4


@pytest.mark.parametrize(
    ("spellings", "start", "end"),
    [
        (
            "2026/03/14|2026.3.14|14 March 2026|Mar 14th, 2026|2026年3月14日|２０２６-03-14|20260314|14/3/26|3/14/2026",
            (3, 14),
            (3, 15),
        ),
        ("March 2026|2026年3月|2026/03", (3, 1), (4, 1)),
    ],
)
def test_dates_in_ordinary_spellings(spellings, start, end):
    for text in spellings.split("|"):
        found = [datetime.fromtimestamp(timestamp(text, UTC, end=is_end), UTC) for is_end in (False, True)]
        assert found == [datetime(2026, *start, tzinfo=UTC), datetime(2026, *end, tzinfo=UTC)], text


@pytest.mark.parametrize("text", ["03/04/2026", "March 14", "9:30", "2026-14-03", "2026-03-14 09:30 CST", "45000"])
def test_a_date_that_would_be_a_guess_is_refused(text):
    with pytest.raises(InputError, match="is not a time"):
        timestamp(text, UTC)


def test_where_a_reminders_time_ends_is_not_guessed(run):
    for line in ("tomorrow 5pm call mum", "Friday at 7 swim", "in 10 minutes tea", "明天 下午3点 开会"):
        assert "each in quotes" in run("reminders", "set", *line.split(), status=1)
    assert run("reminders", "set", "明天", "吃药", "--json")[0]["text"] == "吃药"
    (quoted,) = run("reminders", "set", "tomorrow 8:00", "Friday", "report", "--json")
    assert quoted["text"] == "Friday report" and "T08:00" in quoted["due"]


def test_a_wrong_word_gets_the_commands_own_usage(run, capsys):
    assert "approve | reject [REASON]" in run("resume", "yes", status=1)
    with pytest.raises(SystemExit):
        main(["help", "reminders"])
    assert "set WHEN TEXT" in capsys.readouterr().out


def test_no_message_id_looks_like_an_option():
    assert not any(new_id().startswith("-") for _ in range(2000))
