"""The connection to SQLite or Postgres, safe for several threads and processes."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa
from filelock import FileLock
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError

from warpwright.contract.errors import InputError, UnavailableError
from warpwright.contract.settings import Settings

SCHEMA_REVISION = "0001"
MIGRATIONS = Path(__file__).with_name("migrations")
BUSY_SECONDS = 60
MIGRATION_LOCK = 0x57617270
_ALEMBIC = threading.Lock()
"""It keeps its connection in globals, so one thread would migrate another's database."""


def now() -> datetime:
    return datetime.now(UTC)


class Database:
    def __init__(self, settings: Settings) -> None:
        self.home = settings.home.expanduser().absolute()
        self.url = _url(settings.database_url, self.home)
        self.is_postgres = self.url.get_backend_name() == "postgresql"
        try:
            self.home.mkdir(parents=True, exist_ok=True)
            self.engine = self._create_engine()
            self._migrate()
        except (OSError, DBAPIError) as error:
            cause = str(getattr(error, "orig", error)).strip().splitlines()[0]
            variable = "WARPWRIGHT_DATABASE_URL" if settings.database_url else "WARPWRIGHT_HOME"
            raise UnavailableError(
                f"The store at {self.url} cannot be opened: {cause}.", f"Check {variable}."
            ) from error

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction. On SQLite it takes the write lock at once, so it waits and never fails."""
        with self.engine.begin() as connection:
            if not self.is_postgres:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def insert(self, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
        """An INSERT that offers `on_conflict_do_nothing` and `on_conflict_do_update`."""
        return postgresql.insert(table) if self.is_postgres else sqlite.insert(table)

    def _create_engine(self) -> sa.Engine:
        if self.is_postgres:
            return sa.create_engine(
                self.url, pool_pre_ping=True, connect_args={"connect_timeout": 10}
            )
        engine = sa.create_engine(
            self.url,
            max_overflow=-1,
            connect_args={"timeout": BUSY_SECONDS, "isolation_level": None},
        )
        sa.event.listen(engine, "connect", _configure_sqlite)
        return engine

    def _migrate(self) -> None:
        with FileLock(self.home / "schema.lock"):
            with self.read() as connection:
                if _revision(connection) == SCHEMA_REVISION:
                    return
                if not self.is_postgres:
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            with self.write() as connection:
                if self.is_postgres:
                    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK)))
                _upgrade(connection)


def _url(configured: str | None, home: Path) -> sa.URL:
    if configured is None:
        return sa.URL.create("sqlite", database=str(home / "store.sqlite"))
    refusal = InputError(
        "WARPWRIGHT_DATABASE_URL does not name a Postgres database.",
        "Write postgresql://USER:PASSWORD@HOST/DATABASE, or unset it to use SQLite.",
    )
    try:
        url = sa.make_url(configured)
    except (ArgumentError, ValueError):
        raise refusal from None
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise refusal
    return url.set(drivername="postgresql+psycopg")


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA foreign_keys=ON")
    connection.execute("PRAGMA synchronous=NORMAL")


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    return revision


def _upgrade(connection: sa.Connection) -> None:
    from alembic import command, config, util

    configuration = config.Config(attributes={"connection": connection})
    configuration.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    try:
        with _ALEMBIC:
            command.upgrade(configuration, "head")
    except util.CommandError as error:
        raise UnavailableError(
            f"The store was written by a newer Warpwright ({error}).", "Upgrade Warpwright."
        ) from error
