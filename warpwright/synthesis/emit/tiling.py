"""Which axes of a nest share a tile, how large the tile is, and where a program finds its own."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from math import prod

from warpwright.analysis.dtypes import itemsize
from warpwright.analysis.sizes import Poly, Var, nonnegative
from warpwright.synthesis.emit import text
from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.emit.kernel import Knob, Launch, Setting, Sizes
from warpwright.synthesis.ir.axes import Nest
from warpwright.synthesis.ir.expr import Buffer, Column, Load, find, variables_of

FULL_TILE = 2048
"""Axes join a tile until it could hold this many elements."""
MOST_TILED = 4
SHORT_AXIS = 128
"""A contiguous axis up to this long is never cut."""


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def powers(low: int, high: int) -> list[Knob]:
    return [1 << bits for bits in range(high.bit_length()) if 1 << bits >= min(low, high)]


def waste(extent: int, block: int) -> float:
    """Elements covered for each real one."""
    return -(-extent // block) * block / max(extent, 1)


def accesses(nest: Nest) -> list[tuple[Buffer, Poly]]:
    lookups = (value for store in nest.stores for value in store.lookups)
    loads = [(load.buffer, load.offset) for load in find(Load, [*nest.values, *lookups])]
    return [*((store.buffer, store.offset) for store in nest.stores), *loads]


def is_wide(nest: Nest) -> bool:
    """Whether an address may pass 2^31: always so where a size is free."""
    return any((buffer.numel.constant or 2**31) >= 2**31 for buffer, _ in accesses(nest))


def streams(nest: Nest, sizes: Sizes) -> list[tuple[Buffer, Poly]]:
    """The accesses that carry a large share of the traffic, largest first."""

    def volume(access: tuple[Buffer, Poly]) -> int:
        reach = prod(axis.extent.at(sizes) for axis in variables_of(access[1]))
        return min(reach, access[0].numel.at(sizes)) * itemsize(access[0].dtype)

    ranked = sorted(accesses(nest), key=volume, reverse=True)
    return [access for access in ranked if volume(access) * 8 >= volume(ranked[0])]


def contiguous_axes(nest: Nest, sizes: Sizes) -> list[Var]:
    """For each large access, the axis along which its addresses lie closest together."""
    found: dict[Var, None] = {}
    for _, offset in streams(nest, sizes):
        steps = {axis: abs(offset.stride(axis).at(sizes)) for axis in nest.axes}
        if moving := [axis for axis in nest.axes if steps[axis]]:
            found[min(reversed(moving), key=steps.__getitem__)] = None
    return list(found)


class Tiling:
    def __init__(
        self, nest: Nest, setting: Setting, whole_rows: bool = False, order: Sequence[Var] = ()
    ) -> None:
        """With `whole_rows`, a tile holds every column. `order` dictates the tiled axes."""
        self.nest, self.setting = nest, setting
        self.outer, self.inner = nest.of_kind(Var), nest.of_kind(Column)
        self.contiguous = contiguous_axes(nest, setting.sizes)[:2]
        self.whole = set(self.inner if whole_rows else ())
        self.order = list(order) or self._chosen()
        """The tiled axes, by their claim on the tile's elements."""
        self.tile = list(order) or [axis for axis in nest.axes if axis in self.order]
        self.names = _names(self.outer, self.inner, taken=setting.sizes)
        self.wide = is_wide(nest)
        self.starts: dict[Var, str] = {}
        """Where the tile that was located last begins."""

    def _chosen(self) -> list[Var]:
        first = [*self.inner[::-1], *self.contiguous] if self.whole else self.contiguous
        order = list(dict.fromkeys([*first, *self.inner[-1:]]))
        for axis in reversed(self.nest.axes):
            cells = self.setting.cells.values() if axis in self.inner else [self.setting.sizes]
            room = min(prod(a.extent.at(sizes) for a in order) for sizes in cells) < FULL_TILE
            if axis not in order and room and len(order) < MOST_TILED:
                order.append(axis)
        short = len(order) > 1 and (order[0].extent.constant or 2 * SHORT_AXIS) <= SHORT_AXIS
        if short and len(self.contiguous) == 1 and not self.inner:
            self.whole.add(order[0])
        return order

    def body(self) -> Body:
        body = Body(self.nest.stores, [*self.setting.sizes, "step"], self.wide)
        body.tiled = set(self.tile)
        return body

    def is_whole(self, axis: Var) -> bool:
        return axis in self.whole

    def block(self, axis: Var) -> str:
        """The tile's length along an axis, as source."""
        if axis not in self.tile:
            return "1"
        if self.is_whole(axis) and axis.extent.constant:
            return str(power_of_two(axis.extent.constant))
        return f"BLOCK_{self.names[axis].upper()}"

    def _derived(self) -> dict[str, str]:
        """Block sizes that follow from a free size instead of being tuned."""
        free = [axis for axis in self.tile if self.is_whole(axis) and not axis.extent.constant]
        return {self.block(a): f"triton.next_power_of_2({text.size(a.extent)})" for a in free}

    def launch(self, name: str, **knobs: list[Knob]) -> Launch:
        """Where a free size turns out shorter than its block, the next axis gets the room."""
        launch = Launch(name, space=self.space() | knobs, derived=self._derived())
        cut = [axis for axis in self.order if not self.is_whole(axis)]
        if len(cut) > 1 and not cut[0].extent.constant:
            first, *later = cut
            own, other = f"<{self.block(first)}>", f"<{self.block(later[0])}>"
            fitting = (
                f"max({self.choices(first)[0]}, triton.next_power_of_2({text.size(first.extent)}))"
            )
            launch.host += [
                f"spare = max(1, {own} // {fitting})",
                f"{own} //= spare",
                f"{other} = min({other} * spare, {self.choices(later[0])[-1]})",
            ]
        return launch

    def largest(self, axis: Var) -> int:
        return power_of_two(max(axis.extent.at(sizes) for sizes in self.setting.cells.values()))

    def choices(self, axis: Var) -> list[Knob]:
        least = 16 if axis in self.contiguous[:1] else 1
        most = min(max(self.largest(axis), least), 32768 if axis == self.order[0] else 256)
        return powers(least, most)

    def space(self) -> dict[str, list[Knob]]:
        tuned = {
            self.block(axis): self.choices(axis) for axis in self.tile if not self.is_whole(axis)
        }
        return tuned | {"num_warps": self.setting.warps}

    def lengths(self, elements: int, sizes: Sizes) -> dict[Var, int]:
        """A tile of about so many elements."""
        lengths = {}
        for rank, axis in enumerate(self.order):
            extent = axis.extent.at(sizes)
            length = power_of_two(extent)
            if not self.is_whole(axis):
                room = min(length, elements // self._reserved(rank, sizes))
                options = [n for n in self.choices(axis) if n <= room] or self.choices(axis)[:1]
                snug = [n for n in options if waste(extent, n) <= 1.15 and (n >= 64 or rank)]
                length = max(snug if snug and axis != self.order[-1] else options)
            lengths[axis], elements = length, elements // length
        return lengths

    def _reserved(self, rank: int, sizes: Sizes) -> int:
        """The length kept for a later axis that is reduced, or contiguous in another access."""
        for later in self.order[rank + 1 :]:
            if later in self.contiguous or (later in self.inner and self.order[rank] in self.outer):
                return min(32 if later in self.contiguous else 16, later.extent.at(sizes))
        return 1

    def point(self, elements: int, warps: int, sizes: Sizes) -> dict[str, Knob]:
        lengths = self.lengths(elements, sizes)
        tuned = {self.block(axis): n for axis, n in lengths.items() if not self.is_whole(axis)}
        useful = max(1, prod(lengths.values()) // self.setting.device.wave_size)
        return tuned | {"num_warps": min(warps, useful, self.setting.warps[-1])}

    def count(self, axes: Sequence[Var], on_host: bool = False) -> str:
        """How many tiles cover these axes."""
        factors = [self._tiles(axis, on_host) for axis in axes if not self.is_whole(axis)]
        return (
            " * ".join(map(text.grouped, factors)) if len(factors) > 1 else next(iter(factors), "1")
        )

    def _tiles(self, axis: Var, on_host: bool) -> str:
        if axis not in self.tile:
            return text.size(axis.extent)
        return text.blocks(axis.extent, f"<{self.block(axis)}>" if on_host else self.block(axis))

    def locate(self, body: Body, axes: Sequence[Var], counter: str) -> None:
        """Define these axes for the tile with this number. The last axis changes fastest."""
        cut = [axis for axis in axes if not self.is_whole(axis)]
        counts = [self._tiles(axis, on_host=False) for axis in cut]
        numbers = dict(zip(cut, digits(body, counter, counts), strict=True))
        for axis in axes:
            start = numbers.get(axis, "")
            if start and self._needs_64_bits(axis):
                start = f"tl.cast({start}, tl.int64)"
            if start and axis in self.tile:
                start = f"{text.grouped(start)} * {self.block(axis)}"
                if len(self.tile) > 1:
                    start = body.let(f"first_{self.names[axis]}", start)
            self.define(body, axis, start)

    def define(self, body: Body, axis: Var, start: str = "") -> None:
        source = self.starts[axis] = start
        if axis in self.tile:
            source = self.along(axis, f"tl.arange(0, {self.block(axis)})")
            if not start and axis in self.inner and self._needs_64_bits(axis):
                source += ".to(tl.int64)"
            source = f"{start} + {source}" if start else source
        name = body.known[axis] = body.let(self.names[axis], source)
        if axis in self.tile and self.overhangs(axis):
            body.masks[axis] = body.let(f"in_{name}", f"{name} < {text.size(axis.extent)}")

    def along(self, axis: Var, vector: str) -> str:
        """A vector laid along one axis of the tile."""
        if len(self.tile) == 1:
            return vector
        return f"{vector}[{', '.join(':' if other == axis else 'None' for other in self.tile)}]"

    def shape(self, axes: Iterable[Var] | None = None) -> list[str]:
        """The tile's shape, or that of a value which varies along some of its axes."""
        own = set(self.tile if axes is None else axes)
        return [self.block(axis) if axis in own else "1" for axis in self.tile]

    def overhangs(self, axis: Var) -> bool:
        longest = self.largest(axis) if self.is_whole(axis) else max(self.choices(axis))
        return not axis.extent.constant or axis.extent.constant % longest != 0

    def _needs_64_bits(self, axis: Var) -> bool:
        if not self.wide or axis in self.outer:
            return self.wide
        reaches = (offset.stride(axis) * axis.extent for _, offset in accesses(self.nest))
        dense = (reach for reach in reaches if reach != axis.extent or axis != self.inner[-1])
        return not all(
            reach.constant is not None and nonnegative(-reach + 2**30) for reach in dense
        )


def digits(body: Body, counter: str, counts: Sequence[str]) -> list[str]:
    """A counter taken apart into one number for each count. The last changes fastest."""
    numbers = []
    for at in reversed(range(1, len(counts))):
        numbers.append(f"{counter} % {text.grouped(counts[at])}")
        counter = f"{counter} // {text.grouped(counts[at])}"
        counter = body.let("rest", counter) if at > 1 else counter
    return [counter, *reversed(numbers)][: len(counts)]


def _names(outer: Sequence[Var], inner: Sequence[Var], taken: Container[str]) -> dict[Var, str]:
    outer_names = ["row", "group", "batch"] if inner else ["col", "row", "group", "batch"]
    if len(outer) == 1 and not inner:
        outer_names = ["index"]
    names = {}
    for axes, words in ((outer, outer_names), (inner, ["col", "line", "sheet"])):
        for depth, axis in enumerate(reversed(axes)):
            name = words[depth] if depth < len(words) else f"{words[-1]}_{depth}"
            names[axis] = f"{name}_index" if name in taken else name
    return names
