"""Taps that lie beside each other in memory, taken from aligned loads and shifted in registers.

A tap that starts off alignment would be loaded one element at a time.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from warpwright.analysis.dtypes import itemsize
from warpwright.analysis.sizes import Poly, Var, nonnegative
from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.emit.text import grouped, tl_type
from warpwright.synthesis.emit.tiling import Tiling
from warpwright.synthesis.ir.expr import ALIGNMENT, Buffer, Load, find
from warpwright.synthesis.ir.rewrite import Rewriter

FEWEST_TAPS = 3
MOST_LANES = 8
REACH = 16
"""Taps share a run if they lie within this many elements of its base."""


@dataclass(frozen=True)
class Run:
    """Loads whose addresses differ from `base`, which is aligned, by a few elements."""

    axis: Var
    buffer: Buffer
    base: Poly
    taps: dict[int, Load]

    @property
    def lanes(self) -> int:
        return min(MOST_LANES, ALIGNMENT // itemsize(self.buffer.dtype))

    @property
    def margins(self) -> list[Poly]:
        """Those of all taps, as they apply to the element at `base`."""
        moved = (self._moved(m, -shift) for shift, tap in self.taps.items() for m in tap.margins)
        return list(dict.fromkeys(moved))

    def is_one_window(self) -> bool:
        """Whether every tap takes the same elements to be padding."""
        return all(
            (own := self._moved(margin, shift)) in tap.margins or nonnegative(own)
            for margin in self.margins
            for shift, tap in self.taps.items()
        )

    def write(self, body: Body, shape: str) -> None:
        first, last = min(self.taps) // self.lanes, -(-max(self.taps) // self.lanes)
        vectors = {at: self._vectors(body, at * self.lanes) for at in range(first, last + 1)}
        for shift, tap in self.taps.items():
            at, step = divmod(shift, self.lanes)
            source = vectors[at]
            if step:
                shifted = f"_shifted({source}, {vectors[at + 1]}, {step}, {self.lanes})"
                source = f"{shifted}.reshape({shape})"
            body.known[tap] = body.let("tap", f"{source}.to({tl_type(tap.dtype)})")

    def _vectors(self, body: Body, shift: int) -> str:
        """Lanes past the axis' end may hold an earlier lane's taps, so the buffer bounds them."""
        offset = self.base + shift
        margins = [self._moved(margin, shift) for margin in self.margins]
        place = body.let("place", body.index(offset))
        tests = [f"({place} >= 0)"]
        tests += [f"({place} < {grouped(body.index(self.buffer.numel))})"]
        tests += filter(None, [body.mask((), margins)])
        body.buffers[self.buffer] = None
        source = f"tl.load({self.buffer.name}_ptr + {place}, mask={' & '.join(tests)}, other=0)"
        return body.let(f"{self.buffer.name}_vectors", source)

    def _moved(self, index: Poly, shift: int) -> Poly:
        return Rewriter({self.axis: self.axis.poly + shift}).index(index)


def runs(tiling: Tiling) -> list[Run]:
    """Those that are aligned in the first cell. At other sizes they are slower, and as right."""
    axis, sizes = next(iter(tiling.contiguous), None), tiling.setting.sizes
    if axis is None or axis != tiling.tile[-1] or tiling.largest(axis) < REACH:
        return []
    found: dict[tuple[Buffer, Poly], dict[int, Load]] = defaultdict(dict)
    for load in find(Load, tiling.nest.values):
        strides = load.offset.strides
        linear = strides.keys() <= {(), *((other,) for other in tiling.nest.axes)}
        if linear and load.offset.stride(axis) == 1 and load.variables >= {*tiling.tile}:
            shift = (load.offset.terms.get((), 0) + REACH) % (2 * REACH) - REACH
            found[load.buffer, load.offset - shift][shift] = load
    candidates = (Run(axis, *key, taps) for key, taps in found.items() if len(taps) >= FEWEST_TAPS)
    return [
        run
        for run in candidates
        if run.is_one_window()
        and all(step.at(sizes) % run.lanes == 0 for step in (run.base - axis.poly).strides.values())
    ]
