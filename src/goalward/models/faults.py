"""One tolerant reader for the errors that endpoints send."""

import contextlib
import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

from goalward.core.errors import ModelError, ModelRefused, ReplyTruncated
from goalward.core.secrets import scrub
from goalward.core.text.display import one_line
from goalward.models.loose_json import as_list, as_object
from goalward.protocol.failure import FailureKind

MODEL_ERRORS: dict[FailureKind, type[ModelError]] = {
    "refused": ModelRefused,
    "truncated": ReplyTruncated,
    "model": ModelError,
}
"""The error class for each kind of failure, by which an error passes through the workflow as data.

Subclasses come first, so that the first `isinstance` match is the most specific.
"""
MAX_RETRY_AFTER = 60.0
_PERMANENT_CODES = {
    "invalid_request_error",
    "invalid_api_key",
    "authentication_error",
    "context_length_exceeded",
    "invalid_image",
    "invalid_prompt",
    "model_not_found",
    "permission_error",
}
_STALE_REASONING = re.compile(r"encrypted.content|signature|redacted_thinking|\brs_\w+.* not found", re.IGNORECASE)
_NEVER_CONNECTED = ("ConnectError", "ConnectTimeout", "PoolTimeout", "EndpointConnectionError", "ConnectTimeoutError")
"""The names of httpx's and botocore's errors."""
_HINTS = {
    401: " (check the API key: AGENT_API_KEY, or the model's api_key=; OPENAI_API_KEY goes to no other host)",
    404: " (check the model's name, and that the base URL ends as the provider documents, often in /v1)",
}


class ReplyLost(ModelError):
    """A request may have reached the provider, and no whole answer came. So it may be billed."""

    _may_be_billed = True

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message, retryable=True, retry_after=retry_after)


class CapTooLow(ModelError):
    """The provider has refused `max_output_tokens`, since the model's thinking alone may take more."""


def connection_error(message: str, error: BaseException, retry_after: float | None = None) -> ModelError:
    """Return the error for a failed connection. A request was not billed if its connection was never made."""
    cause: BaseException | None = error
    while cause and type(cause).__name__ not in _NEVER_CONNECTED:
        cause = cause.__cause__
    return ModelError(message, retryable=True, retry_after=retry_after) if cause else ReplyLost(message, retry_after)


@dataclass(frozen=True)
class Fault:
    """An error that an endpoint reported, in one form whatever the provider.

    Attributes:
        status: The HTTP status, or one found among the codes, or None.
        codes: The values of the error's "code" and "type" fields.
        message: Its text, on one line and with secrets hidden.
        param: The request field that the endpoint blames, or the string "None" if it blames none.
        retry_after: The seconds that the endpoint asks to wait, at most MAX_RETRY_AFTER.
    """

    status: int | None
    codes: frozenset[str]
    message: str
    param: str
    retry_after: float | None

    def names(self, field: str) -> bool:
        """Return whether this rejects the request (400 or 422) and mentions `field`, in `param` or in the message."""
        named = self.param == field or re.search(rf"\b{re.escape(field)}\b", self.message)
        return self.status in (400, 422) and bool(named)

    @property
    def is_about_reasoning(self) -> bool:
        """Whether it refuses earlier reasoning, as when that was signed or encrypted for another account."""
        return self.status in (400, 404, 422) and bool(_STALE_REASONING.search(" ".join([*self.codes, self.message])))

    def error(self, retry_anyway: bool = False, hints: Mapping[int, str] = _HINTS) -> ModelError:
        """Return the `ModelError` to raise, marked retryable if the fault may be temporary.

        `retry_anyway` makes it retryable whatever its status, unless it is a refusal or a spent quota. `hints` says
        what to add to the message for each status.
        """
        status = f"HTTP {self.status}" if self.status else "the endpoint reported an error"
        message = f"{status}: {self.message}{hints.get(self.status or 0, '')}"
        if self.codes & {"content_filter", "content_policy_violation"}:
            return ModelRefused(message)
        if "insufficient_quota" in self.codes:  # Not judged by the message: a rate limit's reads much the same.
            return ModelError(message)
        if "tool_use_failed" in self.codes:  # The model wrote a bad tool call; the request itself is fine.
            return ModelError(message, retryable=True, retry_after=self.retry_after)
        passing = (
            (self.status in (408, 409, 429) or self.status >= 500) if self.status else not self.codes & _PERMANENT_CODES
        )
        return ModelError(message, retryable=passing or retry_anyway, retry_after=self.retry_after)


def read_fault(status: int | None, body: Any, headers: Mapping[str, str] | None = None) -> Fault:
    """Read an error body of any shape. `status` is None for an error that came inside a successful response."""
    error = body[0] if isinstance(body, list) and body else body
    if isinstance(error, dict) and error.get("error"):
        error = error["error"]
    fields = error if isinstance(error, dict) else {}
    message = fields.get("message") or fields.get("detail") or error or "no details"
    codes = frozenset(str(fields[key]) for key in ("code", "type") if fields.get(key))
    status = status or next((int(code) for code in sorted(codes) if code.isdecimal() and 400 <= int(code) < 600), None)
    text = scrub(message if isinstance(message, str) else json.dumps(message))
    return Fault(status, codes, one_line(text, 500), str(fields.get("param")), _retry_after(headers or {}, fields))


def _retry_after(headers: Mapping[str, str], fields: Mapping[str, Any]) -> float | None:
    """Return the seconds that the endpoint asks to wait, at most MAX_RETRY_AFTER, or None for no wait.

    Gemini says so among the details of its error, and others in a header.
    """
    details = {key: value for detail in as_list(fields.get("details")) for key, value in as_object(detail).items()}
    readers = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
        lambda: float(str(details["retryDelay"]).removesuffix("s")),
    )
    for read in readers:
        with contextlib.suppress(KeyError, ValueError, OverflowError):
            wait: float = read()  # type: ignore[no-untyped-call]
            return min(wait, MAX_RETRY_AFTER) if wait > 0 else None
    return None
