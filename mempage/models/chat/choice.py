"""Which chat model a run gets. Each is made once, since it learns its window and its quirks."""

from mempage.errors import NO_MODEL, ConfigError
from mempage.models.chat import ChatModel
from mempage.runtime.forks import cached_property
from mempage.runtime.lru import Lru
from mempage.settings import AgentSettings


class Models:
    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        self.default = ChatModel(settings.model, settings) if settings.model else None
        self._chosen: Lru[tuple[str | None, int | None], ChatModel] = Lru(16)

    @cached_property
    def summariser(self) -> ChatModel | None:
        return ChatModel(self._settings.summary_model, self._settings) if self._settings.summary_model else None

    @property
    def for_measuring(self) -> ChatModel:
        """A prompt can be built with no model set."""
        return self.default or ChatModel("offline", self._settings)

    def get(self, name: str | None = None, window: int | None = None) -> ChatModel:
        if not (name or window) and self.default:
            return self.default
        if name and not isinstance(self._settings.model, str | None):
            raise ConfigError("This graph was built with a model object, so a run cannot choose a model by name.")
        if not (choice := name or self._settings.model):
            raise ConfigError(NO_MODEL)
        key = (name, window)
        return self._chosen.get(key) or self._chosen.put(key, ChatModel(choice, self._settings, window))
