"""One tool call: screened, approved if need be, and run at most once if it has a side effect."""

from typing import Any

from goalward.derived import keys
from goalward.derived.previews import outline_of
from goalward.limits import SIDE_EFFECT_ATTEMPTS
from goalward.records.calls import ToolPolicy
from goalward.records.events import ToolCalled
from goalward.records.failure import FailureError, failed, may_have_happened
from goalward.records.references import is_reference, readable
from goalward.records.status import Request
from goalward.records.supervision import ONCE, Retry
from goalward.records.work import ScreenResult, ScreenWork, ToolResult, ToolUse, ToolWork
from goalward.text.display import preview

from ..capacity import NotScheduled, weight
from ..state.run_state import RunState
from ..state.step_state import StepState
from .call_activity import perform_for_step


async def use_tool(run: RunState, step: StepState, tool: ToolPolicy, use: ToolUse, max_result_bytes: int) -> ToolResult:
    """Return a tool's result, or raise FailureError. Either way the trace gets exactly one event for the call."""
    try:
        if tool.side_effect or tool.approval:
            return await _use_guarded(run, step, tool, use, max_result_bytes)
        key = keys.plain_tool_key(step.key, use.tool, use.arguments)
        return await _perform(run, step, tool, use, key, max_result_bytes)
    except FailureError as error:
        step.note_failure(error.failure)
        if isinstance(error, NotScheduled):
            await record_skipped(run, use, error=error.failure.message)
        raise


async def record_skipped(run: RunState, use: ToolUse, *, result: Any = None, error: str | None = None) -> None:
    """Record the result of a call that does not run."""
    arguments, result = _fit_for_memo(use.arguments), _fit_for_memo(result)
    await run.capacity.pace(weight(arguments, result))
    stamp = run.reporter.stamp()
    fields = {**dict(use), "arguments": arguments, "result": result, "error": error}
    run.reporter.record_event(ToolCalled(**stamp, **fields, started_at=stamp["at"], ran=False))


async def _use_guarded(
    run: RunState, step: StepState, tool: ToolPolicy, use: ToolUse, max_result_bytes: int
) -> ToolResult:
    try:
        key = await _screen(run, step, tool, use)
        await step.scope.until(lambda: key not in run.effects_under_way)
    except FailureError as error:
        raise NotScheduled(error.failure) from None
    if earlier := _standing_effect(run, key):
        await record_skipped(run, use, result=run.effects[earlier])
        return ToolResult(value=run.effects[earlier])
    run.effects_under_way.add(key)
    try:
        returned = await _perform(run, step, tool, use, key, max_result_bytes)
    except FailureError as error:
        if error.failure.kind != "unknown_outcome" or isinstance(error, NotScheduled):
            raise
        doubt = may_have_happened(f"the tool {tool.name}", key)
        raise failed("unknown_outcome", f"{doubt} ({error.failure.message})") from None
    finally:
        run.effects_under_way.remove(key)
    if tool.side_effect:
        run.effects[key] = returned.value
    return returned


async def _screen(run: RunState, step: StepState, tool: ToolPolicy, use: ToolUse) -> str:
    """Have the arguments validated, wait for an approval if they need one, and return the call's key."""
    seed = keys.effect_seed(run.resumed.root, step.key, step.is_undo)
    screened = await perform_for_step(
        run,
        step,
        ScreenWork(use=use, source=tool.source, key_seed=seed),
        ScreenResult,
        name="check arguments",
        activity_id=f"{use.ref}-check-{tool.name}",
        summary=tool.name,
    )
    can_be_undone = not step.is_undo and run.manifest.policies[step.action].undo
    key = keys.marked_with_step(screened.key, step.key) if can_be_undone else screened.key
    if screened.needs_approval and not _standing_effect(run, key):
        text = f"Call {tool.name} with {outline_of(screened.arguments)}?"
        request = Request(id=keys.tool_request_id(key), kind="approval", step=use.step, name=tool.name, text=text)
        await run.requests.await_approval(step.scope, request, tool.approval_timeout)
    return key


def _standing_effect(run: RunState, key: str) -> str | None:
    return keys.standing_effect(key, run.effects, run.undos.undone_keys())


async def _perform(
    run: RunState, step: StepState, tool: ToolPolicy, use: ToolUse, key: str, max_result_bytes: int
) -> ToolResult:
    work = ToolWork(
        retry=tool.retry or (Retry(SIDE_EFFECT_ATTEMPTS) if tool.side_effect else ONCE),
        timeout=tool.timeout,
        use=use,
        source=tool.source,
        key=key,
        max_result_bytes=max_result_bytes,
        side_effect=tool.side_effect,
        retry_not_applied=tool.retry is not None,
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
