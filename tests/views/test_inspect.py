"""The page of `mempage inspect` and the HTML for Jupyter, in a real browser."""

import os
import stat
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage

from mempage import Block
from mempage.errors import InputError, NotFoundError, StorageError
from mempage.testing import FakeModel, call, say
from mempage.views.diffs import diff
from tests.support.browser import chromium, chromium_path

# Playwright's sync API runs an event loop in this thread, so the browser must not outlive this file's tests.
pytestmark = pytest.mark.xdist_group("inspect")

HOSTILE = "</script><!--\"'><img src=x onerror=hit=1><script>hit=1</script>$script&lt;汉字"


@pytest.fixture(scope="module")
def browser():
    if not chromium_path():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not on PATH.")
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    """Fails the test if the page reports an error or fetches anything."""
    trouble = []
    with browser.new_page(offline=True) as opened:
        opened.set_default_timeout(20_000)
        opened.on("pageerror", lambda error: trouble.append(str(error)))
        opened.on("console", lambda message: trouble.append(message.text))
        opened.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))
        yield opened
    assert trouble == []


@pytest.fixture
def show(page, tmp_path):
    return lambda memory: page.goto(memory.inspect(tmp_path / "page.html").as_uri())


def texts(page, selector):
    return page.locator(selector).all_text_contents()


@pytest.fixture
def hostile(make_agent, tmp_path):
    """An agent with hostile text in every field, and its reply."""
    model = FakeModel(
        [
            [
                call("core_memory_save", inner_thoughts=f"thought{HOSTILE}", section=HOSTILE, memory=f"edit{HOSTILE}"),
                call(HOSTILE, **{HOSTILE: HOSTILE}),
            ],
            say(f"reply{HOSTILE}"),
        ],
        default=say("Yes."),
        summary=f"summary{HOSTILE}",
    )
    blocks = {HOSTILE: Block(value=f"value{HOSTILE}", description=f"about{HOSTILE}")}
    agent = make_agent(f"agent{HOSTILE}", model=model, blocks=blocks, context_window=4096)
    agent.memory.core.attach("tasks", shared=f"group{HOSTILE}")
    agent.memory.archival.attach(f"team{HOSTILE}")
    agent.memory.archival.add(f"passage{HOSTILE}", tags=[f"tag{HOSTILE}"], shared=f"team{HOSTILE}")
    (source := tmp_path / "&lt;汉字'.txt").write_text("From a file.")
    agent.memory.archival.ingest(source)
    reply = agent.send(HumanMessage(f"said{HOSTILE}\0\u2028", name=f"name{HOSTILE}"), thread=f"thread{HOSTILE}")
    while not agent.context().summary:
        agent.send(f"filler{HOSTILE}" * 10)
    return agent, reply


def assert_shown_as_text(page, *fields):
    shown = page.text_content("body" if page.url == "about:blank" else "main")
    assert [field for field in fields if f"{field}{HOSTILE}" not in shown] == []
    assert page.locator("img").count() == 0
    assert page.evaluate("window.hit") is None


def test_hostile_text_stays_text_on_the_page(hostile, show, page):
    show(hostile[0].memory)
    fields = "said name thread thought reply summary edit value about group team passage tag"
    assert_shown_as_text(page, *fields.split())
    assert page.text_content("h1") == f"Memory of agent{HOSTILE}"
    assert "&lt;汉字'.txt" in page.text_content("#archive")
    page.fill("#filter", "onerror=hit=1><script> $script")
    assert set(texts(page, "#archive mark")) == {"onerror=hit=1><script>", "$script"}
    assert_shown_as_text(page, "said")
    page.select_option("#thread", f"thread{HOSTILE}")
    assert "filler" not in page.text_content("#transcript")


def test_hostile_text_stays_text_in_jupyter(hostile, page):
    agent, reply = hostile
    memory = agent.memory
    views = [
        (reply, "reply thought"),
        (memory, "agent value edit about group"),
        (memory.core, "value"),
        (memory.core[HOSTILE], "value"),
        (memory.recall.messages(f"thread{HOSTILE}", internal=True), "said name thread thought reply"),
        (memory.archival.search("passage"), "passage tag team"),
        (agent.context(), "summary value filler"),
    ]
    for view, fields in views:
        page.set_content(view._repr_html_())
        assert_shown_as_text(page, *fields.split())


def test_the_context_is_a_bar_of_the_window_by_part(make_agent, page):
    agent = make_agent(context_window=4096)
    agent.send("My name is Ada")
    context = agent.context()
    page.set_content(context._repr_html_())
    whole = page.locator("div:has(> [title])").bounding_box()["width"]
    for part in ("tools", "core", "messages", "reply"):
        width = page.get_by_title(f"{part} {context.tokens[part]:,}").bounding_box()["width"]
        assert width / whole == pytest.approx(context.tokens[part] / 4096, abs=0.005)


def test_a_paused_reply_shows_what_waits(make_agent):
    html = make_agent(require_approval=["core_memory_save"]).send("My name is Ada")._repr_html_()
    assert "paused" in html
    assert "core_memory_save" in html


def test_jupyter_views_are_bounded(make_agent):
    agent = make_agent(model=FakeModel([say("r" * 300_000, "t" * 300_000)]))
    reply = agent.send("Go")
    agent.memory.recall.add([("user", f"{at} " + "word " * 400) for at in range(300)])
    agent.memory.core.set("human", "x" * 1_000_000, limit=1_000_000)
    hits = agent.memory.recall.messages("import")
    for view in (reply, hits, agent.memory, agent.context()):
        assert len(view._repr_html_()) < 100_000
        assert "more characters" in view._repr_html_()
    assert "and 250 more" in hits._repr_html_()


def test_a_diff_leads_to_the_message_behind_it(make_agent, show, page):
    agent = make_agent()
    agent.memory.recall.add([("user", f"Old {at}") for at in range(300)])
    agent.send("我叫王小明")
    agent.send("我叫王大明", thread="other")
    agent.memory.core.append("human", "Pays on time")
    show(agent.memory)
    by_app, replaced, _ = page.locator("#core .version").all()
    assert (texts(replaced, "del"), texts(replaced, "ins")) == (["小"], ["大"])
    assert "by app" in by_app.text_content()
    assert by_app.locator("button").count() == 0

    page.select_option("#thread", "main")
    replaced.get_by_text("我叫王大明").click()
    assert "Worth keeping." in page.text_content(".target .thought")
    assert page.text_content(".target .call").startswith('core_memory_replace {"section": "human"')
    assert page.input_value("#thread") == "other"


def test_the_chart_marks_each_compaction_and_leads_to_its_steps(make_agent, show, page):
    usage = {"input_tokens": 2000, "output_tokens": 7, "total_tokens": 2007}
    model = FakeModel(default=AIMessage("Yes.", usage_metadata=usage))
    agent = make_agent(model=model, context_window=4096, prefetch=False)
    events = [event for turn in range(12) for event in agent.stream(f"Turn {turn}. " + "Rain fell. " * 100)]
    compactions = sum(event.type == "compaction" for event in events)
    show(agent.memory)
    assert page.get_attribute("#chart .flag", "d").count("M") == compactions > 1
    assert texts(page, "#legend span") == ["prompt, estimated", "prompt, reported", "output", "compaction"]

    box = page.locator("#chart").bounding_box()
    page.mouse.click(box["x"] + box["width"] - 5, box["y"] + 50)
    assert "2,000 reported · 7 output" in page.text_content("#readout")
    assert page.locator("#transcript .assistant").last.get_attribute("class").endswith("target")
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.75, box["y"] + 50)
    page.mouse.up()
    assert page.text_content("#readout").startswith("4 steps")
    page.click("#unzoom")
    assert page.text_content("#readout").startswith("12 steps")


def test_a_long_history_is_paged_and_filtered_whole(make_memory, show, page):
    memory = make_memory()
    said = [f"Message {at}" for at in range(1500)]
    said[700] = "x " * 5000 + "The KEY (spare) is 在花盆下面"
    memory.recall.add([("user", text) for text in said])
    memory.archival.add(["The key is brass.", "The door is red."], tags=["house"])
    show(memory)
    assert texts(page, "#transcript .text") == said[:100]
    page.click("[title='Last page']")
    assert texts(page, "#transcript .text") == said[-100:]

    page.keyboard.type("/key")
    assert texts(page, "#archive .text") == ["The key is brass."]
    page.fill("#filter", "花盆 (spare key")
    assert texts(page, "#transcript mark") == ["KEY", "(spare", "花盆"]
    assert texts(page, "#archive .list") == ["Nothing to show."]
    page.get_by_text("Show all").click()
    assert texts(page, "#transcript .text") == [said[700]]
    page.click("#transcript article > button")
    assert page.text_content(".target + article .text") == "Message 701"


def test_a_new_agent_has_a_page_in_light_and_dark_that_fits_a_phone(make_agent, show, page):
    page.set_viewport_size({"width": 380, "height": 700})
    show(make_agent("a" * 500).memory)
    assert page.text_content("#chart") == "No model steps yet."
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        ink, paper = page.evaluate(
            "['color', 'backgroundColor'].map(name => +getComputedStyle(document.body)[name].match(/\\d+/)[0])"
        )
        assert (paper - ink if scheme == "light" else ink - paper) > 180


def test_the_page_is_private_and_holds_one_agents_memory(make_agent, tmp_path):
    make_agent("grace").send("My name is Hopper")
    agent = make_agent("ada")
    agent.send("My name is Lovelace. My PIN is 73519.")
    (path := tmp_path / "page.html").touch(0o644)
    assert "73519" in agent.memory.inspect(path).read_text(encoding="utf-8")
    agent.memory.redact("73519")
    html = agent.memory.inspect(str(path)).read_text(encoding="utf-8")
    assert ("Lovelace" in html, "Hopper" in html, "is 73519" in html) == (True, False, False)
    assert sys.platform == "win32" or stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_bad_path_or_agent_is_named_and_nothing_is_written(make_agent, make_memory, tmp_path):
    (folder := tmp_path / "out").mkdir()
    with pytest.raises(InputError, match="folder"):
        make_agent().memory.inspect(folder)
    with pytest.raises(StorageError, match="missing"):
        make_agent().memory.inspect(folder / "missing" / "page.html")
    with pytest.raises(NotFoundError, match="nobody"):
        make_memory("nobody").inspect(folder / "page.html")
    assert list(folder.iterdir()) == []


@given(*[st.text("ab \n汉", max_size=60)] * 2)
def test_a_diff_holds_both_texts(before, after):
    pieces = diff(before, after)
    assert "".join(text for kind, text in pieces if kind != "added") == before
    assert "".join(text for kind, text in pieces if kind != "removed") == after


def test_a_small_edit_of_a_huge_block_is_a_small_diff():
    lines = [f"Fact {at}\n" for at in range(80_000)]
    pieces = diff("".join(lines), "".join(lines).replace("Fact 40000", "Fact forty"))
    assert [piece for piece in pieces if piece[0] != "same"] == [("removed", "40000"), ("added", "forty")]
    assert len(str(pieces)) < 400


def test_a_fact_shows_its_history_and_leads_to_its_message(make_agent, show, page):
    agent = make_agent(timezone="UTC")
    said = {"2025-01-10": f"I live in Leeds{HOSTILE}", "2025-07-12": "I moved to Bristol."}
    agent.memory.recall.add([{"role": "user", "content": text, "time": day} for day, text in said.items()])
    agent.learn()
    show(agent.memory)
    (old,) = [text for text in texts(page, "#archive .passage") if "outdated" in text]
    assert "From 2025-01-10 until 2025-07-12" in old
    assert "then: I moved to Bristol." in old
    assert texts(page, "#archive .passage button")[0].startswith("← “I live in Leeds")
    agent.memory.forget(agent.memory.recall.search("Bristol", limit=1))
    agent.remind("every Friday 9:00", "Water the plants")
    show(agent.memory)
    assert "then every Fri" in texts(page, "#reminders article")[0]
    for mark, word in (("outdated", "Leeds"), ("forgotten", "Bristol")):
        page.fill("#filter", mark)
        (passage,), (message,) = texts(page, "#archive .past"), texts(page, "#transcript .message")
        assert word in passage and word in message
