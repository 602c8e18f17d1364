"""Scalar expressions over loop indices. Equal structure means equal value, which gives CSE."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TypeVar

from warpwright.analysis.dtypes import HALF, is_fp8, itemsize
from warpwright.analysis.sizes import ZERO, Atom, Poly, Var, nonnegative, product

ALIGNMENT = 16
"""A vector load, and a tensor descriptor's base and strides, need multiples of this many bytes."""


class Unsupported(Exception):
    """The generator has no rule for this; the caller takes another way."""


class Column(Var):
    """An index along which a stage reduces or scans."""


class Depth(Var):
    """The index that a matrix product sums over."""


class Lane(Var):
    """The index that an `Aside` sums over. A state of a `Walk` may vary along it too."""


@dataclass(frozen=True)
class Buffer:
    """A contiguous tensor in device memory."""

    name: str
    shape: tuple[Poly, ...]
    dtype: str

    @cached_property
    def numel(self) -> Poly:
        return product(self.shape)

    @property
    def nbytes(self) -> Poly:
        return self.numel * itemsize(self.dtype)


def working_type(dtype: str) -> str:
    """Narrow floats are widened when loaded, and rounded only when cast or stored."""
    return "float32" if dtype in HALF or is_fp8(dtype) else dtype


@dataclass(frozen=True, eq=False, repr=False)
class Expr:
    dtype: str
    args: tuple[Expr, ...]

    @cached_property
    def key(self) -> str:
        parts = [type(self).__name__, *(repr(getattr(self, f.name)) for f in fields(self))]
        return hashlib.blake2b(" ".join(parts).encode(), digest_size=10).hexdigest()

    def __repr__(self) -> str:
        return self.key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def indices(self) -> tuple[Poly, ...]:
        """The polynomials that this node holds itself."""
        return ()

    def with_indices(self, indices: list[Poly]) -> Expr:
        return self

    @cached_property
    def children(self) -> tuple[Expr, ...]:
        """The operands, and the values that its indices are looked up from."""
        atoms = (atom for index in self.indices for atom in index.atoms())
        return (*self.args, *dict.fromkeys(a.value for a in atoms if isinstance(a, Lookup)))

    @cached_property
    def height(self) -> int:
        """The length of its longest chain of operations."""
        return 1 + max((child.height for child in self.children), default=0)

    @cached_property
    def variables(self) -> frozenset[Var]:
        """The indices that the value varies with."""
        own = frozenset(var for index in self.indices for var in variables_of(index))
        return own.union(*(arg.variables for arg in self.args))


@dataclass(frozen=True, eq=False, repr=False)
class Const(Expr):
    value: bool | int | float


@dataclass(frozen=True, eq=False, repr=False)
class Index(Expr):
    """A position or a size, as a number."""

    index: Poly

    @property
    def indices(self) -> tuple[Poly, ...]:
        return (self.index,)

    def with_indices(self, indices: list[Poly]) -> Expr:
        return position(indices[0], self.dtype)


@dataclass(frozen=True, eq=False, repr=False)
class Holds(Expr):
    """Whether `margin >= 0`."""

    margin: Poly

    @property
    def indices(self) -> tuple[Poly, ...]:
        return (self.margin,)

    def with_indices(self, indices: list[Poly]) -> Expr:
        return holds(indices[0])


@dataclass(frozen=True, eq=False, repr=False)
class Load(Expr):
    buffer: Buffer
    offset: Poly
    margins: tuple[Poly, ...] = ()
    """Memory is touched only where all of these are at least 0; elsewhere the value is 0."""

    @property
    def indices(self) -> tuple[Poly, ...]:
        return (self.offset, *self.margins)

    def with_indices(self, indices: list[Poly]) -> Expr:
        return load(self.buffer, indices[0], indices[1:])


@dataclass(frozen=True, eq=False, repr=False)
class Op(Expr):
    name: str


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Expr):
    """Its operand folded over every `Column`: "sum", "prod", "max" or "min".

    "argmax" and "argmin" have the column's position as a second operand.
    """

    kind: str

    @cached_property
    def variables(self) -> frozenset[Var]:
        return frozenset(v for v in self.args[0].variables if not isinstance(v, Column))


@dataclass(frozen=True, eq=False, repr=False)
class ColumnSum(Expr):
    """Its operand summed over every row, for each `Column`."""

    @cached_property
    def variables(self) -> frozenset[Var]:
        return frozenset(v for v in self.args[0].variables if isinstance(v, Column))


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Expr):
    """A running "sum", "prod", "max", "min" or "logsumexp" along `column`.

    Or the "linear" recurrence h = a * h + b.
    """

    kind: str
    column: Poly

    @property
    def indices(self) -> tuple[Poly, ...]:
        return (self.column,)

    def with_indices(self, indices: list[Poly]) -> Expr:
        return replace(self, column=indices[0])


@dataclass(frozen=True, eq=False, repr=False)
class Carried(Expr):
    """An element of a loop's state, as a step finds it."""

    name: str
    step: Poly
    place: Poly

    @property
    def indices(self) -> tuple[Poly, ...]:
        return self.step, self.place

    def with_indices(self, indices: list[Poly]) -> Expr:
        return replace(self, step=indices[0], place=indices[1])


@dataclass(frozen=True, eq=False, repr=False)
class Walk(Scan):
    """Its first operand at each of the "steps", or after the "final" one.

    The other operands come in threes: a `Carried` state, its start and its update.
    """

    @property
    def states(self) -> dict[Carried, tuple[Expr, Expr]]:
        triples = zip(self.args[1::3], self.args[2::3], self.args[3::3], strict=True)
        return {s: (start, update) for s, start, update in triples if isinstance(s, Carried)}

    @cached_property
    def variables(self) -> frozenset[Var]:
        own, step = self.args[0].variables, variables_of(self.column)
        return own - step if self.kind == "final" else own | step


@dataclass(frozen=True, eq=False, repr=False)
class Dot(Expr):
    """Products of pairs of operands, each rounded to `operands`, summed over every `Depth`."""

    operands: str
    source: str
    """The graph node that it came from."""
    tf32: bool = False
    compensated: bool = False
    """An fp32 product as a TF32 one and two corrections. The first operand is in every pair, and
    meets the second's leading bits, the second in bfloat16, and what those bits leave of it."""

    @property
    def pairs(self) -> list[tuple[Expr, Expr]]:
        return list(zip(self.args[::2], self.args[1::2], strict=True))

    @cached_property
    def variables(self) -> frozenset[Var]:
        return frozenset(v for arg in self.args for v in arg.variables if not isinstance(v, Depth))


@dataclass(frozen=True, eq=False, repr=False)
class Mix(Expr):
    """Attention: `gate * value * exp(score - max(score))` summed over every `Column`.

    Its operands are the gate, the value and the score. Without a score, that factor is left out.
    """

    operands: str
    source: str

    @cached_property
    def variables(self) -> frozenset[Var]:
        return frozenset(v for arg in self.args for v in arg.variables if not isinstance(v, Column))


@dataclass(frozen=True, eq=False, repr=False)
class Aside(Expr):
    """A short sum over every `Lane`, which a kernel takes beside a product or within a step."""

    @cached_property
    def variables(self) -> frozenset[Var]:
        return frozenset(v for v in self.args[0].variables if not isinstance(v, Lane))


class Lookup(Atom):
    """An index read from data, clamped so that a bad one cannot leave its tensor."""

    def __init__(self, value: Expr, extent: Poly) -> None:
        self.value, self.extent = value, extent
        self.key = f"[{value.key}<{extent}]"

    def bounds(self) -> tuple[Poly, Poly]:
        return ZERO, self.extent - 1


def variables_of(index: Poly) -> frozenset[Var]:
    found = {atom for atom in index.atoms() if isinstance(atom, Var)}
    return frozenset(
        found.union(*(a.value.variables for a in index.atoms() if isinstance(a, Lookup)))
    )


def const(value: bool | int | float, dtype: str = "float32") -> Const:
    kind = bool if dtype == "bool" else float if "float" in dtype else int
    if kind is int:
        bits = 8 * itemsize(dtype)
        low = 0 if dtype.startswith("u") else -(2 ** (bits - 1))
        value = (int(value) - low) % 2**bits + low
    return Const(working_type(dtype), (), kind(value))


def position(index: Poly, dtype: str = "int64") -> Expr:
    return Index(dtype, (), index) if index.constant is None else const(index.constant, dtype)


def holds(margin: Poly) -> Expr:
    if nonnegative(margin) or nonnegative(-margin - 1):
        return const(nonnegative(margin), "bool")
    return Holds("bool", (), margin)


def load(buffer: Buffer, offset: Poly, margins: Iterable[Poly] = ()) -> Expr:
    open_margins = tuple(dict.fromkeys(m for m in margins if not nonnegative(m)))
    if any(nonnegative(-margin - 1) for margin in open_margins):
        return const(0, buffer.dtype)
    return Load(working_type(buffer.dtype), (), buffer, offset, open_margins)


def lookup(value: Expr, extent: Poly) -> Poly:
    known = as_index(value)
    if known is not None and nonnegative(known) and nonnegative(extent - 1 - known):
        return known
    return Lookup(value, extent).poly


def margin_for(test: Expr) -> Poly:
    """A margin that is at least 0 exactly where a test of the data holds."""
    return Lookup(Op("int32", (test,), "cast"), ZERO + 2).poly - 1


def required_by(margin: Poly) -> Expr | None:
    """The test that a margin stands for, if it is one that `margin_for` made."""
    picks = (atom.value for atom in margin.atoms() if isinstance(atom, Lookup))
    tests = (pick.args[0] for pick in picks if pick.args and pick.args[0].dtype == "bool")
    return next((test for test in tests if margin == margin_for(test)), None)


def as_index(value: Expr) -> Poly | None:
    """The value as a polynomial, if it is an integer that positions and sizes decide."""
    if isinstance(value, Const) and value.dtype in ("int32", "int64"):
        return ZERO + int(value.value)
    return value.index if isinstance(value, Index) else None


Node = TypeVar("Node", bound=Expr)


def bound_axes(roots: Iterable[Expr]) -> list[Var]:
    """The indices that the products and attentions among these values sum over."""
    inside = (arg for node in walk(roots) if isinstance(node, Dot | Mix) for arg in node.args)
    return sorted({v for arg in inside for v in arg.variables if isinstance(v, Column | Depth)})


def open_states(roots: Iterable[Expr]) -> list[Carried]:
    """The states that these values read outside any `Walk`."""
    nodes = walk(roots, stop=lambda node: isinstance(node, Walk))
    return [node for node in nodes if isinstance(node, Carried)]


def walk(roots: Iterable[Expr], stop: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Each distinct node once, operands first. Nodes that `stop` accepts are not entered."""
    seen: set[Expr] = set()

    def visit(node: Expr) -> Iterator[Expr]:
        if node not in seen:
            seen.add(node)
            for child in () if stop and stop(node) else node.children:
                yield from visit(child)
            yield node

    for root in roots:
        yield from visit(root)


def find(kind: type[Node], roots: Iterable[Expr]) -> list[Node]:
    return [node for node in walk(roots) if isinstance(node, kind)]
