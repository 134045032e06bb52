"""What a run tells the world: events, its status, and what Temporal UI shows."""

import asyncio
import contextlib
import shlex
from collections.abc import Callable
from typing import Any

from temporalio import workflow
from temporalio.common import SearchAttributeKey
from temporalio.exceptions import FailureError as TemporalFailure

from goalward.derived.standing_steps import undone_keys
from goalward.records import events
from goalward.records.base import pack
from goalward.records.calls import SUB_RUN_SIGNAL
from goalward.records.resume_state import ResumeState as Carry
from goalward.records.status import EVENT_MEMO, SEARCH_ATTRIBUTES, STATUS_MEMO, Counts, Request, Status, SubRunStatus
from goalward.records.steps import UndoRecord
from goalward.text.display import one_line, plain_markdown

from .budget import Budget

LISTENER = "goalward.listener"
"""The name under which a worker hands the workflow a function that takes an event and its execution's id."""


class Reporter:
    def __init__(self, carry: Carry, budget: Budget) -> None:
        info = workflow.info()
        self.run = info.workflow_id
        self.status = Status(
            agent=info.workflow_type, counts=carry.counts, undone=carry.undone, unsettled=carry.unsettled
        )
        self.searchable = False
        self.budget = budget
        self._parent = info.parent if carry.depth else None
        self._listener: Callable[[events.Event, str], None] | None = workflow.extern_functions().get(LISTENER)
        self._indexed: tuple[str | None, ...] = ()
        self._told_parent = "running"
        self._signal: asyncio.Task[None] | None = None
        self._plan: events.BasePlan | None = None
        self._step = 0
        self._shown = ""

    def stamp(self) -> dict[str, Any]:
        return {"run": self.run, "at": workflow.now()}

    def emit(self, event: events.Event | None) -> None:
        """Announce an event that history already implies."""
        if event is None:
            return
        self._tally(event)
        if self._listener and not workflow.unsafe.is_replaying_history_events():
            self._listener(event, workflow.info().run_id)
        if isinstance(event, events.BasePlan | events.ActionStarted):
            self._show()
        elif isinstance(event, events.ModelCalled | events.SubRunEnded):
            self._show_spend()

    def note(self, event: events.Event) -> None:
        """Announce an event that no activity stands for. A memo update puts it into history."""
        workflow.upsert_memo({EVENT_MEMO: pack(event)})
        self.emit(event)

    def change(self, **changes: Any) -> None:
        self.status = self.status.model_copy(update=changes)

    def learn_undone(self, record: UndoRecord) -> None:
        others = tuple(known for known in self.status.undone if known.key != record.key)
        if record.key not in undone_keys(self.status.undone):
            self.change(undone=(*others, record))

    def publish(self, **changes: Any) -> None:
        self.change(spend=self.budget.spend, **changes)
        status = self.status
        workflow.upsert_memo({STATUS_MEMO: pack(status)})
        self._show()
        indexed = (status.agent, status.goal, status.state)
        if self.searchable and indexed != self._indexed:
            self._indexed = indexed
            pairs = zip(SEARCH_ATTRIBUTES, indexed, strict=True)
            workflow.upsert_search_attributes(
                [SearchAttributeKey.for_keyword(name).value_set(value[:255]) for name, value in pairs if value]
            )
        if self._parent and status.state != self._told_parent:
            self._told_parent = status.state
            self._signal = asyncio.create_task(self._tell(self._parent.workflow_id, status, after=self._signal))

    def remember_plan(self, plan: events.BasePlan) -> None:
        self._plan = plan

    def why_replanned(self, step: int) -> str | None:
        """If this step is the first of a new plan."""
        plan = self._plan
        if not isinstance(plan, events.Replanned) or plan.step != step:
            return None
        return f"Replanned: {plan.reason.partition(': ')[0]}"

    async def flush(self) -> None:
        if self._signal:
            await self._signal

    async def _tell(self, parent: str, status: Status, after: "asyncio.Task[None] | None") -> None:
        if after:
            await after  # Signals that are sent together can overtake each other.
        report = pack(SubRunStatus(run=self.run, status=status))
        with contextlib.suppress(TemporalFailure):  # The parent was terminated.
            await workflow.get_external_workflow_handle(parent).signal(SUB_RUN_SIGNAL, report)

    def _tally(self, event: events.Event) -> None:
        if isinstance(event, events.ModelCalled | events.SubRunEnded):
            self.budget.spend += event.spend
        if isinstance(event, events.CallEvent) and not event.interrupted:
            counts, is_model = self.status.counts, isinstance(event, events.ModelCalled)
            self.change(
                counts=Counts(model_calls=counts.model_calls + is_model, tool_calls=counts.tool_calls + (not is_model))
            )
        elif isinstance(event, events.BasePlan):
            self._plan = event
        elif isinstance(event, events.ActionStarted):
            self._step = event.step

    def _show(self) -> None:
        status, plan = self.status, self._plan
        facts = [("State", status.state), ("Goal", status.goal), ("Reason", status.reason)]
        if plan:
            position = max(0, self._step - plan.step)
            route = " → ".join(plan.actions[max(0, position - 10) : position + 20])
            facts.append(("Plan", f"{route} (cost {plan.cost:g})"))
        if isinstance(plan, events.Replanned):
            facts.append(("Replanned because", plan.reason))
        lines = [f"**{label}:** {plain_markdown(one_line(text, 1500))}" for label, text in facts if text]
        self._shown = "\n\n".join([*map(self._how_to_answer, status.waiting), "  \n".join(lines)])
        self._show_spend()

    def _show_spend(self) -> None:
        workflow.set_current_details(f"{self._shown}  \n**Spend:** {plain_markdown(str(self.budget.spend.usage))}")

    def _how_to_answer(self, request: Request) -> str:
        asks = request.kind == "question"
        fields = f'"request": "{request.id}"' + (', "value": …' if asks else "")
        lines = [  # The UI cuts off a long line.
            f"temporal workflow update execute --name {'answer' if asks else 'approve'}",
            f"--workflow-id {shlex.quote(one_line(self.run, 1000))}",
            f"--input '{{{fields}}}'",
        ]
        heading = f"**Waiting for an {'answer' if asks else 'approval'}:** {plain_markdown(request.text)}"
        return f"{heading}\n\n    " + " \\\n      ".join(lines)
