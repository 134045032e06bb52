"""Reads Temporal's own variables and profiles."""

import contextlib
from collections.abc import Iterator
from typing import Any

from goalward._sdk.profile import configured_namespace
from goalward.core.errors import GoalwardError
from goalward.core.secrets import scrub
from goalward.core.settings import environment
from goalward.core.text.display import one_line


def temporal_config() -> dict[str, Any]:
    """Return the arguments of the SDK's `Client.connect` that Temporal's own variables and profiles give."""
    from temporalio.envconfig import ClientConfig

    with _explaining_errors():
        return dict(ClientConfig.load_client_connect_config(override_env_vars=environment()))


def temporal_namespace() -> str:
    """Return the namespace that `temporal_config` leads to, without the time that importing the SDK takes."""
    with _explaining_errors():
        return configured_namespace(environment())


@contextlib.contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, OSError) as error:
        raise GoalwardError(f"Temporal's settings are wrong: {one_line(scrub(str(error)))}") from None
