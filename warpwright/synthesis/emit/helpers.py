"""The functions that generated code calls, copied into a kernel file as it needs them.

Those of the device run on every target, except the two with inline PTX.
"""

import ast
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

from warpwright.contract.syntax import parse_module


@cache
def _definitions(file: str) -> dict[str, str]:
    text = files(__package__).joinpath(file).read_text()
    functions = [node for node in parse_module(text).body if isinstance(node, ast.FunctionDef)]
    return {node.name: ast.get_source_segment(text, node) or "" for node in functions}


def helpers_used_by(kernels: Iterable[str]) -> list[str]:
    return [f"@triton.jit\n{source}" for source in _reached(kernels, "device_functions.txt")]


def host_helpers_used_by(functions: Iterable[str]) -> list[str]:
    return _reached(functions, "host_functions.txt")


def _reached(sources: Iterable[str], file: str) -> list[str]:
    definitions, pending = _definitions(file), list(sources)
    needed: set[str] = set()
    while pending:
        names = {n.id for n in ast.walk(parse_module(pending.pop())) if isinstance(n, ast.Name)}
        fresh = names & definitions.keys() - needed
        needed |= fresh
        pending += [definitions[name] for name in fresh]
    return [source for name, source in definitions.items() if name in needed]
