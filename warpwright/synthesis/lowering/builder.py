"""What a lowering rule works with: the node's types, and the stages built so far."""

import keyword
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar

from warpwright.analysis.dtypes import is_float
from warpwright.analysis.sizes import ONE, Floor, Poly, Var, poly, product
from warpwright.contract.contract import Tf32
from warpwright.synthesis.ir.expr import (
    Aside,
    Buffer,
    Column,
    Expr,
    Lane,
    Load,
    Reduce,
    Scan,
    Unsupported,
    const,
    find,
    load,
    open_states,
    position,
    variables_of,
)
from warpwright.synthesis.ir.ops import COMBINE, add, fold, summands
from warpwright.synthesis.ir.program import (
    Call,
    Stage,
    Step,
    Store,
    Value,
    View,
    flatten,
    running,
    strides_of,
    unflatten,
)
from warpwright.synthesis.ir.rewrite import Rewriter
from warpwright.synthesis.ir.sums import closed_sum
from warpwright.synthesis.lowering.tensor import Tensor
from warpwright.synthesis.rewrites.loops import WIDEST_LANE

SHORT = 8
"""A reduction over at most this many elements is written out as plain arithmetic."""
LONG = 64
"""A product with fewer rows or columns than this is little to store."""

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}
AnyRule = TypeVar("AnyRule", bound=Rule)


def lowers(*operators: str) -> Callable[[AnyRule], AnyRule]:
    """Register a rule. It takes the builder, then the operator's arguments in schema order."""

    def register(rule: AnyRule) -> AnyRule:
        RULES.update(dict.fromkeys(operators, rule))
        return rule

    return register


@dataclass(frozen=True)
class Strategy:
    """Which matrix products and convolutions become our own kernels."""

    own_products: bool = False
    generated: frozenset[str] = frozenset()
    """Products that are generated even where the others are the library's."""
    attention: frozenset[str] = frozenset()
    """Products that are generated in any case, with their first operand left unstored."""
    channels_last: bool = False
    """Whether the library's convolutions get their operands with channels innermost."""
    multiprocessors: int = 1
    tf32: Tf32 = "none"
    has_tf32: bool = False
    """Whether the card has TF32 products, and with them bfloat16 ones."""


@dataclass
class Builder:
    taken: set[str]
    """Names that a new buffer may not have."""
    sizes: Mapping[str, int]
    """The symbols' values in the first cell, for choices that do not affect results."""
    strategy: Strategy
    steps: list[Step] = field(default_factory=list)
    node: str = ""
    operator: str = ""
    """The operator being lowered; `shape` and `dtype` are those of its first result."""
    shape: tuple[Poly, ...] = ()
    dtype: str = ""
    origins: tuple[str, ...] = ()

    def result(self, rule: Callable[[list[Poly]], Expr]) -> Tensor:
        return Tensor(self.shape, self.dtype, rule)

    def buffer(self, name: str, shape: Sequence[Poly], dtype: str) -> Buffer:
        names = (name if number == 1 else f"{name}{number}" for number in count(1))
        free = next(n for n in names if n not in self.taken and not keyword.iskeyword(n))
        self.taken.add(free)
        return Buffer(free, tuple(shape), dtype)

    def store(self, tensor: Tensor, name: str) -> Buffer:
        """Add a stage that writes the tensor to a new buffer."""
        buffer = self.buffer(name, tensor.shape, tensor.dtype)
        row = running(Var("row", buffer.numel))
        stores = (Store(buffer, row, tensor(unflatten(row, tensor.shape))),)
        self.steps.append(Stage(buffer.numel, ONE, stores, tensor.origins))
        return buffer

    def realise(self, tensor: Tensor, name: str = "temp") -> View:
        """The tensor in memory, from where later readers take it."""
        if view := tensor.as_view():
            return view
        buffer = self.store(tensor, name)
        tensor.become(Tensor.of(buffer))
        return View(buffer, buffer.shape, tuple(strides_of(buffer.shape)))

    def argument(self, value: Any) -> Value:
        """A rule's argument as the host passes it to the library."""
        if isinstance(value, Tensor):
            return self.realise(value)
        if isinstance(value, list):
            return tuple(map(self.argument, value))
        if isinstance(value, Expr):
            raise Unsupported("a library call takes a float that depends on a size")
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        return value if isinstance(value, Poly) else repr(value)

    def call(self, op: str, *args: Any, order: Sequence[int] = ()) -> Tensor:
        """Leave an operator to the library. Its one result is stored with its axes in `order`."""
        shape = [self.shape[axis] for axis in order] or self.shape
        buffer = self.buffer(op.partition(".")[0] + "_out", shape, self.dtype)
        arguments = tuple(map(self.argument, args))
        self.steps.append(Call(op, arguments, {}, {None: buffer}, tuple(order)))
        return Tensor.of(buffer).unpermuted(order) if order else Tensor.of(buffer)

    def laid_out(self, tensor: Tensor, order: Sequence[int], name: str) -> Tensor:
        """The tensor in memory, with its axes in this order."""
        permuted = tensor.permuted(order)
        if not ((view := permuted.as_view()) and view.is_whole):
            permuted = Tensor.of(self.store(permuted, name))
        return permuted.unpermuted(order)

    def reduce(self, kind: str, tensor: Tensor, axes: Sequence[int], name: str = "") -> Tensor:
        """Fold some axes, which stay with extent 1. The result has the tensor's working type."""
        folded = [tensor.shape[axis] for axis in axes]
        kept = [ONE if axis in axes else extent for axis, extent in enumerate(tensor.shape)]
        dtype = "int64" if kind.startswith("arg") else tensor.sample()[1].dtype

        def element(at: Sequence[Poly], column: Poly) -> Expr:
            inner = dict(zip(axes, unflatten(column, folded), strict=True))
            return tensor([inner.get(axis, index) for axis, index in enumerate(at)])

        length = product(folded).constant
        if length == 1 and kind not in COMBINE:
            return Tensor(kept, dtype, lambda at: const(0, dtype))
        if length != 1 and open_states([tensor.sample()[1]]):
            if kind != "sum" or not length or length > WIDEST_LANE:
                raise Unsupported("a step of a loop can take only short sums of its state")
            return Tensor(kept, dtype, lambda at: _over_lanes(element, at, poly(length)))
        if length and length <= SHORT and kind in COMBINE:
            places = [poly(column) for column in range(length)]
            return Tensor(kept, dtype, lambda at: fold(kind, [element(at, c) for c in places]))

        if kind == "sum" and is_float(dtype) and (closed := _closed_sum(tensor, axes)):
            return Tensor(kept, dtype, closed)
        if self.operator in ("amax", "amin") and (parts := _with_and_without(tensor, axes)):
            extreme, shift = self.reduce(kind, parts[0], axes, name), parts[1]
            return Tensor(kept, dtype, lambda at: add(extreme(at), shift(at)))

        if first := self._folded_first(kind, tensor, axes):
            others = [axis for axis in axes if axis not in first]
            return self.reduce(kind, self.reduce(kind, tensor, first), others, name)

        self._finish_rows(tensor)
        self._finish_convolution(tensor)
        buffer = self.buffer(name or f"row_{kind}", kept, dtype)
        row, column = running(Var("row", buffer.numel)), Column("col", product(folded))
        place = () if kind in COMBINE else (position(column.poly),)
        value = Reduce(dtype, (element(unflatten(row, kept), column.poly), *place), kind)
        self.steps.append(
            Stage(buffer.numel, column.extent, (Store(buffer, row, value),), self.origins)
        )
        return Tensor.of(buffer)

    def scan(self, kind: str, operands: Sequence[Tensor], axis: int) -> Tensor:
        shape = operands[-1].shape
        length, kept = shape[axis], [*shape[:axis], ONE, *shape[axis + 1 :]]
        if length == 1:
            return operands[-1]
        row, column = running(Var("row", product(kept))), Column("col", length).poly
        at = unflatten(row, kept)
        at[axis] = column
        args = tuple(operand(at) for operand in operands)
        buffer = self.buffer(f"running_{kind}", shape, args[-1].dtype)
        store = Store(buffer, flatten(at, shape), Scan(buffer.dtype, args, kind, column))
        self.steps.append(Stage(product(kept), length, (store,), self.origins))
        return Tensor(shape, buffer.dtype, lambda at: load(buffer, flatten(at, shape)))

    def products(self) -> dict[Buffer, Stage]:
        """The results of the products and convolutions that have been generated so far."""
        stages = (step for step in self.steps if isinstance(step, Stage) and step.multiplies)
        return {buffer: stage for stage in stages for buffer in stage.writes}

    def _folded_first(self, kind: str, tensor: Tensor, axes: Sequence[int]) -> list[int]:
        """Those of the axes whose reduction an earlier stage could take over, if done apart."""
        if kind == "sum" and (along := self._along_rows(tensor, axes)):
            return along
        streams = kind in COMBINE and len(axes) > 1 and self._streams_a_product(tensor, max(axes))
        return [max(axes)] if streams else []

    def _along_rows(self, tensor: Tensor, axes: Sequence[int]) -> list[int]:
        """Those of the axes that the statistics which the tensor reads were taken along."""
        indices, element = tensor.sample()
        stages = {b: s for s in self.steps if isinstance(s, Stage) for b in s.writes}
        for x in find(Load, [element]):
            along = [axis for axis in axes if indices[axis] not in x.variables]
            stage, length = stages.get(x.buffer), product(tensor.shape[axis] for axis in along)
            if stage and (stage.rows * length, stage.columns) == (tensor.numel, length):
                return along if ONE != length != product(tensor.shape[a] for a in axes) else []
        return []

    def _streams_a_product(self, tensor: Tensor, axis: int) -> bool:
        """Whether it reads each element of a matrix product, with the columns along this axis.

        Only a reduction of those columns alone can take the product tile by tile.
        """
        indices, element = tensor.sample()
        products = {b for b, stage in self.products().items() if stage.origins != ("convolution",)}
        columns = tensor.shape[axis].at(self.sizes)
        return min(columns, tensor.numel.at(self.sizes) // columns) >= LONG and any(
            (x.buffer.numel, x.buffer.shape[-1]) == (tensor.numel, tensor.shape[axis])
            and x.offset.stride(indices[axis]) == 1
            for x in find(Load, [element])
            if x.buffer in products
        )

    def _finish_rows(self, tensor: Tensor) -> None:
        """A value with one element for each row of a reduction is best computed beside it."""
        element = tensor.sample()[1]
        finished = {
            store.buffer
            for step in self.steps
            if isinstance(step, Stage) and not step.is_pointwise and step.rows == tensor.numel
            for store in step.stores
        }
        if not isinstance(element, Load) and any(
            x.buffer in finished for x in find(Load, [element])
        ):
            exact = Tensor(tensor.shape, element.dtype, tensor)
            tensor.become(Tensor.of(self.store(exact, "per_row")))

    def _finish_convolution(self, tensor: Tensor) -> None:
        """Pooling a convolution, or putting its phases in order, is best done in its epilogue."""
        convolved = {b for b, stage in self.products().items() if stage.origins == ("convolution",)}
        loads = [x for x in find(Load, [tensor.sample()[1]]) if x.buffer in convolved]
        if len(loads) > 1 or any(isinstance(a, Floor) for x in loads for a in x.offset.atoms()):
            self.realise(tensor, "convolved")


def _over_lanes(
    element: Callable[[Sequence[Poly], Poly], Expr], at: Sequence[Poly], length: Poly
) -> Expr:
    lane = Lane("lane", length)
    term = element(at, lane.poly)
    within_another = any(isinstance(v, Lane) for index in at for v in variables_of(index))
    if within_another or lane not in term.variables:
        raise Unsupported("a step mixes the elements of its state")
    return Aside(term.dtype, (term,))


def _closed_sum(tensor: Tensor, axes: Sequence[int]) -> Callable[[list[Poly]], Expr] | None:
    indices, element = tensor.sample()
    for axis in axes:
        if (total := closed_sum(element, indices[axis])) is None:
            return None
        element = total
    return lambda at: Rewriter(dict(zip(indices, at, strict=True)))(element)


def _with_and_without(tensor: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor] | None:
    """A sum as the terms that vary along some axes and those that an extreme over them can skip."""
    indices, element = tensor.sample()
    varies = [bool(term.variables & {indices[axis] for axis in axes}) for term in summands(element)]
    loaded = (
        term.variables for term, own in zip(summands(element), varies, strict=True) if not own
    )
    if len(varies) < 3 or not any(varies) or not any(loaded) or element.dtype != "float32":
        return None

    def part(wanted: bool) -> Tensor:
        terms = (t for t, own in zip(summands(element), varies, strict=True) if own == wanted)
        total = add(*terms)
        return Tensor(
            tensor.shape,
            tensor.dtype,
            lambda at: Rewriter(dict(zip(indices, at, strict=True)))(total),
        )

    return part(True), part(False)
