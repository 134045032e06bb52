"""The calls that one action body makes, kept so that a body that runs again does not pay again."""

import asyncio

from temporalio import workflow

from goalward.derived.activity_events import prompt_of
from goalward.records.base import digest
from goalward.records.calls import AskModel, Call, CallName, CallResult, CallTool, RunAgent, ToolPolicy
from goalward.records.failure import ENDS_RUN, Failure, FailureError, failed
from goalward.records.work import ActionWork, BodyWork, ToolUse

from .lifecycle import history_is_full
from .limits import MAX_CALLS_PER_STEP, MAX_MESSAGE_BYTES
from .model_calls import Conversation
from .scope import Scope
from .state import RunState
from .sub_runs import run_agent
from .tool_calls import Toolbox
from .tool_loop import ToolLoop


class Journal:
    def __init__(self, run: RunState, scope: Scope, work: BodyWork, label: str) -> None:
        self.scope = Scope(scope)
        self.body = ""
        """The id of the activity that may call."""
        self.ending: Failure | None = None
        """Set when a call has ended the whole run, whatever the body does about it."""
        self._run = run
        self._work = work
        self._label = label
        self._toolbox = Toolbox(run, self.scope, work, self._end_run)
        self._calls: dict[str, asyncio.Task[CallResult]] = {}
        self._made = 0
        self._attempt = ("", 0)
        self._failed_tools: dict[str, int] = {}
        """Each with the number of the last call that was made before it failed."""
        self._effects: set[int] = set()
        """The numbers of the calls that had, or may yet have, a side effect."""

    def look_up(self, name: CallName) -> CallResult | None:
        task = self._calls.get(name.key)
        may_try_again = name.failures and name.key in self._failed_tools
        return task.result() if task and task.done() and not may_try_again else None

    async def answer(self, call: Call) -> CallResult:
        if call.failures and self._attempt != (call.body, call.failures):
            self._attempt = (call.body, call.failures)
            self._forget_failed_tools()
        task = self._calls.get(call.key)
        if task is None:
            self._made += 1
            task = self._calls[call.key] = asyncio.create_task(self._make(call, self._made))
        await workflow.wait_condition(lambda: task.done() or self._run.desk.waiting)
        if not task.done():
            return CallResult(suspended=True)  # The call goes on, and the body gives its slot back.
        return task.result()

    async def close(self) -> None:
        """Stop the calls that the body left behind, and wait until they have unwound."""
        self.scope.stop(Failure(kind="cancelled", message="its action has ended"))
        await Scope().until(lambda: all(task.done() for task in self._calls.values()))

    def _forget_failed_tools(self) -> None:
        """A retried action may try them again, but not one after which it has had an effect by another way."""
        for key, made in list(self._failed_tools.items()):
            if max(self._effects, default=0) <= made:
                del self._failed_tools[key], self._calls[key]

    async def _make(self, call: Call, number: int) -> CallResult:
        request = call.request
        if isinstance(request, RunAgent) or any(tool.side_effect for tool in _tools_of(request)):
            self._effects.add(number)
        try:
            if number > MAX_CALLS_PER_STEP:
                raise failed("limit", f"an action may make {MAX_CALLS_PER_STEP:,} calls; split it into several")
            # An undo may use the rest.
            if isinstance(self._work, ActionWork) and (full := history_is_full(self._run.updates)):
                raise FailureError(full)
            result = await self._dispatch(call, f"{self._label}.{number}")
        except FailureError as error:
            result = CallResult(failure=error.failure)
        except Exception as error:  # Anything else would fail the workflow task, again and again.
            result = CallResult(failure=Failure(kind="error", message=f"Goalward could not make the call: {error!r}"))
        if result.failure and result.failure.kind in ENDS_RUN:
            self._end_run(result.failure)
        if result.failure and isinstance(request, CallTool):
            self._effects.discard(number)
            self._failed_tools[call.key] = self._made
        return result

    def _end_run(self, failure: Failure) -> None:
        self.scope.stop(failure)
        # Of all endings, an unknown outcome is the one that a person must hear of.
        if self.ending is None or failure.kind == "unknown_outcome":
            self.ending = failure

    async def _dispatch(self, call: Call, ref: str) -> CallResult:
        run, request, step = self._run, call.request, self._work.step
        if isinstance(request, AskModel):
            conversation = Conversation(
                run,
                self.scope,
                step,
                ref,
                offer=run.transcripts.add(request.offer),
                models=request.models,
                timeout=self._work.timeout,
                prompt=prompt_of(request),
                peers=call.peers,
            )
            return await ToolLoop(conversation, self._toolbox, request).run()
        if isinstance(request, CallTool):
            use = ToolUse(step=step, ref=ref, id=ref, tool=request.tool.name, arguments=request.arguments)
            # `max_result_bytes` protects a model's context, and no model reads this result.
            return CallResult(value=(await self._toolbox.use(request.tool, use, MAX_MESSAGE_BYTES)).value)
        root = digest(self._work.key, call.key)
        return CallResult(value=await run_agent(run, self.scope, step, root, request, call.peers))


def _tools_of(request: AskModel | CallTool) -> tuple[ToolPolicy, ...]:
    return request.tools if isinstance(request, AskModel) else (request.tool,)
