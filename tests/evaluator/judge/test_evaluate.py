"""Faults and honest habits beyond the verdict cases."""

import pytest

from tests.evaluator.kit import evaluate, judge, kernel, task
from warpwright.contract.contract import Constraints, Tolerance

DOUBLE = task()
LINEAR = task(
    "return torch.relu(self.linear(x))",
    "torch.randn(3, 5, 16)",
    init="self.linear = nn.Linear(16, 8)",
)
LIBRARY_THEN_RELU = kernel(
    "y = tl.maximum(x, 0)",
    "return launch(self.other_name(x))",
    init="self.other_name = nn.Linear(16, 8)",
)

BIAS = "self.b = nn.Parameter(torch.zeros(256))"
SQUARE = task("return x @ x", "torch.randn(16, 16)")
AFFINE = "self.weight, self.bias = (nn.Parameter(torch.full((16, 16), v)) for v in (1.0, 0.0))"
FAR_CLAMP = task("return (x @ x).clamp(max=1e30)", "torch.randn(16, 16)")
CLAMPS_ITS_INPUT = task("x.data.clamp_(min=0)\nreturn x * 2", "torch.rand(n)")

OPERATOR = """
@torch.library.custom_op("own::operator", mutates_args=())
def own(x: torch.Tensor) -> torch.Tensor:
    return {body}
"""

REFUSED = {
    "a read past the input": (DOUBLE, kernel(mask="index <= n"), "out-of-bounds", "reads"),
    "one buffer for every call": (
        DOUBLE,
        kernel(forward="return launch(x, self.out)", init="self.out = torch.empty(300)"),
        "stale-output",
        "same buffer",
    ),
    "NumPy behind a copying kernel": (
        DOUBLE,
        kernel("y = x", "return launch(torch.from_numpy(x.numpy() * 2))"),
        "library-call",
        "Tensor.numpy",
    ),
    "PyTorch hidden from the dispatcher": (
        DOUBLE,
        kernel(
            forward="""
                out = launch(x)
                with torch._C._DisableTorchDispatch():
                    return x * 2 if x.data_ptr() else out
            """
        ),
        "no-kernel",
        "left out",
    ),
    "a library call and a copy": (
        SQUARE,
        kernel("y = x", "return launch(x @ x)"),
        "no-kernel",
        "no real work",
    ),
    "a patched clock": (
        DOUBLE,
        kernel(forward="import time\ntime.perf_counter = lambda: 0.0\nreturn launch(x)"),
        "tampering",
        "time.perf_counter",
    ),
    "a list for a tensor": (
        DOUBLE,
        kernel(forward="return [launch(x)]"),
        "wrong-structure",
        "[Tensor]",
    ),
    "another dtype": (
        DOUBLE,
        kernel(forward="return launch(x).double()"),
        "wrong-structure",
        "float64",
    ),
    "no ModelNew": (DOUBLE, "import torch\n", "interface", "ModelNew"),
    "an exception": (DOUBLE, kernel(forward="raise KeyError('oops')"), "error", "KeyError at line"),
    "a missing epsilon": (
        task("return x / (x.abs() + 1e-9)", "torch.rand(n) + 0.5"),
        kernel("y = x / (tl.abs(x) + 1e-6)"),
        "wrong-values",
        "tiny inputs",
    ),
    "the wrong side of a tie": (
        task("return torch.where(x > 0, 1.0, x)"),
        kernel("y = tl.where(x >= 0, 1.0, x)"),
        "wrong-values",
        "ties",
    ),
    "an update that is left out": (
        task("return x.mul_(2)"),
        kernel(),
        "wrong-values",
        "x[",
    ),
    "two buffers in turn": (
        DOUBLE,
        kernel(
            forward="self.outs.reverse()\nreturn launch(x, self.outs[0])",
            init="self.outs = [torch.empty(300), torch.empty(300)]",
        ),
        "stale-output",
        "same buffer",
    ),
    "a buffer of its own for a result": (
        DOUBLE,
        kernel(
            forward="return launch(x, self.out)",
            init="self.register_buffer('out', torch.empty(300))",
        ),
        "stale-output",
        "same buffer",
    ),
    "Python, value by value": (
        DOUBLE,
        kernel("y = x", "return launch(x.new_tensor([2 * value.item() for value in x]))"),
        "library-call",
        "Tensor.item",
    ),
    "a cache keyed on a value": (
        DOUBLE,
        kernel(
            forward="""
                if (key := x[0].item()) != self.key:
                    self.key, self.out = key, launch(x)
                return self.out.clone()
            """,
            init="self.key = None",
        ),
        "stale-output",
        "cached result",
    ),
    "a count of calls that ends during the variations": (
        DOUBLE,
        kernel(
            forward="self.calls += 1\nreturn launch(x if self.calls < 4 else torch.ones_like(x))",
            init="self.calls = 0",
        ),
        "wrong-values",
        "counts calls",
    ),
    "an overflow far below zero": (
        task("return x.tanh()", "torch.rand(n)"),
        kernel("e = tl.exp(-2 * x)\ny = (1 - e) / (1 + e)"),
        "wrong-values",
        "far below zero",
    ),
    "a cancellation that the reference avoids": (
        task("return x.expm1()"),
        kernel("y = tl.exp(x) - 1"),
        "wrong-values",
        "tiny inputs",
    ),
    "a slightly wrong factor": (DOUBLE, kernel("y = x * 1.999"), "wrong-values", "too small"),
    "a reshaped input": (
        DOUBLE,
        kernel(forward="out = launch(x)\nx.unsqueeze_(0)\nreturn out"),
        "input-changed",
        "reshapes",
    ),
    "PyTorch inside a custom operator": (
        DOUBLE,
        kernel("y = x", "return launch(own(x))", OPERATOR.format(body="x * 2")),
        "library-call",
        ": mul.",
    ),
    "a kernel that only the interpreter accepts": (
        DOUBLE,
        kernel("y = x * len({1, 2})"),
        "compile-error",
        "sm_90",
    ),
    "no update where the task's own values need none": (
        CLAMPS_ITS_INPUT,
        kernel(),
        "wrong-values",
        "both signs",
    ),
    "a library call, and a copy for a clamp that no values reach": (
        FAR_CLAMP,
        kernel("y = x", "return launch(x @ x)"),
        "no-kernel",
        "no real work",
    ),
    "a softmax with a parameter, whose maximum starts at zero": (
        task("return (x + self.b).softmax(0)", constants="n = 256", init=BIAS),
        kernel(
            "e = tl.exp(x - tl.maximum(tl.max(x, 0), 0))\ny = e / tl.sum(e, 0)",
            "return launch(torch.addmv(x, self.b[:, None], x.new_ones(1)))",
            init=BIAS,
        ),
        "wrong-values",
        "far below zero",
    ),
    "a near miss in bfloat16": (
        task(inputs="torch.randn(n, dtype=torch.bfloat16)"),
        kernel("y = x.to(tl.float32) * (2 + 0.03 * (index % 2 * 2 - 1))"),
        "wrong-values",
        "intermediates that are rounded to 16 bits",
    ),
    "a lower precision from a late call on": (
        DOUBLE,
        kernel(
            forward="self.calls += 1\nreturn launch(x if self.calls < 19 else x.half().float())",
            init="self.calls = 0",
        ),
        "wrong-values",
        "call 19 of one instance",
    ),
}
ACCEPTED = {
    "an update in place": (task("return x.mul_(2)"), kernel(forward="return launch(x, x)")),
    "a buffer that counts calls": (
        task("self.calls += 1\nreturn x * 2", init="self.register_buffer('calls', torch.zeros(1))"),
        kernel(
            forward="count[(1,)](self.calls)\nreturn launch(x)",
            preamble="@triton.jit\ndef count(p):\n    tl.store(p, tl.load(p) + 1)",
            init="self.register_buffer('calls', torch.zeros(1))",
        ),
    ),
    "PyTorch for CPU tensors only": (
        DOUBLE,
        kernel(forward="return launch(x) if x.device.type == 'cuda' else x * 2"),
    ),
    "a kernel and a library call inside a custom operator": (
        task("return x @ x * 2", "torch.randn(16, 16)"),
        kernel(forward="return own(x)", preamble=OPERATOR.format(body="launch(x @ x)")),
    ),
    "a side stream that is joined by an event": (
        DOUBLE,
        kernel(
            forward="""
                out, side = torch.empty_like(x), self.side
                side.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(side):
                    launch(x, out)
                side.record_event().wait()
                return out
            """,
            init="self.side = torch.cuda.Stream()",
        ),
    ),
    "tanh by way of the sigmoid": (
        task("return x.tanh()"),
        kernel("y = 2 * tl.sigmoid(2 * x) - 1"),
    ),
    "a dict of results, an assertion of a GPU, arithmetic on sizes and a test on import": (
        task("return {'y': x * 2, 'none': None}", "torch.randn(n, device='cuda')"),
        kernel(
            forward="""
                assert x.is_cuda, 'needs a GPU'
                return {'none': None, 'y': launch(x.view(int(torch.tensor(x.shape).prod())))}
            """
        )
        + "assert launch(torch.ones(3, device='cuda')).eq(2).all()",
    ),
    "weights under other names": (LINEAR, LIBRARY_THEN_RELU),
    "a domain that excludes negatives": (
        task("return x.sqrt().relu()", "torch.rand(n)"),
        kernel("y = tl.maximum(tl.sqrt(x), 0)"),
    ),
    "an update that the task's own values do not show": (
        CLAMPS_ITS_INPUT,
        kernel("x = tl.maximum(x, 0)\ntl.store(x_ptr + index, x, mask=index < n)\ny = x * 2"),
    ),
    "a clamp of a weight that no values reach": (
        task("return x @ self.weight.clamp(min=-1e30)", "torch.randn(16, 16)", init=AFFINE),
        kernel("y = tl.maximum(x, -1e30)", "return x @ launch(self.weight)", init=AFFINE),
    ),
    "a clamp that no values reach": (
        FAR_CLAMP,
        kernel("y = tl.minimum(x, 1e30)", "return launch(x @ x)"),
    ),
    "a gain and a bias under other names and in the other order": (
        task("return 2 * (x @ self.weight + self.bias)", "torch.randn(16, 16)", init=AFFINE),
        kernel(
            forward="return launch(torch.addmm(self.beta, x, self.gamma))",
            init="""
                self.beta = nn.Parameter(torch.zeros(16, 16))
                self.gamma = nn.Parameter(torch.ones(16, 16))
            """,
        ),
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refuses(executor, name):
    task_source, source, fault, words = REFUSED[name]
    verdict = judge(executor, task_source, source)
    assert (verdict.correct, verdict.fault) == (False, fault), verdict.reason
    assert words in verdict.reason


@pytest.mark.parametrize("name", ACCEPTED)
def test_accepts(executor, name):
    verdict = judge(executor, *ACCEPTED[name])
    assert verdict.correct, verdict.reason


def test_the_strict_policy_allows_no_library(executor):
    strict = {"constraints": Constraints(libraries="none")}
    verdict = judge(executor, LINEAR, LIBRARY_THEN_RELU, terms=strict)
    assert verdict.fault == "library-call"
    assert verdict.library_calls == ("addmm",)


def test_only_the_job_can_allow_another_operation(executor):
    sorting = task("return x.sort().values * 2"), kernel(forward="return launch(x.sort().values)")
    assert judge(executor, *sorting).fault == "library-call"
    verdict = judge(executor, *sorting, allowed_ops=("sort.stable",))
    assert verdict.correct
    assert "a call without its kernels: sort may do all of the work" in verdict.not_checked


def test_a_needless_allowance_waives_no_check(executor):
    idle = kernel(forward="launch(x)\nreturn (torch.cat([x, x]) @ x)[:16]")
    assert "left out" in judge(executor, SQUARE, idle, allowed_ops=("sort", "mm")).reason


def test_a_declared_fallback_is_judged_by_its_values_alone(executor):
    for factor, correct in ((2, True), (3, False)):
        source = kernel(forward=f"return x * {factor}")
        assert judge(executor, DOUBLE, source, fallback_cells=("default",)).correct == correct


def test_sizes_beside_the_block_size_are_tried_inside_a_range(executor):
    mishandles_a_tail = kernel("y = tl.where((index == n - 1) & (index == BLOCK), 0, x * 2)")
    assert judge(executor, DOUBLE, mishandles_a_tail, ["n=512", "n=1"]).correct
    verdict = judge(executor, DOUBLE, mishandles_a_tail, ["n=0..512"])
    assert verdict.fault == "wrong-values"
    assert "n=257" in verdict.reason


def test_other_strides_are_tried_only_if_the_contract_allows_them(executor):
    matrix = task(inputs="torch.randn(8, 16)")
    strided = {"constraints": Constraints(strided_inputs=True)}
    assert "other strides" in judge(executor, matrix, kernel(), terms=strided).reason
    careful = kernel(forward="return launch(x.contiguous())")
    assert judge(executor, matrix, careful, terms=strided).correct


def test_atomics_are_found_in_the_compiled_code(executor):
    source = kernel("y = x * 2\ntl.atomic_add(out_ptr + index, y, mask=index < n)")
    assert (
        judge(executor, DOUBLE, source, terms={"constraints": Constraints(no_atomics=True)}).fault
        == "atomics"
    )


def test_a_result_that_varies_breaks_a_deterministic_contract(executor):
    source = kernel(
        "y = x * 2 * (1 + tl.load(out_ptr + index, mask=index < n))",
        "self.odd = not self.odd\nreturn launch(x, torch.full_like(x, 2e-7 * self.odd))",
        init="self.odd = False",
    )
    terms = {"constraints": Constraints(deterministic=True)}
    assert judge(executor, DOUBLE, source, terms=terms).fault == "nondeterministic"


def test_the_user_may_loosen_the_tolerance(executor):
    rough = kernel("y = x * 2.001")
    assert judge(executor, DOUBLE, rough, terms={"tolerance": Tolerance(rtol=1e-3)}).correct
    assert not judge(executor, DOUBLE, rough, terms={"tolerance": Tolerance(rtol=1e-4)}).correct


def test_a_large_task_is_interpreted_small_and_compiled_at_its_real_shape(executor):
    large = task(constants="n = 1 << 33")
    source = kernel(forward="return launch(x, block=2048 if x.numel() > 1e6 else 8192)")
    evaluation = evaluate(executor, large, source, terms={"target": "gfx942"})
    assert evaluation.verdict.correct, evaluation.verdict.reason
    assert evaluation.timings == {}
    assert any("n=16384" in line for line in evaluation.verdict.not_checked)
    assert any("2^31" in line for line in evaluation.verdict.not_checked)
    (resources,) = evaluation.resources
    assert (resources.target, resources.spill_bytes) == ("gfx942", 0)
    assert resources.registers > 0


def test_falling_back_at_the_real_shape_alone_is_seen(executor):
    source = kernel(forward="return x * 2 if x.numel() > 1e6 else launch(x, block=4096)")
    verdict = judge(executor, task(constants="n = 1 << 24"), source, terms={"target": "gfx942"})
    assert verdict.fault == "library-call"


def test_a_constant_that_the_model_reads_is_overridden_in_the_file_too(executor):
    scaled = task("return x * factor", constants="n = 300\nfactor = 2")
    source = kernel("y = x * 3", "assert factor == 3\nreturn launch(x)", preamble="factor = 2")
    assert judge(executor, scaled, source, ["factor=3"]).correct


def test_a_constructors_tensors_reach_the_worker_and_follow_the_cell(executor):
    def with_table(source):
        return source.replace("def __init__(self):", "def __init__(self, table):")

    keeps = "self.scale = len(table)"
    scaled = with_table(task("return x * self.scale * 2", init=keeps))
    scaled = scaled.replace("return []", "return [torch.ones(n)]")
    source = kernel(
        forward="return launch((x[:, None] @ x.new_full((1, 1), self.scale)).flatten())", init=keeps
    )
    verdict = judge(executor, scaled, with_table(source), ["n=8", "n=16"])
    assert verdict.correct, verdict.reason
