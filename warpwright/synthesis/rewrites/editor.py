"""Puts another way of computing a node in its place."""

from collections import Counter

from warpwright.analysis.opgraph import Argument, Extent, Node, OpGraph, Ref, TensorType, needed
from warpwright.synthesis.rewrites import SYNTHETIC

_FOR_THE_LIBRARY = ("mm.default", "bmm.default", "convolution.default")


class Editor:
    def __init__(self, graph: OpGraph, target: Node) -> None:
        self._graph, self._target = graph, target
        self._nodes, self._types = {node.name: node for node in graph.nodes}, graph.types()
        self._uses = Counter([*graph.roots, *(name for n in graph.nodes for name in n.reads)])
        self._dtype = self._types[target.name].dtype

    def shape(self, name: str) -> tuple[Extent, ...]:
        return self._types[name].shape

    def replaced_by(self, name: str) -> OpGraph:
        target = self._target
        view = self._nodes.pop(self.viewed(name, self.shape(target.name)))
        self._nodes[target.name] = view.model_copy(update={"name": target.name})
        nodes = needed(self._nodes.values(), self._graph.roots)
        return self._graph.model_copy(update={"nodes": nodes})

    def own(self, name: str) -> Node | None:
        """The node behind a value, if only one other needs it."""
        return self._nodes.get(name) if self._uses[name] == 1 else None

    def add(self, op: str, args: dict[str, Argument], shape: tuple[Extent, ...]) -> str:
        mark = "" if op in _FOR_THE_LIBRARY else SYNTHETIC
        name = f"{mark}{self._target.name}/{len(self._nodes)}"
        self._types[name] = TensorType(shape=shape, dtype=self._dtype)
        self._nodes[name] = Node(name=name, op=op, args=args, type=self._types[name])
        return name

    def viewed(self, name: str, shape: tuple[Extent, ...]) -> str:
        return self.add("view.default", {"self": Ref(ref=name)}, shape)
