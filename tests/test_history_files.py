import json
from datetime import UTC, datetime

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_to_dict

from mempage.errors import InputError
from mempage.transfer.importing import agent_name_in, import_file

CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Málaga"}'}}
OPENAI = [
    {"role": "user", "content": "Is it warm in Málaga?", "time": "2024-03-01T09:00:00Z"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "24 degrees"},
    {"role": "assistant", "content": [{"type": "text", "text": "Yes."}], "created_at": 1709283660},
]
LANGCHAIN = [
    HumanMessage("Is it warm in Málaga?", additional_kwargs={"timestamp": "2024-03-01T10:00:00+01:00"}),
    AIMessage("", tool_calls=[{"id": "c1", "name": "weather", "args": {"city": "Málaga"}}]),
    ToolMessage("24 degrees", tool_call_id="c1"),
    AIMessage("Yes.", response_metadata={"created": 1709283660000}),
]
NINE = datetime(2024, 3, 1, 9, tzinfo=UTC)


def lines(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


LAYOUTS = {
    "list": json.dumps(OPENAI, indent=2),
    "request": json.dumps({"model": "any", "messages": OPENAI}),
    "lines": lines(OPENAI),
    "lines of chats": lines([{"messages": OPENAI[:3]}, {"messages": OPENAI[3:]}]),
    "messages_to_dict": json.dumps(messages_to_dict(LANGCHAIN)),
    "dumpd": json.dumps(dumpd(LANGCHAIN)),
    "model_dump": lines(message.model_dump() for message in LANGCHAIN),
}


@pytest.fixture
def load(memory, tmp_path):
    def run(content, encoding="utf-8", **options):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / "chat").write_bytes(text.encode(encoding))
        return import_file(memory._store, tmp_path / "chat", **options)

    return run


def said(memory, thread="import"):
    return [message.text for message in memory.recall.messages(thread)]


def user(*texts):
    return [{"role": "user", "content": text} for text in texts]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_arrives_with_its_times_and_only_once(memory, load, layout):
    assert load(LAYOUTS[layout]).messages == 4
    assert load(LAYOUTS[layout]).messages == 0
    assert [(m.role, m.text, m.time) for m in memory.recall.messages("import", internal=True)] == [
        ("user", "Is it warm in Málaga?", NINE),
        ("assistant", "", NINE),
        ("tool", "weather(city: Málaga) → 24 degrees", NINE),
        ("assistant", "Yes.", NINE.replace(minute=1)),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_saved_on_windows(memory, load, encoding):
    load(lines(OPENAI).replace("\n", "\r\n\r\n"), encoding, thread="old")
    assert said(memory, "old")[0] == "Is it warm in Málaga?"
    assert memory.recall.search("warm")[0].thread == "old"


def test_a_file_that_grew_adds_its_new_messages_and_repeats_are_kept(memory, load):
    load(user("yes", "yes"))
    assert load(user("yes", "yes", "yes", "no")).messages == 2
    assert load(user("another chat", "yes")).messages == 2
    assert said(memory) == ["yes", "yes", "yes", "no", "another chat", "yes"]


def test_dated_files_may_overlap(memory, load):
    days = [{"role": "user", "content": "ok", "time": f"2024-05-0{day}"} for day in (1, 2, 2, 3)]
    load(days[:3])
    assert load(days[1:]).messages == 1
    assert [message.time.day for message in memory.recall.messages("import")] == [1, 2, 2, 3]


def test_two_files_that_both_count_from_one_lose_nothing(memory, load):
    first, second = ([{"id": 1, "role": "user", "content": text}] for text in ("first", "second"))
    assert [load(chat).messages for chat in (first, second, second, first)] == [1, 1, 0, 0]
    assert said(memory) == ["first", "second"]
    assert memory.recall.messages("import")[0].id == "1"


def test_an_undated_opening_takes_the_first_time(memory, load):
    load([{"role": "system", "content": "Be brief."}, *OPENAI])
    opening = memory.recall.messages("import")[0]
    assert (opening.role, opening.time) == ("event", NINE)


def test_old_and_broken_tool_calls_are_kept(memory, load):
    load(
        [
            {"role": "assistant", "content": None, "function_call": {"name": "add", "arguments": '{"a": 1'}},
            {"role": "function", "name": "add", "content": {"error": "bad"}},
        ]
    )
    step, result = memory.recall.messages("import", internal=True)
    assert step.calls[0].args == {"arguments": '{"a": 1'}
    assert (result.role, result.text) == ("tool", 'add() → {"error": "bad"}')


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("[]", "no messages"),
        ("Dear diary", "Line 1, column 1"),
        (lines(OPENAI)[:-20], "Line 4.*cut short"),
        ("[1, 2, 3]", "neither"),
        ("[" * 100_000, "nested"),
        ([*user("fine"), {"role": "user"}], "Message 2 .* `content`"),
        ([*user("fine"), {"role": "narrator", "content": "x"}], "Message 2 .*'narrator'"),
        ([{"role": "user", "content": "x", "time": "01/02/2024"}], "'01/02/2024' is not a time"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_names_the_cause_and_adds_nothing(memory, load, content, cause):
    with pytest.raises(InputError, match=f"chat\\. .*{cause}"):
        load(content)
    assert memory.threads() == []


def test_history_is_not_an_agent(memory, load, tmp_path):
    load(OPENAI)
    assert agent_name_in(tmp_path / "chat") is None
    with pytest.raises(InputError, match=r"recall\.add"):
        memory.load(tmp_path / "chat", overwrite=True)
    assert len(said(memory)) == 3
