"""Running Triton kernels on the CPU, one program after the other, with every access checked."""

import ast
import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from warpwright.analysis.devices import find_device
from warpwright.evaluator.backends import (
    Launch,
    Observer,
    triton_indexing,
    triton_libdevice,
    triton_numerics,
)
from warpwright.evaluator.backends.triton_bounds import Bounds
from warpwright.evaluator.backends.triton_driver import (
    bind,
    block_sizes,
    resolve_grid,
    stand_in_for,
    unobserved,
)
from warpwright.evaluator.backends.triton_scheduler import Scheduler

_builder = interpreter.interpreter_builder


def interpret_launches(target: str, observer: Observer) -> None:
    device = find_device(target)
    stand_in_for(device)
    _patch_language_once()
    triton_numerics.mend(tf32_by_default=device.backend == "cuda")
    triton_libdevice.provide()
    triton_indexing.shorten()
    bounds, scheduler = Bounds(), Scheduler(device)

    def run(function: Any, *arguments: Any, grid: Any, warmup: bool, **keywords: Any) -> None:
        if warmup:
            return
        for hook in function.pre_run_hooks:
            hook(*arguments, **keywords)
        bound = bind(function, arguments, keywords)
        extents = resolve_grid(grid, bound)
        constants = {p.name: bound[p.name] for p in function.params if p.is_constexpr}
        blocks = block_sizes(list(constants.values()))
        launch = Launch(name=function.__name__, grid=extents, blocks=blocks)
        if observer.watching and not observer.admit(launch):
            return
        with unobserved(), np.errstate(all="ignore"):
            bounds.begin(function.__name__, bound)
            values = {n: v if n in constants else _kernel_value(v) for n, v in bound.items()}
            _builder.set_grid_dim(*extents)
            scheduler.run(
                function.__name__, functools.partial(_rewritten(function.fn), **values), extents
            )

    JITFunction.run = run
    JITFunction.__call__ = lambda function, *args, **kwargs: _rewritten(function.fn)(
        *args, **kwargs
    )
    JITFunction.__get__ = lambda function, owner, _=None: (
        functools.partial(function, owner) if isinstance(owner, tl.tensor) else function
    )


def _patch_language_once() -> None:
    """The stock interpreter does this again for every call of every function, at 2 ms a time."""
    interpreter._patch_lang(types.SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    tl.tensor.__index__ = lambda tensor: int(tensor.handle.data.item())
    interpreter.FunctionRewriter.ast_transformer = _AsTheCompilerReads()
    interpreter.elementwise_logic = _logic
    interpreter._get_np_dtype = _by_name(interpreter._get_np_dtype)


def _by_name(numpy_type: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The stock function builds its whole table for each look-up."""
    known: dict[str, Any] = {}

    def remembered(dtype: Any) -> Any:
        if (name := dtype.scalar.name) not in known:
            known[name] = numpy_type(dtype)
        return known[name]

    return remembered


@functools.cache
def _rewritten(function: Callable[..., Any]) -> Callable[..., Any]:
    rewritten: Callable[..., Any] = interpreter.FunctionRewriter(function).rewrite_ast()
    return rewritten


class _AsTheCompilerReads(interpreter.ASTTransformer):  # type: ignore[misc]
    """Loop counters are tensors, and `and` and `or` work element by element."""

    def visit_Module(self, node: ast.Module) -> ast.AST:
        visited: ast.AST = self.generic_visit(_ElementwiseLogic().visit(node))
        return visited

    def visit_For(self, node: ast.For) -> ast.AST:
        if isinstance(node.target, ast.Name) and "static_range" not in ast.unparse(node.iter):
            node.body.insert(0, ast.parse(f"{node.target.id} = {node.target.id}").body[0])
        visited: ast.AST = self.generic_visit(node)
        return visited


class _ElementwiseLogic(ast.NodeTransformer):
    """A pass of its own, since Triton 3.6's does not look inside an assignment."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        is_and = ast.Constant(isinstance(node.op, ast.And))
        nothing = ast.arguments([], [], None, [], [], None, [])
        operands = [ast.Lambda(nothing, self.visit(value)) for value in node.values]
        call = ast.Call(ast.Name("elementwise_logic", ast.Load()), [is_and, *operands], [])
        return ast.copy_location(call, node)


def _logic(is_and: bool, *operands: Callable[[], Any]) -> Any:
    tensors, value = [], None
    for operand in operands:
        value = operand()
        if isinstance(value, tl.tensor):
            tensors.append(value.to(tl.int1))
        elif bool(value) != is_and:
            return value
    if not tensors:
        return value
    return functools.reduce(lambda a, b: a & b if is_and else a | b, tensors)


def _kernel_value(value: Any) -> Any:
    """A float argument is fp32 on a GPU, not a Python number that takes its partner's type."""
    if isinstance(value, bool):
        return tl.tensor(_builder.get_int1(value), tl.int1)
    if isinstance(value, float):
        return tl.tensor(_builder.get_fp32(value), tl.float32)
    return interpreter._implicit_cvt(value)
