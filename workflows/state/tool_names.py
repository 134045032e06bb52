"""Keeps two tools of one name from sharing a call's key. Pure: no Temporal calls.

A key is made from the tool's name and arguments. If one run called two such tools alike, the second would get the
first one's approval and result, and never run.
"""

from collections.abc import Sequence

from goalward.protocol.calls import ToolPolicy
from goalward.protocol.failure import failed

_MOST_NAMESAKES = 16


class ToolNames:
    """The side-effect and approval tools that this execution has called."""

    def __init__(self) -> None:
        self._by_name: dict[str, list[ToolPolicy]] = {}
        self._by_key: dict[str, ToolPolicy] = {}
        self._different: list[tuple[ToolPolicy, ToolPolicy]] = []

    def note(self, tool: ToolPolicy) -> tuple[ToolPolicy, ...]:
        """Note a call, and return the namesakes called lately. Only a worker can tell if they are the same tool."""
        others = [known for known in self._by_name.get(tool.name, ()) if known != tool][-_MOST_NAMESAKES:]
        self._by_name[tool.name] = [*others, tool]
        return tuple(others)

    def claim(self, key: str, tool: ToolPolicy, other_tools: Sequence[ToolPolicy]) -> None:
        """Give the key to the tool, or raise FailureError if a tool that is known to be another one has it."""
        self._different += [(tool, other) for other in other_tools if (tool, other) not in self._different]
        first = self._by_key.setdefault(key, tool)
        if (tool, first) in self._different or (first, tool) in self._different:
            raise failed(
                "invalid",
                f'not run: this run has called another tool named "{tool.name}" with the same arguments, and the two '
                "calls would count as one. Give one tool another name=, or its MCP server a prefix=",
            )
