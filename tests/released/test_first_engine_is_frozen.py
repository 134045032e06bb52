"""Runs that 0.1 began replay only against 0.1's own workflow code."""

import ast
import hashlib
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "workflows/v1"
RELEASED = "e6d6ff171ebd97aee025c557e033711eae05b9a31d8e5c8ddec479174d87774a"
"""The same sum over `workflows/` and `records/limits.py` in the commit of 0.1.0."""


def without_imports(source):
    """Shared modules may move and their classes may be renamed, which changes imports and nothing else."""
    imports = [node for node in ast.parse(source).body if isinstance(node, ast.Import | ast.ImportFrom)]
    skipped = {number for node in imports for number in range(node.lineno, node.end_lineno + 1)}
    return [line for number, line in enumerate(source.splitlines(), 1) if line and number not in skipped]


def checksum(files):
    sources = [(path.name, without_imports(path.read_text())) for path in files if path.name != "__init__.py"]
    return hashlib.sha256(repr(sorted(sources)).encode()).hexdigest()


def test_first_engine_is_the_released_code():
    assert checksum(FOLDER.glob("*.py")) == RELEASED, "Never change workflows/v1; docs/upgrades.md says why."
