"""A task's module-level constants: finding them, and overriding them in its syntax tree."""

import ast
from collections.abc import Iterator, Mapping
from typing import Any

from warpwright.contract.shapes import Constant
from warpwright.contract.syntax import is_main_guard

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)


def assigned_names(node: ast.AST) -> Iterator[str]:
    """The module-level names that a statement binds, by plain or unpacking assignment."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, _SCOPES) and not is_main_guard(node):
        for child in ast.iter_child_nodes(node):
            yield from assigned_names(child)


def override(tree: ast.Module, overrides: Mapping[str, Constant]) -> ast.Module:
    """Rebind each name straight after the file does, so that what is derived from it follows."""
    body = []
    for statement in tree.body:
        body.append(statement)
        for name in sorted(set(assigned_names(statement)) & set(overrides)):
            value = overrides[name]
            text = f"type({name})({value})" if isinstance(value, tuple) else _spell(value)
            rebinding = ast.parse(f"{name} = {text}").body[0]
            body.append(ast.increment_lineno(rebinding, statement.lineno - 1))
    return ast.Module(body=body, type_ignores=[])


def read_constants(tree: ast.Module, namespace: Mapping[str, Any]) -> dict[str, Constant]:
    constants: dict[str, Constant] = {}
    for name in assigned_names(tree):
        value = namespace.get(name)
        if name.startswith("__"):
            continue
        if isinstance(value, bool | int | float | str):
            constants[name] = value
        elif isinstance(value, tuple | list) and value and all(type(v) is int for v in value):
            constants[name] = tuple(value)
    return constants


def derived_names(tree: ast.Module, constants: Mapping[str, Constant]) -> set[str]:
    """The constants that the file computes from other constants."""
    derived: set[str] = set()
    for statement in tree.body:
        if any(
            isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in constants
            for node in ast.walk(statement)
        ):
            derived.update(assigned_names(statement))
    return derived


def _spell(value: Constant) -> str:
    return f"float('{value}')" if isinstance(value, float) else repr(value)
