"""Installs an earlier release from its commit, with no network."""

import subprocess
import sys
from pathlib import Path

FIRST_RELEASE = "794721bbe326366216985af6761a3ebe3eabe9e8"
SECOND_RELEASE = "53b2640df65bf2ac791153a5ab4abe7ce386f907"


def install(commit, folder):
    """Return a folder for PYTHONPATH. It shares today's dependencies."""
    source, packages = folder / "source", folder / "packages"
    source.mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=Path(__file__).parents[2], capture_output=True)
    assert archive.returncode == 0, f"This test needs the whole git history: {archive.stderr.decode()}"
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=source, check=True)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", packages, source], check=True)
    return packages
