"""Options, checked and resolved once: an argument wins over the environment."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableBinding, RunnableWithFallbacks
from langchain_core.tools import BaseTool
from platformdirs import user_data_path
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    InstanceOf,
    PrivateAttr,
    SecretStr,
    SkipValidation,
    ValidationError,
    field_validator,
)
from typing_extensions import TypedDict

from mempage.errors import ConfigError
from mempage.records import Block, LearningRules, ToolRule
from mempage.runtime.zones import MachineZone

ModelChoice = str | Runnable[Any, Any]
"""A name, "provider:name", or a chat model, which may have `.bind()`, `.with_config()` and `.with_fallbacks()`."""


FirstBlocks = Mapping[str, str | Block]
SharedArchives = Sequence[str] | Mapping[str, str]


class MemoryOptions(TypedDict, total=False):
    data_dir: str | os.PathLike[str] | None
    embeddings: Embeddings | str | Literal[False] | None
    database_url: str | None
    chroma_url: str | None
    chroma_headers: Mapping[str, str] | None
    timezone: str | tzinfo | None
    clock: Callable[[], datetime] | None


class PagingOptions(MemoryOptions, total=False):
    blocks: FirstBlocks | Callable[[str], FirstBlocks] | None
    archives: SharedArchives | Callable[[str], SharedArchives] | None
    context_window: int | None
    reply_tokens: int | None
    prefetch: bool
    read_first: bool | None
    summary_model: ModelChoice | None
    learn: bool | LearningRules
    learning_model: ModelChoice | None
    lessons: bool | str
    stable_prompt: bool
    system_events: bool
    base_url: str | None
    api_key: str | None
    temperature: float | None
    timeout: float
    max_retries: int


class AgentOptions(PagingOptions, total=False):
    model: ModelChoice | None
    tools: Sequence[BaseTool | Callable[..., Any]] | None
    instructions: str | None
    response_format: Any
    max_steps: int
    require_approval: Sequence[str] | None
    tool_rules: Mapping[str, ToolRule | Mapping[str, Any]] | None
    reminders: bool
    consolidate_every: int | None
    consolidation_model: ModelChoice | None


def _from_env(name: str) -> Any:
    return Field(default_factory=lambda: os.environ.get(name) or None, validate_default=True)


def default_home() -> Path:
    return Path(os.environ.get("MEMPAGE_HOME") or user_data_path("mempage", appauthor=False))


class MemorySettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True)

    data_dir: Path = Field(default_factory=default_home, validate_default=True)
    embeddings: Embeddings | str | Literal[False] | None = _from_env("MEMPAGE_EMBEDDINGS")
    database_url: SecretStr | None = _from_env("MEMPAGE_DATABASE_URL")
    chroma_url: SecretStr | None = _from_env("MEMPAGE_CHROMA_URL")
    chroma_headers: dict[str, SecretStr] = _from_env("MEMPAGE_CHROMA_HEADERS")
    timezone: tzinfo = Field(
        default_factory=lambda: os.environ.get("MEMPAGE_TIMEZONE") or MachineZone(),
        validate_default=True,
    )
    clock: Callable[[], datetime] = lambda: datetime.now(UTC)

    @classmethod
    def resolve(cls, options: Mapping[str, Any]) -> Self:
        """`None` stands for an option that was not given."""
        unknown = options.keys() - cls.model_fields.keys()
        if unknown:
            raise ConfigError(f"Unknown option {min(unknown)!r}. Options: {', '.join(cls.model_fields)}.")
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            raise ConfigError(f"Bad option {explain(error)}") from None

    @field_validator("data_dir")
    @classmethod
    def _expand(cls, path: Path) -> Path:
        return path.expanduser()

    @field_validator("chroma_headers", mode="before")
    @classmethod
    def _headers(cls, headers: Any) -> Any:
        try:
            return json.loads(headers) if isinstance(headers, str) else headers or {}
        except ValueError:
            raise ValueError('expected a JSON object, such as {"X-Chroma-Token": "…"}') from None

    @field_validator("clock")
    @classmethod
    def _tells_time(cls, clock: Callable[[], Any]) -> Callable[[], datetime]:
        def now() -> datetime:
            if not isinstance(moment := clock(), datetime):
                raise ConfigError(f"The clock must return a datetime, not {type(moment).__name__}.")
            return moment

        return now

    @field_validator("timezone", mode="before")
    @classmethod
    def _zone(cls, zone: Any) -> Any:
        try:
            return ZoneInfo(zone) if isinstance(zone, str) else zone
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{zone!r} is no IANA time zone, such as 'Asia/Shanghai'") from None


class AgentSettings(MemorySettings):
    model: SkipValidation[ModelChoice | None] = _from_env("MEMPAGE_MODEL")
    summary_model: SkipValidation[ModelChoice | None] = None
    consolidation_model: SkipValidation[ModelChoice | None] = None
    learning_model: SkipValidation[ModelChoice | None] = None
    base_url: SecretStr | None = _from_env("OPENAI_BASE_URL")
    api_key: SecretStr | None = _from_env("OPENAI_API_KEY")
    temperature: float | None = Field(default=None, ge=0, le=2)
    timeout: float = Field(default=300, gt=0)
    max_retries: int = Field(default=3, ge=0)
    tools: Sequence[Any] = ()
    blocks: dict[str, str | Block] | Callable[[str], Any] = {}
    archives: dict[str, str] | list[str] | str | Callable[[str], Any] = []
    response_format: Any = None
    instructions: str = ""
    context_window: int | None = Field(default=None, gt=0)
    reply_tokens: int | None = Field(default=None, gt=0)
    max_steps: int = Field(default=20, gt=0)
    prefetch: bool = True
    read_first: bool | None = None
    learn: InstanceOf[LearningRules] | bool = True
    lessons: bool | str = False
    stable_prompt: bool = True
    system_events: bool = False
    require_approval: frozenset[str] = frozenset()
    tool_rules: dict[str, ToolRule] = {}
    reminders: bool = False
    consolidate_every: int | None = Field(default=None, gt=0)
    _main_model: ModelChoice | None = PrivateAttr()

    @field_validator("api_key", "base_url", mode="before")
    @classmethod
    def _stripped(cls, value: Any) -> Any:
        return value.strip() or None if isinstance(value, str) else value

    @field_validator("require_approval", mode="before")
    @classmethod
    def _names(cls, names: Any) -> Any:
        if isinstance(names, str):
            return [names]
        return [getattr(name, "name", name) for name in names] if isinstance(names, list | tuple) else names

    @field_validator("model", "summary_model", "consolidation_model", "learning_model", mode="before")
    @classmethod
    def _chat_model(cls, model: Any) -> Any:
        if isinstance(model, RunnableWithFallbacks):
            for each in model.runnables:
                cls._chat_model(each)
        elif isinstance(model, RunnableBinding) and "tools" not in model.kwargs:
            cls._chat_model(model.bound)
        elif not isinstance(model, BaseChatModel | str | None):
            raise ValueError(
                "give a name or a chat model, without .bind_tools() or .with_retry(): see tools, max_retries"
            )
        return model

    def model_post_init(self, _: Any, /) -> None:
        self._main_model = self.model

    @property
    def learns(self) -> bool | None:
        """None if it is on only because that is the default."""
        return bool(self.learn) if self.model_fields_set & {"learn", "learning_model"} else None

    @property
    def lessons_archive(self) -> str | None:
        return self.lessons if isinstance(self.lessons, str) else None

    @property
    def rules(self) -> LearningRules:
        return self.learn if isinstance(self.learn, LearningRules) else LearningRules()

    @property
    def main_model(self) -> ModelChoice | None:
        """The one that `api_key` and `base_url` were given for, even in a copy with another `model`."""
        return self._main_model


def explain(error: ValidationError) -> str:
    """One line per wrong field. Values are left out, since one may be a key."""
    problems: dict[str, str] = {}
    for problem in error.errors():
        field, *within = problem["loc"] or ("value",)
        unknown = within and problem["type"] == "extra_forbidden"
        cause = f"there is no key {within[-1]!r}" if unknown else problem["msg"].removeprefix("Value error, ")
        problems.setdefault(str(field), cause)
    return "; ".join(f"{field}: {message}" for field, message in problems.items())
