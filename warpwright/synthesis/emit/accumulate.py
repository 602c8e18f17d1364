"""The loop over the depth that every kernel with a matrix product has, and its tile sizes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from warpwright.analysis.dtypes import is_float, itemsize
from warpwright.analysis.sizes import Poly, Var, product
from warpwright.contract.candidate import Point
from warpwright.synthesis.emit import text
from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.emit.kernel import Knob, Setting, Sizes
from warpwright.synthesis.emit.operands import Operands, Span
from warpwright.synthesis.emit.tiling import digits, power_of_two, powers, waste
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Dot, Expr, Load, find
from warpwright.synthesis.shapes import SMALLEST_TILE, ProductAxes

SHALLOW = 128
"""A depth up to this fits one tile, and needs no loop."""
NARROW = 32
"""A tile with a side this short multiplies little for the bytes that it reads."""
TILES = (
    (128, 256, 8, 4),
    (128, 128, 4, 4),
    (128, 128, 8, 4),
    (256, 128, 8, 4),
    (64, 256, 4, 4),
    (64, 128, 4, 4),
    (128, 64, 4, 4),
    (64, 64, 4, 5),
    (32, 64, 2, 5),
)
"""Rows, columns, warps and stages to start tuning from."""


def block_choices(extent: Poly, setting: Setting, most: int = 256) -> list[Knob]:
    longest = max(extent.at(sizes) for sizes in setting.cells.values())
    return powers(SMALLEST_TILE, min(most, max(SMALLEST_TILE, power_of_two(longest))))


def overhangs(axis: Var, blocks: Sequence[Knob]) -> bool:
    return not axis.extent.constant or axis.extent.constant % max(blocks) != 0


def fitted(block: int, extent: Poly, sizes: Sizes) -> int:
    return max(SMALLEST_TILE, min(block, power_of_two(extent.at(sizes))))


@dataclass
class Accumulator:
    axes: ProductAxes
    operands: Operands
    setting: Setting

    def __post_init__(self) -> None:
        self.dots, self.tiled = self.axes.dots, self.axes.depth[-1]
        self.dtype = max((dot.operands for dot in self.dots), key=itemsize)
        self.tf32 = all(dot.tf32 for dot in self.dots)
        self.shallow = (
            len(self.axes.depth) == 1 and (self.tiled.extent.constant or 2 * SHALLOW) <= SHALLOW
        )
        whole = max(SMALLEST_TILE, power_of_two(self.tiled.extent.constant or 0))
        self.blocks = [whole] if self.shallow else block_choices(self.tiled.extent, self.setting)
        self.held: dict[Expr, str] = {}

    def space(self) -> dict[str, list[Knob]]:
        stages: list[Knob] = [1, 2, 3, 4, 5, 6]
        depth = {} if self.shallow else {"BLOCK_K": self.blocks}
        return depth | {"num_warps": self.setting.warps[:5], "num_stages": stages}

    def points(self, sizes: Sizes, names: Sequence[str], spare: int = 0) -> Iterator[Point]:
        """Tiles that fit registers and shared memory, the likeliest first.

        `spare` is the shared memory that the epilogue needs for each element of the tile.
        """
        axes, device = self.axes, self.setting.device
        emulated = self.dtype == "float32" and not self.tf32
        staged = emulated and not all(dot.compensated for dot in self.dots)
        options = []
        for rows, columns, warps, stages in TILES:
            rows = fitted(rows, axes.length(axes.left), sizes)
            columns = fitted(columns, axes.length(axes.right), sizes)
            while rows * columns * len(self.dots) * (1 + emulated) > warps * 4096:
                rows, columns = (rows // 2, columns) if rows > columns else (rows, columns // 2)
            point: Point = dict(zip(names, (rows, columns), strict=True))
            point |= {} if self.shallow else {"BLOCK_K": self._depth(sizes, min(rows, columns))}
            stage = self.stage_bytes(rows, columns, point)
            room = device.shared_bytes_per_block - rows * columns * spare - stage * staged - 2048
            stages = max(1, min(stages if device.backend == "cuda" else 2, room // stage))
            warps = warps if rows * columns * len(self.dots) > 4096 else min(warps, 4)
            options.append(point | {"num_warps": warps, "num_stages": stages})
        yield from sorted(options, key=lambda point: self._idle(point, sizes, names))

    def stage_bytes(self, rows: int, columns: int, point: Point) -> int:
        """The shared memory that one step's operands take."""
        depth = int(point.get("BLOCK_K", self.blocks[0]))
        tiles = dict.fromkeys(operand for dot in self.dots for operand in self._operands(dot))
        return sum((rows, columns)[side] * depth * itemsize(dtype) for _, side, dtype in tiles)

    def _operands(self, dot: Dot) -> Iterator[tuple[Expr, int, str]]:
        """Each with its side, and the type in which it is multiplied."""
        for number, operand in enumerate(dot.args):
            narrow = dot.compensated and number in (3, 5)
            yield operand, number % 2, "bfloat16" if narrow else self.dtype

    def _depth(self, sizes: Sizes, narrower_side: int) -> int:
        """A cache line of each row, or less where that would be much padding.

        A narrow tile waits for its weights, so there the line is one of quantised weights.
        """
        extent, size = self.tiled.extent.at(sizes), itemsize(self.dtype)
        quantised = filter(self.operands.is_many_bytes, find(Load, self.dots))
        if narrower_side <= NARROW and any(self.tiled in load.variables for load in quantised):
            size = 1
        usable = [n for n in self.blocks if n * size <= 128] or self.blocks[:1]
        return min(reversed(usable), key=lambda block: max(waste(extent, block), 1.15))

    def _idle(self, point: Point, sizes: Sizes, names: Sequence[str]) -> bool:
        tiles = product(axis.extent for axis in self.axes.batch).at(sizes)
        for side, name in zip((self.axes.left, self.axes.right), names, strict=True):
            tiles *= -(-self.axes.length(side).at(sizes) // int(point[name]))
        return tiles < self.setting.multiprocessors

    def is_described(self, left: Span, right: Span) -> bool:
        depth = self._span("0")
        return all(
            self.operands.is_described(operand, ((left, depth), (depth, right))[side], dtype)
            for dot in self.dots
            for operand, side, dtype in self._operands(dot)
        )

    def hold_left(self, body: Body, left: Span) -> None:
        """Load the first operands once, ahead of a loop over the columns."""
        depth = self._span("0")
        for operand in (a for dot in self.dots for a, _ in dot.pairs) if self.shallow else ():
            self.held[operand] = self.operands.tile(body, operand, (left, depth), self.dtype, depth)

    def hold_right(self, body: Body, right: Span, tiles: str, step: str) -> None:
        """Add this step's tile of a lone second operand to a tuple, where later steps find it."""
        depth, ((_, operand),) = self._span("0"), self.dots[0].pairs
        tile = self.operands.tile(body, operand, (depth, right), self.dtype, depth)
        body.line(f"{tiles} = {tiles} + ({tile},)")
        self.held[operand] = f"{tiles}[{step}]"

    def write(self, body: Body, left: Span, right: Span, needed: str = "") -> None:
        """Compute every product over one tile, or leave it zero unless the test `needed` holds."""
        zeros = f"tl.zeros([{left.block}, {right.block}], tl.float32)"
        sums = [body.let("product", zeros) for _ in self.dots]
        if self.shallow:
            self._step(body, sums, left, right, self._span("0"))
        else:
            counts = [text.size(axis.extent) for axis in self.axes.depth[:-1]]
            counts.append(text.blocks(self.tiled.extent, "BLOCK_K"))
            steps = " * ".join(map(text.grouped, counts))
            if needed:
                body.comment("A tile that is masked throughout is not multiplied.")
                steps = body.let("k_steps", f"tl.where({needed}, {steps}, 0)")
            with body.block(f"for k_step in range({steps})"):
                *outer, inner = digits(body, "k_step", counts)
                for axis, number in zip(self.axes.depth, outer, strict=False):
                    body.known[axis] = body.let("k_outer", number)
                start = body.let("first_k", f"{text.grouped(inner)} * BLOCK_K")
                self._step(body, sums, left, right, self._span(start))
        body.known.update(zip(self.dots, sums, strict=True))

    def _span(self, start: str) -> Span:
        block = str(self.blocks[0]) if self.shallow else "BLOCK_K"
        return Span(self.tiled, "k", start, block, overhangs(self.tiled, self.blocks))

    def _step(self, body: Body, sums: Sequence[str], left: Span, right: Span, depth: Span) -> None:
        tiles = dict(self.held)

        def tile(operand: Expr, side: int, dtype: str) -> str:
            if operand not in tiles:
                spans = ((left, depth), (depth, right))[side]
                tiles[operand] = self.operands.tile(body, operand, spans, dtype, depth)
            return tiles[operand]

        precision = self.operands.precision(self.dtype, self.tf32)
        for total, dot in zip(sums, self.dots, strict=True):
            if dot.compensated:
                _compensate(body, total, [tile(*operand) for operand in self._operands(dot)])
                continue
            scale, pairs = (None, dot.pairs) if self.held else _factored(dot, self.tiled)
            into = body.let("unscaled", f"tl.zeros_like({total})") if scale else total
            for first, second in pairs:
                both = f"{tile(first, 0, self.dtype)}, {tile(second, 1, self.dtype)}"
                body.line(f"{into} = tl.dot({both}, {into}{precision})")
            if scale:
                body.line(f"{total} += {into} * {text.grouped(body.value(scale))}")


def _factored(dot: Dot, depth: Var) -> tuple[Expr | None, list[tuple[Expr, Expr]]]:
    """A loaded scale that is the same all along a tile's depth, and the pairs without it."""
    for side in (0, 1):
        found = [_unscaled(pair[side], depth) for pair in dot.pairs]
        if len(scales := {scale for scale, _ in found}) == 1 and None not in scales:
            pairs = zip(dot.pairs, (rest for _, rest in found), strict=True)
            return scales.pop(), [(pair[0], x) if side else (x, pair[1]) for pair, x in pairs]
    return None, dot.pairs


def _unscaled(operand: Expr, depth: Var) -> tuple[Expr | None, Expr]:
    """Only integers are left unscaled: other values might not fit the operand's type."""
    factors = ops.operands(operand.args[0] if ops.rounding_of(operand) else operand, "mul")
    for scale, rest in (factors, factors[::-1]) if factors else ():
        bytewise = all(
            not is_float(x.dtype) or depth not in x.variables for x in find(Load, [rest])
        )
        if bytewise and find(Load, [scale]) and depth not in scale.variables:
            return scale, rest
    return None, operand


def _compensate(body: Body, total: str, tiles: Sequence[str]) -> None:
    whole, leading, _, narrow, _, trailing = tiles
    body.comment("Two small products restore the bits that TF32 cuts off. Tensor cores")
    body.line("# truncate as they add too, so each step's sum joins the total outside them.")
    step = body.let("step_sum", f"tl.dot(_trailing({whole}).to(tl.bfloat16), {narrow})")
    body.line(f"{step} = tl.dot(_finite({whole}).to(tl.bfloat16), {trailing}, {step})")
    body.line(f'{total} += tl.dot({whole}, {leading}, {step}, input_precision="tf32")')
