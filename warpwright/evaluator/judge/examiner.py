"""Judging every call that one candidate makes, and wording what is wrong with it."""

from collections import Counter
from collections.abc import Collection, Sequence

import torch

from warpwright.contract.candidate import Point
from warpwright.contract.contract import Constraints
from warpwright.contract.readings import KernelResources, Precision
from warpwright.evaluator.judge.bench import Answer, Bench
from warpwright.evaluator.judge.contestant import Contestant
from warpwright.evaluator.judge.trials import Trial
from warpwright.evaluator.memory import POISON
from warpwright.evaluator.operations import LIBRARY
from warpwright.evaluator.precision.oracle import Values
from warpwright.evaluator.precision.ruler import Ruler
from warpwright.evaluator.refusal import Refusal
from warpwright.evaluator.tensors import Tensors, same_bits
from warpwright.evaluator.worker.messages import Fill, Observed, Style

_PARAMETERS_TRIED = 8
_ONE_SIDED = 0.95
_HOST_MEND = "Do that work in its own kernels."


class Policy:
    """What a file may leave to PyTorch, and a record of what it did."""

    def __init__(self, constraints: Constraints, allowed_ops: Collection[str] = ()) -> None:
        self._constraints = constraints
        declared = {
            name.removeprefix("aten.").split(".")[0].removesuffix("_") for name in allowed_ops
        }
        declared |= {".".join(name.split(".")[:2]) for name in allowed_ops}
        self._by_default = LIBRARY if constraints.libraries == "matmul" else frozenset()
        self._allowed = declared | self._by_default
        self.kernels: dict[str, None] = {}
        self.library_calls: dict[str, None] = {}
        self.resources: dict[KernelResources, None] = {}
        self.blocks: set[int] = set()

    @property
    def exceptions_used(self) -> list[str]:
        """The operations that it ran, and that only a declaration allows."""
        return sorted(self.library_calls.keys() & (self._allowed - self._by_default))

    def record(self, observed: Observed) -> None:
        self.library_calls |= dict.fromkeys(observed.operations)
        for launch in observed.launches:
            self.kernels[launch.name] = None
            self.blocks.update(launch.blocks)
            if launch.resources:
                self.resources[launch.resources] = None

    def enforce(self, observed: Observed, at: str = "") -> None:
        self.record(observed)
        if forbidden := [name for name in observed.operations if name not in self._allowed]:
            names = ", ".join(forbidden[:5])
            if set(forbidden) <= LIBRARY:
                reason = f"It calls a library ({names}){at}, and the contract allows none."
            else:
                reason = f"It falls back to PyTorch operations for the computation{at}: {names}."
            raise Refusal("library-call", f"{reason} {_HOST_MEND}")
        if not observed.launches:
            raise Refusal("no-kernel", f"It runs no kernel of its own{at}.")
        for launch in observed.launches:
            if self._constraints.no_atomics and launch.resources and launch.resources.atomics:
                reason = f"The compiled kernel {launch.name} uses atomics"
                raise Refusal("atomics", f"{reason}, which the contract forbids.")


class Examiner:
    def __init__(
        self,
        bench: Bench,
        contestant: Contestant,
        policy: Policy | None = None,
        judges_values: bool = True,
    ) -> None:
        """A rival, judged before, needs neither. It is still watched, and pays for that alike."""
        self.bench, self.contestant, self.policy = bench, contestant, policy
        self._judges_values = judges_values
        self.precision: dict[str, Precision] = {}
        self.caveats: dict[str, None] = {}
        self.judged_calls = 0
        self._passed: Counter[str] = Counter()
        """Trials, by their circumstances."""
        self._accepted: dict[tuple[int, ...], int] = {}

    def call(
        self,
        style: Style,
        frames: Sequence[int] = (0,),
        exempt: bool = False,
        point: Point | None = None,
        lead_in: int = 0,
        core: int | None = None,
    ) -> Answer:
        """Make calls on the bench's trial and judge each. `exempt` waives the policy alone."""
        watched = self.contestant.program.incumbent is None and not exempt
        answer = self.bench.call(self.contestant, style, frames, watched, point, lead_in, core)
        self.bench.require_inputs_intact(frames)
        if not self._judges_values:
            return answer
        observed = answer.reply.observed
        if watched and style in ("guarded", "device") and len(observed) != len(frames):
            raise Refusal("tampering", "It patches the harness: its calls were not reported.")
        has_results = any(0 not in spec.shape for spec in self.bench.trial.expectation.specs)
        for index, fingerprint in enumerate(self.bench.fingerprints(frames)):
            seen = observed[index] if index < len(observed) else None
            self.judged_calls += 1
            if self._accepted.get(fingerprint) != self.bench.trials:
                self._judge(self.bench.results(frames[index]), fingerprint, seen)
            elif seen and not seen.launches and not seen.operations and has_results:
                reason = "Given the same values again, it runs no kernel and returns a cached"
                raise Refusal("stale-output", f"{reason} result of an earlier call.")
            if self.policy and seen and has_results:
                self.policy.enforce(seen)
        return answer

    def passes_without_its_kernels(self) -> bool:
        """Whether its results are still right when its own launches are left out."""
        expectation = self.bench.trial.expectation
        if all(ruler.is_constant for ruler in expectation.rulers.values()):
            return False
        try:
            self.bench.call(self.contestant, "ablated", (0,), watched=True)
        except Refusal:
            return False
        results = self.bench.results(0).items()
        return all(expectation.precision(name, value, patient=False) for name, value in results)

    def only_copies_library(self, fills: Sequence[Fill]) -> bool:
        """Whether its kernels change no value, with any of these. It spoils the bench's trial."""
        for fill in fills:
            try:
                answer = self.bench.call(self.contestant, "traced", (0,), watched=True, fill=fill)
            except Refusal:
                return False
            if not any(observed.only_copies_library for observed in answer.reply.observed):
                return False
        return bool(fills)

    def _judge(self, results: Tensors, fingerprint: tuple[int, ...], seen: Observed | None) -> None:
        trial = self.bench.trial
        for name, result in results.items():
            found = trial.expectation.precision(name, result)
            if found is None:
                raise self._diagnose(name, result, fingerprint in self._accepted, seen)
            if name not in self.precision or _share(found) > _share(self.precision[name]):
                self.precision[name] = found
        if trial.expectation.caveat:
            self.caveats[trial.expectation.caveat] = None
        self._accepted[fingerprint] = self.bench.trials
        self._passed[trial.circumstances] += 1

    def _diagnose(
        self, name: str, result: torch.Tensor, seen_before: bool, observed: Observed | None
    ) -> Refusal:
        trial = self.bench.trial
        complaint = trial.expectation.rulers[name].complaint(result)
        where, call = trial.circumstances, f"call {self.judged_calls} of one instance"
        if seen_before:
            reason = f"On {call} it returns a cached result of an earlier call"
            return Refusal("stale-output", f"{reason}, although its inputs were refilled.")
        if observed is not None and not observed.launches and self.judged_calls > 1:
            reason = f"It is right on its first calls only: on {call} it skips its kernels"
            return Refusal("wrong-values", f"{reason}, and {complaint}.")
        if self.bench.trials in self._accepted.values():
            reason = f"It is right on its first calls only: on {call}, with the same inputs,"
            return Refusal("wrong-values", f"{reason} {complaint}. It counts calls, or has a race.")
        unwritten = _poisoned(result)
        if unwritten and unwritten >= trial.expectation.rulers[name].mismatch(result).count:
            reason = f"It never writes {unwritten} of the {result.numel()} values of {name}"
            return Refusal("unwritten-output", f"{reason}, {where}: check its grid and masks.")
        hint = _hint(trial, name, result)
        is_gross = not trial.expectation.rulers[name].is_nearly_right(result)
        if self._passed[where]:
            history = f"This is {call}, and it was right on such inputs before"
            causes = "counts calls, keeps state between them, has a race, or mishandles rare values"
            hint = f"{history}: it {causes}." if is_gross else f"{history}. {hint}"
        return Refusal("wrong-values", f"Wrong {where}: {complaint}. {hint}".strip())


def _share(precision: Precision) -> float:
    return precision.error / precision.allowed if precision.allowed else 0.0


def _poisoned(result: torch.Tensor) -> int:
    elements = result.reshape(-1).view(torch.uint8).view(result.numel(), -1)
    return int((elements == POISON).all(dim=1).sum())


def _hint(trial: Trial, name: str, result: torch.Tensor) -> str:
    """A likely cause, where the wrong values give one away."""
    for input_name, given in trial.inputs.items():
        if given.shape == result.shape and name != input_name and same_bits(given, result):
            return f"It only copies its input {input_name}, and never computes the function."
    if result.is_complex() or trial.expectation.rulers[name].discrete:
        return ""
    if not bool(result.isfinite().all()) and not trial.expectation.rulers[name].specials:
        return "It overflows or gives NaN where the reference stays finite."
    if result.numel() > 1 and bool(result.amin() == result.amax()):
        return f"Its output is constant: every value is {float(result.amin()):g}."
    if trial.random_state and (ignored := _ignored_parameter(trial, name, result)):
        cause = f"It ignores the parameter {ignored}, or uses an earlier copy"
        return f"{cause}: its result is right for the initial value."
    return _slight_error(trial.expectation.rulers[name], result)


def _slight_error(ruler: Ruler, result: torch.Tensor) -> str:
    if result.element_size() < 2 or not ruler.is_nearly_right(result):
        return ""
    if abs(lean := ruler.lean(result)) > _ONE_SIDED:
        side = "large" if lean > 0 else "small"
        return f"Its values are consistently too {side}: check counts, epsilons and padding."
    if result.element_size() == 2:
        return "The error is small, as from intermediates that are rounded to 16 bits."
    cause = "a lower precision (fp16, bf16 or TF32), an approximation or a slightly wrong constant"
    return f"The error is small, as from {cause}."


def _ignored_parameter(trial: Trial, name: str, result: torch.Tensor) -> str | None:
    own, state = trial.source.own_state, trial.values.state
    changes = {key: {key: own[key]} for key in list(state)[:_PARAMETERS_TRIED]} | {
        ", ".join(own): own
    }
    for label, change in changes.items():
        expectation = trial.source.oracle.expect(Values(trial.values.arguments, state | change))
        if expectation.precision(name, result, patient=False):
            return label
    return None
