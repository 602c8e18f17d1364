"""The role of each axis in a stage that multiplies matrices."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from warpwright.analysis.sizes import ONE, Floor, Poly, Var, product, total
from warpwright.synthesis.division import with_cheap_division
from warpwright.synthesis.emit.pairing import passes, statistics
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.axes import MOST_PIECES, Nest
from warpwright.synthesis.ir.expr import (
    Column,
    Depth,
    Dot,
    Expr,
    Load,
    Mix,
    Reduce,
    Scan,
    Unsupported,
    bound_axes,
    find,
    variables_of,
)
from warpwright.synthesis.ir.masks import with_true_masks
from warpwright.synthesis.ir.program import Stage
from warpwright.synthesis.ir.rewrite import Rewriter

SMALLEST_TILE = 16
SHORTEST_GROUP = 64
"""Where a product's columns are reduced in groups this long, each group is a matrix of a batch."""
WIDEST_HEAD = 256
MOST_IN_PATCH = 3


@dataclass(frozen=True)
class ProductAxes:
    """First operands vary along `left` and second ones along `right`; the rest is the batch."""

    nest: Nest
    left: Var
    right: Var
    depth: tuple[Var, ...]
    """The last of them is tiled."""
    patch: tuple[Var, ...] = ()
    """Axes that share one side of the tile, as an image's do. The last is `left` or `right`."""

    @property
    def batch(self) -> list[Var]:
        return [axis for axis in self.nest.axes if axis not in (self.left, self.right, *self.patch)]

    def along(self, side: Var) -> tuple[Var, ...]:
        return self.patch if side in self.patch else (side,)

    def length(self, side: Var) -> Poly:
        return product(axis.extent for axis in self.along(side))

    @property
    def dots(self) -> list[Dot]:
        return find(Dot, self.nest.values)

    def swapped(self) -> "ProductAxes":
        parts: dict[Expr, Expr] = {dot: replace(dot, args=dot.args[::-1]) for dot in self.dots}
        rewriter = Rewriter(parts=parts)
        stores = tuple(store.rewritten(rewriter) for store in self.nest.stores)
        return replace(self, nest=Nest(self.nest.axes, stores), left=self.right, right=self.left)


def product_axes(stage: Stage, patches: bool = False) -> ProductAxes:
    """Raises `Unsupported` unless all of the stage's products fit one tile and one loop.

    With `patches`, axes stay apart where an operand is a box of memory only in terms of them.
    """
    nest = Nest.of(stage)
    if len(nest.of_kind(Depth)) != 1 or find(Scan, nest.values):
        raise Unsupported("the products differ in depth")
    nest = _with_tiled_depth(nest.refined(padding=stage.is_pointwise))
    sides = {
        tuple(_only_in(nest, a, b) for a, b in (pair, pair[::-1]))
        for d in find(Dot, nest.values)
        for pair in d.pairs
    }
    if len(sides) != 1 or not all(left_and_right := sides.pop()):
        raise Unsupported("the products differ in shape")
    reached = {axis for dot in find(Dot, nest.values) for axis in dot.variables}
    columns = tuple(nest.of_kind(Column))
    if columns and product(axis.extent for axis in columns).constant not in range(SHORTEST_GROUP):
        left_and_right = tuple(columns if {*columns} <= {*s} else s for s in left_and_right)
    if not reached >= {*nest.of_kind(Var)} or (columns and columns not in left_and_right):
        raise Unsupported("a product would be computed more than once")
    patch = next((s[-MOST_IN_PATCH:] for s in left_and_right if patches and _is_box(nest, s)), ())
    ends = []
    for side in left_and_right:
        nest, end = nest.merged(side[-1:] if side[-1] in patch else side)
        ends.append(end)
    depth = tuple(nest.of_kind(Depth))
    nest = with_cheap_division(Nest(tuple(a for a in nest.axes if a not in depth), nest.stores))
    axes = ProductAxes(nest, ends[0], ends[1], depth, patch)
    return _for_one_pass(axes) if columns else axes


def _with_tiled_depth(nest: Nest) -> Nest:
    depth = nest.of_kind(Depth)
    lengths = [axis.extent.constant or SMALLEST_TILE for axis in depth]
    if len(depth) > 1 and lengths[-1] <= 2 * MOST_PIECES and lengths[-2] >= SMALLEST_TILE:
        return nest.peeled(depth[-1], ONE)
    if lengths[-1] <= SMALLEST_TILE // 2:
        return nest.merged(depth)[0]
    return nest


def _is_box(nest: Nest, side: tuple[Var, ...]) -> bool:
    def linear(operands: Nest) -> bool:
        found = [arg for dot in find(Dot, operands.values) for arg in dot.args]
        return all(
            isinstance(arg, Load)
            and not arg.margins
            and not any(isinstance(atom, Floor) and not atom.is_size for atom in arg.offset.atoms())
            for arg in found
        )

    return linear(nest) and not linear(nest.merged(side)[0])


def _only_in(nest: Nest, operand: Expr, other: Expr) -> tuple[Var, ...]:
    own = operand.variables - other.variables
    return tuple(axis for axis in nest.axes if axis in own and not isinstance(axis, Depth))


def _for_one_pass(axes: ProductAxes) -> ProductAxes:
    """A reduction over the product's columns, in which nothing is written for each of them."""
    if isinstance(axes.left, Column) and any(dot.compensated for dot in axes.dots):
        raise Unsupported("the operands of a compensated product cannot change places")
    axes = axes.swapped() if isinstance(axes.left, Column) else axes
    if any(axes.right in variables_of(store.offset) for store in axes.nest.stores):
        raise Unsupported("the product would be needed again after its reduction")
    if len(passes(statistics(axes.nest.values, axes.right.extent))) != 1:
        raise Unsupported("the reductions need the product more than once")
    return axes


@dataclass(frozen=True)
class AttentionAxes:
    nest: Nest
    query: Var
    key: Var
    depths: tuple[Var, ...]
    """More than one where the score adds products of different lengths."""
    width: Var

    def depth_of(self, dot: Dot) -> Var:
        return next(axis for axis in bound_axes([dot]) if axis in self.depths)

    @property
    def batch(self) -> list[Var]:
        return [axis for axis in self.nest.of_kind(Var) if axis not in (self.query, self.width)]

    @property
    def mix(self) -> Mix:
        return find(Mix, self.nest.values)[0]


def attention_axes(stage: Stage, sizes: Mapping[str, int] | None = None) -> AttentionAxes:
    """Raises `Unsupported` unless the stage is one attention and what follows from it."""
    nest = Nest.of(stage)
    mixes = find(Mix, nest.values)
    if len(mixes) != 1 or not stage.is_pointwise or not nest.of_kind(Depth):
        raise Unsupported("the stage is not one attention")
    if {*find(Dot, nest.values)} != {*find(Dot, [mixes[0].args[0], *mixes[0].args[2:]])}:
        raise Unsupported("a product lies outside the scores")
    if not {*find(Reduce, nest.values)} <= {*softmax_statistics(mixes[0])}:
        raise Unsupported("a reduction is not the softmax's own")
    if any(dot.compensated for dot in find(Dot, nest.values)):
        raise Unsupported("the scores are a compensated product")
    if any({*nest.of_kind(Depth)}.isdisjoint(bound_axes([d])) for d in find(Dot, nest.values)):
        raise Unsupported("a product's operands do not tell its depth")
    nest, depths = _refined_with_whole_depths(nest)
    nest, key = nest.merged(nest.of_kind(Column))
    masked = {x: with_true_masks(x, key) for x in find(Mix, nest.values)[0].args[2:]}
    nest = Nest(nest.axes, tuple(s.rewritten(Rewriter(parts=masked)) for s in nest.stores))
    gate, value, *score = find(Mix, nest.values)[0].args
    weights = gate.variables.union(*(s.variables for s in score))
    dots = find(Dot, [gate, *score])
    if not dots or any(
        (key in a.variables) == (key in b.variables) for d in dots for a, b in d.pairs
    ):
        raise Unsupported("the scores are no product of queries and keys")
    shared = value.variables.union(
        *(a.variables for d in dots for a in d.args if key in a.variables)
    )
    widths = [axis for axis in nest.of_kind(Var) if axis not in weights]
    queries = [axis for axis in nest.of_kind(Var) if axis not in shared and axis in weights]
    if not widths or not value.variables >= {*widths}:
        raise Unsupported("the values have no width")
    nest, width = nest.merged(widths)
    extents = (width.extent, total(depth.extent for depth in depths))
    lengths = (extent.at(sizes) if sizes else extent.constant or 0 for extent in extents)
    if max(lengths) > WIDEST_HEAD:
        raise Unsupported("a head is too wide for registers")
    if not queries:
        nest, query = _with_one_query(nest)
    else:
        longest = max(reversed(queries), key=lambda axis: axis.extent.at(sizes) if sizes else 0)
        alone = sizes is not None and longest.extent.at(sizes) >= 4 * SMALLEST_TILE
        nest, query = nest.merged([longest] if alone else queries)
    return AttentionAxes(with_cheap_division(nest), query, key, depths, width)


def _refined_with_whole_depths(nest: Nest) -> tuple[Nest, tuple[Var, ...]]:
    """Each depth gets a name of its own, by which its pieces are found again."""
    named = {axis: Depth(f"k{n}_", axis.extent) for n, axis in enumerate(nest.of_kind(Depth))}
    axes = tuple(named.get(axis, axis) for axis in nest.axes)
    nest = nest.substituted({old: new.poly for old, new in named.items()}, axes).refined()
    depths = []
    for whole in named.values():
        nest, depth = nest.merged([a for a in nest.of_kind(Depth) if a.name.startswith(whole.name)])
        depths.append(depth)
    return nest, tuple(depths)


def softmax_statistics(mix: Mix) -> list[Expr]:
    """The maximum of the scores and the sum of their exponentials, which the loop keeps anyway.

    Where there is no softmax, it can keep the sum of the weights.
    """
    if len(mix.args) < 3:
        return [Reduce("float32", mix.args[:1], "sum")]
    peak = Reduce("float32", mix.args[2:], "max")
    return [peak, Reduce("float32", (ops.op("exp", ops.sub(mix.args[2], peak)),), "sum")]


def _with_one_query(nest: Nest) -> tuple[Nest, Var]:
    """A tile needs a query axis even where there is one query: an axis of extent 1."""
    query = Var("query", ONE)
    stores = tuple(replace(store, offset=store.offset + query.poly) for store in nest.stores)
    return Nest((*nest.axes, query), stores), query
