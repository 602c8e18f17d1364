"""A forward and a backward pass as one call, which is judged and timed like any other.

Its arguments are the task's and then a `Backward`; its results are the outputs and the gradients.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from warpwright.contract.contract import Reference
from warpwright.contract.errors import TaskError
from warpwright.contract.shapes import Cell
from warpwright.evaluator.refusal import Refusal
from warpwright.evaluator.task import Task, shapes_only, without_cuda
from warpwright.evaluator.tensors import (
    STATE_PREFIX,
    Backward,
    Stepped,
    Tensors,
    clone_arguments,
    named_inputs,
    named_leaves,
    named_state,
    only_tensors,
)


def load_task(reference: Reference, cell: Cell, device: str, backward: bool) -> Task:
    return (TrainingTask if backward else Task)(reference, cell, device)


class TrainingTask(Task):
    """Its inputs end with a `Backward`, whose upstream gradients are drawn with them."""

    _plan: Backward | None = None

    def inputs(self, seed: int = 0) -> list[Any]:
        plan, arguments = self.plan(), super().inputs(seed)
        upstream = {
            name: torch.randn(like.shape, dtype=like.dtype, device=self.device)
            for name, like in plan.upstream.items()
        }
        return [*arguments, plan._replace(upstream=upstream)]

    def plan(self) -> Backward:
        """The gradients that the reference really has. The upstream tensors hold no values."""
        if self._plan is None and self.device.type == "cuda":
            with contextlib.suppress(TaskError), shapes_only():  # a real pass may take gigabytes
                self._plan = TrainingTask(self.reference, self.cell).plan()
        if self._plan is None:
            self._plan = self._find_gradients(self.model(), super().inputs())
        return self._plan

    def _find_gradients(self, model: torch.nn.Module, arguments: list[Any]) -> Backward:
        wanted = differentiable(self, model, arguments)
        arguments, leaves = _with_leaves(arguments, wanted.inputs)
        leaves |= {STATE_PREFIX + name: model.get_parameter(name) for name in wanted.parameters}
        with self.blamed("Model.forward, with gradients on,"), torch.enable_grad():
            with without_cuda(self.device):
                outputs = _tensors_of(model(*arguments))
            outputs = {name: tensor for name, tensor in outputs.items() if tensor.requires_grad}
            ones = {name: torch.ones_like(tensor) for name, tensor in outputs.items()}
            found = _differentiate(outputs, ones, leaves, retain=False)
        if not found:
            raise TaskError(
                "The task has no gradient: no output depends differentiably on a floating-point "
                "input or parameter that forward leaves unchanged.",
                "Leave out --backward.",
            )
        if not all(isinstance(size, int) for one in ones.values() for size in one.shape):
            raise TaskError("The shape of an output depends on the data.", "Leave out --backward.")
        hollow = {name: one.new_empty(()).expand(one.shape) for name, one in ones.items()}
        return wanted._replace(upstream=hollow).only(found)


def differentiable(task: Task, model: torch.nn.Module, arguments: Sequence[Any]) -> Backward:
    """The parameters that require gradients, and the inputs that `get_inputs` marks so.

    If it marks none, every floating-point input. What `forward` overwrites is left out.
    """
    arguments = clone_arguments(arguments)
    inputs, parameters = only_tensors(named_inputs(model, arguments)), [*model.named_parameters()]
    versions = {id(t): t._version for t in (*inputs.values(), *dict(parameters).values())}
    task.forward(model, arguments)
    marks = task.marks if any(task.marks) else [True] * len(inputs)

    def can_have_gradient(tensor: torch.Tensor) -> bool:
        is_real = tensor.is_floating_point() and tensor.element_size() > 1
        return (is_real or tensor.is_complex()) and tensor._version == versions[id(tensor)]

    return Backward(
        upstream={},
        inputs={
            name: place
            for place, (name, tensor) in enumerate(inputs.items())
            if marks[place] and can_have_gradient(tensor)
        },
        parameters=tuple(
            name for name, t in parameters if t.requires_grad and can_have_gradient(t)
        ),
        shapes={name: tuple(tensor.shape) for name, tensor in named_state(model).items()},
    )


def backward_of(arguments: Sequence[Any]) -> Backward | None:
    return arguments[-1] if arguments and isinstance(arguments[-1], Backward) else None


def step(forward: Callable[..., Any], arguments: Sequence[Any], parameters: Tensors) -> Stepped:
    """`parameters` are the model's own tensors, under the names that the `Backward` gives."""
    *given, backward = arguments
    given, leaves = _with_leaves(given, backward.inputs)
    leaves |= {STATE_PREFIX + name: tensor for name, tensor in parameters.items()}
    with torch.enable_grad():
        result = forward(*given)
    outputs, upstream = _tensors_of(result), backward.upstream
    if any(name not in outputs or outputs[name].shape != t.shape for name, t in upstream.items()):
        return Stepped(_detached(result), {})  # the judge will say what it has instead
    if backward.twice:
        _differentiate(outputs, upstream, leaves, retain=True)
    gradients = _differentiate(outputs, upstream, leaves, retain=False)
    if missing := [name for name in backward.names if name not in gradients]:
        raise Refusal(
            "missing-gradient",
            f"It gives no gradient of {', '.join(missing)}. Autograd cannot see into a kernel: "
            "launch it from a torch.autograd.Function whose backward returns each gradient.",
        )
    return Stepped(_detached(result), gradients)


def _with_leaves(arguments: Sequence[Any], wanted: dict[str, int]) -> tuple[list[Any], Tensors]:
    """Aliases of the arguments, so that no history sticks to those, and the wanted ones by name."""
    aliases: list[torch.Tensor] = []

    def alias(tensor: torch.Tensor) -> torch.Tensor:
        aliases.append(tensor.detach())
        return aliases[-1]

    given = [_mapped(alias, argument) for argument in arguments]
    return given, {name: aliases[place].requires_grad_() for name, place in wanted.items()}


def _differentiate(outputs: Tensors, upstream: Tensors, leaves: Tensors, retain: bool) -> Tensors:
    """On this thread, and without `torch.autograd.grad`, which suspends function modes."""
    roots = [name for name in upstream if outputs[name].requires_grad]
    sources = {name: leaf for name, leaf in leaves.items() if leaf.requires_grad}
    if not (roots and sources):
        return {}
    with torch.autograd.set_multithreading_enabled(False):
        gradients = torch.autograd.Variable._execution_engine.run_backward(
            tuple(outputs[name] for name in roots),
            tuple(upstream[name] for name in roots),
            keep_graph=retain,
            create_graph=False,
            inputs=tuple(sources.values()),
            allow_unreachable=True,
            accumulate_grad=False,
        )
    found = zip(sources, gradients, strict=True)
    return {name: gradient.to_dense() for name, gradient in found if gradient is not None}


def _tensors_of(result: Any) -> Tensors:
    return only_tensors(named_leaves(result, "output"))


def _detached(result: Any) -> Any:
    return _mapped(torch.Tensor.detach, result)


def _mapped(change: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    """A bare tensor skips the tree's bookkeeping, whose time would count as the host's."""
    if isinstance(value, torch.Tensor):
        return change(value)
    return pytree.tree_map_only(torch.Tensor, change, value)
