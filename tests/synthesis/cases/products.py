from tests.synthesis.cases.inputs import CUBE, IMAGE, RANGE, X, heads
from tests.synthesis.harness import Case

AB = {"a": "randn(n, 200, dtype=float16)", "b": "randn(200, 72, dtype=float16) / 10"}
PRODUCTS = {
    "unpadded, at any size of image": (
        Case(
            "self.conv(x)",
            {"x": "randn(n - 4, 8, n, n + 2)"},
            "self.conv = nn.Conv2d(8, 16, 4)",
            ("n=7", "n=6"),
        ),
        3,
    ),
    "computed operand, shared by a batch": (
        Case(
            "x @ w.tanh().mT.expand(3, -1, -1)", {"x": "randn(3, 70, 40)", "w": "randn(1, 24, 40)"}
        ),
        2,
    ),
    "a loss over all of it": (
        Case(
            "F.mse_loss((a @ b).float(), y)",
            AB | {"y": "randn(n, 72)"},
            shapes=("n=150", "n=3"),
        ),
        3,
    ),
    "reduced over a short axis too": (
        Case(
            "(t @ b).square().mean((1, 2)), (t @ b.abs()).amax(2).amax(1)",
            {"t": "randn(64, 4, 32)", "b": "randn(32, 64)"},
        ),
        7,
    ),
    "beside one that is the same at every depth": (
        Case("a @ b + a[:, :1].expand(-1, 24) @ b[:1].expand(24, -1)", AB),
        1,
    ),
    "its largest size": (Case("(a @ b).abs().max()", AB, n=150), 3),
    "bytes with scales": (
        Case(
            "(a.float() * s) @ (t * b).T",
            {
                "a": "randint(-128, 128, (n, 200), dtype=torch.int8)",
                "b": "randint(256, (72, 200), dtype=torch.uint8)",
                "s": "rand(n, 1)",
                "t": "rand(72, 1)",
            },
            n=9,
        ),
        2,
    ),
    "fp8 by half, in fp32": (
        Case("a.float() @ c.float() / 3", AB | {"c": "randn(200, 72).to(torch.float8_e5m2)"}, n=70),
        2,
    ),
    "nearest of a few, for many": (
        Case(
            "(c.float().square().sum(-1) - 2 * (x @ c.T).float()).amin(-1).half()",
            {"x": "randn(n, 24, dtype=float16)", "c": "randn(300, 24, dtype=float16)"},
            shapes=("n=4200", "n=70"),
        ),
        2,
    ),
    "a small vocabulary, for many": (
        Case(
            "s = (x @ (w * 2)).float()\nreturn s.logsumexp(-1).half(), s.amax(-1).half()",
            {"x": "randn(4100, 16, dtype=float16)", "w": "randn(16, 256, dtype=float16) / 8"},
        ),
        1,
    ),
    "maxima of groups": (
        Case(
            "torch.einsum('qtd,nsd->qnts', q, d).amax(-1)",
            {"q": "randn(3, 10, 32)", "d": "randn(4, 70, 32)"},
        ),
        2,
    ),
    "distances": (
        Case("torch.cdist(x, y).amin(-1)", {"x": "randn(50, 40)", "y": "randn(70, 40)"}),
        3,
    ),
    "entropy of logits": (
        Case("p = (a @ b).float().log_softmax(-1)\nreturn (p.exp() * p).sum(-1).half()", AB, n=70),
        2,
    ),
    "labels on the diagonal": (
        Case("F.cross_entropy((a @ b).float(), arange(n), reduction='none').half()", AB, n=70),
        2,
    ),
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
    "nibbles by division": (
        Case(
            "x @ torch.stack((p // 16, p % 16), 1).view(-1, 40).bfloat16()",
            {
                "x": "randn(n, 128, dtype=bfloat16)",
                "p": "randint(0, 256, (64, 40), dtype=torch.uint8)",
            },
        ),
        2,
    ),
    "fields of signed bytes": (
        Case(
            "x @ ((p.int() & 96) >> 5).half() + x @ (((p >> 6) & 15).half() - 3) + x @ (p >> 4).half()",
            {
                "x": "randn(n, 72, dtype=float16)",
                "p": "randint(-128, 128, (72, 40), dtype=torch.int8)",
            },
        ),
        1,
    ),
    "zero points": (
        Case(
            "x @ ((p & 15).int() - z.int()).bfloat16() + x @ ((p >> 4).bfloat16() - s) + x @ p.bfloat16()",
            {
                "x": "randn(n, 72, dtype=bfloat16)",
                "p": "randint(-128, 128, (72, 40), dtype=torch.int8)",
                "z": "randint(0, 16, (40,), dtype=torch.uint8)",
                "s": "rand(40, dtype=bfloat16)",
            },
        ),
        1,
    ),
    "fp8 weights with block scales": (
        Case(
            "x @ (w.half().view(2, 32, 3, 32) * s[:, None, :, None]).view(64, 96).T + x @ w.half().T",
            {
                "x": "randn(n, 96, dtype=float16)",
                "w": "randn(64, 96).to(torch.float8_e4m3fn)",
                "s": "rand(2, 3, dtype=float16)",
            },
        ),
        1,
    ),
    "int8 weights by columns": (
        Case(
            "x @ w.half() * s",
            {
                "x": "randn(n, 200, dtype=float16)",
                "w": "randint(-128, 128, (200, 48), dtype=torch.int8)",
                "s": "rand(48, dtype=float16)",
            },
        ),
        1,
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
