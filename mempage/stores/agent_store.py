"""The one door to all that an agent has stored."""

from mempage.stores.archival.passages import Archives
from mempage.stores.core import Blocks
from mempage.stores.facts import Facts
from mempage.stores.place import Place
from mempage.stores.recall.marks import Marks
from mempage.stores.recall.reader import RecallReader
from mempage.stores.recall.threads import Threads
from mempage.stores.reminders import Reminders
from mempage.stores.sql.scopes import Scope


class AgentStore(Place):
    @property
    def core(self) -> Blocks:
        return Blocks(self)

    @property
    def recall(self) -> RecallReader:
        return RecallReader(self)

    @property
    def threads(self) -> Threads:
        return Threads(self)

    @property
    def marks(self) -> Marks:
        return Marks(self)

    @property
    def archival(self) -> Archives:
        return Archives(self)

    @property
    def facts(self) -> Facts:
        return Facts(self)

    @property
    def reminders(self) -> Reminders:
        return Reminders(self)

    def facts_in(self, archive: Scope) -> Facts:
        """`facts` has those of the agent's own archive. This also reaches a shared one."""
        return Facts(self, archive)
