"""Constructors of scalar operations, which fold what is known before a launch."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from warpwright.analysis.dtypes import HALF, is_float, itemsize
from warpwright.analysis.sizes import Poly, nonnegative
from warpwright.synthesis.ir.expr import (
    Const,
    Expr,
    Holds,
    Load,
    Op,
    as_index,
    const,
    holds,
    position,
    working_type,
)

Operand = Expr | bool | int | float
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
RARE_FUNCTIONS = "acos acosh asin asinh atan atan2 atanh copysign erfc erfinv hypot lgamma"
"""Of floats. The vendor's library has each under this name."""
COMBINE = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}
_FOLDS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in (*COMPARISONS, "add", "sub", "mul", "neg")},
    "div": operator.truediv,
    "pow": math.pow,
    "sqrt": math.sqrt,
    "rsqrt": lambda value: 1 / math.sqrt(value),
    "exp": math.exp,
    "log": math.log,
}


def op(name: str, *operands: Operand) -> Expr:
    """An operation on operands of one type, which plain numbers take on."""
    dtype = next((x.dtype for x in operands if isinstance(x, Expr)), "float32")
    args = tuple(x if isinstance(x, Expr) else const(x, dtype) for x in operands)
    result = "bool" if name in COMPARISONS else dtype
    simpler = _folded(name, args, result) or _on_positions(name, args) or _identity(name, args)
    return simpler or Op(result, args, name)


def fold(kind: str, values: Sequence[Operand]) -> Expr:
    result = op(COMBINE[kind], *values[:2]) if len(values) > 1 else op("mul", values[0], 1)
    for value in values[2:]:
        result = op(COMBINE[kind], result, value)
    return result


def add(*terms: Operand) -> Expr:
    return fold("sum", terms)


def mul(*factors: Operand) -> Expr:
    return fold("prod", factors)


def sub(left: Operand, right: Operand) -> Expr:
    return op("sub", left, right)


def div(left: Operand, right: Operand) -> Expr:
    return op("div", left, right)


def where(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    dtype = next((x.dtype for x in (then, otherwise) if isinstance(x, Expr)), "float32")
    yes, no = (x if isinstance(x, Expr) else const(x, dtype) for x in (then, otherwise))
    if isinstance(condition, Const):
        return yes if condition.value else no
    if isinstance(yes, Const) and isinstance(no, Const) and dtype == "bool" and yes != no:
        return condition if yes.value else op("not", condition)
    return yes if yes == no else Op(dtype, (condition, yes, no), "where")


def cast(value: Expr, dtype: str) -> Expr:
    """The value in the working type of `dtype`, without rounding it to a narrow float."""
    target = working_type(dtype)
    if value.dtype == target:
        return value
    if isinstance(value, Const) and (is_float(target) or math.isfinite(value.value)):
        return const(value.value, target)
    if (index := as_index(value)) is not None and target in ("int32", "int64"):
        return position(index, target)
    if (choice := constant_choice(value)) is not None:
        return where(choice[0], cast(choice[1], target), cast(choice[2], target))
    return op("ne", value, 0) if target == "bool" else Op(target, (value,), "cast")


def size(extent: Poly, dtype: str) -> Expr:
    return cast(position(extent), dtype)


def rounded(value: Expr, dtype: str) -> Expr:
    """The value as a tensor of `dtype` would hold it."""
    value = cast(value, dtype)
    exact = isinstance(value, Const) and value.value in (0, 1, math.inf, -math.inf)
    byte = [x for x in operands(value, "cast") if itemsize(x.dtype) == 1 and dtype in HALF]
    stored = isinstance(value, Load) and value.buffer.dtype == dtype
    if value.dtype == dtype or exact or byte or stored or rounding_of(value) == dtype:
        return value
    return Op(value.dtype, (value,), f"round to {dtype}")


def rounding_of(value: Expr) -> str | None:
    """The narrow float that this operation rounds to, if that is what it does."""
    return (value.name.partition("round to ")[2] or None) if isinstance(value, Op) else None


def operands(value: Expr, name: str) -> tuple[Expr, ...]:
    """The operands of `value` if it is the operation `name`, else none."""
    return value.args if isinstance(value, Op) and value.name == name else ()


def summands(value: Expr) -> list[Expr]:
    """The terms of a chain of additions and subtractions, with their signs."""
    if terms := operands(value, "add"):
        return [*summands(terms[0]), *summands(terms[1])]
    if terms := operands(value, "sub"):
        return [*summands(terms[0]), *(mul(term, -1) for term in summands(terms[1]))]
    return [value]


def constant_choice(value: Expr) -> tuple[Expr, ...] | None:
    args = operands(value, "where")
    return args if args and all(isinstance(arg, Const) for arg in args[1:]) else None


def rebuilt(node: Op, args: tuple[Expr, ...]) -> Expr:
    """`node` on new operands, simplified again."""
    if node.name == "where":
        return where(*args)
    if node.name == "cast":
        return cast(args[0], node.dtype)
    if dtype := rounding_of(node):
        return rounded(args[0], dtype)
    if node.dtype not in (node.args[0].dtype, "bool"):
        return Op(node.dtype, args, node.name)
    return op(node.name, *args)


def _folded(name: str, args: tuple[Expr, ...], dtype: str) -> Expr | None:
    values = [arg.value for arg in args if isinstance(arg, Const)]
    if name in COMPARISONS and isinstance(args[1], Const) and (choice := constant_choice(args[0])):
        return where(choice[0], op(name, choice[1], args[1]), op(name, choice[2], args[1]))
    truth = operands(args[0], "cast")
    if name in COMPARISONS and isinstance(args[1], Const) and truth and truth[0].dtype == "bool":
        return where(truth[0], op(name, 1, args[1]), op(name, 0, args[1]))
    if name not in _FOLDS or len(values) < len(args):
        return None
    try:
        result = _FOLDS[name](*values)
        may_wrap = dtype in ("uint8", "int8", "int16") and result not in range(128)
        return None if may_wrap else const(result, dtype)
    except (ArithmeticError, ValueError):
        return None


def _on_positions(name: str, args: tuple[Expr, ...]) -> Expr | None:
    """Arithmetic on positions stays polynomial, so that masks can be reasoned about."""
    if name in ("lt", "le", "gt", "ge") and (signed := operands(args[0], "abs")):
        if as_index(signed[0]) is None or as_index(args[1]) is None:
            return None
        sides = (op(name, side, args[1]) for side in (signed[0], op("neg", signed[0])))
        return op("and" if name.startswith("l") else "or", *sides)
    known = [index for arg in args if (index := as_index(arg)) is not None]
    if len(known) < len(args):
        return None
    if name in ("add", "sub", "mul", "neg"):
        return position(_FOLDS[name](*known), args[0].dtype)
    if len(known) != 2:
        return None
    left, right = known
    if name in ("floordiv", "remainder") and right.is_size and nonnegative(right - 1):
        return position(left // right if name == "floordiv" else left % right, args[0].dtype)
    margins: dict[str, Poly] = {
        "ge": left - right,
        "gt": left - right - 1,
        "le": right - left,
        "lt": right - left - 1,
    }
    return holds(margins[name]) if name in margins else None


def _identity(name: str, args: tuple[Expr, ...]) -> Expr | None:
    first, last = args[0], args[-1]
    if name == "not" and first.dtype == "bool":
        if isinstance(first, Holds):
            return holds(-first.margin - 1)
        if isinstance(first, Const):
            return const(not first.value, "bool")
        return next(iter(operands(first, "not")), None)
    if name == "neg":
        return next(iter(operands(first, "neg")), None)
    if name in ("add", "mul", "and", "or") and isinstance(first, Const):
        first, last = last, first
    if len(args) != 2 or not isinstance(last, Const):
        return None
    if name in ("and", "or") and last.dtype == "bool":
        return first if last.value == (name == "and") else last
    if (name, last.value) in (("add", 0), ("sub", 0), ("mul", 1), ("div", 1)):
        return first
    inner = operands(first, "mul")
    scaled = name == "mul" and inner and is_float(last.dtype)
    if scaled and isinstance(inner[1], Const) and 1e-30 < abs(inner[1].value * last.value) < 1e30:
        return op("mul", inner[0], inner[1].value * last.value)
    if name == "div" and last.value and math.isfinite(last.value):
        return op("mul", first, 1 / last.value)
    return Op(first.dtype, (first, last), name) if first is not args[0] else None
