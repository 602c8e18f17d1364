"""Times generated kernels beside the one-shot kernels and what an expert would call instead.

All are timed in turn in one process on each task's first shape: device time, with a cold L2.
"""

import multiprocessing
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import torch
import torch.nn.functional as F
from batch_figures import print_table, ratio
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from warpwright.contract.contract import Reference
from warpwright.contract.shapes import Cell
from warpwright.evaluator.source import run_module
from warpwright.evaluator.task import Task

HERE = Path(__file__).parent
SAMPLES = 30
Call = Callable[[], Any]


def cudnn(model: Any, q: Any, k: Any, v: Any) -> Call:
    def call() -> Any:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            grouped = q.shape[1] != k.shape[1]
            return F.scaled_dot_product_attention(
                q, k, v, is_causal=q.shape[2] > 1, enable_gqa=grouped
            )

    return call


def flex(model: Any, q: Any, k: Any, v: Any) -> Call:
    window, length = model.window, q.shape[2]
    mask = create_block_mask(
        lambda b, h, i, j: (i >= j) & (i - j < window), None, None, length, length
    )
    compiled = torch.compile(flex_attention, mode="max-autotune-no-cudagraphs")

    def capped(score: Any, batch: Any, head: Any, query: Any, key: Any) -> Any:
        return 50.0 * torch.tanh(score / 50.0)

    return lambda: compiled(q, k, v, capped, mask)


def packed_int4(model: Any, x: Any, packed: Any, scale: Any) -> Call:
    """The weights are repacked beforehand, which is not timed."""
    weight = torch._convert_weight_to_int4pack((packed << 4) | (packed >> 4), 8)
    scales = torch.stack((scale.T, torch.zeros_like(scale.T)), -1).contiguous()
    return lambda: torch._weight_int4pack_mm(x, weight, 128, scales)


EXPERTS = {
    "window_softcap_attention": flex,
    "causal_attention": cudnn,
    "gqa_decode": cudnn,
    "int4_linear": packed_int4,
}


def contenders(name: str, source: str, experts: bool = True) -> dict[str, Call]:
    """Each has been called once, and agrees with our kernel."""
    task = Task(Reference(source=(HERE / "suite" / f"{name}.py").read_text()), Cell(), "cuda")
    reference, inputs = task.model(), task.inputs()
    calls = {}
    for who, text in (
        ("ours", source),
        ("one-shot", (HERE / "oneshot" / f"{name}.py").read_text()),
    ):
        with task.device:
            model = run_module(text, f"{name}_{who[:3]}.py").ModelNew(*task.init_inputs())
        model.load_state_dict(reference.state_dict())
        calls[who] = lambda model=model: model(*inputs)
    if experts and name in EXPERTS:
        calls["expert"] = EXPERTS[name](reference, *inputs)
    firsts = {who: _first(call()).float() for who, call in calls.items()}
    for who, result in firsts.items():
        error = (result - firsts["ours"]).norm() / result.norm()
        assert error < 0.02, f"{name}: {who} differs from our kernel by {error:.3g}"
    return calls


def device_times(calls: Mapping[str, Call], head_start: int = 1_000_000) -> dict[str, float]:
    """Medians in microseconds. The card is kept busy while a call is queued, to hide the host."""
    flush = torch.empty(2**28, dtype=torch.uint8, device="cuda")
    samples: dict[str, list[float]] = {who: [] for who in calls}
    for _ in range(SAMPLES):
        for who, call in calls.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            torch.cuda._sleep(head_start)
            flush.zero_()
            start.record()
            call()
            end.record()
            end.synchronize()
            samples[who].append(1e3 * start.elapsed_time(end))
    return {who: median(times) for who, times in samples.items()}


def _first(result: Any) -> Any:
    return result[0] if isinstance(result, tuple) else result


@torch.no_grad()
def _compile(name: str, source: str) -> None:
    contenders(name, source, experts=False)


@torch.no_grad()
def compare(kernels: Mapping[str, str]) -> None:
    # Fill Triton's cache side by side. The peers tune themselves again below, on a quiet card.
    with multiprocessing.get_context("fork").Pool(10, maxtasksperchild=1) as pool:
        pool.starmap(_compile, kernels.items(), 1)
    rows = []
    for name, source in sorted(kernels.items(), key=lambda kernel: EXPERTS.get(kernel[0]) is flex):
        calls = contenders(name, source)
        times = device_times(calls)
        ours, one_shot, expert = (times.get(who) for who in ("ours", "one-shot", "expert"))
        rows.append([name, ours, one_shot, ratio(one_shot, ours), expert, ratio(expert, ours)])
        print(name, times, file=sys.stderr, flush=True)
    print_table(["task", "ours", "one-shot", "one-shot / ours", "expert", "expert / ours"], rows)
    lead = geometric_mean(row[3] for row in rows)
    print(f"{torch.cuda.get_device_name()}: geomean over the one-shot kernels {lead:.3f}")
