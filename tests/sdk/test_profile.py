"""`_sdk/profile.py` finds the namespace that the SDK finds, and leaves the SDK fit to import."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

PROFILES = '[profile.default]\nnamespace = "usual"\n[profile.staging]\nnamespace = "staged"\n'
PROGRAM = """
import json, os, sys
from goalward._sdk.profile import configured_namespace

quick, was_imported = configured_namespace(os.environ), "temporalio" in sys.modules

from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime

Runtime.default()
by_sdk = ClientConfig.load_client_connect_config().get("namespace", "default")
print(json.dumps([was_imported, quick, by_sdk, configured_namespace(os.environ)]))
"""


@pytest.mark.parametrize(
    ("variables", "namespace"),
    [
        ({}, "default"),
        ({"TEMPORAL_CONFIG_FILE": "profiles.toml"}, "usual"),
        ({"TEMPORAL_CONFIG_FILE": "profiles.toml", "TEMPORAL_PROFILE": "staging"}, "staged"),
        ({"TEMPORAL_CONFIG_FILE": "profiles.toml", "TEMPORAL_NAMESPACE": "named"}, "named"),
    ],
)
def test_namespace_is_the_sdk_s(monkeypatch, variables, namespace):
    Path("profiles.toml").write_text(PROFILES)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    printed = subprocess.run([sys.executable, "-c", PROGRAM], check=True, stdout=subprocess.PIPE).stdout
    assert json.loads(printed) == [False, namespace, namespace, namespace]
