"""Follows, in a history, the bodies that have begun and are not concluded."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from goalward.core.copying import with_fields
from goalward.core.text.display import step_name
from goalward.ledger.apply import as_result, with_remark
from goalward.protocol import keys
from goalward.protocol.bridge import CallBatch, NewCall
from goalward.protocol.calls import AskModel
from goalward.protocol.chat import ChatMessage, tool_message
from goalward.protocol.checkpoint import OpenFrame, OpenSubRun
from goalward.protocol.events import ModelCalled, ToolCalled
from goalward.protocol.failure import Failure
from goalward.protocol.said import Exchange
from goalward.protocol.tool_work import ToolResult, ToolWork
from goalward.protocol.untrusted import joined
from goalward.protocol.work import ActionResult, ActionWork, UndoWork


@dataclass
class FoldedFrame:
    """What a history has said so far of one body. `OpenFrame` describes the fields that it shares."""

    work: ActionWork | UndoWork
    body: str = ""
    """The id of its activity, while that may make calls."""
    is_at_work: bool = True
    failure: Failure | None = None
    numbers: dict[str, int] = field(default_factory=dict)
    reported: dict[str, None] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)
    silent_repeats: dict[str, None] = field(default_factory=dict)
    effects: dict[str, ToolWork] = field(default_factory=dict)
    sub_runs: dict[str, OpenSubRun] = field(default_factory=dict)
    prompts: dict[str, AskModel] = field(default_factory=dict)
    """By key, its calls of `ctx.llm`."""
    said: dict[str, ChatMessage] = field(default_factory=dict)
    """By `ref`, each reply and each tool's message."""
    _untrusted: tuple[str, ...] = ()
    """The marks of all its calls."""
    _attempt: int = 0
    _body_failures: dict[str, int] = field(default_factory=dict)
    """By a call's key, how often the body had failed when it made that call."""

    @classmethod
    def resuming(cls, frame: OpenFrame) -> "FoldedFrame":
        return cls(
            frame.work,
            is_at_work=frame.is_at_work,
            failure=frame.failure,
            numbers=dict(frame.numbers),
            reported=dict.fromkeys(frame.reported),
            failures=dict(frame.failures),
            silent_repeats=dict.fromkeys(frame.silent_repeats),
            effects={work.use.ref: work for work in frame.effects},
            sub_runs={one.entry.key: one for one in frame.sub_runs},
        )

    @property
    def is_undo(self) -> bool:
        return isinstance(self.work, UndoWork)

    @property
    def step_key(self) -> str:
        """The key of its step or item."""
        return keys.before_declines(self.work.key)

    @property
    def key(self) -> str:
        return keys.frame_key(self.step_key, self.is_undo)

    def begin_round(self, work: ActionWork | UndoWork, activity_id: str) -> None:
        self.work, self.body, self.is_at_work, self._attempt = work, activity_id, True, 0

    def set_aside(self, result: ActionResult) -> None:
        so_far = {"earlier_failures": result.failures, "in_doubt": result.in_doubt}
        self.work, self.body, self.is_at_work = self.work.model_copy(update=so_far), "", False

    def take_calls(self, batch: CallBatch) -> None:
        """Number the calls as the run did. A tool's call that has failed gets a new number when it is tried again."""
        if batch.caller.attempt < self._attempt:
            return
        self._attempt = batch.caller.attempt
        for call in batch.calls:
            if call.key not in self.numbers or self._is_tried_again(call, batch.caller.failures):
                self.numbers[call.key] = max(self.numbers.values(), default=0) + 1
                self._body_failures[call.key] = batch.caller.failures
            if isinstance(call.request, AskModel):
                self.prompts.setdefault(call.key, call.request)

    def take_event(self, event: ModelCalled | ToolCalled) -> None:
        """Note a call's event. For a call that ran, what the model got is noted from its activity first."""
        self._untrusted = joined(self._untrusted, event.untrusted)
        if event.interrupted or (isinstance(event, ModelCalled) and event.error):
            return
        self.reported[event.ref] = None
        if isinstance(event, ModelCalled):
            told = ChatMessage(role="assistant", content=event.text, tool_calls=event.tool_calls, model=event.model)
        else:
            told = tool_message(
                event.id, ToolResult(value=f"Error: {event.error}" if event.error else event.result).content
            )
        self.said.setdefault(event.ref, told)

    def take_tool_outcome(self, work: ToolWork, outcome: ToolResult | Failure) -> None:
        self.effects.pop(work.use.ref, None)
        ended = with_remark(outcome, work.edit)
        if ended.failure is None:
            self.said[work.use.ref] = tool_message(work.use.id, as_result(ended).content)
        elif ended.failure.kind != "cancelled":
            self.failures[work.use.ref] = ended.failure

    def exchanges(self, *, with_unfinished: bool) -> Iterator[Exchange]:
        """Yield what its calls of `ctx.conversation` have said."""
        for key, request in self.prompts.items():
            if request.purpose is None:
                continue
            said, is_finished = self._said_in(self._ref_of(key))
            number = int(key.rpartition("-")[2])
            if is_finished or with_unfinished:
                yield Exchange(
                    step=self.work.step,
                    step_key=self.step_key,
                    keys=keys.exchange_keys(self.step_key, self.is_undo, key, request.purpose, request.said, number),
                    purpose=request.purpose,
                    messages=(*request.said, *said),
                    prompt_length=len(request.said),
                    is_finished=is_finished,
                    untrusted=joined(request.untrusted, self._untrusted),
                )

    def record(self) -> OpenFrame:
        in_doubt = self.work.in_doubt or (self.is_at_work and self.failure is None)
        return OpenFrame(
            work=with_fields(self.work, in_doubt=in_doubt, routing=None),
            is_at_work=self.is_at_work,
            failure=self.failure,
            numbers=self.numbers,
            reported=tuple(self.reported),
            failures=self.failures,
            silent_repeats=tuple(self.silent_repeats),
            effects=tuple(with_fields(work, in_doubt=True, routing=None) for work in self.effects.values()),
            sub_runs=tuple(self.sub_runs.values()),
        )

    def _ref_of(self, call: str) -> str:
        return f"{step_name(self.work.step, self.work.item)}{'.undo' * self.is_undo}.{self.numbers[call]}"

    def _is_tried_again(self, call: NewCall, body_failures: int) -> bool:
        has_failed = call.request.kind == "tool" and self._ref_of(call.key) in self.reported
        return has_failed and body_failures > self._body_failures.get(call.key, 0)

    def _said_in(self, call: str) -> tuple[list[ChatMessage], bool]:
        """Return a tool loop's whole rounds of reply and results, and whether it has come to its answer."""
        said: list[ChatMessage] = []
        number = 1
        while reply := self.said.get(f"{call}.{number}"):
            refs = [f"{call}.{number}.{position}" for position, _ in enumerate(reply.tool_calls, 1)]
            if not refs:
                return [*said, reply], True
            if not all(ref in self.said for ref in refs):
                break
            said, number = [*said, reply, *(self.said[ref] for ref in refs)], number + 1
        return said, False
