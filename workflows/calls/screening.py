"""Before a guarded tool runs: its arguments are validated, and a person approves, edits or denies them if need be."""

import itertools
from dataclasses import dataclass
from typing import Any

from goalward.derived import keys
from goalward.derived.previews import outline_of
from goalward.records.calls import ToolPolicy
from goalward.records.edits import Edit
from goalward.records.failure import FailureError, failed
from goalward.records.status import Request
from goalward.records.work import ScreenResult, ScreenWork, ToolUse
from goalward.text.display import outline

from ..capacity import NotScheduled
from ..state.run_state import RunState
from ..state.step_state import StepState
from .call_activity import perform_for_step


@dataclass(frozen=True)
class Cleared:
    """A call that may run, or whose effect stands already."""

    use: ToolUse
    """With an approver's edit."""
    key: str
    arguments_key: str
    """The key of all the arguments that were asked for."""
    edit: Edit | None = None


async def clear(run: RunState, step: StepState, tool: ToolPolicy, use: ToolUse) -> Cleared:
    """Return the call as it may run. Raises NotScheduled if its arguments do not fit, or it is denied."""
    try:
        return await _clear(run, step, tool, use)
    except FailureError as error:
        raise NotScheduled(error.failure) from None


def standing_effect(run: RunState, key: str) -> str | None:
    return keys.standing_effect(key, run.effects.results, run.undos.undone_keys())


async def _clear(run: RunState, step: StepState, tool: ToolPolicy, use: ToolUse) -> Cleared:
    screened = await _screen(run, step, tool, use, f"{use.ref}-check-{tool.name}")
    key, requests = run.key_within(step, screened.key), run.requests
    run.tool_names.claim(key, tool, screened.other_tools)
    identity = keys.tool_request_id(run.key_within(step, screened.arguments_key))
    key = key if identity in requests.edits else _edited_into(run, screened.key) or key
    if screened.needs_approval and not standing_effect(run, key):
        tries = itertools.count(1)

        async def read_edit(changes: dict[str, Any]) -> Edit:
            edited = await _screen(run, step, tool, use, f"{use.ref}-edit{next(tries)}-{tool.name}", changes)
            if tool.identified_by and edited.key != screened.key:
                names = " and ".join(tool.identified_by)
                raise failed("invalid", f"{names} cannot be edited, since that would be another call; deny this one")
            remark = f"The approver changed these arguments: {outline(changes, 1000)}."
            fields = {"asked_key": key, "edited_key": edited.key, "remark": remark}
            return Edit(request=identity, arguments=edited.arguments, **fields)

        request = Request(
            id=identity,
            kind="approval",
            **step.where,
            name=tool.name,
            text=f"Call {tool.name} with {outline_of(screened.arguments)}?",
            tool_call=use.ref,
            on_denial=tool.on_denial,
        )
        with run.holding(step):
            await requests.await_approval(step.scope, request, tool.approval_timeout, read_edit)
        if identity not in requests.approved:
            denial = requests.denials[identity]
            why = "nobody approved this call in time" if denial.verdict == "timed out" else "this call was denied"
            raise failed("not_applied", f"not run: {why}" + (f". The note says: {denial.note}" if denial.note else ""))
    if (edit := requests.edits.get(identity)) is None:  # While it waited, another may have been edited into it.
        return Cleared(use, _edited_into(run, screened.key) or key, screened.arguments_key)
    edited_use, edited_key = use.model_copy(update={"arguments": edit.arguments}), run.key_within(step, edit.edited_key)
    made_as = _edited_into(run, edit.edited_key) or (edited_key if _is_made(run, edited_key) else None)
    return Cleared(edited_use, made_as or key, screened.arguments_key, edit)


def _edited_into(run: RunState, key: str) -> str | None:
    """Return the key of a call that an approver has edited into the one with this key, if that has been made."""
    edits = (edit for edit in run.requests.edits.values() if edit.edited_key == key)
    return next((edit.asked_key for edit in edits if _is_made(run, edit.asked_key)), None)


def _is_made(run: RunState, key: str) -> bool:
    return key in run.effects.under_way or bool(standing_effect(run, key))


async def _screen(
    run: RunState, step: StepState, tool: ToolPolicy, use: ToolUse, activity_id: str, edit: dict[str, Any] | None = None
) -> ScreenResult:
    work = ScreenWork(
        use=use,
        source=tool.source,
        identity=tool.identity,
        key_seed=keys.effect_seed(run.resumed.root, step.key, step.is_undo),
        namesakes=run.tool_names.note(tool),
        edit=edit,
    )
    return await perform_for_step(
        run, step, work, ScreenResult, name="check arguments", activity_id=activity_id, summary=tool.name
    )
