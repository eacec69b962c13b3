"""A fact ends when a later one replaces it, whatever their wording. In doubt both stand."""

import re
from datetime import UTC, datetime

import pytest

from mempage import Block, errors
from mempage.testing import FakeModel, call, say
from tests.support.embeddings import WordEmbeddings
from tests.support.tutor import asked, fact, said, standing, tutor

TOWNS = ("Leeds", "York", "Bristol")
HOMES = {town: fact(f"The user lives in {town}.", "home") for town in TOWNS}
MOVES = [(old, new) for old in TOWNS for new in TOWNS if old != new]


def every_pair(text):
    facts = [*re.findall(r"^- (.*)", text, re.MULTILINE), "No such fact.", ""]
    return {"pairs": [{"new": new, "other": other} for new in facts for other in facts]}


EAGER = {"pair": every_pair, "compare": {"verdict": "outdated"}}


def learn_each(agent, *messages):
    for message in messages:
        agent.memory.recall.add([message])
        report = agent.learn()
    return report


@pytest.mark.parametrize("way", ["in turn", "together", "the older last"])
def test_a_change_ends_the_old_fact_whatever_its_wording_topic_or_language(learner, way):
    changes = [
        (fact("The user is pregnant.", "health"), fact("The user gave birth to a girl.", "family", kind="event")),
        (fact("The user takes sertraline.", "health"), fact("The user was switched to fluoxetine.", "health")),
        (fact("The user is married to Ivo.", "family"), fact("The user is divorced.", "family")),
        (fact("The user's girlfriend is Mira.", "family"), fact("They broke up.", "family", kind="event")),
        (fact("The user's sister lives in Oslo.", subject="sister"), fact("Runa lives in Bergen.", subject="Runa")),
        (fact("The dentist is on 12 May.", kind="plan"), fact("The dentist is on 19 May.", kind="plan")),
        (fact("La usuaria vive en Madrid.", "home"), fact("La usuaria vive en Sevilla.", "home")),
        (fact("Der Nutzer wohnt in München.", "home"), fact("Der Nutzer ist nun Hamburger.", "home")),
        (fact("ユーザーは東京に住んでいる。", "home"), fact("ユーザーは現在大阪に住んでいる。", "home")),
    ]
    olds, news = ([one["fact"] for one in side] for side in zip(*changes, strict=True))
    agent = learner(
        tutor({one["fact"]: one for pair in changes for one in pair}, zip_ := list(zip(olds, news, strict=True)))
    )
    history = [said(" ".join(olds), "2026-01-10"), said(" ".join(news), "2026-02-10")]
    if way == "together":
        agent.memory.recall.add(history)
        report = agent.learn()
    else:
        report = learn_each(agent, *history[:: 1 if way == "in turn" else -1])
    assert standing(agent) == sorted(news)
    assert sorted(one.text for one in report.ended) == sorted(olds)
    assert not any(old in agent.memory.core["human"].value for old, _ in zip_)


def test_a_teams_changed_facts_are_found_among_many_for_under_a_call_a_message(learner):
    base = ["uses Jenkins for CI", "has standup at 9:30", "has a deadline of March 20", "tracks issues in Jira"]
    base += [f"follows rule number {n}!" for n in range(10)]
    changes = {"runs builds on Actions": "Jenkins", "ships on April 17": "March 20", "switched to Linear": "Jira"}
    model = tutor(
        {t: fact(f"The team {t}", "work") for t in [*base, *changes]}, [pair[::-1] for pair in changes.items()]
    )
    agent = learner(model, *(said(text, f"2026-01-{n:02}") for n, text in enumerate([*base, *changes], 1)))
    report = agent.learn()
    assert [one.text for one in report.ended] == [f"The team {base[n]}" for n in (0, 2, 3)]
    assert report.calls == 7


def test_among_more_facts_than_fit_the_nearest_and_those_of_its_topic_are_shown(learner):
    told = {"Leeds": HOMES["Leeds"], "bees": "The user keeps bees."} | {f"n{n}!": f"Detail {n}." for n in range(60)}
    told |= {"moved": fact("Now at home near the Avon.", "home"), "sold": "The user sold the bees."}
    model = tutor(told, [("Leeds", "Avon"), ("keeps bees", "sold")])
    agent = learner(model, *(said(words, 1.7e9 + n) for n, words in enumerate(told)), embeddings=WordEmbeddings())
    assert [one.text for one in agent.learn().ended] == ["The user lives in Leeds.", "The user keeps bees."]
    assert "Detail 0." not in asked(model, "pair")[-1]


@pytest.mark.parametrize("together", [False, True])
def test_a_fact_told_late_takes_its_place_in_the_history_and_one_can_hold_twice(learner, together):
    agent = learner(tutor(HOMES, MOVES))
    told = {2021: "Leeds", 2023: "Bristol", 2022: "York", 2024: "Leeds"}
    history = [said(town, f"{year}-01-01") for year, town in told.items()]
    agent.memory.recall.add(history[:-1] * together)
    learn_each(agent, *history[-1 if together else 0 :])
    homes = [[p.text.split()[-1] for p in agent.memory.archival.search(as_of=f"{y}-06-01")] for y in range(2020, 2025)]
    assert homes == [[], ["Leeds."], ["York."], ["Bristol."], ["Leeds."]]
    assert agent.memory.core["human"].value == "The user lives in Leeds."


def test_an_ended_fact_keeps_its_dates_and_marks_its_message(learner):
    agent = learner(tutor(HOMES, MOVES), said("Leeds", "2025-01-10"), said("York", "2025-07-12"))
    assert "York" in agent.learn().ended[0].reason
    assert agent.memory.archival.search(as_of="2025-03-01")[0].until == datetime(2025, 7, 12, tzinfo=UTC)
    assert [agent.memory.recall.search(town)[0].outdated for town in ("Leeds", "York")] == [True, False]


@pytest.mark.parametrize(
    "steps",
    [
        {"pair": {"pairs": []}},
        {"pair": "They differ."},
        {"compare": "Yes."},
        {"compare": {"verdict": "probably"}},
    ],
)
def test_in_doubt_both_stand(learner, steps):
    agent = learner(tutor(HOMES, MOVES, **steps), said("Leeds", "2025-01-10"), said("York", "2025-07-12"))
    assert (agent.learn().failed, len(standing(agent))) == (0, 2)


def test_an_outage_while_comparing_leaves_the_message_for_later(learner):
    agent = learner(tutor(HOMES, MOVES, compare=errors.UnavailableError("Down")))
    with pytest.raises(errors.UnavailableError):
        learn_each(agent, said("Leeds", "2025-01-10"), said("York", "2025-07-12"))
    learner(tutor(HOMES, MOVES)).learn()
    assert standing(agent) == ["The user lives in York."]


@pytest.mark.parametrize(
    "history",
    [
        [said("Leeds", "2026-03-01", name="Priya"), said("York", name="Tom")],
        [said("Leeds and York")],
        [said("Leeds", "2026-03-01"), said("Rome until Friday")],
    ],
    ids=["two speakers", "one message", "a trip"],
)
def test_some_endings_are_refused_even_if_the_model_wants_them(learner, history):
    agent = learner(tutor(HOMES | {"Rome": fact("The user is in Rome.", "home", until="Friday")}, **EAGER), *history)
    assert (agent.learn().ended, len(standing(agent))) == ([], 2)


@pytest.mark.parametrize(
    ("told", "history"),
    [
        (
            {"I lead": "Priya is the lead.", "I took over": "Tom is the lead."},
            [said("I lead.", "2026-03-01", name="Priya"), said("I took over from Priya.", name="Tom")],
        ),
        (
            {"Siemens": "The user works at Siemens.", "Bosch": fact("The user works at Bosch.", until="December")},
            [said("I am at Siemens.", "2026-03-01"), said("I changed to Bosch, until December.")],
        ),
        (
            {"Momo": [f"Momo has habit {n}." for n in range(5)], "died": fact("The cat has died.", kind="event")},
            [said("Momo has her ways.", "2026-03-01"), said("The cat died.")],
        ),
    ],
    ids=["a handover", "a job for a term", "one event ends many states"],
)
def test_code_does_not_overrule_a_right_ending(learner, told, history):
    agent = learner(tutor(told, [("Priya", "Tom"), ("Siemens", "Bosch"), ("habit", "died")]))
    (last,) = learn_each(agent, *history).kept
    assert standing(agent) == [last.text]


def test_the_verdict_sees_the_words_that_tell_a_change_from_an_addition(learner):
    model = tutor({car: f"The user drives a {car}." for car in ("Saab", "Volvo")}, [("Saab", "Volvo")])
    learn_each(learner(model), said("A Saab.", "2026-03-01"), said("Hm. " * 200 + "Sorry, I meant a Volvo."))
    (question,) = asked(model, "compare")
    assert question.endswith("Sorry, I meant a Volvo.")
    assert len(question) < 300


def test_a_lone_message_takes_one_call_and_one_more_for_each_pair(learner):
    agent = learner(tutor(HOMES | {"bees": "The user keeps bees.", "hens": "The user keeps hens."}, MOVES))
    messages = [said("Leeds, with hens", "2026-03-01"), said("bees", "2026-03-02"), said("York")]
    assert [learn_each(agent, message).calls for message in messages] == [1, 1, 2]
    assert standing(agent) == ["The user keeps bees.", "The user keeps hens.", "The user lives in York."]


@pytest.mark.parametrize("cause", ["no answer", "another form", "too many", "filed meanwhile"])
def test_pairs_are_asked_for_on_their_own_where_the_first_call_could_not_pick_them(learner, cause):
    def extract(_):
        if cause == "filed meanwhile":
            agent.memory.archival.add("The user lives in Bristol.", time="2026-01-01")
        known = {"no answer": None, "another form": [1]}.get(cause, [])
        return {"facts": [HOMES["York"] | {"quote": "York", "known": known}]}

    agent = learner(tutor(ends=MOVES, extract=extract))
    more = [f"Detail {n}." for n in range(45 if cause == "too many" else 0)]
    agent.memory.archival.add(["The user lives in Leeds.", *more], time="2026-01-01")
    assert "The user lives in Leeds." in [one.text for one in learn_each(agent, said("York")).ended]


def test_a_repetition_is_one_fact_unless_its_number_or_day_differs(learner):
    told = {
        "two cats": "The user has 2 cats.",
        "pair of cats": "The user owns 2 cats.",
        "three cats": "The user has 3 cats.",
        "swam on Monday": fact("The user swam.", kind="event", when="Monday"),
        "swam on Tuesday": fact("The user went for a swim.", kind="event", when="Tuesday"),
    }
    agent = learner(tutor(told, same=[("cats", "cats"), ("swam", "swim")]), *map(said, told))
    agent.learn()
    assert standing(agent) == [
        "The user has 2 cats.",
        "The user has 3 cats.",
        "The user swam.",
        "The user went for a swim.",
    ]


def test_what_the_agent_saved_itself_is_not_saved_twice_and_still_ends_the_old_fact(learner, now):
    chat = FakeModel()
    agent = learner(tutor(HOMES, MOVES, same=[(town, town) for town in TOWNS]), model=chat)
    for day, town in enumerate(("Leeds", "York"), 11):
        now[0] = now[0].replace(day=day)
        chat.then([call("core_memory_save", section="human", memory=f"Home: {town}"), say("Noted.")])
        agent.send(f"I live in {town}.")
        agent.learn()
        assert agent.memory.core["human"].value == f"Home: {town}"


def test_the_apps_own_line_and_note_are_ended_too(learner, now):
    agent = learner(tutor(HOMES, MOVES), blocks={"human": "Keeps bees. Lives in Leeds. Likes tea."})
    agent.memory.archival.add("Home town: Bristol")
    learn_each(agent, said("York", "2026-03-12"))
    assert agent.memory.core["human"].value == "Keeps bees. Likes tea.\nThe user lives in York."
    assert "Home town: Bristol" not in standing(agent)


def test_a_full_block_leaves_the_fact_in_archival_memory(learner):
    agent = learner(tutor(HOMES), said("Leeds"), blocks={"human": Block(value="x" * 25, limit=30)})
    agent.learn()
    assert (agent.memory.core["human"].value, standing(agent)) == ("x" * 25, ["The user lives in Leeds."])


def test_memory_that_others_have_attached_is_left_alone(learner, make_memory):
    model = tutor({"clinic": fact("The user works at a clinic.", "work")}, **EAGER)
    ann, bob = learner(model), make_memory("bob", embeddings=False, clock=lambda: datetime(2026, 1, 1))
    for memory in (ann.memory, bob):
        memory.core.attach("tasks", shared="team")
        memory.archival.attach("notes")
    bob.core.append("tasks", "I work on the wax order.")
    bob.archival.add("The user works at a foundry.", shared="notes")
    learn_each(ann, said("I work at a clinic."))
    assert (bob.core["tasks"].value, len(bob.archival.search(""))) == ("I work on the wax order.", 1)
    assert ann.memory.core["human"].value == "The user works at a clinic."


def test_in_a_shared_human_block_only_what_is_about_this_user_changes(learner, make_memory):
    told = HOMES | {"Bob moved": fact("Bob lives in Hull.", "home", subject="Bob")}
    agent = learner(tutor(told, [*MOVES, ("Ely", "Hull")]))
    other = make_memory("other", embeddings=False, clock=lambda: datetime(2026, 1, 1))
    for memory in (agent.memory, other):
        memory.core.attach("human", shared="home")
    other.core.set("human", "Lives in Leeds.\nBob lives in Ely.")
    learn_each(agent, said("I am in York now, and Bob moved."))
    assert other.core["human"].value == "Bob lives in Ely.\nThe user lives in York."
