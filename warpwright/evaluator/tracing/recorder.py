"""Records the ATen operators that run on fake tensors, and writes them as graph nodes."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from warpwright.analysis.opgraph import Argument, Atom, Code, Node, Ref, Sym, TensorType
from warpwright.evaluator.tensors import dtype_name
from warpwright.evaluator.tracing.derivatives import DERIVATIVES
from warpwright.evaluator.tracing.translate import Translator, Untraceable

aten = torch.ops.aten
LARGEST_LITERAL = 256
_SPELLED_OUT = """
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _fused_rms_norm binary_cross_entropy
    binary_cross_entropy_with_logits celu glu hardshrink huber_loss isinf isneginf isposinf
    log_sigmoid_forward logaddexp logit mse_loss nan_to_num roll smooth_l1_loss soft_margin_loss
    pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d replication_pad1d
    replication_pad2d softshrink split threshold xlogy aminmax diag_embed im2col
    _weight_norm_interface addr affine_grid_generator channel_shuffle count_nonzero deg2rad frac
    grid_sampler_2d heaviside linalg_cross linspace logaddexp2 logspace nansum rad2deg
    reflection_pad3d renorm replication_pad3d rot90 sinc special_entr special_xlog1py std_mean take
"""
"""Operators that PyTorch's own decompositions turn into ones that the generator knows."""
_DECOMPOSITIONS: dict[Any, Any] = get_decompositions(
    [getattr(aten, n) for n in _SPELLED_OUT.split()]
)
_DECOMPOSITIONS[aten.unbind.int] = lambda x, dim=0: [x.select(dim, i) for i in range(x.shape[dim])]
_DECOMPOSITIONS[aten._euclidean_dist.default] = lambda x, y: (
    ((x * x).sum(-1, True) - 2 * (x @ y.mT) + (y * y).sum(-1).unsqueeze(-2)).clamp_min(0).sqrt()
)
_DECOMPOSITIONS[aten._cdist_forward.default] = lambda x, y, p, _: (
    torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)
    if p in (1, 2, math.inf)
    else NotImplemented
)
_DECOMPOSITIONS[torch.ops.prims.convert_element_type.default] = lambda x, dtype: x.to(dtype)
_QUESTIONS = {getattr(aten, name).default for name in ("size", "stride", "storage_offset", "numel")}
"""These ask about a tensor and compute nothing."""


@dataclass
class _Step:
    op: str
    args: dict[str, Any]
    result: Any
    keywords: int = 0


class Recorder(TorchDispatchMode):
    def __init__(self, inputs: dict[str, torch.Tensor], backward: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._spellings = _DECOMPOSITIONS | (DERIVATIVES if backward else {})
        self._inputs = inputs
        self._steps: list[_Step] = []
        self._names = {id(tensor): name for name, tensor in inputs.items()}
        self.mutations: dict[str, torch.Tensor] = {}

    def add_input(self, name: str, tensor: torch.Tensor) -> None:
        self._inputs[name], self._names[id(tensor)] = tensor, name

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "prim" or func in _QUESTIONS:
            return func(*args, **kwargs)
        if func is aten.copy_.default and id(args[0]) in self._names:
            self.mutations[self._names[id(args[0])]] = args[1]
            return args[0]
        with self:
            spelled = self._spellings.get(func, func.decompose)(*args, **kwargs)
        if spelled is not NotImplemented:
            return spelled
        result = func(*args, **kwargs)
        results = result if isinstance(result, tuple | list) else [result]
        if (
            func is aten.as_strided.default
            and id(args[0]) not in self._names
            and not args[0].is_contiguous()
        ):
            raise Untraceable("the reference depends on the strides of a tensor")
        if func is aten._local_scalar_dense.default:
            raise Untraceable("the reference reads a tensor's value in Python")
        if any(isinstance(item, torch.Tensor) for item in results):
            if func.namespace != "aten":
                raise Untraceable(f"{func} is no ATen operator")
            if func._schema.is_mutable:
                func = self._functional(func, args[0])
            schema = func._schema.arguments
            given = dict(zip((a.name for a in schema), args, strict=False)) | kwargs
            filled = {a.name: given.get(a.name, a.default_value) for a in schema}
            keywords = [a.name for a in schema if a.kwarg_only]
            filled |= {a.name: None for a in schema if a.name not in given and _is_enum(a)}
            self._steps.append(_Step(func.__name__, filled, result, len(keywords)))
        return result

    def _functional(self, func: Any, target: torch.Tensor) -> Any:
        """Functionalisation does not reach inside PyTorch's composite operators.

        What they overwrite is a temporary of their own, which can simply take a new value.
        """
        name, _, overload = func.__name__.partition(".")
        storage = target.untyped_storage()._cdata
        tensors = [*self._inputs.values(), *(step.result for step in self._steps)]
        sharing = {
            id(tensor)
            for tensor in tensors
            if isinstance(tensor, torch.Tensor) and tensor.untyped_storage()._cdata == storage
        }
        plain = getattr(getattr(aten, name.removesuffix("_"), None), overload, None)
        if plain is None or not name.endswith("_") or len(sharing) > 1 or id(target) in self._names:
            raise Untraceable(f"{func} changes a tensor that others share")
        return plain

    def nodes(self, translator: Translator) -> "NodeWriter":
        writer = NodeWriter(self._inputs, translator)
        for step in self._steps:
            writer.add(step)
        return writer


def _is_enum(argument: Any) -> bool:
    """A schema gives a default dtype or layout as a bare number."""
    return argument.name in ("dtype", "layout", "memory_format")


class NodeWriter:
    def __init__(self, inputs: dict[str, torch.Tensor], translator: Translator) -> None:
        self.nodes: list[Node] = []
        self._translator = translator
        self._names = {id(tensor): name for name, tensor in inputs.items()}
        self._counts = Counter(inputs.keys())
        self._written: dict[str, str] = {}

    def type_of(self, tensor: torch.Tensor) -> TensorType:
        shape = tuple(map(self._translator.extent, tensor.shape))
        return TensorType(shape=shape, dtype=dtype_name(tensor.dtype))

    def name_of(self, tensor: torch.Tensor) -> str:
        if id(tensor) not in self._names:
            if isinstance(tensor, FakeTensor) or tensor.is_meta or tensor.numel() > LARGEST_LITERAL:
                raise Untraceable(
                    "the reference uses a tensor that is no input, parameter or attribute"
                )
            values = {
                "values": tensor.flatten().tolist(),
                "dtype": tensor.dtype,
                "device": tensor.device,
            }
            self.add(_Step("tensor", values, tensor, keywords=2))
        return self._names[id(tensor)]

    def add(self, step: _Step) -> None:
        args = {name: self._argument(value) for name, value in step.args.items()}
        single = isinstance(step.result, torch.Tensor)
        kind = self.type_of(step.result) if single else None
        node = Node(name="", op=step.op, args=args, type=kind, keywords=step.keywords)
        key = node.model_dump_json()
        if key not in self._written:
            self._counts[node.family] += 1
            self._written[key] = f"%{node.family}.{self._counts[node.family]}"
            self.nodes.append(node.model_copy(update={"name": self._written[key]}))
        if single:
            self._names[id(step.result)] = self._written[key]
        for index, item in enumerate(() if single else step.result):
            if isinstance(item, torch.Tensor):
                self.add(
                    _Step("getitem", {"of": Ref(ref=self._written[key]), "index": index}, item)
                )

    def _argument(self, value: Any) -> Argument:
        return (
            tuple(map(self._atom, value)) if isinstance(value, tuple | list) else self._atom(value)
        )

    def _atom(self, value: Any) -> Atom:
        if isinstance(value, torch.Tensor):
            return Ref(ref=self.name_of(value))
        if isinstance(value, torch.SymInt):
            extent = self._translator.extent(value)
            return Sym(sym=extent) if isinstance(extent, str) else extent
        if isinstance(value, torch.SymFloat):
            return Sym(sym=self._translator.source(value.node.expr), is_float=True)
        if isinstance(value, torch.device):
            return Code(code="device")
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return Code(code=str(value))
        if isinstance(value, float) and not math.isfinite(value):
            return Code(code=f'float("{value}")')
        if value is None or isinstance(value, Ref | bool | int | float | str):
            return value
        raise Untraceable(f"an operator takes a {type(value).__name__}")
