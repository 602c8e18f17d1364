"""A delivered kernel behind the original module's face."""

import copy
import importlib.util
import sys
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from warpwright.contract.record import digest
from warpwright.contract.shapes import SizeRange
from warpwright.evaluator.capture.as_built import AsBuilt
from warpwright.evaluator.capture.calls import Call, find_tensor
from warpwright.evaluator.capture.export import Captured
from warpwright.evaluator.capture.sizes import Served


@dataclass(frozen=True)
class _Slot:
    """What a tensor argument must be like."""

    dtype: torch.dtype
    shape: Served


def drop_in(
    module: nn.Module, example: Call, captured: Captured, kernel_file: Path, backward: bool
) -> nn.Module:
    """A shallow copy of `module`: the same parameters, buffers, children and state dict."""
    twin = copy.copy(module)
    twin.forward = Forward(module, twin, example, captured, kernel_file, backward)
    return twin


class Forward:
    """Runs the kernel on calls that its contract covers, and the original code on all others."""

    def __init__(
        self,
        original: nn.Module,
        twin: nn.Module,
        example: Call,
        captured: Captured,
        kernel_file: Path,
        backward: bool,
    ) -> None:
        self._original = original
        self._twin = twin
        self._as_built = AsBuilt(twin)
        self._differentiable = [backward and has for has in captured.differentiable]
        self._state = captured.state
        self._result_structure = captured.result_structure
        shapes = iter(captured.served)
        slots = [_Slot(x.dtype, next(shapes)) if torch.is_tensor(x) else x for x in example.leaves]
        self._example = replace(example, leaves=slots)
        parameters = example.signature.parameters.values()
        self._plain = example.structure.num_nodes == len(parameters) + 1 == len(slots) + 1 and all(
            parameter.kind <= parameter.POSITIONAL_OR_KEYWORD for parameter in parameters
        )
        self._any_strides = not all(x.is_contiguous() for x in example.named_tensors().values())
        self._modes = (True, False) if captured.any_mode else (original.training,)
        self._autocast = torch.is_autocast_enabled()
        weights = self._weights()
        self._weight_types = [(weight.dtype, weight.shape) for weight in weights.values()]
        self._build = _load(kernel_file).ModelNew
        self._kernel, self._built_from = self._build(weights), weights

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call, weights = self._call(args, kwargs), self._weights()
        tensors = [leaf for leaf in call.leaves if isinstance(leaf, torch.Tensor)]
        if obstacle := self._obstacle(call, tensors, weights):
            warnings.warn(f"Warpwright runs the original code, since {obstacle}.", stacklevel=4)
            return self._run_original(*args, **kwargs)
        if any(weight is not self._built_from[name] for name, weight in weights.items()):
            self._kernel, self._built_from = self._build(weights), weights
        return pytree.tree_unflatten(self._kernel.forward(*tensors), self._result_structure)

    def _run_original(self, *args: Any, **kwargs: Any) -> Any:
        if "forward" not in vars(self._original):
            return type(self._twin).forward(self._twin, *args, **kwargs)
        self._original.training = self._twin.training
        return self._original.forward(*args, **kwargs)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """Binding and flattening take longer than a small kernel, so a plain call skips them."""
        example = self._example
        if self._plain and not kwargs and len(args) == len(example.leaves):
            return Call(example.signature, list(args), example.structure, len(args), ())
        return Call.of(example.signature, args, kwargs)

    def _weights(self) -> dict[str, Any]:
        """Looked up at each call, since `to` and `load_state_dict` may have replaced them."""
        return {
            name: find_tensor(self._twin, origin) if isinstance(origin, str) else origin
            for name, origin in self._state.items()
        }

    def _obstacle(
        self, call: Call, tensors: list[torch.Tensor], weights: Mapping[str, torch.Tensor]
    ) -> str | None:
        if change := self._as_built.change(self._twin):
            return change
        if not self._fits(call):
            return "the arguments differ from the example's in more than the given ranges"
        if [(weight.dtype, weight.shape) for weight in weights.values()] != self._weight_types:
            return "the weights have changed their type or shape"
        if self._twin.training not in self._modes or torch.is_autocast_enabled() != self._autocast:
            return "the training or autocast mode is not the one it was optimised in"
        if torch.is_grad_enabled() and not self._gives_gradients(tensors, weights.values()):
            return "gradients are needed that were not judged: use torch.no_grad() or `backward`"
        if not (tensors[0].is_cuda or _interpreting()):
            return "the inputs are not on a GPU"
        return None

    def _gives_gradients(
        self, tensors: list[torch.Tensor], weights: Iterable[torch.Tensor]
    ) -> bool:
        """A weight that is computed, as under `functional_call`, would be cut from its history."""
        reachable = [(t, True) for t in tensors] + [
            (w, isinstance(w, nn.Parameter)) for w in weights
        ]
        pairs = zip(reachable, self._differentiable, strict=True)
        return all(can and judged for (tensor, can), judged in pairs if tensor.requires_grad)

    def _fits(self, call: Call) -> bool:
        structure = self._example.structure
        if call.structure is not structure and call.structure != structure:
            return False
        sizes: dict[str, int] = {}
        for wanted, leaf in zip(self._example.leaves, call.leaves, strict=True):
            if not isinstance(wanted, _Slot):
                if type(leaf) is not type(wanted) or leaf != wanted:
                    return False
            elif not (
                isinstance(leaf, torch.Tensor)
                and (leaf.dtype, leaf.dim()) == (wanted.dtype, len(wanted.shape))
                and (self._any_strides or leaf.is_contiguous())
                and all(
                    _admits(*pair, sizes) for pair in zip(wanted.shape, leaf.shape, strict=True)
                )
            ):
                return False
        return True


def _admits(wanted: int | SizeRange, size: int, seen: dict[str, int]) -> bool:
    if isinstance(wanted, int):
        return size == wanted
    return wanted.low <= size <= wanted.high and seen.setdefault(wanted.name, size) == size


def _interpreting() -> bool:
    import triton

    return bool(triton.knobs.runtime.interpret)


def _load(path: Path) -> Any:
    version = digest(bytes(path.absolute()) + path.read_bytes())
    spec = importlib.util.spec_from_file_location(f"kernel_{version}", path)
    assert spec and spec.loader, "a .py file always has a loader"
    if not hasattr(sys.modules.get(spec.name), "ModelNew"):  # many modules may share one file
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return sys.modules[spec.name]
