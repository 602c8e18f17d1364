"""Moves a matrix product into the one stage that reads it, so that it is never stored."""

from dataclasses import replace

from warpwright.analysis.sizes import exact_quotient, nonnegative, product
from warpwright.synthesis.fusion import fuse
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import (
    Aside,
    Dot,
    Expr,
    Lane,
    Load,
    Mix,
    Reduce,
    Unsupported,
    find,
    position,
)
from warpwright.synthesis.ir.program import Program, Stage, definitions
from warpwright.synthesis.ir.rewrite import Rewriter
from warpwright.synthesis.ir.softmaxes import in_one_pass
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
        is_product = source.multiplies and source.is_pointwise
        if not is_product or buffer in program.kept or len(readers) != 1:
            continue
        reader = readers[0]
        if not isinstance(reader, Stage) or reader.lookups:
            continue
        if early and (not reader.is_pointwise or reader.writes & program.kept):
            continue
        if joined := _absorbed(source, reader):
            steps = tuple(joined if step is reader else step for step in program.steps)
            return _with_epilogues(replace(program, steps=steps).pruned(), early)
    return program


def _absorbed(source: Stage, reader: Stage) -> Stage | None:
    reader = reader if reader.is_pointwise else _without_gathers(in_one_pass(reader), source)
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
    shares_operands |= not reader.is_pointwise and "convolution" not in source.origins
    return (
        joined if shares_operands and len(find(Dot, joined.values)) <= MOST_ACCUMULATORS else None
    )


def _without_gathers(reader: Stage, source: Stage) -> Stage:
    """One element picked from each row of the product is picked up as its tile goes by."""
    column = reader.column
    streamed = [x for x in reader.loads if x.buffer in source.writes and column in x.variables]

    def picked(node: Expr) -> Expr | None:
        if (
            not isinstance(node, Load)
            or node.buffer not in source.writes
            or column in node.variables
        ):
            return None
        for whole in streamed:
            stride = whole.offset.stride(column)
            label = exact_quotient(node.offset - whole.offset + stride * column.poly, stride)
            if label is not None and nonnegative(label) and nonnegative(column.extent - 1 - label):
                hit = ops.op("eq", position(column.poly, "int32"), position(label, "int32"))
                at_label = Rewriter({column: label})(whole) == node
                return Reduce(node.dtype, (ops.where(hit, whole, 0),), "sum") if at_label else None
        return None

    return reader.rewritten(Rewriter(swap=picked))
