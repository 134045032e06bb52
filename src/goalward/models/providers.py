"""The providers that are reached by their own API: what sets each one up, and pydantic-ai's model for it.

pydantic-ai and the providers' SDKs are extras, so they are imported only inside functions here.
"""

import importlib
import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from goalward._sdk.boto_bodies import limit_bodies
from goalward.core.errors import ModelError
from goalward.core.limits import MAX_RESPONSE_BYTES
from goalward.core.secrets import keep_secret
from goalward.core.settings import environment, export_dotenv
from goalward.models.response_bodies import ReplyTooLarge

if TYPE_CHECKING:
    import httpx2
    from pydantic_ai.models import Model as LibraryModel

_BEDROCK_CONNECTIONS = 200


@dataclass(frozen=True)
class Provider:
    """One provider.

    Attributes:
        prefix: What a model's name starts with. It is also the name of the extra, and of pydantic-ai's module.
        otel_name: OpenTelemetry's name for it.
        listed_url: The address under which the price list has its models.
        sdk: The package that its extra brings.
        required: The variables of which one must be set.
        secrets: The variables that hold keys.
        variable_prefixes: What the variables that its SDK reads start with.
        build: Makes pydantic-ai's model from a name, a connection pool and a time-out, with every retry turned off.
    """

    prefix: str
    otel_name: str
    listed_url: str
    sdk: str
    required: tuple[str, ...]
    secrets: tuple[str, ...]
    variable_prefixes: tuple[str, ...]
    build: Callable[[str, "httpx2.AsyncClient", float], "LibraryModel"]

    def lacks(self) -> str | None:
        """Return what the user must do before this provider can be called, or None. It imports no library."""
        if not (_is_installed("pydantic_ai") and _is_installed(self.sdk)):
            return f'install the extra "{self.prefix}": pip install "PATH_TO_GOALWARD[{self.prefix}]"'
        if not environment().keys() & set(self.required):
            return f"set {' or '.join(self.required)} on the worker, in the environment or .env"
        return None

    def load(self) -> None:
        """Import the libraries, which takes a second or more."""
        for module in ("pydantic_ai.direct", f"pydantic_ai.models.{self.prefix}", "goalward.models.provider_calls"):
            importlib.import_module(module)

    def connect(self, name: str, pool: "httpx2.AsyncClient", timeout: float) -> "LibraryModel":
        """Return pydantic-ai's model. It blocks, so call it in a thread. Raises ModelError if it is not set up."""
        if mend := self.lacks():
            raise ModelError(mend)
        for prefix in self.variable_prefixes:
            export_dotenv(prefix)
        for key in self.keys():
            keep_secret(key)
            if not (key.isascii() and key.isprintable()):
                raise ModelError("the API key holds a character that no key has; paste it again")
        self.load()
        return self.build(name, pool, timeout)

    def keys(self) -> list[str]:
        return [key for name in self.secrets if (key := _variable(name))]


def provider_of(name: str) -> Provider | None:
    """Return the provider that a name such as "anthropic:claude-sonnet-4-5" starts with, or None."""
    prefix, _, rest = name.partition(":")
    return _PROVIDERS.get(prefix) if rest else None


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:  # The package above it is missing.
        return False


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def _anthropic(name: str, pool: "httpx2.AsyncClient", timeout: float) -> "LibraryModel":
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    client = AsyncAnthropic(
        api_key=_variable("ANTHROPIC_API_KEY"),
        auth_token=_variable("ANTHROPIC_AUTH_TOKEN"),
        max_retries=0,
        timeout=timeout,
        http_client=pool,
    )
    return AnthropicModel(name, provider=AnthropicProvider(anthropic_client=client))


def _google(name: str, pool: "httpx2.AsyncClient", timeout: float) -> "LibraryModel":
    from google.genai.types import HttpRetryOptions
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    key = _variable("GOOGLE_API_KEY") or _variable("GEMINI_API_KEY")
    provider = GoogleProvider(api_key=key, http_client=pool, retry_options=HttpRetryOptions(attempts=1))
    return GoogleModel(name, provider=provider)


def _bedrock(name: str, pool: "httpx2.AsyncClient", timeout: float) -> "LibraryModel":
    import boto3  # type: ignore[import-untyped]
    from botocore.config import Config  # type: ignore[import-untyped]
    from pydantic_ai.models.bedrock import BedrockConverseModel
    from pydantic_ai.providers.bedrock import BedrockProvider

    config = Config(retries={"total_max_attempts": 1}, read_timeout=timeout, max_pool_connections=_BEDROCK_CONNECTIONS)
    client = boto3.Session(region_name=_variable("AWS_REGION")).client("bedrock-runtime", config=config)
    limit_bodies(client, MAX_RESPONSE_BYTES, ReplyTooLarge)
    return BedrockConverseModel(name, provider=BedrockProvider(bedrock_client=client))


_ANTHROPIC_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_GOOGLE_KEYS = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
_PROVIDERS = {
    "anthropic": Provider(
        prefix="anthropic",
        otel_name="anthropic",
        listed_url="https://api.anthropic.com",
        sdk="anthropic",
        required=_ANTHROPIC_KEYS,
        secrets=_ANTHROPIC_KEYS,
        variable_prefixes=("ANTHROPIC_",),
        build=_anthropic,
    ),
    "google": Provider(
        prefix="google",
        otel_name="gcp.gemini",
        listed_url="https://generativelanguage.googleapis.com",
        sdk="google.genai",
        required=_GOOGLE_KEYS,
        secrets=_GOOGLE_KEYS,
        variable_prefixes=("GOOGLE_", "GEMINI_"),
        build=_google,
    ),
    "bedrock": Provider(
        prefix="bedrock",
        otel_name="aws.bedrock",
        listed_url="https://bedrock-runtime.us-east-1.amazonaws.com",
        sdk="boto3",
        required=("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE"),
        secrets=("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"),
        variable_prefixes=("AWS_",),
        build=_bedrock,
    ),
}
