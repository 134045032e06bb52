"""An approver's change to a tool call's arguments."""

from typing import Any

from goalward.protocol.record import Record

REPLACES = "$replaces"
"""A key that is true in an approver's edit if that has all the arguments, so that any other is left out."""


class Edit(Record):
    request: str
    """The id of the approval that it came with."""
    arguments: Any
    """All the arguments, before they are validated."""
    asked_key: str
    """The key of the call as it was asked for. The effect has this key, so asking for it again cannot repeat it."""
    edited_key: str
    """The key that a call with the edited arguments would have. Such a call is a repeat too."""
    remark: str
    """What the model is told."""
