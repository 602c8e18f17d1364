"""A task at one cell, taken apart into the tensors and plain values that `forward` can reach."""

import dis
from functools import cached_property
from typing import Any

import torch
from torch import nn

from warpwright.contract.contract import Contract
from warpwright.contract.shapes import Cell
from warpwright.evaluator.gradients import differentiable
from warpwright.evaluator.task import Task
from warpwright.evaluator.tensors import named_inputs

MODULE_INTERNALS = set(vars(nn.Module())) - {"training"}
_INDEXED = (nn.Sequential, nn.ModuleList, nn.ParameterList)


class Specimen:
    """Every key is Python source that reaches the value from inside `forward`."""

    def __init__(self, contract: Contract, cell: Cell) -> None:
        task = Task(contract.reference, cell, "meta")
        self.label, self.constants = cell.label, task.constants
        self.model, self.inputs = task.model(), task.inputs()
        self.arguments = named_inputs(self.model, self.inputs)
        self.modules = {self.access(name): module for name, module in self.model.named_modules()}
        self.state: dict[str, torch.Tensor] = dict(self.model.named_parameters())
        self.state |= dict(self.model.named_buffers())
        self.attributes: dict[str, Any] = {}
        self.settings: dict[str, dict[str, Any]] = {}
        """The plain values inside each attribute that is an object, such as a configuration."""
        for path, module in self.model.named_modules():
            for name, value in vars(module).items():
                if isinstance(value, torch.Tensor):
                    self.state[f"{path}.{name}".lstrip(".")] = value
                elif name not in MODULE_INTERNALS and is_plain(value):
                    self.attributes[f"{self.access(path)}.{name}"] = value
                elif name not in MODULE_INTERNALS:
                    key = f"{self.access(path)}.{name}"
                    self.settings[key] = _plain_leaves(key, value)

        reachable = (
            self.arguments | {self.access(k): v for k, v in self.state.items()} | self.attributes
        )
        self.slots = {
            slot: n for key, value in reachable.items() for slot, n in _integers(key, value)
        }
        """Every size and plain integer."""
        self._task, self.backward = task, contract.backward

    @cached_property
    def differentiated(self) -> list[str]:
        """The tensors whose gradients the contract covers."""
        if not self.backward:
            return []
        model = self._task.model()
        with self._task.device:
            wanted = differentiable(self._task, model, self.inputs)
        return [*wanted.inputs, *map(self.access, wanted.parameters)]

    def structure(self) -> dict[str, str]:
        """The class of each submodule without hooks, parents first."""
        return {
            path: type(module).__name__
            for path, module in self.modules.items()
            if module is not self.model and not _has_hooks(module)
        }

    def lengths(self) -> dict[str, int]:
        modules = self.modules.items()
        return {
            f"len({path})": len(m)
            for path, m in modules
            if isinstance(m, (*_INDEXED, nn.ModuleDict))
        }

    def globals_read(self) -> dict[str, Any]:
        """The task's constants that a `forward` reads directly."""
        codes = [getattr(type(m).forward, "__code__", None) for m in self.modules.values()]
        steps = (step for code in filter(None, codes) for step in dis.get_instructions(code))
        read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        return {name: value for name, value in self.constants.items() if name in read}

    def access(self, path: str) -> str:
        """A state dict's `layers.0.weight` as `self.layers[0].weight`."""
        source, owner = "self", self.model
        for name in filter(None, path.split(".")):
            if name.isdigit() and isinstance(owner, _INDEXED):
                source += f"[{name}]"
            else:
                source = (
                    f"{source}.{name}" if name.isidentifier() else f"getattr({source}, {name!r})"
                )
            owner = getattr(owner, name)
        return source


def _has_hooks(module: nn.Module) -> bool:
    forward = module._forward_hooks or module._forward_pre_hooks
    return bool(forward or module._backward_hooks or module._backward_pre_hooks)


def is_plain(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(map(is_plain, value))
    return value is None or type(value) in (bool, int, float, str, torch.dtype)


def _plain_leaves(key: str, value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        leaves = {f"{key}[{name!r}]": item for name, item in value.items() if is_plain(name)}
    else:
        fields = {} if callable(value) else getattr(value, "__dict__", {})
        leaves = {f"{key}.{name}": item for name, item in fields.items() if name[0] != "_"}
    return {name: item for name, item in leaves.items() if is_plain(item)}


def _integers(key: str, value: Any) -> list[tuple[str, int]]:
    if isinstance(value, torch.Tensor):
        return [(f"{key}.shape[{axis}]", size) for axis, size in enumerate(value.shape)]
    if isinstance(value, tuple | list):
        return [pair for at, item in enumerate(value) for pair in _integers(f"{key}[{at}]", item)]
    return [(key, value)] if type(value) is int else []
