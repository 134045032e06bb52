"""Plays the world around one try at a case: the model is real, and no side effect happens."""

import asyncio
import contextlib
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from typing import Any

from pydantic_core import to_json

from goalward.authoring.definition.agent_definition import AgentDefinition, declared_agents
from goalward.authoring.serialization.message_types import message_type
from goalward.authoring.serialization.validation import Invalid, validate
from goalward.client.client import Client
from goalward.client.run import Run
from goalward.core.errors import AnswerRefused, RunIsOver
from goalward.core.secrets import scrub
from goalward.core.text.display import preview
from goalward.evals.case import Case, RecordedResult, has_arguments, inputs_by_class
from goalward.evals.eval_folder import EvalFolder
from goalward.hosting.worker import Asker, AskForReal, Prompt, StandIn
from goalward.protocol.calls import TIME_OUT_SIGNAL, Verdict
from goalward.protocol.events import Answered
from goalward.protocol.failure import Failure
from goalward.protocol.manifest import Manifest
from goalward.protocol.record import pack
from goalward.protocol.status import Request
from goalward.protocol.stored_results import READER_SOURCE
from goalward.protocol.tool_work import ToolResult, ToolWork
from goalward.protocol.work import ActionResult, ActionWork, ModelResult, ModelWork, UndoWork
from goalward.replay.copied_facts import PrivateFacts

BUDGET_IS_SPENT = "the evaluation's budget is spent"


class CasePlayer:
    """`activities/playback_interface.py` says what the worker asks of it."""

    def __init__(
        self,
        id: str,
        case: Case,
        agent: AgentDefinition,
        client: Client,
        folder: EvalFolder,
        allow_io: Collection[str],
        has_own_deps: bool,
    ) -> None:
        self.id, self.case, self.agent, self.has_own_deps = id, case, agent, has_own_deps
        self.once_values: Mapping[str, Any] = {}
        self.approvals: dict[tuple[str, str], Answered] = {}
        self.memory = PrivateFacts(client.connection.store, id, id if case.messages else None).memory
        self.problem: asyncio.Future[str] = (loop := asyncio.get_running_loop()).create_future()
        """Why the case cannot be run."""
        self.unanswered: dict[tuple[str, str], str] = {}
        """Why requests have got no reply, by their run and `ref`."""
        self.is_over = False
        self._client, self._folder, self._allow_io, self._loop = client, folder, allow_io, loop
        self._taken = Counter[int]()

    def working(self, is_waiting: Callable[[], bool]) -> AbstractContextManager[None]:
        return contextlib.nullcontext()

    def note_start(self, asker: Asker, manifest: Manifest) -> None:
        pass

    def note_paid(self, usd: float) -> None:
        self._folder.note_paid(usd)

    def may_do_io(self, action: str) -> bool:
        return action in self._allow_io

    def note_io(self, action: str, what: str) -> None:
        self.give_up(f'{action} does I/O of its own ({what}). Give it in "results", or add --allow-io {action}')

    def give_up(self, why: str, may_pass: bool = False) -> None:
        """End this try as an error. It is on disk first, so that a crash cannot turn its failed run into a score.

        With `may_pass`, an evaluation that goes on makes the try again.
        """

        def announce() -> None:
            if not self.problem.done():
                self.problem.set_result(scrub(why))

        self._folder.note_given_up(self.id, None if may_pass else scrub(why))
        self._loop.call_soon_threadsafe(announce)

    async def reply(self, asker: Asker, work: ModelWork, prompt: Prompt, ask: AskForReal) -> ModelResult | Failure:
        budget = self._folder.budget
        reply = await (budget.ask(ask) if budget else ask(math.inf, False))
        if not isinstance(reply, Failure):
            self.unanswered.pop((asker.run, work.ref), None)
        elif reply.kind in ("model", "timeout"):
            self.unanswered[asker.run, work.ref] = reply.message
        elif reply.kind == "budget" and "no known price" in reply.message:
            return await self._lack(reply.message, may_pass=True)
        elif reply.kind == "budget" and budget and (work.allowance_usd is None or work.allowance_usd > budget.left):
            return await self._lack(BUDGET_IS_SPENT, may_pass=True)
        return reply

    async def tool_result(
        self, asker: Asker, work: ToolWork, misfit: str | None, spend: Callable[[float, str], object]
    ) -> ToolResult | Failure | None:
        case, name, values = self.case, work.use.tool, self._client.connection.values
        if misfit or work.source == READER_SOURCE:
            return Failure(kind="invalid", message=misfit) if misfit else None
        arguments = await values.get(work.use.arguments)
        if found := self._take_recorded(name, arguments):
            return Failure(kind="not_applied", message=found.error) if found.error else ToolResult(value=found.result)
        if name in case.results:
            return ToolResult(value=case.results[name])
        if not work.side_effect:
            return await self._lack(BUDGET_IS_SPENT, may_pass=True) if self._folder.is_spent else None
        if any(one.name == name and has_arguments(arguments, one.arguments) for one in case.never):
            return Failure(kind="not_applied", message="this call was denied")
        return await self._lack(f"{name} has a side effect, and was called with {preview(arguments)}. {_give(name)}")

    async def stand_in(self, asker: Asker, work: ActionWork | UndoWork) -> StandIn | Failure | None:
        result = ActionResult()
        if isinstance(work, ActionWork) and (outputs := await self._given_outputs(work)):
            try:
                result = self._output(asker, work, outputs[0])
            except Invalid as error:
                return await self._lack(str(error))
        elif isinstance(work, ActionWork):
            lack = f"{work.action} has a side effect. {_give(work.action)}"
            return await self._lack(lack) if work.side_effect else None

        async def outcome() -> ActionResult:
            return result

        return StandIn((), outcome)

    async def settle(self, run: Run, request: Request) -> None:
        """Give a request the case's answer."""
        name, answers = request.name, self.case.answers
        try:
            if name not in answers and request.message and request.deadline:
                handle = self._client.connection.temporal.get_workflow_handle(run.id)
                await handle.signal(TIME_OUT_SIGNAL, pack(Verdict(request=request.id)))
            elif name not in answers:
                self.give_up(f'{name} waits: {preview(request.text)} Give "answers": {{"{name}": ...}}')
            elif request.message:
                await run.send(answers[name], type=request.message, id=request.id)
            elif answers[name] is False:
                await run.deny(request.id, by="the case")
            elif request.kind == "approval":
                await run.approve(request.id, by="the case", edit=None if answers[name] is True else answers[name])
            else:
                await run.answer(answers[name], request.id, by="the case")
        except (AnswerRefused, RunIsOver) as error:
            trace = await run.trace()
            if trace.is_open and any(one.request == request and not one.answer for one in trace.requests):
                self.give_up(f"its answer to {name} was refused: {error}")

    def _take_recorded(self, name: str, arguments: Any) -> RecordedResult | None:
        """Return the next of the results for these very arguments. The last one serves all further calls."""
        equal = [n for n, one in enumerate(self.case.recorded) if (one.name, one.arguments or {}) == (name, arguments)]
        if not equal:
            return None
        self._taken[equal[0]] += 1
        return self.case.recorded[equal[min(self._taken[equal[0]], len(equal)) - 1]]

    async def _given_outputs(self, work: ActionWork) -> list[Any]:
        """Return the output that the case has for an action, in a list since it may be None. It is empty for none."""
        if any(one.name == work.action for one in self.case.recorded):
            messages = await self._client.connection.values.get_messages(work.messages)
            if found := self._take_recorded(work.action, inputs_by_class(messages)):
                return [found.result]
        return [self.case.results[work.action]] if work.action in self.case.results else []

    def _output(self, asker: Asker, work: ActionWork, data: Any) -> ActionResult:
        """Return the case's result as the first of the action's classes that it fits, or raise Invalid."""
        agent = self.agent if asker.agent == self.agent.name else declared_agents.find(asker.agent) or self.agent
        subject = f"the result for {work.action}"
        if data is None and None in work.outputs:
            return ActionResult()
        problem = Invalid(f"{subject} must be null, and not {to_json(data).decode():.80}")
        for name in filter(None, work.outputs):
            try:
                kind = message_type(agent.blueprint().classes[name])
                return ActionResult(output=kind.encode(validate(kind.adapter, data, subject), work.step))
            except Invalid as error:
                problem = error
        raise problem

    async def _lack(self, why: str, may_pass: bool = False) -> Failure:
        """Give up, and hold the work until the run is gone, so that it pays for nothing more."""
        self.give_up(why, may_pass)
        while not self.is_over:
            await asyncio.sleep(0.05)
        return Failure(kind="cancelled", message=why)


def _give(name: str) -> str:
    return f'Give "results": {{"{name}": ...}}'
