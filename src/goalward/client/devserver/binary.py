"""Finds the `temporal` program, fetching it once if need be."""

import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from goalward.core.errors import GoalwardError
from goalward.core.text.display import one_line

_PACKAGE = "temporalio-cli"


def cache_folder() -> Path:
    """Return the user's cache folder for Goalward, which may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "goalward"


def installed_binary() -> Path | None:
    """Return the `temporal` program on PATH or else in the cache folder, or None if neither has it."""
    found = shutil.which("temporal") or shutil.which("temporal", path=cache_folder())
    return Path(found) if found else None


def temporal_binary() -> Path:
    """Return the path of the `temporal` program, fetching it from conda-forge if it is not installed.

    It blocks while it downloads, so call it from a thread if an event loop is running. Raises GoalwardError if the
    download fails.
    """
    if found := installed_binary():
        return found
    from rich.console import Console

    cache_folder().mkdir(parents=True, exist_ok=True)
    print(
        f"Fetching Temporal from conda-forge into {cache_folder()} (once, about 50 MB).",
        file=sys.stderr,
        flush=True,
    )
    try:
        with tempfile.TemporaryDirectory(dir=cache_folder()) as scratch:
            with Console(stderr=True).status("Looking it up"):
                records = asyncio.run(_look_up(Path(scratch)))
            asyncio.run(_install(records, Path(scratch)))
            (Path(scratch) / "prefix/bin/temporal").replace(cache_folder() / "temporal")
    except Exception as error:
        raise GoalwardError(
            f"Could not fetch Temporal ({one_line(str(error))}). Put the Temporal CLI on PATH "
            "(https://docs.temporal.io/cli), or set TEMPORAL_ADDRESS to a server that is running."
        ) from None
    print("Fetched Temporal.", file=sys.stderr, flush=True)
    return cache_folder() / "temporal"


async def _look_up(scratch: Path) -> list[Any]:
    """Return the conda-forge record of the Temporal CLI. It is linked statically, so its dependencies are left out."""
    import rattler

    gateway = rattler.Gateway(cache_dir=scratch / "index")
    records = await rattler.solve(
        ["conda-forge"], [f"{_PACKAGE} >=1.7"], gateway, virtual_packages=rattler.VirtualPackage.detect()
    )
    return [record for record in records if record.name.normalized == _PACKAGE]


async def _install(records: list[Any], scratch: Path) -> None:
    import rattler

    await rattler.install(records, scratch / "prefix", cache_dir=scratch / "packages", show_progress=True)
