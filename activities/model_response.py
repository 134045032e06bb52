"""Gets one response from a model, and turns its errors and unusable replies into an attempt's failures."""

import dataclasses

from goalward.activities.attempt_rules import AttemptFailed
from goalward.activities.user_code.run_user_code import run_user_code
from goalward.core.errors import ModelError, ReplyTruncated
from goalward.core.limits import MAX_CALLS_PER_REPLY, MAX_REPLY_BYTES, MIB
from goalward.core.sizes import rough_size
from goalward.core.text.attachments import label
from goalward.core.text.display import one_line
from goalward.models.by_name import is_built_in
from goalward.models.content import attachments_of, without_optional_files
from goalward.models.endpoint import FilesRefused
from goalward.models.faults import MODEL_ERRORS, CapTooLow
from goalward.models.model import Model, ModelRequest, ModelResponse
from goalward.models.overflow import RequestTooLarge, overflow_in
from goalward.models.response_bodies import ReplyTooLarge

_LEFT_OUT = "Files from an MCP server or from earlier turns were left out, since the model cannot take them."


class RefusedForSize(AttemptFailed):
    """The provider has refused the request for its size."""

    def __init__(self, model: Model, refusal: RequestTooLarge) -> None:
        super().__init__("model", f"{model.id}: {refusal}", model_fault="overflow")
        self.refusal = refusal


class NoReplyCame(AttemptFailed):
    """The request was sent and its reply was lost, so the provider may bill all of it."""


class NeedsMoreRoom(AttemptFailed):
    """The provider has refused the cap on the reply as too low."""


def without_what_it_cannot_take(model: Model, request: ModelRequest) -> tuple[ModelRequest, list[str]]:
    """Return the request and any warning, or fail rather than let a model answer as if it had seen the user's file."""
    if model.takes_attachments:
        return request, []
    shorter = without_optional_files(request.messages)
    if files := attachments_of(shorter or request.messages):
        mend = "set `takes_attachments = True` on its class once it sends them on"
        raise AttemptFailed("model", f"{model.id} cannot take the attachment {label(files[0])}; {mend}")
    return (dataclasses.replace(request, messages=shorter), [_LEFT_OUT]) if shorter else (request, [])


async def _complete_or_leave_files_out(model: Model, request: ModelRequest, warnings: list[str]) -> ModelResponse:
    """Ask the model. If it refuses files, ask again without the optional ones, and add to `warnings`."""
    try:
        return await model.complete(request)
    except FilesRefused as error:
        if overflow_in(error) or (shorter := without_optional_files(request.messages)) is None:
            raise
    warnings.append(_LEFT_OUT)
    return await model.complete(dataclasses.replace(request, messages=shorter))


async def response_of(model: Model, request: ModelRequest, timeout: float, warnings: list[str]) -> ModelResponse:
    """Return the model's response, or raise AttemptFailed. A user's own model is run as user code."""

    async def complete() -> ModelResponse:
        try:
            return await _complete_or_leave_files_out(model, request, warnings)
        except ModelError as error:
            if refusal := overflow_in(error):
                raise RefusedForSize(model, refusal) from None
            kind = next(kind for kind, cls in MODEL_ERRORS.items() if isinstance(error, cls))
            is_billed = error._may_be_billed or isinstance(error, ReplyTooLarge | ReplyTruncated)
            raise (NoReplyCame if is_billed else NeedsMoreRoom if isinstance(error, CapTooLow) else AttemptFailed)(
                kind,
                f"{model.id}: {error}",
                retryable=error.retryable,
                wait=error.retry_after,
                model_fault="outage" if error.retryable else None,
            ) from None

    if is_built_in(model):
        return await complete()
    try:
        response = await run_user_code(complete, is_async=True, timeout=timeout, label=f"the model {model.name}")
    except AttemptFailed as failure:
        if failure.kind not in ("error", "timeout"):
            raise
        raise (NoReplyCame if failure.kind == "timeout" else AttemptFailed)(
            "model",
            f"{model.id}: {failure}",
            retryable=failure.retryable,
            where=failure.where,
            model_fault="outage" if failure.kind == "timeout" else None,
        ) from None
    if not isinstance(response, ModelResponse):
        raise AttemptFailed(
            "model", f"{model.id}: complete() must return a ModelResponse, not {type(response).__name__}"
        )
    return response


def check_finish(model: Model, request: ModelRequest, response: ModelResponse) -> None:
    """Raise AttemptFailed unless the reply is whole and can be used."""
    if response.finish == "empty":
        raise AttemptFailed(
            "model",
            f"{model.id}: the reply had no choices or a broken tool call, or its stream ended early",
            retryable=True,
            model_fault="outage",
        )
    if rough_size((response.text, response.tool_calls, response.extra)) > MAX_REPLY_BYTES:
        raise AttemptFailed("model", f"{model.id}: its reply is over the limit of {MAX_REPLY_BYTES // MIB} MiB")
    if len(response.tool_calls) > MAX_CALLS_PER_REPLY:
        asked = f"{model.id} asked for {len(response.tool_calls):,} tool calls in one reply"
        raise AttemptFailed("interrupted", f"{asked}, and the limit is {MAX_CALLS_PER_REPLY}")
    if response.finish == "refusal":
        raise AttemptFailed(
            "refused",
            f"{model.id} refused: {one_line(response.text) or 'a content filter stopped the reply'}",
        )
    if response.finish == "length":
        cap, written = request.max_output_tokens, response.output_tokens
        if cap is not None and (written is None or written >= cap):
            raise AttemptFailed("budget", f"the budget ran out during a reply of {model.id}; raise budget_usd")
        raise AttemptFailed(
            "truncated",
            f"the reply of {model.id} was cut off at its output limit; ask for less, or raise the limit",
        )
    if response.files and not (response.text.strip() or response.tool_calls):
        problem = f"its reply holds only files ({', '.join(response.files)}), and ctx.llm takes text and tool calls"
        raise AttemptFailed("model", f"{model.id}: {problem}; to make files, call the provider in a tool")
