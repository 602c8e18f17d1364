"""Watches the reference's calls of PyTorch, to keep them from pinning sizes or widening."""

from typing import Any

import torch
import torch.nn.functional as F
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.overrides import TorchFunctionMode

_SLICING = (
    "getitem",
    "setitem",
    "slice",
    "narrow",
    "split",
    "chunk",
    "select",
    "roll",
    "diag",
    "pad",
)


class LibraryCalls(TorchFunctionMode):
    def __init__(self, env: ShapeEnv) -> None:
        super().__init__()
        self._env = env
        self.guards: set[int] = set()
        """The guards that PyTorch's functions added, by number."""
        self.slicing: set[int] = set()
        """Those of them that decide where a slice ends."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before = len(self._env.guards)
        result = _SPELLINGS.get(func, func)(*args, **(kwargs or {}))
        added = range(before, len(self._env.guards))
        self.guards.update(added)
        if any(word in getattr(func, "__name__", "") for word in _SLICING):
            self.slicing.update(added)
        return result


def _linear(input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> Any:
    if input.dim() <= 2 or weight.dim() != 2 or (bias is not None and bias.dim() > 1):
        return F.linear(input, weight, bias)
    flat = F.linear(input.reshape(-1, input.shape[-1]), weight, bias)
    return flat.view(*input.shape[:-1], weight.shape[0])


def _max_pool1d(
    input: torch.Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    given = (kernel_size, stride or kernel_size, padding, dilation)
    size, step, pad, gap = (n[0] if isinstance(n, tuple | list) else n for n in given)
    rows = input.unsqueeze(-2)
    return F.max_pool2d(rows, (1, size), (1, step), (0, pad), (1, gap), ceil_mode).squeeze(-2)


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """As the fused kernels compute it. PyTorch's own spelling multiplies scaled copies in fp32."""
    if enable_gqa:
        key, value = (t.repeat_interleave(query.shape[-3] // t.shape[-3], -3) for t in (key, value))
    scores = (query @ key.mT).to(torch.promote_types(query.dtype, torch.float32))
    scores = scores * (int(query.shape[-1]) ** -0.5 if scale is None else scale)
    if is_causal:
        rows, columns = (torch.arange(size) for size in scores.shape[-2:])
        scores = scores.masked_fill(columns > rows[:, None], -torch.inf)
    if attn_mask is not None:
        is_added = attn_mask.is_floating_point()
        scores = scores + attn_mask if is_added else scores.masked_fill(~attn_mask, -torch.inf)
    weights = torch.ops.aten._safe_softmax(scores, -1).to(value.dtype)
    return (F.dropout(weights, dropout_p) if dropout_p else weights) @ value


def _embedding_bag(input: torch.Tensor, weight: torch.Tensor, **options: Any) -> Any:
    """Bags of one size are a gather and a reduction."""
    special = any(options.get(key) is not None for key in ("offsets", "max_norm", "padding_idx"))
    rescales = options.get("scale_grad_by_freq") or options.get("sparse")
    mode, scales = options.get("mode", "mean"), options.get("per_sample_weights")
    if special or rescales or input.dim() != 2 or mode not in ("sum", "mean"):
        return F.embedding_bag(input, weight, **options)
    rows = F.embedding(input, weight)
    rows = rows if scales is None else rows * scales.unsqueeze(-1)
    return rows.sum(1) if mode == "sum" else rows.mean(1)


def _pad(input: torch.Tensor, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    if mode != "circular" or min(pad) < 0:
        return F.pad(input, pad, mode, value)
    for axis, (front, back) in enumerate(zip(pad[::2], pad[1::2], strict=True), start=1):
        before = [input.narrow(-axis, input.shape[-axis] - front, front)] if front else []
        after = [input.narrow(-axis, 0, back)] if back else []
        input = torch.cat([*before, input, *after], -axis)
    return input


_ATTENTION = torch.ops.aten.scaled_dot_product_attention
_SPELLINGS: dict[Any, Any] = {
    **dict.fromkeys((F.scaled_dot_product_attention, _ATTENTION, _ATTENTION.default), _attention),
    **dict.fromkeys((F.linear, torch.ops.aten.linear, torch.ops.aten.linear.default), _linear),
    **dict.fromkeys((F.max_pool1d, torch.ops.aten.max_pool1d.default), _max_pool1d),
    F.embedding_bag: _embedding_bag,
    F.pad: _pad,
}
"""Spellings of functions whose own implementation pins symbolic sizes, widens or is opaque."""
