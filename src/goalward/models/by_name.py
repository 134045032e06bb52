"""The model that a worker makes for a name that no declared model has.

It uses that worker's settings, so it is kept out of `declared_models`, where another worker could find it.
"""

from collections.abc import Iterable

from goalward.core.errors import ModelError
from goalward.core.settings import Settings
from goalward.models.endpoint import EndpointModel
from goalward.models.model import Model, ModelRequest, ModelResponse, declared_models
from goalward.models.openai_model import OpenAIModel
from goalward.models.provider_model import ProviderModel
from goalward.models.providers import provider_of


class _AtEndpoint(OpenAIModel):
    _is_shared = False


class _AtProvider(ProviderModel):
    _is_shared = False

    async def complete(self, request: ModelRequest) -> ModelResponse:
        if self._config.base_url and not self._connected and (mend := self.provider.lacks()):
            raise ModelError(f'{mend}; or, to send this name to AGENT_BASE_URL, declare OpenAIModel("{self.name}")')
        return await super().complete(request)


def model_by_name(name: str, settings: Settings) -> EndpointModel:
    """Return a model for this name: at the provider that it starts with, or else at the configured base URL."""
    model = _AtProvider(name) if provider_of(name) else _AtEndpoint(name)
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
