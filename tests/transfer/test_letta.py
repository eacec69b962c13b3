import json
from datetime import UTC, datetime

import pytest

from mempage.errors import ConflictError, InputError
from mempage.transfer.importing import agent_name_in


def packed(**fields):
    return json.dumps({**fields, "time": "2025-03-01 09:00:00 AM UTC+0000"})


def message(role, text, **fields):
    return {"role": role, "content": [{"type": "text", "text": text}] if text else None, **fields}


def call(id, name, **args):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}


def says(id, text):
    return [
        message("assistant", "I should answer.", tool_calls=[call(id, "send_message", message=text)]),
        message("tool", packed(status="OK", message="None"), tool_call_id=id),
    ]


SUMMARY = "Note: 4 messages were hidden.\nThe following is a summary of the previous 4 messages:\n Ines keeps bees."
HISTORY = [
    message("system", "COMPILED PROMPT"),
    message("user", packed(type="login", last_login="Never")),
    message("user", packed(type="user_message", message="I keep bees in Porto.")),
    *says("c1", "How many hives?"),
    message("user", "Is it going to rain?"),
    message("assistant", "Check it.", tool_calls=[call("c2", "forecast", city="Porto", request_heartbeat=True)]),
    message("tool", packed(status="Failed", message="Service down"), tool_call_id="c2"),
    message("user", packed(type="heartbeat", reason="Function call failed")),
    *says("c3", "I cannot tell."),
    message("user", packed(type="system_alert", message=SUMMARY)),
]
IN_CONTEXT = [0, 11, 5, 6, 7, 8, 9, 10]
BLOCKS = [
    {"label": "human", "value": "Name: Ines", "limit": 5000, "description": None},
    {"label": "persona", "value": "I am Bea.", "limit": 5000, "read_only": True, "description": "Who I am"},
]
TOOL = {"id": "tool-0", "name": "forecast", "source_code": "open('ran', 'w')"}
COMMON = {"name": "bea", "system": "Be Bea.", "tool_exec_environment_variables": {"KEY": "hunter2"}}


def dated(history, zone=""):
    return [{**m, "created_at": f"2025-03-01T09:{n // 60:02}:{n % 60:02}{zone}"} for n, m in enumerate(history)]


def flat():
    shuffled = [7, 0, 10, 5, 11, 9, 6, 8]
    layout = {"core_memory": BLOCKS, "messages": dated(HISTORY), "in_context_message_indices": shuffled}
    return COMMON | layout | {"tools": [TOOL]}


def listed(blocks=BLOCKS, history=HISTORY, in_context=IN_CONTEXT, **fields):
    agent = COMMON | {
        "id": "agent-0",
        "messages": [{**m, "id": f"message-{n}"} for n, m in enumerate(dated(history, "+00:00"))],
        "in_context_message_ids": [f"message-{n}" for n in in_context],
        "block_ids": [f"block-{n}" for n in range(len(blocks))],
        "tool_ids": ["tool-0"],
    }
    numbered = [{**block, "id": f"block-{n}"} for n, block in enumerate(blocks)]
    return {"agents": [agent | fields], "blocks": numbered, "tools": [TOOL], "files": [], "groups": []}


def summary_first():
    file = listed()
    messages = file["agents"][0]["messages"]
    messages.insert(1, messages.pop())
    return file


LAYOUTS = {"flat": flat(), "listed": listed(), "twice": json.dumps(listed()), "summary first": summary_first()}


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(content):
        (tmp_path / "bea.af").write_text(json.dumps(content))
        return tmp_path / "bea.af"

    return write


def prompt_of(agent):
    context = agent.context()
    return context.system, str(context.messages)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_blocks_history_and_summary_arrive(make_memory, save, layout):
    memory, path = make_memory(timezone="Asia/Tokyo"), save(LAYOUTS[layout])
    report = memory.load(path)
    assert (agent_name_in(path), report.blocks, report.threads, report.messages) == ("bea", 2, 1, 6)
    assert (memory.core["human"].value, memory.core["human"].limit) == ("Name: Ines", 5000)
    assert (memory.core["persona"].read_only, memory.core["persona"].description) == (True, "Who I am")
    messages = memory.recall.messages("main", internal=True)
    assert [(m.role, m.text, m.thoughts) for m in messages] == [
        ("user", "I keep bees in Porto.", ()),
        ("assistant", "How many hives?", ("I should answer.",)),
        ("user", "Is it going to rain?", ()),
        ("assistant", "", ("Check it.",)),
        ("tool", "forecast(city: Porto) → Service down", ()),
        ("assistant", "I cannot tell.", ("I should answer.",)),
        ("summary", "Ines keeps bees.", ()),
    ]
    assert messages[0].time == datetime(2025, 3, 1, 9, 0, 2, tzinfo=UTC)
    left_out = "\n".join(report.left_out)
    for what in ("'forecast'", "system prompt", "1 heartbeat", "1 login", "environment variables"):
        assert what in left_out
    assert "hunter2" not in left_out
    assert not path.with_name("ran").exists()
    with pytest.raises(ConflictError):
        memory.load(path)


@pytest.mark.parametrize("layout", ["flat", "summary first"])
def test_the_agent_goes_on_with_the_window_it_had(make_agent, save, layout):
    agent = make_agent(prefetch=False)
    agent.memory.load(save(LAYOUTS[layout]))
    system, window = prompt_of(agent)
    assert "Ines keeps bees." in system
    assert "I am Bea." in system
    assert window.index("going to rain") < window.index("Service down") < window.index("I cannot tell")
    assert "hives" not in window
    assert "COMPILED" not in system + window
    assert agent.send("Thanks anyway.").stop_reason == "reply"
    assert "How many hives?" in [hit.text for hit in agent.memory.recall.search("hives")]


def test_a_window_larger_than_ours_is_compacted_on_the_next_turn(make_agent, save):
    history = [
        m for n in range(60) for m in (message("user", f"Question {n} " + "word " * 60), *says(f"c{n}", "Sure."))
    ]
    agent = make_agent(context_window=4000)
    agent.memory.load(save(listed(history=history, in_context=range(180))))
    assert agent.send("And now?").stop_reason == "reply"
    assert len(agent.memory.recall.messages()) >= 122


def test_only_the_summary_in_context_counts(make_agent, save):
    earlier = message("user", packed(type="system_alert", message=SUMMARY.replace("bees", "wasps")))
    agent = make_agent(prefetch=False)
    agent.memory.load(save(listed(history=[*HISTORY, earlier])))
    system, window = prompt_of(agent)
    assert "keeps bees" in system
    assert "wasps" not in system + window
    assert "going to rain" in window


def test_awkward_blocks_lose_no_text(memory, save):
    file = listed(
        [
            {"label": "notes", "value": "first"},
            {"label": "notes", "value": "second"},
            {"label": "notes_2", "value": "third"},
            {"label": "skills/git/rebase", "value": "x" * 30, "limit": 10},
            {"label": "two\nlines", "value": None, "limit": 10**9},
        ]
    )
    file["blocks"].append({"id": "stray", "label": "orphan", "value": "nobody's"})
    left_out = "\n".join(memory.load(save(file)).left_out)
    assert {label: block.value for label, block in memory.core.items() if block.version} == {
        "notes": "first",
        "notes_3": "second",
        "notes_2": "third",
        "skills/git/rebase": "x" * 30,
        "two lines": "",
    }
    for what in ("now 'notes_3'", "raised to fit", "'orphan', which is attached to no agent"):
        assert what in left_out
    assert memory.core.set("skills/git/rebase", "y" * 30).version == 2


def test_plain_replies_reasoning_approvals_and_parallel_results(memory, save):
    thinking = [{"type": "reasoning", "reasoning": "Two cities."}, {"type": "text", "text": "One moment."}]
    broken = {"id": "b", "function": {"name": "forecast", "arguments": '{"city": "Fa'}}
    returns = [{"tool_call_id": id, "status": "success", "func_response": f"sun {id}"} for id in "ab"]
    history = [
        message("user", '{"type": "heartbeat", "my": "own JSON"}'),
        {"role": "approval", "content": thinking, "tool_calls": [call("a", "forecast", city="Porto"), broken]},
        {"role": "approval", "approve": True},
        message("tool", "sun a", tool_returns=returns),
        {"role": "assistant", "content": "Sun in both."},
    ]
    memory.load(save(listed(history=history, in_context=[], agent_type="letta_v1_agent")))
    assert [(m.text, m.thoughts) for m in memory.recall.messages()] == [
        ('{"type": "heartbeat", "my": "own JSON"}', ()),
        ("One moment.", ("Two cities.",)),
        ("forecast(city: Porto) → sun a", ()),
        ('forecast(arguments: {"city": "Fa) → sun b', ()),
        ("Sun in both.", ()),
    ]


def test_attached_files_become_passages(memory, save):
    file = listed(source_ids=["source-0"])
    file["files"] = [
        {"id": "file-0", "source_id": "source-0", "file_name": "hives.md", "content": "Hive 3 has a new queen."},
        {"id": "file-1", "source_id": "source-0", "file_name": "scan.pdf", "content": None},
        {"id": "file-2", "source_id": "source-1", "file_name": "other.md", "content": "Someone else's."},
    ]
    report = memory.load(save(file))
    assert (report.passages, memory.archival.search("queen")[0].source) == (1, "hives.md")
    assert any("scan.pdf" in what for what in report.left_out)


def test_choosing_among_agents(make_memory, save):
    file = listed()
    file["agents"].insert(0, {"id": "agent-1", "name": "night", "agent_type": "sleeptime_agent"})
    assert "the agent 'night'" in make_memory("a").load(save(file)).left_out
    file["agents"].append({"id": "agent-2", "name": "cy", "block_ids": ["block-0"]})
    path = save(file)
    assert agent_name_in(path) is None
    for choice in (None, "nobody"):
        with pytest.raises(InputError, match=r"source_agent.*'bea'.*'cy'"):
            make_memory("b").load(path, source_agent=choice)
    assert make_memory("b").load(path, source_agent="cy").blocks == 1


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ({"agents": []}, "no agent"),
        ({"agents": "bea"}, "agents: .*list"),
        (listed(messages=[{"role": "wizard"}]), r"messages\.0\.role"),
        (listed(messages=[{"role": "user", "created_at": "soon"}]), "'soon' is not a time"),
        (listed([{"label": "big", "value": "x" * 1_000_001}]), "'big' is over the limit"),
        (json.dumps(listed())[:-50], "cut short"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_file_names_the_cause_and_changes_nothing(memory, save, file, cause):
    memory.core.set("human", "Name: Ada")
    with pytest.raises(InputError, match=rf"bea\.af\. .*{cause}"):
        memory.load(save(file), overwrite=True)
    assert (memory.core["human"].value, memory.threads()) == ("Name: Ada", [])
