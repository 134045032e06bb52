"""A newcomer can find a file by its name, and the guides name only files that are there."""

import re
from collections import Counter

import pytest

from support.paths import ROOT

SOURCES = [file for folder in ("src/goalward", "workflows", "activities") for file in (ROOT / folder).rglob("*.py")]


def test_no_two_modules_have_one_name():
    """But for those at the root, whose names users import."""
    names = Counter(file.name for file in SOURCES if file.parent.name != "goalward" and file.name != "__init__.py")
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/architecture.md"])
def test_each_file_and_folder_that_a_guide_names_is_there(page):
    paths = "".join(f"{file}\n" for file in (*SOURCES, *(ROOT / "tests").rglob("*.py"), *ROOT.glob("*/*")))
    named = set(re.findall(r"`([\w/]+\.py|(?:\w+/)+)`", (ROOT / page).read_text())) - {"docs/api/"}
    assert named and [name for name in named if f"/{name}" not in paths] == []
