"""A model at Anthropic, Google or Amazon Bedrock, by the provider's own API."""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from goalward.core.errors import DefinitionError, GoalwardError, ModelError
from goalward.core.secrets import scrub
from goalward.core.text.display import one_line
from goalward.models.connections import current_pool, is_open
from goalward.models.endpoint import EndpointModel, without_keys
from goalward.models.loose_json import as_object, text_in
from goalward.models.model import ModelRequest, ModelResponse
from goalward.models.output_modes import OutputMode
from goalward.models.providers import provider_of
from goalward.protocol.usage import Price

if TYPE_CHECKING:
    import httpx2
    from pydantic_ai.models import Model as LibraryModel


class ProviderModel(EndpointModel):
    """A model that is reached by its provider's own API. The provider's own variables set it up.

    A name such as "anthropic:claude-sonnet-4-5" is enough in most cases. Declare one of these to give it settings.

    Requests go through pydantic-ai's model layer, with no retries but Goalward's own. A worker imports a provider's
    libraries only if something names that provider. `ANTHROPIC_BASE_URL` and `GOOGLE_GEMINI_BASE_URL` name a proxy.

    - The settings are `temperature`, `max_tokens`, `thinking`, and those that start with `anthropic_`, `google_` or
      `bedrock_`. `reasoning_effort` and `stop` are translated. Any other is not sent, and the worker logs that once.
    - Prompt caching is asked for at Anthropic and Bedrock. A write costs a quarter more than plain input and a read a
      tenth of it, so turn it off for long prompts that are used once: `settings={"cache": False}`.
    - At those two, a schema with a dict, a default or an `Any` is asked for in the prompt, and is not enforced.
    - A thinking level gets a budget that fits under the reply's cap, also where `budget_usd` sets that. Thinking goes
      back only to the model that wrote it, and not to a fallback.
    - Bedrock is priced as in `us-east-1`, unless you give a price. It refuses earlier tool calls in a request that
      offers no tools, so there they are told in words.
    """

    def __init__(
        self,
        id: str,
        *,
        name: str | None = None,
        output_mode: OutputMode | None = None,
        stream: bool | None = None,
        timeout: float | None = None,
        settings: Mapping[str, Any] | None = None,
        price: Price | None = None,
    ) -> None:
        """Create the model, and register it under its name. Do so at module level, so that every worker finds it.

        Args:
            id: "anthropic:", "google:" or "bedrock:", and then the provider's name for the model.
            name: The name by which `model=` and the `model` run option choose it. By default, `id`.
            output_mode: How to ask for structured output: "json_schema", or "prompt". By default AGENT_OUTPUT_MODE.
            stream: Whether replies are streamed. By default AGENT_STREAM.
            timeout: The seconds allowed for one whole request. By default AGENT_TIMEOUT.
            settings: pydantic-ai's model settings for every request, such as `{"thinking": "high"}`. A call's own
                settings override them.
            price: Its price in dollars per million tokens. By default, its list price if one is known. The `prices` run
                option overrides both.

        Raises:
            DefinitionError: `id` names no such provider, `output_mode` is unknown, or `timeout` is not positive.
        """
        provider = provider_of(id)
        if provider is None:
            raise DefinitionError(f'ProviderModel takes "anthropic:NAME", "google:NAME" or "bedrock:NAME", not {id!r}.')
        self.provider, self._full_id = provider, id
        self._connected: dict[httpx2.AsyncClient, asyncio.Task[LibraryModel]] = {}
        overrides = {"output_mode": output_mode, "stream": stream, "model_timeout": timeout}
        super().__init__(name or id, price, settings, overrides)
        self.id = id.partition(":")[2]

    @property
    def base_url(self) -> str:
        """The provider's usual address, whose list prices apply. Its own variables can send requests elsewhere."""
        return self.provider.listed_url

    def _otel_provider_name(self) -> str:
        return self.provider.otel_name

    def _tier_for(self, request: ModelRequest) -> str | None:
        settings = {**self._settings, **request.settings}
        if self.provider.prefix == "anthropic":  # Its `service_tier` chooses capacity that is paid for beforehand.
            return text_in(settings, "anthropic_speed")
        at_bedrock = as_object(settings.get("bedrock_service_tier")) if self.provider.prefix == "bedrock" else {}
        return text_in(at_bedrock, "type") or text_in(settings, "service_tier")

    def _made_from(self) -> object:
        if type(self) is not ProviderModel:
            return self
        return (self._full_id, repr((self._settings, self._overrides, self.price)))

    async def _send(self, request: ModelRequest) -> ModelResponse:
        model = await self._library_model()
        from goalward.models.provider_calls import ProviderCall

        settings, first = {**self._settings, **request.settings}, self._first_way(request)
        call = ProviderCall(
            self.provider,
            model=model,
            name=self.name,
            request=request,
            settings=settings,
            is_streamed=self._config.stream,
            way=first,
        )
        reply = await call.make()
        if call.way != first:
            self._output_ways.remember(request.output_schema, call.way)
        return without_keys(self.provider.keys(), reply)

    async def _library_model(self) -> "LibraryModel":
        """Return pydantic-ai's model for the running event loop. Calls that come at once share the making of it."""
        pool = current_pool()
        making = self._connected.get(pool)
        if making is None or (making.done() and (making.cancelled() or making.exception())):
            connect = asyncio.to_thread(self._connect, pool)
            self._connected = {known: task for known, task in self._connected.items() if is_open(known)}
            making = self._connected[pool] = asyncio.create_task(connect)
        return await asyncio.shield(making)

    def _connect(self, pool: "httpx2.AsyncClient") -> "LibraryModel":
        try:
            return self.provider.connect(self.id, pool, self._config.model_timeout)
        except GoalwardError:
            raise
        except Exception as error:  # Such as an AWS profile that does not exist.
            raise ModelError(f"it cannot be set up: {one_line(scrub(str(error)), 500)}") from None
