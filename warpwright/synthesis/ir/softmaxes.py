"""Sums over a row in which its maxima appear, as entropies and divergences have them.

Such a sum comes apart into terms `factor * gate * exp(x - max x) * (y - max y)`. The factor is the
same along the row, and the rest can be summed while the maxima are still rising. Differences from a
maximum are kept whole: multiplied out, they would cancel.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from itertools import product

from warpwright.analysis.sizes import Poly
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Column, Const, Expr, Reduce, const, find
from warpwright.synthesis.ir.program import Stage
from warpwright.synthesis.ir.rewrite import Rewriter

MOST_TERMS = 12
_ONE = const(1)


def peak_of(score: Expr) -> Reduce:
    return Reduce("float32", (score,), "max")


@dataclass(frozen=True)
class Term:
    gate: Expr = _ONE
    """It varies along the row, and needs no reduction."""
    weight: Expr | None = None
    """The `x` of `exp(x - max x)`."""
    centre: Expr | None = None
    """The `y` of `y - max y`."""

    @property
    def is_weight(self) -> bool:
        """Whether it is `exp(x - max x)` alone."""
        return self.weight is not None and self == Term(weight=self.weight)

    @property
    def scores(self) -> list[Expr]:
        return [score for score in (self.weight, self.centre) if score]

    @property
    def total(self) -> Reduce:
        factors = [self.gate]
        factors += [ops.op("exp", ops.sub(x, peak_of(x))) for x in [self.weight] if x]
        factors += [ops.sub(y, peak_of(y)) for y in [self.centre] if y]
        return Reduce("float32", (ops.mul(*factors),), "sum")


Terms = dict[Term, Expr]
"""With the factor of each."""


def in_one_pass(stage: Stage) -> Stage:
    return stage.rewritten(taken_apart(stage.columns))


def taken_apart(columns: Poly) -> Rewriter:
    """Takes every sum apart that can be, and row constants out of maxima."""

    def apart(node: Expr) -> Expr | None:
        if not isinstance(node, Reduce) or node.dtype != "float32" or not find(Reduce, node.args):
            return None
        if node.kind == "max" and (parts := ops.operands(node.args[0], "sub")):
            plain = not _by_column(parts[1]) and not find(Reduce, parts[:1])
            return ops.sub(peak_of(parts[0]), parts[1]) if plain else None
        terms = terms_of(node.args[0]) if node.kind == "sum" else None
        if not terms or not any(term.scores for term in terms):
            return None
        count = ops.size(columns, "float32")
        return ops.add(*(ops.mul(count if t == Term() else t.total, f) for t, f in terms.items()))

    return Rewriter(swap=apart)


def term_of(node: Reduce) -> Term | None:
    """The one term that a reduction sums, if it is such a sum and involves a maximum."""
    if node.kind != "sum" or not (terms := terms_of(node.args[0])):
        return None
    (term, factor), *others = terms.items()
    return term if not others and factor == _ONE and term.scores else None


@lru_cache(maxsize=1024)  # a value may be used many times over
def terms_of(value: Expr) -> Terms | None:
    if value.dtype != "float32":
        return None
    if not _by_column(value):
        return {Term(): value}
    if not find(Reduce, [value]):
        return {Term(value): _ONE}
    if (parts := ops.operands(value, "sub")) and (centred := _centred(*parts)):
        return centred
    if parts := ops.operands(value, "where"):
        return terms_of(parts[2]) if _is_a_limit(*parts) else None
    if (parts := ops.operands(value, "div")) and not _by_column(parts[1]):
        return _product(terms_of(parts[0]), {Term(): ops.div(1, parts[1])})
    for name, rule in _RULES.items():
        if parts := ops.operands(value, name):
            return rule(*map(terms_of, parts))
    return None


def _by_column(value: Expr) -> bool:
    return any(isinstance(axis, Column) for axis in value.variables)


def _centred(score: Expr, shift: Expr) -> Terms | None:
    """`score - shift`, where the shift is made from the score's maximum."""
    peak = peak_of(score)
    if _by_column(shift) or peak not in find(Reduce, [shift]) or find(Reduce, [score]):
        return None
    return {Term(centre=score): _ONE} | ({} if shift == peak else {Term(): ops.sub(peak, shift)})


def _is_a_limit(test: Expr, special: Expr, usual: Expr) -> bool:
    """Whether the choice is one of those by which `p log p` is 0 at 0, and NaN at NaN."""
    if not isinstance(special, Const):
        return False
    if (sides := ops.operands(test, "ne")) and special.value != special.value:
        return sides[0] == sides[1] and _is_weight(terms_of(sides[0]))
    sides = ops.operands(test, "eq")
    zero = bool(sides) and sides[1] == special == const(0) and _is_weight(terms_of(sides[0]))
    return zero and usual == ops.mul(sides[0], ops.op("log", sides[0]))


def _is_weight(terms: Terms | None) -> bool:
    return terms is not None and len(terms) == 1 and next(iter(terms)).is_weight


def _sum(left: Terms | None, right: Terms | None) -> Terms | None:
    if not left or not right:
        return None
    both = left | {t: _added(left[t], f) if t in left else f for t, f in right.items()}
    return both if len(both) <= MOST_TERMS else None


def _added(left: Expr, right: Expr) -> Expr:
    """`c log a - c log b` as `c log(a / b)`, for two softmaxes' totals.

    Between similar distributions each logarithm's rounding would exceed their difference.
    """
    a, b = _LogOfTotal.of(left), _LogOfTotal.of(right)
    if not a or not b or a.others != b.others or a.scale != -b.scale:
        return ops.add(left, right)
    above, below = (a, b) if a.scale > 0 else (b, a)
    return ops.mul(*a.others, ops.op("log", ops.div(above.total, below.total)), above.scale)


@dataclass(frozen=True)
class _LogOfTotal:
    """`scale * others * log(total)`, where the total is a softmax's: from 1 to the row's length."""

    scale: float
    others: tuple[Expr, ...]
    total: Expr

    @classmethod
    def of(cls, value: Expr) -> _LogOfTotal | None:
        factors = _factors(value)
        logarithms = [x for x in factors if ops.operands(x, "log")]
        if len(logarithms) != 1:
            return None
        scale = math.prod(x.value for x in factors if isinstance(x, Const))
        others = tuple(x for x in factors if not isinstance(x, Const) and x not in logarithms)
        (total,) = ops.operands(logarithms[0], "log")
        if (parts := ops.operands(total, "div")) and parts[0] == _ONE:
            scale, total = -scale, parts[1]
        term = term_of(total) if isinstance(total, Reduce) else None
        return cls(scale, others, total) if term and term.is_weight else None


def _factors(value: Expr) -> list[Expr]:
    return [x for part in ops.operands(value, "mul") for x in _factors(part)] or [value]


def _negated(terms: Terms | None) -> Terms | None:
    return terms and {term: ops.mul(factor, -1) for term, factor in terms.items()}


def _product(left: Terms | None, right: Terms | None) -> Terms | None:
    """Two sums are not multiplied out: the terms of `(x - mean)^2` would cancel."""
    if not left or not right or min(len(left), len(right)) > 1:
        return None
    products: list[Terms | None] = []
    for (a, first), (b, second) in product(left.items(), right.items()):
        if (a.weight and b.weight) or (a.centre and b.centre):
            return None
        term = Term(ops.mul(a.gate, b.gate), a.weight or b.weight, a.centre or b.centre)
        products.append({term: ops.mul(first, second)})
    return reduce(_sum, products)


def _exponential(terms: Terms | None) -> Terms | None:
    varying = [(term, factor) for term, factor in (terms or {}).items() if term != Term()]
    if not terms or len(varying) != 1:
        return None
    term, factor = varying[0]
    if factor != _ONE or replace(term, centre=None) != Term():
        return None
    return {Term(weight=term.centre): ops.op("exp", terms.get(Term(), const(0)))}


def _logarithm(terms: Terms | None) -> Terms | None:
    if not terms or not _is_weight(terms):
        return None
    ((term, factor),) = terms.items()
    return {Term(centre=term.weight): _ONE, Term(): ops.op("log", factor)}


_RULES: dict[str, Callable[..., Terms | None]] = {
    "add": _sum,
    "sub": lambda left, right: _sum(left, _negated(right)),
    "neg": _negated,
    "mul": _product,
    "exp": _exponential,
    "log": _logarithm,
}
