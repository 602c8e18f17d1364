"""Parts a graph into a forward and a backward one, and chooses what passes between them.

Element-wise work is free to repeat, since it fuses into whatever reads it; reductions, products
and library calls are not. What is saved is the cut between those and the backward pass through
which the fewest bytes move.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from warpwright.analysis.dtypes import HALF
from warpwright.analysis.opclasses import FEW_TAPS, op_class
from warpwright.analysis.opgraph import (
    RESERVED_NAMES,
    Input,
    Node,
    OpGraph,
    Ref,
    TensorType,
    needed,
)
from warpwright.analysis.sizes import poly, product
from warpwright.synthesis.ir.expr import Buffer, Unsupported
from warpwright.synthesis.ir.program import Program
from warpwright.synthesis.lowering.builder import RULES
from warpwright.synthesis.training.holding import RESHAPES, SPREAD, seen_through

_WITH_A_BIAS = ("addmm", "baddbmm", "convolution")
_SOURCE, _SINK = "forward", "backward"


@dataclass(frozen=True)
class Passes:
    forward: OpGraph
    """Its outputs are the results and then the other saved values; `labels` names them all."""
    backward: OpGraph
    """Its inputs are the saved values and the upstream gradients; its outputs, the gradients."""

    def private_buffers(self, forward: Program, backward: Program) -> dict[Buffer, Buffer]:
        """What is saved and never returned: the forward pass's buffer to the backward pass's."""
        assert self.forward.gradients is not None
        names = (value.name for value in self.backward.inputs)
        inputs = dict(zip(names, backward.inputs, strict=True))
        outputs = list(zip(self.forward.outputs, forward.outputs, strict=True))
        return {
            view.buffer: inputs[self.forward.labels[name]]
            for name, view in outputs[self.forward.gradients.results :]
        }


def part(
    graph: OpGraph,
    sizes: Mapping[str, int],
    repeated: Collection[str] = (),
    ahead: Collection[str] = (),
) -> Passes:
    """The `repeated` products may run in both passes. Values `ahead` are the forward pass's to
    compute, though it does not need them."""
    return _Parting(graph, sizes, repeated, ahead).passes()


class _Parting:
    def __init__(
        self,
        graph: OpGraph,
        sizes: Mapping[str, int],
        repeated: Collection[str],
        ahead: Collection[str],
    ) -> None:
        assert graph.gradients is not None
        self.graph, self.gradients, self.sizes = graph, graph.gradients, sizes
        self.repeated = repeated
        self.types, self.nodes = graph.types(), {node.name: node for node in graph.nodes}
        self.inputs = {value.name: value for value in graph.inputs if value.kind != "upstream"}
        self.results = graph.outputs[: self.gradients.results]
        self.taken = {*RESERVED_NAMES, *sizes, *(value.name for value in graph.inputs)}
        early = {
            n.name for n in needed(graph.nodes, [*self.results, *graph.mutations.values(), *ahead])
        }
        picks = {n.name for n in graph.nodes if n.family == "getitem" and n.reads[0] in early}
        self.early = {*self.inputs, *early, *picks}
        """The values that the forward pass has, or can have for nothing."""
        self.returned = {seen_through(RESHAPES, name, self.nodes): name for name in self.results}
        """For each value that a result is at most a reshape of, that result."""

    def passes(self) -> Passes:
        saved = self._cut()
        if changed := [name for name in saved if name in self.graph.mutations]:
            raise Unsupported(f"the backward pass needs the old value of {changed[0]}")
        held = {
            name: name if name in self.inputs else self.returned.get(name, name) for name in saved
        }
        labels = {name: self._fresh("out") for name in dict.fromkeys(self.results)}
        extra = [name for name in held.values() if name not in labels and name not in self.inputs]
        labels |= {name: self._fresh(f"saved_{self._operator(name)}") for name in extra}
        outputs = (*self.results, *extra)
        forward = self.graph.model_copy(
            update={
                "inputs": tuple(self.inputs.values()),
                "nodes": needed(self._rounding(saved), [*outputs, *self.graph.mutations.values()]),
                "outputs": outputs,
                "labels": labels,
            }
        )
        return Passes(forward, self._backward(held, labels))

    def _rounding(self, saved: Sequence[str]) -> Iterator[Node]:
        """The nodes, with each saved value rounded before use, as the backward pass finds it.

        A softmax's saved maximum would otherwise belong to other scores than the saved ones.
        """
        for node in self.graph.nodes:
            narrow = node.type and node.type.dtype in HALF and node.family != "_to_copy"
            unstored = self._fuses(node) or node.family in _WITH_A_BIAS
            if not (node.type and narrow and node.name in saved and unstored):
                yield node
                continue
            exact, wide = f"{node.name}/exact", f"{node.name}/wide"
            yield node.model_copy(update={"name": exact})
            for name, source, dtype in (
                (wide, exact, "float32"),
                (node.name, wide, node.type.dtype),
            ):
                kind = TensorType(shape=node.type.shape, dtype=dtype)
                yield Node(
                    name=name, op="_to_copy.default", args={"self": Ref(ref=source)}, type=kind
                )

    def _backward(self, held: Mapping[str, str], labels: Mapping[str, str]) -> OpGraph:
        """`held` gives, for each saved value, the input or forward output that holds it."""
        inputs, nodes = [], dict(self.nodes)
        for name, holder in held.items():
            label = name if name in self.inputs else labels[holder]
            inputs.append(Input(name=label, kind="saved", access=label, type=self.types[holder]))
            if name not in self.inputs:
                args = {"self": Ref(ref=label)}
                nodes[name] = Node(name=name, op="view.default", args=args, type=self.types[name])
        inputs += [value for value in self.graph.inputs if value.kind == "upstream"]
        gradients = {name: value for name, value in self.gradients.of.items() if value}
        named = {value: self._fresh(f"grad_{name}") for name, value in reversed(gradients.items())}
        outputs = tuple(dict.fromkeys(gradients.values()))
        return OpGraph(
            signature="",
            inputs=tuple(inputs),
            nodes=needed(nodes.values(), outputs),
            outputs=outputs,
            returns="",
            labels=named,
        )

    def _cut(self) -> list[str]:
        """Of equally cheap cuts the latest, which repeats the least."""
        import networkx  # a fifth of a second, which runs without a backward pass need not pay

        flow = networkx.DiGraph()
        flow.add_nodes_from((_SOURCE, _SINK))
        for name in self.early:
            cost = self._cost(name)
            flow.add_edge((name, "in"), (name, "out"), **({"capacity": cost} if cost else {}))
            if name in self.inputs or not self._is_repeatable(self.nodes[name]):
                flow.add_edge(_SOURCE, (name, "in"))
        for node in self.graph.nodes:
            reader = (node.name, "in") if node.name in self.early else _SINK
            flow.add_edges_from(
                ((name, "out"), reader) for name in node.reads if name in self.early
            )
        _, (before, _) = networkx.minimum_cut(flow, _SOURCE, _SINK)
        order = (name for name in (*self.inputs, *self.nodes) if name in self.early)
        return [name for name in order if (name, "in") in before and (name, "out") not in before]

    def _cost(self, name: str) -> int | None:
        """The bytes that saving a value moves. A view is never saved, only what it looks at."""
        if name not in self.types or self._is_view(name):
            return None
        size = max(self.types[name].nbytes(self.sizes), 1)
        if name in self.graph.mutations:
            return size << 20
        return size if name in self.inputs or name in self.returned else 2 * size

    def _is_view(self, name: str) -> bool:
        node = self.nodes.get(name)
        if node and node.family == "getitem":
            return self._is_view(node.reads[0])
        return node is not None and op_class(node) == "view"

    def _is_repeatable(self, node: Node) -> bool:
        return op_class(node) == "view" or self._fuses(node) or node.name in self.repeated

    def _fuses(self, node: Node) -> bool:
        if node.family == "convolution" and not node.args["transposed"]:
            _, channels, *taps = self.types[node.reads[1]].shape
            return channels == 1 and (product(map(poly, taps)).constant or math.inf) <= FEW_TAPS
        plain = op_class(node) in ("pointwise", "gather") and node.type is not None
        if plain and op_class(node) == "gather":  # a few picks are not worth their source
            picked, source = (self.types[n].numel(self.sizes) for n in (node.name, node.reads[0]))
            plain = picked * SPREAD > source
        return plain and (node.op in RULES or node.family in RULES)

    def _operator(self, name: str) -> str:
        node = self.nodes[name]
        if node.family in ("getitem", "_to_copy") and node.reads[0] in self.nodes:
            return self._operator(node.reads[0])
        return node.family.strip("_").removesuffix("_forward")

    def _fresh(self, stem: str) -> str:
        names = (f"{stem}{number if number > 1 else ''}" for number in count(1))
        name = next(name for name in names if name not in self.taken)
        self.taken.add(name)
        return name
