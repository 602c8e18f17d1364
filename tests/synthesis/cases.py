"""References spelled in many ways, each with the number of launches that its best direction takes."""

from tests.synthesis.harness import Case

X = {"x": "randn(n, 40)"}
XY = {"x": "randn(n, 40)", "y": "randn(n, 40)"}
CUBE = {"x": "randn(3, 12, 20)"}
IMAGE = {"x": "randn(2, 8, 10, 12)"}
INTS = {
    "i": "randint(-50, 50, (n, 40))",
    "j": "randint(1, 9, (40,)) * (randint(0, 2, (40,)) * 2 - 1)",
}
LONG = {"x": "randn(3, 9001) * 3"}
RANGE = ("n=1..70", "n=7")


def heads(*shapes, dtype="float16"):
    return {
        name: f"randn({shape}, dtype=torch.{dtype})"
        for name, shape in zip("qkv", shapes, strict=True)
    }


QKV = heads(*["1, 2, 150, 24"] * 3)

ELEMENTWISE = {
    "activations": (
        Case(
            "F.gelu(x), F.gelu(x, approximate='tanh'), F.silu(x), F.mish(x), F.elu(x), F.softplus(x, 2.0), F.hardswish(x), F.leaky_relu(x, 0.2), F.selu(x), F.softsign(x)",
            X,
        ),
        1,
    ),
    "a wide filter": (
        Case(
            "self.conv(x)",
            {"x": "randn(2, 3, 6, 64)"},
            "self.conv = nn.Conv2d(3, 3, (3, 7), padding=(1, 2), groups=3)",
        ),
        1,
    ),
    "a causal filter at any length": (
        Case(
            "F.silu(self.conv(x)[..., : x.shape[-1]])",
            {"x": "randn(2, 3, n, dtype=float16)"},
            "self.conv = nn.Conv1d(3, 3, 4, padding=3, groups=3, dtype=float16)",
            shapes=("n=64", "n=37", "n=3"),
        ),
        1,
    ),
    "a short table": (
        Case(
            "(x * torch.tensor([0.3, 0.59, 0.11])).sum(-1), torch.tensor([[1, 5], [7, -2]])[i]",
            {"x": "randn(n, 8, 3)", "i": "randint(0, 2, (9,))"},
        ),
        2,
    ),
    "near zero": (
        Case("(x * 1e-4).tanh(), (x * 1e-6).expm1(), (x * 1e-6).log1p(), (x * 30).tanh()", X),
        1,
    ),
    "powers": (Case("x**3, x**-2, x.abs() ** 0.3, 2.0**x, x**5, x.sqrt(), x.abs() ** y", XY), 1),
    "rounding": (
        Case(
            "(x * 4).round(), (x * 4).floor(), (x * 4).trunc(), ((x * 4).int() / 2).round(), x.sign()",
            X,
        ),
        1,
    ),
    "spelled out": (
        Case(
            "F.logsigmoid(x), F.softshrink(x), F.threshold(x, 0.1, 2.0), F.smooth_l1_loss(x, y, reduction='none'), x.log().nan_to_num()",
            XY,
        ),
        1,
    ),
    "integers": (
        Case(
            "i // j, i % j, torch.div(i, j, rounding_mode='trunc'), i / j, (i & 7) << 2, i.abs().clamp(max=9), ~i",
            INTS,
        ),
        1,
    ),
    "booleans": (
        Case(
            "(x > 0) & ~(y > 0.5), torch.where(x > y, x, 0.0), (x > 0) * y, x.masked_fill(y < 0, -math.inf), (x > 0) | (y > 0)",
            XY,
        ),
        1,
    ),
    "nan spreads": (Case("x.log().relu(), torch.maximum(x.log(), y), x.log().clamp(-1, 1)", XY), 1),
    "bytes wrap": (
        Case(
            "(b + 200) >> 1, (b - 3).float(), b > 100",
            {"b": "randint(0, 256, (n, 33), dtype=torch.uint8)"},
        ),
        1,
    ),
    "doubles": (
        Case(
            "(x * 0.1).exp().tanh() + x.clamp(min=0.1) / 3",
            {"x": "randn(n, 9, dtype=torch.float64)"},
        ),
        1,
    ),
    "mixed types": (
        Case(
            "x * w + 1, x.float().sum(-1) * 0",
            {"x": "randn(n, 4, dtype=bfloat16)", "w": "randn(4)"},
        ),
        2,
    ),
    "broadcast": (
        Case(
            "a[:, None, :] * b[None, :, None] + c",
            {"a": "randn(n, 33)", "b": "randn(7)", "c": "randn(())"},
            shapes=RANGE,
        ),
        1,
    ),
    "transpose": (Case("x.permute(2, 0, 1).reshape(20, -1) * 2", CUBE), 1),
    "add transposed": (Case("x + x.T", {"x": "randn(n, n)"}, n=70), 1),
    "slices": (Case("x[:, 1::3, -7:] + x[1, :4, 2:9].flip(-1)", CUBE), 1),
    "halves": (
        Case("a, b = x.chunk(2, -1)\nreturn torch.cat((-b, a), -1) * y", XY, shapes=RANGE),
        1,
    ),
    "pairs": (Case("torch.stack((-x[:, 1::2], x[:, ::2]), -1).flatten(1) + x", X), 1),
    "uneven cat": (Case("torch.cat((x, y[:, :7].exp(), x[:, :1]), 1)", XY), 1),
    "pad, roll, repeat": (Case("F.pad(x, (2, 3, 1, 0), value=1.5).roll(4, 1).repeat(2, 1)", X), 1),
    "repeat_interleave": (Case("x.repeat_interleave(3, dim=1) + 1", CUBE), 1),
    "positions": (
        Case("(x * arange(40)).tril(2) + (arange(x.shape[0])[:, None] % 3 == 0)", X, shapes=RANGE),
        1,
    ),
    "gathers": (
        Case(
            "F.embedding(i, t) + t[i - 9] + t.gather(0, i[:, None].expand(-1, 24))",
            {"t": "randn(9, 24)", "i": "randint(0, 9, (n,))"},
        ),
        1,
    ),
    "scalars": (
        Case(
            "x * s + k + x.shape[0] ** -0.5 + torch.tensor(2.0)",
            X | {"s": "0.25", "k": "n"},
            shapes=("n=4", "n=9"),
        ),
        1,
    ),
    "structure": (Case("{'a': [x + 1, None], 'b': (x * 2,)}", X), 1),
    "in place": (Case("x.mul_(0.9).add_(y, alpha=0.1)\ny.sub_(x)\nreturn x", XY), 1),
    "in place, shifted": (Case("x[:, 1:] = x[:, :-1] * 2\nx[0] = 3.0\nreturn x + 1", X), 1),
    "pooling": (
        Case(
            "F.max_pool2d(x.relu(), 3, 2, 1) + F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)",
            IMAGE,
        ),
        1,
    ),
    "pooling, ceil": (Case("F.max_pool2d(x, 3, ceil_mode=True)", IMAGE), 1),
    "depthwise": (
        Case("self.conv(x).relu()", IMAGE, "self.conv = nn.Conv2d(8, 16, 3, 2, 1, groups=8)"),
        1,
    ),
    "causal filter": (
        Case(
            "F.silu(self.conv(x)[..., : x.shape[-1]])",
            {"x": "randn(2, 6, n)"},
            "self.conv = nn.Conv1d(6, 6, 4, padding=3, groups=6)",
            ("n=37", "n=64"),
        ),
        1,
    ),
    "resampling": (
        Case(
            "F.pixel_shuffle(x, 2).relu(), F.interpolate(x, scale_factor=2), F.pad(x, (1, 2, 2, 0), 'reflect')",
            IMAGE,
        ),
        3,
    ),
    "pooling a free length": (
        Case("F.max_pool1d(x, 3, 2, 1)", {"x": "randn(2, 3, n)"}, shapes=("n=4..90",)),
        1,
    ),
    "padded to a multiple": (
        Case(
            "F.pad(x, (0, 0, 0, -x.shape[0] % 8)) * 2, x.roll(3, 0) * 2",
            X,
            shapes=("n=9..41", "n=12"),
        ),
        2,
    ),
    "branch on one row": (
        Case(
            "x * 2 / max(x.shape[0] - 1, 1) if x.shape[0] > 1 else x + 1",
            X,
            shapes=("n=8", "n=1", "n=5"),
        ),
        1,
    ),
    "slice from the end": (Case("x[-8:] * 2", X, shapes=("n=2..20",)), 1),
    "wide mask": (
        Case("i & 0xF0000000", {"i": "randint(-(2**31), 2**31, (40,), dtype=torch.int32)"}),
        1,
    ),
    "awkward names": (
        Case(
            "inputs * float + grid", {"inputs": "randn(9)", "float": "randn(9)", "grid": "randn(9)"}
        ),
        1,
    ),
    "rebound buffer": (
        Case(
            "self.mean = 0.9 * self.mean + x[0]\nreturn x[0] - self.mean",
            X,
            "self.register_buffer('mean', randn(40))",
        ),
        1,
    ),
    "frozen batch norm": (
        Case(
            "self.norm(x)",
            IMAGE,
            "self.norm = nn.BatchNorm2d(8); self.norm.train = lambda _: None; self.norm.training = False",
        ),
        1,
    ),
}

REDUCTIONS = {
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

LONG_ROWS = {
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

LOOP = """
state = {start}
states = []
for t in {steps}:
    state = {update}
    states.append({result})
return {stacked}
"""


def loop(
    update,
    start="torch.zeros_like(x[:, 0])",
    steps="range(x.shape[1])",
    result="state",
    stacked="torch.stack(states, 1)",
    length=9,
):
    body = LOOP.format(start=start, steps=steps, update=update, result=result, stacked=stacked)
    return Case(
        body, {"a": f"rand(2, {length}, 24)", "x": f"randn(2, {length}, 24)", "h": "randn(2, 24)"}
    )


RECURRENCES = {
    "gated": (loop("a[:, t] * state + x[:, t]", length=270), 1),
    "from a state": (
        loop(
            "state + (x[:, t] - state) * a[:, t].sigmoid()",
            start="h",
            stacked="torch.stack(states), state",
        ),
        2,
    ),
    "backward": (
        loop(
            "x[:, t] + 0.9 * a[:, t] * state",
            steps="reversed(range(9))",
            stacked="torch.stack(states[::-1], 1)",
        ),
        1,
    ),
    "read out": (
        loop(
            "state * a[:, t, :, None] + x[:, t, :, None] * h[:, None, :12]",
            start="torch.zeros(2, 24, 12)",
            result="(state * x[:, t, None, :12]).sum(-1)",
        ),
        2,
    ),
    "slices": (
        loop(
            "a[:, t : t + 1] * state - x[:, t : t + 1]",
            start="h[:, None]",
            result="state.tanh()",
            stacked="torch.cat(states, 1)",
        ),
        1,
    ),
}

AB = {"a": "randn(n, 200, dtype=float16)", "b": "randn(200, 72, dtype=float16) / 10"}
PRODUCTS = {
    "epilogue": (
        Case("F.gelu(self.linear(x)) + 1", X, "self.linear = nn.Linear(40, 70)", RANGE),
        1,
    ),
    "free sequence": (
        Case(
            "self.linear(x).relu()",
            {"x": "randn(2, n, 40)"},
            "self.linear = nn.Linear(40, 24)",
            RANGE,
        ),
        1,
    ),
    "deep": (Case("(a @ b).relu()", AB, n=130), 1),
    "transposed": (Case("(b.T @ a.T).T * 2", AB, n=33), 1),
    "batched": (
        Case(
            "torch.einsum('bik,bjk->bji', a, b).sigmoid()",
            {"a": "randn(3, 20, 150)", "b": "randn(3, 33, 150)"},
        ),
        1,
    ),
    "gated": (Case("g, u = (a @ b).chunk(2, -1)\nreturn F.silu(g) * u", AB, n=40), 1),
    "two of one input": (
        Case(
            "self.g(x).sigmoid() * self.u(x)",
            X,
            "self.g = nn.Linear(40, 24); self.u = nn.Linear(40, 24)",
        ),
        1,
    ),
    "chain": (
        Case(
            "self.net(x)",
            X,
            "self.net = nn.Sequential(nn.Linear(40, 300), nn.ReLU(), nn.Linear(300, 300))",
        ),
        2,
    ),
    "nibbles": (
        Case(
            "w = torch.stack((p & 15, p >> 4), -1).view(40, -1, 64).half() - 8\nreturn x @ (w * s[..., None]).view(40, -1).T",
            {
                "x": "randn(n, 192, dtype=float16)",
                "p": "randint(0, 256, (40, 96), dtype=torch.uint8)",
                "s": "rand(40, 3, dtype=float16)",
            },
            shapes=("n=5", "n=1"),
        ),
        2,
    ),
    "gathered rows": (Case("a[i] @ b", AB | {"i": "randint(0, n, (20,))"}), 1),
    "vector": (Case("a @ b[:, :1], a @ b[:, 1]", AB), 1),
    "split depth": (
        Case("(a @ b).tanh()", {"a": "randn(4, 4096) / 64", "b": "randn(4096, 20)"}),
        2,
    ),
    "summed": (
        Case(
            "(self.linear(x) / 2 * s).mean(-1), (b @ b.T + 1).sum(0)",
            {"x": "randn(2, n, 40)", "s": "randn(n, 1)", "b": "randn(30, 9)"},
            "self.linear = nn.Linear(40, 70)",
        ),
        5,
    ),
    "reassociated": (Case("(q @ k.mT) @ v", heads(*["2, 3, 200, 16"] * 3, dtype="float32")), 2),
    "distance": (
        Case(
            "(x.pow(2).sum(-1)[:, None] - 2 * x @ c.T + c.pow(2).sum(-1)).amin(-1)",
            X | {"c": "randn(300, 40)"},
        ),
        3,
    ),
    "loss": (
        Case(
            "F.cross_entropy(self.head(x), t, reduction='none')",
            X | {"t": "randint(0, 600, (n,))"},
            "self.head = nn.Linear(40, 600)",
        ),
        2,
    ),
    "nearest": (
        Case("(c.pow(2).sum(-1) - 2 * x @ c.T).argmin(-1)", X | {"c": "randn(300, 40)"}),
        3,
    ),
    "convolution": (
        Case(
            "F.max_pool2d(self.conv(x).relu(), 2)",
            {"x": "randn(2, 16, 8, 6, dtype=float16)"},
            "self.conv = nn.Conv2d(16, 24, 3, padding=1, dtype=float16)",
        ),
        3,
    ),
    "upsampling": (Case("self.up(x).tanh()", IMAGE, "self.up = nn.ConvTranspose2d(8, 6, 2, 2)"), 3),
    "transposed convolution": (
        Case(
            "self.up(x)",
            IMAGE,
            "self.up = nn.ConvTranspose2d(8, 6, (3, 5), (2, 3), (1, 4), 1, groups=2)",
        ),
        3,
    ),
    "transposed, dilated": (
        Case("self.up(x)", CUBE, "self.up = nn.ConvTranspose1d(12, 5, 3, 1, 1, dilation=2)"),
        3,
    ),
    "transposed convolution, every setting": (
        Case(
            "self.conv(x).tanh()",
            IMAGE,
            "self.conv = nn.ConvTranspose2d(8, 12, (3, 4), (2, 3), (1, 4), (1, 0), 2, True, (2, 1))",
        ),
        3,
    ),
    "transposed convolution to few channels": (
        Case(
            "self.conv(x) * x[:, :6, :1, :1]",
            {"x": "randn(2, 8, 20, 21)"},
            "self.conv = nn.ConvTranspose2d(8, 6, 4, 2, 1)",
        ),
        3,
    ),
    "transposed convolution, then a norm": (
        Case(
            "F.group_norm(self.conv(x).relu(), 2)",
            {"x": "randn(2, 3, 4, 9, 10)"},
            "self.conv = nn.ConvTranspose3d(3, 8, 3, 2, 1)",
        ),
        4,
    ),
    "convolution of three channels at any height": (
        Case(
            "self.conv(x).relu()",
            {"x": "randn(2, 3, n, 41)"},
            "self.conv = nn.Conv2d(3, 40, (3, 5), (1, 2), (2, 1), (2, 1))",
            shapes=("n=21", "n=6"),
        ),
        3,
    ),
    "fp32 from a rough product and corrections": (
        Case(
            "(a @ b).relu(), (c @ a.T).amax(1), (a @ c.T).logsumexp(1)",
            {
                "a": "randn(300, 200).index_fill(1, arange(1), 1.0).index_put((arange(1), arange(1)), torch.tensor(math.inf))",
                "b": "randn(200, 130)",
                "c": "randn(140, 200).abs()",
            },
        ),
        7,
    ),
    "pooling on one wide tile": (
        Case(
            "y = self.conv(x)\n"
            "mixed = y[..., ::2, ::2] - y[..., ::2, 1::2] * 2 + y[..., 1::2, ::2] * y[..., 1::2, 1::2]\n"
            "return mixed, F.max_pool2d(self.other(x[:1]), (1, 2))",
            {"x": "randn(3, 8, 22, 28)"},
            "self.conv, self.other = nn.Conv2d(8, 40, 3), nn.Conv2d(8, 20, 3)",
        ),
        6,
    ),
    "pooling moved into the filters": (
        Case(
            "F.avg_pool2d(self.conv(x) * 3 - x[:1, :6, :1, :1], (2, 3)).tanh()",
            {"x": "randn(2, 8, 21, 25)"},
            "self.conv = nn.Conv2d(8, 6, (3, 4), (2, 1), 1, (1, 2))",
        ),
        3,
    ),
    "pooling moved into transposed filters": (
        Case(
            "F.avg_pool3d(self.conv(x), 2)",
            {"x": "randn(2, 3, 4, 5, 6)"},
            "self.conv = nn.ConvTranspose3d(3, 8, (3, 3, 5), (2, 2, 4), 1)",
        ),
        3,
    ),
    "triangle of a product": (
        Case("(a @ b).triu(3)", {"a": "randn(150, 160)", "b": "randn(160, 140)"}),
        1,
    ),
    "grouped convolution": (
        Case(
            "self.conv(x).tanh()", IMAGE, "self.conv = nn.Conv2d(8, 12, (3, 2), 2, 1, 2, groups=2)"
        ),
        3,
    ),
}

SCORES = "s = (q @ k.transpose(-1, -2)).float() * 0.2\ni = arange(q.shape[-2])\n"
WEIGHED = "\nreturn s.softmax(-1).to(v.dtype) @ v"
ATTENTION = {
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

FAMILIES = {
    "elementwise": ELEMENTWISE,
    "reduction": REDUCTIONS,
    "long row": LONG_ROWS,
    "recurrence": RECURRENCES,
    "product": PRODUCTS,
    "attention": ATTENTION,
}
ALL = {
    f"{family}: {name}": entry
    for family, cases in FAMILIES.items()
    for name, entry in cases.items()
}
