"""Walks a graph, applying each operator's rule, and leaves the rest to the library."""

import ast
import contextlib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from warpwright.analysis.dtypes import HALF
from warpwright.analysis.opclasses import op_class
from warpwright.analysis.opgraph import (
    RESERVED_NAMES,
    Argument,
    Code,
    Node,
    OpGraph,
    Ref,
    Sym,
    TensorType,
)
from warpwright.analysis.sizes import Poly, poly
from warpwright.analysis.updates import partial_updates
from warpwright.contract.syntax import parse_expression
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Buffer, Expr, Load, Unsupported, const, find, open_states
from warpwright.synthesis.ir.program import Call, Program, Stage, View, strides_of
from warpwright.synthesis.lowering.builder import RULES, Builder, Strategy
from warpwright.synthesis.lowering.pointwise import mapped
from warpwright.synthesis.lowering.tensor import Tensor
from warpwright.synthesis.lowering.updates import is_window, write_in_place
from warpwright.synthesis.rewrites import SYNTHETIC

DEEPEST = 48
"""A longer chain of operators is cut by a buffer, which bounds a kernel's length."""
MOST_REPEATED = 32
"""Loads. An element that takes more is stored, if it is read at several places."""
_MOVING = ("slice", "select", "flip", "permute", "transpose", "t", "constant_pad_nd")
_TRITON_TYPES = re.compile(r"bool|u?int8|int(16|32|64)|b?float(16|32|64)|float8_(e4m3fn|e5m2)")
_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"}


@dataclass(frozen=True, repr=False)
class _Source:
    """An argument that only the library can use."""

    text: str

    def __repr__(self) -> str:
        return self.text


def lower(graph: OpGraph, sizes: Mapping[str, int], strategy: Strategy) -> Program:
    return _Lowering(graph, sizes, strategy).program()


class _Lowering:
    def __init__(self, graph: OpGraph, sizes: Mapping[str, int], strategy: Strategy) -> None:
        self.graph, self.types = graph, graph.types()
        self.builder = Builder({*RESERVED_NAMES, *sizes}, sizes, strategy)
        self.inputs = {
            value.name: self.builder.buffer(value.name, _shape(value.type), value.type.dtype)
            for value in graph.inputs
        }
        self.values: dict[str, Any] = {name: Tensor.of(b) for name, b in self.inputs.items()}
        self.updates = {self.inputs[n]: u for n, u in partial_updates(graph, sizes).items()}
        self.picks: dict[str, dict[Any, TensorType]] = {}
        self.places = Counter(name for node in graph.nodes for name in node.reads * _places(node))
        """At about how many places each value is read, other than a reader's own."""
        for node in graph.nodes:
            if node.family == "getitem":
                self.picks.setdefault(node.reads[0], {})[node.args["index"]] = self.types[node.name]

    def program(self) -> Program:
        for node in self.graph.nodes:
            self.values[node.name] = self._lowered(node)
            if node.name in self.graph.labels and op_class(node) == "reduction" and node.type:
                self.values[node.name] = _as_stored(self.values[node.name])
            if node.name in self.graph.held:
                self.builder.realise(self.values[node.name], self.graph.held[node.name])
        changed = {name: self._changed(name) for name in self.graph.mutations}
        returned = {value: self.inputs[name] for name, value in self.graph.mutations.items()}
        views = {name: _whole(buffer) for name, buffer in (returned | self.inputs).items()}
        for name in self.graph.outputs:
            views[name] = views.get(name) or self._output(name, [v.buffer for v in views.values()])
        outputs = tuple(views[name] for name in self.graph.outputs)
        mutations = {self.inputs[name]: buffer for name, buffer in changed.items()}
        steps = tuple(self.builder.steps)
        program = Program(tuple(self.inputs.values()), steps, outputs, mutations).pruned()
        if any(isinstance(step, Stage) and open_states(step.values) for step in program.steps):
            raise Unsupported("a step of a loop needs more than one kernel")
        return program

    def _changed(self, name: str) -> Buffer:
        """The buffer that holds an input's last value."""
        target, tensor = self.inputs[name], self.values[self.graph.mutations[name]]
        is_done = target in self.updates and is_window(tensor, target)
        return target if is_done else self.builder.store(tensor, f"new_{name}")

    def _output(self, name: str, taken: list[Buffer]) -> View:
        """Two results never share a buffer, nor does a result with an input."""
        tensor: Tensor = self.values[name]
        view = tensor.as_view()
        if view and view.is_whole and view.buffer not in taken:
            return view
        return _whole(self.builder.store(tensor, self.graph.labels.get(name, "out")))

    def _lowered(self, node: Node) -> Any:
        args = [self._argument(arg) for arg in node.args.values()]
        if node.family == "getitem":
            return args[0][args[1]]
        b, picks = self.builder, self.picks.get(node.name, {})
        tensors: list[Tensor] = [self.values[name] for name in node.reads]
        for name, tensor in zip(node.reads, tensors, strict=True):
            if self._is_worth_storing(name, tensor):
                b.realise(tensor)
        origins = [origin for tensor in tensors for origin in tensor.origins]
        is_work = op_class(node) != "view" and node.family not in ("_to_copy", "clone")
        is_work = is_work and bool(tensors) and not node.family.endswith("_like")
        b.origins = tuple(dict.fromkeys([*origins, *[node.family] * is_work]))
        b.node, b.operator = node.name, node.family
        first = node.type or picks.get(0) or picks[min(picks)]
        b.shape, b.dtype = _shape(first), first.dtype
        if not node.type and 0 not in picks and tensors:
            b.dtype = tensors[0].dtype
        steps = len(b.steps)
        try:
            result = self._by_rule(node, args, picks)
        except Unsupported:
            if node.name.startswith(SYNTHETIC):
                raise
            return self._by_library(node, args, picks)
        for tensor in result if isinstance(result, list) else [result]:
            tensor.origins = b.origins if len(b.steps) == steps else (node.family,)
            tensor.depth = is_work + max((source.depth for source in tensors), default=0)
        return result

    def _is_worth_storing(self, name: str, tensor: Tensor) -> bool:
        """Reading a tensor at several places repeats its work; a chain of such multiplies it."""
        repeated = tensor.depth > 1 and self.places[name] > 1
        if not (repeated or tensor.depth > DEEPEST) or open_states([element := tensor.sample()[1]]):
            return False
        return tensor.depth > DEEPEST or len(find(Load, [element])) > MOST_REPEATED

    def _by_rule(self, node: Node, args: list[Any], picks: Mapping[Any, TensorType]) -> Any:
        rule = RULES.get(node.op) or RULES.get(node.family)
        kinds = [
            *picks.values(),
            *(self.types[n] for n in (node.name, *node.reads) if n in self.types),
        ]
        usable = all(_TRITON_TYPES.fullmatch(kind.dtype) and 0 not in kind.shape for kind in kinds)
        if usable and (written := self._in_place(node, args)):
            return written
        if rule is None or not usable:
            raise Unsupported
        result = rule(self.builder, *args)
        if isinstance(result, list) and max(picks) >= len(result):
            raise Unsupported
        for tensor in result if isinstance(result, list) else [result]:
            tensor.sample()  # rules are lazy: this is where one that cannot serve says so
        return result

    def _in_place(self, node: Node, args: list[Any]) -> Tensor | None:
        for target, update in self.updates.items():
            if node.name in update.closings and all(is_window(x, target) for x in args[:2]):
                return self.builder.result(args[0])
            if part := update.parts.get(node.name):
                with contextlib.suppress(Unsupported):
                    return write_in_place(self.builder, target, _shape(part), *args)
        return None

    def _by_library(self, node: Node, args: list[Any], picks: Mapping[Any, TensorType]) -> Any:
        b, name = self.builder, node.family.strip("_") + "_out"
        kinds = {None: node.type} if node.type else picks
        results = {key: b.buffer(name, _shape(kind), kind.dtype) for key, kind in kinds.items()}
        if node.op == "view.default" and len(args) == 1:  # a rewrite leaves the size out
            args = [*args, list(b.shape)]
        values = [b.argument(arg) for arg in args]
        cut = len(values) - node.keywords
        keywords = dict(zip(list(node.args)[cut:], values[cut:], strict=True))
        b.steps.append(Call(node.op, tuple(values[:cut]), keywords, results))
        tensors = {key: Tensor.of(buffer) for key, buffer in results.items()}
        return tensors.get(None, tensors)

    def _argument(self, arg: Argument) -> Any:
        if isinstance(arg, tuple):
            return [self._argument(item) for item in arg]
        if isinstance(arg, Ref):
            return self.values[arg.ref]
        if isinstance(arg, Sym):
            return _float(parse_expression(arg.sym)) if arg.is_float else poly(arg.sym)
        if isinstance(arg, Code):
            number = re.fullmatch(r'float\("(.*)"\)', arg.code)
            return float(number[1]) if number else _Source(arg.code)
        return arg


def _places(node: Node) -> int:
    if op_class(node) in ("pooling", "convolution") or node.family in (
        "unfold",
        "split_with_sizes",
    ):
        return 2
    return int(op_class(node) == "gather" or node.family in _MOVING)


def _as_stored(statistic: Tensor) -> Tensor:
    """A backward pass recomputes from what was saved, so the forward one must use the same."""
    if statistic.dtype not in HALF:
        return statistic
    rounded = mapped(lambda value: ops.rounded(value, statistic.dtype), statistic)
    rounded.origins, rounded.depth = statistic.origins, statistic.depth
    return rounded


def _whole(buffer: Buffer) -> View:
    return View(buffer, buffer.shape, tuple(strides_of(buffer.shape)))


def _shape(kind: TensorType) -> tuple[Poly, ...]:
    return tuple(map(poly, kind.shape))


def _float(node: ast.expr) -> Expr:
    """A float that the reference computes from sizes."""
    match node:
        case ast.Constant(value=int(value) | float(value)):
            return const(value)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return ops.op("neg", _float(operand))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
            return ops.op(_ARITHMETIC[type(op)], _float(left), _float(right))
        case ast.Call(func=ast.Name(id="float"), args=[operand]):
            return _float(operand)
        case ast.Call(func=ast.Attribute(attr="sqrt" | "log" | "exp" as name), args=[operand]):
            return ops.op(name, _float(operand))
    try:
        return ops.size(poly(ast.unparse(node)), "float32")
    except ValueError as error:
        raise Unsupported(f"the scalar {ast.unparse(node)} has no rule") from error
