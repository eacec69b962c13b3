import json
from datetime import UTC, datetime

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_to_dict

from mempage.errors import InputError
from mempage.transfer.importing import agent_name_in
from tests.support.documents import zipped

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
    "copied from a chat": f"```json\n// Spain\n{json.dumps(OPENAI)}\n```",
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
        return memory.load(tmp_path / "chat", **options)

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
        ('[{"role": "user", "content": "x"},]', "Remove the comma"),
        ("[1, 2, 3]", "format is not known"),
        ([{"id": 1, "name": "Oars"}], "format is not known"),
        ([{"speaker": "Ada", "text": "Hi"}], "format is not known"),
        ({"messages": [{"sender_name": "Ada", "content": "Hi"}]}, "format is not known"),
        ([{"type": "message", "user": "U1", "text": "Hi"}], "format is not known"),
        ([*user("fine"), {"text": "Hi"}], "Item 2 is no message"),
        ({"total_files": 1, "data_files": [{"filename": "memories-000.zip"}]}, "only lists the parts"),
        ("[" * 100_000, "nested"),
        ([*user("fine"), {"role": "user"}], "Message 2 .* `content`"),
        ([*user("fine"), {"role": "narrator", "content": "x"}], "Message 2 .*'narrator'"),
        ([{"role": "user", "content": "x", "time": "01/02/2024"}], "'01/02/2024' is not a time.*--date-order"),
        ([{"role": "user", "content": "x", "time": 45000}], "45000 is not a time.*1970"),
        ([{"mapping": {"a": {"message": {"id": "a"}}}}], "chatgpt format.*author"),
        (json.dumps(OPENAI)[:-1], "cut short"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_names_the_cause_and_adds_nothing(memory, load, content, cause):
    with pytest.raises(InputError, match=f"chat\\. .*{cause}"):
        load(content)
    assert memory.threads() == []


def test_history_is_added_even_with_overwrite(memory, load, tmp_path):
    load(OPENAI)
    assert agent_name_in(tmp_path / "chat") is None
    load(user("More."), overwrite=True)
    assert len(said(memory)) == 4


def chatgpt(title, id, *texts):
    def node(name, parent, role, text, second=0, **more):
        content = {"content_type": "text", "parts": [text]}
        message = {"author": {"role": role}, "content": content, "create_time": NINE.timestamp() + second, **more}
        return {f"{id}{name}": {"parent": f"{id}{parent}", "message": message}}

    mapping = {f"{id}root": {"parent": None, "message": None}} | node("-2", "root", "system", "")
    mapping |= node("-1", "-2", "assistant", "search()", recipient="web")
    for at, text in enumerate(texts):
        mapping |= node(at, at - 1, ("user", "assistant")[at % 2], text, 60 * at)
    mapping |= node("other", 0, "assistant", "Discarded.", 9999)
    return {"title": title, "id": id, "mapping": mapping, "current_node": f"{id}{len(texts) - 1}"}


def by_thread(memory):
    return {thread: said(memory, thread) for thread in memory.threads()}


@pytest.mark.parametrize("packing", ["json", "zip", "folder"])
def test_chatgpt_gives_a_thread_per_conversation_along_its_live_branch(memory, tmp_path, packing):
    chats = [chatgpt("Pets", "a", "A name?", "Moss. \ue200cite\ue202turn0\ue201"), chatgpt("Pets", "b", "A name?")]
    (folder := tmp_path / "folder").mkdir()
    (tmp_path / "json").write_text(json.dumps(chats))
    parts = {f"conversations-00{at}.json": json.dumps([chat]) for at, chat in enumerate(chats)} | {"user.json": "{}"}
    (tmp_path / "zip").write_bytes(zipped({f"export/{name}": text for name, text in parts.items()}))
    for name, text in parts.items():
        (folder / name).write_text(text)
    report = memory.load(tmp_path / packing)
    assert (report.threads, report.messages, report.undated) == (2, 3, 0)
    assert report.left_out[:2] == ("2 message(s) on discarded branches", "2 step(s) of reasoning or tool use")
    assert sorted(by_thread(memory).values()) == [["A name?"], ["A name?", "Moss."]]
    assert [message.time for message in memory.recall.messages("Pets")] == [NINE, NINE.replace(minute=1)]


def test_a_conversation_that_was_renamed_and_went_on_adds_only_what_is_new(memory, load):
    load([chatgpt("Pets", "a", "A name?", "Moss.")])
    assert load([chatgpt("Tortoise", "a", "A name?", "Moss.", "Thanks.")]).messages == 1
    assert by_thread(memory) == {"Pets": ["A name?", "Moss.", "Thanks."]}


def test_titled_chats_that_are_in_the_default_thread_go_on_there(memory, load):
    chats = [{"title": text, "messages": user(text)} for text in ("one", "two")]
    assert [load(lines(chats[:count])).messages for count in (1, 2, 2)] == [1, 1, 0]
    assert by_thread(memory) == {"import": ["one", "two"]}


def test_a_named_thread_takes_every_conversation(memory, load):
    chats = [chatgpt("Pets", "a", "Hi"), chatgpt("Bees", "b", "Hi")]
    assert [load(chats, thread="old").messages for _ in range(2)] == [2, 0]
    assert by_thread(memory) == {"old": ["Hi", "Hi"]}


SHAREGPT = [{"from": "human", "value": "Bees?"}, {"from": "gpt", "value": "Yes."}]
GEMINI = [
    {"role": "user", "parts": [{"text": "Bees?"}]},
    {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": "Yes."}]},
]
CLAUDE = [
    {"uuid": "1", "sender": "human", "text": "Bees?", "content": []},
    {"uuid": "2", "parent_message_uuid": "1", "sender": "assistant", "text": "Discarded."},
    {
        "uuid": "3",
        "parent_message_uuid": "1",
        "sender": "assistant",
        "content": [{"type": "thinking"}, {"text": "Yes."}],
    },
]
NODES = {
    "1": {"id": "1", "parentId": None, "role": "user", "content": "Bees?"},
    "2": {"id": "2", "parentId": "1", "role": "assistant", "content": '<details type="reasoning">Hm.</details>\nYes.'},
    "3": {"id": "3", "parentId": "1", "role": "assistant", "content": "Discarded."},
}
WEBUI = {"title": "Hives", "history": {"currentId": "2", "messages": NODES}, "messages": []}
FORMATS = {
    "claude": ([{"uuid": "c", "name": "Hives", "created_at": NINE.isoformat(), "chat_messages": CLAUDE}], 0),
    "claude with a gap": ({"chat_messages": [CLAUDE[0], CLAUDE[2] | {"parent_message_uuid": "gone"}]}, 2),
    "sharegpt": ([{"id": "s", "conversations": SHAREGPT}], 2),
    "sharegpt alone": ({"conversations": SHAREGPT}, 2),
    "gemini": ({"contents": GEMINI}, 2),
    "gemini history": (GEMINI, 2),
    "ai studio": (
        {"chunkedPrompt": {"chunks": [{"role": "user", "text": "Bees?"}, {"role": "model", "text": "Yes."}]}},
        2,
    ),
    "takeout": (
        [
            {
                "header": "Gemini",
                "products": [],
                "title": "Prompted Bees?",
                "time": NINE.isoformat(),
                "safeHtmlItem": [{"html": "<p>Yes."}],
            }
        ],
        0,
    ),
    "open webui": ([{"id": "w", "title": "Hives", "created_at": NINE.timestamp(), "chat": WEBUI}], 0),
    "open webui, older": ([WEBUI | {"timestamp": 1000 * NINE.timestamp()}], 0),
    "gradio": ([["Bees?", None], [None, "Yes."]], 2),
    "pairs": ([["user", "Bees?"], ["assistant", "Yes."]], 2),
    "dated chat": ({"created_at": NINE.isoformat(), "messages": [["user", "Bees?"], ["ai", "Yes."]]}, 0),
    "wrapped chats": ({"conversations": [{"title": "Hives", "messages": SHAREGPT}]}, 2),
}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_arrives_once_and_says_what_had_no_time(memory, load, name):
    content, undated = FORMATS[name]
    assert [(report.messages, report.undated) for report in (load(content), load(content))] == [(2, undated), (0, 0)]
    messages = memory.recall.messages(memory.threads()[0])
    assert [(message.role, message.text) for message in messages] == [("user", "Bees?"), ("assistant", "Yes.")]
    assert undated or {message.time for message in messages} == {NINE}


def test_nameless_conversations_that_start_alike_stay_apart(memory, load):
    chats = lines([{"conversations": [*SHAREGPT, {"from": "human", "value": last}]} for last in ("One", "Two")])
    assert [load(chats).messages for _ in range(2)] == [6, 0]
    assert sorted(by_thread(memory).values()) == [["Bees?", "Yes.", "One"], ["Bees?", "Yes.", "Two"]]


def test_mem0_memories_become_dated_passages(memory, load):
    found = {
        "results": [{"id": "1", "memory": "Keeps bees", "created_at": "2024-03-01T02:00:00-07:00", "user_id": "o"}]
    }
    assert [load(found).passages for _ in range(2)] == [1, 0]
    assert [(p.text, p.time, p.tags) for p in memory.archival.search()] == [("Keeps bees", NINE, ("user:o",))]


@pytest.mark.parametrize(
    "fields",
    [
        {"sent_at": "2024-03-01 09:00:00 UTC"},
        {"ts": "1709283600.000"},
        {"timestamp_ms": 1709283600000},
        {"time": 1709283600000000000},
        {"metadata": {"createdAt": {"$date": "2024-03-01T09:00:00Z"}}},
        {"timestamp": {"_seconds": 1709283600}},
        {"timestamp": "20240301090000"},
        {"date": 20240301, "time": "9:00"},
        {"time": "01.03.2024 09:00"},
        {"time": "Fri Mar 01 2024 17:00:00 GMT+0800 (China Standard Time)"},
        {"time": "2024年3月1日 上午9点"},
    ],
    ids=str,
)
def test_times_under_other_names_and_in_other_spellings(make_memory, tmp_path, fields):
    memory = make_memory(timezone="UTC")
    (tmp_path / "chat").write_text(json.dumps([{"role": "user", "content": "x", **fields}]))
    assert memory.load(tmp_path / "chat").undated == 0
    assert memory.recall.messages("import")[0].time == NINE


def test_a_zero_is_no_time(load):
    assert (
        load([{"role": "user", "content": str(zero), "time": zero} for zero in (0, "1970-01-01T00:00:00Z")]).undated
        == 2
    )


def test_one_date_settles_the_order_for_the_file(memory, load):
    def dated(*days):
        return [{"role": "user", "content": "x", "time": day} for day in days]

    load(dated("02/03/2026", "14/03/2026"), thread="a")
    load(dated("03/02/2026", "03/14/2026"), thread="b")
    load(dated("02/03/2026"), thread="c", date_order="dmy")
    assert {f"{memory.recall.messages(name)[0].time:%F}" for name in "abc"} == {"2026-03-02"}


def test_a_long_chat_is_read_and_written_in_pieces(memory, load, monkeypatch):
    monkeypatch.setattr("mempage.documents.json_text._READ_CHARS", 7)
    monkeypatch.setattr("mempage.transfer.histories._BATCH", 30)
    texts = [f'"{n % 9}" 蜂' for n in range(95)]
    text = json.dumps(user(*texts), indent=1)
    with pytest.raises(InputError, match="Line 380, column 12 is not valid"):
        load(text[: text.rindex(":")] + text[text.rindex(":") :].replace(":", "?"))
    assert [load(text).messages for _ in range(2)] == [95, 0]
    assert said(memory) == texts


def test_a_zip_that_cannot_be_imported_says_why(memory, tmp_path):
    whole = zipped({"conversations.json": json.dumps(OPENAI)})
    causes = {
        zipped({"chat.html": ""}): "no conversations.json",
        zipped({"conversations.json": bytes(51_000_000)}): "unpacks to 51 MB",
        zipped({"a.zip": zipped({"b.zip": zipped({"c.zip": whole})})}): "over 3 deep",
        zipped({"a.zip": zipped({"conversations.json": bytes(51_000_000)})}): "unpacks to 51 MB",
        whole[:-30]: "broken zip",
    }
    for content, cause in causes.items():
        (tmp_path / "a.zip").write_bytes(content)
        with pytest.raises(InputError, match=cause):
            memory.load(tmp_path / "a.zip")


@pytest.mark.parametrize(
    "empty", [{"title": "Draft", "id": "e"}, {"title": "Draft", "mapping": None}, {"id": "e", "mapping": {}}]
)
@pytest.mark.parametrize("wrapped", [False, True])
def test_an_empty_conversation_is_counted_and_the_rest_arrive(load, empty, wrapped):
    chats = [empty, chatgpt("Pets", "a", "A name?"), {}, None, empty]
    report = load({"conversations": chats} if wrapped else chats)
    assert report.messages == 1
    assert "2 conversation(s) in which no message was found" in report.left_out


def page(numbers, **more):
    return {"results": [{"id": str(n), "memory": f"Owns hive {n}"} for n in numbers], **more}


@pytest.mark.parametrize(
    ("content", "passages", "missing"),
    [
        (page(range(2), count=5, next="page=2"), 2, "3 of 5"),
        (page([4], count="5", next=None), 1, "4 of 5"),
        (page(range(2), total=5), 2, "3 of 5"),
        (page(range(20)), 20, "top_k"),
        (page(range(20))["results"], 20, "top_k"),
        ({"data": user("Hi"), "has_more": True}, 0, "further pages"),
        ([page(range(2), count=3, next="page=2"), page([2], count=3, next=None)], 3, None),
        ({"chats": [{"title": "A", "messages": user("Hi")}], "memories": page([1])["results"]}, 1, None),
    ],
)
def test_a_page_is_not_taken_for_the_whole(load, content, passages, missing):
    report = load(content)
    assert report.passages == passages
    assert [missing in note for note in report.left_out] == [True] * bool(missing)


MADE = {"type": "tool_use", "name": "create_file", "input": {"path": "/plan.md", "file_text": "Sow leeks."}}
CLAUDE_PARTS = {
    "conversations": {
        "conversations.json": [{"uuid": "c", "chat_messages": [{"sender": "assistant", "content": [MADE]}]}]
    },
    "memories": {"memories/a.json": {"conversations_memory": "Rows daily.", "project_memories": {"p": "Owns oars."}}},
    "projects": {
        "projects/p.json": {"uuid": "p", "name": "Bees", "docs": [{"filename": "h.md", "content": "Nine hives."}]}
    },
    "light_metadata": {"users.json": [{"uuid": "u", "full_name": "Ines"}]},
}


@pytest.mark.parametrize("packing", ["one zip", "parts", "parts in a zip"])
def test_all_of_claudes_export_arrives_however_it_is_packed(memory, tmp_path, packing):
    texts = {part: {name: json.dumps(value) for name, value in files.items()} for part, files in CLAUDE_PARTS.items()}
    zips = {f"{part}-000.zip": zipped(files) for part, files in texts.items()}
    (folder := tmp_path / "parts").mkdir()
    for name, content in zips.items():
        (folder / name).write_bytes(content)
    (tmp_path / "one zip").write_bytes(zipped({name: text for files in texts.values() for name, text in files.items()}))
    (tmp_path / "parts in a zip").write_bytes(zipped({f"Activity/{name}": part for name, part in zips.items()}))
    report = memory.load(tmp_path / packing)
    assert list(by_thread(memory).values()) == [["Sow leeks."]]
    assert {(passage.text, *passage.tags) for passage in memory.archival.search()} == {
        ("Claude's memory\n\nRows daily.", "claude:memory"),
        ("Claude's memory\n\nOwns oars.", "claude:memory"),
        ("Bees: h.md\n\nNine hives.", "project:Bees"),
    }
    assert [note.partition(":")[0] for note in report.left_out] == ["1 other file(s)"]
    one_part = memory.load(folder / "memories-000.zip")
    assert one_part.passages == 0
    assert one_part.left_out[0].startswith("conversations-000.zip, projects-000.zip in the same folder")


@pytest.mark.parametrize(
    ("names", "beside"),
    [(["a.zip", "b.zip"], "user.json"), (["conversations-0.zip", "conversations-1.zip"], "memories.json")],
)
def test_each_zip_within_a_zip_is_read_whatever_lies_beside_it(memory, tmp_path, names, beside):
    inner = {name: zipped({"conversations.json": json.dumps([chatgpt(name, name, "Hi")])}) for name in names}
    (tmp_path / "all.zip").write_bytes(zipped(inner | {beside: '{"conversations_memory": "Rows daily."}'}))
    memory.load(tmp_path / "all.zip")
    assert sorted(memory.threads()) == names


@pytest.mark.parametrize("label", ["Prompted ", "Eingegebener Prompt: ", "送信したメッセージ: ", "Ai întrebat ", ""])
def test_takeout_is_grouped_into_chats_in_any_language(memory, tmp_path, label):
    def activity(minute, title, chat=None, reply=None):
        return (
            {"header": "Gemini アプリ", "products": [], "title": title, "time": f"2026-03-01T09:0{minute}:00Z"}
            | ({"details": [{"url": f"https://gemini.google.com/app/{chat}"}]} if chat else {})
            | ({"safeHtmlItem": [{"html": f"<p>{reply}"}]} if reply else {})
        )

    prompts = ["Note: bees", "Wasps?", "Oars?", "Masts?", "Hulls?"]
    activities = [activity(at, label + prompt, "ab"[at % 2], "Yes.") for at, prompt in enumerate(prompts)]
    activities += [activity(6, label + "Sails?", "b"), activity(7, "Feedback")]
    (tmp_path / "a.zip").write_bytes(
        zipped({"Takeout/活動/活動.json": json.dumps(activities[::-1]), "Takeout/x.json": "{}"})
    )
    assert memory.load(tmp_path / "a.zip").left_out[0] == "1 activities without a prompt"
    assert by_thread(memory) == {
        "Note: bees": ["Note: bees", "Yes.", "Oars?", "Yes.", "Hulls?", "Yes."],
        "Wasps?": ["Wasps?", "Yes.", "Masts?", "Yes.", "Sails?"],
    }
