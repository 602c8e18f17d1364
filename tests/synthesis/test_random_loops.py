"""Seeded random loops, some with a step that breaks the pattern: all must come out right."""

import random

import pytest

from tests.synthesis.harness import Case

STEPS = 18
SLICES = ["a[:, t]", "x[:, t]", "x[:, t - 1]", "a[:, -1 - t]", "x[:, 3]", "x[:, t].cos()", "h"]
UPDATES = [
    "{state} * a[:, t] + {slice}",
    "({state} + {slice}).tanh()",
    "({state} - {other}) / 2 + {slice}",
    "torch.where(a[:, t] > 0.8, {slice}, {state} * 0.9)",
    "torch.maximum({state}, {slice}) - 0.1",
    "{state} / 2 - ({other} * {slice}).mean(-1, keepdim=True) / 4 + {slice}",
    "{other} * 0.7",
    "{slice} * 2",
]
RESULTS = [
    "u",
    "u * v",
    "v + {slice}",
    "(u * {slice}).sum(-1)",
    "u.amax(1)",
    "u[:, 2:7] + v[:, :5]",
]
ODD_STEPS = ["", "", "", "if t == 1: u = u * 2", "if t == 9: u = u + 1", "if t == 17: v = -v"]


def random_loop(seed):
    pick = random.Random(seed).choice

    def filled(form, state="u", other="v"):
        return form.format(state=state, other=other, slice=pick(SLICES))

    first, second = filled(pick(UPDATES)), filled(pick(UPDATES), "v", "u")
    updates = pick([[f"u = {first}", f"v = {second}"], [f"u, v = {first}, {second}"]])
    kept = [f"ys.append({filled(pick(RESULTS))})"]
    lines = [*pick([updates + kept, updates + kept, kept + updates]), pick(ODD_STEPS)]
    steps = pick([f"range({STEPS})", f"range(1, {STEPS})", f"reversed(range({STEPS}))"])
    stacked = f"torch.stack(ys{pick(['', '[::-1]'])}, {pick([0, 1, -1])})"
    body = "\n    ".join([f"u, v, ys = h, x[:, 0], []\nfor t in {steps}:", *lines])
    body += f"\nreturn {pick([stacked, stacked, f'{stacked}, u, v', 'u + v'])}"
    inputs = {"a": f"rand(n, {STEPS}, 12)", "x": f"randn(n, {STEPS}, 12)", "h": "randn(n, 12)"}
    return Case(body, inputs, shapes=pick([("n=3",), ("n=3", "n=2")]))


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(n, marks=pytest.mark.slow) for n in range(8, 200))]
)
def test_a_random_loop_matches_the_reference(interpret, seed):
    assert interpret(random_loop(seed)).launches
