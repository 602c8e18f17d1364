"""Seeded random programs, differentiated."""

import random

import pytest

from tests.synthesis.harness import Case
from tests.synthesis.test_random_graphs import Program

WIDTHS = (12, 16, 40, 48, 96)


class Layers:
    """A stack of what networks are made of, on rows that are `width` long."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.dtype, self.rows = rng.choice(("torch.float32", "bfloat16")), rng.choice(("n", "2, n"))
        self.width, self.inputs = rng.choice(WIDTHS), {}
        self.lines = [f"h = {self.fresh(self.rows, self.width)}"]
        layers = [self.norm, self.norm, self.linear, self.scale, self.gate, self.skip, self.shift]
        for _ in range(rng.randint(2, 5)):
            self.lines.append(f"h = {rng.choice(layers)()}")
        self.lines.append(f"return {self.ending()}")

    def case(self):
        return Case("\n".join(self.lines), self.inputs, shapes=("n=21", "n=10"))

    def fresh(self, *shape):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = f"randn({', '.join(map(str, shape))}, dtype={self.dtype})"
        return name

    def norm(self):
        weight, shape = self.fresh(self.width), (self.width,)
        return self.rng.choice(
            (
                f"F.rms_norm(h, {shape}, {weight}, 1e-5)",
                f"F.layer_norm(h, {shape}, {weight}, {weight} * 2)",
                f"h.softmax(-1) * {weight}",
                f"F.normalize(h * {weight}, dim=-1)",
            )
        )

    def linear(self):
        depth, self.width = self.width, self.rng.choice(WIDTHS)
        bias = self.fresh(self.width) if self.rng.random() < 0.5 else None
        return f"F.linear(h / 4, {self.fresh(self.width, depth)}, {bias})"

    def scale(self):
        return f"F.silu(h * {self.fresh(self.width)} + {self.fresh(self.rows, 1)})"

    def gate(self):
        if self.width % 2:
            return "h.tanh()"
        self.width //= 2
        return self.rng.choice(("F.glu(h)", "h[..., ::2] * h[..., 1::2].sigmoid()"))

    def skip(self):
        return f"h + h.tanh() * {self.fresh(self.rows, self.width)}"

    def shift(self):
        return "torch.cat((h[..., -1:, :], h[..., :-1, :]), -2)"

    def ending(self):
        self.inputs["y"] = f"randint(0, {self.width}, ({self.rows},))"
        return self.rng.choice(
            (
                "h * 2",
                "h.square().mean(), h.tanh()",
                "F.cross_entropy(h.flatten(0, -2).float(), y.flatten())",
                "h.float().gather(-1, y[..., None])[..., 0] - h.float().logsumexp(-1)",
            )
        )


@pytest.mark.parametrize(
    "seed",
    [pytest.param(seed, marks=[pytest.mark.slow] * (seed not in (1, 186))) for seed in range(200)],
)
@pytest.mark.parametrize("kind", [Program, Layers])
def test_a_random_graph_has_the_gradients_of_its_reference(train, kind, seed):
    outcome = train(kind(seed).case())
    assert {op for ops in outcome.library.values() for op in ops} <= {"mm", "addmm", "bmm"}
