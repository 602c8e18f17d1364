"""Making Triton's interpreter compute what a GPU does.

It keeps bf16 and fp8 values as raw bits, and does arithmetic on those bits; it truncates where
hardware rounds; it ignores TF32; and it folds custom reductions one element at a time.
"""

import ast
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import triton.language as tl
from numpy.typing import NDArray
from triton._C.libtriton import ir
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

Array = NDArray[Any]

_FP8 = {
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
    "fp8e4b8": torch.float8_e4m3fnuz,
    "fp8e5b16": torch.float8_e5m2fnuz,
}
_RAW = {"bf16", *_FP8}
_TF32_BITS = np.uint32(0xFFFFE000)


def decode(handle: Any) -> Array:
    """The values that a handle stands for."""
    name, data = handle.dtype.scalar.name, handle.data
    if name == "bf16":
        return np.asarray((data.astype(np.uint32) << 16).view(np.float32))
    if name in _FP8:
        return torch.from_numpy(np.array(data)).view(_FP8[name]).float().numpy()
    return np.asarray(data)


def encode(values: Array, dtype: Any) -> Any:
    """Round to nearest even. Like the hardware's, conversion to fp8 saturates."""
    if dtype.name == "bf16":
        values = values.astype(np.float32)
        bits = values.view(np.uint32)
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return TensorHandle(np.where(np.isnan(values), 0x7FFF, rounded).astype(np.uint16), dtype)
    if dtype.name in _FP8:
        largest = torch.finfo(_FP8[dtype.name]).max
        clamped = torch.from_numpy(values.astype(np.float32)).clamp(-largest, largest)
        return TensorHandle(clamped.to(_FP8[dtype.name]).view(torch.uint8).numpy(), dtype)
    return TensorHandle(values.astype(interpreter._get_np_dtype(dtype), copy=False), dtype)


def broadcast_result(handle: Any, operands: Sequence[Any]) -> Any:
    """An element-wise result as a tensor: a block if any of its operands is one."""
    is_block = any(operand.type.is_block() for operand in operands)
    shape = list(handle.data.shape)
    return tl.tensor(handle, tl.block_type(handle.dtype, shape) if is_block else handle.dtype)


def mend(tf32_by_default: bool) -> None:
    builder = interpreter.interpreter_builder
    builder.__class__ = _MendedBuilder
    builder.options = dataclasses.replace(
        builder.options,
        sanitize_overflow=False,  # computed for every integer operation, and then never looked at
        default_dot_input_precision="tf32" if tf32_by_default else "ieee",
        allowed_dot_input_precisions=("tf32", "tf32x3", "ieee", "bf16x3", "bf16x6"),
    )
    interpreter.ReduceOps.apply_impl = _reduce
    interpreter.ScanOps.apply_impl = _scan


def _is_raw(handle: Any) -> bool:
    return handle.dtype.scalar.name in _RAW


class _MendedBuilder(InterpreterBuilder):  # type: ignore[misc]
    def get_bf16(self, value: float) -> Any:
        return encode(np.array([value], dtype=np.float32), tl.bfloat16)

    def cast_impl(self, source: Any, target: Any) -> Any:
        values, dtype = decode(source), target.scalar
        if values.dtype.kind == "f" and dtype.is_int() and not dtype.is_bool():
            limits = np.iinfo(interpreter._get_np_dtype(dtype))
            values = np.clip(np.nan_to_num(values.astype(np.float64)), limits.min, limits.max)
        return encode(values, dtype)

    def create_fp_to_fp(self, source: Any, target: Any, rounding: Any) -> Any:
        if rounding == ir.ROUNDING_MODE.RTZ:
            return super().create_fp_to_fp(source, target, rounding)
        return self.cast_impl(source, target)

    def unary_op(self, operand: Any, op: Callable[..., Array]) -> Any:
        return encode(op(decode(operand)), operand.dtype.scalar)

    def binary_op(self, left: Any, right: Any, op: Callable[..., Array]) -> Any:
        if _is_raw(left):
            values = op(decode(left), decode(right))
            return encode(values, tl.int1 if values.dtype == np.bool_ else left.dtype.scalar)
        result = super().binary_op(left, right, op)
        return TensorHandle(result.data, tl.int1) if result.data.dtype == np.bool_ else result

    def create_maxnumf(self, left: Any, right: Any) -> Any:
        return self.binary_op(left, right, np.fmax)

    def create_minnumf(self, left: Any, right: Any) -> Any:
        return self.binary_op(left, right, np.fmin)

    def create_clampf(self, operand: Any, low: Any, high: Any, nans: Any) -> Any:
        keeps_nan = nans != ir.PROPAGATE_NAN.NONE
        larger, smaller = (np.maximum, np.minimum) if keeps_nan else (np.fmax, np.fmin)
        return self.binary_op(self.binary_op(operand, low, larger), high, smaller)

    def create_fma(self, x: Any, y: Any, z: Any) -> Any:
        return encode(decode(x).astype(np.float64) * decode(y) + decode(z), z.dtype.scalar)

    def create_erf(self, operand: Any) -> Any:
        return self.unary_op(operand, lambda x: torch.from_numpy(np.array(x)).erf().numpy())

    def create_dot(self, a: Any, b: Any, total: Any, precision: Any, *_: Any) -> Any:
        left, right = decode(a), decode(b)
        if a.dtype.scalar.is_fp32() and precision == ir.INPUT_PRECISION.TF32:
            left, right = ((x.view(np.uint32) & _TF32_BITS).view(np.float32) for x in (left, right))
        sums = decode(total)
        wide = np.float32 if sums.dtype == np.float16 else sums.dtype
        return encode(left.astype(wide) @ right.astype(wide) + sums, total.dtype.scalar)

    def create_atomic_rmw(self, op: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        if not (_is_raw(value) and op == ir.ATOMIC_OP.FADD):
            return super().create_atomic_rmw(op, pointers, value, mask, *rest)
        old = np.zeros_like(value.data)
        live, bits = np.ones(1, dtype=bool), np.zeros(1, dtype=old.dtype)
        for index in zip(*np.nonzero(mask.data), strict=True):
            address = np.array([pointers.data[index]])
            bits = interpreter._interpreter.load(address, live, bits, old.dtype)
            term = TensorHandle(np.array([value.data[index]]), value.dtype)
            total = self.binary_op(TensorHandle(bits, value.dtype), term, np.add)
            interpreter._interpreter.store(address, total.data, live)
            old[index] = bits[0]
        return TensorHandle(old, value.dtype.scalar)


def _combine(
    function: Any, dtypes: Sequence[Any], left: Sequence[Array], right: Sequence[Array]
) -> list[Array]:
    """Apply a combine function, written for scalars, to whole arrays."""
    if _branches(function):
        return _combine_scalars(function, dtypes, left, right)
    operands = [
        tl.tensor(TensorHandle(part, dtype), tl.block_type(dtype, list(part.shape)))
        for side in (left, right)
        for part, dtype in zip(side, dtypes, strict=True)
    ]
    return _arrays(function(*operands), dtypes, left[0].shape)


def _combine_scalars(
    function: Any, dtypes: Sequence[Any], left: Sequence[Array], right: Sequence[Array]
) -> list[Array]:
    combined = [np.empty_like(part) for part in left]
    for index in np.ndindex(left[0].shape):
        operands = [
            tl.tensor(TensorHandle(np.array([part[index]]), dtype), dtype)
            for side in (left, right)
            for part, dtype in zip(side, dtypes, strict=True)
        ]
        for whole, value in zip(combined, _arrays(function(*operands), dtypes, (1,)), strict=True):
            whole[index] = value[0]
    return combined


def _branches(function: Any) -> bool:
    """Whether a combine function may take an `if` on its scalars, which arrays cannot."""
    nodes = ast.walk(function.parse())
    return any(isinstance(node, ast.If | ast.IfExp) for node in nodes)


def _arrays(results: Any, dtypes: Sequence[Any], shape: tuple[int, ...]) -> list[Array]:
    results = [results] if isinstance(results, tl.tensor) else list(results)
    tensors = map(interpreter.interpreter_semantic.to_tensor, results)
    return [
        np.broadcast_to(tensor.to(dtype).handle.data, shape)
        for tensor, dtype in zip(tensors, dtypes, strict=True)
    ]


def _reduce(self: Any, inputs: Sequence[Any]) -> list[Any]:
    dtypes, axis = [tensor.dtype for tensor in inputs], tl.core._unwrap_if_constexpr(self.axis)
    shape = inputs[0].handle.data.shape
    parts = [
        tensor.handle.data.reshape(-1)
        if axis is None
        else np.moveaxis(tensor.handle.data, axis, -1)
        for tensor in inputs
    ]
    ufunc = _ufunc(self.combine_fn)
    if ufunc is not None and not _is_raw(inputs[0].handle):
        parts = [ufunc.reduce(np.ascontiguousarray(parts[0]), axis=-1, keepdims=True)]
    while parts[0].shape[-1] > 1:
        evens, odds = ([part[..., start::2] for part in parts] for start in (0, 1))
        parts = _combine(self.combine_fn, dtypes, evens, odds)
    reduced = range(len(shape)) if axis is None else [axis % len(shape)]
    kept = [1 if place in reduced else size for place, size in enumerate(shape)]
    dropped = [size for place, size in enumerate(shape) if place not in reduced]
    final = kept if self.keep_dims else dropped
    return [self.to_tensor(p.reshape(final), dtype) for p, dtype in zip(parts, dtypes, strict=True)]


def _ufunc(function: Any) -> Any:
    standard = tl.standard
    for known, ufunc in (
        (standard._sum_combine, np.add),
        (standard._elementwise_max, np.fmax),
        (standard._elementwise_min, np.fmin),
    ):
        if function is known:
            return ufunc
    return None


def _scan(self: Any, inputs: Sequence[Any]) -> list[Any]:
    """Doubling strides: after step k each element holds the fold of the 2^k up to it."""
    dtypes, axis = [tensor.dtype for tensor in inputs], tl.core._unwrap_if_constexpr(self.axis)
    order = -1 if self.reverse else 1
    parts = [np.moveaxis(tensor.handle.data, axis, -1)[..., ::order] for tensor in inputs]
    stride = 1
    while stride < parts[0].shape[-1]:
        earlier = [np.roll(part, stride, axis=-1) for part in parts]
        folded = _combine(self.combine_fn, dtypes, earlier, parts)
        reaches = np.arange(parts[0].shape[-1]) >= stride
        parts = [np.where(reaches, new, old) for new, old in zip(folded, parts, strict=True)]
        stride *= 2
    return [
        self.to_tensor(np.ascontiguousarray(np.moveaxis(part[..., ::order], -1, axis)), dtype)
        for part, dtype in zip(parts, dtypes, strict=True)
    ]
