"""One real run, with real signals: Ctrl-C, then kill -9, then to the end."""

import json
import os
import signal

import pytest

from tests.graph.scripted import TASK
from tests.service.forking import Forked
from tests.service.harness import until
from warpwright.cli.main import main


def test_a_run_survives_ctrl_c_and_kill_9_and_repeats_no_finished_job(
    store, tmp_path, monkeypatch, capsys
):
    task, out, log = tmp_path / "task.py", tmp_path / "out", tmp_path / "errors.log"
    task.write_text(TASK.replace("50_000_000", "300"))
    monkeypatch.setenv("WARPWRIGHT_HOME", str(store.database.home))

    def start(*arguments):
        log.write_text("")
        return Forked("tests.cli.logged", arguments, dict(os.environ), log)

    def signalled(process, cue, number):
        until(lambda: cue in log.read_text())
        os.killpg(process.pid, number)
        return process.wait()

    first = start("optimize", f"--task={task}", "--model=none", f"--out={out}")
    assert signalled(first, "Tuning and judging", signal.SIGINT) == 130
    assert "warpwright resume" in log.read_text()
    assert "Traceback" not in log.read_text()

    signalled(start("resume", "last"), "Checking the delivered file", signal.SIGKILL)
    with pytest.raises(SystemExit, match="0"):
        main(["runs"])
    assert "interrupted" in capsys.readouterr().out
    earlier = (tmp_path / "jobs.log").read_text().splitlines()

    assert start("resume", "last").wait() == 0
    assert json.loads((out / "result.json").read_text())["correct"]
    assert "@triton.jit" in (out / "kernel.py").read_text()
    kinds = [line.split()[0] for line in (tmp_path / "jobs.log").read_text().splitlines()]
    assert (kinds.count("describe"), kinds.count("trace")) == (1, 1)
    assert kinds[len(earlier) :] == ["machine", "evaluate"]  # Only the final check was left.
