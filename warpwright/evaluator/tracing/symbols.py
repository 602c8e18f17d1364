"""Names the sizes that differ between cells, after the task's own constants where it can."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import gcd

from warpwright.analysis.opgraph import RESERVED_NAMES, OpGraph, Sym
from warpwright.analysis.sizes import Floor, Poly, Symbol, poly
from warpwright.evaluator.tracing.specimen import Specimen

Series = tuple[int, ...]
"""One value for each specimen."""


@dataclass(frozen=True)
class Symbols:
    slots: dict[str, Poly]
    """The slots that vary, in terms of the symbols."""
    values: dict[str, dict[str, int]]
    """Each symbol's value, by cell label."""
    free: frozenset[str]
    """Symbols that may take any value of a range, so that nothing divides them for sure."""

    @classmethod
    def fit(cls, specimens: Sequence[Specimen], free: set[str]) -> Symbols:
        """Slots that keep their proportion or distance across all specimens share a symbol."""
        series = {slot: tuple(s.slots[slot] for s in specimens) for slot in specimens[0].slots}
        varying = {slot: v for slot, v in series.items() if len(set(v)) > 1 and min(v) > 0}
        constants = _constant_series(specimens)
        bases: dict[str, Series] = {}
        slots = {}
        for slot in sorted(varying, key=lambda slot: varying[slot][0]):
            values = varying[slot]
            named = [name for name, own in constants.items() if own == values]
            known = [name for name, own in (bases | constants).items() if _multiple(values, own)]
            shifted = [name for name, own in (bases | constants).items() if _beyond(values, own)]
            name = next(
                iter([*(n for n in named if n in bases), *named, *known, *shifted]),
                _identifier(slot),
            )
            base = bases.setdefault(name, constants.get(name, values))
            factor = values[0] // base[0] if _multiple(values, base) else 1
            slots[slot] = Symbol(name).poly * factor + (values[0] - factor * base[0])
        cells = {s.label: {n: v[at] for n, v in bases.items()} for at, s in enumerate(specimens)}
        unnamed = {name for name in bases if name not in constants and free}
        return cls(slots, cells, frozenset(free | unnamed))

    def factored(self, graph: OpGraph) -> Symbols | None:
        """With `hidden` as `128 * hidden_by_128`, if the graph divides it and all cells allow."""
        for quotient in _quotients(graph):
            found = [(m, k) for m, k in quotient.numerator.terms.items() if m]
            if len(found) != 1 or len(found[0][0]) != 1 or len(quotient.denominator.terms) != 1:
                continue
            (symbol,), factor = found[0]
            divisor = quotient.denominator // gcd(factor, *quotient.denominator.terms.values())
            if not isinstance(symbol, Symbol) or symbol.name in self.free:
                continue
            if all(sizes[symbol.name] % divisor.at(sizes) == 0 for sizes in self.values.values()):
                return self._with_factor(symbol, divisor)
        return None

    def _with_factor(self, symbol: Symbol, divisor: Poly) -> Symbols:
        share = Symbol(_identifier(f"{symbol.name}_by_{divisor}"))
        slots = {
            slot: size.substitute(lambda atom: share.poly * divisor if atom == symbol else None)
            for slot, size in self.slots.items()
        }
        values = {
            label: {name: value for name, value in sizes.items() if name != symbol.name}
            | {share.name: sizes[symbol.name] // divisor.at(sizes)}
            for label, sizes in self.values.items()
        }
        return Symbols(slots, values, self.free)


def _constant_series(specimens: Sequence[Specimen]) -> dict[str, Series]:
    series = {name: [s.constants.get(name) for s in specimens] for name in specimens[0].constants}
    return {
        name: whole
        for name, values in series.items()
        if name not in RESERVED_NAMES
        and len(whole := tuple(v for v in values if type(v) is int and v > 0)) == len(values)
    }


def _multiple(values: Series, base: Series) -> bool:
    ratios = {Fraction(value, unit) for value, unit in zip(values, base, strict=True)}
    return len(ratios) == 1 and ratios.pop().denominator == 1


def _beyond(values: Series, base: Series) -> bool:
    gaps = {value - start for value, start in zip(values, base, strict=True)}
    return len(gaps) == 1 and gaps.pop() > 0


def _identifier(source: str) -> str:
    return re.sub(r"\W+", "_", source.removeprefix("self.").replace(".shape[", "_dim")).strip("_")


def _quotients(graph: OpGraph) -> Iterator[Floor]:
    sizes = [extent for kind in graph.types().values() for extent in kind.shape]
    for node in graph.nodes:
        sizes += [atom.sym for atom in node.atoms if isinstance(atom, Sym) and not atom.is_float]
    for size in dict.fromkeys(sizes):
        yield from (atom for atom in poly(size).atoms() if isinstance(atom, Floor))
