from tests.synthesis.cases.inputs import CUBE, IMAGE, INTS, RANGE, XY, X
from tests.synthesis.harness import Case

ELEMENTWISE = {
    "comparisons in the tensor's own type": (
        Case(
            "u > -1, u < 300, u == k, x >= t, t > x",
            {
                "u": "randint(256, (n, 40), dtype=torch.uint8)",
                "k": "torch.tensor(263)",
                "x": "torch.full((n, 40), 0.7)",
                "t": "torch.tensor(0.7, dtype=torch.float64)",
            },
        ),
        2,
    ),
    "a conjugate's imaginary part": (
        Case("torch.view_as_complex(x).conj().imag * 2", {"x": "randn(n, 20, 2)"}),
        1,
    ),
    "diagonals": (
        Case("x.diagonal(-3, 2, 1).exp(), torch.diag_embed(x[0, :, 0]) + torch.eye(12)", CUBE),
        2,
    ),
    "patches": (Case("F.unfold(x, 3, padding=1, stride=2).relu()", IMAGE), 1),
    "hyperbolic": (Case("x.sinh(), (x / 1e4).sinh(), x.cosh(), (x / 4).tan()", X), 1),
    "complex rotation": (
        Case(
            "z = torch.view_as_complex(x.view(n, 20, 2))\n"
            "turn = torch.polar(torch.ones_like(y[0, :20]), y[0, :20])[None]\n"
            "return torch.view_as_real(z * turn * y[:, :1] - torch.complex(x[:, 20:], y[:1, 20:])).flatten(1)",
            XY,
        ),
        1,
    ),
    "top two of eight": (Case("tuple(x[:, :8].softmax(-1).topk(2))", X), 1),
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
    "angles": (
        Case("torch.atan2(x, y), x.atan(), (x / 2).asin(), (x / 2).acos(), x.deg2rad()", XY),
        1,
    ),
    "special functions": (
        Case(
            "x.erfc(), x.tanh().erfinv(), x.asinh(), (x.abs() + 1).acosh(), (x / 9).atanh(),"
            " (x.abs() + 3).lgamma(), x.sinc(), torch.special.entr(x), torch.hypot(x, y)",
            XY,
        ),
        1,
    ),
    "signs and fractions": (
        Case("x.copysign(y), x.copysign(-1), x.frac(), x.round().heaviside(y)", XY),
        1,
    ),
    "extremes that skip NaN": (Case("x.log().fmax(y.log()), x.log().fmin(y.log())", XY), 1),
    "buckets": (
        Case(
            "e = torch.tensor([-1.0, 0.0, 0.5, 2.0])\nx = (x * 2).round() / 2 + 0 * y.log()\n"
            "return torch.bucketize(x, e), torch.bucketize(x, e, out_int32=True, right=True)",
            XY,
        ),
        1,
    ),
    "a ramp": (Case("x * torch.linspace(-1, 3, 40) + torch.logspace(0, 1, 40)", X), 1),
    "circular padding": (Case("F.pad(x, (2, 0, 1, 3), 'circular') * 2", IMAGE), 1),
    "shuffled and turned": (Case("F.channel_shuffle(x, 4).rot90(1, (2, 3)).relu()", IMAGE), 1),
    "sampled on a grid": (
        Case(
            "F.grid_sample(x, g, align_corners=False)",
            IMAGE | {"g": "rand(2, 5, 7, 2) * 2.4 - 1.2"},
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
