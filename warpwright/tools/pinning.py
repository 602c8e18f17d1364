"""Read a kernel file's `CONFIG` and `SPACE`, and write the file back with its points pinned."""

import ast
import warnings
from collections.abc import Mapping

from pydantic import TypeAdapter, ValidationError

from warpwright.contract.candidate import Point
from warpwright.contract.errors import InputError
from warpwright.contract.readings import Signature
from warpwright.contract.syntax import parse_module
from warpwright.tools.sizerule import Branch, Sizes, alike, readable_sizes, size_rule
from warpwright.tools.space import Space, point_key
from warpwright.tools.splice import Splicer, literal

Knob = bool | int | float | str
KernelSpace = Space[Knob]
Assignment = ast.Assign | ast.AnnAssign


def parse(source: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return parse_module(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        fault = str(error).replace("<unknown>, ", "")
        raise InputError(f"The kernel file is not valid Python: {fault}.") from error


def read_space(source: str) -> KernelSpace | None:
    """The file's space, anchored on its `CONFIG`; `None` if it declares no `CONFIG`."""
    module = parse(source)
    config, space = assignment(module, "CONFIG"), assignment(module, "SPACE")
    if config is None:
        return None
    try:
        anchor = TypeAdapter(Point).validate_python(_value(config))
        axes = TypeAdapter(dict[str, list[Knob]]).validate_python(_value(space) if space else {})
    except (ValidationError, ValueError, TypeError) as error:
        raise InputError(
            "CONFIG and SPACE are not both plain literals.",
            'Write CONFIG = {"BLOCK": 1024} and SPACE = {"BLOCK": [512, 1024]}.',
        ) from error
    if unknown := sorted(axes.keys() - anchor.keys()):
        raise InputError(f"SPACE has {', '.join(unknown)}, which CONFIG lacks.", "Add it there.")
    return KernelSpace(anchor=anchor).widen(axes)


def tied_cells(source: str, signatures: Mapping[str, Signature]) -> list[tuple[str, ...]]:
    """The cells in groups that must share a point, because this file cannot tell them apart."""
    return alike(_sizes(parse(source), signatures))


def pin(source: str, points: Mapping[str, Point], signatures: Mapping[str, Signature]) -> str:
    """The file with each cell's point fixed and nothing left to tune. Points are by cell label."""
    module, splicer = parse(source), Splicer(source)
    config, space = assignment(module, "CONFIG"), assignment(module, "SPACE")
    if config is None:
        return source
    if space is not None and len(uses(module, "SPACE")) == 1:
        splicer.remove(space)
    first_user = {point_key(point): label for label, point in reversed(list(points.items()))}
    rows = {label: first_user[point_key(point)] for label, point in points.items()}
    branches = size_rule(_sizes(module, {label: signatures[label] for label in points}), rows)
    forward = forward_of(module)
    if len(branches) == 1 or forward is None:
        splicer.replace(config, _assign("CONFIG", points[branches[0].outcome]))
    else:
        table = {branch.outcome: points[branch.outcome] for branch in branches}
        splicer.replace(config, _assign("CONFIGS", table))
        splicer.insert_above(first_statement(forward), _choice(branches))
    return splicer.result()


def unpin(source: str) -> tuple[str, tuple[Point, ...]]:
    """Undo a table that `pin` wrote: the file with one `CONFIG` again, and the table's points."""
    module, splicer = parse(source), Splicer(source)
    table, forward = assignment(module, "CONFIGS"), forward_of(module)
    if table is None or forward is None or not isinstance(first_statement(forward), ast.If):
        return source, ()
    choice = first_statement(forward)
    try:
        points = tuple(TypeAdapter(dict[str, Point]).validate_python(_value(table)).values())
    except (ValidationError, ValueError, TypeError):
        return source, ()
    if not points or len(uses(module, "CONFIGS")) != len(uses(choice, "CONFIG")) + 1:
        return source, ()
    splicer.replace(table, _assign("CONFIG", points[-1]))
    splicer.remove(choice)
    return splicer.result(), points


def assignment(module: ast.Module, name: str) -> Assignment | None:
    """The last module-level statement that assigns this name alone."""
    for node in reversed(module.body):
        match node:
            case ast.Assign(targets=[ast.Name(id=target)]) if target == name:
                return node
            case ast.AnnAssign(target=ast.Name(id=target), value=ast.expr()) if target == name:
                return node
    return None


def forward_of(module: ast.Module, model: str = "ModelNew") -> ast.FunctionDef | None:
    if (alias := assignment(module, model)) and isinstance(alias.value, ast.Name):
        model = alias.value.id
    classes = [n for n in module.body if isinstance(n, ast.ClassDef) and n.name == model]
    members = classes[-1].body if classes else []
    methods = [n for n in members if isinstance(n, ast.FunctionDef) and n.name == "forward"]
    return methods[-1] if methods else None


def first_statement(function: ast.FunctionDef) -> ast.stmt:
    """The first statement after the docstring."""
    documented = ast.get_docstring(function) is not None and len(function.body) > 1
    return function.body[1 if documented else 0]


def _value(node: Assignment) -> object:
    match node.value:
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            return {keyword.arg: ast.literal_eval(keyword.value) for keyword in keywords}
    return ast.literal_eval(node.value or "None")


def uses(tree: ast.AST, name: str) -> list[ast.Name]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id == name]


def _sizes(module: ast.Module, signatures: Mapping[str, Signature]) -> dict[str, Sizes]:
    """What a choice at the top of `forward` could read; nothing, if none can be put there."""
    forward = forward_of(module)
    if forward is None or not _only_forward_reads_config(module, forward):
        return {label: {} for label in signatures}
    return readable_sizes(signatures, forward.args)


def _only_forward_reads_config(module: ast.Module, forward: ast.FunctionDef) -> bool:
    inside = [use for statement in forward.body for use in uses(statement, "CONFIG")]
    return (
        len(uses(module, "CONFIG")) == len(inside) + 1
        and all(isinstance(use.ctx, ast.Load) for use in inside)
        and not uses(module, "CONFIGS")
        and not any(isinstance(node, ast.Global) for node in ast.walk(forward))
        and first_statement(forward).lineno > forward.lineno
    )


def _assign(name: str, value: Mapping[str, object]) -> str:
    return f"{name} = {literal(value, column=len(name) + 3)}"


def _choice(branches: list[Branch[str]]) -> list[str]:
    lines = []
    for index, branch in enumerate(branches):
        keyword = "elif" if index else "if"
        lines.append(f"{keyword} {branch.condition}:" if branch.tests else "else:")
        lines.append(f"    CONFIG = CONFIGS[{literal(branch.outcome)}]")
    return lines
