"""The ways to run a graph and its backward pass: what is saved, and who multiplies."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from warpwright.analysis.opclasses import op_class
from warpwright.analysis.opgraph import OpGraph
from warpwright.contract.contract import Contract
from warpwright.synthesis.emit.chunk_loop import chunk_width
from warpwright.synthesis.emit.kernel import Setting
from warpwright.synthesis.ir.expr import Unsupported
from warpwright.synthesis.lowering.builder import Strategy
from warpwright.synthesis.planning import Design, Plan, Planner, strategies
from warpwright.synthesis.training.attention_graph import with_streaming_attention
from warpwright.synthesis.training.attention_passes import backward_program, forward_program
from warpwright.synthesis.training.chunks import END, WIDTH, in_chunks
from warpwright.synthesis.training.column_sums import with_column_sums
from warpwright.synthesis.training.holding import with_held_values
from warpwright.synthesis.training.idle_rows import without_idle_reads, without_idle_statistics
from warpwright.synthesis.training.saving import part

MOST_NODES = 2000
"""A larger graph, such as a long loop written out, falls into too many kernels anyway."""
EXPANSION = 8
"""A product with this many columns for each of its input's may be worth computing twice."""
IN_CHUNKS = ", with the product computed again in chunks for the backward pass"
STREAMED = ", with the scores computed again for each gradient"

Planning = Callable[[OpGraph, Setting], Plan]


def training_designs(
    graphs: Sequence[OpGraph], settings: Sequence[Setting], contract: Contract
) -> Iterator[Design]:
    if any(len(graph.nodes) > MOST_NODES for graph in graphs):
        return
    for suffix, (addition, planning) in _ways(graphs[0], settings[0], contract).items():
        with contextlib.suppress(Unsupported, RecursionError):  # a chain that is too deep
            yield Design(suffix, addition, list(map(planning, graphs, settings)))


def _ways(graph: OpGraph, setting: Setting, contract: Contract) -> dict[str, tuple[str, Planning]]:
    """The library's products come first: those of a backward pass have little to fuse with."""
    found = strategies(graph, setting, contract)
    multiplies = any(
        op_class(n) == "matmul" or n.family == "convolution_backward" for n in graph.nodes
    )
    plain = "library" if multiplies and "library" in found else next(iter(found))
    ways: dict[str, tuple[str, Planning]] = {
        suffix: (addition, partial(_saved, strategy))
        for suffix, (strategy, addition) in found.items()
    }
    ways["recomputed"] = STREAMED, partial(_streamed, found[plain][0])
    if "library" in found:
        ways["chunks"] = IN_CHUNKS, partial(_chunked, found["library"][0])
    sparing = contract.objective == "memory" or contract.constraints.max_memory_bytes
    saving = ["channels-last", plain] if multiplies else [plain]
    order = ["recomputed", *(["chunks", *saving] if sparing else [*saving, "chunks"]), *ways]
    return {suffix: ways[suffix] for suffix in order if suffix in ways}


def _saved(strategy: Strategy, graph: OpGraph, setting: Setting) -> Plan:
    passes = part(graph, setting.sizes)
    held = with_held_values(passes.backward, setting.sizes)
    forward = Planner(passes.forward, setting)
    backward = Planner(without_idle_reads(held, setting.sizes), setting)
    first, second = forward.program(strategy), with_column_sums(backward.program(strategy), setting)
    first = without_idle_statistics(first, second, passes.private_buffers(first, second))
    return replace(forward.plan(first), backward=backward.plan(second))


def _streamed(strategy: Strategy, graph: OpGraph, setting: Setting) -> Plan:
    graph, found = with_streaming_attention(graph)
    if not found:
        raise Unsupported("the graph holds no attention")
    sizes, scores = setting.sizes, {name for attention in found for name in attention.scores}
    passes = part(graph, sizes, scores, ahead=[x for attention in found for x in attention.shifts])
    streamed = scores.union(*(attention.weighted for attention in found))
    backward = with_held_values(passes.backward, sizes, streamed)
    first = forward_program(passes.forward, sizes, strategy, found)
    second = with_column_sums(backward_program(backward, sizes, strategy, found), setting)
    return replace(
        Plan.of(passes.forward, first, setting), backward=Plan.of(backward, second, setting)
    )


def _chunked(strategy: Strategy, graph: OpGraph, setting: Setting) -> Plan:
    """Both passes compute the product themselves, so that both see the same unrounded values."""
    passes = part(graph, setting.sizes, set(_expanding_products(graph, setting)))
    early, late = (
        {node.name for node in own.nodes if op_class(node) == "matmul"}
        for own in (passes.forward, passes.backward)
    )
    if not early & late:
        raise Unsupported("no product is worth computing again")
    strategy = replace(strategy, generated=frozenset(early & late))
    forward = Planner(passes.forward, setting)
    backward = Planner(with_held_values(passes.backward, setting.sizes), setting)
    program = in_chunks(with_column_sums(backward.program(strategy), setting), setting.sizes)
    widths = {label: chunk_width(program.columns, sizes) for label, sizes in setting.cells.items()}
    cells = {
        label: {**sizes, END.name: widths[label], WIDTH.name: widths[label]}
        for label, sizes in setting.cells.items()
    }
    second = Plan.of(backward.graph, program, replace(setting, cells=cells))
    return replace(forward.plan(forward.program(strategy)), backward=second)


def _expanding_products(graph: OpGraph, setting: Setting) -> Iterator[str]:
    sizes = {name: kind.numel(setting.sizes) for name, kind in graph.types().items()}
    for node in graph.nodes:
        is_plain = node.family in ("mm", "addmm")
        if is_plain and sizes[node.name] >= EXPANSION * sizes[node.reads[-2]]:
            yield node.name
