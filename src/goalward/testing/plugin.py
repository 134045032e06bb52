"""The pytest fixtures. Installing Goalward registers them."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from goalward.testing.runner import AgentRunner


@pytest.fixture(scope="session")
def goalward_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The address of a real Temporal server that only this test session uses."""
    from goalward.client.devserver import embedded

    port = embedded.free_port()
    embedded.attach(port, tmp_path_factory.mktemp("temporal"), is_temporary=True)
    yield f"127.0.0.1:{port}"
    embedded.release(port)


@pytest.fixture
def run_agent(goalward_server: str, tmp_path_factory: pytest.TempPathFactory) -> "AgentRunner":
    """Runs an agent to its end. The runs of one test share a store, and no other test sees it."""
    from goalward.testing.runner import AgentRunner

    return AgentRunner(goalward_server, tmp_path_factory.mktemp("goalward"))


@pytest.fixture
def replay_saved() -> Callable[..., Any]:
    """Replays runs that `goalward replay --save` wrote, and fails the test if any differs. It needs no key."""
    from goalward.testing.saved_runs import replay_saved

    return replay_saved
