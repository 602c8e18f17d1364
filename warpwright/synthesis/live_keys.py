"""Lets attention skip keys under a mask that is data, by first finding each row's live range.

That costs one reading of the mask, so it is done where several heads share it.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count

from warpwright.analysis.masks import MASKED
from warpwright.analysis.sizes import Var, poly, product
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.axes import Nest
from warpwright.synthesis.ir.expr import (
    Buffer,
    Column,
    Const,
    Dot,
    Expr,
    Load,
    Mix,
    Reduce,
    Unsupported,
    const,
    find,
    load,
    position,
    walk,
)
from warpwright.synthesis.ir.program import Program, Stage, Step, Store, flatten, running, unflatten
from warpwright.synthesis.ir.rewrite import Rewriter

FEWEST_KEYS = 1024
FEWEST_SHARING = 8


def with_live_keys(program: Program, sizes: Mapping[str, int]) -> Program:
    buffers = [*program.inputs, *(buffer for step in program.steps for buffer in step.writes)]
    taken = {*sizes, *(buffer.name for buffer in buffers)}
    names = (name for n in count(1) if (name := "live_keys" + f"{n}" * (n > 1)) not in taken)
    steps: list[Step] = []
    for step in program.steps:
        try:
            steps += _ranged(step, sizes, names) if isinstance(step, Stage) else [step]
        except Unsupported:
            steps.append(step)
    return replace(program, steps=tuple(steps))


def _ranged(stage: Stage, sizes: Mapping[str, int], names: Iterator[str]) -> list[Stage]:
    """The stage that finds the ranges, and attention that keeps to them; or the stage as it is."""
    score = next((x for mix in find(Mix, stage.values) for x in mix.args[2:]), const(0))
    if not _is_data(mask := _mask(score)):
        return [stage]
    (key,) = (axis for axis in mask.variables if isinstance(axis, Column))
    probes = tuple(replace(stage.stores[0], value=value) for value in (mask, score))
    nest = Nest((stage.row,), probes).refined()
    own, scored = ([a for a in nest.axes if a in value.variables] for value in nest.values)
    extents = [axis.extent for axis in own]
    rows, sharing = product(extents), product(axis.extent for axis in scored if axis not in own)
    if key.extent.at(sizes) < FEWEST_KEYS or sharing.at(sizes) < FEWEST_SHARING:
        return [stage]

    ends = Buffer(next(names), (poly(2), rows), "int32")
    row, place = running(Var("row", rows)), position(key.poly, "int32")
    mask = Rewriter(dict(zip(own, unflatten(row, extents), strict=True)))(nest.values[0])
    dead = _is_dead(mask)
    first = Reduce("int32", (ops.where(dead, position(key.extent, "int32"), place),), "min")
    last = Reduce("int32", (ops.where(dead, -1, place),), "max")
    stores = (Store(ends, row, first), Store(ends, rows + row, last))

    digits = unflatten(stage.row.poly, [axis.extent for axis in nest.axes])
    at = flatten([digits[nest.axes.index(axis)] for axis in own], extents)
    lowest, highest = load(ends, at), load(ends, rows + at)
    inside = ops.op("and", ops.op("ge", place, lowest), ops.op("le", place, highest))
    ranged = Rewriter(parts={score: ops.where(inside, score, -math.inf)})
    return [Stage(rows, key.extent, stores, ("live_keys",)), stage.rewritten(ranged)]


def _mask(score: Expr) -> Expr:
    """What is added to the product, or put in its place, leaving out what cannot mask it."""
    if isinstance(score, Dot):
        return const(0)
    if not find(Dot, [score]):
        return score if _is_data(score) or any(map(_may_be_huge, walk([score]))) else const(0)
    if (choice := ops.operands(score, "where")) and not find(Dot, choice[:1]):
        return ops.where(choice[0], _mask(choice[1]), _mask(choice[2]))
    for name in ("add", "sub"):
        if terms := ops.operands(score, name):
            return ops.op(name, *map(_mask, terms))
    if ops.rounding_of(score):
        return _mask(score.args[0])
    scales = ops.operands(score, "mul") or ops.operands(score, "div")
    if any(_mask(x) != const(0) for x in score.args if find(Dot, [x]) or not scales):
        raise Unsupported("a hidden mask may leave only those keys that the others mask")
    return const(0)


def _may_be_huge(node: Expr) -> bool:
    return (
        abs(node.value) >= -MASKED if isinstance(node, Const) else bool(ops.operands(node, "log"))
    )


def _is_dead(mask: Expr) -> Expr:
    """A finite number masks a key only beside keys that are far above it."""
    nodes = [node for node in walk([mask]) if node.dtype == "float32"]
    if all(ops.operands(x, "where") or x in (const(0), const(-math.inf)) for x in nodes):
        return ops.op("eq", mask, -math.inf)
    return ops.op("le", ops.sub(mask, Reduce("float32", (mask,), "max")), MASKED)


def _is_data(mask: Expr) -> bool:
    return any(isinstance(v, Column) for x in find(Load, [mask]) for v in x.variables)
