"""Where a masked value can matter, and what it is where the mask lets it through."""

import math
from collections.abc import Iterable

from warpwright.analysis.masks import MASKED
from warpwright.analysis.sizes import ZERO, Poly, Var, nonnegative
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Const, Dot, Expr, Holds, Load, Op, const, find, walk
from warpwright.synthesis.ir.rewrite import Rewriter

Fact = tuple[Expr, bool]
"""A test and its outcome."""


def given(facts: Iterable[Fact]) -> Rewriter:
    """Takes these tests out of a value."""
    settled: dict[Expr, Expr] = {}
    for test, truth in facts:
        settled[test] = const(truth, "bool")
        settled[ops.op("not", test)] = const(not truth, "bool")
    return Rewriter(parts=settled)


def margins_of(facts: Iterable[Fact]) -> list[Poly]:
    """Of the facts that are about positions alone."""
    margins = (t.margin if truth else -t.margin - 1 for t, truth in facts if isinstance(t, Holds))
    return list(dict.fromkeys(margins))


def to_live(value: Expr, dead: float) -> list[Fact]:
    """What must be so for the value to be anything but `dead`."""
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
    return [fact for part in absorbing for fact in to_live(part, dead)]


def implied(condition: Expr, truth: bool) -> list[Fact]:
    """The condition's having this value, as facts that must all be so."""
    if negated := ops.operands(condition, "not"):
        return implied(negated[0], not truth)
    parts = ops.operands(condition, "and" if truth else "or")
    return [fact for part in parts for fact in implied(part, truth)] or [(condition, truth)]


def with_true_masks(score: Expr, key: Var) -> Expr:
    """With minus infinity for a mask's huge number, if that changes no weight.

    It changes none where only positions decide, and every row has a key that is not masked.
    """
    huge = [c for c in find(Const, [score]) if -math.inf < c.value <= MASKED]
    true = Rewriter(parts=dict.fromkeys(huge, const(-math.inf)))(score)
    facts = [fact for fact in to_live(true, -math.inf) if isinstance(fact[0], Holds)]
    rest, margins = given(facts)(true), margins_of(facts)
    outside = walk([rest], stop=lambda node: isinstance(node, Dot))
    if not huge or any(
        node == const(-math.inf) or (isinstance(node, Load) and key in node.variables)
        for node in outside
    ):
        return score
    edges = [key.poly - m * m.stride(key) for m in margins if m.stride(key).constant in (1, -1)]
    needed = [*margins, key.poly, key.extent - 1 - key.poly]
    for seen in (Rewriter({key: at}) for at in [ZERO, key.extent - 1, *edges]):
        if all(nonnegative(seen.index(margin)) for margin in needed):
            return true
    return score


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
