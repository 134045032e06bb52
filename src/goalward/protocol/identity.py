"""Says which of the tools, models or agents of one name a run means."""

from goalward.protocol.record import Record

AGENT_OPTION = "$agent"
MODELS_OPTION = "$models"
"""Keys that Python callers add to a run's options: the agent's `Identity`, and those of the models by name."""
REQUEST_OPTION = "$request"
"""A key among a turn's options: the id of the web request that sent it."""


class Identity(Record):
    """Names one object of the process that passed it. `identity/registry.py` makes and resolves these."""

    process: str
    number: int
    has_twins: bool = False
    """Whether that process had a different object under the same name. If so, no other process may go by the name."""
    owner: str = ""
    """For an agent's default model, that agent. It tells two such models apart in every process."""
    member: str = ""
    """For an MCP server, its own name for the tool that is meant."""


class AgentName(Record):
    """A declared agent that a loop is handed to."""

    name: str
    identity: Identity | None = None
