"""One model request: within the budget, and on to the fallback models if it fails."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from goalward.core.copying import with_fields
from goalward.core.limits import MODEL_ATTEMPTS, ROOMY_OUTPUT_TOKENS
from goalward.core.text.display import dollars
from goalward.ledger.apply import COMPACTION
from goalward.ledger.reuse import reusable
from goalward.protocol.calls import AskModel
from goalward.protocol.chat import ChatMessage, ToolCall, TranscriptNode
from goalward.protocol.compaction import Compaction, Fit
from goalward.protocol.conversation_records import Earlier, Purpose
from goalward.protocol.events import ModelCalled
from goalward.protocol.failure import Failure, FailureError, failed
from goalward.protocol.keys import numbered, reply_key
from goalward.protocol.references import readable
from goalward.protocol.supervision import Retry
from goalward.protocol.untrusted import Sources, joined
from goalward.protocol.usage import Spend, Usage
from goalward.protocol.work import ModelResult, ModelWork

from ..capacity import weight
from ..reporting.reporter import OUTAGE
from ..state.budget import FEW_PEERS
from ..state.frame import Frame
from ..state.run_state import RunState
from .call_activity import perform_for_frame


@dataclass
class ModelRequests:
    """The requests to a model that one call of `ctx.llm` makes."""

    run: RunState
    frame: Frame
    ref: str
    request: AskModel
    _: KW_ONLY
    timeout: float
    call: str | None = None
    """The key of the call. Without one, no later try at the frame gets these replies back."""
    prompt: str | None = None
    peers: int = 1
    attachments: tuple[dict[str, Any], ...] | None = None
    purpose: Purpose | None = None
    earlier: Earlier | None = None
    earlier_for_key: Earlier | None = None
    """What `earlier` was before any compaction."""
    usage: Usage = field(default_factory=Usage)
    untrusted: Sources = ()
    """The mark of all that the model has been given."""
    sent: int = 0
    """How many activities it has scheduled."""
    checks: int = 0
    """How many steering messages it has had checked."""
    cut_off: str | None = None
    """The id of the activity that was under way when the frame was stopped."""

    def __post_init__(self) -> None:
        self.switch_to(self.request)

    def switch_to(self, request: AskModel) -> None:
        """Use this request's tools and models from now on. After a hand-off, the default models are that agent's."""
        if not request.models and (agent := self.frame.handed_to) and (brief := self.run.briefs.get(agent.name)):
            request = with_fields(request, models=brief.models, declared_models=brief.declared_models)
        self.request, self._offer = request, self.frame.transcripts.add(request.offer)
        self.note_read(request.untrusted)

    def note_read(self, *marks: Sources) -> None:
        self.untrusted = joined(self.untrusted, *marks)

    @property
    def _models(self) -> tuple[str, ...]:
        return self.request.models or self.run.manifest.options.model

    def key_for(self, chain: TranscriptNode, place: str) -> str:
        """Return the ledger's key for a reply, or "" if none is kept. `place` begins with the request's number."""
        if self.call is None:
            return ""
        request = reply_key(self.frame.id, chain, self._offer, self._models, self.earlier_for_key)
        return numbered(request, self.call, place)

    async def take(self, number: int, transcript: TranscriptNode, key: str = "") -> ChatMessage:
        """Return the reply that the ledger has under this key, or else ask for one."""
        reply = await self.take_if_it_fits(number, transcript, key, None)
        assert isinstance(reply, ChatMessage)
        return reply

    async def take_if_it_fits(
        self, number: int, transcript: TranscriptNode, key: str, fit: Fit | None
    ) -> ChatMessage | Compaction:
        """As `take`, but for a history that does not fit, return the compaction that it needs first."""
        entry = self.frame.claims.result_for(self.run.ledger, key) if key else None
        if entry and (earlier := reusable(self.run.ledger, entry)):
            self.note_read(earlier.untrusted)
            if entry.name == COMPACTION:
                return Compaction.model_validate(earlier.value)
            message = ChatMessage.model_validate(earlier.value)
            await self._record_reused(number, message)
            return message
        result = await self._ask_each_model(number, transcript, key, fit)
        self.note_read(result.untrusted)
        self.run.reporter.set_delay(OUTAGE, None)
        if result.compaction is None:
            self.frame.reported.add(f"{self.ref}.{number}")
        return result.compaction or result.message

    async def _record_reused(self, number: int, message: ChatMessage) -> None:
        """Record the event for a reply that was reused, since no activity stands for it."""
        if f"{self.ref}.{number}" in self.frame.reported:
            return
        calls = tuple(ToolCall(id=call.id, name=call.name) for call in message.tool_calls)
        text = readable(message.text)[:1000]
        with self.frame.working():
            await self.run.capacity.pace(weight(self.prompt, text, [(call.id, call.name) * 2 for call in calls]))
        self.frame.reported.add(f"{self.ref}.{number}")
        stamp = self.run.reporter.stamp()
        where = {**self.frame.where, "ref": f"{self.ref}.{number}", "turn": number, "started_at": stamp["at"]}
        reply = {"model": message.model, "text": text, "tool_calls": calls, "ran": False, "purpose": self.purpose}
        prompt = self.prompt if number == 1 else None
        self.run.reporter.record_event(ModelCalled.model_validate({**stamp, **where, **reply, "prompt": prompt}))

    async def _ask_each_model(self, number: int, transcript: TranscriptNode, key: str, fit: Fit | None) -> ModelResult:
        """Return the reply of the first model that gives one."""
        failures: list[Failure] = []
        for model in self._models or (None,):
            try:
                return await self._within_budget(self._work(number, transcript, model, key, fit))
            except FailureError as error:
                if error.failure.kind not in ("model", "timeout", "crash", "missing"):
                    raise
                failures.append(error.failure)
        message = "; then ".join(failure.message for failure in failures)
        faults = [failure.model_fault for failure in failures]
        fault = "outage" if "outage" in faults else faults[-1]
        raise FailureError(Failure(kind="model", message=message, model_fault=fault))

    async def _within_budget(self, work: ModelWork) -> ModelResult:
        """Ask with an even share of the budget. If that is too small, wait for a larger one, and at last for all."""
        budget = self.run.budget
        peers = self.peers
        if not self.frame.is_undo:
            budget.check_default()
        while True:
            try:
                async with budget.share(self.frame.scope, peers) as allowance:
                    least = ROOMY_OUTPUT_TOKENS if peers > FEW_PEERS else 1
                    return await self._send(with_fields(work, allowance_usd=allowance, least_output_tokens=least))
            except FailureError as error:
                if error.failure.kind != "budget" or self.frame.scope.failure:
                    raise
                if peers == 1:
                    spent = f"budget {dollars(budget.limit)}, spent {dollars(budget.spend.charged)}"
                    raise failed("budget", f"{error.failure.message} ({spent})") from None
                peers = FEW_PEERS if peers > FEW_PEERS else 1
                self.peers = min(self.peers, FEW_PEERS)

    def _work(self, number: int, transcript: TranscriptNode, model: str | None, key: str, fit: Fit | None) -> ModelWork:
        request, manifest = self.request, self.run.manifest
        return ModelWork(
            retry=Retry(MODEL_ATTEMPTS, backoff=0.5),
            timeout=self.timeout,
            **self.frame.where,
            ref=f"{self.ref}.{number}",
            turn=number,
            model=model,
            transcript=transcript,
            offer=self._offer,
            prompt=self.prompt if number == 1 else None,
            attachments=self.attachments if number == 1 else None,
            purpose=self.purpose,
            earlier=self.earlier,
            fit=fit,
            prices=manifest.options.prices,
            is_declared=model in (*request.declared_models, *manifest.declared_models),
            identity=(request.model_identities if request.models else manifest.model_identities).get(model or ""),
            reuse_key=key,
            untrusted=self.untrusted,
        )

    async def _send(self, work: ModelWork) -> ModelResult:
        """Run one model activity, and charge the budget whether or not it succeeds."""
        self.sent += 1
        activity_id = f"{self.ref}-model-{self.sent}"
        try:
            reply = await perform_for_frame(
                self.run,
                self.frame,
                work,
                ModelResult,
                name="model",
                activity_id=activity_id,
                summary=work.prompt or f"Request {work.turn}, with the tools' results",
                on_stop="abandon" if work.allowance_usd is None else "await_bill",
            )
        except FailureError as error:
            self._charge(error.failure.spend)
            self.cut_off = activity_id if error.failure.kind == "cancelled" else None
            # Once charged, the spend must not travel on: a scope that stops with it would hand it to other calls.
            raise FailureError(with_fields(error.failure, spend=Spend())) from None
        self._charge(reply.spend)
        return reply

    def _charge(self, spend: Spend) -> None:
        self.usage += spend.usage
        self.run.budget.charge(spend)
        self.run.reporter.details.show_spend(self.run.budget.spend)
