"""The model that a worker makes for a name that no declared model has.

It uses that worker's settings, so it is kept out of `declared_models`, where another worker could find it.
"""

import logging
from collections.abc import Iterable

from goalward.errors import ModelError
from goalward.models.endpoint import EndpointModel
from goalward.models.model import Model, ModelRequest, ModelResponse, declared_models
from goalward.models.openai_model import OpenAIModel
from goalward.models.provider_model import ProviderModel
from goalward.models.providers import provider_of
from goalward.settings import Settings

logger = logging.getLogger("goalward")


class _AtEndpoint(OpenAIModel):
    _is_shared = False

    async def complete(self, request: ModelRequest) -> ModelResponse:
        try:
            return await super().complete(request)
        except ModelError as error:
            provider = provider_of(self.id)
            if error.retryable or provider is None or not (mend := provider.lacks()):
                raise
            hint = f"it was sent to the configured base URL; for the provider's own API, {mend}"
            raise type(error)(f"{error} ({hint})") from None


class _AtProvider(ProviderModel):
    _is_shared = False


def model_by_name(name: str, settings: Settings) -> EndpointModel:
    """Return a model for this name: at its provider's own API, or else at the configured base URL."""
    model = _AtProvider(name) if _goes_to_provider(name, settings) else _AtEndpoint(name)
    if settings.base_url and isinstance(model, _AtProvider):
        mend = f'To send it to the configured base URL, declare OpenAIModel("{name}").'
        logger.warning("%s goes to its provider's own API, since that is installed and set up. %s", name, mend)
    model._loaded = settings
    return model


def is_built_in(model: Model) -> bool:
    """Return whether all of the model's code is Goalward's own, which never blocks the worker's loop."""
    return type(model) in (OpenAIModel, ProviderModel, _AtEndpoint, _AtProvider)


def load_providers(names: Iterable[str]) -> None:
    """Import the libraries that these names and the declared models need, as far as they are installed and set up."""
    providers = [provider_of(name) for name in names if name not in declared_models]
    providers += [model.provider for model in declared_models.values() if isinstance(model, ProviderModel)]
    for provider in providers:
        if provider and not provider.lacks():
            provider.load()


def _goes_to_provider(name: str, settings: Settings) -> bool:
    """Return whether the name goes to a provider's own API.

    A gateway at a configured base URL may take names such as "anthropic:NAME". So they leave it only once the
    provider's extra is installed and its variables are set.
    """
    provider = provider_of(name)
    return provider is not None and not (settings.base_url and provider.lacks())
