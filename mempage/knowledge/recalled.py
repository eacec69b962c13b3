"""The [RECALLED] section: prefetched memories as plain sentences, in order of time.

A small model repeats ids, and takes a quotation for its own words. So a message is quoted only as far as the facts
learned from it fall short, says who spoke, and has an id only if it is cut.
"""

import math
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from mempage.entries import full_text
from mempage.errors import NotFoundError
from mempage.knowledge import asides
from mempage.knowledge.prefetch import FOLLOW, HEED, LAST_SITTING
from mempage.knowledge.statements import asks
from mempage.knowledge.tiers import remembered_passage
from mempage.language import tokens
from mempage.language.date_phrases import MONTH
from mempage.language.markup import defuse, section
from mempage.language.vocabulary import content_of
from mempage.search.excerpt import excerpt
from mempage.search.query import Query, asks_what_was_told, parse
from mempage.search.topics import topics_in
from mempage.stores.agent_store import AgentStore
from mempage.stores.facts import stands
from mempage.stores.recall.marks import UNSEEN
from mempage.window.prompt import Wording, wording_for

_FRAME_TOKENS = 14
_HIT_TOKENS = 200
_MIN_HIT_TOKENS = 60
_ID_TOKENS = 14
_LIST = 3
_ASKS_WHEN = re.compile(
    r"\b(?:when|date|day|how long|ago|first|last|recent)|时候|哪[天年]|几[月号]|多久|最近|先", re.IGNORECASE
)
_CLAUSE = re.compile(r".+?(?:[.!?]+(?:\s+|$)|[。！？，；]+|\n+|$)")
_HAS_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_HAS_DAY = re.compile(rf"\d月\d+[日号]|\b\d\d?(?:st|nd|rd|th)? (?:of )?{MONTH}|\b{MONTH} \d\d?(?!\d)", re.IGNORECASE)


class _Line(NamedTuple):
    time: float
    form: str
    """With {} for the text."""
    text: str
    ref: str
    facts: tuple[str, ...] = ()
    """What was learned from a message, or the passage's own text."""
    topic: str = ""


def recalled_text(store: AgentStore, refs: Sequence[str], asked: str, limit: int) -> str:
    """At most `limit` tokens. `refs` are best first, and the last ones go if need be."""
    wording, dated = wording_for(asked), bool(_ASKS_WHEN.search(asked))
    headings = {"": wording.recalled, LAST_SITTING: wording.last_time, HEED: wording.heed, FOLLOW: wording.follow}
    lines: dict[str, tuple[str, _Line]] = {}
    for ref in refs:
        part, name = (ref[0], ref[1:]) if ref[0] in headings else ("", ref)
        if line := _message(store, name, wording) or _passage(store, name, wording, dated and not part):
            lines.setdefault(name, (part, line))
    query, noted = parse(asked, store.now()), {line.facts[0] for _, line in lines.values() if line.ref[0] != "m"}
    topics = topics_in(asked) if any(line.topic for _, line in lines.values()) else []
    in_list = sum(line.topic in topics for _, line in lines.values()) >= _LIST
    for name, (part, line) in list(lines.items()):
        if not part and line.ref[0] == "m" and (told := noted.intersection(line.facts)):
            lines[name] = part, line._replace(text=_beyond(line.text, " ".join(told), query, in_list=in_list))
    lines = _to_the_point({name: (part, line) for name, (part, line) in lines.items() if line.text}, query)
    # What is always there must leave room for what was asked.
    best = next((name for name, (part, _) in lines.items() if part in ("", LAST_SITTING)), None)
    ordered = sorted(lines.values(), key=lambda pair: pair[1].ref != best)
    room = limit - _FRAME_TOKENS - tokens.estimate(wording.more)
    share = max(_MIN_HIT_TOKENS, min(_HIT_TOKENS, room // max(len(lines), 1)))
    shown: dict[str, list[tuple[float, str]]] = {part: [] for part in headings}
    more = False
    for part, line in ordered:
        frame = tokens.estimate(f"{'' if shown[part] else headings[part]}\n- {line.form}")
        text, is_first = line.text, not any(shown.values())
        # A scrap of a few words only makes a small model doubt the rest.
        most = min(share, max(room - frame, _ID_TOKENS * 2 if is_first else _MIN_HIT_TOKENS))
        if tokens.estimate_up_to(text, most) > most:
            text = f"{excerpt(text, query, most - _ID_TOKENS)} (id {line.ref})"
        if (cost := frame + tokens.estimate(text)) <= room or is_first:
            room -= cost
            shown[part].append((line.time, "- " + line.form.replace("{}", text, 1)))
        else:
            # One more fact may complete a list. Told of anything else, a small model doubts what it has.
            more |= not part and line.topic in topics
    shown[""] += [(math.inf, wording.more)] * more
    parts = ["\n".join([headings[part], *(text for _, text in sorted(own))]) for part, own in shown.items() if own]
    return section("RECALLED", tokens.head(defuse("\n".join(parts)), limit - _FRAME_TOKENS)) if parts else ""


def _to_the_point(lines: dict[str, tuple[str, _Line]], query: Query) -> dict[str, tuple[str, _Line]]:
    topics = {line.facts[0]: line.topic for part, line in lines.values() if line.topic and not part}
    if any(part == HEED for part, _ in lines.values()):
        out = asides.beside_advice(topics, query)
        return {name: (part, line) for name, (part, line) in lines.items() if not (line.topic and line.facts[0] in out)}
    if not asks_what_was_told(query.text):
        return lines
    out = asides.beside_question(topics, query)
    kept = {
        name: (part, line)
        for name, (part, line) in lines.items()
        # A quotation goes with the facts that were learned from it, unless it has more of the question.
        if part or not (line.facts and out.issuperset(line.facts) and asides.misses(line.text, query))
    }
    # Shown anything at all, a small model takes it that memory has the answer, and makes one up.
    return kept if any(part != FOLLOW for part, _ in kept.values()) else {}


def _beyond(message: str, facts: str, query: Query, *, in_list: bool) -> str:
    """What the facts leave out: any clause with more of the query, or a statement that is mostly not in them.

    The latter not `in_list`: a small model gives only the items that follow a quotation.
    """
    known = content_of(facts)
    is_meant = len(query.topical & content_of(message)) * 2 > len(query.topical)

    def adds(clause: str) -> bool:
        words = content_of(clause)
        is_new = len(words - known) * 2 > len(words) and not (in_list or asks(clause))
        return is_new or (is_meant and not (words - known).isdisjoint(query.topical))

    return "".join(filter(adds, _CLAUSE.findall(message))).strip()


def _message(store: AgentStore, ref: str, wording: Wording) -> _Line | None:
    # It may have been forgotten since it was chosen.
    if not (message := store.recall.by_ref(ref)) or store.marks.among([message.name], *UNSEEN):
        return None
    entry = message.row.entry
    form = wording.said.get(entry["role"], "DATE: {}").replace("DATE", f"{store.local(entry['time']):%Y-%m-%d}")
    if store.marks.among([message.name], "outdated"):
        form = wording.formerly.replace("{}", form)
    named = f"{entry['name'][:40]}: " if "name" in entry and entry["role"] != "tool" else ""
    facts = store.facts.from_messages([message.name]) if entry["role"] == "user" else []
    return _Line(entry["time"], form, named + full_text(entry), ref, tuple(fact.text for fact in facts if fact.topic))


def _has_date(store: AgentStore, text: str, noted: float) -> bool:
    """A second date beside it would make a small model unsure of both. This year needs no mention."""
    is_of_this_year = store.local(noted).year == store.now().year
    return bool(_HAS_YEAR.search(text) or (is_of_this_year and _HAS_DAY.search(text)))


def _passage(store: AgentStore, ref: str, wording: Wording, dated: bool) -> _Line | None:
    try:
        scope, passage = remembered_passage(store, ref)
    except NotFoundError:
        return None
    tellings = store.facts_in(scope).of(passage.text)
    time, form = tellings[-1].since if tellings else passage.time, "{}"
    for path, page in list(passage.sources.items())[:1]:
        form = f"{{}} ({PurePath(path).name[:60]}{f' p.{page}' if page else ''})"
    if not stands(tellings):
        form = wording.formerly
    elif dated and not (passage.sources or _has_date(store, passage.text, time)):
        form = wording.noted.replace("DATE", f"{store.local(time):%Y-%m-%d}")
    own, *quoted = passage.text.partition("（原话")
    if (topic := tellings[-1].topic if tellings else "") not in ("", "instruction"):
        # In Chinese a small model copies "the user" into its answer. In English it would turn "you" into "I".
        own = own.replace("用户", "你")
    return _Line(time, form, "".join([own, *quoted]), ref, (passage.text,), topic)
