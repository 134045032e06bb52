"""Carries out a step with `each=`: its action once for each item of a list."""

import asyncio
from collections.abc import Callable

from goalward.core.copying import with_fields
from goalward.core.limits import MAX_ITEMS_AT_ONCE, MAX_ITEMS_TO_UNDO, MAX_MESSAGE_BYTES, MIB
from goalward.core.text.display import count, one_line
from goalward.ledger.effects import effect_at
from goalward.ledger.facts import FrameBegan, FrameEnded, ListEnded
from goalward.planning import Slot
from goalward.protocol.checkpoint import OpenStep
from goalward.protocol.events import ItemsCounted
from goalward.protocol.failure import NOT_NEEDED, Failure, FailureError, failed, may_have_happened
from goalward.protocol.keys import before_declines, item_key
from goalward.protocol.manifest import Message
from goalward.protocol.steps import ItemRecord
from goalward.protocol.work import ActionResult, Item, JoinWork, SplitResult, SplitWork

from ..capacity import NotScheduled, weight
from ..scope import Scope
from ..state.run_state import RunState
from ..state.slots import Slots
from ..state.step_state import StepState
from .escalation import FindRoute
from .failure_policy import record_failure, supervise
from .step_runner import StepOutcome, StepRunner, outcome_of
from .stopping import stop_steps

_MOST_WAITING = 200
"""How many items may be under way when some of them wait, and so leave their slots to others."""


class ListRunner:
    """Runs each item with a `StepRunner`, and joins their results into the step's output.

    It holds one page of the list at a time, and can pause between any two items, or in their loops, for the run to
    continue as new.
    """

    def __init__(self, run: RunState, step: StepState, find_route: FindRoute) -> None:
        self._run, self._step, self._find_route = run, step, find_route
        self._action, self._policy = run.manifest.domain.action[step.action], run.manifest.policies[step.action]
        assert self._policy.each is not None
        self._each = self._policy.each
        self._slots = Slots(self._each.at_once)
        self._open: dict[int, StepState] = {}
        self._endings: list[Failure] = []
        """The failures of items that end the run or were stopped."""
        self._doubts: list[Failure] = []
        """The failures of items whose side effect may have happened."""
        ended = run.ledger.items_of(step.number)
        self._failed = [item for item in ended if item.error is not None]
        self._finished = len(ended)
        self._bytes = sum(item.output.size for item in ended if item.output)
        self._total = 0
        whole = Slot("list", (self._each.list,))
        self._list = max(n for n, message in enumerate(step.inputs) if run.manifest.domain.fits(message.type, whole))
        self._others: tuple[Message, ...] = ()
        self._begun = {item.item for item in ended}
        """The numbers of the items that began in an earlier execution."""
        self._is_resumed = any(one.step.number == step.number for one in run.resumed.open_steps)

    async def run(self, at: OpenStep) -> StepOutcome:
        """Return the step's outcome. Raises NotScheduled if it is stopped before its list is read."""
        details = self._run.reporter.details
        asyncio.create_task(self._lend_slot_while_waiting())  # noqa: RUF006
        try:
            outcome = await self._outcome(at)
        except FailureError:  # Not `finally`: see scope.py.
            details.count_items(self._step.number, None)
            raise
        details.count_items(self._step.number, None)
        return outcome

    async def _outcome(self, at: OpenStep) -> StepOutcome:
        run, step, record = self._run, self._step, at.step
        try:
            await self._do_items(at)
            record = with_fields(record, output=await self._join())
        except FailureError as error:
            if isinstance(error, NotScheduled) and not (self._is_resumed or self._total):
                raise
            return await self._after_failure(at, error.failure)
        run.note(FrameEnded(step.id, has_succeeded=True))
        run.unsettled.pop(step.action, None)
        step.in_doubt = False
        return StepOutcome(record)

    async def _lend_slot_while_waiting(self) -> None:
        """Leave the step's own slot to others whenever all its items wait. They may be waiting for those others."""
        step = self._step

        def all_wait() -> bool:
            return bool(self._open) and not self._slots.taken

        while not step.has_ended:
            waits = all_wait()
            (step.slots.release if waits else step.slots.take)(step.name)
            await Scope().until(lambda waits=waits: step.has_ended or all_wait() != waits)  # type: ignore[misc]

    async def _do_items(self, at: OpenStep) -> None:
        """Run the items from `at.next_item` on and wait for them, skipping those that an earlier try has done."""
        run, number = self._run, at.next_item
        if not self._is_resumed:
            run.note(FrameBegan(self._step.id, at.step))
        for (step, item_number, is_undo), frame in list(run.open_frames.items()):
            if step == self._step.number and item_number and not is_undo:
                self._begun.add(item_number)
                self._start(at, item_number, before_declines(frame.work.key), frame.work.messages)
        while number == at.next_item or number <= self._total:
            page = await self._page(number, at)
            if not page.items:
                break
            for item in page.items:
                # An effect must not happen again because another input changed, but any other result would be stale.
                others = () if self._action.side_effect else self._others
                key = item_key(self._step.key, item.identity, others, run.ledger.undone)
                if number not in self._begun:
                    await self._do_item(at, number, key, item)
                number += 1
        await self._wait_before(number, lambda: not self._open)
        self._check()

    async def _do_item(self, at: OpenStep, number: int, key: str, item: Item) -> None:
        """Start an item once there is room, unless an earlier try at the step has done it."""
        if (kept := self._run.ledger.items.get(key)) and kept.error is None:
            self._record_item(with_fields(kept, step=self._step.number, item=number))
        else:
            await self._until_room(number, item)
            self._start(at, number, key, (*self._others, item.message))

    async def _page(self, first_item: int, at: OpenStep) -> SplitResult:
        """Return the page of the list that begins with this item, counted from 1."""
        run, step = self._run, self._step
        work = SplitWork(
            timeout=step.timeout,
            step=step.number,
            action=step.action,
            key=step.key,
            messages=step.inputs,
            list=self._list,
            item_type=step.inputs[self._list].type.removeprefix("list[")[:-1],
            first_item=first_item,
            is_resumed=self._is_resumed,
        )
        summary = run.reporter.details.why_replanned(step.number) or self._policy.description
        page = await run.dispatcher.perform(
            step.scope, work, SplitResult, name="split list", activity_id=f"{step.name}-{first_item}", summary=summary
        )
        self._total, self._others = page.total, page.others
        if first_item == 1 and not at.has_counted_items:
            self._announce_list()
        self._show_count()
        return page

    def _announce_list(self) -> None:
        """Record how many items the list has. Raises FailureError if that would make too many to undo."""
        run, step, undone = self._run, self._step, self._run.ledger.undone
        taken = {record.number for record in run.log.steps if record.error is None}
        standing = [item for item in run.ledger.items.values() if item.error is None and item.key not in undone]
        kept = min(self._total, sum(item.action == step.action and item.step not in taken for item in standing))
        to_undo = self._total - kept + sum(item.input is not None for item in standing)
        if self._policy.undo and to_undo > MAX_ITEMS_TO_UNDO:
            limit = f"a run may have {MAX_ITEMS_TO_UNDO:,} items with an undo, and this list makes it {to_undo:,}"
            raise failed("limit", f"{limit}; share them out among sub-agents")
        counted = ItemsCounted(**run.reporter.stamp(), **step.where, action=step.action, total=self._total, kept=kept)
        run.reporter.record_event(counted)

    async def _until_room(self, number: int, item: Item) -> None:
        """Wait until the next item may start. Raises FailureError once the step has failed or been stopped."""
        run = self._run

        def is_paused() -> bool:
            return number > 1 and run.should_continue_as_new

        def has_room() -> bool:
            is_few = (
                len(self._open) < max(self._each.at_once, _MOST_WAITING) and len(run.open_steps) < MAX_ITEMS_AT_ONCE
            )
            return not is_paused() and (not self._open or (self._slots.is_free and is_few))

        # History grows only when a workflow task ends, so without this a whole page could start before it looks long.
        await run.capacity.pace(weight(item.message.data, *(message.data for message in self._others)))
        await self._wait_before(number, has_room)
        self._check()

    async def _wait_before(self, number: int, ready: Callable[[], bool]) -> None:
        """Wait until `ready`, or the step cannot succeed. Meanwhile a new execution may go on from this item."""
        self._step.resume_at = {"next_item": number, "has_counted_items": True}
        try:
            await self._step.scope.until(lambda: ready() or self._cannot_succeed())
        finally:
            self._step.resume_at = {}

    def _start(self, at: OpenStep, number: int, key: str, inputs: tuple[Message, ...]) -> None:
        run, step = self._run, self._step
        state = StepState(
            number=step.number,
            item=number,
            action=step.action,
            key=key,
            inputs=inputs,
            parent=step,
            resumed=run.open_frames.pop((step.number, number, False), None),
            timeout=step.timeout,
            outer_scope=Scope(run.scope),  # Not the step's, since stopping that must not cut a side effect short.
            slots=self._slots,
            clearance=step.clearance,
            approval_inputs=None if step.approval_inputs is None else (*step.approval_inputs, inputs[-1]),
            in_doubt="doubtful" in effect_at(run.ledger, key).marks,
        )

        async def carry_out() -> None:
            outcome = await outcome_of(run, state, StepRunner(run, state, self._find_route).run(at))
            del self._open[number]
            self._take_outcome(state, outcome)
            if self._cannot_succeed():
                step.resume_at = {}

        self._open[number] = state
        run.open(state)
        asyncio.create_task(carry_out())  # noqa: RUF006  (The SDK keeps every task of a workflow alive.)

    def _take_outcome(self, item: StepState, outcome: StepOutcome) -> None:
        record, ending = outcome.record, outcome.ending
        if outcome.is_denied:
            self._finished += 1
            return self._show_count()
        if ending or record is None:
            (self._doubts if record and item.in_doubt else self._endings).append(ending or NOT_NEEDED)
        if record is None or (ending and record.error is not None):
            return
        for_undo = {"input": item.inputs[-1], "sources": tuple(message.ref for message in item.inputs[:-1])}
        fields: dict[str, object] = {
            "output": record.output,
            "error": record.error and one_line(record.error, 300),
            "outage": record.outage,
        }
        fields |= for_undo if self._policy.undo and record.error is None else {}
        self._record_item(ItemRecord.model_validate({**item.where, "action": item.action, "key": item.key, **fields}))

    def _record_item(self, record: ItemRecord) -> None:
        self._run.note(record)
        self._finished += 1
        self._bytes += record.output.size if record.output else 0
        if record.error is not None:
            self._failed.append(record)
        self._show_count()

    def _show_count(self) -> None:
        failures = f", {len(self._failed):,} failed" if self._failed else ""
        text = f"{self._step.action}: {self._finished:,} of {self._total:,} finished{failures}"
        self._run.reporter.details.count_items(self._step.number, text)

    def _cannot_succeed(self) -> bool:
        is_too_much = len(self._failed) > self._each.tolerate or self._bytes > MAX_MESSAGE_BYTES
        return bool(self._doubts or self._endings or is_too_much)

    def _check(self) -> None:
        """Raise FailureError if the step cannot succeed any more."""
        self._step.scope.check()
        for ending in (*self._endings, *self._doubts):
            raise FailureError(ending)
        if self._bytes > MAX_MESSAGE_BYTES:
            raise failed(
                "limit", f"its results are over {MAX_MESSAGE_BYTES // MIB} MiB; return references, not contents"
            )
        if len(self._failed) > self._each.tolerate:
            last, allowed = self._failed[-1], f", and it tolerates {self._each.tolerate:,}" * bool(self._each.tolerate)
            some = f"{len(self._failed):,} of {count(self._total, 'item')} failed{allowed}"
            raise failed("error", f"{some}; item {last.item}: {last.error}")

    async def _join(self) -> Message | None:
        """Return the step's output: the items' results as one list, in their order."""
        run, step = self._run, self._step
        items = run.ledger.items_of(step.number)
        results = tuple(item.output.data for item in items if item.output)
        output = self._action.outputs[0]
        work = JoinWork(timeout=step.timeout, step=step.number, action=step.action, type=output, results=results)
        work = with_fields(
            work, untrusted=run.untrusted_in([*step.inputs, *filter(None, (one.output for one in items))])
        )
        # All its effects have happened, so the step is done even if the run has been stopped meanwhile.
        scope = Scope() if self._action.side_effect else step.scope
        joined = await run.dispatcher.perform(
            scope, work, ActionResult, name="join list", activity_id=f"{step.name}-join", summary=step.action
        )
        run.note(ListEnded(step.number, keeps_results=self._action.side_effect))
        return joined.output

    async def _after_failure(self, at: OpenStep, failure: Failure) -> StepOutcome:
        """Stop the items, and decide what the step's failure leads to."""
        run, step = self._run, self._step
        # After the list's own failure the items that are at work finish, so that a later try need not pay for them.
        is_own = not (step.scope.failure or self._endings or self._doubts)
        await stop_steps(run, list(self._open.values()), step.scope.failure or NOT_NEEDED, spare_all=is_own)
        await Scope().until(lambda: not self._open)
        outage = is_own and any(item.outage for item in self._failed)
        record = with_fields(at.step, error=failure.message, outage=outage)
        run.note(ListEnded(step.number, keeps_results=True))
        run.note(FrameEnded(step.id, has_succeeded=False))
        record_failure(run, step, failure)
        if ending := self._ending(failure):
            return StepOutcome(record, ending)
        try:
            forgiven = await supervise(run, step, failure, self._find_route)
        except FailureError as error:
            return StepOutcome(record, error.failure)
        return StepOutcome(with_fields(record, forgiven=forgiven))

    def _ending(self, failure: Failure) -> Failure | None:
        """Return the failure that ends the run whatever the supervision says, if there is one."""
        step = self._step
        if self._doubts:
            first, more = self._doubts[0], len(self._doubts) - 1
            step.in_doubt = True
            said = first.message + f"; so it is for {more:,} more" * bool(more)
            if failure in self._doubts or first.message.startswith(failure.message):
                return with_fields(first, message=said)
            return Failure(kind="unknown_outcome", message=f"{failure.message}; {said}")
        if step.in_doubt and not step.scope.failure:
            return Failure(
                kind="unknown_outcome", message=f"{may_have_happened(step.action, None)} ({failure.message})"
            )
        if ending := next((ending for ending in self._endings if ending != NOT_NEEDED), None):
            return ending
        if self._action.side_effect and not step.scope.failure and self._run.ledger.items_of(step.number):
            why = "no other route is tried, since it might repeat the items that are done"
            return Failure(kind="error", message=f"{step.action} failed: {failure.message}; {why}")
        return None
