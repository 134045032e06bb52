"""Users' code that decides: predicates, belief derivers and planners."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from goalward.activities.attempts import Attempt, AttemptFailed, CodeNotOnWorker
from goalward.activities.bridge.context_bridge import ContextBridge
from goalward.activities.user_code.runner import run_user_code
from goalward.activities.worker_state import WorkerState
from goalward.definition.agent import Agent
from goalward.definition.blueprint import Blueprint
from goalward.definition.conditions import cel, fields_of
from goalward.planning import Plan, Task, plan
from goalward.records.work import ConditionCheck, ObserveResult, ObserveWork, PlanResult, PlanWork
from goalward.serialization.messages import message_type
from goalward.serialization.validation import Invalid
from goalward.text.display import preview


async def observe(host: WorkerState, attempt: Attempt, work: ObserveWork) -> ObserveResult:
    agent = host.agent(attempt.agent)
    blueprint, verdicts = agent.blueprint(), {}
    for check in work.checks:
        predicate = blueprint.predicates.get(check.name)
        if predicate is None and check.expression is None:
            if attempt.may_pass:
                raise CodeNotOnWorker(f"the predicate {check.name} is not on this worker")
            continue
        label = f'the condition "{check.name}"'
        verdict = await _decide(
            functools.partial(_evaluate, blueprint, check),
            predicate and predicate.function,
            work.timeout,
            label,
        )
        verdicts[check.name] = as_verdict(verdict, label)
    derived = await _derive(host, attempt, agent, work.timeout) if work.derive else {}
    return ObserveResult(verdicts=verdicts, derived=derived)


async def propose(host: WorkerState, attempt: Attempt, work: PlanWork) -> PlanResult:
    planner = host.agent(attempt.agent).planner or plan
    steps = await _decide(
        lambda: planner(Task(work.domain, work.beliefs, work.goal)), planner, work.timeout, "the planner"
    )
    steps = steps.steps if isinstance(steps, Plan) else steps
    if steps is not None and not (isinstance(steps, list | tuple) and all(isinstance(name, str) for name in steps)):
        raise AttemptFailed("invalid", f"the planner must return action names or None, not {preview(repr(steps), 100)}")
    return PlanResult(steps=None if steps is None else tuple(steps))


def as_verdict(value: Any, label: str) -> bool:
    """Only a real bool: the string "no" is true in Python. NumPy's bool is named bool too."""
    if type(value).__name__ not in ("bool", "bool_"):
        raise AttemptFailed("invalid", f"{label} must return True or False, not {preview(repr(value), 100)}")
    return bool(value)


def _evaluate(blueprint: Blueprint, check: ConditionCheck) -> Any:
    if predicate := blueprint.predicates.get(check.name):
        return predicate.call(check.messages, blueprint.classes, None)()
    (message,) = check.messages
    if message.type not in blueprint.classes:
        raise Invalid(f"a deploy removed {message.type}")
    return cel(check.expression or "", fields_of(message_type(blueprint.classes[message.type]).decode(message.data)))


async def _derive(host: WorkerState, attempt: Attempt, agent: Agent, timeout: float) -> dict[str, bool]:
    if (deriver := agent.beliefs) is None:
        return {}
    mailbox = ContextBridge(host, attempt, may_call=False).context(agent, "").mailbox
    derived = await _decide(lambda: deriver(mailbox), deriver, timeout, "the belief deriver")
    if not isinstance(derived, Mapping):
        raise AttemptFailed(
            "invalid",
            f"the belief deriver must return a mapping of names to bool, not {preview(repr(derived), 100)}",
        )
    return {str(name): as_verdict(value, f'the belief "{name}"') for name, value in derived.items()}


async def _decide(call: Callable[[], Any], function: Any, timeout: float, label: str) -> Any:
    try:
        return await run_user_code(call, is_async=inspect.iscoroutinefunction(function), timeout=timeout, label=label)
    except AttemptFailed as setback:
        place = f" at {setback.where}" if setback.where else ""
        raise AttemptFailed(setback.kind, f"{label} failed{place}: {setback}", where=setback.where) from None
