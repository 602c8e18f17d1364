"""Swap kernels in one at a time, and undo each that is wrong or does not pay end to end."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import torch
from torch import nn

from warpwright.contract.contract import Tolerance
from warpwright.contract.errors import WarpwrightError
from warpwright.contract.readings import Precision
from warpwright.evaluator.measure.gate import decide, estimate
from warpwright.evaluator.refusal import Refusal
from warpwright.evaluator.source import explain
from warpwright.evaluator.whole_model import clock
from warpwright.evaluator.whole_model.outputs import Outputs, WrongOutputError
from warpwright.evaluator.whole_model.records import KERNEL_FILE, Decision, Proof, Swap, Times
from warpwright.evaluator.whole_model.steps import Steps
from warpwright.evaluator.whole_model.subject import Subject
from warpwright.evaluator.whole_model.swapping import Fitting, fit, swapped

_MAX_INTERPRETED_BYTES = 64 << 20
"""How much the swapped modules may read and write, in all, for the interpreter to be tried."""
_INTERPRETERS_OWN = ("aten.set_.", "aten.copy_.")
"""It copies each tensor in and out of a launch."""
_UNFITTED = Decision(kept=False, reason="On a second call, the model ran other code here.")
_UNCHECKED = Decision(kept=True, reason="Its kernel is checked alone, not in the whole model.")


def prove(
    subject: Subject, swaps: Sequence[Swap], folder: Path, tolerance: Tolerance, interpreted: bool
) -> tuple[Proof, nn.Module]:
    """Also returns the model with the kept swaps. `interpreted`: kernels can run on the CPU."""
    fittings = fit(subject, swaps, folder)
    decisions = dict.fromkeys((swap.name for swap in swaps), _UNFITTED)
    if fittings and not subject.on_gpu and (why := _why_not_on_cpu(fittings, interpreted)):
        decisions |= {fitting.name: _UNCHECKED for fitting in fittings}
        proof = Proof(decisions=decisions, not_checked=(f"The whole model's outputs: {why}.",))
        return proof, swapped(subject.model, fittings)
    trial = Trial(subject, tolerance, clock.on_gpu if subject.on_gpu else None)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Warpwright runs the original")
        decisions |= {fitting.name: trial.attempt(fitting) for fitting in fittings}
        times = _race(subject, trial.model) if subject.on_gpu else None
    proof = Proof(
        decisions=decisions, precision=trial.precision, not_checked=trial.not_checked, times=times
    )
    return proof, trial.model


class Trial:
    """The model with the swaps kept so far. An outer swap must beat the inner ones it covers."""

    def __init__(self, subject: Subject, tolerance: Tolerance, timer: clock.Clock | None) -> None:
        self.model = subject.model
        self.precision: tuple[Precision, ...] = ()
        self._subject, self._tolerance, self._timer = subject, tolerance, timer
        self._outputs: Outputs | None = None
        self._kept: list[Fitting] = []

    @property
    def not_checked(self) -> tuple[str, ...]:
        caveat = self._outputs and self._outputs.caveat
        return (f"The outputs against fp64, since {caveat}; only against eager.",) if caveat else ()

    def attempt(self, fitting: Fitting) -> Decision:
        self._outputs = self._outputs or Outputs(self._subject, self._tolerance)
        try:
            model = swapped(self._subject.model, [*self._kept, fitting])
            self._subject.warm_up(model)
            precision = self._outputs.check(model)
            decision = self._weigh(model)
        except WrongOutputError as error:
            return Decision(kept=False, reason=f"With it the model leaves the ruler: {error}.")
        except WarpwrightError:
            raise
        except (Exception, Refusal) as error:
            failure = explain(error, KERNEL_FILE).rstrip(".")
            return Decision(kept=False, reason=f"With it the model fails: {failure}.")
        if decision.kept:
            self.model, self.precision = model, precision
            self._kept.append(fitting)
        return decision

    def _weigh(self, model: nn.Module) -> Decision:
        if self._timer is None:
            return self._count(model)
        with self._subject.running("time the model"):
            ours, theirs = self._timer([self._subject.caller(m) for m in (model, self.model)])
        gate = decide({"the whole model": (ours, theirs)})
        return Decision(kept=gate.keep, reason=gate.reason, gain=gate.gain)

    def _count(self, model: nn.Module) -> Decision:
        """With no clock, a swap must at least take work away from PyTorch."""
        before, after = self._operations(self.model), self._operations(model)
        if after >= before:
            return Decision(kept=False, reason="It leaves PyTorch no fewer operations to run.")
        reason = f"PyTorch runs {after} operations in place of {before}; not timed."
        return Decision(kept=True, reason=reason)

    def _operations(self, model: nn.Module) -> int:
        with self._subject.borrowed():
            call = self._subject.caller(model)
            with Steps() as steps:
                call()
        working = (step.spelling for step in steps.taken if step.work)
        return sum(not spelling.startswith(_INTERPRETERS_OWN) for spelling in working)


def _why_not_on_cpu(fittings: Sequence[Fitting], interpreted: bool) -> str | None:
    if not interpreted:
        return "the model is not on a GPU, so its kernels cannot run"
    moved = sum(group.calls * group.least_bytes for f in fittings for group in f.groups)
    if moved > _MAX_INTERPRETED_BYTES:
        return "there is no GPU, and the model is too large for the interpreter"
    return None


def _race(subject: Subject, accelerated: nn.Module) -> Times:
    sides = {"eager": subject.caller(subject.model)}
    if accelerated is not subject.model:
        sides["accelerated"] = subject.caller(accelerated)
    failure = ""
    try:
        compiled = cast(nn.Module, torch.compile(subject.model, dynamic=False))
        subject.warm_up(compiled)
        sides["compiled"] = subject.caller(compiled)
    except Exception as error:
        failure = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
    with subject.running("time the model"):
        costs = clock.on_gpu(list(sides.values()))
    times = {name: estimate(cost.samples) for name, cost in zip(sides, costs, strict=True)}
    return Times(
        device=torch.cuda.get_device_name(subject.device),
        eager=times["eager"],
        accelerated=times.get("accelerated"),
        compiled=times.get("compiled"),
        compile_failure=failure,
    )
