"""The home folders of all released versions open whole."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.agents.modelled.bench import Bench, whole
from tests.homes.contents import contents
from warpwright import __version__
from warpwright.contract.settings import Settings
from warpwright.delivery.export import export
from warpwright.delivery.files import write_files
from warpwright.store.store import Store

SAVED = sorted(path.parent for path in Path(__file__).parent.glob("*/contents.json"))


@pytest.fixture(params=SAVED, ids=lambda folder: folder.name)
def saved(request):
    return request.param


@pytest.fixture
def store(saved, tmp_path):
    for dump in saved.glob("*.sql"):
        with closing(sqlite3.connect(tmp_path / f"{dump.stem}.sqlite")) as database:
            database.executescript(dump.read_text("utf-8"))
    return Store.open(Settings(home=tmp_path, database_url=None))


def test_this_version_has_one():
    assert __version__ in [folder.name for folder in SAVED]


def test_everything_is_read_as_it_was_written(store, saved):
    assert contents(store) == json.loads((saved / "contents.json").read_text())


def test_finished_runs_give_their_files_and_packages(store, tmp_path):
    for run in store.runs.page(statuses=["done"]):
        ledger, folder = store.ledgers.get(run.id), tmp_path / run.id
        write_files(ledger, folder)
        assert json.loads((folder / "result.json").read_text())["summary"] == run.summary
        assert export(ledger, store.blobs.get, folder / "package").files


def test_a_waiting_run_goes_on_from_its_checkpoint(store, monkeypatch):
    (run,) = store.runs.page(statuses=["waiting"])
    bench = Bench(store, monkeypatch)
    bench.script(implementer=[whole(100, 50)])
    assert bench.drive(run.id).outcome.stop == "floor"
    assert bench.gpu.did("baseline") == []
