"""Compiling a file at the real shapes, in several processes and with no GPU.

`forward` is called on fake tensors and its launches are compiled, not run. Without a GPU this is
how a kernel is held to its target; with one it fills the cache before the GPU is locked.
"""

from collections.abc import Sequence

from warpwright.contract.contract import Contract
from warpwright.contract.errors import TaskError
from warpwright.contract.readings import KernelResources
from warpwright.contract.shapes import Cell
from warpwright.evaluator.judge.contestant import Allowance, Contestant
from warpwright.evaluator.judge.trials import hollow_scene
from warpwright.evaluator.processes.cores import idle_cores, spare_cores
from warpwright.evaluator.processes.host import Host
from warpwright.evaluator.refusal import Refusal
from warpwright.evaluator.worker.messages import Observed, Program, Rehearse

Result = Observed | Refusal

_FEWEST_PROCESSES = 4


def plan(contract: Contract, cells: Sequence[Cell]) -> dict[str, Rehearse]:
    """By label. A cell whose inputs cannot be made without their values is left out."""
    requests = {}
    for cell in cells:
        try:
            requests[cell.label] = Rehearse(scene=hollow_scene(contract, cell))
        except TaskError:
            continue
    return requests


class Rehearsal:
    """Starts at once, and runs beside whatever the judge does next."""

    def __init__(
        self,
        host: Host,
        contract: Contract,
        program: Program,
        requests: Sequence[Rehearse],
        allowance: Allowance,
        processes: int | None = None,
    ) -> None:
        self._host, self._contract, self._program = host, contract, program
        self._requests, self._allowance = requests, allowance
        self._results: dict[int, Result] = {}
        # A process's first compile costs several, so more of them pay only on idle cores.
        wanted = max(idle_cores(), min(spare_cores(), _FEWEST_PROCESSES))
        count = min(processes or wanted, len(requests))
        self._shares = [list(range(first, len(requests), count)) for first in range(count)]
        self._workers = [self._start(share) for share in self._shares]

    def results(self) -> list[Result]:
        """One for each request. One that ends its process costs the others nothing."""
        results = self._results
        while self._workers:
            worker, share = self._workers.pop(0), self._shares.pop(0)
            while share:
                answers = _answers(worker, len(share))
                results |= zip(share, answers, strict=False)
                worker.close()
                if share := share[len(answers) :]:
                    worker = self._start(share)
        return [results[index] for index in range(len(self._requests))]

    def _start(self, share: Sequence[int]) -> Contestant:
        worker = Contestant(self._host, self._contract, self._program, "compile", self._allowance)
        for index in share:
            worker.send(self._requests[index])
        return worker


def _answers(worker: Contestant, count: int) -> list[Result]:
    try:
        worker.receive()
    except Refusal as refusal:  # the file itself does not load
        if refusal.fault == "error":  # it may test its kernels, which do not run here
            return [Refusal("error", f"On import: {refusal.reason}")] * count
        return [refusal] * count
    answers: list[Result] = []
    while len(answers) < count and worker.is_alive:
        try:
            answers.append(next(iter(worker.receive().observed), Observed()))
        except Refusal as refusal:
            answers += [refusal] * (count - len(answers) if refusal.fault == "timeout" else 1)
    return answers


def resources_of(observed: Observed) -> tuple[KernelResources, ...]:
    found = (launch.resources for launch in observed.launches if launch.resources)
    return tuple(dict.fromkeys(found))
