"""Where a masked value can matter, and what it is where the mask lets it through."""

import math
from collections.abc import Iterable

from warpwright.analysis.sizes import Poly
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Const, Expr, Holds, Op, const
from warpwright.synthesis.ir.rewrite import Rewriter


def where_all_hold(margins: Iterable[Poly]) -> Rewriter:
    """Takes the tests of these margins out of a value."""
    settled: dict[Expr, Expr] = {}
    for margin in margins:
        settled[Holds("bool", (), margin)] = const(True, "bool")
        settled[Holds("bool", (), -margin - 1)] = const(False, "bool")
    return Rewriter(parts=settled)


def to_live(value: Expr, dead: float) -> list[Poly]:
    """Margins that must hold for the value to be anything but `dead`."""
    if choice := ops.operands(value, "where"):
        condition, yes, no = choice
        if yes == const(dead):
            return [*implied(condition, False), *to_live(no, dead)]
        if no == const(dead):
            return [*implied(condition, True), *to_live(yes, dead)]
    if ops.rounding_of(value):
        return to_live(value.args[0], dead)
    if dead == 0 and (source := ops.operands(value, "cast")) and source[0].dtype == "bool":
        return implied(source[0], True)
    if dead == 0 and (power := ops.operands(value, "exp")):
        return to_live((ops.operands(power[0], "sub") or power)[0], -math.inf)
    factors = ops.operands(value, "mul")
    if factors and isinstance(factors[1], Const) and factors[1].value > 0:
        return to_live(factors[0], dead)
    absorbing = factors if dead == 0 else ops.operands(value, "add")
    return [margin for part in absorbing for margin in to_live(part, dead)]


def implied(condition: Expr, truth: bool) -> list[Poly]:
    """Margins that hold wherever the condition has this value."""
    if isinstance(condition, Holds):
        return [condition.margin if truth else -condition.margin - 1]
    if negated := ops.operands(condition, "not"):
        return implied(negated[0], not truth)
    parts = ops.operands(condition, "and" if truth else "or")
    return [margin for part in parts for margin in implied(part, truth)]


def factored(score: Expr) -> tuple[Expr, float]:
    """The score as something times a positive constant."""
    if (parts := ops.operands(score, "mul")) and isinstance(parts[1], Const) and parts[1].value > 0:
        core, factor = factored(parts[0])
        return core, factor * parts[1].value
    for name, first in (("where", 1), ("add", 0)):
        parts = ops.operands(score, name)
        for live, dead in ((first, first + 1), (first + 1, first)) if parts else ():
            if _is_scale_free(parts[dead]):
                core, factor = factored(parts[live])
                args = (*parts[:live], core, *parts[live + 1 :])
                return ops.rebuilt(Op(score.dtype, parts, name), args), factor
    return score, 1.0


def _is_scale_free(value: Expr) -> bool:
    choices = (ops.constant_choice(value) or (value, value))[1:]
    return all(isinstance(c, Const) and c.value in (0, -math.inf) for c in choices)
