"""Private and experimental names of temporalio stay in `_sdk/`, and its version is capped. Pydantic's are not used."""

import ast
import importlib
import inspect
import re
import tomllib
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).parents[2]
LIBRARIES = ("temporalio", "pydantic", "pydantic_core")
ONLY_IN_SDK = re.compile(r"extern_functions|_use_prebuilt|_serialize_secret|_bridge_worker|external_storage")


def sources():
    """Every file but those in `_sdk/`."""
    files = [file for folder in ("src", "workflows", "activities") for file in (ROOT / folder).rglob("*.py")]
    return {file.relative_to(ROOT): file.read_text() for file in files if "_sdk" not in file.parts}


def imported_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[0] in LIBRARIES:
            yield from ((node.module, alias.name) for alias in node.names)


def is_unstable(module, name):
    if "._" in f"{module}.{name}" or module.startswith("temporalio.bridge"):
        return True
    found = getattr(importlib.import_module(module), name, None)
    summary = (inspect.getdoc(found) or "").split("Args:")[0] if inspect.isclass(found) else ""
    return bool(re.search(r"This \w+ is experimental", summary))


def test_the_check_knows_an_unstable_name():
    assert is_unstable("temporalio.converter", "ExternalStorage") and not is_unstable("temporalio.client", "Client")


def test_no_other_folder_uses_such_a_name():
    found = []
    for file, source in sources().items():
        found += [(file, name) for module, name in imported_names(source) if is_unstable(module, name)]
        found += [(file, name) for name in ONLY_IN_SDK.findall(source)]
    assert found == []


def test_that_folder_does_not_use_pydantic():
    assert not [file for file in (ROOT / "src/goalward/_sdk").glob("*.py") if "pydantic" in file.read_text()]


def test_temporalio_is_capped_at_the_minor_version_under_test_and_pydantic_at_its_next_major():
    major, minor = map(int, version("temporalio").split(".")[:2])
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"temporalio>={major}.{minor},<{major}.{minor + 1}" in dependencies
    assert [one.partition(",")[2] for one in dependencies if one.startswith("pydantic>")] == ["<3"]
