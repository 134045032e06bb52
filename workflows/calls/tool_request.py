"""One call of a tool, and who asks for it."""

from dataclasses import dataclass

from goalward.protocol.calls import ToolPolicy
from goalward.protocol.hook_records import HookNotes
from goalward.protocol.tool_work import ToolUse
from goalward.protocol.untrusted import Sources


@dataclass(frozen=True)
class ToolRequest:
    """A call that a body makes with `ctx.call`, or that a model asks for."""

    tool: ToolPolicy
    use: ToolUse
    call: str
    """The key of the body's call."""
    max_result_bytes: int
    untrusted: Sources
    """The caller's mark when it asked."""
    place: str = ""
    """For a model's call, which reply asked for it and its position there, such as "2.1"."""
    peers: int = 1
    """For a sub-agent, among how many calls to share the budget."""
    reader: str | None = None
    """As in `Fit`."""
    screened: HookNotes | None = None
    """As in `ToolWork`."""
    cleared_for: Sources = ()
    """As in `Frame`, for a call from that frame's own code."""

    @property
    def owner(self) -> str:
        """Its `Entry.call`."""
        return f"{self.call}/{self.place}"

    @property
    def is_risky(self) -> bool:
        """Whether untrusted text may have led to it, and it can do harm."""
        return self.tool.can_do_harm and any(source not in self.cleared_for for source in self.untrusted)
