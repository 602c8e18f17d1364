"""The schedule of a matrix product whose rows are reduced at once, so that it is never stored."""

from collections.abc import Sequence
from functools import partial

from warpwright.analysis.dtypes import HALF, itemsize
from warpwright.analysis.sizes import Var
from warpwright.contract.candidate import Point
from warpwright.synthesis.emit.accumulate import SHALLOW, Accumulator, block_choices
from warpwright.synthesis.emit.across_blocks import PartialStatistics
from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.emit.kernel import Knob, Launch, Setting
from warpwright.synthesis.emit.matmul import is_large
from warpwright.synthesis.emit.operands import Operands, Span
from warpwright.synthesis.emit.rows import Rows, State
from warpwright.synthesis.emit.statistics import Place
from warpwright.synthesis.emit.text import grouped, tl_type
from warpwright.synthesis.emit.tiling import Tiling, power_of_two, powers
from warpwright.synthesis.ir.expr import Expr
from warpwright.synthesis.ir.program import Stage
from warpwright.synthesis.shapes import product_axes

MOST_PARTS = 128
ENOUGH_ROWS = 128 * 4
"""Rows for each multiprocessor from which the columns need not be shared out."""
RESIDENT_TILES = ((128, 128, 8, 3), (128, 64, 8, 3), (256, 64, 16, 3), (128, 256, 8, 2))
"""Rows, columns, warps and stages to start tuning from."""
RESIDENT_SHARE = 0.6
"""Of shared memory. The rest stages the rows."""
MOST_RESIDENT_TILES = 32


class _ProductTiling(Tiling):
    def body(self) -> Body:
        body = super().body()
        body.special = partial(_aside, body)
        return body

    def choices(self, axis: Var) -> list[Knob]:
        return block_choices(axis.extent, self.setting)

    def launch(self, name: str, **knobs: list[Knob]) -> Launch:
        """A product's blocks are never resized: they are fitted to shared memory."""
        return Launch(name, space=self.space() | knobs)


def reduced_product(name: str, stage: Stage, setting: Setting) -> Launch:
    axes = product_axes(stage)
    tiling = _ProductTiling(axes.nest, setting, order=(axes.left, axes.right))
    rows = Rows(tiling)
    launch = rows.launch(name)
    accumulator = Accumulator(
        axes, Operands(launch, setting, is_large(stage, axes, setting)), setting
    )
    launch.space |= accumulator.space()
    grid, summary = (
        tiling.count(tiling.outer, on_host=True),
        "Reduces each tile of the product on chip.",
    )
    body = tiling.body()
    fewest = min(stage.rows.at(sizes) for sizes in setting.cells.values())
    shared = stage.rows.at(setting.sizes) < ENOUGH_ROWS * setting.multiprocessors
    if shared or (fewest < ENOUGH_ROWS and stage.columns.at(setting.sizes) > 4096):
        # Neighbouring programs take different rows, so that they read the same columns together.
        launch.space["PARTS"] = powers(1, MOST_PARTS)
        partials, count = PartialStatistics(rows, launch), grouped(tiling.count(tiling.outer))
        body.let("part", f"tl.program_id(0) // {count}")
        tiling.locate(body, tiling.outer, f"tl.program_id(0) % {count}")
        loop = _steps(accumulator, f"part, {tiling.count([axes.right])}, PARTS")
        partials.store(body, rows.statistics, _reduced(rows, accumulator, body, loop))
        launch.add(
            body,
            summary,
            f"{grouped(grid)} * <PARTS>",
            setting.sizes,
            partials.arguments,
            suffix="pass1_kernel",
        )
        body, summary = tiling.body(), "Merges the partial statistics and writes the results."
        tiling.locate(body, tiling.outer, "tl.program_id(0)")
        partials.merge(body, rows.statistics)
        arguments = partials.arguments
    else:
        tiling.locate(body, tiling.outer, "tl.program_id(0)")
        loop, arguments = _steps(accumulator, tiling.count([axes.right])), {}
        _conclude(rows, body, _reduced(rows, accumulator, body, loop))
    body.store(axes.nest.stores)
    launch.add(body, summary, grid, setting.sizes, arguments)

    names = [tiling.block(axis) for axis in tiling.tile]
    for label, sizes in setting.cells.items():
        launch.starts[label] = list(accumulator.points(sizes, names))
        for point in launch.starts[label] if "PARTS" in launch.space else ():
            programs = -(-stage.rows.at(sizes) // int(point[names[0]]))
            steps = -(-stage.columns.at(sizes) // int(point[names[1]]))
            filling = power_of_two(setting.multiprocessors // programs + 1) // 2
            point["PARTS"] = max(1, min(filling, power_of_two(steps), MOST_PARTS))
    return launch


def can_stay_resident(stage: Stage, setting: Setting) -> bool:
    """Whether many rows meet the same few columns, which then need be read only once."""
    axes = product_axes(stage)
    (dot, *others), depth = axes.dots, axes.depth[-1].extent.constant
    if others or axes.batch or len(axes.depth) > 1 or len(dot.pairs) > 1:
        return False
    if not (depth and depth <= SHALLOW and (columns := axes.right.extent.constant)):
        return False
    held = power_of_two(max(depth, 32)) * -(-columns // 256) * 256 * itemsize(dot.operands)
    return (
        dot.operands in HALF
        and "wgmma" in setting.device.features
        and 256 <= columns <= 64 * MOST_RESIDENT_TILES
        and held <= RESIDENT_SHARE * setting.device.shared_bytes_per_block
        and stage.rows.at(setting.sizes) >= ENOUGH_ROWS * setting.multiprocessors
    )


def resident_product(name: str, stage: Stage, setting: Setting) -> Launch:
    axes = product_axes(stage)
    tiling = _ProductTiling(axes.nest, setting, order=(axes.left, axes.right))
    rows = Rows(tiling)
    launch, body = rows.launch(name), tiling.body()
    accumulator = Accumulator(axes, Operands(launch, setting, described=False), setting)
    launch.space |= accumulator.space()
    block = tiling.block(axes.right)
    steps = f"tl.static_range(({axes.right.extent} + {block} - 1) // {block})"
    held, number = body.let("columns", "()"), body.name("number")
    with body.block(f"for {number} in {steps}"):
        tiling.locate(body, [axes.right], number)
        accumulator.hold_right(body, _span(tiling, axes.right, 1), held, "step")
    tile, tiles = body.name("tile"), tiling.count(tiling.outer)
    with body.block(f"for {tile} in tl.range(tl.program_id(0), {tiles}, tl.num_programs(0))"):
        tiling.locate(body, tiling.outer, tile)
        _conclude(rows, body, _reduced(rows, accumulator, body, steps))
        body.store(axes.nest.stores)
    grid = f"min({tiling.count(tiling.outer, on_host=True)}, {setting.multiprocessors})"
    launch.add(body, "Each program holds all the columns, and rows stream by.", grid, setting.sizes)

    names = [*(tiling.block(axis) for axis in tiling.tile), "num_warps", "num_stages"]
    launch.space[block] = [n for n in launch.space[block] if int(n) >= 64]
    points: list[Point] = [dict(zip(names, tile, strict=True)) for tile in RESIDENT_TILES]
    launch.starts = dict.fromkeys(setting.cells, points)
    return launch


def _aside(body: Body, node: Expr) -> str:
    (term,) = node.args
    (lane,) = term.variables - node.variables
    block = power_of_two(lane.extent.constant or 0)
    if lane not in body.known:
        Span(lane, "lane", "0", str(block), block != lane.extent).define(body, 1)
    mask, source = body.mask([lane]), body.value(term)
    source = f"tl.where({mask}, {source}, 0)" if mask else source
    return body.let("row_sum", f"tl.sum({source}, 1, keep_dims=True)")


def _span(tiling: Tiling, axis: Var, side: int) -> Span:
    start, masked = tiling.starts[axis], tiling.overhangs(axis)
    return Span(axis, tiling.names[axis], start, tiling.block(axis), masked, laid=side)


def _steps(accumulator: Accumulator, limits: str) -> str:
    return f"tl.range({limits}{', flatten=True' * (not accumulator.shallow)})"


def _conclude(rows: Rows, body: Body, states: Sequence[State]) -> None:
    for statistic, state in zip(rows.statistics, states, strict=True):
        rows.publish(body, statistic, state)


def _reduced(rows: Rows, accumulator: Accumulator, body: Body, steps: str) -> Sequence[State]:
    tiling = rows.tiling
    left, right = tiling.tile
    accumulator.hold_left(body, _span(tiling, left, 0))
    shape = f"[{tiling.block(left)}, 1]"
    states = [
        [body.let(f.name, f"tl.full({shape}, {f.neutral}, {tl_type(f.dtype)})") for f in s.fields]
        for s in rows.statistics
    ]
    body.hoist(
        [operand for s in rows.statistics for operand in s.operands],
        [right, *accumulator.axes.depth],
    )
    with body.block(f"for step in {steps}"):
        tiling.locate(body, [right], "step")
        accumulator.write(body, _span(tiling, left, 0), _span(tiling, right, 1))
        for statistic, state in zip(rows.statistics, states, strict=True):
            tile = rows.tile_of(body, statistic)
            if isinstance(statistic, Place):
                tile = statistic.merged(body, tile, rows.across)
            statistic.advance(body, state, tile, rows.across)
    return states
