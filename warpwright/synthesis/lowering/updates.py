"""Writes into a part of an input, as stores to just those elements.

Each kind of write has a read that picks the same elements. Its rule gives the addresses.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from warpwright.analysis.sizes import ONE, ZERO, Poly, Var, product
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import (
    Buffer,
    Expr,
    Load,
    Lookup,
    Unsupported,
    const,
    margin_for,
    position,
    variables_of,
)
from warpwright.synthesis.ir.program import Stage, Store, running, unflatten
from warpwright.synthesis.lowering.builder import RULES, Builder
from warpwright.synthesis.lowering.pointwise import Number, element
from warpwright.synthesis.lowering.tensor import Tensor


def is_window(tensor: Tensor, target: Buffer) -> bool:
    found = tensor.sample()[1]
    return isinstance(found, Load) and found.buffer == target and not found.margins


def write_in_place(b: Builder, target: Buffer, shape: Sequence[Poly], *args: Any) -> Tensor:
    """`shape` is that of the written part. The result is the first operand, which has changed."""
    x: Tensor = args[0]
    window, source = _window(replace(b, shape=tuple(shape)), *args)
    axes, picked = window.sample()
    if not (isinstance(picked, Load) and is_window(window, target)):
        raise Unsupported("the write is not into the input itself")
    if not variables_of(picked.offset) >= {axis for axis in axes if axis.extent != 1}:
        raise Unsupported("one element is written several times")
    count = product(shape)
    at = unflatten(running(Var("row", count)), shape)
    (offset,) = window(at).indices
    spare = [ZERO] * (source.rank if isinstance(source, Tensor) else 0)  # leading axes of extent 1
    store = Store(target, offset, element(source, [*spare, *at], x.dtype), _in_range(offset))
    b.steps.append(Stage(count, ONE, (store,), b.origins))
    return b.result(x)


def _window(b: Builder, x: Tensor, *args: Any) -> tuple[Tensor, Number]:
    """The elements that are overwritten, and their new values."""
    if b.operator in ("slice_scatter", "select_scatter"):
        return RULES[b.operator.removesuffix("_scatter")](b, x, *args[1:]), args[0]
    if b.operator == "index_put":
        return RULES["index"](b, x, args[0]), args[1]
    dim, index, source = args
    if not x.rank:
        raise Unsupported("a number has no parts")
    if b.operator == "index_copy":
        return RULES["index_select"](b, x, dim, index), source
    return RULES["gather"](b, x, dim, index, False), source


def _in_range(offset: Poly) -> tuple[Poly, ...]:
    """A read would take the nearest element for a bad index. A write must not."""
    test: Expr = const(True, "bool")
    for atom in sorted(atom for atom in offset.atoms() if isinstance(atom, Lookup)):
        index = ops.cast(atom.value, "int64")
        inside = ops.op("and", ops.op("ge", index, 0), ops.op("lt", index, position(atom.extent)))
        test = ops.op("and", test, inside)
    return () if test == const(True, "bool") else (margin_for(test),)
