"""The schedule of a loop that no scan can stand for: the states stay in registers throughout."""

from collections.abc import Mapping
from functools import partial
from math import prod

from warpwright.analysis.sizes import Poly, Var
from warpwright.synthesis.emit import text
from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.emit.kernel import Knob, Launch, Setting
from warpwright.synthesis.emit.rows import Rows
from warpwright.synthesis.emit.statistics import Statistic
from warpwright.synthesis.emit.tiling import power_of_two
from warpwright.synthesis.ir.axes import Nest
from warpwright.synthesis.ir.expr import (
    Aside,
    Column,
    Expr,
    Lane,
    Reduce,
    Walk,
    find,
    variables_of,
)
from warpwright.synthesis.ir.program import Stage
from warpwright.synthesis.ir.rewrite import Rewriter
from warpwright.synthesis.ir.walks import lanes_of

STAGES: list[Knob] = [1, 2, 3, 4, 6, 8, 12]
STARTS = ((2, 8), (2, 4), (4, 4), (1, 8), (8, 3), (2, 1))
"""Programs for each multiprocessor, and steps loaded ahead, to start tuning from."""


class _Step(Var):
    """Time, which no tile covers."""


def stepwise(name: str, stage: Stage, setting: Setting) -> Launch:
    step = _Step("step", stage.columns)
    rows = Rows.of(_one_step(stage, step), setting, whole_rows=True)
    tiling, stores = rows.tiling, rows.nest.stores
    body = tiling.body()
    body.special = partial(_within_step, rows, body)
    tiling.locate(body, tiling.outer, "tl.program_id(0)")
    for axis in tiling.inner:
        tiling.define(body, axis)

    states = {s: rule for walk in find(Walk, rows.nest.values) for s, rule in walk.states.items()}
    for state, (start, _) in states.items():
        body.known[state] = body.let("state", _as_state(rows, body, start, state))
    each_step = [store for store in stores if step in variables_of(store.offset)]
    updates = [update for _, update in states.values()]
    body.hoist([*updates, *(store.value for store in each_step)], [step])
    with body.block(f"for step in tl.range({text.size(step.extent)}, num_stages=STAGES)"):
        body.known[step] = body.let("time", "tl.cast(step, tl.int64)") if body.wide else "step"
        body.store(each_step)
        new = [_as_state(rows, body, update, state) for state, (_, update) in states.items()]
        body.line(f"{', '.join(body.known[state] for state in states)} = {', '.join(new)}")
    body.store(store for store in stores if store not in each_step)

    launch = rows.launch(name, STAGES=STAGES)
    for label, sizes in setting.cells.items():
        launch.starts[label] = [
            {**_point(rows, programs, sizes), "STAGES": stages} for programs, stages in STARTS
        ]
    summary = "Each program takes its part of the states through all steps, in registers."
    launch.add(body, summary, tiling.count(tiling.outer, on_host=True), setting.sizes)
    return launch


def _point(rows: Rows, programs: int, sizes: Mapping[str, int]) -> Mapping[str, Knob]:
    """The tile that gives each multiprocessor this many programs."""
    tiling, setting = rows.tiling, rows.setting
    elements = prod(axis.extent.at(sizes) for axis in rows.nest.axes)
    share = power_of_two(elements // (programs * setting.multiprocessors))
    held = prod(tiling.lengths(min(max(share, 64), 2048), sizes).values())
    warps = power_of_two(held // (setting.device.wave_size * (8 if tiling.inner else 4)))
    return tiling.point(held, warps, sizes)


def _one_step(stage: Stage, step: _Step) -> Nest:
    """The work of one step, whose lanes are the columns of a row in registers."""
    nest = Nest.of(stage)
    nest = Nest((*nest.axes, *lanes_of(stage)), nest.stores).refined()
    columns = {lane: Column(lane.name, lane.extent) for lane in nest.of_kind(Lane)}
    indices: dict[Var, Poly] = {lane: column.poly for lane, column in columns.items()}
    rewriter = Rewriter(indices | {stage.column: step.poly}, swap=_as_reduction)
    stores = tuple(store.rewritten(rewriter) for store in nest.stores)
    return Nest((*nest.of_kind(Var), *columns.values()), stores)


def _as_reduction(node: Expr) -> Expr | None:
    return Reduce(node.dtype, node.args, "sum") if isinstance(node, Aside) else None


def _within_step(rows: Rows, body: Body, node: Expr) -> str:
    """A sum spans no more of the tile than its terms do, as the state that it feeds may not."""
    value = node.args[0]
    if isinstance(node, Walk):
        return body.value(value)
    assert isinstance(node, Reduce)
    total, tiling = Statistic((node,)), rows.tiling
    terms = _spanning(rows, body.tensor(value), value, value.variables | {*tiling.inner})
    tile = total.masked([terms], body.mask(tiling.inner))
    rows.publish(body, total, total.of_tile(body, tile, rows.across))
    return body.known[node]


def _as_state(rows: Rows, body: Body, value: Expr, state: Expr) -> str:
    """Triton needs a variable of a loop to keep its shape and type."""
    source = body.tensor(value)
    if state.dtype != "float32":
        source = f"{text.grouped(source)}.to({text.tl_type(state.dtype)})"
    return _spanning(rows, source, value, state.variables)


def _spanning(rows: Rows, source: str, value: Expr, axes: frozenset[Var]) -> str:
    tiled = axes & {*rows.tiling.tile}
    if rows.tiling.tile and not (tiled and value.variables >= tiled):
        source = f"tl.broadcast_to({source}, [{', '.join(rows.tiling.shape(tiled))}])"
    return source
