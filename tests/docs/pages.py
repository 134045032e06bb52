"""Reads the manual's pages. CONTRIBUTING.md says what each kind of block means."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *DOCS]


@dataclass
class Block:
    language: str
    text: str

    @property
    def file(self):
        """The file that its first line names, and whether it is added to that file's end."""
        named = re.match(r"(?:#|//) ([\w.]+\.(?:py|mjs))(, continued)?\n", self.text)
        return named and (named[1], bool(named[2]))

    @property
    def commands(self):
        """Each command after a "$", with the lines of output that the page shows for it."""
        for part in re.split(r"^\$ ", self.text.replace("\\\n", ""), flags=re.M)[1:]:
            command, *shown = part.splitlines()
            yield command, [line for line in shown if line.strip()]


def blocks_of(page):
    return [Block(*found) for found in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)]


def shows(output, lines):
    """Whether the output has these lines, in order. "…" stands for any text; times and drawn ids may differ."""
    rest = iter(map(_steady, output.splitlines()))
    patterns = (".*".join(map(re.escape, _steady(line).split("…"))) for line in lines)
    return all(any(re.fullmatch(pattern, line) for line in rest) for pattern in patterns)


def _steady(line):
    varying = r"\b[\d.]+ m?s\b|\b[0-9a-f]{12,}\b|\d{4}-\d\d-\d\d|\d\d:\d\d(:\d\d)?|(localhost|127\.0\.0\.1):\d+"
    return " ".join(re.sub(varying, "~", line).split())
