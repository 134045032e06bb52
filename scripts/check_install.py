"""Installs Goalward as a user would, from a wheel, an sdist and a git URL, and uses it outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from goalward.client.devserver.embedded import free_port

ROOT = Path(__file__).resolve().parents[1]
SETTINGS = ("AGENT_", "OPENAI_", "TEMPORAL_", "GOALWARD_", "OTEL_", "PYTHON")


def call(*command: str | Path, cwd: Path) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def sources(scratch: Path) -> dict[str, str]:
    """From a copy, so that what lies around in the checkout cannot stand in for a file that is not packaged."""
    repository = scratch / "repository"
    for name in call("git", "ls-files", "-z", cwd=ROOT).split("\0")[:-1]:
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, repository / name)
    author = ("-c", "user.name=check", "-c", "user.email=check@localhost", "-c", "commit.gpgsign=false")
    for words in (("init",), ("add", "."), (*author, "commit", "--message", "Copy")):
        call("git", *words, cwd=repository)
    call(sys.executable, "-m", "build", "--outdir", scratch, cwd=repository)
    built = {kind: str(next(scratch.glob(pattern))) for kind, pattern in (("wheel", "*.whl"), ("sdist", "*.tar.gz"))}
    return {**built, "git URL": f"git+{repository.as_uri()}"}


def use(programs: Path, project: Path) -> None:
    goalward = programs / "goalward"
    call(goalward, "new", project, cwd=project.parent)
    (project / "activities").mkdir()
    for module in ("workflows.py", "activities/__init__.py"):
        (project / module).write_text("OWNER = 'the user'\n")
    with (project / "app.py").open("a") as app:
        app.write("import activities, workflows\nassert activities.OWNER == workflows.OWNER\n")
    call(programs / "pytest", cwd=project)
    args = ("--app", "app.py", "--id", "first", "--input", '{"text": "Hello"}')
    assert "colleague" in call(goalward, "run", project.name, *args, cwd=project)
    assert json.loads(call(goalward, "run", "data-pipeline", "--input", "{}", cwd=project))["rows"] == 4
    call(goalward, "export", "first", "--out", "site", cwd=project)
    assert (project / "site/index.html").is_file()


def main() -> None:
    for name in [name for name in os.environ if name.startswith(SETTINGS)]:
        del os.environ[name]
    os.environ["GOALWARD_SERVER_PORT"] = str(free_port())
    with tempfile.TemporaryDirectory() as folder:
        scratch, home = Path(folder), Path(folder) / "my projects"
        home.mkdir()
        os.environ["TEMPORAL_CONFIG_FILE"] = str(scratch / "no-profiles.toml")
        call(sys.executable, "-m", "venv", "env", cwd=home)
        pip = (home / "env/bin/python", "-m", "pip")
        for kind, source in sources(scratch).items():
            call(*pip, "install", "--constraint", ROOT / "constraints.txt", source, "pytest", cwd=home)
            use(home / "env/bin", home / f"from {kind}")
            if kind != "sdist":  # That is what the wheel is built from.
                call(home / "env/bin/goalward", "demo", cwd=home)
            call(*pip, "uninstall", "--yes", "goalward", cwd=home)
            print(f"From the {kind}: it installs and runs, and a new agent passes its test.", flush=True)


if __name__ == "__main__":
    main()
