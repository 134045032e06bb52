"""Any endpoint that speaks OpenAI's chat completions."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

from goalward.errors import DefinitionError, ModelError
from goalward.models.faults import Fault, read_fault
from goalward.models.model import Model, ModelRequest, ModelResponse, declared_models
from goalward.models.replies import Stream, read_completion
from goalward.models.requests import OutputMode, build_body
from goalward.records.text import one_line
from goalward.records.usage import Price
from goalward.secrets import keep_secret, scrub

if TYPE_CHECKING:
    import httpx2
    import openai

    from goalward.settings import Settings

_OPENAI = "https://api.openai.com/v1"
_CAP_FIELDS = ("max_completion_tokens", "max_tokens")
_CAP_TOO_HIGH = re.compile(
    r"too large|at most|less than|maximum|exceed|must be (<=|between)|valid range", re.IGNORECASE
)
NO_MODEL = (
    "no model is configured: on the worker, set AGENT_MODEL and AGENT_API_KEY (and AGENT_BASE_URL for an endpoint "
    "other than OpenAI's) in the environment or .env"
)

_pools: dict[asyncio.AbstractEventLoop, "httpx2.AsyncClient"] = {}


class OpenAIModel(Model):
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
        """What is left out comes from the AGENT_* settings; their key never goes to a `base_url` given here."""
        if output_mode not in (None, "json_schema", "json_object", "prompt"):
            raise DefinitionError(f'output_mode is "json_schema", "json_object" or "prompt", not {output_mode!r}.')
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
        self._config: Settings | None = None
        self._clients: dict[httpx2.AsyncClient, openai.AsyncOpenAI] = {}
        self._cap_field: str | None = None
        self._asks_for_usage = True
        keep_secret(self._api_key)

    @classmethod
    def from_settings(cls, id: str, config: "Settings") -> "OpenAIModel":
        """A worker's own model for a bare name. It is not declared, so other workers keep their settings."""
        model = cls(id)
        del declared_models[id]
        model._config = config
        return model

    @property
    def config(self) -> "Settings":
        if self._config is None:
            from goalward.settings import Settings

            self._config = Settings.load().model_copy(update=self._overrides)
        return self._config

    @property
    def base_url(self) -> str:
        parts = urlsplit(self._base_url or self.config.base_url or _OPENAI)
        path = parts.path.rstrip("/").removesuffix("/chat/completions")
        return parts._replace(path=path, query="", fragment="").geturl()

    async def complete(self, request: ModelRequest) -> ModelResponse:
        import httpx2
        import openai

        limit = self.config.model_timeout
        try:
            # The client's own time-out is per read, so a trickle would never end.
            async with asyncio.timeout(limit):
                return await self._negotiate(request)
        except TimeoutError:
            raise ModelError(f"no complete answer within {limit:g} s (AGENT_TIMEOUT)", retryable=True) from None
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            cause = one_line(scrub(str(error.__cause__ or error) or type(error).__name__))
            raise ModelError(f"the connection to {scrub(self.base_url)} failed: {cause}", retryable=True) from None

    async def _negotiate(self, request: ModelRequest) -> ModelResponse:
        """Endpoints refuse different optional fields. Each refusal is free, and is heeded once."""
        import httpx2
        import openai

        config, client = self.config, self._client()
        mode: Any = config.output_mode
        body = {**self._settings, **request.settings, "model": self.id}
        body |= build_body(request, mode, self.name if config.return_reasoning else None)
        caps = [cap for cap in (request.max_output_tokens, *(body.pop(key, None) for key in _CAP_FIELDS)) if cap]
        # Other servers may ignore the newer field without a word, and a budget needs the cap to hold.
        field = self._cap_field or _CAP_FIELDS[self.base_url != _OPENAI]
        if caps:
            body[field] = min(caps)
        if config.stream:
            body |= {"stream": True} | ({"stream_options": {"include_usage": True}} if self._asks_for_usage else {})
        swapped = False
        while True:
            try:
                headers = {"Content-Type": "application/json"}
                response = await client.post(
                    "/chat/completions",
                    cast_to=httpx2.Response,
                    content=json.dumps(body, ensure_ascii=False).encode(),
                    options={"headers": headers},
                    stream=True,
                )
            except openai.APIStatusError as error:
                fault = _fault_of(error.response)
                if "stream_options" in body and fault.names("stream_options"):
                    self._asks_for_usage = False
                    del body["stream_options"]
                elif (
                    field in body
                    and body[field] == request.max_output_tokens
                    and _cap_is_too_high(fault, field, body[field])
                ):
                    del body[field]  # The model's own limit is lower, so the budget holds without ours.
                elif field in body and fault.names(field) and not swapped:
                    other = self._cap_field = _CAP_FIELDS[field == _CAP_FIELDS[0]]
                    body[other], field, swapped = body.pop(field), other, True
                else:
                    raise _with_mend(fault) from None
                continue
            try:
                return await self._read(response, request)
            finally:
                await response.aclose()

    async def _read(self, response: "httpx2.Response", request: ModelRequest) -> ModelResponse:
        kind = response.headers.get("content-type", "no content type")
        if "text/event-stream" in kind:
            return await _read_stream(_lines(response), request)
        text = (await response.aread()).decode(errors="replace")
        if text.startswith("data:"):
            return await _read_stream(_lines(response), request)
        try:
            body = json.loads(text, strict=False)
        except (ValueError, RecursionError):
            problem = f"HTTP {response.status_code} with {kind} is not a whole chat completion"
            raise ModelError(
                f"{problem}; check the base URL, {scrub(self.base_url)}", retryable="html" not in kind
            ) from None
        return read_completion(body)

    def _client(self) -> "openai.AsyncOpenAI":
        import openai

        loop = asyncio.get_running_loop()
        if loop not in _pools:
            _pools[loop] = openai.DefaultAsyncHttpxClient()
        pool = _pools[loop]
        if pool not in self._clients:
            shared_key = None if self._base_url else self.config.api_key
            key = self._api_key or (shared_key.get_secret_value() if shared_key else None)
            if key is None and self.base_url == _OPENAI:
                raise ModelError(NO_MODEL)
            if urlsplit(self.base_url).scheme not in ("http", "https"):
                raise ModelError(f"the base URL must start with http:// or https://, unlike {scrub(self.base_url)}")
            if key and not (key.isascii() and key.isprintable()):
                raise ModelError("the API key holds a character that no key has; paste it again")
            query = dict(parse_qsl(urlsplit(self._base_url or self.config.base_url or "").query))
            client = openai.AsyncOpenAI(
                api_key=key or "none",
                base_url=self.base_url,
                default_query=query,
                max_retries=0,
                timeout=None,
                http_client=pool,
            )
            self._clients = {known: c for known, c in self._clients.items() if not known.is_closed} | {pool: client}
        return self._clients[pool]


async def close_connections() -> None:
    if pool := _pools.pop(asyncio.get_running_loop(), None):
        await pool.aclose()


async def _lines(response: "httpx2.Response") -> AsyncIterator[bytes]:
    """Split as bytes: as text, a U+2028 inside the JSON would end a line."""
    rest = b""
    async for chunk in response.aiter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield line
    yield rest


async def _read_stream(lines: AsyncIterator[bytes], request: ModelRequest) -> ModelResponse:
    stream, event = Stream(request.on_text), b""
    async for line in lines:
        field, _, value = (part.strip() for part in line.partition(b":"))
        if field == b"event" or not line.strip():
            event = value
        elif field in (b"data", b"error") and value and value != b"[DONE]":
            try:
                chunk = json.loads(value.decode(errors="replace"), strict=False)
            except (ValueError, RecursionError):
                raise ModelError("the stream was cut inside a chunk", retryable=True) from None
            if b"error" in (event, field):
                raise read_fault(None, chunk).error(retry_anyway=True)
            stream.add(chunk)
    return stream.finish()


def _fault_of(response: "httpx2.Response") -> Fault:
    try:
        body = response.json()
    except ValueError:
        body = response.text
    return read_fault(response.status_code, body, response.headers)


def _cap_is_too_high(fault: Fault, field: str, cap: int) -> bool:
    return (fault.names(field) or fault.names(str(cap))) and bool(_CAP_TOO_HIGH.search(fault.message))


def _with_mend(fault: Fault) -> ModelError:
    mends = {
        "response_format": "AGENT_OUTPUT_MODE=json_object or prompt",
        "json_schema": "AGENT_OUTPUT_MODE=json_object or prompt",
        "reasoning_content": "AGENT_RETURN_REASONING=false",
        "stream": "AGENT_STREAM=false",
    }
    error = fault.error()
    mend = next((mend for field, mend in mends.items() if fault.names(field)), None)
    return ModelError(f"{error} (try {mend})") if mend and not error.retryable else error
