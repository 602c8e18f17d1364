"""What the schedules of a reducing stage share: tiles of columns, passes, scans and stores."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from warpwright.analysis.dtypes import itemsize
from warpwright.analysis.sizes import product
from warpwright.synthesis.division import with_cheap_division
from warpwright.synthesis.emit import text
from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.emit.kernel import Knob, Launch, Setting
from warpwright.synthesis.emit.pairing import passes, statistics
from warpwright.synthesis.emit.statistics import (
    Across,
    Exponential,
    Statistic,
    neutral,
)
from warpwright.synthesis.emit.text import tl_type
from warpwright.synthesis.emit.tiling import Tiling, streams
from warpwright.synthesis.ir.axes import Nest
from warpwright.synthesis.ir.expr import Expr, Load, Reduce, Scan, find, variables_of, walk
from warpwright.synthesis.ir.ops import operands
from warpwright.synthesis.ir.program import Store, flatten

VECTOR_BYTES = 16
State = list[str]
_JOINS = {"max": "_maximum", "min": "_minimum", "logsumexp": "_log_add_exp"}
_STARTS_AS = {"linear": "sum", "logsumexp": "max"}


class Rows:
    def __init__(self, tiling: Tiling) -> None:
        self.tiling, self.nest, self.setting = tiling, (nest := tiling.nest), tiling.setting
        self.statistics = statistics(nest.values, product(axis.extent for axis in tiling.inner))
        self.passes = passes(self.statistics)
        self.scans = find(Scan, nest.values)
        self.wide_stores = [s for s in nest.stores if variables_of(s.offset) & {*tiling.inner}]
        """The stores with a value for every column."""
        self.row_stores = [store for store in nest.stores if store not in self.wide_stores]
        self.has_outer_tile = any(axis in tiling.tile for axis in tiling.outer)
        places = tuple(n for n, axis in enumerate(tiling.tile) if axis in tiling.inner)
        self.across = Across(places, keep=self.has_outer_tile)
        reads = {load.buffer for load in find(Load, nest.values)}
        self.in_place = any(store.buffer in reads for store in nest.stores)

    @classmethod
    def of(cls, nest: Nest, setting: Setting, whole_rows: bool = False) -> Rows:
        return cls(Tiling(with_cheap_division(nest), setting, whole_rows))

    def launch(self, name: str, **knobs: list[Knob]) -> Launch:
        """A softmax needs `score - maximum` to be exactly zero at the maximum.

        It is not if the compiler fuses the score's last multiplication into that subtraction.
        """
        launch = self.tiling.launch(name, **knobs)
        scores = [x for s in self.statistics if isinstance(s, Exponential) for x in s.scores]
        if any(map(_ends_in_product, scores)):
            launch.derived["enable_fp_fusion"] = "False"
        return launch

    @property
    def early_stores(self) -> list[Store]:
        """Stores that need no reduction, and so can leave with the first pass."""
        if self.in_place or not self.passes:
            return []
        return [store for store in self.wide_stores if not find(Reduce, [store.value])]

    @property
    def late_stores(self) -> list[Store]:
        return [store for store in self.wide_stores if store not in self.early_stores]

    @property
    def reads_of_each_row(self) -> int:
        return len(self.passes) + bool(self.late_stores)

    def spread(self, body: Body, node: Expr) -> str:
        """The value over the whole tile."""
        source = body.tensor(node)
        return source if node.variables >= {*self.tiling.tile} else self._filled(source)

    def tile_of(self, body: Body, statistic: Statistic) -> list[str]:
        """A statistic's operands over the whole tile, masked."""
        sources = [self.spread(body, operand) for operand in statistic.operands]
        tile = statistic.masked(sources, body.mask(self.tiling.inner))
        return [*tile[: len(sources)], *map(self._filled, tile[len(sources) :])]

    def publish(self, body: Body, statistic: Statistic, state: State) -> None:
        body.known.update(zip(statistic.members, statistic.results(body, state), strict=True))

    def scan_tile(self, body: Body, node: Scan, carry: str | None = None) -> str:
        """A scan over the tile, going on from `carry`, which is left at the tile's end."""
        axis = self.across.axes[0]
        tile = [self.spread(body, arg) for arg in node.args]
        if node.kind == "linear":
            gain, source = body.name("gain"), body.name("state")
            body.line(f"{gain}, {source} = tl.associative_scan(({', '.join(tile)}), {axis}, _then)")
            source = f"{gain} * {carry} + {source}" if carry else source
        elif node.kind in _JOINS:
            source = f"tl.associative_scan({tile[0]}, {axis}, {_JOINS[node.kind]})"
            source = f"{_JOINS[node.kind]}({carry}, {source})" if carry else source
        else:
            source = f"tl.cum{node.kind}({tile[0]}, {axis})"
            source = f"{carry} {'+' if node.kind == 'sum' else '*'} {source}" if carry else source
        result = source if source.isidentifier() else body.let("running", source)
        if carry:
            block = self.tiling.block(self.tiling.inner[0])
            last = self.tiling.along(self.tiling.inner[0], f"tl.arange(0, {block})")
            ends = f"tl.where({last} == {block} - 1, {result}, {neutral('sum', node.dtype)})"
            body.line(f"{carry} = {self.across('sum', ends)}")
        return result

    @contextmanager
    def loop(
        self, body: Body, roots: Sequence[Expr], first: str = "0", stride: str = "1"
    ) -> Iterator[None]:
        """A loop over the tiles of a row, in which `roots` can be computed."""
        tiling = self.tiling
        body.hoist(roots, tiling.inner)
        carries: dict[Expr, str] = {}
        for scan in walk(roots, stop=lambda node: isinstance(node, Reduce)):
            if isinstance(scan, Scan):
                start = neutral(_STARTS_AS.get(scan.kind, scan.kind), scan.dtype)
                shape = ", ".join(tiling.shape(tiling.outer) if self.has_outer_tile else [])
                carries[scan] = body.let(
                    "carry", f"tl.full([{shape}], {start}, {tl_type(scan.dtype)})"
                )
        body.special = lambda node: self._scanned(body, node, carries)
        steps = tiling.count(tiling.inner)
        if (needed := self._needed()) is not None:
            steps = body.let("steps", f"tl.where({body.value(needed)}, {steps}, 0)")
        limits = [first, steps, *[stride] * (stride != "1")]
        with body.block(f"for step in tl.range({', '.join(limits)}, num_stages=STAGES)"):
            tiling.locate(body, tiling.inner, "step")
            yield

    def gather(
        self,
        body: Body,
        group: Sequence[Statistic],
        stores: Iterable[Store] = (),
        first: str = "0",
        stride: str = "1",
    ) -> list[State]:
        """Each statistic's state after one pass over a row, or its every `stride`-th tile."""
        stores = list(stores)
        running = [self._begun(body, statistic) for statistic in group]
        roots = [*(operand for s in group for operand in s.operands), *(s.value for s in stores)]
        with self.loop(body, roots, first, stride):
            for statistic, state in zip(group, running, strict=True):
                lanes = self._lanes(statistic)
                tile = self.tile_of(body, statistic)
                if lanes > 1:
                    tile = [
                        f"tl.reshape({t}, [{', '.join(self._grouped(lanes, lanes))}])" for t in tile
                    ]
                folded = Across((len(self.tiling.tile),) if lanes > 1 else (), keep=True)
                statistic.advance(body, state, tile, folded)
            body.store(stores)
        return [self._ended(body, *pair) for pair in zip(group, running, strict=True)]

    def _needed(self) -> Expr | None:
        """The test that a row must pass for any of its reductions to be used, if there is one."""
        choices = [operands(store.value, "where") for store in self.nest.stores]
        if self.wide_stores or self.has_outer_tile or len({c[:1] for c in choices}) != 1:
            return None
        plain = choices[0] and not find(Reduce, [arg for c in choices for arg in (c[0], c[2])])
        return choices[0][0] if plain else None

    def _scanned(self, body: Body, node: Expr, carries: dict[Expr, str]) -> str:
        assert isinstance(node, Scan)
        return self.scan_tile(body, node, carries[node])

    def _filled(self, source: str) -> str:
        return f"tl.broadcast_to({source}, [{', '.join(self.tiling.shape())}])"

    def _lanes(self, statistic: Statistic) -> int:
        """How many neighbours one thread loads together."""
        if not statistic.wants_lanes() or self.tiling.contiguous[:1] != self.tiling.tile[-1:]:
            return 1
        return min(8, VECTOR_BYTES // itemsize(streams(self.nest, self.setting.sizes)[0][0].dtype))

    def _grouped(self, lanes: int, last: int) -> list[str]:
        *leading, block = self.tiling.shape()
        return [*leading, f"{block} // {lanes}", str(last)] if lanes > 1 else [*leading, block]

    def _begun(self, body: Body, statistic: Statistic) -> State:
        shape = ", ".join(self._grouped(self._lanes(statistic), 1))
        return [
            body.let(
                f"lane_{field.name}", f"tl.full([{shape}], {field.neutral}, {tl_type(field.dtype)})"
            )
            for field in statistic.fields
        ]

    def _ended(self, body: Body, statistic: Statistic, state: State) -> State:
        if (lanes := self._lanes(statistic)) > 1:
            shape = ", ".join(self._grouped(lanes, 1)[:-1])
            for name in state:
                body.line(f"{name} = tl.reshape({name}, [{shape}])")
        return statistic.merged(body, state, self.across)

    def row_number(self, body: Body) -> str:
        outer = self.tiling.outer
        flat = flatten([axis.poly for axis in outer], [axis.extent for axis in outer])
        return text.grouped(body.index(flat))


def _ends_in_product(score: Expr) -> bool:
    inner = [*operands(score, "where")[1:], *operands(score, "neg")]
    return bool(operands(score, "mul")) or any(map(_ends_in_product, inner))
