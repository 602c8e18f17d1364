"""Rebuilding expressions with other indices or other parts."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from warpwright.analysis.sizes import Atom, Poly, Var, nonnegative
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Expr, Load, Lookup, Op, const, holds, load, lookup


class Rewriter:
    """Substitutes indices, then offers each rebuilt node to `swap`. Shared parts stay shared."""

    def __init__(
        self,
        indices: Mapping[Var, Poly] | None = None,
        swap: Callable[[Expr], Expr | None] | None = None,
        parts: Mapping[Expr, Expr] | None = None,
    ) -> None:
        """Each key of `parts` becomes its value, and is not looked into."""
        self._indices, self._swap = indices or {}, swap
        self._done = dict(parts or {})

    def __call__(self, node: Expr) -> Expr:
        if node not in self._done:
            new = self._rebuilt(node)
            self._done[node] = (self._swap and self._swap(new)) or new
        return self._done[node]

    def index(self, index: Poly) -> Poly:
        return index.substitute(self._atom)

    def _atom(self, atom: Atom) -> Poly | None:
        if isinstance(atom, Lookup):
            return lookup(self(atom.value), atom.extent)
        return self._indices.get(atom) if isinstance(atom, Var) else None

    def _rebuilt(self, node: Expr) -> Expr:
        args = tuple(map(self, node.args))
        if args != node.args:
            node = ops.rebuilt(node, args) if isinstance(node, Op) else replace(node, args=args)
            if isinstance(node, Op) or not node.args:
                return node
        indices = [self.index(index) for index in node.indices]
        return node if tuple(indices) == node.indices else node.with_indices(indices)


def select(margins: list[Poly], inside: Expr, outside: Expr) -> Expr:
    """`inside` where every margin is at least 0. It loads nothing elsewhere."""
    condition: Expr = const(True, "bool")
    for margin in margins:
        condition = ops.op("and", condition, holds(margin))
    inside = guarded(inside, margins)
    if isinstance(inside, Load) and outside == const(0, inside.dtype):
        covered = all(margin in inside.margins or nonnegative(margin) for margin in margins)
        if covered:
            return inside
    return ops.where(condition, inside, outside)


def guarded(value: Expr, margins: list[Poly], spared: Iterable[Expr] = ()) -> Expr:
    """`value` with each load that could leave its buffer masked off where a margin is negative."""

    def mask(node: Expr) -> Expr | None:
        if not isinstance(node, Load):
            return None
        return None if _inside(node) else load(node.buffer, node.offset, [*node.margins, *margins])

    return Rewriter(swap=mask, parts={part: part for part in spared})(value)


def _inside(node: Load) -> bool:
    return nonnegative(node.offset) and nonnegative(node.buffer.numel - 1 - node.offset)
