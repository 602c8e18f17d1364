"""ATen operators grouped by the kind of work that they do."""

from typing import Literal

from warpwright.analysis.opgraph import Node

OpClass = Literal[
    "view", "matmul", "convolution", "reduction", "scan", "gather", "pooling", "sort", "pointwise"
]

FEW_TAPS = 9
"""A filter of one channel and no more taps than this is as cheap as element-wise work."""

_FAMILIES: dict[OpClass, str] = {
    "view": """view _unsafe_view reshape alias detach expand permute t transpose squeeze unsqueeze
        slice select split split_with_sizes unbind diagonal unfold getitem""",
    "matmul": "mm bmm addmm baddbmm mv dot",
    "convolution": "convolution",
    "reduction": """sum mean prod amax amin argmax argmin any all var std var_mean logsumexp norm
        linalg_vector_norm _softmax _safe_softmax _log_softmax
        native_layer_norm native_group_norm""",
    "scan": "cumsum cumprod logcumsumexp cummax cummin",
    "gather": "gather index _unsafe_index index_select embedding nll_loss_forward",
    "pooling": """avg_pool2d avg_pool3d max_pool2d_with_indices max_pool3d_with_indices
        _adaptive_avg_pool2d _adaptive_avg_pool3d""",
    "sort": "topk sort",
}
_CLASSES = {family: name for name, families in _FAMILIES.items() for family in families.split()}


def op_class(node: Node) -> OpClass:
    if node.family in ("max", "min") and "other" not in node.args:
        return "reduction"
    return _CLASSES.get(node.family, "pointwise")
