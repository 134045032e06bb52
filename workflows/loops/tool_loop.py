"""The tool loop: model requests and their tool calls, until the model answers or a limit is reached."""

import dataclasses
from typing import Any

from goalward.core.copying import with_fields
from goalward.core.limits import MAX_COMPACTIONS
from goalward.ledger.activity_events import attachments_of, prompt_of
from goalward.ledger.apply import call_key
from goalward.ledger.saved_loops import effects_within, saved_loop
from goalward.protocol.bridge import NewCall
from goalward.protocol.calls import AskModel, CallResult
from goalward.protocol.chat import ChatMessage, TranscriptNode, item
from goalward.protocol.compaction import Compaction, Fit
from goalward.protocol.conversation_records import Earlier
from goalward.protocol.failure import FailureError
from goalward.protocol.identity import AgentName
from goalward.protocol.keys import exchange_keys
from goalward.protocol.said import Exchange, history_of
from goalward.protocol.stored_results import READER
from goalward.protocol.untrusted import input_source

from ..calls.model_requests import ModelRequests
from ..state.frame import Frame
from ..state.run_state import RunState
from .briefs import take_over
from .compactions import Compacting, NoSummary, SummaryTooLong
from .continuing import Pauses
from .loop_history import LoopHistory
from .reply_calls import ReplyCalls
from .steering_reads import read_steering

_MOST_EFFECTS_KEPT = 500


class ToolLoop:
    """One call of `ctx.llm`, or a declared agent's."""

    def __init__(self, run: RunState, frame: Frame, ref: str, call: NewCall, request: AskModel) -> None:
        self._run, self._frame, self._key, self._request = run, frame, call.key, request
        self._requests = ModelRequests(
            run,
            frame,
            ref,
            request,
            timeout=frame.timeout,
            call=call.key,
            prompt=prompt_of(request),
            peers=run.peers(call.peers),
            attachments=attachments_of(request),
            purpose=request.purpose,
        )
        limits = run.manifest.options.model_copy(update=request.limits)
        self._calls = ReplyCalls(run, frame, ref, call.key, request, limits)
        self.history = LoopHistory(frame.transcripts, request.base, request.messages, self._first_asked())
        self._exchanges: list[ChatMessage] = []
        """The messages of the turn's earlier exchanges, before any compaction."""
        self._is_compacted_only_if_refused = False
        # A call that only classifies or extracts must not swallow what is meant for the agent.
        is_agent = request.tools or request.purpose == "chat" or frame.is_declared
        self._is_steered = bool(is_agent) and not (frame.is_inner or frame.is_undo)

    async def run(self) -> CallResult:
        """Return the call's result. A call of `ctx.conversation` also adds what was said to the run's exchanges."""
        frame, purpose, prompt = self._frame, self._request.purpose, self._request.said
        if self._request.is_one_request:
            return await self._ask_once()
        if not (purpose and (turn := self._run.exchanges.turn)):
            return await self._ask_until_answered()
        keys = exchange_keys(frame.key, frame.is_undo, self._key, purpose, prompt, self._number_among_equal_prompts())
        earlier = self._run.exchanges.before(keys, prompt)
        self._exchanges = history_of(earlier)
        self._requests.note_read(turn.untrusted, *(exchange.untrusted for exchange in earlier))
        self._requests.earlier_for_key = Earlier(turn=turn, items=tuple(item(one)[0] for one in self._exchanges))
        result, state = await self._ask_until_answered(), self.history.state
        if frame.is_inner:  # It would come before the message that has led to it.
            return result
        said = tuple(one for one in state.said if not one.is_instruction)
        if originals := state.originals:
            stand_ins = sum(not one.is_instruction for one in state.said[: originals.stand_ins])
            originals = with_fields(originals, stand_ins=stand_ins)
        self._run.exchanges.add(
            Exchange(
                step=frame.number,
                step_key=frame.key,
                keys=keys,
                purpose=purpose,
                messages=said,
                prompt_length=sum(not one.is_instruction for one in state.said[: state.prompt_length]),
                is_finished=result.failure is None,
                was_refused=bool(result.failure and result.failure.kind == "refused") or None,
                cut_off=self._requests.cut_off if purpose == "chat" else None,
                originals=originals,
                untrusted=result.untrusted,
            )
        )
        return result

    def _first_asked(self) -> TranscriptNode | None:
        """Return the chain to begin with. A system prompt that has changed since the call was first made is no part."""
        if self._frame.is_declared:
            return TranscriptNode(parent=None, items=tuple(item(one)[0] for one in self._request.said))
        asked = self._run.ledger.entries[call_key(self._frame.id, self._key)].asked
        return asked.opening if asked else None

    def _number_among_equal_prompts(self) -> int:
        """Return how many calls of the body's current start have had this prompt, up to this one."""
        frame, prompt, number = self._frame, prompt_of(self._request) or "", 0
        for entry in self._run.ledger.calls_of(frame.id):
            if (call := entry.key.partition(":")[2]) == self._key:
                break
            number += bool(call in frame.claims.calls and entry.asked and entry.asked.text == prompt)
        return number + 1

    async def _ask_until_answered(self) -> CallResult:
        """Ask the model and run its tool calls, again and again, until it answers or the call fails."""
        history, requests, pauses = self.history, self._requests, Pauses(self._run, self._frame)
        try:
            await self._resume()
            while True:
                self._frame.loops[self._key] = with_fields(
                    history.state, usage=requests.usage, untrusted=requests.untrusted
                )
                await pauses.pause_if_due(requests.sent)
                reply = await self._next_reply()
                stop = self._calls.limit_reached(history.state, reply.tool_calls) if reply.tool_calls else None
                answers = await self._calls.answer(
                    history.state.replies + 1, reply.tool_calls, stop, requests.untrusted
                )
                requests.note_read(answers.untrusted)
                history.add_round(reply, answers.messages)
                if failure := stop or answers.outage:
                    raise FailureError(failure)
                if not reply.tool_calls:
                    return self._result(message=reply, opening=history.opening)
                if answers.effects:
                    state, effects = history.state, (*history.state.effects, *answers.effects)[-_MOST_EFFECTS_KEPT:]
                    count = state.effect_count + len(answers.effects)
                    history.state = with_fields(state, effects=effects, effect_count=count)
                if answers.hands_to:
                    await self._hand_to(answers.hands_to)
        except FailureError as error:
            return self._result(failure=error.failure)

    async def _ask_once(self) -> CallResult:
        """Return the model's reply to the messages as they are. Their owner keeps and shortens its own history."""
        history, requests = self.history, self._requests
        requests.purpose = "openai"
        try:
            reply = await requests.take(1, history.node, requests.key_for(history.state.chain, "1"))
        except FailureError as error:
            return self._result(failure=error.failure)
        history.add_round(reply, [])
        return self._result(message=reply, opening=history.opening)

    def _result(self, **ending: Any) -> CallResult:
        requests = self._requests
        return CallResult(**ending, transcript=self.history.head, usage=requests.usage, untrusted=requests.untrusted)

    async def _resume(self) -> None:
        """Go on from where an earlier execution has left the loop, if one has."""
        ledger, frame = self._run.ledger, self._frame
        if (state := saved_loop(ledger, frame.id, self._key)) is None:
            return
        for effect in effects_within(ledger, frame.id, self._key, state):
            frame.claims.effects[effect.key].add(self._key)
        self._requests.usage = state.usage
        self._requests.note_read(state.untrusted)
        self.history.start_over(state)
        if state.handed_to:
            await self._hand_to(state.handed_to)

    async def _hand_to(self, agent: AgentName) -> None:
        """Go on with the same history, under this agent's system prompt, tools and models."""
        request = await take_over(self._run, self._frame, agent)
        self._requests.switch_to(request)
        self._calls = dataclasses.replace(self._calls, request=request)
        system = [message for message in request.messages if message.is_instruction]
        self.history.start_over(with_fields(self.history.state, handed_to=agent), system)

    async def _next_reply(self) -> ChatMessage:
        """Return the model's next reply, after any steering and any compactions."""
        history, requests, number = self.history, self._requests, self.history.state.replies + 1
        for compactions in range(MAX_COMPACTIONS + 1):
            place = f"{number}c{compactions}" if compactions else str(number)
            if self._is_steered:
                await read_steering(requests, history, place)
            if history.state.steering and self._run.manifest.untrusted_input:
                requests.note_read((input_source(self._run.manifest.agent),))
            exchanges = self._exchanges_to_send()
            if requests.earlier_for_key and (turn := self._run.exchanges.turn):
                requests.earlier = Earlier(turn=turn, items=tuple(map(self._frame.transcripts.add, exchanges)))
            fit = Fit(
                limit=self._calls.limits.max_history_tokens,
                room=history.state.room,
                only_if_refused=self._is_compacted_only_if_refused,
                compactions=compactions,
                reader=self._calls.reader,
                originals_from=self._originals_from(),
            )
            key = requests.key_for(history.state.chain, place)
            if compactions == MAX_COMPACTIONS:
                break
            if isinstance(outcome := await requests.take_if_it_fits(number, history.node, key, fit), ChatMessage):
                return outcome
            await self._compact(outcome, place, exchanges)
        return await requests.take(number, history.node, key)

    def _originals_from(self) -> int | None:
        """Return the `Fit.originals_from` of the next request."""
        if not (self._request.purpose and self._run.turn) or self._frame.is_inner:
            return None
        return originals.stand_ins if (originals := self.history.state.originals) else 0

    def _exchanges_to_send(self) -> list[ChatMessage]:
        """Return the turn's earlier exchanges, as this loop's compactions or an earlier loop's have left them."""
        if (own := self.history.state.exchanges) is not None:
            return list(own)
        before, after = self._run.exchanges.shortened
        return (
            [*after, *self._exchanges[len(before) :]] if self._exchanges[: len(before)] == before else self._exchanges
        )

    async def _compact(self, plan: Compaction, place: str, exchanges: list[ChatMessage]) -> None:
        history, reader = self.history, (self._calls.reader or READER) if self._calls.request.tools else None
        if plan.cause == "overflow":
            history.state = with_fields(history.state, room=plan.room)
        try:
            await Compacting(self._requests, history, plan, place, reader).carry_out(exchanges)
        except SummaryTooLong:
            history.state = with_fields(history.state, room=plan.room // 2)
        except NoSummary:
            self._is_compacted_only_if_refused = True
        if plan.exchanges and history.state.exchanges is not None:
            self._run.exchanges.shortened = (self._exchanges, list(history.state.exchanges))
