"""`with_fields(record, name=value)`: a copy of a pydantic model with some fields changed.

Nothing checks the names and values that are given to `model_copy(update=...)`. mypy does check those given to
`dataclasses.replace`, and takes a model for a dataclass, so it is told that this is that function.
"""

from typing import TYPE_CHECKING, Any

__all__ = ["with_fields"]

if TYPE_CHECKING:
    from dataclasses import replace as with_fields
else:

    def with_fields(record: Any, /, **fields: Any) -> Any:
        return record.model_copy(update=fields)
