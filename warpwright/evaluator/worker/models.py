"""Building the model that a worker calls: a kernel file's, or an incumbent."""

import ast
import functools
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from warpwright.contract.candidate import Point
from warpwright.contract.contract import Reference
from warpwright.contract.readings import IncumbentName
from warpwright.contract.shapes import Cell
from warpwright.evaluator.constants import override
from warpwright.evaluator.gradients import backward_of, load_task, step
from warpwright.evaluator.measure.inductor import benchmarking_alone
from warpwright.evaluator.memory import Slot
from warpwright.evaluator.processes.host import Host
from warpwright.evaluator.refusal import Refusal
from warpwright.evaluator.source import run_module
from warpwright.evaluator.task import MODEL_SEED, Task, make_on, move_model, without_cuda
from warpwright.evaluator.tensors import Backward, Tensors, named_state
from warpwright.evaluator.worker.absent_gpu import ClaimGpu
from warpwright.evaluator.worker.matching import matching, starting_values
from warpwright.evaluator.worker.messages import Scene
from warpwright.evaluator.worker.scenes import unpickled

FILE_NAME = "kernel.py"
COMPILE_MODES = {"compile": "default", "max-autotune": "max-autotune-no-cudagraphs"}
"""CUDA graphs would copy every input to a fixed address, and hand out outputs that expire."""


class Instance:
    """A model, and the function by which it is called."""

    def __init__(
        self,
        model: nn.Module,
        call: Callable[..., Any] | None = None,
        starts: Mapping[str, str] | None = None,
    ) -> None:
        """`starts` are the reference's starting values, by which renamed tensors are known."""
        self.model, self._starts = model, starts or {}
        own = named_state(model)
        self._own_starts = starting_values(own) if self._starts.keys() - own.keys() else {}
        self._forward = model if call is None else call
        self._trainable = [tensor for tensor in model.parameters() if tensor.requires_grad]
        self._trained: tuple[object, Tensors] = None, {}

    def call(self, *arguments: Any) -> Any:
        if backward := backward_of(arguments):
            return step(self._forward, arguments, self._train(backward))
        return self._forward(*arguments)

    def state_like(self, slots: Sequence[Slot]) -> Tensors:
        """Its parameters and buffers under the reference's names."""
        return self._matching({slot.name: slot.shape for slot in slots})

    def _matching(self, shapes: Mapping[str, tuple[int, ...]]) -> Tensors:
        return matching(shapes, self._starts, named_state(self.model), self._own_starts)

    def _train(self, backward: Backward) -> Tensors:
        """The parameters whose gradients are wanted. The others are frozen until they are."""
        if self._trained[0] != backward.parameters:
            state = self._matching(backward.shapes)
            wanted = {name: state[name] for name in backward.parameters if name in state}
            for tensor in self._trainable:
                tensor.requires_grad_(any(tensor is other for other in wanted.values()))
            self._trained = backward.parameters, wanted
        return self._trained[1]


class KernelFile:
    def __init__(self, source: str, device: torch.device, sees_gpu: bool = False) -> None:
        self._source, self._device, self._sees_gpu = source, device, sees_gpu
        self._modules: dict[str, tuple[ModuleType, dict[str, Any]]] = {}
        self._current: tuple[object, Instance] | None = None
        self._module(Cell())

    def instance(self, scene: Scene, point: Point | None) -> Instance:
        """The model for a scene. It stays the same object while its constructor's inputs do."""
        constants = Cell(overrides=scene.constants)
        module, config = self._module(constants)
        if point is not None:
            if not isinstance(getattr(module, "CONFIG", None), dict):
                raise Refusal("interface", "The file has no CONFIG dict to tune.")
            module.CONFIG.update(config | point)
        key = scene.instance_key
        if self._current is None or self._current[0] != key:
            self._current = None  # its memory is no part of the next one's peak
            self._current = key, Instance(self._build(module, scene), starts=scene.starts)
        return self._current[1]

    def _module(self, constants: Cell) -> tuple[ModuleType, dict[str, Any]]:
        if constants.label not in self._modules:
            tree = override(ast.parse(self._source, FILE_NAME), constants.overrides)
            if self._device.type == "cpu":
                tree = ClaimGpu(everywhere=self._sees_gpu).visit(tree)
            with without_cuda(self._device):
                module = run_module(self._source, FILE_NAME, tree, constants.content_hash())
            if not callable(getattr(module, "ModelNew", None)):
                mend = "with the constructor, parameters and forward of the task's Model"
                raise Refusal("interface", f"The file defines no ModelNew {mend}.")
            config = getattr(module, "CONFIG", None)
            self._modules[constants.label] = (
                module,
                dict(config if isinstance(config, dict) else {}),
            )
        return self._modules[constants.label]

    def _build(self, module: ModuleType, scene: Scene) -> nn.Module:
        arguments = pytree.tree_map_only(
            torch.Tensor, lambda tensor: tensor.to(self._device), unpickled(scene.init_arguments)
        )
        model = make_on(self._device, lambda: module.ModelNew(*arguments), MODEL_SEED)
        if not isinstance(model, nn.Module):
            raise Refusal("interface", "ModelNew is no torch.nn.Module.")
        move_model(model, self._device)
        return model if scene.training else model.eval()


class Incumbent:
    def __init__(
        self, name: IncumbentName, reference: Reference, device: torch.device, backward: bool
    ) -> None:
        self._name, self._reference, self._device = name, reference, device
        self._backward = backward
        self._current: tuple[Task, Instance] | None = None

    def instance(self, scene: Scene, point: Point | None) -> Instance:
        return self._at(scene.cell)[1]

    def compile(self, cell: Cell, host: Host) -> None:
        """Compile while others use the GPU; only Inductor's own benchmarks must have it alone."""
        with host.gpu("inputs to compile on", shared=True):
            task, instance = self._at(cell)
            arguments = task.inputs()
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
        with (
            benchmarking_alone(host.gpu, functools.partial(host.gpu, shared=True)),
            torch.no_grad(),
        ):
            instance.call(*arguments)
        del arguments
        torch.cuda.synchronize()
        torch.cuda.empty_cache()

    def _at(self, cell: Cell) -> tuple[Task, Instance]:
        if self._current is None or self._current[0].cell != cell:
            self._current = None
            task = load_task(self._reference, cell, str(self._device), self._backward)
            model, mode = task.model(), COMPILE_MODES.get(self._name)
            call = torch.compile(model, mode=mode, dynamic=False) if mode else None
            self._current = task, Instance(model, call)
        return self._current
