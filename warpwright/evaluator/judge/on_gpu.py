"""Judging and timing on the GPU, beside the rivals."""

import contextlib

from warpwright.contract.shapes import Cell
from warpwright.evaluator.judge.battery import Battery
from warpwright.evaluator.judge.contestant import Allowance, Contestant
from warpwright.evaluator.judge.examiner import Examiner
from warpwright.evaluator.judge.footprint import PROCESS_BYTES
from warpwright.evaluator.judge.instruments import Sanitizer
from warpwright.evaluator.judge.judging import Judging
from warpwright.evaluator.judge.rehearsal import Result, plan
from warpwright.evaluator.judge.timing import Side, Timer
from warpwright.evaluator.measure.card import Card
from warpwright.evaluator.measure.gate import decide
from warpwright.evaluator.protocol import Rival
from warpwright.evaluator.refusal import Refusal
from warpwright.evaluator.worker.messages import Program

_RIVAL_SECONDS = 120.0


class OnGpu(Judging):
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
