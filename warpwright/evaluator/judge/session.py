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
from warpwright.evaluator.jobs import Context
from warpwright.evaluator.judge.bench import Bench
from warpwright.evaluator.judge.contestant import Allowance, Contestant
from warpwright.evaluator.judge.trials import Trials
from warpwright.evaluator.judge.variations import SIGNED, TIES
from warpwright.evaluator.machine import this_machine
from warpwright.evaluator.memory import open_device
from warpwright.evaluator.task import set_tf32
from warpwright.evaluator.worker.messages import Compile, Program

_SMALL = 1 << 22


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
        self.bench = Bench(self.device)
        self._workers: list[Contestant] = []
        self._trials: Trials | None = None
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
        if not self.on_gpu or (cell in self.contract.cells and self.elements(cell) > _SMALL):
            return
        with self.host.gpu("load the judge", shared=True), contextlib.suppress(TaskError):
            trials = self.trials(cell)
            self.bench.set(trials.own())
            self.bench.rehearse()
            for variation in (SIGNED, TIES):
                trials.varied(variation)
        self.bench.clear()

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        """The GPU is this job's alone: until its processes have ended, if they fill much of it."""
        if self.on_gpu:
            self.host.keep_gpu("measure")
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise UnavailableError(
                "The GPU has too little free memory to hold the task's tensors and their truth.",
                "Use smaller shapes, or end the other processes on it.",
            ) from error
        if self.on_gpu and not self.is_crowded:
            self.host.release_gpu()
