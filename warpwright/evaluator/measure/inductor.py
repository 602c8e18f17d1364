"""Compiling with `torch.compile` while others use the GPU."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

from warpwright.evaluator.processes.lock import Hold


class _Compiled(BaseException):
    """No `Exception`, so that the code being compiled cannot swallow it."""


@contextlib.contextmanager
def compiling_only() -> Iterator[None]:
    """End a call where its first compiled graph would run. That graph stays compiled."""
    from torch._inductor.output_code import CompiledFxGraph

    stop = mock.patch.object(CompiledFxGraph, "__call__", side_effect=_Compiled)
    with stop, contextlib.suppress(_Compiled):
        yield


def benchmarking_alone(hold: Hold) -> contextlib.AbstractContextManager[object]:
    """Inductor chooses between kernels by timing them, so it has the GPU alone for that."""
    from torch._inductor.runtime.benchmarking import benchmarker

    measure = benchmarker.benchmark_gpu

    def alone(*arguments: Any, **keywords: Any) -> float:
        with hold("Inductor's benchmark"):
            return measure(*arguments, **keywords)

    return mock.patch.object(benchmarker, "benchmark_gpu", alone)
