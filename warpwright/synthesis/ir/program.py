"""A program: stages that fill buffers, library calls, and what `forward` returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from warpwright.analysis.sizes import ONE, ZERO, Poly, Var, product, total
from warpwright.synthesis.ir.expr import Buffer, Column, Dot, Expr, Load, Lookup, Mix, find, walk
from warpwright.synthesis.ir.rewrite import Rewriter


def strides_of(shape: Sequence[Poly]) -> list[Poly]:
    return [product(shape[axis + 1 :]) for axis in range(len(shape))]


def flatten(index: Sequence[Poly], shape: Sequence[Poly]) -> Poly:
    return total(at * stride for at, stride in zip(index, strides_of(shape), strict=True))


def unflatten(flat: Poly, shape: Sequence[Poly]) -> list[Poly]:
    """The outermost digit is not wrapped: `flat` is taken to lie inside the shape."""
    index = [flat // stride for stride in strides_of(shape)]
    return [
        ZERO if extent == 1 else at - index[axis - 1] * extent if axis else at
        for axis, (at, extent) in enumerate(zip(index, shape, strict=True))
    ]


def running(var: Var) -> Poly:
    return ZERO if var.extent == 1 else var.poly


@dataclass(frozen=True)
class Store:
    buffer: Buffer
    offset: Poly
    value: Expr
    margins: tuple[Poly, ...] = ()
    """It happens only where all of these are at least 0."""

    @property
    def lookups(self) -> list[Expr]:
        """The values that its address is looked up from."""
        return [atom.value for atom in self.offset.atoms() if isinstance(atom, Lookup)]

    def rewritten(self, rewriter: Rewriter) -> Store:
        margins = tuple(map(rewriter.index, self.margins))
        return Store(self.buffer, rewriter.index(self.offset), rewriter(self.value), margins)


@dataclass(frozen=True)
class Stage:
    """Stores computed for every row and column. An element-wise stage has one column."""

    rows: Poly
    columns: Poly
    stores: tuple[Store, ...]
    origins: tuple[str, ...] = ()
    """The operators that it stands for, to name its kernel by."""

    @property
    def row(self) -> Var:
        return Var("row", self.rows)

    @property
    def column(self) -> Column:
        return Column("col", self.columns)

    @property
    def is_pointwise(self) -> bool:
        return self.columns == ONE

    @cached_property
    def multiplies(self) -> bool:
        """Whether it holds a matrix product."""
        return any(isinstance(node, Dot | Mix) for node in walk(self.values))

    @property
    def values(self) -> list[Expr]:
        return [store.value for store in self.stores]

    @property
    def lookups(self) -> list[Expr]:
        return [value for store in self.stores for value in store.lookups]

    @cached_property
    def loads(self) -> list[Load]:
        return find(Load, [*self.values, *self.lookups])

    @property
    def reads(self) -> set[Buffer]:
        return {load.buffer for load in self.loads}

    @property
    def writes(self) -> set[Buffer]:
        return {store.buffer for store in self.stores}

    def rewritten(self, rewriter: Rewriter) -> Stage:
        return replace(self, stores=tuple(store.rewritten(rewriter) for store in self.stores))


@dataclass(frozen=True)
class View:
    """A strided window on a buffer."""

    buffer: Buffer
    shape: tuple[Poly, ...]
    strides: tuple[Poly, ...]
    offset: Poly = ZERO

    @property
    def is_whole(self) -> bool:
        """Whether it is the buffer, at most reshaped."""
        steps = zip(self.shape, self.strides, strides_of(self.shape), strict=True)
        in_order = all(extent == 1 or stride == dense for extent, stride, dense in steps)
        return in_order and self.offset == 0 and product(self.shape) == self.buffer.numel


Value = View | Poly | str | tuple["Value", ...]
"""An argument on the host. Text is Python source."""


@dataclass(frozen=True)
class Call:
    """An ATen operator left to the library."""

    op: str
    args: tuple[Value, ...]
    keywords: Mapping[str, Value]
    results: Mapping[int | None, Buffer]
    """By position among several results, or under `None` for the only one."""
    order: tuple[int, ...] = ()
    """The permutation that turns the result into its buffer, if it has another layout."""

    @property
    def reads(self) -> set[Buffer]:
        given = (*self.args, *self.keywords.values())
        values = (v for arg in given for v in (arg if isinstance(arg, tuple) else [arg]))
        return {value.buffer for value in values if isinstance(value, View)}

    @property
    def writes(self) -> set[Buffer]:
        return set(self.results.values())


Step = Stage | Call


@dataclass(frozen=True)
class Program:
    inputs: tuple[Buffer, ...]
    steps: tuple[Step, ...]
    outputs: tuple[View, ...]
    mutations: Mapping[Buffer, Buffer]
    """For each input that changes in place, the buffer that holds its new value."""

    @property
    def kept(self) -> set[Buffer]:
        return {view.buffer for view in self.outputs} | set(self.mutations.values())

    def pruned(self) -> Program:
        """Without the stores and steps that nothing needs."""
        needed = self.kept
        steps: list[Step] = []
        for step in reversed(self.steps):
            if isinstance(step, Stage):
                step = replace(step, stores=tuple(s for s in step.stores if s.buffer in needed))
            if step.writes & needed:
                steps.append(step)
                needed |= step.reads
        return replace(self, steps=tuple(reversed(steps)))


def definitions(program: Program) -> dict[Buffer, Stage]:
    """The buffers that a stage fills on its own, one element for each of its rows."""
    return {
        step.stores[0].buffer: step
        for step in program.steps
        if isinstance(step, Stage) and [s.offset for s in step.stores] == [running(step.row)]
    }
