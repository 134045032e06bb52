"""Before a guarded tool runs: its arguments are validated, its rules are asked, and then a person if need be."""

import itertools
from dataclasses import dataclass
from typing import Any

from goalward.derived import keys
from goalward.derived.previews import outline_of
from goalward.records.calls import ToolPolicy
from goalward.records.edits import Edit
from goalward.records.events import Subject
from goalward.records.failure import Failure, FailureError, failed, may_have_happened
from goalward.records.finished_calls import Refusal
from goalward.records.manifest import Message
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
    """The call, with an approver's edit applied."""
    key: str
    arguments_key: str
    """The key of all the arguments that were asked for."""
    edit: Edit | None = None
    checked_at: int | None = None
    """The version of the run's calls that its rules have seen. None after an approval, which may have taken days."""
    tools_read: tuple[str, ...] = ()


class Refused(NotScheduled):
    """One of the tool's rules does not let it run."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(Failure(kind="not_applied", message=refusal.message))
        self.refusal = refusal


async def clear(run: RunState, step: StepState, tool: ToolPolicy, use: ToolUse) -> Cleared:
    """Return the call as it may run. Raises NotScheduled if its arguments do not fit, or it is denied or refused.

    The caller must start the call with no wait in between, or its rules' verdict could be out of date.
    """
    try:
        call = await _clear(run, step, tool, use)
        if tool.rules:
            await _ask_rules_until_current(run, step, tool, call)
        return call
    except NotScheduled:
        raise
    except FailureError as error:
        raise NotScheduled(error.failure) from None


def standing_effect(run: RunState, key: str) -> str | None:
    """Return the key under which this call's side effect has happened and was not undone, or None."""
    return keys.standing_effect(key, run.effects.results, run.undos.undone_keys())


async def _clear(run: RunState, step: StepState, tool: ToolPolicy, use: ToolUse) -> Cleared:
    """Screen the call, get any approval that it needs, and choose its key, which an approver's edit can change."""
    version = run.calls.version
    screened = await _screen(run, step, tool, use, f"{use.ref}-check-{tool.name}")
    checked_at = None if screened.refusal else version
    key, requests = run.key_within(step, screened.key), run.requests
    run.tool_names.claim(key, tool, screened.other_tools)
    identity = keys.tool_request_id(run.key_within(step, screened.arguments_key))
    key = key if identity in requests.edits else _edited_into(run, screened.key) or key
    _enforce_refusal(run, step, tool, key, screened.refusal)
    if screened.needs_approval and not standing_effect(run, key):
        tries, checked_at = itertools.count(1), None

        async def read_edit(changes: dict[str, Any]) -> Edit:
            edited = await _screen(run, step, tool, use, f"{use.ref}-edit{next(tries)}-{tool.name}", changes)
            if tool.identified_by and edited.key != screened.key:
                names = " and ".join(tool.identified_by)
                raise failed("invalid", f"{names} cannot be edited, since that would be another call; deny this one")
            if refusal := edited.refusal:
                raise failed("invalid", f"the rule {refusal.rule} refuses that edit: {refusal.text}")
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
        arguments = Message(type=tool.name, data=screened.arguments)
        subject = Subject(values=(arguments,), description=screened.description, parameters=screened.parameters)
        with run.holding(step):
            await requests.await_approval(step.scope, request, subject, tool.approval_timeout, read_edit)
        if identity not in requests.approved:
            denial = requests.denials[identity]
            why = "nobody approved this call in time" if denial.verdict == "timed out" else "this call was denied"
            raise failed("not_applied", f"not run: {why}" + (f". The note says: {denial.note}" if denial.note else ""))
    if (edit := requests.edits.get(identity)) is None:  # While it waited, another may have been edited into it.
        key = _edited_into(run, screened.key) or key
        return Cleared(use, key, screened.arguments_key, None, checked_at, screened.tools_read or ())
    edited_use, edited_key = use.model_copy(update={"arguments": edit.arguments}), run.key_within(step, edit.edited_key)
    made_as = _edited_into(run, edit.edited_key) or (edited_key if _is_made(run, edited_key) else None)
    return Cleared(edited_use, made_as or key, screened.arguments_key, edit)


async def _ask_rules_until_current(run: RunState, step: StepState, tool: ToolPolicy, call: Cleared) -> None:
    """Return once the rules allow the call, given every call that they look at. Raises Refused if they do not.

    Two refunds that are asked for at once would otherwise both pass a rule that allows one.
    """
    log, checked_at, read = run.calls, call.checked_at, call.tools_read

    def is_quiet() -> bool:
        return not (call.key in run.effects.under_way or log.is_any_running(read) or (read and log.is_rechecking))

    for number in itertools.count(1):
        await step.scope.until(is_quiet)
        if standing_effect(run, call.key) or (checked_at is not None and not log.has_changed(read, checked_at)):
            return
        checked_at, holds_others = log.version, bool(read)
        log.is_rechecking |= holds_others
        try:
            screened = await _screen(run, step, tool, call.use, f"{call.use.ref}-recheck{number}-{tool.name}")
        finally:
            log.is_rechecking &= not holds_others
        _enforce_refusal(run, step, tool, call.key, screened.refusal)
        read = screened.tools_read or ()
        if screened.refusal and call.key in run.effects.under_way:  # If that one fails, this one must not run.
            checked_at = None


def _enforce_refusal(run: RunState, step: StepState, tool: ToolPolicy, key: str, refusal: Refusal | None) -> None:
    """Raise Refused if a rule has refused the call, unless it repeats one that has happened or may have.

    The caller must then get the outcome of that earlier call, and not a refusal.
    """
    if refusal is None or _is_made(run, key):
        return
    if run.effects.may_be_applied(sent_as := run.effects.key_to_send(key)):
        # With `key=`, its arguments may not be those that the rules allowed, and it would be sent again with them.
        if tool.identified_by and tool.idempotent and run.effects.is_doubtful(sent_as):
            why = f"it is not sent again, since the rule {refusal.rule} refuses these arguments"
            raise failed("unknown_outcome", f"{may_have_happened(f'the tool {tool.name}', sent_as)} ({why})")
        return
    refused = Refused(refusal)
    if tool.side_effect:  # If another call takes its place, a later try at the step must not make both.
        step.failed_effects[key] = refused.failure
    raise refused


def _edited_into(run: RunState, key: str) -> str | None:
    """Return the key of a call that an approver has edited into the one with this key, if that has been made."""
    edits = (edit for edit in run.requests.edits.values() if edit.edited_key == key)
    return next((edit.asked_key for edit in edits if _is_made(run, edit.asked_key)), None)


def _is_made(run: RunState, key: str) -> bool:
    """Return whether the call with this key is under way, or its side effect stands."""
    return key in run.effects.under_way or bool(standing_effect(run, key))


async def _screen(
    run: RunState, step: StepState, tool: ToolPolicy, use: ToolUse, activity_id: str, edit: dict[str, Any] | None = None
) -> ScreenResult:
    """Run the activity that validates the arguments and asks the tool's rules and approval predicate."""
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
