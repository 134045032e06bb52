"""Reads the files that users supply, in any Unicode encoding and up to a size limit."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from goalward.errors import GoalwardError

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

# Legacy code pages are left out, because a short file fits many of them and would be misread without an error.
_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
_SEPARATOR = re.compile(r"[=#,;| \t\r\n]")


def read_text(path: Path, limit: int) -> str:
    """Return the text of a `.env` or CSV file, with no byte-order mark and with every line ending as a line feed.

    Raises:
        GoalwardError: The file cannot be read, is over `limit` bytes, or is not in a Unicode encoding.
    """
    from charset_normalizer import from_bytes  # Imported here to keep `goalward --help` fast.

    data = read_bytes(path, limit)
    # With any finite threshold, the library discards valid UTF-8 that looks unlike prose, such as an API key.
    matches = from_bytes(data, cp_isolation=_UNICODE, threshold=math.inf, preemptive_behaviour=False)
    match = next(filter(_could_be_env_or_csv, matches), None)
    if match is None:
        raise encoding_error(data, str(path))
    return str(match).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: Path, limit: int) -> bytes:
    """Return a file's bytes. Raise GoalwardError if it cannot be read or is over `limit` bytes."""
    try:
        with path.open("rb") as file:
            return read_stream(file, str(path), limit)
    except OSError as error:
        raise GoalwardError(f"Cannot read {path}: {error.strerror}.") from None


def read_stream(stream: BinaryIO, name: str, limit: int) -> bytes:
    """Return the rest of a stream. Raise GoalwardError, which calls it `name`, if that is over `limit` bytes."""
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise GoalwardError(f"{name} is over the limit of {limit // 2**20} MiB.")
    return data


def encoding_error(data: bytes, name: str) -> GoalwardError:
    """Return the error for bytes that could not be decoded. It names the first line that is not UTF-8 text."""
    line = re.split("[\0\ufffd]", data.decode(errors="replace"), maxsplit=1)[0].count("\n") + 1
    return GoalwardError(f"{name}, line {line}: the text is not UTF-8 or UTF-16. Save it as UTF-8.")


def _could_be_env_or_csv(match: "CharsetMatch") -> bool:
    """Return False for a decoding that cannot be a `.env` or CSV file.

    Almost any even number of bytes decodes as UTF-16, so the library also offers UTF-8 and Latin-1 files as a run of
    CJK characters, and may rank that first. Such a run has none of the separators that these formats are made of.
    The opposite mistake, UTF-16 taken for UTF-8, has NULs from its start.
    """
    text = str(match)
    return "\0" not in text[:64] and (match.bom or match.encoding == "utf_8" or bool(_SEPARATOR.search(text)))
