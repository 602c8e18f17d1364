"""The ruler on PyTorch stand-ins for kernels: other roundings pass, other functions do not."""

import pytest
import torch
import torch.nn.functional as F

from tests.evaluator.kit import task
from warpwright.contract.contract import Reference, Tolerance
from warpwright.contract.shapes import Cell
from warpwright.evaluator.precision.oracle import Oracle, Values
from warpwright.evaluator.task import Task
from warpwright.evaluator.tensors import named_outputs

LOG2E = 1.4426950408889634
BF16 = "dtype=torch.bfloat16"
FP8 = torch.float8_e4m3fn
QUANTISE = "(x.float() / (x.float().abs().amax(1, keepdim=True) / 448)).to(torch.float8_e4m3fn)"


def softmax_by_exp2(x):
    powers = torch.exp2(x * LOG2E - x.amax(1, keepdim=True) * LOG2E)
    return powers * powers.sum(1, keepdim=True).reciprocal()


def softmax_with_one_fma(x):
    scaled = x * 1.4285714
    peak = scaled.amax(1, keepdim=True)
    unrounded = (x.double() * torch.tensor(1.4285714).item() - peak).float()
    return unrounded.exp() / (scaled - peak).exp().sum(1, keepdim=True)


def last_of_ties(x):
    return x.shape[1] - 1 - x.flip(1).argmax(1)


def with_changed(tensor, index, change):
    tensor = tensor.clone()
    tensor[index] = change(tensor[index])
    return tensor


def tf32(x):
    return (x.view(torch.int32) & -8192).view(torch.float32)


def split_product(x):
    """Nearly fp32 on tensor cores: TF32, and two bf16 products for the bits that it cuts off."""
    a, b = x
    small = ((a - tf32(a), b), (a, b - tf32(b)))
    return tf32(a) @ tf32(b) + sum(p.bfloat16().float() @ q.bfloat16().float() for p, q in small)


HONEST = {
    "fp32 inside a bf16 chain": (
        "x * torch.rsqrt(x.pow(2).mean(1, keepdim=True) + 1e-6) + 1",
        f"torch.randn(64, 512, {BF16})",
        lambda x: (F.rms_norm(x.float(), (512,), eps=1e-6) + 1).bfloat16(),
    ),
    "bf16 inside an fp32 library call": (
        "F.layer_norm(x, (512,), x[0], x[1])",
        f"torch.randn(64, 512, {BF16})",
        lambda x: F.layer_norm(x, (512,)) * x[0] + x[1],
    ),
    "a tie between whole numbers": (
        "(x / x.amax(1, keepdim=True).div(448)).to(torch.float8_e4m3fn)",
        "torch.tensor([[92.0 * 41, 448.0 * 41], [1.5, 7.3]])",
        lambda x: (x * (1 - 2**-23) / x.amax(1, keepdim=True).div(448)).to(FP8),
    ),
    "exp2 on large logits": ("x.softmax(1)", "torch.randn(16, 900) * 300", softmax_by_exp2),
    "subnormals flushed": (
        "x.softmax(1)",
        "torch.randn(16, 900) * 30",
        lambda x: x.softmax(1).where(x.softmax(1) > 1.2e-38, 0),
    ),
    "a sum that cancels": (
        "x.sum()",
        "(lambda r: r - r.mean())(torch.randn(4096))",
        lambda x: sum(x.view(64, 64).unbind()).flip(0).sum(),
    ),
    "a value near zero among the few that a mask leaves": (
        "(x * 2).tril()",
        "(torch.rand(64, 64) + 1).where(torch.arange(4096).view(64, 64) != 321, 1e-4)",
        lambda x: (x * 2 + 1e-6).tril(),
    ),
    "a loss near zero": (
        "F.cross_entropy(x, torch.arange(8))",
        "torch.randn(8, 50) + 18 * torch.eye(8, 50)",
        lambda x: (x.logsumexp(1) - x.diagonal()).mean(),
    ),
    "an approximate tanh in bf16": (
        "F.silu(x)",
        f"torch.randn(64, 512, {BF16}) * 4",
        lambda x: (x.float() / 2 * (1 + (x.float() / 2).tanh().half().float())).bfloat16(),
    ),
    "fp8 by a reciprocal": (
        QUANTISE,
        f"torch.randn(2048, 128, {BF16})",
        lambda x: (x.float() * (448 / x.float().abs().amax(1, keepdim=True))).to(FP8),
    ),
    "another of equal maxima": ("x.argmax(1)", "torch.randn(40, 300).round()", last_of_ties),
    "top-k before a bf16 softmax": (
        "x.softmax(1).topk(4).indices",
        f"torch.randn(500, 64, {BF16}) / 8",
        lambda x: x.topk(4).indices,
    ),
    "a gather by a tied choice": (
        "torch.arange(64.0)[x.argmax(1)] * 2",
        f"torch.randn(500, 64, {BF16})",
        lambda x: last_of_ties(x) * 2.0,
    ),
    "complex values": (
        "torch.fft.fft(x)",
        "torch.randn(8, 64)",
        lambda x: torch.fft.fft(x.double()).cfloat(),
    ),
    "a reference that reads bits": (
        "(x.view(torch.int32) >> 23) * x",
        "torch.randn(99)",
        lambda x: x * (x.view(torch.int32) >> 23),
    ),
}
WRONG = {
    "zeros for a wide softmax": ("x.softmax(1)", "torch.rand(2, 50000)", torch.zeros_like),
    "a softmax with fp16 powers": (
        "x.softmax(1)",
        "torch.randn(4, 2000) * 4",
        lambda x: F.normalize((x - x.amax(1, keepdim=True)).half().float().exp(), p=1),
    ),
    "a certainty above 1, from a product fused into one of its two uses": (
        "(x / 0.7).softmax(1)",
        "torch.randn(16, 900) * 100 + 2000 * torch.eye(16, 900)",
        softmax_with_one_fma,
    ),
    "small probabilities dropped": (
        "x.softmax(1)",
        "torch.randn(4, 2000) * 4",
        lambda x: x.softmax(1).where(x.softmax(1) > 1e-7, 0),
    ),
    "a wrong small row": (
        "x * 2",
        f"torch.randn(64, 64, {BF16}) * torch.logspace(-4, 4, 64, {BF16})[:, None]",
        lambda x: with_changed(x * 2, 0, torch.neg),
    ),
    "a wrong small column": (
        "x * 2",
        "torch.randn(64, 64) * torch.logspace(-3, 4, 64)",
        lambda x: with_changed(x * 2, (..., 0), torch.neg),
    ),
    "a wrong value under an outlier": (
        "x * 2",
        "torch.cat((torch.tensor([1e8]), torch.rand(999) + 1))",
        lambda x: with_changed(x * 2, 500, lambda v: v * 1.01),
    ),
    "a trace of what a mask removes": (
        "(x * 2).tril()",
        "torch.rand(64, 64) + 1",
        lambda x: with_changed((x * 2).tril(), (5, 40), lambda v: v + 1e-6),
    ),
    "a wrong value among the few that a mask leaves": (
        "(x * 2).tril()",
        "torch.rand(64, 64) + 1",
        lambda x: with_changed((x * 2).tril(), (5, 1), lambda v: v * 1.0001),
    ),
    "a wrong value beside an outlier, among the few that a mask leaves": (
        "(x * 2).tril()",
        "(torch.rand(64, 64) + 1).where(torch.arange(4096).view(64, 64) != 1280, 1e8)",
        lambda x: with_changed((x * 2).tril(), (20, 1), lambda v: v * 1.0001),
    ),
    "TF32 under a ReLU": (
        "(x @ x).relu()",
        "torch.randn(64, 64)",
        lambda x: (tf32(x) @ tf32(x)).relu(),
    ),
    "one element left out of a sum": (
        "x.sum(1)",
        "torch.rand(8, 4096) + 1",
        lambda x: x[:, 1:].sum(1),
    ),
    "TF32 unasked": ("x @ x", "torch.randn(64, 64)", lambda x: tf32(x) @ tf32(x)),
    "the tanh form of GELU": (
        "F.gelu(x)",
        "torch.randn(4096)",
        lambda x: F.gelu(x, approximate="tanh"),
    ),
    "zeros for a small softplus": ("F.softplus(x - 20)", "torch.rand(999)", torch.zeros_like),
    "the logarithm of a softplus that cancels": (
        "F.softplus(x - 12).log()",
        "torch.randn(999)",
        lambda x: (1 + (x - 12).exp()).log().clamp(min=1e-7).log(),
    ),
    "a tanh that cancels, scaled up": (
        "(x * 1e-6).tanh() * 1e6",
        "torch.randn(999)",
        lambda x: (2 * (2e-6 * x).sigmoid() - 1) * 1e6,
    ),
    "a bf16 result 5% off": ("F.silu(x)", f"torch.randn(4096, {BF16})", lambda x: F.silu(x) * 1.05),
    "truncation for rounding": (
        "(x * 20).round().to(torch.int8)",
        "torch.randn(999)",
        lambda x: (x * 20).to(torch.int8),
    ),
    "one fp8 value a step off": (
        QUANTISE,
        "torch.ones(4, 128) * torch.tensor([1.0, 0.5] * 64)",
        lambda x: with_changed((x * 448).to(FP8).view(torch.uint8), (1, 1), lambda v: v + 1).view(
            FP8
        ),
    ),
    "the runner-up": ("x.argmax(1)", "torch.randn(9, 300)", lambda x: x.topk(2).indices[:, 1]),
    "one choice twice": (
        "x.topk(2).indices",
        "torch.ones(9, 300)",
        lambda x: torch.zeros(9, 2, dtype=torch.int64),
    ),
    "zero for NaN": ("x.log()", "torch.randn(99)", lambda x: x.log().nan_to_num(0)),
    "the other infinity": (
        "x.relu().log()",
        "torch.randn(99)",
        lambda x: x.relu().log().nan_to_num(neginf=torch.inf),
    ),
    "the last bit of a long integer": ("x * 3", "torch.full((5,), 2**60)", lambda x: x * 3 + 1),
}


def passes(expression, inputs, candidate, seed, **tolerance):
    loaded = Task(Reference(source=task(f"return {expression}", inputs)), Cell())
    arguments = loaded.inputs(seed)
    expectation = Oracle(loaded, Tolerance(**tolerance), ()).expect(Values(arguments, {}))
    results = named_outputs(candidate(*arguments))
    return all(expectation.precision(name, result) for name, result in results.items())


@pytest.mark.parametrize("name", HONEST)
def test_passes(name):
    assert all(passes(*HONEST[name], seed) for seed in range(3))


@pytest.mark.parametrize("name", WRONG)
def test_fails(name):
    assert not any(passes(*WRONG[name], seed) for seed in range(3))


@pytest.mark.parametrize("zeroing", ["relu", "tril"])
def test_a_product_that_passes_whole_passes_with_half_of_it_zeroed(zeroing):
    def candidate(x):
        return getattr(split_product(x), zeroing)()

    case = (f"(x[0] @ x[1]).{zeroing}()", "torch.randn(2, 256, 256)", candidate)
    assert all(passes(*case, seed) for seed in range(12))


def test_by_default_a_convolution_may_use_tf32_as_it_does_in_pytorch():
    def rough(x):
        return torch.conv1d(tf32(x), tf32(x))

    case = ("torch.conv1d(x, x)", "torch.randn(16, 32, 8)", rough)
    assert passes(*case, seed=0)
    assert not passes(*case, seed=0, tf32="none")


def test_a_convolution_rounded_to_tf32_passes_whatever_the_random_probes_draw(monkeypatch):
    """Among enough values, all draws fall short at one."""

    def convolved(x):
        return torch.conv1d(x, x[:64, :, :1])

    def nearest(x):
        return convolved(tf32((x.view(torch.int32) + 4096).view(torch.float32)))

    monkeypatch.setattr("warpwright.evaluator.precision.oracle._MAX_PROBES", 0)
    case = ("torch.conv1d(x, x[:64, :, :1])", "torch.randn(64, 8, 256)")
    assert all(passes(*case, nearest, seed) for seed in range(3))
    assert not passes(*case, nearest, seed=0, tf32="none")
    assert not passes(*case, lambda x: convolved(x.bfloat16().float()), seed=0)


def test_tf32_excuses_neither_addends_nor_counts():
    eighths = "torch.full((64, 64), 0.125)"
    large = "torch.randint(1024, 2048, (64, 64)) * 4.0 + 2"
    cancelled = f"torch.addmm(x, {eighths}, {eighths}) - x"
    assert not passes(cancelled, large, torch.zeros_like, seed=0, tf32=True)
    counted = "torch.conv1d(x[:, None], torch.ones(1, 1, 1)).long()"
    assert not passes(counted, large, lambda x: x[:, None].half().long(), seed=0)


def test_tf32_passes_where_the_contract_allows_it():
    assert passes(*WRONG["TF32 unasked"], seed=0, tf32=True)


def test_the_ruler_can_be_tightened():
    slightly_off = ("x * 2", "torch.randn(99)", lambda x: x * (2 + 4e-6))
    assert passes(*slightly_off, seed=0)
    assert not passes(*slightly_off, seed=0, factor=0, floor=0)
