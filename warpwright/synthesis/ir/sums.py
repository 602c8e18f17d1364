"""Sums that need no loop: of a row that is constant, or zero but for a few labelled places."""

from warpwright.analysis.sizes import Poly, Var, nonnegative
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Expr, Op, as_index, const
from warpwright.synthesis.ir.rewrite import Rewriter

_SCALINGS = (("mul", [True, False]), ("mul", [False, True]), ("div", [True, False]))
"""An operation, and which of its operands vary, for it to be linear."""


def closed_sum(value: Expr, axis: Var) -> Expr | None:
    """The sum of a float over an axis, if it can be written down."""
    if axis not in value.variables:
        zero = value == const(0, value.dtype)
        return value if zero else ops.mul(value, ops.size(axis.extent, value.dtype))
    if not isinstance(value, Op):
        return None
    if ops.rounding_of(value):
        return closed_sum(value.args[0], axis)
    varying = [axis in arg.variables for arg in value.args]
    if value.name == "where" and varying[0]:
        label = _label(value.args[0], axis)
        if label is None or value.args[2] != const(0, value.dtype):
            return None
        return Rewriter({axis: label})(value.args[1])
    if value.name in ("add", "sub", "neg", "where"):
        linear = [value.name != "where" or at > 0 for at in range(len(value.args))]
    elif (value.name, varying) in _SCALINGS:
        linear = varying
    else:
        return None
    args = [
        closed_sum(a, axis) if is_term else a for a, is_term in zip(value.args, linear, strict=True)
    ]
    return None if None in args else ops.rebuilt(value, tuple(filter(None, args)))


def _label(test: Expr, axis: Var) -> Poly | None:
    """The one place along the axis at which the test holds, if there is exactly one."""
    sides = ops.operands(test, "eq")
    if not sides or as_index(sides[0]) != axis.poly or axis in sides[1].variables:
        return None
    label = as_index(sides[1])
    inside = label is not None and nonnegative(label) and nonnegative(axis.extent - 1 - label)
    return label if inside else None
