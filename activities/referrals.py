"""Decides where work goes that this worker cannot do: to another worker, into a wait for one, or nowhere."""

import contextlib
import json
import shlex
from collections.abc import Mapping

from temporalio.service import RPCError

from goalward.activities.attempt_rules import AgentNotOnWorker, CodeNotOnWorker, InputDoesNotFit, after_requeue
from goalward.activities.attempts import Attempt
from goalward.activities.find_hooks import hook_marks
from goalward.activities.resources.roster import code_mark, mark
from goalward.activities.worker_state import WorkerState
from goalward.authoring.definition.agent_definition import AgentDefinition, declared_agents
from goalward.authoring.definition.hook_lists import BaseHooks
from goalward.authoring.serialization.message_types import message_type
from goalward.authoring.tools.function_tools import declared_tools
from goalward.authoring.tools.mcp import declared_servers
from goalward.models.model import declared_models
from goalward.protocol.routing import Referral, Routing
from goalward.protocol.status import STATUS_MEMO
from goalward.protocol.work import AnyWork, StartWork
from goalward.store.run_ids import RunIds

_SECONDS_FOR_NEW_AGENT = 1
"""The wait for an unknown agent, whose worker may be starting. Past this, the name is probably misspelt."""
_SECONDS_FOR_CODE = 10
"""The wait for missing code, whose only worker may be restarting. Past this, a deploy has probably removed it."""
_SECONDS_FOR_SILENT_WORKER = 60
"""The wait for a worker with other code that could not be asked, since it has frozen or died."""


def marks_of_this_worker(served: Mapping[str, AgentDefinition], hooks: Mapping[str, BaseHooks]) -> set[str]:
    """Return what this process tells the roster that it has."""
    declared = [sorted(names) for names in (declared_agents, declared_models, declared_tools, declared_servers)]
    agents = {agent.name: agent for agent in declared_agents.values()} | dict(served)
    hooked = sorted(
        [*hook_marks("", hooks), *(one for name, agent in agents.items() for one in hook_marks(name, agent.hooks))]
    )
    return {
        code_mark(declared, {name: _outline(agent) for name, agent in served.items()}, hooked),
        *hooked,
        *(mark("serves", name) for name in served),
        *(mark("agent", name) for name in (*served, *declared_agents)),
        *(mark("model", name) for name in declared_models),
    }


async def is_declared_elsewhere(worker: WorkerState, agent: str, model: str) -> bool:
    """Return whether another worker of this agent declares a model of this name."""
    wanted = {mark("agent", agent), mark("model", model)}
    return any(wanted <= peer.marks and not peer.has_left for peer in await worker.roster.peers())


async def referral_for(worker: WorkerState, attempt: Attempt, lack: CodeNotOnWorker) -> Referral | None:
    """Return where the work goes next, or None if no worker is left to ask or to wait for."""
    work, routing, own = attempt.work, attempt.work.routing or Routing(), worker.roster.own
    is_from_outside = isinstance(work, StartWork) and not work.is_sub_run
    wanted = mark("serves" if is_from_outside else "agent", attempt.agent)
    known = [peer for peer in await worker.roster.peers() if wanted in peer.marks]
    is_awaited = isinstance(lack, AgentNotOnWorker) and (
        routing.is_awaited or bool(known) or not isinstance(work, StartWork) or await _has_run_here(worker, attempt)
    )
    refused_by = (*routing.refused_by, own.address)
    unable_code = {*routing.unable_code, *([] if worker.is_stopping else [own.code])}
    with_untried_code = [peer for peer in known if not peer.has_left and peer.code not in unable_code]
    # Workers with the same code mark can still differ, so they are asked too. Not about bad input, though: it is
    # common, and would be tried on every worker for nothing.
    others = [] if isinstance(lack, InputDoesNotFit) else [peer for peer in known if not peer.has_left]
    to = next(
        (peer.address for peer in (*with_untried_code, *others) if peer.is_heard and peer.address not in refused_by),
        None,
    )
    untried_code = {*routing.untried_code, *(peer.code for peer in with_untried_code)} - unable_code
    patience = _SECONDS_FOR_SILENT_WORKER if untried_code else _seconds_to_wait(worker, work, lack)
    if to is None and not (is_awaited or worker.is_stopping) and routing.waited >= patience:
        return None
    routing = Routing(
        refused_by=refused_by,
        unable_code=tuple(sorted(unable_code)),
        untried_code=tuple(sorted(untried_code)),
        waited=routing.waited,
        is_awaited=is_awaited,
        progress=after_requeue(attempt.facts, str(lack)),
    )
    reason = f"no worker that is up serves {attempt.agent}" if is_awaited else str(lack)
    return Referral(routing=routing, to=to, reason=reason)


async def referral_if_parked(worker: WorkerState, attempt: Attempt) -> Referral | None:
    """Return what makes the work wait if its run is parked. Only a process that serves its own runs looks."""
    run = attempt.work.top_ancestor or attempt.info.workflow_id or ""
    if worker.own_runs is None or run in worker.own_runs or attempt.info.is_local:
        return None
    if not await worker.values(attempt).patiently(lambda: RunIds(worker.store, attempt.info.namespace).is_parked(run)):
        return None
    reason = f"parked, since its caller was stopped; carry on with: goalward resume {shlex.quote(run)}"
    routing = Routing(progress=after_requeue(attempt.facts, "its run was parked"))
    return Referral(routing=routing, to=None, reason=reason, is_parked=True)


def _outline(agent: AgentDefinition) -> object:
    """Return the names and the message schemas that decide whether this code can do a piece of the agent's work."""
    blueprint, schemas = agent.blueprint(), {}
    for name, cls in blueprint.classes.items():
        with contextlib.suppress(Exception):  # Not every type has a JSON Schema.
            schemas[name] = json.dumps(message_type(cls).adapter.json_schema())
    return [sorted(agent.actions), sorted(agent.goals), sorted(blueprint.predicates), schemas]


def _seconds_to_wait(worker: WorkerState, work: AnyWork, lack: CodeNotOnWorker) -> float:
    """Return how long the work waits for a worker that has what this one lacks, before it fails."""
    if isinstance(lack, InputDoesNotFit):
        # Workers that start together may not have heard of each other yet. A waiting caller's worker is alone.
        is_new = worker.roster.seconds_listed < _SECONDS_FOR_CODE
        return _SECONDS_FOR_NEW_AGENT if is_new and isinstance(work, StartWork) and work.default_patience else 0
    return _SECONDS_FOR_NEW_AGENT if isinstance(lack, AgentNotOnWorker) else _SECONDS_FOR_CODE


async def _has_run_here(worker: WorkerState, attempt: Attempt) -> bool:
    """Return whether a worker on this task queue has loaded the agent for any of its last hundred runs."""
    agent, queue = (json.dumps(name, ensure_ascii=False) for name in (attempt.agent, worker.task_queue))
    with contextlib.suppress(RPCError):
        async for run in worker.client.list_workflows(f"WorkflowType = {agent} AND TaskQueue = {queue}", limit=100):
            status = await run.memo_value(STATUS_MEMO, None)
            if isinstance(status, dict) and status.get("goal"):
                return True
    return False
