from pathlib import Path

from benchmarks.model_runs import measure
from tests.agents.modelled.bench import design, edit, idea, whole
from tests.graph.scripted import request
from warpwright.seeds_db.exchange import take_in
from warpwright.seeds_db.library import Library
from warpwright.seeds_db.records import Seed


def test_a_trial_that_is_repaired_beside_another_keeps_its_place_and_its_tokens(bench):
    def reply(prompt):
        if "failed" in prompt.body:
            return edit(" wrong'", " '")
        return whole(125, fault="wrong") if "Direction: A" in prompt.body else whole(200)

    bench.script(algorithmist=[design(idea("A"), idea("B"))], implementer=[reply])
    ledger = bench.run(request(max_trials=3), fan_out=2)
    assert [candidate.number for candidate in ledger.candidates] == [1, 3, 2]
    row = measure(ledger, bench.store.calls.all(ledger.run.id), lambda text: 1)
    assert row.trial_tokens == [6, 2]  # A design, a draft and a repair; then a draft.
    assert (round(row.over_builtin, 6), round(row.over_first, 6)) == (2.4, 1.6)


def test_a_kernel_that_fails_its_final_check_earns_nothing(bench):
    bench.script(implementer=[whole(250), whole(110, fault="hidden")])
    ledger = bench.run(request(max_trials=3))
    row = measure(ledger, bench.store.calls.all(ledger.run.id), lambda text: 1)
    assert (round(row.over_builtin, 6), round(row.over_first, 6)) == (1.2, 1)


def test_the_published_seeds_can_be_imported(store):
    library = Library(store.database)
    take_in(library, (Path(__file__).parents[1] / "benchmarks/model_seeds.json").read_text())
    assert [(s.origin, s.confidence) for s in library.all(Seed)] == [("model", "reported")] * 4
