"""Traces a reference to a graph of ATen operators, without allocating or computing anything.

A size is symbolic only if it differs between cells or lies in a range; all others are numbers,
which the generator can unroll and align on.
"""

import contextlib
import math
from dataclasses import replace

from warpwright.analysis.opclasses import op_class
from warpwright.analysis.opgraph import OpGraph, Sym, Trace, Variant
from warpwright.analysis.sizes import poly
from warpwright.contract.errors import TaskError
from warpwright.contract.shapes import Cell
from warpwright.evaluator.protocol import TraceJob
from warpwright.evaluator.tracing.capture import capture
from warpwright.evaluator.tracing.specimen import Specimen
from warpwright.evaluator.tracing.symbols import Symbols
from warpwright.evaluator.tracing.translate import Untraceable

MOST_REFITS = 6
_BUILTINS = {"__builtins__": {"min": min, "max": max, "float": float, "math": math}}
LONGEST_PROBED = 500
"""A graph of more nodes is not traced again for each symbol."""


def trace(job: TraceJob) -> Trace:
    contract = job.contract
    cells = {cell.label: cell for cell in (*contract.cells, *job.extra_cells)}
    specimens = [Specimen(contract, cell) for cell in cells.values()]
    probes = []
    for span in contract.ranges:  # one range at a time, so that two are not taken for one
        middle = {span.name: (span.low + span.high) // 2 | 1}
        with contextlib.suppress(TaskError):
            probes.append(Specimen(contract, Cell(overrides=contract.cells[0].overrides | middle)))

    variants: list[Variant] = []
    try:
        for slots in dict.fromkeys(tuple(specimen.slots) for specimen in specimens):
            alike = [s for s in (*specimens, *probes) if tuple(s.slots) == slots]
            symbols = Symbols.fit(alike, free={span.name for span in contract.ranges})
            variants += _variants([s for s in alike if s in specimens], symbols)
    except Untraceable as error:
        return Trace(failure=str(error))
    except Exception as error:  # any reference may be untraceable; a model can still work on it
        first_line = str(error).partition("\n")[0]
        return Trace(failure=f"{type(error).__name__}: {first_line[:300]}")
    return Trace(variants=tuple(variants))


def _variants(specimens: list[Specimen], symbols: Symbols) -> list[Variant]:
    graph = capture(specimens[0], symbols)
    for _ in range(MOST_REFITS):
        if (finer := symbols.factored(graph)) is None:
            break
        symbols, graph = finer, capture(specimens[0], finer)

    traced = {s.label: graph if s is specimens[0] else capture(s, symbols) for s in specimens}
    variants: dict[str, Variant] = {}
    for specimen in sorted(specimens, key=lambda s: 1 in symbols.values[s.label].values()):
        own, sizes = traced[specimen.label], symbols.values[specimen.label]
        general = (key for key, v in variants.items() if _serves(v.graph, own, sizes))
        key = next(general, "") if 1 in sizes.values() else ""
        if (key := key or own.model_dump_json()) not in variants:
            variants[key] = Variant(graph=_guarded_at_one(own, specimen, symbols), sizes={})
        variants[key].sizes[specimen.label] = sizes
    order = list(traced)
    ordered = (
        Variant(graph=v.graph, sizes={label: v.sizes[label] for label in order if label in v.sizes})
        for v in variants.values()
    )
    return sorted(ordered, key=lambda variant: order.index(next(iter(variant.sizes))))


def _guarded_at_one(graph: OpGraph, specimen: Specimen, symbols: Symbols) -> OpGraph:
    """PyTorch takes every symbol to be at least 2, so a size of 1 has to be traced on its own."""
    sizes, guards = symbols.values[specimen.label], []
    extents = (poly(n) for value in graph.inputs for n in value.type.shape)
    used = {
        atom.key
        for extent in (*extents, *map(poly, graph.integers.values()))
        for atom in extent.atoms()
    }
    for name in sorted(used & sizes.keys()):
        at_one, same = sizes | {name: 1}, False
        if not all(eval(guard, _BUILTINS, at_one) for guard in graph.guards):
            continue
        if len(graph.nodes) <= LONGEST_PROBED:
            with contextlib.suppress(Exception):  # the reference may well refuse that size
                probe = capture(specimen, replace(symbols, values={specimen.label: at_one}))
                same = _serves(graph, probe, at_one)
        guards += [] if same else [f"{name} > 1"]
    return graph.model_copy(update={"guards": (*graph.guards, *guards)})


def _serves(general: OpGraph, special: OpGraph, sizes: dict[str, int]) -> bool:
    """Whether both graphs do the same work on the same amounts, at these sizes."""

    def work(graph: OpGraph) -> list[object]:
        types = graph.types()
        steps = [
            [
                node.family.replace("bmm", "mm"),
                [types[name].numel(sizes) for name in node.reads],
                [
                    eval(a.sym, _BUILTINS, sizes) if isinstance(a, Sym) else a
                    for a in node.args.values()
                    if isinstance(a, Sym | int | float)
                ],
            ]
            for node in graph.nodes
            if op_class(node) != "view" and node.family != "clone"
        ]
        shapes = [[poly(n).at(sizes) for n in types[name].shape] for name in graph.outputs]
        return [steps, shapes, graph.assumed]

    return all(eval(guard, _BUILTINS, sizes) for guard in general.guards) and work(general) == work(
        special
    )
