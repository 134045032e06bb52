"""A sub-agent as a tool. The run itself starts it, as a child workflow, so no activity ever calls it."""

from goalward.authoring.definition.as_tool import AgentAsTool
from goalward.authoring.definition.read_input import input_schema
from goalward.authoring.definition.read_options import run_options
from goalward.core.text.root_schema import as_object_schema
from goalward.protocol.calls import RunAgent, ToolPolicy
from goalward.protocol.chat import ToolSchema


def describe_agent(tool: AgentAsTool) -> tuple[ToolPolicy, ToolSchema]:
    """Return how the run calls this agent, and what the model is told of it."""
    blueprint = tool.blueprint()
    schema, wraps = as_object_schema(input_schema(blueprint), "input")
    has_effects = any(action.side_effect for action in blueprint.domain.actions)
    options = run_options(tool.options, tool.identify())
    request = RunAgent(agent=tool.agent, input=None, options=options, has_side_effects=has_effects)
    policy = ToolPolicy(
        name=tool.name, source=f"agent:{tool.agent}", side_effect=True, agent=request, wraps_input=wraps
    )
    return policy, ToolSchema(name=tool.name, description=tool.description, parameters=schema)
