"""Reads Temporal's variables and profiles with the SDK's compiled part alone.

`temporalio.envconfig` does the same, but importing anything from that package takes about as long as `goalward stats`
needs for 100,000 runs, and that command only wants the namespace's name.
"""

import sys
from collections.abc import Mapping
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType

_BRIDGE = "temporalio.bridge.temporal_sdk_bridge"


def configured_namespace(variables: Mapping[str, str]) -> str:
    """Return the namespace that a client with these variables would use. Raises RuntimeError if they are wrong."""
    profile = _bridge().envconfig.load_client_connect_config(
        profile=None,
        path=None,
        data=None,
        disable_file=False,
        disable_env=False,
        config_file_strict=False,
        env_vars=dict(variables),
    )
    return str(profile.get("namespace") or "default")


def _bridge() -> ModuleType:
    """Return the compiled module, without importing the packages above it."""
    if _BRIDGE in sys.modules:
        return sys.modules[_BRIDGE]
    package = find_spec("temporalio")
    assert package and package.origin
    spec = PathFinder.find_spec(_BRIDGE, [str(Path(package.origin).with_name("bridge"))])
    assert spec and spec.loader
    bridge = module_from_spec(spec)
    spec.loader.exec_module(bridge)
    sys.modules.pop(_BRIDGE, None)  # Or a later import of the SDK would not bind it in its package.
    return bridge
