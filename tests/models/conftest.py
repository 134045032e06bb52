import pytest

from goalward.models import OpenAIModel
from goalward.models.connections import close_connections
from goalward.models.model import declared_models


@pytest.fixture(autouse=True)
async def own_models():
    """A model that one test declares must not answer for that name in the next."""
    before = dict(declared_models._newest)
    yield
    declared_models._newest = before
    await close_connections()


@pytest.fixture(params=["streamed", "whole"])
def both_ways(request, own_folder, monkeypatch):
    monkeypatch.setenv("AGENT_STREAM", str(request.param == "streamed"))


@pytest.fixture
def direct(model):
    """The client alone, without a run."""
    return OpenAIModel("direct")
