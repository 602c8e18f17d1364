"""The service's limit on one tensor.

Only running a task tells its sizes for certain, and that takes a worker. Most tasks spell their
inputs out, though, and those can be refused while the client still waits for its answer.
"""

import ast
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import TypeGuard

from warpwright.agents.vocabulary import understand
from warpwright.analysis.dtypes import itemsize
from warpwright.contract.errors import InputError, RequestError
from warpwright.contract.readings import Description
from warpwright.contract.request import RunRequest
from warpwright.contract.shapes import Cell
from warpwright.contract.syntax import parse_module

_FACTORIES = ("randn", "rand", "zeros", "ones", "empty")
_ARITHMETIC: dict[type, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def check_described(description: Description, limit: int) -> None:
    for cell, signature in description.signatures.items():
        for tensor in (*signature.inputs, *signature.parameters, *signature.outputs):
            _check(cell, tensor.name, math.prod(tensor.shape) * itemsize(tensor.dtype), limit)


def check_spelled(request: RunRequest, limit: int) -> None:
    """Runs none of the task. What cannot be read from its text is left to `check_described`."""
    if request.reference and request.request.strip() and not request.cells:
        return  # the words may set other sizes than the file's
    with suppress(RequestError, SyntaxError, ValueError, RecursionError, MemoryError):
        asked = request if request.reference else understand(request.request)
        module = parse_module(asked.reference.source if asked.reference else "")
        for cell in request.cells or asked.cells or (Cell(),):
            for number, size in _input_bytes(module, _constants(module, cell)):
                _check(cell.label, f"input {number}", size, limit)


def _check(cell: str, name: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"On the shape {cell}, {name} takes {size:,} bytes, and this service accepts "
            f"{limit:,} a tensor.",
            "Use a smaller shape, or raise WARPWRIGHT_MAX_TENSOR_BYTES.",
        )


def _constants(module: ast.Module, cell: Cell) -> dict[str, object]:
    """The sizes that the file binds once, at its top level."""
    bindings = Counter(
        node.id if isinstance(node, ast.Name) else node.arg
        for statement in module.body
        if not isinstance(statement, ast.ClassDef)
        for node in ast.walk(statement)
        if isinstance(node, ast.arg)
        or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    )
    known: dict[str, object] = {}
    for statement in module.body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if bindings[name] == 1:
                known[name] = cell.overrides.get(name, _sizes(value, known))
    return known


def _input_bytes(module: ast.Module, known: Mapping[str, object]) -> Iterator[tuple[int, int]]:
    """For each input that is one call such as `torch.randn(rows, 64)`: its number and size."""
    for number, value in enumerate(_returned_inputs(module), start=1):
        match value:
            case ast.Call(func=ast.Attribute(ast.Name("torch"), name)) if name in _FACTORIES:
                given = [_sizes(argument, known) for argument in value.args]
                shape = given[0] if len(given) == 1 and isinstance(given[0], tuple) else given
                if len(sizes := list(filter(_is_size, shape))) == len(shape):
                    yield number, math.prod(sizes) * _itemsize(value)


def _returned_inputs(module: ast.Module) -> list[ast.expr]:
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
    match functions.get("get_inputs"):
        case ast.FunctionDef(body=[ast.Return(ast.List(values) | ast.Tuple(values))]):
            return values
    return []


def _itemsize(call: ast.Call) -> int:
    """The least that it can be, where the type is not spelled out."""
    match next((keyword.value for keyword in call.keywords if keyword.arg == "dtype"), None):
        case ast.Attribute(ast.Name("torch"), name):
            return itemsize(name)
        case None:
            return itemsize("float32")
    return 1


def _sizes(expression: ast.expr, known: Mapping[str, object]) -> object:
    """The value of plain arithmetic on sizes, alone or in a tuple; else `None`."""
    match expression:
        case ast.Constant(value=int(value)):
            return value
        case ast.Name(id=name):
            return known.get(name)
        case ast.Tuple(elts=parts) | ast.List(elts=parts):
            return tuple(_sizes(part, known) for part in parts)
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            operands = _sizes(left, known), _sizes(right, known)
            if all(map(_is_size, operands)):
                return _ARITHMETIC[type(op)](*operands)
    return None


def _is_size(value: object) -> TypeGuard[int]:
    return type(value) is int and 0 < value < 2**63
