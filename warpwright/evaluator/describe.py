"""Reading a task's shapes without allocating them, and checking that it can be a reference."""

import contextlib
import copy
import logging
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from warpwright.contract.contract import Reference
from warpwright.contract.errors import TaskError
from warpwright.contract.readings import Description, Signature
from warpwright.contract.shapes import Cell
from warpwright.evaluator.gradients import TrainingTask
from warpwright.evaluator.jobs import Context
from warpwright.evaluator.protocol import DescribeJob
from warpwright.evaluator.shrink import shrink
from warpwright.evaluator.task import Task, seed_everything, shapes_only
from warpwright.evaluator.tensors import (
    argument_names,
    clone_arguments,
    named_inputs,
    named_leaves,
    named_outputs,
    named_state,
    only_tensors,
    same_bits,
    specs_of,
)

_MAX_CPU_ELEMENTS = 1 << 26
"""The largest tensor on which the reference is run on the CPU, just to see it repeat itself."""


def describe(job: DescribeJob, context: Context) -> Description:
    logging.disable(logging.ERROR)  # fake tensors log each error that they raise
    reference = job.contract.reference
    if reference.is_kernel and not torch.cuda.is_available():
        raise TaskError(
            "With no task the original kernel is the only reference, and it needs a GPU to run.",
            "Run this on a GPU, or add --task with the PyTorch code to compile it here.",
        )
    task = Task(reference, Cell())
    task.require_constants([span.name for span in job.contract.ranges])
    sizes = {cell.label: _LargestResult() for cell in job.contract.cells}
    signatures = {
        cell.label: _signature(reference, cell, context, sizes[cell.label])
        for cell in job.contract.cells
    }
    if job.contract.backward:
        gradients = {"gradients": _gradients(reference, job.contract.cells[0], context)}
        signatures = {label: s.model_copy(update=gradients) for label, s in signatures.items()}
    small_cells = tuple(shrink(reference, cell) for cell in job.contract.cells)
    with shapes_only():
        small = Task(reference, small_cells[0])
        largest = max((tensor.numel() for tensor in _fake_inputs(small)), default=0)
    if largest <= _MAX_CPU_ELEMENTS or torch.cuda.is_available():
        _require_determinism(reference, small_cells[0], context, largest <= _MAX_CPU_ELEMENTS)
    return Description(
        constants=task.constants,
        signatures=signatures,
        small_cells=small_cells,
        largest_results={label: size.elements for label, size in sizes.items()},
    )


def signature_of(reference: Reference, cell: Cell) -> Signature:
    """From fake tensors. Raises `TaskError` for a task that needs real values, too."""
    with shapes_only():
        return _observe(Task(reference, cell))


def largest_tensor(signature: Signature) -> int:
    specs = (*signature.inputs, *signature.parameters, *signature.outputs)
    return max((math.prod(spec.shape) for spec in specs), default=0)


def _fake_inputs(task: Task) -> list[torch.Tensor]:
    try:
        return list(only_tensors(named_leaves(task.inputs(), "inputs")).values())
    except TaskError:
        return []


class _LargestResult(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.elements = 0

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        made = () if func.is_view else pytree.tree_leaves(result)
        counts = [tensor.numel() for tensor in made if isinstance(tensor, torch.Tensor)]
        self.elements = max([self.elements, *(n for n in counts if isinstance(n, int))])
        return result


def _signature(
    reference: Reference, cell: Cell, context: Context, largest: _LargestResult
) -> Signature:
    try:
        with shapes_only():
            return _observe(Task(reference, cell), largest)
    except TaskError:
        pass  # either it needs real values, or a real run words the error better
    if not torch.cuda.is_available():
        return _observe(Task(reference, cell))
    context.host.keep_gpu("run the task")
    return _observe(Task(reference, cell, "cuda"))


def _gradients(reference: Reference, cell: Cell, context: Context) -> tuple[str, ...]:
    with contextlib.suppress(TaskError), shapes_only():
        return tuple(TrainingTask(reference, cell).plan().names)
    if not torch.cuda.is_available():
        return tuple(TrainingTask(reference, shrink(reference, cell)).plan().names)
    context.host.keep_gpu("run the task")
    return tuple(TrainingTask(reference, cell, "cuda").plan().names)


def _observe(task: Task, watching: _LargestResult | None = None) -> Signature:
    model, arguments = task.model(), task.inputs()
    inputs, state = only_tensors(named_inputs(model, arguments)), named_state(model)
    versions = {id(tensor): tensor._version for tensor in (*inputs.values(), *state.values())}
    with watching or contextlib.nullcontext():
        outputs = named_outputs(task.forward(model, arguments))
    mutated = tuple(
        name
        for name, tensor in (*inputs.items(), *named_state(model).items())
        if tensor._version != versions.get(id(tensor)) or _is_running_statistic(model, name)
    )
    if not outputs and not mutated:
        raise TaskError(
            "The task's forward returns no tensor and changes none.",
            "Return a tensor, or a tuple, list or dict of tensors.",
        )
    roots = zip(argument_names(model, len(arguments)), arguments, strict=True)
    return Signature(
        inputs=tuple(
            spec.model_copy(update={"position": position})
            for position, (root, value) in enumerate(roots)
            for spec in specs_of(only_tensors(named_leaves(value, root)))
        ),
        parameters=specs_of(state),
        outputs=specs_of(outputs),
        mutated=mutated,
        training=model.training,
    )


def _is_running_statistic(model: nn.Module, name: str) -> bool:
    """Normalisation layers update these in training without marking them as changed."""
    path, _, leaf = name.rpartition(".")
    if leaf not in ("running_mean", "running_var"):
        return False
    layer = model.get_submodule(path)
    return layer.training and isinstance(layer, nn.modules.batchnorm._NormBase)


def _require_determinism(reference: Reference, cell: Cell, context: Context, small: bool) -> None:
    try:
        changing = _changing_outputs(Task(reference, cell)) if small else None
    except TaskError:
        if not torch.cuda.is_available():
            raise
        changing = None
    if changing is None:
        context.host.keep_gpu("run the task")
        changing = _changing_outputs(Task(reference, cell, "cuda"))
    if changing:
        raise TaskError(
            f"The task is not deterministic: {changing[0]} differs between two calls on the "
            "same inputs, so no kernel could be checked against it.",
            "Draw random values in get_inputs() and pass them to forward; keep state that "
            "changes in a registered buffer.",
        )


def _changing_outputs(task: Task) -> list[str]:
    model, arguments = task.model(), task.inputs()
    state = copy.deepcopy(model.state_dict())
    first, second = (_replay(task, model, state, arguments, seed) for seed in (1, 2))
    return [name for name in first if name not in second or not _agree(first[name], second[name])]


def _replay(
    task: Task, model: nn.Module, state: dict[str, Any], arguments: Sequence[Any], seed: int
) -> dict[str, torch.Tensor]:
    model.load_state_dict(state)
    arguments = clone_arguments(arguments)
    seed_everything(seed)
    outputs = named_outputs(task.forward(model, arguments))
    tensors = outputs | only_tensors(named_inputs(model, arguments))
    return {name: tensor.clone() for name, tensor in tensors.items()}


def _agree(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Bit for bit on the CPU; on a GPU, atomics may reorder a sum."""
    if first.shape != second.shape:
        return False
    if same_bits(first, second):
        return True
    if not (first.is_cuda and first.is_floating_point()):
        return False
    slack = max(8 * torch.finfo(first.dtype).eps, 1e-4)
    first, second = first.float().nan_to_num(), second.float().nan_to_num()
    return bool((first - second).abs().max() <= slack * first.abs().max())
