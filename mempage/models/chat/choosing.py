"""Turns what the user gave as a model into LangChain chat models: one, or several to try in order."""

import math
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs
from pydantic import SecretStr

from mempage.errors import ConfigError
from mempage.models.offline import OfflineModel
from mempage.models.secrets import scrubbed
from mempage.settings import AgentSettings, ModelChoice

OPENAI_URL = "https://api.openai.com/v1"
# Those of `init_chat_model`, which has no public list.
PROVIDERS = """
anthropic anthropic_bedrock azure_ai azure_openai baseten bedrock bedrock_converse bedrock_mantle_anthropic
bedrock_mantle_openai cohere deepseek fireworks google_anthropic_vertex google_genai google_vertexai groq huggingface
ibm langsmith litellm meta mistralai nvidia ollama openai openrouter perplexity together upstage xai
""".split()
# The providers whose classes take `max_retries`, and `timeout` in seconds.
_TAKE_LIMITS = "anthropic azure_openai bedrock bedrock_converse deepseek google_genai groq mistralai together xai"
LOOPBACK = re.compile(r"https?://(?:[^/]*@)?(?:localhost|127\.[\d.]+|0\.0\.0\.0|\[::1\])(?:[:/]|$)")


class Chosen(NamedTuple):
    model: BaseChatModel
    arguments: Mapping[str, Any]
    """From `.bind()`."""
    config: RunnableConfig
    falls_back_on: tuple[type[BaseException], ...] = (Exception,)
    is_local: bool = False
    """Given by name, and served by Ollama or on this machine."""


def is_a(model: BaseChatModel, *names: str) -> bool:
    """`isinstance` for classes whose packages may not be installed."""
    return any(kind.__name__ in names for kind in type(model).__mro__)


def name_of(model: BaseChatModel) -> str:
    names = (getattr(model, field, None) for field in ("model_name", "model", "model_id", "deployment_name"))
    return next((name for name in names if isinstance(name, str)), type(model).__name__)


def is_recent_gpt(name: str) -> bool:
    """GPT-5.6 or later, also with a reseller's prefix."""
    return bool(re.search(r"(?:^|[/.:])gpt-(?:5\.(?:[6-9]|\d\d)|[6-9]|[12]\d)(?![\dbm])", name))


def chosen(choice: ModelChoice, settings: AgentSettings) -> list[Chosen]:
    if isinstance(choice, str):
        return [Chosen(_named(choice, settings), {}, {}, is_local=_is_local(choice, settings))]
    if isinstance(choice, RunnableWithFallbacks):
        models = [model for each in choice.runnables for model in chosen(each, settings)]
        return [model._replace(falls_back_on=choice.exceptions_to_handle) for model in models]
    if not isinstance(choice, RunnableBindingBase):
        return [Chosen(cast(BaseChatModel, choice), {}, {})]
    return [
        inner._replace(
            arguments={**inner.arguments, **choice.kwargs},
            config=merge_configs(inner.config, choice.config, *(make({}) for make in choice.config_factories)),
        )
        for inner in chosen(choice.bound, settings)
    ]


def _split(name: object) -> tuple[str, str]:
    """The provider and its model. Ollama's names have a colon too, before a size or "latest"."""
    prefix, _, rest = name.partition(":") if isinstance(name, str) else ("", "", "")
    if prefix in PROVIDERS and rest and not re.match(r"latest$|\d[\d.x]*[bm]\b", rest):
        return prefix, rest
    return "openai", str(name)


def _access(provider: str, settings: AgentSettings) -> dict[str, str]:
    """`api_key=` and `base_url=` are for the main model's provider: a key must not go to any other."""
    access = {}
    for option in ("api_key", "base_url"):
        is_given, value = option in settings.model_fields_set, getattr(settings, option)
        if provider == (_split(settings.main_model)[0] if is_given else "openai"):
            access[option] = value.get_secret_value() if value else ""
        elif provider == "openai":
            access[option] = os.environ.get(f"OPENAI_{option.upper()}", "").strip()
    return {option: value for option, value in access.items() if value}


def _is_local(given: str, settings: AgentSettings) -> bool:
    provider, _ = _split(given)
    url = _access(provider, settings).get("base_url", "")
    return provider == "ollama" or (provider == "openai" and bool(LOOPBACK.match(url)))


def _named(given: str, settings: AgentSettings) -> BaseChatModel:
    if given == "offline":
        return OfflineModel()
    provider, name = _split(given)
    access = _access(provider, settings)
    if not (url := access.get("base_url", OPENAI_URL)).startswith(("http://", "https://")):
        raise ConfigError(f"The base URL must start with http:// or https://, unlike {scrubbed('//' + url)[2:]!r}.")
    if provider != "openai":
        return _of_provider(provider, name, access, settings)
    if not access:
        raise ConfigError(
            f"The model {name!r} needs OPENAI_API_KEY, or OPENAI_BASE_URL for a local server. "
            "To try mempage without either, use --model offline."
        )
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(
        model=name,
        base_url=url,
        api_key=SecretStr(access.get("api_key", "none")),
        max_completion_tokens=settings.reply_tokens,
        # Some names would switch to the Responses API, which compatible servers lack.
        use_responses_api=None if url.startswith(OPENAI_URL) else False,
    )


def _of_provider(provider: str, name: str, access: dict[str, str], settings: AgentSettings) -> BaseChatModel:
    from langchain.chat_models import init_chat_model

    options: dict[str, Any] = dict(access)
    if settings.reply_tokens:
        options["num_predict" if provider == "ollama" else "max_tokens"] = settings.reply_tokens
    if provider in _TAKE_LIMITS.split():
        options |= {"max_retries": 0, "timeout": math.ceil(settings.timeout)}
    elif provider == "openrouter":
        options["timeout"] = math.ceil(settings.timeout * 1000)
    elif provider == "ollama":
        options["client_kwargs"] = {"timeout": settings.timeout}
    try:
        model: BaseChatModel = init_chat_model(name, model_provider=provider, **options)
    except (ImportError, ValueError) as error:
        # Pydantic goes on to quote the arguments, the key among them.
        cause = scrubbed(str(error).partition("[type=")[0], None, *access.values())
        raise ConfigError(f"The model '{provider}:{name}' cannot be set up: {cause}") from None
    return model
