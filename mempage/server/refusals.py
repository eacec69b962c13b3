"""Errors in the shape of OpenAI's, on every route."""

from typing import Any

from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from mempage import errors
from mempage.entries import well_formed

# The first that fits. A provider's 401 is not passed on, since the client would blame its own key.
_NO_SUCH_PATH = (
    "Nothing is served at this path. Chats go to /v1/chat/completions, so check that the base URL ends in /v1, "
    "and that your app does not use the Responses API."
)
_STATUSES: dict[type[Exception], tuple[int, str | None]] = {
    errors.ContextWindowError: (400, "context_length_exceeded"),
    errors.RateLimitError: (429, "rate_limit_exceeded"),
    errors.UnavailableError: (503, None),
    errors.ProviderError: (502, None),
    errors.NotFoundError: (404, None),
    errors.ConflictError: (409, None),
    errors.InputError: (400, None),
    errors.ConfigError: (400, None),
    errors.MempageError: (500, None),
}


class Refusal(errors.MempageError):
    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
        self.body: dict[str, Any] = {
            "error": {"message": well_formed(message), "type": kind, "param": param, "code": code}
        }

    def response(self) -> JSONResponse:
        # mempage has tried the provider again already.
        headers = {"X-Should-Retry": "false"} | ({"WWW-Authenticate": "Bearer"} if self.status == 401 else {})
        return JSONResponse(self.body, self.status, headers)


def refusal_of(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, HTTPException):
        return Refusal(error.status_code, _NO_SUCH_PATH if error.status_code == 404 else error.detail)
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        param = ".".join(map(str, problem["loc"])) or None
        return Refusal(400, f"{param or 'The request'}: {problem['msg']}.", param=param)
    for kind, (status, code) in _STATUSES.items():
        if isinstance(error, kind):
            return Refusal(status, str(error), code)
    return Refusal(500, "The server failed. Its log has the cause.")
