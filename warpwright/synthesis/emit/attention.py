"""The schedule of attention: a tile of queries walks over the keys, with a running softmax."""

from dataclasses import replace

from warpwright.analysis.dtypes import HALF, itemsize
from warpwright.analysis.sizes import Var, product
from warpwright.contract.candidate import Point
from warpwright.synthesis.emit import text
from warpwright.synthesis.emit.accumulate import block_choices, fitted, overhangs
from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.emit.kernel import Launch, Setting, Sizes
from warpwright.synthesis.emit.key_ranges import KeyRanges
from warpwright.synthesis.emit.operands import Operands, Span, define_batch
from warpwright.synthesis.emit.running_softmax import RunningSoftmax, needs_no_peak
from warpwright.synthesis.emit.text import grouped, tl_type
from warpwright.synthesis.emit.tiling import digits, is_wide, power_of_two, powers
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Dot, Expr, Load, Mix, Op, Reduce, find
from warpwright.synthesis.ir.program import Stage
from warpwright.synthesis.ir.rewrite import Rewriter
from warpwright.synthesis.shapes import (
    SMALLEST_TILE,
    WIDEST_HEAD,
    attention_axes,
    softmax_statistics,
)

TILES = (
    (64, 64, 4, 3, 255),
    (128, 64, 8, 2, 128),
    (128, 128, 8, 3, 255),
    (128, 64, 8, 3, 255),
    (128, 64, 4, 2, 255),
    (64, 64, 4, 2, 255),
    (64, 32, 4, 4, 255),
)
"""Queries, keys, warps, stages and registers to start tuning from. With fewer registers more
programs share a multiprocessor, and one's softmax overlaps another's products."""
WIDE_FIRST = sorted(TILES, key=lambda tile: -tile[0] * tile[1] * tile[2])
"""With two products behind each weight, as in a backward pass, a tile needs all the registers."""
NARROW_FIRST = ((64, 128, 4, 2, 168), (64, 64, 4, 2, 128), *TILES)
"""With narrow heads the softmax is the limit, and registers are left for more programs."""
NARROW_BYTES = 128
BAND = 8
MOST_PARTS = 64
SCRATCH = ("part_mixed", "part_peak", "part_total")
WORTH_DESCRIBING = 2**22
"""Scores from which descriptors repay the host's time for making them."""


def attention(name: str, stage: Stage, setting: Setting, split: bool = False) -> Launch:
    return _Attention(name, stage, setting, split).finished()


def starves(stage: Stage, setting: Setting, sizes: Sizes) -> bool:
    """Whether there are too few tiles of queries to fill the card, and keys enough to share out."""
    axes = attention_axes(stage, setting.sizes)
    tiles = product(a.extent for a in axes.batch).at(sizes) * -(-axes.query.extent.at(sizes) // 128)
    return tiles < setting.multiprocessors and axes.key.extent.at(sizes) >= 512


class _Attention:
    def __init__(self, name: str, stage: Stage, setting: Setting, split: bool) -> None:
        self.setting, self.split = setting, split
        self.axes = axes = attention_axes(stage, setting.sizes)
        self.launch = Launch(name)
        scores = product(a.extent for a in (*axes.batch, axes.query, axes.key)).at(setting.sizes)
        large = scores >= WORTH_DESCRIBING and axes.query.extent.at(setting.sizes) >= 64
        self.operands = Operands(self.launch, setting, described=large)
        gate, self.value, *score = axes.mix.args
        self.dtype = self._weights_type()
        self.tf32 = all(dot.tf32 for dot in find(Dot, [axes.mix]))
        self.bounded = needs_no_peak(axes, self.dtype)
        self.summed = bool(find(Reduce, axes.nest.values))
        rough = self.dtype in HALF and setting.device.backend == "cuda"
        cheapened = Rewriter(swap=_rough_tanh if rough else None)
        self.gate, self.score = cheapened(gate), cheapened(score[0]) if score else None
        self.heads = text.size(product(axis.extent for axis in axes.batch))
        self.ranges = KeyRanges(axes, self.gate, self.score)
        self.launch.space = {
            "BLOCK_M": block_choices(axes.query.extent, setting),
            "BLOCK_N": block_choices(axes.key.extent, setting),
            "num_warps": setting.warps[:5],
            "num_stages": [1, 2, 3, 4, 5],
            **({"PARTS": powers(1, MOST_PARTS)} if split else {}),
        }
        if setting.device.backend == "cuda" and large:
            self.launch.space["maxnreg"] = [128, 168, 255]
        self.depths = {axis: self._whole(axis, "k" * n) for n, axis in enumerate(axes.depths, 1)}
        self.width = self._whole(axes.width, "width")

    def _weights_type(self) -> str:
        """Values that are stored narrow stay so, unless a result keeps more precision."""
        narrow = self.value.buffer.dtype if isinstance(self.value, Load) else ""
        mixed = (s for s in self.axes.nest.stores if find(Mix, [s.value]))
        enough = narrow in HALF and all(store.buffer.dtype == narrow for store in mixed)
        return narrow if enough else self.axes.mix.operands

    def _whole(self, axis: Var, name: str) -> Span:
        if length := axis.extent.constant:
            padded = max(SMALLEST_TILE, power_of_two(length))
            return Span(axis, name, "0", str(padded), padded != length)
        size = text.size(axis.extent)
        block = f"BLOCK_{name.upper()}"
        self.launch.derived[block] = f"max({SMALLEST_TILE}, triton.next_power_of_2({size}))"
        self.launch.guards.append(f"{size} <= {WIDEST_HEAD}")
        return Span(axis, name, "0", block, True)

    def finished(self) -> Launch:
        launch, sizes = self.launch, self.setting.sizes
        tiles = text.blocks(self.axes.query.extent, "<BLOCK_M>")
        grid = f"{grouped(self.heads)} * {tiles}".removeprefix("1 * ")
        body, query = self._begin("tl.program_id(0) // PARTS" if self.split else "tl.program_id(0)")
        state, arguments = self._walk(body, query), {}
        summary = "A tile of queries walks over the keys that it can see."
        if self.split:
            arguments = self._leave_parts(body, state, grid)
            launch.add(body, summary, f"{grid} * <PARTS>", sizes, arguments, suffix="parts_kernel")
            body, query = self._begin("tl.program_id(0)")
            state, summary = self._merge_parts(body), "Merges the parts and writes the results."
        self._epilogue(body, query, state)
        launch.add(body, summary, grid, sizes, arguments)
        launch.starts = {label: self._points(cell) for label, cell in self.setting.cells.items()}
        return launch

    def _begin(self, program: str) -> tuple[Body, Span]:
        axes = self.axes
        body = Body(axes.nest.stores, [*self.setting.sizes, "step", "turn"], is_wide(axes.nest))
        tiles = body.let("query_tiles", text.blocks(axes.query.extent, "BLOCK_M"))
        extents = [text.size(axis.extent) for axis in axes.batch]
        head, tile = body.name("head"), body.name("tile")
        body.line(f"{head}, {tile} = _in_bands({program}, {self.heads}, {tiles}, {BAND})")
        define_batch(body, axes.batch, digits(body, head, extents))
        if self.ranges.facts:
            body.comment("Late queries see the most keys, so they go first.")
            tile = f"({tiles} - 1 - {tile})"
        masked = overhangs(axes.query, self.launch.space["BLOCK_M"])
        start = body.let("first_query", f"{tile} * BLOCK_M")
        query = Span(axes.query, "query", start, "BLOCK_M", masked, laid=0)
        query.define(body, 0)
        return body, query

    def _walk(self, body: Body, query: Span) -> RunningSoftmax:
        key, operands = self.axes.key, self.operands
        roots = [self.gate, *filter(None, [self.score])]
        held = {
            operand: operands.tile(body, operand, (query, depth), dot.operands, depth)
            for dot, depth in self._products(roots)
            for operand in dot.args
            if key not in operand.variables
        }
        body.hoist(roots, [key, *self.depths])
        state = self._state(body)
        ragged = overhangs(key, self.launch.space["BLOCK_N"])
        for start, at_edge, clear in self.ranges.loops(body, query.start, ragged, self.split):
            span = Span(key, "key", start, "BLOCK_N", ragged and at_edge, laid=1)
            span.define(body, 1)
            gate, *score = map(clear, roots)
            tiles: dict[tuple[Expr | None, str], str] = {}
            for dot, depth in self._products([gate, *score]):
                queries, keys = sorted(dot.args, key=lambda operand: key in operand.variables)
                tile = operands.tile(body, keys, (depth, span), dot.operands, depth)
                tiles[keys, dot.operands] = f"{tile}.T"
                precision = operands.precision(dot.operands, dot.tf32)
                body.known[dot] = body.let("product", f"tl.dot({held[queries]}, {tile}{precision})")
            weights = state.weights(gate, next(iter(score), None), body.mask([key]))
            values = tiles.get((self._values_as_keys(), self.dtype)) or operands.tile(
                body, self.value, (span, self.width), self.dtype, span
            )
            narrow = f"{grouped(weights)}.to({tl_type(self.dtype)})"
            precision = operands.precision(self.dtype, self.tf32)
            body.line(f"{state.mixed} = tl.dot({narrow}, {values}, {state.mixed}{precision})")
        return state

    def _products(self, roots: list[Expr]) -> list[tuple[Dot, Span]]:
        return [(dot, self.depths[self.axes.depth_of(dot)]) for dot in find(Dot, roots)]

    def _state(self, body: Body) -> RunningSoftmax:
        return RunningSoftmax(body, self.score, self.width.block, self.bounded, self.summed)

    def _values_as_keys(self) -> Expr | None:
        """In a backward pass the values are the keys, whose tile is loaded already."""
        width, depth = self.axes.width, self.axes.depths[0]
        same = width.extent == depth.extent and isinstance(self.value, Load)
        return Rewriter({width: depth.poly})(self.value) if same else None

    def _epilogue(self, body: Body, query: Span, state: RunningSoftmax) -> None:
        body.known[self.axes.mix] = state.mixed
        body.known.update(zip(softmax_statistics(self.axes.mix), state.statistics(), strict=False))
        self.width.define(body, 1)
        for store in self.axes.nest.stores:
            self.operands.store(body, store, (query, replace(self.width, laid=1)))

    def _scratch(self, body: Body, slot: str) -> list[tuple[str, str]]:
        """The address and mask of each piece of the state in one slot of the scratch tensors."""
        width = self.width.block
        rows = body.let("rows", f"tl.cast({slot}, tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)")
        tile = f"{rows}[:, None] * {width} + tl.arange(0, {width})[None, :]"
        live = f", mask=tl.arange(0, BLOCK_M)[:, None] < {text.size(self.axes.query.extent)}"
        per_query = [(f"{name}_ptr + {rows}", "") for name in SCRATCH[1:]]
        return [
            (f"{SCRATCH[0]}_ptr + {tile}", live),
            *(per_query if self.score or self.summed else ()),
        ]

    def _leave_parts(self, body: Body, state: RunningSoftmax, grid: str) -> dict[str, str]:
        values = [state.mixed, *state.rows]
        for (address, mask), value in zip(
            self._scratch(body, "tl.program_id(0)"), values, strict=True
        ):
            body.line(f"tl.store({address}, {value}{mask})")
        self.launch.host.append(f"slots = {grid} * <PARTS> * <BLOCK_M>")
        lengths = [f"slots * {self.launch.on_host(self.width.block)}", *["slots"] * len(state.rows)]
        for name, length in zip(SCRATCH, lengths, strict=False):
            self.launch.host.append(
                f"{name} = torch.empty({length}, dtype=torch.float32, device=device)"
            )
        return {f"{name}_ptr": name for name in SCRATCH}

    def _merge_parts(self, body: Body) -> RunningSoftmax:
        state = self._state(body)
        with body.block("for part in tl.range(PARTS, loop_unroll_factor=8)"):
            places = zip(
                SCRATCH, self._scratch(body, "tl.program_id(0) * PARTS + part"), strict=False
            )
            state.merge(*(body.let(name, f"tl.load({at}{mask})") for name, (at, mask) in places))
        return state

    def _points(self, sizes: Sizes) -> list[Point]:
        axes, device, size = self.axes, self.setting.device, itemsize(self.dtype)
        blocks = {a: fitted(WIDEST_HEAD, a.extent, sizes) for a in (*axes.depths, axes.width)}
        depth, width = sum(blocks[axis] for axis in axes.depths), blocks[axes.width]
        held = sum(blocks[axes.depth_of(dot)] for dot in find(Dot, [axes.mix]))
        heads = product(axis.extent for axis in axes.batch).at(sizes)
        points: list[Point] = []
        tiles = NARROW_FIRST if size * max(depth, width) <= NARROW_BYTES else TILES
        for queries, keys, warps, stages, registers in tiles if held == depth else WIDE_FIRST:
            if registers < 255 and size * max(held, width) > 256:
                continue
            queries = fitted(queries, axes.query.extent, sizes)
            keys = fitted(keys, axes.key.extent, sizes)
            room = device.shared_bytes_per_block - 2048
            while (
                keys > SMALLEST_TILE
                and (2 * keys * (depth + width) + queries * held) * size * (size // 2) > room
            ):
                queries, keys = (queries // 2, keys) if queries > keys else (queries, keys // 2)
            fit = (room // (size // 2) - queries * held * size) // (keys * (depth + width) * size)
            stages = max(1, min(stages if device.backend == "cuda" else 2, fit))
            point: Point = {"BLOCK_M": queries, "BLOCK_N": keys, "num_stages": stages}
            point["num_warps"] = warps if queries >= 128 else 4
            if "maxnreg" in self.launch.space:
                point["maxnreg"] = registers
            if self.split:
                programs = heads * -(-axes.query.extent.at(sizes) // queries)
                wanted = min(
                    2 * self.setting.multiprocessors // programs, axes.key.extent.at(sizes) // 256
                )
                point["PARTS"] = max(1, min(power_of_two(wanted + 1) // 2, MOST_PARTS))
            points.append(point)
        return points


def _rough_tanh(node: Expr) -> Expr | None:
    """The hardware's tanh is finer than the rounding of the operands behind its argument."""
    parts = ops.operands(node, "tanh")
    return Op(node.dtype, parts, "fast_tanh") if parts and find(Dot, parts) else None
