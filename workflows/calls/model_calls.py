"""One model turn: within the budget, and on to the fallback models if it fails."""

from dataclasses import dataclass, field

from goalward.limits import MODEL_ATTEMPTS
from goalward.records.chat import TranscriptNode
from goalward.records.failure import FailureError, failed
from goalward.records.supervision import Retry
from goalward.records.usage import Spend, Usage
from goalward.records.work import ModelResult, ModelWork
from goalward.text.display import dollars

from ..state.budget import FEW_PEERS
from ..state.run_state import RunState
from ..state.step_state import StepState
from .call_activity import perform_for_step

_ROOMY_OUTPUT_TOKENS = 2048
"""A call among many takes its small share only if that buys this much. A reply that is cut off is paid for in vain."""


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
    usage: Usage = field(default_factory=Usage)
    _requests: int = 0

    async def take(self, turn: int, transcript: TranscriptNode) -> ModelResult:
        """Return the reply of the first model that gives one."""
        errors: list[str] = []
        for model in self.models or self.run.manifest.options.model or (None,):
            try:
                return await self._within_budget(turn, transcript, model)
            except FailureError as error:
                if error.failure.kind not in ("model", "timeout", "crash"):
                    raise
                errors.append(error.failure.message)
        raise failed("model", "; then ".join(errors))

    async def _within_budget(self, turn: int, transcript: TranscriptNode, model: str | None) -> ModelResult:
        """Ask with an even share of the budget. If that is too small, wait for a larger one, and at last for all."""
        budget = self.run.budget
        peers = self.peers
        while True:
            try:
                async with budget.share(self.step.scope, peers) as allowance:
                    least = _ROOMY_OUTPUT_TOKENS if peers > FEW_PEERS else 1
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
        self._requests += 1
        work = ModelWork(
            retry=Retry(MODEL_ATTEMPTS, backoff=0.5),
            timeout=self.timeout,
            step=self.step.number,
            ref=f"{self.ref}.{turn}",
            turn=turn,
            model=model,
            transcript=transcript,
            offer=self.spec,
            prompt=self.prompt if turn == 1 else None,
            allowance_usd=allowance,
            least_output_tokens=least_tokens,
            prices=self.run.manifest.options.prices,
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
