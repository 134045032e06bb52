"""Checks a user's choice of ended runs, and of actions, against today's agents."""

import dataclasses
from collections.abc import Mapping

from goalward.authoring.definition.agent_definition import AgentDefinition, declared_agents
from goalward.client.choosing import Choice
from goalward.client.connection import Connection
from goalward.core.errors import GoalwardError
from goalward.core.text.display import choices
from goalward.protocol.status import OPEN_STATES


@dataclasses.dataclass(frozen=True)
class Chosen:
    id: str
    is_named: bool


async def choose_runs(
    source: Connection, choice: Choice, agents: Mapping[str, AgentDefinition], limit: int | None
) -> list[Chosen]:
    """Return the named runs, or else the newest `limit` ended matches, oldest first. Raises GoalwardError for none."""
    if choice.has_names:
        key = await choice.conversation_key(source)
        turns = [row.run for row in await source.turns(key).rows() if row.is_saved] if key else []
        if key and not turns:
            raise GoalwardError(f'The conversation "{choice.conversation}" has no turn that has ended.')
        return [Chosen(id, is_named=True) for id in dict.fromkeys([*choice.runs, *turns])]
    if (name := choice.filter.agent) and name not in agents:
        raise GoalwardError(f'There is no agent "{name}" to replay with. {choices(name, agents, "agents")}')
    matches = []
    for name in [choice.filter.agent] if choice.filter.agent else agents:
        own = Choice(filter=dataclasses.replace(choice.filter, agent=name))
        matches += [run for run in await own.matches(source) if run.state not in OPEN_STATES and not run.is_sub_run]
    if not matches:
        raise GoalwardError(f"No run of {', '.join(agents)} matches and has ended.")
    matches.sort(key=lambda run: run.started_at)
    return [Chosen(run.run, is_named=False) for run in matches[-(limit or 0) :]]


def checked_actions(names: list[str], agents: Mapping[str, AgentDefinition], purpose: str) -> list[str]:
    """Return the names, or raise GoalwardError for one that is no action. A misspelt action would run after all."""
    known = {name: None for agent in (*agents.values(), *declared_agents.values()) for name in agent.actions}
    for name in names:
        if name not in known:
            raise GoalwardError(f'There is no action "{name}" to {purpose}. {choices(name, known, "actions")}')
    return names
