"""Reductions and scans, and the norms and losses made of them."""

import math
from collections.abc import Sequence
from typing import Any

from warpwright.analysis.sizes import ONE, Poly, poly, product
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Expr, Unsupported, const, lookup
from warpwright.synthesis.ir.ops import add, cast, div, mul, op, sub, where
from warpwright.synthesis.lowering.builder import Builder, lowers
from warpwright.synthesis.lowering.pointwise import Number, element, mapped, raised
from warpwright.synthesis.lowering.tensor import Tensor
from warpwright.synthesis.lowering.views import reshaped

Dims = Sequence[int] | int | None


def _axes(x: Tensor, dims: Dims) -> list[int]:
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return sorted({dim % x.rank for dim in listed}) if x.rank else []


def _as(x: Tensor, dtype: str) -> Tensor:
    return x if x.dtype == dtype else Tensor(x.shape, dtype, lambda at: cast(x(at), dtype))


def _shaped(b: Builder, x: Tensor, dtype: str = "") -> Tensor:
    return reshaped(_as(x, dtype or b.dtype), b.shape)


def _count(x: Tensor, axes: Sequence[int]) -> Poly:
    return product(x.shape[axis] for axis in axes)


def _mean(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    return mapped(lambda s: div(s, ops.size(_count(x, axes), s.dtype)), b.reduce("sum", x, axes))


def _moments(b: Builder, x: Tensor, axes: Sequence[int], correction: Number = 0) -> list[Tensor]:
    """The variance and the mean."""
    mean = _mean(b, x, axes)
    squares = mapped(lambda value, centre: mul(sub(value, centre), sub(value, centre)), x, mean)

    def variance(total: Expr) -> Expr:
        freedom = sub(ops.size(_count(x, axes), total.dtype), element(correction, [], total.dtype))
        return div(total, freedom)

    return [mapped(variance, b.reduce("sum", squares, axes, "sum_of_squares")), mean]


def _exponentials(b: Builder, x: Tensor, axes: Sequence[int]) -> list[Tensor]:
    """The maximum, and the sum of `exp(x - maximum)`."""
    peak = b.reduce("max", x, axes)
    grown = mapped(lambda value, top: op("exp", sub(value, top)), x, peak)
    return [peak, b.reduce("sum", grown, axes, "sum_of_exp")]


@lowers("sum.default", "prod.default", "mean.default", "max.default", "min.default")
def _over_all(b: Builder, x: Tensor, *_: Any) -> Tensor:
    return _over_some(b, x, None)


@lowers("sum", "prod", "mean", "amax", "amin")
def _over_some(b: Builder, x: Tensor, dims: Dims, *_: Any) -> Tensor:
    axes, kind = _axes(x, dims), b.operator.removeprefix("a")
    x = _as(x, "int32" if b.dtype == "bool" else b.dtype)
    return _shaped(b, _mean(b, x, axes) if kind == "mean" else b.reduce(kind, x, axes))


@lowers("any", "all")
def _logical(b: Builder, x: Tensor, dims: Dims = None, *_: Any) -> Tensor:
    truths = _as(_as(x, "bool"), "int32")
    return _shaped(b, b.reduce("max" if b.operator == "any" else "min", truths, _axes(x, dims)))


@lowers("argmax", "argmin")
def _place(b: Builder, x: Tensor, dim: Dims, _: bool) -> Tensor:
    return _shaped(b, b.reduce(b.operator, x, _axes(x, dim), "place"))


@lowers("max.dim", "min.dim")
def _extreme_and_place(b: Builder, x: Tensor, dim: int, _: bool) -> list[Tensor]:
    if x.dtype == "bool":
        raise Unsupported
    axes = _axes(x, dim)
    place = b.reduce(f"arg{b.operator}", x, axes, "place")
    return [_shaped(b, b.reduce(b.operator, x, axes)), _shaped(b, place, "int64")]


@lowers("var.correction", "std.correction", "var_mean.correction")
def _spread(b: Builder, x: Tensor, dims: Dims, correction: Number | None, _: bool) -> Any:
    variance, mean = _moments(b, x, _axes(x, dims), 1 if correction is None else correction)
    if b.operator == "var_mean":
        return [_shaped(b, variance), _shaped(b, mean)]
    return _shaped(
        b, variance if b.operator == "var" else mapped(lambda v: op("sqrt", v), variance)
    )


@lowers("linalg_vector_norm", "norm.ScalarOpt_dim")
def _norm(b: Builder, x: Tensor, order: float, dims: Dims, *_: Any) -> Tensor:
    axes, x = _axes(x, dims), _as(x, b.dtype)
    if order == 2:
        squares = b.reduce("sum", mapped(lambda v: mul(v, v), x), axes, "sum_of_squares")
        return _shaped(b, mapped(lambda total: op("sqrt", total), squares))
    kinds = {1: "sum", math.inf: "max", -math.inf: "min"}
    sizes = mapped(lambda v: op("abs", v), x)
    if order in kinds:
        return _shaped(b, b.reduce(kinds[order], sizes, axes))
    if not order > 0:
        raise Unsupported
    powers = mapped(lambda v: raised(v, const(order, v.dtype)), sizes)
    total = b.reduce("sum", powers, axes, "sum_of_powers")
    return _shaped(b, mapped(lambda v: raised(v, const(1 / order, v.dtype)), total))


@lowers("_softmax", "_safe_softmax", "_log_softmax")
def _softmax(b: Builder, x: Tensor, dim: int, _: Any) -> Tensor:
    operator = b.operator

    def normalised(value: Expr, peak: Expr, total: Expr) -> Expr:
        if operator == "_log_softmax":
            return sub(sub(value, peak), op("log", total))
        share = div(op("exp", sub(value, peak)), total)
        return share if operator == "_softmax" else where(op("eq", peak, -math.inf), 0, share)

    x = _as(x, b.dtype)
    return mapped(normalised, x, *_exponentials(b, x, _axes(x, dim)))


@lowers("logsumexp")
def _logsumexp(b: Builder, x: Tensor, dims: Dims, _: bool) -> Tensor:
    def logarithm(peak: Expr, total: Expr) -> Expr:
        return where(op("eq", op("abs", peak), math.inf), peak, add(peak, op("log", total)))

    return _shaped(b, mapped(logarithm, *_exponentials(b, _as(x, b.dtype), _axes(x, dims))))


def _standardised(b: Builder, x: Tensor, axes: Sequence[int], eps: Number) -> list[Tensor]:
    """The standardised tensor, its mean and its inverse standard deviation."""
    variance, mean = _moments(b, x, axes)
    inverse = mapped(lambda v: op("rsqrt", add(v, element(eps, [], v.dtype))), variance)
    return [mapped(lambda v, m, i: mul(sub(v, m), i), x, mean, inverse), mean, inverse]


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else mapped(lambda v, w: mul(v, cast(w, v.dtype)), x, weight)
    return x if bias is None else mapped(lambda v, c: add(v, cast(c, v.dtype)), x, bias)


@lowers("native_layer_norm")
def _layer_norm(
    b: Builder, x: Tensor, shape: Sequence[Any], weight: Tensor, bias: Tensor, eps: Number
) -> list[Tensor]:
    normal, *statistics = _standardised(b, x, range(x.rank - len(shape), x.rank), eps)
    return [_affine(normal, weight, bias), *statistics]


@lowers("native_group_norm")
def _group_norm(
    b: Builder, x: Tensor, weight: Tensor | None, bias: Tensor | None, *sizes: Any
) -> list[Tensor]:
    *_, groups, eps = sizes
    batch, channels, *space = x.shape
    grouped = reshaped(x, [batch, poly(groups), channels // groups * product(space)])
    normal, *statistics = _standardised(b, grouped, [2], eps)
    by_channel = [channels, *[ONE] * len(space)]
    weight, bias = (p and reshaped(p, by_channel) for p in (weight, bias))
    per_group = [reshaped(statistic, grouped.shape[:2]) for statistic in statistics]
    return [_affine(reshaped(normal, x.shape), weight, bias), *per_group]


@lowers("nll_loss_forward", "nll_loss2d_forward")
def _likelihood(
    b: Builder, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int
) -> list[Tensor]:
    def weighed(at: list[Poly], with_loss: bool) -> Expr:
        label = lookup(target(at), x.shape[min(x.rank - 1, 1)])
        value = weight([label]) if weight else const(1, x.dtype)
        value = mul(op("neg", x([*at[:1], label, *at[1:]])), value) if with_loss else value
        return where(op("ne", target(at), ignored), value, 0)

    losses = Tensor(target.shape, x.dtype, lambda at: weighed(at, True))
    if reduction == 0:
        return [losses, Tensor((), x.dtype, lambda at: const(0, x.dtype))]
    axes = range(target.rank)
    total = b.reduce("sum", losses, axes, "total_loss")
    weights = Tensor(target.shape, x.dtype, lambda at: weighed(at, False))
    counted = b.reduce("sum", weights, axes, "counted")
    return [
        _shaped(b, mapped(div, total, counted) if reduction == 1 else total),
        _shaped(b, counted),
    ]


@lowers("cummax", "cummin")
def _running_extreme(b: Builder, x: Tensor, dim: int) -> list[Tensor]:
    """Its places have no rule."""
    if x.dtype == "bool":
        raise Unsupported
    return [_cumulative(b, x, dim)]


@lowers("cumsum", "cumprod", "logcumsumexp")
def _cumulative(b: Builder, x: Tensor, dim: int, *_: Any) -> Tensor:
    x, kind = _as(x, b.dtype), b.operator.replace("cum", "")
    if kind == "logsumexp" and b.dtype == "float64":
        raise Unsupported
    return _as(b.scan(kind, [x], dim % x.rank), b.dtype) if x.rank else x
