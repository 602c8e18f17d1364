"""Takes attention's weights apart: into a softmax, a gate on each key, and what is left per row."""

import math
from dataclasses import replace

from warpwright.analysis.dtypes import HALF
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import (
    Column,
    Depth,
    Dot,
    Expr,
    Mix,
    Reduce,
    Unsupported,
    const,
    find,
)
from warpwright.synthesis.ir.masks import implied, to_live
from warpwright.synthesis.ir.rewrite import Rewriter
from warpwright.synthesis.ir.softmaxes import Term, peak_of, terms_of

_ZERO = const(0)


def weighted_sum(weights: Expr, values: Expr, dot: Dot) -> Expr:
    """The sum in terms of `Mix`, with what does not vary along the keys taken out of it."""
    return _mixed(Rewriter(swap=_guard_by_row)(weights), values, dot)


def _guard_by_row(node: Expr) -> Expr | None:
    """For `nan_to_num`: a softmax is never infinite, and is NaN where its maximum is not finite."""
    test, special, usual = ops.operands(node, "where") or (node, node, node)
    if (sides := ops.operands(test, "eq")) and sides[1] in (const(math.inf), const(-math.inf)):
        return usual if _score_of(sides[0]) else None
    is_nan = ops.operands(test, "ne") == (usual, usual) and special == _ZERO
    if not is_nan or (score := _score_of(usual)) is None:
        return None
    is_finite = ops.op("lt", ops.op("abs", peak_of(score)), math.inf)
    return ops.where(ops.op("not", is_finite), 0, usual)


def _score_of(weights: Expr) -> Expr | None:
    """What these weights are the softmax of, if they are one, or zero for some rows."""
    if ops.rounding_of(weights) in HALF:
        return _score_of(weights.args[0])
    if (choice := ops.operands(weights, "where")) and not _by_key(choice[0]) and choice[1] == _ZERO:
        return _score_of(choice[2])
    (term, factor), *others = (terms_of(weights) or {Term(): weights}).items()
    is_softmax = not others and term.is_weight and factor == ops.div(1, term.total)
    return term.weight if is_softmax else None


def _mixed(weights: Expr, values: Expr, dot: Dot) -> Expr:
    if ops.rounding_of(weights) in HALF:
        return _unrounded(weights, values, dot)
    if (zeroed := _zeroed(weights)) and not _by_key(zeroed[0]):
        return ops.where(zeroed[0], 0, _mixed(zeroed[1], values, dot))
    if zeroed and not find(Reduce, zeroed[:1]) and (score := _score_of(zeroed[1])):
        return _masked_again(_mixed(zeroed[1], values, dot), zeroed[0], score)
    if (parts := ops.operands(weights, "div")) and not _by_key(parts[1]):
        return ops.div(_mixed(parts[0], values, dot), parts[1])
    if factors := ops.operands(weights, "mul"):
        for softmax, gate in (factors, factors[::-1]):
            if find(Reduce, [softmax]) and not find(Reduce, [gate]):
                mixed = _mixed(softmax, values, dot)
                return _gated(mixed, gate) if _by_key(gate) else ops.mul(mixed, gate)
    for name in ("add", "sub"):
        if (parts := ops.operands(weights, name)) and all(find(Reduce, [x]) for x in parts):
            return ops.op(name, *(_mixed(part, values, dot) for part in parts))
    if not find(Reduce, [weights]):
        return Mix("float32", (weights, values), dot.operands, dot.source)
    (term, factor), *others = (terms_of(weights) or {Term(): weights}).items()
    if others or not term.weight or term.centre:
        raise Unsupported("the weights are no softmax")
    return ops.mul(
        Mix("float32", (term.gate, values, term.weight), dot.operands, dot.source), factor
    )


def _zeroed(weights: Expr) -> tuple[Expr, Expr] | None:
    """Where the weights are set to zero, and what they are elsewhere."""
    test, yes, no = ops.operands(weights, "where") or (weights, weights, weights)
    if yes == _ZERO:
        return test, no
    return (ops.op("not", test), yes) if no == _ZERO else None


def _masked_again(mixed: Expr, mask: Expr, score: Expr) -> Expr:
    """A mask after the softmax, which is there to clear the rows that were masked whole before."""
    before, after = (
        {test if truth else ops.op("not", test) for test, truth in facts}
        for facts in (to_live(score, -math.inf), implied(mask, False))
    )
    if not before <= after:
        raise Unsupported("a row without keys may stay NaN")
    gated = mixed if before == after else _gated(mixed, ops.where(mask, 0, 1))
    return ops.where(ops.op("eq", peak_of(score), -math.inf), 0, gated)


def _unrounded(weights: Expr, values: Expr, dot: Dot) -> Expr:
    """Weights that fit float16 may not fit it without their divisor, unless they are a softmax."""
    exact = weights.args[0]
    mixed = _mixed(exact, values, dot)
    if ops.rounding_of(weights) != "float16" or all(mix.args[2:] for mix in find(Mix, [mixed])):
        return mixed
    if find(Reduce, [exact]):
        raise Unsupported("the weights are normalised before they are narrowed")
    return Mix("float32", (exact, values), dot.operands, dot.source)


def _gated(value: Expr, gate: Expr) -> Expr:
    mixes = find(Mix, [value])
    parts: dict[Expr, Expr] = {
        mix: replace(mix, args=(ops.mul(mix.args[0], gate), *mix.args[1:])) for mix in mixes
    }
    return Rewriter(parts=parts)(value)


def _by_key(value: Expr) -> bool:
    return any(isinstance(axis, Column | Depth) for axis in value.variables)
