from pathlib import Path

import pytest

from tests.agents.modelled.bench import design, edit, idea, scaled, whole
from tests.graph.scripted import SimulatedGpu
from tests.replays.recording import Recording, record, replay, trials
from warpwright.agents.models import external
from warpwright.contract.settings import Settings
from warpwright.store.store import Store

RECORDINGS = sorted(Path(__file__).parent.glob("*.json"))


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
def test_a_real_models_run_takes_the_same_course(path, store, monkeypatch):
    recording = Recording.model_validate_json(path.read_text())
    assert trials(replay(recording, store, monkeypatch)) == recording.trials


def test_a_recording_holds_all_that_a_run_needs(bench, store, monkeypatch, tmp_path):
    replies = [whole(200, fault="wrong"), edit(" wrong'", " '"), scaled(1.2), scaled(0.5)]
    with monkeypatch.context() as bench._patch:
        bench.script(implementer=replies)
        original = bench.run()
    recording = Recording.model_validate_json(record(store, original.run.id).model_dump_json())
    elsewhere = Store.open(Settings(home=tmp_path / "elsewhere", database_url=None))
    again = replay(recording, elsewhere, monkeypatch)
    assert trials(again) == trials(original)
    assert again.best.source == original.best.source


def test_so_does_one_of_a_run_that_was_answered_away_from_its_gpu(bench, monkeypatch, tmp_path):
    run_id, gpu = bench.drive(bench.start(fan_out=2)).run.id, bench.gpu
    bench.gpu = SimulatedGpu(device=None)
    replies = {
        "design-2": design(idea("A"), idea("B")),
        "trial-2": whole(200, fault="typo"),
        "trial-3": whole(100),
        "trial-2-repair-1": edit(" typo'", " '"),
    }
    for key, reply in replies.items():
        external.answer(bench.store, external.open_question(bench.store, run_id, key), reply)
        bench.drive(run_id)
    bench.gpu = gpu
    original = bench.drive(run_id)
    elsewhere = Store.open(Settings(home=tmp_path / "elsewhere", database_url=None))
    again = replay(record(bench.store, run_id), elsewhere, monkeypatch)
    assert (again.run.status, trials(again)) == ("done", trials(original))
