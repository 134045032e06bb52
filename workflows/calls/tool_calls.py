"""One tool call: screened, approved if need be, and run at most once if it has a side effect."""

from typing import Any

from goalward.derived import keys
from goalward.derived.previews import outline_of
from goalward.limits import SIDE_EFFECT_ATTEMPTS
from goalward.records.calls import ToolPolicy
from goalward.records.effects import DoneEffect, KeptCall
from goalward.records.events import ToolCalled
from goalward.records.failure import Failure, FailureError, failed, may_have_happened
from goalward.records.references import is_reference, readable
from goalward.records.status import Request
from goalward.records.supervision import ONCE, Retry
from goalward.records.work import ScreenResult, ScreenWork, ToolResult, ToolUse, ToolWork
from goalward.text.display import preview

from ..capacity import NotScheduled, weight
from ..state.run_state import RunState
from ..state.step_state import StepState
from .call_activity import perform_for_step
from .effect_notes import FailsAsBefore, note_failure_of_effect, prepare_effect
from .turns import await_turn


async def use_tool(run: RunState, step: StepState, tool: ToolPolicy, use: ToolUse, max_result_bytes: int) -> ToolResult:
    """Return a tool's result, or raise FailureError. Either way the trace gets exactly one event for the call."""
    try:
        if tool.side_effect:
            return await _have_effect(run, step, tool, use, max_result_bytes)
        return await _use_without_effect(run, step, tool, use, max_result_bytes)
    except FailureError as error:
        step.note_failure(error.failure)
        if isinstance(error, NotScheduled):
            reason = f"; {error.REASON}" if isinstance(error, FailsAsBefore) else ""
            await record_skipped(run, use, error=error.failure.message + reason)
        raise


async def record_skipped(run: RunState, use: ToolUse, *, result: Any = None, error: str | None = None) -> None:
    """Record the result of a call that does not run."""
    arguments, result = _fit_for_memo(use.arguments), _fit_for_memo(result)
    await run.capacity.pace(weight(arguments, result))
    stamp = run.reporter.stamp()
    fields = {**dict(use), "arguments": arguments, "result": result, "error": error}
    run.reporter.record_event(ToolCalled(**stamp, **fields, started_at=stamp["at"], ran=False))


async def _use_without_effect(
    run: RunState, step: StepState, tool: ToolPolicy, use: ToolUse, max_result_bytes: int
) -> ToolResult:
    key = keys.plain_tool_key(step.key, use.tool, use.arguments)
    reuse_key = keys.reuse_key(step.key, key, max_result_bytes)
    if kept := run.kept_calls.take(reuse_key):
        step.finished_calls.append(kept)
        if kept.failure:
            raise FailsAsBefore(kept.failure)
        await record_skipped(run, use, result=kept.value)
        return ToolResult(value=kept.value)
    key = (await _screen(run, step, tool, use))[0] if tool.approval else key
    try:
        returned = await _perform(run, step, tool, use, key, max_result_bytes, reuse_key=reuse_key)
    except FailureError as error:
        if not step.scope.failure:
            step.failed_calls.append(KeptCall(key=reuse_key, failure=error.failure))
        raise
    step.finished_calls.append(KeptCall(key=reuse_key, value=returned.value))
    return returned


async def _have_effect(
    run: RunState, step: StepState, tool: ToolPolicy, use: ToolUse, max_result_bytes: int
) -> ToolResult:
    """Run a side-effect tool, or return the result of the same call if its effect stands."""
    await await_turn(run, step)
    effects, (key, arguments_key) = run.effects, await _screen(run, step, tool, use)
    try:
        await step.scope.until(lambda: key not in effects.under_way)
    except FailureError as error:
        raise NotScheduled(error.failure) from None
    if earlier := _standing_effect(run, key):
        await record_skipped(run, use, result=effects.results[earlier])
        differs = earlier in effects.done and effects.done[earlier].arguments_key not in ("", arguments_key)
        return ToolResult(value=effects.results[earlier], remark=_repeat_remark(tool) if differs else "")
    effects.under_way.add(key)
    try:
        key_sent = await prepare_effect(run, step, key)
        try:
            returned = await _perform(run, step, tool, use, key_sent, max_result_bytes, arguments_key=arguments_key)
        except NotScheduled:
            raise
        except FailureError as error:
            raise await _failure_of_effect(run, step, tool, key_sent, error.failure) from None
    finally:
        effects.under_way.remove(key)
    step.failed_effects.pop(key, None)
    effects.results[key_sent] = returned.value
    effects.done[key_sent] = DoneEffect(names=(f"the tool {tool.name}",), arguments_key=arguments_key)
    return returned


async def _failure_of_effect(
    run: RunState, step: StepState, tool: ToolPolicy, key: str, failure: Failure
) -> FailureError:
    """Note how a side effect has failed, and return the error for its caller."""
    failure = await note_failure_of_effect(run, step, key, failure)
    if failure.kind == "unknown_outcome":
        doubt = may_have_happened(f"the tool {tool.name}", key if tool.idempotent else None)
        return failed("unknown_outcome", f"{doubt} ({failure.message})")
    step.failed_effects[keys.before_declines(key)] = failure
    return FailureError(failure)


def _repeat_remark(tool: ToolPolicy) -> str:
    same = " and ".join(tool.identified_by or ()) or "key"
    return (
        f"Not run again: {tool.name} was already called with the same {same}, and with other arguments than these. "
        "The result of that call follows."
    )


async def _screen(run: RunState, step: StepState, tool: ToolPolicy, use: ToolUse) -> tuple[str, str]:
    """Have the arguments validated and approved if need be. Return the call's key, and that of all its arguments."""
    try:
        screened = await perform_for_step(
            run,
            step,
            ScreenWork(
                use=use,
                source=tool.source,
                identity=tool.identity,
                key_seed=keys.effect_seed(run.resumed.root, step.key, step.is_undo),
                namesakes=run.tool_names.note(tool),
            ),
            ScreenResult,
            name="check arguments",
            activity_id=f"{use.ref}-check-{tool.name}",
            summary=tool.name,
        )
        key = run.key_within(step, screened.key)
        run.tool_names.claim(key, tool, screened.other_tools)
        if screened.needs_approval and not _standing_effect(run, key):
            identity = keys.tool_request_id(run.key_within(step, screened.arguments_key))
            text = f"Call {tool.name} with {outline_of(screened.arguments)}?"
            request = Request(id=identity, kind="approval", **step.where, name=tool.name, text=text)
            with run.holding(step):
                await run.requests.await_approval(step.scope, request, tool.approval_timeout)
    except FailureError as error:
        raise NotScheduled(error.failure) from None
    return key, screened.arguments_key


def _standing_effect(run: RunState, key: str) -> str | None:
    return keys.standing_effect(key, run.effects.results, run.undos.undone_keys())


async def _perform(
    run: RunState,
    step: StepState,
    tool: ToolPolicy,
    use: ToolUse,
    key: str,
    max_result_bytes: int,
    *,
    arguments_key: str = "",
    reuse_key: str = "",
) -> ToolResult:
    work = ToolWork(
        retry=tool.retry or (Retry(SIDE_EFFECT_ATTEMPTS) if tool.side_effect else ONCE),
        timeout=tool.timeout,
        use=use,
        source=tool.source,
        identity=tool.identity,
        key=key,
        max_result_bytes=max_result_bytes,
        side_effect=tool.side_effect,
        retry_not_applied=tool.retry is not None,
        ancestors=run.resumed.ancestors,
        arguments_key=arguments_key,
        reuse_key=reuse_key,
    )
    return await perform_for_step(
        run,
        step,
        work,
        ToolResult,
        name=tool.name,
        activity_id=f"{use.ref}-{tool.name}",
        summary=preview(readable(use.arguments)),
        on_stop="finish" if tool.side_effect else "abandon",
    )


def _fit_for_memo(value: Any) -> Any:
    """Return a small value or a reference as it is, and the start of any other, since a memo has a size limit."""
    text = preview(value, 1000)
    return text if text.endswith("…") and not is_reference(value) else value
