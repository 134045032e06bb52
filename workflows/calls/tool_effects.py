"""One call of a tool that has a side effect: which effect it asks for, and that this happens once."""

import contextlib

from goalward.core.copying import with_fields
from goalward.ledger.apply import as_result, with_remark
from goalward.ledger.effects import (
    effect_at,
    effect_of,
    has_returned,
    key_to_send,
    may_be_applied,
    may_stand,
    owned_as,
    summarised,
)
from goalward.ledger.reuse import effect_key_for
from goalward.protocol import keys
from goalward.protocol.failure import Failure, FailureError, failed, may_have_happened
from goalward.protocol.finished_calls import KeyedEffect, Refusal
from goalward.protocol.ledger_entries import Effect, Entry, Outcome
from goalward.protocol.tool_work import REPEAT_REMARK, ToolResult, ToolWork

from ..capacity import NotScheduled
from ..scope import Scope
from ..state.frame import Frame
from ..state.run_state import RunState
from .changed_call_check import check_for_changed_call
from .clearance import await_clearance
from .effect_notes import fail_as_before, note_failure_of_effect, note_on, prepare_effect, remember
from .screening import Refused, Screening
from .tool_activity import run_tool, work_for
from .tool_events import record_call
from .tool_request import ToolRequest
from .unfinished_calls import finish_call


async def have_effect(run: RunState, frame: Frame, request: ToolRequest) -> ToolResult:
    """Run a side-effect tool, or return the result of the effect that the call repeats. Raises FailureError."""
    await await_clearance(run, frame)
    with NotScheduled.for_any_failure():
        call = _EffectCall(await Screening.begin(run, frame, request))
    return await call.result()


async def send_again(run: RunState, frame: Frame, work: ToolWork) -> None:
    """Finish a side effect that an earlier execution had in flight, whether or not the body asks for it again."""
    use = work.use
    try:
        with run.running.having(keys.before_declines(work.key)):
            with frame.working():
                result = await run.dispatcher.perform(
                    Scope(), work, ToolResult, name=use.tool, activity_id=f"{use.ref}-{use.tool}", summary="Sent again"
                )
            await finish_call(run, frame, work, result, "Sent again")
    except FailureError as error:
        frame.earlier_failures[use.ref] = failure = await _failure_of(run, frame, work, error.failure)
        frame.note_failure(failure)


class _EffectCall:
    """A call that has been screened."""

    def __init__(self, screening: Screening) -> None:
        self._screening, self._screened = screening, screening.screened
        self._run, self._frame, self._request = screening.run, screening.frame, screening.request
        self._ledger, self._tool = self._run.ledger, self._request.tool
        tool, screened, is_silent = self._tool, self._screened, self._frame.is_silent_repeat(screening.use.ref)
        is_from_code = not self._request.place
        self._each_happens = (is_from_code or tool.repeats) and tool.identified_by is None and not is_silent
        self._is_silent = is_silent
        self._entry = Entry(
            kind="effect",
            key="",
            frame=self._frame.id,
            call=self._request.owner,
            name=tool.name,
            arguments=screening.use.arguments,
            effect=Effect(
                step_key=self._frame.claims.step_key,
                equal=screened.key,
                arguments_key=screened.arguments_key,
                identity="" if tool.identified_by is None else screened.identity or screened.key,
            ),
        )

    @property
    def _key(self) -> str:
        return self._entry.key

    @property
    def _known(self) -> Entry | None:
        return self._ledger.entries.get(self._key)

    async def result(self) -> ToolResult:
        with NotScheduled.for_any_failure():
            await self._take(self._choose_key())
            if (elsewhere := self._screened.made_elsewhere) and not self._stands():
                return await self._result_from(elsewhere)
            if not (self._stands() or self._frame.is_undo):
                self._run.budget.check_default()
            await self._clear()
        if failure := self._frame.earlier_failures.pop(self._request.use.ref, None):
            raise FailureError(failure)
        if (known := self._known) and known.outcome and self._is_made():
            return await self._as_repeat(as_result(known.outcome, self._remark(known)))
        with self._run.running.having(self._key), self._run.running.calling(self._tool.name, must_be_seen=True):
            return await self._send()

    def _choose_key(self) -> str:
        run, frame = self._run, self._frame
        key = effect_key_for(
            self._ledger,
            frame.claims,
            self._entry,
            each_happens=self._each_happens,
            mark=run.undo_mark(frame),
            open_steps=run.open_keys,
        )
        if self._each_happens or self._screening.request_id in self._ledger.edits:
            return key
        return self._edited_into(self._screened.key) or key

    async def _take(self, key: str, is_same: bool = False) -> None:
        """Make this the key of the call's effect, and that effect the call's own unless another call has it."""
        claims, call = self._frame.claims, self._request.call
        claims.effects[self._key].discard(call)
        self._entry, known = with_fields(self._entry, key=key), self._ledger.entries.get(key)
        is_taken = False
        if known is None:
            self._run.note(self._entry)
        elif (known.frame, known.call) != (self._entry.frame, self._entry.call) and may_stand(self._ledger, known):
            is_reworded = known.frame == claims.frame and known.call.startswith(f"{call}/") and not claims.has(known)
            is_free = not known.frame or claims.may_take_over(self._ledger, known, self._run.open_keys)
            is_taken = is_same or is_free or is_reworded
        claims.effects[key].add(call)
        if known and is_taken:
            taken = note_on(self._run, "taken", owned_as(known if known.name else self._entry, self._entry))
            if known.frame in ("", claims.frame):
                self._run.note(taken)
            else:
                await remember(self._run, self._frame, [taken])

    async def _clear(self) -> None:
        """Return once the effect is made, or may be sent with no further wait. Raises FailureError if neither."""
        screening, screened = self._screening, self._screened
        await self._frame.scope.until(lambda: self._key not in self._run.running.keys)
        if self._request.use.ref in self._frame.earlier_failures:
            return
        id = keys.tool_request_id(self._key) if self._each_happens else screening.request_id
        self._enforce(screened.refusal)
        if not self._is_made():
            fail_as_before(self._run, self._entry)
            screening.check_not_denied()
            if screening.needs_approval and await self._is_new():
                await screening.await_approval(id, self._key)
                self._frame.claims.approved.add(self._key)
        screening.take_approval(id)
        if not self._each_happens and (made_as := self._made_by_edit()):
            self._frame.claims.approved.discard(self._key)
            await self._take(made_as)
        while True:
            await self._is_new()
            self._enforce(await screening.ask_rules_until_current(self._key, self._is_made))
            if self._stands() or self._request.call in self._frame.claims.calls:
                return

    async def _is_new(self) -> bool:
        """Return whether the effect has still to be made. Raises NotScheduled if it is a changed call."""
        if not self._stands() and (same := await check_for_changed_call(self._run, self._frame, self._entry)):
            await self._take(same.key, is_same=True)
            if (returned := effect_of(same).returned) and not has_returned(same):
                outcome = with_remark(ToolResult.model_validate_json(returned), None)
                self._run.note(with_fields(self._known or same, outcome=outcome))
        return not self._is_made()

    def _stands(self) -> bool:
        """Return whether the effect has happened, may have, or is under way."""
        return self._known is not None and may_stand(self._ledger, self._known)

    def _is_made(self) -> bool:
        return has_returned(self._known) and self._stands()

    def _made_by_edit(self) -> str | None:
        """Return the key of another call that is the same effect as this one, since an approver has edited either."""
        if (edit := self._screening.edit) is None:
            made_as = self._edited_into(self._screened.key)
        else:
            equal = (one for one in self._ledger.equal_effects(edit.edited_key) if may_stand(self._ledger, one))
            made_as = self._edited_into(edit.edited_key) or next((one.key for one in equal), None)
        return made_as if made_as != self._key and not self._stands() else None

    def _edited_into(self, key: str) -> str | None:
        """Return the key of a call that an approver has edited into the one with this key, if that may stand."""
        ledger = self._ledger
        entries = (ledger.entries.get(edit.asked_key) for edit in ledger.edits.values() if edit.edited_key == key)
        return next((entry.key for entry in entries if entry and may_stand(ledger, entry)), None)

    def _enforce(self, refusal: Refusal | None) -> None:
        """Raise Refused if a rule has refused the call, unless it repeats one that has happened or may have.

        The caller must then get the outcome of that earlier call, and not a refusal.
        """
        if refusal is None or self._is_made():
            return
        effect, tool = effect_at(self._ledger, self._key), self._tool
        if may_be_applied(effect):
            # With `key=`, its arguments may not be those that the rules allowed, and it would be sent again with them.
            if tool.identified_by and tool.idempotent is not False and "doubtful" in effect.marks:
                doubt = may_have_happened(f"the tool {tool.name}", key_to_send(self._ledger, self._key))
                why = f"it is not sent again, since the rule {refusal.rule} refuses these arguments"
                raise failed("unknown_outcome", f"{doubt} ({why})")
            return
        refused = Refused(refusal, self._screened.hook_notes)
        with contextlib.suppress(NotScheduled):  # If another call takes its place, a later try must not make both.
            fail_as_before(self._run, self._entry)
            entry = owned_as(self._known or self._entry, self._entry)
            self._run.note(with_fields(entry, outcome=Outcome(failure=refused.failure)))
        raise refused

    async def _result_from(self, effect: KeyedEffect) -> ToolResult:
        """Return the result of the effect with the same `key=` in another turn or sub-run."""
        same = f"the same {' and '.join(self._tool.identified_by or ()) or 'key'}"
        if effect.state != "applied":
            doubt = f"an earlier call with {same} may or may not have happened, so a person must check"
            raise failed("not_applied", f"not run: {doubt}")
        remark = REPEAT_REMARK.format(tool=self._tool.name, how=same)
        return await self._as_repeat(ToolResult(value=effect.result, remark=remark, untrusted=effect.untrusted))

    async def _as_repeat(self, earlier: ToolResult) -> ToolResult:
        """Record that the call gets an earlier one's result, and return that."""
        await record_call(self._run, self._frame, self._request.use, result=earlier.value, untrusted=earlier.untrusted)
        return earlier

    def _remark(self, known: Entry) -> str:
        """Return what a model is told before the result of an effect that had been made."""
        name, edit, same = self._tool.name, self._screening.edit, " and ".join(self._tool.identified_by or ())
        remark = ""
        if effect_of(known).arguments_key not in ("", self._screened.arguments_key):
            remark = REPEAT_REMARK.format(tool=name, how=f"the same {same}, and with other arguments than these")
            if not same:
                remark = (
                    f"Not run again: {name} has run with these arguments after an approver's edit. Its result follows."
                )
            if "same" in effect_of(known).marks:
                remark = REPEAT_REMARK.format(tool=name, how="other arguments, which a person says mean the same")
        elif (known.frame, known.call) != (self._entry.frame, self._entry.call) and not self._is_silent:
            remark = REPEAT_REMARK.format(tool=name, how="these arguments")
        return " ".join(filter(None, (edit.remark if edit else "", remark)))

    async def _send(self) -> ToolResult:
        run, frame, screening = self._run, self._frame, self._screening
        await prepare_effect(run, frame, self._entry)
        work = work_for(run, self._request, screening.use, key_to_send(self._ledger, self._key))
        entry = summarised(with_fields(self._entry, arguments=screening.use.arguments))
        work = with_fields(work, arguments_key=self._screened.arguments_key, entry=entry)
        work = with_fields(work, edit=screening.edit, approval=screening.approval)
        try:
            return await run_tool(run, frame, self._request, work)
        except NotScheduled:
            raise
        except FailureError as error:
            takes_key = self._tool.idempotent is True
            raise FailureError(await _failure_of(run, frame, work, error.failure, takes_key)) from None


async def _failure_of(run: RunState, frame: Frame, work: ToolWork, failure: Failure, takes_key: bool = True) -> Failure:
    """Note how a side effect has failed, and return the failure for its caller."""
    failure = await note_failure_of_effect(run, frame, work.key, failure)
    if failure.kind != "unknown_outcome":
        return failure
    takes_key = takes_key or "read_key" in effect_at(run.ledger, work.key).marks
    doubt = may_have_happened(f"the tool {work.use.tool}", work.key if takes_key else None)
    return Failure(kind="unknown_outcome", message=f"{doubt} ({failure.message})")
