import math

from warpwright.contract.candidate import Draft
from warpwright.contract.contract import Contract, Reference
from warpwright.contract.readings import (
    Description,
    KernelResources,
    PointReading,
    Signature,
    Sweep,
    TensorSpec,
)
from warpwright.contract.shapes import Cell
from warpwright.tools.tuner import tune

SIZES = [32, 64, 128, 256, 512, 1024]
CONTRACT = Contract(
    reference=Reference(source=""), cells=tuple(Cell(overrides={"n": n}) for n in (4096, 16))
)
DESCRIPTION = Description(
    constants={},
    signatures={
        f"n={n}": Signature(inputs=(TensorSpec(name="x", shape=(n,), dtype="float32"),))
        for n in (4096, 16)
    },
)


def draft(knobs="AB", **options):
    source = (
        f"CONFIG = {dict.fromkeys(knobs, 128)}\nSPACE = {dict.fromkeys(knobs, SIZES)}\n"
        "class ModelNew:\n    def forward(self, x):\n        return CONFIG\n"
    )
    return Draft(source=source, **options)


class Landscape:
    """An executor whose readings come from a function of the cell and the point."""

    def __init__(self, read):
        self.read, self.jobs = read, []

    def run(self, job, cancel=None):
        self.jobs.append(job)
        return Sweep(
            readings={
                label: [PointReading(point=point, **self.read(label, point)) for point in points]
                for label, points in job.points.items()
            }
        )


def bowl(**best):
    return lambda point: 10 + sum(abs(math.log2(point[k] / v)) for k, v in best.items())


def run(candidate, read, timed=True, **options):
    executor = Landscape(read)
    return tune(candidate, CONTRACT, DESCRIPTION, executor, timed=timed, **options), executor.jobs


def test_each_cell_finds_its_own_best_point_in_three_sweeps():
    costs = {"n=4096": bowl(A=512, B=64), "n=16": bowl(A=32, B=128)}
    tuned, jobs = run(draft(), lambda label, point: {"cost": costs[label](point)})
    assert tuned.points == {"n=4096": {"A": 512, "B": 64}, "n=16": {"A": 32, "B": 128}}
    assert "x.shape[0] <= 256" in tuned.source and "SPACE" not in tuned.source
    assert len(jobs) <= 3
    assert all(points[0] == {"A": 128, "B": 128} for job in jobs for points in job.points.values())


def test_many_knobs_improve_together_and_the_jobs_repeat():
    cost = bowl(**dict.fromkeys("ABCDEFGHIJ", 256))
    runs = [run(draft("ABCDEFGHIJ"), lambda _, point: {"cost": cost(point)}) for _ in range(2)]
    assert cost(runs[0][0].points["n=4096"]) == 10
    assert runs[0] == runs[1]


def test_a_gain_within_the_noise_keeps_the_anchor():
    anchors = {label: {"A": 48, "gone": 1} for label in DESCRIPTION.signatures}
    tuned, _ = run(draft(), lambda _, p: {"cost": 100.0 if p["A"] == 48 else 99.0}, anchors=anchors)
    assert list(tuned.points.values()) == [{"A": 48, "B": 128}] * 2


def test_a_cell_that_does_not_care_follows_the_other():
    cost = bowl(A=256, B=128)
    tuned, _ = run(draft(), lambda label, p: {"cost": 5.0 if label == "n=16" else cost(p)})
    assert 'CONFIG = {"A": 256, "B": 128}' in tuned.source


def test_a_failing_point_never_wins_and_a_failing_anchor_is_left():
    def read(_, point):
        return {"cost": 1.0, "error": "wrong"} if point["A"] >= 128 else {"cost": 1e3 / point["A"]}

    assert {point["A"] for point in run(draft(), read)[0].points.values()} == {64}


def test_a_draft_that_fails_everywhere_costs_one_sweep():
    tuned, jobs = run(draft(), lambda *_: {"error": "does not compile"})
    assert len(jobs) == 1 and tuned.points["n=16"] == {"A": 128, "B": 128}


def test_a_start_outside_the_space_is_tried():
    start = {"A": 96, "B": 7}
    tuned, _ = run(
        draft(starts={"n=16": (start,)}), lambda _, p: {"cost": 1.0 if p == start else 2.0}
    )
    assert tuned.points["n=16"] == start


def test_without_a_gpu_the_first_point_that_does_not_spill_is_taken():
    def read(_, point):
        spill = 64 * (point["A"] > 256)
        return {"resources": [KernelResources(name="k", target="sm_90", spill_bytes=spill)]}

    starts = {"n=4096": ({"A": 1024}, {"A": 512}, {"A": 256}), "n=16": ({"A": 32},)}
    tuned, jobs = run(draft(starts=starts), read, timed=False)
    assert [point["A"] for point in tuned.points.values()] == [256, 32]
    assert [list(job.points) for job in jobs] == [["n=4096", "n=16"], ["n=4096"]]


def test_a_draft_with_nothing_to_tune_comes_back_without_a_sweep():
    for source, note in [("x = 1\n", ""), ("CONFIG = f()\n", "plain literals")]:
        tuned, jobs = run(Draft(source=source), None)
        assert (tuned.source, jobs) == (source, []) and note in tuned.note


def test_a_roof_ends_the_search_after_one_sweep():
    tuned, jobs = run(draft("ABC"), lambda _, p: {"cost": max(128 / max(p.values()), 0.5)})
    assert len(jobs) == 1 and max(tuned.points["n=16"].values()) >= 256


def test_knobs_that_do_nothing_are_not_taken_for_a_roof():
    cost = bowl(A=1024)
    tuned, _ = run(draft("ABCDE"), lambda _, point: {"cost": cost(point)})
    assert tuned.points["n=4096"]["A"] == 1024


def test_a_draft_far_behind_the_best_kernel_gets_one_sweep():
    cost, best = bowl(A=1024, B=32), dict.fromkeys(DESCRIPTION.signatures, 5.0)
    assert len(run(draft(), lambda _, p: {"cost": cost(p)}, to_beat_us=best)[1]) == 1


def test_a_remembered_point_ends_the_search_unless_a_guess_beats_it():
    guesses = [{"A": a, "B": b} for a, b in ((512, 64), (128, 128), (32, 32), (1024, 1024))]
    warm = draft(starts=dict.fromkeys(("n=4096", "n=16"), tuple(guesses)), remembered=True)
    tuned, jobs = run(warm, lambda _, point: {"cost": bowl(A=512, B=64)(point)})
    assert (len(jobs), tuned.tried, tuned.points["n=16"]) == (1, 8, guesses[0])
    tuned, _ = run(warm, lambda _, point: {"cost": bowl(A=64, B=128)(point)})
    assert tuned.points["n=16"] == {"A": 64, "B": 128}
