"""Checks beforehand what a run would refuse at its start."""

from typing import Any

from goalward.authoring.definition import own_planners
from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.read_input import input_json, read_input
from goalward.authoring.definition.read_options import merge_options, split_identities
from goalward.authoring.serialization.validation import Invalid
from goalward.core.errors import GoalwardError
from goalward.core.text.display import choices, one_line


def check_start(agent: AgentDefinition, input: Any, given: Any) -> None:
    """Raise Invalid if the input or the JSON options in `given` would be refused. It runs users' validators."""
    blueprint = agent.blueprint()
    try:
        options = merge_options(agent.options, split_identities(given)[0])
        own_planners.choose(agent.planner, "planner", options.planner)
        own_planners.choose(agent.beliefs, "beliefs", options.beliefs)
        if (goal := options.goal) is not None and goal not in blueprint.goals:
            raise Invalid(f'there is no goal "{one_line(goal)}". {choices(goal, blueprint.goals, "goals")}')
        read_input(blueprint, input_json(input, blueprint))
    except Invalid as error:
        raise Invalid(f"{agent.name}: {error}") from None
    except Exception as error:  # A validator may raise anything.
        raise Invalid(f"{agent.name}: input was refused: {type(error).__name__}: {one_line(str(error))}") from None


def refuse_bad_start(agent: AgentDefinition, input: Any, given: Any, outcome: str) -> None:
    """As `check_start`, but raise a GoalwardError that ends in `outcome`. Users' validators may block."""
    try:
        check_start(agent, input, given)
    except Invalid as error:
        raise GoalwardError(f"{str(error).rstrip('.')}. {outcome}") from None
