"""Records runs of each kind and exports them as the browser demo: `python scripts/build_site.py OUT`."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from goalward.client.devserver import embedded

# The id of the run, its task, and what its reply must say.
CASES = [
    ("calculate-and-save", "Calculate 17 × 23 and save it as launch score", "391"),
    ("recall-after-a-restart", "What is my launch score?", "391"),
    ("failed-calculation", "Calculate 1 ÷ 0 and save it as broken score", "division by zero"),
]
SETTINGS = ("AGENT_", "OPENAI_", "TEMPORAL_", "GOALWARD_", "OTEL_")


def build(out: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="goalward-site-") as home:
        environment = {name: value for name, value in os.environ.items() if not name.startswith(SETTINGS)}
        environment |= {
            "GOALWARD_HOME": home,
            "GOALWARD_SERVER_PORT": str(embedded.free_port()),
            "TEMPORAL_CONFIG_FILE": str(Path(home, "no-profiles.toml")),
        }

        def goalward(*args: str) -> str:
            """Each command starts the private Temporal server and stops it again, so each is a real restart."""
            command = [sys.executable, "-m", "goalward", *args]
            done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
            if done.returncode:
                sys.exit(f"`goalward {args[0]}` failed:\n{done.stderr or done.stdout}")
            return done.stdout

        for id, task, expected in CASES:
            answer = goalward("run", "assistant", "--id", id, "--input", json.dumps({"task": task}), "--json")
            reply = json.loads(answer)["result"]["text"]
            print(f"> {task}\n  {reply}", flush=True)
            if expected not in reply:
                sys.exit(f'The reply should say "{expected}", so the site was not written.')
        recording = [sys.executable, str(Path(__file__).with_name("site_agents.py"))]
        further = subprocess.run(recording, cwd=home, env=environment, stdout=subprocess.PIPE, text=True, check=True)
        print(
            goalward("export", *(id for id, _, _ in CASES), *further.stdout.split(), "--out", str(out.absolute())),
            end="",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT", help="the folder to write")
    build(parser.parse_args().out)
