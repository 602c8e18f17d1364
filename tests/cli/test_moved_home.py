"""A home that travels between its GPU and a machine with none, where prompts are answered."""

import json
import shutil
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.agents.modelled.bench import design, whole
from tests.graph.scripted import TASK, ScriptedAuthor, SimulatedGpu, kernel
from warpwright.cli.main import main
from warpwright.contract.errors import CancelledError
from warpwright.service import local, runs

WORDS = "Frobnicate a long vector"
EXTERNAL = ("--model", "external")
BATCH = ("batch", "plan.csv", "--out", "out", *EXTERNAL)
REPLIES = {
    "intake": f"```python\n{TASK}```\n```json\n{{}}\n```",
    "design": design(),
    "trial": whole(100),
}


class Traveller:
    """Gives commands on either machine. Only the home and the plan go along."""

    def __init__(self, root, patch, capsys):
        self.root, self.patch, self.capsys = root, patch, capsys
        self.gpus = {"gpu": SimulatedGpu(), "laptop": SimulatedGpu(device=None)}
        self.place = "gpu"
        for place in self.gpus:
            (root / place).mkdir(exist_ok=True)
        (root / "gpu" / "plan.csv").write_text(f"name,request\na,{WORDS}\n")
        patch.setattr(runs, "Generator", lambda: ScriptedAuthor(kernel(300)))
        patch.setattr(local, "LocalGpus", self._executor)
        patch.setattr("warpwright.service.batches.local.LocalExecutor", self._executor)
        self.go("gpu")

    def _executor(self, *_, **__):
        return nullcontext(self)

    def run(self, job, cancel=None):
        return self.gpus[self.place].run(job, cancel)

    def go(self, place):
        for name in ("home", "plan.csv") if place != self.place else ():
            shutil.move(self.root / self.place / name, self.root / place / name)
        self.place = place
        self.patch.chdir(self.root / place)
        self.patch.setenv("WARPWRIGHT_HOME", str(self.root / place / "home"))

    def give(self, *arguments):
        with pytest.raises(SystemExit) as stopped:
            main([*arguments, "--json"])
        return SimpleNamespace(code=stopped.value.code, **json.loads(self.capsys.readouterr().out))

    def answer_all(self):
        prompts = list(Path("home/questions").glob("*.prompt.md"))
        for prompt in prompts:
            reply = REPLIES[prompt.name.split(".")[1].partition("-")[0]]
            prompt.with_name(prompt.name.replace(".prompt.", ".answer.")).write_text(reply)
        return len(prompts)

    def shuttle(self, *command):
        """Answer all that can be away from the GPU, go back, and so on to the end."""
        for _ in range(3):
            self.go("laptop")
            while self.give(*command).code == 3 and self.answer_all():
                pass
            assert {run["gpu"] for run in self.give("answer").ready} == {"Simulated GPU"}
            self.go("gpu")
            if (result := self.give(*command)).code != 3:
                return result
        raise AssertionError("It still waits.")


@pytest.fixture
def user(tmp_path, empty_home, monkeypatch, capsys):
    shutil.copytree(empty_home, tmp_path / "gpu" / "home")
    return Traveller(tmp_path, monkeypatch, capsys)


def test_a_run_whose_reference_is_written_away_from_its_gpu_is_timed(user):
    assert user.give("optimize", WORDS, *EXTERNAL).code == 3
    user.go("laptop")
    user.answer_all()
    away = user.give("resume", "last")
    assert (away.code, away.contract) == (3, None)
    assert "Resume it on a machine with that GPU" in away.summary
    assert user.shuttle("resume", "last").speedup == pytest.approx(4)


def test_so_is_every_row_of_a_batch_even_one_that_is_edited_there(user):
    assert user.give(*BATCH).code == 3
    user.go("laptop")
    Path("task.py").write_text(TASK)
    shutil.copy("task.py", "../gpu")
    Path("plan.csv").write_text(f"name,request,task\na,{WORDS} fast,\nb,,task.py\n")
    Path("out").mkdir()
    shutil.copy("../gpu/out/.batch", "out")
    assert user.give(*BATCH).counts["waiting"] == 2
    assert user.answer_all() == 1  # The prompt of the row as it was has gone.
    assert [row["speedup"] for row in user.shuttle(*BATCH).rows] == pytest.approx([4, 4])
    assert "describe" not in {job.kind for job in user.gpus["laptop"].jobs}


def test_a_row_that_had_no_turn_on_the_gpu_waits_for_it(user, monkeypatch):
    Path("plan.csv").write_text('request\n"ReLU, 64 x 64"\n')
    command = (*BATCH[:-1], "none")

    def interrupted(*_):
        raise CancelledError("Stopped.")

    with monkeypatch.context() as patch:
        patch.setattr(runs, "_advance", interrupted)
        assert user.give(*command).counts["queued"] == 1
    user.go("laptop")
    assert "with that GPU" in user.give(*command).rows[0]["message"]


def test_a_folder_of_another_homes_batch_does_not_start_the_rows_again(user):
    first = user.give(*BATCH)
    user.go("laptop")
    Path("out").mkdir()
    Path("out/.batch").write_text("0123456789ab")
    assert user.give(*BATCH).rows[0]["run"] == first.rows[0]["run"]


def test_a_follow_up_that_is_started_away_waits_too(user):
    Path("task.py").write_text(TASK)
    user.give("optimize", "--task", "task.py", *EXTERNAL)
    user.go("laptop")
    assert user.give("steer", "last", "no atomics", "--yes").code == 3
    result = user.shuttle("resume", "last")
    assert result.timed and result.contract["constraints"]["no_atomics"]


def test_a_run_for_another_target_is_free_to_go_on_with_no_gpu(user):
    Path("task.py").write_text(TASK)
    assert user.give("optimize", "--task", "task.py", "--target", "gfx950").code == 2
    user.go("laptop")
    result = user.give("resume", "last")
    assert (result.code, result.timed) == (0, False)
