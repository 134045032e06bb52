"""The MCP project's own suite, against `goalward mcp`."""

import json
import os
import re
import subprocess
from fnmatch import fnmatch
from pathlib import Path

import pytest

from support.paths import NPM_PACKAGES, ROOT

SUITE = NPM_PACKAGES / "@modelcontextprotocol" / "conformance" / "dist" / "index.js"
NODE = ROOT / ".cache" / "node" / "bin" / "node"

# CONTRIBUTING.md says why.
SCENARIOS_THAT_DO_NOT_APPLY = """
    resources-* sep-2164-* sep-2640-* prompts-* completion-* logging-* tools-call-with-logging tools-call-sampling
    tools-call-elicitation elicitation-* tasks-required-task-error tasks-mrtr-composition tasks-status-notifications
    *-non-tool-request *-basic-sampling *-basic-list-roots *-multiple-input-requests *-capability-check
""".split()  # noqa: SIM905
CHECKS_THAT_DO_NOT_APPLY = {
    *(f"sep-2549-{name}-list-caching-hints" for name in ("prompts", "resources", "resources-templates")),
    "sep-2575-server-rejects-undeclared-capability",
    "sep-2575-missing-capability-http-400",
}
CHECK_THAT_ALLOWS_600_MS = "sep-2575-http-server-no-independent-requests-on-stream"
"""On a busy machine a run can take longer to ask its question, so this check gets more tries."""


def latest_results():
    return {
        name: json.loads(path.read_text())
        for path in sorted(Path("out").glob("*/checks.json"))
        if (name := re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", path.parent.name)[1])
        and not any(fnmatch(name, pattern) for pattern in SCENARIOS_THAT_DO_NOT_APPLY)
    }


def failures():
    return [
        (name, check["id"], check.get("errorMessage"))
        for name, checks in latest_results().items()
        for check in checks
        if check["status"] == "FAILURE" and check["id"] not in CHECKS_THAT_DO_NOT_APPLY
    ]


@pytest.mark.skipif(not (SUITE.exists() and NODE.exists()), reason="needs `make npm-packages`")
async def test_each_scenario_that_applies_passes(processes, temporal):
    app = str(Path(__file__).with_name("conformance_app.py"))
    server = await processes.start("mcp", app, "--port", "0", "--plain", "greet", "--task-queue", processes.queue).says(
        "/mcp"
    )
    url = re.search(r"http://\S+/mcp", server.output)[0]
    command = [NODE, SUITE, "server", "--url", url, "--timeout", "60000", "-o", "out"]
    how = {"timeout": 500, "stdin": subprocess.DEVNULL, "env": {"PATH": os.environ["PATH"]}}
    done = await processes.call(*command, "--suite", "all", **how)
    for _ in range(5):
        if CHECK_THAT_ALLOWS_600_MS in (id for _, id, _ in failures()):
            done = await processes.call(*command, "--scenario", "server-stateless", **how)
    assert (failures(), len(latest_results())) == ([], 35), done.stderr
