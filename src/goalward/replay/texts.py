"""Turns values and prompts into the text by which a replay compares them, and shows how two texts differ."""

import difflib
import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_core import to_json

from goalward.core.errors import GoalwardError
from goalward.core.text.attachments import is_attachment, label, replace_attachments
from goalward.protocol.chat import ChatMessage, RequestSpec
from goalward.protocol.references import summary_of
from goalward.protocol.tool_work import REPEAT_REMARK

_IGNORED = "<ignored>"
_REPEAT = re.compile(r" ?" + REPEAT_REMARK.replace(".", r"\.").format(tool=r"\S+", how="these arguments"))
"""Releases before 0.3 did not say this to a model. It follows from the calls, so no comparison needs it."""
_MOST_LINES = 60
_WIDEST = 300
_MOST_LINES_TO_ALIGN = 2000


class Texts:
    """Writes values and prompts as text, masking what the user ignores. It takes whole values, not references."""

    def __init__(self, ignore: Iterable[str | re.Pattern[str]]) -> None:
        self._patterns = []
        for pattern in ignore:
            try:
                self._patterns.append(re.compile(pattern))
            except (re.error, TypeError) as error:
                raise GoalwardError(f"{pattern!r} is no regular expression to ignore: {error}.") from None
            if self._patterns[-1].search(""):
                raise GoalwardError(f"{pattern!r} matches empty text, and so would mask everywhere. Use + for *.")

    def masked(self, text: str) -> str:
        for pattern in self._patterns:
            text = pattern.sub(_IGNORED, text)
        return text

    def of_value(self, value: Any) -> str:
        named = replace_attachments(value, _attachment)
        return self.masked(json.dumps(self._masked_within(named), indent=1, sort_keys=True, ensure_ascii=False))

    def of_message(self, message: ChatMessage) -> str:
        parts = [message.content] if isinstance(message.content, str) else map(_part, message.content)
        parts = [_REPEAT.sub("", part).lstrip("\n") for part in parts] if message.role == "tool" else parts
        calls = (f"calls {call.name} {call.arguments}" for call in message.tool_calls)
        return "\n".join([f"[{message.role}]", *map(self.masked, filter(None, (*parts, *calls)))])

    def of_offer(self, spec: RequestSpec) -> str:
        sections = [f"[tool {t.name}]\n{self.masked(t.description)}\n{self.of_value(t.parameters)}" for t in spec.tools]
        sections += [f"[output schema]\n{self.of_value(spec.output_schema)}"] if spec.output_schema else []
        return "\n".join(sections + ([f"[settings]\n{self.of_value(spec.settings)}"] if spec.settings else []))

    def _masked_within(self, value: Any) -> Any:
        """Mask each text as it is, since JSON escapes its quotes and line ends."""
        if not self._patterns:
            return value
        if isinstance(value, dict):
            return {key: self._masked_within(one) for key, one in value.items()}
        if isinstance(value, list | tuple):
            return [self._masked_within(one) for one in value]
        return self.masked(value) if isinstance(value, str) else value


def diff(old: str, new: str) -> str:
    """Return the lines that differ, each under the "[heading]" that it belongs to, or "" if none does."""
    before, after = old.split("\n"), new.split("\n")
    start = max(0, _alike_for(before, after) - 1)
    one, other = before[start : start + _MOST_LINES_TO_ALIGN], after[start : start + _MOST_LINES_TO_ALIGN]
    lines: list[str] = []
    for group in difflib.SequenceMatcher(None, one, other, autojunk=False).get_grouped_opcodes(1):
        headings = [line for line in before[: start + group[0][1]] if re.fullmatch(r"\[[a-z][\w -]*\]", line)]
        lines += [f"@ {headings[-1]}"] if headings else ["@"] * bool(lines)
        for kind, i, j, k, m in group:
            if kind == "equal":
                lines += [f"  {_around(line, 0)}" for line in one[i:j]]
                continue
            at = _alike_for(one[i], other[k]) if kind == "replace" else 0
            for sign, changed in (("-", one[i:j]), ("+", other[k:m])):
                lines += [f"{sign} {_around(line, 0 if n else at)}" for n, line in enumerate(changed)]
    more = [f"… and {len(lines) - _MOST_LINES:,} more lines"] if len(lines) > _MOST_LINES else []
    return "\n".join(lines[:_MOST_LINES] + more)


def _alike_for(one: Sequence[str], other: Sequence[str]) -> int:
    """Return how many lines or characters are the same at the start of both."""
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def _around(line: str, at: int) -> str:
    """Return a short line whole, and of a long one the part around this position."""
    start = max(0, at - _WIDEST // 4) if len(line) > _WIDEST else 0
    return "…" * bool(start) + line[start : start + _WIDEST] + "…" * (len(line) > start + _WIDEST)


def _part(part: dict[str, Any]) -> str:
    if is_attachment(part):
        return _attachment(part)
    return str(part["text"]) if part.keys() == {"type", "text"} else json.dumps(part, sort_keys=True)


def _attachment(attachment: dict[str, Any]) -> str:
    stored = summary_of(attachment["data"])
    sha256 = stored["sha256"] if stored else hashlib.sha256(to_json(attachment["data"])).hexdigest()
    return f"{label(attachment)} with the SHA-256 {sha256[:16]}"
