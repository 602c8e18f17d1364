"""How operators are spelled out in a graph that has a backward pass.

Normalisations show their statistics as fp32 values of their own, which a forward pass can then
save in place of a whole tensor. Backward operators become the arithmetic that they stand for.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions

from warpwright.analysis.opclasses import FEW_TAPS

aten = torch.ops.aten

_BY_PYTORCH = """
    _fused_rms_norm_backward _log_softmax_backward_data _prelu_kernel_backward
    binary_cross_entropy_backward elu_backward gelu_backward glu_backward
    hardsigmoid_backward hardswish_backward hardtanh_backward huber_loss_backward
    leaky_relu_backward log_sigmoid_backward logit_backward mish_backward mse_loss_backward
    native_batch_norm_backward nll_loss2d_backward nll_loss_backward select_backward
    sigmoid_backward silu_backward slice_backward smooth_l1_loss_backward
    soft_margin_loss_backward softplus_backward tanh_backward threshold_backward
"""
DERIVATIVES: dict[Any, Any] = get_decompositions([getattr(aten, n) for n in _BY_PYTORCH.split()])


def _spells(operator: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(spelling: Callable[..., Any]) -> Callable[..., Any]:
        DERIVATIVES[operator] = spelling
        return spelling

    return register


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _filled(like: Tensor, shape: Sequence[int], value: float, options: dict[str, Any]) -> Tensor:
    """A constant that does not read the tensor it is modelled on, so that need not be saved."""
    return torch.full(shape, value, dtype=options.get("dtype") or like.dtype, device=like.device)


DERIVATIVES |= {
    aten.zeros_like.default: lambda x, **options: _filled(x, x.shape, 0, options),
    aten.ones_like.default: lambda x, **options: _filled(x, x.shape, 1, options),
    aten.full_like.default: lambda x, value, **options: _filled(x, x.shape, value, options),
    aten.new_zeros.default: lambda x, shape, **options: _filled(x, shape, 0, options),
    aten.new_ones.default: lambda x, shape, **options: _filled(x, shape, 1, options),
}


def _exponentials(x: Tensor, dim: int) -> tuple[Tensor, Tensor, Tensor]:
    """The maximum, `x` less that, and the sum of its exponentials."""
    wide = _wide(x)
    peak = wide.amax(dim, keepdim=True)
    return peak, wide - peak, (wide - peak).exp().sum(dim, keepdim=True)


@_spells(aten._softmax.default)
def _softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    _, shifted, total = _exponentials(x, dim)
    return (shifted.exp() / total).to(torch.float32 if half_to_float else x.dtype)


@_spells(aten._safe_softmax.default)
def _safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    peak, shifted, total = _exponentials(x, dim)
    return torch.where(peak == -torch.inf, 0.0, shifted.exp() / total).to(dtype or x.dtype)


@_spells(aten._softmax_backward_data.default)
def _softmax_backward(grad: Tensor, output: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    grad, output = _wide(grad), _wide(output)
    return (output * (grad - (grad * output).sum(dim, keepdim=True))).to(dtype)


@_spells(aten._log_softmax.default)
def _log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    _, shifted, total = _exponentials(x, dim)
    return (shifted - total.log()).to(torch.float32 if half_to_float else x.dtype)


def _standardised(x: Tensor, axes: list[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """The standardised tensor, its mean and its inverse standard deviation."""
    mean = x.mean(axes, keepdim=True)
    inverse = (((x - mean) * (x - mean)).mean(axes, keepdim=True) + eps).rsqrt()
    return (x - mean) * inverse, mean, inverse


def _through_standardising(grad: Tensor, normal: Tensor, inverse: Tensor, axes: list[int]) -> Any:
    drift, stretch = grad.mean(axes, keepdim=True), (grad * normal).mean(axes, keepdim=True)
    return (grad - drift - normal * stretch) * inverse


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None = None) -> Tensor:
    x = x if weight is None else x * _wide(weight)
    return x if bias is None else x + _wide(bias)


def _summed(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.sum(list(axes)) if axes else x


def _wanted(mask: Sequence[bool], gradients: Sequence[Tensor]) -> tuple[Tensor | None, ...]:
    """Autograd rounds each to the type of what it is the gradient of."""
    return tuple(g if wanted else None for wanted, g in zip(mask, gradients, strict=True))


@_spells(aten.native_layer_norm.default)
def _layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, ...]:
    normal, *statistics = _standardised(_wide(x), [*range(-len(shape), 0)], eps)
    return _affine(normal, weight, bias).to(x.dtype), *statistics


@_spells(aten.native_layer_norm_backward.default)
def _layer_norm_backward(
    grad: Tensor, x: Tensor, shape: Sequence[int], mean: Tensor, inverse: Tensor, *rest: Any
) -> tuple[Tensor | None, ...]:
    weight, _, mask = rest
    grad, normal, rows = _wide(grad), (_wide(x) - mean) * inverse, range(x.dim() - len(shape))
    of_x = _through_standardising(_affine(grad, weight), normal, inverse, [*range(-len(shape), 0)])
    return _wanted(mask, [of_x, _summed(grad * normal, rows), _summed(grad, rows)])


def _by_group(parameter: Tensor | None, groups: int) -> Tensor | None:
    return None if parameter is None else parameter.view(groups, -1, 1)


@_spells(aten.native_group_norm.default)
def _group_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *sizes: Any
) -> tuple[Tensor, ...]:
    batch, channels, space, groups, eps = sizes
    grouped = _wide(x).reshape(batch, groups, channels // groups, space)
    normal, *statistics = _standardised(grouped, [2, 3], eps)
    result = _affine(normal, _by_group(weight, groups), _by_group(bias, groups))
    return result.to(x.dtype).view(x.shape), *(s.view(batch, groups) for s in statistics)


@_spells(aten.native_group_norm_backward.default)
def _group_norm_backward(
    grad: Tensor, x: Tensor, mean: Tensor, inverse: Tensor, weight: Tensor | None, *sizes: Any
) -> tuple[Tensor | None, ...]:
    """One pass sums over each channel's positions; the groups' sums follow from those."""
    batch, channels, space, groups, mask = sizes
    grad, grouped = (_wide(t).reshape(batch, groups, channels // groups, space) for t in (grad, x))
    mean, inverse = (statistic.view(batch, groups, 1, 1) for statistic in (mean, inverse))
    normal, weight = (grouped - mean) * inverse, _by_group(weight, groups)
    sums = [(grad * normal).sum(3, keepdim=True), grad.sum(3, keepdim=True)]
    stretch, drift = (_affine(total, weight).mean(2, keepdim=True) / space for total in sums)
    of_x = (_affine(grad, weight) - drift - normal * stretch) * inverse
    return _wanted(mask, [of_x.view(x.shape), *(total.sum(0).view(channels) for total in sums)])


@_spells(aten.convolution_backward.default)
def _depthwise_backward(grad: Tensor, x: Tensor, weight: Tensor, _: Any, *settings: Any) -> Any:
    """Small filters of one channel each, at stride 1. Any other convolution is the library's."""
    stride, padding, dilation, transposed, _, groups, mask = settings
    taps = weight.shape[2:]
    padding, dilation = (list(steps) * (len(taps) // len(steps)) for steps in (padding, dilation))
    if not all(isinstance(n, int) for n in taps) or taps.numel() > FEW_TAPS or {*stride} != {1}:
        return NotImplemented
    rest = [gap * (n - 1) - pad for n, gap, pad in zip(taps, dilation, padding, strict=True)]
    if transposed or weight.shape[:2] != (groups, 1) or min(rest) < 0:
        return NotImplemented
    space = [*range(2, x.dim())]
    of_x = aten.convolution(
        grad, weight.flip(space), None, stride, rest, dilation, False, [0], groups
    )
    padded = aten.constant_pad_nd(_wide(x), [pad for pad in padding[::-1] for _ in "lr"])

    def of_taps(window: Tensor, axis: int) -> Tensor:
        if axis == x.dim():
            return (_wide(grad) * window).sum([0, *space])
        starts = (tap * dilation[axis - 2] for tap in range(weight.shape[axis]))
        parts = [of_taps(window.narrow(axis, at, grad.shape[axis]), axis + 1) for at in starts]
        return torch.stack(parts, 1)

    return _wanted(mask, [of_x, of_taps(padded, 2).unsqueeze(1), _wide(grad).sum([0, *space])])
