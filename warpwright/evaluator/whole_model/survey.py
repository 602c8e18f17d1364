"""Watch one call of a model, and group the calls of its modules by what they compute."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from warpwright.analysis.roofline import Work
from warpwright.contract.errors import TaskError
from warpwright.contract.record import digest
from warpwright.evaluator.capture.calls import Call
from warpwright.evaluator.tensors import Tensors, dtype_name, forward_signature
from warpwright.evaluator.whole_model.steps import Steps, bytes_of, fingerprint, tensors_in
from warpwright.evaluator.whole_model.subject import (
    Subject,
    blaming_the_model,
    caller,
    marked_copy,
    opaque_argument,
)


@dataclass(eq=False)
class Group:
    """Calls that one kernel could serve."""

    module: nn.Module
    example: Call
    """With `module`, the call whose inputs reach the largest magnitude."""
    magnitude: float
    inputs: str
    operations: list[Work]
    least_bytes: int
    inner: list["Group"]
    """One for each call that a call of this group makes itself."""
    backward: bool
    """Whether gradients flow back through it."""
    obstacle: str = ""
    calls: int = 0
    members: dict[nn.Module, str] = field(default_factory=dict)
    """Each with its path in the model."""

    @property
    def module_name(self) -> str:
        return type(self.module).__name__


@dataclass
class _Frame:
    """A call that has begun."""

    example: Call
    first_step: int
    given: dict[int, str]
    arguments: object
    attributes: dict[str, Any]
    obstacle: str
    inner: list[Group] = field(default_factory=list)


def survey(subject: Subject) -> list[Group]:
    """Every group follows those that it calls, so the model itself is the last."""
    watcher = _Watcher(subject.model)
    with blaming_the_model():
        subject.warm_up(subject.model)
    with subject.running("survey"):
        subject.run_plainly()  # also fills whatever the model caches on its first call
    with subject.running("survey"), torch.set_grad_enabled(subject.backward), blaming_the_model():
        call = caller(subject.model, subject.example)
        with watcher.watching():
            call()
    if not any(group.operations for group in watcher.groups.values()):
        raise TaskError("The model computes nothing on the example.", "Pass one real call.")
    return list(watcher.groups.values())


class _Watcher:
    def __init__(self, model: nn.Module) -> None:
        self.groups: dict[str, Group] = {}
        self._paths = {module: path for path, module in model.named_modules()}
        self._steps = Steps()
        self._frames: list[_Frame] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """The hooks sit inside the model's own, which go on running around a swapped module."""
        with contextlib.ExitStack() as hooks:
            for module in self._paths:
                hooks.enter_context(module.register_forward_pre_hook(self._enter, with_kwargs=True))
                hooks.enter_context(
                    module.register_forward_hook(self._leave, with_kwargs=True, prepend=True)
                )
            with self._steps:
                yield

    def _enter(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        call = Call.of(forward_signature(module), args, kwargs)
        stranger = opaque_argument(call)
        given = {f"self.{name} {_spelled(t)}": t for name, t in _held(module).items()}
        given |= call.named_tensors()
        with self._steps.paused():
            leaves = [marked_copy(x) if torch.is_tensor(x) else x for x in call.leaves]
        frame = _Frame(
            example=replace(call, leaves=leaves),
            first_step=len(self._steps.taken),
            given={self._steps.number(tensor): name for name, tensor in given.items()},
            arguments=_identities((args, kwargs)),
            attributes=vars(module) | module._buffers,
            obstacle=f"It is passed a {stranger}, which no kernel can take." if stranger else "",
        )
        self._frames.append(frame)

    def _leave(self, module: nn.Module, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        frame = self._frames.pop()
        steps, results = self._steps.taken[frame.first_step :], tensors_in(result)
        tensors = frame.example.named_tensors()
        inputs = ", ".join(f"{name} {_spelled(tensor)}" for name, tensor in tensors.items())
        computed = fingerprint(steps, frame.given, list(map(self._steps.number, results)))
        obstacle = frame.obstacle or _side_effect(module, frame, (args, kwargs))
        key = digest(repr((type(module), _layout(frame.example), inputs, computed, obstacle)))
        with self._steps.paused():
            magnitude = max(map(_magnitude, tensors.values()), default=0.0)
        if key not in self.groups:
            touched = (*tensors.values(), *_held(module).values(), *results)
            self.groups[key] = Group(
                module=module,
                example=frame.example,
                magnitude=magnitude,
                inputs=inputs,
                operations=[step.work for step in steps if step.work],
                least_bytes=sum(map(bytes_of, touched)),
                inner=frame.inner,
                backward=torch.is_grad_enabled() and any(t.requires_grad for t in results),
                obstacle=obstacle or _inherited(frame.inner),
            )
        group = self.groups[key]
        group.calls += 1
        group.members[module] = self._paths[module]
        if magnitude > group.magnitude:
            group.module, group.example, group.magnitude = module, frame.example, magnitude
        if self._frames:
            self._frames[-1].inner.append(group)


def _held(module: nn.Module) -> Tensors:
    """Its parameters, buffers and plain tensor attributes, and those of its children."""
    return {
        f"{path}.{name}": value
        for path, part in module.named_modules()
        for name, value in (vars(part) | part._parameters | part._buffers).items()
        if isinstance(value, torch.Tensor)
    }


def _spelled(tensor: torch.Tensor) -> str:
    strides = "" if tensor.is_contiguous() else f" with strides {list(tensor.stride())}"
    learns = " with a gradient" * (tensor.requires_grad and torch.is_grad_enabled())
    return f"{dtype_name(tensor.dtype)}[{','.join(map(str, tensor.shape))}]{strides}{learns}"


def _layout(call: Call) -> str:
    return repr((call.structure, [... if torch.is_tensor(x) else x for x in call.leaves]))


def _identities(arguments: Any) -> object:
    leaves, structure = pytree.tree_flatten(arguments)
    return structure, [id(leaf) for leaf in leaves]


def _magnitude(tensor: torch.Tensor) -> float:
    if not tensor.is_floating_point() or not tensor.numel():
        return 0.0
    return float(tensor.detach().float().nan_to_num(0, 0, 0).abs().max())


def _side_effect(module: nn.Module, frame: _Frame, arguments: Any) -> str:
    """What the call did in Python, and an exported graph would leave out."""
    for name, value in (vars(module) | module._buffers).items():
        if name not in frame.attributes or frame.attributes[name] is not value:
            return f"Each call sets {type(module).__name__}.{name}, which a kernel would not."
    if _identities(arguments) != frame.arguments:
        return "It changes a list or dict that it is passed, which a kernel would not."
    return ""


def _inherited(inner: list[Group]) -> str:
    held_back = next((group for group in inner if group.obstacle), None)
    return f"It calls {held_back.module_name}, which cannot be swapped." if held_back else ""
