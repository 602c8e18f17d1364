"""Element-wise operators and tensor factories."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from warpwright.analysis.dtypes import is_float, itemsize
from warpwright.analysis.sizes import Poly, poly
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Const, Expr, Unsupported, const, holds, position
from warpwright.synthesis.ir.ops import add, cast, div, mul, op, sub, where
from warpwright.synthesis.ir.program import flatten
from warpwright.synthesis.lowering.builder import RULES, Builder, lowers
from warpwright.synthesis.lowering.tensor import Position, Tensor

Number = Tensor | Expr | Poly | bool | int | float
LONGEST_TABLE = 32
_WIDTH = ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")


def element(value: Number, at: Position, dtype: str) -> Expr:
    """A tensor's element or a scalar, in the working type of `dtype`."""
    if isinstance(value, Tensor):
        return cast(value(at), dtype)
    if isinstance(value, Poly):
        return ops.size(value, dtype)
    return cast(value, dtype) if isinstance(value, Expr) else const(value, dtype)


def mapped(function: Callable[..., Expr], *tensors: Tensor) -> Tensor:
    """A function of each element; the tensors broadcast to the first one's shape."""
    first = tensors[0]
    return Tensor(first.shape, first.dtype, lambda at: function(*(x(at) for x in tensors)))


def _register(names: str, function: Callable[..., Expr]) -> None:
    """The function gets every number in the result's type, and other arguments as they are."""

    def rule(b: Builder, *args: Any) -> Tensor:
        dtype = b.dtype

        def elements(at: Position) -> list[Any]:
            return [a if a is None or isinstance(a, str) else element(a, at, dtype) for a in args]

        return b.result(lambda at: function(*elements(at)))

    RULES.update(dict.fromkeys(names.split(), rule))


def _primitive(name: str) -> Callable[..., Expr]:
    return lambda *args: op(name, *args)


def clamp(x: Expr, low: ops.Operand | None, high: ops.Operand | None = None) -> Expr:
    x = x if low is None else op("maximum", x, low)
    return x if high is None else op("minimum", x, high)


def raised(base: Expr, exponent: Expr) -> Expr:
    power = exponent.value if isinstance(exponent, Const) else math.nan
    if power in (0, 1, 2, 3, 4):
        return mul(const(1, base.dtype), 1, *[base] * int(power))
    if not is_float(base.dtype):
        raise Unsupported
    if power in (0.5, -0.5):
        return op("sqrt" if power > 0 else "rsqrt", base)
    if power in (-1, -2):
        return div(1, raised(base, const(-power)))
    if isinstance(base, Const) and base.value > 0 and base.value != 1:
        return op("exp", mul(exponent, math.log(base.value)))
    return op("pow", base, exponent)


def _divide(x: Expr, y: Expr, mode: str | None = None) -> Expr:
    if mode is None:
        return div(x, y)
    if is_float(x.dtype):
        return op(mode, op("exact_div", x, y))
    return op("floordiv" if mode == "floor" else "truncdiv", x, y)


def _gelu(x: Expr, approximate: str) -> Expr:
    if approximate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2 u)
        slope = 2 * math.sqrt(2 / math.pi)
        return mul(x, op("sigmoid", mul(x, add(mul(x, x, slope * 0.044715), slope))))
    return mul(mul(x, 0.5), add(op("erf", mul(x, math.sqrt(0.5))), 1))


def _softplus(x: Expr, beta: Expr, threshold: Expr) -> Expr:
    scaled = mul(x, beta)
    return where(op("gt", scaled, threshold), x, div(op("log1p", op("exp", scaled)), beta))


def _mish(x: Expr) -> Expr:
    grown = op("exp", op("minimum", x, 20))  # tanh(softplus(x)) is n / (n + 2), n = e^2x + 2 e^x
    n = mul(grown, add(grown, 2))
    return mul(x, div(n, add(n, 2)))


def _elu(x: Expr, alpha: Expr, scale: Expr, input_scale: Expr) -> Expr:
    return where(
        op("gt", x, 0), mul(x, scale), mul(op("expm1", mul(x, input_scale)), mul(alpha, scale))
    )


def _plus(x: Expr, y: Expr, alpha: Expr) -> Expr:
    return op("or", x, y) if x.dtype == "bool" else add(x, mul(y, alpha))


_PRIMITIVES = "abs neg exp log log1p expm1 sqrt rsqrt sigmoid tanh erf sin cos"
for _name in f"{_PRIMITIVES} {ops.RARE_FUNCTIONS}".split():
    _register(_name, _primitive(_name))
for _name in ("floor", "ceil", "trunc", "round.default"):
    _rounding = _name.removesuffix(".default")
    _register(_name, lambda x, name=_rounding: op(name, x) if is_float(x.dtype) else x)

_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "add": _plus,
    "sub": lambda x, y, alpha: sub(x, mul(y, alpha)),
    "rsub": lambda x, y, alpha: sub(y, mul(x, alpha)),
    "mul": lambda x, y: op("and" if x.dtype == "bool" else "mul", x, y),
    "div": _divide,
    "floor_divide": lambda x, y: _divide(x, y, "floor"),
    "fmod": _primitive("fmod"),
    "remainder": _primitive("remainder"),
    "reciprocal": lambda x: div(1, x),
    "pow": raised,
    "maximum max.other": _primitive("maximum"),
    "minimum min.other": _primitive("minimum"),
    "fmax": lambda x, y: where(op("or", op("ne", y, y), op("gt", x, y)), x, y),
    "fmin": lambda x, y: where(op("or", op("ne", y, y), op("lt", x, y)), x, y),
    "clamp hardtanh clamp_min": clamp,
    "clamp_max": lambda x, high: clamp(x, None, high),
    "sign sgn": lambda x: sub(cast(op("gt", x, 0), x.dtype), cast(op("lt", x, 0), x.dtype)),
    "_neg_view": _primitive("neg"),
    "exp2": lambda x: op("exp", mul(x, math.log(2))),
    "sinh": lambda x: mul(sub(op("expm1", x), op("expm1", op("neg", x))), 0.5),
    "cosh": lambda x: mul(add(op("exp", x), op("exp", op("neg", x))), 0.5),
    "tan": lambda x: div(op("sin", x), op("cos", x)),
    "log2": lambda x: mul(op("log", x), 1 / math.log(2)),
    "log10": lambda x: mul(op("log", x), 1 / math.log(10)),
    "addcmul": lambda x, y, z, value: add(x, mul(y, z, value)),
    "addcdiv": lambda x, y, z, value: add(x, mul(div(y, z), value)),
    "lerp": lambda x, y, weight: add(x, mul(sub(y, x), weight)),
    "relu": lambda x: op("maximum", x, 0),
    "leaky_relu _prelu_kernel": lambda x, slope: where(op("gt", x, 0), x, mul(x, slope)),
    "silu": lambda x: mul(x, op("sigmoid", x)),
    "gelu": _gelu,
    "elu": _elu,
    "softplus": _softplus,
    "mish": _mish,
    "hardsigmoid": lambda x: div(clamp(add(x, 3), 0, 6), 6),
    "hardswish": lambda x: div(mul(x, clamp(add(x, 3), 0, 6)), 6),
    "bitwise_and logical_and __and__": _primitive("and"),
    "bitwise_or logical_or __or__": _primitive("or"),
    "bitwise_xor logical_xor __xor__": _primitive("xor"),
    "bitwise_not logical_not": _primitive("not"),
    "bitwise_left_shift __lshift__": _primitive("lshift"),
    "bitwise_right_shift __rshift__": _primitive("rshift"),
    "fill": lambda x, value: value,
}
for _names, _function in _FUNCTIONS.items():
    _register(_names, _function)


@lowers(*ops.COMPARISONS)
def _compare(b: Builder, x: Tensor, other: Number) -> Tensor:
    name = b.operator

    def rule(at: Position) -> Expr:
        own = x(at).dtype
        if isinstance(other, Tensor) and (dtype := _type_with_axes(x, other)):
            return op(name, *(ops.rounded(operand(at), dtype) for operand in (x, other)))
        if isinstance(other, int) and "int" in own:  # PyTorch wraps it into the tensor's range
            return op(name, x(at), const(other, own))
        if isinstance(other, Tensor):
            common = max(own, other(at).dtype, key=_WIDTH.index)
            common = "int16" if {own, other(at).dtype} == {"uint8", "int8"} else common
        elif is_float(own):  # PyTorch rounds a plain number to the tensor's type
            return op(name, x(at), ops.rounded(element(other, at, own), x.dtype))
        else:
            wide = "int64" if own == "int64" else "int32"
            common = "float32" if isinstance(other, float | Expr) else wide
        common = "int32" if common == "bool" else common
        return op(name, element(x, at, common), element(other, at, common))

    return b.result(rule)


def _type_with_axes(*operands: Tensor) -> str | None:
    """PyTorch gives a tensor without axes the type of the other, if that is of the same kind."""
    few, many = sorted(operands, key=lambda x: x.rank)
    same_kind = is_float(few.dtype) == is_float(many.dtype) and many.dtype != "bool"
    narrows = same_kind and itemsize(few.dtype) > itemsize(many.dtype)
    return many.dtype if narrows and few.rank == 0 < many.rank else None


@lowers("isnan")
def _isnan(b: Builder, x: Tensor) -> Tensor:
    return b.result(lambda at: op("ne", x(at), x(at)))


@lowers("bucketize.Tensor")
def _bucketize(b: Builder, x: Tensor, edges: Tensor, _: bool, right: bool) -> Tensor:
    """Among a few edges, counting them is quicker than a search. NaN lies beyond all."""
    count, dtype = edges.numel.constant, b.dtype
    if not count or count > LONGEST_TABLE or x.dtype != edges.dtype:
        raise Unsupported

    def rule(at: Position) -> Expr:
        value = ops.rounded(x(at), x.dtype)
        above = (op("gt" if right else "ge", edges([poly(n)]), value) for n in range(count))
        return cast(sub(count, add(*(cast(test, "int32") for test in above))), dtype)

    return b.result(rule)


@lowers("where")
def _where(b: Builder, condition: Tensor, then: Number, otherwise: Number) -> Tensor:
    dtype = b.dtype
    return b.result(
        lambda at: where(
            cast(condition(at), "bool"), element(then, at, dtype), element(otherwise, at, dtype)
        )
    )


@lowers("masked_fill")
def _masked_fill(b: Builder, x: Tensor, mask: Tensor, value: Number) -> Tensor:
    return _where(b, mask, value, x)


@lowers("_to_copy")
def _convert(b: Builder, x: Tensor, *_: Any) -> Tensor:
    dtype = b.dtype
    return b.result(x if x.dtype == dtype else lambda at: ops.rounded(x(at), dtype))


@lowers("copy")
def _copy(b: Builder, _: Tensor, source: Tensor, *rest: Any) -> Tensor:
    return _convert(b, source)


def _filled(b: Builder, value: Number) -> Tensor:
    dtype = b.dtype
    return b.result(lambda at: element(value, at, dtype))


_FILLS: dict[str, Callable[..., Number]] = {
    "zeros zeros_like new_zeros zero empty empty_like new_empty": lambda *_: 0,
    "ones ones_like new_ones": lambda *_: 1,
    "full full_like": lambda _, value, *rest: value,
    "new_full": lambda _, shape, value, *rest: value,
    "scalar_tensor": lambda value, *_: value,
}
for _names, _fill in _FILLS.items():
    lowers(*_names.split())(lambda b, *args, fill=_fill: _filled(b, fill(*args)))


@lowers("eye")
def _eye(b: Builder, *_: Any) -> Tensor:
    dtype = b.dtype
    return b.result(lambda at: cast(op("eq", position(at[0]), position(at[1])), dtype))


@lowers("tensor")
def _literal(b: Builder, values: Sequence[Number], *_: Any) -> Tensor:
    """A short table goes into the kernel: making it on the host would wait for the device."""
    if not 0 < len(values) <= LONGEST_TABLE:
        raise Unsupported
    dtype, shape = b.dtype, b.shape

    def rule(at: Position) -> Expr:
        first, *others = (ops.rounded(element(value, at, dtype), dtype) for value in values)
        for number, entry in enumerate(others, start=1):
            first = where(holds(flatten(at, shape) - number), entry, first)
        return first

    return b.result(rule)


def _range(b: Builder, start: Number, step: Number) -> Tensor:
    dtype = b.dtype
    exact = dtype if is_float(dtype) else "int64"

    def rule(at: Position) -> Expr:
        steps = mul(cast(position(at[0]), exact), element(step, at, exact))
        return ops.rounded(add(steps, element(start, at, exact)), dtype)

    return b.result(rule)


lowers("arange.default")(lambda b, *_: _range(b, 0, 1))
lowers("arange.start")(lambda b, start, *_: _range(b, start, 1))
lowers("arange.start_step")(lambda b, start, end, step, *_: _range(b, start, step))
