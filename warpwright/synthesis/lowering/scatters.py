"""Scatters of a few values a row, as comparisons: the gradient of a gather is then never stored."""

from collections.abc import Sequence

from warpwright.analysis.sizes import Poly, poly
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Expr, Unsupported, as_index, lookup, position
from warpwright.synthesis.lowering.builder import Builder, lowers
from warpwright.synthesis.lowering.pointwise import Number, element
from warpwright.synthesis.lowering.tensor import Position, Tensor
from warpwright.synthesis.lowering.views import put, wrapped

MOST_SCATTERED = 16


def _placed(old: Expr, here: Poly, label: Poly, value: Expr, accumulate: bool) -> Expr:
    hit = ops.op("eq", position(here, "int32"), position(label, "int32"))
    return ops.add(old, ops.where(hit, value, 0)) if accumulate else ops.where(hit, value, old)


@lowers("scatter.src", "scatter.value", "scatter_add")
def _scatter(b: Builder, x: Tensor, dim: int, index: Tensor, source: Number) -> Tensor:
    """Where two indices are equal, the later value stays."""
    if not x.rank or x.dtype == "bool":
        raise Unsupported
    axis, accumulate = dim % x.rank, b.operator == "scatter_add"
    count = index.shape[axis].constant
    if not count or count > MOST_SCATTERED or tuple(put(x.shape, axis, poly(count))) != index.shape:
        raise Unsupported

    def rule(at: list[Poly]) -> Expr:
        value = x(at)
        for place in (put(at, axis, poly(number)) for number in range(count)):
            label = lookup(index(place), x.shape[axis])
            value = _placed(value, at[axis], label, element(source, place, x.dtype), accumulate)
        return value

    return b.result(rule)


@lowers("index_put", "_unsafe_index_put")
def _index_put(
    b: Builder, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    """Only `x[arange(rows), labels]`: one value for each row."""
    given = [index for index in indices if index and index.dtype in ("int32", "int64")]
    if not x.rank == len(indices) == len(given) == 2 or x.dtype == "bool":
        raise Unsupported
    rows, labels = given
    axes, number = rows.sample()
    if not rows.shape == labels.shape == x.shape[:1] or as_index(number) != axes[0].poly:
        raise Unsupported

    def rule(at: Position) -> Expr:
        label = wrapped(labels(at[:1]), x.shape[1])
        return _placed(x(at), at[1], label, element(values, at[:1], x.dtype), accumulate)

    return b.result(rule)
