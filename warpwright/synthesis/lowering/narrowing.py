"""Finds the half-precision numbers behind the operands of an fp32 product.

Half-precision, fp8 and byte values fit a half-precision product exactly, and a scale that is the
same all along the depth can be applied to the sum.
"""

from warpwright.analysis.dtypes import HALF, is_fp8
from warpwright.analysis.sizes import ONE, Poly, Var
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Expr, Load, const
from warpwright.synthesis.ir.rewrite import Rewriter
from warpwright.synthesis.lowering.tensor import Tensor
from warpwright.synthesis.lowering.views import put

Scaled = tuple[Tensor, Tensor]
"""An operand in half precision, and its scale."""


def narrowed(left: Tensor, right: Tensor) -> tuple[Scaled, Scaled] | None:
    operands = (left, left.rank - 1), (right, right.rank - 2)
    cores = (_split(x.sample()[1], x.sample()[0][depth])[0] for x, depth in operands)
    if not (fitting := set.intersection(*map(_types_that_hold, cores))):
        return None
    first, second = (_as_scaled(x, depth, min(fitting)) for x, depth in operands)
    return first, second


def _split(value: Expr, depth: Var) -> tuple[Expr, Expr]:
    """The value as something that varies along the depth, times something that does not."""
    factors = ops.operands(value, "mul")
    for inner, scale in (factors, factors[::-1]) if factors else ():
        if depth not in scale.variables:
            core, rest = _split(inner, depth)
            return core, ops.mul(rest, scale)
    return value, const(1)


def _types_that_hold(value: Expr) -> set[str]:
    if source := ops.operands(value, "cast"):
        return {*HALF} if source[0].dtype in ("bool", "int8", "uint8") else set()
    dtype = value.buffer.dtype if isinstance(value, Load) else ops.rounding_of(value) or ""
    return {*HALF} if is_fp8(dtype) else {*HALF} & {dtype}


def _as_scaled(operand: Tensor, depth: int, dtype: str) -> Scaled:
    axes, element = operand.sample()
    core, scale = _split(element, axes[depth])

    def placed(value: Expr, at: list[Poly]) -> Expr:
        return Rewriter(dict(zip(axes, at, strict=True)))(value)

    narrow = Tensor(operand.shape, dtype, lambda at: placed(core, at))
    narrow.origins = operand.origins
    return narrow, Tensor(put(operand.shape, depth, ONE), "float32", lambda at: placed(scale, at))
