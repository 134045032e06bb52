"""The tool loop: model turns and their tool calls, until the model answers or a limit is reached."""

import asyncio
import json

from goalward.derived.activity_events import attachments_of, prompt_of
from goalward.records.base import digest
from goalward.records.calls import AskModel, CallResult
from goalward.records.chat import ChatMessage, ToolCall, item, tool_message
from goalward.records.failure import Failure, FailureError
from goalward.records.references import summary_of
from goalward.records.said import Exchange
from goalward.records.work import ToolResult, ToolUse
from goalward.text.display import choices, count

from ..state.run_state import RunState
from ..state.step_state import StepState
from .history import earlier_for
from .model_calls import ModelTurns
from .tool_calls import use_tool
from .tool_events import record_call


class ToolLoop:
    """One call of `ctx.llm`."""

    def __init__(self, run: RunState, step: StepState, ref: str, key: str, request: AskModel, peers: int) -> None:
        """`key` is the call's key in the step's journal."""
        self._run, self._step, self._ref, self._request = run, step, ref, request
        self._key = key
        self._said = [message for message in request.messages if message.role not in ("system", "developer")]
        """What the call adds to a conversation."""
        spec = step.transcripts.add(request.offer)
        self._turns = ModelTurns(
            run,
            step,
            ref,
            spec,
            request.models,
            step.timeout,
            prompt_of(request),
            peers,
            request.declared_models,
            request.model_identities,
            attachments=attachments_of(request),
            purpose=request.purpose,
        )
        self._tools = {tool.name: tool for tool in request.tools}
        self._limits = run.manifest.options.model_copy(update=request.limits)
        self._calls = 0
        self._by_id: dict[str, tuple[str, object, ToolResult | Failure]] | None = {}
        """Earlier results by the model's ids; None once it has used one id for two different calls."""

    async def run(self) -> CallResult:
        """Return the call's result. A call of `ctx.conversation` also adds what was said to the run's exchanges."""
        step, purpose, prompt_length = self._step, self._request.purpose, len(self._said)
        if not (purpose and self._run.exchanges.turn):
            return await self._take_turns(None)
        # The journal's key changes with the system prompt. The prompt's names can change under a codec, if it is large.
        by_prompt = digest(purpose, [item(message)[0] for message in self._said], self._key.rpartition("-")[2])
        keys = tuple(digest(step.key, step.is_undo, one) for one in (self._key, by_prompt))
        result = await self._take_turns(keys)
        self._run.exchanges.add(
            Exchange(
                step=step.number,
                step_key=step.key,
                keys=keys,
                purpose=purpose,
                messages=tuple(self._said),
                prompt_length=prompt_length,
                is_finished=result.failure is None,
            )
        )
        return result

    async def _take_turns(self, exchange_keys: tuple[str, ...] | None) -> CallResult:
        """Ask the model and run its tool calls in turn, until it answers or the call fails."""
        transcripts = self._step.transcripts
        head, node = transcripts.extend(self._request.base, self._request.messages)
        opening, turn = head, 0
        try:
            if exchange_keys:
                self._turns.earlier = await earlier_for(self._turns, exchange_keys, self._said)
            while True:
                turn += 1
                message = await self._turns.take(turn, node)
                if not message.tool_calls:
                    head, _ = transcripts.extend(head, [message])
                    self._said.append(message)
                    return CallResult(message=message, opening=opening, transcript=head, usage=self._turns.usage)
                stop = self._limit_reached(turn, message.tool_calls)
                results = await self._answer(turn, message.tool_calls, stop)
                head, node = transcripts.extend(head, [message, *results])
                self._said += [message, *results]
                if stop:
                    raise FailureError(stop)
        except FailureError as error:
            return CallResult(failure=error.failure, transcript=head, usage=self._turns.usage)

    def _limit_reached(self, turn: int, calls: tuple[ToolCall, ...]) -> Failure | None:
        """Return why this reply's calls must not run, or None if they may."""
        limits = self._limits
        self._calls += len(calls)
        largest = max(map(_argument_bytes, calls))
        if turn >= limits.max_turns:
            message = f"the model still wanted tools after {count(turn, 'turn')}; raise max_turns to allow more"
            return Failure(kind="turn_limit", message=message)
        if self._calls > limits.max_tool_calls:
            message = f"the model asked for {self._calls} tool calls, and max_tool_calls is {limits.max_tool_calls}"
            return Failure(kind="interrupted", message=message)
        if largest > limits.max_argument_bytes:
            limit = f"max_argument_bytes is {limits.max_argument_bytes}"
            return Failure(kind="interrupted", message=f"a tool call had {largest} bytes of arguments, and {limit}")
        return self._step.scope.failure or self._step.ending

    async def _answer(self, turn: int, calls: tuple[ToolCall, ...], stop: Failure | None) -> list[ChatMessage]:
        """Run one reply's calls, and return a message for the model with each result or error."""
        uses = [
            ToolUse(
                **self._step.where,
                ref=f"{self._ref}.{turn}.{position}",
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
        outcomes: list[ToolResult | Failure] = []
        for group in self._groups(uses):
            outcomes += await asyncio.gather(*(self._outcome(uses[n], problems[n]) for n in group))
        return [
            tool_message(use.id, f"Error: {outcome.message}" if isinstance(outcome, Failure) else outcome.content)
            for use, outcome in zip(uses, outcomes, strict=True)
        ]

    def _groups(self, uses: list[ToolUse]) -> list[list[int]]:
        """Return the positions of the calls that run together. One whose rules may look at the others runs alone."""
        groups: list[list[int]] = [[]]
        for position, use in enumerate(uses):
            if use.tool in self._tools and self._tools[use.tool].rules == "context":
                groups += [[position], []]
            else:
                groups[-1].append(position)
        return [group for group in groups if group]

    async def _outcome(self, use: ToolUse, problem: str | None) -> ToolResult | Failure:
        """Return one tool call's result or failure. A call whose id the model has used before is not run again."""
        if problem is None and use.tool not in self._tools:
            problem = f'there is no tool "{use.tool}". {choices(use.tool, self._tools, "tools")}'
        if problem:
            return await self._skip(use, Failure(kind="invalid", message=problem))
        if self._by_id and use.id in self._by_id:
            return await self._skip(use, self._by_id[use.id][2])
        outcome: ToolResult | Failure
        try:
            outcome = await use_tool(self._run, self._step, self._tools[use.tool], use, self._limits.max_result_bytes)
        except FailureError as error:
            outcome = error.failure
        if self._by_id is not None:
            self._by_id[use.id] = (use.tool, use.arguments, outcome)
        return outcome

    async def _skip(self, use: ToolUse, outcome: ToolResult | Failure) -> ToolResult | Failure:
        """Record a call that is not run, and return the outcome that the model gets for it."""
        if isinstance(outcome, Failure):
            await record_call(self._run, use, error=outcome.message)
        else:
            await record_call(self._run, use, result=outcome.value)
        return outcome


def _argument_bytes(call: ToolCall) -> int:
    stored = summary_of(call.arguments)
    return stored["size"] if stored else len((call.raw_arguments or call.arguments).encode())
