"""Any endpoint that speaks OpenAI's chat completions."""

import asyncio
import dataclasses
import json
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

from goalward.errors import DefinitionError, ModelError
from goalward.models.bodies import read_body
from goalward.models.connections import current_pool, is_open
from goalward.models.faults import Fault, read_fault
from goalward.models.model import Model, ModelRequest, ModelResponse
from goalward.models.requests import OutputMode, build_body
from goalward.records.usage import Price
from goalward.secrets import keep_secret, scrub
from goalward.text.display import one_line

if TYPE_CHECKING:
    import httpx2
    import openai

    from goalward.settings import Settings

_OPENAI = "https://api.openai.com/v1"
_CAP_FIELDS = ("max_completion_tokens", "max_tokens")
_CAP_TOO_HIGH = re.compile(
    r"too large|at most|less than|maximum|exceed|must be (<=|between)|valid range", re.IGNORECASE
)
_SECRET_PARAMETER = re.compile(r"key|token|secret|sig|code", re.IGNORECASE)
_SHORTEST_REAL_KEY = 20
"""A shorter key is taken for a placeholder such as "ollama". A reply may well mention that, so it is not hidden."""
NO_MODEL = (
    "no model is configured: on the worker, set AGENT_MODEL and AGENT_API_KEY (and AGENT_BASE_URL for an endpoint "
    "other than OpenAI's) in the environment or .env"
)


class OpenAIModel(Model):
    """A model at any endpoint that speaks OpenAI's chat completions API."""

    def __init__(
        self,
        id: str,
        *,
        name: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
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
            output_mode: How to ask for structured output: "json_schema", or "json_object" or "prompt" for endpoints
                that lack it. By default AGENT_OUTPUT_MODE.
            stream: Whether replies are streamed. By default AGENT_STREAM.
            return_reasoning: Whether the model's reasoning fields are sent back to it in later turns. By default
                AGENT_RETURN_REASONING.
            timeout: The seconds allowed for one whole request. By default AGENT_TIMEOUT.
            settings: Fields to add to every request, such as `{"temperature": 0}`. A call's own settings override them.
            price: Its price in dollars per million tokens. By default, its list price if one is known. The `prices` run
                option overrides both.

        Raises:
            DefinitionError: `output_mode` is unknown, or `timeout` is not positive.
        """
        if output_mode not in (None, "json_schema", "json_object", "prompt"):
            raise DefinitionError(f'output_mode is "json_schema", "json_object" or "prompt", not {output_mode!r}.')
        if timeout is not None and not timeout > 0:
            raise DefinitionError(f"timeout is a number of seconds over 0, not {timeout!r}.")
        super().__init__(name or id, price=price)
        self.id = id
        self._settings = dict(settings or {})
        given = {
            "output_mode": output_mode,
            "stream": stream,
            "return_reasoning": return_reasoning,
            "model_timeout": timeout,
        }
        self._overrides = {key: value for key, value in given.items() if value is not None}
        self._base_url, self._api_key = base_url, api_key and api_key.strip()
        self._loaded: Settings | None = None
        self._clients: dict[httpx2.AsyncClient, openai.AsyncOpenAI] = {}
        self._cap_field: str | None = None
        self._asks_for_usage = True
        keep_secret(self._api_key)

    def _made_from(self) -> object:
        if type(self) is not OpenAIModel or "_api_key" not in vars(self):  # Another thread may still be creating it.
            return self
        return (self.id, self._base_url, self._api_key, repr((self._settings, self._overrides, self.price)))

    @property
    def _config(self) -> "Settings":
        """The settings, with the constructor's arguments applied over them. They are loaded on first use."""
        if self._loaded is None:
            from goalward.settings import Settings

            self._loaded = Settings.load().model_copy(update=self._overrides)
        return self._loaded

    @property
    def base_url(self) -> str:
        """The endpoint's URL, without any query string or trailing "/chat/completions"."""
        return self._full_url.partition("?")[0].rstrip("/").removesuffix("/chat/completions")

    @property
    def _full_url(self) -> str:
        return (self._base_url or self._config.base_url or _OPENAI).strip().partition("#")[0]

    async def complete(self, request: ModelRequest) -> ModelResponse:
        """Send one chat completion request, and return the reply.

        Args:
            request: The conversation, and the tools, schema and limits that apply to the reply.

        Raises:
            ModelError: The model is misconfigured, or the endpoint failed, timed out or could not be reached. Its
                `retryable` says whether another try may work.
        """
        import httpx2
        import openai

        limit = self._config.model_timeout
        try:
            # The HTTP client's own time-out is per read, so it would never end a reply that arrives very slowly.
            async with asyncio.timeout(limit):
                return await self._negotiate(request)
        except TimeoutError:
            raise ModelError(f"no complete answer within {limit:g} s (AGENT_TIMEOUT)", retryable=True) from None
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            cause = one_line(scrub(str(error.__cause__ or error) or type(error).__name__))
            raise ModelError(f"the connection to {scrub(self.base_url)} failed: {cause}", retryable=True) from None

    async def _negotiate(self, request: ModelRequest) -> ModelResponse:
        """Send the request and read the reply, adapting the request if the endpoint rejects an optional field.

        Endpoints differ on `stream_options`, on the name of the output cap and on how high the cap may be. A rejected
        request costs nothing, and each adaptation is tried once.
        """
        import httpx2
        import openai

        config, client = self._config, self._client()
        mode: Any = config.output_mode
        body = {**self._settings, **request.settings, "model": self.id}
        body |= build_body(request, mode, self.name if config.return_reasoning else None)
        if "tools" not in body:  # OpenAI rejects these without tools, and a turn that enforces a schema has none.
            body.pop("tool_choice", None)
            body.pop("parallel_tool_calls", None)
        caps = [cap for cap in (request.max_output_tokens, *(body.pop(key, None) for key in _CAP_FIELDS)) if cap]
        # Only OpenAI gets `max_completion_tokens` by default. Other servers may silently ignore that newer field,
        # and a budget needs the cap to hold.
        field = self._cap_field or _CAP_FIELDS[self.base_url != _OPENAI]
        if caps:
            body[field] = min(caps)
        if config.stream:
            body |= {"stream": True} | ({"stream_options": {"include_usage": True}} if self._asks_for_usage else {})
        swapped = False
        while True:
            try:
                content = json.dumps(body).encode()
                response = await client.post("/chat/completions", cast_to=httpx2.Response, content=content, stream=True)
                break
            except openai.APIStatusError as error:
                fault = _fault_of(error.response)
            too_high = field in body and _cap_is_too_high(fault, field, body[field])
            if "stream_options" in body and fault.names("stream_options"):
                del body["stream_options"]
            elif too_high and body[field] == request.max_output_tokens:
                del body[field]  # The model's own limit is lower, so the budget holds without ours.
            elif field in body and fault.names(field) and not (too_high or swapped):
                other = _CAP_FIELDS[field == _CAP_FIELDS[0]]
                body[other], field, swapped = body.pop(field), other, True
            else:
                raise _with_suggested_setting(fault)
        # Remember an adaptation only once it has led to an answer: an error may name a field for some other reason.
        if swapped:
            self._cap_field = field
        if config.stream and "stream_options" not in body:
            self._asks_for_usage = False
        try:
            return _without(client.api_key, await read_body(response, request.on_text, self.base_url))
        finally:
            await response.aclose()

    def _client(self) -> "openai.AsyncOpenAI":
        """Return this model's client for the running event loop, creating it on first use."""
        pool = current_pool()
        client = self._clients.get(pool)
        if client is None:
            client = self._new_client(pool)
            self._clients = {known: c for known, c in self._clients.items() if is_open(known)}
            self._clients[pool] = client
        return client

    def _new_client(self, pool: "httpx2.AsyncClient") -> "openai.AsyncOpenAI":
        """Create a client on this connection pool. Raises ModelError if the key or the base URL is unusable."""
        import openai

        shared_key = None if self._base_url else self._config.api_key
        key = self._api_key or (shared_key.get_secret_value() if shared_key else None)
        if key is None and self.base_url == _OPENAI:
            raise ModelError("a model with a base_url of its own needs api_key= too" if self._base_url else NO_MODEL)
        if key and not (key.isascii() and key.isprintable()):
            raise ModelError("the API key holds a character that no key has; paste it again")
        if not _is_address(self.base_url):
            raise ModelError(f"the base URL must look like https://host/v1, unlike {scrub(self.base_url)}")
        query = dict(parse_qsl(self._full_url.partition("?")[2]))
        for name, value in query.items():
            if _SECRET_PARAMETER.search(name):
                keep_secret(value)
        key = key or "none"
        return openai.AsyncOpenAI(
            api_key=key,
            base_url=self.base_url,
            default_headers=_only_own_headers(key) if self._base_url else None,
            default_query=query,
            max_retries=0,
            timeout=None,
            http_client=pool,
        )


class WorkerModel(OpenAIModel):
    """The model that a worker creates for a name that no declared model has.

    It uses that worker's settings, so it is kept out of `declared_models`, where another worker could find it.
    """

    _is_shared = False

    def __init__(self, id: str, config: "Settings") -> None:
        super().__init__(id)
        self._loaded = config


def _is_address(text: str) -> bool:
    import httpx2

    try:
        url = httpx2.URL(text)
    except httpx2.InvalidURL:
        return False
    return url.scheme in ("http", "https") and bool(url.host) and (url.port or 0) < 2**16


def _only_own_headers(key: str) -> dict[str, Any]:
    """Return header overrides that send `key`, and drop the headers that come from OPENAI_* variables.

    The OpenAI client adds those by itself, but they are not meant for an endpoint named in code.
    """
    import openai

    custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")]
    names = [name for name in custom if name and name.lower() not in ("authorization", "content-type")]
    omitted = dict.fromkeys(("OpenAI-Organization", "OpenAI-Project", *names), openai.omit)
    return {**omitted, "Authorization": f"Bearer {key}"}


def _without(key: str, response: ModelResponse) -> ModelResponse:
    """Return the response with the API key replaced by "[hidden]" wherever it appears.

    A reply is stored in workflow history, and a gateway may quote the key in a reply that complains about it.
    """
    if len(key) < _SHORTEST_REAL_KEY or key not in repr(response):
        return response

    def hidden(value: Any) -> Any:
        return json.loads(json.dumps(value).replace(key, "[hidden]"))

    calls = [call.model_validate(hidden(call.model_dump())) for call in response.tool_calls]
    return dataclasses.replace(response, text=hidden(response.text), tool_calls=calls, extra=hidden(response.extra))


def _fault_of(response: "httpx2.Response") -> Fault:
    try:
        body = response.json()
    except (ValueError, RecursionError):
        body = response.text
    return read_fault(response.status_code, body, response.headers)


def _cap_is_too_high(fault: Fault, field: str, cap: int) -> bool:
    """Return whether the endpoint rejected the output cap for its size, rather than for its field's name."""
    return (fault.names(field) or fault.names(str(cap))) and bool(_CAP_TOO_HIGH.search(fault.message))


def _with_suggested_setting(fault: Fault) -> ModelError:
    """Return the fault as an error. If it is permanent and a setting avoids the field that it names, suggest that."""
    settings = {
        "response_format": "AGENT_OUTPUT_MODE=json_object or prompt",
        "json_schema": "AGENT_OUTPUT_MODE=json_object or prompt",
        "reasoning_content": "AGENT_RETURN_REASONING=false",
        "reasoning_details": "AGENT_RETURN_REASONING=false",
        "extra_content": "AGENT_RETURN_REASONING=false",
        "stream": "AGENT_STREAM=false",
    }
    error = fault.error()
    setting = next((setting for field, setting in settings.items() if fault.names(field)), None)
    return type(error)(f"{error} (try {setting})") if setting and not error.retryable else error
