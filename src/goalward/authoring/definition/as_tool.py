"""What `Agent.as_tool` returns. `tools/agent_tool.py`, in the layer above, makes it a tool."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from goalward.authoring.definition.blueprint import Blueprint
from goalward.protocol.identity import Identity


@dataclass(frozen=True)
class AgentAsTool:
    """An agent that a model can call. Pass it in `tools=`."""

    agent: str
    name: str
    description: str
    options: Mapping[str, Any]
    blueprint: Callable[[], Blueprint]
    identify: Callable[[], Identity]
