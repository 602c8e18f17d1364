from types import SimpleNamespace

import pytest

from warpwright.contract.shapes import Cell
from warpwright.evaluator.judge import instruments
from warpwright.evaluator.refusal import Refusal
from warpwright.evaluator.worker.standalone import Instrumented

CLEAN = Instrumented(status=0, output="ERROR SUMMARY: 0 errors")
FOUND = Instrumented(status=1, output="=== Invalid __global__ read\n===   at kernel+0x70")
FAILED = Instrumented(status=1, output="AssertionError")


def concluded(monkeypatch, shrunken, whole, ranges=()):
    results = iter([shrunken, whole])
    monkeypatch.setattr(instruments, "find_tool", lambda name: name)
    monkeypatch.setattr(instruments.Sanitizer, "_start", lambda self, cell: cell)
    monkeypatch.setattr(instruments.Sanitizer, "_finish", lambda self, run: next(results))
    session = SimpleNamespace(
        contract=SimpleNamespace(ranges=ranges),
        elements=lambda cell: 1 << 40,
        small_cell=lambda cell: cell,
    )
    return instruments.Sanitizer(session, SimpleNamespace(has_fallbacks=False), [Cell()]).conclude()


@pytest.mark.parametrize("shrunken", [FAILED, FOUND])
def test_a_kernel_for_fixed_sizes_need_not_run_shrunken(monkeypatch, shrunken):
    assert concluded(monkeypatch, shrunken, CLEAN) is None


@pytest.mark.parametrize("results", [(FOUND, FAILED), (FOUND, CLEAN, ["a range"]), (FAILED, FOUND)])
def test_a_finding_stands_unless_the_real_sizes_excuse_it(monkeypatch, results):
    with pytest.raises(Refusal, match="Invalid"):
        concluded(monkeypatch, *results)
