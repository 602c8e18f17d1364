"""Each generated reference against PyTorch that was written separately, on tiny shapes."""

import math

import pytest
import torch
import torch.nn.functional as F

from tests.agents.vocabulary.tasks import instantiate, load
from warpwright.agents.vocabulary import understand
from warpwright.agents.vocabulary.operations import OPERATIONS

INF = float("inf")


def standardised(x, dims, eps=1e-5):
    return (x - x.mean(dims, keepdim=True)) / (x.var(dims, correction=0, keepdim=True) + eps).sqrt()


def rms(x, eps=1e-6):
    return F.rms_norm(x, x.shape[-1:], eps=eps)


def gelu(x):
    return x * (1 + torch.erf(x / math.sqrt(2))) / 2


def tanh_gelu(x):
    return x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def per_channel(vector):
    return vector[:, None, None]


def to_int8(x, dims):
    scale = x.abs().amax(dims, keepdim=True) / 127
    return (x / scale).round().to(torch.int8), scale.squeeze(dims)


def rotated(x, cos, sin, interleaved=False):
    """Rotation as a product of complex numbers; `cos` and `sin` hold each angle twice."""
    half = x.shape[-1] // 2
    real, imaginary = (
        (slice(0, None, 2), slice(1, None, 2)) if interleaved else (slice(half), slice(half, None))
    )
    turned = torch.complex(x[..., real], x[..., imaginary]) * torch.complex(
        cos[..., real], sin[..., real]
    )
    result = torch.empty_like(x)
    result[..., real], result[..., imaginary] = turned.real, turned.imag
    return result


def banded(queries, keys, before, after=0):
    return (
        torch.ones(queries, keys).tril(keys - queries + after).triu(keys - queries - before).bool()
    )


def scanned(step, *sequences):
    states = [0.0]
    for values in zip(*(sequence.unbind(1) for sequence in sequences), strict=True):
        states.append(step(states[-1], *values))
    return torch.stack(states[1:], 1)


def stepped(optimiser, param, grad, **state):
    param = param.clone()
    param.grad = grad
    instance = optimiser([param])
    instance.state[param] = {name: value.clone() for name, value in state.items()}
    instance.step()
    return param, *(value for name, value in instance.state[param].items() if name != "step")


def adam(optimiser, step):
    return lambda p, g, m, v: stepped(
        optimiser, p, g, step=torch.tensor(step - 1.0), exp_avg=m, exp_avg_sq=v
    )


def int4_weight(packed, scale, group):
    weight = torch.empty(len(packed), 2 * packed.shape[1])
    weight[:, 0::2], weight[:, 1::2] = packed % 16, packed // 16
    return (weight - 8) * scale.repeat_interleave(group, 1)


def top(scores, k, renormalise=False):
    values, indices = (part[:, :k] for part in scores.sort(descending=True))
    return F.normalize(values, p=1) if renormalise else values, indices


sdpa = F.scaled_dot_product_attention
HEADS = "batch 2, 4 heads, sequence 6, head size 8"

# Each function takes the task's inputs and then its parameters.
ON_A_MATRIX = {
    "relu": lambda x: x * (x > 0),
    "swish": lambda x: x / (1 + (-x).exp()),
    "GELU": gelu,
    "gelu with the tanh approximation": tanh_gelu,
    "tanh GELU": tanh_gelu,
    "GELU then tanh": lambda x: gelu(x).tanh(),
    "quick gelu": lambda x: x / (1 + (-1.702 * x).exp()),
    "squared ReLU": lambda x: x.clamp(min=0) ** 2,
    "scale by 9 then relu6": lambda x: (9 * x).clamp(0, 6),
    "leaky relu with slope 0.2": lambda x: torch.where(x > 0, x, 0.2 * x),
    "elu, alpha 0.5": lambda x: torch.where(x > 0, x, 0.5 * x.expm1()),
    "sigmoid -> softplus -> mish": lambda x: (
        (h := x.sigmoid().exp().log1p()) * h.exp().log1p().tanh()
    ),
    "logsigmoid, softsign, selu": lambda x: torch.selu((h := x.sigmoid().log()) / (1 + h.abs())),
    "hardswish, hardtanh and hardsigmoid": lambda x: (
        ((x * (x + 3).clamp(0, 6) / 6).clamp(-1, 1) + 3) / 6
    ),
    "log, square, exp, negate": lambda x: -(x ** x.log()),
    "sqrt, rsqrt, reciprocal, log1p": lambda x: (1 + x**0.25).log(),
    "sin, cos, erf": lambda x: x.sin().cos().erf(),
    "floor, then abs, then sign": lambda x: ((x < 0) | (x >= 1)).float(),
    "ceil": lambda x: -(-x).floor(),
    "SwiGLU": lambda x: x[:, :4] * x[:, :4].sigmoid() * x[:, 4:],
    "geglu on separate gate and up tensors": lambda gate, up: gelu(gate) * up,
    "reglu": lambda x: x[:, :4].relu() * x[:, 4:],
    "glu": lambda x: x[:, :4] * x[:, 4:].sigmoid(),
    "fused bias + GELU": lambda x, bias: gelu(x + bias),
    "GELU with bias": lambda x, bias: gelu(x + bias),
    "GELU and then add a bias": lambda x, bias: gelu(x) + bias,
    "add two tensors, multiply by 3, subtract 1, divide by 2": lambda x, y: (3 * (x + y) - 1) / 2,
    "clamp to [-0.5, 1]": lambda x: x.minimum(torch.tensor(1)).maximum(torch.tensor(-0.5)),
    "subtract the row max, exp, then divide by the sum": lambda x: x.softmax(1),
    "multiply by its sigmoid": F.silu,
    "ReLU of the sum of two tensors": lambda x, y: (x + y).relu(),
    "scale the logits by 0.5 and then apply softmax": lambda x: (x / 2).softmax(1),
    "square the softmax": lambda x: x.softmax(1) ** 2,
    "ReLU on the output of an 8 to 5 linear layer": lambda x, w, b: (x @ w.T + b).relu(),
    "fuse ReLU into the following Linear(8, 5)": lambda x, w, b: x.relu() @ w.T + b,
    "fuse softmax into the preceding Linear(8, 5)": lambda x, w, b: (x @ w.T + b).softmax(1),
    "before the softmax, apply ReLU": lambda x: x.relu().softmax(1),
    "quantise weights with per-channel scales": lambda x: to_int8(x, 1),
    "softmax with a causal mask and scale 0.5": lambda x: F.normalize((x / 2).exp().tril(), p=1),
    "bias and ReLU after the softmax": lambda x, bias: (x.softmax(1) + bias).relu(),
    "soft cap at 2": lambda x: 2 * (x / 2).tanh(),
    "relu then cast to fp16": lambda x: x.relu().half(),
    "transpose": lambda x: x.T,
    "masked softmax": lambda x, keep: F.normalize(x.exp() * keep, p=1),
    "scale by 0.5, causal mask, softmax": lambda x: F.normalize((x / 2).exp().tril(), p=1),
    "softmax with temperature 2": lambda x: F.normalize((x / 2).exp(), p=1),
    "log-softmax over dim 0": lambda x: x - x.exp().sum(0).log(),
    "logsumexp": lambda x: x.exp().sum(1).log(),
    "row-wise sum": lambda x: x @ torch.ones(8),
    "sum of each column": lambda x: torch.ones(6) @ x,
    "mean over all elements": lambda x: x.sum() / 48,
    "mean and variance": lambda x: torch.var_mean(x, 1)[::-1],
    "min and max and absmax": lambda x: (*x.aminmax(dim=1), x.norm(INF, 1)),
    "argmax and argmin": lambda x: (x.argsort()[:, -1], x.argsort()[:, 0]),
    "std, l1 norm, l2 norm and sum of squares": lambda x: (
        x.var(1).sqrt(),
        x.norm(1, 1),
        x.norm(2, 1),
        x.norm(2, 1) ** 2,
    ),
    "max, then sum": lambda x: x.amax(1).sum(),
    "top-3 of the softmax": lambda x: top(x.softmax(1), 3),
    "sort descending": lambda x: -(-x).sort().values,
    "MoE router, top 2, renormalised": lambda x: top(x.softmax(1), 2, renormalise=True),
    "sigmoid router with k=3": lambda x: top(x.sigmoid(), 3),
    "cosine similarity": lambda x, y: (F.normalize(x) @ F.normalize(y).T).diagonal(),
    "dot product": lambda x, y: (x @ y.T).diagonal(),
    "cumsum": lambda x: x @ torch.ones(8, 8).triu(),
    "exclusive reversed prefix sum": lambda x: x @ torch.ones(8, 8).tril(-1),
    "cumprod along dim 0": lambda x: x.log().cumsum(0).exp(),
    "running max": lambda x: scanned(lambda best, v: v.maximum(torch.as_tensor(best)), x + 9) - 9,
    "logcumsumexp": lambda x: x.exp().cumsum(1).log(),
    "RMSNorm, eps 0.1": lambda x, w: rms(x, 0.1) * w,
    "Gemma RMSNorm": lambda x, w: rms(x) * (1 + w),
    "rms norm without weight": rms,
    "LayerNorm": lambda x, w, b: standardised(x, 1) * w + b,
    "layer norm without bias": lambda x, w: standardised(x, 1) * w,
    "layernorm, no affine, followed by GELU": lambda x: gelu(standardised(x, 1)),
    "L2 normalise": lambda x: x / x.norm(dim=1, keepdim=True),
    "fuse the residual add into RMSNorm": lambda x, r, w: (rms(x + r) * w, x + r),
    "RMSNorm with residual": lambda x, r, w: (rms(x + r) * w, x + r),
    "add + rmsnorm, return only the output": lambda x, r, w: rms(x + r) * w,
    "RMSNorm, then add the residual": lambda x, r, w: rms(x) * w + r,
    "rmsnorm without residual": lambda x, w: rms(x) * w,
    "rmsnorm then quantize to int8 per row": lambda x, w: to_int8(rms(x) * w, 1),
    "per-tensor int8 quantisation": lambda x: to_int8(x, (0, 1)),
    "quantise per column": lambda x: to_int8(x, 0),
    "dequantise int8 in groups of 4": lambda x, scale: x * scale.repeat_interleave(4, 1),
    "cross-entropy": lambda x, t: -x.log_softmax(1)[range(6), t].mean(),
    "per-token cross entropy, ignore_index -100": lambda x, t: (
        -x.log_softmax(1)[range(6), t.clamp(min=0)] * (t >= 0)
    ),
    "summed cross entropy with label smoothing 0.2": lambda x, t: (
        -(x.log_softmax(1) * (0.8 * F.one_hot(t, 8) + 0.2 / 8)).sum()
    ),
    "log softmax then NLL loss": F.cross_entropy,
    "KL divergence": lambda x, t: F.kl_div(x.log_softmax(1), t.softmax(1), reduction="batchmean"),
    "mean squared error": lambda x, t: ((x - t) ** 2).mean(),
    "L1 loss, no reduction": lambda x, t: (x - t).abs(),
    "huber loss": F.huber_loss,
    "BCE with logits": lambda x, t: F.binary_cross_entropy(x.sigmoid(), t),
    "linear 8 to 5 with ReLU": lambda x, w, b: (x @ w.T + b).relu(),
    "linear 8 to 5 + bias": lambda x, b, w: x @ w.T + b,
    "ReLU after a linear layer without bias, 8 -> 5": lambda x, w: (x @ w.T).relu(),
    "ReLU before a linear layer without bias, 8 -> 5": lambda x, w: x.relu() @ w.T,
    "fuse ReLU into Linear(8, 5)": lambda x, w, b: (x @ w.T + b).relu(),
    "linear 8 to 5 with a residual connection": lambda x, r, w, b: x @ w.T + b + r,
    "linear 8 to 5 without bias, relu, linear 5 to 3": lambda x, u, w, b: (
        (x @ u.T).relu() @ w.T + b
    ),
    "LM head and cross-entropy, vocabulary 11": lambda x, t, w: F.cross_entropy(x @ w.T, t),
    "W4A16 linear 8 to 5, group size 4": lambda x, p, s: x @ int4_weight(p, s, 4).T,
    "linear 8 to 5 with int8 weights": lambda x, w, s: x @ (w * s[:, None]).T,
    "gemv": lambda a, v: (a * v).sum(1),
    "gelu(x) * y": lambda x, y: gelu(x) * y,
    "y = x * sigmoid(1.702 * x)": lambda x: x / (1 + (-1.702 * x).exp()),
    "SwiGLU: silu(gate) * up": lambda gate, up: F.silu(gate) * up,
    "layernorm(x + residual) * (1 + scale)": lambda x, r, s, w, b: (
        (standardised(x + r, 1) * w + b) * (1 + s)
    ),
    "exp(x - max(x)) / sum(exp(x - max(x)))": lambda x: x.softmax(1),
    "x / (x.pow(2).mean(-1, keepdim=True) + eps).sqrt() * weight": lambda x, w: rms(x) * w,
    "where(x > 0, x, alpha * y), alpha = 0.25": lambda x, y: torch.where(x > 0, x, y / 4),
    "max(x, 0) + min(x, y)^2": lambda x, y: x.relu() + x.minimum(y) ** 2,
    "rmsnorm then x * tanh(x)": lambda x, w: rms(x) * w * (rms(x) * w).tanh(),
    "SGD with Nesterov momentum 0.8, lr 0.1": lambda p, g, v: stepped(
        lambda ps: torch.optim.SGD(ps, 0.1, 0.8, nesterov=True), p, g, momentum_buffer=v
    ),
    "AdamW step 3, lr 0.1, weight decay 0.2": adam(
        lambda ps: torch.optim.AdamW(ps, 0.1, weight_decay=0.2), 3
    ),
    "Adam, betas (0.8, 0.9), weight decay 0.2": adam(
        lambda ps: torch.optim.Adam(ps, betas=(0.8, 0.9), weight_decay=0.2), 10
    ),
    "Lion, lr 0.5": lambda p, g, m: (p - 0.5 * g.lerp(m, 0.9).sign(), g.lerp(m, 0.99)),
}
CASES = {f"{words}, 6 x 8": function for words, function in ON_A_MATRIX.items()} | {
    "matmul 3x4x5 with relu": lambda a, b: a.view(3, 5).mm(b.view(5, 4)).relu(),
    "relu after GEMM and bias, M=3, N=4, K=5": lambda a, b, bias: torch.addmm(bias, a, b).relu(),
    "cumulative sum over 5 steps, batch 2, width 3": lambda x: x.cumsum(1),
    "multiply two 4x4 matrices": torch.mm,
    "matmul of 3x5 by 5x4": lambda a, b: a.view(3, 5).mm(b.view(5, 4)),
    "a @ b, 3x5 by 5x4": lambda a, b: a.view(3, 5).mm(b.view(5, 4)),
    "a @ b.T, 2x3x5 by 2x4x5": lambda a, b: a.view(2, 3, 5).bmm(b.view(2, 4, 5).mT),
    "relu then x @ w.T, 3x5 by 4x5": lambda x, w: F.linear(x.view(3, 5).relu(), w.view(4, 5)),
    "x @ w.T, 3x5 by 4x5": lambda x, w: F.linear(x.view(3, 5), w.view(4, 5)),
    "x @ w.T, 3x5 by 5x4": lambda x, w: F.linear(x.view(3, 5), w.view(4, 5)),
    "matmul with b transposed, 3x5 by 4x5": lambda a, b: F.linear(a.view(3, 5), b.view(4, 5)),
    "bmm 2 x 3 x 4 x 5": lambda a, b: a.view(2, 3, 5).bmm(b.view(2, 5, 4)),
    "int8 matmul 3x4x5": lambda a, b, r, c: (a * r) @ (b * c[:, None]).T,
    "relu(x @ w.T + b), 3x4x5": lambda x, w, b: F.linear(x, w.view(4, 5), b.view(4)).relu(),
    "embedding lookup, vocab 9, 5 tokens, hidden 4": lambda ids, table: table[ids],
    "squared distance from 7 points of size 3 to the nearest of 4 centroids": lambda x, c: (
        torch.cdist(x, c).amin(1) ** 2
    ),
    "nearest centroid, 7 points, dim 3, 4 centroids": lambda x, c: torch.cdist(x, c).argmin(1),
    "pairwise distances, 7 points, dim 3, 4 centroids": torch.cdist,
    "GroupNorm with 2 groups then SiLU, 3 x 4 x 5 x 5": lambda x, w, b: F.silu(
        standardised(x.view(3, 2, 50), 2).view_as(x) * per_channel(w) + per_channel(b)
    ),
    "instance norm without affine, 3 x 4 x 5 x 5": lambda x: standardised(x, (2, 3)),
    "batchnorm in training mode, 3 x 4 x 5 x 5": lambda x, w, b: (
        standardised(x, (0, 2, 3)) * per_channel(w) + per_channel(b)
    ),
    "batchnorm, no affine, 3 x 4 x 5 x 5": lambda x, m, v: (
        (x - per_channel(m)) / per_channel(v + 1e-5).sqrt()
    ),
    "3x3 conv from 2 to 3 channels, ReLU and 2x2 max pool, 2 images of 6 x 6": lambda x, w, b: (
        F.max_pool2d(F.conv2d(x, w.view(3, 2, 3, 3), b, padding=1).relu(), 2)
    ),
    "conv2d 5x5, stride 2, no padding, then add bias, 1 x 2 x 9 x 9": lambda x, b, w: F.conv2d(
        x, w.view(2, 2, 5, 5), b, stride=2
    ),
    "causal depthwise conv1d of width 4, 2 x 3 x 7": lambda x, w, b: F.conv1d(
        F.pad(x, (3, 0)), w.view(3, 1, 4), b, groups=3
    ),
    "global average pooling, 2 x 3 x 4 x 4": lambda x: F.adaptive_avg_pool2d(x, 1).flatten(1),
    f"attention, {HEADS}": sdpa,
    f"softmax(q @ k.T / sqrt(d)) @ v, {HEADS}": sdpa,
    f"causal flash attention with scale 0.5, {HEADS}": lambda *qkv: sdpa(
        *qkv, is_causal=True, scale=0.5
    ),
    f"sliding-window attention, window 3, {HEADS}": lambda *qkv: sdpa(*qkv, banded(6, 6, 2)),
    f"non-causal local attention, window 2, {HEADS}": lambda *qkv: sdpa(*qkv, banded(6, 6, 1, 1)),
    f"causal attention, KV length 9, {HEADS}": lambda *qkv: sdpa(*qkv, banded(6, 9, 9)),
    f"GQA with 2 kv heads, {HEADS}": lambda q, k, v: sdpa(
        q, k.view(2, 2, 6, 8), v, enable_gqa=True
    ),
    f"decode attention, {HEADS}": lambda q, k, v: sdpa(q.view(2, 4, 1, 8), k.view(2, 4, 6, 8), v),
    f"attention with scores soft-capped at 2, {HEADS}": lambda q, k, v: (
        (2 * (q @ k.mT / 8**0.5 / 2).tanh()).softmax(-1) @ v
    ),
    f"attention with RoPE, {HEADS}": lambda q, k, v, *angle: sdpa(
        rotated(q, *angle), rotated(k, *angle), v
    ),
    f"rope, {HEADS}": lambda q, k, c, s: tuple(rotated(t, c[:, None], s[:, None]) for t in (q, k)),
    f"interleaved rotary embedding, q only, {HEADS}": lambda q, c, s: rotated(
        q, c[:, None], s[:, None], interleaved=True
    ),
    "h[t] = a[t] * h[t-1] + x[t], 2 x 5 x 3": lambda x, a: scanned(lambda h, x, a: a * h + x, x, a),
    "s_t = tanh(0.5 * s_{t-1} + b_t * x_t), 2 x 5 x 3": lambda x, b: scanned(
        lambda s, x, b: (s / 2 + b * x).tanh(), x, b
    ),
    "gated linear recurrence, 2 x 5 x 3": lambda x, a: scanned(lambda h, x, a: a * h + x, x, a),
    "EMA with decay 0.75, 2 x 5 x 3": lambda x: scanned(lambda h, x: h + (x - h) / 4, x),
}


@pytest.mark.parametrize("words", CASES)
def test_the_reference_computes_what_was_asked(words):
    torch.manual_seed(0)
    model, inputs = instantiate(load(understand(f"In fp32: {words}").reference.source))
    expected = CASES[words](*(tensor.clone() for tensor in inputs), *model.parameters())
    torch.testing.assert_close(model(*inputs), expected, rtol=1e-4, atol=1e-5)


def test_every_operation_has_a_case():
    summaries = " ".join(understand(words).reference.source.partition("\n")[0] for words in CASES)
    assert [operation.name for operation in OPERATIONS if operation.name not in summaries] == []
