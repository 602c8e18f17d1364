"""Seeded runs of writes into a tensor, with reads before, between and after them."""

import random

import pytest

from tests.synthesis.harness import Case

INPUTS = {
    "c": "randn(4, 24, 8)",
    "x": "randn(4, 3, 8)",
    "p": "torch.randperm(12)[:3] * 2 - 9",
    "r": "randint(20, (4,))",
}
WINDOWS = {
    "c[:, 2:5]": "x",
    "c[:, 3:12:3]": "x",
    "c[:, -4]": "x[:, 1]",
    "c[1:3, 3:6, 2:]": "x[:2, :, :6]",
    "c[2][4:7]": "x[0]",
    "c[:, p]": "x",
    "c[1, p]": "x[3]",
    "c[arange(4), r]": "x[:, 2]",
    "c[arange(4), r + 1, 3]": "x[:, 0, 0]",
    "c[arange(4)[:, None], p]": "x",
    "c[:, p, arange(3)]": "x[..., 0]",
    "c.view(-1, 8)[p * 3]": "x[1]",
    "c.view(4, 6, 4, 8)[arange(4), r // 4, r % 4]": "x[:, 0]",
    "c.transpose(0, 1)[p]": "x.transpose(0, 1)",
}
VALUES = ["{}", "{} * 2", "{}.softmax(-1)", "{}.cumsum(-1)", "{}.sum(-1, True)", "1.5", "{}[None]"]
OTHERS = [
    "c.index_copy_(1, p + 9, x.exp())",
    "c.scatter_(1, r.view(4, 1, 1).expand(4, 1, 8), x.flip(1))",
    "c[3].scatter_(0, p.view(3, 1) + 9, 2.0)",
    "c[:, 4] += x[:, 0]",
    "r += 1",
    "r.copy_(arange(4) * 5)",
    "x.mul_(3)",
]
READS = ["c.sum(1)", "c[:, 2:5] + x", "c[:, p] * 2", "c + 1", "c @ x.mT", "x.softmax(-1)"]


def writes(seed):
    rng = random.Random(seed)
    lines = []
    for window in rng.choices(list(WINDOWS), k=rng.randint(1, 3)):
        lines.append(f"{window} = {rng.choice(VALUES).format(WINDOWS[window])}")
    for other in rng.sample(OTHERS, rng.randint(0, 2)):
        lines.insert(rng.randint(0, len(lines)), other)
    lines.insert(rng.choice([0, 1, *[len(lines)] * 4]), f"y = {rng.choice(READS)}")
    return Case("\n".join([*lines, "return y"]), INPUTS)


@pytest.mark.parametrize(
    "seed", [*range(30), *(pytest.param(n, marks=pytest.mark.slow) for n in range(30, 400))]
)
def test_writes_land_in_their_order(interpret, seed):
    assert interpret(writes(seed)).launches
