"""One request through pydantic-ai's model layer, and the sorting of its errors. It needs one of the extras."""

import functools
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

import anyio.to_thread
from pydantic_ai import direct, exceptions
from pydantic_ai import messages as library
from pydantic_ai.models import Model as LibraryModel
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from goalward.core.errors import ModelError, ModelRefused
from goalward.core.limits import MAX_REPLY_BYTES
from goalward.core.secrets import scrub
from goalward.core.sizes import rough_size
from goalward.core.text.display import one_line
from goalward.models.chat_requests import function_of
from goalward.models.content import has_reasoning_of
from goalward.models.dialect import ALL_CAP_FIELDS, is_cap_too_high
from goalward.models.endpoint import may_be_about_files, with_attachments_named
from goalward.models.faults import MAX_RETRY_AFTER, CapTooLow, Fault, connection_error, read_fault
from goalward.models.model import ModelRequest, ModelResponse
from goalward.models.output_modes import Way, schema_instruction, weaker
from goalward.models.provider_messages import calls_as_text, from_library, to_library, with_plain_ids
from goalward.models.providers import Provider
from goalward.models.response_bodies import ReplyTooLarge

logger = logging.getLogger("goalward")

_RENAMED = {"reasoning_effort": "thinking", "stop": "stop_sequences"}
"""OpenAI's names for pydantic-ai's settings, so that one call's settings suit its fallbacks too."""
_THREADS = 500
"""boto3 blocks, so each call to Bedrock takes one of anyio's threads, of which there are 40 by default."""
_WHILE_BUILDING = (AssertionError, LookupError, NotImplementedError, TypeError, ValueError)
"""What pydantic-ai raises for a request that it cannot build. It has classes of its own for a bad reply."""
_PASSING = (
    exceptions.ModelRateLimitError,
    exceptions.ModelUnavailableError,
    exceptions.ModelServerError,
    exceptions.ModelConnectionError,
)


@dataclass
class ProviderCall:
    """One request to a provider, which is reworded and sent again if the provider refuses its form."""

    provider: Provider
    model: LibraryModel
    name: str
    """Goalward's name for the model."""
    request: ModelRequest
    settings: Mapping[str, Any]
    is_streamed: bool
    way: Way
    """How the schema is asked for. After `make`, the way that led to the reply."""
    _sends_budget_cap: bool = True
    _sends_reasoning: bool = True

    async def make(self) -> ModelResponse:
        """Return the reply, or raise ModelError. A refused schema or output cap is left out of a second request."""
        anyio.to_thread.current_default_thread_limiter().total_tokens = _THREADS
        # Claude enforces only closed objects, and would have to answer `{}` for a dict.
        is_unfit = self.way == "json_object" or (self.way == "json_schema" and self.provider.prefix != "google")
        if is_unfit or not self.model.profile.get("supports_json_schema_output"):
            self.way = "prompt"
        while True:
            try:
                return from_library(await self._ask())
            except exceptions.ModelHTTPError as error:
                fault = _fault_of(error)
                if not self._reword(fault):
                    raise self._refusal(error, fault) from None
            except ModelError:
                raise
            except Exception as error:
                raise self._other_error(error) from None

    def _reword(self, fault: Fault) -> bool:
        """Drop the output cap, earlier thinking or the schema if it is at fault. Return whether to ask again."""
        cap = self.request.max_output_tokens
        if cap and self._sends_budget_cap and self._cap() == cap and is_cap_too_high(fault, "max_tokens", cap):
            self._sends_budget_cap = False  # The model's own limit is lower, so the budget holds without ours.
        elif fault.is_about_reasoning and self._sends_reasoning and has_reasoning_of(self.name, self.request.messages):
            self._sends_reasoning = False
        elif weaker(self.way, fault):
            self.way = "prompt"
        else:
            return False
        return True

    async def _ask(self) -> library.ModelResponse:
        request, schema = self.request, self.request.output_schema
        tools = [
            ToolDefinition(
                name=tool.name,
                description=tool.description or None,
                parameters_json_schema=function_of(tool)["parameters"],
                strict=False,
            )
            for tool in request.tools
        ]
        parameters = ModelRequestParameters(function_tools=tools)
        if schema and self.way != "prompt":
            parameters = ModelRequestParameters(output_mode="native", output_object=OutputObjectDefinition(schema))
        instruction = schema_instruction(schema) if schema and self.way == "prompt" else None
        said = request.messages
        if self.provider.prefix == "bedrock":
            said = with_plain_ids(said) if tools else calls_as_text(said)
        messages = to_library(said, self.name if self._sends_reasoning else None, instruction)
        how: dict[str, Any] = {"model_settings": self._settings(), "model_request_parameters": parameters}
        if not self.is_streamed:
            return await direct.model_request(self.model, messages, instrument=False, **how)
        async with direct.model_request_stream(self.model, messages, instrument=False, **how) as stream:
            size = 0
            async for event in stream:
                size += 0 if isinstance(event, library.PartEndEvent) else rough_size(event)
                if size > MAX_REPLY_BYTES:
                    raise ReplyTooLarge(MAX_REPLY_BYTES)
                match event:
                    case library.PartStartEvent(part=library.TextPart(content=text)):
                        request.on_text(text)
                    case library.PartDeltaEvent(delta=library.TextPartDelta(content_delta=text)):
                        request.on_text(text)
            return stream.get()

    def _cap(self) -> int | None:
        caps = [self.settings.get(name) for name in ALL_CAP_FIELDS]
        return min(filter(None, [*caps, self._sends_budget_cap and self.request.max_output_tokens]), default=None)

    def _settings(self) -> ModelSettings:
        """Return the user's settings under pydantic-ai's names, with prompt caching on unless they turn it off."""
        settings: dict[str, Any] = {"cache": True}
        for given, value in self.settings.items():
            name = _RENAMED.get(given, given)
            if name == "thinking" and isinstance(value, dict):  # As Anthropic's own API takes it.
                name = "anthropic_thinking"
            if name in ModelSettings.__annotations__ or name.startswith(("anthropic_", "google_", "bedrock_")):
                settings[name] = _translated(name, value)
            elif name not in ALL_CAP_FIELDS:
                _warn_once(self.name, given)
        if not self.request.tools:
            settings.pop("tool_choice", None)
        # With no cap, pydantic-ai asks for the model's longest reply, and then streams whether or not it is told to.
        longest = None if self.is_streamed else self.model.profile.get("anthropic_max_output_tokens")
        if cap := self._cap() or longest:
            settings["max_tokens"] = cap
        return cast(ModelSettings, settings | {"max_retries": 0} if "max_retries" in settings else settings)

    def _refusal(self, error: exceptions.ModelHTTPError, fault: Fault) -> ModelError:
        variables = " or ".join(self.provider.secrets[:2])
        hints = {401: f" (check {variables})", 403: f" (check {variables})", 404: " (check the model's name)"}
        sorted_error = fault.error(retry_anyway=isinstance(error, _PASSING), hints=hints)
        if isinstance(error, exceptions.ModelQuotaExceededError):
            return ModelError(str(sorted_error))
        if "budget_tokens" in fault.message and self._cap() == self.request.max_output_tokens is not None:
            mend = "what is left of the budget buys fewer tokens than its thinking may take; raise budget_usd"
            return CapTooLow(f"{sorted_error} ({mend})")
        if may_be_about_files(fault) and fault.status != 404:
            return with_attachments_named(sorted_error, self.request)
        return sorted_error

    def _other_error(self, error: Exception) -> ModelError:
        """Sort an error that has no HTTP status: one inside a stream, of the connection, or found before sending."""
        message = one_line(scrub(str(getattr(error, "message", None) or error) or type(error).__name__), 500)
        if too_large := next((one for one in _causes_of(error) if isinstance(one, ReplyTooLarge)), None):
            return too_large
        if isinstance(error, exceptions.ContentFilterError):
            return ModelRefused(message)
        is_ours = (exceptions.UserError, exceptions.ModelRequestRejectedError, *_WHILE_BUILDING)
        if isinstance(error, is_ours) or type(error).__name__ == "ParamValidationError":
            problem = ModelError(f"the request cannot be made: {type(error).__name__}: {message}")
            return with_attachments_named(problem, self.request)
        if isinstance(error, exceptions.ModelQuotaExceededError) or "Credentials" in type(error).__name__:
            return ModelError(message)
        wait = getattr(error, "retry_after", None)
        return connection_error(message, error, wait and min(wait, MAX_RETRY_AFTER))


def _causes_of(error: BaseException) -> Iterator[BaseException]:
    """Yield what led to an error. An SDK takes any exception from its HTTP client for a failed connection."""
    cause = error.__cause__
    while cause:
        yield cause
        cause = cause.__cause__


def _translated(setting: str, value: Any) -> Any:
    """Return a setting's value as pydantic-ai takes it, if it is written as for OpenAI."""
    match setting, value:
        case "stop_sequences", str():
            return [value]
        case "thinking", "none":
            return False
        case "tool_choice", {"function": {"name": name}}:
            return [name]
    return value


def _fault_of(error: exceptions.ModelHTTPError) -> Fault:
    body = error.body
    if isinstance(body, dict) and isinstance(inner := body.get("Error"), dict):  # As boto3 gives it.
        body = {"message": inner.get("Message"), "code": inner.get("Code")}
    status = error.status_code if error.status_code >= 400 else None
    return read_fault(status, body, {name.lower(): value for name, value in (error.headers or {}).items()})


@functools.cache
def _warn_once(model: str, setting: str) -> None:
    logger.warning('%s: the setting "%s" is not one of pydantic-ai\'s, so it is not sent.', model, setting)
