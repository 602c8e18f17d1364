"""Pooling by two in a convolution's epilogue, on one wide tile of pixels.

A product for each place of the window would be several narrow ones, which tensor cores cannot be
fed fast enough for.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from warpwright.analysis.sizes import Poly, Var, exact_quotient, poly, total
from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.emit.operands import Span
from warpwright.synthesis.ir.axes import Nest
from warpwright.synthesis.ir.expr import Dot, Load
from warpwright.synthesis.shapes import ProductAxes


@dataclass(frozen=True)
class Pooled:
    whole: ProductAxes
    """The one product, over the pixels before pooling."""
    halved: dict[Var, Var]
    """For each of its axes that is pooled, the axis of the result."""
    places: tuple[Dot, ...]
    """The products that the epilogue reads, with the innermost place changing fastest."""

    @classmethod
    def of(cls, axes: ProductAxes) -> Pooled | None:
        if not axes.patch or len(axes.dots) not in (2, 4):
            return None
        side, pooled = int(axes.right in axes.patch), axes.patch[-len(axes.dots) // 2 :]
        for first in axes.dots:
            pixel = first.args[side]
            assert isinstance(pixel, Load), "a patch is loaded"
            steps = [exact_quotient(pixel.offset.stride(axis), poly(2)) for axis in pooled]
            halves = {axis: step for axis, step in zip(pooled, steps, strict=True) if step}
            shifts = itertools.product(*((poly(0), step) for step in halves.values()))
            places = tuple(_moved(first, side, total(shift)) for shift in shifts)
            if {*places} != {*axes.dots}:
                continue
            doubled = {axis: Var(f"{axis.name}*2", axis.extent * 2) for axis in pooled}
            change = total((doubled[a].poly - a.poly * 2) * step for a, step in halves.items())
            whole = _over(axes, doubled, _moved(first, side, change))
            return cls(whole, {new: old for old, new in doubled.items()}, places)
        return None

    def apart(self, body: Body, spans: Sequence[Span]) -> list[Span]:
        """Split the product by place. Returns the spans of the parts, which it defines."""
        sides = []  # with an empty one for each place
        for piece in (piece for span in spans for piece in span.pieces):
            sides += [self._halved(piece).block, *[""] * (piece.axis in self.halved)]
        order = sorted(range(len(sides)), key=lambda at: not sides[at])
        parted = [self._halved(span) for span in spans]
        shape = ", ".join([*(span.block for span in parted), *["2"] * len(self.halved)])
        source = body.known[self.whole.dots[0]]
        source += f".reshape({', '.join(side or '2' for side in sides)})"
        body.comment("Take the places of the pooling window apart.")
        parts = [body.let("windows", f"{source}.permute{tuple(order)}.reshape({shape})")]
        for _ in self.halved:
            pairs = [(body.name("even"), body.name("odd")) for _ in parts]
            for pair, part in zip(pairs, parts, strict=True):
                body.line(f"{', '.join(pair)} = {part}.split()")
            parts = [*(even for even, _ in pairs), *(odd for _, odd in pairs)]
        body.known.update(zip(self.places, parts, strict=True))
        body.masks = {}
        for side, span in enumerate(parted):
            span.define(body, side)
        return parted

    def _halved(self, span: Span) -> Span:
        if span.patch:
            pieces = tuple(map(self._halved, span.patch))
            block = f"{span.block} // {len(self.places)}"
            return replace(span, axis=pieces[-1].axis, block=block, patch=pieces)
        if span.axis not in self.halved:
            return span
        block = str(int(span.block) // 2) if span.block.isdigit() else f"{span.block} // 2"
        return replace(span, axis=self.halved[span.axis], start=f"{span.start} // 2", block=block)


def _moved(dot: Dot, side: int, shift: Poly) -> Dot:
    """With its pixels so much further on."""
    args, pixel = list(dot.args), dot.args[side]
    args[side] = pixel.with_indices([pixel.indices[0] + shift])
    return replace(dot, args=tuple(args))


def _over(axes: ProductAxes, doubled: dict[Var, Var], dot: Dot) -> ProductAxes:
    def renamed(own: Sequence[Var]) -> tuple[Var, ...]:
        return tuple(doubled.get(axis, axis) for axis in own)

    nest = Nest(renamed(axes.nest.axes), tuple(replace(s, value=dot) for s in axes.nest.stores))
    left, right = renamed((axes.left, axes.right))
    return ProductAxes(nest, left, right, axes.depth, renamed(axes.patch))
