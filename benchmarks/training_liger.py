"""The training tasks as Liger-Kernel computes them, in each of its forms.

Each takes the task's model and inputs. Those that overwrite an input are allowed to here.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from liger_kernel.ops.fused_add_rms_norm import LigerFusedAddRMSNormFunction
from liger_kernel.ops.layer_norm import LigerLayerNormFunction
from liger_kernel.ops.rope import LigerRopeFunction, LigerStridedRopeFunction
from liger_kernel.ops.swiglu import LigerFusedGateUpSiLUMulFunction
from liger_kernel.transformers.functional import (
    liger_cross_entropy,
    liger_fused_linear_cross_entropy,
)
from liger_kernel.transformers.grpo_loss import triton_grpo_loss


def add_rmsnorm(in_place: bool, model: Any, x: Any, residual: Any) -> Any:
    return LigerFusedAddRMSNormFunction.apply(
        x, residual, model.weight, 1e-6, 0.0, "llama", in_place
    )


def layernorm(model: Any, x: Any) -> Any:
    return LigerLayerNormFunction.apply(x, model.norm.weight, model.norm.bias, model.norm.eps)


def swiglu(in_place: bool, model: Any, gate_up: Any) -> Any:
    return LigerFusedGateUpSiLUMulFunction.apply(gate_up, in_place)


def rope(in_place: bool, model: Any, q: Any, k: Any, cos: Any, sin: Any) -> Any:
    if not in_place:
        return LigerStridedRopeFunction.apply(q, k, cos, sin, cos.shape[-1], 1)
    rotated = LigerRopeFunction.apply(q.transpose(1, 2), k.transpose(1, 2), cos[None], sin[None])
    return tuple(tensor.transpose(1, 2) for tensor in rotated)


def cross_entropy(model: Any, logits: Any, target: Any) -> Any:
    return liger_cross_entropy(logits, target).float()


def linear_cross_entropy(chunk: int, model: Any, x: Any, target: Any) -> Any:
    return liger_fused_linear_cross_entropy(
        x, model.head.weight, target, reduction="none", chunk_mem_const=chunk
    ).float()


def grpo(in_place: bool, model: Any, logits: Any, tokens: Any, *rest: Any) -> Any:
    old_logp, ref_logp, advantages, mask = rest
    loss, _ = triton_grpo_loss(
        *(logits, old_logp, ref_logp, tokens, advantages, mask.int()),
        temperature=model.temperature,
        beta=model.beta,
        eps_low=model.clip,
        eps_high=model.clip,
        inplace=in_place,
        loss_type="grpo",
        reduce=True,
    )
    return loss


def _both(form: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return {"Liger": partial(form, False), "Liger, in place": partial(form, True)}


FORMS: dict[str, dict[str, Callable[..., Any]]] = {
    "add_rmsnorm": _both(add_rmsnorm),
    "layernorm": {"Liger": layernorm},
    "swiglu": _both(swiglu),
    "rope": _both(rope),
    "cross_entropy": {"Liger, in place": cross_entropy},
    "linear_cross_entropy": {
        "Liger": partial(linear_cross_entropy, 1),
        "Liger, larger chunks": partial(linear_cross_entropy, 16),
    },
    "training_grpo": _both(grpo),
}
