"""Every error that mempage raises on purpose. Each message names the cause and, where it can, the fix."""

NO_MODEL = (
    "No model is set. Either name one with --model, model= or MEMPAGE_MODEL, and set OPENAI_API_KEY "
    "(or OPENAI_BASE_URL for a local server); or try the rule-based stand-in: --model offline."
)


class MempageError(Exception):
    """The base of all mempage errors."""


class ConfigError(MempageError, ValueError):
    """A setting is missing or cannot work."""


class InputError(MempageError, ValueError):
    """A message, file or argument was refused. Nothing was changed."""


class NotFoundError(MempageError, KeyError):
    """No block, passage, message or thread goes by that name."""

    def __str__(self) -> str:
        # KeyError would put the message in quotes.
        return str(self.args[0])


class ConflictError(MempageError):
    """What you meant to change was changed by someone else first."""


class ThreadBusyError(ConflictError):
    """Another turn is running on the same thread."""


class StorageError(MempageError):
    """The data folder or a storage server cannot be used."""


class EmbeddingError(MempageError):
    """Text could not be embedded."""


class EmbedderMismatchError(EmbeddingError):
    """The stored vectors were made by another embedder."""


class ProviderError(MempageError):
    """The chat model failed. The user's message is kept."""


class AuthenticationError(ProviderError):
    """The provider refused the key."""


class RateLimitError(ProviderError):
    """The provider kept answering 429."""


class UnavailableError(ProviderError):
    """The provider could not be reached, timed out or kept failing."""


class ContextWindowError(ProviderError):
    """The provider's window is too small, even after compaction."""
