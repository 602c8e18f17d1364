import json

import pytest

from tests.agents.modelled.bench import design, edit, idea, scaled, whole
from tests.graph.scripted import MIN_BYTES, request
from warpwright.contract.readings import Profile


def test_the_roofline_cuts_impossible_claims_down(bench):
    boast = idea("Magic", bytes_after="rows / 2^3", expected_gain=50)
    bench.script(
        algorithmist=[f"Here:\n```json\n{design(idea(), boast)}\n```"], implementer=[whole(100)]
    )
    honest, magic = bench.run().directions[1:]
    assert (honest.bytes_moved, honest.expected_gain) == (MIN_BYTES, 6)
    assert "Roofline" not in honest.rationale
    assert (magic.bytes_moved, magic.expected_gain) == (MIN_BYTES, pytest.approx(800 / 100))
    assert "at most 8x, not 50x" in magic.rationale


@pytest.mark.parametrize("count", ["about 3 GB", "9**9**9", "-1", "rows.real()", "1/0", "", "[1]"])
def test_a_count_that_is_no_arithmetic_is_asked_for_again(bench, count):
    replies = [design(idea(bytes_after=count)), design()]
    script = bench.script(algorithmist=replies, implementer=[whole(100)])
    assert bench.run().best.direction == "fuse-it"
    assert "is not plain arithmetic" in script.asked("algorithmist")[1].body


def test_a_direction_may_start_from_the_best_kernel(bench):
    replies = [design(idea(edits_best=True))]
    script = bench.script(algorithmist=replies, implementer=[edit("us=300", "us=100")])
    assert bench.run().best.parent == 1
    assert "The plan of Fuse it" in script.asked("implementer")[0].body


def hypotheses(**changes):
    measure = {"candidate": 5, "shape": "default", "metric": "dram_pct", "threshold": 50}
    return json.dumps(
        {
            "cites": ["dram_pct", "dram_pct=80"],
            "measure": measure | changes,
            "if_above": {"finding": "Bandwidth.", "advice": "Move less.", "retire": ["fuse-it"]},
            "otherwise": {"finding": "Latency.", "advice": "Prefetch two tiles.", "retire": []},
        }
    )


def profiles(bench, *readings):
    values = iter(readings)
    bench.gpu._profile = lambda job: Profile(
        candidate_hash="",
        cell=job.cell,
        source="ncu",
        kernel="relu",
        limiter="unknown",
        metrics={"dram_pct": next(values)},
    )


REGRESSIONS = [whole(150), scaled(1.1), scaled(1.2), scaled(1.3)]


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        ({"metric": "vibes"}, "no metric vibes"),
        ({"candidate": 2}, "already shown"),
        ({"candidate": 77}, "not listed"),
    ],
)
def test_the_diagnosers_measurement_is_run_and_picks_the_plan(bench, mistake, complaint):
    profiles(bench, 40, 30)
    diagnoser = [hypotheses(**mistake), hypotheses()]
    script = bench.script(implementer=[*REGRESSIONS, scaled(0.68)], diagnoser=diagnoser)
    ledger = bench.run()
    (diagnosis,) = ledger.diagnoses
    assert (diagnosis.after, diagnosis.origin, diagnosis.finding) == (5, "model", "Latency.")
    assert "Candidate 5 on default has dram_pct=30" in diagnosis.measurement
    assert [job.source for job in bench.gpu.did("profile")] == [
        ledger.candidate(number).source for number in (2, 5)
    ]
    assert complaint in script.asked("diagnoser")[1].body
    assert "Prefetch two tiles." in script.asked("implementer")[-1].body
    assert len(script.asked("algorithmist")) == 1
    assert ledger.best.parent == 2


def test_a_dead_end_is_retried_only_with_a_changed_precondition(bench):
    profiles(bench, 40, 90)
    designs = [design(), design(), design(idea(changed_precondition="the input is now packed"))]
    script = bench.script(
        algorithmist=designs, implementer=[*REGRESSIONS, whole(100)], diagnoser=[hypotheses()]
    )
    ledger = bench.run(request(max_trials=8))
    _, second, third = script.asked("algorithmist")
    assert "Fuse it (150 us, the best, dead end)" in second.body
    assert "no precondition has changed" in third.body
    assert "Retried because: the input is now" in ledger.direction(ledger.best.direction).rationale


def test_a_design_that_skips_work_lowers_the_floor(bench):
    skipping = design(idea(bytes_after="5*rows"))
    script = bench.script(algorithmist=[skipping], implementer=[whole(100), scaled(0.63)])
    assert bench.run().best.cost == 63
    assert "100 us (floor 62.5 us)" in script.asked("implementer")[1].body


def test_a_kernel_far_below_the_floor_shows_that_it_is_no_place_to_stop(bench):
    bench.script(implementer=[whole(50), scaled(0.5)])
    assert bench.run(request(max_trials=3)).best.cost == 25
