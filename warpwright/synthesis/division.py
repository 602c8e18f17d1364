"""Makes each division as cheap as its use allows."""

from warpwright.analysis.dtypes import is_float, is_fp8
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.axes import Nest
from warpwright.synthesis.ir.expr import Expr, Op, walk
from warpwright.synthesis.ir.rewrite import Rewriter


def with_cheap_division(nest: Nest) -> Nest:
    """A divisor that many elements share is inverted once.

    Where a quotient is rounded to a step, a last bit can decide the step, so there the result
    stays that of a true division.
    """
    rounds = any(map(_is_coarse_rounding, walk(nest.values)))

    inverted: set[Expr] = set()

    def cheaper(node: Expr) -> Expr | None:
        if not (parts := ops.operands(node, "div")) or node.dtype != "float32":
            return None
        dividend, divisor = parts
        if dividend.variables - divisor.variables:
            inverted.add(divisor)
        if divisor not in inverted:
            return ops.op("exact_div", *parts) if rounds else None
        if rounds:
            return ops.op("quotient", dividend, divisor, ops.op("exact_div", 1, divisor))
        return ops.mul(dividend, ops.div(1, divisor))

    rewriter = Rewriter(swap=cheaper)
    return Nest(nest.axes, tuple(store.rewritten(rewriter) for store in nest.stores))


def _is_coarse_rounding(node: Expr) -> bool:
    if not isinstance(node, Op):
        return False
    to_integer = node.name == "cast" and is_float(node.args[0].dtype) and not is_float(node.dtype)
    return (
        to_integer
        or node.name in ("round", "floor", "ceil", "trunc")
        or is_fp8(ops.rounding_of(node) or "")
    )
