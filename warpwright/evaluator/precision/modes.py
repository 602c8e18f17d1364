"""Other ways to run an unchanged reference: in fp64, or with its roundings disturbed."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from warpwright.contract.contract import Tf32
from warpwright.evaluator.operations import COMPARISONS, is_glue, may_use_tf32, operation_name

_WIDER = {
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}
_NUDGE = {
    torch.float16: 0.75 * 2.0**-10,
    torch.bfloat16: 0.75 * 2.0**-7,
    torch.float32: 2.0**-20,
}
"""Relative size of a disturbance: one step of a short type, a short chain of fp32 roundings."""
_TF32_NUDGE = 2.0**-10
_TF32_LOST_BITS = 13
_FACTORS = dict.fromkeys(("addmm", "addmv", "addbmm", "baddbmm"), (1, 2)) | {
    "convolution_backward": (0, 1, 2)
}
"""Which arguments of a product are multiplied, unless they are its first two."""
_EXACT_INTEGERS = 2.0**16
_DIFFERENCES_FROM_ONE = ("tanh", "elu", "celu", "softplus")
"""Kernels write these with `exp`, so near zero they are as precise as a number near one."""
_DEFAULT_AXIS = {"argmax": None, "argmin": None, "max": None, "min": None}
_SELECTIONS = frozenset({*_DEFAULT_AXIS, "topk", "sort", "kthvalue", "median", "cummax", "cummin"})


class NotWidenableError(RuntimeError):
    """The reference depends on how its numbers are stored."""


def widened(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return _WIDER.get(value, value)
    if isinstance(value, torch.Tensor) and value.dtype in _WIDER:
        return value.to(_WIDER[value.dtype])
    return value


@dataclass(frozen=True)
class Selection:
    """Positions that an operation such as top-k chose along an axis of its source."""

    source: torch.Tensor
    axis: int
    positions: torch.Tensor
    """With the same rank as `source`."""
    distinct: bool


class Widen(TorchDispatchMode):
    """Every operation in fp64: `.double()` alone is undone by the reference's own casts.

    Casts to fp8 and to integers stay, because they are part of what is computed.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.selections: list[Selection] = []
        self.computes_with_positions = False
        self.operations: set[str] = set()
        """Views aside."""

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.ops.aten.view.dtype and args[0].dtype != args[1]:
            if args[0].dtype == torch.float64 or args[1] in _WIDER:
                raise NotWidenableError("it reinterprets the bits of a floating-point tensor")
        elif not func.is_view:
            first = args[:1] if func._schema.is_mutable else ()
            args, kwargs = pytree.tree_map(widened, (args[len(first) :], kwargs or {}))
            args = (*first, *args)
        if self.selections and not is_glue(func):
            self.computes_with_positions |= any(map(self._is_positions, pytree.tree_leaves(args)))
        if not func.is_view:
            self.operations.add(operation_name(func))
        result = func(*args, **(kwargs or {}))
        if selection := _selection_of(func, args, kwargs or {}, result):
            self.selections.append(selection)
        return result

    def _is_positions(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and any(
            value.untyped_storage().data_ptr() == selection.positions.untyped_storage().data_ptr()
            for selection in self.selections
        )


class RefuseRawPointers(TorchFunctionMode):
    """A kernel that the reference launches itself would misread fp64 tensors."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        foreign = getattr(func, "_qualified_op_name", None) or getattr(func, "_name", "aten::")
        if func is torch.Tensor.data_ptr or not str(foreign).startswith(("aten::", "prims::")):
            raise NotWidenableError("it calls a kernel of its own")
        return func(*args, **(kwargs or {}))


class RoundToTf32(TorchDispatchMode):
    """The products that may use TF32 do so. Left to itself, the library uses it for some shapes."""

    def __init__(self, tf32: Tf32) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._tf32 = tf32

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if may_use_tf32(name := operation_name(func), self._tf32):
            places = _FACTORS.get(name, (0, 1))
            args = [_as_tf32(x) if place in places else x for place, x in enumerate(args)]
        return func(*args, **(kwargs or {}))


def _as_tf32(factor: torch.Tensor) -> torch.Tensor:
    """To the nearest."""
    if factor.dtype != torch.float32:
        return factor
    bits = factor.view(torch.int32).add(2**_TF32_LOST_BITS // 2)
    nearest = bits.bitwise_and_(-(2**_TF32_LOST_BITS)).view(torch.float32)
    return torch.where(factor.isnan() | _are_counts(factor), factor, nearest)


def _are_counts(tensor: torch.Tensor) -> torch.Tensor:
    """Or positions, which are exact."""
    return (tensor == tensor.round()).all() & (tensor.abs() < _EXACT_INTEGERS)


class Nudge(TorchDispatchMode):
    """Each arithmetic operand moved by about a rounding error, at random.

    How far the results then move is how far two honest implementations may differ: much in a sum
    that cancels or at a near-tie, and hardly at all elsewhere. Odd probes mirror even ones, so a
    tie falls both ways within each pair.

    `near_zero` is for inputs that the judge has scaled down. It allows an absolute error, which
    on the task's own inputs could hide a result that is wholly wrong.
    """

    def __init__(
        self, probe: int, seed: int, device: torch.device, tf32: Tf32, near_zero: bool
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._generator = torch.Generator(device).manual_seed(seed + probe // 2)
        self._sign = -1 if probe % 2 else 1
        self._tf32, self._near_zero = tf32, near_zero
        self._coarsest = 0.0
        """The size of a disturbance in the narrowest type that was seen."""
        self._multiplied = False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, operation_name(func)
        selects = name in _SELECTIONS and func._overloadname != "other"
        if args and isinstance(args[0], torch.Tensor):
            self._coarsest = max(self._coarsest, _NUDGE.get(args[0].dtype, 0.0))
        self._multiplied |= name == "bmm"
        if is_glue(func) or (name in COMPARISONS and not selects):
            return func(*args, **kwargs)
        coarse = may_use_tf32(name, self._tf32)
        kept = args[:1] if func._schema.is_mutable else ()
        moved = pytree.tree_map_only(
            torch.Tensor, lambda tensor: self._moved(tensor, tensor, coarse), args[len(kept) :]
        )
        result = func(*kept, *moved, **kwargs)
        if name == "_log_softmax":  # a difference of terms as large as its operand
            return self._moved(result, args[0].to(result.dtype), coarse=False)
        if name == "_softmax_backward_data" and self._multiplied:
            return self._with_mean_moved(result, *args[:3])
        if self._near_zero and name in _DIFFERENCES_FROM_ONE and result.dtype == torch.float32:
            return result.copy_(self._moved(result, torch.ones_like(result), coarse=False))
        if not selects:
            return result
        selection = _selection_of(func, args, kwargs, result)
        if selection is None:
            return func(*args, **kwargs)
        if isinstance(result, torch.Tensor):
            return result
        chosen = selection.source.gather(selection.axis, selection.positions)
        return chosen.reshape(result[0].shape), result[1]

    def _with_mean_moved(
        self, result: torch.Tensor, slopes: torch.Tensor, weights: torch.Tensor, axis: int
    ) -> torch.Tensor:
        """A softmax's gradient is a difference from the slopes' weighted mean, which attention
        kernels take from their rounded output."""
        size = slopes.float().square().mean(axis, keepdim=True).sqrt_().mul_(self._coarsest)
        step = torch.empty_like(size).uniform_(-1, 1, generator=self._generator).mul_(size)
        return result.add((weights * step.nan_to_num_(0, 0, 0)).to(result.dtype), alpha=self._sign)

    def _moved(self, tensor: torch.Tensor, scale: torch.Tensor, coarse: bool) -> torch.Tensor:
        if tensor.dtype not in _NUDGE or tensor.device.type != self._generator.device.type:
            return tensor
        size = _TF32_NUDGE if coarse and tensor.dtype == torch.float32 else _NUDGE[tensor.dtype]
        step = torch.empty_like(tensor).uniform_(-size, size, generator=self._generator)
        step.mul_(scale).nan_to_num_(0, 0, 0)
        if tensor.dtype == torch.float32 and tensor is scale:
            step.masked_fill_(_are_counts(tensor), 0)
        return tensor.add(step, alpha=self._sign)


def _selection_of(func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> Selection | None:
    name = operation_name(func)
    if name not in _SELECTIONS or not args[0].is_floating_point():
        return None
    positions = result[1] if isinstance(result, tuple) else result
    if positions.dtype != torch.int64 or not args[0].dim():
        return None
    named = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False))
    axis = (named | kwargs).get("dim", _DEFAULT_AXIS.get(name, -1))
    if axis is None:
        return Selection(args[0].flatten(), 0, positions.reshape(1), distinct=False)
    axis %= args[0].dim()
    if positions.dim() < args[0].dim():
        positions = positions.unsqueeze(axis)
    return Selection(args[0], axis, positions, distinct=name in ("topk", "sort"))
