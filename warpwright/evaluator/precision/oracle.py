"""Running the reference on one set of values: as it is, in fp64, and with disturbed roundings."""

import contextlib
import functools
import secrets
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

from warpwright.contract.contract import Tolerance
from warpwright.contract.errors import TaskError
from warpwright.contract.readings import Precision, TensorSpec
from warpwright.evaluator.gradients import backward_of, step
from warpwright.evaluator.operations import may_use_tf32
from warpwright.evaluator.precision.modes import (
    Nudge,
    RefuseRawPointers,
    RoundToTf32,
    Widen,
    widened,
)
from warpwright.evaluator.precision.positions import ruler_for
from warpwright.evaluator.precision.ruler import Ruler
from warpwright.evaluator.task import Task
from warpwright.evaluator.tensors import (
    STATE_PREFIX,
    Tensors,
    call_with,
    clone_arguments,
    clone_exactly,
    named_inputs,
    named_outputs,
    only_tensors,
    same_bits,
    specs_of,
    structure_of,
)

_MAX_PROBES = 32
_FEW_MISMATCHES = 100
_TF32_FLOOR = 2.0**-9
"""Tensor cores may cut both operands short where the library rounds them, and that adds up."""
WHOLE_BYTES = 12 << 30
"""A truth that would need more memory than this is computed in slices, where that is the same."""
SLICE_BYTES = 4 << 30


@dataclass(frozen=True)
class Values:
    """Everything that one call depends on."""

    arguments: Sequence[Any]
    state: Tensors


class Expectation:
    """What a call on some values must produce: a flat, named list of results, each with a ruler.

    Inputs and buffers that the reference changes are results like any other.
    """

    def __init__(
        self,
        structure: str,
        specs: tuple[TensorSpec, ...],
        rulers: dict[str, Ruler],
        probe: Callable[[int], Tensors],
        in_tf32: Callable[[], Tensors] | None,
    ) -> None:
        self.structure, self.specs, self.rulers = structure, specs, rulers
        self.caveat: str | None = None
        """Why the truth is only the reference's own result, if it is."""
        self.depends_on_ties = False
        self.operations: set[str] = set()
        """What the reference ran, views aside, as far as it runs in fp64."""
        self._probe, self._in_tf32 = probe, in_tf32
        self._probes = 0

    def precision(self, name: str, output: torch.Tensor, patient: bool = True) -> Precision | None:
        """Judge one result. Probes are only run for one that the plain ruler refuses."""
        ruler = self.rulers[name]
        found = ruler.precision(output)
        if found or ruler.fixed or not patient:
            return found
        if self._in_tf32:
            self._widen(self._in_tf32)
            self._in_tf32 = None
            if found := ruler.precision(output):
                return found
        at_first = ruler.mismatch(output).count
        for pair in range(1, _MAX_PROBES // 2 + 1):
            if not self._probe_pair() or (found := ruler.precision(output)):
                break
            if pair == 2 and ruler.mismatch(output).count > max(_FEW_MISMATCHES, at_first // 2):
                break
        return found

    def _probe_pair(self) -> bool:
        if self._probes >= _MAX_PROBES:
            return False
        for number in (self._probes, self._probes + 1):
            self._widen(functools.partial(self._probe, number))
        self._probes += 2
        return True

    def _widen(self, probe: Callable[[], Tensors]) -> None:
        with contextlib.suppress(TaskError, torch.OutOfMemoryError):
            results = probe()
            for spec in self.specs:
                if results[spec.name].shape == spec.shape:
                    self.rulers[spec.name].widen(results[spec.name])


class Oracle:
    """The reference at one cell."""

    def __init__(self, task: Task, tolerance: Tolerance, mutated: Collection[str]) -> None:
        self.task, self.model = task, task.model()
        self._tolerance, self._mutated = tolerance, set(mutated)

    def expect(self, values: Values, near_zero: bool = False) -> Expectation:
        before = self._reset_peak()
        structure, reference = self._run(_copied(values), compare_with=values)
        widen, caveat = Widen(), None
        operations = widen.operations
        try:
            truth = self._truth(values, reference, widen, self._native_bytes(before))
            if [t.shape for t in truth.values()] != [t.shape for t in reference.values()]:
                raise TaskError("its results have other shapes in fp64")
        except (TaskError, torch.OutOfMemoryError) as error:
            is_memory = isinstance(error, torch.OutOfMemoryError)
            caveat = "it does not fit in memory" if is_memory else _first_line(error)
            truth, widen = dict(reference), Widen()
        specs = specs_of(reference)
        rulers = {
            name: self._ruler(name, truth.pop(name), reference.pop(name), widen)
            for name in list(reference)
        }
        probe = functools.partial(self._probe, values, near_zero, secrets.randbits(48))
        in_tf32 = functools.partial(self._in_tf32, values) if self._admits_tf32(widen) else None
        expectation = Expectation(structure, specs, rulers, probe, in_tf32)
        expectation.caveat, expectation.operations = caveat, operations
        expectation.depends_on_ties = widen.computes_with_positions
        return expectation

    def _ruler(
        self, name: str, truth: torch.Tensor, reference: torch.Tensor, widen: Widen
    ) -> Ruler:
        device, tolerance = self.task.device, self._tolerance
        if self._admits_tf32(widen):
            tolerance = tolerance.model_copy(update={"floor": max(tolerance.floor, _TF32_FLOOR)})
        return ruler_for(name, truth.to(device), reference.to(device), tolerance, widen.selections)

    def _admits_tf32(self, widen: Widen) -> bool:
        return any(may_use_tf32(operation, self._tolerance.tf32) for operation in widen.operations)

    def _run(self, values: Values, compare_with: Values | None = None) -> tuple[str, Tensors]:
        """Call the reference on values that it may change, and gather its results."""
        state = dict(values.state)
        call = functools.partial(_call_with_state, self.model, state)
        result = self.task.forward(call, values.arguments)
        inputs = only_tensors(named_inputs(self.model, values.arguments))
        if compare_with is not None:
            given = only_tensors(named_inputs(self.model, compare_with.arguments))
            for now, before in ((inputs, given), (state, compare_with.state)):
                self._mutated |= {name for name in now if not same_bits(now[name], before[name])}
        changed = {name: tensor for name, tensor in inputs.items() if name in self._mutated}
        changed |= {STATE_PREFIX + name: state[name] for name in state if name in self._mutated}
        return structure_of(result), named_outputs(result) | changed

    def _probe(self, values: Values, near_zero: bool, seed: int, number: int) -> Tensors:
        values = _copied(values) if self._mutated else values
        # A fused attention's backward pass overflows unless it gets the very scores of its forward.
        written_out = sdpa_kernel(SDPBackend.MATH) if backward_of(values.arguments) else None
        with (
            written_out or contextlib.nullcontext(),
            Nudge(number, seed, self.task.device, self._tolerance.tf32, near_zero),
        ):
            return self._run(values)[1]

    def _in_tf32(self, values: Values) -> Tensors:
        values = _copied(values) if self._mutated else values
        with RoundToTf32(self._tolerance.tf32):
            return self._run(values)[1]

    def _truth(
        self, values: Values, reference: Tensors, widen: Widen, native_bytes: int
    ) -> Tensors:
        given = [t for t in pytree.tree_leaves(values.arguments) if isinstance(t, torch.Tensor)]
        narrowest = min((t.element_size() for t in given if t.is_floating_point()), default=4)
        needed = native_bytes * 8 // max(narrowest, 2)
        if needed > WHOLE_BYTES and (cuts := self._cuts(values, reference, needed)):
            truth = {
                name: torch.empty_like(t, dtype=torch.float32) for name, t in reference.items()
            }
            for cut in cuts:
                for name, part in self._run_widened(_sliced(values, cut), widen).items():
                    truth[name][cut.rows] = part
                widen.selections.clear()
            return truth
        return self._run_widened(values, widen)

    def _run_widened(self, values: Values, widen: Widen) -> Tensors:
        def wide_copy(tensor: torch.Tensor) -> torch.Tensor:
            wide: torch.Tensor = widened(tensor)
            return clone_exactly(tensor) if wide is tensor and self._mutated else wide

        wide = Values(
            *pytree.tree_map_only(torch.Tensor, wide_copy, (values.arguments, values.state))
        )
        with _default_dtype(torch.float64), RefuseRawPointers(), widen:
            return self._run(wide)[1]

    def _cuts(self, values: Values, reference: Tensors, needed: int) -> list["_Cut"]:
        """Slices of the leading axis, if the reference gives the same for one alone."""
        extents = {tensor.shape[0] if tensor.dim() else 0 for tensor in reference.values()}
        plain = (torch.float16, torch.bfloat16, torch.float32)
        if (
            self._mutated
            or len(extents) != 1
            or any(t.dtype not in plain for t in reference.values())
        ):
            return []
        (extent,) = extents
        step = max(extent * SLICE_BYTES // needed, 1)
        cuts = [_Cut(extent, slice(start, start + step)) for start in range(0, extent, step)]
        if len(cuts) < 2:
            return []
        try:
            _, last = self._run(_sliced(values, cuts[-1]))
        except TaskError:
            return []
        alike = all(_nearly_equal(last[name], t[cuts[-1].rows]) for name, t in reference.items())
        return cuts if alike else []

    def _reset_peak(self) -> int:
        if self.task.device.type != "cuda":
            return 0
        torch.cuda.reset_peak_memory_stats()
        return torch.cuda.memory_allocated()

    def _native_bytes(self, before: int) -> int:
        """What the reference needs, copies of its values included."""
        return torch.cuda.max_memory_allocated() - before if self.task.device.type == "cuda" else 0


@dataclass(frozen=True)
class _Cut:
    extent: int
    rows: slice


def _sliced(values: Values, cut: _Cut) -> Values:
    def part(tensor: torch.Tensor) -> torch.Tensor:
        return tensor[cut.rows] if tensor.shape[:1] == (cut.extent,) else tensor

    return Values(pytree.tree_map_only(torch.Tensor, part, values.arguments), values.state)


def _nearly_equal(left: torch.Tensor, right: torch.Tensor) -> bool:
    if left.shape != right.shape:
        return False
    slack = 4 * torch.finfo(left.dtype).eps * right.abs().max()
    return same_bits(left, right) or bool((left - right).abs().max() <= slack)


def _copied(values: Values) -> Values:
    state = {name: tensor.clone() for name, tensor in values.state.items()}
    return Values(clone_arguments(values.arguments), state)


def _call_with_state(model: nn.Module, state: Tensors, *arguments: Any) -> Any:
    if backward := backward_of(arguments):
        leaves = {name: state[name].detach().requires_grad_() for name in backward.parameters}
        state.update(leaves)
        return step(functools.partial(_call_with_state, model, state), arguments, leaves)
    return call_with(model, state, arguments) if state else model(*arguments)


def _first_line(error: BaseException) -> str:
    return "".join(str(error.__cause__ or error).splitlines()[:1])[:160]


@contextlib.contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
