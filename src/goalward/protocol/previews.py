"""What people are shown of a value that may be stored."""

from typing import Any

from goalward.core.text.display import outline
from goalward.protocol.references import summary_of

APPROVAL_CHARACTERS = 3500


def outline_of(value: Any) -> str:
    """Return the JSON that a request for approval shows. For a stored value, it was made when that was stored."""
    summary = summary_of(value)
    return summary["preview"] if summary else outline(value, APPROVAL_CHARACTERS)
