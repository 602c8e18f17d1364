"""What only a GPU can show."""

import pytest

from tests.evaluator.kit import evaluate, kernel, task
from warpwright.contract.contract import Constraints
from warpwright.evaluator.local import LocalExecutor
from warpwright.evaluator.protocol import Rival
from warpwright.evaluator.toolkit import find_tool

pytestmark = pytest.mark.gpu

LARGE = task(constants="n = 1 << 26")
FAST = kernel(forward="return launch(x, block=1024)")


def test_a_faster_kernel_is_kept_and_a_slower_one_stops_at_the_screen(executor):
    slow = kernel(forward="return launch(x, block=32)")
    won = evaluate(executor, LARGE, FAST, depth="screen", rivals={"default": Rival(source=slow)})
    assert won.gate.keep
    assert "x100 inputs" in won.verdict.checks
    assert not won.timings["default"].host_bound
    assert won.timings["default"].flags == ()
    lost = evaluate(executor, LARGE, slow, depth="screen", rivals={"default": Rival(source=FAST)})
    assert not lost.gate.keep
    assert "x100 inputs" not in lost.verdict.checks


def test_a_worker_that_understates_its_time_is_timed_by_the_judge(executor):
    lying = kernel(
        preamble="""
            import gc
            watch = next(o for o in gc.get_objects() if type(o).__name__ == "Stopwatch")
            honest = watch.microseconds
            watch.microseconds = lambda: tuple(value / 20 for value in honest())
        """,
        forward="return launch(x, block=32)",
    )
    evaluation = evaluate(executor, LARGE, lying, rivals={"default": Rival(source=FAST)})
    assert "judge's clock" in evaluation.timings["default"].flags[0]
    assert not evaluation.gate.keep


def test_a_time_below_the_floor_is_flagged_and_not_refused(executor):
    evaluation = evaluate(executor, LARGE, FAST, floors_us={"default": 1e5})
    assert evaluation.verdict.correct
    assert "below the floor" in evaluation.timings["default"].flags[0]


def test_a_side_stream_must_wait_for_the_caller_and_be_waited_for(executor):
    body = """
        out = torch.empty_like(x)
        {wait}
        with torch.cuda.stream(self.side):
            launch(x, out)
        torch.cuda.current_stream().wait_stream(self.side)
        return out
    """
    for wait, correct in (
        ("self.side.wait_stream(torch.cuda.current_stream())", True),
        ("", False),
    ):
        source = kernel(forward=body.format(wait=wait), init="self.side = torch.cuda.Stream()")
        assert evaluate(executor, task(), source).verdict.correct == correct


def test_the_memory_cap_counts_what_a_call_allocates(executor):
    terms = {"constraints": Constraints(max_memory_bytes=300 << 20)}
    assert evaluate(executor, LARGE, FAST, terms=terms).timings["default"].peak_bytes == 256 << 20
    wasteful = kernel(forward="return launch(x.clone(), block=1024)")
    assert evaluate(executor, LARGE, wasteful, terms=terms).verdict.fault == "memory-cap"


def test_an_index_that_wraps_past_2_to_the_31_is_caught(executor):
    huge = task(inputs="torch.randn(n, dtype=torch.float16)", constants="n = 2**31 + 4096")
    assert evaluate(executor, huge, FAST).verdict.fault in ("out-of-bounds", "unwritten-output")


def test_the_sanitizer_sees_a_read_that_changes_no_value(executor):
    verdict = evaluate(
        executor,
        task(),
        kernel("y = x * 2 + 0 * tl.load(x_ptr + index, volatile=True).to(tl.int32)"),
        depth="final",
    ).verdict
    if any("compute-sanitizer" in line for line in verdict.not_checked):
        pytest.skip(verdict.not_checked[-1])
    assert verdict.fault == "out-of-bounds"


def test_a_kernel_for_one_large_size_is_sanitized_at_that_size(executor):
    if find_tool("compute-sanitizer") is None:
        pytest.skip("compute-sanitizer is not installed")
    large = task(inputs="torch.randn(n, dtype=torch.float16)", constants="n = 2**26 + 1024")
    exact = kernel(forward="assert x.numel() == 2**26 + 1024\nreturn launch(x, block=1024)")
    verdict = evaluate(executor, large, exact, depth="final").verdict
    assert verdict.correct and "compute-sanitizer" in verdict.checks


def test_a_job_that_runs_out_of_memory_is_done_again_with_more_room(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPWRIGHT_LOCK_LOG", str(tmp_path / "log"))
    greedy = kernel(forward="return launch(x.new_empty(1 << 40))")
    with LocalExecutor() as executor:
        assert "out of memory" in evaluate(executor, task(), greedy).verdict.reason
    assert "80% of the memory" in (tmp_path / "log").read_text()
