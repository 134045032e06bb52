"""Sends one request to a model, within the budget and the worker's limits, and prices the reply."""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import Awaitable, Callable

from goalward.activities.attempt_rules import AttemptFailed, CodeNotOnWorker
from goalward.activities.attempts import Attempt
from goalward.activities.compact_history import Compactor, History, with_reader
from goalward.activities.playback_interface import Prompt
from goalward.activities.referrals import is_declared_elsewhere
from goalward.activities.run_hooks import RunHooks
from goalward.activities.turn_history import earlier_turns
from goalward.activities.user_code.run_user_code import run_user_code
from goalward.activities.worker_state import WorkerState, look_up
from goalward.activities.workflow_client import WorkflowClient
from goalward.core.copying import with_fields
from goalward.core.errors import ModelError
from goalward.core.limits import MAX_CALLS_PER_REPLY, MAX_REPLY_BYTES, MIB
from goalward.core.sizes import rough_size
from goalward.core.text.attachments import label
from goalward.core.text.display import one_line
from goalward.models.by_name import is_built_in, model_by_name
from goalward.models.content import attachments_of, without_optional_files
from goalward.models.endpoint import FilesRefused
from goalward.models.estimates import cut_warning
from goalward.models.faults import MODEL_ERRORS
from goalward.models.model import Model, ModelRequest, ModelResponse, declared_models
from goalward.models.normalise import markup_warning, normalise
from goalward.models.openai_model import NO_MODEL
from goalward.models.overflow import RequestTooLarge, overflow_in
from goalward.models.pricing import Pricer
from goalward.protocol.chat import ChatMessage, RequestSpec, TranscriptNode, count_instructions
from goalward.protocol.usage import Spend
from goalward.protocol.work import ModelResult, ModelWork

logger = logging.getLogger("goalward")

_LEFT_OUT = "Files from an MCP server or from earlier turns were left out, since the model cannot take them."


class _Refused(AttemptFailed):
    """The provider has refused the request for its size."""

    def __init__(self, model: Model, refusal: RequestTooLarge) -> None:
        super().__init__("model", f"{model.id}: {refusal}", model_fault="overflow")
        self.refusal = refusal


Answer = Callable[[Prompt, Callable[[ModelWork], Awaitable[ModelResult]]], Awaitable[ModelResult]]
"""Gives the reply to a prompt in the model's place. Its second argument asks the model."""


async def call_model(
    worker: WorkerState, attempt: Attempt, work: ModelWork, answer: Answer | None = None
) -> ModelResult:
    """Return the model's reply to a transcript, or the compaction that this needs first. A replay passes `answer`."""
    run, cache, values = WorkflowClient(worker.client, attempt.info), worker.transcript_cache, worker.values(attempt)
    hooks, name = RunHooks(worker, attempt), cache.add(work.transcript)
    (spec,) = await cache.get(run, RequestSpec, [work.offer])
    own = await cache.transcript(run, values, work.transcript)

    async def ask(work: ModelWork) -> ModelResult:
        return await _ask_if_it_fits(worker, attempt, work, spec, await _history_of(worker, attempt, work, own), hooks)

    if answer and any(hooks.having("before_model")):
        await hooks.before_model(_request_for(worker, work, spec, await _history_of(worker, attempt, work, own)))
    is_hidden = work.purpose == "summary" or any(hooks.having("after_model"))
    with contextlib.nullcontext() if is_hidden else worker.live_text.showing(attempt):
        result = await (answer(Prompt(spec, own), ask) if answer else ask(work))
    message = await values.put_chat(result.message)
    # If this reply ends its tool loop, the body reads this transcript next. On this worker, that then takes no query.
    cache.add(TranscriptNode(parent=name, items=(cache.add(message),)))
    return with_fields(result, message=message)


async def _history_of(worker: WorkerState, attempt: Attempt, work: ModelWork, own: list[ChatMessage]) -> History:
    """Return a call's messages, with any conversation so far between its system prompt and the rest."""
    start = count_instructions(own)
    if work.earlier is None:
        return History(own[:start], (), (), own[start:])
    run = WorkflowClient(worker.client, attempt.info)
    this_turn = await worker.values(attempt).get_chats(
        await worker.transcript_cache.get(run, ChatMessage, work.earlier.items)
    )
    return History(own[:start], await earlier_turns(worker, attempt, work.earlier.turn), this_turn, own[start:])


def _request_for(worker: WorkerState, work: ModelWork, spec: RequestSpec, history: History) -> ModelRequest:
    model = work.model or worker.settings.model
    return ModelRequest(history.messages, spec.tools, spec.output_schema, settings=spec.settings, model=model)


async def _ask_if_it_fits(
    worker: WorkerState, attempt: Attempt, work: ModelWork, spec: RequestSpec, history: History, hooks: RunHooks
) -> ModelResult:
    """Return the model's reply, or a compaction if the history is past its limit or the provider refuses its size."""
    spec = with_reader(spec, history, work.fit)
    request = await hooks.before_model(asked := _request_for(worker, work, spec, history))
    if request.model != asked.model:
        work = with_fields(work, model=request.model, identity=None, is_declared=False)
    model = await _find_model(worker, attempt, work)
    compactor = work.fit and Compactor(worker, attempt, model, work.fit, spec, history)
    compaction = await compactor.before_request() if compactor else None
    if compaction is None:
        try:
            return await _ask(worker, attempt, work, model, request, hooks)
        except _Refused as refused:
            if (compaction := await compactor.after_refusal(refused.refusal) if compactor else None) is None:
                raise
    spend = attempt.progress.spend or Spend()
    return ModelResult(message=ChatMessage(role="assistant"), spend=spend, compaction=compaction)


async def _ask(
    worker: WorkerState, attempt: Attempt, work: ModelWork, model: Model, request: ModelRequest, hooks: RunHooks
) -> ModelResult:
    """Send one request, charge the attempt for it whether or not it succeeds, and return the reply."""
    request = dataclasses.replace(request, on_text=attempt.show if is_built_in(model) else _from_any_thread(attempt))
    pricer = Pricer(model, work.prices, model._tier_for(request))
    attempt.charge(Spend(providers=(model._otel_provider_name(),)))
    request, left_out = _without_what_it_cannot_take(model, request)
    _charge_for_lost_attempts(attempt, pricer, request)
    if work.allowance_usd is not None:
        spent = attempt.progress.spend.charged if attempt.progress.spend else 0.0
        request = _capped_to_allowance(work.allowance_usd - spent, work.least_output_tokens, model, pricer, request)
    async with contextlib.AsyncExitStack() as admitted:
        with attempt.waiting():
            await admitted.enter_async_context(worker.throttle.admit())
        await attempt.confirm_if_late()
        try:
            response = await _complete(model, request, work.timeout, left_out)
        except AttemptFailed:
            if attempt.text:
                attempt.charge(pricer.cut_off(request, attempt.text))
            raise
        except asyncio.CancelledError:
            attempt.charge(pricer.cut_off(request, attempt.text))
            if attempt.handed_back or attempt.is_unwanted or work.allowance_usd is None:
                raise
            raise AttemptFailed("cancelled", "interrupted before it finished") from None
    spend = pricer.spend(request, response)
    if response.finish == "empty" and response.input_tokens is None:
        spend = Spend(charged=spend.charged)  # It may be billed, so the budget pays; there is nothing to report.
    spend = attempt.charge(spend)
    _check_finish(model, request, response)
    response = await hooks.after_model(response)
    message = normalise(response, model.name, seed=f"{attempt.info.workflow_id}/{work.ref}")
    left_out += [f"The reply's files ({', '.join(response.files)}) were left out."] * bool(response.files)
    warnings = (markup_warning(message) if request.tools else None, cut_warning(request, response), *left_out)
    warning = " ".join(filter(None, warnings)) or None
    if warning:
        logger.warning("%s: %s", model.id, warning)
    return ModelResult(message=message, spend=spend, warning=warning)


def _charge_for_lost_attempts(attempt: Attempt, pricer: Pricer, request: ModelRequest) -> None:
    """Charge the budget an estimate for each request that a crash may have cut off, since it may be billed.

    One that was last heard of while it waited for the throttle is not charged.
    """
    lost = attempt.progress.crashes
    for _ in range(lost - attempt.progress.estimated):
        attempt.charge(pricer.cut_off(request, attempt.cut_off_text))
    attempt.note(estimated=lost)


async def _find_model(worker: WorkerState, attempt: Attempt, work: ModelWork) -> Model:
    """Return the model that the work names. One that other code declares is never taken for a name at the endpoint."""
    agent, name = worker.agent(attempt), work.model or worker.settings.model
    if worker.only_model:
        return worker.only_model
    if name is None:
        raise AttemptFailed("model", NO_MODEL)
    own = None if work.identity else agent.models.get(name)
    if declared := own or look_up(declared_models, name, work.identity):
        return declared
    if work.is_declared or (work.model and await is_declared_elsewhere(worker, agent.name, name)):
        raise CodeNotOnWorker(f'no worker has the model "{name}"; declare it at module level')
    if name not in worker.default_models:
        worker.default_models[name] = model_by_name(name, worker.settings)
    return worker.default_models[name]


def _without_what_it_cannot_take(model: Model, request: ModelRequest) -> tuple[ModelRequest, list[str]]:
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


def _from_any_thread(attempt: Attempt) -> Callable[[str], None]:
    """Return an `on_text` callback for a user's own model, which runs off the worker's loop."""
    loop = asyncio.get_running_loop()

    def show(text: str) -> None:
        loop.call_soon_threadsafe(attempt.show, text)

    return show


def _capped_to_allowance(
    allowance: float, least_tokens: int, model: Model, pricer: Pricer, request: ModelRequest
) -> ModelRequest:
    """Return the request with its output capped at what the allowance buys, or fail if that is too little."""
    if not pricer.known:
        example = f'{{"{model.id}": {{"input": 0.15, "output": 0.6}}}}'
        raise AttemptFailed(
            "budget",
            f"{model.id} has no known price, so a budget cannot hold; set prices={example} per million tokens",
        )
    cap = pricer.output_cap(request, allowance)
    if cap is not None and cap < max(least_tokens, model._lowest_output_cap()):
        raise AttemptFailed(
            "budget",
            f"what is left of the budget does not pay for the next call to {model.id}; raise budget_usd",
        )
    return dataclasses.replace(request, max_output_tokens=cap)


async def _complete(model: Model, request: ModelRequest, timeout: float, warnings: list[str]) -> ModelResponse:
    """Return the model's response, or raise AttemptFailed. A user's own model is run as user code."""

    async def complete() -> ModelResponse:
        try:
            return await _complete_or_leave_files_out(model, request, warnings)
        except ModelError as error:
            if refusal := overflow_in(error):
                raise _Refused(model, refusal) from None
            kind = next(kind for kind, cls in MODEL_ERRORS.items() if isinstance(error, cls))
            raise AttemptFailed(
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
        raise AttemptFailed(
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


def _check_finish(model: Model, request: ModelRequest, response: ModelResponse) -> None:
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
