import csv
import json
import os
import signal
import threading
from contextlib import nullcontext
from datetime import timedelta

import pytest

from tests.graph.scripted import TASK, kernel
from tests.service.harness import until
from tests.service.simulated_worker import SlowGpu
from warpwright.agents.models import external
from warpwright.cli.main import main
from warpwright.contract.contract import Reference
from warpwright.contract.errors import NotFoundError
from warpwright.contract.request import RunRequest
from warpwright.service.collection import collect
from warpwright.store.database import now

PLAN = "name,task,start_from\nfirst,relu.py,mine.py\nsecond,relu.py,\n"


@pytest.fixture
def command(store, tmp_path, monkeypatch, capsys):
    """Runs the command line in a folder with a plan, on a simulated GPU."""
    monkeypatch.setenv("WARPWRIGHT_HOME", str(store.database.home))
    monkeypatch.chdir(tmp_path)
    for name, text in {"relu.py": TASK, "mine.py": kernel(100), "plan.csv": PLAN}.items():
        (tmp_path / name).write_text(text)
    gpu = SlowGpu(tmp_path)
    executor = "warpwright.service.batches.local.LocalExecutor"
    monkeypatch.setattr(executor, lambda **_: nullcontext(Borrowed(gpu)))

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        out, err = capsys.readouterr()
        return stop.value.code, json.loads(out) if "--json" in line else out + err

    return run


class Borrowed:
    def __init__(self, gpu):
        self.run = gpu.run


def test_a_batch_writes_each_row_and_a_summary_and_is_not_run_twice(command, tmp_path):
    (tmp_path / "plan.csv").write_text(PLAN + "third,gone.py,\n")
    code, text = command("batch plan.csv --out out --model none")
    assert code == 1
    assert "line 4, third: failed" in text and "4.00x" in text
    written = {path.name for path in (tmp_path / "out" / "first").iterdir()}
    assert written == {"kernel.py", "result.json", "report.html"}
    rows = csv.DictReader((tmp_path / "out" / "summary.csv").read_text().splitlines())
    assert [row["status"] for row in rows] == ["done", "done", "failed"]

    before = json.loads((tmp_path / "out" / "summary.json").read_text())
    (tmp_path / "gone.py").write_text(TASK)
    code, after = command("batch plan.csv --out out --model none --json")
    assert (code, after["counts"]["done"]) == (0, 3)
    assert after["rows"][:2] == before["rows"][:2]


def test_an_interrupted_batch_goes_on(command, tmp_path, store):
    def interrupt():
        until(lambda: store.runs.page(statuses=["running"]))
        os.kill(os.getpid(), signal.SIGTERM)

    (tmp_path / "hold").touch()
    threading.Thread(target=interrupt, daemon=True).start()
    code, text = command("batch plan.csv --out out --model none --jobs 1")
    assert (code, "same command again" in text) == (130, True)
    assert {run.status for run in store.runs.page()} == {"queued"}
    (tmp_path / "hold").unlink()
    assert command("batch plan.csv --out out --model none")[0] == 0
    assert len(store.runs.page()) == 2


def test_an_external_batch_exits_3_and_goes_on_into_any_folder(command, store):
    rounds = 0
    while (result := command(f"batch plan.csv --out o{rounds} --model external --json"))[0] == 3:
        rounds += 1
        for question in store.calls.questions():
            external.answer(store, question, f"```python\n{kernel(100)}```")
    assert rounds and result[0] == 0
    assert result[1]["speedup"] == pytest.approx(4)
    assert len(store.runs.page()) == 2


def test_a_regression_against_an_earlier_batch_fails_the_command(command, tmp_path):
    (tmp_path / "plan.csv").write_text(PLAN.rpartition("second")[0])
    command("batch plan.csv --out before --model none")
    summary = json.loads((tmp_path / "before" / "summary.json").read_text())
    summary["rows"][0]["cost"] = {"value": 50, "low": 49, "high": 51}
    (tmp_path / "before" / "summary.json").write_text(json.dumps(summary))
    code, after = command("batch plan.csv --out after --model none --compare before --json")
    assert (code, after["comparison"][0]["change"]) == (1, "slower")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("nothing.csv --out out", "does not exist"),
        ("plan.csv --out relu.py", "cannot be written"),
        ("plan.csv --out out --max-trials 0", "--max-trials cannot be 0"),
        ("plan.csv --out out --model gpt", "There is no model"),
        ("plan.csv --out out --gpus 99", "--gpus names '99'"),
        ("plan.csv --out out --compare plan.csv", "not the summary of a batch"),
        ("plan.csv --out out --server localhost --jobs 2", "the service decides"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(command, store, flags, cause):
    code, text = command(f"batch {flags}")
    assert (code, cause in text) == (2, True), text
    assert store.runs.page() == []


def test_a_batch_loses_none_of_the_users_files(command, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    for name in ("summary.csv", "summary.json"):
        (out / name).write_text(PLAN)
    code, text = command("batch out/summary.csv --out out")
    assert (code, "summary over" in text) == (2, True)

    command("batch plan.csv --out out --model none")
    (out / "first" / "kernel.py").write_text("edited")
    (out / "second" / "kernel.py").unlink()
    command("batch plan.csv --out out --model none")
    kept = {path.name: path.read_text() for path in out.rglob("*.orig*")}
    assert kept == {"summary.csv.orig": PLAN, "summary.json.orig": PLAN}
    assert (out / "first" / "kernel.py").read_text() == "edited"
    assert "ModelNew" in (out / "second" / "kernel.py").read_text()


def test_gc_frees_finished_runs_and_keeps_what_an_open_run_needs(command, store):
    command("batch plan.csv --out out --model none")
    needed, unused = store.blobs.put(b"needed"), store.blobs.put(b"unused")
    waiting = store.runs.create(
        RunRequest(reference=Reference(source="", attachments={"a": needed}))
    )
    assert command("gc --json")[1]["runs"] == []
    assert len(command("gc --days 0 --dry-run --json")[1]["runs"]) == 2
    assert len(store.runs.page()) == 3

    assert len(collect(store, now() + timedelta(seconds=1), dry_run=False).runs) == 2
    assert store.runs.page() == [waiting]
    assert store.blobs.get(needed) == b"needed"
    with pytest.raises(NotFoundError):
        store.blobs.get(unused)
