"""Does a home that has seen related tasks need fewer evaluations? Needs a GPU and no model.

    python benchmarks/warm_home.py [--out DIR]

Each pair is two different operations at different sizes. The second runs once in an empty home and
once in a home that has run the first. An evaluation is one tuning point timed on one shape, or one
candidate judged; they are counted until a candidate is within 3% of the slower of the two results.
Last, the warm home runs the second task again. The same command goes on after an interruption.
"""

import argparse
import math
import statistics
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from warpwright.contract.ledger import Candidate, Ledger
from warpwright.contract.request import RunRequest
from warpwright.contract.settings import Settings
from warpwright.evaluator.local import LocalExecutor
from warpwright.evaluator.protocol import BaselineJob
from warpwright.service import runs
from warpwright.store.store import Store

PAIRS = (
    (
        "RMSNorm for bf16 activations, hidden size 4096, 8192 tokens.",
        "Fuse the residual add into RMSNorm for bf16 activations, hidden size 4096, 4096 tokens.",
    ),
    ("Softmax over 1024 x 131072 bf16 logits.", "Log-softmax over 2048 x 100352 bf16 logits."),
    (
        "Matmul then GELU in bf16, M=4096 N=4096 K=1024.",
        "Matmul then ReLU in bf16, M=8192 N=2048 K=2048.",
    ),
)
SAME_SPEED = 1.03


class EagerOnly:
    """`torch.compile` would take most of the time, and plays no part in the count."""

    def __init__(self, executor: LocalExecutor) -> None:
        self._executor = executor

    def run(self, job, cancel=None):
        if isinstance(job, BaselineJob):
            job = job.model_copy(update={"compile_seconds": 0.0})
        return self._executor.run(job, cancel)


def optimise(home: Path, executor: EagerOnly, request: str, name: str) -> Ledger:
    store = Store.open(Settings(home=home, database_url=None))
    run = runs.create(store, RunRequest(request=request), run_id=name)
    run = runs.drive(store, run.id, executor)
    ledger = store.ledgers.get(run.id)
    if ledger.best is None or not ledger.best.timings:
        raise SystemExit(f"No timed kernel for {request!r}: {run.summary}")
    return ledger


def device_us(candidate: Candidate) -> float:
    """The host's time would be that of a machine which is busy with the other pairs."""
    return min((timing.device_us.value for timing in candidate.timings.values()), default=math.inf)


def evaluations(ledger: Ledger, goal_us: float) -> int:
    count = 0
    for candidate in ledger.candidates:
        count += candidate.points_tried + (candidate.evaluation is not None)
        if device_us(candidate) <= goal_us * SAME_SPEED:
            break
    return count


def compare(out: Path, executor: EagerOnly, number: int) -> list[Ledger]:
    """The second task of a pair: in an empty home, in a warm one, and there again."""
    (first, second), warm = PAIRS[number], out / f"warm-{number}"
    empty = optimise(out / f"empty-{number}", executor, second, "second")
    optimise(warm, executor, first, "first")
    return [empty, *(optimise(warm, executor, second, name) for name in ("second", "again"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("out/warm_home"))
    out = parser.parse_args().out
    with LocalExecutor() as local, ThreadPoolExecutor(len(PAIRS)) as pool:
        results = list(pool.map(partial(compare, out, EagerOnly(local)), range(len(PAIRS))))
    print("| task | empty: us | evaluations | warm: us | evaluations | again: us | evaluations |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    ratios = []
    for (_, second), ledgers in zip(PAIRS, results, strict=True):
        goal = max(device_us(ledger.best) for ledger in ledgers[:2])
        counts = [evaluations(ledger, goal) for ledger in ledgers]
        cells = (f"{device_us(x.best):.1f} | {n}" for x, n in zip(ledgers, counts, strict=True))
        print(f"| {second} | {' | '.join(cells)} |")
        ratios.append(counts[0] / counts[1])
    print(f"\nempty over warm, geomean: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
