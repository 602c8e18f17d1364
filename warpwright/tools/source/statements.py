"""A file as its top-level statements, each with the comments that belong to it."""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from warpwright.contract.syntax import is_main_guard
from warpwright.tools.pinning import parse
from warpwright.tools.source.scopes import Definition, bound_names, global_uses


@dataclass(frozen=True)
class Statement:
    node: ast.stmt
    text: str

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @cached_property
    def reads(self) -> set[str]:
        return {use.id for use in global_uses(self.node)}

    @cached_property
    def binds(self) -> set[str]:
        return set(bound_names(self.node))


def statements(source: str) -> list[Statement]:
    """All but the docstring and a `__main__` block. An import of several names is split up."""
    source = source.replace("\r\n", "\n").replace("\r", "\n")
    module, lines, done = parse(source), source.split("\n"), 0
    found = []
    for index, node in enumerate(module.body):
        end = node.end_lineno or node.lineno
        shares_line = node.lineno <= done or any(n.lineno == end for n in module.body[index + 1 :])
        text = ast.unparse(node) if shares_line else "\n".join(lines[done:end]).strip("\n")
        done = end
        if isinstance(node, ast.Import | ast.ImportFrom):
            found += [_import(node, alias) for alias in node.names]
        elif not _is_prose(node) and not is_main_guard(node):
            found.append(Statement(node, text))
    return found


def _import(node: ast.Import | ast.ImportFrom, alias: ast.alias) -> Statement:
    single: ast.stmt = ast.Import([alias])
    if isinstance(node, ast.ImportFrom):
        single = ast.ImportFrom(node.module, [alias], node.level)
    return Statement(single, ast.unparse(single))


def _is_prose(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def needed_for(names: Iterable[str], parts: Sequence[Statement]) -> list[Statement]:
    """The statements that define these names, and all that those depend on.

    One that binds nothing, such as `TABLE.update(...)`, counts as defining what it reads.
    """
    imported = {name for part in parts if part.is_import for name in part.binds}
    wanted = {*names, "*", "annotations"}
    while True:
        kept = [part for part in parts if (part.binds or part.reads - imported) & wanted]
        more = wanted.union(*(part.reads for part in kept))
        if more == wanted:
            return kept
        wanted = more


def write(parts: Sequence[Statement]) -> str:
    """Imports first, once each, then the rest in order."""
    imports = dict.fromkeys(part.text for part in parts if part.is_import)
    text = "\n".join(sorted(imports, key=lambda line: ("__future__" not in line, line[0] == "f")))
    previous = None
    for part in (part for part in parts if not part.is_import):
        spaced = isinstance(part.node, Definition) or isinstance(previous, Definition)
        text += ("\n\n\n" if spaced else "\n" if previous else "\n\n") + part.text
        previous = part.node
    return text.lstrip("\n") + "\n"
