from tests.synthesis.cases.inputs import CUBE, IMAGE, LONG, RANGE, XY, X
from tests.synthesis.harness import Case

REDUCTIONS = {
    "both extremes": (Case("tuple(x.aminmax(dim=1))", X), 1),
    "the front of a sort": (
        Case("v, i = x.sort(descending=True)\nreturn v[:, 1:4], i[:, 2], x.argsort()[..., :3]", X),
        1,
    ),
    "running extremes": (Case("x.cummax(1)[0], x.cummin(1)[0], (x * 30).logcumsumexp(1)", X), 1),
    "any norm": (Case("x.norm(3, 1), x.norm(0.5, 1), x.renorm(2, 0, 6)", X), 1),
    "sums that skip NaN": (Case("x.log().nanmean(1), x.relu().count_nonzero(1)", X), 1),
    "bags": (
        Case(
            "F.embedding_bag(i, x, mode='sum', per_sample_weights=w) + F.embedding_bag(i, x)",
            X | {"i": "randint(n, (7, 12))", "w": "randn(7, 12)"},
        ),
        1,
    ),
    "short distances": (Case("torch.cdist(x, y, p=1)", XY), 1),
    "each axis": (Case("x.sum(0), x.amax(1), x.mean(2), x.amin((0, 2))", CUBE), 4),
    "all": (Case("(x - y).pow(2).mean()", XY, shapes=RANGE), 1),
    "rms": (
        Case(
            "h = x + y\nreturn h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6), h",
            XY,
            shapes=RANGE,
        ),
        1,
    ),
    "rms_norm": (
        Case(
            "self.norm(x)",
            {"x": "randn(n, 96, dtype=bfloat16)"},
            "self.norm = nn.RMSNorm(96, dtype=bfloat16)",
        ),
        1,
    ),
    "layer norm, free width": (
        Case("F.layer_norm(x, x.shape[-1:])", {"x": "randn(6, n) + 50"}, shapes=("n=20..300",)),
        1,
    ),
    "layer norm, segments": (
        Case("self.norm(x)", {"x": "randn(n, 320)"}, "self.norm = nn.LayerNorm(320)"),
        1,
    ),
    "group norm": (Case("F.silu(self.norm(x))", IMAGE, "self.norm = nn.GroupNorm(4, 8)"), 1),
    "instance norm": (Case("self.norm(x)", IMAGE, "self.norm = nn.InstanceNorm2d(8)"), 1),
    "batch norm": (Case("self.norm(x).relu()", IMAGE, "self.norm = nn.BatchNorm2d(8)"), 2),
    "softmax down": (Case("x.softmax(1), x.log_softmax(1)", CUBE), 1),
    "softmax, empty rows": (Case("x.masked_fill(y[:, :1] > 0, -math.inf).softmax(-1)", XY), 1),
    "logsumexp": (Case("x.masked_fill(y[:, :1] > 0, -math.inf).logsumexp(-1)", XY), 1),
    "spread": (
        Case(
            "x.var(-1), x.std(-1, unbiased=False), x.norm(dim=-1), x.norm(1, dim=-1), x.prod(-1)", X
        ),
        1,
    ),
    "places": (
        Case("r = x.round()\nreturn *r.max(1), r.argmin(1), x.log().argmax(1), x.log().amax(1)", X),
        1,
    ),
    "any and all": (Case("(x > 2).any(1), (x > -2).all(1), (x > 0).sum(1)", X), 1),
    "groups": (
        Case(
            "g = x.view(x.shape[0], -1, 16)\ns = g.abs().amax(-1, keepdim=True) / 127\nreturn (g / s).round().to(torch.int8).view(x.shape), s",
            {"x": "randn(3, n)"},
            shapes=("n=64", "n=96"),
        ),
        1,
    ),
    "fp8": (Case("(x / (x.abs().amax(-1, keepdim=True) / 448)).to(torch.float8_e4m3fn)", X), 1),
    "cross entropy": (
        Case(
            "F.cross_entropy(x, t - 1, weight=w, ignore_index=-1)",
            X | {"t": "randint(0, 3, (n,))", "w": "rand(40)"},
            n=30,
        ),
        2,
    ),
    "per pixel loss": (
        Case("F.cross_entropy(x, t, reduction='none')", CUBE | {"t": "randint(0, 12, (3, 20))"}),
        1,
    ),
    "smoothed labels": (
        Case(
            "F.cross_entropy(x, t, label_smoothing=0.1, reduction='none')",
            X | {"t": "randint(0, 40, (n,))"},
        ),
        1,
    ),
    "bag": (
        Case("F.embedding(i, t).mean(1)", {"t": "randn(9, 24)", "i": "randint(0, 9, (n, 11))"}),
        1,
    ),
    "normalised halves": (
        Case(
            "h = F.normalize(x, dim=-1)\na, b = h.chunk(2, -1)\nreturn torch.cat((b, -a), -1) + h",
            X,
        ),
        1,
    ),
    "in place norm": (
        Case("y.add_(x)\nx.copy_(y * y.pow(2).mean(-1, keepdim=True).rsqrt())\nreturn x, y", XY),
        1,
    ),
    "adaptive pool": (Case("F.adaptive_avg_pool2d(x, (2, 1))", IMAGE), 1),
    "top k": (
        Case(
            "w, i = x.softmax(-1).topk(4, -1)\nreturn w / w.sum(-1, keepdim=True), i",
            {"x": "randn(n, 64)"},
            shapes=RANGE,
        ),
        1,
    ),
    "top k among ties and near ties": (
        Case(
            "tuple(x.topk(5, -1))",
            {"x": "1 + (randn(n, 96).argsort(-1) * 2.0**-23).index_fill(1, arange(40), 0.0)"},
        ),
        1,
    ),
    "bottom k": (Case("tuple(x.topk(3, 1, largest=False))", CUBE), 1),
    "running sums": (Case("x.cumsum(1), (x * 0.1 + 1).cumprod(1)", CUBE), 1),
    "reversed sum": (Case("x.flip(1).cumsum(1).flip(1)", X), 1),
}

TWO_LONG = LONG | {"y": "randn(3, 9001) * 2 + 40"}
LONG_ROWS = {
    "top-k": (Case("tuple(x.topk(3))", {"x": "randn(2, n)"}, shapes=("n=9001", "n=70")), 3),
    "least k, among NaN": (
        Case("tuple(x.sqrt().topk(3, largest=False))", {"x": "randn(2, 29 * 311)"}),
        3,
    ),
    "running log-sum-exp": (
        Case("x.masked_fill(arange(9001) < 5000, -math.inf).logcumsumexp(1)", LONG),
        1,
    ),
    "entropy": (Case("p = x.log_softmax(-1)\nreturn -(p.exp() * p).sum(-1)", LONG), 1),
    "entropy of some": (
        Case(
            "p = x.masked_fill(arange(9001) < 8500, -math.inf).softmax(-1)\nreturn torch.xlogy(p, p).sum(-1)",
            LONG,
        ),
        1,
    ),
    "expectation": (Case("(x.softmax(-1) * y).sum(-1), y.amax(-1), x.argmax(-1)", TWO_LONG), 1),
    "divergence": (
        Case(
            "F.kl_div((x / 2).log_softmax(-1), (y / 2).softmax(-1), reduction='batchmean')",
            TWO_LONG,
        ),
        2,
    ),
    "spread of a narrow distribution": (
        Case(
            "i = arange(9001.0)\np = (x - (i - 8000) ** 2 / 8).softmax(-1)\n"
            "return (p * (i - (p * i).sum(-1, True)) ** 2).sum(-1)",
            LONG,
        ),
        1,
    ),
    "variance below the maximum": (Case("(x - x.amax(-1, True)).var(-1)", LONG), 1),
    "range of integers": (
        Case("(i - i.amin(-1, True)).amax(-1)", {"i": "randint(2**40, (3, 9001))"}),
        1,
    ),
    "huge scores": (Case("((x * 1e31).log_softmax(-1) * y.abs()).mean(-1)", TWO_LONG), 1),
    "soft labels": (Case("(y * (x - x.logsumexp(-1, True))).mean(-1)", TWO_LONG), 1),
    "smoothed labels": (
        Case("F.cross_entropy(x, t, label_smoothing=0.3)", LONG | {"t": "randint(9001, (3,))"}),
        2,
    ),
    "softmax": (Case("(x / 0.7).softmax(-1)", LONG), 1),
    "softmax by hand": (
        Case(
            "e = (x - x.max(-1, keepdim=True)[0]).exp()\nreturn e / e.sum(-1, keepdim=True)", LONG
        ),
        1,
    ),
    "mostly masked": (
        Case("x.masked_fill(arange(9001) < 8500, -math.inf).log_softmax(-1)", LONG),
        1,
    ),
    "offset variance": (Case("F.layer_norm(x + 100, (9001,)).half(), x + 1", LONG), 1),
    "group norm": (
        Case("self.norm(x)", {"x": "randn(1, 6, 50, 61)"}, "self.norm = nn.GroupNorm(2, 6)"),
        1,
    ),
    "free planes": (
        Case(
            "self.norm(x)",
            {"x": "randn(1, 6, n, n)"},
            "self.norm = nn.GroupNorm(2, 6)",
            ("n=64", "n=5"),
        ),
        1,
    ),
    "two passes": (
        Case("(x - x.mean(-1, keepdim=True)).abs().amax(-1, keepdim=True) * x", LONG),
        1,
    ),
    "places": (Case("tuple(x.round().max(-1))", {"x": "randn(2, 20000)"}), 2),
    "columns": (Case("x.var(0), x.argmax(0)", {"x": "randn(700, 20)"}), 2),
    "ignored rows": (
        Case(
            "F.cross_entropy(x, t, reduction='none')", LONG | {"t": "torch.tensor([5, -100, 9000])"}
        ),
        1,
    ),
    "running sum": (Case("x.abs().cumsum(-1)", LONG), 1),
}
