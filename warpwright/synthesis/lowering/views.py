"""Operators that only move, repeat, join or pick elements."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from warpwright.analysis.sizes import ZERO, Poly, nonnegative, poly
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Expr, Unsupported, const, holds, lookup
from warpwright.synthesis.ir.program import flatten, unflatten
from warpwright.synthesis.ir.rewrite import guarded, select
from warpwright.synthesis.lowering.builder import Builder, lowers
from warpwright.synthesis.lowering.tensor import Position, Tensor

Size = Poly | int
MOST_JOINED = 8


def put(at: Position, axis: int, index: Poly) -> list[Poly]:
    return [*at[:axis], index, *at[axis + 1 :]]


def reshaped(x: Tensor, shape: Sequence[Poly]) -> Tensor:
    same = 0
    while same < min(x.rank, len(shape)) and x.shape[same] == shape[same]:
        same += 1

    def rule(at: list[Poly]) -> Expr:
        return x([*at[:same], *unflatten(flatten(at[same:], shape[same:]), x.shape[same:])])

    return Tensor(shape, x.dtype, rule)


def narrowed(x: Tensor, axis: int, start: Poly, length: Poly, step: Size = 1) -> Tensor:
    shape = put(x.shape, axis, length)
    return Tensor(shape, x.dtype, lambda at: x(put(at, axis, start + at[axis] * step)))


def from_front(index: Size | None, extent: Poly) -> Poly:
    """An index that Python lets count from the end."""
    start = poly(index or 0)
    if nonnegative(start) or next(iter(start.terms.values())) > 0:
        return start
    return ZERO if nonnegative(-start - extent) else start + extent


@lowers("view.default", "_unsafe_view", "squeeze", "unsqueeze")
def _reshape(b: Builder, x: Tensor, *_: Any) -> Tensor:
    return reshaped(x, b.shape)


@lowers("alias", "detach", "clone", "lift_fresh", "lift_fresh_copy", "expand")
def _same(b: Builder, x: Tensor, *_: Any) -> Tensor:
    return b.result(x)


@lowers("permute")
def _permute(b: Builder, x: Tensor, order: Sequence[int]) -> Tensor:
    return x.permuted([axis % x.rank for axis in order])


@lowers("transpose", "t")
def _transpose(b: Builder, x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return _permute(b, x, order)


@lowers("slice")
def _slice(b: Builder, x: Tensor, dim: int, start: Size | None, _: Any, step: Size) -> Tensor:
    axis = dim % x.rank
    whole = b.shape[axis] == x.shape[axis]  # a start before the front is cut short
    return narrowed(
        x, axis, ZERO if whole else from_front(start, x.shape[axis]), b.shape[axis], step
    )


@lowers("select")
def _select(b: Builder, x: Tensor, dim: int, index: Size) -> Tensor:
    axis = dim % x.rank
    picked = from_front(index, x.shape[axis])
    return b.result(lambda at: x([*at[:axis], picked, *at[axis:]]))


@lowers("split_with_sizes")
def _split_with_sizes(b: Builder, x: Tensor, sizes: Sequence[Size], dim: int) -> list[Tensor]:
    lengths = [poly(size) for size in sizes]
    pieces = zip(accumulate(lengths, initial=ZERO), lengths, strict=False)
    return [narrowed(x, dim % x.rank, start, length) for start, length in pieces]


@lowers("flip")
def _flip(b: Builder, x: Tensor, dims: Sequence[int]) -> Tensor:
    axes = {dim % max(x.rank, 1) for dim in dims}
    return b.result(
        lambda at: x([x.shape[a] - 1 - index if a in axes else index for a, index in enumerate(at)])
    )


@lowers("repeat")
def _repeat(b: Builder, x: Tensor, _: Any) -> Tensor:
    extra = len(b.shape) - x.rank
    return b.result(lambda at: x([i % n for i, n in zip(at[extra:], x.shape, strict=True)]))


@lowers("unfold")
def _unfold(b: Builder, x: Tensor, dim: int, _: Size, step: Size) -> Tensor:
    axis = dim % x.rank
    return b.result(lambda at: x(put(at[:-1], axis, at[axis] * step + at[-1])))


@lowers("diagonal")
def _diagonal(b: Builder, x: Tensor, offset: int, first: int, second: int) -> Tensor:
    shifts = {first % x.rank: max(-offset, 0), second % x.rank: max(offset, 0)}

    def rule(at: list[Poly]) -> Expr:
        others = iter(at)
        return x([at[-1] + shifts[a] if a in shifts else next(others) for a in range(x.rank)])

    return b.result(rule)


@lowers("cat")
def _cat(b: Builder, tensors: Sequence[Tensor], dim: int) -> Tensor:
    axis, dtype = dim % len(b.shape), b.dtype
    pieces = [piece for piece in tensors if piece.numel != 0]
    if len(pieces) > MOST_JOINED:
        raise Unsupported
    starts = list(accumulate((piece.shape[axis] for piece in pieces), initial=ZERO))

    def rule(at: list[Poly], first: int = 0) -> Expr:
        inside = ops.cast(pieces[first](put(at, axis, at[axis] - starts[first])), dtype)
        if first == len(pieces) - 1:
            return inside
        beyond = at[axis] - starts[first + 1]
        return select([-beyond - 1], inside, guarded(rule(at, first + 1), [beyond]))

    return b.result(rule)


@lowers("stack")
def _stack(b: Builder, tensors: Sequence[Tensor], dim: int) -> Tensor:
    shape = put(b.shape, dim % len(b.shape), poly(1))
    return _cat(b, [reshaped(tensor, shape) for tensor in tensors], dim)


def padded(x: Tensor, at: Position, fill: Expr, axes: Sequence[int]) -> Expr:
    """The element at a position that may lie outside the tensor along some axes."""
    margins = [m for axis in axes for m in (at[axis], x.shape[axis] - 1 - at[axis])]
    return select([margin for margin in margins if not nonnegative(margin)], x(at), fill)


@lowers("constant_pad_nd")
def _pad(b: Builder, x: Tensor, pads: Sequence[Size], value: float) -> Tensor:
    before = {x.rank - 1 - number: pad for number, pad in enumerate(pads[::2])}
    fill = const(value, x.dtype)
    return b.result(
        lambda at: padded(x, [i - before.get(a, 0) for a, i in enumerate(at)], fill, list(before))
    )


@lowers("slice_scatter")
def _slice_scatter(
    b: Builder, x: Tensor, part: Tensor, dim: int, start: Size | None, _: Any, step: Size
) -> Tensor:
    axis = dim % x.rank
    first = from_front(start, x.shape[axis])

    def rule(at: list[Poly]) -> Expr:
        shifted = at[axis] - first
        margins = [shifted, part.shape[axis] * step - 1 - shifted, -(shifted % step)]
        if any(nonnegative(-margin - 1) for margin in margins):
            return x(at)
        return select(margins, ops.cast(part(put(at, axis, shifted // step)), x.dtype), x(at))

    return b.result(rule)


@lowers("select_scatter")
def _select_scatter(b: Builder, x: Tensor, part: Tensor, dim: int, index: Size) -> Tensor:
    slab = reshaped(part, put(x.shape, dim % x.rank, poly(1)))
    return _slice_scatter(b, x, slab, dim, index, None, 1)


@lowers("tril", "triu")
def _triangle(b: Builder, x: Tensor, diagonal: Size) -> Tensor:
    sign = 1 if b.operator == "triu" else -1
    return b.result(lambda at: ops.where(holds((at[-1] - at[-2] - diagonal) * sign), x(at), 0))


@lowers("gather")
def _gather(b: Builder, x: Tensor, dim: int, index: Tensor, _: bool) -> Tensor:
    axis = dim % x.rank
    return b.result(lambda at: x(put(at, axis, lookup(index(at), x.shape[axis]))))


@lowers("index_select")
def _index_select(b: Builder, x: Tensor, dim: int, index: Tensor) -> Tensor:
    axis = dim % x.rank
    return b.result(lambda at: x(put(at, axis, lookup(index([at[axis]]), x.shape[axis]))))


@lowers("embedding")
def _embedding(b: Builder, table: Tensor, index: Tensor, *_: Any) -> Tensor:
    return b.result(lambda at: table([lookup(index(at[:-1]), table.shape[0]), at[-1]]))


def wrapped(index: Expr, extent: Poly) -> Poly:
    """An index from data that may count from the end."""
    index = ops.cast(index, "int64")
    from_end = ops.add(index, ops.size(extent, "int64"))
    return lookup(ops.where(ops.op("lt", index, 0), from_end, index), extent)


@lowers("index", "_unsafe_index")
def _index(b: Builder, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype in ("bool", "uint8") for index in given.values()):
        raise Unsupported
    rank = max(index.rank for index in given.values())
    adjacent = max(given) - min(given) == len(given) - 1
    first = min(given) if adjacent else 0

    def picked(axis: int, at: Position) -> Poly:
        return wrapped(given[axis](at), x.shape[axis])

    def rule(at: list[Poly]) -> Expr:
        shared, others = at[first : first + rank], iter(at[:first] + at[first + rank :])
        return x(
            [picked(axis, shared) if axis in given else next(others) for axis in range(x.rank)]
        )

    return b.result(rule)
