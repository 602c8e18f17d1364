"""Uses linearity to do less work in matrix products. Nothing depends on a tensor's values."""

from collections import defaultdict

from warpwright.analysis.dtypes import is_float
from warpwright.analysis.opgraph import (
    Argument,
    Extent,
    Node,
    OpGraph,
    Ref,
    Sym,
)
from warpwright.analysis.sizes import poly
from warpwright.synthesis.rewrites.editor import Editor

NOMINAL = 4096
"""The size that a symbol is taken to have when two orders of multiplication are compared."""
_PRODUCTS = ("mm.default", "bmm.default")
_RESHAPES = ("view", "_unsafe_view", "alias", "clone", "expand")


def sum_before_multiplying(graph: OpGraph) -> OpGraph:
    """`(x @ w).sum(-1)` is `x @ w.sum(-1)`, also through biases and scales."""
    for node in graph.nodes:
        dims = node.args.get("dim")
        if node.family not in ("sum", "mean") or not isinstance(dims, tuple) or len(dims) != 1:
            continue
        editor, source, (dim,) = _Editor(graph, node), node.reads[0], dims
        shape = editor.shape(source)
        if not isinstance(dim, int) or not shape or node.args.get("dtype") or shape[dim] == 1:
            continue
        if summed := editor.pushed(source, dim % len(shape) - len(shape)):
            if node.family == "mean":
                summed = editor.divided(summed, shape[dim])
            return sum_before_multiplying(editor.replaced_by(summed))
    return graph


def reassociate(graph: OpGraph) -> OpGraph:
    """`(a @ b) @ c` is `a @ (b @ c)`, where that halves the multiplications."""
    for node in graph.nodes:
        if node.op not in _PRODUCTS or not (node.type and is_float(node.type.dtype)):
            continue
        editor = _Editor(graph, node)
        for side in (0, 1):
            inner = editor.producer(node.reads[side])
            if inner is None or inner.op != node.op:
                continue
            a, b, c = [*inner.reads, node.reads[1]] if side == 0 else [node.reads[0], *inner.reads]
            m, k, n, p = map(_nominal, (*editor.shape(a)[-2:], *editor.shape(c)[-2:]))
            costs = (m * n * (k + p), k * p * (m + n))
            if 2 * costs[1 - side] <= costs[side]:
                multiply = editor.product
                other = multiply(multiply(a, b), c) if side else multiply(a, multiply(b, c))
                return reassociate(editor.replaced_by(other))
    return graph


def _nominal(extent: Extent) -> int:
    return poly(extent).at(defaultdict(lambda: NOMINAL))


class _Editor(Editor):
    """With the identities of products."""

    def producer(self, name: str) -> Node | None:
        """The node behind a value that nothing else needs, seen through reshapes that cancel."""
        shape, node = self.shape(name), self.own(name)
        while node and node.family in _RESHAPES:
            source = node.reads[0]
            if node.family == "expand" and self.shape(source) != self.shape(node.name):
                return None
            node = self.own(source)
        return node if node and node.type and node.type.shape == shape else None

    def product(self, left: str, right: str) -> str:
        shape = (*self.shape(left)[:-1], self.shape(right)[-1])
        op = _PRODUCTS[len(shape) - 2]
        return self.add(op, {"self": Ref(ref=left), "mat2": Ref(ref=right)}, shape)

    def divided(self, name: str, count: Extent) -> str:
        other = count if isinstance(count, int) else Sym(sym=count)
        return self.add("div.Tensor", {"self": Ref(ref=name), "other": other}, self.shape(name))

    def pushed(self, name: str, axis: int) -> str | None:
        """The sum along an axis counted from the end, if it can be taken before a product."""
        if (node := self.own(name)) is None or self._types[name].dtype != self._dtype:
            return None
        shape, reads = self.shape(name), node.reads
        if node.family in ("mm", "bmm", "addmm") and axis >= -2:
            left, right = reads[-2:]
            pair = (
                (left, self._summed(right, -1)) if axis == -1 else (self._summed(left, -2), right)
            )
            result = self.product(*pair)
            if node.family != "addmm":
                return result
            plain = node.args["beta"] == node.args["alpha"] == 1
            return (
                self._joined("add.Tensor", result, self._spread(reads[0], shape, axis))
                if plain
                else None
            )
        if node.family in ("view", "_unsafe_view") and self.shape(reads[0])[axis:] == shape[axis:]:
            inner = self.pushed(reads[0], axis)
            return inner and self.viewed(inner, _with_one(shape, axis))
        if node.op not in ("add.Tensor", "sub.Tensor", "mul.Tensor", "div.Tensor"):
            return None
        other = node.args["other"]
        if self.shape(reads[0]) != shape or not (inner := self.pushed(reads[0], axis)):
            return None
        if node.family in ("add", "sub"):
            usable = isinstance(other, Ref) and node.args["alpha"] == 1
            return (
                self._joined(node.op, inner, self._spread(reads[1], shape, axis))
                if usable
                else None
            )
        if isinstance(other, Ref) and ((1,) * len(shape) + self.shape(other.ref))[axis] != 1:
            return None
        return self.add(node.op, {"self": Ref(ref=inner), "other": other}, self.shape(inner))

    def _summed(self, name: str, axis: int) -> str:
        args: dict[str, Argument] = {"self": Ref(ref=name), "dim": (axis,), "keepdim": True}
        return self.add("sum.dim_IntList", args, _with_one(self.shape(name), axis))

    def _spread(self, name: str, shape: tuple[Extent, ...], axis: int) -> str:
        """The sum along an axis of a value that is broadcast to `shape`."""
        wide = list((1,) * (len(shape) - len(self.shape(name))) + self.shape(name))
        wide[axis] = shape[axis]
        return self._summed(self.add("expand.default", {"self": Ref(ref=name)}, tuple(wide)), axis)

    def _joined(self, op: str, left: str, right: str) -> str:
        args: dict[str, Argument] = {"self": Ref(ref=left), "other": Ref(ref=right), "alpha": 1}
        return self.add(op, args, self.shape(left))


def _with_one(shape: tuple[Extent, ...], axis: int) -> tuple[Extent, ...]:
    return (*shape[:axis], 1, *shape[len(shape) + axis + 1 :])
