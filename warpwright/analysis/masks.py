"""How much of a tensor a mask built from positions alone leaves alive, by sampling it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from warpwright.analysis.opgraph import Argument, Code, Node, OpGraph, Ref, Sym
from warpwright.analysis.sizes import poly

SAMPLES = 1 << 16
MASKED = -1e9
"""A score this low is as good as minus infinity, and is often written for it."""
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "floor_divide": np.floor_divide,
    "remainder": np.remainder,
    "abs": np.abs,
    "neg": np.negative,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "bitwise_and": np.logical_and,
    "logical_and": np.logical_and,
    "bitwise_or": np.logical_or,
    "logical_or": np.logical_or,
    "bitwise_not": np.logical_not,
    "logical_not": np.logical_not,
    "where": np.where,
    "masked_fill": lambda values, mask, fill: np.where(mask, fill, values),
}
_SAME = ("_to_copy", "clone", "alias", "expand", "detach")
_DATA = 0.5
"""Stands for a finite value that depends on the inputs."""


def live_share(graph: OpGraph, name: str, sizes: Mapping[str, int]) -> float:
    """The share of a value's elements that are not masked whatever the inputs are."""
    sampler = _Sampler(graph, sizes)
    rng = np.random.default_rng(0)
    places = [rng.integers(max(extent, 1), size=SAMPLES) for extent in sampler.shape(name)]
    with np.errstate(all="ignore"):
        return float(np.mean(~(np.asarray(sampler.at(name, places), dtype=float) <= MASKED)))


class _Sampler:
    def __init__(self, graph: OpGraph, sizes: Mapping[str, int]) -> None:
        self.nodes = {node.name: node for node in graph.nodes}
        self.types, self.sizes = graph.types(), sizes
        self.positional: set[str] = set()
        for node in graph.nodes:
            if node.family.endswith("_like") or self.positional.issuperset(node.reads):
                self.positional.add(node.name)

    def shape(self, name: str) -> list[int]:
        return [poly(extent).at(self.sizes) for extent in self.types[name].shape]

    def at(self, name: str, places: list[Any]) -> Any:
        node = self.nodes.get(name)
        if node is None or not node.type:
            return _DATA
        if name not in self.positional and not self._applies_mask(node):
            return _DATA
        args = list(node.args.values())
        if node.family in _FUNCTIONS:
            operands = [arg for key, arg in node.args.items() if key != "alpha"]
            return _FUNCTIONS[node.family](*(self._operand(arg, places) for arg in operands))
        if node.family in _SAME or (node.family == "slice" and not node.args["start"]):
            return self._operand(args[0], places)
        return self._placed(node, places)

    def _applies_mask(self, node: Node) -> bool:
        if node.family in ("where", "masked_fill"):
            mask = node.args["condition" if node.family == "where" else "mask"]
            return isinstance(mask, Ref) and mask.ref in self.positional
        return node.family in _SAME or (
            node.family == "add" and not self.positional.isdisjoint(node.reads)
        )

    def _placed(self, node: Node, places: list[Any]) -> Any:
        args = node.args
        match node.family:
            case "arange":
                start, step = (self._operand(args.get(k, d), []) for k, d in _ARANGE_DEFAULTS)
                return start + places[0] * step
            case "unsqueeze":
                dim = self._operand(args["dim"], []) % len(places)
                return self.at(node.reads[0], places[:dim] + places[dim + 1 :])
            case "tril" | "triu":
                above = places[-1] - places[-2] - self._operand(args["diagonal"], [])
                keep = above <= 0 if node.family == "tril" else above >= 0
                return np.where(keep, self.at(node.reads[0], places), 0)
            case "ones" | "ones_like" | "zeros" | "zeros_like":
                return float(node.family.startswith("ones"))
            case "full" | "full_like" | "scalar_tensor":
                return self._operand(args.get("fill_value", args.get("s")), [])
        return _DATA

    def _operand(self, arg: Argument, places: list[Any]) -> Any:
        if isinstance(arg, Ref):
            shape = self.shape(arg.ref)
            own = places[len(places) - len(shape) :]
            return self.at(arg.ref, [p * (n > 1) for p, n in zip(own, shape, strict=True)])
        if isinstance(arg, Code):
            return -np.inf if "-inf" in arg.code else _DATA
        if isinstance(arg, Sym):
            return _DATA if arg.is_float else poly(arg.sym).at(self.sizes)
        return arg


_ARANGE_DEFAULTS = (("start", 0), ("step", 1))
