"""Writes complex arithmetic that ends in real numbers, as a rotary embedding's does, in real."""

from functools import partial

from warpwright.analysis.opgraph import Argument, Node, OpGraph, Ref
from warpwright.synthesis.rewrites.editor import Editor

_MOVES = """view _unsafe_view unsqueeze squeeze expand slice select permute transpose t alias clone
    detach index index_select neg"""
"""These do to each part what they do to the whole."""
Pair = tuple[str, str]


def in_real_numbers(graph: OpGraph) -> OpGraph:
    for node in graph.nodes:
        if node.family == "view_as_real" and (joined := (editor := _Editor(graph, node)).joined()):
            return in_real_numbers(editor.replaced_by(joined))
    return graph


class _Editor(Editor):
    def __init__(self, graph: OpGraph, target: Node) -> None:
        super().__init__(graph, target)
        self._pairs: dict[str, Pair] = {}

    def joined(self) -> str | None:
        """The target's value, if its operand is computed in a way that has a rule."""
        if (pair := self._computed(self._target.reads[0])) is None:
            return None
        args: dict[str, Argument] = {"tensors": tuple(Ref(ref=part) for part in pair), "dim": -1}
        return self.add("stack.default", args, self.shape(self._target.name))

    def _parts(self, name: str) -> Pair:
        if name not in self._pairs:
            self._pairs[name] = self._computed(name) or self._halves(
                self.add("view_as_real.default", {"self": Ref(ref=name)}, (*self.shape(name), 2))
            )
        return self._pairs[name]

    def _halves(self, name: str) -> Pair:
        args: dict[str, Argument] = {"self": Ref(ref=name), "dim": -1}
        shape = self.shape(name)[:-1]
        real, imaginary = (self.add("select.int", {**args, "index": n}, shape) for n in (0, 1))
        return real, imaginary

    def _computed(self, name: str) -> Pair | None:
        if (node := self.node(name)) is None or not node.reads:
            return None
        apply, reads = partial(self._applied, node), node.reads
        if node.family == "view_as_complex":
            return self._halves(reads[0])
        if node.family == "complex":
            return apply("expand", reads[0]), apply("expand", reads[1])
        if node.family == "polar":
            cos, sin = apply("cos", reads[1]), apply("sin", reads[1])
            return apply("mul", reads[0], cos), apply("mul", reads[0], sin)
        own = [x for x in reads if self.dtype(x) == self.dtype(name)]
        others_are_real = all(self.dtype(x) == self._dtype for x in reads if x not in own)
        scales = node.family == "mul" and others_are_real
        if len(own) == 1 and (node.family in _MOVES.split() or scales):
            moved = (node.renamed({own[0]: part}).args for part in self._parts(own[0]))
            real, imaginary = (self.add(node.op, args, self.shape(name)) for args in moved)
            return real, imaginary
        if node.family in ("_conj", "conj_physical"):
            return self._parts(own[0])[0], apply("neg", self._parts(own[0])[1])
        plain = node.family in ("add", "sub", "mul") and node.args.get("alpha", 1) == 1
        return self._arithmetic(node) if plain and len(own) == 2 else None

    def _arithmetic(self, node: Node) -> Pair:
        apply = partial(self._applied, node)
        (a, b), (c, d) = map(self._parts, node.reads)
        if node.family != "mul":
            return apply(node.family, a, c), apply(node.family, b, d)
        real = apply("sub", apply("mul", a, c), apply("mul", b, d))
        return real, apply("add", apply("mul", a, d), apply("mul", b, c))

    def _applied(self, like: Node, family: str, *operands: str) -> str:
        args: dict[str, Argument] = {f"operand{n}": Ref(ref=x) for n, x in enumerate(operands)}
        args |= {"alpha": 1} if family in ("add", "sub") else {}
        return self.add(family, args, self.shape(like.name))
