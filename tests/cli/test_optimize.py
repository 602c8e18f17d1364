import contextlib
import json
import sqlite3
import subprocess
import sys

import pytest

from tests.graph.scripted import TASK, ScriptedAuthor, SimulatedGpu, kernel
from warpwright.cli.main import main
from warpwright.service import local, runs
from warpwright.store.store import Store


@pytest.fixture
def cli(store, tmp_path, monkeypatch, capsys):
    """Runs a command in a fresh home, with `task.py` at hand."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WARPWRIGHT_HOME", str(store.database.home))
    (tmp_path / "task.py").write_text(TASK)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(list(arguments))
        return exit.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def gpu(monkeypatch):
    gpu = SimulatedGpu()
    monkeypatch.setattr(local, "LocalGpus", lambda *_: contextlib.nullcontext(gpu))
    monkeypatch.setattr(runs, "Generator", lambda: ScriptedAuthor(kernel(200, 90), kernel(99, 50)))
    return gpu


@pytest.fixture
def real_executor(monkeypatch, executor):
    monkeypatch.setattr(local, "LocalGpus", lambda *_: contextlib.nullcontext(executor))


def test_a_run_shows_its_terms_and_candidates_and_writes_its_files(cli, gpu, tmp_path):
    code, out, progress = cli("optimize", "--task", "task.py", "--out", "result")
    assert code == 0
    for line in ("return x.relu()", "x float32[50000000]", "Candidate 2 kept", "4.04x compile"):
        assert line in progress
    assert "\x1b" not in progress + out
    assert "4.04x the best of eager and torch.compile" in out
    assert {p.name for p in (tmp_path / "result").iterdir()} == {
        "kernel.py", "result.json", "report.html",
    }  # fmt: skip


def test_json_is_the_only_thing_on_stdout_and_show_repeats_it(cli, gpu):
    _, out, _ = cli("optimize", "--task", "task.py", "--json")
    assert json.loads(out) == json.loads(cli("show", "last", "--json")[1])
    (listed,) = json.loads(cli("runs", "--json")[1])["runs"]
    assert (listed["name"], listed["status"]) == ("task", "done")
    assert "Candidate 1 kept" in cli("show", listed["id"][:4])[1]
    assert cli("show", "last", "--candidate", "1")[1] == kernel(200, 90)
    assert cli("show", "last", "--candidate", "3")[0] == 2


def test_flags_win_over_words_and_words_over_defaults(cli, gpu):
    words = "minimise energy, no atomics, at most 5 trials, within 60 seconds"
    flags = ("--objective", "memory", "--libraries", "none", "--max-trials", "1")
    assert cli("optimize", words, "--task", "task.py", "--tolerance", "1e-2", *flags)[0] == 0
    store = Store.open()
    setup = store.ledgers.setup(store.runs.find("last").id)
    contract = setup.contract
    assert (contract.objective, contract.tolerance.rtol) == ("memory", 0.01)
    assert (contract.constraints.libraries, contract.constraints.no_atomics) == ("none", True)
    assert (setup.budget.max_trials, setup.budget.max_seconds) == (1, 60)


def test_a_failed_run_is_resumed_into_the_folder_it_was_given(cli, gpu, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(gpu, "_evaluate", lambda job: 1 / 0)
        code, _, progress = cli("optimize", "--task", "task.py", "--out", "there")
    assert code == 1
    assert "ZeroDivisionError" in progress
    assert "Traceback" not in progress
    assert "1 / 0" in next((tmp_path / "home" / "logs").iterdir()).read_text()
    assert cli("resume", "last")[0] == 0
    assert (tmp_path / "there" / "kernel.py").exists()
    assert len(gpu.did("baseline")) == 1


def test_a_full_disk_is_named_and_loses_nothing(cli, gpu, monkeypatch):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    with monkeypatch.context() as patch:
        patch.setattr("langgraph.checkpoint.sqlite.SqliteSaver.put", full)
        code, _, errors = cli("optimize", "--task", "task.py")
    assert code == 1
    assert "The store failed: database or disk is full." in errors
    assert cli("resume", "last")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "nothing to optimise"),
        (("task.py",), "--task task.py"),
        (("softmax and frobnicate, 8 x 64",), "frobnicate"),
        (("--task", "absent.py"), "does not exist"),
        (("--task", "task.py", "--shape", "rows"), "NAME=N"),
        (("--task", "task.py", "--max-trials", "0"), "--max-trials cannot be 0"),
        (("--task", "task.py", "--max-trials", "many"), "--max-trials"),
        (("--task", "task.py", "--max-trails", "2"), "--max-trails"),
        (("--task", "task.py", "--max-seconds", "nan"), "--max-seconds"),
        (("--task", "task.py", "--tolerance", "loose"), "tolerance"),
        (("--task", "task.py", "--target", "sm_1"), "sm_90"),
        (("--task", "task.py", "--target", "gfx950"), "--gpus none"),
        (("--task", "task.py", "--language", "cobol"), "triton"),
        (("--task", "task.py", "--language", "cuda"), "--model"),
        (("--task", "task.py", "--model", "oracle"), "external"),
        (("--task", "task.py", "--gpus", "99"), "--gpus"),
        (("--task", "task.py", "--out", "task.py/out"), "not a folder"),
    ],
)
def test_bad_input_exits_2_with_the_mend(cli, gpu, arguments, words):
    code, out, errors = cli("optimize", *arguments, "--json")
    assert code == 2
    assert words in errors.partition("Error:")[2]
    assert words in json.dumps(json.loads(out))
    assert not gpu.did("evaluate")


@pytest.mark.parametrize(
    ("before", "after", "shape", "words"),
    [
        ("def forward(self, x):", "def forward(self, x)", "default", "does not parse"),
        ("x.relu()", "x.rellu()", "default", "rellu"),
        ("class Model", "class Net", "default", "does not define Model"),
        ("x.relu()", "x + torch.rand_like(x)", "default", "not deterministic"),
        ("", "", "row=8", "Did you mean rows"),
    ],
)
def test_a_task_that_cannot_serve_is_refused(
    cli, real_executor, tmp_path, before, after, shape, words
):
    (tmp_path / "task.py").write_text(TASK.replace(before, after), "utf-16", newline="\r\n")
    code, _, errors = cli("optimize", "--task", "task.py", "--shape", shape)
    assert code == 2
    assert words in errors
    assert "Traceback" not in errors


def test_help_imports_nothing_heavy():
    script = (
        "import sys\nfrom warpwright.cli.main import build_app\nbuild_app()\nprint(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "warpwright.cli.optimize" in loaded.split()
    assert not {"torch", "pydantic", "sqlalchemy", "langgraph", "rich"} & set(loaded.split())
