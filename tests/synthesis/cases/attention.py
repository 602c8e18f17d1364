from tests.synthesis.cases.inputs import QKV, heads
from tests.synthesis.harness import Case

SCORES = "s = (q @ k.transpose(-1, -2)).float() * 0.2\ni = arange(q.shape[-2])\n"
WEIGHED = "\nreturn s.softmax(-1).to(v.dtype) @ v"
LONG = heads(*["2, 1, 300, 16"] * 3)
MASKS = {
    "a huge number": "s.masked_fill(i > i[:, None], -1e9)",
    "the lowest number, added": "s + torch.full((300, 300), torch.finfo(s.dtype).min).triu(1)",
    "zeros of a triangle": "s.masked_fill(torch.ones(300, 300, dtype=torch.bool).tril() == 0, -math.inf)",
    "a window that wraps": "s.masked_fill(i > i[:, None] * 3 % 250, -math.inf)",
    "blocks": "s.masked_fill(i[:, None] // 70 != i // 70, -math.inf)",
    "causal blocks": "s.masked_fill(i[:, None] // 60 < i // 60, -math.inf)",
    "a distance": "s.masked_fill((i[:, None] - i).abs() > 90, -math.inf)",
    "a prefix": "s.where((i[:, None] >= i) | (i < 140), -math.inf)",
    "first keys and a window": "s.where((i[:, None] >= i) & ((i < 3) | (i[:, None] - i < 70)), -math.inf)",
    "lengths": "s.masked_fill(i >= sizes.view(2, 1, 1, 1), -math.inf)",
    "a window behind lengths": "s.where((i < sizes.view(2, 1, 1, 1)) & (sizes.view(2, 1, 1, 1) - i < 150), -math.inf)",
}
"""Each lets a tile of queries skip some tiles of keys."""


def masked(source):
    return Case(f"{SCORES}s = {source}{WEIGHED}", LONG | {"sizes": "torch.tensor([7, 330])"})


def by_data(source, mask, batch=1):
    return Case(
        f"{SCORES}s = {source}{WEIGHED}", heads(*[f"{batch}, 2, 300, 16"] * 3) | {"m": mask}
    )


CLEARINGS = {
    "nan_to_num": "s.masked_fill(m, -math.inf).softmax(-1).nan_to_num()",
    "a test for NaN": "(p := s.masked_fill(m, -math.inf).softmax(-1)).masked_fill(p.isnan(), 0)",
    "the same mask": "s.masked_fill(m, -math.inf).softmax(-1).masked_fill(m, 0)",
    "a wider mask": "s.masked_fill(m, -math.inf).softmax(-1).where(~m & (i % 3 > 0), 0)",
    "a mask that was finite": "s.masked_fill(m, -1e9).softmax(-1).masked_fill(m, 0)",
}
"""Ways to give a query without keys a result of zero."""


def cleared(source):
    return Case(f"{SCORES}m = i > i[:, None] - 3\nreturn {source}.to(v.dtype) @ v", QKV)


LEFT_PADDING = "(arange(300) < 140) * -1e9"
SINK = QKV | {"sink": "randn(2, 1, 1) + 3"}
ATTENTION = {
    **{f"masked by {name}": (masked(source), 1) for name, source in MASKS.items()},
    "a huge number over whole rows": (masked("s.masked_fill(i >= i[:, None], -1e9)"), 1),
    "a huge number over padding": (
        masked("s.masked_fill((i > i[:, None]) | (i < sizes.view(2, 1, 1, 1)), -1e9)"),
        1,
    ),
    "documents": (by_data("s.where(m[:, None] == m, -math.inf)", "arange(300) // 130"), 3),
    "padding": (
        by_data(
            "s.masked_fill(m, -1e9)", "arange(300) >= torch.tensor([0, 170]).view(2, 1, 1, 1)", 2
        ),
        2,
    ),
    "added padding, and causal": (
        by_data(
            "(s + m).masked_fill(i > i[:, None], -math.inf)",
            "(arange(300) < 140) * torch.finfo(torch.float32).min",
        ),
        4,
    ),
    "added padding, and causal before the scale": (
        by_data("s.masked_fill(i > i[:, None], -math.inf) / 2 + m", LEFT_PADDING),
        1,
    ),
    "added padding, and causal subtracted": (
        by_data("s - 1e12 * (i > i[:, None]) + m", LEFT_PADDING),
        4,
    ),
    "added padding, and causal as a logarithm": (
        by_data("s + (i <= i[:, None]).log() + m", LEFT_PADDING),
        4,
    ),
    "a length that stands for no limit": (
        by_data("s.where(i <= m, -math.inf)", "torch.tensor(2**63 - 1)"),
        1,
    ),
    "one after another": (
        Case("for _ in range(2):\n    q = (q @ k.mT / 5).softmax(-1) @ v\nreturn q", QKV),
        2,
    ),
    "weights that fit half precision once divided": (
        Case("return ((q @ k.mT).float() ** 4 / z).half() @ v", QKV | {"z": "rand(150, 1) + 1e5"}),
        1,
    ),
    "rows that are masked whole": (
        by_data("s + m", "torch.full((300, 300), -math.inf).triu(-70)"),
        2,
    ),
    "weights divided by their sum": (
        Case(
            "w = (q @ k.mT).square().tril()\nreturn w @ v / (w.sum(-1, True) + 1)",
            heads(*["2, 150, 16"] * 3, dtype="float32"),
        ),
        1,
    ),
    "the same, for one query": (
        Case(
            "w = (q @ k.mT).relu()\nreturn w / w.sum(-1, True) @ v",
            heads("2, 1, 16", "2, 600, 16", "2, 600, 16"),
        ),
        2,
    ),
    "a sink": (
        Case(
            SCORES + "s = torch.cat([s, sink.expand(1, 2, 150, 1)], -1)\n"
            "return (s - s.max(-1, True).values).softmax(-1)[..., :-1].half() @ v",
            SINK,
        ),
        1,
    ),
    "a sink in front": (
        Case(
            SCORES
            + "return torch.cat([sink.expand(1, 2, 150, 1), s], -1).softmax(-1)[..., 1:].half() @ v",
            SINK,
        ),
        1,
    ),
    "by the log-sum-exp, which is returned": (
        Case(SCORES + "z = s.logsumexp(-1, True)\nreturn (s - z).exp().half() @ v, z.half()", QKV),
        2,
    ),
    "differential": (
        Case(
            "a, b = ((x @ y.mT / 4).softmax(-1) for x, y in zip(q.chunk(2, -1), k.chunk(2, -1)))\n"
            "return (a - 0.6 * b) @ v",
            QKV,
        ),
        2,
    ),
    "differential, scaled": (
        Case(
            "a, b = ((x @ y.mT / 4).softmax(-1) for x, y in zip(q.chunk(2, -1), k.chunk(2, -1)))\n"
            "return (a - 0.6 * b) * 1.5 @ v",
            QKV,
        ),
        2,
    ),
    **{f"cleared by {name}": (cleared(source), 1) for name, source in CLEARINGS.items()},
    "a tiny factor on the weights": (
        Case(SCORES + "return ((s.softmax(-1) * 1e-6) @ v.float() * 1e6).half()", QKV),
        1,
    ),
    "channels first": (
        Case(
            "w = (torch.einsum('bct,bcs->bts', q, k) / 4).softmax(-1)\nreturn torch.bmm(v, w.mT)",
            heads(*["2, 16, n"] * 3),
            shapes=("n=150", "n=20"),
        ),
        1,
    ),
    "with an outer product in the scores": (
        Case("(q @ k.mT / 4 + q[..., :1] @ k[..., 1:2].mT).softmax(-1) @ v", QKV),
        1,
    ),
    "values that are exponentials of a product": (
        Case("(q @ k.mT).sigmoid() @ (v @ v[..., :24, :] / 9).exp()", QKV),
        2,
    ),
    "keys first": (Case("(v.mT @ (k @ q.mT / 5).softmax(-2)).mT", QKV), 1),
    "scores from two depths": (
        Case(
            "s = (q @ k.mT + q[..., :8].flip(-1).contiguous() @ r.mT).float() / 5\n"
            "i = arange(150)\ns = s.masked_fill(i > i[:, None], -math.inf)" + WEIGHED,
            QKV | {"r": "randn(1, 1, 150, 8, dtype=float16)"},
        ),
        1,
    ),
    "plain": (Case(SCORES + WEIGHED, QKV), 1),
    "causal": (
        Case(
            SCORES + "s = s.masked_fill(i[None] > i[:, None], -math.inf)" + WEIGHED,
            heads(*["1, 2, n, 32"] * 3),
            shapes=("n=300", "n=1", "n=37"),
        ),
        1,
    ),
    "window, capped": (
        Case(
            SCORES
            + "d = i[:, None] - i\ns = (3 * (s / 3).tanh()).masked_fill((d < 0) | (d >= 290), -math.inf)"
            + WEIGHED,
            heads(*["1, 1, 500, 16"] * 3),
        ),
        1,
    ),
    "triangle of ones": (
        Case(
            SCORES + "s = s.masked_fill(torch.ones(150, 150).tril() == 0, -math.inf)" + WEIGHED, QKV
        ),
        1,
    ),
    "added mask": (
        Case(SCORES + "s = s + torch.full((150, 150), -math.inf).triu(3)" + WEIGHED, QKV),
        1,
    ),
    "bias": (
        Case(
            SCORES + "s = s + b - (i[:, None] - i).abs() * 0.1" + WEIGHED,
            QKV | {"b": "randn(2, 1, 150)"},
        ),
        1,
    ),
    "library": (
        Case(
            "F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)",
            heads("1, 4, 70, 16", "1, 2, 70, 16", "1, 2, 70, 40", dtype="bfloat16"),
        ),
        1,
    ),
    "einsum, heads inside": (
        Case(
            "p = (torch.einsum('bqhd,bkhd->bhqk', q, k) / 4).softmax(-1)\nreturn torch.einsum('bhqk,bkhd->bqhd', p, v).flatten(2)",
            heads("2, 70, 3, 16", "2, 45, 3, 16", "2, 45, 3, 16", dtype="float32"),
        ),
        1,
    ),
    "divided late": (
        Case(
            "s = q @ k.mT\ne = (s - s.amax(-1, keepdim=True)).exp()\nreturn e @ v / e.sum(-1, keepdim=True)",
            heads(*["2, 70, 16"] * 3, dtype="float32"),
        ),
        1,
    ),
    "no softmax": (Case("(q @ k.mT).sigmoid().tril() @ v", QKV), 1),
    "grouped heads with computed keys": (
        Case(
            "k, v = k.tanh().repeat_interleave(3, 1), v.repeat_interleave(3, 1)\n"
            + SCORES
            + WEIGHED,
            heads("2, 6, n, 32", "2, 2, n, 32", "2, 2, n, 32"),
            shapes=("n=100", "n=70"),
        ),
        2,
    ),
    "grouped decoding": (
        Case(
            "k, v = k.repeat_interleave(3, 1), v.repeat_interleave(3, 1)\n" + SCORES + WEIGHED,
            heads("1, 6, 1, 32", "1, 2, n, 32", "1, 2, n, 32"),
            shapes=("n=1100", "n=20"),
        ),
        2,
    ),
    "decoding": (Case(SCORES + WEIGHED, heads("2, 2, 1, 16", "2, 2, 600, 16", "2, 2, 600, 16")), 2),
}
