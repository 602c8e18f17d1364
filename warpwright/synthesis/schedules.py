"""The ways to run a stage on a GPU, when each applies, and what each is expected to move."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod

from warpwright.analysis.dtypes import itemsize
from warpwright.synthesis.emit import across_blocks, attention, within_block
from warpwright.synthesis.emit.column_sums import rows_and_column_sums
from warpwright.synthesis.emit.kernel import Launch, Setting, Sizes
from warpwright.synthesis.emit.matmul import matmul
from warpwright.synthesis.emit.pointwise import has_stencil, pointwise
from warpwright.synthesis.emit.reduced_product import (
    can_stay_resident,
    reduced_product,
    resident_product,
)
from warpwright.synthesis.emit.rows import Rows
from warpwright.synthesis.emit.stepwise import stepwise
from warpwright.synthesis.emit.tiling import power_of_two
from warpwright.synthesis.ir.axes import Nest
from warpwright.synthesis.ir.expr import Buffer, ColumnSum, Mix, Walk, find
from warpwright.synthesis.ir.program import Stage
from warpwright.synthesis.ir.softmaxes import in_one_pass

COMFORTABLE_ROW = 8192
"""A longer row leaves few programs on a multiprocessor when it is held in registers."""


@dataclass(frozen=True)
class Schedule:
    kind: str
    title: str
    rationale: str
    emit: Callable[[str, Stage, Setting], Launch]
    rereads: bool = False
    """Whether a row is read again for each pass."""


POINTWISE = Schedule(
    "fused-elementwise",
    "Fuse the element-wise work",
    "Intermediate values stay in registers, so each input is read and each output written once.",
    pointwise,
)
STENCIL = Schedule(
    "shifted-taps",
    "Load each window once and shift it in registers",
    "Neighbouring taps come from the same aligned vectors, not from a load each.",
    partial(pointwise, shifts=True),
)
RESIDENT = Schedule(
    "row-in-registers",
    "Hold each row in registers",
    "One program reads a row once, reduces it on chip and writes everything that depends on it.",
    within_block.resident,
)
SEGMENTED = Schedule(
    "row-in-segments",
    "Hold each row in registers, in unpadded segments",
    "The row is no power of two long; as several tiles it wastes no registers on padding.",
    partial(within_block.resident, segmented=True),
)
LOOPED = Schedule(
    "online-statistics",
    "Walk each row with running statistics",
    "Dependent reductions share a pass, and small tiles leave room for many programs.",
    within_block.looped,
    rereads=True,
)
ONE_PASS = Schedule(
    "weighted-statistics",
    "Take each row's softmax and the sums that it weighs in one pass",
    "Those sums are rescaled as the maximum rises, so the row is not read again for them.",
    lambda name, stage, setting: within_block.looped(name, in_one_pass(stage), setting),
)
SPLIT = Schedule(
    "split-rows",
    "Split each row across programs",
    "There are too few rows to fill the card, so programs reduce parts and a kernel merges them.",
    across_blocks.split,
    rereads=True,
)
COOPERATIVE = Schedule(
    "cooperative-rows",
    "Share each row between cooperating programs",
    "A row too long for one program's registers is held by several, which trade their statistics"
    " through memory, so it is read only once.",
    across_blocks.cooperative,
)
STEPWISE = Schedule(
    "step-by-step",
    "Run the whole loop in one kernel",
    "The states stay in registers from the first step to the last, and slices are loaded ahead.",
    stepwise,
)
COLUMN_SUMS = Schedule(
    "rows-and-column-sums",
    "Sum down the columns while walking the rows",
    "Each program keeps the column sums of its rows, so the weights' gradients cost no more reads.",
    rows_and_column_sums,
)
MATMUL = Schedule(
    "fused-product",
    "Fuse the matrix product with what surrounds it",
    "Operands are prepared and results finished on chip, so neither passes through memory.",
    matmul,
)
REDUCED_PRODUCT = Schedule(
    "reduced-product",
    "Reduce the matrix product without storing it",
    "Each tile of the product updates its rows' running statistics and is then forgotten.",
    reduced_product,
)
RESIDENT_PRODUCT = Schedule(
    "resident-columns",
    "Hold the small operand on chip, and reduce its product with the rows that stream by",
    "The product is never stored, and each multiprocessor reads the small operand only once.",
    resident_product,
)
ATTENTION = Schedule(
    "streamed-attention",
    "Stream attention over the keys",
    "With a running softmax the scores are never stored, and masked tiles are skipped.",
    attention.attention,
)
SPLIT_KEYS = Schedule(
    "split-keys",
    "Stream attention, with the keys split across programs",
    "There are too few queries to fill the card, so each program takes a part of the keys.",
    partial(attention.attention, split=True),
)


def schedules_for(stage: Stage, setting: Setting) -> list[Schedule]:
    """Those worth trying, the likeliest first."""
    if find(Mix, stage.values):
        starved = [attention.starves(stage, setting, sizes) for sizes in setting.cells.values()]
        return [SPLIT_KEYS] if starved[0] else [ATTENTION, *[SPLIT_KEYS] * any(starved)]
    if find(Walk, stage.values):
        return [STEPWISE]
    if find(ColumnSum, stage.values):
        return [COLUMN_SUMS]
    if stage.multiplies and stage.is_pointwise:
        return [MATMUL]
    if stage.multiplies:
        return [*[RESIDENT_PRODUCT] * can_stay_resident(stage, setting), REDUCED_PRODUCT]
    if stage.is_pointwise:
        return [*[STENCIL] * has_stencil(stage, setting), POINTWISE]
    return _for_rows(stage, setting)


def _for_rows(stage: Stage, setting: Setting) -> list[Schedule]:
    nest = Nest.of(stage)
    rows = Rows.of(nest.refined(), setting)
    tiling, sizes = rows.tiling, setting.sizes
    held = max(
        prod(power_of_two(a.extent.at(s)) for a in tiling.inner) for s in setting.cells.values()
    )
    length = stage.columns.at(sizes)
    along_memory = not tiling.contiguous or tiling.contiguous[0] in tiling.inner
    fits = held <= (within_block.LONGEST_RESIDENT_ROW if along_memory else 256)
    fits = fits and len(tiling.inner) <= 4
    snug = fits and held <= COMFORTABLE_ROW
    padded = held > 1.15 * length

    def starves(cell: Sizes, share: float = 2) -> bool:
        programs, steps = across_blocks.tiles(rows, 2048, cell)
        return programs < share * setting.multiprocessors and steps > 8 and not rows.scans

    idles = all(starves(cell, share=0.5) for cell in setting.cells.values())
    rereads = rows.reads_of_each_row > 1
    cooperates = held > COMFORTABLE_ROW and across_blocks.can_cooperate(rows)
    segmented = fits and (padded or len(rows.passes) > 3) and length <= COMFORTABLE_ROW
    shorter = Rows.of(Nest.of(in_one_pass(stage)).refined(), setting)
    saves_a_pass = shorter.reads_of_each_row == 1 < rows.reads_of_each_row
    ranked = [
        (SEGMENTED, segmented and within_block.has_segments(nest)),
        (RESIDENT, snug),
        (ONE_PASS, saves_a_pass and not snug and not starves(sizes)),
        (COOPERATIVE, cooperates),
        (SPLIT, starves(sizes)),
        (RESIDENT, fits and rereads),
        (LOOPED, not idles and (not snug or (length > 1024 and (padded or not rereads)))),
        (SPLIT, any(map(starves, setting.cells.values()))),
    ]
    return list(dict.fromkeys(schedule for schedule, applies in ranked if applies))


def bytes_moved(stage: Stage, schedule: Schedule, setting: Setting) -> int:
    """An estimate for the first cell, which takes the cache to absorb small repeated reads."""
    sizes = setting.sizes
    nest = Nest.of(stage).refined()
    reach: dict[Buffer, int] = {}
    for load in Stage(stage.rows, stage.columns, nest.stores).loads:
        touched = prod(axis.extent.at(sizes) for axis in load.variables)
        reach[load.buffer] = reach.get(load.buffer, 0) + touched
    read = sum(min(n, b.numel.at(sizes)) * itemsize(b.dtype) for b, n in reach.items())
    places = (stage.rows * stage.columns).at(sizes) * len(stage.stores)
    written = sum(min(places, b.numel.at(sizes)) * itemsize(b.dtype) for b in stage.writes)
    far = schedule.rereads and (schedule is SPLIT or stage.columns.at(sizes) > 2 * COMFORTABLE_ROW)
    return written + read * (Rows.of(nest, setting).reads_of_each_row if far else 1)
