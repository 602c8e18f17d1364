"""Describing to a worker, which lacks the task, how its model is built and called."""

import ast
import base64
import hashlib
import pickle
from collections.abc import Sequence
from typing import Any

import cloudpickle
import torch
from torch import nn
from torch.utils import _pytree as pytree

from warpwright.contract.errors import TaskError
from warpwright.evaluator.memory import Slot
from warpwright.evaluator.task import Task
from warpwright.evaluator.tensors import named_state
from warpwright.evaluator.worker.matching import starting_values
from warpwright.evaluator.worker.messages import Scene

_MAKERS = ("get_inputs", "get_init_inputs")


class Setting:
    """The part of a scene that does not depend on the values."""

    def __init__(self, task: Task, model: nn.Module) -> None:
        self._task, self._training = task, model.training
        self._starts = starting_values(named_state(model))
        cloudpickle.register_pickle_by_value(task.module)
        on_cpu = pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, task.init_inputs())
        self._init_arguments = _pickled(on_cpu)
        self._init_digest = hashlib.sha256(self._init_arguments).hexdigest()
        read = _names_read_by_model(task.tree) & task.constants.keys()
        self._constants = {name: task.constants[name] for name in read if task.cell.overrides}

    def scene(self, arguments: Sequence[Any], slots: Sequence[Slot]) -> Scene:
        places = iter(slots)
        hollow = pytree.tree_map_only(torch.Tensor, lambda _: next(places), list(arguments))
        return Scene(
            cell=self._task.cell,
            constants=self._constants,
            training=self._training,
            starts=self._starts,
            init_digest=self._init_digest,
            init_arguments=self._init_arguments,
            arguments=base64.b64encode(_pickled(hollow)).decode(),
        )


def _names_read_by_model(tree: ast.Module) -> set[str]:
    """The globals that the task's classes and helpers read, leaving aside their own variables."""
    read: set[str] = set()
    for function in ast.walk(tree):
        if isinstance(function, ast.FunctionDef) and function.name not in _MAKERS:
            names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
            local = {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)}
            local |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
            read |= {node.id for node in names} - local
    return read


def _pickled(value: Any) -> bytes:
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:  # a task's own classes can raise anything
        cause = f"The task's arguments cannot be handed to another process: {error}."
        raise TaskError(cause, "Pass tensors, numbers and plain containers.") from error


def unpickled(data: str | bytes) -> Any:
    """Only a worker may call this."""
    return pickle.loads(base64.b64decode(data) if isinstance(data, str) else data)
