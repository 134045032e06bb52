"""Reads the files that users supply, in the encodings that people save them in and up to a size limit."""

import contextlib
import json
import stat
from pathlib import Path
from statistics import multimode
from typing import BinaryIO

from goalward.core.errors import GoalwardError

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_WINDOWS = (*(f"cp{number}" for number in (*range(1250, 1258), 874, 932, 949, 950)), "gb18030")
_ABOUT_AS_LIKELY = 0.6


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
        if len(found := readings(data)) != 1:
            cause = "is in a code page that cannot be told from another" if found else "is not text, or is damaged"
            raise GoalwardError(f"{name} {cause}. Save it as UTF-8.") from None
        text = found.pop()
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def readings(data: bytes) -> set[str]:
    """Return the texts that the bytes may hold: none if they are no text, and several if their code page is in doubt.

    A few accents fit many code pages about equally well. Where the Western one is among those, it is taken, and
    otherwise the text that most of them give.
    """
    import chardet

    ranked = chardet.detect_all(
        data, True, max_bytes=len(data) + 1, include_encodings=(*_UNICODE, *_WINDOWS), prefer_superset=True
    )
    least = ranked[0]["confidence"] * _ABOUT_AS_LIKELY
    likely = {one["encoding"] for one in ranked if one["encoding"] and one["confidence"] >= least}
    try:
        return set(multimode(data.decode(name) for name in likely & {"Windows-1252"} or likely))
    except UnicodeDecodeError:
        return set()


def make_private(*paths: Path) -> None:
    """Make each of these files private if all users can read it. One that is shared with a group alone stays so."""
    for path in paths:
        with contextlib.suppress(OSError):  # There is no such file, or it is another user's.
            if path.is_file() and path.stat().st_mode & stat.S_IROTH:
                path.chmod(0o600)
