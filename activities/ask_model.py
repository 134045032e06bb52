"""Sends one request to a model, within the budget, the tenant's limits and the throttles, and prices the reply."""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import Awaitable, Callable

from goalward.activities.attempt_rules import AttemptFailed, CodeNotOnWorker
from goalward.activities.attempts import Attempt
from goalward.activities.compact_history import Compactor, History, with_reader
from goalward.activities.model_response import (
    NeedsMoreRoom,
    NoReplyCame,
    RefusedForSize,
    check_finish,
    response_of,
    without_what_it_cannot_take,
)
from goalward.activities.playback_interface import Prompt
from goalward.activities.referrals import is_declared_elsewhere
from goalward.activities.reservations import Reservation
from goalward.activities.run_hooks import RunHooks
from goalward.activities.turn_history import earlier_turns
from goalward.activities.worker_state import WorkerState, look_up
from goalward.activities.workflow_client import WorkflowClient
from goalward.core.copying import with_fields
from goalward.core.limits import BYTES_PER_TOKEN
from goalward.core.sizes import rough_size
from goalward.models.by_name import is_built_in, model_by_name
from goalward.models.estimates import cut_warning
from goalward.models.model import Model, ModelRequest, ModelResponse, declared_models
from goalward.models.normalise import markup_warning, normalise
from goalward.models.openai_model import NO_MODEL
from goalward.models.pricing import Pricer
from goalward.protocol.chat import ChatMessage, RequestSpec, TranscriptNode, count_instructions
from goalward.protocol.tenants import tenant_of
from goalward.protocol.usage import Spend
from goalward.protocol.work import ModelResult, ModelWork
from goalward.store.grants import Want

logger = logging.getLogger("goalward")

_ROOM_AFTER_CUT = 16
"""How much more room a reply gets, once it has been paid for in vain."""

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
    attempt.model = model.id
    compactor = work.fit and Compactor(worker, attempt, model, work.fit, spec, history)
    compaction = await compactor.before_request() if compactor else None
    if compaction is None:
        try:
            return await _ask(worker, attempt, work, model, request, hooks)
        except RefusedForSize as refused:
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
    request, left_out = without_what_it_cannot_take(model, request)
    _charge_for_lost_attempts(attempt, pricer, request)
    if work.allowance_usd is not None:
        spent = attempt.progress.spend.charged if attempt.progress.spend else 0.0
        request = _capped_to_allowance(work.allowance_usd - spent, work.least_output_tokens, model, pricer, request)
    tenant = tenant_of(attempt.info.workflow_id)
    async with worker.reservations.hold(
        attempt, _want(attempt, model, pricer, request) if tenant else Want(), model.id
    ) as held:
        request = dataclasses.replace(request, max_output_tokens=held.grant.tokens) if held.grant.tokens else request
        await attempt.confirm_if_late()
        try:
            response = await _send(attempt, work, model, request, pricer, held, left_out)
        except NeedsMoreRoom as refusal:
            raise (
                await _out_of_room(worker, attempt, tenant, model, held) if tenant and held.grant.tokens else refusal
            ) from None
        spend = pricer.spend(request, response)
        held.spent_usd = max(spend.charged, held.grant.usd if response.output_tokens is None else 0)
        held.reply_tokens = (response.output_tokens or 0) * 2
        if response.finish == "empty" and response.input_tokens is None:
            spend = Spend(charged=spend.charged)  # It may be billed, so the budget pays; there is nothing to report.
        spend = attempt.charge(spend)
        if tenant and _was_cut_at(held.grant.tokens, response):
            raise await _out_of_room(worker, attempt, tenant, model, held)
    check_finish(model, request, response)
    response = await hooks.after_model(response)
    message = normalise(response, model.name, seed=f"{attempt.info.workflow_id}/{work.ref}")
    left_out += [f"The reply's files ({', '.join(response.files)}) were left out."] * bool(response.files)
    warnings = (markup_warning(message) if request.tools else None, cut_warning(request, response), *left_out)
    warning = " ".join(filter(None, warnings)) or None
    if warning:
        logger.warning("%s: %s", model.id, warning)
    return ModelResult(message=message, spend=spend, warning=warning)


async def _send(
    attempt: Attempt,
    work: ModelWork,
    model: Model,
    request: ModelRequest,
    pricer: Pricer,
    held: Reservation,
    warnings: list[str],
) -> ModelResponse:
    """Return the response. If it breaks off, the budget pays an estimate, and the tenant all that was reserved."""
    try:
        return await response_of(model, request, work.timeout, warnings)
    except AttemptFailed as failure:
        held.spent_usd = held.grant.usd if attempt.text or isinstance(failure, NoReplyCame) else 0
        if attempt.text:
            attempt.charge(pricer.cut_off(request, attempt.text))
        raise
    except asyncio.CancelledError:
        held.spent_usd = held.grant.usd
        attempt.charge(pricer.cut_off(request, attempt.text))
        if attempt.handed_back or attempt.is_unwanted or work.allowance_usd is None:
            raise
        raise AttemptFailed("cancelled", "interrupted before it finished") from None


def _want(attempt: Attempt, model: Model, pricer: Pricer, request: ModelRequest) -> Want:
    prompt_usd, token_usd = pricer.rates(request)
    least = max(1, model._lowest_output_cap())
    return Want(
        prompt_usd, token_usd if pricer.known else None, least, request.max_output_tokens, attempt.progress.reply_room
    )


async def _out_of_room(
    worker: WorkerState, attempt: Attempt, tenant: str, model: Model, held: Reservation
) -> AttemptFailed:
    """Return the failure for a reply that needs more than was reserved. The next attempt gets more, if there is any."""
    if held.grant.is_all_that_is_left:
        return await worker.reservations.cap_is_met(tenant, held.spent_usd)
    attempt.note(reply_room=(held.grant.tokens or 0) * _ROOM_AFTER_CUT)
    problem = f"{model.id}: its reply needs more than the {held.grant.tokens:,} tokens that were reserved for it"
    return AttemptFailed("model", problem, retryable=True, wait=0.01)


def _was_cut_at(tokens: int | None, response: ModelResponse) -> bool:
    """Return whether this cap, and not one of the model's own, has ended the reply."""
    written = response.output_tokens or rough_size((response.text, response.tool_calls)) / BYTES_PER_TOKEN
    return tokens is not None and response.finish == "length" and written >= tokens


def _charge_for_lost_attempts(attempt: Attempt, pricer: Pricer, request: ModelRequest) -> None:
    """Charge the budget an estimate for each request that a crash may have cut off, since it may be billed.

    One that was last heard of while it waited for a limit is not charged.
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
