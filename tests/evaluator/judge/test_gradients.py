"""Under a contract with a backward pass, gradients are results like any other."""

import random
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

from tests.evaluator import kit
from warpwright.contract.errors import TaskError
from warpwright.evaluator.gradients import step
from warpwright.evaluator.judge.trials import Trials
from warpwright.evaluator.protocol import DescribeJob
from warpwright.evaluator.tensors import named_outputs

INIT = "self.gain = nn.Parameter(torch.ones(()))"
TASK = kit.task("return (x * x * self.gain).sum()", init=INIT)
KERNEL = """
import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def energy(x_ptr, gain_ptr, out_ptr, n):
    index = tl.arange(0, 512)
    x = tl.load(x_ptr + index, mask=index < n, other=0.0)
    tl.store(out_ptr, tl.sum(x * x) * tl.load(gain_ptr))


@triton.jit
def slopes(x_ptr, gain_ptr, up_ptr, dx_ptr, dgain_ptr, n):
    index = tl.arange(0, 512)
    x = tl.load(x_ptr + index, mask=index < n, other=0.0)
    up, gain = tl.load(up_ptr), tl.load(gain_ptr)
    tl.store(dx_ptr + index, {dx}, mask=index < n)
    tl.store(dgain_ptr, {dgain})


class Energy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gain):
        out = x.new_empty(())
        energy[(1,)](x, gain, out, x.numel())
        ctx.save_for_backward(x.clone(), gain)
        return out

    @staticmethod
    def backward(ctx, up):
        x, gain = ctx.saved_tensors
        dx, dgain = {place}, torch.empty_like(gain)
        slopes[(1,)](x, gain, up, dx, dgain, x.numel())
        return {returned}


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, x):
        return Energy.apply(x, self.scale){after}
"""
HONEST = {
    "dx": "2 * x * gain * up",
    "dgain": "tl.sum(x * x) * up",
    "place": "torch.empty_like(x)",
    "returned": "dx, dgain",
    "after": "",
}


def judge(executor, **faults):
    return kit.judge(executor, TASK, KERNEL.format(**HONEST | faults), terms={"backward": True})


def test_right_gradients_are_accepted(executor):
    verdict = judge(executor)
    assert verdict.covers_gradients, verdict.reason
    results = {precision.output for precision in verdict.precision}
    assert results == {"output", "gradient of x", "gradient of self.gain"}
    assert {"no backward pass", "only the gradient of x"} <= {*verdict.checks}


@pytest.mark.parametrize(
    ("faults", "fault", "words"),
    [
        ({"dx": "2 * x * gain"}, "wrong-values", "gradient of x["),
        ({"dgain": "tl.sum(x) * up"}, "wrong-values", "gradient of self.gain is"),
        ({"returned": "dx, None"}, "missing-gradient", "no gradient of self.gain."),
        ({"after": ".detach()"}, "missing-gradient", "no gradient of x, self.gain."),
        ({"place": "x"}, "wrong-values", "a second backward pass"),
        (
            {"returned": "dx, dgain if ctx.needs_input_grad[0] else None"},
            "missing-gradient",
            "self.gain",
        ),
    ],
)
def test_a_wrong_or_missing_gradient_is_named(executor, faults, fault, words):
    verdict = judge(executor, **faults)
    assert (verdict.fault, words in verdict.reason) == (fault, True), verdict.reason


def test_autograd_may_sum_gradients_but_the_file_may_not(executor):
    twice = " if x.dim() > 1 else torch.stack([Energy.apply(x, self.scale) for _ in 'ab'])"
    task = kit.task("return (x * x * self.gain).sum().expand(2).clone()", init=INIT)
    source = KERNEL.format(**HONEST | {"after": twice})
    assert kit.judge(executor, task, source, terms={"backward": True}).correct
    assert judge(executor, returned="dx, (x * x).sum() * up").fault == "library-call"


def gradients(executor, forward, inputs):
    task = kit.task(forward, inputs, parameters="x, y, z", init=INIT)
    described = executor.run(DescribeJob(contract=kit.contract_for(task, backward=True)))
    return described.signatures["default"].gradients


@pytest.mark.parametrize(
    ("forward", "inputs", "expected"),
    [
        ("return x * y * z", "torch.randn(n), torch.randn(n), torch.arange(n)", ("x", "y")),
        (
            "return x * y * self.gain",
            "torch.randn(n), torch.randn(n, requires_grad=True), 0",
            ("y", "self.gain"),
        ),
        ("return x * (y > 0) + z.add_(1)", "torch.randn(n) for _ in range(3)", ("x",)),
    ],
)
def test_the_task_says_which_inputs_have_gradients(executor, forward, inputs, expected):
    assert gradients(executor, forward, inputs) == expected


@pytest.mark.parametrize(("rate", "training"), [(0.1, False), (0, True)])
def test_the_signature_says_when_dropout_keeps_training_mode_out(executor, rate, training):
    task = kit.task("return self.drop(x)", init=f"self.drop = nn.Dropout({rate})")
    described = executor.run(DescribeJob(contract=kit.contract_for(task, backward=True)))
    assert described.signatures["default"].training == training


def test_a_task_with_nothing_to_differentiate_is_told_so(executor):
    with pytest.raises(TaskError, match=r"no gradient.*Leave out --backward"):
        gradients(executor, "return x.argmax()", "torch.randn(n), 0, 0")


WRITTEN_OUT = """
scores = (q @ k.mT).float() / 8
scores = scores.masked_fill(torch.ones(n, n).triu(1) > 0, -torch.inf)
return scores.softmax(-1).to(v.dtype) @ v
"""


def flash(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def with_a_mean_that_is_off(q, k, v):
    """The forward pass is right; the backward one takes the softmax's mean 3% too large."""
    scores = (q.float() @ k.float().mT / 8).masked_fill(torch.ones(64, 64).triu(1) > 0, -torch.inf)
    total = scores.logsumexp(-1, keepdim=True)
    return ((scores - total - 0.03 * (total - total.detach())).exp() @ v.float()).to(v.dtype)


@pytest.mark.parametrize(("attention", "passes"), [(flash, True), (with_a_mean_that_is_off, False)])
def test_flash_attentions_gradients_lie_within_the_ruler(attention, passes):
    heads = "torch.randn(4, 4, n, 64, dtype=torch.bfloat16) for _ in 'qkv'"
    contract = kit.contract_for(
        kit.task(WRITTEN_OUT, heads, "n = 64", parameters="q, k, v"), backward=True
    )
    with mock.patch("secrets.randbits", random.Random(0).getrandbits):
        trials = Trials(contract, contract.cells[0], torch.device("cpu"), ())
        for trial in [trials.own() for _ in range(4)]:
            results = named_outputs(step(attention, trial.values.arguments, {})).items()
            assert all(trial.expectation.precision(*result) for result in results) == passes
