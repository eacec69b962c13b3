from datetime import UTC, datetime

import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding

from mempage.search.query import parse
from mempage.search.reading import read
from mempage.testing import FakeModel, say
from tests.support.embeddings import WordEmbeddings

SAID = {
    "Biscuit": "My dog is Biscuit, a beagle.",
    "Lisbon": "Good morning! Thanks, that sounds great. My sister lives in Lisbon.",
    "ORD-4471": "They sent ORD-4471 at last.",
    "旺财": "你好，我的狗叫旺财。今天天气很好，谢谢你。",
    "花生": "我对花生过敏。",
    "タマ": "こんにちは。私の猫はタマです。",
    "나비": "안녕하세요. 제 고양이는 나비예요.",
}


@pytest.fixture
def shown(make_agent):
    """Which markers reach the model beside a message, on a thread of its own."""

    def start(history=None, markers=SAID, **options):
        model = FakeModel(default=say("Noted."))
        agent = make_agent(model=model, clock=lambda: datetime(2025, 3, 12, tzinfo=UTC), timezone="UTC", **options)
        days = enumerate(SAID.values(), 5)
        agent.memory.recall.add(history or [{"role": "user", "content": t, "time": f"2025-03-{d:02}"} for d, t in days])

        def ask(text):
            agent.send(text, thread="asking")
            agent.memory.delete_thread("asking")
            prompt = model.requests[-1].text.replace(text, "")
            return [marker for marker in markers if marker in prompt]

        ask.memory = agent.memory
        return ask

    return start


# Wide enough that no two of these words share a hash.
WORDS = WordEmbeddings(size=1021)


@pytest.mark.parametrize(
    "embeddings", [WORDS, False, DeterministicFakeEmbedding(size=64)], ids=["words", "off", "meaningless"]
)
def test_it_shows_what_is_relevant_and_nothing_else(shown, embeddings):
    ask = shown(embeddings=embeddings)
    wanted = {
        "what is my dog called?": ["Biscuit"],
        "Where does my sister live?": ["Lisbon"],
        "any news of ord-4471": ["ORD-4471"],
        "我的狗叫什么名字？": ["旺财"],
        "我对什么过敏？": ["花生"],
        "私の猫の名前は？": ["タマ"],
        "제 고양이 이름이 뭐예요?": ["나비"],
        "What did we talk about yesterday?": ["나비"],
        "Good morning, how are you today?": [],
        "thanks, sounds great": [],
        "What is the capital of Mongolia?": [],
        "How long do tortoises live in the wild?": [],
        "你好，谢谢你": [],
        "法国的首都是哪里？": [],
        "帮我写一个排序算法": [],
        "こんにちは": [],
        "안녕하세요": [],
    }
    assert {text: ask(text) for text in wanted} == wanted


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Where was I hurt?", True),
        ("我哪里受伤了？", True),
        ("Tell me who hurt Achilles", False),
        ("告诉我谁受伤了", False),
    ],
)
def test_a_faint_likeness_is_shown_only_for_a_question_about_the_user(shown, question, expected):
    class Faint(WordEmbeddings):
        def embed_query(self, text):
            return {"Broken ankle": [1, 0], question: [0.42, 0.9075]}.get(text, [0, 1])

    ask = shown([("user", "Broken ankle")], ["ankle"], embeddings=Faint("faint"))
    assert bool(ask(question)) == expected


@pytest.mark.parametrize("embeddings", ["local", False])
def test_a_request_for_advice_shows_a_constraint_that_shares_no_word_with_it(shown, embeddings):
    said = ["I'm allergic to peanuts.", "我对海鲜过敏。", *(f"The snack on train {n} was stale." for n in range(12))]
    days = [{"role": "user", "content": text, "time": f"2025-01-{day:02}"} for day, text in enumerate(said, 1)]
    ask = shown(days, ["peanuts", "海鲜"], embeddings=embeddings)
    assert "peanuts" in ask("Suggest a snack for the train.")
    assert "海鲜" in ask("晚饭吃什么好？")
    assert ask("When does the train leave?") == []


@pytest.mark.parametrize(
    ("text", "advice", "about_self"),
    [
        ("I was offered some satay. Should I try it?", True, False),
        ("What should I do this weekend?", True, True),
        ("I'm thinking of taking up squash", True, False),
        ("Can I have sushi for lunch?", True, False),
        ("昨天很累，今晚吃什么？", True, False),
        ("晚饭点扇贝还是炒蛋？", True, False),
        ("朋友请我吃生蚝，我该去吗？", True, False),
        ("想点一杯奶茶，你觉得怎么样？", True, False),
        ("List the books I have read", False, True),
        ("Is my passport still valid?", False, True),
        ("我有几只猫？", False, True),
        ("我是做什么工作的？", False, True),
        ("Which film did you recommend?", False, False),
        ("Can I ask something?", False, False),
        ("Good idea!", False, False),
        ("How do I bleed a radiator?", False, False),
        ("最近怎么样？", False, False),
    ],
)
def test_what_a_message_asks_for(text, advice, about_self):
    query = parse(text, datetime(2025, 3, 12, tzinfo=UTC))
    assert (query.asks_advice, query.asks_about_self) == (advice, about_self)


def test_a_passing_remark_shows_nothing_unless_it_names_someone(shown):
    said = ["The point of the trip was a star party.", "My dog is Biscuit.", "我对这份工作很满意，得分很高。"]
    ask = shown([("user", text) for text in said], ["party", "dog", "满意"])
    assert [ask(text) for text in ("Good point", "You're a star", "说得对")] == [[], [], []]
    assert "dog" in ask("Biscuit is back")
    assert "party" in ask("tell me about the trip")


def test_a_chinese_name_is_enough_and_both_of_two_are_shown(shown):
    said = ["欧阳明是我的同事，三月出生。", "林小雨是我的邻居，九月出生。", "周末去爬山了。", "地铁上人真多。"]
    days = [{"role": "user", "content": text, "time": f"2025-01-{day:02}"} for day, text in enumerate(said, 1)]
    assert shown(days, ["同事", "邻居", "爬山"], embeddings=False)("欧阳明和林小雨谁更年轻？") == ["同事", "邻居"]


def test_it_looks_in_archival_memory_too(shown):
    ask = shown(markers=["hunter2", "Fridays"])
    ask.memory.archival.add(["The wifi password is hunter2.", "Bins go out on Fridays."])
    assert ask("What's the wifi password?") == ["hunter2"]


def test_a_short_answer_comes_with_its_question(shown):
    ask = shown([("assistant", "What is your dog called?"), ("user", "Biscuit")])
    assert ask("what is my dog called?") == ["Biscuit"]


def test_having_asked_often_does_not_hide_the_answer(shown):
    asked = [("user", "what is my dog called?"), ("assistant", "Let me think.")] * 80
    assert shown([("user", SAID["Biscuit"]), *asked])("what is my dog called?") == ["Biscuit"]


def test_what_is_in_context_is_not_shown_twice(make_agent):
    model = FakeModel(default=say("Noted."))
    agent = make_agent(model=model)
    agent.send(SAID["Biscuit"])
    agent.send("what is my dog called?")
    assert model.requests[-1].text.count("Biscuit") == 1


def test_it_can_be_turned_off(shown):
    assert shown(prefetch=False)("what is my dog called?") == []


@pytest.mark.parametrize(
    ("said", "bears_on_advice"),
    [
        ("My colleague Ana is a vegan.", False),
        ("我同事对芒果过敏。", False),
        ("My son is allergic to eggs.", True),
        ("My friend is cooking, but I'm allergic to eggs.", True),
    ],
)
def test_an_acquaintances_constraint_is_not_the_users(said, bears_on_advice):
    assert read(said, True).constrains == bears_on_advice
