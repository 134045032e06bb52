"""`handoff`: a tool by which one declared agent passes its loop to another."""

from collections.abc import Callable
from typing import Any

from goalward.authoring.definition.agent_definition import AgentDefinition, declared_agents
from goalward.authoring.definition.signature import BaseContext
from goalward.authoring.tools.tool_interface import Tool, ToolSource
from goalward.core.errors import DefinitionError
from goalward.protocol.calls import ToolPolicy
from goalward.protocol.chat import ToolSchema, name_for_endpoints
from goalward.protocol.identity import AgentName


def handoff(agent: AgentDefinition | str, *, description: str | None = None) -> "Handoff":
    """Return a tool for a declared agent's `tools=`, by which another declared agent takes over.

    That agent goes on with the same history, under its own system prompt, tools and model. In a conversation it
    answers the later turns too.

    Args:
        agent: The declared agent, or its name. A name lets two agents hand over to each other.
        description: When the model should hand over. By default it is made from the agent's description.

    Raises:
        DefinitionError: `agent` is no declared agent and no name.
    """
    if not (isinstance(agent, str) or (isinstance(agent, AgentDefinition) and agent.loop)):
        raise DefinitionError(f"handoff takes an agent that has system=, or its name, unlike {agent!r:.80}.")
    return Handoff(agent, description)


class Handoff(ToolSource):
    """What `handoff` returns. A name is looked up when a run begins, by which time that agent is declared."""

    is_local = True

    def __init__(self, agent: AgentDefinition | str, description: str | None) -> None:
        self._agent, self._description = agent, description

    def target(self) -> AgentDefinition:
        """Return the agent that takes over, or raise DefinitionError."""
        found = declared_agents.find(self._agent) if isinstance(self._agent, str) else self._agent
        if found is None or found.loop is None:
            raise DefinitionError(f'handoff("{self._agent}"): no agent of this name has system=.')
        return found

    async def tools(self) -> list[Tool]:
        agent = self.target()
        identity = None if isinstance(self._agent, str) else declared_agents.identify(agent.name, agent)
        about = f"Hand the conversation over to {agent.name}, who answers from then on. {agent.description}".strip()
        return [_HandoffTool(AgentName(name=agent.name, identity=identity), self._description or about)]


class _HandoffTool(Tool):
    def __init__(self, agent: AgentName, description: str) -> None:
        name = name_for_endpoints(f"transfer_to_{agent.name}")
        self.policy = ToolPolicy(name=name, source=f"handoff:{agent.name}", hands_to=agent)
        self.schema = ToolSchema(name=name, description=description, parameters={"type": "object", "properties": {}})

    def bind(self, arguments: dict[str, Any], context: BaseContext) -> Callable[[], Any]:
        raise AssertionError("a run hands its loop over itself")
