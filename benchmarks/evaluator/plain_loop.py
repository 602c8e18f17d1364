"""The judge's readings beside a plain loop and `do_bench`, which share no code with it.

    python benchmarks/evaluator/plain_loop.py

The small shape is bound by the host and the large one by the device. Run it on an idle machine.
"""

import runpy
import statistics
import time
from pathlib import Path

import torch
from triton.testing import do_bench

from warpwright.contract.contract import Contract, Reference
from warpwright.contract.shapes import Cell
from warpwright.evaluator.local import LocalExecutor
from warpwright.evaluator.protocol import EvaluateJob, MachineJob, Rival

BENCHMARKS = Path(__file__).parents[1]
TASK, KERNEL = (BENCHMARKS / folder / "add_rmsnorm.py" for folder in ("suite", "oneshot"))
CELLS = [Cell(overrides={"tokens": tokens}) for tokens in (64, 16384)]
CALLS, LOOPS = 200, 9


def judged():
    with LocalExecutor() as executor:
        machine = executor.run(MachineJob())
        print(machine.device, machine.versions)
        reference = Reference(source=TASK.read_text())
        contract = Contract(reference=reference, cells=CELLS, target=machine.target)
        timings = {}
        for name in ("eager", "compile"):
            rivals = {cell.label: Rival(incumbent=name) for cell in CELLS}
            job = EvaluateJob(contract=contract, source=KERNEL.read_text(), rivals=rivals)
            evaluation = executor.run(job)
            timings |= {"kernel": evaluation.timings, name: evaluation.rival_timings}
        return timings


def loop_us(model, inputs):
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(CALLS):
        model(*inputs)
    torch.cuda.synchronize()
    return (time.perf_counter() - started) / CALLS * 1e6


def compare(name, model, inputs, timing):
    device = do_bench(lambda: model(*inputs), return_mode="median") * 1e3
    loop = statistics.median(loop_us(model, inputs) for _ in range(LOOPS))
    print(
        f"  {name}: cost {timing.cost.value:.1f} us, plain loop {loop:.1f}; "
        f"device {timing.device_us.value:.1f} us, do_bench {device:.1f}"
    )


def main():
    timings = judged()
    torch.set_default_device("cuda")
    task, kernel = runpy.run_path(TASK), runpy.run_path(KERNEL)
    eager, own = (
        make(*task["get_init_inputs"]()).requires_grad_(False)
        for make in (task["Model"], kernel["ModelNew"])
    )
    inputs = task["get_inputs"]()
    torch.set_default_device(None)
    models = {"kernel": own, "eager": eager, "compile": torch.compile(eager, dynamic=False)}
    for cell in CELLS:
        print(cell.label)
        rows = [tensor[: cell.overrides["tokens"]].clone() for tensor in inputs]
        for name, model in models.items():
            compare(name, model, rows, timings[name][cell.label])


if __name__ == "__main__":
    with torch.no_grad():
        main()
