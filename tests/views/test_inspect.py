"""The page, live and as a file, and the HTML for Jupyter, in a real browser."""

import io
import os
import re
import stat
import sys
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage
from playwright.sync_api import expect

from mempage import Block
from mempage.errors import InputError, NotFoundError, StorageError
from mempage.testing import FakeModel, call, say
from mempage.views import parts
from mempage.views.diffs import diff, splices
from tests.support.browser import chromium, chromium_path
from tests.support.serving import TOKEN, serving

# Playwright's sync API runs an event loop in this thread, so the browser must not outlive this file's tests.
pytestmark = pytest.mark.xdist_group("inspect")

HOSTILE = "</script><!--\"'><img src=x onerror=hit=1><script>hit=1</script>$script&lt;汉字"


@pytest.fixture(scope="module")
def browser():
    if not chromium_path():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not on PATH.")
    expect.set_options(timeout=20_000)
    with chromium() as running:
        yield running


LAPTOP, PHONE = {"width": 1366, "height": 650}, {"width": 380, "height": 700}


@pytest.fixture
def page(browser):
    """Fails the test if the page reports an error, or fetches anything but its own server's parts."""
    trouble = []
    with browser.new_page(viewport=LAPTOP) as opened:
        opened.set_default_timeout(20_000)
        opened.on("pageerror", lambda error: trouble.append(str(error)))
        opened.on("console", lambda message: "409" in message.text or trouble.append(message.text))
        own = re.compile(r"http://127\.0\.0\.1:\d+/api/")
        opened.on("request", lambda r: r.is_navigation_request() or own.match(r.url) or trouble.append(r.url))
        yield opened
    assert trouble == []


@pytest.fixture
def show(page, tmp_path, closing):
    """Opens an agent's page as a file, or live."""

    def show(agent, live=False):
        url = (
            f"{closing(serving(agent))}/?token={TOKEN}" if live else agent.memory.inspect(tmp_path / "p.html").as_uri()
        )
        page.goto(url)
        page.wait_for_selector("#view > *")

    yield show
    page.goto("about:blank")


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def follow(page, name, within="body"):
    """Clicks a link, and waits until its place is drawn."""
    drawn = page.query_selector("#view > *")
    page.locator(within).get_by_role("link", name=name).first.click()
    drawn.wait_for_element_state("hidden")


def search(page, words, total):
    page.fill("#filter", words)
    expect(page.locator("#totals")).to_have_text(total)


def tab_to(page, target):
    for _ in range(60):
        if target.evaluate("node => node === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"The keyboard does not reach {target}.")


def press(page, target):
    tab_to(page, target)
    page.keyboard.press("Enter")


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


@pytest.mark.parametrize("size", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_by_keyboard_a_fact_is_corrected_and_the_new_answer_traced_to_its_source(make_agent, show, page, size):
    agent = make_agent(learn=True)
    agent.send("I live in Leeds.", thread="first")
    page.set_viewport_size(size)
    show(agent, live=True)
    answer, tabs, view = page.locator(".bubble.assistant").last, page.locator("#tabs"), page.locator("#view")

    def ask(question, expected):
        if size is PHONE:
            press(page, tabs.get_by_text("Chat"))
        tab_to(page, page.get_by_label("Message"))
        page.keyboard.type(f"{question}\n")
        expect(answer).to_contain_text(expected)
        assert fits(page)

    ask("Where do I live?", "Leeds")
    press(page, tabs.get_by_text("Facts"))
    press(page, view.get_by_role("button", name="Correct"))
    page.keyboard.press("Control+A")
    page.keyboard.type("I live in York.\n")
    expect(page.locator(".fact:focus")).to_contain_text(re.compile("I live in York.*Before: I live in Leeds"))
    assert agent.memory.core["human"].value == "I live in York."

    ask("Tell me, where do I live?", "York")
    press(page, answer.get_by_role("link", name="Why this answer?"))
    line = view.locator("[id^=line-]")
    expect(line).to_contain_text("I live in York.")
    press(page, line.get_by_role("link", name="Show the fact"))
    expect(page.locator(".fact:focus")).to_contain_text("York")
    press(page, source := page.locator(".earlier a"))
    message = page.locator(".message:focus")
    expect(message).to_contain_text("I live in Leeds.")
    expect(message).to_contain_text("outdated")
    width = page.evaluate("document.querySelector('.message:focus .text').clientWidth")
    assert fits(page) and width > min(size["width"], 900) * 0.85
    press(page, view.get_by_role("button", name="Back"))
    expect(source).to_be_focused()


def test_the_live_page_changes_memory_and_follows_changes(make_agent, show, page):
    agent = make_agent(timezone="UTC", learn=True)
    agent.send("I am allergic to sesame.", thread="first")
    agent.send("What am I allergic to?")
    agent.remind("in 2 days", "Water the plants")
    show(agent, live=True)
    page.get_by_role("button", name="Forget").click()
    expect(page.get_by_role("button", name="Undo")).to_be_focused()
    assert agent.memory.facts.list() == [] and "sesame" not in page.inner_text("#chat")
    follow(page, "Core memory")
    follow(page, "changes")
    assert texts(page, ".version .text .struck") == ["I am allergic to sesame."] * 2
    assert "forgotten" in texts(page, ".version .source")[-1]
    follow(page, "Facts")
    follow(page, "Forgotten (1)")
    page.get_by_role("button", name="Restore").click()
    expect(page.locator("#chat")).to_contain_text("sesame")
    assert agent.memory.core["human"].value == "I am allergic to sesame."

    follow(page, "Core memory")
    page.get_by_role("button", name="Edit").last.click()
    page.keyboard.type("Be brief.")
    agent.memory.core.set("agent", "Be kind.")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#status")).to_contain_text("changed meanwhile")
    page.keyboard.press("Escape")
    expect(page.locator(".block").last).to_contain_text("Be kind.")
    page.get_by_role("button", name="Edit").last.click()
    page.keyboard.type("\nBe brief.")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#status")).to_contain_text("Saved")
    assert agent.memory.core["agent"].value == "Be kind.\nBe brief."

    follow(page, "Reminders")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#view")).to_have_text("No reminders.")
    assert agent.reminders() == []


def test_an_answer_shows_what_it_was_shown_and_nothing_that_is_gone_since(make_agent, show, page):
    model = FakeModel(default=say("Under the pot."), summary="They spoke of rain.")
    agent = make_agent(model=model, context_window=6000, blocks={"human": "Likes tea.\nHas a rash."})
    agent.memory.recall.add([("user", "I had a spare key cut, number 73519.")], "old")
    agent.memory.archival.add("The spare key is under the pot.")
    while not agent.context().summary:
        agent.send("Rain fell. " * 150)
    agent.send("Where is the spare key?")
    agent.memory.core.append("human", "Likes cake.")

    def why():
        show(agent)
        follow(page, "Conversations")
        follow(page, "Rain fell")
        follow(page, "Why this answer?", ".message:last-child")
        return page.inner_text("#view")

    words = re.compile("73519|key is under|tea|rash|cake|spoke of rain")
    assert words.findall(why()) == ["73519", "key is under", "tea", "rash", "spoke of rain"]
    follow(page, "Show in its conversation", ".message:has-text('73519')")
    assert "73519" in page.inner_text(".target") and page.inner_text("#view h2") == "old"
    agent.memory.redact("73519")
    agent.memory.forget([fact for fact in agent.memory.facts.list() if re.search("rash|pot", fact.text)])
    assert set(words.findall(why())) <= {"tea", "spoke of rain"} and "[redacted]" in page.inner_text("#view")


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


def assert_shown_as_text(page, shown, fields):
    assert [field for field in fields.split() if f"{field}{HOSTILE}" not in shown] == []
    assert page.locator("img").count() == 0
    assert page.evaluate("window.hit") is None


@pytest.mark.parametrize("live", [False, True])
def test_hostile_text_stays_text_on_the_page(hostile, show, page, live):
    show(hostile[0], live)
    page.fill("#filter", "onerror=hit=1><script> $script")
    expect(page.locator("#totals")).to_contain_text("matches")
    tabs = {
        "Conversations": "agent said name thread thought reply summary",
        "Core memory": "edit value about group",
        "Archive": "team passage tag",
    }
    for tab, fields in tabs.items():
        follow(page, tab, "#tabs")
        assert_shown_as_text(page, page.text_content("#memory"), fields)
    assert set(texts(page, "mark")) == {"onerror=hit=1><script>", "$script"}
    search(page, "&lt;汉字'.txt", "1 match")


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
        assert_shown_as_text(page, page.text_content("body"), fields)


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


def test_an_edit_leads_to_the_message_behind_it(make_agent, show, page):
    agent = make_agent()
    agent.send("我叫王小明")
    agent.send("我叫王大明", thread="other")
    agent.memory.core.append("human", "Pays on time")
    agent.memory.recall.add([("user", "Well. I work at the mill.")])
    agent.learn()
    show(agent)
    follow(page, "Core memory")
    follow(page, "changes")
    by_app, replaced = (page.locator(".version", has_text=words) for words in ("by app", "version 3"))
    assert (texts(replaced, "del"), texts(replaced, "ins"), texts(replaced, ".quote")) == (
        ["小"],
        ["大"],
        ["我叫王大明"],
    )
    assert texts(by_app, "ins, .quote") == ["Pays on time"]
    follow(page, "Well. I work at the mill.", ".version:has-text('(learning)')")
    assert page.inner_text(".target > .text") == "Well. I work at the mill."


def test_the_chart_marks_each_compaction_and_leads_to_its_steps(make_agent, show, page):
    def model(request):
        sent = 1500 + len(request.text) // 4
        return AIMessage("Yes.", usage_metadata={"input_tokens": sent, "output_tokens": 7, "total_tokens": sent + 7})

    agent = make_agent(model=FakeModel(model), context_window=4096, prefetch=False)
    events = [event for turn in range(12) for event in agent.stream(f"Turn {turn}. " + "Rain fell. " * 100)]
    show(agent)
    follow(page, "Tokens")
    assert page.get_attribute("#chart .flag", "d").count("M") == sum(e.type == "compaction" for e in events) > 1
    assert texts(page, "#legend span") == ["prompt, estimated", "prompt, reported", "output", "compaction"]

    box = page.locator("#chart").bounding_box()
    page.mouse.move(right := box["x"] + box["width"] - 5, middle := box["y"] + 50)
    assert " reported · 7 output" in page.text_content("#readout")
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.75, middle)
    page.mouse.up()
    assert page.text_content("#readout").startswith("4 steps")
    page.get_by_text("Reset zoom").click()
    assert page.text_content("#readout").startswith("12 steps")
    page.mouse.click(right, middle)
    expect(page.locator(".assistant").last).to_be_focused()


@pytest.mark.parametrize("live", [False, True])
def test_a_long_history_is_loaded_by_pages_and_searched_whole(make_agent, show, page, live):
    agent = make_agent(timezone="UTC", embeddings=False)
    said = [f"Message {at}" for at in range(1500)]
    said[499] = "x " * 5000 + "The KEY (spare) is 在花盆下面"
    agent.memory.recall.add([("user", text) for text in said], "diary")
    visits = {"2025-03-14": "The Café is closed", "2025-04-02": "Is the cafe\u0301 far?"}
    agent.memory.recall.add([{"role": "user", "content": text, "time": day} for day, text in visits.items()], "Lisboa")
    agent.memory.archival.add(["The key is brass.", "The door is red."], tags=["house"])
    loaded = []
    page.on("request", lambda request: loaded.append(request.url))
    show(agent, live)
    follow(page, "Conversations")
    follow(page, "Message 0")
    assert texts(page, ".message > .text") == said[-50:]
    assert sum("/messages/" in url for url in loaded) == live
    follow(page, "First")
    assert texts(page, ".message > .text") == said[:50]

    for words, total in [
        ("cafe", 2),
        ("march 2025", 1),
        ("lisboa", 2),
        ('"café is"', 1),
        ("“IS THE” far", 1),
        ("#house", 2),
    ]:
        search(page, "", re.compile("1,502 messages"))
        search(page, words, f"{total} match{'es' * (total > 1)}")
    search(page, "花盆 (spare key", "1 match")
    assert texts(page, "mark") == ["KEY", "(spare", "花盆"]
    follow(page, "Show in its conversation")
    page.reload()
    expect(page.locator(".message:focus + .message > .text")).to_have_text("Message 500")
    page.get_by_text("Show all").click()
    assert page.text_content(".target > .text") == said[499]
    page.go_back()
    expect(page.get_by_text("Show in its conversation")).to_be_focused()
    assert page.input_value("#filter") == "花盆 (spare key"


def test_the_newest_matches_show_before_the_oldest_messages_are_loaded(make_agent, show, page, monkeypatch):
    monkeypatch.setattr(parts, "PAGE_ROWS", 2)
    agent = make_agent(embeddings=False)
    agent.memory.recall.add([("user", f"Bee {at}") for at in range(4)], "diary")
    show(agent, live=True)
    # Every look at the clock finds the time for a stretch used up.
    page.evaluate("() => { let now = 0; performance.now = () => (now += 1000); }")
    held, (first, last, _) = [], parts.about(agent.memory._store)["messages"][0]
    page.route(oldest := f"**/messages/{first}-{last}", lambda route: held.append(route))
    with page.expect_request(oldest):
        search(page, "bee", "2 matches in the newest 50%, still searching…")
    assert texts(page, ".message > .text") == ["Bee 3", "Bee 2"]
    held[0].continue_()
    expect(page.locator("#totals")).to_have_text("4 matches")


def test_facts_and_reminders_have_their_dates(make_agent, show, page):
    now = [datetime(2026, 3, 2, 9, tzinfo=UTC)]
    make_agent(timezone="Asia/Tokyo", clock=lambda: now[0]).remind("every Friday 9:00", "Water the plants")
    agent = make_agent(timezone="UTC", clock=lambda: now[0])
    agent.remind("in 1 hour", "Call Bo")
    said = {"2025-01-10": "Hello. I live in Leeds.", "2025-07-12": "I moved to Bristol."}
    agent.memory.recall.add([{"role": "user", "content": text, "time": day} for day, text in said.items()])
    agent.learn()
    now[0] = now[0].replace(day=3)
    show(agent)
    assert texts(page, "#view h2") == ["About the user"]
    assert texts(page, ".fact .quote") == ["I moved to Bristol.", "I live in Leeds."]
    assert "From 10 January 2025 until 12 July 2025" in page.inner_text(".earlier")
    assert page.get_by_role("button").count() == 0
    follow(page, "Reminders")
    late, weekly = texts(page, ".reminder")
    assert "overdue" in late and "overdue" not in weekly
    assert "6 March 2026, 09:00 (Asia/Tokyo) · then every Fri" in weekly


def test_a_new_agent_has_a_page_in_light_and_dark_that_fits_a_phone(make_agent, show, page):
    page.set_viewport_size(PHONE)
    show(make_agent("a" * 500))
    for tab in texts(page, "#tabs a"):
        follow(page, tab, "#tabs")
        assert fits(page)
    expect(page.locator("#chart")).to_have_text("No model steps yet.")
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


def test_the_page_is_read_from_either_storage(make_agent, either_storage):
    agent = make_agent(**either_storage)
    agent.memory.archival.add("The spare key is under the pot.")
    agent.send("Where is the spare key?")
    agent.memory.inspect(html := io.StringIO())
    assert re.search(r'"shown":\{"passages":\[\d+\]', html.getvalue())


def test_a_bad_path_or_agent_is_named_and_nothing_is_written(make_agent, make_memory, tmp_path):
    (folder := tmp_path / "out").mkdir()
    with pytest.raises(InputError, match="folder"):
        make_agent().memory.inspect(folder)
    with pytest.raises(StorageError, match="missing"):
        make_agent().memory.inspect(folder / "missing" / "page.html")
    with pytest.raises(NotFoundError, match="nobody"):
        make_memory("nobody").inspect(folder / "page.html")
    assert list(folder.iterdir()) == []


def test_the_page_can_be_written_to_a_stream(make_agent, tmp_path):
    agent = make_agent(clock=lambda: datetime(2026, 3, 2, tzinfo=UTC))
    agent.send("我叫王小明")
    agent.memory.inspect(text := io.StringIO())
    agent.memory.inspect(data := io.BytesIO())
    assert data.getvalue() == text.getvalue().encode() == agent.memory.inspect(tmp_path / "page.html").read_bytes()


@given(*[st.text("ab \n汉", max_size=60)] * 2)
def test_a_diff_holds_both_texts(before, after):
    pieces = diff(before, after)
    assert "".join(text for kind, text in pieces if kind != "added") == before
    assert "".join(text for kind, text in pieces if kind != "removed") == after


def test_a_small_edit_of_a_huge_block_is_a_small_change():
    lines = [f"Fact {at}" for at in range(80_000)]
    assert list(splices(lines, [*lines[:40_000], "Fact forty", *lines[40_001:]])) == [(40_000, 40_001, ["Fact forty"])]
