"""Plain and causal attention as a call of PyTorch's own, which our kernel then has to beat."""

import math
from collections.abc import Mapping
from dataclasses import replace

from warpwright.analysis.dtypes import HALF
from warpwright.analysis.sizes import ONE, ZERO, Poly, Var, product, total
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.axes import Nest
from warpwright.synthesis.ir.expr import (
    Column,
    Depth,
    Dot,
    Expr,
    Holds,
    Load,
    Mix,
    Unsupported,
    const,
    find,
)
from warpwright.synthesis.ir.masks import factored, given, margins_of, to_live, with_true_masks
from warpwright.synthesis.ir.program import Call, Program, Stage, Step, Value, View, strides_of
from warpwright.synthesis.ir.rewrite import Rewriter
from warpwright.synthesis.shapes import softmax_statistics

Dimension = list[Var]
"""The axes that make up one dimension of a tensor, outermost first."""


def with_library_attention(program: Program, sizes: Mapping[str, int]) -> Program:
    """Raises `Unsupported` unless there is attention, and all of it can be such a call."""

    def replaced(step: Step) -> Step:
        return _call(step, sizes) if isinstance(step, Stage) and find(Mix, step.values) else step

    if (steps := tuple(map(replaced, program.steps))) == program.steps:
        raise Unsupported("there is no attention")
    return replace(program, steps=steps)


def _call(stage: Stage, sizes: Mapping[str, int]) -> Call:
    nest = Nest.of(stage.rewritten(Rewriter(swap=_unrounded))).refined()
    (mix,), (store, *others) = find(Mix, nest.values), nest.stores
    if others or not _is_plain_softmax(mix, store.value):
        raise Unsupported("the attention has an epilogue")
    keys, depth = nest.of_kind(Column), nest.of_kind(Depth)
    core, scale = factored(with_true_masks(mix.args[2], keys[0]))
    facts = [fact for fact in to_live(core, -math.inf) if isinstance(fact[0], Holds)]
    margins = margins_of(facts)
    dot = given(facts)(core)
    if not isinstance(dot, Dot) or len(keys) != 1 or store.buffer.dtype not in HALF:
        raise Unsupported("the scores are not a plain product in half precision")
    q, k = sorted(dot.args, key=lambda operand: keys[0] in operand.variables)
    shared = [axis for axis in nest.of_kind(Var) if axis in k.variables]
    own = [axis for axis in nest.of_kind(Var) if axis in q.variables - k.variables]
    width = [axis for axis in nest.of_kind(Var) if axis not in q.variables]
    query = [axis for axis in own if margins == [axis.poly - keys[0].poly]] if margins else own[-1:]
    if margins and not query:
        raise Unsupported("the mask is not the causal one")
    batch, heads = shared[:-1], shared[-1:]
    all_heads = [*heads, *(axis for axis in own if axis not in query)]
    operands = (
        _view(operand, dimensions, store.buffer.dtype)
        for operand, dimensions in (
            (q, [batch, all_heads, query, depth]),
            (k, [batch, heads, keys, depth]),
            (mix.args[1], [batch, heads, keys, width]),
        )
    )
    written = Load("", (), store.buffer, store.offset)
    result = _view(written, [batch, all_heads, query, width], store.buffer.dtype)
    order = sorted(range(4), key=lambda dimension: -result.strides[dimension].at(sizes))
    shape, strides = (tuple(values[n] for n in order) for values in (result.shape, result.strides))
    if not View(store.buffer, shape, strides).is_whole:
        raise Unsupported("the result is no permutation of the library's")
    arguments: tuple[Value, ...] = (*operands, repr(bool(margins)), repr(scale))
    return Call("attention", arguments, {}, {None: store.buffer}, tuple(order))


def _unrounded(node: Expr) -> Expr | None:
    return node.args[0] if ops.rounding_of(node) else None


def _is_plain_softmax(mix: Mix, value: Expr) -> bool:
    if len(mix.args) < 3 or mix.args[0] != const(1):
        return False
    peak, weights = softmax_statistics(mix)
    share = ops.div(mix, weights)
    return value in (share, ops.where(ops.op("eq", peak, -math.inf), 0, share))


def _view(access: Expr, dimensions: list[Dimension], dtype: str) -> View:
    if not isinstance(access, Load) or access.margins or access.buffer.dtype != dtype:
        raise Unsupported("an operand is computed")
    offset = access.offset
    shape = tuple(product(axis.extent for axis in axes) for axes in dimensions)
    strides = tuple(offset.stride(axes[-1]) if axes else ONE for axes in dimensions)
    start = offset.strides.get((), ZERO)
    if offset != start + total(map(_moved, dimensions, strides)) or strides[-1] != 1:
        raise Unsupported("an operand is no strided view")
    return View(access.buffer, shape, strides, start)


def _moved(axes: Dimension, stride: Poly) -> Poly:
    steps = strides_of([axis.extent for axis in axes])
    return total(axis.poly * step * stride for axis, step in zip(axes, steps, strict=True))
