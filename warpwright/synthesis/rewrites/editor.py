"""Puts another way of computing some values in their place."""

from collections import Counter
from collections.abc import Mapping, Sequence

from warpwright.analysis.opgraph import Argument, Extent, Node, OpGraph, Ref, TensorType, needed
from warpwright.synthesis.rewrites import SYNTHETIC

_FOR_THE_LIBRARY = ("mm", "bmm", "convolution", "topk", "view_as_real")
"""Nodes of these get every argument of their schema, so that the library can run them."""


class Editor:
    def __init__(self, graph: OpGraph, target: Node) -> None:
        """New values have the target's element type, unless they are given another."""
        self._graph, self._target = graph, target
        self._nodes, self._types = {node.name: node for node in graph.nodes}, graph.types()
        self._uses = Counter([*graph.roots, *(name for n in graph.nodes for name in n.reads)])
        self._dtype = self._types[target.name if target.type else target.reads[0]].dtype

    def shape(self, name: str) -> tuple[Extent, ...]:
        return self._types[name].shape

    def dtype(self, name: str) -> str:
        return self._types[name].dtype

    def node(self, name: str) -> Node | None:
        return self._nodes.get(name)

    def readers(self, name: str) -> list[Node]:
        return [node for node in self._graph.nodes if name in node.reads]

    def replaced_by(self, name: str) -> OpGraph:
        return self.replaced({self._target.name: name})

    def replaced(self, values: Mapping[str, str]) -> OpGraph:
        """The graph in which each key is its value, reshaped."""
        for old, new in values.items():
            args: dict[str, Argument] = {"self": Ref(ref=new)}
            self._nodes[old] = Node(name=old, op="view.default", args=args, type=self._types[old])
        nodes = needed(self._nodes.values(), self._graph.roots)
        return self._graph.model_copy(update={"nodes": nodes})

    def own(self, name: str) -> Node | None:
        """The node behind a value, if only one other needs it."""
        return self._nodes.get(name) if self._uses[name] == 1 else None

    def add(
        self, op: str, args: Mapping[str, Argument], shape: Sequence[Extent] | None, dtype: str = ""
    ) -> str:
        """Without a shape, the node has several results."""
        mark = "" if op.partition(".")[0] in _FOR_THE_LIBRARY else SYNTHETIC
        name = f"{mark}{self._target.name.lstrip(SYNTHETIC)}/{len(self._nodes)}"
        kind = None if shape is None else TensorType(shape=tuple(shape), dtype=dtype or self._dtype)
        self._nodes[name] = Node(name=name, op=op, args=dict(args), type=kind)
        self._types.update({name: kind} if kind else {})
        return name

    def viewed(self, name: str, shape: Sequence[Extent]) -> str:
        return self.add("view.default", {"self": Ref(ref=name)}, shape, self.dtype(name))
