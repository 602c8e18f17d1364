"""The external model, as its user meets it: `answer`, files beside the prompts, a moved home."""

import io
import json
import shutil
from pathlib import Path

import pytest

from tests.agents.modelled.bench import design, edit, idea, whole
from tests.graph.scripted import SimulatedGpu
from warpwright.agents.models.provider import Reply
from warpwright.cli.main import main
from warpwright.contract.settings import Settings
from warpwright.store.store import Store


@pytest.fixture
def cli(store, monkeypatch, capsys):
    monkeypatch.setenv("WARPWRIGHT_HOME", str(store.database.home))

    def call(*arguments, stdin=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as stopped:
            main([*map(str, arguments), *["--json"] * ("--json" not in arguments)])
        return stopped.value.code, json.loads(capsys.readouterr().out)

    return call


def test_a_run_waits_for_each_answer_and_pays_for_each_once(bench, cli, tmp_path):
    run_id = bench.start()
    assert bench.drive(run_id).run.status == "waiting"
    (question,) = cli("answer")[1]["open"]
    assert "Design faster ways" in Path(question["prompt_file"]).read_text()
    assert bench.drive(run_id).run.status == "waiting"

    (tmp_path / "reply.md").write_bytes(design().encode("utf-16"))
    assert cli("answer", run_id[:6], tmp_path / "reply.md")[1]["open"] == []
    assert cli("answer", run_id, stdin="again")[0] == 2
    assert bench.drive(run_id).run.status == "waiting"
    assert cli("answer", run_id, stdin=" \n")[1]["answered"] == []
    assert cli("answer", "last", stdin=whole(100))[1]["answered"][0]["key"] == "trial-2"

    assert bench.drive(run_id).outcome.stop == "floor"
    assert [call.key for call in bench.store.calls.all(run_id)] == ["design-2", "trial-2"]
    assert not list(Path(question["prompt_file"]).parent.iterdir())


def test_many_runs_are_answered_in_files_on_a_machine_without_their_gpu(
    bench, cli, monkeypatch, tmp_path
):
    run_ids = [bench.drive(bench.start(fan_out=2)).run.id for _ in range(2)]
    gpu, bench.gpu = bench.gpu, SimulatedGpu(device=None)
    bench.store.database.engine.dispose()
    moved = shutil.move(bench.store.database.home, tmp_path / "elsewhere")
    monkeypatch.setenv("WARPWRIGHT_HOME", str(moved))
    bench.store = Store.open(Settings())

    def reply(prompt):
        if "Design faster ways" in prompt:
            return design(idea("A"), idea("B"))
        if "NameError: typo" in prompt:
            return edit(" typo'", " '")
        return whole(100, fault="typo") if "Direction: B" in prompt else whole(200)

    for keys in (["design-2"], ["trial-2", "trial-3"], ["trial-3-repair-1"]):
        questions = cli("answer")[1]["open"]
        assert [question["key"] for question in questions] == keys * 2
        for question in questions:
            prompt = Path(question["prompt_file"]).read_text()
            Path(question["answer_file"]).write_text(reply(prompt))
        summaries = [bench.drive(run_id).run.summary for run_id in run_ids]
    assert all("Resume it on a machine with that GPU" in summary for summary in summaries)
    assert {job.kind for job in bench.gpu.jobs} == {"machine", "sweep"}

    bench.gpu = gpu
    assert [bench.drive(run_id).best.cost for run_id in run_ids] == [100, 100]


def test_one_of_several_questions_must_be_named(bench, cli):
    run_id = bench.drive(bench.start(fan_out=2)).run.id
    cli("answer", run_id, stdin=design(idea("A"), idea("B")))
    bench.drive(run_id)
    code, refusal = cli("answer", run_id, stdin=whole(100))
    assert (code, refusal["error"][-18:]) == (2, " trial-2, trial-3.")
    code, result = cli("answer", run_id, "--key", "trial-3", stdin=whole(100))
    assert [question["key"] for question in result["open"]] == ["trial-2"]
    assert "trial-3" not in bench.drive(run_id).run.summary


def test_a_trial_whose_model_gave_out_leaves_a_gap_in_the_numbers(bench, cli):
    def reply(prompt):
        return Reply("refused") if "Direction: A" in prompt.body else whole(200)

    bench.script(algorithmist=[design(idea("A"), idea("B"))], implementer=[reply])
    run_id = bench.run(fan_out=2).run.id
    assert cli("show", run_id, "--candidate", 3)[1]["number"] == 3
    assert cli("show", run_id, "--candidate", 2)[1]["mend"] == "It has 1, 3."


def test_seeds_move_to_another_home_as_reports(bench, cli, monkeypatch, tmp_path):
    bench.script(implementer=[whole(100)])
    bench.run()
    (seed,) = cli("seeds")[1]["seeds"]
    assert (seed["title"], seed["speedup"], seed["confidence"]) == ("Fuse it", 4, "verified")
    assert cli("seeds", "search", "ReLU", "fp32")[1]["seeds"] == [seed]
    assert cli("seeds", "search", "relu", "bf16")[1]["seeds"] == []
    assert "us=100" in cli("seeds", "show", seed["id"])[1]["source"]
    count = cli("seeds", "export", tmp_path / "seeds.json")[1]["exported"]

    monkeypatch.setenv("WARPWRIGHT_HOME", str(tmp_path / "other"))
    text = (tmp_path / "seeds.json").read_text()
    (tmp_path / "bad.json").write_text(text.replace('"share"', '"sahre"'))
    assert cli("seeds", "import", tmp_path / "bad.json")[0] == 2
    assert cli("seeds", "import", tmp_path / "seeds.json")[1] == {"imported": count}
    assert cli("seeds", "import", tmp_path / "seeds.json")[1] == {"imported": 0}
    assert cli("seeds", "--json", "list")[1]["seeds"] == [seed | {"confidence": "reported"}]

    bench.store = Store.open(Settings())
    first = bench.run(model="none").candidates[0]
    assert (first.origin, first.correct) == ("seed", True)


def test_steering_the_contract_waits_for_a_yes(bench, cli):
    run_id = bench.run(model="none").run.id
    code, receipt = cli("steer", run_id, "no atomics")
    assert (code, receipt["changes"]) == (3, ["constraints: no_atomics=True"])
