"""Facts are taken from what the user says, once, and settled against those that stand."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from mempage import Block, MemoryMiddleware, build_graph, errors
from mempage.knowledge.dates import with_dates
from mempage.knowledge.prefetch import HEED
from mempage.knowledge.recalled import recalled_text
from mempage.knowledge.statements import statement_in
from mempage.models.faults import Refused
from mempage.testing import FakeModel, call, say
from mempage.window.prompt import status_text, wording_for

FACTS = {
    "I live in Leeds": ("The user lives in Leeds.", "home", "state"),
    "flat in Bristol": ("The user lives in Bristol.", "home", "state"),
    "house in York": ("The user lives in York.", "home", "state"),
    "allergic to peanuts": ("The user is allergic to peanuts.", "health", "state"),
    "dog Biscuit": ("The user has a dog called Biscuit.", "pets", "state"),
    "in Fahrenheit": ("Give temperatures in Fahrenheit.", "instruction", "state"),
    "我住在成都": ("用户住在成都。", "home", "state"),
    "搬到杭州": ("用户住在杭州。", "home", "state"),
}
SATURDAY = datetime(2026, 3, 14, 9, tzinfo=UTC)


def teacher(request):
    asked = request.last.text
    if asked.startswith("OLD: "):
        homes = re.findall(r"(?:[Ll]ives in |住在)(\w+)", asked)
        return json.dumps(
            {"verdict": "still true" if len(homes) < 2 else "same" if len(set(homes)) == 1 else "no longer true"}
        )
    facts = [fact for said, fact in FACTS.items() if said in asked]
    facts += [(f"The user read {title}.", "books", "event") for title in re.findall(r"I read ([\w ]+)", asked)]
    return json.dumps({"facts": [dict(zip(("fact", "topic", "kind"), fact, strict=True)) for fact in facts]})


@pytest.fixture
def chat():
    return FakeModel(default=say("Noted."))


@pytest.fixture
def tutor():
    return FakeModel(summary=teacher)


@pytest.fixture
def learner(make_agent, chat, tutor):
    return lambda **options: make_agent(**{"model": chat, "learning_model": tutor, "timezone": "UTC"} | options)


def said(text, day):
    return {"role": "user", "content": text, "time": day, "id": day}


def extractions(tutor):
    return "\n".join(r.last.text for r in tutor.summary_requests if not r.last.text.startswith("OLD"))


def test_what_is_told_in_passing_reaches_its_tier_and_keeps_its_message(learner, chat, make_memory):
    with learner(learn=True) as agent:
        agent.send("I'm allergic to peanuts. How far is the moon?", id="one")
        agent.send("My dog Biscuit is snoring.")
    memory = make_memory()
    assert memory.core["human"].value == "The user is allergic to peanuts."
    assert memory.core.history("human")[-1].author == "ada (learning)"
    assert memory.archival.search("peanuts")[0].messages == ("one",)
    learner().send("What is my dog called?", "later")
    assert "- The user has a dog called Biscuit." in chat.requests[-1].last.text


def test_it_is_off_unless_asked_for(learner, tutor):
    with learner() as agent:
        agent.send("I live in Leeds.")
    assert not tutor.summary_requests


def test_an_agent_per_request_and_two_workers_read_each_message_once(learner, tutor):
    def request(number):
        with learner(learn=True) as agent:
            agent.send(f"I read Book{number}.", f"thread-{number % 2}")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(request, range(8)))
    assert learner().learn().messages == 0
    assert sorted(re.findall(r"Book\d", extractions(tutor))) == [f"Book{number}" for number in range(8)]


def test_what_an_outage_left_is_learned_after_the_next_turn(learner, make_memory, caplog):
    with learner(learn=True, learning_model=FakeModel(summary=errors.UnavailableError("Down"))) as agent:
        agent.send("I live in Leeds.")
    assert "Down" in caplog.text
    with learner(learn=True) as agent:
        agent.send("Hello", "another")
    assert make_memory().core["human"].value == "The user lives in Leeds."


@pytest.mark.parametrize("entry", ["graph", "middleware", "light"])
def test_the_other_entry_points_learn_too(entry, storage, tutor, learner):
    options = {"learn": True, "learning_model": tutor, "embeddings": False, **storage}
    if entry == "graph":
        app = build_graph(model=FakeModel(["Noted."]), **options)
    else:
        middleware = MemoryMiddleware(paging=entry != "light", **options)
        app = create_agent(FakeModel(["Noted."]), middleware=[middleware], checkpointer=InMemorySaver())
    app.invoke({"messages": ["I live in Leeds."]}, {"configurable": {"thread_id": "t", "agent_id": "ada"}})
    from mempage.window.after_turn import _open

    assert all(afterwork.finish(30) for afterwork in list(_open))
    assert learner().memory.core["human"].value == "The user lives in Leeds."


@pytest.mark.parametrize("answer", ["Sure, I will remember!", '{"facts": [{"fact": "Cork has a harbour."}]}'])
def test_an_unusable_answer_is_reported_and_its_message_waits(learner, answer):
    agent = learner(learning_model=FakeModel(summary=answer))
    agent.memory.recall.add([("user", "I live in Leeds.")])
    with pytest.raises(errors.ProviderError, match=r"1 message.* not learned"):
        agent.learn()
    assert [edit.after for edit in learner().learn().edits] == ["The user lives in Leeds."] * 2


def test_one_bad_message_does_not_hold_up_its_batch(learner, caplog):
    agent = learner(learning_model=FakeModel(summary=lambda r: "?" if "odd" in r.last.text else teacher(r)))
    agent.memory.recall.add([("user", "Something odd occurred."), ("user", "I live in Leeds.")])
    report = agent.learn()
    assert (report.messages, report.failed, agent.memory.archival.count()) == (1, 1, 1)
    assert "JSON" in caplog.text


def test_what_the_agent_saved_itself_is_not_saved_twice(learner, make_memory):
    model = FakeModel([[call("core_memory_save", section="human", memory="Lives in Leeds"), say("Noted.")]])
    with learner(model=model, learn=True) as agent:
        agent.send("I live in Leeds.")
    assert (make_memory().core["human"].value, make_memory().archival.count()) == ("Lives in Leeds", 0)


def test_a_full_block_leaves_the_fact_in_archival_memory(learner):
    agent = learner(blocks={"human": Block(value="x" * 25, limit=30)})
    agent.memory.recall.add([("user", "I live in Leeds.")])
    agent.learn()
    assert (agent.memory.core["human"].value, agent.memory.archival.count()) == ("x" * 25, 1)


def test_a_refused_message_is_sent_to_no_model_again(learner, chat, tutor):
    chat.then(Refused("The filter refused it", by_filter=True))
    agent = learner(learn=True)
    with pytest.raises(errors.ProviderError):
        agent.send("My taboo plan involves ferrets.")
    agent.send("What was my plan with the ferrets?", "later")
    agent.learn()
    assert "taboo" not in chat.requests[-1].text + extractions(tutor)
    assert agent.memory.recall.search("taboo")


@pytest.mark.parametrize(
    ("old", "new", "cities", "now", "then"),
    [
        (
            "I live in Leeds.",
            "We got the keys to the flat in Bristol.",
            ("Leeds", "Bristol"),
            "Where do I live?",
            "Where did I live before?",
        ),
        ("我住在成都。", "我们搬到杭州了。", ("成都", "杭州"), "我住在哪里？", "我以前住在哪里？"),
    ],
)
@pytest.mark.parametrize("order", [1, -1], ids=["in order", "the older imported last"])
def test_a_changed_fact_is_closed_everywhere(learner, chat, old, new, cities, now, then, order):
    agent = learner()
    for message in [said(old, "2025-01-10"), said(new, "2025-07-12")][::order]:
        agent.memory.recall.add([message, ("assistant", f"I see: {message['content']}")], message["id"])
        agent.learn()
    memory, (before, after) = agent.memory, cities
    assert [after in passage.text for passage in memory.archival.search()] == [True]
    (earlier,) = memory.archival.search(as_of="2025-03-01")
    assert (before in earlier.text, earlier.until) == (True, datetime(2025, 7, 12, tzinfo=UTC))
    assert [hit.outdated for hit in memory.recall.search(before, roles=["user"]) if before in hit.text] == [True]
    agent.send(now, "now")
    assert (before in chat.requests[-1].text, after in chat.requests[-1].system) == (False, True)
    agent.send(then, "then")
    assert before in chat.requests[-1].last.text


def test_a_fact_told_late_takes_its_place_in_the_history_and_one_can_hold_twice(learner):
    agent = learner()
    told = {
        "2021": "I live in Leeds.",
        "2023": "A flat in Bristol!",
        "2022": "A house in York!",
        "2024": "I live in Leeds.",
    }
    for year, text in told.items():
        agent.memory.recall.add([said(text, f"{year}-01-01")])
        agent.learn()
    homes = [
        [p.text.split()[-1] for p in agent.memory.archival.search(as_of=f"{year}-06-01")] for year in range(2020, 2025)
    ]
    assert homes == [[], ["Leeds."], ["York."], ["Bristol."], ["Leeds."]]
    assert agent.memory.core["human"].value == "The user lives in Leeds."


def test_only_the_changed_sentence_leaves_a_block_that_the_app_wrote(learner):
    agent = learner(blocks={"human": "Keeps bees. Lives in Leeds. Likes tea."})
    agent.send("We got the keys to the flat in Bristol.")
    agent.learn()
    assert agent.memory.core["human"].value == "Keeps bees. Likes tea.\nThe user lives in Bristol."


@pytest.mark.parametrize(
    ("asked", "names"),
    [
        ("What is my sister called?", ["Ines", "nurse"]),
        ("What is my dog called?", ["Biscuit"]),
        ("What is my teacher's dog called?", ["Biscuit", "Okafor"]),
    ],
)
def test_a_plain_question_brings_no_fact_that_only_shares_a_word_for_naming(learner, chat, asked, names):
    told = {
        "My sister is called Ines.": "family",
        "Ines is a nurse on a ward called Elm.": "work",
        "My dog is called Biscuit.": "pets",
        "My teacher is called Okafor.": "hobby",
    }

    def restating(request):
        facts = [{"fact": fact, "topic": topic} for fact, topic in told.items() if fact in request.last.text]
        return json.dumps({"verdict": "still true"} if request.last.text.startswith("OLD") else {"facts": facts})

    agent = learner(learning_model=FakeModel(summary=restating), embeddings=False)
    agent.memory.recall.add([("user", text) for text in told])
    agent.learn()
    agent.send(asked, "later")
    assert sorted(set(re.findall("Ines|nurse|Biscuit|Okafor", chat.requests[-1].last.text))) == names


def test_every_last_line_fits_beside_the_status_of_a_large_store():
    for closing in (*wording_for("Hello").closings.values(), *wording_for("你好").closings.values()):
        assert status_text(SATURDAY, 1_000_000, 100_000, ["travel"], [], closing).endswith(closing)


def test_no_quotation_breaks_up_a_list(learner, chat):
    agent = learner()
    told = ["I read Emma.", "I read Dune. Sand everywhere, wonderful worms.", "I read Ulysses."]
    agent.memory.recall.add([said(text, f"2025-01-1{day}") for day, text in enumerate(told)])
    agent.learn()
    agent.send("Which books have I read?", "later")
    assert re.findall(r"(?m)^- (.*)", chat.requests[-1].last.text) == [
        f"The user read {title}." for title in ("Emma", "Dune", "Ulysses")
    ]


@pytest.mark.parametrize(
    ("note", "day", "is_dated"),
    [
        ("Went to Oslo.", "2026-03-10", True),
        ("Went to Oslo on 2 March.", "2026-03-10", False),
        ("3月2日去了Oslo。", "2026-03-10", False),
        ("Went to Oslo on March 2nd.", "2025-03-10", True),
    ],
)
def test_a_note_gets_a_second_date_only_where_its_own_falls_short(learner, chat, note, day, is_dated):
    agent = learner(clock=lambda: SATURDAY)
    agent.memory.archival.add(note, time=day)
    agent.send("When was I in Oslo?")
    assert f"- {note}{f' (noted on {day})' * is_dated}\n" in chat.requests[-1].last.text


def test_a_list_is_shown_whole_in_order_or_says_that_there_is_more(learner, chat):
    agent = learner()
    agent.memory.recall.add([said(f"I read Title{day}.", f"2025-01-{day}") for day in range(10, 29)])
    agent.learn()
    agent.send("Which books have I read?")
    assert re.findall(r"The user read Title(\d+)", chat.requests[-1].last.text) == [str(day) for day in range(10, 29)]
    learner(context_window=4096).send("Which books have I read?", "small")
    assert "There is more" in chat.requests[-1].last.text


@pytest.mark.parametrize(
    ("message", "statement"),
    [
        ("Who was George Eliot?", ""),
        ("Thanks, that's great!", ""),
        ("What is my dog called?", ""),
        ("我的猫叫什么名字？", ""),
        ("I'm vegan, what can I cook?", "I'm vegan,"),
        ("Is honey safe for my baby?", "Is honey safe for my baby?"),
        ("我对花生过敏，能吃这个吗？", "我对花生过敏，"),
        ("whats my dog called", ""),
        ("whats a palindrome", ""),
        ("and should the posts go in concrete", ""),
        ("convert 30 miles to km", ""),
        ("saw Jaws. was it any good", "saw Jaws."),
        ("i keep bees, any tips for winter", "i keep bees,"),
        ("did a marathon on sunday", "did a marathon on sunday"),
        ("met Ana, who is my new boss", "met Ana, who is my new boss"),
        ("为什么海水是咸的", ""),
        ("我养了两只鹅，冬天要不要搭棚", "我养了两只鹅，"),
        ("查出来痛风了。尿酸是个啥", "查出来痛风了。"),
        ("我什么肉都不吃", "我什么肉都不吃"),
        ("我不怎么喝酒", "我不怎么喝酒"),
        ("简单推荐一种甜品吧", ""),
        ("给我讲讲唐朝", ""),
        ("改吃素了", "改吃素了"),
        ("哪怕一点花生我也过敏", "哪怕一点花生我也过敏"),
        ("now give me three rhymes for cat", ""),
        ("Just find me a gift for my wife Ana.", "Just find me a gift for my wife Ana."),
        ("Fix this:\n```\nI live in Cork\n```", ""),
        ("My cover letter follows.\n" + "I am a pilot. " * 400, "My cover letter follows."),
    ],
)
def test_questions_and_pasted_text_are_not_shown_to_the_model(message, statement):
    assert statement_in(message) == statement


def test_a_short_reply_comes_with_its_question():
    assert statement_in("Biscuit", "Poor thing. What is he called?") == "(asked: What is he called?) Biscuit"


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("I ran yesterday and fly tomorrow.", "I ran on 13 March 2026 and fly on 15 March 2026."),
        ("I read it last month.", "I read it in February 2026."),
        ("I start next Monday.", "I start on 16 March 2026."),
        ("On Monday I start.", "On Monday I start."),
        ("我昨天到的，下周三走。", "我2026年3月13日到的，2026年3月18日走。"),
    ],
)
def test_relative_dates_are_written_out(text, written):
    assert with_dates(text, SATURDAY) == written


@pytest.mark.parametrize(
    ("message", "fact", "stored"),
    [
        ("We moved to Bristol.", "The user moved.", 'The user moved. ("We moved to Bristol.")'),
        ("saw Jaws 2 on friday", "The user saw Jaws 2 on 2024-05-10.", "The user saw Jaws 2."),
        ("saw Jaws 2 on friday", "The user saw Jaws 2 on May 10, 2024.", "The user saw Jaws 2."),
        ("看了话剧茶馆", "用户在2024年5月10日看了话剧茶馆。", "用户看了话剧茶馆。"),
        ("We moved on the 2nd of May.", "The user moved on 2024-05-02.", "The user moved on 2 May."),
        ("We moved on Monday.", "The user moved.", "The user moved."),
        ("No more Cork, I moved.", "The user moved from Cork.", 'The user moved from Cork. ("No more Cork, I moved.")'),
        ("搬完家了，杭州的房子很大。", "用户搬家了。", "用户搬家了。（原话：搬完家了，杭州的房子很大。）"),
    ],
)
def test_a_fact_keeps_the_users_names_and_gains_no_date(learner, message, fact, stored):
    agent = learner(learning_model=FakeModel(summary=json.dumps({"facts": [{"fact": fact, "topic": "home"}]})))
    agent.memory.recall.add([("user", message)])
    agent.learn()
    assert agent.memory.core["human"].value == stored


@pytest.mark.parametrize(
    ("message", "fact", "question", "quoted"),
    [
        ("I sold my Fiat. Are tyres dear?", "The user sold their Fiat.", "Do I have a Fiat?", None),
        ("I sold my Fiat. Are tyres dear?", "The user sold their Fiat.", "Fiat tyres", "Are tyres dear?"),
        ("I sold my Fiat. Pavel paid cash.", "The user sold their Fiat.", "Who has my Fiat?", "Pavel paid cash."),
        ("我的猫叫汤圆，是只橘猫。猫怕水吗？", "用户的猫叫汤圆。", "我的猫叫什么？", "是只橘猫。"),
    ],
)
def test_a_message_is_quoted_only_as_far_as_its_facts_fall_short(learner, chat, message, fact, question, quoted):
    agent = learner(learning_model=FakeModel(summary=json.dumps({"facts": [{"fact": fact}]})))
    agent.memory.recall.add([("user", message)])
    agent.learn()
    agent.send(question, "later")
    assert fact.replace("用户", "你") in (shown := chat.requests[-1].last.text)
    assert re.findall('(?:said: "|说：“)(.*)["”]', shown) == [quoted] * bool(quoted)


@pytest.mark.parametrize(
    ("text", "offers_not_knowing"),
    [
        ("what is my brother called", True),
        ("whats my wifes name", True),
        ("Can you tell me where I was born?", True),
        ("我妹妹叫什么？", True),
        ("Why does my dog bark?", False),
        ("Can you shorten my essay?", False),
        ("What should I cook for my guests?", False),
        ("我的电脑为什么这么慢？", False),
        ("Who wrote Emma?", False),
    ],
)
def test_only_a_question_for_memory_may_be_answered_with_never_told(learner, chat, text, offers_not_knowing):
    learner().send(text)
    assert bool(re.search("not told you|就说不知道", chat.requests[0].last.text)) == offers_not_knowing


def test_constraints_stand_beside_a_request_for_advice_only(learner, chat):
    agent = learner()
    agent.memory.recall.add([("user", "I'm allergic to peanuts.")])
    agent.learn()
    for text in ("Should I order the satay?", "Who wrote Emma?"):
        agent.send(text, text)
    assert ["allergic to peanuts" in request.last.text for request in chat.requests] == [True, False]


def test_a_new_home_ends_no_job_even_if_the_model_would_say_so(learner):
    told = {"work": "The user works in Leeds market.", "home": "The user lives near Leeds market."}

    def eager(request):
        facts = [{"fact": fact, "topic": topic} for topic, fact in told.items() if fact[9:13] in request.last.text]
        return json.dumps({"verdict": "no longer true"} if request.last.text.startswith("OLD") else {"facts": facts})

    agent = learner(learning_model=FakeModel(summary=eager))
    for text, day in (("I work in Leeds market.", "2025-01-01"), ("I live near Leeds market.", "2025-02-01")):
        agent.memory.recall.add([said(text, day)])
        agent.learn()
    assert agent.memory.core["human"].value.splitlines() == list(told.values())


@pytest.mark.parametrize(("asked", "heeds"), [("晚上做什么菜？", True), ("我是做什么工作的？", False)])
def test_health_stands_beside_a_request_for_advice_alone(learner, chat, asked, heeds):
    agent = learner()
    agent.memory.recall.add([said("I'm allergic to peanuts.", "2025-01-01")])
    agent.learn()
    agent.send(asked, "later")
    assert ("用户的健康情况" in chat.requests[-1].last.text) == heeds


@pytest.mark.parametrize(
    ("asked", "shown"),
    [("How hot is the sun?", True), ("What is my dog's name?", True), ("What is my brother's name?", False)],
)
def test_standing_instructions_do_not_pass_for_an_answer_that_memory_lacks(learner, chat, asked, shown):
    agent = learner(embeddings=False)
    agent.memory.recall.add(
        [said("From now on, answer in Fahrenheit.", "2025-01-01"), said("My dog Biscuit snores.", "2025-02-01")]
    )
    agent.learn()
    agent.send(asked, "later")
    assert ("Fahrenheit" in chat.requests[-1].last.text) == shown
    assert "Fahrenheit" in chat.requests[-1].text


def test_a_detail_that_a_move_ended_is_shown_as_past_to_one_who_asks_for_it(learner, chat):
    told = {"key": "The user keeps a spare key under the mat.", "moved": "The user moved to York."}

    def eager(request):
        facts = [{"fact": fact, "topic": "home"} for word, fact in told.items() if word in request.last.text]
        return json.dumps({"verdict": "no longer true"} if request.last.text.startswith("OLD") else {"facts": facts})

    agent = learner(learning_model=FakeModel(summary=eager))
    for text, day in (("I keep a spare key under the mat.", "2025-01-01"), ("I moved to York.", "2025-02-01")):
        agent.memory.recall.add([said(text, day)])
        agent.learn()
    agent.send("Where is my spare key?", "later")
    assert "Formerly, but no longer: The user keeps a spare key under the mat." in chat.requests[-1].last.text


@pytest.mark.parametrize(
    ("asked", "shown"), [("What am I allergic to?", False), ("What did you say when I was allergic?", True)]
)
def test_the_answer_to_something_else_does_not_come_with_a_fact(learner, chat, asked, shown):
    agent = learner(embeddings=False)
    agent.memory.recall.add([("user", "I'm allergic to peanuts. How far is the moon?"), ("assistant", "384,000 km.")])
    agent.learn()
    agent.send(asked, "later")
    assert "The user is allergic to peanuts." in chat.requests[-1].last.text
    assert ("384,000" in chat.requests[-1].last.text) == shown


@pytest.mark.parametrize("before", ["What is my dog called?", "whats my dogs name"])
def test_an_earlier_answer_to_the_same_question_does_not_come_with_a_fact(learner, chat, before):
    agent = learner()
    agent.memory.recall.add([("user", before), ("assistant", "You never told me what your dog is called.")], "old")
    agent.memory.recall.add([("user", "My dog Biscuit is snoring, in one sentence what is a snore")], "told")
    agent.memory.recall.add([("user", "My dog Biscuit is asleep. why do cats and parrots sleep at noon")], "told")
    agent.learn()
    agent.send("What is my dog called?")
    recalled = chat.requests[-1].last.text.partition("[RECALLED]")[2]
    assert "has a dog called Biscuit" in recalled
    assert not any(words in recalled for words in (before, "never told", "parrots"))


@pytest.mark.parametrize(("asked", "shown"), [("What is my dog called?", False), ("What is my dog's dose?", True)])
def test_an_answer_comes_with_a_fact_about_the_user_only_if_it_has_more_of_the_question(learner, chat, asked, shown):
    agent = learner()
    agent.memory.recall.add([("user", "My dog Biscuit has worms."), ("assistant", "A dog's dose is one pill.")])
    agent.learn()
    agent.send(asked, "later")
    assert ("one pill" in chat.requests[-1].last.text) == shown


def test_the_day_that_advice_is_for_brings_neither_its_small_talk_nor_what_has_ended(learner, chat):
    agent = learner(clock=lambda: SATURDAY)
    told = [said("I live in Leeds.", "2025-01-10"), said("I have a flat in Bristol now.", "2025-07-12")]
    agent.memory.recall.add(
        [*told, said("hi there", "2026-03-14T08:00"), said("I can't eat eggs.", "2026-03-14T08:01")]
    )
    agent.learn()
    agent.send("Suggest a place for dinner tonight, near where I live.", "later")
    assert "Bristol" in (shown := chat.requests[-1].last.text)
    assert "Leeds" not in shown
    assert "hi there" not in shown


def test_two_like_facts_of_one_batch_keep_their_own_messages(learner):
    agent = learner()
    agent.memory.recall.add([said("I live in Leeds.", "2025-01-10"), said("Got a flat in Bristol.", "2025-07-12")])
    agent.learn()
    assert [(p.text, p.messages) for p in agent.memory.archival.search()] == [
        ("The user lives in Bristol.", ("2025-07-12",))
    ]


def test_the_summariser_reads_dates_and_no_memory_calls(make_agent):
    model = FakeModel(default=say("OK"))
    agent = make_agent(model=model, context_window=4096, embeddings=False, clock=lambda: SATURDAY, timezone="UTC")
    model.then(call("conversation_search", inner_thoughts="Musing", query="heron", request_heartbeat=True), say("No."))
    agent.send("Seen any birds?")
    for _ in range(12):
        agent.send("We walked along the river until the light faded. " * 20)
    read = model.summary_requests[0].last.text
    assert "user (2026-03-14): Seen any birds?" in read
    assert "assistant: No." in read
    assert not re.search("heron|Musing|conversation_search", read)


def test_a_long_last_line_leaves_the_status_its_shared_archives(make_agent, chat):
    archives = {"handbook": "write", "team-notes": "write"}
    make_agent(model=chat, archives=archives, embeddings=False).send("What is my desk number?")
    assert "tag it shared:handbook or shared:team-notes\n" in chat.requests[0].last.text


def test_a_change_that_the_agent_saved_itself_still_ends_the_old_fact(learner, chat):
    agent = learner()
    for text, line in (("I live in Leeds.", "Lives in Leeds"), ("Got the flat in Bristol.", "Lives in Bristol")):
        chat.then(call("core_memory_save", section="human", memory=line), say("Noted."))
        agent.send(text)
        agent.learn()
    assert agent.memory.core["human"].value == "Lives in Bristol"


def test_the_offline_model_forgets_and_sets_reminders(make_agent):
    agent = make_agent(model="offline", embeddings=False, reminders=True)
    for text in ("I like jazz.", "I live in Oslo.", "Forget that I like jazz", "Remind me in 20 minutes to stir"):
        agent.send(text)
    assert agent.memory.core["human"].value == "I live in Oslo."
    assert [reminder.text for reminder in agent.reminders()] == ["stir"]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("The user lives in Leeds.", "The user's sister lives in York.", "One has one home."),
        ("用户在银行工作。", "用户的表哥在医院工作。", "Another job."),
        ("The user keeps the deeds at home.", "The user has a new number.", "The two are unrelated."),
    ],
)
def test_a_fact_is_not_ended_by_someone_elses_or_for_no_reason(learner, old, new, reason):
    def eager(request):
        if (asked := request.last.text).startswith("OLD: "):
            return json.dumps({"reason": reason, "verdict": "no longer true"})
        return json.dumps({"facts": [{"fact": asked.removeprefix("- "), "topic": "home"}]})

    agent = learner(learning_model=FakeModel(summary=eager))
    for day, text in enumerate((old, new), 10):
        agent.memory.recall.add([said(text, f"2025-01-{day}")])
        agent.learn()
    assert {hit.text for hit in agent.memory.archival.search()} == {old, new}


@pytest.mark.parametrize(("asked", "shown"), [("Should I order the satay?", False), ("Should I get a cat?", True)])
def test_beside_constraints_stand_only_the_facts_that_the_request_touches(learner, asked, shown):
    agent = learner()
    agent.memory.recall.add([("user", "I'm allergic to peanuts."), ("user", "My dog Biscuit snores.")])
    agent.learn()
    allergy, dog = (agent.memory.archival.search(word)[0].id for word in ("peanuts", "Biscuit"))
    assert ("Biscuit" in recalled_text(agent.memory._store, [HEED + allergy, dog], asked, 400)) == shown
