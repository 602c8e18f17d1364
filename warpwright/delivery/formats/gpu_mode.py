"""A GPU MODE problem: `task.yml`, and a `reference.py` with `ref_kernel` and `generate_input`."""

import ast
import math
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import yaml

from warpwright.contract.contract import Reference
from warpwright.contract.errors import TaskError
from warpwright.contract.request import Benchmark, RunRequest
from warpwright.contract.shapes import Cell, Constant
from warpwright.contract.syntax import parse_expression
from warpwright.delivery.formats.documents import Document, parse_python, spread, validated
from warpwright.delivery.formats.shelf import Shelf, beside, text_of
from warpwright.tools.source.statements import Statement, needed_for, statements, write

MOST_CELLS = 8
_ENTRY_POINTS = ("ref_kernel", "generate_input")
_TASK = """\
{constants}


class Model(torch.nn.Module):
    def forward(self, data):
        return ref_kernel(data)


def get_inputs():
    return [generate_input({arguments})]


def get_init_inputs():
    return []
"""
_NOTES = (
    "Inputs come from the problem's generator, but with fresh seeds, and with zeros for empty "
    "buffers.",
    "The problem's switches for TF32 and determinism are left out; the contract sets those.",
    "Precision is judged by the contract's ruler, not by the problem's check_implementation.",
)


class File(Document):
    name: str
    source: str


class Problem(Document):
    files: tuple[File, ...]
    tests: tuple[dict[str, Constant], ...] = ()
    benchmarks: tuple[dict[str, Constant], ...] = ()


def find_problem(shelf: Shelf, path: PurePath) -> PurePath | None:
    file = path if path.name == "task.yml" else path / "task.yml"
    return file if shelf.holds(file) else None


def problem_request(shelf: Shelf, path: PurePath) -> RunRequest:
    try:
        problem = validated(Problem, yaml.safe_load(text_of(shelf, path)), str(path))
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise TaskError(f"{path} is not valid YAML: {error}", "Mend it.") from error
    parts = _reference(shelf, path, problem)
    cases = _cases(path, problem, parts)
    taken = {name for part in parts for name in part.binds}
    names = {key: f"{key}_" if key in taken else key for key in cases[0] if key != "seed"}
    shapes = {tuple(case[key] for key in names): case for case in cases}
    chosen = spread(sorted(shapes.values(), key=_size, reverse=True), MOST_CELLS)
    varying = [key for key in names if len({case[key] for case in chosen}) > 1]
    arguments = [f"{key}={names.get(key, 'random.randrange(2**16)')}" for key in cases[0]]
    constants = "\n".join(f"{ours} = {chosen[0][key]!r}" for key, ours in names.items())
    task = _TASK.format(constants=constants, arguments=", ".join(arguments))
    name = path.parent.name.removesuffix("_py") or "problem"
    count = f"The default shapes are {len(chosen)} of its {len(cases)} cases, largest first."
    return RunRequest(
        name=name,
        reference=Reference(
            source=f"{write([*statements('import random, torch'), *parts])}\n\n{task}"
        ),
        cells=tuple(Cell(overrides={names[key]: case[key] for key in varying}) for case in chosen),
        benchmark=Benchmark(format="gpu-mode", task=name, notes=(count, *_NOTES)),
    )


def _cases(path: PurePath, problem: Problem, parts: list[Statement]) -> list[dict[str, Constant]]:
    """Every case with every key: one that a case leaves out has `generate_input`'s default."""
    cases = problem.benchmarks or problem.tests
    if not cases:
        raise TaskError(f"{path} lists no benchmarks and no tests.", "Add one.")
    function = next(part.node for part in reversed(parts) if "generate_input" in part.binds)
    defaults: dict[str, Any] = {}
    if isinstance(function, ast.FunctionDef):
        pairs = zip(function.args.args[::-1], function.args.defaults[::-1], strict=False)
        defaults = {
            a.arg: d.value for a, d in pairs if isinstance(d, ast.Constant) and d.value is not None
        }
    keys = list(dict.fromkeys(key for case in cases for key in case))
    for key in keys:
        if not key.isidentifier():
            raise TaskError(f"In {path}, {key!r} cannot be an argument's name.", "Rename it.")
        if key not in defaults and any(key not in case for case in cases):
            raise TaskError(f"A case of {path} lacks {key}.", "Give it in every case.")
    return [{key: (defaults | case)[key] for key in keys} for case in cases]


def _size(case: Mapping[str, Constant]) -> float:
    sizes = (value for key, value in case.items() if key != "seed")
    return math.prod(
        sum(v) if isinstance(v, tuple) else max(v, 1) for v in sizes if not isinstance(v, str)
    )


def _reference(shelf: Shelf, path: PurePath, problem: Problem) -> list[Statement]:
    """`ref_kernel` and `generate_input`, with what they need from the problem's other files."""
    files = {
        file.name.removesuffix(".py"): beside(path.parent, file.source)
        for file in problem.files
        if file.source.endswith(".py")
    }
    if "reference" not in files:
        raise TaskError(f"{path} lists no reference.py among its files.", "Add it.")
    parts = _inlined(shelf, "reference", files, _ENTRY_POINTS)
    switches = {
        part.node.name
        for part in parts
        if isinstance(part.node, ast.ClassDef)
        and "__enter__" in part.text
        and "torch.backends" in part.text
    }
    judged = needed_for(["ref_kernel"], parts)
    trees = [
        (_WithoutSwitches(switches) if part in judged else _OnDefaultDevice(switches)).visit(
            part.node
        )
        for part in parts
    ]
    return needed_for(_ENTRY_POINTS, statements("\n".join(map(ast.unparse, trees))))


def _inlined(
    shelf: Shelf, module: str, files: Mapping[str, PurePath], functions: tuple[str, ...] = ()
) -> list[Statement]:
    source = text_of(shelf, files[module])
    parse_python(source, str(files[module]), functions)
    others = {name: file for name, file in files.items() if name != module}
    parts: list[Statement] = []
    for part in statements(source):
        match part.node:
            case ast.ImportFrom(module=str(name), names=[alias]) if name in others:
                known = {other.text for other in parts}
                brought = _inlined(shelf, name, others)
                brought = brought if alias.name == "*" else needed_for([alias.name], brought)
                parts += [other for other in brought if other.text not in known]
                parts += statements(f"{alias.asname} = {alias.name}" if alias.asname else "")
            case _:
                parts.append(part)
    return parts


class _WithoutSwitches(ast.NodeTransformer):
    """Unwrap `with` blocks that only set PyTorch's global flags, which no tracer can follow."""

    def __init__(self, switches: set[str]) -> None:
        self._switches = {f"{name}()" for name in switches}

    def visit_With(self, node: ast.With) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        return node.body if {*map(ast.unparse, node.items)} <= self._switches else node


class _OnDefaultDevice(_WithoutSwitches):
    """Make inputs wherever the evaluator asks, from the random state that it has seeded."""

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        is_gpu = node.value in ("cuda", "cuda:0")
        return parse_expression("torch.get_default_device()") if is_gpu else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        node.keywords = [keyword for keyword in node.keywords if keyword.arg != "generator"]
        match node.func:
            case ast.Attribute(value=ast.Name(id="torch"), attr="Generator"):
                node.args, node.keywords = [], []
            case ast.Attribute(value=ast.Name(id="torch"), attr="empty" | "empty_like" as name):
                node.func.attr = name.replace("empty", "zeros")
        return node
