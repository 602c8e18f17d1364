"""The checks of correctness, from the quick screen to the full battery."""

import time
from collections.abc import Collection, Sequence

import torch

from warpwright.contract.errors import TaskError
from warpwright.contract.shapes import Cell, SizeRange
from warpwright.evaluator.describe import largest_tensor, signature_of
from warpwright.evaluator.judge.edges import edge_cells, hidden_cells, top_cells
from warpwright.evaluator.judge.examiner import Examiner
from warpwright.evaluator.judge.session import Session
from warpwright.evaluator.judge.trials import Trial
from warpwright.evaluator.judge.variations import (
    FAR_BELOW,
    RETAINED,
    SIGNED,
    STRIDED,
    VALUE_VARIATIONS,
    Variation,
    other_uses,
)
from warpwright.evaluator.operations import EXPONENTIALS, LIBRARY
from warpwright.evaluator.refusal import Refusal

_MIN_CALLS, _MAX_CALLS, _MIN_REFILLS = 20, 64, 4
_REFILL_SECONDS = 0.5
"""Past the least number of calls, a cheap candidate that is not timed gets more for this long."""
_TELLING_ELEMENTS = 4096
_DETERMINISM_CALLS = 8
_INTERPRETED_ELEMENTS = 1 << 19
"""The largest tensor at a size that the interpreter is asked to run beyond the cells."""
_INTERPRETER_SECONDS = 45.0
_INT32_ELEMENTS = 2**31


class Battery:
    def __init__(self, session: Session, examiner: Examiner, fallbacks: Collection[str]) -> None:
        self._session, self._examiner, self._bench = session, examiner, session.bench
        self._contract = session.contract
        self.checks: dict[str, None] = {}
        self.not_checked: dict[str, None] = {}
        real = session.largest_first
        shown = real if session.on_gpu else [session.small_cell(cell) for cell in real]
        self._cells = list({cell.label: cell for cell in shown}.values())
        self._real = {cell.label for cell in real}
        self._fallbacks = set(fallbacks)
        inputs = session.description.signatures[real[0].label].inputs
        self._gradients = session.description.signatures[real[0].label].gradients
        floats = sum("float" in spec.dtype for spec in inputs)
        self._has_floats = floats > 0
        has_state = bool(session.description.signatures[real[0].label].parameters)
        self._is_of_one_input = floats == 1 and not has_state
        self._operations: set[str] = set()
        """Those that the reference has been seen to run."""
        own = [cell for cell in real if cell.label not in self._fallbacks] or real
        telling = [cell for cell in own if session.elements(cell) >= _TELLING_ELEMENTS] or own[:1]
        self._main = telling[-1] if session.on_gpu else session.small_cell(own[0])
        """Where the checks that need one cell are run: a cheap one, but not a trivial one."""

    def screen(self, cell: Cell) -> None:
        """The task's own values; then other parameters, and the same buffers refilled."""
        trials = self._session.trials(cell)
        self._try(trials.own(random_state=False), traces=True)
        self._note("every cell, on poisoned and guarded buffers", "inputs unchanged")
        if self._gradients:
            self._note(f"gradients of {', '.join(self._gradients)}, from random upstream gradients")
        if cell == self._main:
            self._bench.clear()
            self._try(trials.own())
            self._vary(cell, [SIGNED])

    def screen_all(self) -> None:
        for cell in sorted(self._cells, key=lambda cell: cell != self._main):
            if cell == self._main or self._has_time(f"values at {cell.label}"):
                self.screen(cell)

    def extra_cells(self, hidden: bool) -> list[Cell]:
        """The sizes that follow the kernel's blocks and, before delivery, the hidden ones."""
        ranges, policy = self._contract.ranges, self._examiner.policy
        if not self._session.on_gpu:
            ranges = tuple(map(self._interpretable, ranges))
        cells = edge_cells(self._main, ranges, policy.blocks if policy else ())
        if hidden:
            cells += hidden_cells(self._main, ranges)
            cells += top_cells(self._main, ranges) if self._session.on_gpu else []
        return [
            cell
            for cell in {cell.label: cell for cell in cells}.values()
            if cell not in self._cells
        ]

    def full(self, extra_cells: Sequence[Cell], hidden: bool) -> None:
        strided = [STRIDED] if self._contract.constraints.strided_inputs else []
        for cell in self._cells:
            thorough = self._session.on_gpu or cell == self._main
            wanted = [*VALUE_VARIATIONS, *strided] if thorough else [SIGNED]
            if cell == self._main:
                wanted.remove(SIGNED)  # the screen has tried it
                wanted += [FAR_BELOW] if self._may_underflow else []
            self._vary(cell, wanted)
            if self._contract.constraints.deterministic and self._has_time("determinism"):
                self._repeat(cell)
        if self._gradients:
            self._use_otherwise()
        self._refill()
        ran = [cell for cell in extra_cells if self._at_extra(cell)]
        if ran:
            kind = "block-edge and hidden" if hidden else "block-edge"
            self._note(f"{len(ran)} {kind} sizes inside the ranges")
        self._note_large_offsets()

    def ablate(self) -> None:
        """Last of all, for the worker may not survive it."""
        if self._is_exempt(self._main):
            return
        trials = self._session.trials(self._main)
        self._bench.set(trials.varied(SIGNED) or trials.own())
        if self._examiner.passes_without_its_kernels():
            reason = "Its results are the same with its own kernels left out"
            raise Refusal("no-kernel", f"{reason}: something else computes them.")
        self._note("its own kernels produce the result")

    @property
    def _may_underflow(self) -> bool:
        """Products of several huge operands would test little but their overflow."""
        has_products = bool(self._operations & LIBRARY)
        return self._is_of_one_input or (bool(self._operations & EXPONENTIALS) and not has_products)

    def _try(self, trial: Trial, frame: int = 0, times: int = 1, traces: bool = False) -> None:
        self._bench.set(trial)
        self._operations |= trial.expectation.operations
        frames = (min(frame, self._bench.frames - 1),)
        for _ in range(times):
            answer = self._examiner.call("guarded", frames, self._is_exempt(trial.source.cell))
        if traces and any(LIBRARY.intersection(seen.operations) for seen in answer.reply.observed):
            self._refuse_copying(trial)
        if trial.random_state:
            self._note("random parameters")
        self._bench.clear()

    def _refuse_copying(self, trial: Trial) -> None:
        fills = trial.telling_fills if self._has_time("real work beside a library call") else ()
        if self._examiner.only_copies_library(fills):
            reason = "Its result is a library call's: its own kernels do no real work on it."
            raise Refusal("no-kernel", reason)

    def _is_exempt(self, cell: Cell) -> bool:
        """A file that declares fallbacks may take them wherever no cell says otherwise."""
        if cell.label in self._real:
            return cell.label in self._fallbacks
        return bool(self._fallbacks)

    def _vary(self, cell: Cell, variations: Sequence[Variation]) -> None:
        for index, variation in enumerate(variations):
            name = f"{variation.name} inputs"
            if not (self._has_floats or variation is STRIDED) or not self._has_time(name):
                continue
            if trial := self._session.trials(cell).varied(variation):
                try:
                    self._try(trial, frame=index % 2)
                except Refusal as refusal:
                    if refusal.fault == "wrong-values":  # the count of calls may be the cause
                        del trial
                        self._bench.clear()
                        self._try(self._session.trials(cell).own(random_state=False))
                    raise
                self._note(name)
                del trial
            else:
                self.not_checked[f"{name}: the reference is ill-defined on them"] = None

    def _use_otherwise(self) -> None:
        """The values must be right however they are computed, or a second pass must raise."""
        for use in other_uses(self._gradients):
            if not self._has_time(use.name):
                continue
            self._bench.set(self._session.trials(self._main).used(use))
            try:
                self._examiner.call("guarded", exempt=True)
            except Refusal as refusal:
                if use is not RETAINED or refusal.fault != "error":
                    raise
                self.not_checked[f"{use.name}: {refusal.reason}"] = None
            else:
                self._note(use.name)
            self._bench.clear()

    def _refill(self) -> None:
        """Many calls on one instance, now at the same addresses and now at new ones.

        On a GPU the timed rounds were such calls, and often enough of them.
        """
        on_gpu, worker, started = self._session.on_gpu, self._examiner.contestant, time.monotonic()
        for number in range(_MAX_CALLS):
            is_late = on_gpu or time.monotonic() - started > _REFILL_SECONDS
            enough = worker.instance_calls >= (_MIN_CALLS if is_late else _MAX_CALLS)
            if enough and (on_gpu or number >= _MIN_REFILLS):
                break
            if not self._has_time(f"{_MIN_CALLS} calls on one instance"):
                return
            times = _MIN_CALLS // _MIN_REFILLS if on_gpu else 1 if number else 2
            self._try(self._session.trials(self._main).own(), number // 2 % 3, times)
        self._note(
            f"refills in place and at new addresses; {_MIN_CALLS} or more calls on one instance"
        )

    def _repeat(self, cell: Cell) -> None:
        self._bench.set(self._session.trials(cell).own())
        fingerprints = set()
        for _ in range(_DETERMINISM_CALLS if self._session.on_gpu else 2):
            self._examiner.call("guarded", exempt=self._is_exempt(cell))
            fingerprints.update(self._bench.fingerprints((0,)))
        if len(fingerprints) > 1:
            reason = f"Its results at {cell.label} differ from run to run on the same inputs"
            raise Refusal("nondeterministic", f"{reason}, which the contract forbids.")
        if self._session.on_gpu:
            self._note("the same bits on repeated runs")
        else:
            self.not_checked["determinism: the interpreter runs programs in a fixed order"] = None

    def _has_time(self, check: str) -> bool:
        """A kernel that is slow to interpret gets fewer checks, and is told so, not refused."""
        allowance, calls = self._examiner.contestant.allowance, self._examiner.contestant.calls
        spent = allowance.seconds - allowance.left
        if self._session.on_gpu or (
            spent < _INTERPRETER_SECONDS and allowance.left > 4 * spent / max(calls, 1)
        ):
            return True
        self.not_checked[f"{check}: the interpreter ran out of time"] = None
        return False

    def _at_extra(self, cell: Cell) -> bool:
        if not self._has_time("block-edge and hidden sizes"):
            return False
        try:
            trials = self._session.trials(cell)
            self._bench.set(trials.varied(SIGNED) or trials.own())
        except TaskError:
            return False  # the reference itself has no answer at this size
        except torch.OutOfMemoryError:
            self.not_checked[f"{cell.label}: it does not fit in memory"] = None
            return False
        try:
            self._examiner.call("guarded", exempt=self._is_exempt(cell))
        except Refusal as refusal:
            shrunken = self._main.label not in self._real
            if not (shrunken and refusal.fault == "library-call"):
                at = "" if cell.label in refusal.reason else f" (At {cell.label}.)"
                raise Refusal(refusal.fault, refusal.reason + at) from None
            self.not_checked[f"{cell.label}: the file leaves this size to PyTorch"] = None
            return False
        return True

    def _interpretable(self, span: SizeRange) -> SizeRange:
        """The part of a range that is small enough; below it, if even its lowest size is not."""
        probe = max(span.low, 2)
        cell = Cell(overrides=self._main.overrides | {span.name: probe})
        try:
            elements = largest_tensor(signature_of(self._contract.reference, cell))
        except TaskError:
            return span.model_copy(update={"high": span.low})
        high = min(span.high, probe * _INTERPRETED_ELEMENTS // max(elements, 1) // 4)
        if high < span.high:
            self.not_checked[f"{span.name} above {high}: too large to interpret"] = None
        low = span.low if span.low <= high else min(2, high)
        return SizeRange(name=span.name, low=low, high=high)

    def _note_large_offsets(self) -> None:
        signatures = self._session.description.signatures.values()
        if max(map(largest_tensor, signatures)) <= _INT32_ELEMENTS:
            return
        if self._session.on_gpu:
            self._note("offsets past 2^31")
        else:
            self.not_checked["offsets past 2^31: no GPU"] = None

    def _note(self, *checks: str) -> None:
        self.checks |= dict.fromkeys(checks)
