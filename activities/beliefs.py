"""Users' code that decides: predicates, belief derivers and planners."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from goalward.definition.agent import Agent
from goalward.definition.blueprint import Blueprint
from goalward.definition.conditions import cel, fields_of
from goalward.definition.messages import message_type
from goalward.definition.validation import Invalid
from goalward.planning import Plan, Task, plan
from goalward.records.text import preview
from goalward.records.work import ConditionCheck, Observed, ObserveWork, PlanWork, Proposed

from .attempts import Attempt, NotHere, Setback
from .host import Host
from .line import RunLine
from .user_code import run_user_code


async def observe(host: Host, attempt: Attempt, work: ObserveWork) -> Observed:
    agent = host.agent(attempt.agent)
    blueprint, verdicts = agent.blueprint(), {}
    for check in work.checks:
        predicate = blueprint.predicates.get(check.name)
        if predicate is None and check.expression is None:
            if attempt.may_pass:
                raise NotHere(f"the predicate {check.name} is not on this worker")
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
    return Observed(verdicts=verdicts, derived=derived)


async def propose(host: Host, attempt: Attempt, work: PlanWork) -> Proposed:
    planner = host.agent(attempt.agent).planner or plan
    steps = await _decide(
        lambda: planner(Task(work.domain, work.beliefs, work.goal)), planner, work.timeout, "the planner"
    )
    steps = steps.steps if isinstance(steps, Plan) else steps
    if steps is not None and not (isinstance(steps, list | tuple) and all(isinstance(name, str) for name in steps)):
        raise Setback("invalid", f"the planner must return action names or None, not {preview(repr(steps), 100)}")
    return Proposed(steps=None if steps is None else tuple(steps))


def as_verdict(value: Any, label: str) -> bool:
    """Only a real bool: the string "no" is true in Python. NumPy's bool is named bool too."""
    if type(value).__name__ not in ("bool", "bool_"):
        raise Setback("invalid", f"{label} must return True or False, not {preview(repr(value), 100)}")
    return bool(value)


def _evaluate(blueprint: Blueprint, check: ConditionCheck) -> Any:
    if predicate := blueprint.predicates.get(check.name):
        return predicate.call(check.messages, blueprint.classes, None)()
    (message,) = check.messages
    if message.type not in blueprint.classes:
        raise Invalid(f"a deploy removed {message.type}")
    return cel(check.expression or "", fields_of(message_type(blueprint.classes[message.type]).decode(message.data)))


async def _derive(host: Host, attempt: Attempt, agent: Agent, timeout: float) -> dict[str, bool]:
    if (deriver := agent.beliefs) is None:
        return {}
    mailbox = RunLine(host, attempt, may_call=False).context(agent, "").mailbox
    derived = await _decide(lambda: deriver(mailbox), deriver, timeout, "the belief deriver")
    if not isinstance(derived, Mapping):
        raise Setback(
            "invalid",
            f"the belief deriver must return a mapping of names to bool, not {preview(repr(derived), 100)}",
        )
    return {str(name): as_verdict(value, f'the belief "{name}"') for name, value in derived.items()}


async def _decide(call: Callable[[], Any], function: Any, timeout: float, label: str) -> Any:
    try:
        return await run_user_code(call, is_async=inspect.iscoroutinefunction(function), timeout=timeout, label=label)
    except Setback as setback:
        place = f" at {setback.where}" if setback.where else ""
        raise Setback(setback.kind, f"{label} failed{place}: {setback}", where=setback.where) from None
