"""In a replay, takes the results of models, tools and side effects from the recording."""

import contextlib
import functools
import math
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from goalward.activities.ask_model import call_model
from goalward.activities.attempt_rules import AttemptFailed, CodeNotOnWorker
from goalward.activities.attempts import Attempt
from goalward.activities.bridge.context_bridge import ContextBridge
from goalward.activities.playback_interface import Asker, FindPlayback, Playback, Prompt, StandIn
from goalward.activities.result_reader import within_limit
from goalward.activities.run_hooks import RunHooks
from goalward.activities.run_tool import find_tool, hooked_arguments, result_as_json
from goalward.activities.user_code.run_user_code import off_loop
from goalward.activities.worker_state import WorkerState
from goalward.core.copying import with_fields
from goalward.core.limits import INLINE_BYTES, INLINE_ITEM_BYTES, ROOMY_OUTPUT_TOKENS
from goalward.models.model import ModelResponse
from goalward.protocol.base_work import WorkResult
from goalward.protocol.calls import CallTool
from goalward.protocol.failure import Failure
from goalward.protocol.hook_records import changed_value
from goalward.protocol.stored_results import READER_SOURCE
from goalward.protocol.tool_work import ToolResult, ToolWork
from goalward.protocol.untrusted import joined
from goalward.protocol.usage import Spend
from goalward.protocol.work import ActionResult, ActionWork, ModelResult, ModelWork, StartResult, UndoWork

Handler = Callable[[WorkerState, Attempt, Any], Awaitable[WorkResult]]


async def replay_work(worker: WorkerState, attempt: Attempt, find: FindPlayback, handler: Handler) -> WorkResult:
    """Return the work's result. `handler` does it for real, where the playback lets it."""
    work, asker = attempt.work, Asker(attempt.info.workflow_id or "", attempt.agent)
    playback = attempt.playback = await find(asker.run)
    if playback is None:
        raise AttemptFailed("cancelled", "its replay is over")
    with playback.working(lambda: attempt.waits > 0):
        outcome: WorkResult | Failure | None = None
        if isinstance(work, ModelWork):
            return await _reply(worker, attempt, playback, asker, work)
        if isinstance(work, ToolWork):
            outcome = await _tool_result(worker, attempt, playback, asker, work)
        elif isinstance(work, ActionWork | UndoWork):
            with attempt.waiting():
                found = await playback.stand_in(asker, work)
            outcome = await _stand_in(worker, attempt, work, found) if isinstance(found, StandIn) else found
        if isinstance(outcome, Failure):
            _fail(attempt, outcome)
        if outcome is None and isinstance(work, ActionWork) and not playback.may_do_io(work.action):
            return await _without_io(playback, attempt, work.action, handler(worker, attempt, work))
        result = outcome or await handler(worker, attempt, work)
        if isinstance(result, StartResult):
            playback.note_start(asker, result.manifest)
        return result


async def _without_io(playback: Playback, attempt: Attempt, action: str, body: Awaitable[WorkResult]) -> WorkResult:
    """Return the body's result, unless it tries I/O of its own. The replay then starts over, and does not run it."""
    tried = attempt.stopped_io = []
    try:
        return await body
    finally:
        if tried:
            playback.note_io(action, tried[0])


async def _reply(
    worker: WorkerState, attempt: Attempt, playback: Playback, asker: Asker, work: ModelWork
) -> ModelResult:
    """Return the playback's reply to a model request. The playback may have the real model asked."""

    async def answer(prompt: Prompt, for_real: Callable[[ModelWork], Awaitable[ModelResult]]) -> ModelResult:
        errors: list[AttemptFailed] = []
        real: list[ModelResult] = []

        async def ask(allowance: float, may_get_more: bool) -> ModelResult | Failure:
            before = attempt.progress.spend or Spend()
            limit = min(before.charged + allowance, math.inf if work.allowance_usd is None else work.allowance_usd)
            is_share = may_get_more and limit != work.allowance_usd
            least = ROOMY_OUTPUT_TOKENS if is_share else work.least_output_tokens
            attempt.waits -= 1
            try:
                capped = with_fields(work, allowance_usd=limit, least_output_tokens=least)
                real.append(await for_real(capped if limit < math.inf else work))
                return real[-1]
            except AttemptFailed as error:
                errors.append(error)
                return Failure(kind=error.kind, message=str(error))
            finally:
                attempt.waits += 1
                playback.note_paid((attempt.progress.spend or Spend()).charged - before.charged)

        hooked = with_fields(work, model=changed_value(attempt.hook_notes, "before_model", work.model))
        with attempt.waiting():
            outcome = await playback.reply(asker, hooked, prompt, ask)
        if isinstance(outcome, ModelResult):
            message = await worker.values(attempt).get_chat(outcome.message)
            if not (real or outcome.compaction):
                await RunHooks(worker, attempt, outcome.hook_notes).after_model(
                    ModelResponse(message.text, message.tool_calls)
                )
            return with_fields(outcome, message=message, untrusted=(), hook_notes=())
        if errors:
            raise errors[-1]
        attempt.charge(outcome.spend)
        _fail(attempt, outcome)

    return await call_model(worker, attempt, work, answer)


async def _tool_result(
    worker: WorkerState, attempt: Attempt, playback: Playback, asker: Asker, work: ToolWork
) -> ToolResult | Failure | None:
    """Return the recorded outcome of a tool call, or None if the tool is to run."""
    values, tool = worker.values(attempt), await find_tool(work.source, work.use.tool, work.identity)
    arguments, misfit = await hooked_arguments(worker, attempt, work, RunHooks(worker, attempt)), None
    try:
        await off_loop(lambda: tool.read_arguments(arguments), f"the tool {work.use.tool}")
    except AttemptFailed as error:
        misfit = str(error)
    with contextlib.closing(ContextBridge(worker, attempt)) as bridge, attempt.waiting():
        guarded = with_fields(work, side_effect=work.side_effect or not tool.is_harmless)
        outcome = await playback.tool_result(asker, guarded, misfit, bridge.spend_reports.start)
    await bridge.spend_reports.sent()
    if not isinstance(outcome, ToolResult):
        return outcome
    value = await values.get(outcome.value)
    attempt.mark.add(outcome.untrusted)
    if work.source == READER_SOURCE:
        return ToolResult(value=await values.put(value))
    hooks, encode = RunHooks(worker, attempt, outcome.hook_notes), functools.partial(result_as_json, tool, work)
    value = await hooks.after_tool(work.use.tool, arguments, value, tool.read_result, encode)
    return await within_limit(worker, attempt, work, value)


async def _stand_in(
    worker: WorkerState, attempt: Attempt, work: ActionWork | UndoWork, stand_in: StandIn
) -> ActionResult | Failure:
    """Repeat a recorded body's tool calls and spend without running the body, and return its recorded outcome."""
    values = worker.values(attempt)
    with contextlib.closing(ContextBridge(worker, attempt)) as bridge:
        for source, name, arguments in stand_in.calls:
            with contextlib.suppress(CodeNotOnWorker, AttemptFailed):  # Then the body cannot be calling it any more.
                tool = await find_tool(source, name, None)
                await bridge.call(CallTool(tool=tool.offer(), arguments=await values.get(arguments)))
        for usd, what in stand_in.spent:
            bridge.spend(usd, what)
        await bridge.spend_reports.sent()
    with attempt.waiting():
        outcome = await stand_in.outcome()
    if isinstance(outcome, Failure) or outcome.output is None:
        return outcome
    untrusted = joined(attempt.mark.sources, outcome.output.untrusted)
    output = await values.get_message(with_fields(outcome.output, step=work.step, untrusted=untrusted))
    return ActionResult(
        output=await values.put_message(output, INLINE_BYTES if work.item is None else INLINE_ITEM_BYTES)
    )


def _fail(attempt: Attempt, failure: Failure) -> NoReturn:
    """Fail as the recorded activity did after its last attempt."""
    attempt.mark.add(failure.untrusted)
    attempt.hook_notes += tuple(note for note in failure.hook_notes if note.method.startswith("after"))
    raise AttemptFailed(failure.kind, failure.message, where=failure.where, model_fault=failure.model_fault)
