"""What this card can do at best, measured with the library's own copy and matrix product."""

import statistics
from collections.abc import Callable

import torch

from warpwright.contract.readings import Ceilings
from warpwright.evaluator.jobs import Context
from warpwright.evaluator.memory import open_device, share_of_gpu
from warpwright.evaluator.outcome import CeilingsJob

_COPY_BYTES, _ALL_BYTES = 1 << 30, 3 << 30
_MATMULS = {
    "bfloat16": (torch.bfloat16, 8192),
    "float16": (torch.float16, 8192),
    "tf32": (torch.float32, 4096),
    "float32": (torch.float32, 4096),
    "float64": (torch.float64, 2048),
}
_ROUNDS, _REPEATS = 4, 7


def report_ceilings(_: CeilingsJob, context: Context) -> Ceilings:
    open_device("cuda")
    context.host.reserve(share_of_gpu(_ALL_BYTES))
    with context.host.gpu("load libraries", shared=True):
        _load_libraries()
    with context.host.gpu("measure ceilings"):
        return measure_ceilings()


def measure_ceilings() -> Ceilings:
    """The best of several rounds. A card can slow down for tens of milliseconds, and a ceiling
    that is too low would end searches at a floor that is none."""
    copies, products = [], []
    for _ in range(_ROUNDS):
        copies.append(_copy_rate())
        products.append({name: _matmul_rate(name) for name in _MATMULS})
    return Ceilings(
        bytes_per_second=max(copies),
        matmul_flops_per_second={name: max(each[name] for each in products) for name in _MATMULS},
        measured=True,
    )


def _load_libraries() -> None:
    """Most of a first measurement's time, and no part of it that needs the GPU alone."""
    for dtype, _ in _MATMULS.values():
        square = torch.randn(256, 256, dtype=dtype, device="cuda")
        square @ square.T
    torch.cuda.synchronize()


def _copy_rate() -> float:
    source = torch.rand(_COPY_BYTES // 4, device="cuda")
    copy = torch.empty_like(source)
    return 2 * _COPY_BYTES / _seconds(lambda: copy.copy_(source))


def _matmul_rate(name: str) -> float:
    dtype, side = _MATMULS[name]
    left, right = (torch.randn(side, side, dtype=dtype, device="cuda") for _ in range(2))
    allowed = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = name == "tf32"
    try:
        return 2 * side**3 / _seconds(lambda: left @ right.T)
    finally:
        torch.backends.cuda.matmul.allow_tf32 = allowed


def _seconds(work: Callable[[], object]) -> float:
    work()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(_REPEATS + 1)]
    work()  # keeps the GPU busy while the first timed call is queued
    marks[0].record()
    for mark in marks[1:]:
        work()
        mark.record()
    torch.cuda.synchronize()
    spans = (marks[index].elapsed_time(marks[index + 1]) for index in range(_REPEATS))
    return float(statistics.median(spans)) / 1000
