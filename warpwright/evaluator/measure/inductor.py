"""Compiling with `torch.compile` while others use the GPU."""

import contextlib
from typing import Any
from unittest import mock

from warpwright.evaluator.processes.lock import Hold


def benchmarking_alone(hold: Hold) -> contextlib.AbstractContextManager[object]:
    """Inductor chooses between kernels by timing them, so it has the GPU alone for that."""
    from torch._inductor.runtime.benchmarking import benchmarker

    measure = benchmarker.benchmark_gpu

    def alone(*arguments: Any, **keywords: Any) -> float:
        with hold("Inductor's benchmark"):
            return measure(*arguments, **keywords)

    return mock.patch.object(benchmarker, "benchmark_gpu", alone)
