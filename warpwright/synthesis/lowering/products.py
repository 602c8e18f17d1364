"""Matrix products: as sums of products, or left to the library."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from warpwright.analysis.dtypes import HALF
from warpwright.analysis.sizes import ONE, ZERO, Poly, Var, exact_quotient, poly, product
from warpwright.contract.contract import allows_tf32
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.axes import MOST_PIECES, Nest
from warpwright.synthesis.ir.expr import (
    Buffer,
    Const,
    Depth,
    Dot,
    Expr,
    Load,
    Unsupported,
    find,
    walk,
)
from warpwright.synthesis.ir.program import Stage, Store, running, unflatten
from warpwright.synthesis.lowering.builder import SHORT, Builder, lowers
from warpwright.synthesis.lowering.narrowing import narrowed
from warpwright.synthesis.lowering.operands import stored_operand
from warpwright.synthesis.lowering.pointwise import Number, element, mapped
from warpwright.synthesis.lowering.tensor import Tensor
from warpwright.synthesis.lowering.views import reshaped

SKINNY = 64
"""One tile covers an axis this short, so the other operand is computed only once."""
PARTIAL = "partial"
"""The source of a product over a part of the depth, which is not to be fused with its sum."""
WORTH_COMPENSATING = 2**31
"""Multiplications."""
MULTIPLIED = (*HALF, "float32")
Factors = Callable[[list[Poly], Poly], tuple[Expr, Expr]]


@lowers("mm.default", "bmm.default")
def _multiply(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    attends = b.node in b.strategy.attention
    if (
        not (attends or b.strategy.own_products or b.node in b.strategy.generated)
        or b.dtype not in MULTIPLIED
    ):
        raise Unsupported
    if not (_varies(left, -1) or _varies(right, -2)):  # a `Dot` could not tell its depth
        return _by_reduction(b, left, right)
    if attends and _has_weights_second(b, left, right):
        turned = replace(b, shape=(*b.shape[:-2], b.shape[-1], b.shape[-2]))
        return _transposed(_multiply(turned, _transposed(right), _transposed(left)))
    rows, depth, columns = (n.at(b.sizes) for n in (*left.shape[-2:], right.shape[-1]))
    vector = (
        ONE in (left.shape[-2], right.shape[-1])
        or (left.shape[-1].constant or depth + SHORT) <= SHORT
    )
    if vector and not attends:
        return _by_reduction(b, left, right)
    if not attends and b.dtype == "float32" and (found := narrowed(left, right)):
        (left, left_scale), (right, right_scale) = found
        for operand, reused in ((left, columns), (right, rows)):
            if reused > SKINNY:
                b.realise(operand, "operand")
        sums = _in_tiles(b, left, right, attends, left.dtype)
        return b.result(lambda at: ops.mul(sums(at), left_scale(at), right_scale(at)))
    if not attends and _is_worth_compensating(b, rows, depth, columns):
        return _compensated(b, left, right, swap=rows < columns)
    if not attends and columns > SKINNY:
        _store_if_computed(b, left)
    if rows > SKINNY:
        _store_if_computed(b, right)
    return _in_tiles(b, left, right, attends, b.dtype)


def _varies(x: Tensor, axis: int) -> bool:
    indices, value = x.sample()
    return indices[axis] in value.variables


def _has_weights_second(b: Builder, left: Tensor, right: Tensor) -> bool:
    """Attention takes its weights, the exponentials of another product, as first operands."""
    products = b.products()

    def from_product(values: list[Expr]) -> bool:
        return any(x.buffer in products for x in find(Load, values))

    first, second = left.sample()[1], right.sample()[1]
    powers = [node for node in walk([second]) if ops.operands(node, "exp")]
    return from_product(powers) and (isinstance(first, Load) or not from_product([first]))


def _transposed(x: Tensor) -> Tensor:
    return x.permuted([*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _in_tiles(b: Builder, left: Tensor, right: Tensor, attends: bool, operands: str) -> Tensor:
    if left.shape[-2].at(b.sizes) <= SKINNY and not attends:
        left = _interleaved_like(b, left, right)

    def factors(at: list[Poly], k: Poly) -> tuple[Expr, Expr]:
        return left([*at[:-1], k]), right([*at[:-2], k, at[-1]])

    parts = 1 if attends else _parts(b, left.shape[-1])
    if parts == 1:
        return summed(b, b.shape, left.shape[-1], factors, b.dtype, b.node, operands)
    share = left.shape[-1] // parts
    shape = (poly(parts), *b.shape)
    sums = summed(
        b,
        shape,
        share,
        lambda at, k: factors(at[1:], at[0] * share + k),
        "float32",
        PARTIAL,
        operands,
    )
    return b.result(reshaped(b.reduce("sum", sums, [0]), b.shape))


def _is_worth_compensating(b: Builder, rows: int, depth: int, columns: int) -> bool:
    """Taking the smaller operand apart costs a pass, which a large product repays."""
    exact = b.dtype == "float32" and not allows_tf32(b.strategy.tf32, convolution=False)
    tiles = product(b.shape).at(b.sizes) // (128 * SKINNY)
    large = tiles * depth * 128 * SKINNY >= WORTH_COMPENSATING and max(rows, columns) >= 4 * SKINNY
    return exact and b.strategy.has_tf32 and large and 2 * tiles >= b.strategy.multiprocessors


def _compensated(b: Builder, left: Tensor, right: Tensor, swap: bool) -> Tensor:
    """The larger operand is taken apart in registers, and the smaller one beforehand."""
    large, small = (_transposed(right), left) if swap else (left, _transposed(right))
    _store_if_computed(b, large)
    pieces = [
        Tensor.of(b.store(Tensor(small.shape, dtype, mapped(partial(ops.op, name), small)), name))
        for name, dtype in (
            ("leading", "float32"),
            ("finite", "bfloat16"),
            ("trailing", "bfloat16"),
        )
    ]

    def value(at: list[Poly]) -> Expr:
        *batch, own, other = [*at[:-2], at[-1], at[-2]] if swap else at
        k = Depth("k", small.shape[-1]).poly
        pairs = [
            x for piece in pieces for x in (large([*batch, own, k]), piece([*batch, other, k]))
        ]
        return Dot("float32", tuple(pairs), "float32", b.node, compensated=True)

    result = b.result(value)
    result.origins = (b.operator,)
    return Tensor.of(b.store(result, "product"))


@lowers("addmm.default", "baddbmm.default")
def _multiply_and_add(
    b: Builder, bias: Tensor, left: Tensor, right: Tensor, beta: Number, alpha: Number
) -> Tensor:
    result, dtype = _multiply(b, left, right), b.dtype

    def rule(at: list[Poly]) -> Expr:
        scaled = ops.mul(result(at), element(alpha, at, dtype))
        return scaled if beta == 0 else ops.add(scaled, ops.mul(bias(at), element(beta, at, dtype)))

    return b.result(rule)


@lowers("mv", "dot")
def _with_vector(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    if b.dtype not in MULTIPLIED:
        raise Unsupported
    return b.result(
        reshaped(b.reduce("sum", mapped(ops.mul, left, right), [left.rank - 1]), b.shape)
    )


def _by_reduction(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    def term(at: list[Poly]) -> Expr:
        return ops.mul(left([*at[:-2], at[-1]]), right([*at[:-3], at[-1], at[-2]]))

    terms = Tensor([*b.shape, left.shape[-1]], b.dtype, term)
    return b.result(reshaped(b.reduce("sum", terms, [terms.rank - 1], "product"), b.shape))


def summed(
    b: Builder,
    shape: Sequence[Poly],
    depth: Poly,
    factors: Factors,
    dtype: str,
    source: str,
    operands: str = "",
) -> Tensor:
    """Operands are multiplied in the type given, or the half precision that both have."""
    operands = operands or b.dtype
    buffer = b.buffer("product", shape, dtype)
    row = running(Var("row", buffer.numel))
    pair = factors(unflatten(row, shape), Depth("k", depth).poly)
    (left, left_scale), (right, right_scale) = map(_unscaled, pair)
    narrow = {x.buffer.dtype if isinstance(x, Load) else operands for x in (left, right)}
    operands = narrow.pop() if len(narrow) == 1 and narrow <= {*HALF} else operands
    tf32 = allows_tf32(b.strategy.tf32, b.operator == "convolution")
    dot = Dot("float32", (left, right), operands, source, tf32)
    value = ops.mul(dot, left_scale * right_scale)
    b.steps.append(Stage(buffer.numel, ONE, (Store(buffer, row, value),), (b.operator,)))
    return Tensor.of(buffer)


def _unscaled(value: Expr) -> tuple[Expr, float]:
    """A stored operand without its constant factor, which is applied to the sum instead."""
    parts = ops.operands(value, "mul")
    if parts and isinstance(parts[0], Load) and isinstance(parts[1], Const):
        return parts[0], parts[1].value
    return value, 1.0


def _store_if_computed(b: Builder, operand: Tensor) -> None:
    if not isinstance(_unscaled(operand.sample()[1])[0], Load):
        operand.become(stored_operand(b, operand))


def _parts(b: Builder, depth: Poly) -> int:
    """Into how many parts to cut the depth so that a small result still fills the card."""
    *batch, rows, columns = (extent.at(b.sizes) for extent in b.shape)
    tiles = -(-rows // 128) * -(-columns // 64) * (batch[0] if batch else 1)
    parts = 1
    while tiles * parts * 2 <= b.strategy.multiprocessors * 2 and depth.at(b.sizes) >= parts * 2048:
        if exact_quotient(depth, poly(parts * 2)) is None:
            break
        parts *= 2
    return parts


def _interleaved_like(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    """Where the right operand packs a few steps of the depth together, sort the left to match.

    Each of those steps is then a dense tile of both operands.
    """
    axes, value = right.sample()
    nest = Nest((axes[-2],), (Store(Buffer("probe", (), value.dtype), ZERO, value),)).refined()
    if len(nest.axes) < 2 or (nest.axes[-1].extent.constant or SKINNY) > 2 * MOST_PIECES:
        return left
    run, pack = nest.axes[-2].extent, nest.axes[-1].extent
    pieces = reshaped(left, [*left.shape[:-1], left.shape[-1] // (run * pack), run, pack])
    order = [*range(pieces.rank - 2), pieces.rank - 1, pieces.rank - 2]
    return reshaped(b.laid_out(pieces, order, "interleaved"), left.shape)
