"""Before a guarded tool runs: its hooks and then its rules are asked, and then a person if need be."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from goalward.core.copying import with_fields
from goalward.core.text.display import outline
from goalward.protocol import keys
from goalward.protocol.edits import REPLACES, Edit
from goalward.protocol.events import Answered, Subject
from goalward.protocol.failure import Failure, failed
from goalward.protocol.finished_calls import Refusal
from goalward.protocol.hook_records import HookNotes, changed_value, has_method, stopped_before_call
from goalward.protocol.manifest import Message
from goalward.protocol.previews import outline_of
from goalward.protocol.status import Request
from goalward.protocol.tool_work import ScreenResult, ScreenWork, ToolUse
from goalward.protocol.untrusted import asking, why_refused

from ..capacity import NotScheduled
from ..state.frame import Frame
from ..state.run_state import RunState
from .call_activity import perform_for_frame
from .tool_request import ToolRequest


class Refused(NotScheduled):
    """One of the tool's rules, a hook or `on_untrusted` does not let it run."""

    def __init__(self, refusal: Refusal, hook_notes: HookNotes = ()) -> None:
        super().__init__(Failure(kind="not_applied", message=refusal.message, hook_notes=hook_notes))
        self.refusal = refusal


class NowNeedsApproval(Exception):
    """Other calls have ended since the call was found to need no approval. It must be screened anew."""


@dataclass
class Screening:
    """The checks of one call, and what they have found so far."""

    run: RunState
    frame: Frame
    request: ToolRequest
    screened: ScreenResult
    use: ToolUse
    """The call, with an approver's edit once there is one."""
    checked_at: int | None
    """The position in the ledger up to which its rules have seen the run's calls, if their verdict still counts."""
    edit: Edit | None = None
    approval: Answered | None = None
    """For the tool's `ctx.approval`."""
    _rechecks: int = 0

    @classmethod
    async def begin(cls, run: RunState, frame: Frame, request: ToolRequest) -> "Screening":
        """Validate the arguments, and ask the rules and the approval predicate. Raises FailureError for a misfit."""
        position = run.ledger.position
        request, screened = await _first_screening(run, frame, request)
        run.tool_names.claim(run.key_within(frame, screened.key), request.tool, screened.other_tools)
        is_refused = request.is_risky and not screened.is_safe and run.manifest.options.on_untrusted == "refuse"
        if is_refused and not screened.refusal:
            screened = with_fields(screened, refusal=Refusal(rule="on_untrusted", text=why_refused(request.untrusted)))
        return cls(run, frame, request, screened, request.use, None if screened.refusal else position)

    @property
    def needs_approval(self) -> bool:
        return _needs_approval(self.request, self.screened)

    @property
    def _on_denial(self) -> Literal["tell_model"] | None:
        """The tool's own choice. Where only untrusted text calls for the approval, a model that has asked is told."""
        is_from_model = bool(self.request.place) or self.frame.serves_model
        return "tell_model" if is_from_model and not self.screened.needs_approval else self.request.tool.on_denial

    @property
    def request_id(self) -> str:
        """The id of the approval that equal calls share."""
        return keys.tool_request_id(self.run.key_within(self.frame, self.screened.arguments_key))

    def check_not_denied(self) -> None:
        """Raise FailureError if an equal call was denied, so that nobody is asked for it again."""
        denial = self.run.ledger.denials.get(self.request_id)
        if denial and self.needs_approval and self._on_denial:
            raise not_run(denial)

    async def await_approval(self, id: str, key: str) -> None:
        """Return once a person has approved the call with this key, and take over any edit. Raises FailureError."""
        run, frame, tool, screened = self.run, self.frame, self.request.tool, self.screened
        tries, self.checked_at = itertools.count(1), None  # The wait may take days.

        async def read_edit(changes: dict[str, Any]) -> Edit:
            edited = await _screen(run, frame, self.request, self.request.use, f"edit{next(tries)}", changes)
            if tool.identified_by and edited.key != screened.key:
                names = " and ".join(tool.identified_by)
                raise failed("invalid", f"{names} cannot be edited, since that would be another call; deny this one")
            if refusal := edited.refusal:
                raise failed("invalid", f"the rule {refusal.rule} refuses that edit: {refusal.text}")
            how = "replaced the arguments with" if changes.get(REPLACES) else "changed these arguments"
            remark = f"The approver {how}: {outline({k: v for k, v in changes.items() if k != REPLACES}, 1000)}."
            return Edit(request=id, arguments=edited.arguments, asked_key=key, edited_key=edited.key, remark=remark)

        request = Request(
            id=id,
            kind="approval",
            **frame.where,
            name=tool.name,
            text=asking(f"Call {tool.name} with {outline_of(screened.arguments)}?", self.request.untrusted),
            tool_call=self.use.ref,
            on_denial=self._on_denial,
            untrusted=self.request.untrusted,
        )
        arguments = Message(type=tool.name, data=screened.arguments)
        subject = Subject(
            values=(arguments,),
            description=screened.description,
            parameters=screened.parameters,
            fixed=tool.identified_by or None,
            why="approval" if screened.needs_approval else "untrusted",
        )
        with run.holding(frame):
            await run.requests.await_approval(frame.scope, request, subject, tool.approval_timeout, read_edit)
        if id not in run.ledger.approved:
            raise not_run(run.ledger.denials[id])
        approval = run.ledger.approved[id]
        if approval and approval.edit and id not in run.ledger.edits:  # An earlier execution had the answer.
            run.note(await read_edit(approval.edit))

    def take_approval(self, id: str) -> None:
        """Note the approval with this id, if there is one, and make the call what that has changed it to."""
        self.approval = self.run.ledger.approved.get(id) if self.request.tool.takes_context else None
        if edit := self.run.ledger.edits.get(id):
            self.edit, self.checked_at = edit, None
            self.use = with_fields(self.use, arguments=edit.arguments)

    async def ask_rules_until_current(self, key: str, is_made: Callable[[], bool]) -> Refusal | None:
        """Return the rules' verdict, given every call that they look at. None if the call `is_made` already.

        Two refunds that are asked for at once would otherwise both pass a rule that allows one. The caller must start
        the call with no wait in between, or the verdict could be out of date. Raises NowNeedsApproval.
        """
        running, ledger, read = self.run.running, self.run.ledger, self.screened.tools_read or ()
        is_let_off = (self.request.is_risky or self.request.tool.approval) and not (self.needs_approval or self.edit)

        def is_quiet() -> bool:
            awaited = set(read) - self.frame.enclosing_tools  # Those cannot end before this call has.
            return not (key in running.keys or running.has_any_of(awaited) or (read and running.is_rechecking))

        def is_current() -> bool:
            at = self.checked_at
            return at is not None and all(ledger.last_success.get(tool, 0) <= at for tool in read)

        while True:
            await self.frame.scope.until(is_quiet)
            if not (self.request.tool.rules or is_let_off) or is_made() or is_current():
                return None
            self.checked_at, holds_others, self._rechecks = ledger.position, bool(read), self._rechecks + 1
            running.is_rechecking |= holds_others
            try:
                screened = await _screen(self.run, self.frame, self.request, self.use, f"recheck{self._rechecks}")
            finally:
                running.is_rechecking &= not holds_others
            read = screened.tools_read or ()
            if screened.refusal:
                if key not in running.keys:
                    return None if is_made() else screened.refusal
                self.checked_at = None  # If the equal call fails, this one must not run.
            elif is_let_off and _needs_approval(self.request, screened) and not is_made():
                raise NowNeedsApproval


def not_run(denial: Answered) -> NotScheduled:
    """Return the error for the caller of what a person has denied."""
    why = "nobody approved this call in time" if denial.verdict == "timed out" else "this call was denied"
    message = f"not run: {why}" + (f". The note says: {denial.note}" if denial.note else "")
    return NotScheduled(Failure(kind="not_applied", message=message))


def _needs_approval(request: ToolRequest, screened: ScreenResult) -> bool:
    return screened.needs_approval or (request.is_risky and not screened.is_safe)


async def _first_screening(run: RunState, frame: Frame, request: ToolRequest) -> tuple[ToolRequest, ScreenResult]:
    """Screen a call, and return it with the arguments that its hooks leave.

    Equal side effects get those that the first of them got. A hook that adds the time would else make each a new one.
    """
    use, key = request.use, None
    if request.tool.side_effect and has_method(run.hooks, "before_tool"):
        key = keys.reuse_key(frame.id, "hooked", keys.plain_tool_key(frame.key, use.tool, use.arguments))
        # One at a time. Of two results that arrive together, history may have the other one first.
        await frame.scope.until(lambda: key not in run.running.keys)
    with run.running.having(key) if key else contextlib.nullcontext():
        screened = await _screen(run, frame, request, use, "check", reuse_key=key)
    notes, first = screened.hook_notes, run.ledger.entries.get(key or "")
    use = with_fields(use, arguments=changed_value(notes, "before_tool", use.arguments))
    if first and first.outcome and first.outcome.value != use.arguments:
        use = with_fields(use, arguments=first.outcome.value)
        again = await _screen(run, frame, request, use, "first")
        screened = (
            with_fields(again, refusal=screened.refusal, hook_notes=notes) if stopped_before_call(notes) else again
        )
    return dataclasses.replace(request, use=use, screened=notes), screened


async def _screen(
    run: RunState,
    frame: Frame,
    request: ToolRequest,
    use: ToolUse,
    purpose: str,
    edit: dict[str, Any] | None = None,
    reuse_key: str | None = None,
) -> ScreenResult:
    """Run the activity that validates the arguments and asks the tool's rules and approval predicate."""
    tool, is_keyed = request.tool, request.tool.identified_by is not None and not frame.is_undo
    work = ScreenWork(
        use=use,
        source=tool.source,
        identity=tool.identity,
        key_seed=keys.effect_seed(run.resumed.root, frame.key, frame.is_undo),
        namesakes=run.tool_names.note(tool),
        edit=edit,
        top_run=(*run.resumed.ancestors, run.reporter.run)[0] if is_keyed and purpose in ("check", "first") else None,
        untrusted=request.untrusted,
        hooks_may="change" if purpose == "check" else "block" if edit else None,
        reuse_key=reuse_key,
    )
    activity_id = f"{use.ref}-{purpose}-{tool.name}"
    return await perform_for_frame(
        run, frame, work, ScreenResult, name="check arguments", activity_id=activity_id, summary=tool.name
    )
