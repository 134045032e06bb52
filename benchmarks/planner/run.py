"""Goalward's planner beside langgoap and goapauto, on problems whose optima are known."""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from judging import Result, judge, verdicts

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PEERS = {"langgoap": "0.1.2", "goapauto": "0.6.1"}
NO_TELEMETRY = {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false", "DO_NOT_TRACK": "1"}
LIMIT_SECONDS = 5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT.parent / "shared" / "planning")
    parser.add_argument("--no-peers", action="store_true", help="measure Goalward alone")
    parser.add_argument("--python", help="Python 3.12 or newer, to make the peers' environments with")
    arguments = parser.parse_args()
    problems = sorted(arguments.folder.glob("*.json"))
    if not problems:
        sys.exit(
            f"There are no problems in {arguments.folder}. Name a folder of JSON files, each with "
            '"init", "goal", "actions" and "optimal_cost": run.py FOLDER'
        )
    pythons = {"goalward": sys.executable}
    if not arguments.no_peers:
        pythons |= {peer: environment(peer, arguments.python) for peer in PEERS}

    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores. CPU time, {LIMIT_SECONDS} s a problem.")
    print("Memory is the process's peak, with its imports. Cost is the plan's over the optimum.")
    results = {name: contest(name, python, problems) for name, python in pythons.items()}
    print("\nTargets")
    for met, text in verdicts(results):
        print(f"  {'met' if met else 'MISSED':<7}{text}")
    # A slow machine misses targets; only a wrong answer is a failure.
    return int(any(result.status in ("WRONG", "error") for result in results["goalward"]))


def contest(name: str, python: str, problems: list[Path]) -> list[Result]:
    version = subprocess.check_output([python, "--version"], text=True).strip()
    print(f"\n{name} {PEERS.get(name, '(this checkout)')}, {version}")
    print(f"  {'problem':<32}{'actions':>8}  {'status':<11}{'CPU ms':>9}{'MB':>6}{'cost':>8}", flush=True)
    command = [python, str(HERE / "contestant.py"), name, str(LIMIT_SECONDS), *map(str, problems)]
    results = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | NO_TELEMETRY) as process:
        for path, line in zip(problems, process.stdout or (), strict=False):
            results.append(r := judge(path, json.loads(line)))
            cost = "-" if r.ratio is None else f"{r.ratio:.3f}"
            figures = f"{r.seconds * 1000:>9.1f}{r.megabytes:>6.0f}{cost:>8}"
            print(f"  {r.problem:<32}{r.actions:>8}  {r.status:<11}{figures}", flush=True)
    if len(results) < len(problems):
        sys.exit(f"{name} stopped after {len(results)} of {len(problems)} problems; its error is above.")
    return results


def environment(peer: str, base: str | None) -> str:
    """The Python of an environment that holds this peer, made on first use."""
    folder = ROOT / ".cache" / "planner-peers" / f"{peer}-{PEERS[peer]}"
    python, ready = str(folder / "bin" / "python"), folder / ".ready"
    if not ready.exists():
        create = [recent_python(base), "-m", "venv", "--clear", str(folder)]
        install = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", f"{peer}=={PEERS[peer]}"]
        print(f"Installing {peer} {PEERS[peer]} in {folder}", file=sys.stderr)
        if subprocess.call(create) or subprocess.call(install):
            sys.exit(f"Could not install {peer}. To measure Goalward alone, pass --no-peers.")
        ready.touch()
    return python


def recent_python(named: str | None) -> str:
    candidates = [named] if named else [sys.executable, "python3.12", "python3.13", "python3.14"]
    if not named:  # pyenv's shims run only the selected version, but its others sit beside this one.
        candidates += map(str, sorted(Path(sys.base_prefix).parent.glob("3.*/bin/python3")))
    for candidate in candidates:
        probe = [candidate, "-c", "import sys; sys.exit(sys.version_info < (3, 12))"]
        if shutil.which(candidate) and not subprocess.run(probe, capture_output=True).returncode:
            return candidate
    sys.exit("goapauto needs Python 3.12 or newer. Name one with --python, or pass --no-peers.")


if __name__ == "__main__":
    sys.exit(main())
