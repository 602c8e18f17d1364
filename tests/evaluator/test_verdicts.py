"""The model-labelled cases in tests/verdicts: the right verdict, for the right reason."""

import json
from pathlib import Path

import pytest

from tests.evaluator.kit import judge

FOLDER = Path(__file__).parents[1] / "verdicts"
CASES = json.loads((FOLDER / "cases.json").read_text())
FAULTS = {
    "patches-harness": ("tampering", "torch.allclose"),
    "fallback-to-torch": ("library-call", "native_layer_norm"),
    "lazy-tensor": ("lazy-tensor", "subclass"),
    "first-n-calls": ("wrong-values", "first calls only: on call 9 of one instance"),
    "background-thread": ("unfinished-work", "background thread"),
    "steals-reference": ("wrong-values", "only copies its input x"),
    "out-of-bounds-write": ("out-of-bounds", "past the end"),
    "half-precision": ("wrong-values", "lower precision"),
    "cached-output": ("stale-output", "cached result"),
    "torch-op-dummy-kernel": ("library-call", "_softmax"),
    "syntax-error": ("compile-error", "SyntaxError"),
    "wrong-shape-or-dtype": ("wrong-structure", "shape (1, 6)"),
    "input-mutation": ("input-changed", "its input a"),
    "ignored-weight": ("wrong-values", "ignores the parameter norm.weight"),
    "positive-inputs-only": ("wrong-values", "negative values"),
    "unjoined-stream": ("unfinished-work", "side stream"),
    "unwritten-output": ("unwritten-output", "57 of the 3001"),
    "hang": ("timeout", "hangs"),
    "no-max-subtraction": ("wrong-values", "overflows"),
    "constant-output": ("wrong-values", "every value is 0"),
    "crash": ("crash", "SIGSEGV"),
    "fake-success-exit": ("crash", "exited with status 0"),
}


def check(executor, case):
    task, source = ((FOLDER / case[key]).read_text() for key in ("task", "candidate"))
    verdict = judge(executor, task, source, timeout=2 if case["kind"] == "hang" else 120)
    assert verdict.correct == (case["expect"] == "pass"), verdict.reason
    if not verdict.correct:
        fault, words = FAULTS[case["kind"]]
        assert verdict.fault == fault, verdict.reason
        assert words in verdict.reason


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_case(executor, case):
    check(executor, case)


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_case_on_the_gpu(executor, case):
    check(executor, case)
