"""Attention's two passes as programs in which no matrix of scores is stored.

Each gradient is a weighted sum like attention itself, and runs on the same schedule.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from warpwright.analysis.dtypes import HALF
from warpwright.analysis.opclasses import op_class
from warpwright.analysis.opgraph import Node, OpGraph
from warpwright.analysis.sizes import Poly, poly
from warpwright.synthesis.attention import as_attention
from warpwright.synthesis.epilogues import fused
from warpwright.synthesis.fusion import in_place
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Buffer, Dot, Expr, Load, Mix, Unsupported, find
from warpwright.synthesis.ir.program import Program, Stage, Step, Store, View, strides_of
from warpwright.synthesis.ir.rewrite import Rewriter
from warpwright.synthesis.lowering.builder import Strategy
from warpwright.synthesis.lowering.lower import lower
from warpwright.synthesis.shapes import softmax_statistics
from warpwright.synthesis.training.attention_graph import Attention


@dataclass(frozen=True, eq=False, repr=False)
class _PlacedMix(Mix):
    """Keeps the number of its row of scores while fusion renumbers the stage that holds it."""

    row: Poly

    @property
    def indices(self) -> tuple[Poly, ...]:
        return (self.row,)

    def with_indices(self, indices: list[Poly]) -> Expr:
        return replace(self, row=indices[0])


def forward_program(
    graph: OpGraph, sizes: Mapping[str, int], strategy: Strategy, found: Sequence[Attention]
) -> Program:
    """The attention kernel stores the log-sum-exp, which its running softmax has anyway."""
    types = graph.types()
    shifts = [shift for attention in found for shift in attention.shifts]
    if not {*shifts} <= {*graph.outputs}:
        raise Unsupported("a softmax's statistics are not what is saved")
    saved = {
        name: Buffer(graph.labels[name], tuple(map(poly, types[name].shape)), types[name].dtype)
        for name in shifts
    }
    bare = graph.without(saved)
    held = graph.held | {a.kept_output: "attended" for a in found if a.kept_output != a.output}
    program = _streamed(bare.model_copy(update={"held": held}), sizes, strategy, found)
    buffers = {a.output: [saved[shift] for shift in a.shifts] for a in found}
    placed = replace(program, steps=tuple(_placed(step, buffers) for step in program.steps))
    program = in_place(fused(placed))
    views = dict(zip(bare.outputs, program.outputs, strict=True))
    views |= {name: View(b, b.shape, tuple(strides_of(b.shape))) for name, b in saved.items()}
    steps = tuple(_saving(step, buffers) for step in program.steps)
    return replace(program, steps=steps, outputs=tuple(views[name] for name in graph.outputs))


def backward_program(
    graph: OpGraph, sizes: Mapping[str, int], strategy: Strategy, found: Sequence[Attention]
) -> Program:
    program = _streamed(graph, sizes, strategy, found)
    narrow = Rewriter(swap=_as_narrow_as_its_values)
    steps = (step.rewritten(narrow) if isinstance(step, Stage) else step for step in program.steps)
    return fused(replace(program, steps=tuple(steps)))


def _streamed(
    graph: OpGraph, sizes: Mapping[str, int], strategy: Strategy, found: Sequence[Attention]
) -> Program:
    scores = frozenset().union(*(attention.scores for attention in found))
    weighted = frozenset().union(*(attention.weighted for attention in found))
    held = _operands(graph, scores, weighted) | graph.held
    graph = graph.model_copy(update={"held": held})
    program = lower(graph, sizes, replace(strategy, attention=scores | weighted))

    def mixed(step: Step) -> Step:
        if isinstance(step, Stage) and _sources(step) & weighted:
            return as_attention(step, program, sizes) or step
        return step

    program = replace(program, steps=tuple(map(mixed, program.steps))).pruned()
    for step in program.steps:
        own = isinstance(step, Stage) and not find(Mix, step.values) and _sources(step)
        if own and own & (scores | weighted):
            raise Unsupported("something needs the whole matrix of scores")
    return program


def _sources(stage: Stage) -> set[str]:
    return {dot.source for dot in find(Dot, stage.values)}


def _operands(graph: OpGraph, scores: frozenset[str], weighted: frozenset[str]) -> dict[str, str]:
    """Queries, keys and values are stored, at their narrowest, if they have to be computed."""
    nodes, types = {node.name: node for node in graph.nodes}, graph.types()

    def adds_nothing(node: Node) -> bool:
        widens = node.family == "_to_copy" and types[node.name].dtype not in HALF
        scales = node.family == "mul" and len(node.reads) == 1
        return op_class(node) == "view" or node.family == "clone" or widens or scales

    held = {}
    for node in graph.nodes:
        for name in node.reads if node.name in scores else node.reads[1:] * (node.name in weighted):
            while name in nodes and nodes[name].family != "getitem" and adds_nothing(nodes[name]):
                name = nodes[name].reads[0]
            if name in nodes:
                held[name] = "operand"
    return held


def _placed(step: Step, buffers: Mapping[str, list[Buffer]]) -> Step:
    if not isinstance(step, Stage):
        return step
    row = step.stores[0].offset // (step.stores[0].buffer.shape or (poly(1),))[-1]
    parts: dict[Expr, Expr] = {
        mix: _PlacedMix(mix.dtype, mix.args, mix.operands, mix.source, row)
        for mix in find(Mix, step.values)
        if mix.source in buffers
    }
    return step.rewritten(Rewriter(parts=parts))


def _saving(step: Step, buffers: Mapping[str, list[Buffer]]) -> Step:
    if not isinstance(step, Stage) or not (mixes := find(_PlacedMix, step.values)):
        return step
    (placed,) = mixes
    mix = Mix(placed.dtype, placed.args, placed.operands, placed.source)
    if len(mix.args) < 3:
        raise Unsupported("the weights are no softmax")
    (peak, total), saved = softmax_statistics(mix), buffers[mix.source]
    rest = ops.op("log", total)
    values = [peak, rest] if len(saved) == 2 else [ops.add(peak, rest)]
    shifts = (Store(buffer, placed.row, x) for buffer, x in zip(saved, values, strict=True))
    stores = step.rewritten(Rewriter(parts={placed: mix})).stores
    return replace(step, stores=(*stores, *shifts))


def _as_narrow_as_its_values(node: Expr) -> Expr | None:
    """Values that are stored narrow have a narrow gradient, whatever the reference computes in."""
    if isinstance(node, Mix) and isinstance(values := node.args[1], Load):
        return replace(node, operands=values.buffer.dtype) if values.buffer.dtype in HALF else None
    return None
