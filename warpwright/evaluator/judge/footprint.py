"""Estimates of the GPU memory that a job needs, by which jobs are let onto one card together.

They are meant to be close rather than safe: a job that runs out is done again with more room.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch

from warpwright.contract.readings import Description, TensorSpec
from warpwright.contract.shapes import Cell
from warpwright.evaluator.judge.bench import frames_for
from warpwright.evaluator.precision.oracle import SLICE_BYTES, WHOLE_BYTES

PROCESS_BYTES = 800 << 20
"""A context, and the buffer with which a worker flushes L2."""
_SINGLE, _DOUBLE = 4, 8
_LIVE_INTERMEDIATES = 2
_WITH_GRADIENTS = 2.5


@dataclass(frozen=True)
class _Size:
    elements: int
    bytes: int

    @classmethod
    def of(cls, specs: Iterable[TensorSpec]) -> Self:
        counts = [(abs(math.prod(s.shape)), getattr(torch, s.dtype).itemsize) for s in specs]
        return cls(sum(count for count, _ in counts), sum(count * size for count, size in counts))


class Footprint:
    """At one cell, in bytes."""

    def __init__(self, description: Description, cell: Cell) -> None:
        signature = description.signatures[cell.label]
        changed = [spec for spec in signature.inputs if spec.name in signature.mutated]
        self._inputs, self._state = _Size.of(signature.inputs), _Size.of(signature.parameters)
        self._results = _Size.of((*signature.outputs, *changed))
        self._between = _LIVE_INTERMEDIATES * description.largest_results.get(cell.label, 0)
        extents = {spec.shape[0] if spec.shape else 1 for spec in signature.outputs}
        self._slices = max(*extents, 1) if len(extents) == 1 and not signature.mutated else 1
        self._factor = _WITH_GRADIENTS if signature.gradients else 1.0

    @property
    def compiling(self) -> float:
        """One incumbent, which fuses what eager PyTorch would hold."""
        tensors = self._inputs.bytes + self._state.bytes + 1.5 * self._results.bytes
        return PROCESS_BYTES + self._factor * tensors

    def judging(self, workers: int, idle_workers: int = 0) -> float:
        inputs, state, results = self._inputs, self._state, self._results
        frames = frames_for(inputs.bytes + results.bytes)
        wide = _DOUBLE * (inputs.elements + state.elements + self._between)
        if wide > WHOLE_BYTES:
            wide = _DOUBLE * state.elements + max(SLICE_BYTES, wide // self._slices)
        kept = inputs.bytes + 2 * state.bytes + results.bytes + _SINGLE * results.elements
        judge = kept + max(wide, _SINGLE * self._between, inputs.bytes)
        shared = state.bytes + frames * (inputs.bytes + results.bytes)
        worker = state.bytes + max(frames * results.bytes, _SINGLE * self._between // 2)
        processes = 1 + workers + idle_workers
        return self._factor * (judge + shared + workers * worker) + processes * PROCESS_BYTES
