"""The schedule of a row stage that also sums down its columns, as a weight's gradient does."""

from math import prod

from warpwright.synthesis.division import with_cheap_division
from warpwright.synthesis.emit import text
from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.emit.kernel import Knob, Launch, Setting
from warpwright.synthesis.emit.rows import Rows
from warpwright.synthesis.emit.statistics import Across
from warpwright.synthesis.emit.text import tl_type
from warpwright.synthesis.emit.within_block import STAGES, at_once, in_segments
from warpwright.synthesis.ir.axes import Nest
from warpwright.synthesis.ir.expr import Buffer, ColumnSum, Expr, find
from warpwright.synthesis.ir.program import Stage, Store

LONGEST_ROW = 16384
WAVES: list[Knob] = [1, 2, 3, 4, 6, 8, 16]
STARTS = ((32, 3, 2), (16, 3, 2), (8, 3, 1), (16, 1, 2), (32, 1, 4))
"""Elements a thread, pipeline stages, and programs of 4,096 elements on a multiprocessor."""
TILE = 4096
MERGED = {"PARTS": "256", "COLUMNS": "16", "num_warps": "4"}
"""The tile of partial sums that the second kernel adds up at a time."""


def rows_and_column_sums(name: str, stage: Stage, setting: Setting) -> Launch:
    """Programs share out the rows and each keeps its own sums, so no atomics are needed."""
    sums = find(ColumnSum, stage.values)
    partials = {
        node: Buffer(f"partial_sum{at + 1 if at else ''}", (stage.columns,), node.dtype)
        for at, node in enumerate(sums)
    }
    finished = [store for store in stage.stores if find(ColumnSum, [store.value])]
    stores = [store for store in stage.stores if store not in finished]
    stores += [Store(buffer, stage.column.poly, node) for node, buffer in partials.items()]
    whole = Nest.of(Stage(stage.rows, stage.columns, tuple(stores))).refined()
    rows = Rows.of(whole if _is_power_of_two(stage) else in_segments(whole), setting, True)
    tiling = rows.tiling

    launch = rows.launch(name, STAGES=STAGES, WAVES=WAVES)
    tiles, width = tiling.count(tiling.outer, on_host=True), text.size(stage.columns)
    launch.host.append(f"programs = min({tiles}, {setting.multiprocessors} * <WAVES>)")
    launch.host += [
        f"{b.name} = torch.empty((programs, {width}), dtype=torch.{b.dtype}, device=device)"
        for b in partials.values()
    ]
    summary = "Each program takes a share of the rows, and keeps their column sums in registers."
    launch.add(_over_rows(rows, stage), summary, "programs", setting.sizes)
    launch.add(
        _over_programs(stage, finished, partials, setting),
        "Adds up the programs' column sums.",
        f"_cdiv({width}, {MERGED['COLUMNS']})",
        [*setting.sizes, "programs"],
        constants=MERGED,
        suffix="sum_kernel",
    )
    if not stage.columns.constant:
        launch.guards.append(f"{width} <= {LONGEST_ROW}")
    for label, sizes in setting.cells.items():
        pieces = stage.columns.at(sizes) // prod(axis.extent.at(sizes) for axis in tiling.inner)
        held = prod(tiling.lengths(TILE // pieces, sizes).values()) * pieces
        launch.starts[label] = [
            {
                **tiling.point(TILE // pieces, _warps(held, per_thread, setting), sizes),
                "STAGES": stages,
                "WAVES": max(w for w in WAVES if w == 1 or w * held <= 1.3 * waves * TILE),
            }
            for per_thread, stages, waves in STARTS
        ]
    return launch


def _is_power_of_two(stage: Stage) -> bool:
    return (stage.columns.constant or 1).bit_count() == 1


def _warps(held: int, per_thread: int, setting: Setting) -> int:
    return 1 << max(held // (setting.device.wave_size * per_thread), 1).bit_length() - 1


def _over_rows(rows: Rows, stage: Stage) -> Body:
    tiling = rows.tiling
    sums = [store for store in rows.nest.stores if isinstance(store.value, ColumnSum)]
    others = [store for store in rows.nest.stores if store not in sums]
    terms = [store.value.args[0] for store in sums]

    body = tiling.body()
    body.special = lambda node: at_once(rows, body, node)
    for axis in tiling.inner:
        tiling.define(body, axis)
    body.hoist([*terms, *(store.value for store in others)], tiling.outer)
    shape = ", ".join(tiling.shape())
    totals = [body.let("column_sum", f"tl.zeros([{shape}], {tl_type(t.dtype)})") for t in terms]
    steps = f"tl.program_id(0), {tiling.count(tiling.outer)}, tl.num_programs(0)"
    with body.block(f"for step in tl.range({steps}, num_stages=STAGES)"):
        tiling.locate(body, tiling.outer, "step")
        for total, term in zip(totals, terms, strict=True):
            source, mask = body.tensor(term), body.mask(tiling.outer)
            body.line(f"{total} += {f'tl.where({mask}, {source}, 0.0)' if mask else source}")
        body.store(others)

    down = Across(tuple(at for at, axis in enumerate(tiling.tile) if axis in tiling.outer), True)
    start = body.let("start", f"tl.program_id(0) * {text.grouped(text.size(stage.columns))}")
    for total, store in zip(totals, sums, strict=True):
        mask = body.mask(tiling.inner)
        place = f"{body.address(store.buffer, store.offset)} + {start}"
        body.line(f"tl.store({place}, {down('sum', total)}{f', mask={mask}' if mask else ''})")
    return body


def _over_programs(
    stage: Stage, stores: list[Store], partials: dict[ColumnSum, Buffer], setting: Setting
) -> Body:
    column, width = stage.column, text.grouped(text.size(stage.columns))
    nest = with_cheap_division(Nest((column,), tuple(stores)))
    body = Body(nest.stores, [*setting.sizes, "step", "programs"], wide=False)
    body.tiled = {column}
    col = body.known[column] = body.let("col", "tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)")
    inside = body.masks[column] = body.let("in_col", f"{col} < {width}")
    totals = [
        body.let("total", f"tl.zeros([PARTS, COLUMNS], {tl_type(s.dtype)})") for s in partials
    ]
    with body.block("for step in tl.range(0, programs, PARTS)"):
        part = body.let("part", "step + tl.arange(0, PARTS)[:, None]")
        for total, buffer in zip(totals, partials.values(), strict=True):
            place = f"{body.address(buffer, column.poly)} + {part} * {width}"
            body.line(
                f"{total} += tl.load({place}, mask={inside} & ({part} < programs), other=0.0)"
            )
    summed: dict[Expr, str] = {s: f"tl.sum({t}, 0)" for s, t in zip(partials, totals, strict=True)}
    body.special = summed.__getitem__
    body.store(stores)
    return body
