import contextlib

from torch._inductor.runtime.benchmarking import benchmarker

from warpwright.evaluator.measure.inductor import benchmarking_alone


def test_only_a_short_kernel_is_benchmarked_beside_others(monkeypatch):
    turns = []

    def turn(kind):
        return lambda _: turns.append(kind) or contextlib.nullcontext()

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
