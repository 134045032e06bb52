"""Reads Temporal's own variables and profiles."""

from typing import Any

from temporalio.envconfig import ClientConfig

from goalward.core.errors import GoalwardError
from goalward.core.secrets import scrub
from goalward.core.settings import environment
from goalward.core.text.display import one_line


def temporal_config() -> dict[str, Any]:
    """Return the arguments of the SDK's `Client.connect` that Temporal's own variables and profiles give."""
    try:
        return dict(ClientConfig.load_client_connect_config(override_env_vars=environment()))
    except (RuntimeError, OSError) as error:
        raise GoalwardError(f"Temporal's settings are wrong: {one_line(scrub(str(error)))}") from None
