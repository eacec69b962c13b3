"""Reminders fire once, on time or saying how late."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

import pytest

from mempage import errors
from mempage.stores.reminders import Reminders
from mempage.testing import FakeModel, call, say
from tests.cli.test_cli import quick, run  # noqa: F401 - fixtures
from tests.stores.test_contract import holders, sql, storage  # noqa: F401 - fixtures, for both back ends
from tests.support import provider as served
from tests.support.clocks import Clock

BERLIN = ZoneInfo("Europe/Berlin")
folder_only = pytest.mark.parametrize("either_storage", ["folder"], indirect=True)


@pytest.fixture
def clock():
    return Clock(datetime.fromisoformat("2026-03-27T11:00Z"))


@pytest.fixture
def model():
    return FakeModel(default=say("Ding"))


@pytest.fixture
def start(make_agent, model, clock):
    defaults = {"model": model, "clock": clock, "timezone": BERLIN, "reminders": True, "embeddings": False}
    return lambda name="ada", **options: make_agent(name, **defaults | options)


def events(agent, thread="main"):
    return [message.text for message in agent.memory.recall.messages(thread) if message.role == "event"]


def offered(request):
    return {tool["function"]["name"] for tool in request.tools}


@folder_only
def test_the_model_sets_lists_and_cancels_and_one_fires_once_after_a_restart(start, model, clock):
    with start() as agent:
        model.then(
            call("set_reminder", when="after lunch", text="吃药"),
            [call("set_reminder", when="明天早上8点", text="吃药")] * 2
            + [call("set_reminder", when="daily", text="Water")],
        )
        agent.send("明天早上8点提醒我吃药", "phone")
        assert "set_reminder(when" in model.requests[0].last.text and "Write it like" in model.requests[1].last.text
        assert "Sat 2026-03-28 08:00" in model.requests[2].text
        model.then(call("list_reminders"), call("cancel_reminder", id="tea"), call("cancel_reminder", id="water"))
        agent.send("Remind me what is planned, and leave the plants")
        assert "set_reminder" not in model.requests[3].last.text
        assert "09:00, then every day): Water" in model.requests[4].last.text and "Error" in model.requests[5].last.text
        assert agent.wake() == []
    clock.advance(hours=20)
    (reply,) = (agent := start()).wake()
    assert (reply.text, reply.reminder.text, reply.reminder.thread) == ("Ding", "吃药", "phone")
    assert "吃药" in model.requests[-1].last.text and "late" not in events(agent, "phone")[0]
    assert agent.wake() == start().wake() == agent.reminders() == []


@folder_only
async def test_a_repeat_keeps_its_hour_over_summer_time_and_missed_ones_fire_as_one(start, clock):
    start().remind("every day 9:00", "Pills")
    worker = start(timezone="Asia/Tokyo")
    fired = [f"{clock.now:%d %H:%M}" for _ in range(72) if clock.advance(hours=1) and await worker.awake()]
    assert fired == ["28 08:00", "29 07:00", "30 07:00"]
    clock.advance(days=4)
    assert len(worker.wake()) == 1 and "3 days late" in events(worker)[-1]
    assert worker.reminders()[0].due == datetime(2026, 4, 4, 9, tzinfo=BERLIN)


def test_workers_side_by_side_deliver_each_once(start, clock):
    workers = [start() for _ in range(3)]
    for number in range(3):
        workers[0].remind(timedelta(minutes=number), f"Number {number}")
    clock.advance(hours=1)
    with ThreadPoolExecutor(3) as pool:
        given = [reply.reminder.text for replies in pool.map(lambda w: w.wake(), workers) for reply in replies]
    assert sorted(given) == ["Number 0", "Number 1", "Number 2"] and len(events(workers[0])) == 3


@folder_only
@pytest.mark.parametrize("earlier", [[], ["Hello"]])
def test_while_the_model_is_down_it_stays_due_and_no_events_pile_up(start, model, clock, earlier):
    agent = start()
    list(map(agent.send, earlier))
    agent.remind("in 1 minute", "Tea")
    for _ in range(3):
        model.then(RuntimeError("down"))
        clock.advance(hours=1)
        with pytest.raises(errors.ProviderError):
            agent.wake()
    clock.advance(hours=2)
    assert [reply.text for reply in agent.wake()] == ["Ding"]
    (event,) = events(agent)
    assert "4 hours late" in event and model.requests[-1].text.count("Tea") == 1
    assert [m.text for m in agent.memory.recall.messages() if m.role == "user"] == earlier


@folder_only
def test_a_failure_holds_up_no_other_thread_and_a_later_turn_does_not_swallow_it(start, model, clock, caplog):
    agent = start()
    agent.remind("in 1 minute", "Tea")
    agent.remind("in 2 minutes", "Bread", "kitchen")
    clock.advance(minutes=2)
    model.then(RuntimeError("down"))
    assert [reply.reminder.text for reply in agent.wake()] == ["Bread"] and "stays due" in caplog.text
    agent.send("Hello")
    assert [reply.reminder.text for reply in agent.wake()] == ["Tea"] and not agent.reminders()


@folder_only
def test_after_a_crash_behind_the_turn_the_stored_reply_is_given(start, model, clock, monkeypatch):
    start().remind("in 1 minute", "Tea")
    clock.advance(minutes=1)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Reminders, "advance", lambda *_: 1 / 0)
        start().wake()
    clock.advance(hours=1)
    assert [reply.text for reply in start().wake()] == ["Ding"]
    assert len(model.requests) == 1 and start().wake() == []


@folder_only
def test_it_waits_for_a_paused_thread(start, model, clock):
    agent = start(require_approval=["set_reminder"])
    agent.remind(clock.now, "Tea")
    model.then(call("set_reminder", when="Monday", text="Bins"))
    assert agent.send("Bins on Monday").pending and agent.wake() == []
    agent.resume("approve")
    assert len(agent.wake()) == 1 and [reminder.text for reminder in agent.reminders()] == ["Bins"]


def test_they_are_exported_shown_redacted_and_erased(start, clock, tmp_path, holders):  # noqa: F811
    agent, copy = start(), start("copy", timezone="UTC")
    agent.remind("every other Friday 18:00", "Feed zq7xkestrel", "birds")
    agent.memory.export(path := tmp_path / "ada.jsonl")
    assert copy.memory.load(path).reminders == 1
    assert copy.reminders() == agent.reminders() and copy.reminders()[0].every == "2 weeks"
    with pytest.raises(errors.ConflictError):
        copy.memory.load(path)
    page = agent.memory.inspect(tmp_path / "page.html").read_text("utf-8")
    assert all(part in page for part in ("Feed zq7xkestrel", "18:00", '"2 weeks"'))
    assert agent.memory.redact("zq7xkestrel").reminders == copy.memory.erase().reminders == 1
    assert agent.reminders()[0].text == "Feed [redacted]" and not holders("zq7xkestrel")
    path.write_text(path.read_text().replace("2 week", "0 week"))
    with pytest.raises(errors.InputError, match="every"):
        copy.memory.load(path)


@folder_only
def test_the_tools_are_opt_in_and_give_way_to_the_users_and_to_a_small_window(start, model, caplog):
    def set_reminder(note: str) -> str:
        """The app's own."""
        return "Mine"

    start(reminders=False).send("Remind me at 5")
    assert "set_reminder" not in offered(model.requests[-1]) | set(model.requests[-1].text.split())
    model.then(call("set_reminder", note="x"))
    start(tools=[set_reminder]).send("Remind me at 5")
    assert model.requests[-1].last.text == "Mine"
    smallest = next(size for size in range(2000, 4000, 50) if _opens(start, size))
    assert start("small", context_window=smallest).send("Remind me at 5").text and "no room" in caplog.text
    assert "set_reminder" not in offered(model.requests[-1])
    start("large", context_window=3700).send("Hello")
    assert "set_reminder" in offered(model.requests[-1])


def _opens(start, window):
    try:
        return start("small", context_window=window, reminders=False)
    except errors.ConfigError:
        return None


@folder_only
def test_one_cron_line_serves_every_agent(run, start, data_dir):  # noqa: F811
    os.environ["MEMPAGE_HOME"] = str(data_dir)
    start().remind("today 18:00", "Tea")
    start("bo", timezone="Asia/Shanghai").remind("tomorrow 8:00", "吃药")
    (later,) = run("reminders", "set", "in 2 hours", "Not", "yet", "--agent", "cy", "--json")
    assert run("wake", "--agent", "cy") == ""
    given = run("wake", "--all", "--json")
    assert [(one["agent"], one["reminder"]["due"]) for one in given] == [
        ("ada", "2026-03-27T18:00:00+01:00"),
        ("bo", "2026-03-28T08:00:00+08:00"),
    ]
    assert "吃药" in given[1]["text"] and "days late" in given[1]["text"] and run("wake", "--all") == ""
    assert "Not yet" in run("reminders", "--agent", "cy")
    assert run("reminders", "cancel", later["id"], "--agent", "cy", "--json") == []
    assert "no reminder" in run("reminders", "cancel", later["id"], "--agent", "cy", status=1)


@folder_only
def test_an_open_chat_wakes_by_itself_and_keeps_what_is_being_typed(run, start, data_dir):  # noqa: F811
    pexpect = pytest.importorskip("pexpect")
    environment = os.environ | {"MEMPAGE_HOME": str(data_dir), "MEMPAGE_EMBEDDINGS": "off", "TERM": "xterm"}
    agent = start("default")
    with pexpect.spawn(
        sys.executable, ["-m", "mempage", "chat"], env=environment, timeout=60, encoding="utf-8"
    ) as chat:
        chat.expect("you>")
        chat.send("My name ")
        agent.remind(timedelta(0), "Take the bread out")
        chat.expect("Noted: Reminder for .*Take the bread out")
        chat.send("is Ada\r")
        chat.expect("I will remember")
    assert len(events(agent)) == 1 and "My name is Ada" in [m.text for m in agent.memory.recall.messages()]


def test_a_chat_says_when_the_model_only_promised(run, provider):  # noqa: F811
    steps = iter(
        [served.say("I will."), served.call("set_reminder", when="in 2 hours", text="Tea"), served.say("Set.")]
    )
    provider.policy = lambda _: next(steps)
    chat = partial(run, "chat", "--model", "m", "--no-learn")
    assert "No reminder was set" in chat(stdin="Remind me of tea in 2 hours\n")
    assert "No reminder was set" not in (out := chat(stdin="Remind me!\n/reminders\n")) and "  Tea" in out


@folder_only
def test_the_model_reads_the_time_that_was_set_even_after_it_has_replied(start, model):
    model.then([call("set_reminder", when="tomorrow at 2:30", text="Vet"), say("Will do.")], say("Saturday, 14:30."))
    assert start().send("Remind me of the vet tomorrow at 2:30").text.endswith("Saturday, 14:30.")
    assert "Sat 2026-03-28 14:30" in model.requests[1].text
