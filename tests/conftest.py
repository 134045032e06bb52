"""Every test gets a real Temporal server, a folder of its own, and none of the developer's settings."""

import compileall
import contextlib
import functools
import gc
import os
import secrets
import signal

import psycopg
import pytest

from goalward import Client
from goalward.examples import refund
from goalward.hosting.worker import Worker
from goalward.replay import private_engine
from support import postgres
from support.groups import GROUPS, group_of
from support.model_server import ModelServer
from support.paths import ROOT
from support.payments import Payments
from support.processes import Processes
from support.provider_servers import APIS
from support.replays import shared_server
from support.waiting import failed_checks

SETTINGS = ("AGENT_", "OPENAI_", "TEMPORAL_", "GOALWARD_", "OTEL_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "AWS_")


def pytest_addoption(parser):
    parser.addoption("--group", choices=GROUPS, help="run only this group of tests")
    parser.addoption("--fast", action="store_true", help="leave out the tests that need a server")
    parser.addoption("--full-size", action="store_true", help="run tests/scale and the chaos tests at full size")
    parser.addoption("--seed", type=int, default=1, help="for the chaos test")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # Where Python writes no bytecode, each process would compile all of it.
        for folder in ("src", "workflows", "activities"):
            compileall.compile_dir(ROOT / folder, quiet=1)
    # A shell starts background jobs with Ctrl-C ignored, and the processes under test would inherit that.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        needs_server = {"goalward_server", "postgres_address"} & set(item.fixturenames)
        return config.getoption("--group") in (None, group_of(item)) and not (config.option.fast and needs_server)

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)
    gc.freeze()  # Or each full collection would go through all that has been imported.


def forbidden_skips(reporter):
    """CI provides all that the tests need, except for the data sets in ../shared."""
    skipped = reporter.stats.get("skipped", ()) if reporter and os.environ.get("CI") else ()
    return [report for report in skipped if "../shared" not in report.longrepr[2]]


def pytest_terminal_summary(terminalreporter):
    if forbidden_skips(terminalreporter):
        terminalreporter.write_line("CI provides all that the tests need, so a skip is a failure.", red=True)


def pytest_sessionfinish(session):
    if forbidden_skips(session.config.pluginmanager.get_plugin("terminalreporter")):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(SETTINGS):
            monkeypatch.delenv(name)
    # A test that forgets the `temporal` fixture must not reach the developer's own server.
    monkeypatch.setenv("TEMPORAL_ADDRESS", "127.0.0.1:1")
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "no-profiles.toml"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def temporal(own_folder, goalward_server, queue, monkeypatch):
    monkeypatch.setattr(private_engine, "private_server", functools.partial(shared_server, goalward_server))
    monkeypatch.setattr(private_engine, "_TASK_QUEUE", f"{queue}-replay")
    monkeypatch.setenv("TEMPORAL_ADDRESS", goalward_server)
    return goalward_server


@pytest.fixture
def model(own_folder, monkeypatch):
    """A scripted model behind real HTTP, configured as the default one."""
    with ModelServer() as server:
        monkeypatch.setenv("AGENT_MODEL", "gpt-4o-mini")
        monkeypatch.setenv("AGENT_API_KEY", server.key)
        monkeypatch.setenv("AGENT_BASE_URL", server.url)
        yield server


@pytest.fixture
def second():
    """Another scripted endpoint."""
    with ModelServer() as server:
        yield server


@pytest.fixture
def provider(own_folder, monkeypatch):
    """`provider(api)`: a strict endpoint for one of `APIS`, with the variables set that lead to it."""
    with contextlib.ExitStack() as stack:

        def start(api):
            server = stack.enter_context(APIS[api]())
            for name, value in server.environment().items():
                monkeypatch.setenv(name, value)
            return server

        yield start


@pytest.fixture
def size(request):
    """`size(quick, full)`: the first, unless the tests run with --full-size."""
    return lambda quick, full: full if request.config.getoption("--full-size") else quick


@pytest.fixture
def queue():
    return f"test-{secrets.token_hex(6)}"


@pytest.fixture
async def client(temporal, queue):
    """For runs that a worker process serves. It reads the settings when it is set up."""
    connected = await Client.connect(task_queue=queue)
    yield connected
    connected.connection.store.close()


@pytest.fixture
def serving(temporal, queue):
    """`async with serving(agent) as client`: a worker in this process."""

    @contextlib.asynccontextmanager
    async def serve(*agents, listeners=(), **connecting):
        connected = await Client.connect(task_queue=queue, **connecting)
        connected.is_attended = True  # Or a model that a test lets fail would be outwaited.
        async with Worker(connected.connection, agents, queue, listeners):
            yield connected
        connected.connection.store.close()

    return serve


@pytest.fixture
def run(serving):
    """`await run(agent, input, **options)`: the outcome, whose trace must pass its checks."""

    async def to_the_end(agent, input=None, **options):
        async with serving(agent) as client:
            outcome = await (await client.start(agent, input, **options)).outcome()
        assert failed_checks(outcome.trace) == []
        return outcome

    return to_the_end


@pytest.fixture
def processes(request, own_folder, tmp_path, queue):
    with Processes(tmp_path, queue, forks=not request.node.get_closest_marker("cold_start")) as started:
        yield started


@pytest.fixture(scope="session")
def postgres_address():
    if not postgres.programs():
        pytest.skip("PostgreSQL's initdb is not installed")
    with postgres.postgres_server() as address:
        yield address


@pytest.fixture
def postgres_url(postgres_address):
    """An empty database."""
    name = f"test_{secrets.token_hex(4)}"
    with psycopg.connect(f"{postgres_address}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgres_address}/{name}"


@pytest.fixture
def shop(own_folder, monkeypatch):
    with Payments() as payments:
        monkeypatch.setenv("SHOP_URL", payments.url)
        monkeypatch.setattr(refund, "SHOP", payments.url)
        yield payments
