"""What one worker's activities share."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field

from temporalio.client import Client

from goalward.activities.attempts import Attempt, CodeNotOnWorker
from goalward.activities.bridge.slots import Slots
from goalward.activities.bridge.transcript_cache import TranscriptCache
from goalward.definition.agent import Agent, declared_agents
from goalward.models.model import Model
from goalward.models.throttle import Throttle
from goalward.settings import Settings
from goalward.store.store import Store
from goalward.text.display import choices


@dataclass
class WorkerState:
    agents: Mapping[str, Agent]
    client: Client
    settings: Settings
    store: Store
    throttle: Throttle
    slots: Slots
    searchable: bool
    only_model: Model | None = None
    """In tests, the model that answers for every name."""
    items: TranscriptCache = field(default_factory=TranscriptCache)
    default_models: dict[str, Model] = field(default_factory=dict)
    running: dict["asyncio.Task[object]", Attempt] = field(default_factory=dict)

    def agent(self, name: str, any_declared: bool = True) -> Agent:
        """Only served agents can be started from outside; a sub-agent need only be declared."""
        agent = self.agents.get(name) or (declared_agents.get(name) if any_declared else None)
        if agent is None:
            raise CodeNotOnWorker(
                f"no worker on this task queue serves that agent. {choices(name, self.agents, 'agents')}"
            )
        return agent

    def hand_back(self) -> None:
        """Stop what is running, for another worker to take up at no cost to its supervision."""
        for task, attempt in self.running.items():
            attempt.handed_back = True
            task.cancel()
