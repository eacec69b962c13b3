from datetime import UTC, datetime

import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding

from mempage.language.terms import terms
from mempage.search.query import parse
from mempage.testing import FakeModel, call, say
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


def daily(texts):
    return [{"role": "user", "content": text, "time": f"2025-01-{day:02}"} for day, text in enumerate(texts, 1)]


def in_turns(*texts):
    return [("assistant" if at % 2 else "user", text) for at, text in enumerate(texts)]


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


@pytest.mark.parametrize(
    "embeddings", ["local", False, DeterministicFakeEmbedding(size=64)], ids=["local", "off", "noise"]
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
    ask = shown(daily(said), ["peanuts", "海鲜"], embeddings=embeddings)
    assert "peanuts" in ask("Suggest a snack for the train.")
    assert "海鲜" in ask("晚饭吃什么好？")
    assert ask("When does the train leave?") == []


def test_a_passing_remark_shows_nothing_unless_it_names_someone(shown):
    said = ["The point of the trip was a star party.", "My dog is Biscuit.", "我对这份工作很满意，得分很高。"]
    ask = shown([("user", text) for text in said], ["party", "dog", "满意"])
    assert [ask(text) for text in ("Good point", "You're a star", "说得对")] == [[], [], []]
    assert "dog" in ask("Biscuit is back")
    assert "party" in ask("tell me about the trip")


def test_a_chinese_name_is_enough_and_both_of_two_are_shown(shown):
    said = ["欧阳明是我的同事，三月出生。", "林小雨是我的邻居，九月出生。", "周末去爬山了。", "地铁上人真多。"]
    assert shown(daily(said), ["同事", "邻居", "爬山"], embeddings=False)("欧阳明和林小雨谁更年轻？") == [
        "同事",
        "邻居",
    ]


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


def test_an_acquaintances_constraint_is_not_the_users(shown):
    said = ["My colleague Ana is a vegan.", "My son is allergic to eggs."]
    assert shown(daily(said), ["Ana", "eggs"], embeddings=False)("What should I cook tonight?") == ["eggs"]


def test_a_preference_comes_with_a_request_in_any_words_and_with_no_other(shown):
    said = ["I get dizzy on high ladders and cliffs.", "I'm pregnant.", "I only read paperbacks."]
    ask = shown(daily(said), ["dizzy", "pregnant"], embeddings="local")
    assert ask("Put together a day of rock climbing.") == ["dizzy", "pregnant"]
    assert ask("Should we add an index on orders.created_at?") == []


def test_a_question_about_the_user_in_another_language_gets_every_statement(shown):
    pets = {"Bello": "Hund", "Minka": "Kater", "Hansi": "Vogel"}
    said = [f"Ich habe ein neues Haustier, einen {kind} namens {name}." for name, kind in pets.items()]
    assert shown(daily(said), pets, embeddings=False)("Wie heißt jedes Haustier, das ich habe?") == list(pets)


def test_a_question_about_the_user_gets_their_nearest_words_and_one_about_pasted_text_does_not(shown):
    said = ["I traded the Corsa in for a Skoda. When should winter tyres go on?", "Who built the pyramids?"]
    ask = shown(daily(said), ["Skoda", "pyramids"], embeddings="local")
    assert ask("What vehicle do I own?") == ["Skoda"]
    assert ask("Is my SQL correct? SELECT a, count(*) FROM t") == []


def test_a_question_in_a_language_without_cues_may_be_about_the_user(shown):
    said = ["Ayer compré una guitarra por 300 euros.", "La funda costó 40 euros.", "Pintamos la cocina."]
    assert shown(daily(said), ["300", "40 "], embeddings=False)("¿Cuánto gasté en la guitarra y la funda?") == [
        "300",
        "40 ",
    ]


def test_a_statement_leads_to_another_that_shares_no_word_with_the_question(shown):
    said = ["我舅舅是机长。", "今晚下雨。", "舅舅名叫高远。", "楼下开了面包店。"]
    assert shown(daily(said), ["高远", "面包"], embeddings=False)("当机长的那位姓什么？") == ["高远"]


def test_the_same_words_on_other_days_are_all_shown(make_agent):
    agent = make_agent(model=(model := FakeModel(default=say("."))))
    agent.memory.recall.add(daily(["Went swimming."] * 3))
    agent.send("How often did I go swimming?")
    assert model.requests[0].text.count("Went swimming.") == 3


def test_an_answer_comes_with_its_question_and_a_proposal_with_its_ok(shown):
    chat = [
        "How should we do background jobs?",
        "I propose Celery on Redis.",
        "ok, do that",
        "Done.",
        "Who wrote Emma?",
    ]
    ask = shown(in_turns(*chat), ["should we", "Celery on", "ok, do that"])
    assert ask("What did we decide for background jobs?") == ["should we", "Celery on", "ok, do that"]
    assert ask("Why Celery and Redis?") == ["should we", "Celery on", "ok, do that"]


@pytest.mark.parametrize(
    ("reply", "day"),
    [
        ("No, that one is far too dear, and half of us cannot get there by train, so let us take the old mill.", "01"),
        ("ok, do that", "02"),
        ("Хорошо, бронируй", "02"),
        ("Can you book it?", "03"),
    ],
)
def test_a_proposal_comes_with_a_long_refusal_or_a_late_ok(shown, reply, day):
    history = [
        {"role": "user", "content": "Which venue suits the offsite?", "time": "2025-03-01T17:00"},
        {"role": "assistant", "content": "I suggest the Bellevue as the venue.", "time": "2025-03-01T17:01"},
        {"role": "user", "content": reply, "time": f"2025-03-{day}T17:02"},
    ]
    assert shown(history, ["Bellevue", reply])("Which venue did we choose?") == ["Bellevue", reply]


def test_a_proposal_comes_with_the_verdict_that_follows_some_questions(shown):
    talk = ["Which van suits the move?", "I suggest the Ducato.", "How wide is it?", "Two metres.", "And how high?"]
    talk += ["Nearly three.", "No good. Get the Trafic.", "Booked.", "Who wrote Emma?", "Austen."]
    ask = shown(in_turns(*talk), ["Ducato", "Trafic", "Austen"])
    assert ask("Which van is it for the move?") == ask("Cancel the van for the move.") == ["Ducato", "Trafic"]


def test_other_questions_that_follow_an_answer_stay_out(shown):
    talk = [
        "Which van suits the move?",
        "I suggest the Ducato.",
        "Who wrote Emma?",
        "Austen.",
        "And Ulysses?",
        "Joyce.",
    ]
    assert shown(in_turns(*talk), ["Ducato", "Austen", "Joyce"])("Cancel the van for the move.") == ["Ducato"]


def test_a_statement_after_a_new_subject_is_no_verdict(shown):
    talk = in_turns("Which van suits the move?", "The Ducato.", "Is aspirin safe with wine?", "No.", "I am in debt.")
    assert shown(talk, ["Ducato", "debt"])("Cancel the van for the move.") == ["Ducato"]


def test_an_answer_is_not_shown_without_its_retraction(shown):
    talk = in_turns("How often is the filter changed?", "Weekly.", "Are you sure?", "No, monthly.")
    history = [{"role": role, "content": text, "time": "2025-02-01"} for role, text in talk]
    assert shown(history, ["Weekly", "monthly"])("Should I change my filter?") == ["Weekly", "monthly"]
    more = daily(["My filter should be changed.", "I should change my filter.", "I will change my filter."])
    assert shown(more, ["Weekly", "monthly"])("Should I change my filter?") == ["Weekly", "monthly"]


def test_an_earlier_run_of_the_same_errand_is_no_sequel(make_agent):
    def send_email() -> str:
        """Send it."""
        return "Delivered"

    model = FakeModel([say("Please pay."), call("send_email"), say("It has gone.")], default=say("."))
    agent = make_agent(model=model, tools=[send_email])
    for text in ("Draft a rent reminder.", errand := "Can you email that rent reminder?", "Thanks"):
        agent.send(text, "first")
    agent.send(errand, "second")
    assert [words for words in ("Please pay", "Delivered", "has gone") if words in model.requests[-1].text] == [
        "Please pay"
    ]


def test_a_chat_that_is_named_comes_beyond_its_opening(shown):
    talk = ["Let's look at sourdough.", "Wheat or rye?", "Rye.", "Good.", "How long in the oven?", "Fifty minutes."]
    assert shown(in_turns(*talk), ["Fifty"])("Sum up our earlier chat about sourdough.") == ["Fifty"]


def test_each_old_question_comes_with_its_short_answer(shown):
    answers = {"big": "Forty rooms.", "old": "From 1890.", "dear": "Ninety euros.", "far": "Six miles."}
    history = [
        {"role": role, "content": text, "time": f"2025-03-0{day}"}
        for day, (word, answer) in enumerate(answers.items(), 1)
        for role, text in in_turns(f"How {word} is the hostel?", answer)
    ]
    assert shown(history, answers.values())("What do I know about the hostel?") == [*answers.values()]


def test_a_question_in_the_past_tense_may_be_about_the_chat(shown):
    answer = "The boiler is serviced, the flue is clear and the radiators are bled (invoice 7731)."
    ask = shown(in_turns("Is the heating done?", answer), ["7731"], embeddings="local")
    assert (ask("What was the invoice number?"), ask("Why did Nelson keep the line clear?")) == (["7731"], [])


def test_advice_is_not_padded_with_what_is_merely_short(shown):
    others = ["I sold my old skis.", "I painted the fence.", "I am learning Danish.", "I lost my umbrella."]
    ask = shown(daily(["My daughter is scared of cats.", *others]), ["scared", *others], embeddings="local")
    assert ask("Which pet should I get for my daughter?") == ["scared"]


def test_a_chance_match_does_not_pad_a_general_question_with_other_statements(shown):
    said = [
        "Der Zug hatte viel Verspätung.",
        "Die Katze schläft im Korb.",
        "Das Dach ist undicht.",
        "Der Drucker streikt.",
    ]
    ask = shown(daily(said), ["Katze", "Dach", "Drucker"], embeddings="local")
    assert ask("Wie viele Monde hat der Saturn?") == []


def test_a_question_of_a_later_day_is_no_late_ok(shown):
    history = [
        {"role": role, "content": text, "time": "2025-03-01"} for role, text in in_turns("Which van?", "A Ducato.")
    ]
    history += [{"role": "user", "content": "Who wrote Emma?", "time": "2025-03-03"}]
    assert shown(history, ["Ducato", "Emma"])("Which van did I want?") == ["Ducato"]


@pytest.mark.parametrize(
    "question",
    [
        "Worüber haben wir gestern geredet?",
        "De quoi avons-nous parlé hier ?",
        "¿De qué hablamos el día de ayer?",
        "昨日は何を話しましたか？",
    ],
)
def test_yesterdays_talk_is_not_the_last_one(shown, question):
    days = {"Bees": "2025-03-02T10:00", "Hens": "2025-03-11T10:00"}
    ask = shown(
        [{"role": "user", "content": text, "time": time} for text, time in days.items()], days, embeddings=False
    )
    ask.memory.recall.add([{"role": "user", "content": "Goats", "time": "2025-03-12T00:00"}], "today")
    assert ask(question) == ["Hens"]


def test_a_question_that_is_asked_again_brings_the_only_record_of_its_answer(shown):
    ask = shown([("user", question := "What is the door code?"), ("assistant", "The door code is 4471.")], ["4471"])
    assert ask(question) == ["4471"]


def test_a_constraint_comes_with_an_order_and_with_a_request_in_another_language(shown):
    history = daily(["I'm allergic to shellfish.", "Ich bin Vegetarierin und esse keinen Fisch.", "The toner is out."])
    ask = shown(history, ["shellfish", "Vegetarierin"], embeddings="local")
    assert ask("Order paella for two.") == ask("Give me a dinner menu for Saturday.") == ["shellfish"]
    assert "Vegetarierin" in ask("Was soll ich heute Abend kochen?")
    assert ask("Write a haiku about autumn.") == ask("Wie hoch ist der Eiffelturm?") == []


def test_a_tools_result_comes_with_its_request_and_does_not_stand_in_for_a_new_call(make_agent):
    def create_ticket(title: str) -> str:
        """Open a ticket."""
        return "ATL-4821"

    model = FakeModel([call("create_ticket", title="Sign-in"), say("I have opened it.")], default=say("."))
    agent = make_agent(model=model, tools=[create_ticket])
    agent.send(request := "Please report the login timeout bug", thread="first")
    agent.send("Which number did the login timeout bug get?", thread="second")
    assert "create_ticket(title: Sign-in) → ATL-4821" in model.requests[-1].text
    assert "needs a new call" in model.requests[-1].text
    agent.send(request, thread="third")
    assert "I have opened it" not in model.requests[-1].text


def test_a_long_answer_with_the_rarest_words_is_found_among_much_like_talk(shown):
    advice = " ".join(f"You could also walk along street {number} and see what you find." for number in range(30))
    history = daily(f"I liked my trip, day {number}." for number in range(30))
    history += [{"role": "assistant", "content": f"{advice} Try the funicular to Montjuic.", "time": "2024-07-01"}]
    ask = shown(history, ["Try the funicular"])
    assert ask(question := "What was that on my trip with the funicular and Montjuic?") == ["Try the funicular"]
    assert "funicular" in "".join(hit.text for hit in ask.memory.recall.search(question, 5))


def test_an_earlier_chat_is_the_one_that_is_named_or_else_the_last(shown):
    ask = shown(daily(["Which tent suits a winter hike?", "How do I descale a kettle?"]), ["suits", "descale"])
    assert ask("Remind me of our earlier chat about the tent.") == ["suits"]
    assert ask("What did we talk about last time?") == ask("我们上次聊到哪儿了？") == ["descale"]
    assert ask("Worüber haben wir zuletzt gesprochen?") == ask("前回は何を話しましたか？") == ["descale"]
    assert ask("In our last chat about work, what did you say?") == ask("¿De qué hablamos en junio?") == []
    assert ask("Wir haben mit dem Vermieter gesprochen. Schreibst du ihm?") == ask("英語を上手に話したいです。") == []


def test_the_first_message_is_shown_unless_the_question_names_a_subject(shown):
    said = ["How deep is a fathom?", "Bye.", "Hello.", "Good night.", "Which tent suits a winter hike?"]
    ask = shown(daily(said), ["fathom", "suits"])
    assert ask("What was the very first thing I ever asked you?") == ask("What was my first message?") == ["fathom"]
    assert ask("What did we first talk about?") == ask("我问你的第一个问题是什么？") == ["fathom"]
    assert ask("What did I first ask you about a tent?") == ["suits"]
    assert ask("Can I ask a question first?") == ask("Should we talk first?") == []
    assert ask("What was my first question in this chat?") == []
    assert ask("What did you tell me to do first?") == ask("Who did I talk to first?") == []
    assert ask("What was the first thing you told me to do?") == []


@pytest.mark.parametrize("text", ["One more thing: tell me my job.", "Context: mobile app.\nWhat is my job?"])
def test_a_colon_does_not_make_a_question_one_about_pasted_text(text):
    assert parse(text, datetime(2025, 3, 12, tzinfo=UTC)).asks_what_was_told


def test_a_forgotten_message_does_not_bring_the_messages_around_it(shown):
    ask = shown([("user", "The clinic in Porto is good."), ("user", "Lunch was late.")], ["Porto", "Lunch"])
    ask.memory.forget(ask.memory.recall.search("clinic")[0])
    assert ask("What did I say of the clinic?") == []


@pytest.mark.parametrize(
    ("asked", "answer", "request_"),
    [
        ("Which paint suits the shed?", "Take linseed.", "order the paint for the shed"),
        ("Welcher Dünger passt zu Tomaten?", "Nimm linseed.", "Bestell mir den Dünger für das Beet"),
        ("Какая краска нужна для забора?", "Бери linseed.", "закажи всё для забора"),
        ("本棚の塗装はどうする？", "linseedにしましょう。", "本棚の塗装を手配して"),
    ],
)
def test_a_request_with_no_question_mark_gets_the_answer_with_its_question(shown, asked, answer, request_):
    ask = shown([("user", asked), ("assistant", answer)], [asked, "linseed"], embeddings="local")
    assert ask(request_) == [asked, "linseed"]


def test_a_long_statement_that_surely_matches_gets_the_answer_too(shown):
    asked = "I am restoring an oak rowing boat, and the hull planks leak along the keel."
    ask = shown([("user", asked), ("assistant", "Caulk it with cotton.")], ["cotton"], embeddings="local")
    long = "The oak rowing boat that I am restoring is out of the water again, since the planks of the hull still leak"
    assert ask(f"{long} all along the keel, and I would like to have it dealt with before the end of the season.") == [
        "cotton"
    ]


def test_being_in_the_same_language_is_no_match(shown):
    said = ["Tengo la tensión alta desde el año pasado.", "La llave del trastero es la azul.", "Gracias por la ayuda."]
    ask = shown(daily(said), ["tensión", "azul", "ayuda"], embeddings="local")
    assert ask("¿Cuál es la raíz cuadrada de la unidad?") == ask("Muchas gracias") == []
    assert ask("dónde está la llave") == ["azul"]


@pytest.mark.parametrize("text", ["Comment on Dan's van", "Los Angeles and Las Vegas", "O型血的人", "Die Hard"])
def test_a_word_that_is_small_in_another_language_still_counts(text):
    assert terms(text)[0] in parse(text, datetime(2025, 3, 12, tzinfo=UTC)).topical
