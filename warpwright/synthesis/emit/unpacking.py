"""Quantised values as half-precision operands.

The instruction that converts an integer is slow enough to limit a product that streams its weights.
A small integer is put into the mantissa of a power of two instead.
"""

from dataclasses import dataclass, field

from warpwright.analysis.dtypes import is_float, itemsize
from warpwright.analysis.sizes import Var
from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.emit.text import grouped, tl_type
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Const, Expr, Load, Op
from warpwright.synthesis.ir.ops import rounding_of

_MANTISSA = {"bfloat16": 2**7, "float16": 2**10}
"""How many integers it has room for. Twice as many on either side of zero are exact."""
_BYTES = {"uint8": range(256), "int8": range(-128, 128)}
_SHORTS = range(-(2**15), 2**15)
_POWERS = {2**shift: shift for shift in range(8)}


@dataclass(frozen=True)
class Unpacker:
    body: Body
    depth: Var
    dtype: str
    has_ptx: bool
    _entered: set[Expr] = field(default_factory=set)

    def operand(self, value: Expr) -> str:
        """The source of an operand that is just such an integer; none for any other.

        The integers inside any other are converted now, and the body finds them later.
        """
        if source := self._converted(value):
            return source
        self._convert_inside(value)
        return ""

    def _convert_inside(self, value: Expr) -> None:
        self._entered.add(value)
        for part in value.args if isinstance(value, Op) else ():
            is_new = part not in self.body.known and part not in self._entered
            if is_new and (source := self.operand(part)):
                self.body.known[part] = self.body.let("level", f"{grouped(source)}.to(tl.float32)")

    def _converted(self, value: Expr) -> str:
        if value.dtype != "float32":
            return ""
        value, zero = _less_constant(value)
        value = value.args[0] if rounding_of(value) == self.dtype else value
        integer = next(filter(_is_integer, ops.operands(value, "cast")), None)
        exact = 2 * _MANTISSA[self.dtype]
        if integer is None or not _fits(integer, range(abs(zero) - exact, exact - abs(zero) + 1)):
            return ""
        integer, more = _less_constant(integer)
        level, *offset = ops.operands(integer, "sub") or (integer,)
        are_exact = all(_fits(part, range(-exact, exact + 1)) for part in (level, *offset))
        if offset and (zero or more or not are_exact):
            return ""
        if not (source := self._level(level, zero + more)) or not offset:
            return source
        return f"{source} - {grouped(self.body.tensor(offset[0]))}.to({tl_type(self.dtype)})"

    def _level(self, integer: Expr, zero: int) -> str:
        """`integer - zero`. What bfloat16's mantissa cannot hold goes by way of float16's."""
        if self.depth not in integer.variables or not (span := _span(integer)):
            return ""
        sizes = (max(len(span), span[-1] + 1), abs(zero - min(span[0], 0)) + 1)
        carriers = (name for name in (self.dtype, "float16") if max(sizes) <= _MANTISSA[name])
        if (carrier := next(carriers, None)) is None:
            return ""
        byte, shift, mask = _field(integer)
        is_byte = self.has_ptx and isinstance(byte, Load) and byte.dtype in _BYTES
        if is_byte and shift < 8 and (mask == -1 or 0 <= mask << shift <= 0xFF):
            sign = 0x80 >> shift if mask == -1 else 0
            where = f"{shift}, {mask & (0xFF >> shift)}, {sign}, {zero}"
            source = f"_from_field({self.body.value(byte)}, {where}, {tl_type(carrier)})"
        elif span[0] >= 0:
            source = f"_from_bits({self.body.value(integer)}, {zero}, {tl_type(carrier)})"
        else:
            return ""
        return source if carrier == self.dtype else f"{source}.to(tl.float32).to(tl.bfloat16)"


def _less_constant(value: Expr) -> tuple[Expr, int]:
    """As another value less a whole number."""
    for name, sign in (("sub", 1), ("add", -1)):
        parts = ops.operands(value, name)
        if parts and isinstance(parts[1], Const) and float(parts[1].value).is_integer():
            return parts[0], sign * int(parts[1].value)
    return value, 0


def _span(integer: Expr) -> range | None:
    """The values that it can take, where they are few and it is no sum that overflows."""
    if isinstance(integer, Const):
        return range(int(integer.value), int(integer.value) + 1)
    if isinstance(integer, Op) and integer.name in ("add", "sub", "where"):
        return _combined_span(integer)
    source, shift, mask = _field(integer)
    if mask != -1:
        return range(mask + 1) if mask >= 0 else None
    inner = _BYTES.get(source.dtype) if source is integer else _span(source)
    return inner and range(inner[0] >> shift, (inner[-1] >> shift) + 1)


def _combined_span(integer: Op) -> range | None:
    left, right = map(_span, integer.args[-2:])
    if not (left and right):
        return None
    low, high = {
        "add": (left[0] + right[0], left[-1] + right[-1]),
        "sub": (left[0] - right[-1], left[-1] - right[0]),
        "where": (min(left[0], right[0]), max(left[-1], right[-1])),
    }[integer.name]
    room = _BYTES.get(integer.dtype, _SHORTS)
    return range(low, high + 1) if low in room and high in room else None


def _fits(integer: Expr, room: range) -> bool:
    span = _span(integer)
    return span is not None and span[0] in room and span[-1] in room


def _field(integer: Expr) -> tuple[Expr, int, int]:
    """As `source >> shift & mask`, however that is spelled. A mask of -1 keeps every bit."""
    shift, mask = 0, -1
    while isinstance(integer, Op):
        inner, *others = sorted(integer.args, key=lambda x: isinstance(x, Const))
        constant = next((other.value for other in others if isinstance(other, Const)), None)
        match integer.name, inner is integer.args[0], constant:
            case "and", _, int(bits):
                mask &= bits >> shift
            case "remainder", True, int(divisor) if divisor in _POWERS:
                mask &= (divisor - 1) >> shift
            case "rshift", True, int(places) if places in range(8 * itemsize(inner.dtype)):
                shift += places
            case "floordiv", True, int(divisor) if divisor in _POWERS:
                shift += _POWERS[divisor]
            case "cast", *_ if _keeps_value(inner, integer.dtype):
                pass
            case _:
                break
        integer = inner
    return integer, shift, mask & (0xFF >> shift) if integer.dtype == "uint8" else mask


def _keeps_value(value: Expr, dtype: str) -> bool:
    if not _is_integer(value):
        return False
    return itemsize(value.dtype) < itemsize(dtype) or _fits(value, _BYTES.get(dtype, range(0)))


def _is_integer(value: Expr) -> bool:
    return not is_float(value.dtype) and value.dtype != "bool"
