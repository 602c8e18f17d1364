import contextlib
from pathlib import Path
from unittest import mock

from torch._inductor import codecache
from torch._inductor.runtime import benchmarking

from warpwright.evaluator.measure.inductor import benchmarking_alone, sparing_borrowed_cache


def test_only_a_short_kernel_is_benchmarked_beside_others(monkeypatch):
    turns = []

    def turn(kind):
        return lambda _: turns.append(kind) or contextlib.nullcontext()

    benchmarker = benchmarking.InductorBenchmarker()  # torch 2.11 chooses it only beside a GPU
    monkeypatch.setattr(benchmarking, "benchmarker", benchmarker)
    monkeypatch.setattr(benchmarker, "benchmark_gpu", lambda milliseconds, **_: milliseconds)
    with benchmarking_alone(turn("alone"), turn("shared")):
        for milliseconds, keywords, expected in (
            (0.1, {}, ["shared"]),
            (0.1, {"return_mode": "all"}, ["alone"]),
            (4.0, {}, ["shared", "alone"]),
            (5.0, {}, ["alone"]),
            (0.2, {}, ["alone"]),
            (0.2, {}, ["shared"]),
        ):
            turns.clear()
            assert benchmarker.benchmark_gpu(milliseconds, **keywords) == milliseconds
            assert turns == expected


def test_a_note_for_a_read_only_cache_is_dropped(tmp_path):
    kept, forbidden = (tmp_path / f"{name}.best_config" for name in ("own", "borrowed"))
    with sparing_borrowed_cache():
        codecache.write_atomic(str(kept), "{}")
        with mock.patch.object(Path, "open", side_effect=PermissionError):
            codecache.write_atomic(str(forbidden), "{}")
    assert (kept.exists(), forbidden.exists()) == (True, False)
