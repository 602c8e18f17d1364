import os
import subprocess
import sys

import pytest
import torch

import warpwright
from warpwright.arguments import run_request

SCRIPT = """
import warnings

import torch
import warpwright

device = "cuda" if torch.cuda.is_available() else "cpu"
norm = torch.nn.RMSNorm(96, eps=1e-6, device=device)
torch.nn.init.normal_(norm.weight)
example = (torch.randn(33, 96, device=device),)
result = warpwright.optimize(norm, example, ranges={"x": {0: (1, 64)}}, libraries="none")
assert "@triton.jit" in (result.folder / "kernel.py").read_text(), result.summary
again = warpwright.optimize(norm, example, ranges={"x": {0: (1, 64)}}, model="none", run=result.run)
for option in ({"target": "gfx942"}, {"tolerance": 1e-7}, {"libraries": "matmul"}):
    try:
        warpwright.optimize(norm, example, ranges={"x": {0: (1, 64)}}, run=result.run, **option)
    except warpwright.WarpwrightError as error:
        assert f"another `{next(iter(option))}`" in str(error), error
    else:
        raise AssertionError(f"{option} was ignored")

warnings.filterwarnings("error", "Warpwright runs the original")
with torch.no_grad():
    result.module.load_state_dict({"weight": torch.randn(96)})
    for rows, module in ((1, result.module), (64, again.module)):
        x = torch.randn(rows, 96, device=device)
        torch.testing.assert_close(module(x), norm(x))
"""


def test_a_module_gets_a_kernel_that_drops_in(tmp_path):
    interpreter = {} if torch.cuda.is_available() else {"TRITON_INTERPRET": "1"}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=os.environ | interpreter, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("subject", "inputs", "options", "words"),
    [
        (torch.nn.ReLU, (torch.randn(4),), {}, "instance"),
        (torch.nn.ReLU(), (torch.randn(4), 1), {}, "do not fit"),
        (lambda n: torch.ones(n), (4,), {}, "no tensor"),
        (torch.relu, torch.randn(4), {"max_trails": 3}, "max_trials"),
        (torch.relu, torch.randn(4), {"objective": "speed"}, "latency"),
        (torch.add, torch.randn(4), {"request": torch.randn(4)}, "as one tuple"),
        (torch.relu, torch.randn(4), {"request": "a" * 30_000}, "`request` cannot be"),
        (lambda x: x + 1, torch.randn(4), {"ranges": {"x": (1, 4)}}, "Write it as in"),
        (torch.relu, torch.randn(4).to_sparse(), {}, "dense tensors"),
        (torch.relu, torch.randn(4), {"out": True}, "folder"),
        (torch.relu, torch.randn(4), {"run": 3}, "earlier result"),
        (torch.relu, torch.randn(4), {"tolerance": "loose"}, "Write a number"),
    ],
)
def test_a_call_that_cannot_work_says_why(subject, inputs, options, words):
    with pytest.raises(warpwright.WarpwrightError, match=words):
        warpwright.optimize(subject, inputs, **options)


@pytest.mark.parametrize("tolerance", [0.01, "rtol=0.01", {"rtol": 0.01}])
def test_a_tolerance_is_written_as_its_flag_is_or_as_fields(tolerance):
    assert run_request("f", "", {"tolerance": tolerance}).tolerance.rtol == 0.01
