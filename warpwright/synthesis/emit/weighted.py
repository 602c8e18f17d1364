"""A statistic of several softmaxes of a row, and of sums that are weighted by them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.emit.statistics import LOWEST, Across, Exponential, Field
from warpwright.synthesis.ir.expr import Expr, Reduce, const
from warpwright.synthesis.ir.softmaxes import Term, peak_of


@dataclass(frozen=True)
class Weighted(Exponential):
    """Members are the maximum of each score, then the sums. So is the state, with more sums."""

    summed: tuple[Term, ...]

    @classmethod
    def of(cls, sums: Mapping[Reduce, Term]) -> Weighted:
        return cls((*map(peak_of, _scores(sums.values())), *sums), tuple(sums.values()))

    @cached_property
    def scores(self) -> Sequence[Expr]:
        return _scores(self.summed)

    @cached_property
    def _terms(self) -> list[Term]:
        """To follow a peak that rises, a centred term needs its uncentred twin."""
        own = (Term(weight=score) for score in self.scores)
        return list(dict.fromkeys([*own, *map(_twin, self.summed), *self.summed]))

    @cached_property
    def _gates(self) -> list[Expr]:
        """Without a weight even a gate of 1 is needed, to leave out the tile's overhang."""
        gated = (term for term in self._terms if term.gate != const(1) or not term.weight)
        return list(dict.fromkeys(term.gate for term in gated))

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (*self.scores, *self._gates)

    @property
    def fields(self) -> list[Field]:
        names = ("spread" if term.centre else "total" for term in self._terms)
        peaks = [Field("peak", "float32", LOWEST)] * len(self.scores)
        fields = peaks + [Field(name, "float32", "0.0") for name in names]
        return [replace(field, name=f"{field.name}_{n}") for n, field in enumerate(fields)]

    def masked(self, sources: Sequence[str], mask: str | None) -> list[str]:
        fills = ['float("-inf")'] * len(self.scores) + ["0.0"] * len(self._gates)
        pairs = zip(sources, fills, strict=True)
        return [f"tl.where({mask}, {x}, {fill})" if mask else x for x, fill in pairs]

    def of_tile(self, body: Body, tile: Sequence[str], across: Across) -> list[str]:
        tile = self._named(body, tile)
        highest = (across("fast_max", score) for score in tile[: len(self.scores)])
        peaks = [body.let("peak", f"tl.maximum({top}, {LOWEST})") for top in highest]
        return peaks + [body.let("total", across("sum", x)) for x in self._of(body, tile, peaks)]

    def merged(self, body: Body, states: Sequence[str], across: Across) -> list[str]:
        peaks = [body.let("peak", across("fast_max", own)) for own in states[: len(self.scores)]]
        moved = self._moved(body, states, peaks)
        return peaks + [body.let("total", across("sum", source)) for source in moved]

    def advance(self, body: Body, state: Sequence[str], tile: Sequence[str], lanes: Across) -> None:
        tile, count = self._named(body, tile), len(self.scores)
        peaks = [
            body.let("new_peak", f"tl.maximum({peak}, {lanes('fast_max', score)})")
            for peak, score in zip(state[:count], tile, strict=False)
        ]
        sums = zip(
            state[count:], self._moved(body, state, peaks), self._of(body, tile, peaks), strict=True
        )
        for name, old, new in reversed(list(sums)):  # a centred sum reads its twin's old value
            body.line(f"{name} = {old} + {lanes('sum', new)}")
        body.line(f"{', '.join(state[:count])} = {', '.join(peaks)}")

    def results(self, body: Body, state: Sequence[str]) -> list[str]:
        count = len(self.scores)
        pairs = zip(state[:count], state[count:], strict=False)
        peaks = [body.let("peak", f"_true_peak({peak}, {total})") for peak, total in pairs]
        return peaks + [state[count + self._terms.index(term)] for term in self.summed]

    def _named(self, body: Body, tile: Sequence[str]) -> list[str]:
        hints = ["scores"] * len(self.scores) + ["gate"] * len(self._gates)
        return [x if x.isidentifier() else body.let(n, x) for n, x in zip(hints, tile, strict=True)]

    def _relative(
        self, body: Body, values: Sequence[str], peaks: Sequence[str], hints: tuple[str, str]
    ) -> tuple[dict[Expr | None, str], dict[Expr | None, str]]:
        """By score: how far these values lie below the peaks, and the exponential of that."""
        triples = zip(self.scores, values, peaks, strict=False)
        below: dict[Expr | None, str] = {
            s: body.let(hints[0], f"{x} - {top}") for s, x, top in triples
        }
        return below, {score: body.let(hints[1], f"_exp({gap})") for score, gap in below.items()}

    def _of(self, body: Body, tile: Sequence[str], peaks: Sequence[str]) -> list[str]:
        """Each term over a tile."""
        below, weights = self._relative(body, tile, peaks, ("centred", "weights"))
        gates = dict(zip(self._gates, tile[len(self.scores) :], strict=True))
        sources = []
        for term in self._terms:
            gate = None if term.weight and term.gate == const(1) else gates[term.gate]
            source = " * ".join(filter(None, [gate, weights.get(term.weight)]))
            sources.append(f"_weigh({source}, {below[term.centre]})" if term.centre else source)
        return sources

    def _moved(self, body: Body, state: Sequence[str], peaks: Sequence[str]) -> list[str]:
        """Each sum of a state, relative to higher peaks."""
        below, decays = self._relative(body, state, peaks, ("fall", "decay"))
        sums = dict(zip(self._terms, state[len(peaks) :], strict=True))
        sources = []
        for term, total in sums.items():
            decay = f"{decays[term.weight]} * " if term.weight else ""
            twin = decay + sums[_twin(term)]
            shift = f" + _weigh({twin}, {below[term.centre]})" if term.centre else ""
            sources.append(decay + total + shift)
        return sources


def _scores(terms: Iterable[Term]) -> list[Expr]:
    return list(dict.fromkeys(score for term in terms for score in term.scores))


def _twin(term: Term) -> Term:
    return replace(term, centre=None)
