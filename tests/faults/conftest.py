"""These tests run on a stock server, since that is what users deploy."""

import contextlib
import functools
import os

import pytest

from goalward.client.devserver.binary import temporal_binary
from support.link import Link
from support.releases import install
from support.stock_server import StockServer


@pytest.fixture(scope="session", autouse=True)
def fetch_temporal():
    """Fetch the program before any test, since many start a server inside an event loop, where a fetch cannot run."""
    temporal_binary()


@pytest.fixture(scope="session")
def stock_server(tmp_path_factory):
    with StockServer(tmp_path_factory.mktemp("temporal")) as server:
        yield server


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """`installed(commit)`: a folder with that release, for PYTHONPATH."""
    return functools.cache(lambda commit: install(commit, tmp_path_factory.mktemp("release")))


@pytest.fixture
def temporal(own_folder, stock_server, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", stock_server.address)
    return stock_server.address


@pytest.fixture
def own_server(own_folder, tmp_path, monkeypatch):
    """`own_server(*settings)`: a server that the test may stop, or whose counters it reads."""
    with contextlib.ExitStack() as stack:

        def start(*settings):
            server = stack.enter_context(StockServer(tmp_path, *settings))
            monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
            return server

        yield start


@pytest.fixture
def link(temporal, stock_server):
    """A way to the server for one worker: `processes.worker(..., env=link.environment())`."""
    with Link(stock_server.port) as opened:
        opened.environment = lambda: {**os.environ, "TEMPORAL_ADDRESS": opened.address}
        yield opened
