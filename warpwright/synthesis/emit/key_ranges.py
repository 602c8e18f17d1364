"""Which tiles of keys a tile of queries can skip, and which need no test of the mask."""

import math
from collections.abc import Iterator
from functools import reduce

from warpwright.synthesis.emit import text
from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.emit.key_bounds import Band, KeyBounds
from warpwright.synthesis.ir.expr import Expr, variables_of
from warpwright.synthesis.ir.masks import given, to_live
from warpwright.synthesis.ir.rewrite import Rewriter
from warpwright.synthesis.shapes import AttentionAxes


class KeyRanges:
    def __init__(self, axes: AttentionAxes, gate: Expr, score: Expr | None) -> None:
        self._axes, self._bounds = axes, KeyBounds(axes)
        needed = to_live(gate, 0.0) if score is None else to_live(score, -math.inf)
        self.facts = {fact: bands for fact in needed if (bands := self._bounds.bands(fact))}
        """A key has no weight unless all of these are so, each in one of its bands."""

    def loops(
        self, body: Body, first_query: str, ragged: bool, split: bool
    ) -> Iterator[tuple[str, bool, Rewriter]]:
        """Opens each loop over the keys in turn.

        Gives the tile's first key, whether the tile may lie on an edge, and a rewriter that takes
        out the tests which hold throughout that loop.
        """
        keys = text.size(self._axes.key.extent)
        first, last = self._tiles(body, first_query, keys, everywhere=False)
        if split:
            body.let("part", "tl.program_id(0) % PARTS")
            share = body.let("share", f"tl.cdiv({last} - {first}, PARTS)".replace(" - 0,", ","))
            end = last
            first = body.let(
                "own_first", f"tl.minimum({first} + part * {share}, {end})".replace("(0 + ", "(")
            )
            last = body.let("own_last", f"tl.minimum({first} + {share}, {end})")
        low, high = first, last
        if self.facts or ragged:
            low, high = self._tiles(body, first_query, keys, everywhere=True)
            low = (
                first
                if low == "0"
                else body.let("inner_first", f"tl.minimum(tl.maximum({low}, {first}), {last})")
            )
            high = body.let("inner_last", f"tl.minimum(tl.maximum({high}, {low}), {last})")
        with body.block(f"for step in range({low}, {high})"):
            yield body.let("first_key", "step * BLOCK_N"), False, given(self.facts)
        if not (self.facts or ragged):
            return
        body.comment("The tiles on an edge.")
        if low == first:
            with body.block(f"for step in range({high}, {last})"):
                yield body.let("first_key", "step * BLOCK_N"), True, Rewriter()
            return
        gap = body.let("gap", f"{high} - {low}")
        hole = self._hole(body, first_query, first, low)
        end, turn = f"{last} - {gap}" + (f" - {hole[1]}" if hole else ""), "turn"
        with body.block(f"for turn in range({first}, {end})"):
            if hole:
                turn = body.let("visit", f"tl.where(turn < {hole[0]}, turn, turn + {hole[1]})")
            start = f"tl.where({turn} < {low}, {turn}, {turn} + {gap}) * BLOCK_N"
            yield body.let("first_key", start), True, Rewriter()

    def _tiles(self, body: Body, first_query: str, keys: str, everywhere: bool) -> tuple[str, str]:
        """The tiles of keys that some query of the tile sees, or that all of them see whole."""
        low, high = "0", keys
        for bands in self.facts.values():
            chosen = [max(bands, key=self._moves)] if everywhere else bands
            ends = [self._ends(body, band, first_query, everywhere) for band in chosen]
            if start := _either("minimum", [lows for lows, _ in ends]):
                low = f"tl.maximum({start}, {low})"
            if stop := _either("maximum", [highs for _, highs in ends]):
                high = f"tl.minimum(tl.maximum({stop}, 0), {high})"
        if everywhere:
            return (
                low if low == "0" else f"tl.cdiv({low}, BLOCK_N)",
                f"{text.grouped(high)} // BLOCK_N",
            )
        last = body.let("last", f"tl.cdiv({high}, BLOCK_N)")
        first = low if low == "0" else body.let("first", f"tl.minimum({low} // BLOCK_N, {last})")
        return first, last

    def _hole(self, body: Body, first_query: str, first: str, low: str) -> tuple[str, str] | None:
        """The tiles between some first keys that all queries see and a window: where, how many."""
        for bands in self.facts.values():
            front, window = min(bands, key=self._moves), max(bands, key=self._moves)
            if len(bands) == 2 and front is not window:
                stop = self._ends(body, front, first_query, everywhere=False)[1]
                start = self._ends(body, window, first_query, everywhere=False)[0]
                if stop and start:
                    begin = f"tl.cdiv(tl.maximum({stop}, 0), BLOCK_N)"
                    hole = body.let("hole", f"tl.maximum({begin}, {first})")
                    end = f"tl.minimum(tl.maximum({start}, 0) // BLOCK_N, {low})"
                    return hole, body.let("unseen", f"tl.maximum({end} - {hole}, 0)")
        return None

    def _moves(self, band: Band) -> bool:
        return any(self._axes.query in variables_of(limit.at) for limit in band)

    def _ends(self, body: Body, band: Band, first_query: str, everywhere: bool) -> tuple[str, str]:
        """Where a band begins and ends; empty where it is open."""
        sources = {x: self._bounds.source(body, x, first_query, everywhere) for x in band}
        return (
            _either("maximum", [source for x, source in sources.items() if not x.is_upper]),
            _either("minimum", [source for x, source in sources.items() if x.is_upper]),
        )


def _either(extreme: str, sources: list[str]) -> str:
    if not sources or not all(sources):
        return ""
    return reduce(lambda left, right: f"tl.{extreme}({left}, {right})", sources)
