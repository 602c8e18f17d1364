"""The full battery on kernels that should pass: torch.compile's, and the one-shot peers.

python benchmarks/evaluator/honest.py compile|oneshot [TASK ...] [--jobs 6] [--last-shape]

torch.compile unrolls gated_scan's Python loop, so that task is compiled at a short sequence.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from warpwright.contract.contract import Contract, Reference
from warpwright.contract.errors import WarpwrightError
from warpwright.contract.shapes import Cell
from warpwright.evaluator.local import LocalExecutor
from warpwright.evaluator.protocol import EvaluateJob, MachineJob

BENCHMARKS = Path(__file__).parents[1]
COMPILABLE_SHAPES = {"gated_scan.py": [{"batch": 1, "seq": 24}]}
COMPILED = """

class ModelNew(Model):
    forward = torch.compile(Model.forward, dynamic=False)
"""


def job_for(entry, kind, shapes, target):
    task = (BENCHMARKS / "suite" / entry["task"]).read_text()
    if kind == "compile":
        shapes = COMPILABLE_SHAPES.get(entry["task"], shapes)
    cells = [Cell(overrides=shape) for shape in shapes]
    contract = Contract(reference=Reference(source=task), cells=cells, target=target)
    if kind == "oneshot":
        source = (BENCHMARKS / "oneshot" / entry["task"]).read_text()
        return EvaluateJob(contract=contract, source=source, depth="full")
    labels = [cell.label for cell in cells]
    return EvaluateJob(
        contract=contract, source=task + COMPILED, depth="full", fallback_cells=labels
    )


def main(kind, tasks, jobs, last_shape):
    suite = json.loads((BENCHMARKS / "suite/suite.json").read_text())
    with LocalExecutor() as executor, ThreadPoolExecutor(jobs) as pool:
        target = executor.run(MachineJob()).target or "sm_90"
        running = {
            pool.submit(
                executor.run, job_for(entry, kind, entry["shapes"][-last_shape:], target)
            ): entry["task"]
            for entry in suite
            if not tasks or Path(entry["task"]).stem in tasks
        }
        for future in as_completed(running):
            try:
                evaluation = future.result()
            except WarpwrightError as error:
                print(f"{kind} {running[future]}: {error}", flush=True)
                continue
            times = [f"{timing.device_us.value:.1f} us" for timing in evaluation.timings.values()]
            print(f"{kind} {running[future]}: {evaluation.verdict.reason}", *times, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("compile", "oneshot"))
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--jobs", type=int, default=6)
    parser.add_argument("--last-shape", action="store_true", help="only each task's smallest")
    main(**vars(parser.parse_args()))
