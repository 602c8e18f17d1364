import gc
import os
import secrets
import shutil

import hypothesis
import pytest
import sqlalchemy as sa

from warpwright.contract.settings import Settings
from warpwright.evaluator.local import LocalExecutor
from warpwright.store.store import Store

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    """By now torch and much else is imported, which every full collection would walk again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def warpwright_home(tmp_path_factory):
    """No test touches the user's own data."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WARPWRIGHT_HOME", os.fspath(home))
        for key in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):  # A key would pick a hosted model.
            patch.delenv(key, raising=False)
        yield home


@pytest.fixture(scope="session")
def executor(warpwright_home):
    """One warm executor for all tests: on the first GPU, or on the CPU where there is none."""
    with LocalExecutor() as shared:
        yield shared


@pytest.fixture(scope="session")
def empty_home(tmp_path_factory):
    """Copying the tables is much quicker than making them."""
    from warpwright.graph.checkpoints import checkpoints
    from warpwright.service.fleet.queue import prepare_database

    database = Store.open(
        Settings(home=tmp_path_factory.mktemp("empty"), database_url=None)
    ).database
    with checkpoints(database):
        prepare_database(database)
    database.engine.dispose()
    return database.home


@pytest.fixture
def store(tmp_path, empty_home):
    """An empty store on SQLite."""
    home = shutil.copytree(empty_home, tmp_path / "home")
    return Store.open(Settings(home=home, database_url=None))


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    """`None` for SQLite, then an empty database on the server in WARPWRIGHT_TEST_POSTGRES."""
    if request.param == "sqlite":
        yield None
        return
    if not os.environ.get("WARPWRIGHT_TEST_POSTGRES"):
        pytest.skip("WARPWRIGHT_TEST_POSTGRES names no Postgres server; .ci/run starts one")
    server = sa.make_url(os.environ["WARPWRIGHT_TEST_POSTGRES"])
    engine = sa.create_engine(
        server.set(drivername="postgresql+psycopg"),
        isolation_level="AUTOCOMMIT",
        poolclass=sa.NullPool,
    )
    name = f"warpwright_test_{secrets.token_hex(4)}"
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        yield server.set(database=name).render_as_string(hide_password=False)
        connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def bench(store, monkeypatch):
    """Whole runs on a simulated GPU, with a scripted or external model."""
    from tests.agents.modelled.bench import Bench

    return Bench(store, monkeypatch)
