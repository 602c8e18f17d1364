"""An exported graph as the body of a `forward` that needs nothing but torch."""

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from warpwright.contract.errors import TaskError

_ASSERTIONS = ("aten._assert", "aten.sym_constrain_range")
_HIGHER_ORDER = torch._ops.HigherOrderOperator
_REGIONS = {"wrap_with_autocast": 4, "wrap_with_set_grad_enabled": 1}
"""How many settings each takes before its body."""
_SYMBOLS = {
    operator.add: "+",
    operator.sub: "-",
    operator.mul: "*",
    operator.truediv: "/",
    operator.floordiv: "//",
    operator.mod: "%",
    operator.pow: "**",
}


def write_forward(module: fx.GraphModule, inputs: Sequence[str]) -> list[str]:
    """The lines of a function whose placeholders are the expressions `inputs`."""
    *lines, results = _Writer(module, "").lines(inputs)
    return [*lines, f"return {results}"]


class _Writer:
    def __init__(self, module: fx.GraphModule, prefix: str) -> None:
        self._module = module
        self._prefix = prefix
        self._names: dict[fx.Node, str] = {}

    def lines(self, inputs: Sequence[str]) -> Iterator[str]:
        """Statements, and last an expression for the tuple of results."""
        nodes = self._module.graph.nodes
        self._names = dict(zip((n for n in nodes if n.op == "placeholder"), inputs, strict=True))
        needed = _needed(self._module.graph)
        for node in nodes:
            if node.op == "output":
                yield f"({''.join(f'{self._spell(each)}, ' for each in node.args[0]).rstrip()})"
            elif node.op == "call_function" and node in needed:
                self._names[node] = self._prefix + node.name
                if getattr(node.target, "__name__", "") in _REGIONS:
                    yield from self._region(node)
                else:
                    yield f"{self._names[node]} = {self._call(node)}"

    def _region(self, node: fx.Node) -> Iterator[str]:
        """Its body, under autocast or without gradients where the code has it so."""
        count = _REGIONS[getattr(node.target, "__name__", "")]
        settings, (body, *operands) = node.args[:count], node.args[count:]
        assert isinstance(body, fx.Node)
        inner = _Writer(getattr(self._module, str(body.target)), f"{self._names[node]}_")
        *lines, results = inner.lines([self._spell(operand) for operand in operands])
        lines.append(f"{self._names[node]} = {results}")
        match settings:
            case (_, dtype, True, _):
                yield f"with torch.autocast(device.type, {self._spell(dtype)}):"
            case (False,):
                yield "with torch.no_grad():"
            case _:
                yield from lines
                return
        yield from (f"    {line}" for line in lines)

    def _call(self, node: fx.Node) -> str:
        target, operands = node.target, [self._spell(argument) for argument in node.args]
        if target is operator.getitem:
            return f"{operands[0]}[{operands[1]}]"
        if target is torch.ops.aten.sym_size.int:
            return f"{operands[0]}.shape[{operands[1]}]"
        if target in _SYMBOLS:
            return f"({operands[0]}) {_SYMBOLS[target]} ({operands[1]})"
        operands += (f"{name}={self._spell(value)}" for name, value in node.kwargs.items())
        return f"{_callee(target)}({', '.join(operands)})"

    def _spell(self, value: Any) -> str:
        match value:
            case fx.Node():
                return self._names[value]
            case list() | tuple():
                return f"[{', '.join(map(self._spell, value))}]"
            case torch.device():
                return "device"
            case float() if not math.isfinite(value):
                return f'float("{value}")'
            case torch.dtype() | torch.layout() | torch.memory_format():
                return str(value)
        return repr(value)


def _callee(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload) and target.namespace in ("aten", "prims"):
        return f"torch.ops.{target}".removesuffix(".default")
    name = getattr(target, "__name__", str(target))
    homes: Mapping[str, Any] = {"torch": torch, "math": math, "operator": operator}
    for home, module in homes.items():
        if getattr(module, name, None) is target and not isinstance(target, _HIGHER_ORDER):
            return f"{home}.{name}"
    raise TaskError(
        f"The code calls {target}, which is not one of PyTorch's plain operators.",
        "Optimise a part that does without it, or write it as a task file.",
    )


def _needed(graph: fx.Graph) -> set[fx.Node]:
    """What the results and in-place changes depend on; export's own assertions are left out."""
    needed: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        if str(node.target).startswith(_ASSERTIONS):
            continue
        schema = getattr(node.target, "_schema", None)
        acts = isinstance(node.target, _HIGHER_ORDER) or (schema is not None and schema.is_mutable)
        if node.op == "output" or acts or needed.intersection(node.users):
            needed.add(node)
    return needed
