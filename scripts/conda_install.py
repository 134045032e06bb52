"""Installs a program from conda-forge, with no conda: conda_install.py SPEC FOLDER."""

import asyncio
import sys
import tempfile
from pathlib import Path

import rattler


async def install(spec: str, prefix: Path) -> None:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=prefix.parent) as scratch:
        gateway, machine = rattler.Gateway(cache_dir=Path(scratch) / "index"), rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [spec], gateway, virtual_packages=machine)
        await rattler.install(records, prefix, cache_dir=Path(scratch) / "packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], Path(sys.argv[2]).absolute()))
