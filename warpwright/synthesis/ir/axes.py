"""Recovering a stage's natural axes from its flat row and column indices.

An index is split wherever an address divides it, so `col // 128` and `col % 128` become two axes.
What is left is the fewest axes under which every address is linear.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import gcd

from warpwright.analysis.sizes import (
    ZERO,
    Floor,
    Poly,
    Var,
    exact_quotient,
    magnitude,
    nonnegative,
    poly,
    product,
)
from warpwright.synthesis.ir.expr import (
    Column,
    Depth,
    Dot,
    Expr,
    Holds,
    Load,
    Reduce,
    Scan,
    bound_axes,
    const,
    find,
    variables_of,
    walk,
)
from warpwright.synthesis.ir.ops import COMBINE, fold
from warpwright.synthesis.ir.program import Stage, Store, flatten, unflatten
from warpwright.synthesis.ir.rewrite import Rewriter, guarded

MOST_PIECES = 4
"""A concatenation of at most this many equal pieces is written out piece by piece."""


@dataclass(frozen=True)
class Nest:
    """Stores over axes, outermost first."""

    axes: tuple[Var, ...]
    stores: tuple[Store, ...]

    @classmethod
    def of(cls, stage: Stage) -> "Nest":
        own = (axis for axis in (stage.row, stage.column) if axis.extent != 1)
        return cls(tuple(dict.fromkeys((*own, *bound_axes(stage.values)))), stage.stores)

    @property
    def values(self) -> list[Expr]:
        return [store.value for store in self.stores]

    def indices(self) -> Iterator[Poly]:
        yield from (store.offset for store in self.stores)
        for node in walk(self.values):
            yield from node.indices

    def split(self, axis: Var, inner: Poly) -> tuple["Nest", Var]:
        """With `axis` as `outer * inner + rest`, and that outer axis."""
        outer = type(axis)(f"{axis.name}0", axis.extent // inner)
        rest = type(axis)(f"{axis.name}1", inner)
        at = self.axes.index(axis)
        axes = (*self.axes[:at], outer, rest, *self.axes[at + 1 :])
        return self.substituted({axis: outer.poly * inner + rest.poly}, axes), outer

    def substituted(self, indices: dict[Var, Poly], axes: tuple[Var, ...]) -> "Nest":
        rewriter = Rewriter(indices)
        return Nest(axes, tuple(store.rewritten(rewriter) for store in self.stores))

    def merged(self, axes: Sequence[Var]) -> tuple["Nest", Var]:
        """With some axes as one, and that one."""
        if len(axes) == 1:
            return self, axes[0]
        extents = [axis.extent for axis in axes]
        flat = type(axes[0])(f"{axes[0].name}+", product(extents))
        kept = tuple(flat if a == axes[-1] else a for a in self.axes if a not in axes[:-1])
        indices = dict(zip(axes, unflatten(flat.poly, extents), strict=True))
        return self.substituted(indices, kept), flat

    def of_kind(self, kind: type[Var]) -> list[Var]:
        return [axis for axis in self.axes if type(axis) is kind]

    def refined(self, padding: bool = False) -> "Nest":
        """With `padding`, an axis that a product reads in uneven steps is padded to whole ones."""
        nest = self
        while True:
            plain = nest._largest_cut(plain=True)
            uneven = next(nest._uneven_steps(), None) if padding else None
            if uneven and not (plain and magnitude(plain[1]) > magnitude(uneven[1])):
                nest = nest._padded(*uneven)
            elif cut := plain or nest._largest_cut(plain=False):
                nest, _ = nest.split(*cut)
            else:
                return nest

    def unrolled(self, columns: bool = False) -> "Nest":
        """With each short choice between pieces, such as a concatenation, decided beforehand."""
        nest = self
        while len(nest.stores) <= MOST_PIECES**2:
            cuts = (cut for cut in nest._seams() if nest.can_peel(cut[0]))
            cut = next((cut for cut in cuts if columns or not isinstance(cut[0], Column)), None)
            if cut is None:
                break
            nest = nest.peeled(*cut).refined()
        return nest

    def can_peel(self, axis: Var) -> bool:
        if not isinstance(axis, Column):
            return True
        plain = all(node.kind in COMBINE for node in find(Reduce, self.values))
        return plain and not find(Scan, self.values)

    def peeled(self, axis: Var, piece: Poly) -> "Nest":
        """With the stores written out once for each piece of an axis."""
        nest, axis = (self, axis) if piece == 1 else self.split(axis, piece)
        folded: dict[Expr, Expr] = {}

        def copies() -> list[Rewriter]:
            pieces = range(axis.extent.constant or 0)
            return [Rewriter({axis: poly(at)}, parts=folded) for at in pieces]

        for node in find(Reduce, nest.values) if isinstance(axis, Column) else ():
            pieces = fold(node.kind, [copy(node.args[0]) for copy in copies()])
            folded[node] = Reduce(node.dtype, (pieces,), node.kind)
        for dot in find(Dot, nest.values) if isinstance(axis, Depth) else ():
            folded[dot] = replace(
                dot, args=tuple(copy(arg) for copy in copies() for arg in dot.args)
            )
        stores = (store.rewritten(copy) for copy in copies() for store in nest.stores)
        return Nest(tuple(a for a in nest.axes if a != axis), tuple(dict.fromkeys(stores)))

    def _largest_cut(self, plain: bool) -> tuple[Var, Poly] | None:
        """Quotients of a bare axis go first: the others mostly vanish once those are cut."""
        return max(self._cuts(plain), key=lambda cut: magnitude(cut[1]), default=None)

    def _cuts(self, plain: bool) -> Iterator[tuple[Var, Poly]]:
        scanned = {v for s in find(Scan, self.values) for v in variables_of(s.column)}
        quotients = {a for i in self.indices() for a in i.atoms() if isinstance(a, Floor)}
        for quotient in sorted(quotients):
            for axis in (a for a in self.axes if not plain or quotient.numerator == a.poly):
                inner = exact_quotient(quotient.denominator, _size(quotient.numerator.stride(axis)))
                if axis not in scanned and inner is not None and _divides(inner, axis.extent):
                    yield axis, inner

    def _uneven_steps(self) -> Iterator[tuple[Var, Poly, Poly]]:
        """Axes that a product's operand reads as `(axis + shift) // step`, with those two.

        Another operand that reads the axis as it is would be read beyond its end by the padding.
        """
        operands = find(Load, find(Dot, self.values))
        for operand in operands:
            for quotient in sorted(a for a in operand.offset.atoms() if isinstance(a, Floor)):
                step, shift = quotient.denominator, quotient.numerator.strides.get((), ZERO)
                for axis in self.of_kind(Var):
                    uneven = shift != 0 or exact_quotient(axis.extent, step) is None
                    readers = (x for x in operands if axis in x.variables)
                    uneven = uneven and all(quotient in x.offset.atoms() for x in readers)
                    if quotient.numerator == axis.poly + shift and step.constant and uneven:
                        yield axis, step, shift

    def _padded(self, axis: Var, step: Poly, shift: Poly) -> "Nest":
        whole = Var(axis.name, (axis.extent + shift + step - 1) // step * step)
        index = whole.poly - shift
        margins = [m for m in (index, axis.extent - 1 - index) if not nonnegative(m)]
        nest = self.substituted({axis: index}, tuple(whole if a == axis else a for a in self.axes))
        products = find(Dot, nest.values)
        stores = tuple(
            replace(s, value=guarded(s.value, margins, products), margins=(*s.margins, *margins))
            for s in nest.stores
        )
        return Nest(nest.axes, stores).split(whole, step)[0]

    def _seams(self) -> Iterator[tuple[Var, Poly]]:
        nodes = list(walk(self.values))
        margins = [node.margin for node in nodes if isinstance(node, Holds)]
        margins += [margin for node in nodes if isinstance(node, Load) for margin in node.margins]
        for margin in margins:
            for axis in self.axes:
                slope, level = margin.stride(axis), margin - margin.stride(axis) * axis.poly
                if slope in (poly(1), poly(-1)) and level.is_size:
                    seam = -level if slope == 1 else level + 1
                    if (piece := _common_piece(seam, axis.extent)) is not None:
                        yield axis, piece


def fills(store: Store) -> bool:
    """Whether a store reaches every element of its buffer."""
    probe = Store(store.buffer, store.offset, const(0))
    nest = Nest(tuple(sorted(variables_of(store.offset))), (probe,)).refined()
    offset = nest.stores[0].offset
    moving = [axis for axis in nest.axes if offset.stride(axis) != 0]
    moving.sort(key=lambda axis: magnitude(offset.stride(axis)), reverse=True)
    extents = [axis.extent for axis in moving]
    dense = offset == flatten([axis.poly for axis in moving], extents)
    return dense and product(extents) == store.buffer.numel


def _size(stride: Poly) -> Poly:
    """A size such as `n - 6` cannot be proven positive, but its leading term is."""
    return -stride if next(iter(stride.terms.values()), 0) < 0 else stride


def _divides(inner: Poly, extent: Poly) -> bool:
    return inner not in (poly(1), extent) and exact_quotient(extent, inner) is not None


def _common_piece(seam: Poly, extent: Poly) -> Poly | None:
    common = gcd(*extent.terms.values())
    for count in range(2, MOST_PIECES + 1):
        piece = extent // count
        if common % count == 0 and any(seam == piece * at for at in range(1, count)):
            return piece
    return None
