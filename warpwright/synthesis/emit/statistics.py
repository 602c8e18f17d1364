"""Reductions as states that can be built from a tile, advanced by one, and merged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from warpwright.analysis.dtypes import is_float, itemsize
from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.emit.text import grouped, number
from warpwright.synthesis.ir.expr import Expr, Reduce

LOWEST = "-3.4028234663852886e38"
"""A running maximum starts at the lowest finite float, so that `-inf - maximum` is never NaN."""
_REDUCERS = {"sum": "tl.sum", "fast_max": "tl.max"}
_COMBINERS = {"prod": "_multiply", "max": "_maximum", "min": "_minimum"}
_COMBINERS |= {"argmax": "_first_max", "argmin": "_first_min"}


@dataclass(frozen=True)
class Across:
    """Some axes of a tile to reduce over."""

    axes: tuple[int, ...]
    keep: bool

    def __call__(self, kind: str, source: str) -> str:
        for axis in sorted(self.axes, reverse=True):
            source = self.once(kind, source, axis)
        return source

    def once(self, kind: str, source: str, axis: int) -> str:
        keep = ", keep_dims=True" * self.keep
        if kind in _REDUCERS:
            return f"{_REDUCERS[kind]}({source}, {axis}{keep})"
        return f"tl.reduce({source}, {axis}, {_COMBINERS[kind]}{keep})"


@dataclass(frozen=True)
class Field:
    name: str
    dtype: str
    neutral: str


def neutral(kind: str, dtype: str) -> str:
    if kind in ("sum", "prod"):
        return number((float if is_float(dtype) else int)(kind == "prod"))
    if is_float(dtype):
        return number(float("-inf" if kind.endswith("max") else "inf"))
    bits = 8 * itemsize(dtype)
    low = 0 if dtype.startswith("u") else -(2 ** (bits - 1))
    return str(low if kind.endswith("max") else low + 2**bits - 1)


@dataclass(frozen=True)
class Statistic:
    """A plain reduction. Its subclasses keep more than one number."""

    members: tuple[Reduce, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.members[0].args

    @property
    def fields(self) -> list[Field]:
        node = self.members[0]
        names = {"sum": "total", "prod": "product", "max": "peak", "min": "least"}
        return [Field(names[node.kind], node.dtype, neutral(node.kind, node.dtype))]

    def masked(self, sources: Sequence[str], mask: str | None) -> list[str]:
        """The operands, with the tile's overhang made harmless."""
        pairs = zip(sources, self.fields, strict=False)
        return [
            f"tl.where({mask}, {source}, {field.neutral})" if mask else source
            for source, field in pairs
        ]

    def of_tile(self, body: Body, tile: Sequence[str], across: Across) -> list[str]:
        """The state of one tile, given what `masked` returned."""
        return self.merged(body, tile, across)

    def merged(self, body: Body, states: Sequence[str], across: Across) -> list[str]:
        """One state from a tile of states."""
        field, kind = self.fields[0], self.members[0].kind
        narrow = f".to(tl.{field.dtype})" * (itemsize(field.dtype) < 4)
        return [body.let(field.name, across(kind, states[0]) + narrow)]

    def advance(self, body: Body, state: Sequence[str], tile: Sequence[str], lanes: Across) -> None:
        """Add a tile to a state that has one entry for each of its groups of `lanes`."""
        kind, new = self.members[0].kind, lanes(self.members[0].kind, tile[0])
        if kind == "sum":
            body.line(f"{state[0]} += {new}")
        else:
            body.line(f"{state[0]} = {_COMBINERS[kind]}({state[0]}, {new})")

    def results(self, body: Body, state: Sequence[str]) -> list[str]:
        """The value of each member."""
        return list(state)

    def wants_lanes(self) -> bool:
        """Whether advancing is so dear that neighbours should be folded together first."""
        return False


class Place(Statistic):
    """Where the extreme lies; members are the arg-reduction and, if it is used, the extreme."""

    @property
    def fields(self) -> list[Field]:
        node = self.members[0]
        dtype = node.args[0].dtype
        return [
            Field("best", dtype, neutral(node.kind, dtype)),
            Field("place", "int32", str(2**31 - 1)),
        ]

    def masked(self, sources: Sequence[str], mask: str | None) -> list[str]:
        return super().masked([sources[0], f"{grouped(sources[1])}.to(tl.int32)"], mask)

    def merged(self, body: Body, states: Sequence[str], across: Across) -> list[str]:
        pair = list(states)
        for axis in sorted(across.axes, reverse=True):
            source = across.once(self.members[0].kind, f"({', '.join(pair)})", axis)
            pair = [body.name(field.name) for field in self.fields]
            body.line(f"{', '.join(pair)} = {source}")
        return pair

    def advance(self, body: Body, state: Sequence[str], tile: Sequence[str], lanes: Across) -> None:
        both = ", ".join(state)
        body.line(f"{both} = {_COMBINERS[self.members[0].kind]}({both}, {', '.join(tile)})")

    def results(self, body: Body, state: Sequence[str]) -> list[str]:
        return [f"{state[1]}.to(tl.int64)", state[0]][: len(self.members)]


class Exponential(Statistic):
    """Members are the maximum and the sum of `exp(x - maximum)`."""

    @property
    def scores(self) -> Sequence[Expr]:
        return self.operands

    @property
    def fields(self) -> list[Field]:
        return [Field("peak", "float32", LOWEST), Field("total", "float32", "0.0")]

    def masked(self, sources: Sequence[str], mask: str | None) -> list[str]:
        return [f'tl.where({mask}, {sources[0]}, float("-inf"))' if mask else sources[0]]

    def of_tile(self, body: Body, tile: Sequence[str], across: Across) -> list[str]:
        x = tile[0] if tile[0].isidentifier() else body.let("scores", tile[0])
        peak = body.let("peak", f"tl.maximum({across('fast_max', x)}, {LOWEST})")
        return [peak, body.let("total", across("sum", f"_exp({x} - {peak})"))]

    def merged(self, body: Body, states: Sequence[str], across: Across) -> list[str]:
        peak = body.let("peak", across("fast_max", states[0]))
        return [peak, body.let("total", across("sum", f"{states[1]} * _exp({states[0]} - {peak})"))]

    def advance(self, body: Body, state: Sequence[str], tile: Sequence[str], lanes: Across) -> None:
        (peak, total), x = state, body.let("scores", tile[0])
        new = body.let("new_peak", f"tl.maximum({peak}, {lanes('fast_max', x)})")
        grown = lanes("sum", f"_exp({x} - {new})")
        body.line(f"{total} = {total} * _exp({peak} - {new}) + {grown}")
        body.line(f"{peak} = {new}")

    def results(self, body: Body, state: Sequence[str]) -> list[str]:
        return [body.let("peak", f"_true_peak({', '.join(state)})"), state[1]]

    def wants_lanes(self) -> bool:
        return True


class Moments(Statistic):
    """Members are the sum and the sum of squared deviations from the mean."""

    @property
    def fields(self) -> list[Field]:
        return [Field(name, "float32", "0.0") for name in ("count", "mean", "squares")]

    def masked(self, sources: Sequence[str], mask: str | None) -> list[str]:
        weight = f"{grouped(mask)}.to(tl.float32)" if mask else "tl.full([], 1.0, tl.float32)"
        return [f"tl.where({mask}, {sources[0]}, 0.0)" if mask else sources[0], weight]

    def of_tile(self, body: Body, tile: Sequence[str], across: Across) -> list[str]:
        x, live = (
            s if s.isidentifier() else body.let(n, s)
            for n, s in zip(("values", "live"), tile, strict=True)
        )
        count = body.let("count", across("sum", live))
        mean = body.let("mean", f"{across('sum', x)} / tl.maximum({count}, 1.0)")
        step = body.let("centred", f"({x} - {mean}) * {live}")
        return [count, mean, body.let("squares", across("sum", f"{step} * {step}"))]

    def merged(self, body: Body, states: Sequence[str], across: Across) -> list[str]:
        counts, means, squares = states
        count = body.let("count", across("sum", counts))
        mean = body.let(
            "mean", f"{across('sum', f'{counts} * {means}')} / tl.maximum({count}, 1.0)"
        )
        step = body.let("drift", f"{means} - {mean}")
        return [
            count,
            mean,
            body.let("squares", across("sum", f"{squares} + {counts} * {step} * {step}")),
        ]

    def advance(self, body: Body, state: Sequence[str], tile: Sequence[str], lanes: Across) -> None:
        both, new = ", ".join(state), ", ".join(self.of_tile(body, tile, lanes))
        body.line(f"{both} = _merge_moments({both}, {new})")

    def results(self, body: Body, state: Sequence[str]) -> list[str]:
        return [body.let("total", f"{state[0]} * {state[1]}"), state[2]]

    def wants_lanes(self) -> bool:
        return True
