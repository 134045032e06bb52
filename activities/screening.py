"""Checks the arguments of a tool that has a side effect or rules or may need an approval, before it runs."""

import contextlib
import inspect
from decimal import Decimal
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from goalward.activities.attempt_rules import AttemptFailed, CodeNotOnWorker
from goalward.activities.attempts import Attempt
from goalward.activities.rules import ask_rules
from goalward.activities.tool_calls import find_tool
from goalward.activities.user_code.decisions import as_verdict
from goalward.activities.user_code.runner import off_loop, run_user_code
from goalward.activities.worker_state import WorkerState
from goalward.derived.keys import effect_key
from goalward.limits import INLINE_ITEM_BYTES
from goalward.records.calls import ToolPolicy
from goalward.records.work import ScreenResult, ScreenWork
from goalward.serialization.validation import Invalid
from goalward.serialization.values import plain_input
from goalward.text.display import choices, one_line
from goalward.tools.base import Tool

_LONGEST_DESCRIPTION = 1000


async def screen(worker: WorkerState, attempt: Attempt, work: ScreenWork) -> ScreenResult:
    """Validate the arguments, make the call's key from them, and ask the tool's rules and approval predicate."""
    worker.agent(attempt)  # Another app on this task queue may have a tool of the same name.
    tool = await find_tool(work.source, work.use.tool, work.identity)
    label = f"the approval predicate of {work.use.tool}"
    values = worker.values(attempt)
    given = await values.get(work.use.arguments)
    known = {*given, *tool.schema.parameters.get("properties", ())} if work.edit else set()
    for name in work.edit or ():
        if name not in known:  # A schema may allow any name, and a misspelt one would leave the old value in force.
            raise AttemptFailed(
                "invalid", f'there is no argument "{name}". {choices(name, sorted(known), "arguments")}'
            )
    given = {**given, **work.edit} if work.edit else given
    arguments = await off_loop(lambda: tool.read_arguments(given), label)
    refusal, tools_read = await ask_rules(worker, attempt, tool, given)
    if refusal and work.engine == 1:
        raise AttemptFailed("not_applied", refusal.message)
    is_async, on = inspect.iscoroutinefunction(tool.approval), await worker.loop_for(attempt, tool.approval)
    verdict = bool(tool.approval)
    if refusal is None:
        verdict = await run_user_code(
            lambda: tool.needs_approval(arguments), is_async=is_async, timeout=work.timeout, label=label, on=on
        )
    spelled = {name: _canonical_or_given(value, given.get(name)) for name, value in arguments.items()}
    # The first engine made the key after the arguments had been through JSON, and the keys must agree.
    whole = from_json(to_json(spelled, inf_nan_mode="null"))
    named = (
        whole if tool.policy.identified_by is None else {name: whole.get(name) for name in tool.policy.identified_by}
    )
    needs_approval = as_verdict(verdict, label)
    is_shown = needs_approval and not work.edit
    return ScreenResult(
        arguments=await values.put(given if work.edit else spelled),
        needs_approval=needs_approval,
        description=one_line(tool.schema.description, _LONGEST_DESCRIPTION) if is_shown else None,
        parameters=await values.put(tool.form_schema, INLINE_ITEM_BYTES) if is_shown else None,
        key=effect_key(work.key_seed, work.use.tool, named),
        arguments_key=effect_key(work.key_seed, work.use.tool, whole),
        other_tools=tuple([one for one in work.namesakes if await _is_another(one, tool)]),
        refusal=refusal,
        tools_read=tools_read or None,
    )


async def _is_another(namesake: ToolPolicy, tool: Tool) -> bool:
    """Return whether the policy names a tool of this worker's that is not `tool`."""
    with contextlib.suppress(CodeNotOnWorker, AttemptFailed):
        return not tool.is_same_as(await find_tool(namesake.source, namesake.name, namesake.identity))
    return bool(namesake.identity and namesake.identity.has_twins)


def _canonical_or_given(value: Any, given: Any) -> Any:
    """Return an argument in its canonical form, or as the caller gave it if its type has no JSON form of its own."""
    try:
        return _canonical(value)
    except Invalid:
        return given


def _canonical(value: Any) -> Any:
    """Return the value as JSON data in which 40, 40.0 and Decimal("40.00") cannot make two payments of one amount."""
    if isinstance(value, BaseModel):
        value = value.model_dump()
    if isinstance(value, dict):
        return {str(key): _canonical(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_canonical, value), key=repr)
    if isinstance(value, Decimal):
        return format(value.normalize(), "f")
    return int(value) if isinstance(value, float) and value.is_integer() else plain_input(value, "an argument")
