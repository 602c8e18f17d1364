"""Inputs that a reference overwrites only in part, as it does a key-value cache.

The graph is functional, so it spells such a write as a new tensor that differs in a few places.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import zip_longest

from warpwright.analysis.opclasses import op_class
from warpwright.analysis.opgraph import Extent, Node, OpGraph, Ref, TensorType

_RESHAPES = ("view.default", "_unsafe_view.default", "alias.default")
_INTO_WINDOW = {"slice_scatter.default": "slice.Tensor", "select_scatter.default": "select.int"}
_TAKES_A_SHAPE = re.compile(r"copy|fill|zero|new_\w+|\w+_like")
"""Operators that never look at the elements of their first operand."""


@dataclass
class Update:
    """How one input gets its last value."""

    parts: dict[str, TensorType] = field(default_factory=dict)
    """The nodes that write, each with the elements that it writes."""
    closings: set[str] = field(default_factory=set)
    """The nodes that only put a window back, after others have written into it."""
    stale: set[str] = field(default_factory=set)
    """The values that stand for the input, or a window on it, before its last write."""
    final: set[str] = field(default_factory=set)
    """Those that stand for it afterwards."""

    def nbytes(self, sizes: Mapping[str, int]) -> int:
        return sum(part.nbytes(sizes) for part in self.parts.values())


def partial_updates(graph: OpGraph, sizes: Mapping[str, int]) -> dict[str, Update]:
    """By input, where at most half of it is written and nothing reads it before the last write."""
    if not graph.mutations:
        return {}
    found, history = {}, _History(graph)
    for name, value in graph.mutations.items():
        first, update = history.unwound(value)
        is_small = 2 * update.nbytes(sizes) <= history.types[name].nbytes(sizes)
        if first != name or not (update.parts and is_small):
            continue
        if not any(history.is_read(stale, update) for stale in update.stale):
            found[name] = update
    return found


class _History:
    """The graph, indexed: an unrolled loop may write thousands of times."""

    def __init__(self, graph: OpGraph) -> None:
        self.types, self._kept = graph.types(), {*graph.roots, *graph.held}
        self._nodes = {node.name: node for node in graph.nodes}
        self._readers: dict[str, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for name in node.reads:
                self._readers[name].append(node)

    def unwound(self, name: str) -> tuple[str, Update]:
        """The value that this one was before its first write, and the writes since."""
        update = Update()
        while node := self._nodes.get(name):
            part = _written(node, self.types)
            if part is None and node.op not in _RESHAPES:
                break
            (update.stale if update.parts else update.final).add(name)
            if part and (inner := self._within_window(node)):
                update.closings |= {name, *inner.closings}
                update.parts |= inner.parts
                update.stale |= inner.stale | inner.final
            elif part:
                update.parts[name] = part
            name = node.reads[0]
        update.stale.add(name)
        return name, update

    def _within_window(self, node: Node) -> Update | None:
        """The writes behind `x[a][b] = y`, if this node puts `x[a]` back."""
        if node.op not in _INTO_WINDOW:
            return None
        start, inner = self.unwound(node.reads[1])
        window = self._nodes.get(start)
        where = {key: value for key, value in node.args.items() if key != "src"}
        is_same = window and (window.op, window.args) == (_INTO_WINDOW[node.op], where)
        return inner if inner.parts and is_same else None

    def is_read(self, name: str, update: Update) -> bool:
        """Whether a value's elements matter to anything but the update itself."""

        def reads(node: Node) -> bool:
            if node.name in update.closings:
                return False
            if name in node.reads[1:]:
                return True
            if node.name in update.stale or node.name in update.final:
                return False
            if op_class(node) == "view":
                return self.is_read(node.name, update)
            return not _TAKES_A_SHAPE.fullmatch(node.family)

        return name in self._kept or any(map(reads, self._readers[name]))


def _written(node: Node, types: Mapping[str, TensorType]) -> TensorType | None:
    """The elements that a node overwrites in its first operand, if that is all it does."""
    shape: tuple[Extent, ...] | None = None
    if node.op in (*_INTO_WINDOW, "scatter.src", "scatter.value"):
        shape = types[node.reads[1]].shape
    elif node.op == "index_copy.default":
        shape = types[node.reads[2]].shape or (1,)
    elif node.op == "index_put.default" and not node.args["accumulate"]:
        shape = _indexed_shape(node, types)
    return (
        TensorType(shape=shape, dtype=node.type.dtype) if shape is not None and node.type else None
    )


def _indexed_shape(node: Node, types: Mapping[str, TensorType]) -> tuple[Extent, ...] | None:
    indices, whole = node.args["indices"], types[node.reads[0]].shape
    assert isinstance(indices, tuple)
    given = {axis: types[x.ref] for axis, x in enumerate(indices) if isinstance(x, Ref)}
    if not given or any(index.dtype not in ("int32", "int64") for index in given.values()):
        return None
    aligned = zip_longest(*(index.shape[::-1] for index in given.values()), fillvalue=1)
    shared = [next((n for n in extents if n != 1), 1) for extents in aligned][::-1]
    others = [extent for axis, extent in enumerate(whole) if axis not in given]
    first = min(given) if max(given) - min(given) == len(given) - 1 else 0
    return (*others[:first], *shared, *others[first:])
