"""What the activities of one worker share."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Container, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from temporalio.client import Client

from goalward.activities.attempt_rules import AgentNotOnWorker, CodeNotOnWorker
from goalward.activities.attempt_values import AttemptValues
from goalward.activities.attempts import Attempt
from goalward.activities.jobs import Jobs
from goalward.activities.live_text_writer import LiveText
from goalward.activities.playback_interface import FindPlayback
from goalward.activities.reservations import Reservations
from goalward.activities.resources.body_slots import Slots
from goalward.activities.resources.inbox import Inbox
from goalward.activities.resources.notice_urls import NoticeUrls
from goalward.activities.resources.roster import Roster
from goalward.activities.resources.suspects import Suspects
from goalward.activities.resources.transcript_cache import TranscriptCache
from goalward.activities.user_code.deps import Deps, WorkerDeps
from goalward.activities.user_code.event_loops import UserLoop
from goalward.authoring.chooser import chooser
from goalward.authoring.definition.agent_definition import AgentDefinition, declared_agents
from goalward.authoring.definition.hook_lists import BaseHooks
from goalward.core.settings import Settings
from goalward.core.text.display import choices
from goalward.identity.registry import Registry, Twins
from goalward.models.model import Model
from goalward.protocol.identity import Identity
from goalward.store.store import Store

_SECONDS_TO_REPORT = 2
T = TypeVar("T")


def look_up(registry: Registry[T], name: str, identity: Identity | None) -> T | None:
    """Return what `registry.find` does, or raise CodeNotOnWorker if it has several that it cannot tell apart.

    The work then goes to other workers, since the one that passed the object can still tell.
    """
    try:
        return registry.find(name, identity)
    except Twins as error:
        raise CodeNotOnWorker(f"no worker can tell which one is meant. {error}") from None


@dataclass
class WorkerState:
    """One worker's agents, connections and shared resources. Every activity handler gets it."""

    agents: Mapping[str, AgentDefinition]
    client: Client
    settings: Settings
    store: Store
    reservations: Reservations
    slots: Slots
    """For bodies."""
    call_slots: Slots
    """For all other activities."""
    inbox: Inbox
    roster: Roster
    jobs: Jobs
    live_text: LiveText
    task_queue: str
    searchable: bool
    """Whether the namespace has Goalward's search attributes."""
    hooks: Mapping[str, BaseHooks] = field(default_factory=dict)
    """Those for every agent, by name."""
    sends_notices: bool = True
    """False in replays and in users' tests, which must not page anyone."""
    notice_urls: NoticeUrls = field(default_factory=NoticeUrls)
    only_model: Model | None = None
    """In tests, the model that answers for every name."""
    skips_time: bool = False
    restarts_bodies: bool = False
    """In tests, whether each body starts again after each of its calls."""
    check_id: Callable[[str], Awaitable[str | None]] | None = None
    """Takes a run's id, and returns why it must not run, since an earlier run with that id left an effect."""
    own_runs: Container[str] | None = None
    """In a process that serves its own runs, those that it waits for. Any other may be parked."""
    on_older_work: Callable[[], None] = lambda: None
    """Called when work comes from a run that has yet to be carried over."""
    find_playback: FindPlayback | None = None
    """Set if all its runs are replays."""
    new_run_span: Callable[[str, str | None], str] | None = None
    """Set if it exports spans. It takes an agent's name and the caller's span, and returns the span of a new run."""
    transcript_cache: TranscriptCache = field(default_factory=TranscriptCache)
    default_models: dict[str, Model] = field(default_factory=dict)
    """The models that this worker has built for names that no code declares."""
    windows: dict[str, int] = field(default_factory=dict)
    """By a model's name, the window that a refusal has revealed."""
    suspects: Suspects = field(default_factory=Suspects)
    deps: WorkerDeps = field(default_factory=WorkerDeps)
    is_stopping: bool = False
    running: dict["asyncio.Task[object]", Attempt] = field(default_factory=dict)

    def agent(self, attempt: Attempt) -> AgentDefinition:
        """Return the agent whose run the attempt belongs to, or the one that its loop was handed to."""
        if handed_to := attempt.work.handed_to:
            if handed_to.name not in declared_agents:
                raise CodeNotOnWorker(f"no worker has the agent {handed_to.name}; declare it at module level")
            return self.find_agent(handed_to.name, handed_to.identity)
        return self.find_agent(attempt.agent, attempt.work.agent_identity)

    def find_agent(self, name: str, identity: Identity | None, any_declared: bool = True) -> AgentDefinition:
        """Return an agent. Only a served one can be started from outside; a sub-agent need only be declared."""
        served = chooser if name == chooser.name else self.agents.get(name)
        if served is None and not (any_declared and name in declared_agents):
            known = choices(name, self.agents, "agents")
            raise AgentNotOnWorker(f"no worker on this task queue serves that agent. {known}")
        if served and identity is None:
            return served
        found = look_up(declared_agents, name, identity)
        assert found is not None
        return served if served and served._original is found else found

    async def deps_of(self, attempt: Attempt) -> Deps | None:
        """Return the deps of the attempt's agent, once they are open."""
        return await self.deps.of(self.agent(attempt), attempt.work.given_deps, attempt.work.timeout)

    async def loop_for(self, attempt: Attempt, function: object) -> UserLoop | None:
        """Return the loop that owns the agent's deps, if it has any and this function of the agent's is async."""
        deps = await self.deps_of(attempt) if inspect.iscoroutinefunction(function) else None
        return deps.user_loop if deps else None

    def values(self, attempt: Attempt) -> AttemptValues:
        """Return what stores and loads the attempt's large values."""
        return AttemptValues(self.store, self.client.data_converter.payload_codec, attempt)

    def hear_of_cancels(self, execution: str) -> None:
        """Have an execution's model calls send heartbeats soon, since only the answer to one brings a cancel."""
        for attempt in self.running.values():
            if attempt.execution == execution and attempt.work.kind == "model":
                attempt.beat_soon()

    def hand_back(self) -> None:
        """Stop what is running, for another worker to take up at no cost to its supervision.

        A side effect that has returned gets a moment to be reported, or it would be sent again.
        """
        for task, attempt in self.running.items():
            since = attempt.reporting_since
            if not attempt.handed_back and (since is None or time.monotonic() - since > _SECONDS_TO_REPORT):
                attempt.handed_back = True
                task.cancel()
