import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from warpwright.contract.errors import InputError, NotFoundError, UnavailableError
from warpwright.contract.events import Noted
from warpwright.contract.ledger import Candidate, Failure, ModelCall, Spend
from warpwright.contract.request import RunRequest
from warpwright.contract.settings import Settings
from warpwright.store import blobs, locks
from warpwright.store.database import MIGRATIONS, SCHEMA_REVISION
from warpwright.store.store import Store
from warpwright.store.tables import metadata

WRITER = """
from warpwright.contract.events import Noted
from warpwright.contract.request import RunRequest
from warpwright.store.store import Store

store = Store.open()
store.runs.create(RunRequest(), run_id="shared")
for _ in range(40):
    store.events.add("shared", Noted(text="x"))
"""
HOLDER = """
from warpwright.store import locks
from warpwright.store.store import Store

with locks.exclusive(Store.open().database, "door"):
    print(flush=True)
    input()
"""


@pytest.fixture
def store(tmp_path, database_url, monkeypatch):
    monkeypatch.setenv("WARPWRIGHT_HOME", str(tmp_path))
    monkeypatch.setenv("WARPWRIGHT_DATABASE_URL", database_url or "")
    return Store.open()


def candidate(number, reason="fine"):
    return Candidate(number=number, direction="d", source="", kept=True, reason=reason)


def test_the_migrations_build_the_declared_schema(store):
    assert ScriptDirectory(str(MIGRATIONS)).get_current_head() == SCHEMA_REVISION
    with store.database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_processes_that_start_together_number_events_without_gaps(
    tmp_path, database_url, monkeypatch
):
    monkeypatch.setenv("WARPWRIGHT_HOME", str(tmp_path / "new"))
    monkeypatch.setenv("WARPWRIGHT_DATABASE_URL", database_url or "")
    writers = [subprocess.Popen([sys.executable, "-c", WRITER]) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    events = Store.open().events
    assert [event.id for event in events.after("shared")] == list(range(1, 122))
    assert [event.id for event in events.after("shared", 118, limit=2)] == [119, 120]


def test_an_entry_is_written_and_announced_once(store):
    run = store.runs.create(RunRequest(request="soft\0max\n now"))
    for entry in (*map(candidate, range(1, 12)), candidate(2, "again")):
        store.ledgers.add(run.id, entry)
    ledger = store.ledgers.get(run.id)
    assert [(c.number, c.reason) for c in ledger.candidates] == [(n, "fine") for n in range(1, 12)]
    assert len(store.events.after(run.id)) == 12
    assert (ledger.run.name, ledger.request.request) == ("soft max now", "soft\0max\n now")


def test_messages_sent_at_once_get_their_own_numbers(store):
    run = store.runs.create(RunRequest())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda text: store.ledgers.add_message(run.id, text), "abcdefgh"))
    assert [message.number for message in store.ledgers.get(run.id).messages] == list(range(1, 9))


def test_a_status_moves_only_from_where_it_is_expected(store):
    run = store.runs.create(RunRequest())
    failure = Failure(cause="It broke.", exit_code=2)
    assert store.runs.move(run.id, "failed", only_from=["queued"], failure=failure)
    assert not store.runs.move(run.id, "done", only_from=["running"])
    assert store.runs.get(run.id).failure == failure
    assert [event.data.status for event in store.events.after(run.id)] == ["queued", "failed"]


def test_runs_are_paged_and_found_by_the_start_of_their_id(store):
    for run_id in ("ab", "abc", "abd", "x%"):
        store.runs.create(RunRequest(), run_id=run_id)
    assert [run.id for run in store.runs.page(limit=2, after="x%")] == ["abd", "abc"]
    assert [store.runs.find(name).id for name in ("ab", "x", "last")] == ["ab", "x%", "x%"]
    with pytest.raises(InputError, match="several runs"):
        store.runs.find("a")
    for name in ("%", ""):
        with pytest.raises(NotFoundError):
            store.runs.find(name)


def test_spend_is_summed_and_an_unknown_price_stays_unknown(store):
    run = store.runs.create(RunRequest())
    for key, trial, usd in (("a", 1, 0.5), ("a", 1, 0.5), ("b", 1, 0.25), ("c", 2, None)):
        spend = Spend(input_tokens=10, output_tokens=1, usd=usd)
        call = ModelCall(
            key=key, role="implementer", model="m", trial=trial, prompt="", reply="", spend=spend
        )
        store.calls.add(run.id, call)
    assert store.calls.spend(run.id, 1) == Spend(input_tokens=20, output_tokens=2, usd=0.75)
    assert store.ledgers.get(run.id).spend == Spend(input_tokens=30, output_tokens=3, usd=None)


def test_deleting_a_run_takes_its_rows_along(store):
    run = store.runs.create(RunRequest())
    store.memos.put(run.id, "key", Noted(text="kept"))
    store.runs.delete(run.id)
    assert store.memos.get(run.id, "key", Noted) is None
    assert store.events.after(run.id) == []


@pytest.mark.parametrize("content", [b"", b"abcd", bytes(range(11))])
def test_a_blob_comes_back_whole_from_its_parts(store, monkeypatch, content):
    monkeypatch.setattr(blobs, "PART_BYTES", 4)
    assert store.blobs.put(content) == store.blobs.put(content)
    assert store.blobs.get(store.blobs.put(content)) == content


def test_a_lock_is_freed_by_the_death_of_its_holder(store):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder:
        holder.stdout.readline()
        with locks.attempt(store.database, "door") as held:
            assert not held
        holder.kill()
    with locks.exclusive(store.database, "door"), locks.attempt(store.database, "door") as again:
        assert not again


def test_a_store_from_a_later_release_is_left_alone(store):
    with store.database.write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(UnavailableError, match="newer Warpwright"):
        Store.open()


def test_a_home_that_cannot_hold_a_store_is_named(tmp_path):
    (tmp_path / "store.sqlite").write_text("not a database, " * 100)
    for home in (tmp_path, tmp_path / "store.sqlite"):
        with pytest.raises(UnavailableError, match="WARPWRIGHT_HOME"):
            Store.open(Settings(home=home, database_url=None))


def test_a_password_stays_out_of_errors(tmp_path):
    for url in (f"postgresql://me:hunter2@/db?host={tmp_path}", "mysql://me:hunter2@/db"):
        with pytest.raises((UnavailableError, InputError), match="DATABASE_URL") as refusal:
            Store.open(Settings(home=tmp_path, database_url=url))
        assert "hunter2" not in str(refusal.value)


def test_several_new_homes_open_side_by_side(tmp_path):
    homes = [Settings(home=tmp_path / str(number), database_url=None) for number in range(8)]
    with ThreadPoolExecutor(len(homes)) as pool:
        stores = list(pool.map(Store.open, homes))
    assert not any(store.runs.page() for store in stores)
