"""Which rows an agent has, and whether they have changed, without reading their words."""

from mempage.stores.agent_store import AgentStore
from mempage.stores.locks import digest

MAX_ROW = 2**63 - 1
# What keeps the place of an expired message.
_EXPIRED = "(d.size = 0 AND d.role IN ('event', 'summary'))"

MessageRow = tuple[int, str, str, float]
"""Its row, thread, role and time."""


def message_rows(store: AgentStore, first: int = 0, last: int = MAX_ROW) -> list[MessageRow]:
    """Those of the live branches, in the order that they were stored."""
    # All of them are found through the agent's threads, and a range through its rows.
    tables = "messages d CROSS JOIN threads t" if first else "threads t CROSS JOIN messages d"
    return sorted(
        store.db.rows(
            f"SELECT d.id, t.name, d.role, d.time FROM {tables} WHERE t.agent = ? AND t.hidden = 0 AND d.thread = t.id "
            f"AND d.live = 1 AND NOT {_EXPIRED} AND d.id BETWEEN ? AND ?",
            *(store.agent, first, last),
        )
    )


def passage_rows(store: AgentStore, first: int = 0, last: int = MAX_ROW) -> list[int]:
    """Those of attached archives too."""
    scopes = [scope.id for scope in store.archival.visible()]
    return sorted(
        store.db.column("SELECT id FROM passages WHERE scope IN (*) AND id BETWEEN ? AND ?", scopes, first, last)
    )


def stamp(store: AgentStore) -> str:
    """Changes with a turn, a fact, a passage, a block or a reminder."""
    facts = "SELECT count(*), count(until), count(forgotten), sum(length(text)) FROM facts WHERE scope = ?"
    state = [
        store.scope(),
        store.archival.visible(),
        store.db.row(facts, store.scope("archive").id),
        store.core.all(),
        store.reminders.all(),
        store.reminders.all(due=True),
    ]
    return digest(ascii(state)).hex()
