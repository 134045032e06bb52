"""Runs an agent from inside a Temporal workflow of your own. It can be imported in the SDK's sandbox as it is."""

from typing import Any, TypeVar, overload

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

with workflow.unsafe.imports_passed_through():
    from pydantic import TypeAdapter, ValidationError
    from pydantic_core import to_json

    from goalward.authoring.serialization.parts import in_zones, without_zones
    from goalward.authoring.serialization.validation import Invalid
    from goalward.authoring.serialization.values import plain_input
    from goalward.core.errors import GoalwardError
    from goalward.protocol.record import raw_json, unpack
    from goalward.protocol.references import STORED
    from goalward.protocol.result import Result
    from goalward.protocol.tenants import new_id_within, priority_of

__all__ = ["run_agent"]

T = TypeVar("T")


@overload
async def run_agent(
    name: str, input: Any = None, *, result_type: type[T], task_queue: str = ..., id: str | None = None, **options: Any
) -> T: ...


@overload
async def run_agent(
    name: str,
    input: Any = None,
    *,
    result_type: None = None,
    task_queue: str = ...,
    id: str | None = None,
    **options: Any,
) -> Any: ...


async def run_agent(
    name: str,
    input: Any = None,
    *,
    result_type: Any = None,
    task_queue: str = "goalward",
    id: str | None = None,
    **options: Any,
) -> Any:
    """Run an agent as a child workflow, and return its goal's message. A cancel reaches it, and it undoes its effects.

    Args:
        name: The agent's name.
        input: Its input: a pydantic model, a dataclass or JSON data. None if it takes none.
        result_type: What to validate the goal's message as. By default, it is returned as JSON data.
        task_queue: The one that Goalward's workers serve.
        id: The run's id. By default a new one.
        **options: Run options as JSON data, such as `budget_usd` or `tags`.

    Raises:
        ChildWorkflowError: The run ended stuck, failed or cancelled. Its `cause` has the reason.
        ApplicationError: The input has no JSON form, or the result does not fit `result_type` or history. Unlike other
            exceptions, these two fail your workflow, and do not leave it trying the same task for ever.
    """
    try:
        args = [raw_json(to_json(plain_input(value, what))) for value, what in ((input, "input"), (options, "options"))]
    except Invalid as error:
        raise ApplicationError(f"{name}: {error}.", non_retryable=True) from None
    try:
        id = new_id_within(options.get("tenant"), id or f"{name}-{workflow.uuid4().hex[:12]}")
    except GoalwardError as error:
        raise ApplicationError(str(error), non_retryable=True) from None
    raw = await workflow.execute_child_workflow(
        name,
        args=args,
        id=id,
        priority=priority_of(id, options),
        task_queue=task_queue,
        result_type=RawValue,
        parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
    )
    whole = unpack(Result, raw).result
    data = without_zones(whole)
    if f'"{STORED}":'.encode() in (text := to_json(data)):
        problem = "its result is over 1.5 MB or holds an attachment, so only a goalward.Client can read it"
        raise ApplicationError(f"{name} has completed, but {problem}.", non_retryable=True)
    try:
        return (
            whole
            if result_type is None
            else in_zones(TypeAdapter(result_type).validate_json(text, by_name=True), whole)
        )
    except ValidationError as error:
        raise ApplicationError(
            f"{name} has completed, but its result does not fit: {error}", non_retryable=True
        ) from None
