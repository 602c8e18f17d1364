"""Convolutions: tap by tap, as implicit matrix products, or left to the library."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

from warpwright.analysis.dtypes import itemsize
from warpwright.analysis.sizes import ONE, Poly, poly, product
from warpwright.contract.contract import allows_tf32
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import ALIGNMENT, Expr, const
from warpwright.synthesis.ir.program import unflatten
from warpwright.synthesis.ir.rewrite import select
from warpwright.synthesis.lowering.builder import Builder, lowers
from warpwright.synthesis.lowering.pointwise import mapped
from warpwright.synthesis.lowering.products import MULTIPLIED, summed
from warpwright.synthesis.lowering.tensor import Tensor
from warpwright.synthesis.lowering.views import Size, padded, reshaped
from warpwright.synthesis.lowering.windows import Window
from warpwright.synthesis.shapes import SMALLEST_TILE


@lowers("convolution")
def _convolution(
    b: Builder, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any
) -> Tensor:
    """The bias is added by whichever kernel reads the result: cuDNN would spend a pass on it."""
    stride, padding, dilation, transposed, _, groups = settings
    window = Window(weight.rank - 2, weight.shape[2:], stride, padding, dilation)
    last = [0, *range(2, x.rank), 1]
    is_matrix = ONE not in (b.shape[1] // groups, product(b.shape[2:]) * b.shape[0])
    own = b.strategy.own_products and b.dtype in MULTIPLIED and is_matrix
    if not transposed and weight.shape[1] == ONE and (taps := window.taps()):
        result = _depthwise(b, x, weight, window, taps, groups)
    elif own:
        result = (_transposed if transposed else _forward)(b, x, weight, window, groups)
    elif b.strategy.channels_last and x.rank > 3:
        x, weight = b.laid_out(x, last, "pixels"), b.laid_out(weight, last, "filters")
        result = b.call("convolution.default", x, weight, None, *settings, order=last)
    else:
        result = b.call("convolution.default", x, weight, None, *settings)
    if bias is None:
        return result
    return mapped(ops.add, result, reshaped(bias, [*bias.shape, *[ONE] * window.rank]))


@lowers("pooled_filters")
def _pooled_filters(
    b: Builder, weight: Tensor, window: Sequence[int], *rule: Sequence[int]
) -> Tensor:
    """The filters of a convolution whose results are averaged: see the rewrite that makes them."""
    rank, zero = len(window), const(0, weight.dtype)

    def term(at: list[Poly]) -> Expr:
        place, margins = at[:2], []
        for tap, j, gap, pace, start, step in zip(at[2:-rank], at[-rank:], *rule, strict=True):
            reach = tap * pace + j * step + start
            place.append(reach // gap)
            margins.append(-(reach % gap))
        return select(margins, padded(weight, place, zero, range(2, weight.rank)), zero)

    terms = Tensor([*b.shape, *map(poly, window)], b.dtype, term)
    sums = b.reduce("sum", terms, range(weight.rank, terms.rank), "pooled_filters")
    return b.result(reshaped(mapped(lambda total: ops.div(total, prod(window)), sums), b.shape))


def _depthwise(
    b: Builder, x: Tensor, weight: Tensor, window: Window, taps: Sequence[list[Poly]], groups: Size
) -> Tensor:
    """Each filter reads one channel."""
    per_group, zero = weight.shape[0] // groups, const(0, x.dtype)

    def rule(at: list[Poly]) -> Expr:
        source = [at[0], at[1] // per_group, *at[2:]]
        terms = [ops.mul(window.read(x, source, t, zero), weight([at[1], ONE, *t])) for t in taps]
        return ops.add(*terms)

    return b.result(rule)


def _forward(b: Builder, x: Tensor, weight: Tensor, window: Window, groups: Size) -> Tensor:
    filters = weight.permuted([0, *range(2, x.rank), 1])
    return _implicit_product(b, x, filters, window, groups, b.shape[2:])


def _transposed(b: Builder, x: Tensor, weight: Tensor, window: Window, groups: Size) -> Tensor:
    """Outputs with the same remainder by the stride use the same taps, so each such phase is one
    more output channel of a plain convolution, and no zero between the inputs is multiplied."""
    rank, zero = window.rank, const(0, x.dtype)
    channels, per_group = x.shape[1] // groups, weight.shape[1]
    sides = zip(
        b.shape[2:], window.size, window.stride, window.padding, window.dilation, strict=True
    )
    phased = [_Phased(*side) for side in sides]

    def by_phase(at: list[Poly]) -> Expr:
        out, phases, taps, channel = at[0], at[1 : 1 + rank], at[1 + rank : -1], at[-1]
        found = [side.weight(*place) for side, *place in zip(phased, phases, taps, strict=True)]
        place = [out // per_group * channels + channel, out % per_group, *(i for i, _ in found)]
        return select([margin for _, margins in found for margin in margins], weight(place), zero)

    taps = [side.taps for side in phased]
    filters = Tensor([b.shape[1], *window.stride, *taps, channels], weight.dtype, by_phase)
    plain = Window(rank, taps, [1], [side.margin for side in phased], [side.gap for side in phased])
    phases = _implicit_product(b, x, filters, plain, groups, [side.cells for side in phased])

    def rule(at: list[Poly]) -> Expr:
        places = [side.place(index) for side, index in zip(phased, at[2:], strict=True)]
        return phases([*at[:2], *(phase for phase, _ in places), *(cell for _, cell in places)])

    return b.result(rule)


@dataclass(frozen=True)
class _Phased:
    """One side of a transposed convolution, as cells of `stride` outputs."""

    extent: Poly
    size: Poly
    stride: Poly
    padding: Poly
    dilation: Poly

    @property
    def gap(self) -> Poly:
        """Between the inputs that one output reads."""
        return self.dilation if self.stride == 1 else ONE

    @property
    def taps(self) -> Poly:
        return (self.size - 1) * self.dilation // (self.stride * self.gap) + 1

    @property
    def cells(self) -> Poly:
        return self.place(self.extent - 1)[1] + 1

    @property
    def margin(self) -> Poly:
        """How far before its own input a cell's first tap lies."""
        return (self.taps - 1) * self.gap - self.padding // self.stride

    def place(self, output: Poly) -> tuple[Poly, Poly]:
        """An output's phase and cell."""
        shifted = output + self.padding % self.stride
        return shifted % self.stride, shifted // self.stride

    def weight(self, phase: Poly, tap: Poly) -> tuple[Poly, list[Poly]]:
        """The weight that a tap of a phase uses, and the margins within which there is one."""
        reach = (self.taps - 1 - tap) * self.gap * self.stride + phase
        index = reach // self.dilation
        return index, [self.size - 1 - index, -(reach % self.dilation)]


def _implicit_product(
    b: Builder, x: Tensor, filters: Tensor, window: Window, groups: Size, cells: Sequence[Poly]
) -> Tensor:
    """`filters` is `[*outputs, *taps, channels]`, and the result `[batch, *outputs, *cells]`.

    Both operands are copied with their padding written out and aligned channels innermost. Every
    tile is then a plain box of memory, and a row of taps one run of it.
    """
    *outputs, channels = (*filters.shape[: -window.rank - 1], filters.shape[-1])
    zero, unit = const(0, x.dtype), ALIGNMENT // itemsize(x.dtype)
    aligned = (channels + unit - 1) // unit * unit if channels.constant else channels
    run = window.size[-1] if window.dilation[-1] == 1 else ONE
    while ((run * aligned).constant or SMALLEST_TILE) <= SMALLEST_TILE // 2:
        aligned *= 2
    if (
        x.dtype == "float32"
        and b.strategy.has_tf32
        and allows_tf32(b.strategy.tf32, convolution=True)
    ):
        x, filters = (mapped(partial(ops.op, "to_tf32"), operand) for operand in (x, filters))
    steps = list(zip(window.stride, window.dilation, strict=True))
    sides = zip(cells, window.size, steps, strict=True)
    reach = [(n - 1) * stride + (size - 1) * gap + 1 for n, size, (stride, gap) in sides]

    def pixel(at: list[Poly]) -> Expr:
        image, group, *place, channel = at
        source = [index - pad for index, pad in zip(place, window.padding, strict=True)]
        value = padded(x, [image, group * channels + channel, *source], zero, range(2, x.rank))
        return select([channels - 1 - channel], value, zero)

    shape, order = [x.shape[0], poly(groups), *reach, aligned], range(x.rank + 1)
    pixels = b.laid_out(Tensor(shape, x.dtype, pixel), order, "pixels")
    widened = Tensor(
        [*filters.shape[:-1], aligned], x.dtype, lambda at: padded(filters, at, zero, [-1])
    )
    weights = b.laid_out(widened, range(widened.rank), "filters")

    def factors(at: list[Poly], k: Poly) -> tuple[Expr, Expr]:
        image, output, cell = at[0], at[1 : -window.rank], at[-window.rank :]
        *taps, channel = unflatten(k, [*window.size, aligned])
        place = [c * s + t * gap for c, t, (s, gap) in zip(cell, taps, steps, strict=True)]
        group = output[0] // (outputs[0] // groups)
        return pixels([image, group, *place, channel]), weights([*output, *taps, channel])

    depth = product(window.size) * aligned
    return summed(b, [x.shape[0], *outputs, *cells], depth, factors, b.dtype, b.node)
