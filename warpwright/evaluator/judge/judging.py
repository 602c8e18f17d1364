"""What judging one candidate takes, with a GPU or without."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from warpwright.analysis.devices import target_names
from warpwright.contract.readings import Conditions, Gate, Timing, Verdict
from warpwright.contract.shapes import Cell
from warpwright.evaluator.judge.battery import Battery
from warpwright.evaluator.judge.contestant import Allowance
from warpwright.evaluator.judge.examiner import Examiner, Policy
from warpwright.evaluator.judge.rehearsal import Rehearsal, plan
from warpwright.evaluator.judge.session import Session
from warpwright.evaluator.protocol import EvaluateJob
from warpwright.evaluator.refusal import Refusal
from warpwright.evaluator.worker.messages import Program


class Judging(ABC):
    def __init__(self, job: EvaluateJob, session: Session, sees_gpu: bool) -> None:
        self.job, self.session = job, session
        self.program = Program(
            source=job.source,
            language=job.language,
            has_fallbacks=bool(job.fallback_cells),
            sees_gpu=sees_gpu,
        )
        self.allowance = Allowance(job.timeout)
        self.policy = Policy(job.contract.constraints, job.allowed_ops)
        self.battery: Battery | None = None
        self.examiner: Examiner | None = None
        self.checks: list[str] = []
        self.not_checked: list[str] = []
        self.timings: dict[str, Timing] = {}
        self.rival_timings: dict[str, Timing] = {}
        self.gate: Gate | None = None
        self.conditions: Conditions | None = None

    @abstractmethod
    def run(self) -> None:
        """Raises the first `Refusal` that it finds."""

    def begin(self) -> Battery:
        candidate = self.session.start(self.program, self.allowance)
        self.examiner = Examiner(self.session.bench, candidate, self.policy)
        self.battery = Battery(self.session, self.examiner, self.job.fallback_cells)
        return self.battery

    def rehearse(
        self, cells: Sequence[Cell], processes: int | None = None
    ) -> tuple[list[str], Rehearsal]:
        requests = (
            plan(self.job.contract, cells) if self.job.contract.target in target_names() else {}
        )
        host, contract, asked = self.session.host, self.job.contract, list(requests.values())
        return list(requests), Rehearsal(
            host, contract, self.program, asked, self.allowance, processes
        )

    def finish(self, battery: Battery, extra_cells: Sequence[Cell]) -> None:
        battery.full(extra_cells, hidden=self.job.depth == "final")
        if used := " and ".join(self.policy.exceptions_used):
            self.not_checked.append(f"a call without its kernels: {used} may do all of the work")
        else:
            battery.ablate()

    def verdict(self, refusal: Refusal | None) -> Verdict:
        battery, examiner = self.battery, self.examiner
        not_checked = [*(battery.not_checked if battery else ()), *self.not_checked]
        not_checked += [f"fp64 truth: {why}" for why in (examiner.caveats if examiner else ())]
        not_checked += [
            f"confinement of {layer}: this kernel does not offer it"
            for layer, holds in self.session.machine.confinement.items()
            if not holds
        ]
        calls = examiner.judged_calls if examiner else 0
        where = "on the GPU" if self.session.on_gpu else "under the interpreter, and not timed"
        praise = f"Correct in all {calls} calls, {where}."
        if self.job.fallback_cells and not self.policy.kernels:
            praise += f" As declared, PyTorch runs at {' and '.join(self.job.fallback_cells)}."
        elif cells := self.job.fallback_cells:
            not_checked.append(f"the library policy at {' and '.join(cells)}: a declared fallback")
        return Verdict(
            correct=refusal is None,
            reason=refusal.reason if refusal else praise,
            fault=refusal.fault if refusal else None,
            precision=tuple(examiner.precision.values()) if examiner else (),
            checks=(*(battery.checks if battery else ()), *self.checks),
            not_checked=tuple(not_checked),
            kernels=tuple(self.policy.kernels),
            library_calls=tuple(self.policy.library_calls),
        )
