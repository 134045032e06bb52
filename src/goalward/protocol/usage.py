"""Tokens and dollars. None means unknown, and anything added to unknown stays unknown."""

from operator import not_
from typing import TypeVar

from pydantic import ConfigDict, Field

from goalward.core.text.display import dollars
from goalward.protocol.record import Rare, Record

N = TypeVar("N", int, float)


def _add(left: N | None, right: N | None) -> N | None:
    return None if left is None or right is None else left + right


class Usage(Record):
    """What model calls have used. A figure is None if an endpoint did not report it.

    Attributes:
        input_tokens: The tokens of the prompts.
        output_tokens: The tokens of the replies.
        cached_tokens: The part of `input_tokens` that the provider read from its cache.
        reasoning_tokens: The part of `output_tokens` that was spent on reasoning.
        cost_usd: The price of all that, or None if a model's price is not known. It includes `ctx.spend`.
        models: The models that were called.
        cache_write_tokens: The part of `input_tokens` that the provider reported as written to its cache.
    """

    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cached_tokens: int | None = 0
    reasoning_tokens: int | None = 0
    cost_usd: float | None = 0.0
    models: tuple[str, ...] = ()
    cache_write_tokens: int = Field(default=0, exclude_if=not_)

    def __add__(self, other: "Usage") -> "Usage":
        cost = _add(self.cost_usd, other.cost_usd)
        return Usage(
            input_tokens=_add(self.input_tokens, other.input_tokens),
            output_tokens=_add(self.output_tokens, other.output_tokens),
            cached_tokens=_add(self.cached_tokens, other.cached_tokens),
            reasoning_tokens=_add(self.reasoning_tokens, other.reasoning_tokens),
            cost_usd=None if cost is None else round(cost, 12),
            models=tuple(dict.fromkeys(self.models + other.models)),
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
        )

    def __str__(self) -> str:
        if not self.models:
            return f"{dollars(self.cost_usd)}, no model calls" if self.cost_usd else "no model calls"
        known = self.input_tokens is not None and self.output_tokens is not None
        tokens = f"{self.input_tokens:,} in + {self.output_tokens:,} out tokens" if known else "tokens unknown"
        return f"{dollars(self.cost_usd)}, {tokens}, {', '.join(self.models)}"


class Spend(Record):
    """What was used, and how much of a budget that takes."""

    usage: Usage = Usage()
    charged: float = 0.0
    """The dollars that count against a budget: the cost, or an estimate if the endpoint gave no token counts."""
    providers: tuple[str, ...] = Field(default=(), exclude_if=not_)
    """The providers that were asked, by OpenTelemetry's names. It includes those whose call failed."""

    def __add__(self, other: "Spend") -> "Spend":
        providers = tuple(dict.fromkeys(self.providers + other.providers))
        return Spend(usage=self.usage + other.usage, charged=self.charged + other.charged, providers=providers)


class Price(Record):
    """A model's price, in dollars per million tokens.

    A model that is given none has its price from genai-prices' list, for the host in its base URL. At a host that is
    not listed, only the closed models of OpenAI, Anthropic, Google and xAI get their vendor's price. A list price is
    that of the service tier that answered, such as "priority" or "flex". A tier that the list lacks is unpriced, and so
    is a listed model without token prices, such as a ":free" one.

    Attributes:
        input: The price of a prompt's tokens.
        output: The price of a reply's tokens.
        cached_input: The price of prompt tokens that the provider had in its cache. By default, `input`.
        cache_write: The price of prompt tokens that the provider wrote to its cache. By default, `input`.
    """

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(default=None, ge=0)
    cache_write: Rare[float] = Field(default=None, ge=0)
