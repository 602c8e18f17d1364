"""The schedule of an element-wise stage: one tile a program."""

from math import prod

from warpwright.synthesis.division import with_cheap_division
from warpwright.synthesis.emit.kernel import Launch, Setting
from warpwright.synthesis.emit.stencil import runs
from warpwright.synthesis.emit.tiling import Tiling, streams
from warpwright.synthesis.ir.axes import Nest
from warpwright.synthesis.ir.expr import required_by
from warpwright.synthesis.ir.program import Stage

TILES = ((512, 4), (1024, 4), (1024, 8), (2048, 4), (2048, 8), (4096, 8), (512, 2), (256, 2))
"""Elements and warps to start tuning from."""
STENCIL_TILES = ((1024, 4), (2048, 4), (2048, 8), (512, 2), (4096, 8))
WAITING_TILES = ((4096, 4), (8192, 8), (2048, 2), (2048, 4), (8192, 16), (4096, 8))
"""A program that learns from one load whether to make the others needs more to do after it."""
ALIGNED = 8


def pointwise(name: str, stage: Stage, setting: Setting, shifts: bool = False) -> Launch:
    """With `shifts`, neighbouring taps share their loads."""
    tiling = _tiling(stage, setting)
    body = tiling.body()
    tiling.locate(body, tiling.outer, "tl.program_id(0)")
    for run in runs(tiling) if shifts else ():
        run.write(body, ", ".join(tiling.shape()))
    body.store(tiling.nest.stores)

    launch = tiling.launch(name)
    waits = any(required_by(margin) for load in stage.loads for margin in load.margins)
    tiles = STENCIL_TILES if shifts else WAITING_TILES if waits else TILES
    for label, sizes in setting.cells.items():
        elements = prod(axis.extent.at(sizes) for axis in tiling.outer)
        filling = [tile for tile in tiles if elements >= tile[0] * setting.multiprocessors]
        launch.starts[label] = [
            {**tiling.point(*tile, sizes)} for tile in filling[:6] or TILES[-2:]
        ]
    grid = tiling.count(tiling.outer, on_host=True)
    launch.add(body, "Each program computes one tile.", grid, setting.sizes)
    return launch


def has_stencil(stage: Stage, setting: Setting) -> bool:
    return bool(runs(_tiling(stage, setting)))


def _tiling(stage: Stage, setting: Setting) -> Tiling:
    return Tiling(with_cheap_division(_shaped(Nest.of(stage), setting)), setting)


def _shaped(flat: Nest, setting: Setting) -> Nest:
    """The natural axes, unless their rows start off alignment while the flat index streams well."""
    nest = flat.refined().unrolled()
    if len(nest.axes) < 2 or nest.axes[-1].extent.at(setting.sizes) % ALIGNED == 0:
        return nest
    in_order = all(offset == flat.axes[0].poly for _, offset in streams(flat, setting.sizes))
    return flat if in_order else nest
