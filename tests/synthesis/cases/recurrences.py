from tests.synthesis.harness import Case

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
    return written(body, length=length)


def written(body, init="pass", length=9):
    inputs = {"a": f"rand(n, {length}, 24)", "x": f"randn(n, {length}, 24)", "h": "randn(n, 24)"}
    return Case(body, inputs, init, n=2)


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
            start="torch.zeros(x.shape[0], 24, 12)",
            result="(state * x[:, t, None, :12]).sum(-1)",
        ),
        1,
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
    "from the number 0": (loop("a[:, t] * state + x[:, t]", start="0"), 1),
    "from a broadcast state": (loop("a[:, t] * state + x[:, t]", start="h[0]"), 1),
    "not linear": (loop("(a[:, t] * state + x[:, t]).tanh()", start="h", length=40), 1),
    "a square": (loop("state * state * a[:, t] / 9 + x[:, t] / 9"), 1),
    "a running maximum": (loop("torch.maximum(state * 0.9, x[:, t])", start="x[:, 0]"), 1),
    "a reset forgets NaN": (
        loop("torch.where(x[:, t] > 0, x[:, t], state)", start="torch.full_like(h, math.nan)"),
        1,
    ),
    "rounded in each step": (loop("(state + x[:, t]).bfloat16().float()", start="h * 300"), 1),
    "a loop within a step": (
        written("""
            ys = []
            for t in range(5):
                for _ in range(24):
                    h = 0.4 * h + a[:, t] * h
                ys.append(h := h + x[:, t])
            return torch.stack(ys, 1)
        """),
        1,
    ),
    "a sum feeds a state that many results share": (
        written("""
            state, ys = h, []
            for t in range(9):
                state = (state * a[:, t]).sum(-1, True).tanh() + x[:, t]
                ys.append((state[:, None] * a).sum(-1))
            return torch.stack(ys, 1)
        """),
        1,
    ),
    "read out by a maximum": (loop("a[:, t] * state + x[:, t]", result="state.amax(-1)"), 2),
    "only the end": (loop("a[:, t] * state + x[:, t]", stacked="state", length=20), 1),
    "no slices": (
        loop(
            "(state + a[:, 0] / state) / 2", start="a[:, 0] + 1", steps="range(20)", stacked="state"
        ),
        1,
    ),
    "assigned": (
        written("""
            y = torch.empty_like(x)
            for t in range(9):
                h = a[:, t] * h + x[:, t]
                y[:, t] = h
            return y
        """),
        1,
    ),
    "read back": (
        written("""
            y = torch.zeros_like(x)
            y[:, 0] = x[:, 0]
            for t in range(1, 9):
                y[:, t, :] = a[:, t - 1] * y[:, t - 1] + x[:, t]
            return y
        """),
        1,
    ),
    "in place": (
        written("""
            for t in range(1, 9):
                x[:, t : t + 1] += a[:, t : t + 1] * x[:, t - 1 : t]
            return x
        """),
        1,
    ),
    "advantages": (
        written("""
            gains, last = torch.zeros_like(x[:, 1:], dtype=float16), 0
            for t in reversed(range(8)):
                last = a[:, t] + 0.9 * x[:, t + 1].exp() - x[:, t].exp() + 0.8 * last
                gains[:, t] = last
            return gains
        """),
        1,
    ),
    "used before its update": (
        written("""
            ys = []
            for gate, new in zip(a.split(1, 1), x.split(1, 1)):
                ys.append(h[:, None] * new)
                h = (gate * h[:, None] + new).squeeze(1)
            return torch.cat(ys, 1)
        """),
        1,
    ),
    "two sums": (
        written("""
            top, bottom, ys = h, torch.ones_like(h), []
            for t in range(9):
                top, bottom = 0.9 * top + a[:, t] * x[:, t], 0.9 * bottom + a[:, t]
                ys.append(top / bottom)
            return torch.stack(ys, 1)
        """),
        1,
    ),
    "coupled": (
        written("""
            u, v, ys = h, h * 2, []
            for t in range(9):
                u, v = u * a[:, t] - v * x[:, t], u * x[:, t] + v * a[:, t]
                ys.append(u)
            return torch.stack(ys, 1), v
        """),
        1,
    ),
    "spikes": (
        written("""
            spikes, levels = [], []
            for t in range(9):
                h = 0.9 * h + x[:, t]
                spikes.append(h > 0.5)
                h = h.masked_fill(spikes[-1], 0)
                levels.append(h)
            return torch.stack(spikes, 1), torch.stack(levels, 1)
        """),
        1,
    ),
    "layers in the loop": (
        written(
            """
            ys = []
            for t in range(9):
                gate, new = self.gates(x[:, t]).chunk(2, -1)
                h = torch.lerp(h, new, gate.sigmoid())
                ys.append(self.out(h))
            return torch.stack(ys, 1)
        """,
            "self.gates, self.out = nn.Linear(24, 48), nn.Linear(24, 20)",
        ),
        3,
    ),
    "the delta rule": (
        written("""
            state, ys = x.new_zeros(x.shape[0], 24, 20), []
            for t in range(9):
                key = x[:, t] / 5
                state = state * a[:, t, :1, None]
                error = a[:, t, 4:] - torch.einsum("bkv,bk->bv", state, key)
                state = state + key[..., None] @ error[:, None]
                ys.append((state.mT @ h[..., None]).squeeze(-1))
            return torch.stack(ys, 1), state
        """),
        1,
    ),
    "normalised linear attention": (
        written("""
            state, total, ys = 0, 0, []
            for t in range(9):
                state = state + a[:, t, :5, None] * x[:, t, None]
                total = total + a[:, t, :5]
                query = h[:, :5].abs()
                ys.append((query[..., None] * state).sum(1) / (query * total).sum(1, True))
            return torch.stack(ys, 1)
        """),
        1,
    ),
    "one number": (
        written("""
            state, ys = h[0, 0], []
            for t in range(9):
                state = (state + x[0, t, 0]).sin()
                ys.append(state)
            return torch.stack(ys)
        """),
        1,
    ),
}
