"""The Markdown that Temporal UI shows as a run's current details. It costs no history: the UI asks for it by query."""

import itertools
import shlex

from temporalio import workflow

from goalward.core.copying import with_fields
from goalward.core.text.display import one_line, plain_markdown
from goalward.protocol import events
from goalward.protocol.request_wording import awaited, fields_to_fill
from goalward.protocol.status import Request, Status, SubRunRequest
from goalward.protocol.usage import Spend

_MOST_SUB_RUNS = 10


def in_brief(request: Request) -> Request:
    """Return as much of a request as a parent run's details show. Its history may get thousands of them."""
    fields = (request.answer_schema or {}).get("properties")
    schema = None if fields is None else {"properties": dict.fromkeys(fields)}
    return with_fields(request, text=one_line(request.text, 500), answer_schema=schema)


class Details:
    """Keeps the text of the run's current details: its state, plan and spend, and how to answer its requests."""

    def __init__(self, run: str) -> None:
        self.plan: events.BasePlan | None = None
        self.goal_description = ""
        self.in_sub_runs: dict[str, SubRunRequest] = {}
        """By sub-run, what it waits for."""
        self._run = run
        self._newest_step = 0
        self._text = ""
        self._spend = Spend()
        self._items: dict[int, str] = {}

    def follow(self, event: events.BasePlan | events.ActionStarted) -> None:
        """Note the plan, or how far into it the run has come."""
        if isinstance(event, events.BasePlan):
            self.plan = event
        else:
            self._newest_step = max(self._newest_step, event.step)

    def why_replanned(self, step: int) -> str | None:
        """Return a summary for the first step of a changed plan, and None for any other step."""
        if not isinstance(self.plan, events.Replanned) or self.plan.step != step:
            return None
        return f"Replanned: {self.plan.reason.partition(': ')[0]}"

    def show(self, status: Status, spend: Spend) -> None:
        """Rebuild the details from this status and the latest plan."""
        plan = self.plan
        goal = ": ".join(filter(None, (status.goal, self.goal_description)))
        facts = [("State", status.state), ("Delayed", status.delay), ("Goal", goal), ("Reason", status.reason)]
        if plan:
            position = max(0, self._newest_step - plan.step)
            route = " → ".join(plan.actions[max(0, position - 10) : position + 20])
            facts.append(("Plan", f"{route} (cost {plan.cost:g})"))
        if isinstance(plan, events.Replanned):
            facts.append(("Replanned because", plan.reason))
        lines = [f"**{label}:** {plain_markdown(one_line(text, 1500))}" for label, text in facts if text]
        requests = [self._how_to_answer(self._run, request) for request in status.waiting]
        nested = itertools.islice(self.in_sub_runs.values(), _MOST_SUB_RUNS)
        requests += [self._how_to_answer(asked.run, asked.request) for asked in nested]
        if status.more_waiting or len(self.in_sub_runs) > _MOST_SUB_RUNS:
            requests.append("More requests are open. `goalward runs --waiting` lists them all.")
        self._text = "\n\n".join([*requests, "  \n".join(lines)])
        self.show_spend(spend)

    def show_spend(self, spend: Spend) -> None:
        self._spend = spend
        items = "".join(f"  \n**Items of** {plain_markdown(text)}" for text in self._items.values())
        workflow.set_current_details(f"{self._text}{items}  \n**Spend:** {plain_markdown(str(spend.usage))}")

    def count_items(self, step: int, text: str | None) -> None:
        """Show how far a step has come with its list, or with None that it has ended."""
        self._items[step] = text or ""
        if text is None:
            del self._items[step]
        self.show_spend(self._spend)

    def _how_to_answer(self, run: str, request: Request) -> str:
        """Return a request's text, with the `temporal` command that answers it."""
        if request.kind == "message":
            command, value = (
                f"signal --name {shlex.quote(request.message or '')}",
                fields_to_fill(request.answer_schema),
            )
        else:
            asks = request.kind == "question"
            command = f"update execute --name {'answer' if asks else 'approve'}"
            value = f'{{"request": "{request.id}"' + (', "value": …}' if asks else "}")
        lines = [  # The UI cuts off a long line.
            f"temporal workflow {command}",
            f"--workflow-id {shlex.quote(one_line(run, 1000))}",
            f"--input {shlex.quote(value)}",
        ]
        who = "Waiting" if run == self._run else f"The sub-run {plain_markdown(run)} waits"
        heading = f"**{who} for {plain_markdown(awaited(request))}:** {plain_markdown(request.text)}"
        return f"{heading}\n\n    " + " \\\n      ".join(lines)
