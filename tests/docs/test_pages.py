"""The manual's links and commands exist, and its reference is what the docstrings say."""

import json
import re
import shlex
import subprocess
import sys

import pytest
import typer

from goalward.cli.app import app
from goalward.protocol.result import Result

from .pages import DOCS, PAGES, ROOT, blocks_of, shows

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.parametrize("page", [*PAGES, *sorted((ROOT / "docs/api").glob("*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@each_page
def test_commands_and_flags_in_the_text_exist(page):
    commands = typer.main.get_command(app).commands
    for line in re.findall(r"`goalward ([a-z]+[^`\n]*)", page.read_text()):
        name, *words = shlex.split(line, comments=True)
        flags = {flag for p in commands[name].params for flag in (*p.opts, *p.secondary_opts)}
        assert {word.strip("[]") for word in words if word.lstrip("[").startswith("--")} <= flags, line


@each_page
def test_every_block_is_of_a_kind_that_something_runs(page):
    targets = re.search(r"^\.PHONY: (.*)", (ROOT / "Makefile").read_text(), re.M)[1].split()
    for block in blocks_of(page):
        assert block.language in ("python", "console", "sh", "json", "mermaid") or block.file, block.text
        if block.language == "json" and "mcpServers" in block.text:  # tests/serving/protocols runs this command.
            assert [server["args"][0] for server in json.loads(block.text)["mcpServers"].values()] == ["mcp"]
        elif block.language == "json":
            assert Result.model_validate_json(block.text).status == "completed"
        for words in (shlex.split(line, comments=True) for line in block.text.splitlines() if block.language == "sh"):
            installs = words[:2] == ["pip", "install"]  # As `make test-install` does.
            assert installs or (words[0] == "make" and set(words[1:]) <= set(targets)), words


def test_readme_lists_every_page():
    assert [page.name for page in DOCS if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


@pytest.mark.slow
def test_reference_is_up_to_date(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/build_reference.py", tmp_path / "api"], check=True)
    fresh, kept = ({p.name: p.read_text() for p in (root / "api").iterdir()} for root in (tmp_path, ROOT / "docs"))
    assert fresh == kept, "Run `make reference`."


def test_shown_output_must_be_there_in_order():
    output = "run a-0123456789ab started\n1. pay  done in 0.25 s\nresult: 7"
    assert shows(output, ["run a-ba9876543210 started", "1. … in 1.5 s"])
    assert not any(shows(output, lines) for lines in (["result: 8"], ["result"], ["result: 7", "1. …"]))
