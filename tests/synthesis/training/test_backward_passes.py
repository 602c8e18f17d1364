"""Generated backward passes: each case with the launches of its first direction."""

import re

import pytest

from tests.synthesis import harness
from tests.synthesis.conftest import pool
from tests.synthesis.harness import Case
from tests.synthesis.training import steps
from warpwright.evaluator.protocol import EvaluateJob

TWO = ("n=11", "n=20")
HALF = "dtype=bfloat16"
LABELS = "randint(0, 200, (n,))"
LOGITS = {"x": f"randn(n, 200, {HALF})", "y": LABELS}
IMAGE = {"x": "randn(n, 8, 5, 6)"}


def case(body, inputs, init="pass", shapes=TWO):
    return Case(body, inputs, init, shapes)


IGNORING = Case(
    "F.cross_entropy(x.float(), y)",
    {
        "x": f"randn(n, 4200, {HALF}) - 200",
        "y": "randint(0, 4200, (n,)).where(arange(n) % 3 > 0, -100)",
    },
    n=9,
)
FUSED = {
    "residual rms norm": (
        case(
            """
            r = x + r
            h = r.float()
            return self.w * (h * (h.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype), r
            """,
            {"x": f"randn(n, 96, {HALF})", "r": f"randn(n, 96, {HALF})"},
            f"self.w = nn.Parameter(torch.ones(96, {HALF}))",
        ),
        3,
    ),
    "layer norm": (
        case(
            "self.norm(x)",
            {"x": f"randn(2, n, 80, {HALF})"},
            f"self.norm = nn.LayerNorm(80, {HALF})",
        ),
        3,
    ),
    "gated halves": (
        case("F.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1]", {"x": "randn(n, 48)"}),
        2,
    ),
    "slices": (case("x[:, :16].tanh() * x[:, 16:]", {"x": "randn(n, 32)"}), 2),
    "bias and gelu": (case("F.gelu(x + b)", {"x": "randn(n, 40)", "b": "randn(40)"}), 2),
    "cross entropy": (
        case("F.cross_entropy(x.float(), torch.where(y % 3 == 0, -100, y))", LOGITS),
        3,
    ),
    "causal depthwise filter": (
        case(
            "F.silu(self.conv(x)[..., : x.shape[-1]])",
            {"x": "randn(2, 12, 2 * n)"},
            "self.conv = nn.Conv1d(12, 12, 4, padding=3, groups=12)",
        ),
        4,
    ),
    "picked by index": (case("x.float().log_softmax(-1)[arange(len(y)), y]", LOGITS), 2),
    "softmax": (case("(x * 3 + m).softmax(-1)", {"x": "randn(n, 70)", "m": "randn(n, 70)"}), 2),
}
MORE = {
    "label smoothing": case("F.cross_entropy(x.float(), y, label_smoothing=0.1)", LOGITS),
    "class weights": case("F.cross_entropy(x.float(), y, arange(200.0), reduction='sum')", LOGITS),
    "shifted log-probabilities": case(
        "(x[:, :-1].float().log_softmax(-1).gather(-1, y[..., None]).squeeze(-1) * m).sum()",
        {
            "x": f"randn(2, n + 1, 90, {HALF})",
            "y": "randint(0, 90, (2, n))",
            "m": "rand(2, n) > 0.3",
        },
    ),
    "entropy": case("-(x.softmax(-1) * x.log_softmax(-1)).sum(-1)", {"x": "randn(n, 70)"}),
    "large scores that are saved": case(
        "(x * 40 + y + z).float().log_softmax(-1)[:, 0]",
        dict.fromkeys("xyz", f"randn(n, 40, {HALF})"),
    ),
    "rotation": case(
        "x * c[:, None] + torch.cat((-x[..., 16:], x[..., :16]), -1) * s[:, None]",
        {"x": "randn(2, n, 6, 32)", "c": "randn(n, 32)", "s": "randn(n, 32)"},
    ),
    "rms norm of heads": case(
        "self.norm(x)", {"x": "randn(n, 3, 32)"}, "self.norm = nn.RMSNorm(32)"
    ),
    "a free row length": case(
        "F.layer_norm(x, x.shape[1:], w)", {"x": "randn(13, n)", "w": "randn(n)"}
    ),
    "group norm": case("F.silu(self.norm(x))", IMAGE, "self.norm = nn.GroupNorm(2, 8)"),
    "batch norm": case("self.norm(x).relu()", IMAGE, "self.norm = nn.BatchNorm2d(8)"),
    "convolution": case(
        "F.max_pool2d(self.conv(x).tanh(), 2)", IMAGE, "self.conv = nn.Conv2d(8, 16, 3, padding=1)"
    ),
    "dilated depthwise filter": case(
        "F.conv2d(x, w, padding=(1, 2), dilation=(1, 2), groups=8)",
        IMAGE | {"w": "randn(8, 1, 3, 2)"},
    ),
    "a loop": case(
        """
        h, states = torch.zeros_like(x[:, 0]), []
        for t in range(6):
            states.append(h := a[:, t] * h + x[:, t])
        return torch.stack(states, 1)
        """,
        {"a": "rand(n, 6, 8)", "x": "randn(n, 6, 8)"},
    ),
    "complex rotation": case(
        "torch.view_as_real(torch.view_as_complex(x.float()) * turn.conj()).type_as(x)",
        {"x": f"randn(n, 6, 2, {HALF})", "turn": "randn(6, dtype=torch.complex64)"},
    ),
    "two layers": case(
        "self.b(F.gelu(self.a(x)))",
        {"x": "randn(2, n, 24)"},
        "self.a, self.b = nn.Linear(24, 40), nn.Linear(40, 16)",
    ),
    "attention with a learnt bias": case(
        "(q @ k.mT + bias).softmax(-1) @ v",
        {**dict.fromkeys("qkv", "randn(2, n, 16)"), "bias": "randn(n, n)"},
    ),
    "embedding": case(
        "self.table(y).sigmoid()", {"y": LABELS}, "self.table = nn.Embedding(200, 8)"
    ),
    "top values and their places": case("x.softmax(-1).topk(3)", {"x": "randn(n, 40)"}),
    "extremes": case("x.max(1).values * x.amin(1) + x.std(1)", {"x": "randn(n, 40)"}),
    "scan": case("(x * 0.1).cumsum(1).exp()", {"x": "randn(n, 40)"}),
    "results that share values": case(
        "y = (x * 2).sigmoid()\nreturn {'a': y, 'b': y, 'c': y.flatten(), 'x': x, 'd': y.detach()}",
        {"x": "randn(n, 12)", "unused": "randn(3)"},
    ),
    "a view that only the library can take": case(
        "x.as_strided((4 * len(x), 3), (3, 1)) * w",
        {"x": "randn(n, 12)", "w": "randn(4 * n, 3, requires_grad=True)"},
    ),
    "a copy into a slice": case(
        "y = x.clone()\ny[:, :4] = x[:, :4] * w\nreturn y", {"x": "randn(n, 12)", "w": "randn(4)"}
    ),
    "activations": case(
        """
        y = F.elu(x) + F.softplus(x) + F.mish(x) + F.hardswish(x) + F.leaky_relu(x) + F.hardtanh(x)
        return y + F.logsigmoid(x) + F.gelu(x, approximate="tanh") + F.hardsigmoid(x) + x.erf()
        """,
        {"x": "randn(n, 12)"},
    ),
    "losses": case(
        """
        losses = F.mse_loss, F.smooth_l1_loss, F.huber_loss, F.binary_cross_entropy_with_logits
        return sum(loss(x, y) for loss in losses) + F.binary_cross_entropy(x.sigmoid(), y)
        """,
        {"x": "randn(n, 12, requires_grad=True)", "y": "rand(n, 12)"},
    ),
}


@pytest.mark.parametrize("name", FUSED)
def test_a_backward_pass_is_right_and_fused(train, name):
    case, launches = FUSED[name]
    outcome = train(case)
    assert (outcome.launches[outcome.first], outcome.library[outcome.first]) == (launches, ())


SLOW = (
    "attention with a learnt bias",
    "convolution",
    "rotation",
    "two layers",
    "scan",
    "losses",
    "a loop",
)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in MORE]
)
def test_a_backward_pass_is_right(train, name):
    assert train(MORE[name]).launches


def test_neither_pass_reads_an_ignored_row(train):
    source = train(IGNORING).sources["online-statistics"]
    forward, backward = source.split("def grad_x_kernel")
    assert "steps = tl.where(" in forward
    assert re.search(r"tl.load\(\s*x_ptr \+ offsets,\s*mask=in_col & test", backward)


@pytest.mark.parametrize("bias", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_loss_over_a_product_can_do_without_the_whole_product(train, bias):
    outcome = train(
        Case(
            "F.cross_entropy(self.head(x).flatten(0, 1).float(), y, reduction='none')",
            {"x": f"randn(2, n, 16, {HALF})", "y": "randint(0, 150, (2 * n,))"},
            f"self.head = nn.Linear(16, 150, bias={bias}, {HALF})",
            ("n=40", "n=9"),
        )
    )
    assert outcome.first.endswith("+library")
    assert ", 150), dtype" not in outcome.sources["fused-product+chunks"]


@pytest.mark.slow
def test_so_can_a_loss_on_the_log_probabilities_of_shifted_tokens(train):
    outcome = train(
        Case(
            """
            scores = self.head(x)[:, :-1].float().log_softmax(-1)
            return (scores.gather(-1, y[:, 1:, None])[..., 0].exp() * gain).mean()
            """,
            {"x": "randn(2, n, 16)", "y": "randint(0, 4200, (2, n))", "gain": "randn(2, 1)"},
            "self.head = nn.Linear(16, 4200, bias=False)",
            n=10,
        ),
        directions=3,
    )
    assert any(name.endswith("+chunks") for name in outcome.sources)


HEADS = f"randn(1, 2, n, 16, {HALF})"
ATTENTION = {
    "grouped heads": Case(
        """
        q, k, v = (t.transpose(1, 2) for t in (q * gain, k, v))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return mixed.transpose(1, 2).flatten(2)
        """,
        {
            "q": f"randn(1, n, 4, 16, {HALF})",
            **dict.fromkeys("kv", f"randn(1, n, 2, 16, {HALF})"),
            "gain": f"rand(16, {HALF})",
        },
        n=70,
    ),
    "a capped window": Case(
        """
        scores = 20 * ((q @ k.mT).float() / 80).tanh()
        distance = arange(q.shape[2])[:, None] - arange(q.shape[2])
        scores = scores.masked_fill((distance < 0) | (distance > 9), -math.inf)
        return scores.softmax(-1).to(v.dtype) @ v
        """,
        dict.fromkeys("qkv", HEADS),
        shapes=("n=70", "n=16"),
    ),
    "rows under a huge number": Case(
        "(q @ k.mT).masked_fill(arange(n)[:, None] <= arange(n) + 3, -1e9).softmax(-1) @ v",
        dict.fromkeys("qkv", "randn(2, n, 16)"),
        n=20,
    ),
    "a row that sees nothing": Case(
        "F.scaled_dot_product_attention(q, k, v, arange(n)[:, None] > arange(33))",
        {"q": "randn(2, n, 24)", **dict.fromkeys("kv", "randn(2, 33, 24)")},
        n=20,
    ),
}


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_is_streamed_in_both_directions(train, name):
    outcome = train(ATTENTION[name], directions=1)
    assert (outcome.first, outcome.library[outcome.first]) == ("streamed-attention+recomputed", ())


EVERY = (
    {name: case for name, (case, _) in FUSED.items()} | MORE | ATTENTION | {"ignoring": IGNORING}
)


@pytest.fixture(scope="module")
def compiler():
    with pool("compile") as workers:
        yield workers


@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY)
def test_every_direction_compiles(compiler, name):
    found = compiler.submit(steps.compile_steps, EVERY[name].contract(backward=True)).result()
    assert all(kernel.registers for kernels in found.values() for kernel in kernels)
    assert all(found.values())


@pytest.mark.gpu
@pytest.mark.parametrize("name", FUSED)
def test_every_direction_passes_the_judge(executor, name):
    contract = EVERY[name].contract(backward=True)
    for draft in harness.drafts(contract).values():
        job = EvaluateJob(contract=contract, source=draft.source, depth="full")
        verdict = executor.run(job).verdict
        assert verdict.covers_gradients, verdict.reason
