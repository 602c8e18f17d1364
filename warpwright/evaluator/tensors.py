"""Flat, named views of what goes into and comes out of a model."""

import inspect
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils import _pytree as pytree

from warpwright.contract.readings import TensorSpec

Tensors = dict[str, torch.Tensor]

STATE_PREFIX = "self."
"""Marks a result that is one of the model's own buffers."""
_INTEGER_OF_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Backward(NamedTuple):
    """As the last argument of a call, it asks for a backward pass after the forward one."""

    upstream: Tensors
    """The gradient of each differentiable output, by that output's name."""
    inputs: dict[str, int]
    """The inputs whose gradients are wanted, each with its place among the tensor arguments."""
    parameters: tuple[str, ...]
    """The parameters whose gradients are wanted."""
    shapes: dict[str, tuple[int, ...]]
    """Those of all parameters and buffers, by which they are found under other names."""
    twice: bool = False
    """Whether the graph is retained, and the gradients are those of a second pass through it."""

    @property
    def names(self) -> list[str]:
        return [*self.inputs, *(STATE_PREFIX + name for name in self.parameters)]

    def only(self, names: Container[str]) -> "Backward":
        return self._replace(
            inputs={name: place for name, place in self.inputs.items() if name in names},
            parameters=tuple(name for name in self.parameters if STATE_PREFIX + name in names),
        )


class Stepped(NamedTuple):
    """What a call with a `Backward` gives."""

    result: Any
    gradients: Tensors


def named_leaves(value: Any, root: str) -> dict[str, Any]:
    """The leaves of nested tuples, lists and dicts, named as Python reaches them: `root[0]`."""
    if isinstance(value, tuple | list):
        items: Any = enumerate(value)
    elif isinstance(value, dict):
        items = value.items()
    else:
        return {root: value}
    return {
        name: leaf
        for key, item in items
        for name, leaf in named_leaves(item, f"{root}[{key!r}]").items()
    }


def forward_signature(module: nn.Module) -> inspect.Signature:
    try:
        return inspect.signature(module.forward)
    except ValueError:  # Functions written in C, such as torch.softmax, do not tell theirs.
        return inspect.signature(lambda *args, **kwargs: None)


def argument_names(model: nn.Module, count: int) -> list[str]:
    """How `forward` reaches each of `count` positional arguments."""
    parameters = forward_signature(model).parameters.values()
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    names = [parameter.name for parameter in parameters if parameter.kind in positional]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    return (names + [f"{rest}[{index}]" for index in range(count)])[:count]


def named_inputs(model: nn.Module, inputs: Sequence[Any]) -> dict[str, Any]:
    """Every leaf of the arguments, tensor or not, named as `forward` reaches it."""
    if inputs and isinstance(inputs[-1], Backward):
        upstream = {f"gradient of {name}": value for name, value in inputs[-1].upstream.items()}
        return named_inputs(model, inputs[:-1]) | upstream
    return {
        name: leaf
        for root, value in zip(argument_names(model, len(inputs)), inputs, strict=True)
        for name, leaf in named_leaves(value, root).items()
    }


def named_outputs(result: Any) -> Tensors:
    """The result's tensors; a Python number counts as one. `None` leaves are left out."""
    if isinstance(result, Stepped):
        gradients = {f"gradient of {name}": value for name, value in result.gradients.items()}
        return named_outputs(result.result) | gradients
    leaves = named_leaves(result, "output")
    return {
        name: leaf if isinstance(leaf, torch.Tensor) else _as_tensor(leaf)
        for name, leaf in leaves.items()
        if isinstance(leaf, torch.Tensor | bool | int | float)
    }


def named_state(model: nn.Module) -> Tensors:
    """Parameters and buffers, by their keys in a state dict."""
    return dict((*model.named_parameters(), *model.named_buffers()))


def call_with(model: nn.Module, state: Tensors, arguments: Sequence[Any]) -> Any:
    """`functional_call`, which by itself leaves `state` in a module that is registered twice."""
    tables: list[dict[str, Any]] = [
        table for part in model.modules() for table in (part._parameters, part._buffers)
    ]
    before = [dict(table) for table in tables]
    try:
        return torch.func.functional_call(model, state, tuple(arguments))
    finally:
        for table, own in zip(tables, before, strict=True):
            table.update(own)


def only_tensors(leaves: dict[str, Any]) -> Tensors:
    return {name: leaf for name, leaf in leaves.items() if isinstance(leaf, torch.Tensor)}


def structure_of(value: Any) -> str:
    """The nesting and the kinds of the leaves, as in "(Tensor, {'loss': float})"."""
    if isinstance(value, Stepped):
        return structure_of(value.result)
    if isinstance(value, tuple | list):
        inner = ", ".join(map(structure_of, value))
        return f"[{inner}]" if isinstance(value, list) else f"({inner})"
    if isinstance(value, dict):
        pairs = sorted(f"{key!r}: {structure_of(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    return "Tensor" if isinstance(value, torch.Tensor) else type(value).__name__


def clone_arguments(inputs: Sequence[Any]) -> list[Any]:
    """Copies with the same strides."""
    return list(pytree.tree_map_only(torch.Tensor, clone_exactly, list(inputs)))


def clone_exactly(tensor: torch.Tensor) -> torch.Tensor:
    return span_of(tensor).clone().as_strided(tensor.shape, tensor.stride())


def span_length(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie from a tensor's first to its last."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def span_of(tensor: torch.Tensor) -> torch.Tensor:
    """The memory from a tensor's first element to its last, as a flat tensor."""
    return tensor.as_strided((span_length(tensor.shape, tensor.stride()),), (1,))


def bits_of(tensor: torch.Tensor) -> torch.Tensor:
    """Its values as integers of their own width."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor.view(_INTEGER_OF_SIZE[tensor.element_size()])


def same_bits(left: torch.Tensor, right: torch.Tensor) -> bool:
    return left.dtype == right.dtype and torch.equal(bits_of(left), bits_of(right))


def can_vary(tensor: torch.Tensor) -> bool:
    """Whether it has values, of a type that can take any."""
    return tensor.is_floating_point() and tensor.element_size() > 1 and tensor.numel() > 0


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def specs_of(tensors: Tensors) -> tuple[TensorSpec, ...]:
    """A size that depends on the data is given as -1."""
    return tuple(
        TensorSpec(
            name=name,
            shape=tuple(size if isinstance(size, int) else -1 for size in tensor.shape),
            dtype=dtype_name(tensor.dtype),
            strides=_unusual_strides(tensor),
        )
        for name, tensor in tensors.items()
    )


def _unusual_strides(tensor: torch.Tensor) -> tuple[int, ...] | None:
    known = all(isinstance(number, int) for number in (*tensor.shape, *tensor.stride()))
    return tensor.stride() if known and not tensor.is_contiguous() else None


def _as_tensor(number: bool | int | float) -> torch.Tensor:
    return torch.tensor(number)
