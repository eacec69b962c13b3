"""The [RECALLED] section: prefetched memories as plain sentences, in order of time.

A small model repeats ids, and takes a bare quotation for its own words. So each line says who spoke, and has an id
only if it is cut.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import NamedTuple

from mempage.context import tokens
from mempage.context.markup import defuse, section
from mempage.context.prompt import Wording, wording_for
from mempage.entries import full_text
from mempage.errors import NotFoundError
from mempage.records import Block
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.facts import Facts, stands
from mempage.stores.knowledge import remembered_passage
from mempage.stores.prefetch import LAST_SITTING
from mempage.stores.recall.browse import Browser
from mempage.stores.recall.marks import UNSEEN, Marks
from mempage.stores.search.excerpt import excerpt
from mempage.stores.search.query import parse

_FRAME_TOKENS = 14
_HIT_TOKENS = 200
_MIN_HIT_TOKENS = 30
_ASKS_WHEN = re.compile(
    r"\b(?:when|date|day|how long|ago|first|last|recent)|时候|哪[天年]|几[月号]|多久|最近|先", re.IGNORECASE
)
_HAS_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")


class _Line(NamedTuple):
    time: float
    form: str
    """With {} for the text."""
    text: str
    ref: str


def recalled_text(store: AgentStore, refs: Sequence[str], asked: str, blocks: Iterable[Block], limit: int) -> str:
    """At most `limit` tokens. `refs` are best first, and the last ones go if need be."""
    wording, core = wording_for(asked), "\n".join(block.value for block in blocks)
    dated = bool(_ASKS_WHEN.search(asked))
    lines = [line for ref in refs if (line := _message(store, ref, wording) or _passage(store, ref, wording, dated))]
    lines = [line for line in lines if line.text not in core or line.form != "{}"]
    heading = wording.last_time if LAST_SITTING in refs else wording.recalled
    room = limit - _FRAME_TOKENS - tokens.estimate(heading + wording.more)
    share, query = max(_MIN_HIT_TOKENS, min(_HIT_TOKENS, room // max(len(lines), 1))), parse(asked, store.now())
    shown: list[tuple[float, str]] = []
    for line in lines:
        text = excerpt(line.text, query, min(share, room - 20) if not shown else share)
        whole = tokens.estimate_up_to(line.text, share) <= share
        text = "- " + line.form.replace("{}", text, 1) + ("" if whole else f" (id {line.ref})")
        if (room := room - tokens.estimate(text) - 1) < 0:
            break
        shown.append((line.time, text))
    more = [wording.more] if len(shown) < len(lines) else []
    body = "\n".join([heading, *(text for _, text in sorted(shown)), *more])
    return section("RECALLED", tokens.head(defuse(body), limit - _FRAME_TOKENS)) if shown else ""


def _message(store: AgentStore, ref: str, wording: Wording) -> _Line | None:
    # It may have been forgotten since it was chosen.
    if not (message := Browser(store).by_ref(ref)) or Marks(store).among([message.name], *UNSEEN):
        return None
    entry = message.row.entry
    form = wording.said.get(entry["role"], "DATE: {}").replace("DATE", f"{store.local(entry['time']):%Y-%m-%d}")
    if Marks(store).among([message.name], "outdated"):
        form = wording.formerly.replace("{}", form)
    named = f"{entry['name'][:40]}: " if "name" in entry and entry["role"] != "tool" else ""
    return _Line(entry["time"], form, named + full_text(entry), ref)


def _passage(store: AgentStore, ref: str, wording: Wording, dated: bool) -> _Line | None:
    try:
        scope, passage = remembered_passage(store, ref)
    except NotFoundError:
        return None
    tellings = Facts(store, scope).of(passage.text)
    time, form = tellings[-1].since if tellings else passage.time, "{}"
    for path, page in list(passage.sources.items())[:1]:
        form = f"{{}} ({PurePath(path).name[:60]}{f' p.{page}' if page else ''})"
    if not stands(tellings):
        form = wording.formerly
    elif dated and not (passage.sources or _HAS_YEAR.search(passage.text)):
        form = wording.noted.replace("DATE", f"{store.local(time):%Y-%m-%d}")
    return _Line(time, form, passage.text, ref)
