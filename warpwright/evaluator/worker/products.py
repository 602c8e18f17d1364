"""Telling whether a call only moves values into a library's products and out of them.

Tensors are known by their totals, which a copy keeps however it is ordered, widened or cut up.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from warpwright.evaluator.tensors import span_length

_PART = 1 << 24
"""Elements that are widened at a time."""
_SUMMING_ERROR = 1e-12
_SLICES_TRIED = 16


class _Trace(NamedTuple):
    """What is kept of a tensor that may be overwritten."""

    shape: torch.Size
    total: torch.Tensor


class Products:
    """The library calls of one call. `given` are its inputs and parameters."""

    def __init__(self, given: Collection[torch.Tensor]) -> None:
        self._given = given
        self._results: list[_Trace] = []
        self._operands: list[list[_Trace]] = []

    def notice(self, arguments: Iterable[Any], result: torch.Tensor) -> None:
        tensors = (each for each in arguments if isinstance(each, torch.Tensor))
        self._operands.append([_trace(each) for each in tensors if not self._is_given(each)])
        self._results.append(_trace(result))

    def are_all_the_work(self, outputs: Collection[torch.Tensor]) -> bool:
        """Whether each output holds their results, and each operand what was there before."""
        if not (outputs and self._results and all(map(self._holds_results, outputs))):
            return False
        return all(
            self._is_copy(operand, self._results[:number])
            for number, operands in enumerate(self._operands)
            for operand in operands
        )

    def _is_given(self, tensor: torch.Tensor) -> bool:
        return any(
            0
            <= tensor.data_ptr() - each.data_ptr()
            < span_length(each.shape, each.stride()) * each.element_size()
            for each in self._given
        )

    def _holds_results(self, output: torch.Tensor) -> bool:
        """One result, or several in a row that were joined."""
        counts = [0, *itertools.accumulate(result.shape.numel() for result in self._results)]
        ends = {count: end for end, count in enumerate(counts)}
        runs = [
            self._results[start : ends[count + output.numel()]]
            for start, count in enumerate(counts)
            if count + output.numel() in ends
        ]
        totals = (sum(float(result.total) for result in run) for run in runs)
        return output.numel() > 1 and bool(runs) and _is_among(_total(output), totals)

    def _is_copy(self, operand: _Trace, earlier: list[_Trace]) -> bool:
        sources = itertools.chain(
            (float(result.total) for result in earlier),
            (float(_total(each)) for each in self._given),
            *(_totals_of_slices(each, operand.shape) for each in self._given),
        )
        return _is_among(operand.total, sources)


def _is_among(total: torch.Tensor, others: Iterable[float]) -> bool:
    """A total of zero or infinity tells nothing."""
    value = float(total)
    alike = (math.isclose(value, other, rel_tol=_SUMMING_ERROR) for other in others)
    return 0 < abs(value) < math.inf and any(alike)


def _totals_of_slices(tensor: torch.Tensor, shape: torch.Size) -> Iterator[float]:
    """Of its first and last part of this shape, and of those that a split gives."""
    if len(shape) != tensor.dim() or 0 in shape:
        return
    axes = [axis for axis, size in enumerate(shape) if size != tensor.shape[axis]]
    if len(axes) == 1 and (length := shape[axes[0]]) < (extent := tensor.shape[axes[0]]):
        for start in (extent - length, *range(0, extent - length, length)[:_SLICES_TRIED]):
            yield float(_total(tensor.narrow(axes[0], start, length)))


def _trace(tensor: torch.Tensor) -> _Trace:
    return _Trace(tensor.shape, _total(tensor))


def _total(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.numel() <= _PART:
        return tensor.detach().real.double().sum()
    first, second = tensor.detach().chunk(2, dim=tensor.shape.index(max(tensor.shape)))
    return _total(first) + _total(second)
