"""Rewrites attention's backward pass so that each of its products can stream over the scores.

With weights `P = softmax(S)` and output `O = P V`, the backward pass takes `P` to be
`exp(S - logsumexp(S))`, and the softmax's `sum(dP * P)` to be `sum(dO * O)`, which is the same.
Nothing but the three gradients then needs a whole row of scores.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from warpwright.analysis.dtypes import is_float
from warpwright.analysis.opclasses import op_class
from warpwright.analysis.opgraph import Argument, Extent, Node, OpGraph, Ref, TensorType, needed
from warpwright.synthesis.training.holding import RESHAPES, seen_through

_SAME_VALUES = (*RESHAPES, "expand", "clone", "_to_copy")
HUGE = 1e4
"""The least number that is written for infinity in a mask."""


@dataclass(frozen=True)
class Attention:
    """By the names of nodes."""

    scores: frozenset[str]
    """The products that are never stored: `S` and `dP`."""
    weighted: frozenset[str]
    """The products of which one operand is made from those."""
    output: str
    kept_output: str
    """The output as the backward pass reads it: narrowed, if the reference narrows it."""
    shifts: tuple[str, ...]
    """What is subtracted from `S` in turn: its log-sum-exp, or its maximum and then the rest."""


def with_streaming_attention(graph: OpGraph) -> tuple[OpGraph, list[Attention]]:
    editor = _Editor(graph)
    found = [attention for node in graph.nodes if (attention := editor.attention_at(node))]
    return graph.model_copy(update={"nodes": needed(editor.nodes.values(), graph.roots)}), found


class _Editor:
    def __init__(self, graph: OpGraph) -> None:
        assert graph.gradients is not None
        self.nodes, self.types = {node.name: node for node in graph.nodes}, graph.types()
        results = graph.outputs[: graph.gradients.results]
        self.early = {node.name for node in needed(graph.nodes, results)}

    def attention_at(self, total: Node) -> Attention | None:
        """`total` may be the sum in the backward pass of a softmax."""
        if total.op != "sum.dim_IntList" or total.name in self.early or not self._by_rows(total):
            return None
        terms = self._source(total.reads[0], "mul")
        if terms is None or len(terms.reads) != 2:
            return None
        slopes = self._source(terms.reads[0], "bmm")
        weights = seen_through(_SAME_VALUES, terms.reads[1], self.nodes)
        output = slopes and self._output_of(weights, slopes)
        softmax = self._softmax(weights)
        behind = self._behind(softmax[0]) if softmax else set()
        scores = {name for name in behind & {*self.nodes} if self.nodes[name].family == "bmm"}
        if not (slopes and output and softmax and scores):
            return None
        kept = self._narrowed(output.name)
        self._sum_over_outputs(total, slopes.reads[0], kept)
        shifts = self._from_logsumexp(*softmax, in_parts=any(map(self._may_mask, behind)))
        sources = frozenset({*scores, slopes.name})
        weighted = frozenset(self._with_weights_first(self._made_from(sources)))
        return Attention(sources, weighted, output.name, kept, shifts)

    def _by_rows(self, node: Node) -> bool:
        rank = len(self.types[node.reads[0]].shape)
        return node.args["dim"] in ((-1,), (rank - 1,)) and node.args["keepdim"] is True

    def _source(self, name: str, family: str) -> Node | None:
        """The node behind a value, if it is of this family and has the same rows."""
        node = self.nodes.get(seen_through(_SAME_VALUES, name, self.nodes))
        if node is None or node.family != family or node.type is None:
            return None
        same = node.type.elements == self.types[name].elements
        return node if same and node.type.shape[-1:] == self.types[name].shape[-1:] else None

    def _output_of(self, weights: str, slopes: Node) -> Node | None:
        """The product `P V` whose gradient with respect to `P` is `slopes`."""
        turned = self.nodes.get(slopes.reads[1])
        if weights not in self.nodes or not turned or turned.family != "transpose":
            return None
        values = seen_through(("detach",), turned.reads[0], self.nodes)
        for node in self.nodes.values():
            if node.name in self.early and node.family == "bmm" and node.reads[1] == values:
                source = self._source(node.reads[0], self.nodes[weights].family)
                if source and source.name == weights:
                    return node
        return None

    def _softmax(self, weights: str) -> tuple[str, Node, Node | None] | None:
        """The scores, the division, and the test for a row that is masked throughout."""
        node, test = self.nodes.get(weights), None
        if node and node.family == "where":
            test, node = self.nodes.get(node.reads[0]), self.nodes.get(node.reads[-1])
        if node is None or node.family != "div" or len(node.reads) != 2:
            return None
        grown, total = self._source(node.reads[0], "exp"), self._source(node.reads[1], "sum")
        shifted = grown and self._source(grown.reads[0], "sub")
        peak = shifted and self._source(shifted.reads[-1], "amax")
        if not (grown and total and shifted and peak and self._by_rows(total)):
            return None
        plain = (total.reads, peak.reads) == ([grown.name], shifted.reads[:1])
        if not plain or (test and (test.family, test.reads) != ("eq", [peak.name])):
            return None
        return shifted.reads[0], node, test

    def _behind(self, name: str) -> set[str]:
        """The value, and what it is computed from element by element."""
        found, pending = {name}, [name]
        while pending:
            node = self.nodes.get(pending.pop())
            if node and op_class(node) in ("pointwise", "view"):
                pending += {*node.reads} - found
                found.update(node.reads)
        return found

    def _may_mask(self, name: str) -> bool:
        """Whether a value may be a huge finite number, beside which a logarithm is rounded away."""
        if name not in self.types or not is_float(self.types[name].dtype):
            return False
        if name not in self.nodes:
            return True
        node = self.nodes[name]
        numbers = [x for x in node.args.values() if isinstance(x, int | float)]
        return op_class(node) == "pointwise" and any(abs(number) >= HUGE for number in numbers)

    def _made_from(self, sources: frozenset[str]) -> set[str]:
        """The sources, and what is computed from them element by element."""
        found = set(sources)
        for node in needed(self.nodes.values(), self.nodes):
            same = node.type and any(
                name in found and self.types[name].elements == node.type.elements
                for name in node.reads
            )
            if same and op_class(node) in ("pointwise", "view"):
                found.add(node.name)
        return found

    def _narrowed(self, output: str) -> str:
        casts = (n for n in self.nodes.values() if n.name in self.early and n.family == "_to_copy")
        own = (n.name for n in casts if seen_through(RESHAPES, n.reads[0], self.nodes) == output)
        return next(own, output)

    def _sum_over_outputs(self, total: Node, upstream: str, output: str) -> None:
        shape, stem, dtype = self.types[upstream].shape, total.name, self.types[total.name].dtype
        flat = self._add(f"{stem}/output", "view.default", {"self": Ref(ref=output)}, shape, output)
        left, right = (
            Ref(
                ref=self._add(f"{stem}/{at}", "_to_copy.default", {"self": Ref(ref=x)}, shape, stem)
            )
            for at, x in enumerate((upstream, flat))
        )
        terms = self._add(
            f"{stem}/terms", "mul.Tensor", {"self": left, "other": right}, shape, stem
        )
        args: dict[str, Argument] = {"self": Ref(ref=terms), "dim": (-1,), "keepdim": True}
        summed = self._add(f"{stem}/rows", total.op, args, (*shape[:-1], 1), stem)
        kind = TensorType(shape=self.types[stem].shape, dtype=dtype)
        self.nodes[stem] = Node(
            name=stem, op="view.default", args={"self": Ref(ref=summed)}, type=kind
        )

    def _from_logsumexp(
        self, scores: str, ratio: Node, test: Node | None, in_parts: bool
    ) -> tuple[str, ...]:
        """The forward pass keeps its own softmax, so the backward one reads copies of its nodes."""
        shape, stem = self.types[ratio.name].shape, ratio.name
        shifts = []
        for kind in ("amax", "logsumexp") if in_parts else ("logsumexp",):
            args: dict[str, Argument] = {"self": Ref(ref=scores), "dim": (-1,), "keepdim": True}
            shift = self._add(f"{stem}/{kind}", f"{kind}.default", args, (*shape[:-1], 1), stem)
            args = {"self": Ref(ref=scores), "other": Ref(ref=shift), "alpha": 1}
            scores = self._add(f"{shift}/shifted", "sub.Tensor", args, shape, stem)
            shifts.append(shift)
        again = self._add(f"{stem}/again", "exp.default", {"self": Ref(ref=scores)}, shape, stem)
        copies = {stem: again}
        if test:
            copies[test.name] = self._copy(test, {test.reads[0]: shifts[0]})
        following = self._made_from(frozenset([stem]))
        for node in needed(self.nodes.values(), self.nodes):
            if node.name not in self.early:
                self.nodes[node.name] = node.renamed(copies)
            elif node.name in following and node.name not in copies:
                copies[node.name] = self._copy(node, copies)
        return tuple(shifts)

    def _with_weights_first(self, weights: set[str]) -> Iterator[str]:
        """The products that read these values. `A W` becomes the transpose of `W' A'`."""
        for node in [node for node in self.nodes.values() if node.family == "bmm"]:
            if node.reads[0] in weights:
                yield node.name
            elif node.reads[1] in weights:
                left, right = (
                    Ref(ref=self._transposed(f"{node.name}/{at}", name))
                    for at, name in enumerate(node.reads[::-1])
                )
                batch, rows, columns = self.types[node.name].shape
                args: dict[str, Argument] = {"self": left, "mat2": right}
                yield self._add(
                    f"{node.name}/turned", node.op, args, (batch, columns, rows), node.name
                )
                self._transposed(node.name, f"{node.name}/turned")

    def _transposed(self, name: str, source: str) -> str:
        batch, rows, columns = self.types[source].shape
        args: dict[str, Argument] = {"self": Ref(ref=source), "dim0": 1, "dim1": 2}
        return self._add(name, "transpose.int", args, (batch, columns, rows), source)

    def _copy(self, node: Node, sources: Mapping[str, str]) -> str:
        shape, args = self.types[node.name].shape, node.renamed(sources).args
        return self._add(f"{node.name}/again", node.op, args, shape, node.name)

    def _add(
        self, name: str, op: str, args: dict[str, Argument], shape: tuple[Extent, ...], like: str
    ) -> str:
        """A node of the same element type as the value `like`."""
        self.types[name] = TensorType(shape=shape, dtype=self.types[like].dtype)
        self.nodes[name] = Node(name=name, op=op, args=args, type=self.types[name])
        return name
