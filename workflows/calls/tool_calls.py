"""One tool call: screened, approved if need be, and run at most once if it has a side effect."""

from goalward.derived import keys
from goalward.limits import SIDE_EFFECT_ATTEMPTS
from goalward.records.calls import ToolPolicy
from goalward.records.effects import DoneEffect, KeptCall
from goalward.records.failure import Failure, FailureError, failed, may_have_happened
from goalward.records.finished_calls import FinishedCall
from goalward.records.references import readable
from goalward.records.supervision import ONCE, Retry
from goalward.records.work import ToolResult, ToolUse, ToolWork
from goalward.text.display import preview

from ..capacity import NotScheduled
from ..state.run_state import RunState
from ..state.step_state import StepState
from .agent_calls import use_agent
from .call_activity import perform_for_step
from .effect_notes import FailsAsBefore, note_failure_of_effect, prepare_effect
from .screening import Cleared, Refused, clear, standing_effect
from .tool_events import record_call
from .turns import await_turn


async def use_tool(run: RunState, step: StepState, tool: ToolPolicy, use: ToolUse, max_result_bytes: int) -> ToolResult:
    """Return a tool's result, or raise FailureError. Either way the trace gets exactly one event for the call."""
    if tool.agent:
        return await use_agent(run, step, tool, use, max_result_bytes)
    try:
        if tool.side_effect:
            return await _have_effect(run, step, tool, use, max_result_bytes)
        return await _use_without_effect(run, step, tool, use, max_result_bytes)
    except FailureError as error:
        step.note_failure(error.failure)
        if isinstance(error, NotScheduled):
            reason = f"; {error.REASON}" if isinstance(error, FailsAsBefore) else ""
            refusal = error.refusal if isinstance(error, Refused) else None
            await record_call(run, use, error=error.failure.message + reason, refusal=refusal)
        raise


async def _use_without_effect(
    run: RunState, step: StepState, tool: ToolPolicy, use: ToolUse, max_result_bytes: int
) -> ToolResult:
    """Run a tool that has no side effect, or reuse its outcome from an earlier try at the step."""
    key = keys.plain_tool_key(step.key, use.tool, use.arguments)
    reuse_key = keys.reuse_key(step.key, key, max_result_bytes)
    if kept := run.kept_calls.take(reuse_key):
        step.finished_calls.append(kept)
        if kept.failure:
            raise FailsAsBefore(kept.failure)
        await record_call(run, use, result=kept.value)
        return ToolResult(value=kept.value, remark=kept.remark)
    try:
        call = await clear(run, step, tool, use) if tool.approval or tool.rules else Cleared(use, key, "")
    except Refused as error:
        step.failed_calls.append(KeptCall(key=reuse_key, failure=error.failure))
        raise
    try:
        with run.calls.running(tool.name, must_be_seen=bool(tool.rules)):
            returned = await _perform(run, step, tool, call, call.key, max_result_bytes, reuse_key=reuse_key)
    except FailureError as error:
        if not step.scope.failure:
            step.failed_calls.append(KeptCall(key=reuse_key, failure=error.failure))
        raise
    step.finished_calls.append(KeptCall(key=reuse_key, value=returned.value, remark=returned.remark))
    return returned


async def _have_effect(
    run: RunState, step: StepState, tool: ToolPolicy, use: ToolUse, max_result_bytes: int
) -> ToolResult:
    """Run a side-effect tool, or return the result of the same call if its effect stands."""
    await await_turn(run, step)
    call = await clear(run, step, tool, use)
    with run.calls.running(tool.name, must_be_seen=True):
        return await _have_effect_once(run, step, tool, use, call, max_result_bytes)


async def _have_effect_once(
    run: RunState, step: StepState, tool: ToolPolicy, use: ToolUse, call: Cleared, max_result_bytes: int
) -> ToolResult:
    """Wait for any call with the same key, and then run the tool unless that key's effect stands."""
    effects, key, arguments_key = run.effects, call.key, call.arguments_key
    try:
        await step.scope.until(lambda: key not in effects.under_way)
    except FailureError as error:
        raise NotScheduled(error.failure) from None
    if earlier := standing_effect(run, key):
        await record_call(run, use, result=effects.results[earlier])
        differs = earlier in effects.done and effects.done[earlier].arguments_key not in ("", arguments_key)
        remarks = [call.edit.remark if call.edit else "", _repeat_remark(tool) if differs else ""]
        return ToolResult(value=effects.results[earlier], remark=" ".join(filter(None, remarks)))
    effects.under_way.add(key)
    try:
        key_sent = await prepare_effect(run, step, key)
        try:
            returned = await _perform(run, step, tool, call, key_sent, max_result_bytes)
        except NotScheduled:
            raise
        except FailureError as error:
            raise await _failure_of_effect(run, step, tool, key_sent, error.failure) from None
    finally:
        effects.under_way.remove(key)
    step.failed_effects.pop(key, None)
    run.calls.doubtful.pop(key_sent, None)
    effects.results[key_sent] = returned.value
    effects.done[key_sent] = DoneEffect(names=(f"the tool {tool.name}",), arguments_key=arguments_key)
    return returned


async def _failure_of_effect(
    run: RunState, step: StepState, tool: ToolPolicy, key: str, failure: Failure
) -> FailureError:
    """Note how a side effect has failed, and return the error for its caller."""
    failure = await note_failure_of_effect(run, step, key, failure)
    if failure.kind == "unknown_outcome":
        run.calls.doubtful[key] = tool.name
        doubt = may_have_happened(f"the tool {tool.name}", key if tool.idempotent else None)
        return failed("unknown_outcome", f"{doubt} ({failure.message})")
    step.failed_effects[keys.before_declines(key)] = failure
    return FailureError(failure)


def _repeat_remark(tool: ToolPolicy) -> str:
    """Return what tells the model that it gets the result of an earlier call with other arguments."""
    if not tool.identified_by:
        return f"Not run again: {tool.name} has run with these arguments after an approver's edit. Its result follows."
    same = " and ".join(tool.identified_by)
    return (
        f"Not run again: {tool.name} was already called with the same {same}, and with other arguments than these. "
        "The result of that call follows."
    )


async def _perform(
    run: RunState,
    step: StepState,
    tool: ToolPolicy,
    call: Cleared,
    key: str,
    max_result_bytes: int,
    reuse_key: str = "",
) -> ToolResult:
    """Run the tool's activity, and add the call to those that `ctx.calls` gives."""
    use = call.use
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
        arguments_key=call.arguments_key if tool.side_effect else "",
        reuse_key=reuse_key,
        edit=call.edit,
    )
    try:
        returned = await perform_for_step(
            run,
            step,
            work,
            ToolResult,
            name=tool.name,
            activity_id=f"{use.ref}-{tool.name}",
            summary=preview(readable(use.arguments)),
            on_stop="finish" if tool.side_effect else "abandon",
        )
    except FailureError as error:
        if call.edit and not step.scope.failure:
            error.failure = error.failure.model_copy(
                update={"message": f"{error.failure.message} ({call.edit.remark})"}
            )
        raise
    run.calls.add(FinishedCall(tool=tool.name, arguments=use.arguments, result=returned.value, step_key=step.key))
    return returned.model_copy(update={"remark": call.edit.remark}) if call.edit else returned
