"""From a mask's tests to the keys that a tile of queries can see."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from warpwright.analysis.sizes import ZERO, Atom, Floor, Poly, Symbol, Unbounded, nonnegative
from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Expr, Holds, Lookup, Op, as_index, variables_of
from warpwright.synthesis.ir.masks import Fact, implied
from warpwright.synthesis.shapes import AttentionAxes

FARTHEST = 2**40
"""Data is clamped to this, so that a limit made from "no limit" cannot overflow."""
_OPPOSITE = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
_MARGINS = {"ge": [(1, 0)], "gt": [(1, -1)], "le": [(-1, 0)], "lt": [(-1, -1)], "ne": []}
_MARGINS["eq"] = _MARGINS["ge"] + _MARGINS["le"]
"""A comparison as margins `sign * (left - right) + shift`."""


class _Given(Lookup):
    """An integer from the data, such as a sequence's length. It may be anything."""

    def bounds(self) -> tuple[Poly, Poly]:
        raise Unbounded


@dataclass(frozen=True)
class Limit:
    """A key is seen only from `at` on, or if `is_upper`, only before it."""

    at: Poly
    is_upper: bool
    rises: bool | None
    """Whether later queries have later limits or earlier ones, if that can be told."""


Band = list[Limit]
"""Limits that all apply."""


class KeyBounds:
    def __init__(self, axes: AttentionAxes) -> None:
        self._axes = axes

    def bands(self, fact: Fact) -> list[Band]:
        """The fact is so exactly where a key lies in one of these. None, if they cannot be told."""
        test, truth = fact
        if parts := ops.operands(test, "or" if truth else "and"):
            found = [self._all_of(implied(part, truth)) for part in parts]
            return [band for bands in found for band in bands] if all(found) else []
        limits = [self._limit(margin) for margin in _margins(test, truth)]
        return [list(filter(None, limits))] if limits and all(limits) else []

    def _all_of(self, facts: Sequence[Fact]) -> list[Band]:
        found = [self.bands(fact) for fact in facts]
        if len(found) == 1:
            return found[0]
        return [[x for (band,) in found for x in band]] if all(len(b) == 1 for b in found) else []

    def _limit(self, margin: Poly) -> Limit | None:
        """Solves `margin >= 0` for the key, which may appear as the number of its block."""
        key, query = self._axes.key, self._axes.query
        blocks = (a for a in margin.atoms() if isinstance(a, Floor) and a.numerator == key.poly)
        block = next(blocks, key)
        sign = margin.stride(block).constant
        if sign not in (1, -1):
            return None
        rest = margin - block.poly * sign
        width = block.denominator if isinstance(block, Floor) else 1
        at = (-rest if sign == 1 else rest + 1) * width
        if not variables_of(at) <= {query, *self._axes.batch}:
            return None
        return Limit(at, sign == -1, _rises(at, query))

    def source(self, body: Body, limit: Limit, first_query: str, everywhere: bool) -> str:
        """The limit of the query that sees the most, or with `everywhere` the least."""
        latest = limit.is_upper != everywhere
        query = Symbol(first_query).poly + (Symbol("BLOCK_M").poly - 1) * (limit.rises == latest)

        def named(atom: Atom) -> Poly | None:
            if isinstance(atom, _Given):
                return Symbol(body.named(atom.value)).poly
            return query if atom == self._axes.query and limit.rises is not None else None

        source = body.index(limit.at.substitute(named))
        if limit.rises is None:
            source = f"tl.{'max' if latest else 'min'}({source})"
        if any(isinstance(atom, _Given) for atom in limit.at.atoms()):
            keys = body.index(self._axes.key.extent)
            source = f"tl.minimum(tl.maximum({source}, 0), {keys})"
        if not source.startswith("tl."):
            return source
        hint = ("all_see" if everywhere else "some_see") + ("_until" if limit.is_upper else "_from")
        return body.let(hint, f"{source}.to(tl.int32)")


def _rises(limit: Poly, query: Atom) -> bool | None:
    moving = [m for m in limit.strides if any(query in variables_of(a.poly) for a in m)]
    if not all(len(m) == 1 and _follows(m[0], query) for m in moving):
        return None
    if all(nonnegative(limit.strides[m]) for m in moving):
        return True
    return False if all(nonnegative(-limit.strides[m]) for m in moving) else None


def _follows(atom: Atom, query: Atom) -> bool:
    """Whether it is the query's position, or the number of its block."""
    return atom == query or (isinstance(atom, Floor) and atom.numerator == query.poly)


def _margins(test: Expr, truth: bool) -> list[Poly]:
    if isinstance(test, Holds):
        return [test.margin if truth else -test.margin - 1]
    if not isinstance(test, Op) or test.name not in _OPPOSITE:
        return []
    if test.args[0].dtype not in ("int32", "int64"):
        return []
    gap = _integer(test.args[0]) - _integer(test.args[1])
    name = test.name if truth else _OPPOSITE[test.name]
    return [gap * sign + shift for sign, shift in _MARGINS[name]]


def _integer(value: Expr) -> Poly:
    if (index := as_index(value)) is not None:
        return index
    for name, sign in (("add", 1), ("sub", -1)):
        if parts := ops.operands(value, name):
            return _integer(parts[0]) + _integer(parts[1]) * sign
    above = ops.op("maximum", ops.cast(value, "int64"), -FARTHEST)
    return _Given(ops.op("minimum", above, FARTHEST), ZERO).poly
