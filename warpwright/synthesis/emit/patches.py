"""Tiles of a product that cover a patch of an image."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from warpwright.analysis.sizes import Var, exact_quotient, poly
from warpwright.synthesis.emit.accumulate import overhangs
from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.emit.kernel import Launch, Sizes
from warpwright.synthesis.emit.operands import Span
from warpwright.synthesis.emit.tiling import waste
from warpwright.synthesis.ir.program import Store
from warpwright.synthesis.ir.rewrite import Rewriter
from warpwright.synthesis.shapes import ProductAxes

SLAB = 32
"""The most pixels in one step of a patch's outermost axis, whose length is what is tuned."""
NARROWEST = 8


def as_patch(
    span: Span, patch: Sequence[Var], launch: Launch, sizes: Sizes, even: Container[Var]
) -> Span:
    """The span shared among these axes, in lengths that waste little. Some must be `even`."""
    outer, *inner = patch
    choices = launch.space[span.block]
    pieces: list[Span] = []
    slab = 1
    for axis, letter in zip(reversed(inner), "xy", strict=False):
        room = min(SLAB, choices[-1]) // slab // (1 + (patch[patch.index(axis) - 1] in even))
        lengths = [n for n in (32, 16, 8, 4, 2, 1) if (axis in even) < n <= room]
        extent = axis.extent.at(sizes)
        wasted = {
            n: max(waste(extent, n), 1.1) for n in lengths if n * slab >= min(NARROWEST, room)
        }
        length = min(wasted, key=wasted.__getitem__)
        pieces.insert(0, Span(axis, letter, "0", str(length), overhangs(axis, [length])))
        slab *= length
    launch.space[span.block] = [
        choice for choice in choices if choice >= slab * (1 + (outer in even))
    ]
    launch.derived["SLABS"] = f"<{span.block}> // {slab}"
    masked = overhangs(outer, [choices[-1] // slab])
    return replace(span, patch=(Span(outer, "xyz"[len(inner)], "0", "SLABS", masked), *pieces))


@dataclass(frozen=True)
class Phases:
    """Neighbouring results of a transposed convolution, which lie in neighbouring channels.

    They are moved beside each other on chip, so that the stores fill whole sectors.
    """

    axes: ProductAxes
    count: int
    channel: Var
    across: Var
    stores: tuple[Store, ...]

    @classmethod
    def of(cls, axes: ProductAxes) -> Phases | None:
        if not axes.patch:
            return None
        cell, first = axes.patch[-1], axes.nest.stores[0]
        other = axes.left if cell == axes.right else axes.right
        count = first.offset.stride(cell).constant
        if count not in (2, 4) or exact_quotient(other.extent, poly(count)) is None:
            return None
        channel, across = Var("channel", other.extent // count), Var("across", cell.extent * count)
        indices = {other: channel.poly * count + across.poly % count, cell: across.poly // count}
        rewriter = Rewriter(indices, parts={dot: dot for dot in axes.dots})
        stores = tuple(store.rewritten(rewriter) for store in axes.nest.stores)
        contiguous = stores[0].offset.stride(across) == 1
        return cls(axes, count, channel, across, stores) if contiguous else None

    def in_order(self, body: Body, spans: Sequence[Span]) -> list[Span]:
        """Rearrange the products. Returns the spans that they then have, which it defines."""
        count, (rows, columns) = self.count, (span.block for span in spans)
        apart = f"{rows} // {count}, {count}, {columns}"
        if spans[0].patch:
            apart = f"{rows}, {columns} // {count}, {count}"
        moved = [self._moved(span) for span in spans]
        body.comment("Put the phases beside each other.")
        for dot in self.axes.dots:
            turned = f"{body.known[dot]}.reshape({apart}).permute(0, 2, 1)"
            shape = ", ".join(span.block for span in moved)
            body.known[dot] = body.let("in_order", f"{turned}.reshape({shape})")
        body.masks = {}
        for side, span in enumerate(moved):
            span.define(body, side)
        return moved

    def _moved(self, span: Span) -> Span:
        count = self.count
        if not span.patch:
            start, block = f"{span.start} // {count}", f"{span.block} // {count}"
            return replace(span, axis=self.channel, name="channel", start=start, block=block)
        *outer, cell = span.patch
        start, block = f"{cell.start} * {count}", str(int(cell.block) * count)
        across = replace(cell, axis=self.across, name="across", start=start, block=block)
        return replace(
            span, axis=self.across, block=f"{span.block} * {count}", patch=(*outer, across)
        )
