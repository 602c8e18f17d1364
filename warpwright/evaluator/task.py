"""Loading a task file at one cell. Call this only in a confined process.

    task = Task(reference, cell, "cuda")
    model, inputs = task.model(), task.inputs(seed=1)
    outputs = task.forward(model, inputs)

Inside `with shapes_only():` the same calls make fake tensors and allocate nothing.
"""

import ast
import contextlib
import difflib
import functools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn
from torch._functorch import config as functorch_config
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from warpwright.contract.contract import Reference, Tf32, allows_tf32
from warpwright.contract.errors import TaskError
from warpwright.contract.shapes import Cell
from warpwright.evaluator.constants import override, read_constants
from warpwright.evaluator.hollow import active_fake_mode, from_small_values, has_unknown_sizes
from warpwright.evaluator.source import explain, run_module

Made = TypeVar("Made")

FILE_NAME = "task.py"
MODEL_SEED = 0
"""Reference and candidate are built under one seed, so unregistered random state agrees too."""
_FORMAT = "A task defines a class Model(nn.Module), get_inputs() and get_init_inputs()."


class Task:
    """A reference with one cell's overrides applied. Whatever fails raises `TaskError`."""

    def __init__(self, reference: Reference, cell: Cell, device: str = "cpu") -> None:
        self.reference, self.cell = reference, cell
        self.device = torch.device(device)
        self.marks: list[bool] = []
        """For each tensor that `inputs` last gave, whether the task made it require a gradient."""
        try:
            self.tree = ast.parse(reference.source)
        except (SyntaxError, ValueError, RecursionError) as error:
            cause = f"The task does not parse: {explain(error, FILE_NAME)}."
            raise TaskError(cause, "Mend that line.") from error
        edited = override(self.tree, cell.overrides)
        self.module = self._make(
            "Importing the task",
            lambda: run_module(reference.source, FILE_NAME, edited),
            MODEL_SEED,
        )
        self.constants = read_constants(self.tree, vars(self.module))
        for name in ("Model", "get_inputs"):
            if not callable(getattr(self.module, name, None)):
                raise TaskError(f"The task does not define {name}.", _FORMAT)
        self.require_constants(list(cell.overrides))

    def require_constants(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self.constants:
                known = ", ".join(self.constants)
                close = difflib.get_close_matches(name, self.constants, n=1)
                hint = f"Did you mean {close[0]}? " if close else ""
                mend = f"Its constants are {known}." if known else "Name its sizes at module level."
                raise TaskError(f"The task has no constant named {name}.", hint + mend)

    def init_inputs(self) -> list[Any]:
        get = getattr(self.module, "get_init_inputs", list)
        return self._moved(self._arguments("get_init_inputs()", get, MODEL_SEED))

    def inputs(self, seed: int = 0) -> list[Any]:
        """The arguments of `forward`, made on the device."""
        with torch.enable_grad():
            values = self._drawn(seed)
        tensors = (leaf for leaf in pytree.tree_leaves(values) if isinstance(leaf, torch.Tensor))
        self.marks = [tensor.requires_grad for tensor in tensors]
        return self._moved(values)

    def model(self) -> nn.Module:
        """The reference on the device, in the mode that `runs_in_training` chooses."""
        arguments = self.init_inputs()
        model = self._make("Model(...)", lambda: self.module.Model(*arguments), MODEL_SEED)
        if not isinstance(model, nn.Module):
            raise TaskError("The task's Model is no torch.nn.Module.", _FORMAT)
        move_model(model, self.device)
        return model if runs_in_training(model) else model.eval()

    def forward(self, model: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        with self.blamed("Model.forward"), torch.no_grad(), without_cuda(self.device):
            return model(*inputs)

    def _drawn(self, seed: int) -> list[Any]:
        draw = functools.partial(self._arguments, "get_inputs()", self.module.get_inputs, seed)
        if (fake := active_fake_mode()) is None:
            return draw()
        with contextlib.suppress(TaskError):
            if not has_unknown_sizes(values := draw()):
                return values
        if has_unknown_sizes(values := from_small_values(draw, fake)):
            raise TaskError("The sizes of the task's inputs depend on the values of large tensors.")
        return values

    def _arguments(self, step: str, get: Callable[[], Any], seed: int) -> list[Any]:
        values = self._make(step, get, seed)
        if isinstance(values, torch.Tensor):
            values = [values]
        if not isinstance(values, list | tuple):
            cause = f"The task's {step} returns {type(values).__name__}."
            raise TaskError(cause, "Return a list of arguments.")
        return list(values)

    def _moved(self, values: list[Any]) -> list[Any]:
        moved = pytree.tree_map_only(torch.Tensor, lambda t: t.detach().to(self.device), values)
        return list(moved)

    def _make(self, step: str, make: Callable[[], Made], seed: int) -> Made:
        with self.blamed(step):
            return make_on(self.device, make, seed)

    @contextlib.contextmanager
    def blamed(self, step: str) -> Iterator[None]:
        try:
            yield
        except (TaskError, torch.OutOfMemoryError):
            raise
        except (Exception, SystemExit) as error:
            at = f" with {self.cell.label}" if self.cell.overrides else ""
            cause = f"{step} failed{at}: {explain(error, FILE_NAME).rstrip('.')}."
            mend = (
                "Choose a shape that the task accepts." if at else "Mend the task so that it runs."
            )
            if isinstance(error, ModuleNotFoundError):
                mend = "Install it, or copy what is needed into the task: its folder is not read."
            raise TaskError(cause, mend) from error


def runs_in_training(model: nn.Module) -> bool:
    """Whether a model stays as its constructor leaves it, as in KernelBench, or goes to `eval()`.

    Batch norm therefore uses batch statistics, unless the task itself calls `eval()`. Dropout
    has no one right answer in training, so a model that may hold it is judged in evaluation.
    """
    return not any(_draws_in_training(module) for module in model.modules())


def _draws_in_training(module: nn.Module) -> bool:
    if isinstance(module, nn.modules.dropout._DropoutNd):
        return module.training and module.p > 0
    if isinstance(module, nn.RNNBase | nn.MultiheadAttention):
        return module.training and module.dropout > 0
    code = getattr(type(module).forward, "__code__", None)
    ours = type(module).__module__.startswith("torch.")
    reads_mode = not ours and code is not None and "training" in code.co_names
    return module.training and (reads_mode or isinstance(module, nn.RReLU))


def make_on(device: torch.device, make: Callable[[], Made], seed: int) -> Made:
    """Call `make` with `device` as the default, or on the CPU if it needs that (NumPy, say)."""
    if device.type != "cpu":
        seed_everything(seed)
        with contextlib.suppress(TypeError, RuntimeError), device, without_cuda(device):
            return make()
    seed_everything(seed)
    with without_cuda(device):
        return make()


def move_model(model: nn.Module, device: torch.device) -> None:
    if any(tensor.device.type != device.type for tensor in (*model.parameters(), *model.buffers())):
        model.to(device)


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


@contextlib.contextmanager
def shapes_only() -> Iterator[FakeTensorMode]:
    """Make fake tensors. Code that takes their addresses fails, rather than launching on them."""
    with functorch_config.patch(fake_tensor_allow_unsafe_data_ptr_access=False):
        mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True)
    with mode:
        yield mode


def without_cuda(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """Off the GPU, code that asks for "cuda" by name gets `device`."""
    return contextlib.nullcontext() if device.type == "cuda" else _Redirect(device)


class _Redirect(TorchFunctionMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.Tensor.cuda:
            return args[0].to(self._device)
        if "device" in kwargs:
            kwargs = kwargs | {"device": self._instead(kwargs["device"])}
        if func in (torch.Tensor.to, torch._C._nn._parse_to):
            args = tuple(map(self._instead, args))
        return func(*args, **kwargs)

    def _instead(self, value: Any) -> Any:
        names_cuda = isinstance(value, str | torch.device) and "cuda" in str(value)
        return self._device if names_cuda else value


def set_tf32(rule: Tf32) -> None:
    torch.backends.cuda.matmul.allow_tf32 = allows_tf32(rule, convolution=False)
    torch.backends.cudnn.allow_tf32 = allows_tf32(rule, convolution=True)
