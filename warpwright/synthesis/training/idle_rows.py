"""Leaves unread the rows of a loss that carry no gradient, such as ignored or masked tokens.

Such a row's gradient is zero here even if it holds a NaN, which PyTorch would multiply by zero.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from warpwright.analysis.opgraph import Node, OpGraph, Ref
from warpwright.analysis.sizes import Poly, poly
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Buffer, Const, Expr, Load, const, find, load, margin_for
from warpwright.synthesis.ir.program import Program, Stage, Step, running
from warpwright.synthesis.ir.rewrite import Rewriter
from warpwright.synthesis.lowering.builder import Builder, lowers
from warpwright.synthesis.lowering.tensor import Tensor

LONG_ROW = 4096
"""From here on a row fills whole tiles, so that one test spares a program all its reads."""


def without_idle_reads(backward: OpGraph, sizes: Mapping[str, int]) -> OpGraph:
    """Marks each product of a long row of probabilities with one factor for the row."""
    nodes, types = {node.name: node for node in backward.nodes}, backward.types()
    readers = Counter(name for node in backward.nodes for name in node.reads)

    def marked(node: Node) -> Node:
        if node.op != "mul.Tensor" or len(node.reads) != 2:
            return node
        for grown, factor in (node.reads, node.reads[::-1]):
            kind = types[grown]
            is_exp = grown in nodes and nodes[grown].family == "exp" and readers[grown] == 1
            by_row = is_exp and kind == node.type and types[factor].shape[-1:] == (1,)
            if by_row and poly(kind.shape[-1]).at(sizes) >= LONG_ROW:
                args = {"self": Ref(ref=grown), "factor": Ref(ref=factor)}
                return node.model_copy(update={"op": "scale_rows", "args": args})
        return node

    return backward.model_copy(update={"nodes": tuple(map(marked, backward.nodes))})


@lowers("scale_rows")
def _scale_rows(b: Builder, rows: Tensor, factor: Tensor) -> Tensor:
    axes, sample = rows.sample()
    long = {x.buffer for x in find(Load, [sample]) if axes[-1] in x.variables}

    def rule(at: list[Poly]) -> Expr:
        weight = ops.cast(factor(at), rows.dtype)
        if isinstance(live := ops.op("ne", weight, 0), Const):
            return ops.where(live, ops.mul(rows(at), weight), 0)

        def masked(node: Expr) -> Expr | None:
            if isinstance(node, Load) and node.buffer in long:
                return load(node.buffer, node.offset, [*node.margins, margin_for(live)])
            return None

        return ops.where(live, ops.mul(Rewriter(swap=masked)(rows(at)), weight), 0)

    return b.result(rule)


def without_idle_statistics(
    forward: Program, backward: Program, saved: dict[Buffer, Buffer]
) -> Program:
    """A row that the loss ignores needs no statistics, if the backward pass ignores them too.

    `saved` gives, for a forward buffer that no caller sees, the backward pass's name for it.
    """

    def spared(step: Step) -> Step:
        if not isinstance(step, Stage) or step.is_pointwise or step.multiplies:
            return step
        own = [store for store in step.stores if store.buffer not in saved]
        tests = {next(iter(ops.operands(store.value, "where")), None) for store in own}
        if len(tests) != 1 or (test := tests.pop()) is None:
            return step
        for store in step.stores:
            if store not in own and not (
                store.offset == running(step.row)
                and not any(store.buffer in other.reads for other in forward.steps)
                and _only_read_if(test, step, saved[store.buffer], backward)
            ):
                return step
        stores = (
            s if s in own else replace(s, value=ops.where(test, s.value, 0)) for s in step.stores
        )
        return replace(step, stores=tuple(stores))

    return replace(forward, steps=tuple(map(spared, forward.steps)))


def _only_read_if(test: Expr, writer: Stage, buffer: Buffer, backward: Program) -> bool:
    """Whether every use of a row's value folds away once the row is known to fail the test."""
    if buffer in backward.kept or not {x.buffer for x in find(Load, [test])} <= {*backward.inputs}:
        return False
    for step in (step for step in backward.steps if buffer in step.reads):
        if not isinstance(step, Stage):
            return False
        for read in (x for x in step.loads if x.buffer == buffer):
            failed: dict[Expr, Expr] = {
                Rewriter({writer.row: read.offset})(test): const(False, "bool")
            }
            if buffer in step.rewritten(Rewriter(parts=failed)).reads:
                return False
    return True
