"""Files a long message in archival memory, in pieces, so that its middle can be found."""

from mempage.documents.chunks import chunks
from mempage.documents.readers.text import read
from mempage.entries import Entry, storable
from mempage.knowledge.tiers import Knowledge
from mempage.language import tokens
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import StoredPassage
from mempage.stores.facts import StoredFact

PASTED_FROM_CHARS = 4000
_BATCH = 512


def file_pasted(store: AgentStore, thread: str, entry: Entry) -> None:
    """Keywords find the pieces at once. They are embedded later, so that the turn does not wait."""
    if entry["role"] != "user" or len(entry["text"]) < PASTED_FROM_CHARS:
        return
    archive, knowledge = store.archival.writable(None), Knowledge(store)
    pieces = list(dict.fromkeys(text for _, text in chunks(read(storable(entry["text"])), tokens.estimate)))

    def tie(filed: list[StoredPassage]) -> None:
        for piece in filed:
            if "pasted" in piece.tags:
                knowledge.note(StoredFact(piece.text, entry["time"], "", "pasted", thread, entry["id"]))

    for start in range(0, len(pieces), _BATCH):
        batch = pieces[start : start + _BATCH]
        # A passage that was there before must not go when this message does.
        theirs = {text for text, filed in archive.by_text(batch).items() if "pasted" not in filed.tags}
        drafts = [StoredPassage(text, entry["time"], ("pasted",)) for text in batch if text not in theirs]
        archive.add(drafts, tie, dict.fromkeys(batch))
    store.storage.background.submit(archive.scope.lock, archive.embed_owed, 1)
