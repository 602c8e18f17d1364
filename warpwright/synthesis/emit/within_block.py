"""Schedules in which one program owns a row: held in registers, or visited in passes."""

from math import prod

from warpwright.analysis.sizes import Var, poly
from warpwright.synthesis.emit import text
from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.emit.kernel import Knob, Launch, Setting
from warpwright.synthesis.emit.rows import Rows
from warpwright.synthesis.emit.statistics import Exponential, Place, Statistic
from warpwright.synthesis.emit.tiling import power_of_two
from warpwright.synthesis.ir.axes import Nest
from warpwright.synthesis.ir.expr import Expr, Load, Reduce, Scan, holds
from warpwright.synthesis.ir.ops import where
from warpwright.synthesis.ir.program import Stage, Store

LONGEST_RESIDENT_ROW = 32768
MOST_SEGMENTS = 8
SHORT_ROW = 512
STAGES: list[Knob] = [1, 2, 3, 4]
SCAN_TILES = ((2048, 1, 3), (1024, 1, 4), (2048, 4, 3), (4096, 4, 1), (2048, 2, 4), (4096, 8, 2))
LOOP_TILES = (
    (4096, 8, 1),
    (2048, 8, 1),
    (1024, 4, 1),
    (4096, 16, 1),
    (8192, 16, 1),
    (2048, 4, 3),
    (4096, 8, 3),
)
"""Elements, warps and pipeline stages to start tuning from."""


def resident(name: str, stage: Stage, setting: Setting, segmented: bool = False) -> Launch:
    nest = Nest.of(stage)
    shaped = nest.refined().unrolled(columns=True)
    rows = Rows.of(in_segments(shaped) if segmented else shaped, setting, whole_rows=True)
    tiling = rows.tiling
    body = tiling.body()
    body.special = lambda node: at_once(rows, body, node)
    tiling.locate(body, tiling.outer, "tl.program_id(0)")
    for axis in tiling.inner:
        tiling.define(body, axis)
    body.branch_on_rare(rows.nest.values)
    body.store(_side_by_side(rows, body))

    launch = rows.launch(name)
    copies = prod(a.extent.at(setting.sizes) for a in nest.axes) // prod(
        a.extent.at(setting.sizes) for a in rows.nest.axes
    )
    for label, sizes in setting.cells.items():
        launch.starts[label] = []
        for elements, per_thread in (
            (2048, 16),
            (4096, 32),
            (2048, 8),
            (1024, 16),
            (1024, 32),
            (4096, 16),
            (2048, 64),
            (512, 8),
        ):
            held = prod(tiling.lengths(elements // copies, sizes).values()) * copies
            warps = power_of_two(held // (setting.device.wave_size * per_thread))
            launch.starts[label].append({**tiling.point(elements // copies, warps, sizes)})
    free = [axis.extent for axis in tiling.inner if not axis.extent.constant]
    launch.guards += [f"{text.size(extent)} <= {LONGEST_RESIDENT_ROW}" for extent in free]
    summary = "Each program holds whole rows in registers, so it reads them once."
    launch.add(
        body,
        summary,
        tiling.count(tiling.outer, on_host=True),
        setting.sizes,
    )
    return launch


def _side_by_side(rows: Rows, body: Body) -> list[Store]:
    """The stores, with a row's neighbouring results as one: each store changes layout."""
    stores = list(rows.nest.stores)
    for buffer in dict.fromkeys(store.buffer for store in rows.row_stores):
        first, *others = own = [store for store in stores if store.buffer == buffer]
        adjacent = all(s.offset == first.offset + n for n, s in enumerate(own))
        if not (others and adjacent and first in rows.row_stores and rows.tiling.inner):
            continue
        rank, value = Var(f"{buffer.name} rank", poly(len(own))), first.value
        vector = rows.tiling.along(rows.tiling.inner[-1], f"tl.arange(0, {power_of_two(len(own))})")
        name = body.known[rank] = body.let("rank", vector)
        if power_of_two(len(own)) > len(own):
            body.masks[rank] = body.let("in_rank", f"{name} < {len(own)}")
        for number, store in enumerate(others, start=1):
            value = where(holds(rank.poly - number), store.value, value)
        stores = [s for s in stores if s not in own]
        stores.append(Store(buffer, first.offset + rank.poly, value))
    return stores


def in_segments(nest: Nest) -> Nest:
    piece = _segment(nest)
    return nest.peeled(nest.axes[-1], poly(piece)) if piece else nest


def has_segments(nest: Nest) -> bool:
    return _segment(nest.refined().unrolled(columns=True)) is not None


def _segment(nest: Nest) -> int | None:
    """The power of two of which the row's length is a small multiple, if there is one."""
    length = nest.axes[-1].extent.constant or 1
    piece = length & -length
    if piece == length <= SHORT_ROW:  # fewer threads to a row make each reduction cheaper
        piece //= 4
    usable = piece >= 16 and 1 < length // piece <= MOST_SEGMENTS and nest.can_peel(nest.axes[-1])
    return piece if usable else None


def at_once(rows: Rows, body: Body, node: Expr) -> str:
    if isinstance(node, Scan):
        return rows.scan_tile(body, node)
    assert isinstance(node, Reduce)
    pair = next(statistic for statistic in rows.statistics if node in statistic.members)
    statistic = pair if isinstance(pair, Place) else Statistic((node,))
    tile = rows.tile_of(body, statistic)
    if isinstance(pair, Exponential) and node.kind == "max":  # a NaN reaches the sum anyway
        return body.let("peak", rows.across("fast_max", tile[0]))
    rows.publish(body, statistic, statistic.of_tile(body, tile, rows.across))
    return body.known[node]


def looped(name: str, stage: Stage, setting: Setting) -> Launch:
    rows = Rows.of(Nest.of(stage).refined().unrolled(), setting)
    tiling = rows.tiling
    body = tiling.body()
    tiling.locate(body, tiling.outer, "tl.program_id(0)")
    if rows.reads_of_each_row > 1:
        body.eviction = lambda load: "evict_last" if load.variables & {*tiling.inner} else None
    for number, group in enumerate(rows.passes):
        body.comment(f"Pass {number + 1}: running statistics.")
        states = rows.gather(body, group, [] if number else rows.early_stores)
        for statistic, state in zip(group, states, strict=True):
            rows.publish(body, statistic, state)
    finish(rows, body)

    launch = rows.launch(name, STAGES=STAGES)
    for label, sizes in setting.cells.items():
        launch.starts[label] = [
            {**tiling.point(e, w, sizes), "STAGES": s}
            for e, w, s in (SCAN_TILES if rows.scans else LOOP_TILES)
        ]
    summary = "Each program walks along its rows, tile by tile."
    launch.add(body, summary, tiling.count(tiling.outer, on_host=True), setting.sizes)
    return launch


def finish(rows: Rows, body: Body, first: str = "0", stride: str = "1") -> None:
    """The last pass, and the stores that have one value a row."""

    def last_use(load: Load) -> str | None:
        return "evict_first" if load.variables >= {*rows.nest.axes} and rows.passes else None

    if rows.late_stores:
        body.eviction = last_use
        if rows.passes:
            body.comment("Last pass: the results.")
        body.hoist([store.value for store in rows.row_stores], rows.tiling.inner)
        with rows.loop(body, [store.value for store in rows.late_stores], first, stride):
            body.store(rows.late_stores)
    body.store(rows.row_stores, f"({first} == 0)" if first != "0" else None)
