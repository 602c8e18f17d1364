"""Telling whether a call only moves values into a library's products and out of them.

The call is made on values of the worker's choosing, which also take the place of each product's
result. Tensors are known by a checksum that a copy keeps however it is ordered or cut up.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from warpwright.evaluator.tensors import bits_of, can_vary
from warpwright.evaluator.worker.messages import Fill

_PART = 1 << 24
"""Elements that are hashed at a time."""
_SLICES_TRIED = 16
_MIXER = 0x2545F4914F6CDD1D
_MODULUS = 1 << 64
_CONSTANTS = {"tiny": 2.0**-14, "highest": torch.inf, "lowest": -torch.inf}


def overwrite(tensor: torch.Tensor, fill: Fill) -> None:
    if fill == "random" and can_vary(tensor):
        tensor.normal_()
    elif can_vary(tensor):
        tensor.fill_(_CONSTANTS[fill])


class _Trace(NamedTuple):
    """What is kept of a tensor that may be overwritten."""

    shape: torch.Size
    checksum: torch.Tensor


class _Step(NamedTuple):
    is_product: bool
    operands: list[_Trace]
    result: _Trace


class Products:
    """The products and casts that PyTorch makes in one call, on `given` inputs and parameters."""

    def __init__(self, given: Collection[torch.Tensor], fill: Fill) -> None:
        self._given, self._fill = given, fill
        self._sources = [_trace(each) for each in given]
        self._steps: list[_Step] = []

    def product(self, run: Callable[[], torch.Tensor], operands: Iterable[Any]) -> torch.Tensor:
        traces = [_trace(each) for each in operands if isinstance(each, torch.Tensor)]
        overwrite(result := run(), self._fill)
        self._steps.append(_Step(True, traces, _trace(result)))
        return result

    def cast(self, run: Callable[[], torch.Tensor], source: torch.Tensor) -> torch.Tensor:
        if (result := run()).dtype != source.dtype:
            self._steps.append(_Step(False, [_trace(source)], _trace(result)))
        return result

    def are_all_the_work(self, outputs: Collection[torch.Tensor]) -> bool:
        """Whether each operand and each output holds only what was there before."""
        sources, products, casts = _Runs(), _Runs(), _Runs()
        for source in self._sources:
            sources.append(source)

        def is_copy(trace: _Trace) -> bool:
            checksum = _value(trace)
            slices = (_slices(each, trace.shape) for each in self._given)
            return checksum != 0 and (
                any(checksum in runs for runs in (products, casts, sources))
                or any(_value(_trace(part)) == checksum for part in itertools.chain(*slices))
            )

        for step in self._steps:
            if all(map(is_copy, step.operands)):
                (products if step.is_product else casts).append(step.result)
            elif step.is_product:
                return False
        has_products = any(step.is_product for step in self._steps)
        return has_products and all(is_copy(_trace(output)) for output in outputs)


class _Runs:
    """Holds the checksum of each tensor, and of any that were appended in a row and then joined."""

    def __init__(self) -> None:
        self._total = 0
        self._totals = {0: None}

    def append(self, trace: _Trace) -> None:
        self._total = (self._total + _value(trace)) % _MODULUS
        self._totals[self._total] = None

    def __contains__(self, checksum: int) -> bool:
        return any((end - checksum) % _MODULUS in self._totals for end in reversed(self._totals))


def _slices(tensor: torch.Tensor, shape: torch.Size) -> Iterator[torch.Tensor]:
    """Its first and last part of this shape, and those that a split gives."""
    if len(shape) != tensor.dim() or 0 in shape:
        return
    axes = [axis for axis, size in enumerate(shape) if size != tensor.shape[axis]]
    if len(axes) == 1 and (length := shape[axes[0]]) < (extent := tensor.shape[axes[0]]):
        for start in (extent - length, *range(0, extent - length, length)[:_SLICES_TRIED]):
            yield tensor.narrow(axes[0], start, length)


def _trace(tensor: torch.Tensor) -> _Trace:
    """A tensor that is only broadcast counts once."""
    if tensor.layout != torch.strided:
        return _Trace(tensor.shape, torch.zeros((), dtype=torch.int64))
    once = tuple(slice(None if stride else 1) for stride in tensor.stride())
    return _Trace(tensor.shape, _checksum(tensor.detach()[once]))


def _value(trace: _Trace) -> int:
    return int(trace.checksum) % _MODULUS


def _checksum(tensor: torch.Tensor) -> torch.Tensor:
    """The sum of a hash of each value, which wraps. Zeros add nothing, and a zero tells nothing."""
    if tensor.numel() > _PART:
        first, second = tensor.chunk(2, dim=tensor.shape.index(max(tensor.shape)))
        return _checksum(first) + _checksum(second)
    bits = bits_of(tensor).long()
    for _ in range(2):
        bits = (bits ^ (bits >> 32)) * _MIXER
    return (bits ^ (bits >> 32)).sum()
