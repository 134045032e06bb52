"""The connection to SQLite or PostgreSQL. It opens, and migrates, on first use."""

import asyncio
import contextlib
import sqlite3
import threading
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa

from goalward.core.errors import GoalwardError
from goalward.core.files import make_private
from goalward.core.secrets import keep_secret, scrub
from goalward.core.settings import DATABASE_CONNECTIONS, Settings
from goalward.core.text.display import one_line
from goalward.store.tables import REVISION, VERSION_TABLE, metadata

T = TypeVar("T")
_MIGRATION_LOCK = 0x676F616C
_ERASURE_LOCK = _MIGRATION_LOCK + 1
_SQLITE_CONNECTIONS = 64
"""They cost little, and writers that wait for a lock must leave some for readers, which need none."""


class StoreError(GoalwardError):
    """The database cannot be reached or used."""


class Store:
    """A SQLite or PostgreSQL database, given by its URL. Creating a Store checks the URL, but does not connect."""

    def __init__(self, url: str, connections: int = DATABASE_CONNECTIONS) -> None:
        try:
            self._url = sa.make_url(url)
        except (sa.exc.ArgumentError, ValueError):
            raise GoalwardError(
                "GOALWARD_DATABASE_URL must look like postgresql://user:password@host/database."
            ) from None
        if self._url.drivername in ("postgres", "postgresql"):
            self._url = self._url.set(drivername="postgresql+psycopg")
        if self._url.get_backend_name() not in ("sqlite", "postgresql"):
            raise GoalwardError(f"The store is SQLite or PostgreSQL, not {self._url.get_backend_name()}.")
        keep_secret(self._url.password)
        self._engine: sa.Engine | None = None
        self._opening = threading.Lock()
        self._connections = _SQLITE_CONNECTIONS if self.is_sqlite else connections
        self._threads = self._new_threads()

    @classmethod
    def from_settings(cls, settings: Settings) -> "Store":
        """Return the store at `GOALWARD_DATABASE_URL`, or else the SQLite file in the home folder."""
        if settings.database_url:
            return cls(settings.database_url.get_secret_value(), settings.database_connections)
        store = cls("sqlite://")
        store._url = store._url.set(database=str(settings.home / "goalward.db"))
        return store

    def __str__(self) -> str:
        """Return the database's path, or its URL without the password and the query, for messages."""
        return str(self._url.database) if self.is_sqlite else self._url.set(query={}).render_as_string()

    async def run(self, work: Callable[[sa.Connection], T]) -> T:
        """Call `work` in one transaction and return its result. It runs in a thread, so the event loop is not blocked.

        Raises:
            StoreError: The database cannot be reached or used.
        """
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._run, work)

    def insert(self, table: sa.Table) -> Any:
        """Return an INSERT in this database's dialect, which has `on_conflict_do_nothing` and `_do_update`."""
        return import_module(f"sqlalchemy.dialects.{self._url.get_backend_name()}").insert(table)

    def now(self) -> sa.ColumnElement[float]:
        """Return the database's own time, in seconds since the epoch."""
        clock = "(julianday('now') - 2440587.5) * 86400" if self.is_sqlite else "extract(epoch from clock_timestamp())"
        return sa.literal_column(f"({clock})", sa.Double())

    def lock(self, connection: sa.Connection, name: str) -> None:
        """Wait until no other transaction has the lock of this name, and hold it. Call it first in the transaction."""
        number = zlib.crc32(name.encode()) >> 1
        connection.exec_driver_sql(
            "BEGIN IMMEDIATE" if self.is_sqlite else f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK}, {number})"
        )

    def lock_for_erasure(self, connection: sa.Connection, *, erases: bool) -> None:
        """Take the lock that keeps an erasure from overlapping with writes of the data that it deletes.

        Call it first in the transaction, with `erases` True in an erasure and False in such a write. On PostgreSQL, the
        writes share the lock.
        """
        shared = "" if erases else "_shared"
        connection.exec_driver_sql(
            "BEGIN IMMEDIATE" if self.is_sqlite else f"SELECT pg_advisory_xact_lock{shared}({_ERASURE_LOCK})"
        )

    async def rewrite(self) -> None:
        """Write the database's files anew, so that no deleted row is left in them. Writers wait meanwhile."""

        def vacuum(connection: sa.Connection) -> None:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            if not self.is_sqlite:
                connection.exec_driver_sql(f"VACUUM FULL {', '.join(metadata.tables)}")
                return
            connection.exec_driver_sql("VACUUM")
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                raise StoreError(f"A long read of the store ({self}) keeps deleted data in its log. Try again.")

        await asyncio.get_running_loop().run_in_executor(self._threads, self._run, vacuum, sa.Engine.connect)

    def close(self) -> None:
        """Close the pooled connections. Using the store again opens new ones."""
        self._threads = self._new_threads()  # The old ones end once nothing refers to them.
        if self._engine:
            self._engine.dispose()

    @property
    def is_sqlite(self) -> bool:
        return self._url.get_backend_name() == "sqlite"

    def _new_threads(self) -> ThreadPoolExecutor:
        """Return threads of its own. In asyncio's, calls that wait for the database would hold up all other work."""
        return ThreadPoolExecutor(self._connections, "goalward-store")

    def _run(self, work: Callable[[sa.Connection], T], enter: Callable[[sa.Engine], Any] = sa.Engine.begin) -> T:
        try:
            with enter(self._open()) as connection:
                return work(connection)
        except ImportError:
            raise StoreError("PostgreSQL needs an extra; from Goalward's folder: pip install '.[postgres]'") from None
        except (sa.exc.SQLAlchemyError, OSError) as error:
            cause = one_line(scrub(str(getattr(error, "orig", error))))
            raise StoreError(f"The store ({self}) failed: {cause}") from None

    def _open(self) -> sa.Engine:
        """Return the engine. On first use, create it and migrate the database."""
        with self._opening:
            if self._engine is None:
                engine = self._new_engine()
                with engine.begin() as connection:
                    self._migrate(connection)
                self._engine = engine
            return self._engine

    def _new_engine(self) -> sa.Engine:
        if not self.is_sqlite:
            # A pooler such as PgBouncer may give each transaction a connection that lacks the prepared statements.
            options: dict[str, Any] = {"prepare_threshold": None} if self._url.get_driver_name() == "psycopg" else {}
            pool = {"pool_size": self._connections, "max_overflow": 0, "pool_pre_ping": True}
            return sa.create_engine(self._url, connect_args={"connect_timeout": 5, **options}, **pool)
        path = Path(self._url.database or ".")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        engine = sa.create_engine(
            self._url, connect_args={"timeout": 30}, poolclass=sa.QueuePool, max_overflow=self._connections
        )
        sa.event.listen(engine, "connect", _tune_sqlite)
        engine.connect().close()  # This makes the file.
        make_private(*(Path(f"{path}{ending}") for ending in ("", "-wal", "-shm")))
        return engine

    def _migrate(self, connection: sa.Connection) -> None:
        """Create or upgrade the tables. Raise StoreError if a newer Goalward has already upgraded them further."""
        # Lock first, so that workers that start together migrate one at a time.
        connection.exec_driver_sql(
            "BEGIN IMMEDIATE" if self.is_sqlite else f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
        )
        if not sa.inspect(connection).has_table(VERSION_TABLE):
            return _create_tables(connection)
        found = connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()
        if found and found > REVISION:
            raise StoreError(f"The store ({self}) was written by a newer Goalward (format {found}). Upgrade this one.")
        return None if found == REVISION else run_migrations(connection)


def _create_tables(connection: sa.Connection) -> None:
    """Make today's tables in a new database. That is several times quicker than migrating it from nothing."""
    metadata.create_all(connection, checkfirst=False)
    connection.exec_driver_sql(f"CREATE TABLE {VERSION_TABLE} (version_num VARCHAR(32) NOT NULL PRIMARY KEY)")
    connection.exec_driver_sql(f"INSERT INTO {VERSION_TABLE} VALUES ('{REVISION}')")


def run_migrations(connection: sa.Connection) -> None:
    """Bring the database from its own revision to today's."""
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
    command.upgrade(settings, "head")


def _tune_sqlite(connection: sqlite3.Connection, _: object) -> None:
    """Switch the database to write-ahead logging, in which readers and the writer do not block each other.

    What is deleted is also overwritten.
    """
    connection.execute("PRAGMA secure_delete=ON")
    # This fails at once if another connection holds the lock. That is harmless: the other one is making the same
    # switch, and the mode is stored in the file.
    with contextlib.suppress(sqlite3.OperationalError):
        connection.execute("PRAGMA journal_mode=WAL")
