"""Compiling with `torch.compile` while others use the GPU."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

from warpwright.evaluator.processes.lock import Hold

_SHORT_MS = 1.0
_FOR_LONG_KERNELS = {"estimation_iters": 2, "max_benchmark_duration": 6}
"""Their times hardly vary, and a poor choice may take a tenth of a second a call."""


class _Compiled(BaseException):
    """No `Exception`, so that the code being compiled cannot swallow it."""


@contextlib.contextmanager
def compiling_only() -> Iterator[None]:
    """End a call where its first compiled graph would run. That graph stays compiled."""
    from torch._inductor.output_code import CompiledFxGraph

    stop = mock.patch.object(CompiledFxGraph, "__call__", side_effect=_Compiled)
    with stop, contextlib.suppress(_Compiled):
        yield


def sparing_borrowed_cache() -> contextlib.AbstractContextManager[object]:
    """A copy of a cached graph still notes its tuning in the original's folder, which is read-only
    for a kernel file. The note only saves time, so it is dropped."""
    from torch._inductor import codecache

    write = codecache.write_atomic

    def unless_forbidden(*arguments: Any, **keywords: Any) -> None:
        with contextlib.suppress(PermissionError):
            write(*arguments, **keywords)

    return mock.patch.object(codecache, "write_atomic", unless_forbidden)


def benchmarking_alone(
    hold: Hold, share: Hold | None = None
) -> contextlib.AbstractContextManager[object]:
    """Inductor chooses between kernels by timing them, so it has the GPU alone for that.

    With `share`, short kernels need not wait for it. Processes get a GPU in slices of about 2 ms,
    and Inductor takes the least of dozens of timings, most of which lie inside one slice.
    """
    from torch._inductor.runtime.benchmarking import InductorBenchmarker, benchmarker

    measure = benchmarker.benchmark_gpu
    takes_least, last_ms = type(benchmarker) is InductorBenchmarker, 0.0

    def in_turn(*arguments: Any, **keywords: Any) -> float:
        nonlocal last_ms
        wants_least = takes_least and keywords.get("return_mode", "min") == "min"
        if share and wants_least:
            if last_ms <= _SHORT_MS:
                with share("Inductor's benchmark"):
                    last_ms = measure(*arguments, **keywords)
            if last_ms <= _SHORT_MS:
                return last_ms
            keywords = _FOR_LONG_KERNELS | keywords
        with hold("Inductor's benchmark"):
            milliseconds = measure(*arguments, **keywords)
        last_ms = milliseconds if wants_least else last_ms
        return milliseconds

    return mock.patch.object(benchmarker, "benchmark_gpu", in_turn)
