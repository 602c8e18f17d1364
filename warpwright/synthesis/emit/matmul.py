"""The schedule of matrix products with an element-wise epilogue."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from math import prod

from warpwright.analysis.dtypes import itemsize
from warpwright.analysis.sizes import Poly, Symbol, Var, nonnegative, total
from warpwright.contract.candidate import Point
from warpwright.synthesis.emit import text
from warpwright.synthesis.emit.accumulate import Accumulator, block_choices, overhangs
from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.emit.kernel import Launch, Setting, Sizes
from warpwright.synthesis.emit.operands import Operands, Span, define_batch
from warpwright.synthesis.emit.patches import Phases, as_patch
from warpwright.synthesis.emit.pooled import Pooled
from warpwright.synthesis.emit.tiling import digits, is_wide
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Dot, find, variables_of
from warpwright.synthesis.ir.masks import implied, margins_of
from warpwright.synthesis.ir.program import Stage
from warpwright.synthesis.shapes import ProductAxes, product_axes

BAND = 8
BLOCKS = ("BLOCK_M", "BLOCK_N")
WORTH_DESCRIBING = 2**31
"""Descriptors cost the host microseconds, which a product of fewer multiplications won't repay."""
INSTRUCTION_ROWS = 64
"""Hopper's instruction needs this many rows, but takes from 8 to 256 columns."""
MOST_WAVES = 4
BOTH_WAYS = 2


def matmul(name: str, stage: Stage, setting: Setting) -> Launch:
    described = is_large(stage, product_axes(stage), setting) and "tma" in setting.device.features
    axes = _oriented(product_axes(stage, patches=described), setting)
    phases = Phases.of(axes)
    pooled = None if phases else Pooled.of(axes)
    stores, wide = phases.stores if phases else axes.nest.stores, is_wide(axes.nest)
    rearranged = phases.in_order if phases else pooled.apart if pooled else lambda _, spans: spans
    axes = pooled.whole if pooled else axes
    launch = Launch(name)
    operands = Operands(launch, setting, described)
    accumulator = Accumulator(axes, operands, setting)
    spans = [_span(axes, side, launch, setting, pooled.halved if pooled else ()) for side in (0, 1)]
    launch.space |= accumulator.space()

    body = Body(stores, [*setting.sizes, "k_step", "tile", "half"], wide)
    counts = [body.let(f"{span.name}_tiles", " * ".join(_counts(span))) for span in spans]
    batch = [text.grouped(text.size(axis.extent)) for axis in axes.batch]
    grid = " * ".join([*batch, *(count for span in spans for count in _counts(span, launch))])
    margins = _needed_where(axes)
    halves = not axes.patch and launch.space["BLOCK_N"][-1] >= 256 and not axes.dots[0].compensated
    if persistent := accumulator.is_described(*spans) and not margins:
        # The epilogue counts tiles by itself, so that the next tile's loads can overlap it.
        body.let("finished", "tl.program_id(0) - tl.num_programs(0)")
        tiles = " * ".join([*batch, *counts])
        own = f"tl.range(tl.program_id(0), {tiles}, tl.num_programs(0), flatten=PERSISTENT)"
        with body.block(f"for tile in {own}"):
            left, right = _located(body, axes, spans, counts, "tile")
            accumulator.write(body, left, right)
            body.line("finished += tl.num_programs(0)")
            located = rearranged(body, _located(body, axes, spans, counts, "finished"))
            with _in_halves(body, axes, located) if halves else nullcontext(located) as finished:
                for store in stores:
                    operands.store(body, store, finished)
        launch.space["BLOCK_N"] = [n for n in launch.space["BLOCK_N"] if n >= 32 or not halves]
        launch.space["WAVES"] = list(range(MOST_WAVES + 1))
        launch.derived["PERSISTENT"] = "<WAVES> > 0"
        launch.host.append(f"tiles = {grid}")
        grid = f"min(tiles, {setting.multiprocessors} * <WAVES>) if <WAVES> else tiles"
    else:
        left, right = _located(body, axes, spans, counts, "tl.program_id(0)")
        tests = [f"({body.index(_greatest(margin, left, right))} >= 0)" for margin in margins]
        accumulator.write(body, left, right, needed=" & ".join(tests))
        rearranged(body, [left, right])
        body.store(stores)

    for label, sizes in setting.cells.items():
        points = (
            _both_ways(accumulator, sizes, halves)
            if persistent
            else accumulator.points(sizes, BLOCKS)
        )
        launch.starts[label] = [
            {**point, **{block: max(int(point[block]), launch.space[block][0]) for block in BLOCKS}}
            for point in points
        ]
    summary = "Each tile of the product goes through its epilogue on chip."
    launch.add(body, summary, grid, setting.sizes)
    return launch


def is_large(stage: Stage, axes: ProductAxes, setting: Setting) -> bool:
    work = (stage.rows * stage.columns).at(setting.sizes) * len(axes.dots)
    return work * prod(axis.extent.at(setting.sizes) for axis in axes.depth) >= WORTH_DESCRIBING


def _oriented(axes: ProductAxes, setting: Setting) -> ProductAxes:
    """A patch goes from shared memory straight into the instruction only as its columns."""
    left, right = (axes.length(side).at(setting.sizes) for side in (axes.left, axes.right))
    narrow = axes.left in axes.patch and 2 * right > INSTRUCTION_ROWS
    swaps = narrow or left < INSTRUCTION_ROWS <= right
    return axes.swapped() if swaps and not any(dot.compensated for dot in axes.dots) else axes


def _span(
    axes: ProductAxes, side: int, launch: Launch, setting: Setting, even: Container[Var]
) -> Span:
    """One side of the tile. Its block becomes a knob."""
    axis, word, block = (axes.left, axes.right)[side], ("row", "col")[side], BLOCKS[side]
    choices = launch.space[block] = block_choices(axes.length(axis), setting)
    span = Span(axis, word, "0", block, overhangs(axis, choices), laid=side)
    return as_patch(span, axes.patch, launch, setting.sizes, even) if axis in axes.patch else span


def _counts(span: Span, launch: Launch | None = None) -> list[str]:
    """How many tiles cover each of a span's axes: on the host, if there is a launch."""
    return [
        text.blocks(p.axis.extent, launch.on_host(p.block) if launch else p.block, bool(launch))
        for p in span.pieces
    ]


def _located(
    body: Body, axes: ProductAxes, spans: list[Span], counts: list[str], number: str
) -> list[Span]:
    extents = [text.size(axis.extent) for axis in axes.batch]
    *batch, inside = digits(body, number, [*extents, " * ".join(counts)])
    define_batch(body, axes.batch, batch)
    tiles = [body.name(f"{span.name}_tile") for span in spans]
    body.line(f"{', '.join(tiles)} = _in_bands({inside}, {', '.join(counts)}, {BAND})")
    located = []
    for span, tile in zip(spans, tiles, strict=True):
        pieces = tuple(
            replace(piece, start=body.let(f"first_{piece.name}", f"{place} * {piece.block}"))
            for piece, place in zip(span.pieces, digits(body, tile, _counts(span)), strict=True)
        )
        located.append(replace(span, patch=pieces) if span.patch else pieces[0])
    for side, span in enumerate(located):
        span.define(body, side)
    return located


@contextmanager
def _in_halves(body: Body, axes: ProductAxes, spans: Sequence[Span]) -> Iterator[Sequence[Span]]:
    """An epilogue of half the tile at a time leaves shared memory for a deeper pipeline."""
    rows, columns = spans
    halves = {dot: (body.name("first_half"), body.name("second_half")) for dot in axes.dots}
    for dot, names in halves.items():
        both = f"{body.known[dot]}.reshape(BLOCK_M, 2, BLOCK_N // 2).permute(0, 2, 1)"
        body.line(f"{', '.join(names)} = {both}.split()")
    with body.block("for half in tl.static_range(2)"):
        for dot, (first, second) in halves.items():
            body.known[dot] = body.let("product_half", f"{second} if half else {first}")
        start = body.let("half_start", f"{columns.start} + half * (BLOCK_N // 2)")
        half = replace(columns, start=start, block="BLOCK_N // 2")
        half.define(body, 1)
        yield rows, half


def _needed_where(axes: ProductAxes) -> list[Poly]:
    """Margins on the row and column outside which no result depends on the product."""
    (value, *others), sides = axes.nest.values, {axes.left, axes.right}
    uses = [bool(find(Dot, [arg])) for arg in ops.operands(value, "where")]
    if others or axes.patch or uses not in ([False, True, False], [False, False, True]):
        return []
    return [
        margin
        for margin in margins_of(implied(value.args[0], truth=uses[1]))
        if margin.strides.keys() <= {(), *((side,) for side in sides)}
        and variables_of(margin)
        and all(margin.stride(side).constant is not None for side in sides)
    ]


def _greatest(margin: Poly, *spans: Span) -> Poly:
    """A margin at the tile's corner where it is greatest."""
    corner: dict[Var, Poly] = {
        s.axis: Symbol(s.start).poly
        + (Symbol(s.block).poly - 1) * nonnegative(margin.stride(s.axis))
        for s in spans
    }
    return margin + total(margin.stride(axis) * (at - axis.poly) for axis, at in corner.items())


def _both_ways(accumulator: Accumulator, sizes: Sizes, halves: bool) -> Iterator[Point]:
    """Persistent programs, whose epilogue needs its own shared memory, and one for each tile."""
    spare = sum(itemsize(store.buffer.dtype) for store in accumulator.axes.nest.stores)
    spare //= 1 + halves
    pairs = zip(
        accumulator.points(sizes, BLOCKS, spare), accumulator.points(sizes, BLOCKS), strict=True
    )
    for rank, (persistent, plain) in enumerate(pairs):
        both = [
            persistent | {"WAVES": _waves(accumulator, persistent, spare)},
            plain | {"WAVES": 0},
        ]
        several = len(accumulator.dots) > 1  # their persistent loop is a fifth slower
        if not (accumulator.axes.patch or accumulator.dots[0].compensated or several):
            yield both[0]  # a store through a descriptor keeps its shared memory either way
        else:
            yield from both[::-1][: 1 + (rank < BOTH_WAYS)]


def _waves(accumulator: Accumulator, point: Point, spare: int) -> int:
    """How many programs fit a multiprocessor. One's epilogue then overlaps another's products."""
    rows, columns = (int(point[block]) for block in BLOCKS)
    shared = accumulator.stage_bytes(rows, columns, point) * int(point["num_stages"])
    by_memory = accumulator.setting.device.shared_bytes_per_block // (
        shared + rows * columns * spare
    )
    threads = int(point["num_warps"]) * accumulator.setting.device.wave_size
    by_registers = 2**16 // (rows * columns * len(accumulator.dots) + 96 * threads)
    return max(1, min(by_memory, by_registers, MOST_WAVES))
