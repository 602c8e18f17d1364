"""One candidate, from its source to a verdict and, on a GPU, a timing and a gate."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Sequence

from warpwright.analysis.devices import find_device, target_names
from warpwright.contract.readings import Conditions, Evaluation, Gate, Timing, Verdict
from warpwright.contract.record import digest
from warpwright.contract.shapes import Cell
from warpwright.evaluator.backends import LANGUAGES
from warpwright.evaluator.jobs import Context
from warpwright.evaluator.judge.battery import Battery
from warpwright.evaluator.judge.contestant import Allowance, Contestant
from warpwright.evaluator.judge.examiner import Examiner, Policy
from warpwright.evaluator.judge.footprint import PROCESS_BYTES
from warpwright.evaluator.judge.instruments import Sanitizer
from warpwright.evaluator.judge.rehearsal import Rehearsal, Result, plan
from warpwright.evaluator.judge.session import Session
from warpwright.evaluator.judge.timing import Side, Timer
from warpwright.evaluator.measure.card import Card
from warpwright.evaluator.measure.gate import decide
from warpwright.evaluator.protocol import EvaluateJob, Rival
from warpwright.evaluator.refusal import Refusal
from warpwright.evaluator.worker.absent_gpu import ASKS_FOR_GPU
from warpwright.evaluator.worker.messages import Program

_INTERPRETED_ELEMENTS = 1 << 27
_RIVAL_SECONDS = 120.0
_REAL_SHAPE_ERRORS = ("It raises AssertionError", "It raises ValueError")
"""Errors that fake tensors do not cause. Any other may only mean that `forward` reads a value."""


def evaluate(job: EvaluateJob, context: Context) -> Evaluation:
    session = Session(job.contract, context)
    judging, refusal = _judged(job, session, sees_gpu="cuda.Stream" in job.source)
    leaves_cpu = refusal and refusal.fault in ("library-call", "no-kernel") and not session.on_gpu
    if leaves_cpu and ASKS_FOR_GPU.search(job.source):  # its kernels may be for CUDA tensors only
        again = _judged(job, session, sees_gpu=True)
        if again[1] is None or again[1].fault != "error":
            judging, refusal = again
    return Evaluation(
        contract_hash=job.contract.hash,
        candidate_hash=digest(job.source),
        machine=session.machine,
        verdict=judging.verdict(refusal),
        timings={} if refusal else judging.timings,
        rival_timings={} if refusal else judging.rival_timings,
        gate=None if refusal else judging.gate,
        resources=tuple(judging.policy.resources),
        conditions=judging.conditions,
        seconds=session.seconds,
    )


def _judged(
    job: EvaluateJob, session: Session, sees_gpu: bool
) -> tuple["_Judging", Refusal | None]:
    judging = (_OnGpu if session.on_gpu else _WithoutGpu)(job, session, sees_gpu)
    try:
        judging.run()
    except Refusal as refusal:
        return judging, refusal.with_traceback(None)
    return judging, None


class _Judging(ABC):
    """What is the same with and without a GPU."""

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


class _WithoutGpu(_Judging):
    def run(self) -> None:
        contract = self.job.contract
        find_device(contract.target)
        obstacle = self._obstacle()
        battery = None if obstacle else self.begin()
        labels, rehearsal = self.rehearse(contract.cells, processes=1)
        self._note_limits(interprets=not obstacle)
        try:
            if battery is None:
                raise Refusal("unverified", f"Compiled, not verified: {obstacle}")
            battery.screen_all()
        except Refusal as refusal:
            leaves_shrunken = refusal.fault == "library-call" and self._shrunken and labels
            if refusal.fault == "unverified" or leaves_shrunken:
                self._hold_to_target(labels, rehearsal.results(), interpreted=False)
            if leaves_shrunken:
                reason = f"Compiled, not verified: at {self._shrunken}, which is small enough"
                reason += " to interpret, it leaves the work to PyTorch. Check it on a GPU."
                raise self._unverified(reason) from None
            if refusal.fault == "unverified":
                raise self._unverified(refusal.reason) from None
            if refusal.fault == "error" and self._shrunken:
                note = f"(Without a GPU it is run at {self._shrunken}.)"
                raise Refusal("error", f"{refusal.reason} {note}") from None
            raise
        self._hold_to_target(labels, rehearsal.results(), interpreted=True)
        self.finish(battery, battery.extra_cells(hidden=self.job.depth == "final"))
        self.checks.append("every load and store in bounds")

    def _hold_to_target(
        self, labels: Sequence[str], results: Sequence[Result], interpreted: bool
    ) -> None:
        target, cells = self.job.contract.target, self.job.contract.cells
        compiled = 0
        for label, result in zip(labels, results, strict=True):
            at = f" at {label}" if len(cells) > 1 or cells[0].overrides else ""
            outputs = self.session.description.signatures[label].outputs
            is_empty = bool(outputs) and all(0 in spec.shape for spec in outputs)
            if label in self.job.fallback_cells or is_empty:
                if not isinstance(result, Refusal):
                    self.policy.record(result)
                elif result.fault == "compile-error":
                    raise result
            elif not isinstance(result, Refusal):
                self.policy.enforce(result, at or " at the task's real shape")
                compiled += 1
            elif (
                result.fault != "error"
                or result.reason.startswith(_REAL_SHAPE_ERRORS)
                or not interpreted
            ):
                raise Refusal(result.fault, f"{result.reason} (For {target}{at}.)")
            else:
                self.not_checked.append(f"compiling for {target}{at}: {result.reason[:200]}")
        if compiled:
            self.checks.append(f"compiles for {target} at the real shapes, and fits it")
        if self.job.contract.constraints.no_atomics and compiled:
            self.checks.append("no atomics in the compiled code")

    def _unverified(self, reason: str) -> Refusal:
        """Where a GPU is the mend, say so if the judge could not use the target's."""
        if find_device(self.job.contract.target).backend != "cuda":
            reason += " The judge cannot use an AMD GPU: compare it with the reference yourself."
        return Refusal("unverified", reason)

    def _obstacle(self) -> str | None:
        """Why nothing can be run here, if nothing can."""
        contract, session = self.job.contract, self.session
        if not LANGUAGES.load(self.job.language).interprets:
            return f"it runs only on a GPU ({contract.target})."
        kept = [cell for cell in contract.cells if session.small_cell(cell) == cell]
        if any(session.elements(cell) > _INTERPRETED_ELEMENTS for cell in kept):
            mend = "Name its sizes at module level, so that they can be shrunk, or use a GPU."
            return f"the task is too large to interpret. {mend}"
        return None

    @property
    def _shrunken(self) -> str:
        small, real = self.session.description.small_cells, self.job.contract.cells
        return " and ".join(sorted({cell.label for cell in small if cell not in real}))

    def _note_limits(self, interprets: bool) -> None:
        contract = self.job.contract
        self.not_checked.append("timing, races between blocks, and streams: no GPU")
        if not interprets:
            self.not_checked.append("values: nothing was run")
        elif self._shrunken:
            self.not_checked.append(
                f"values at the real shapes: the interpreter ran {self._shrunken}"
            )
        if contract.constraints.max_memory_bytes:
            self.not_checked.append("the memory cap: no GPU")


class _OnGpu(_Judging):
    def run(self) -> None:
        session, job = self.session, self.job
        labels, rehearsal = self.rehearse(job.contract.cells)
        workers = len({_worker_key(rival, label) for label, rival in job.rivals.items()})
        needed = session.judging_bytes(1 + min(workers, 1), idle_workers=max(workers - 1, 0))
        if session.may_wait_long_for(needed):
            rehearsal.results()
            session.reserve(needed)
        session.reserve(self._loading_bytes(workers))
        battery = self.begin()
        rivals = self._start_rivals()
        session.warm_up()
        launching = self._learn_from(dict(zip(labels, rehearsal.results(), strict=True)))
        sanitizes = job.depth == "final" and job.sanitizes
        sanitizer = Sanitizer(session, self.program, launching) if sanitizes else None
        extra_cells = battery.extra_cells(hidden=job.depth == "final")
        _, extra_rehearsal = self.rehearse(extra_cells)
        self._settle(rivals)
        session.reserve(needed)
        card = Card()
        with session.working("screen a candidate"):
            self._time(battery, rivals, card)
        if job.depth != "screen" or self.gate is None or self.gate.keep or self.gate.wins:
            for rival in rivals.values() if session.is_crowded else ():
                rival.close()
            extra_rehearsal.results()
            with session.working("run the battery"):
                self.finish(battery, extra_cells)
        else:
            self.not_checked.append("the full battery: it would not be kept")
        if sanitizer:
            session.vacate(kept=max(footprint.compiling for footprint in session.footprints))
            skipped = sanitizer.conclude()
            (self.not_checked if skipped else self.checks).append(skipped or "compute-sanitizer")

    def _loading_bytes(self, rivals: int) -> float:
        """A compiled incumbent, as a rival or as a fallback, loads on real inputs."""
        compiles = any(r.incumbent not in (None, "eager") for r in self.job.rivals.values())
        tensors = sum(footprint.compiling for footprint in self.session.footprints)
        return (2 + rivals) * PROCESS_BYTES + (tensors if compiles else 0)

    def _learn_from(self, rehearsed: dict[str, Result]) -> list[Cell]:
        """The cells at which the file has kernels. Only the device's worker can fault it."""
        launching = {cell.label for cell in self.job.contract.cells} - {*self.job.fallback_cells}
        for label, result in rehearsed.items():
            if isinstance(result, Refusal):
                if result.fault == "timeout":
                    raise result
            elif result.launches:
                launching.add(label)
                self.policy.blocks.update(n for launch in result.launches for n in launch.blocks)
        return [cell for cell in self.session.largest_first if cell.label in launching]

    def _start_rivals(self) -> dict[str, Contestant]:
        workers: dict[str, Contestant] = {}
        rivals = {}
        for cell in self.job.contract.cells:
            if (rival := self.job.rivals.get(cell.label)) is None:
                continue
            key = _worker_key(rival, cell.label)
            if key not in workers and rival.incumbent:
                workers[key] = self.session.start_incumbent(rival.incumbent, cell, _RIVAL_SECONDS)
            elif key not in workers:
                program = Program(source=rival.source or "", language=rival.language)
                workers[key] = self.session.start(program, Allowance(_RIVAL_SECONDS))
            rivals[cell.label] = workers[key]
        return rivals

    def _settle(self, rivals: dict[str, Contestant]) -> None:
        assert self.examiner is not None
        candidate, contract = self.examiner.contestant, self.job.contract
        candidate.settle()
        if "torch.compile" in self.job.source:  # that takes seconds, which others need not wait
            cells = [cell for cell in contract.cells if cell.label in self.job.fallback_cells]
            for request in plan(contract, cells).values():
                candidate.ask(request)
        for rival in rivals.values():
            with contextlib.suppress(Refusal):  # its first window will fail too, and say why
                rival.settle()

    def _time(self, battery: Battery, rivals: dict[str, Contestant], card: Card) -> None:
        assert self.examiner is not None
        session, contract = self.session, self.job.contract
        timer, costs = Timer(session, card, contract.objective), {}
        for cell in session.largest_first:
            battery.screen(cell)
            sides = [Side(self.examiner, exempt=cell.label in self.job.fallback_cells)]
            if rival := rivals.get(cell.label):
                sides.append(
                    Side(Examiner(session.bench, rival, judges_values=False), trusted=True)
                )
            timer.compare(session.trials(cell), sides, self.job.floors_us.get(cell.label))
            self._require_memory_cap(cell, sides[0].peak_bytes)
            self.timings[cell.label] = sides[0].timing(contract.objective)
            if rival and sides[1].refusal:
                self.not_checked.append(f"the rival at {cell.label}: {sides[1].refusal.reason}")
            elif rival:
                self.rival_timings[cell.label] = sides[1].timing(contract.objective)
                costs[cell.label] = (
                    sides[0].ranked(contract.objective),
                    sides[1].ranked(contract.objective),
                )
        order = [cell.label for cell in contract.cells]
        self.timings = {label: self.timings[label] for label in order}
        self.gate = (
            decide({label: costs[label] for label in order if label in costs}) if costs else None
        )
        self.conditions = card.conditions(session.own_processes)
        self.checks.append("every timed call judged, and cross-checked by the judge's clock")
        if contract.constraints.no_atomics:
            self.checks.append("no atomics in the compiled code")

    def _require_memory_cap(self, cell: Cell, peak_bytes: int) -> None:
        cap = self.job.contract.constraints.max_memory_bytes
        if cap and peak_bytes > cap and cell.label not in self.job.fallback_cells:
            reason = f"At {cell.label} it allocates {peak_bytes:,} bytes, outputs included"
            raise Refusal("memory-cap", f"{reason}; the contract allows {cap:,}.")
        if cap and "the memory cap" not in self.checks:
            self.checks.append("the memory cap")


def _worker_key(rival: Rival, label: str) -> str:
    """One worker for each kernel file, and one for each cell of a compiled incumbent."""
    return rival.content_hash() + (label if rival.incumbent not in (None, "eager") else "")
