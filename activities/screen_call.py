"""Checks the arguments of a tool that has a side effect or rules or may need an approval, before it runs."""

import contextlib
import dataclasses
import functools
from typing import Any

from goalward.activities.ask_rules import ask_approval_predicate, ask_rules
from goalward.activities.attempt_rules import AttemptFailed, CodeNotOnWorker
from goalward.activities.attempts import Attempt
from goalward.activities.run_hooks import RunHooks, StoppedByHook
from goalward.activities.run_tool import find_tool
from goalward.activities.turn_history import turns_of
from goalward.activities.user_code.run_user_code import off_loop
from goalward.activities.worker_state import WorkerState
from goalward.activities.workflow_client import WorkflowClient
from goalward.authoring.serialization.canonical import as_in_keys, canonical_arguments
from goalward.authoring.tools.rules import Rule
from goalward.authoring.tools.tool_interface import Tool
from goalward.core.limits import INLINE_ITEM_BYTES
from goalward.core.text.display import choices, one_line
from goalward.protocol.calls import ToolPolicy
from goalward.protocol.edits import REPLACES
from goalward.protocol.effect_records import KEYED_QUERY, EffectQuery, KeyedAnswer
from goalward.protocol.finished_calls import KeyedEffect, Refusal
from goalward.protocol.keys import effect_key, keyed_identity
from goalward.protocol.tool_work import ScreenResult, ScreenWork

_LONGEST_DESCRIPTION = 1000


async def screen(worker: WorkerState, attempt: Attempt, work: ScreenWork) -> ScreenResult:
    """Validate the arguments, make the call's key from them, and ask the tool's rules and approval predicate."""
    hooks = RunHooks(worker, attempt)  # It finds the agent too: another app may have a tool of the same name.
    tool = await find_tool(work.source, work.use.tool, work.identity)
    label = f"the approval predicate of {work.use.tool}"
    values = worker.values(attempt)
    given = await values.get(work.use.arguments)
    known = {*given, *tool.schema.parameters.get("properties", ())} if work.edit else set()
    edit = dict(work.edit or {})
    kept = {} if edit.pop(REPLACES, False) else given
    for name in edit:
        if name not in known:  # A schema may allow any name, and a misspelt one would leave the old value in force.
            raise AttemptFailed(
                "invalid", f'there is no argument "{name}". {choices(name, sorted(known), "arguments")}'
            )
    given = {**kept, **edit} if work.edit else given
    given, refusal = await _hooked(hooks, work, given)
    arguments, tools_read = await off_loop(lambda: tool.read_arguments(given), label), tuple[str, ...]()
    if refusal is None:
        refusal, tools_read = await ask_rules(worker, attempt, tool, tool.rules, given)
    is_safe = False
    if work.untrusted and tool.safe_if and not (work.edit or refusal):
        objection, also_read = await ask_rules(worker, attempt, tool, tool.safe_if, given)
        is_safe, tools_read = objection is None, tools_read if objection else (*tools_read, *also_read)
    needs_approval = bool(tool.approval)
    if refusal is None and isinstance(tool.approval, Rule):
        predicate = tool.approval
        if predicate.context in tool.schema.parameters.get("properties", ()):  # The tool has an argument named "ctx".
            predicate = dataclasses.replace(predicate, context=None)
        needs_approval, also_read = await ask_approval_predicate(worker, attempt, predicate, arguments, label)
        tools_read = tools_read if needs_approval else (*tools_read, *also_read)
    spelled = await off_loop(lambda: canonical_arguments(arguments, given), label)
    identity = _identity_of(tool, spelled) if work.top_run else ""
    is_shown = (needs_approval or bool(work.untrusted and not is_safe)) and not work.edit
    return ScreenResult(
        arguments=await values.put(given if work.edit else tool.arguments_with_zones(spelled, arguments)),
        needs_approval=needs_approval,
        is_safe=is_safe,
        description=one_line(tool.schema.description, _LONGEST_DESCRIPTION) if is_shown else None,
        parameters=await values.put(tool.form_schema, INLINE_ITEM_BYTES) if is_shown else None,
        key=effect_key(work.key_seed, work.use.tool, as_in_keys(spelled, tool.policy.identified_by)),
        arguments_key=effect_key(work.key_seed, work.use.tool, as_in_keys(spelled)),
        identity=identity,
        made_elsewhere=await _made_elsewhere(worker, attempt, work.top_run, tool, identity) if work.top_run else None,
        other_tools=tuple([one for one in work.namesakes if await _is_another(one, tool)]),
        refusal=refusal,
        tools_read=tools_read or None,
    )


async def _hooked(hooks: RunHooks, work: ScreenWork, given: Any) -> tuple[Any, Refusal | None]:
    """Return the arguments as `before_tool` leaves them, and any refusal.

    A call that is blocked still gets its key, since one that has happened before must be answered with its result.
    """
    if work.hooks_may is None:
        return given, None
    try:
        return await hooks.before_tool(work.use.tool, given, may_change=work.hooks_may == "change"), None
    except StoppedByHook as stopped:
        note = stopped.note
        error = note.text if note.outcome == "failed" else None
        return given, Refusal(rule=f"{note.hook}.{note.method}", text=stopped.reason, error=error)


async def _is_another(namesake: ToolPolicy, tool: Tool) -> bool:
    """Return whether the policy names a tool of this worker's that is not `tool`."""
    with contextlib.suppress(CodeNotOnWorker, AttemptFailed):
        return not tool.is_same_as(await find_tool(namesake.source, namesake.name, namesake.identity))
    return bool(namesake.identity and namesake.identity.has_twins)


async def _made_elsewhere(
    worker: WorkerState, attempt: Attempt, top_run: str, tool: Tool, identity: str
) -> KeyedEffect | None:
    """Return the effect with this identity that the top run, one of its sub-runs or an earlier turn has had."""
    is_own = top_run == attempt.info.workflow_id
    top = WorkflowClient(worker.client, attempt.info, None if is_own else top_run)
    known = await top.query(KEYED_QUERY, EffectQuery(key=identity), KeyedAnswer)
    if known.first and known.first.state != "under way":
        return known.first
    if not (turn := known.turn) or turn.position == 1:
        return None
    values, name = worker.values(attempt), tool.policy.name
    for earlier in await values.patiently(lambda: turns_of(worker, turn).calls_before(turn.position)):
        if found := next((one for one in earlier.keyed or () if one.identity == identity), None):
            return found
        # A turn that began before 0.3 has only its calls to go by.
        for call in (call for call in earlier.calls if call.tool == name):
            given = await values.get(call.arguments)
            with contextlib.suppress(AttemptFailed):  # A deploy has changed the tool's parameters since.
                arguments = await off_loop(functools.partial(tool.read_arguments, given), f"the tool {name}")
                if _identity_of(tool, canonical_arguments(arguments, given)) == identity:
                    return KeyedEffect(identity=identity, result=call.result, untrusted=call.untrusted)
        if earlier.keyed is None and name in (*earlier.doubtful, *earlier.unknown):
            return KeyedEffect(identity=identity, state="doubtful")
    return None


def _identity_of(tool: Tool, spelled: dict[str, Any]) -> str:
    return keyed_identity(tool.policy.name, as_in_keys(spelled, tool.policy.identified_by))
