"""Rewrites of the op graph that change the algorithm and keep the values."""

from collections.abc import Callable

from warpwright.analysis.opgraph import OpGraph
from warpwright.contract.plugins import Plugins

Rewrite = Callable[[OpGraph], OpGraph]
"""Returns its argument where it does not apply."""

REWRITES = Plugins[Rewrite](
    "rewrite",
    {
        "complex": "warpwright.synthesis.rewrites.complex_numbers:in_real_numbers",
        "loops": "warpwright.synthesis.rewrites.loops:roll_loops",
        "sums": "warpwright.synthesis.rewrites.algebra:sum_before_multiplying",
        "pooling": "warpwright.synthesis.rewrites.pooling:pool_filters",
        "association": "warpwright.synthesis.rewrites.algebra:reassociate",
        "sorts": "warpwright.synthesis.rewrites.selection:top_for_sort",
    },
)
SYNTHETIC = "~"
"""Begins the name of a node that only a lowering rule can run, never the library."""


def rewritten(graph: OpGraph) -> OpGraph:
    for rewrite in REWRITES.load_all().values():
        graph = rewrite(graph)
    return graph
