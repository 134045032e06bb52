"""A call of a tool that is a sub-agent."""

from pydantic_core import to_json
from temporalio import workflow

from goalward.derived.keys import plain_tool_key, sub_run_root
from goalward.records.calls import ToolPolicy
from goalward.records.failure import FailureError, failed
from goalward.records.finished_calls import FinishedCall
from goalward.records.references import is_reference, summary_of
from goalward.records.work import ToolResult, ToolUse

from ..state.run_state import RunState
from ..state.step_state import StepState
from .sub_runs import run_agent
from .tool_events import record_call


async def use_agent(
    run: RunState, step: StepState, tool: ToolPolicy, use: ToolUse, max_result_bytes: int
) -> ToolResult:
    """Return the sub-agent's goal message, or raise FailureError. Equal calls of one step share one sub-run.

    The sub-run's keys come from the arguments, so a second one with the same would take its effects for repeats.
    """
    root, began = sub_run_root(step.key, plain_tool_key(step.key, tool.name, use.arguments)), run.reporter.stamp()["at"]
    try:
        await step.scope.until(lambda: root not in step.agents_under_way)
        if is_new := root not in step.agent_results:
            step.agents_under_way.add(root)
            try:
                result = step.agent_results[root] = await _result_of(run, step, tool, use, root)
                finished = FinishedCall(tool=tool.name, arguments=use.arguments, result=result, step_key=step.key)
                if finished not in run.calls.standing().calls:  # An earlier try at the step may have made it.
                    run.calls.add(finished)
            finally:
                step.agents_under_way.remove(root)
    except FailureError as error:
        step.note_failure(error.failure)
        await record_call(run, use, error=error.failure.message, started_at=began)
        raise
    value = step.agent_results[root]
    size = stored["size"] if (stored := summary_of(value)) else len(to_json(value))
    if size > max_result_bytes:
        value = (
            f"The agent has finished, but its result was left out: {size} bytes is over the limit of {max_result_bytes}"
        )
    await record_call(run, use, result=value, started_at=began if is_new else None)
    return ToolResult(value=value)


async def _result_of(run: RunState, step: StepState, tool: ToolPolicy, use: ToolUse, root: str) -> object:
    """Run the sub-agent on the call's arguments, and return the data of its goal message."""
    assert tool.agent is not None
    input = use.arguments
    if tool.wraps_input:
        if is_reference(input) or "input" not in input:
            raise failed("invalid", 'it takes one argument, "input", of less than 256 KiB')
        input = input["input"]
    await workflow.wait_condition(lambda: True)  # So that all the calls of one reply are counted, and share the budget.
    peers = run.peers(len(step.agents_under_way))
    _, data = await run_agent(run, step, root, tool.agent.model_copy(update={"input": input}), peers)
    return data
