"""Judging under the interpreter at small shapes, and by compiling at the real ones."""

from collections.abc import Sequence

from warpwright.analysis.devices import find_device
from warpwright.evaluator.backends import LANGUAGES
from warpwright.evaluator.judge.judging import Judging
from warpwright.evaluator.judge.rehearsal import Result
from warpwright.evaluator.refusal import Refusal

_INTERPRETED_ELEMENTS = 1 << 27
_REAL_SHAPE_ERRORS = ("It raises AssertionError", "It raises ValueError")
"""Errors that fake tensors do not cause. Any other may only mean that `forward` reads a value."""


class WithoutGpu(Judging):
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
