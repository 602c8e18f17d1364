"""Moves a matrix product into the one stage that reads it, so that it is never stored."""

from dataclasses import replace

from warpwright.analysis.sizes import Poly, Var, nonnegative, product
from warpwright.synthesis.fusion import fuse
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import (
    Dot,
    Expr,
    Load,
    Lookup,
    Mix,
    Reduce,
    Unsupported,
    find,
    position,
)
from warpwright.synthesis.ir.program import Program, Stage, definitions
from warpwright.synthesis.ir.rewrite import Rewriter
from warpwright.synthesis.lowering.products import PARTIAL
from warpwright.synthesis.shapes import attention_axes, product_axes

MOST_ACCUMULATORS = 4


def fused(program: Program) -> Program:
    """An intermediate that was stored on purpose joins its product before a later reader can."""
    return _with_epilogues(fuse(_with_epilogues(program, early=True)))


def _with_epilogues(program: Program, early: bool = False) -> Program:
    for buffer, source in definitions(program).items():
        readers = [step for step in program.steps if buffer in step.reads]
        if not source.multiplies or buffer in program.kept or len(readers) != 1:
            continue
        reader = readers[0]
        if not isinstance(reader, Stage):
            continue
        if early and (not reader.is_pointwise or reader.writes & program.kept):
            continue
        if joined := _absorbed(source, reader):
            steps = tuple(joined if step is reader else step for step in program.steps)
            return _with_epilogues(replace(program, steps=steps).pruned(), early)
    return program


def _absorbed(source: Stage, reader: Stage) -> Stage | None:
    reader = _without_gathers(reader, source)
    loads = [load for load in reader.loads if load.buffer in source.writes]
    operands = find(
        Load, [arg for kind in (Dot, Mix) for n in find(kind, reader.values) for arg in n.args]
    )
    once = nonnegative(source.rows - reader.rows * reader.columns * len(loads))
    whole = all(dot.source != PARTIAL for dot in find(Dot, source.values))
    if not (once and whole) or any(load.margins or load in operands for load in loads):
        return None
    parts: dict[Expr, Expr] = {x: Rewriter({source.row: x.offset})(source.values[0]) for x in loads}
    origins = tuple(dict.fromkeys(source.origins + reader.origins))
    joined = replace(reader.rewritten(Rewriter(parts=parts)), origins=origins)
    axes_of = attention_axes if find(Mix, joined.values) else product_axes
    try:
        before, after = (product(a.extent for a in axes_of(s).batch) for s in (source, joined))
    except Unsupported:
        return None
    shares_operands = axes_of is attention_axes or nonnegative(before - after)
    return (
        joined if shares_operands and len(find(Dot, joined.values)) <= MOST_ACCUMULATORS else None
    )


def _without_gathers(reader: Stage, source: Stage) -> Stage:
    """One element picked from each row of the product is picked up as its tile goes by."""
    if reader.is_pointwise:
        return reader
    column: Var = reader.column

    def picked(node: Expr) -> Expr | None:
        if (
            not isinstance(node, Load)
            or node.buffer not in source.writes
            or column in node.variables
        ):
            return None
        labels = [
            a for a in node.offset.atoms() if isinstance(a, Lookup) and a.extent == column.extent
        ]
        if len(labels) != 1:
            return None
        offset: Poly = node.offset.substitute(
            lambda atom: column.poly if atom == labels[0] else None
        )
        hit = ops.op("eq", position(column.poly, "int32"), position(labels[0].poly, "int32"))
        return Reduce(node.dtype, (ops.where(hit, replace(node, offset=offset), 0),), "sum")

    return reader.rewritten(Rewriter(swap=picked))
