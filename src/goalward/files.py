"""Reads the files that users supply, in the encodings that people save them in and up to a size limit."""

import contextlib
import json
import re
import stat
from pathlib import Path
from typing import BinaryIO

from goalward.errors import GoalwardError

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_CODE_PAGES = ("cp1252", "cp932")
"""Those of Windows. With the other Latin ones as candidates, a short Western file is often misread."""
_OTHER_SCRIPTS, _WORD_OF_THOSE = ("cp1251", "gb18030", "cp949", "cp950"), re.compile(rb"[\x80-\xff].[\x80-\xff]")
"""They are candidates only where there is such a word, or "José" could be read as "Josй", and "25°C" as Korean."""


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
        GoalwardError: It is over `limit` bytes, or is not text. The message calls it `name`.
    """
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise GoalwardError(f"{name} is over the limit of {limit // 2**20} MiB.")
    try:
        text = data.decode(json.detect_encoding(data))  # Unlike a detector, this is right for the shortest Unicode too.
    except UnicodeDecodeError:
        if not (text := decoded(data) or ""):
            raise GoalwardError(f"{name} is not text, or is damaged. Save it as UTF-8.") from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def decoded(data: bytes) -> str | None:
    """Return the text that the bytes hold, or None if they hold none."""
    import chardet

    candidates = (*_UNICODE, *_CODE_PAGES, *(_OTHER_SCRIPTS if _WORD_OF_THOSE.search(data) else ()))
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=candidates, prefer_superset=True)
    try:
        return data.decode(found["encoding"]) if found["encoding"] else None
    except UnicodeDecodeError:
        return None


def make_private(*paths: Path) -> None:
    """Make each of these files private if all users can read it. One that is shared with a group alone stays so."""
    for path in paths:
        with contextlib.suppress(OSError):  # There is no such file, or it is another user's.
            if path.is_file() and path.stat().st_mode & stat.S_IROTH:
                path.chmod(0o600)
