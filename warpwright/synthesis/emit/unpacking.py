"""Quantised weights as half-precision operands, without the slow conversion of integers."""

from warpwright.analysis.dtypes import HALF, is_float, itemsize
from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.emit.text import tl_type
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Const, Expr, Load, Op
from warpwright.synthesis.ir.ops import rounding_of

FEW_BITS = 128
"""Integers below this fit the mantissa of either half-precision type."""
_POWERS = {2**shift: shift for shift in range(8)}


def unpacked(body: Body, value: Expr, dtype: str, backend: str) -> str:
    """The source of an operand that is a few bits less a constant; none for any other."""
    integer, zero = _less_constant(value)
    if integer is None or dtype not in HALF or zero not in range(FEW_BITS):
        return ""
    source, shift, mask = _field(integer)
    if mask not in range(FEW_BITS):
        return ""
    rest = f"{int(zero)}, {tl_type(dtype)}"
    is_byte = isinstance(source, Load) and source.dtype in ("uint8", "int8")
    if backend == "cuda" and is_byte and mask << shift <= 0xFF:
        return f"_from_field({body.value(source)}, {shift}, {mask}, {rest})"
    return f"_from_bits({body.value(integer)}, {rest})"


def _less_constant(value: Expr) -> tuple[Expr | None, float]:
    """The integer that is converted, if any, and what is then subtracted."""
    zero = 0.0
    for name, sign in (("sub", 1), ("add", -1)):
        if (parts := ops.operands(value, name)) and isinstance(parts[1], Const):
            value, zero = parts[0], zero + sign * parts[1].value
    value = value.args[0] if rounding_of(value) else value
    return next(filter(_is_integer, ops.operands(value, "cast")), None), zero


def _field(integer: Expr) -> tuple[Expr, int, int]:
    """As `source >> shift & mask`, however that is spelled. The mask is negative if unbounded."""
    shift, mask = 0, -1
    while isinstance(integer, Op):
        inner, *others = sorted(integer.args, key=lambda x: isinstance(x, Const))
        constant = int(others[0].value) if others and isinstance(others[0], Const) else None
        match integer.name, inner is integer.args[0], constant:
            case "and", _, int(bits):
                mask &= bits >> shift
            case "remainder", True, int(divisor) if divisor in _POWERS:
                mask &= (divisor - 1) >> shift
            case "rshift", True, int(places) if places >= 0:
                shift += places
            case "floordiv", True, int(divisor) if divisor in _POWERS:
                shift += _POWERS[divisor]
            case "cast", *_ if _widens(inner, integer):
                pass
            case _:
                break
        integer = inner
    return integer, shift, mask & 0xFF >> shift if integer.dtype == "uint8" else mask


def _widens(narrow: Expr, wide: Expr) -> bool:
    return _is_integer(narrow) and itemsize(narrow.dtype) < itemsize(wide.dtype)


def _is_integer(value: Expr) -> bool:
    return not is_float(value.dtype) and value.dtype != "bool"
