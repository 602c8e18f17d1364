"""Breaks generated lines that are too long, at their outermost operators or commas."""

import re
from collections.abc import Iterator
from itertools import pairwise

WIDTH = 100
_OPERATORS = (" or ", " and ", r" \| ", " & ", " [-+] ", r" \* ")
"""The loosest first."""
_PARTS = re.compile(r"(\s*)((?:\w+ [-+*]?= |\w+=|return )?)(.*?)(,?)")


def wrapped(source: str) -> str:
    return "\n".join(piece for line in source.split("\n") for piece in _broken(line))


def _broken(line: str) -> list[str]:
    code = line.lstrip()
    if len(line) <= WIDTH or code.startswith(("#", '"""')):
        return [line]
    if not line.endswith(":") and (lines := _at_operators(line)):
        return lines
    return _at_brackets(line)


def _at_brackets(line: str) -> list[str]:
    if len(line) <= WIDTH or not (group := _widest_group(line)):
        return [line]
    opening, *commas, closing = group
    indent = line.removesuffix(line.lstrip())
    inside = f"{indent}    {line[opening + 1 : closing]}"
    if len(inside) <= WIDTH or not commas:
        middle = _broken(inside)
    else:
        items = (line[a + 1 : b].strip() for a, b in pairwise(group))
        middle = [piece for item in items if item for piece in _broken(f"{indent}    {item},")]
    return [line[: opening + 1], *middle, indent + line[closing:]]


def _at_operators(line: str) -> list[str]:
    """An expression with as many terms on each line as fit."""
    match = _PARTS.fullmatch(line)
    assert match
    indent, head, code, tail = match.groups()
    outside = "".join(
        c if depth == 0 else "_" for c, depth in zip(code, _depths(code), strict=True)
    )
    found = ([m.start() for m in re.finditer(operator, outside)] for operator in _OPERATORS)
    cuts = next(filter(None, found), None)
    if not cuts or re.search(r" = |,| if ", outside):
        return []
    lines: list[str] = []
    for start, end in pairwise([0, *cuts, len(code)]):
        if lines and len(lines[-1]) + end - start < WIDTH:
            lines[-1] += code[start:end]
        else:
            lines.append(indent + "    " * bool(head) + code[start:end].lstrip())
    if not head:  # it lies between brackets already
        lines[-1] += tail
    inside = [piece for own in lines for piece in _at_brackets(own)]
    return [f"{indent}{head}(", *inside, f"{indent}){tail}"] if head else inside


def _depths(code: str) -> Iterator[int]:
    """How many brackets and quotes enclose each character. A bracket lies outside itself."""
    depth, quote = 0, ""
    for character in code:
        if quote or character in "'\"":
            quote = "" if character == quote else quote or character
            yield depth + 2
        else:
            depth -= character in ")]}"
            yield depth
            depth += character in "([{"


def _widest_group(line: str) -> list[int]:
    """The places of an outermost pair of brackets and of the commas directly inside it."""
    groups: list[list[int]] = []
    for at, (character, depth) in enumerate(zip(line, _depths(line), strict=True)):
        if depth == 0 and character in "([{":
            groups.append([at])
        elif groups and (character, depth) in ((",", 1), (")", 0), ("]", 0), ("}", 0)):
            groups[-1].append(at)
    closed = [group for group in groups if line[group[-1]] in ")]}" and group[-1] - group[0] > 16]
    return max(closed, key=lambda group: group[-1] - group[0], default=[])
