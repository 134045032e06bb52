"""Small helpers for text that people read."""

import difflib
import json
import re
from collections.abc import Iterable
from typing import Any

from goalward.core.text.attachments import MARK, is_attachment, label, replace_attachments
from goalward.core.text.unicode import clean

_MARKUP = re.compile(r"[\\`*\[\]<>&~|$]|\b_|_\b|:(?=//)|(?<=www)\.|@")


def one_line(text: str, limit: int = 200) -> str:
    """Return text on one line with single spaces, cut to `limit` characters. A cut is marked with "…"."""
    line = " ".join(clean(text[: limit * 4]).split())
    return line if len(line) <= limit and len(text) <= limit * 4 else line[: limit - 1] + "…"


def preview(value: Any, limit: int = 200) -> str:
    """Return a string as it is, or another value as JSON, on one line of up to `limit` characters."""
    if isinstance(value, str):
        return one_line(value, limit)
    text = json.dumps(value, ensure_ascii=False)
    if MARK in text:
        named = replace_attachments(value, label)
        text = named if isinstance(named, str) else json.dumps(named, ensure_ascii=False)
    return one_line(text, limit)


def outline(value: Any, limit: int) -> str:
    """Return a value as JSON of about `limit` characters at most, for a person who is asked to approve it.

    Long strings and lists are shortened first, so that they do not push other fields out. Every cut is marked.
    """

    def cut(item: Any, most: int) -> Any:
        if is_attachment(item):
            return label(item)
        if isinstance(item, dict):
            return {key: cut(inner, most) for key, inner in item.items()}
        if isinstance(item, list):
            kept = [cut(inner, most) for inner in item[: most // 10]]
            return kept + [f"[{len(item) - len(kept):,} more items not shown]"] * (len(item) > len(kept))
        too_long = isinstance(item, str) and len(item) > most
        return f"{item[:most]}[{len(item) - most:,} more characters not shown]" if too_long else item

    for most in (limit * 10, 1000, 200, 40):
        text = json.dumps(cut(value, most), ensure_ascii=False)
        if len(text) <= limit:
            return text
    return f"{text[:limit]}[the rest is not shown]"


def plain_markdown(text: str) -> str:
    """Escape text so that Markdown shows it literally. Temporal UI renders a run's details as Markdown."""
    return _MARKUP.sub(lambda match: "\\" + match[0], text)


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 call" or "1,200 calls"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def choices(wrong: str, valid: Iterable[str], plural: str) -> str:
    """Return the hint for a name that does not exist: the closest valid name, if any, and up to 30 valid ones.

    `plural` says what the names are, such as "goals".
    """
    names = list(valid)
    if not names:
        return f"There are no {plural}."
    by_lower = {name.lower(): name for name in names}
    near = difflib.get_close_matches(wrong.lower(), by_lower, n=1)
    listed = f"Valid {plural}: {', '.join(names[:30])}{', …' if len(names) > 30 else ''}."
    return f'Did you mean "{by_lower[near[0]]}"? {listed}' if near else listed


def printable(text: str) -> str:
    """Replace control characters, except tab and line feed. They could move a terminal's cursor or forge a log line."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", clean(text))


def dollars(amount: float | None) -> str:
    """Format an amount with 2 to 6 decimals, or up to 9 if it is tiny. None becomes "cost unknown"."""
    if amount is None:
        return "cost unknown"
    whole, _, fraction = f"{amount:.{6 if amount >= 1e-5 else 9}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0').ljust(2, '0')}"


def step_name(number: int, item: int | None) -> str:
    """Return "2" for a step, and "2[17]" for an item of its list."""
    return str(number) if item is None else f"{number}[{item}]"


def duration(seconds: float) -> str:
    """Return a length of time in the largest unit that it is a whole number of, such as "3 days" or "90 s"."""
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= length and seconds % length == 0:
            return count(int(seconds // length), unit)
    return f"{seconds:g} s"
