import pytest

from tests.evaluator.kit import contract_for, kernel, machine_of, task
from warpwright.evaluator.protocol import BaselineJob, SweepJob

TUNABLE = kernel(
    forward="""
        if CONFIG["block"] == 64:
            import os
            os.abort()
        return launch(x, block=CONFIG["block"])
    """,
    preamble='CONFIG = {"block": 256}',
)


def sweep(executor, source, blocks, size):
    target = machine_of(executor).target or "sm_90"
    contract = contract_for(task(constants=f"n = {size}"), target=target)
    points = {"default": tuple({"block": block} for block in blocks)}
    return executor.run(SweepJob(contract=contract, source=source, points=points)).readings[
        "default"
    ]


def test_a_point_that_fails_costs_that_point_alone(executor):
    first, odd, crashing, last = sweep(executor, TUNABLE, (256, 100, 64, 1024), 1 << 20)
    assert "power of 2" in odd.error
    assert "SIGABRT" in crashing.error
    assert (first.error, last.error, last.point) == (None, None, {"block": 1024})
    assert first.resources[0].binary_hash != last.resources[0].binary_hash


@pytest.mark.slow
def test_a_point_that_compiles_for_too_long_costs_that_point_alone(executor):
    spins = TUNABLE.replace("os.abort()", "while True: pass")
    first, endless, last = sweep(executor, spins, (256, 64, 1024), 1 << 20)
    assert (first.error, endless.error, last.error) == (None, "It takes too long to compile.", None)


def test_nothing_is_timed_for_a_target_that_is_not_here(executor):
    baseline = executor.run(BaselineJob(contract=contract_for(task(), target="gfx950")))
    assert (baseline.incumbents, baseline.machine.device) == ((), None)


@pytest.mark.gpu
def test_points_are_ranked_and_a_wrong_one_cannot_win(executor):
    source = kernel(
        "y = x * 2 if BLOCK < 4096 else x",
        'return launch(x, block=CONFIG["block"])',
        'CONFIG = {"block": 256}',
    )
    good, slow, wrong = sweep(executor, source, (1024, 16, 4096), 1 << 26)
    assert slow.cost > 2 * good.cost
    assert wrong.cost is None
    assert "values are wrong" in wrong.error
