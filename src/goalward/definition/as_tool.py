"""What `Agent.as_tool` returns. `tools/agent_tool.py` makes it a tool, since this layer cannot import `tools`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from goalward.definition.blueprint import Blueprint
from goalward.records.identity import Identity


@dataclass(frozen=True)
class AgentAsTool:
    """An agent that a model can call. Pass it in `tools=`."""

    agent: str
    name: str
    description: str
    options: Mapping[str, Any]
    blueprint: Callable[[], Blueprint]
    identify: Callable[[], Identity]
