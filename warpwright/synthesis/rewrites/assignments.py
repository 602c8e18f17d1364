"""Turns a tensor that is filled slice by slice, `y[:, t] = h`, into a stack of those slices.

A read of a slice that was assigned becomes the assigned value, so that no step of a loop depends
on the whole tensor.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from warpwright.analysis.opgraph import Argument, Node, OpGraph, Ref, TensorType, needed
from warpwright.synthesis.rewrites import SYNTHETIC
from warpwright.synthesis.rewrites.steps import FEWEST_STEPS, MOST_IRREGULAR, place_of


def with_stacks(graph: OpGraph) -> OpGraph:
    return _Forwarding(graph).finished()


@dataclass
class _Filling:
    """Successive assignments along one axis of `base`."""

    base: str
    kind: tuple[str, int]
    """ "select" or "slice", and the axis."""
    versions: list[Node] = field(default_factory=list)
    history: dict[int, list[tuple[int, str]]] = field(default_factory=dict)
    """For each place, the versions that assign to it, with their values."""

    def value(self, place: int, version: int) -> str | None:
        return next((v for at, v in reversed(self.history.get(place, [])) if at <= version), None)


class _Forwarding:
    def __init__(self, graph: OpGraph) -> None:
        self.graph, self.types = graph, graph.types()
        self.nodes: dict[str, Node] = {}
        self.same: dict[str, str] = {}
        """Values that others can stand for. Their nodes stay, as a result may name them."""
        self.versions: dict[str, tuple[_Filling, int]] = {}
        self.picks: dict[tuple[str, tuple[str, int], int], str] = {}

    def finished(self) -> OpGraph:
        for node in self.graph.nodes:
            self._visit(node.renamed(self.same))
        for filling, version in self.versions.values():
            if version == len(filling.versions) - 1:
                self._stack(filling)
        nodes = needed(self.nodes.values(), self.graph.roots)
        return self.graph.model_copy(update={"nodes": nodes})

    def _visit(self, node: Node) -> None:
        self.nodes[node.name] = node
        if node.family == "getitem" and self.nodes[node.reads[0]].family == "split_with_sizes":
            self.same[node.name] = self._piece(node)
        elif node.family == "copy":
            self.same[node.name] = self._copied(node)
        elif node.family in ("slice", "alias") and self.types[node.reads[0]] == node.type:
            self.same[node.name] = node.reads[0]
        elif node.family == "slice_scatter" and self.types[node.reads[1]] == node.type:
            self.same[node.name] = node.reads[1]
        elif (found := self._position(node)) and node.family.endswith("_scatter"):
            self._assign(node, *found)
        elif found:
            self.same[node.name] = self._read(node.reads[0], *found, self.types[node.name])

    def _position(self, node: Node) -> tuple[tuple[str, int], int] | None:
        if (place := place_of(node)) is None or not isinstance(dim := node.args["dim"], int):
            return None
        shape = self.types[node.reads[0]].shape
        if not isinstance(extent := shape[dim], int) or not -extent <= place < extent:
            return None
        return (node.family.removesuffix("_scatter"), dim % len(shape)), place % extent

    def _assign(self, node: Node, kind: tuple[str, int], place: int) -> None:
        target, value = node.reads
        if self.types[value].dtype != self.types[target].dtype:
            return
        filling, version = self.versions.get(target, (None, 0))
        if not filling or filling.kind != kind or version < len(filling.versions) - 1:
            filling = _Filling(target, kind)
        self.versions[node.name] = filling, len(filling.versions)
        filling.history.setdefault(place, []).append((len(filling.versions), value))
        filling.versions.append(node)

    def _read(self, source: str, kind: tuple[str, int], place: int, result: TensorType) -> str:
        filling, version = self.versions.get(source, (None, 0))
        if filling and filling.kind == kind:
            return filling.value(place, version) or self._read(filling.base, kind, place, result)
        if (key := (source, kind, place)) not in self.picks:
            self.picks[key] = self._picked(source, kind, place, 1, result)
        return self.picks[key]

    def _picked(
        self, source: str, kind: tuple[str, int], start: int, length: int, result: TensorType
    ) -> str:
        op, dim = kind
        args: dict[str, Argument] = {"self": Ref(ref=source), "dim": dim}
        if op == "select":
            return self._add("select.int", args | {"index": start}, result)
        return self._add(
            "slice.Tensor", args | {"start": start, "end": start + length, "step": 1}, result
        )

    def _piece(self, node: Node) -> str:
        split, number = self.nodes[node.reads[0]], node.args["index"]
        given, dim = split.args["split_sizes"], split.args["dim"]
        assert isinstance(given, tuple) and isinstance(number, int) and isinstance(dim, int)
        sizes = [size for size in given if isinstance(size, int)]
        if len(sizes) < len(given):
            return node.name
        start, result = sum(sizes[:number]), self.types[node.name]
        return self._picked(split.reads[0], ("slice", dim), start, sizes[number], result)

    def _copied(self, node: Node) -> str:
        """A copy needs nothing of its target but the type."""
        source, result = node.reads[1], self.types[node.name]
        if self.types[source] == result:
            return source
        return self._add("_to_copy.default", {"self": Ref(ref=source)}, result, SYNTHETIC)

    def _stack(self, filling: _Filling) -> None:
        last, (op, dim) = filling.versions[-1], filling.kind
        extent, assigned = self.types[last.name].shape[dim], len(filling.history)
        assert isinstance(extent, int)
        if assigned >= max(FEWEST_STEPS, extent - MOST_IRREGULAR):
            item = self.types[last.reads[1]]
            items = (self._read(last.name, filling.kind, place, item) for place in range(extent))
            self.nodes[last.name] = Node(
                name=last.name,
                op="stack.default" if op == "select" else "cat.default",
                args={"tensors": tuple(Ref(ref=name) for name in items), "dim": dim},
                type=last.type,
            )

    def _add(self, op: str, args: dict[str, Argument], result: TensorType, mark: str = "") -> str:
        name = f"{mark}%piece/{len(self.nodes)}"
        self.nodes[name], self.types[name] = Node(name=name, op=op, args=args, type=result), result
        return name
