"""The ways to run a graph and its backward pass: what is saved, and who multiplies."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from warpwright.analysis.opclasses import op_class
from warpwright.analysis.opgraph import OpGraph
from warpwright.contract.contract import Contract
from warpwright.synthesis.emit.chunk_loop import chunk_width
from warpwright.synthesis.emit.kernel import Setting
from warpwright.synthesis.ir.expr import Unsupported
from warpwright.synthesis.planning import Design, Plan, Planner, strategies
from warpwright.synthesis.training.chunks import END, WIDTH, in_chunks
from warpwright.synthesis.training.column_sums import with_column_sums
from warpwright.synthesis.training.saving import part

IN_CHUNKS = ", with the product computed again in chunks for the backward pass"


def training_designs(
    graphs: Sequence[OpGraph], settings: Sequence[Setting], contract: Contract
) -> list[Design]:
    """The library's products come first: those of a backward pass have little to fuse with."""
    saving = list(_saving(graphs, settings, contract))
    saving.sort(key=lambda design: design.plans[0].multiplies)
    chunked = []
    with contextlib.suppress(Unsupported):
        if contract.constraints.libraries == "matmul":
            plans = list(map(partial(_chunked, contract), graphs, settings))
            chunked = [Design("chunks", IN_CHUNKS, plans)]
    sparing = contract.objective == "memory" or contract.constraints.max_memory_bytes
    return chunked + saving if sparing else saving[:1] + chunked + saving[1:]


def _saving(
    graphs: Sequence[OpGraph], settings: Sequence[Setting], contract: Contract
) -> Iterator[Design]:
    planners = []
    for graph, setting in zip(graphs, settings, strict=True):
        passes = part(graph, setting.sizes)
        planners.append((Planner(passes.forward, setting), Planner(passes.backward, setting)))
    for suffix, (strategy, addition) in strategies(graphs[0], settings[0], contract).items():
        with contextlib.suppress(Unsupported):
            plans = [
                replace(
                    forward.plan(forward.program(strategy)),
                    backward=backward.plan(
                        with_column_sums(backward.program(strategy), backward.setting)
                    ),
                )
                for forward, backward in planners
            ]
            yield Design(suffix, addition, plans)


def _chunked(contract: Contract, graph: OpGraph, setting: Setting) -> Plan:
    """Both passes compute the product themselves, so that both see the same unrounded values."""
    passes = part(graph, setting.sizes, repeat_products=True)
    products = [
        {n.name for n in g.nodes if op_class(n) == "matmul"}
        for g in (passes.forward, passes.backward)
    ]
    if not (repeated := frozenset(products[0] & products[1])):
        raise Unsupported("no product is worth computing again")
    strategy = replace(strategies(graph, setting, contract)["library"][0], generated=repeated)
    forward, backward = Planner(passes.forward, setting), Planner(passes.backward, setting)
    program = in_chunks(with_column_sums(backward.program(strategy), setting), setting.sizes)
    cells = {
        label: {
            **sizes,
            **dict.fromkeys((END.name, WIDTH.name), chunk_width(program.columns, sizes)),
        }
        for label, sizes in setting.cells.items()
    }
    second = Plan.of(backward.graph, program, replace(setting, cells=cells))
    return replace(forward.plan(forward.program(strategy)), backward=second)
