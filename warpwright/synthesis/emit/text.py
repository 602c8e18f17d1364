"""Python source for numbers, types and index polynomials."""

import math
from collections.abc import Callable, Sequence

from warpwright.analysis.sizes import Atom, Floor, Poly, Symbol, nonnegative

_TRITON_NAMES = {"bool": "int1", "float8_e4m3fn": "float8e4nv", "float8_e5m2": "float8e5"}


def tl_type(dtype: str) -> str:
    return "tl." + _TRITON_NAMES.get(dtype, dtype)


def number(value: bool | int | float) -> str:
    return repr(value) if math.isfinite(value) else f'float("{value}")'


def grouped(text: str) -> str:
    """In parentheses, unless it is a single operand already."""
    depth = 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == " " and not depth:
            return f"({text})"
    return f"({text})" if text.startswith(("-", "~")) else text


def listed(items: Sequence[str]) -> str:
    """A tuple."""
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def size(extent: Poly) -> str:
    return index(extent, lambda atom: atom.key)


def blocks(extent: Poly, block: str, on_host: bool = False) -> str:
    """How many blocks cover an extent. A block in angle brackets is a knob, on the host."""
    if extent.constant and block.isdigit():
        return str(-(-extent.constant // int(block)))
    return f"{'_cdiv' if on_host or block.startswith('<') else 'tl.cdiv'}({size(extent)}, {block})"


def index(value: Poly, name: Callable[[Atom], str]) -> str:
    """The polynomial as arithmetic, with `a - a // b * b` written as `a % b`."""
    spelled: dict[Atom, str] = {}
    for digit in value.digits():
        if nonnegative(digit.source):
            parts = (grouped(index(part, name)) for part in (digit.source, digit.modulus))
            remainder = _Spelled("({} % {})".format(*parts))
            value += (remainder.poly - digit.value) * digit.stride
            spelled[remainder] = remainder.key

    def atom_text(atom: Atom) -> str:
        if not isinstance(atom, Floor):
            return spelled.get(atom) or (atom.name if isinstance(atom, Symbol) else name(atom))
        top, bottom = index(atom.numerator, name), index(atom.denominator, name)
        top, bottom = grouped(top), grouped(bottom)
        if nonnegative(atom.numerator):
            return f"({top} // {bottom})"
        # Triton's division rounds towards zero and Python's down; this one is exact in both.
        return f"(({top} - ({top} % {bottom} + {bottom}) % {bottom}) // {bottom})"

    text = value.render(atom_text)
    is_one_group = len(value.terms) == 1 and text.startswith("(") and grouped(text) == text
    return text[1:-1] if is_one_group else text


class _Spelled(Atom):
    def __init__(self, text: str) -> None:
        self.key = text
