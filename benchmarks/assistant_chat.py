"""A user's short facts among an assistant's long replies on the same subjects.

    python -m benchmarks.assistant_chat

The chat, the questions and their labels were written by a model.
"""

import random
import tempfile
from datetime import UTC, datetime, timedelta

import numpy as np

from benchmarks.messages import IMPLIED, SMALL_TALK, UNRELATED
from benchmarks.search import by_bm25, by_vectors
from mempage import Memory
from mempage.knowledge.prefetch import prefetch
from mempage.models.embeddings import Embedder
from mempage.search.query import parse

# A subject, what the user says of it, how they ask later, and what a model might search for.
FACTS = [
    ("dog", "My dog is Biscuit, a beagle.", "what is my dog called?", "user's dog name"),
    ("allergy", "I'm allergic to peanuts.", "Which foods do I have to avoid because of my allergy?", "allergies"),
    ("sister", "My sister Noor lives in Lisbon.", "Where does my sister live?", "sister city"),
    ("job", "I work as a nurse on night shifts.", "What do I do for a living?", "the user's job"),
    ("car", "I drive a 2014 Honda Jazz.", "What car do I have?", "user's car model"),
    ("birthday", "My birthday is on the 9th of April.", "When is my birthday?", "birthday date"),
    ("coffee", "I take my coffee black, no sugar.", "How do I like my coffee?", "coffee preference"),
    ("marathon", "I finished the Berlin marathon in 4:12.", "What was my marathon time?", "marathon result"),
    ("piano", "I've played piano since I was six.", "Which instrument do I play?", "musical instrument"),
    ("rent", "Our rent went up to 1,450 a month.", "How much rent do we pay?", "monthly rent"),
    ("diet", "I stopped eating meat two years ago.", "Am I a vegetarian?", "dietary restrictions meat"),
    ("daughter", "My daughter Ida just turned four.", "Any gift ideas for my daughter?", "daughter age"),
    ("knee", "I tore a ligament in my left knee.", "My knee hurts again, should I run today?", "knee injury"),
    ("language", "I'm learning Portuguese.", "Remind me which language I am learning", "language study"),
    ("laptop", "My laptop is a ThinkPad with Fedora.", "Will this run on my laptop?", "user's laptop OS"),
    ("holiday", "We booked Crete for our holiday.", "What should I pack for the holiday?", "holiday destination"),
    ("garden", "I grow tomatoes on the balcony.", "The tomatoes have yellow leaves, why?", "what the user grows"),
    ("name", "I'm Priya, by the way. That's my name.", "What's my name?", "user's name"),
    ("novel", "My favourite novel is Middlemarch.", "What is my favourite book?", "favourite novel"),
    ("dentist", "My dentist is Dr Okafor.", "Who is my dentist?", "dentist name"),
]
_REQUESTS = ["Any general tips?", "Tell me more.", "What else should I think about?", "And the costs?"]
_ADVICE = [
    "When it comes to your {0}, it helps to start with what matters most to you and work from there.",
    "Many people find that questions about a {0} get easier once they are written down in one place.",
    "Last year a survey in Canada found that most adults think about their {0} every week.",
    "There is no single right answer, and what you prefer today may change over the next months.",
    "You could set aside a little time each Sunday to review the {0}, along with your {1}.",
    "A common mistake is to compare your {0} with what friends or family have, which rarely helps.",
    "If money is a concern, make a simple budget, and keep the {1} separate from the {0}.",
    "Tools such as Notion or a paper notebook are good for keeping names, dates and places together.",
    "Do not hesitate to ask a professional, especially if anything about the {0} worries you.",
    "Small steady steps tend to work better than one large effort, so be patient with yourself.",
]


def chat():
    """Each fact is followed by four long replies about its subject."""
    rng, turns, subjects = random.Random(0), [], [fact[0] for fact in FACTS]
    for day, (subject, fact, *_) in enumerate(FACTS):
        time = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(day)
        before, *after = rng.sample(_REQUESTS, 4)
        for said in (before, fact, *after):
            reply = " ".join(line.format(subject, rng.choice(subjects)) for line in rng.sample(_ADVICE, 9))
            if said == fact:
                reply = f"Thanks for telling me about your {subject}! {reply}"
            name = subject if said == fact else str(len(turns))
            reply += " Would you like more detail?"
            turns.append({"id": name, "role": "user", "content": said, "time": time})
            turns.append({"id": str(len(turns)), "role": "assistant", "content": reply, "time": time})
    return turns


def prefetched(memory, text):
    store = memory._store
    return [store.recall.by_ref(ref).row.entry["id"] for _, ref in prefetch(store, parse(text, store.now()))]


def main():
    turns = chat()
    asked = {text: subject for subject, _, *texts in FACTS for text in texts}
    results = {"plain vectors": by_vectors(Embedder("local"), turns, asked), "BM25": by_bm25(turns, asked)}
    notes = []
    for label, embeddings in {"mempage": "local", "mempage, no vectors": "off"}.items():
        with tempfile.TemporaryDirectory() as folder, Memory(data_dir=folder, embeddings=embeddings) as memory:
            memory.recall.add(turns)
            results[label] = [[hit.id for hit in memory.recall.search(question)] for question in asked]
            shown = sum(subject in prefetched(memory, question)[:3] for subject, _, question, _ in FACTS)
            fired = sum(bool(prefetched(memory, text)) for text in SMALL_TALK + UNRELATED)
            for number, (said, _) in enumerate(IMPLIED):
                memory.recall.add([{"role": "user", "content": said, "id": said}], thread=str(number))
            implied = sum(said in prefetched(memory, request) for said, request in IMPLIED)
            notes.append(
                f"{label}: prefetch has the fact in its first 3 for {shown} of {len(FACTS)} questions, "
                f"what a request implies for {implied} of {len(IMPLIED)}, "
                f"and fires on {fired} of {len(SMALL_TALK + UNRELATED)} other messages"
            )
    print(f"The user's own statement, in % of {len(asked)} queries\n{'':22}{'first':>8}{'top 3':>8}{'top 10':>8}")
    for label, found in results.items():
        shares = (
            np.mean([subject in ids[:top] for subject, ids in zip(asked.values(), found, strict=True)])
            for top in (1, 3, 10)
        )
        print(f"{label:22}" + "".join(f"{share * 100:8.1f}" for share in shares))
    print(*notes, sep="\n")


if __name__ == "__main__":
    main()
