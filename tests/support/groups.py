"""Sorts each test into one group. Each group has a target in the Makefile, and CI runs them all."""

GROUPS = ("core", "slow", "processes", "browser", "scale", "faults", "docs")
_BY_PATH = {"tests/faults/": "faults", "tests/scale/": "scale", "tests/docs/test_examples.py": "docs"}


def group_of(item):
    for start, group in _BY_PATH.items():
        if item.nodeid.startswith(start):
            return group
    for fixture in ("browser", "processes"):
        if fixture in item.fixturenames:
            return fixture
    return "slow" if item.get_closest_marker("slow") else "core"
