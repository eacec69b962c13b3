"""What the learner reads: a person's message in its own words, with enough of what came before to understand it."""

import re
import unicodedata
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from mempage.entries import EDIT_TOOLS, LOOKUP_TOOLS, SEND, Entry, full_text
from mempage.language import tokens
from mempage.stores.agent_store import AgentStore
from mempage.stores.recall.marks import Named
from mempage.stores.recall.reader import SITTING_GAP_SECONDS, ThreadMessage

USER = "user"
"""The speaker of a message that has no name."""
_GAP = "\n[…]\n"
# A short message leans on what it answers. A longer one mostly explains itself.
_SHORT_TOKENS = 40
_CONTEXT_OF_SHORT, _CONTEXT_OF_LONG = 400, 60
_ENTRIES_BEFORE = 6


class Exchange(NamedTuple):
    name: Named
    speaker: str
    said: datetime
    text: str
    """The only words that a fact may rest on."""
    before: list[tuple[str, str]]
    """Who said what on the way to it."""
    is_cut: bool = False

    @property
    def size(self) -> int:
        return sum(tokens.estimate(text) + 20 for _, text in [*self.before, (self.speaker, self.text)])

    def may_accept(self, quote: str) -> bool:
        """Whether this is a short answer to the assistant, who has just said these words."""
        is_short = tokens.estimate_up_to(self.text, _SHORT_TOKENS) <= _SHORT_TOKENS
        return is_short and any(who == "assistant" and words_like(quote, text) for who, text in self.before)

    def mentions(self, quote: str) -> bool:
        return any(words_like(quote, text) for _, text in [*self.before, (self.speaker, self.text)])


@lru_cache(maxsize=8192)
def _bare(char: str) -> str:
    """A letter or digit without its case, accents and width. By way of upper case, so that Turkish has one i."""
    plain = unicodedata.normalize("NFKD", char).upper().casefold()
    return "".join(str(unicodedata.decimal(one, one)) for one in plain if one.isalnum())


def words_like(quote: str, text: str) -> str | None:
    """The text's own words for a quote, which may be typed another way and leave words out with an ellipsis."""
    if quote in text:
        return quote or None
    letters = list(map(_bare, text))
    bare, places = "".join(letters), [at for at, own in enumerate(letters) for _ in own]
    starts, end = [], 0
    for part in filter(None, ("".join(map(_bare, part)) for part in re.split(r"…|\.{3}", quote))):
        starts.append(bare.find(part, end))
        end = starts[-1] + len(part)
    if not starts or -1 in starts:
        return None
    end = places[end - 1] + 1
    while end < len(text) and unicodedata.category(text[end]).startswith("M"):
        end += 1
    return text[places[starts[0]] : end]


def exchange_of(store: AgentStore, message: ThreadMessage, room: int, in_view: set[Named]) -> Exchange:
    """`room` is for the message, in tokens. The messages `in_view` are shown anyway, and so are not repeated."""
    entry, leading = message.row.entry, list[Entry]()
    for earlier in reversed(store.recall.leading_to(message.row.row, _ENTRIES_BEFORE)):
        is_users = earlier.row.entry["role"] == "user"
        is_apart = is_users and entry["time"] - earlier.row.entry["time"] > SITTING_GAP_SECONDS
        if earlier.name not in in_view and not is_apart and _helps(earlier.row.entry):
            leading.insert(0, earlier.row.entry)
        if is_users:
            break
    if tokens.estimate_up_to(entry["text"], _SHORT_TOKENS) > _SHORT_TOKENS:
        leading, share = leading[-1:], _CONTEXT_OF_LONG
    else:
        sizes = [tokens.estimate_up_to(full_text(one), _CONTEXT_OF_SHORT) for one in leading]
        share = tokens.fair_share(sizes, _CONTEXT_OF_SHORT)
    before = [(speaker_of(one), _ends(full_text(one), share)) for one in leading]
    text = _ends(entry["text"], room)
    return Exchange(message.name, speaker_of(entry), store.local(entry["time"]), text, before, text != entry["text"])


def _helps(entry: Entry) -> bool:
    """What memory itself has said would only be learned a second time."""
    if entry["role"] == "tool":
        return entry.get("name") not in (*LOOKUP_TOOLS, *EDIT_TOOLS, SEND)
    return entry["role"] != "summary" and "notice" not in entry and bool(entry["text"])


def speaker_of(entry: Entry) -> str:
    return " ".join(entry.get("name", "").split()) or USER if entry["role"] == "user" else entry["role"]


def _ends(text: str, limit: int) -> str:
    """People speak before and after what they paste, and an assistant asks at the end."""
    if tokens.estimate_up_to(text, limit) <= limit:
        return text
    return tokens.head(text, limit // 2) + _GAP + tokens.tail(text, limit // 2)
