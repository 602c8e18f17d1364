"""Kinds of ATen operation, by name without overload or in-place mark."""

import functools
from typing import Any

import torch

from warpwright.contract.contract import Tf32, allows_tf32


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


ALLOCATIONS = _names("empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
FILLS = _names(
    """zeros zeros_like new_zeros ones ones_like new_ones full full_like new_full fill zero
    scalar_tensor arange"""
)
MOVES = _names(
    """clone copy _to_copy _unsafe_view _reshape_copy lift_fresh lift_fresh_copy cat stack repeat
    constant_pad_nd _local_scalar_dense record_stream is_pinned _pin_memory set resize
    flip roll is_same_size unsafe_split unsafe_split_with_sizes slice_backward select_backward"""
)
COMPARISONS = _names(
    """eq ne lt le gt ge where masked_fill maximum minimum max min amax amin clamp clamp_min
    clamp_max relu abs neg sign floor ceil round trunc isnan isinf index index_select gather
    embedding tril triu"""
)
"""Operations that pick among or compare their operands, and so add no rounding of their own."""
CASTS = _names("_to_copy _unsafe_view")
SCALES_AND_BIASES = _names("add sub rsub mul div neg")
CLAMPS = _names("clamp clamp_min clamp_max hardtanh relu minimum maximum abs tril triu")
"""They leave every value in its place, and many a value as it is."""
EXPONENTIALS = _names("exp exp2 _softmax _safe_softmax _log_softmax logsumexp logcumsumexp")
LIBRARY = _names(
    """mm bmm addmm baddbmm addbmm mv addmv dot _int_mm _scaled_mm _scaled_mm_v2 _grouped_mm
    convolution _convolution cudnn_convolution cudnn_convolution_transpose convolution_backward"""
)
"""Matrix products and convolutions: what the default policy lets a kernel file leave to PyTorch."""


@functools.cache
def operation_name(operation: Any) -> str:
    """`aten.add_.Tensor` is "add"; another library's operation keeps its namespace."""
    namespace, _, name = operation._schema.name.partition("::")
    plain: str = name if name.endswith("__") else name.removesuffix("_")
    return plain if namespace == "aten" else f"{namespace}.{plain}"


def may_use_tf32(operation: str, rule: Tf32) -> bool:
    return operation in LIBRARY and allows_tf32(rule, "convolution" in operation)


@functools.cache
def is_glue(operation: Any) -> bool:
    """Whether it only allocates, fills, views or moves data, with no arithmetic on it."""
    name = operation_name(operation)
    return bool(
        name in ALLOCATIONS | FILLS | MOVES
        or name.startswith(("prim.", "profiler.", "sym_"))
        or (operation.is_view and name != "_neg_view")
        or torch.Tag.inplace_view in operation.tags
    )
