"""The tool loop: model turns and their tool calls, until the model answers or a limit is reached."""

import asyncio
import json

from goalward.records.calls import AskModel, CallResult
from goalward.records.chat import ChatMessage, ToolCall, tool_message
from goalward.records.failure import Failure, FailureError
from goalward.records.work import ToolResult as ToolReturned
from goalward.records.work import ToolUse
from goalward.text.display import choices, count

from .lifecycle import history_is_full
from .limits import INLINE_BYTES, MAX_BATCH_BYTES, MIB
from .model_calls import Conversation
from .tool_calls import Toolbox


class ToolLoop:
    def __init__(self, conversation: Conversation, toolbox: Toolbox, request: AskModel) -> None:
        self._conversation = conversation
        self._toolbox = toolbox
        self._request = request
        self._tools = {tool.name: tool for tool in request.tools}
        self._limits = conversation.run.manifest.options.model_copy(update=request.limits)
        self._calls = 0
        self._by_id: dict[str, tuple[str, object, ToolReturned | Failure]] | None = {}
        """Earlier results; None once the model has used one id for two different calls."""

    async def run(self) -> CallResult:
        conversation, transcripts = self._conversation, self._conversation.run.transcripts
        head, link = transcripts.extend(self._request.base, self._request.messages)
        opening, turn = head, 0
        try:
            while True:
                turn += 1
                message = (await conversation.turn(turn, link)).message
                if not message.tool_calls:
                    head, _ = transcripts.extend(head, [message])
                    return CallResult(message=message, opening=opening, transcript=head, usage=conversation.usage)
                stop = self._limit_reached(turn, message.tool_calls)
                results = await self._answer(turn, message.tool_calls, stop)
                head, link = transcripts.extend(head, [message, *results])
                if stop:
                    raise FailureError(stop)
        except FailureError as error:
            return CallResult(failure=error.failure, transcript=head, usage=conversation.usage)

    def _limit_reached(self, turn: int, calls: tuple[ToolCall, ...]) -> Failure | None:
        limits = self._limits
        self._calls += len(calls)
        sizes = [len((call.raw_arguments or call.arguments).encode()) for call in calls]
        largest = max(sizes)
        if turn >= limits.max_turns:
            message = f"the model still wanted tools after {count(turn, 'turn')}; raise max_turns to allow more"
            return Failure(kind="turn_limit", message=message)
        if self._calls > limits.max_tool_calls:
            message = f"the model asked for {self._calls} tool calls, and max_tool_calls is {limits.max_tool_calls}"
            return Failure(kind="interrupted", message=message)
        if largest > limits.max_argument_bytes:
            limit = f"max_argument_bytes is {limits.max_argument_bytes}"
            return Failure(kind="interrupted", message=f"a tool call had {largest} bytes of arguments, and {limit}")
        if sum(size for size in sizes if size < INLINE_BYTES) > MAX_BATCH_BYTES:
            message = f"the calls of one reply had over {MAX_BATCH_BYTES // MIB} MiB of arguments"
            return Failure(kind="interrupted", message=message)
        return self._conversation.scope.failure or history_is_full(self._conversation.run.updates)

    async def _answer(self, turn: int, calls: tuple[ToolCall, ...], stop: Failure | None) -> list[ChatMessage]:
        conversation = self._conversation
        uses = [
            ToolUse(
                step=conversation.step,
                ref=f"{conversation.ref}.{turn}.{position}",
                id=call.id,
                tool=call.name,
                arguments=json.loads(call.arguments),
            )
            for position, call in enumerate(calls, 1)
        ]
        known = self._by_id or {}
        if any(use.id in known and known[use.id][:2] != (use.tool, use.arguments) for use in uses):
            self._by_id = None
        problems = [f"not run: {stop.message}" if stop else call.problem for call in calls]
        outcomes = await asyncio.gather(*map(self._outcome, uses, problems))
        return [
            tool_message(use.id, f"Error: {outcome.message}" if isinstance(outcome, Failure) else outcome.text)
            for use, outcome in zip(uses, outcomes, strict=True)
        ]

    async def _outcome(self, use: ToolUse, problem: str | None) -> ToolReturned | Failure:
        if problem is None and use.tool not in self._tools:
            problem = f'there is no tool "{use.tool}". {choices(use.tool, self._tools, "tools")}'
        outcome: ToolReturned | Failure
        if problem:
            outcome = Failure(kind="invalid", message=problem)
        elif self._by_id and use.id in self._by_id:
            outcome = self._by_id[use.id][2]
        else:
            try:
                outcome = await self._toolbox.use(self._tools[use.tool], use, self._limits.max_result_bytes)
            except FailureError as error:
                outcome = error.failure
            if self._by_id is not None:
                self._by_id[use.id] = (use.tool, use.arguments, outcome)
            return outcome
        if isinstance(outcome, Failure):
            self._toolbox.skip(use, error=outcome.message)
        else:
            self._toolbox.skip(use, result=outcome.value)
        return outcome
