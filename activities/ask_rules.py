"""Asks a tool's rules whether a call may run, and its approval predicate whether a person must agree."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from goalward.activities.attempt_rules import AttemptFailed
from goalward.activities.attempts import Attempt
from goalward.activities.bridge.context_bridge import ContextBridge
from goalward.activities.user_code.decisions import as_verdict
from goalward.activities.user_code.run_user_code import off_loop, run_user_code
from goalward.activities.worker_state import WorkerState
from goalward.authoring.tools.rules import Rule
from goalward.authoring.tools.tool_interface import Tool
from goalward.core.secrets import scrub
from goalward.core.text.display import one_line
from goalward.protocol.finished_calls import Refusal


async def ask_rules(
    worker: WorkerState, attempt: Attempt, tool: Tool, rules: Sequence[Rule], given: Any
) -> tuple[Refusal | None, tuple[str, ...]]:
    """Return the refusal of the first rule that does not hold, and the tools whose calls the rules have looked at."""
    if not rules:
        return None, ()
    deps, bridge = await worker.deps_of(attempt), ContextBridge(worker, attempt)
    context = bridge.context(worker.agent(attempt), "", deps)
    try:
        for rule in rules:
            label, error = f"the rule {rule.name}", None
            # Each rule gets copies of its own, so that none can change what the next one sees.
            arguments = await off_loop(lambda: tool.read_arguments(given), label)
            try:
                verdict = await run_user_code(
                    functools.partial(rule.ask, arguments, context),
                    is_async=inspect.iscoroutinefunction(rule.function),
                    timeout=attempt.work.timeout,
                    label=label,
                    on=deps.user_loop if deps else None,
                )
                if as_verdict(verdict, label):
                    continue
            except AttemptFailed as failed:
                error = one_line(scrub(str(failed)), 500) + (f" ({failed.where})" if failed.where else "")
            return Refusal(rule=rule.name, text=rule.text, error=error), tuple(bridge.call_reads.tools)
        return None, tuple(bridge.call_reads.tools)
    finally:
        bridge.close()


async def ask_approval_predicate(
    worker: WorkerState, attempt: Attempt, predicate: Rule, arguments: Mapping[str, Any], label: str
) -> tuple[bool, tuple[str, ...]]:
    """Return whether the call needs an approval, and the tools whose calls the predicate has looked at."""
    function, bridge = predicate.function, ContextBridge(worker, attempt)
    deps = await worker.deps_of(attempt) if predicate.context else None
    try:
        verdict = await run_user_code(
            functools.partial(predicate.ask, arguments, bridge.context(worker.agent(attempt), "", deps)),
            is_async=inspect.iscoroutinefunction(function),
            timeout=attempt.work.timeout,
            label=label,
            on=await worker.loop_for(attempt, function),
        )
    finally:
        bridge.close()
    return as_verdict(verdict, label), tuple(bridge.call_reads.tools)
