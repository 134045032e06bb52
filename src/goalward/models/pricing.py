"""What a call costs, and how much output a budget still buys."""

import functools
import json
import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from goalward.core.limits import BYTES_PER_TOKEN
from goalward.models.estimates import estimate_input
from goalward.models.model import Model, ModelRequest, ModelResponse
from goalward.protocol.usage import Price, Spend, Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, PriceCalculation

_MAX_CAP = 1_000_000
_PRICED_APART = {"flex", "priority", "fast", "ultrafast", "performance"}
_CLOSED_VENDORS = {"openai", "anthropic", "google", "x-ai"}
_OPEN_WEIGHTS = re.compile(r":|oss|gemma|llama|qwen|deepseek|mistral|gguf", re.IGNORECASE)


class Pricer:
    """Prices the calls of one model.

    The price comes from the first of these that has one: `prices`, under the model's name or id; the model's own
    `price`; the list that ships with genai-prices. A list price is that of the service `tier`.
    """

    def __init__(self, model: Model, prices: Mapping[str, Price], tier: str | None = None) -> None:
        self._model = model
        self._price = prices.get(model.name) or prices.get(model.id) or model.price
        self._listed = None if self._price else _listing(model.id, model.base_url)
        self._prices, self._tier = prices, tier
        self._variant = {"service_tier": tier, "speed": tier} if tier in _PRICED_APART else None
        variants = self._listed.price_variants or () if self._listed else ()
        if self._variant and not any(one.when.items() <= self._variant.items() for one in variants):
            self._listed = None  # The standard price would be a wrong one.

    @property
    def known(self) -> bool:
        return bool(self._price or self._listed)

    def cost(
        self, input_tokens: int, output_tokens: int, cached_tokens: int = 0, written: int = 0, written_long: int = 0
    ) -> float | None:
        """Return the cost in dollars, or None if the price is unknown.

        `cached_tokens` and those `written` to the cache are parts of `input_tokens`, and `written_long` of `written`.
        """
        cached = min(cached_tokens, input_tokens)
        written = min(written, input_tokens - cached)
        now = datetime.now(UTC)  # Some prices depend on the time of day.
        listed = self._listed.get_prices(now, self._variant) if self._listed else None
        if price := self._price or (listed and not written_long and _flat(listed)):
            parts = (
                (input_tokens - cached - written, None),
                (cached, price.cached_input),
                (written, price.cache_write),
            )
            prompt = sum(tokens * (price.input if rate is None else rate) for tokens, rate in parts)
            return (prompt + output_tokens * price.output) / 1e6
        if listed is None:
            return None
        import genai_prices

        usage = genai_prices.Usage(
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=cached,
            cache_write_tokens=written,
            cache_write_1h_tokens=min(written_long, written),
        )
        return float(listed.calc_price(usage)["total_price"])

    def rates(self, request: ModelRequest) -> tuple[float, float]:
        """Return the most that the estimated prompt costs, and the price of each token of the reply."""
        tokens = estimate_input(request)
        plain = self.cost(tokens, 0) or 0.0
        per_token = ((self.cost(tokens, 1000) or 0.0) - plain) / 1000
        return max(plain, self.cost(tokens, 0, written=tokens) or 0.0), per_token  # It may be written to a cache.

    def output_cap(self, request: ModelRequest, allowance: float) -> int | None:
        """Return how many output tokens `allowance` dollars buy once the estimated prompt is paid for.

        That is 0 if the prompt alone costs more, and None if it is more than any model can write.
        """
        prompt, per_token = self.rates(request)
        if prompt > allowance:
            return 0
        cap = math.floor((allowance - prompt) / per_token) if per_token > 0 else _MAX_CAP
        return cap if cap < _MAX_CAP else None

    def cut_off(self, request: ModelRequest, text: str) -> Spend:
        """Return an estimated charge to the budget for a reply that broke off after `text`.

        Such a reply reports no usage, but the provider may bill it as far as it came.
        """
        return Spend(charged=self.spend(request, ModelResponse(text)).charged)

    def spend(self, request: ModelRequest, response: ModelResponse) -> Spend:
        """Return a reply's usage, and what to charge to the budget.

        If token counts are missing, the reported cost is unknown and the charge is estimated from the size of the text.
        """
        if response.tier not in (None, self._tier):  # A busy provider may answer at another tier than was asked for.
            return Pricer(self._model, self._prices, response.tier).spend(request, response)
        sent, written = response.input_tokens, response.output_tokens
        cache = (response.cached_tokens or 0, response.cache_write_tokens or 0, response.long_cache_write_tokens or 0)
        cost = None if sent is None or written is None else self.cost(sent, written, *cache)
        usage = Usage(
            input_tokens=sent,
            output_tokens=written,
            cached_tokens=response.cached_tokens,
            reasoning_tokens=response.reasoning_tokens,
            cost_usd=cost if cost is None else round(cost, 12),
            models=(self._model.id,),
            cache_write_tokens=response.cache_write_tokens or 0,
        )
        if cost is None and self.known:
            text = (
                response.text
                + "".join(call.arguments for call in response.tool_calls)
                + json.dumps(dict(response.extra))
            )
            guess = math.ceil(len(text.encode(errors="replace")) / BYTES_PER_TOKEN)
            cost = self.cost(estimate_input(request) if sent is None else sent, guess if written is None else written)
        return Spend(usage=usage, charged=cost or 0.0)


def listed_window(model: Model) -> int | None:
    """Return how many tokens the model takes, if it says or the price list does."""
    listed = None if model.context_window else _listing(model.id, model.base_url)
    return model.context_window or (listed.context_window if listed else None)


def _flat(listed: "ModelPrice") -> Price | None:
    """Return a list price as a plain `Price`, or None if it has tiers or a fee per request.

    Most have neither, and can skip the general calculation of genai-prices, which costs 5% of a run's CPU.
    """
    rates = {"input": listed.input_mtok, "output": listed.output_mtok, "cached_input": listed.cache_read_mtok}
    rates["cache_write"] = listed.cache_write_mtok
    if listed.requests_kcount or not all(isinstance(rate, Decimal | None) for rate in rates.values()):
        return None
    return Price.model_validate(rates)


@functools.lru_cache(maxsize=256)
def _listing(model: str, base_url: str | None) -> "ModelInfo | None":
    """Return the genai-prices entry for a model at this URL, or None if no list price can be relied on."""
    import genai_prices

    def look_up(url: str | None) -> "PriceCalculation | None":
        try:
            return genai_prices.calc_price(genai_prices.Usage(input_tokens=1), model, provider_api_url=url)
        except LookupError:
            return None

    found = look_up(base_url) if base_url else None
    if found is None:
        # At an unlisted host, use the vendor's price only for a closed model. One with open weights may run for free.
        found = None if _OPEN_WEIGHTS.search(model) else look_up(None)
        if found is None or found.provider.id not in _CLOSED_VENDORS:
            return None
    # An entry may price only audio, say, or nothing at all, and would then make tokens look free.
    return None if None in (found.model_price.input_mtok, found.model_price.output_mtok) else found.model
