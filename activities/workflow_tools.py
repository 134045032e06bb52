"""What takes an activity in the calls that the workflow carries out itself: those of sub-agents, and hand-offs."""

import copy

from goalward.activities.attempts import Attempt
from goalward.activities.result_reader import within_limit
from goalward.activities.run_hooks import RunHooks
from goalward.activities.worker_state import WorkerState
from goalward.authoring.serialization.values import plain
from goalward.protocol.base_work import WorkResult
from goalward.protocol.tool_work import BeforeToolWork, KeepWork, ToolResult


async def before_workflow_tool(worker: WorkerState, attempt: Attempt, work: BeforeToolWork) -> WorkResult:
    """Run the hooks' `before_tool`. The result's notes have any new arguments."""
    await RunHooks(worker, attempt).before_tool(work.use.tool, await worker.values(attempt).get(work.use.arguments))
    return WorkResult()


async def keep_result(worker: WorkerState, attempt: Attempt, work: KeepWork) -> ToolResult:
    """Return a sub-agent's result as the hooks leave it, and stored if it is too large for a model."""
    values, hooks = worker.values(attempt), RunHooks(worker, attempt)
    arguments, value = await values.get(work.use.arguments), await values.get(work.value)
    value = await hooks.after_tool(work.use.tool, arguments, value, copy.deepcopy, lambda one: plain(one, "its result"))
    return await within_limit(worker, attempt, work, value)
