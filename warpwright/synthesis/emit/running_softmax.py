"""The state that attention carries over the keys, and how parts of it are merged."""

import math

from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.emit.statistics import LOWEST
from warpwright.synthesis.emit.text import grouped, number
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Const, Dot, Expr, Load, const, find, walk
from warpwright.synthesis.ir.masks import factored
from warpwright.synthesis.shapes import AttentionAxes, softmax_statistics

SAFE_SCORE = 52
"""The exponential of a score up to this size leaves float32 50 binades to spare on either side."""


class RunningSoftmax:
    """`mixed` is the weighted sum of the values. With a score there are `peak` and `total` too."""

    def __init__(
        self, body: Body, score: Expr | None, width: str, fixed: bool, summed: bool
    ) -> None:
        """With `fixed`, the peak stays at 0. `summed` asks for a total even without a score."""
        self._body, self._fixed, self._scored = body, fixed, score is not None
        self._scale = None if score is None else _exponent_scale(score)
        self._exp = "tl.exp2" if self._scale else "_exp"
        self.mixed = body.let("mixed", f"tl.zeros([BLOCK_M, {width}], tl.float32)")
        self.rows: list[str] = []
        """The state that has one value for each query."""
        if self._scored or summed:
            start = LOWEST if self._scored and not fixed else "0.0"
            self.rows.append(body.let("peak", f"tl.full([BLOCK_M], {start}, tl.float32)"))
            self.rows.append(body.let("total", "tl.zeros([BLOCK_M], tl.float32)"))

    def weights(self, gate: Expr, score: Expr | None, inside: str | None) -> str:
        """The weights of one tile of keys; the state is rescaled to suit them."""
        body = self._body
        if score is None:
            weights = f"tl.where({inside}, {body.value(gate)}, 0.0)" if inside else body.value(gate)
            if self.rows:
                weights = body.let("weights", weights)
                body.line(f"{self.rows[1]} += tl.sum({weights}, 1)")
            return weights
        peak, total = self.rows
        scores = body.value(factored(score)[0] if self._scale else score)
        scores = f'tl.where({inside}, {scores}, float("-inf"))' if inside else scores
        scores = scores if scores.isidentifier() else body.let("scores", scores)
        times = f" * {number(self._scale)}" if self._scale else ""
        if self._fixed:
            body.comment("The scores are bounded, so their exponentials need no running maximum.")
            weights = body.let("weights", f"{self._exp}({scores}{times})")
            body.line(f"{total} += tl.sum({weights}, 1)")
        else:
            new = body.let("new_peak", f"tl.maximum({peak}, tl.max({scores}, 1){times})")
            weights = body.let("weights", f"{self._exp}({scores}{times} - {new}[:, None])")
            decay = body.let("decay", f"{self._exp}({peak} - {new})")
            body.line(f"{total} = {total} * {decay} + tl.sum({weights}, 1)")
            body.line(f"{self.mixed} *= {decay}[:, None]")
            body.line(f"{peak} = {new}")
        return weights if gate == const(1) else f"{weights} * {grouped(body.value(gate))}"

    def merge(self, mixed: str, *rows: str) -> None:
        """Take in the state that another part of the keys left."""
        body = self._body
        if not rows:
            body.line(f"{self.mixed} += {mixed}")
            return
        (peak, total), (other_peak, other_total) = self.rows, rows
        new = body.let("new_peak", f"tl.maximum({peak}, {other_peak})")
        decay = body.let("decay", f"{self._exp}({peak} - {new})")
        weight = body.let("weight", f"{self._exp}({other_peak} - {new})")
        body.line(f"{self.mixed} = {self.mixed} * {decay}[:, None] + {mixed} * {weight}[:, None]")
        body.line(f"{total} = {total} * {decay} + {other_total} * {weight}")
        body.line(f"{peak} = {new}")

    def statistics(self) -> list[str]:
        """The scores' maximum and the sum of their exponentials, as columns."""
        if not self._scored:
            return [f"{total}[:, None]" for total in self.rows[1:]]
        peak, total = (f"{name}[:, None]" for name in self.rows)
        natural = f"{peak} * {math.log(2)}" if self._scale else peak
        return [f"_true_peak({natural}, {total})", total]


def needs_no_peak(axes: AttentionAxes, dtype: str) -> bool:
    """Whether the scores are capped, and the results are the same however they are shifted."""
    if len(axes.mix.args) < 3 or dtype == "float16" or _bound(axes.mix.args[2]) > SAFE_SCORE:
        return False
    peak, total = softmax_statistics(axes.mix)
    invariant = [ops.mul(axes.mix, ops.div(1, total)), ops.op("eq", peak, -math.inf)]
    return not {axes.mix, peak, total} & {*walk(axes.nest.values, stop=invariant.__contains__)}


def _bound(score: Expr) -> float:
    """On the size of a score that is not masked."""
    if isinstance(score, Const):
        return 0.0 if score.value == -math.inf else abs(score.value)
    if ops.operands(score, "tanh") or ops.operands(score, "sigmoid"):
        return 1.0
    if (parts := ops.operands(score, "mul")) and isinstance(parts[1], Const) and parts[1].value > 0:
        return _bound(parts[0]) * parts[1].value
    if parts := ops.operands(score, "add"):
        return sum(map(_bound, parts))
    parts = score.args if ops.rounding_of(score) else ops.operands(score, "where")[1:]
    return max(map(_bound, parts), default=math.inf)


def _exponent_scale(score: Expr) -> float | None:
    """The score's constant factor times log2(e), if it can go into the exponential's FMA.

    That is unsafe where a mask may add a huge finite number, which the factor would overflow.
    """
    core, factor = factored(score)
    multiplied = find(Load, find(Dot, [core]))
    loaded = any(x.dtype == "float32" and x not in multiplied for x in find(Load, [core]))
    huge = any(1e6 < abs(constant.value) < math.inf for constant in find(Const, [core]))
    return None if huge or loaded else factor * math.log2(math.e)
