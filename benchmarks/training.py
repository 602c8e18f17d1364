"""Optimise the training tasks with --backward, then time them beside torch.compile and Liger.

    python benchmarks/training.py [--task NAME]... [--jobs N] [--out DIR] [--max-trials N]
                                  [--compare-only]

A time is the device's, with a cold L2, for one forward and one backward pass. Each peer counts
with its fastest form. The GRPO loss is timed at lengths that its kernel was not tuned on.
Needs `pip install liger-kernel`.
"""

import argparse
import multiprocessing
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch
from batch_figures import is_correct, print_table, run_batch
from peers import device_times

from warpwright.contract.contract import Reference
from warpwright.contract.shapes import Cell
from warpwright.evaluator.gpus import gpu_uuids
from warpwright.evaluator.gradients import TrainingTask, step
from warpwright.evaluator.measure.inductor import benchmarking_alone
from warpwright.evaluator.processes.lock import alone_on
from warpwright.evaluator.source import run_module
from warpwright.evaluator.tensors import clone_arguments, named_outputs
from warpwright.evaluator.worker.models import COMPILE_MODES

HERE = Path(__file__).resolve().parent
GRPO = "training_grpo"
SUITE = ("add_rmsnorm", "layernorm", "swiglu", "rope", "cross_entropy", "linear_cross_entropy")
FILES = {name: HERE / "suite" / f"{name}.py" for name in SUITE} | {GRPO: HERE / f"{GRPO}.py"}
GRPO_SHAPES, UNTUNED_LENGTHS = ["default", "seq=64..2048"], (333, 1500)
FROZEN = {"rope": ("cos", "sin")}
"""Tables that Liger computes no gradient for, so that no one does."""
AGREEMENT = 0.02
HEAD_START_CYCLES = 6_000_000
"""About 3 ms, in which the host queues both passes."""

Call = Callable[[], Any]


@dataclass(frozen=True)
class Reading:
    name: str
    cell: Cell
    microseconds: dict[str, float]
    peak_bytes: dict[str, int]

    def best(self, *prefixes: str) -> str:
        forms = (who for who in self.microseconds if who.startswith(prefixes))
        return min(forms, key=self.microseconds.__getitem__)

    def gain_over(self, *prefixes: str) -> float:
        return self.microseconds[self.best(*prefixes)] / self.microseconds["ours"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", action="append", choices=list(FILES))
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("out/training"))
    parser.add_argument("--max-trials", type=int, help="for each run; 1 takes the first direction")
    parser.add_argument("--compare-only", action="store_true", help="take OUT/TASK/kernel.py as is")
    args = parser.parse_args()
    names = args.task or list(FILES)
    if not args.compare_only:
        optimise(names, args.out, args.jobs, args.max_trials)
    cases = [(name, cell, args.out / name / "kernel.py") for name in names for cell in cells(name)]
    with multiprocessing.get_context("spawn").Pool(args.jobs, maxtasksperchild=1) as pool:
        report(pool.starmap(measure, cases, 1))


def optimise(names: Sequence[str], out: Path, jobs: int, max_trials: int | None) -> None:
    rows = [
        {"task": str(FILES[name]), "backward": True, "shapes": GRPO_SHAPES if name == GRPO else []}
        | ({"max_trials": max_trials} if max_trials else {})
        for name in names
    ]
    for name, run in run_batch(rows, out, jobs).items():
        assert is_correct(run) and run.outcome, f"{name} has no correct kernel"
        print(f"{name} ({run.seconds:.0f} s): {run.outcome.summary}", flush=True)


def cells(name: str) -> list[Cell]:
    return [Cell(overrides={"seq": n}) for n in UNTUNED_LENGTHS] if name == GRPO else [Cell()]


def contenders(name: str, cell: Cell, kernel: Path) -> dict[str, Call]:
    """Each has inputs of its own if it may overwrite them. A scalar loss has the gradient 1."""
    from training_liger import FORMS  # importing Liger takes hold of the GPU

    task = TrainingTask(Reference(source=FILES[name].read_text()), cell, "cuda")
    model, (*inputs, backward) = task.model(), task.inputs()
    upstream = {key: t if t.dim() else torch.ones_like(t) for key, t in backward.upstream.items()}
    backward = backward.only({*backward.names} - {*FROZEN.get(name, ())})
    arguments = [*inputs, backward._replace(upstream=upstream)]
    with task.device:
        ours = run_module(kernel.read_text(), "kernel.py").ModelNew(*task.init_inputs())
    ours.load_state_dict(model.state_dict(keep_vars=True), assign=True)
    forwards = {"eager": model, "ours": ours}
    for mode in COMPILE_MODES.values():
        forwards[f"compile, {mode}"] = torch.compile(model, mode=mode, dynamic=False)
    forwards |= {who: partial(form, model) for who, form in FORMS[name].items()}
    parameters = {key: model.get_parameter(key) for key in backward.parameters}
    return {
        who: partial(
            step, f, clone_arguments(arguments) if "place" in who else arguments, parameters
        )
        for who, f in forwards.items()
    }


def measure(name: str, cell: Cell, kernel: Path) -> Reading:
    """Processes compile side by side, and take turns to compare and to time."""
    calls = contenders(name, cell, kernel)
    warm(calls)
    return compare(name, cell, calls)


def turn(purpose: str) -> AbstractContextManager[None]:
    return alone_on(gpu_uuids()[0], purpose)


def warm(calls: dict[str, Call]) -> None:
    """A form that overwrites its inputs keeps them until it has been compared."""
    with benchmarking_alone(turn):
        for who in (who for who in calls if who != "eager" and "place" not in who):
            calls[who]()
            torch.cuda.empty_cache()


def compare(name: str, cell: Cell, calls: dict[str, Call]) -> Reading:
    with turn("timing"):
        require_agreement(calls)
        peaks = {who: peak_bytes(call) for who, call in calls.items()}
        times = device_times(calls, HEAD_START_CYCLES)
        torch.cuda.empty_cache()
    print(name, cell.label, {who: round(us, 1) for who, us in times.items()}, flush=True)
    return Reading(name, cell, times, peaks)


def require_agreement(calls: dict[str, Call]) -> None:
    expected = named_outputs(calls["eager"]())
    for who, call in calls.items():
        for key, found in named_outputs(call()).items():
            sizes = (found - expected[key], expected[key])
            error, size = (torch.linalg.vector_norm(t, dtype=torch.float32) for t in sizes)
            assert error <= AGREEMENT * size, f"{who}: its {key} is off by {error / size:.3g}"


def peak_bytes(call: Call) -> int:
    """Beyond inputs and parameters; outputs and gradients count."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before


def report(readings: Sequence[Reading]) -> None:
    peers = ("eager", "compile", "Liger", "ours")
    rows = [
        [
            r.name + f" {r.cell.label}" * bool(r.cell.overrides),
            *(r.microseconds[r.best(peer)] for peer in peers),
            r.gain_over("compile"),
            r.gain_over("compile", "Liger"),
            *(r.peak_bytes[r.best(peer)] >> 20 for peer in peers),
        ]
        for r in readings
    ]
    gains = ["compile / ours", "better peer / ours"]
    print_table(["task", *peers, *gains, *(f"{peer} MiB" for peer in peers)], rows)
    if suite := [r.gain_over("compile", "Liger") for r in readings if r.name != GRPO]:
        print(f"geomean over the better peer: {geometric_mean(suite):.3f} ({len(suite)} tasks)")


if __name__ == "__main__":
    main()
