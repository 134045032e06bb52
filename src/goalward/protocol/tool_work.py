"""What the workflow asks of activities for a call of a tool, and what they answer."""

from operator import not_
from typing import Any, Literal

from pydantic import Field

from goalward.protocol.base_work import EffectWork, RoundResult, Work, WorkResult
from goalward.protocol.calls import ToolPolicy
from goalward.protocol.chat import tool_content
from goalward.protocol.edits import Edit
from goalward.protocol.finished_calls import KeyedEffect, Refusal
from goalward.protocol.hook_records import HookNotes
from goalward.protocol.identity import Identity
from goalward.protocol.ledger_entries import Entry
from goalward.protocol.mcp_tasks import Unfinished
from goalward.protocol.record import Flag, Rare, Record
from goalward.protocol.references import readable


class ToolUse(Record):
    """One call of a tool."""

    step: int
    item: Rare[int] = None
    ref: str
    """Names the call by its step, call, model request and position. Unlike a model's ids, it is unique."""
    id: str
    tool: str
    arguments: Any


class ToolWork(EffectWork):
    """Run one call of a tool."""

    kind: Literal["tool"] = "tool"
    use: ToolUse
    source: str
    identity: Identity | None = None
    key: str
    max_result_bytes: int
    is_for_code: Rare[bool] = None
    """Whether `ctx.call` gets the result, so that no part of it may be hidden."""
    arguments_key: str = ""
    reuse_key: str = ""
    """The key of a lookup in the ledger."""
    entry: Rare[Entry] = None
    """For a side effect: its entry in the ledger, with only the start of its arguments."""
    edit: Rare[Edit] = None
    frame: Rare[str] = None
    """For a tool that takes `ctx`: the key of its frame."""
    reader: Rare[str] = None
    """As in `Fit`."""
    is_untrusted: Flag = False
    """What the tool's policy said when it was offered. It counts beside what today's code says."""
    screened: Rare[HookNotes] = None
    """Set if the call was screened, and `before_tool` with it: what that has done."""
    unfinished: Rare[Unfinished] = None
    """For an MCP server's tool: where the round before this one has left the call."""

    @property
    def only_follows(self) -> bool:
        """Whether this round sends no call, and so may be repeated whatever the tool does."""
        return bool(self.unfinished and (self.unfinished.task or self.unfinished.is_abandoned))


NOT_RUN_AGAIN = "Not run again"
REPEAT_REMARK = NOT_RUN_AGAIN + ": {tool} was already called with {how}. The result of that call follows."


class ToolResult(RoundResult):
    value: Any
    excerpt: str = Field(default="", exclude_if=not_)
    """Set if the value is too large for a model, and is stored: what the model is given in its place."""
    remark: str = Field(default="", exclude=True)
    """What the workflow tells the model before the result."""
    unfinished: Rare[Unfinished] = None
    """Set, with `suspended`, if an MCP server has not ended the call yet."""

    @property
    def text(self) -> str:
        """The result as text, in which attachments are only named."""
        content = tool_content(self.value)
        return content if isinstance(content, str) else str(content[0]["text"])

    @property
    def content(self) -> str | list[dict[str, Any]]:
        """What the model is given. With a remark, a stored result is given as its preview."""
        if self.excerpt:
            return f"{self.remark}\n{self.excerpt}" if self.remark else self.excerpt
        if self.remark:
            return f"{self.remark}\n{ToolResult(value=readable(self.value)).text}"
        return tool_content(self.value)


class BeforeToolWork(Work):
    """Run the hooks' `before_tool` on a call that the workflow carries out itself: a sub-agent's, or a hand-off."""

    kind: Literal["before_tool"] = "before_tool"
    use: ToolUse


class KeepWork(Work):
    """Make a `ToolResult` of a sub-agent's result: run the hooks' `after_tool`, and store it if it is too large."""

    kind: Literal["keep"] = "keep"
    use: ToolUse
    value: Any
    max_result_bytes: int
    reader: Rare[str] = None


class ScreenWork(Work):
    """Validate a guarded tool's arguments, ask its rules, and find out whether the call needs an approval."""

    kind: Literal["screen"] = "screen"
    use: ToolUse
    source: str
    identity: Identity | None = None
    key_seed: tuple[str, ...] = ()
    """What the call's idempotency key is made from, beside the tool and its arguments."""
    namesakes: tuple[ToolPolicy, ...] = ()
    """The policies that the run has screened under this tool's name, and that may belong to other tools."""
    edit: Rare[dict[str, Any]] = None
    """An approver's values, which replace those among the arguments."""
    top_run: Rare[str] = None
    """For a tool with `key=`: the run that knows of the effects of the whole conversation."""
    hooks_may: Rare[Literal["change", "block"]] = None
    """What `before_tool` may do. It does not change what a person has approved, and is not asked twice."""
    reuse_key: Rare[str] = None
    """For a side effect: the key under which the ledger keeps the arguments, if `before_tool` changes them."""


class ScreenResult(WorkResult):
    arguments: Any
    """With defaults filled in and values in one spelling, so that equal calls compare equal. After an edit, they are
    as they were given, since the tool's call validates them again and a validator may change a value each time."""
    needs_approval: bool
    """Whether the tool's own `approval=` wants one."""
    is_safe: Flag = False
    """For a marked caller: whether the rules in `safe_if` hold."""
    key: str = ""
    """The call's idempotency key. The activity makes it, since the workflow does not see large arguments."""
    arguments_key: str = ""
    """The key of all the arguments. It differs from `key` for a tool that names some of them in `key=`."""
    identity: str = ""
    """For a tool with `key=`: the `Effect.identity`."""
    made_elsewhere: Rare[KeyedEffect] = None
    """The effect with that identity, if a turn or a run of the same conversation has had it or may have."""
    other_tools: tuple[ToolPolicy, ...] = ()
    """The policies among the work's `namesakes` that belong to other tools than this one."""
    refusal: Rare[Refusal] = None
    tools_read: Rare[tuple[str, ...]] = None
    """The tools whose calls its rules have looked at."""
    description: Rare[str] = None
    """The tool's description, for the person who must approve the call."""
    parameters: Rare[dict[str, Any]] = None
    """The JSON Schema of the tool's arguments, for the form in which that person can edit them."""
