"""Tells a definition that is run again, as in a notebook's cell or a reloaded module, from a second definition."""

import sys
from dataclasses import dataclass
from types import CodeType, FrameType


@dataclass(frozen=True, eq=False)
class Origin:
    """The top-level code that was running when something was declared. Outside any, as in a thread, `code` is None."""

    module: str = ""
    code: CodeType | None = None

    def replaces(self, earlier: "Origin") -> bool:
        """Return whether this is a later execution of top-level code in the same module."""
        return bool(self.code and earlier.code) and self.module == earlier.module and self.code is not earlier.code


def current_origin() -> Origin:
    """Return the origin of what the caller is declaring."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return Origin(frame.f_globals.get("__name__", ""), frame.f_code) if frame else Origin()


def is_redefinition(one: type, other: type) -> bool:
    """Return whether two different classes come from one `class` statement's place, which has then run twice."""
    return one is not other and (one.__module__, one.__qualname__) == (other.__module__, other.__qualname__)


def defined_twice(cls: type) -> str:
    """Say what happened, and what to do, when `is_redefinition` holds for a message class."""
    return (
        f"the class {cls.__name__} has been defined again, and part of the agent still has the old one. In a notebook, "
        "run the cells of its actions and goals again; elsewhere, define the class once, at module level"
    )
