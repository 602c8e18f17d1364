"""What baselines, evaluations and sweeps all begin with."""

import contextlib
import logging
import math
import time
import warnings
from collections.abc import Iterator

import torch

from warpwright.contract.contract import Contract
from warpwright.contract.errors import TaskError, UnavailableError
from warpwright.contract.readings import IncumbentName
from warpwright.contract.shapes import Cell
from warpwright.evaluator.backends import Mode
from warpwright.evaluator.jobs import Context, CrampedError
from warpwright.evaluator.judge.bench import Bench
from warpwright.evaluator.judge.contestant import Allowance, Contestant
from warpwright.evaluator.judge.footprint import Footprint
from warpwright.evaluator.judge.trials import Trials
from warpwright.evaluator.judge.variations import SIGNED, TIES
from warpwright.evaluator.machine import this_machine
from warpwright.evaluator.measure.card import Card
from warpwright.evaluator.memory import open_device, share_of_gpu, tells_of_no_memory
from warpwright.evaluator.task import set_tf32
from warpwright.evaluator.worker.messages import Compile, Program

_SMALL = 1 << 22
_LARGE_SHARE, _MOST_SHARE = 0.3, 0.8
"""The most leaves room for a job or two that compile, which may take a minute to leave."""
_RETRIES = (_LARGE_SHARE, _MOST_SHARE)
"""A small job that runs out was most likely crowded by another's excess, and needs no more."""


class Session:
    """On the GPU if it is the contract's target; otherwise on the CPU, at the shrunken cells."""

    def __init__(self, contract: Contract, context: Context) -> None:
        warnings.simplefilter("ignore")
        logging.disable(logging.ERROR)
        self._started = time.monotonic()
        self.contract, self.host, self.description = contract, context.host, context.description
        self.machine = this_machine(context.confinement)
        self.on_gpu = self.machine.target == contract.target
        if not self.on_gpu:
            absent = {"device": None, "target": None, "multiprocessors": None}
            self.machine = self.machine.model_copy(update=absent)
        self.mode: Mode = "device" if self.on_gpu else "interpret"
        self.device = torch.device("cuda", 0) if self.on_gpu else torch.device("cpu")
        self.bench = Bench(self.device, self.host)
        self._workers: list[Contestant] = []
        self._trials: Trials | None = None
        self._is_warm, self._least_share = context.is_warm, context.least_share
        self._share, self._failed_allocations = 0.0, self._count_failed_allocations()
        context.exits.push(self._close)
        set_tf32(contract.tolerance.tf32)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def own_processes(self) -> int:
        return 1 + sum(worker.is_alive for worker in self._workers)

    @property
    def is_crowded(self) -> bool:
        """Whether memory is worth the time that it takes a process to give it back."""
        free, total = torch.cuda.mem_get_info()
        return free < total / 2

    @property
    def largest_first(self) -> list[Cell]:
        """The shared memory is then reserved once."""
        return sorted(self.contract.cells, key=self.elements, reverse=True)

    def elements(self, cell: Cell) -> int:
        signature = self.description.signatures[cell.label]
        return sum(math.prod(spec.shape) for spec in (*signature.inputs, *signature.outputs))

    def small_cell(self, cell: Cell) -> Cell:
        return self.description.small_cells[self.contract.cells.index(cell)]

    @property
    def footprints(self) -> list[Footprint]:
        return [Footprint(self.description, cell) for cell in self.contract.cells]

    def judging_bytes(self, workers: int, idle_workers: int = 0) -> float:
        return max(footprint.judging(workers, idle_workers) for footprint in self.footprints)

    def may_wait_long_for(self, size: float) -> bool:
        """If so, the job should start no worker before it has that room: each holds a context."""
        return self.on_gpu and share_of_gpu(size) > _LARGE_SHARE and Card().free_bytes() < size

    def reserve(self, size: float) -> None:
        """Wait until other jobs leave this many bytes, unless this one has as many already."""
        if not self.on_gpu:
            return
        share = max(min(share_of_gpu(size), _MOST_SHARE), self._least_share)
        if share > self._share:
            self._share = share
            self.host.reserve(share)

    def vacate(self, kept: float) -> None:
        """End the workers, and keep room for only this many bytes."""
        self._trials = None
        self.bench.close()
        for worker in self._workers:
            worker.close()
        torch.cuda.empty_cache()
        self.host.reserve(share_of_gpu(kept))

    def start(self, program: Program, allowance: Allowance) -> Contestant:
        self._workers.append(Contestant(self.host, self.contract, program, self.mode, allowance))
        return self._workers[-1]

    def start_incumbent(self, name: IncumbentName, cell: Cell, seconds: float) -> Contestant:
        """A compiled incumbent compiles for its cell at once: `settle` it before taking the GPU."""
        program = Program(incumbent=name, reference=self.contract.reference)
        worker = self.start(program, Allowance(seconds))
        if name != "eager":
            worker.send(Compile(cell=cell))
        return worker

    def trials(self, cell: Cell) -> Trials:
        """One cell's reference is held at a time."""
        self.bench.clear()
        if self._trials is None or self._trials.cell != cell:
            self._trials = None
            mutated = {name for s in self.description.signatures.values() for name in s.mutated}
            self._trials = Trials(self.contract, cell, self.device, mutated)
        return self._trials

    def warm_up(self) -> None:
        """Load the judge's own GPU code, which takes a while, as the workers compile."""
        open_device(self.device.type)
        cell = self.small_cell(self.largest_first[-1])
        is_large = cell in self.contract.cells and self.elements(cell) > _SMALL
        if not self.on_gpu or self._is_warm or is_large:
            return
        self._is_warm = True
        with self.working("load the judge"), contextlib.suppress(TaskError):
            trials = self.trials(cell)
            self.bench.set(trials.own())
            self.bench.rehearse()
            for variation in (SIGNED, TIES):
                trials.varied(variation)
        self.bench.clear()

    @contextlib.contextmanager
    def working(self, purpose: str) -> Iterator[None]:
        """A shared turn for all that is not timed, which gives way to others between calls."""
        turn = self.host.gpu(purpose, shared=True) if self.on_gpu else contextlib.nullcontext()
        try:
            with turn:
                yield
        except torch.OutOfMemoryError as error:
            raise UnavailableError(
                "The GPU has too little free memory to hold the task's tensors and their truth.",
                "Use smaller shapes, or end the other processes on it.",
            ) from error

    def _close(self, _: object, error: BaseException | None, __: object) -> None:
        """Whatever memory was short for, a verdict or a truth, must not depend on other jobs."""
        self._trials = None
        self.bench.close()
        was_short = (
            (error is not None and tells_of_no_memory(f"{error} {error.__cause__}"))
            or self._count_failed_allocations() > self._failed_allocations
            or any(worker.ran_out_of_memory for worker in self._workers)
        )
        share = max(self._share, self._least_share)
        if was_short and self.on_gpu and share < 1:
            raise CrampedError(next((more for more in _RETRIES if more > 1.3 * share), 1.0))

    def _count_failed_allocations(self) -> int:
        return int(torch.cuda.memory_stats().get("num_ooms", 0)) if self.on_gpu else 0
