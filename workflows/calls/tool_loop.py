"""The tool loop: model requests and their tool calls, until the model answers or a limit is reached."""

import asyncio
import json
from collections.abc import Sequence

from goalward.core.text.display import choices, count
from goalward.core.text.numbers import float_or_text
from goalward.ledger.activity_events import attachments_of, prompt_of
from goalward.ledger.apply import call_key
from goalward.protocol.bridge import NewCall
from goalward.protocol.calls import AskModel, CallResult
from goalward.protocol.chat import ChatMessage, ToolCall, TranscriptNode, item, tool_message
from goalward.protocol.failure import Failure, FailureError
from goalward.protocol.keys import exchange_keys
from goalward.protocol.record import Record
from goalward.protocol.references import summary_of
from goalward.protocol.said import Exchange
from goalward.protocol.work import ToolResult, ToolUse

from ..state.frame import Frame
from ..state.run_state import RunState
from .earlier_turns import earlier_for
from .model_requests import ModelRequests
from .tool_calls import use_tool
from .tool_events import record_call
from .tool_request import ToolRequest


class LoopState(Record):
    """Where a tool loop stands. It follows from the call and the ledger's entries, so any execution can rebuild it."""

    transcript: TranscriptNode
    as_first_asked: TranscriptNode
    """The same, but with the system prompt that the call had when it was first made. Replies are kept under this."""
    said: tuple[ChatMessage, ...]
    """What the call adds to a conversation."""
    replies: int = 0
    tool_calls: int = 0

    def after(self, reply: ChatMessage, results: Sequence[ChatMessage], transcript: TranscriptNode) -> "LoopState":
        """Return the state once the transcript has been extended by a reply and its tools' results."""
        return LoopState(
            transcript=transcript,
            as_first_asked=TranscriptNode(parent=item(self.as_first_asked)[0], items=transcript.items),
            said=(*self.said, reply, *results),
            replies=self.replies + 1,
            tool_calls=self.tool_calls + len(reply.tool_calls),
        )


class ToolLoop:
    """One call of `ctx.llm`."""

    def __init__(self, run: RunState, frame: Frame, ref: str, call: NewCall, request: AskModel) -> None:
        self._run, self._frame, self._ref, self._key, self._request = run, frame, ref, call.key, request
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
        self._tools = {tool.name: tool for tool in request.tools}
        self._limits = run.manifest.options.model_copy(update=request.limits)
        self._opening, node = frame.transcripts.extend(request.base, request.messages)
        asked = run.ledger.entries[call_key(frame.id, call.key)].asked
        first = asked.opening if asked and asked.opening else node
        self._state = LoopState(transcript=node, as_first_asked=first, said=tuple(request.said))

    async def run(self) -> CallResult:
        """Return the call's result. A call of `ctx.conversation` also adds what was said to the run's exchanges."""
        frame, purpose, prompt = self._frame, self._request.purpose, self._request.said
        if not (purpose and self._run.exchanges.turn):
            return await self._ask_until_answered(None)
        keys = exchange_keys(frame.key, frame.is_undo, self._key, purpose, prompt, self._number_among_equal_prompts())
        result = await self._ask_until_answered(keys)
        self._run.exchanges.add(
            Exchange(
                step=frame.number,
                step_key=frame.key,
                keys=keys,
                purpose=purpose,
                messages=self._state.said,
                prompt_length=len(prompt),
                is_finished=result.failure is None,
                was_refused=bool(result.failure and result.failure.kind == "refused") or None,
            )
        )
        return result

    def _number_among_equal_prompts(self) -> int:
        """Return how many calls of the body's current start have had this prompt, up to this one."""
        frame, prompt, number = self._frame, prompt_of(self._request) or "", 0
        for entry in self._run.ledger.calls_of(frame.id):
            if (call := entry.key.partition(":")[2]) == self._key:
                break
            number += bool(call in frame.claims.calls and entry.asked and entry.asked.text == prompt)
        return number + 1

    async def _ask_until_answered(self, keys: tuple[str, ...] | None) -> CallResult:
        """Ask the model and run its tool calls, again and again, until it answers or the call fails."""
        head = self._opening
        try:
            if keys:
                self._requests.earlier = await earlier_for(self._requests, keys, self._request.said)
            while True:
                state = self._state
                reply = await self._requests.take(state.replies + 1, state.transcript, state.as_first_asked)
                stop = self._limit_reached(reply.tool_calls) if reply.tool_calls else None
                results = await self._answer(state.replies + 1, reply.tool_calls, stop)
                head, node = self._frame.transcripts.extend(head, [reply, *results])
                self._state = state.after(reply, results, node)
                if stop:
                    raise FailureError(stop)
                if not reply.tool_calls:
                    return CallResult(message=reply, opening=self._opening, transcript=head, usage=self._requests.usage)
        except FailureError as error:
            return CallResult(failure=error.failure, transcript=head, usage=self._requests.usage)

    def _limit_reached(self, calls: tuple[ToolCall, ...]) -> Failure | None:
        """Return why the next reply's calls must not run, or None if they may."""
        limits, number, asked = self._limits, self._state.replies + 1, self._state.tool_calls + len(calls)
        largest = max(map(_argument_bytes, calls))
        if number >= limits.max_turns:
            message = f"the model still wanted tools after {count(number, 'turn')}; raise max_turns to allow more"
            return Failure(kind="turn_limit", message=message)
        if asked > limits.max_tool_calls:
            message = f"the model asked for {asked} tool calls, and max_tool_calls is {limits.max_tool_calls}"
            return Failure(kind="interrupted", message=message)
        if largest > limits.max_argument_bytes:
            limit = f"max_argument_bytes is {limits.max_argument_bytes}"
            return Failure(kind="interrupted", message=f"a tool call had {largest} bytes of arguments, and {limit}")
        return self._frame.scope.failure or self._frame.ending

    async def _answer(self, number: int, calls: tuple[ToolCall, ...], stop: Failure | None) -> list[ChatMessage]:
        """Run one reply's calls, and return a message for the model with each result or error."""
        agents = sum(call.name in self._tools and self._tools[call.name].agent is not None for call in calls)
        outcomes: list[ToolResult | Failure] = []
        for group in self._groups(calls):
            outcomes += await asyncio.gather(
                *(self._outcome(calls[n], f"{number}.{n + 1}", stop, max(1, agents)) for n in group)
            )
        return [
            tool_message(call.id, f"Error: {outcome.message}" if isinstance(outcome, Failure) else outcome.content)
            for call, outcome in zip(calls, outcomes, strict=True)
        ]

    def _groups(self, calls: tuple[ToolCall, ...]) -> list[list[int]]:
        """Return the positions of the calls that run together.

        One whose rules may look at the others runs alone, and so does one that may repeat, since its order matters.
        """
        groups: list[list[int]] = [[]]
        for position, call in enumerate(calls):
            if (tool := self._tools.get(call.name)) and (tool.rules == "context" or tool.repeats):
                groups += [[position], []]
            else:
                groups[-1].append(position)
        return [group for group in groups if group]

    async def _outcome(self, call: ToolCall, place: str, stop: Failure | None, agents: int) -> ToolResult | Failure:
        """Return one tool call's result or failure. The model's id for it means nothing, as some use only one."""
        run, frame, problem = self._run, self._frame, f"not run: {stop.message}" if stop else call.problem
        ref, arguments = f"{self._ref}.{place}", json.loads(call.arguments, parse_float=float_or_text)
        use = ToolUse(**frame.where, ref=ref, id=call.id, tool=call.name, arguments=arguments)
        if problem is None and call.name not in self._tools:
            problem = f'there is no tool "{call.name}". {choices(call.name, self._tools, "tools")}'
        if problem:
            await record_call(run, frame, use, error=problem)
            return Failure(kind="invalid", message=problem)
        request = ToolRequest(self._tools[call.name], use, self._key, self._limits.max_result_bytes, place, agents)
        try:
            return await use_tool(run, frame, request)
        except FailureError as error:
            return error.failure


def _argument_bytes(call: ToolCall) -> int:
    stored = summary_of(call.arguments)
    return stored["size"] if stored else len((call.raw_arguments or call.arguments).encode())
