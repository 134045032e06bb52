"""Reads the files that users supply, in any Unicode encoding and up to a size limit."""

import json
from pathlib import Path
from typing import BinaryIO

from goalward.errors import GoalwardError


def read_text(path: Path, limit: int) -> str:
    """Return a file's text, as `read_stream` does."""
    try:
        with path.open("rb") as file:
            return read_stream(file, str(path), limit)
    except OSError as error:
        raise GoalwardError(f"Cannot read {path}: {error.strerror}.") from None


def read_stream(stream: BinaryIO, name: str, limit: int) -> str:
    """Return the rest of a stream as text, with no byte-order mark and with every line ending as a line feed.

    Raises:
        GoalwardError: It is over `limit` bytes, or is not in a Unicode encoding. The message calls it `name`.
    """
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise GoalwardError(f"{name} is over the limit of {limit // 2**20} MiB.")
    try:
        # This is how `json.loads` decodes, and it suits any text with a byte-order mark or a Latin first letter.
        # A statistical detector takes some short UTF-8 and Latin-1 files for UTF-16, and would not say so.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise GoalwardError(f"{name}, line {line}: the text is not UTF-8 or UTF-16. Save it as UTF-8.") from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
