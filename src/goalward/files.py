"""Reading text files as people really save them."""

import codecs
from pathlib import Path

from goalward.errors import GoalwardError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode_text(data: bytes, name: str) -> str:
    """UTF-8, UTF-16 or UTF-32, with any line endings. A legacy code page cannot be told from another."""
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and 0 in data[:64]:
        encoding = "utf-16-le" if data[1:64:2].count(0) >= data[:64:2].count(0) else "utf-16-be"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise GoalwardError(f"{name}, line {line}: the text is not UTF-8 or UTF-16. Save it as UTF-8.") from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, limit: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise GoalwardError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > limit:
        raise GoalwardError(f"{path} is over the limit of {limit // 2**20} MiB.")
    return decode_text(data, str(path))
