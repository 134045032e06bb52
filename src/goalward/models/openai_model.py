"""Any endpoint that speaks OpenAI's chat completions or its Responses API."""

import contextlib
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from goalward.core.errors import DefinitionError, ModelError
from goalward.core.secrets import keep_secret, scrub
from goalward.core.settings import OPENAI_URL, environment, is_for_openai_variables
from goalward.core.text.display import one_line
from goalward.models.chat_replies import Stream, read_completion
from goalward.models.connections import current_pool, is_open
from goalward.models.dialect import CHAT_CAP_FIELDS, Api, Dialect, Wording
from goalward.models.endpoint import EndpointModel, may_be_about_files, with_attachments_named, without_keys
from goalward.models.faults import Fault, connection_error, read_fault
from goalward.models.hosts import provider_at
from goalward.models.loose_json import text_in
from goalward.models.model import ModelRequest, ModelResponse
from goalward.models.openai_http import OpenAIHttp, connection_failures
from goalward.models.output_modes import OutputMode
from goalward.models.overflow import overflow_in
from goalward.models.response_bodies import read_body
from goalward.models.responses_replies import ResponseStream, read_response
from goalward.protocol.usage import Price

if TYPE_CHECKING:
    import httpx2

_LEAST_RESPONSES_CAP = 16
NO_MODEL = (
    "no model is configured: on the worker, set AGENT_MODEL and AGENT_API_KEY (and AGENT_BASE_URL for an endpoint "
    "other than OpenAI's) in the environment or .env"
)


class OpenAIModel(EndpointModel):
    """A model at any endpoint that speaks OpenAI's chat completions or its Responses API.

    With the Responses API, every request has `store: false` and carries the whole conversation, with the reasoning in
    encrypted form. The settings `max_tokens`, `reasoning_effort`, `verbosity`, `response_format` and `tool_choice` may
    be written as for chat completions. At a host that is not a known provider's, a schema is also put into the prompt,
    since llama.cpp for one ignores it otherwise. Background responses are not supported, and the fees of a provider's
    hosted tools are not counted.

    A `base_url` that is given in code gets no key and no `OPENAI_*` header from the settings.
    """

    def __init__(
        self,
        id: str,
        *,
        name: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        api: Api | None = None,
        output_mode: OutputMode | None = None,
        stream: bool | None = None,
        return_reasoning: bool | None = None,
        timeout: float | None = None,
        settings: Mapping[str, Any] | None = None,
        price: Price | None = None,
    ) -> None:
        """Create the model, and register it under its name. Do so at module level, so that every worker finds it.

        Args:
            id: The endpoint's name for the model, such as "gpt-4o-mini".
            name: The name by which `model=` and the `model` run option choose it. By default, `id`.
            base_url: The endpoint, such as "http://localhost:11434/v1". By default AGENT_BASE_URL, or else OpenAI's.
            api_key: The endpoint's key. By default AGENT_API_KEY, but that key is never sent to a `base_url` given
                here.
            api: "chat" for chat completions, or "responses". By default AGENT_API. An endpoint that refuses the former
                and names the latter is switched over.
            output_mode: How to ask for structured output: "json_schema", or "json_object" or "prompt" for endpoints
                that lack it. By default AGENT_OUTPUT_MODE.
            stream: Whether replies are streamed. By default AGENT_STREAM.
            return_reasoning: Whether the model's reasoning fields are sent back to it in later requests. By default
                AGENT_RETURN_REASONING.
            timeout: The seconds allowed for one whole request. By default AGENT_TIMEOUT.
            settings: Fields to add to every request, such as `{"temperature": 0}`. A call's own settings override them.
            price: Its price in dollars per million tokens. By default, its list price if one is known. The `prices` run
                option overrides both.

        Raises:
            DefinitionError: `api` or `output_mode` is unknown, or `timeout` is not positive.
        """
        if api not in (None, "chat", "responses"):
            raise DefinitionError(f'api is "chat" or "responses", not {api!r}.')
        overrides = {"api": api, "output_mode": output_mode, "stream": stream, "model_timeout": timeout}
        super().__init__(name or id, price, settings, {**overrides, "return_reasoning": return_reasoning})
        self.id = id
        self._base_url, self._api_key = base_url, api_key and api_key.strip()
        self._by_pool: dict[httpx2.AsyncClient, OpenAIHttp] = {}
        self._learnt: Dialect | None = None
        keep_secret(self._api_key)

    def _made_from(self) -> object:
        if type(self) is not OpenAIModel or "_api_key" not in vars(self):  # Another thread may still be creating it.
            return self
        return (self.id, self._base_url, self._api_key, repr((self._settings, self._overrides, self.price)))

    @property
    def base_url(self) -> str:
        """The endpoint's URL, without any query string or trailing "/chat/completions" or "/responses"."""
        return self._full_url.partition("?")[0].rstrip("/").removesuffix("/chat/completions").removesuffix("/responses")

    @property
    def _full_url(self) -> str:
        return (self._base_url or self._config.base_url or OPENAI_URL).strip().partition("#")[0]

    @property
    def _dialect(self) -> Dialect:
        # Only OpenAI gets `max_completion_tokens` by default. Other servers may silently ignore that newer field,
        # and a budget needs the cap to hold.
        cap_field = CHAT_CAP_FIELDS[self.base_url != OPENAI_URL]
        return self._learnt or Dialect(self._config.api, cap_field, provider_at(self.base_url) is not None)

    def _otel_provider_name(self) -> str:
        """Return the host's provider, or else "openai": the conventions let that name stand for the protocol."""
        return provider_at(self.base_url) or "openai"

    def _tier_for(self, request: ModelRequest) -> str | None:
        return text_in({**self._settings, **request.settings}, "service_tier")

    def _lowest_output_cap(self) -> int:
        return _LEAST_RESPONSES_CAP if self._dialect.api == "responses" else 1

    async def _send(self, request: ModelRequest) -> ModelResponse:
        try:
            return await self._negotiate(request)
        except connection_failures() as error:
            cause = one_line(scrub(str(error) or str(error.__cause__ or "") or type(error).__name__))
            raise connection_error(f"the connection to {scrub(self.base_url)} failed: {cause}", error) from None

    async def _negotiate(self, request: ModelRequest) -> ModelResponse:
        """Send the request and read the reply, rewording the request for as long as the endpoint's refusals say how."""
        config, http = self._config, self._http()
        extras_of = self.name if config.return_reasoning else None
        wording = first = Wording(self._dialect, self._first_way(request), config.stream, extras_of)
        while True:
            body = wording.body(self.id, request, {**self._settings, **request.settings})
            response = await http.post(wording.path, to_json(body))
            if response.is_success:
                break
            fault = await _fault_of(response)
            if (other := wording.after(fault, body, request)) is None:
                raise _explained(fault, request)
            wording = other
        # Remember a change only once it has led to an answer: an error may name a field for some other reason.
        if wording.dialect != first.dialect:
            self._learnt = wording.dialect
        if wording.way != first.way:
            self._output_ways.remember(request.output_schema, wording.way)
        try:
            if wording.dialect.api == "responses":
                reply = await read_body(response, ResponseStream(request.on_text), read_response, self.base_url)
            else:
                cap = body.get(wording.cap_field)
                read_whole = functools.partial(read_completion, cap=cap)
                reply = await read_body(response, Stream(request.on_text, cap), read_whole, self.base_url)
        except ModelError as error:
            if not overflow_in(error):  # The request was taken, so it may be billed.
                error._may_be_billed = True
            raise
        finally:
            await response.aclose()
        return without_keys([http.key], reply)

    def _http(self) -> OpenAIHttp:
        """Return this model's way to its endpoint from the running event loop, creating it on first use."""
        pool = current_pool()
        http = self._by_pool.get(pool)
        if http is None:
            is_openais = not self._base_url and is_for_openai_variables(self.base_url, environment())
            http = OpenAIHttp(pool, self.base_url, self._full_url.partition("?")[2], self._key(), is_openais)
            self._by_pool = {known: one for known, one in self._by_pool.items() if is_open(known)} | {pool: http}
        return http

    def _key(self) -> str:
        """Return the key to send. Raises ModelError if the endpoint is OpenAI's and there is none."""
        shared_key = None if self._base_url else self._config.api_key
        key = self._api_key or (shared_key.get_secret_value() if shared_key else None)
        if key is None and self.base_url == OPENAI_URL:
            raise ModelError("a model with a base_url of its own needs api_key= too" if self._base_url else NO_MODEL)
        return key or "none"


async def _fault_of(response: "httpx2.Response") -> Fault:
    async with contextlib.aclosing(response):
        await response.aread()
    try:
        body = response.json()
    except (ValueError, RecursionError):
        body = response.text
    return read_fault(response.status_code, body, response.headers)


def _explained(fault: Fault, request: ModelRequest) -> ModelError:
    """Return the fault as an error, with the setting that avoids it or the files that may have caused it."""
    settings = {
        "reasoning_content": "AGENT_RETURN_REASONING=false",
        "reasoning_details": "AGENT_RETURN_REASONING=false",
        "extra_content": "AGENT_RETURN_REASONING=false",
        "stream": "AGENT_STREAM=false",
    }
    error = fault.error()
    if may_be_about_files(fault):
        error = with_attachments_named(error, request)
    setting = next((setting for field, setting in settings.items() if fault.names(field)), None)
    return type(error)(f"{error} (try {setting})") if setting and not error.retryable else error
