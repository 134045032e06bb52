"""Finds the hooks that apply to a piece of work, and keeps a worker that lacks one from doing it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from goalward.activities.attempt_rules import CodeNotOnWorker
from goalward.activities.attempts import Attempt
from goalward.activities.resources.roster import mark
from goalward.activities.worker_state import WorkerState
from goalward.authoring.definition.agent_definition import AgentDefinition, declared_agents
from goalward.authoring.definition.hook_lists import BaseHooks
from goalward.protocol.hook_records import HookName
from goalward.protocol.work import StartWork


@dataclass(frozen=True)
class FoundHook:
    name: str
    hook: BaseHooks
    owner: AgentDefinition | None
    """None if it was given to `serve`."""


def find_hooks(worker: WorkerState, attempt: Attempt) -> list[FoundHook]:
    """Return the hooks that the run has begun with, and those that this worker's code has added, innermost first.

    Raises:
        CodeNotOnWorker: This worker lacks one of the former.
    """
    work = attempt.work
    owners = [worker.agent(attempt)]
    if not (work.hooks or work.handed_to or worker.hooks or owners[0].hooks):
        return []
    owners += [worker.find_agent(attempt.agent, work.agent_identity)] if work.handed_to else []
    for name in work.hooks:
        owner = _owner_of(worker, name)
        hook = (owner.hooks if owner else {} if name.owner else worker.hooks).get(name.name)
        if hook is None or not set(name.methods) <= set(hook._methods()):
            whose = f"of {name.owner.name}" if name.owner else "that was given to serve"
            raise CodeNotOnWorker(f"no worker has the hook {name.name} {whose}, which this run began with")
        owners += [owner] if owner else []
    found = [FoundHook(name, hook, owner) for owner in owners for name, hook in owner.hooks.items()]
    found += [FoundHook(name, hook, None) for name, hook in worker.hooks.items()]
    return list({id(one.hook): one for one in reversed(found)}.values())[::-1]  # Each runs once, in its last place.


def _owner_of(worker: WorkerState, name: HookName) -> AgentDefinition | None:
    if name.owner is None or name.owner.name not in declared_agents:
        return None
    return worker.find_agent(name.owner.name, name.owner.identity)


def hook_marks(owner: str, hooks: Mapping[str, BaseHooks]) -> Iterator[str]:
    """Yield what a worker tells the roster of an agent's hooks, or with "" for `owner` of those given to `serve`."""
    for name, hook in hooks.items():
        yield from (_prefix(owner) + mark(name, method) for method in hook._methods())


async def leave_to_worker_with_more_hooks(
    worker: WorkerState, attempt: Attempt, work: StartWork, agent: AgentDefinition
) -> None:
    """Raise CodeNotOnWorker if another worker has all of this one's hooks for the agent, and more.

    So in a deploy that adds a hook, every run that begins after the first new worker is up has that hook.
    """
    own, prefixes = (
        {*hook_marks(agent.name, agent.hooks), *hook_marks("", worker.hooks)},
        (_prefix(agent.name), _prefix("")),
    )
    able, unable = mark("agent" if work.is_sub_run else "serves", agent.name), work.routing and work.routing.unable_code
    for peer in await worker.roster.peers():
        is_up = peer.is_heard and not peer.has_left and able in peer.marks and peer.code not in (unable or ())
        if is_up and {one for one in peer.marks if one.startswith(prefixes)} > own:
            raise CodeNotOnWorker(f"another worker has a hook for {agent.name} that this one lacks")


def _prefix(owner: str) -> str:
    return f"hook-{mark(owner)}"
