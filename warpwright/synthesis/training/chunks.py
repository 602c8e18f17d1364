"""Runs what follows from a large product on a chunk of its columns at a time.

The backward pass of a loss over a product computes that product again, turns it into its gradient
element by element, and multiplies or sums that away. No step needs more than one column, so the
whole matrix is never held.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from warpwright.analysis.sizes import ONE, Poly, Symbol, Var
from warpwright.synthesis.ir.expr import (
    Buffer,
    Dot,
    Expr,
    Load,
    Unsupported,
    find,
    load,
    variables_of,
)
from warpwright.synthesis.ir.program import Call, Program, Stage, Step, Store, View, running
from warpwright.synthesis.ir.rewrite import Rewriter

END, WIDTH = Symbol("chunk_end"), Symbol("chunk_width")
"""A chunk is given by its end, since every symbol is taken to be at least 1."""


@dataclass(frozen=True)
class ChunkProduct(Call):
    """A library product on one chunk. One that sums over the chunk adds to its result."""

    cuts: tuple[int | None, int | None] = (None, None)
    """For each operand, the axis to take the chunk of, if it is not a chunk already."""
    result_cut: int | None = None
    accumulates: bool = False


@dataclass(frozen=True)
class ChunkedProgram(Program):
    loop: range = range(0)
    """The steps that run once for each chunk."""
    columns: Poly = WIDTH.poly


def in_chunks(program: Program, sizes: Mapping[str, int]) -> ChunkedProgram:
    """Raises `Unsupported` unless all that follows from the largest product can be cut so."""
    products = [step for step in program.steps if isinstance(step, Stage) and step.multiplies]
    product = max(products, key=lambda stage: stage.rows.at(sizes), default=None)
    if product is None or not (shape := product.stores[0].buffer.shape):
        raise Unsupported("no product is computed again")
    chunker = _Chunker(product.rows // shape[-1], shape[-1])
    before: list[Step] = []
    loop: list[Step] = []
    after: list[Step] = []
    late: set[Buffer] = set()
    for step in program.steps:
        if step is product or step.reads & chunker.chunks.keys():
            if step.reads & late:
                raise Unsupported("a chunk needs a result of all chunks")
            loop.append(chunker.cut(step))
            late |= step.writes - chunker.chunks.keys()
        elif step.reads & late:
            after.append(step)
            late |= step.writes
        else:
            before.append(step)
    if program.kept & chunker.chunks.keys():
        raise Unsupported("a gradient is as large as the product")
    span = range(len(before), len(before) + len(loop))
    steps = (*before, *loop, *after)
    return ChunkedProgram(program.inputs, steps, program.outputs, {}, span, chunker.columns)


class _Chunker:
    def __init__(self, rows: Poly, columns: Poly) -> None:
        self.rows, self.columns = rows, columns
        self.chunks: dict[Buffer, Buffer] = {}
        """For each matrix of the product's size, the chunk that takes its place."""

    def cut(self, step: Step) -> Step:
        if isinstance(step, Call):
            return self._product(step)
        if any(x.buffer in self.chunks for x in find(Load, find(Dot, step.values))):
            raise Unsupported("a chunk meets a product of our own")
        if step.is_pointwise and step.rows == self.rows * self.columns:
            return self._elements(step)
        if (step.rows, step.columns) == (self.columns, self.rows):
            return self._down_columns(step)
        raise Unsupported("a step needs whole rows of the product")

    def _product(self, call: Call) -> ChunkProduct:
        sides = [
            at for at, x in enumerate(call.args) if isinstance(x, View) and x.buffer in self.chunks
        ]
        if call.op != "mm.default" or len(sides) != 1:
            raise Unsupported("the library needs the whole product")
        side, args = sides[0], list(call.args)
        view = args[side]
        assert isinstance(view, View)
        chunk, flat = self.chunks[view.buffer], (self.columns, ONE)
        if (view.shape, view.strides) == ((self.rows, self.columns), flat):
            axis, args[side] = 1, View(chunk, chunk.shape, (WIDTH.poly, ONE))
        elif (view.shape, view.strides) == ((self.columns, self.rows), flat[::-1]):
            axis, args[side] = 0, View(chunk, chunk.shape[::-1], (ONE, WIDTH.poly))
        else:
            raise Unsupported("the library reads the product in another shape")
        cut = ChunkProduct(call.op, tuple(args), {}, call.results)
        if axis == side:
            return replace(cut, result_cut=axis)
        return replace(cut, cuts=(None, 0) if side == 0 else (1, None), accumulates=True)

    def _elements(self, stage: Stage) -> Stage:
        """By way of a row and a column, so that addresses come apart while bounds are known."""
        row, column = Var("whole_row", self.rows), Var("whole_column", self.columns)
        place = running(row) * self.columns + column.poly
        apart = stage.rewritten(Rewriter({stage.row: place}))
        flat = Var("row", self.rows * WIDTH.poly).poly
        at = {row: flat // WIDTH.poly, column: END.poly - WIDTH.poly + flat % WIDTH.poly}
        stores = self._stores(apart, at, place, flat)
        return Stage(self.rows * WIDTH.poly, stage.columns, stores, stage.origins)

    def _down_columns(self, stage: Stage) -> Stage:
        column, row = Var("row", WIDTH.poly).poly, stage.column.poly
        at = {stage.row: END.poly - WIDTH.poly + column}
        place = row * self.columns + stage.row.poly
        stores = self._stores(stage, at, place, row * WIDTH.poly + column)
        return Stage(WIDTH.poly, stage.columns, stores, stage.origins)

    def _stores(
        self, stage: Stage, at: dict[Var, Poly], place: Poly, inside: Poly
    ) -> tuple[Store, ...]:
        """`place` is an element's offset in a whole matrix, and `inside` that in its chunk."""
        reads = [x for x in stage.loads if x.buffer in self.chunks]
        matrices = [s for s in stage.stores if variables_of(s.offset) >= variables_of(place)]
        offsets = {x.offset for x in reads} | {store.offset for store in matrices}
        if offsets - {place} or any(x.margins for x in reads):
            raise Unsupported("a step reads or writes another column than its own")
        parts: dict[Expr, Expr] = {x: load(self.chunks[x.buffer], inside) for x in reads}
        rewriter = Rewriter(at, parts=parts)
        return tuple(
            Store(self._chunk(store.buffer), inside, rewriter(store.value))
            if store in matrices
            else store.rewritten(rewriter)
            for store in stage.stores
        )

    def _chunk(self, whole: Buffer) -> Buffer:
        return self.chunks.setdefault(whole, replace(whole, shape=(self.rows, WIDTH.poly)))
