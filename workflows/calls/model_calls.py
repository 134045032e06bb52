"""One model turn: within the budget, and on to the fallback models if it fails."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from goalward.derived.keys import reuse_key
from goalward.limits import MODEL_ATTEMPTS, ROOMY_OUTPUT_TOKENS
from goalward.records.chat import ChatMessage, ToolCall, TranscriptNode
from goalward.records.conversation import Earlier, Purpose
from goalward.records.effects import KeptCall
from goalward.records.events import ModelCalled
from goalward.records.failure import Failure, FailureError, failed
from goalward.records.identity import Identity
from goalward.records.references import readable
from goalward.records.supervision import Retry
from goalward.records.usage import Spend, Usage
from goalward.records.work import ModelResult, ModelWork
from goalward.text.display import dollars

from ..capacity import weight
from ..reporting.reporter import OUTAGE
from ..state.budget import FEW_PEERS
from ..state.run_state import RunState
from ..state.step_state import StepState
from .call_activity import perform_for_step


@dataclass
class ModelTurns:
    """The requests to a model that one call of `ctx.llm` makes."""

    run: RunState
    step: StepState
    ref: str
    spec: str
    """The name of the `RequestSpec` that every turn uses."""
    models: tuple[str, ...]
    timeout: float
    prompt: str | None = None
    peers: int = 1
    declared_models: tuple[str, ...] = ()
    identities: Mapping[str, Identity] = field(default_factory=dict)
    attachments: tuple[dict[str, Any], ...] | None = None
    purpose: Purpose | None = None
    earlier: Earlier | None = None
    is_reusable: bool = True
    """Whether a later try at the step gets these replies back."""
    usage: Usage = field(default_factory=Usage)
    _requests: int = 0

    async def take(self, turn: int, transcript: TranscriptNode) -> ChatMessage:
        """Return the reply that an earlier try at this step got for the same request, or else ask for one."""
        key = self._reuse_key(transcript)
        if kept := self.run.kept_calls.take(key):
            message = ChatMessage.model_validate(kept.value)
            await self._record_reused(turn, message)
        else:
            message = await self._ask_each_model(turn, transcript)
            self.run.reporter.set_delay(OUTAGE, None)
        if key:
            self.step.finished_calls.append(KeptCall(key=key, value=message.model_dump(exclude_defaults=True)))
        return message

    def _reuse_key(self, transcript: TranscriptNode) -> str:
        """Return the key under which a later try at the step finds this request's reply, or "" if none may."""
        request = (transcript.parent, transcript.items, self.spec, self.models or self.run.manifest.options.model)
        earlier = [self.earlier.items] if self.earlier else []
        return reuse_key(self.step.key, request, *earlier) if self.is_reusable else ""

    async def _record_reused(self, turn: int, message: ChatMessage) -> None:
        """Record the event for a reply that was reused, since no activity stands for it."""
        calls = tuple(ToolCall(id=call.id, name=call.name) for call in message.tool_calls)
        text = readable(message.text)[:1000]
        await self.run.capacity.pace(weight(self.prompt, text, [(call.id, call.name) * 2 for call in calls]))
        stamp = self.run.reporter.stamp()
        where = {**self.step.where, "ref": f"{self.ref}.{turn}", "turn": turn, "started_at": stamp["at"]}
        reply = {"model": message.model, "text": text, "tool_calls": calls, "ran": False, "purpose": self.purpose}
        prompt = self.prompt if turn == 1 else None
        self.run.reporter.record_event(ModelCalled.model_validate({**stamp, **where, **reply, "prompt": prompt}))

    async def _ask_each_model(self, turn: int, transcript: TranscriptNode) -> ChatMessage:
        """Return the reply of the first model that gives one."""
        failures: list[Failure] = []
        for model in self.models or self.run.manifest.options.model or (None,):
            try:
                return (await self._within_budget(turn, transcript, model)).message
            except FailureError as error:
                if error.failure.kind not in ("model", "timeout", "crash", "missing"):
                    raise
                failures.append(error.failure)
        message = "; then ".join(failure.message for failure in failures)
        is_outage = any(failure.model_fault == "outage" for failure in failures)
        raise FailureError(Failure(kind="model", message=message, model_fault="outage" if is_outage else None))

    async def _within_budget(self, turn: int, transcript: TranscriptNode, model: str | None) -> ModelResult:
        """Ask with an even share of the budget. If that is too small, wait for a larger one, and at last for all."""
        budget = self.run.budget
        peers = self.peers
        while True:
            try:
                async with budget.share(self.step.scope, peers) as allowance:
                    least = ROOMY_OUTPUT_TOKENS if peers > FEW_PEERS else 1
                    return await self._request(turn, transcript, model, allowance, least)
            except FailureError as error:
                if error.failure.kind != "budget" or self.step.scope.failure:
                    raise
                if peers == 1:
                    spent = f"budget {dollars(budget.limit)}, spent {dollars(budget.spend.charged)}"
                    raise failed("budget", f"{error.failure.message} ({spent})") from None
                peers = FEW_PEERS if peers > FEW_PEERS else 1
                self.peers = min(self.peers, FEW_PEERS)

    async def _request(
        self, turn: int, transcript: TranscriptNode, model: str | None, allowance: float | None, least_tokens: int
    ) -> ModelResult:
        """Run one model activity, and charge the budget whether or not it succeeds."""
        self._requests += 1
        work = ModelWork(
            retry=Retry(MODEL_ATTEMPTS, backoff=0.5),
            timeout=self.timeout,
            **self.step.where,
            ref=f"{self.ref}.{turn}",
            turn=turn,
            model=model,
            transcript=transcript,
            offer=self.spec,
            prompt=self.prompt if turn == 1 else None,
            attachments=self.attachments if turn == 1 else None,
            purpose=self.purpose,
            earlier=self.earlier,
            allowance_usd=allowance,
            least_output_tokens=least_tokens,
            prices=self.run.manifest.options.prices,
            is_declared=model in (*self.declared_models, *self.run.manifest.declared_models),
            identity=(self.identities if self.models else self.run.manifest.model_identities).get(model or ""),
            reuse_key=self._reuse_key(transcript),
        )
        try:
            reply = await perform_for_step(
                self.run,
                self.step,
                work,
                ModelResult,
                name="model",
                activity_id=f"{self.ref}-model-{self._requests}",
                summary=work.prompt or f"Turn {turn}, with the tools' results",
                on_stop="abandon" if allowance is None else "await_bill",
            )
        except FailureError as error:
            self._charge(error.failure.spend)
            # Once charged, the spend must not travel on: a scope that stops with it would hand it to other calls.
            raise FailureError(error.failure.model_copy(update={"spend": Spend()})) from None
        self._charge(reply.spend)
        return reply

    def _charge(self, spend: Spend) -> None:
        self.usage += spend.usage
        self.run.budget.charge(spend)
        self.run.reporter.details.show_spend(self.run.budget.spend)
