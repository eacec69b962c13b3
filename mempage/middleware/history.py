"""The thread as the app would send it. Recall follows the app's state, but the model sees the app's request."""

from collections.abc import Sequence
from dataclasses import replace

from langchain_core.messages import BaseMessage, ToolMessage

from mempage.entries import Entry, StoredEntry, is_searchable
from mempage.entries.convert import entry_of
from mempage.stores.recall.log import Log, Window

_CONTENT = ("text", "media", "calls")


def is_summary(message: BaseMessage) -> bool:
    """LangChain writes its summary as a user's message."""
    return message.additional_kwargs.get("lc_source") == "summarization"


class History:
    """Compares a request with the state that it was made from.

    `since` is the position that the thread had reached before this state began, as with no checkpointer. Only
    with `paging`, and no summary of its own, may an app leave the history to recall.
    """

    def __init__(self, held: Sequence[BaseMessage], asked: Sequence[BaseMessage], since: int, *, paging: bool) -> None:
        self._held = {str(message.id): message for message in held if not is_summary(message)}
        self._since = since
        self._is_whole = not paging or len(self._held) < len(held)
        self.asked: dict[str, BaseMessage] = {}
        """The request's form of each of the state's messages that it has."""
        self._first: list[BaseMessage] = []
        self._before_question: list[BaseMessage] = []
        self._last: list[BaseMessage] = []
        names = self._names(asked)
        question = max((at for at, name in enumerate(names) if name and asked[at].type == "human"), default=0)
        calls = set()
        for at, (name, message) in enumerate(zip(names, asked, strict=True)):
            if name:
                self.asked[name] = message
            # A result for one of the state's calls cannot stand apart from it, and the rendering has one anyway.
            elif not isinstance(message, ToolMessage) or message.tool_call_id in calls:
                calls |= {call["id"] for call in getattr(message, "tool_calls", ())}
                place = self._first if not self.asked else self._before_question if at < question else self._last
                place.append(message)

    def _names(self, asked: Sequence[BaseMessage]) -> list[str | None]:
        """The id in the state of each message. One that was rebuilt without its id is known by its place."""
        names = [message.id if message.id in self._held else None for message in asked]
        if [message.type for message in asked] == [message.type for message in self._held.values()]:
            return [name or (own if own not in names else None) for name, own in zip(names, self._held, strict=True)]
        question = next((name for name, message in reversed(self._held.items()) if message.type == "human"), None)
        strays = [at for at, m in enumerate(asked) if m.type == "human" and not names[at] and not is_summary(m)]
        if strays and question not in names:
            names[strays[-1]] = question
        return names

    @property
    def added(self) -> list[BaseMessage]:
        """What only this request has, and the app's summary. They go to the model as they are, and never to recall."""
        return [*self._first, *self._before_question, *self._last]

    def around(self, rendered: list[BaseMessage]) -> list[BaseMessage]:
        at = max((at for at, message in enumerate(rendered) if message.type == "human"), default=0)
        return [*self._first, *rendered[:at], *self._before_question, *rendered[at:], *self._last]

    def _taken_over(self, rows: Sequence[StoredEntry]) -> range:
        """The positions that count as the state's, although none of its ids names them."""
        old = [row for row in rows if row.position <= self._since]
        own = {row.entry["id"] for row in rows[len(old) :]}
        kinds = [message.type for name, message in self._held.items() if message.type == "ai" or name not in own]
        if not old or not (self._is_whole or ("human" in kinds and "ai" in kinds[kinds.index("human") :])):
            # The app sends no history, and leaves that to recall.
            return range(self._since + 1)
        if self._held.keys() <= {row.entry["id"] for row in rows}:
            return range(0)
        # A history without ids reaches back as many of the user's messages as it has.
        asked, count = [0, *(row.position for row in old if row.entry["role"] == "user")], kinds.count("human")
        start = 0 if count >= len(asked) else asked[-count] if kinds[:1] == ["human"] else asked[-count - 1] + 1
        return range(start, self._since + 1)

    def dropped(self, window: Window) -> int:
        """How many rows at the window's start the app has removed from its state."""
        rows, taken = window.rows, self._taken_over(window.rows)
        return next((at for at, row in enumerate(rows) if row.entry["id"] in self._held or row.position in taken), 0)

    def applied(self, window: Window) -> Window:
        taken, rows, shown = self._taken_over(window.rows), [], False
        for row in window.rows:
            if name := row.entry["id"]:
                shown = name in self.asked or (name not in self._held and row.position in taken)
            # What mempage wrote itself has no id, and goes with the message before it.
            if shown or (not name and row is window.rows[0]):
                changed = name in self.asked and self.asked[name] is not self._held[name]
                rows.append(self._edited(row) if changed else row)
        if len(rows) == len(window.rows) and all(a is b for a, b in zip(rows, window.rows, strict=True)):
            return window
        after = window.summary.position if window.summary else 0
        return replace(
            window,
            rows=tuple(rows),
            since_summary=sum(row.position > after for row in rows),
            searchable=sum(is_searchable(row.entry) for row in rows),
            rendered={},
        )

    def _edited(self, row: StoredEntry) -> StoredEntry:
        held, asked = (dict(entry_of(side[row.entry["id"]], 0)) for side in (self._held, self.asked))
        changes = {key: asked.get(key, []) for key in _CONTENT if asked.get(key) != held.get(key)}
        return StoredEntry(row.row, Entry(**row.entry | changes)) if changes else row  # type: ignore[typeddict-item]


class AppLog(Log):
    """Once it has a `history`, its window is what that lets through."""

    history: History | None = None
    _last: tuple[Window, Window] | None = None

    def window(self, head: str | None, epoch: int) -> Window:
        window = super().window(head, epoch)
        if not self.history:
            return window
        if not (self._last and self._last[0] is window):
            self._last = window, self.history.applied(window)
        return self._last[1]
