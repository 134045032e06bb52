"""Turns what a caller gives to `Run.send` into the parts of a signal."""

import json
from typing import Any

from goalward.authoring.serialization.list_types import class_of
from goalward.authoring.serialization.message_types import message_type, problem_with
from goalward.authoring.serialization.validation import Invalid, check_nesting, check_size
from goalward.authoring.serialization.values import plain_input
from goalward.core.errors import GoalwardError
from goalward.protocol.sent import MAX_ID_LENGTH, Envelope


def to_send(message: Any, id: str | None, type_name: str | None) -> tuple[str, Any, Envelope]:
    """Return the signal's name, the message's JSON data and its envelope, or raise GoalwardError."""
    if id is not None and not (isinstance(id, str) and 0 < len(id) <= MAX_ID_LENGTH and id.isprintable()):
        raise GoalwardError(f"A message's id must be 1 to {MAX_ID_LENGTH} printable characters, not {id!r:.80}.")
    cls = class_of(message)
    if type_name is None and (isinstance(message, type) or problem_with(cls)):
        raise GoalwardError(f'send takes a message, or JSON data with type="ClassName", not {message!r:.80}.')
    try:
        if type_name is None:
            classes = tuple(ancestor.__name__ for ancestor in cls.__mro__)
            return cls.__name__, message_type(cls).encode(message).data, Envelope(id=id, classes=classes)
        data = plain_input(message, "the message")
        check_nesting(data, "the message")
        check_size(len(json.dumps(data)), "the message")
    except Invalid as error:
        raise GoalwardError(f"Nothing was sent: {error}.") from None
    return type_name, data, Envelope(id=id)
