"""A traced reference as JSON: functional ATen operations over symbolic sizes."""

from collections.abc import Container, Iterable, Mapping
from math import prod
from typing import Literal

from warpwright.analysis.dtypes import itemsize
from warpwright.analysis.sizes import Poly, poly, product
from warpwright.contract.record import Record

RESERVED_NAMES = frozenset(
    {"torch", "triton", "tl", "math", "self", "min", "max", "float", "range"}
    | {"config", "device", "grid", "parts", "exchange", "spare", "slots", "results"}
    | {"ctx", "needs", "run", "programs", "chunk_start", "chunk_width"}
)
"""Names that generated code needs for itself, and so no symbol or tensor may have."""

Extent = int | str
"""A size: a number, or a Python expression over the graph's symbols."""


class Ref(Record):
    """The value of an input or of an earlier node."""

    ref: str


class Sym(Record):
    """A number that depends on sizes, as a Python expression over the graph's symbols."""

    sym: str
    is_float: bool = False


class Code(Record):
    """Any other argument as Python source: `torch.float32`, `float("inf")`, `device`."""

    code: str


Atom = Ref | Sym | Code | bool | int | float | str | None
Argument = Atom | tuple[Atom, ...]


class TensorType(Record):
    shape: tuple[Extent, ...]
    dtype: str

    @property
    def elements(self) -> Poly:
        return product(map(poly, self.shape))

    def numel(self, sizes: Mapping[str, int]) -> int:
        return prod(poly(extent).at(sizes) for extent in self.shape)

    def nbytes(self, sizes: Mapping[str, int]) -> int:
        return self.numel(sizes) * itemsize(self.dtype)


class Input(Record):
    name: str
    kind: Literal["argument", "parameter", "buffer", "constant", "upstream", "saved"]
    access: str
    """How `forward` reaches it: `x`, `pair[0]`, `self.norm.weight`."""
    type: TensorType


class Node(Record):
    name: str
    op: str
    """An ATen overload such as "add.Tensor", or "getitem" for one of a node's several results."""
    args: dict[str, Argument]
    """By the names in the operator's schema, in its order, with defaults filled in."""
    type: TensorType | None
    """`None` for a node with several results."""
    keywords: int = 0
    """How many of the last arguments can be given by name only."""

    @property
    def family(self) -> str:
        """The operator without its overload: "add"."""
        return self.op.partition(".")[0]

    @property
    def atoms(self) -> list[Atom]:
        """Its arguments, with those that are lists taken apart."""
        return [a for arg in self.args.values() for a in (arg if isinstance(arg, tuple) else [arg])]

    @property
    def reads(self) -> list[str]:
        """The names of the values among its arguments."""
        return [atom.ref for atom in self.atoms if isinstance(atom, Ref)]

    def renamed(self, names: Mapping[str, str]) -> "Node":
        """With other values in place of some that it reads."""

        def new(atom: Atom) -> Atom:
            return Ref(ref=names.get(atom.ref, atom.ref)) if isinstance(atom, Ref) else atom

        args = {
            k: tuple(map(new, a)) if isinstance(a, tuple) else new(a) for k, a in self.args.items()
        }
        return self.model_copy(update={"args": args})


def needed(nodes: Iterable[Node], roots: Iterable[str]) -> tuple[Node, ...]:
    """The nodes that the roots depend on, each after its operands and otherwise in their order."""
    waiting = {node.name: node for node in nodes}
    reached, pending = set(), list(roots)
    while pending:
        if (name := pending.pop()) in waiting and name not in reached:
            reached.add(name)
            pending += waiting[name].reads
    ordered: dict[str, Node] = {}
    for name in (name for name in waiting if name in reached):
        stack = [name]
        while stack:
            missing = [r for r in waiting[stack[-1]].reads if r in waiting and r not in ordered]
            if not missing:
                ordered.setdefault(stack[-1], waiting[stack[-1]])
                stack.pop()
            stack += reversed(missing)
    return tuple(ordered.values())


class Gradients(Record):
    """The backward pass of a graph, whose outputs are `forward`'s and then the gradients."""

    results: int
    """How many of the outputs `forward` returns."""
    upstream: dict[str, int]
    """For each input that is the gradient of an output, that output's place."""
    of: dict[str, str | None]
    """For each input that may require one, its gradient; `None` if no output depends on it."""


class OpGraph(Record):
    signature: str
    """The parameters of `forward` after `self`, as source."""
    inputs: tuple[Input, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    returns: str
    """The result's structure, as a format string over `outputs`: "({0}, {1})"."""
    mutations: dict[str, str] = {}
    """For each input that the reference changes in place, the value that it ends with."""
    guards: tuple[str, ...] = ()
    """Conditions on the symbols under which the graph is the reference."""
    assumed: dict[str, str] = {}
    """Plain Python values that the trace baked in: how `forward` reaches each, and its source."""
    integers: dict[str, Extent] = {}
    """Plain integers that follow the symbols: how `forward` reaches each, and its size."""
    modules: dict[str, str] = {}
    """The submodules whose code the graph stands for: how `forward` reaches each, and its class."""
    labels: dict[str, str] = {}
    """What generated code is to call some of the outputs."""
    held: dict[str, str] = {}
    """Values that generated code is to store once for all their readers, and what to call them."""
    gradients: Gradients | None = None

    @property
    def roots(self) -> list[str]:
        """The values that outlast a call."""
        return [*self.outputs, *self.mutations.values()]

    def without(self, outputs: Container[str]) -> "OpGraph":
        left = tuple(name for name in self.outputs if name not in outputs)
        nodes = needed(self.nodes, [*left, *self.mutations.values()])
        return self.model_copy(update={"outputs": left, "nodes": nodes})

    def types(self) -> dict[str, TensorType]:
        values: list[Input | Node] = [*self.inputs, *self.nodes]
        return {value.name: value.type for value in values if value.type}


class Variant(Record):
    """One graph, and the value of its symbols in each cell that it serves."""

    graph: OpGraph
    sizes: dict[str, dict[str, int]]


class Trace(Record):
    """Usually one variant serves all cells; a reference that branches on its shapes has several."""

    variants: tuple[Variant, ...] = ()
    failure: str | None = None
    """Why the reference could not be traced, if it could not."""

    def variant_for(self, cell: str) -> Variant | None:
        return next((variant for variant in self.variants if cell in variant.sizes), None)
