"""Seeded convolutions and matrix products, with what may come before and after them."""

import random

import pytest

from tests.synthesis.harness import Case

AFTER_CONVOLUTION = (
    "y",
    "y.relu() + 1",
    "F.max_pool{rank}d(y.tanh(), 2)",
    "F.avg_pool{rank}d(y.float() * 2, 2).to(y.dtype)",
    "y.amin(1)",
    "y.softmax(1)",
    "y.sigmoid().flatten(2).mean(-1)",
    "y.flatten(2).mT * y.flatten(2)[:, :1].mT",
)
AFTER_PRODUCT = (
    "y",
    "y.relu().mT",
    "y.masked_fill(torch.ones_like(y, dtype=torch.bool).triu(-7), 1.0)",
    "y.amax(-1)",
    "y.logsumexp(-2)",
    "y[..., ::2] * y[..., 1::2]",
)


def convolution(seed):
    pick = random.Random(seed)
    rank, groups = pick.choice((1, 2, 2, 2, 3)), pick.choice((1, 1, 2))
    transposed, dtype = pick.random() < 0.5, pick.choice(("float32", "float32", "float16"))

    def each(*options):
        return tuple(pick.choice(options) for _ in range(rank))

    channels, outputs = groups * pick.choice((2, 3, 8, 20)), groups * pick.choice((3, 16, 36))
    size, stride, dilation = each(1, 2, 3, 4), each(1, 1, 2, 2, 3), each(1, 1, 1, 2)
    padding = tuple(pick.randrange(n) for n in size)
    space = each(*{1: (150, 256), 2: (12, 17, 24), 3: (10, 11)}[rank])
    extra = f", output_padding={tuple(pick.randrange(n) for n in stride)}" * transposed
    kind = f"Conv{'Transpose' * transposed}{rank}d"
    layer = f"nn.{kind}({channels}, {outputs}, {size}, {stride}, {padding}"
    return Case(
        f"y = self.conv(x)\nreturn {pick.choice(AFTER_CONVOLUTION).format(rank=rank)}",
        {"x": f"randn(n, {channels}, *{space}, dtype=torch.{dtype})"},
        f"self.conv = {layer}, dilation={dilation}, groups={groups}{extra}, dtype=torch.{dtype})",
        shapes=pick.choice((("n=2",), ("n=2", "n=1"))),
    )


def product(seed):
    pick = random.Random(seed)
    rows, depth, columns = (
        pick.choice((40, 130, 300)),
        pick.choice((72, 150, 256)),
        pick.choice((34, 128, 290)),
    )
    batch, dtype = pick.choice(("", "2, ")), pick.choice(("float32", "float32", "float16"))
    left = pick.choice((f"randn({batch}n, {depth})", f"randn({batch}{depth}, n)"))
    right = pick.choice((f"randn({batch}{depth}, {columns})", f"randn({batch}{columns}, {depth})"))
    a, b = "a" + ".mT" * left.endswith("n)"), "b" + ".mT" * right.endswith(f"{depth})")
    return Case(
        f"y = {a}{pick.choice(('', '.tanh()'))} @ {b}\nreturn {pick.choice(AFTER_PRODUCT)}",
        {"a": f"{left}.to(torch.{dtype})", "b": f"({right} / 8).to(torch.{dtype})"},
        shapes=pick.choice(((f"n={rows}",), (f"n={rows}", "n=9"))),
    )


@pytest.mark.parametrize("make", [convolution, product])
@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 150))]
)
def test_every_direction_matches_the_reference(interpret, make, seed):
    assert interpret(make(seed)).launches
