"""Parsing Python in a process with several threads."""

import ast
import contextlib
from typing import Any

_ATTEMPTS = 8


def parse_module(source: str) -> ast.Module:
    tree: ast.Module = _parse(source, "exec")
    return tree


def parse_expression(source: str) -> ast.expr:
    tree: ast.Expression = _parse(source, "eval")
    return tree.body


def is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)


def _parse(source: str, mode: str) -> Any:
    """Python 3.11 raises SystemError if another thread parses while this one collects garbage."""
    for _ in range(_ATTEMPTS - 1):
        with contextlib.suppress(SystemError):
            return ast.parse(source, mode=mode)
    return ast.parse(source, mode=mode)
