"""Tells from an endpoint's address who runs it."""

import functools
import re

_OTEL_NAMES = {
    "aws": "aws.bedrock",
    "azure": "azure.ai.openai",
    "google": "gcp.gemini",
    "mistral": "mistral_ai",
    "x-ai": "x_ai",
}
"""Where OpenTelemetry's conventions have another name than genai-prices."""


@functools.lru_cache(maxsize=256)
def provider_at(url: str | None) -> str | None:
    """Return OpenTelemetry's name for the provider at this address, or None if genai-prices does not list it."""
    if not url:
        return None
    from genai_prices.data_snapshot import get_snapshot

    found = next((one.id for one in get_snapshot().providers if re.match(one.api_pattern, url)), None)
    return found and _OTEL_NAMES.get(found, found)
