"""Moves a matrix product into the one stage that reads it, so that it is never stored."""

from dataclasses import replace

from warpwright.analysis.sizes import Poly, Var, nonnegative, product
from warpwright.synthesis.fusion import fuse
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import (
    Aside,
    Dot,
    Expr,
    Lane,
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
LONGEST_ASIDE = 128


def fused(program: Program) -> Program:
    """An intermediate that was stored on purpose joins its product before a later reader can."""
    return _with_row_sums(_with_epilogues(fuse(_with_epilogues(program, early=True))))


def _with_row_sums(program: Program) -> Program:
    """A reduced product reads its rows anyway, so it can take their short sums, such as norms."""
    for buffer, source in definitions(program).items():
        readers, (value,) = [s for s in program.steps if buffer in s.reads], source.values
        plain = (
            isinstance(value, Reduce) and value.kind == "sum" and find(Reduce, [value]) == [value]
        )
        plain = plain and source.column in value.args[0].variables
        short = 1 < (source.columns.constant or 0) <= LONGEST_ASIDE and not source.multiplies
        if not (plain and short and len(readers) == 1) or buffer in program.kept:
            continue
        reader = readers[0]
        if not isinstance(reader, Stage) or reader.is_pointwise or not reader.multiplies:
            continue
        operands = find(Load, find(Dot, reader.values))
        loads = [load for load in reader.loads if load.buffer == buffer]
        by_row = all(x.offset == reader.row.poly and not x.margins for x in loads)
        if by_row and source.reads <= {x.buffer for x in operands} and loads[0] not in operands:
            lane = Lane("lane", source.columns)
            term = Rewriter({source.row: reader.row.poly, source.column: lane.poly})(value.args[0])
            joined = reader.rewritten(Rewriter(parts={loads[0]: Aside(value.dtype, (term,))}))
            steps = tuple(joined if step is reader else step for step in program.steps)
            return _with_row_sums(replace(program, steps=steps).pruned())
    return program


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
