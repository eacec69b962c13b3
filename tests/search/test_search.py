import sqlite3
import zipfile
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from langchain_core.embeddings import DeterministicFakeEmbedding

from benchmarks import assistant_chat, nested_kv
from mempage.search.ranker import Breadth, rank
from mempage.stores.sql.keywords import Where
from mempage.testing import FakeModel, call, say
from tests.support.embeddings import BrokenEmbeddings, WordEmbeddings

FACTS = ["My dog is called Biscuit.", "I am allergic to peanuts.", "We bought a flat in Lisbon.", "Rain again."]
EMBEDDERS = {
    "words": WordEmbeddings(),
    "off": False,
    "meaningless": DeterministicFakeEmbedding(size=16),
    "broken": BrokenEmbeddings(),
}


def apart(texts):
    """A day between messages, so that none is another's neighbour."""
    start = datetime(2024, 1, 1, tzinfo=UTC)
    return [{"role": "user", "content": text, "time": start + timedelta(day)} for day, text in enumerate(texts)]


def texts(hits):
    return [hit.text for hit in hits]


@pytest.fixture(params=["recall", "archival"])
def search_in(request, memory):
    def fill(contents):
        tier = getattr(memory, request.param)
        tier.add(apart(contents) if request.param == "recall" else contents)
        return lambda query, **options: texts(tier.search(query, **options))

    return fill


@pytest.mark.parametrize("embedder", EMBEDDERS)
def test_keywords_find_a_message_whatever_the_embedder(make_memory, embedder):
    memory = make_memory(embeddings=EMBEDDERS[embedder])
    memory.recall.add([("user", text) for text in FACTS + [f"Note {n} on nothing." for n in range(60)]])
    for query, fact in zip(["dogs", "peanut allergy", "what did we buy?"], FACTS, strict=False):
        assert memory.recall.search(query)[0].text == fact


def test_unrelated_texts_are_no_hits(search_in):
    search = search_in(FACTS)
    assert search("peanuts") == [FACTS[1]]
    assert search("quantum chromodynamics") == []


@pytest.mark.parametrize(
    ("query", "wanted", "near_miss"),
    [
        ("order status ORD-4471", "Sent ORD-4471.", "The order status of ORD-4472 and 4471 is open."),
        ("error E_CONN_7", "It printed e_conn_7", "An error, an error: E_CONN_77"),
        ('"blue house" street', "We passed a blue  house.", "The house on our street is blue."),
        ("mail of jo@example.org", "Write to jo@example.org", "Jo has mail at example.org"),
        ('"to be or not"', "To be or not, who knows", "Not to be, or to be"),
        ("订单A-1029的状态", "已寄出A-1029", "订单A-1030的状态是1029"),
    ],
)
def test_codes_and_quoted_phrases_rank_first(search_in, query, wanted, near_miss):
    assert search_in([wanted, near_miss, *FACTS])(query)[0] == wanted


def test_unspaced_scripts(search_in):
    wanted = {
        "我的狗叫旺财，是一只柴犬。": ["狗", "我的狗叫什么名字？", "柴犬"],
        "我对花生过敏。": ["过敏", "我对什么过敏"],
        "来月、京都へ引っ越します。": ["京都", "どこへ引っ越しますか"],
        "コーヒーはブラックが好きです。": ["ｺｰﾋｰ"],
        "제 고양이는 나비예요.": ["고양이 이름이 뭐예요?"],
        "저는 부산에서 일해요.": ["부산"],
        "We met at Café Zoë.": ["cafe zoe"],
    }
    search = search_in(list(wanted))
    for text, queries in wanted.items():
        assert [search(query)[0] for query in queries] == [text] * len(queries)


def test_a_word_is_found_as_people_type_it(make_memory):
    wanted = {
        "İstanbul çok güzel.": ["istanbul", "ISTANBUL", "İSTANBUL"],
        "Diyarbakır sıcak.": ["DİYARBAKIR", "diyarbakir"],
        "أحب القَهْوَة كثيرا": ["القهوة", "القَهوة", "احب"],
        "אמרתי שָׁלוֹם אתמול": ["שלום"],
        "Tôi sống ở Đà Nẵng.": ["da", "đà"],
        "Mieszkam w Łodzi.": ["lodzi"],
        "Born in Tromsø, schooled in Ærø.": ["tromso", "aero"],
        "Donau\u00addampfer": ["donaudampfer"],
        "I write C# at work.": ["C#", "c# work", "用C#"],
        "I write C++17 at work.": ["C++", "ｃ＋＋"],
        "I write C at work.": ["C"],
    }
    recall = make_memory(embeddings=False).recall
    recall.add(apart(wanted))
    assert {q: recall.search(q)[0].text for queries in wanted.values() for q in queries} == {
        q: text for text, queries in wanted.items() for q in queries
    }


@pytest.mark.parametrize("outside", [5, 15, 60])
def test_a_tag_loses_no_match_to_nearer_passages_outside_it(make_memory, monkeypatch, outside):
    class Topics(WordEmbeddings):
        def embed_query(self, text):
            nearness = {"canine": 90, "dog": 9, "puppy": 2}.get(text.split()[0], 0)
            return [nearness, *super().embed_query(text)]

    monkeypatch.setattr("mempage.search.corpus._WIDTHS", (10, 20))
    monkeypatch.setattr("mempage.search.finding.rank", partial(rank, breadth=Breadth(seeds=2)))
    archival = make_memory(embeddings=Topics()).archival
    archival.add([f"dog {n}" for n in range(outside)], tags=["handbook"])
    archival.add(["puppy Rex", *(f"invoice {n}" for n in range(30))], tags=["mine"])
    assert texts(archival.search("canine", tags=["mine"], limit=1)) == ["puppy Rex"]


def test_any_query_is_safe(memory):
    memory.recall.add([{"role": "user", "name": "A(n", "content": text} for text in FACTS])
    memory.archival.add(FACTS)
    syntax = st.sampled_from([*"\"'*():^-%_\\\0 ", "NEAR", " OR ", "dog", "A(n", "狗", "\ud800", "last may", "x-1"])

    @settings(max_examples=60, suppress_health_check=list(HealthCheck))
    @given(st.text() | st.lists(syntax).map("".join))
    @example("'; DROP TABLE messages; --")
    @example("dog " * 100_000)
    @example('"  " 」「')
    def check(query):
        assert {*texts(memory.recall.search(query)), *texts(memory.archival.search(query))} <= set(FACTS)

    check()
    assert memory.recall.search("dog")[0].text == FACTS[0]


def test_an_answer_is_found_by_the_words_of_its_question(memory):
    chat = [("assistant", "Which city were you born in?"), ("user", "Tromsø."), ("assistant", "Lovely.")]
    memory.recall.add(chat + [("user", text) for text in FACTS])
    assert memory.recall.search("the city where I was born")[0].text == "Tromsø."


@pytest.mark.parametrize("layout", ["name", "inline"])
def test_the_speaker_whom_the_query_names_comes_first(memory, layout):
    said = [("Ann", "I play chess."), ("Bob", "I play tennis, Ann.")]
    said += [(name, f"Hello number {n}.") for n in range(4) for name in ("Ann", "Bob")]
    memory.recall.add(
        {"role": "user", "name": name, "content": text} if layout == "name" else ("user", f"{name}: {text}")
        for name, text in said
    )
    assert "chess" in memory.recall.search("What does Ann play?")[0].text
    assert "tennis" in memory.recall.search("what does bob play?")[0].text
    assert len(memory.recall.search("Bob")) >= 5


def test_a_speaker_is_known_by_a_misspelt_name_and_by_what_the_other_calls_them(make_memory):
    said = [("Katherine", "I play chess."), ("Muhammad", "I play tennis.")]
    said += [("Muhammad", "Hi Kit!"), ("Katherine", "Hello.")] * 2
    recall = make_memory(embeddings=False).recall
    recall.add({"role": "user", "name": name, "content": text} for name, text in said)
    assert "chess" in recall.search("What does Kit play?")[0].text
    assert "tennis" in recall.search("What does Mohammad play?")[0].text


def test_a_speaker_is_known_by_a_greeting_among_many_other_uses_of_the_name(make_memory):
    said = [("Muhammad", "I play tennis."), ("k77", "I sing and play.")]
    for text in ["Hi Kit how are you", "What about you Kit?", *["So true Kit"] * 10]:
        said += [("Muhammad", text), ("k77", "Well.")]
    recall = make_memory(embeddings=False).recall
    recall.add({"role": "user", "name": name, "content": text} for name, text in said)
    assert recall.search("What does Kit play?")[0].name == "k77"
    assert recall.search("Who is Kit?")[0].name == "k77"


def test_a_fact_inside_a_request_counts_in_full(make_memory):
    said = ["I moved my savings to Triodos, can you help me plan?", "Savings are, all in all, a dull thing to have."]
    recall = make_memory(embeddings=False).recall
    recall.add(apart(said))
    assert recall.search("my savings")[0].text == said[0]


def test_notes_made_minutes_apart_are_not_each_others_context(make_memory):
    times = [datetime(2024, 1, 1, 9, 10 * n, tzinfo=UTC) for n in range(4)]
    recall = make_memory(embeddings=False).recall
    recall.add({"role": "user", "content": text, "time": time} for text, time in zip(FACTS, times, strict=True))
    assert texts(recall.search("peanuts")) == [FACTS[1]]


def test_the_first_hit_leads_to_the_second(make_memory):
    jobs = [
        f"My {who} works in {city}." for who, city in [("uncle", "Porto"), *((f"friend{n}", "Rome") for n in range(9))]
    ]
    recall = make_memory(embeddings=False).recall
    recall.add(apart(["My uncle turned sixty.", *jobs]))
    assert texts(recall.search("Where does the one who turned sixty work?"))[:2] == ["My uncle turned sixty.", jobs[0]]


@pytest.mark.parametrize(
    ("aside", "question", "wanted"),
    [
        (" ".join(f"Something{n} happened." for n in range(300)), " What am I allergic to?", FACTS[1]),
        (
            "这阵子实在忙得团团转，早晨赶地铁差点迟到，中午开会拖堂，傍晚又碰见暴雨，浑身湿透。" * 2,
            "我对什么过敏？",
            "我对花生过敏。",
        ),
    ],
    ids=["English", "Chinese"],
)
def test_the_question_at_the_end_of_a_long_message_is_read(make_memory, aside, question, wanted):
    recall = make_memory(embeddings=False).recall
    recall.add(apart([*FACTS, "我对花生过敏。", "地铁很挤。"]))
    assert recall.search(aside + question)[0].text == wanted


def test_long_replies_do_not_bury_the_users_facts(make_memory):
    memory = make_memory(embeddings=False)
    memory.recall.add(assistant_chat.chat())
    for subject in ("dog", "sister", "laptop", "dentist", "coffee"):
        assert memory.recall.search(subject)[0].id == subject
    # These share no word with the fact: its topic or the reply to it leads there.
    for query, subject in {"user's car model": "car", "the user's job": "job", "language study": "language"}.items():
        assert subject in [hit.id for hit in memory.recall.search(query)]


def test_a_message_that_only_repeats_the_query_does_not_stop_the_second_round(make_memory):
    asked = "Where does the one who turned sixty live?"
    recall = make_memory(embeddings=False).recall
    recall.add(apart(["Uncle Teo turned sixty.", "Uncle Teo is in Porto.", *FACTS, asked]))
    assert "Uncle Teo is in Porto." in texts(recall.search(asked))


def test_you_means_the_assistant(memory):
    memory.recall.add([("user", "I need a film."), ("assistant", "Stalker is a fine film.")])
    assert memory.recall.search("Which film did you recommend?")[0].role == "assistant"


def test_tool_results_are_hits_and_the_agents_own_lookups_and_edits_do_not_crowd_them(make_agent):
    def track(parcel: str) -> str:
        """Where a parcel is."""
        return "Held at the Rotterdam depot"

    model = FakeModel(
        [
            call("core_memory_save", section="human", memory="Parrot: a parrot named Kiwi", request_heartbeat=True),
            call("track", parcel="cage", request_heartbeat=True),
            call("conversation_search", query="parrot Rotterdam"),
            say("Done."),
        ]
    )
    agent = make_agent(model=model, tools=[track])
    agent.send("By the way, I have had a parrot named Kiwi for a while, where is the cage?")
    recall = agent.memory.recall
    assert [hit.name for hit in recall.search("Rotterdam")] == ["track"]
    hits = recall.search("parrot Kiwi")
    assert hits[0].role == "user"
    assert [hit.name for hit in hits if hit.role == "tool"] == ["core_memory_save"]


def test_filters_apply_before_the_limit(memory):
    memory.recall.add([("user", "Some tea, with milk and a biscuit")] + [("assistant", "tea")] * 300)
    assert [hit.role for hit in memory.recall.search("tea", roles=["user"])] == ["user"]
    memory.archival.add([f"tea {n}" for n in range(300)])
    memory.archival.add("Green tea is picked in spring", tags=["plants"])
    assert texts(memory.archival.search("tea", tags=["plants"])) == ["Green tea is picked in spring"]


def test_old_messages_are_found_behind_thousands_that_share_their_words(make_memory):
    memory = make_memory(embeddings=False, timezone="UTC")
    old = [
        {"role": "user", "content": "The red garden door.", "time": "2020-01-05"},
        *({"role": "user", "content": "Nothing much.", "time": "2020-03-02"} for _ in range(1100)),
        {"role": "user", "content": "A door jammed.", "time": "2020-03-20"},
    ]
    newer = ({"role": "user", "content": w, "time": "2024-01-01"} for w in ["red", "garden", "door"] * 1100)
    memory.recall.add([*old, *newer])
    assert "The red garden door." in texts(memory.recall.search("red garden door"))
    assert memory.recall.search("door in March 2020")[0].text == "A door jammed."


def test_a_word_deep_in_a_long_message_is_found(memory):
    long = "filler words " * 5000 + "zeppelin ZX-90417"
    memory.recall.add(apart([long, *FACTS]))
    assert texts(memory.recall.search("zeppelin")) == texts(memory.recall.search("ZX-90417")) == [long]


def test_a_limit_beyond_the_usual_candidates_is_filled(search_in):
    search = search_in([f"tea number {n}" for n in range(300)])
    assert len(set(search("tea", limit=250))) == 250
    assert search("tea", limit=0) == []


def test_agents_do_not_find_each_others_memories(make_memory):
    make_memory("ada").recall.add(apart(FACTS))
    bob = make_memory("bob")
    bob.recall.add(apart(["My dog is old."]))
    assert texts(bob.recall.search("dog Biscuit")) == ["My dog is old."]


def test_nested_keys_are_followed_through_the_graph(storage):
    passages, chains = nested_kv.task(140, 1)
    assert nested_kv.solved(passages, chains, embeddings=WordEmbeddings(), **storage) == [True] * 5


def test_the_word_lists_of_format_1_are_rebuilt(make_memory, data_dir):
    with zipfile.ZipFile(Path(__file__).parents[1] / "data" / "format-1.zip") as archive:
        archive.extractall(data_dir)
    # A text with the words under which that format listed it.
    with closing(sqlite3.connect(next(data_dir.glob("*.sqlite3")))) as db, db:
        row, scope = db.execute("SELECT id, scope FROM passages WHERE text LIKE 'Bees like%'").fetchone()
        db.execute("UPDATE passages SET text = text || ' İstanbul' WHERE id = ?", [row])
        db.execute("INSERT INTO passages_words (rowid, words) VALUES (?, ?)", [row, f"{scope}xi {scope}xstanbul"])
    memory = make_memory(embeddings=False)
    assert texts(memory.archival.search("istanbul")) == ["Bees like thyme. İstanbul"]
    assert memory._store.storage.keywords.find("passages", scope, ["stanbul"], Where(), 1) == []
    assert memory.recall.search("spare key")[0].text == "The spare key is under the blue pot."
