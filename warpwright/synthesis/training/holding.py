"""The values of a backward pass that are better held in memory than computed by each reader."""

from collections.abc import Container, Iterable, Mapping

from warpwright.analysis.opclasses import op_class
from warpwright.analysis.opgraph import Node, OpGraph

SPREAD = 1024
LONG_CHAIN = 12
"""A value of this many operators is not repeated by each tile of a tensor `SPREAD` times larger."""
RESHAPES = ("view", "_unsafe_view", "alias", "detach", "squeeze", "unsqueeze")
_WHOLE_VIEWS = (*RESHAPES, "t", "transpose", "permute", "expand")


def with_held_values(
    graph: OpGraph, sizes: Mapping[str, int], streamed: Container[str] = ()
) -> OpGraph:
    """A gradient that one product reads by rows and another by columns is then stored once."""
    nodes, types = {node.name: node for node in graph.nodes}, graph.types()

    def computed(names: Iterable[str]) -> list[str]:
        sources = (seen_through(_WHOLE_VIEWS, name, nodes) for name in names)
        return [
            n for n in sources if n in nodes and op_class(nodes[n]) == "pointwise" and nodes[n].type
        ]

    held: dict[str, str] = {}
    chains: dict[str, set[str]] = {}
    for node in graph.nodes:
        if op_class(node) == "matmul" and node.name not in streamed:
            held |= dict.fromkeys(computed(node.reads[-2:]), "operand")
        if node.family == "convolution":
            held |= dict.fromkeys(computed([_unpadded(node.reads[0], nodes)]), "operand")
        size = types[node.name].numel(sizes) if node.type else 0
        for name in computed(node.reads) if op_class(node) != "view" else ():
            if len(chains[name]) >= LONG_CHAIN and size >= SPREAD * types[name].numel(sizes):
                held[name] = "factor"
        before = (chains.get(name, ()) for name in node.reads if name not in held)
        if op_class(node) in ("pointwise", "view"):
            chains[node.name] = {*[node.name] * (op_class(node) != "view")}.union(*before)
    return graph.model_copy(update={"held": held})


def _unpadded(name: str, nodes: Mapping[str, Node]) -> str:
    """The gradient of a slice is zeros around a value, whose own rows are better aligned."""
    while name in nodes and nodes[name].family == "slice_scatter":
        name = nodes[name].reads[-1]
    return name


def seen_through(families: Container[str], name: str, nodes: Mapping[str, Node]) -> str:
    """The value behind a chain of these views."""
    while name in nodes and nodes[name].family in families:
        name = nodes[name].reads[0]
    return name
