"""One model turn: within the budget, and on to the fallback models if it fails."""

from dataclasses import dataclass

from goalward.records.chat import TranscriptNode as Link
from goalward.records.failure import FailureError, failed
from goalward.records.supervision import Retry
from goalward.records.usage import Usage
from goalward.records.work import ModelResult as Replied
from goalward.records.work import ModelWork
from goalward.text.display import dollars

from .dispatch import perform
from .limits import MODEL_ATTEMPTS
from .scope import Scope
from .state import RunState


@dataclass
class Conversation:
    run: RunState
    scope: Scope
    step: int
    ref: str
    offer: str
    models: tuple[str, ...]
    timeout: float
    prompt: str | None
    peers: int = 1
    usage: Usage = Usage()  # noqa: RUF009 (frozen)
    _requests: int = 0

    async def turn(self, number: int, transcript: Link) -> Replied:
        errors: list[str] = []
        for model in self.models or self.run.manifest.options.model or (None,):
            try:
                return await self._within_budget(number, transcript, model)
            except FailureError as error:
                if error.failure.kind not in ("model", "timeout", "crash"):
                    raise
                errors.append(error.failure.message)
        raise failed("model", "; then ".join(errors))

    async def _within_budget(self, number: int, transcript: Link, model: str | None) -> Replied:
        budget, peers = self.run.budget, self.peers
        while True:
            try:
                async with budget.share(self.scope, peers) as allowance:
                    return await self._request(number, transcript, model, allowance)
            except FailureError as error:
                if error.failure.kind != "budget" or self.scope.failure:
                    raise
                if peers == 1:
                    spent = f"budget {dollars(budget.limit)}, spent {dollars(budget.spend.charged)}"
                    raise failed("budget", f"{error.failure.message} ({spent})") from None
                peers = 1  # Its share was too small; all that the others leave may be enough.

    async def _request(self, number: int, transcript: Link, model: str | None, allowance: float | None) -> Replied:
        self._requests += 1
        work = ModelWork(
            retry=Retry(MODEL_ATTEMPTS, backoff=0.5),
            timeout=self.timeout,
            step=self.step,
            ref=f"{self.ref}.{number}",
            turn=number,
            model=model,
            transcript=transcript,
            offer=self.offer,
            prompt=self.prompt if number == 1 else None,
            allowance_usd=allowance,
            prices=self.run.manifest.options.prices,
        )
        try:
            replied = await perform(
                self.run.reporter,
                self.scope,
                work,
                Replied,
                name="model",
                activity_id=f"{self.ref}-model-{self._requests}",
                summary=work.prompt or f"Turn {number}, with the tools' results",
            )
        except FailureError as error:
            self.usage += error.failure.spend.usage
            raise
        self.usage += replied.spend.usage
        return replied
