"""Recovers a Python loop over time from the steps that tracing unrolled.

The steps become operators over a leading time axis. Each state is a "carried" node. A "recurrence"
node lets lowering make a scan of a state that is linear in itself; whatever still depends on a
carried state at a "steps" or a "final" node is computed step by step.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from warpwright.analysis.opclasses import op_class
from warpwright.analysis.opgraph import Argument, Extent, Node, OpGraph, Ref, TensorType, needed
from warpwright.analysis.sizes import poly
from warpwright.synthesis.rewrites import SYNTHETIC
from warpwright.synthesis.rewrites.assignments import with_stacks
from warpwright.synthesis.rewrites.steps import FEWEST_STEPS, NoLoop, Steps, place_of, repeated

WIDEST_LANE = 256
"""A step can sum a state over this many elements, which one program then holds."""
_SHAPED_BY_TYPE = ("view", "_unsafe_view", "unsqueeze", "squeeze", "expand", "alias")
_REDUCTIONS = ("sum", "mean", "amax", "amin")
_POSITIONAL = ("repeat", "tril", "triu", "constant_pad_nd")
_AXES = {"dim", "dims", "indices", "shape", "size"}
"""An operator with such an argument is not element-wise."""


def roll_loops(graph: OpGraph) -> OpGraph:
    rolled = plain = with_stacks(graph)
    finals: dict[str, list[Node]] = {}  # put in last: another stack may be of the same steps
    while loop := next(_stacked_loops(rolled), None):
        rolled = _with(rolled, loop.nodes)
        finals |= loop.finals
    rolled = _with(rolled, [node for nodes in finals.values() for node in nodes])
    while shorter := next(_without_a_loop(rolled), None):
        rolled = shorter
    return graph if rolled.nodes == plain.nodes else rolled


def _stacked_loops(graph: OpGraph) -> Iterator[_Loop]:
    for node in graph.nodes:
        if node.family in ("stack", "cat") and len(node.reads) >= FEWEST_STEPS:
            for backward in (False, True):
                with contextlib.suppress(NoLoop):
                    steps = Steps(graph, node.reads[:: -1 if backward else 1])
                    yield _Loop(steps, node.name, node, backward)


def _without_a_loop(graph: OpGraph) -> Iterator[OpGraph]:
    """Of these loops only the last states are used."""
    for items in repeated(graph):
        with contextlib.suppress(NoLoop):
            finals = _Loop(Steps(graph, items), items[-1]).finals
            shorter = _with(graph, [node for nodes in finals.values() for node in nodes])
            if items[len(items) // 2] not in shorter.types():
                yield shorter


def _with(graph: OpGraph, nodes: Iterable[Node]) -> OpGraph:
    """A node takes the place of one with its name."""
    return graph.model_copy(update={"nodes": needed([*graph.nodes, *nodes], graph.roots)})


class _Loop:
    def __init__(
        self, steps: Steps, name: str, stack: Node | None = None, backward: bool = False
    ) -> None:
        """With `backward`, the last value of the stack was computed first."""
        self.steps, self.name, self.types = steps, name, steps.types
        self.nodes: list[Node] = []
        self.timed = {
            before: self._add("carried", {"name": before}, self._over_steps(before))
            for before in steps.states
        }
        """For each value of the last step, its value in every step, along a leading axis."""
        self.stateful = set(steps.states)
        for own, node in steps.body.items():
            self.stateful.update([own] if self.stateful & {*node.reads} else [])
        self.updating = steps.behind(steps.states.values(), stop=steps.states)
        scans = stack is not None and self._may_scan()
        for before, after in steps.states.items():
            update = self._over_time(after)
            self.timed[after] = self._recurrence(before, update) if scans else update
        result = self._over_time(steps.items[-1])
        if stack:
            self._restack(self._closed(result), stack, backward)
        ends = {after: self._final(old, result) for old, after in steps.states.items()}
        self.finals = {name: [*self.nodes, self._as(name, end)] for name, end in ends.items()}
        """For each state that the loop ends with, the nodes that give it."""

    def _may_scan(self) -> bool:
        """Whether each state goes its own way, and is better stored than summed as it goes by."""
        steps, states = self.steps, self.steps.states
        read = {old: steps.behind([after], states) & {*states} for old, after in states.items()}
        result = steps.behind(steps.items[-1:], stop=[*states, *states.values()])
        apart = all(found == {old} for old, found in read.items()) and not result & {*states}
        lanes = {self._summed(steps.body[name]) for name in self.stateful - {*states}} - {0}
        return apart and not (len(lanes) == 1 and lanes.pop() <= WIDEST_LANE)

    def _summed(self, node: Node) -> float:
        """How many elements a node sums over; more than any if it reduces in another way."""
        if self._by_vector(node):
            length = poly(self.types[node.reads[0]].shape[-1]).constant
        elif node.family in ("sum", "mean"):
            given, left = (self.types[n].elements for n in (node.reads[0], node.name))
            length = (given // left).constant
        else:
            length = None if op_class(node) == "reduction" else 1
        return 0 if length == 1 else length or float("inf")

    def _add(self, op: str, args: dict[str, Argument], kind: TensorType) -> str:
        name = f"{SYNTHETIC}{self.name}.{len(self.nodes)}"
        self.nodes.append(Node(name=name, op=op, args=args, type=kind))
        self.types[name] = kind
        return name

    def _as(self, name: str, value: str) -> Node:
        args: dict[str, Argument] = {"self": Ref(ref=value)}
        return Node(name=name, op="view.default", args=args, type=self.types[name])

    def _view(self, name: str, shape: Iterable[Extent]) -> str:
        kind = TensorType(shape=tuple(shape), dtype=self.types[name].dtype)
        return self._add("view.default", {"self": Ref(ref=name)}, kind)

    def _over_steps(self, name: str, rank: int = 0) -> TensorType:
        kind = self.types[name]
        shape = (len(self.steps.items), *[1] * (rank - len(kind.shape)), *kind.shape)
        return TensorType(shape=shape, dtype=kind.dtype)

    def _recurrence(self, before: str, update: str) -> str:
        args: dict[str, Argument] = {
            "update": Ref(ref=update),
            "state": Ref(ref=self.timed[before]),
        }
        args |= {"start": Ref(ref=self.steps.starts[before]), "skipped": self.steps.skipped}
        return self._add("recurrence", args, self.types[update])

    def _system(self) -> dict[str, Argument]:
        states = self.steps.states
        return {
            "states": tuple(Ref(ref=self.timed[before]) for before in states),
            "starts": tuple(Ref(ref=self.steps.starts[before]) for before in states),
            "updates": tuple(Ref(ref=self.timed[after]) for after in states.values()),
            "skipped": self.steps.skipped,
        }

    def _closed(self, timed: str) -> str:
        """The value in terms of no carried state."""
        return self._add("steps", {"self": Ref(ref=timed), **self._system()}, self.types[timed])

    def _final(self, before: str, result: str) -> str:
        args: dict[str, Argument] = {"self": Ref(ref=self.timed[before]), "beside": Ref(ref=result)}
        return self._add("final", args | self._system(), self.types[before])

    def _varies(self, name: str) -> bool:
        return name in self.steps.body or name in self.steps.states

    def _over_time(self, name: str) -> str:
        if name not in self.timed:
            node = self.steps.body[name]
            if name in self.steps.strides:
                self.timed[name] = self._sliced(node)
            elif self._by_vector(node):
                self.timed[name] = self._summed_products(node)
            elif node.family in ("mm", "addmm"):
                self.timed[name] = self._one_product(node)
            else:
                self.timed[name] = self._applied(node)
        return self.timed[name]

    def _sliced(self, node: Node) -> str:
        args: dict[str, Argument] = {"self": node.args["self"], "dim": node.args["dim"]}
        args |= {"last": place_of(node), "stride": self.steps.strides[node.name]}
        return self._add("slices", args, self._over_steps(node.name))

    def _by_vector(self, node: Node) -> bool:
        """Whether it is a product with a vector on one side, and no layer's."""
        if node.op not in ("mm.default", "bmm.default"):
            return False
        left, right = (self.types[name].shape for name in node.reads)
        is_layer = node.family == "mm" and not self._varies(node.reads[1])
        return 1 in (*left[-2:], right[-1]) and not is_layer

    def _summed_products(self, node: Node) -> str:
        left, right = (self._over_time(n) if self._varies(n) else n for n in node.reads)
        first, second = self.types[left].shape, self.types[right].shape
        result = self._over_steps(node.name)
        terms = TensorType(shape=(*result.shape[:-1], *second[-2:]), dtype=result.dtype)
        factors: dict[str, Argument] = {
            "self": Ref(ref=self._view(left, (*first, 1))),
            "other": Ref(ref=self._view(right, (*second[:-2], 1, *second[-2:]))),
        }
        products = Ref(ref=self._add("mul.Tensor", factors, terms))
        return self._add("sum.dim_IntList", {"self": products, "dim": (-2,)}, result)

    def _one_product(self, node: Node) -> str:
        """A layer that every step applies is applied once, to the rows of all steps."""
        *bias, left, right = node.reads
        feeds_back = left in self.stateful and node.name in self.updating
        plain_bias = all(len(self.types[name].shape) < 2 for name in bias)
        if feeds_back or not plain_bias or any(map(self._varies, (*bias, right))):
            raise NoLoop
        operand = self._over_time(left)
        operand = self._closed(operand) if left in self.stateful else operand
        result = self._over_steps(node.name)
        rows = poly(result.shape[1]) * len(self.steps.items)
        count = rows.constant or str(rows)
        flat = self._view(operand, (count, self.types[left].shape[1]))
        name = f"{self.name}.{len(self.nodes)}"
        self.types[name] = TensorType(shape=(count, result.shape[2]), dtype=result.dtype)
        changes = {"name": name, "type": self.types[name]}
        self.nodes.append(node.renamed({left: flat}).model_copy(update=changes))
        return self._view(name, result.shape)

    def _applied(self, node: Node) -> str:
        op, args = self._with_time_axis(node)
        broadcasts = op_class(node) == "pointwise" or node.family == "expand"
        rank = len(self.types[node.name].shape) if broadcasts else 0
        for key, arg in args.items():
            if isinstance(arg, Ref) and self._varies(arg.ref):
                shape = self._over_steps(arg.ref, rank).shape
                args[key] = Ref(ref=self._view(self._over_time(arg.ref), shape))
        return self._add(op, args, self._over_steps(node.name))

    def _with_time_axis(self, node: Node) -> tuple[str, dict[str, Argument]]:
        """The operator and its arguments, for operands with one more axis in front."""
        args, family = dict(node.args), node.family
        dims = args.get("dims", args.get("dim"))
        if dims and not all(self.types[name].shape for name in node.reads):
            raise NoLoop  # the last axis of a single number would become time
        if family in (*_REDUCTIONS, "permute") and isinstance(dims, tuple) and dims:
            moved = tuple(d + (d >= 0) for d in dims if isinstance(d, int))
            return node.op, args | ({"dims": (0, *moved)} if "dims" in args else {"dim": moved})
        if family in ("slice", "select") and isinstance(dims, int):
            return node.op, args | {"dim": dims + (dims >= 0)}
        if family in ("transpose", "t") and len(self.types[node.name].shape) > 1:
            pair = {key: args.get(key, default) for key, default in (("dim0", 0), ("dim1", 1))}
            moved_pair = {key: d + (d >= 0) for key, d in pair.items() if isinstance(d, int)}
            return "transpose.int", args | moved_pair
        by_element = op_class(node) == "pointwise" and family not in _POSITIONAL
        if family in _SHAPED_BY_TYPE or (by_element and not _AXES & args.keys()):
            return node.op, args
        raise NoLoop

    def _with_first_steps(self, timed: str) -> str:
        """With the results of the irregular steps, which stay unrolled, in their places."""
        kind, items, skipped = self.types[timed], self.steps.items, self.steps.skipped
        if any(self.types[item] != self.types[items[-1]] for item in items):
            raise NoLoop
        pieces = [self._view(item, (1, *kind.shape[1:])) for item in items[:skipped]]
        rest = TensorType(shape=(len(items) - skipped, *kind.shape[1:]), dtype=kind.dtype)
        cut: dict[str, Argument] = {"dim": 0, "start": skipped, "end": None, "step": 1}
        pieces.append(self._add("slice.Tensor", {"self": Ref(ref=timed), **cut}, rest))
        joined = tuple(Ref(ref=piece) for piece in pieces)
        return self._add("cat.default", {"tensors": joined, "dim": 0}, kind)

    def _restack(self, timed: str, stack: Node, backward: bool) -> None:
        kind = self.types[timed]
        if self.steps.skipped:
            timed = self._with_first_steps(timed)
        if backward:
            timed = self._add("flip.default", {"self": Ref(ref=timed), "dims": (0,)}, kind)
        dim = stack.args["dim"]
        assert isinstance(dim, int)
        order = list(range(1, len(kind.shape)))
        order.insert(dim % len(self.types[stack.name].shape), 0)
        moved = TensorType(shape=tuple(kind.shape[axis] for axis in order), dtype=kind.dtype)
        timed = self._add("permute.default", {"self": Ref(ref=timed), "dims": tuple(order)}, moved)
        self.nodes.append(self._as(stack.name, timed))
