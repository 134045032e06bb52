import tomllib

from support.paths import ROOT


def test_wheel_lists_every_package():
    """An editable install finds one that is not listed, so no other test would miss it."""
    files = [file for top in ("src", "workflows", "activities") for file in (ROOT / top).rglob("__init__.py")]
    names = {".".join(file.parent.relative_to(ROOT).parts) for file in files}
    found = {name.removeprefix("src.") if name.startswith("src.") else f"goalward.{name}" for name in names}
    assert found == set(tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"])
