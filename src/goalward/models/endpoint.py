"""What the models that Goalward brings have in common: their settings, their time limit, and care for their keys."""

import asyncio
import dataclasses
import json
import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from goalward.core.errors import DefinitionError, ModelError, ModelRefused
from goalward.core.text.attachments import label
from goalward.models.content import attachments_of, is_text
from goalward.models.faults import Fault, ReplyLost
from goalward.models.model import Model, ModelRequest, ModelResponse
from goalward.models.output_modes import OutputWays, Way
from goalward.protocol.usage import Price

if TYPE_CHECKING:
    from goalward.core.settings import Settings

_NO_IMAGES = re.compile(r"(image|multimodal|vision).*not supported|mmproj", re.IGNORECASE)
_SHORTEST_REAL_KEY = 20
"""A shorter key is taken for a placeholder such as "ollama". A reply may well mention that, so it is not hidden."""


class EndpointModel(Model):
    """A model behind an HTTP API. A subclass implements `_send`."""

    takes_attachments = True

    def __init__(
        self, name: str, price: Price | None, settings: Mapping[str, Any] | None, overrides: Mapping[str, Any]
    ) -> None:
        """`settings` go with every request. `overrides` replace fields of the worker's `Settings`, unless None."""
        mode, timeout = overrides["output_mode"], overrides["model_timeout"]
        if mode not in (None, "json_schema", "json_object", "prompt"):
            raise DefinitionError(f'output_mode is "json_schema", "json_object" or "prompt", not {mode!r}.')
        if timeout is not None and not timeout > 0:
            raise DefinitionError(f"timeout is a number of seconds over 0, not {timeout!r}.")
        self._settings = dict(settings or {})
        self._overrides = {key: value for key, value in overrides.items() if value is not None}
        self._loaded: Settings | None = None
        self._output_ways = OutputWays()
        super().__init__(name, price=price)

    @property
    def _config(self) -> "Settings":
        """The settings, with the constructor's arguments applied over them. They are loaded on first use."""
        if self._loaded is None:
            from goalward.core.settings import Settings

            self._loaded = Settings.load().model_copy(update=self._overrides)
        return self._loaded

    async def complete(self, request: ModelRequest) -> ModelResponse:
        """Send one request, and return the reply.

        Args:
            request: The conversation, and the tools, schema and limits that apply to the reply.

        Raises:
            ModelError: The model is misconfigured, or the endpoint failed, timed out or could not be reached. Its
                `retryable` says whether another try may work.
        """
        limit = self._config.model_timeout
        try:
            # The HTTP client's own time-out is per read, so it would never end a reply that arrives very slowly.
            async with asyncio.timeout(limit):
                return await self._send(request)
        except TimeoutError:
            raise ReplyLost(f"no complete answer within {limit:g} s (AGENT_TIMEOUT)") from None

    @abstractmethod
    async def _send(self, request: ModelRequest) -> ModelResponse: ...

    def _first_way(self, request: ModelRequest) -> Way:
        """Return how to ask for the output schema at first.

        With tools the schema goes in the prompt, since on some servers an enforced schema silently turns tools off.
        """
        return "prompt" if request.tools else self._output_ways.first(self._config.output_mode, request.output_schema)


class FilesRefused(ModelError):
    """A request that held files was refused, perhaps for those."""


def may_be_about_files(fault: Fault) -> bool:
    """Return whether an attachment can have caused this. llama.cpp answers 500 to an image that it cannot see."""
    return fault.status in (400, 404, 413, 415, 422) or (fault.status == 500 and bool(_NO_IMAGES.search(fault.message)))


def with_attachments_named(error: ModelError, request: ModelRequest) -> ModelError:
    """Return an error that says which files the refused request held, since an endpoint's own words often do not."""
    files = [file for file in attachments_of(request.messages) if not is_text(file)]
    if not files:
        return error
    named = ", ".join(dict.fromkeys(map(label, files[-3:])))
    kind = type(error) if isinstance(error, ModelRefused) else FilesRefused
    return kind(f"{error} (the request held {named}; this model may not take such attachments)")


def without_keys(keys: Iterable[str], response: ModelResponse) -> ModelResponse:
    """Return the response with each key replaced by "[hidden]" wherever it appears.

    A reply is stored in workflow history, and a gateway may quote the key in a reply that complains about it.
    """
    for key in keys:
        if len(key) >= _SHORTEST_REAL_KEY and key in repr(response):
            calls = [call.model_validate(_hidden(key, call.model_dump())) for call in response.tool_calls]
            text, extra = _hidden(key, response.text), _hidden(key, response.extra)
            response = dataclasses.replace(response, text=text, tool_calls=calls, extra=extra)
    return response


def _hidden(key: str, value: Any) -> Any:
    return json.loads(json.dumps(value).replace(key, "[hidden]"))
