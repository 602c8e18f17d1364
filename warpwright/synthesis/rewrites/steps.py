"""Tells whether some values of a graph are the results of one step, repeated.

The last step stands for all. It reads values that every step reads, slices that move along by a
fixed stride, and states: values that the step before it computed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from warpwright.analysis.opgraph import Argument, Node, OpGraph, Ref
from warpwright.synthesis.rewrites import SYNTHETIC

FEWEST_STEPS = 4
FEWEST_UNSTACKED = 16
"""A shorter loop of which only the end is used does as well unrolled."""
MOST_IRREGULAR = 2
"""So many of the first steps may differ from the rest, as where a state starts as the number 0."""
LONGEST_STEP = 200


class NoLoop(Exception):
    """The steps are not one step repeated."""


def place_of(node: Node) -> int | None:
    """Where a node that picks or assigns one slice does so."""
    family = node.family.removesuffix("_scatter")
    index, start, end = (node.args.get(key) for key in ("index", "start", "end"))
    if family == "select" and isinstance(index, int):
        return index
    single = family == "slice" and isinstance(start, int) and start >= 0 and end == start + 1
    return start if single and isinstance(start, int) else None


class Steps:
    def __init__(self, graph: OpGraph, items: Sequence[str]) -> None:
        """`items` has the result of each step, in the order of time. Raises `NoLoop`."""
        self.items, self.types = items, graph.types()
        self._nodes = {node.name: node for node in graph.nodes}
        self._earlier = self.behind([items[-2]])
        self._partners: dict[str, str] = {}
        """What the values of the last step are called in the one before."""
        self.body: dict[str, Node] = {}
        """The nodes of the last step, operands first."""
        self.strides: dict[str, int] = {}
        """How far each of its slices moves in a step."""
        self._learn(items[-1], items[-2])
        following = {partner: own for own, partner in self._partners.items()}
        read = [name for name in self._partners if name not in self.body]
        if items[-1] not in self.body or not all(name in following for name in read):
            raise NoLoop
        self.states = {before: following[before] for before in read}
        """For each state as a step reads it, the state as the step leaves it."""
        regular = list(self._regular())
        self.skipped = len(items) - len(regular)
        """How many of the first steps are not like the last."""
        if self.skipped > MOST_IRREGULAR or len(regular) < len(self.states) + 2:
            raise NoLoop
        self.starts = {before: regular[-1][before] for before in self.states}

    def behind(self, names: Iterable[str], stop: Iterable[str] = ()) -> set[str]:
        """These values and all that they are computed from, not looking into those of `stop`."""
        found, pending, closed = set(), list(names), set(stop)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                if name in self._nodes and name not in closed:
                    pending += self._nodes[name].reads
        return found

    def _learn(self, own: str, earlier: str, depth: int = 0) -> None:
        """Walk the last two steps side by side."""
        if own == earlier or own in self._partners:
            return
        self._partners[own] = earlier
        if own in self._earlier and not self._is_stateless(own, earlier):
            return
        node, other = self._alike(own, earlier)
        if depth > LONGEST_STEP or len(self.body) > LONGEST_STEP:
            raise NoLoop
        if (stride := _stride(node, other)) is not None:
            self.strides[own] = stride
        else:
            for pair in zip(node.reads, other.reads, strict=True):
                self._learn(*pair, depth + 1)
        self.body[own] = node

    def _is_stateless(self, own: str, earlier: str) -> bool:
        """What two steps both take from the slices alone, each can compute for itself."""
        pending = [(own, earlier)]
        seen: set[tuple[str, str]] = set()
        while pending and len(seen) < LONGEST_STEP:
            if (pair := pending.pop()) in seen or pair[0] == pair[1]:
                continue
            seen.add(pair)
            try:
                node, other = self._alike(*pair)
            except NoLoop:
                return False
            if _stride(node, other) is None:
                pending += zip(node.reads, other.reads, strict=True)
        return not pending

    def _alike(self, own: str, actual: str) -> tuple[Node, Node]:
        node, other = self._nodes.get(own), self._nodes.get(actual)
        if not node or not other or not node.type or _likeness(node) != _likeness(other):
            raise NoLoop
        if _stride(node, other) is None and _settings(node) != _settings(other):
            raise NoLoop
        return node, other

    def _regular(self) -> Iterator[dict[str, str]]:
        """The steps that are like the last, from that one back."""
        later: dict[str, str] = {}
        for distance, item in enumerate(reversed(self.items)):
            try:
                names = self._matched(item, distance)
            except NoLoop:
                return
            if later and any(names[after] != later[old] for old, after in self.states.items()):
                return
            yield (later := names)

    def _matched(self, item: str, distance: int) -> dict[str, str]:
        """What each value of the last step is called in the step that gives `item`."""
        names = {self.items[-1]: item}
        for own in reversed(self.body):
            node, other = self._alike(own, names[own])
            if own in self.strides:
                if _stride(node, other) != distance * self.strides[own]:
                    raise NoLoop
                continue
            if _settings(node) != _settings(other):
                raise NoLoop
            for read, actual in zip(node.reads, other.reads, strict=True):
                expected = names.setdefault(read, actual) if read in self._partners else read
                if actual != expected or self.types[actual] != self.types[read]:
                    raise NoLoop
        return names


def repeated(graph: OpGraph) -> Iterator[list[str]]:
    """Values that look alike, as those of a loop that stacks nothing do. Late ones go first."""
    ops = {node.name: node.op for node in graph.nodes}
    groups: Mapping[object, list[str]] = defaultdict(list)
    for node in reversed(graph.nodes):
        in_a_step = node.name.startswith(SYNTHETIC)  # a loop within a step stays unrolled
        if node.type and node.family not in ("select", "slice") and not in_a_step:
            operands = tuple(ops.get(name) in ("select.int", "slice.Tensor") for name in node.reads)
            groups[_likeness(node), str(_settings(node)), operands].append(node.name)
    for members in groups.values():
        for each_step in range(1, 5):
            if len(items := members[::each_step]) >= FEWEST_UNSTACKED:
                yield items[::-1]


def _stride(node: Node, other: Node) -> int | None:
    """How far apart two picks from one tensor lie, if that is what the nodes are."""
    places = place_of(node), place_of(other)
    if places[0] is None or places[1] is None or node.family.endswith("_scatter"):
        return None
    same_axis = node.reads == other.reads and node.args["dim"] == other.args["dim"]
    return places[0] - places[1] if same_axis and (places[0] < 0) == (places[1] < 0) else None


def _likeness(node: Node) -> tuple[object, ...]:
    return node.op, node.type, len(node.reads)


def _settings(node: Node) -> dict[str, Argument]:
    return {key: arg for key, arg in node.args.items() if not isinstance(arg, Ref)}
