"""Timing calls as a program pays for them."""

import math
import time
from collections.abc import Callable, Sequence

import torch

from warpwright.evaluator.measure.gate import Costs

Clock = Callable[[Sequence[Callable[[], object]]], list[Costs]]
"""The microseconds of each call, from samples taken in turn."""

_WINDOWS = 6
_SAMPLES = 3
_SAMPLE_US = 3000.0
"""A short call is repeated for this long, so that the wait at the end counts for little."""
_RESOLUTION = 0.003
_CYCLES_PER_US = 3000
"""More than any GPU has, so that a wait lasts at least as long as it is meant to."""


def on_gpu(calls: Sequence[Callable[[], object]]) -> list[Costs]:
    """By the wall clock, until the GPU has finished."""
    for call in calls:
        _mean_us(call, repeats=2)
    repeats = [math.ceil(_SAMPLE_US / _mean_us(call, repeats=1)) for call in calls]
    windows: list[list[list[float]]] = [[] for _ in calls]
    order = list(range(len(calls)))
    for _ in range(_WINDOWS):
        for side in order:
            windows[side].append([_mean_us(calls[side], repeats[side]) for _ in range(_SAMPLES)])
        order.reverse()
    return [Costs(taken, _RESOLUTION) for taken in windows]


def busy_us(call: Callable[[], object]) -> float:
    """The GPU's own time: it is kept waiting until the host has queued the call's work.

    The least of several, since whatever else uses the card can only add to it.
    """
    call()
    head_start = round(_mean_us(call, repeats=1) * _CYCLES_PER_US)
    spans = []
    for _ in range(_WINDOWS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(head_start)
        start.record()
        call()
        end.record()
        end.synchronize()
        spans.append(1000 * start.elapsed_time(end))
    return float(min(spans))


def _mean_us(call: Callable[[], object], repeats: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6 / repeats
