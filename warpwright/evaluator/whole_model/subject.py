"""A model and one call of it, which can be repeated without changing either."""

import contextlib
import enum
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from warpwright.contract.errors import InputError, TaskError, UnavailableError, WarpwrightError
from warpwright.evaluator.capture.calls import Call
from warpwright.evaluator.gpus import gpu_uuids
from warpwright.evaluator.measure.inductor import benchmarking_alone
from warpwright.evaluator.processes.lock import Hold, alone_on
from warpwright.evaluator.source import explain
from warpwright.evaluator.task import FILE_NAME
from warpwright.evaluator.tensors import clone_exactly, same_bits
from warpwright.evaluator.whole_model.training import Lesson

PLAIN = (type(None), int, float, complex, str, enum.Enum, torch.dtype, torch.device)


class Subject:
    def __init__(
        self, model: nn.Module, example: Call, backward: bool = False, hold: Hold | None = None
    ) -> None:
        """`hold` is a job's way to have the GPU alone. Without one, the lock is taken here."""
        tensors = example.named_tensors().values()
        everything = (*tensors, *model.parameters(), *model.buffers())
        if not tensors or any(tensor.is_meta for tensor in everything):
            raise InputError(
                "The example inputs hold no tensor, or they or the weights have no values.",
                "Pass a loaded model and the arguments of one real call.",
            )
        if stranger := opaque_argument(example):
            raise InputError(
                f"The model is passed a {stranger}, so the call cannot be repeated.",
                "Call it with tensors and plain values, alone or in tuples, lists and dicts.",
            )
        devices = {tensor.device for tensor in everything} - {torch.device("cpu")}
        if len(devices) > 1 or any(device.type != "cuda" for device in devices):
            where = " and ".join(sorted(map(str, devices)))
            raise InputError(f"The model and its inputs are on {where}.", "Move them to one GPU.")
        self.model, self.example, self.backward = model, example, backward
        self.device = next(iter(devices), torch.device("cpu"))
        self._hold = hold or functools.partial(_alone_on, self.device)

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @functools.cached_property
    def lesson(self) -> Lesson:
        with self.borrowed(), blaming_the_model():
            lesson = Lesson(self.model, self.example)
        if not lesson.plan.names:
            raise TaskError(
                "Nothing that the model returns has a gradient.",
                "Let its parameters require gradients, or leave out `backward`.",
            )
        return lesson

    def caller(self, model: nn.Module) -> Callable[[], Any]:
        """The call that is to be faster: with `backward`, a training step without its optimiser."""
        if self.backward:
            return self.lesson.taken_by(model, copies_of(self.example))
        return caller(model, self.example)

    @contextlib.contextmanager
    def running(self, purpose: str) -> Iterator[None]:
        """`borrowed`, with the GPU alone: nobody's timings are spoilt, and memory is given back."""
        with self._hold(purpose), self.borrowed():
            yield
            if self.on_gpu:
                torch.cuda.empty_cache()

    def warm_up(self, model: nn.Module) -> None:
        """A first call compiles, which takes long and hardly needs the GPU."""
        if self.on_gpu:
            with self.borrowed(), benchmarking_alone(self._hold):
                self.caller(model)()

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """No gradients. Afterwards the buffers and the random state are as they were."""
        gpus = [self.device] if self.on_gpu else []
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            torch.random.fork_rng(gpus),
            torch.cuda.device(self.device) if self.on_gpu else contextlib.nullcontext(),
            _restoring_buffers(self.model),
        ):
            try:
                yield
            except torch.OutOfMemoryError as error:
                raise UnavailableError(
                    "The GPU has too little free memory for the model and copies of its tensors.",
                    "Use a smaller example, or a model with fewer of the same layers.",
                ) from error

    def run_plainly(self) -> None:
        """Raises `TaskError` for a model that fails, or whose outputs nothing could match."""
        call, before = self.caller(self.model), self._random_state()
        with blaming_the_model():
            call()
        if not all(map(torch.equal, before, self._random_state())):
            raise TaskError(
                "The model draws random numbers, so its outputs cannot be checked.",
                "Call model.eval(), and pass any noise as an input.",
            )

    def _random_state(self) -> list[torch.Tensor]:
        on_gpu = [torch.cuda.get_rng_state(self.device)] if self.on_gpu else []
        return [torch.get_rng_state(), *on_gpu]


def caller(module: Callable[..., Any], example: Call) -> Callable[[], Any]:
    """Calls `module` on its own copy of the example."""
    tensors = example.named_tensors().values()
    bound = example.with_tensors(list(map(marked_copy, tensors)))
    return functools.partial(module, *bound.args, **bound.kwargs)


def _alone_on(device: torch.device, purpose: str) -> contextlib.AbstractContextManager[object]:
    uuids = gpu_uuids() if device.type == "cuda" else []
    return alone_on(uuids[device.index], purpose) if uuids else contextlib.nullcontext()


def marked_copy(tensor: torch.Tensor) -> torch.Tensor:
    """With no history, but with gradients on it asks for one if the original does."""
    copy = clone_exactly(tensor.detach())
    return copy.requires_grad_(tensor.requires_grad and torch.is_grad_enabled())


def copies_of(example: Call) -> list[torch.Tensor]:
    return [clone_exactly(tensor.detach()) for tensor in example.named_tensors().values()]


def opaque_argument(call: Call) -> str | None:
    """The type of an argument that is neither a tensor nor a plain value, such as a cache."""
    arguments = pytree.tree_unflatten(call.leaves, call.structure)
    leaves = pytree.tree_leaves(arguments, lambda node: not isinstance(node, tuple | list | dict))
    return next((type(x).__name__ for x in leaves if not _is_understood(x)), None)


def _is_understood(value: Any) -> bool:
    return isinstance(value, (torch.Tensor, *PLAIN))


@contextlib.contextmanager
def blaming_the_model() -> Iterator[None]:
    try:
        yield
    except (WarpwrightError, torch.OutOfMemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise TaskError(
            f"The model failed on the example: {explain(error, FILE_NAME).rstrip('.')}.",
            "It must be a plain torch.nn.Module that runs on those inputs.",
        ) from error


@contextlib.contextmanager
def _restoring_buffers(model: nn.Module) -> Iterator[None]:
    saved = [
        (module, name, buffer, buffer.clone())
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
    ]
    try:
        yield
    finally:
        for module, name, buffer, values in saved:
            module._buffers[name] = buffer
            if not same_bits(buffer, values):
                buffer.copy_(values)
