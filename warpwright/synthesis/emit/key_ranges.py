"""Which tiles of keys a tile of queries can skip, and which need no test of the mask."""

import math
from collections.abc import Iterator

from warpwright.analysis.sizes import Poly, Symbol
from warpwright.synthesis.emit import text
from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.ir.expr import Expr, variables_of
from warpwright.synthesis.ir.masks import to_live, where_all_hold
from warpwright.synthesis.ir.rewrite import Rewriter
from warpwright.synthesis.shapes import AttentionAxes


class KeyRanges:
    def __init__(self, axes: AttentionAxes, gate: Expr, score: Expr | None) -> None:
        self._axes = axes
        needed = to_live(gate, 0.0) if score is None else to_live(score, -math.inf)
        self.margins = [margin for margin in dict.fromkeys(needed) if self._is_band(margin)]
        """A key has no weight unless all of these are at least 0."""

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
        if self.margins or ragged:
            low, high = self._tiles(body, first_query, keys, everywhere=True)
            low = (
                first
                if low == "0"
                else body.let("inner_first", f"tl.minimum(tl.maximum({low}, {first}), {last})")
            )
            high = body.let("inner_last", f"tl.minimum(tl.maximum({high}, {low}), {last})")
        with body.block(f"for step in range({low}, {high})"):
            yield body.let("first_key", "step * BLOCK_N"), False, where_all_hold(self.margins)
        if not (self.margins or ragged):
            return
        body.comment("The tiles on an edge.")
        if low == first:
            with body.block(f"for step in range({high}, {last})"):
                yield body.let("first_key", "step * BLOCK_N"), True, Rewriter()
            return
        gap = body.let("gap", f"{high} - {low}")
        with body.block(f"for turn in range({first}, {last} - {gap})"):
            start = f"tl.where(turn < {low}, turn, turn + {gap}) * BLOCK_N"
            yield body.let("first_key", start), True, Rewriter()

    def _is_band(self, margin: Poly) -> bool:
        key, query = self._axes.key, self._axes.query
        rest = margin - margin.stride(key) * key.poly - margin.stride(query) * query.poly
        straight = (
            margin.stride(key).constant in (1, -1) and margin.stride(query).constant is not None
        )
        return straight and variables_of(rest) <= {*self._axes.batch}

    def _tiles(self, body: Body, first_query: str, keys: str, everywhere: bool) -> tuple[str, str]:
        """The tiles of keys that some query of the tile sees, or that all of them see whole."""
        key, query = self._axes.key, self._axes.query
        low, high = "0", keys
        for margin in self.margins:
            rises = (margin.stride(query).constant or 0) > 0
            at = Symbol(first_query).poly + (Symbol("BLOCK_M").poly - 1) * (rises != everywhere)
            rest = margin - margin.stride(key) * key.poly + margin.stride(query) * (at - query.poly)
            if margin.stride(key) == 1:
                low = f"tl.maximum({body.index(-rest)}, {low})"
            else:
                high = f"tl.minimum(tl.maximum({body.index(rest + 1)}, 0), {high})"
        if everywhere:
            return (
                low if low == "0" else f"tl.cdiv({low}, BLOCK_N)",
                f"{text.grouped(high)} // BLOCK_N",
            )
        last = body.let("last", f"tl.cdiv({high}, BLOCK_N)")
        return low if low == "0" else body.let(
            "first", f"tl.minimum({low} // BLOCK_N, {last})"
        ), last
