"""The kernel as a `torch.library` operator, with the reference behind it.

The operator itself decides between the two when it runs, so a compiled graph needs no guard on
shapes. Its fake implementation is the reference, and so is its gradient: recomputed, not saved.
The dispatcher costs more than a small kernel does, so a call that nothing traces goes around it.
"""

import itertools
import re
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from .contract import Contract
from .nesting import flatten, unflatten
from .stateless import Stateless, loose_tensors

Tensors = Sequence[torch.Tensor]
_LOOSE = "it has a random tensor that is neither a parameter nor a buffer"


class Operator:
    def __init__(
        self,
        name: str,
        schema: str,
        contract: Contract,
        classes: tuple[type[nn.Module], type[nn.Module]],
        weights: tuple[str, ...],
        results: tuple[Callable[[Any], Tensors], Callable[[Tensors], Any]],
    ) -> None:
        """`classes` are the kernel's and the reference's. `results` unpack and pack a result."""
        self.name, self.contract, self.weights = name, contract, weights
        self.unpack, self.pack = results
        self.count = len(contract.cases[0])
        self._classes = classes
        self._built: dict[str, tuple[Stateless, Stateless]] = {}
        self._serial = itertools.count()
        self._has_warned = False
        written = re.findall(r"!\) (\w+)", schema)
        self._writes = bool(written)
        definition = torch.library.custom_op(
            f"{name}::forward", self._run, mutates_args=written, schema=schema
        )
        definition.register_fake(self._fake)
        if not written:
            definition.register_autograd(self._backward, setup_context=self._save)
        self.op = getattr(torch.ops, name).forward.default

    def prepare(self, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
        """Get ready for modules built from these arguments, and return the name of that setup."""
        tensors: list[torch.Tensor] = []
        is_plain = flatten((args, kwargs), tensors, []) is not None and not tensors
        setup = repr((args, kwargs)) if is_plain else f"instance {next(self._serial)}"
        if setup not in self._built:
            kernel, reference = (
                Stateless(partial(c, *args, **kwargs), self.weights) for c in self._classes
            )
            self._built[setup] = kernel, reference
        return setup

    def can_rebuild(self, module: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        """Whether the constructor makes the same loose tensors each time."""
        if not (own := loose_tensors(module)):
            return True
        with torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())):
            again = loose_tensors(self._classes[1](*args, **kwargs))
        alike = (a.is_meta or torch.equal(a, b) for a, b in zip(own, again, strict=False))
        return len(own) == len(again) and all(alike)

    def operands(self, module: Any, arguments: Sequence[Any]) -> tuple[Any, ...] | None:
        """The operator's arguments for a call of `module`; `None` if it cannot take this call."""
        tensors: list[torch.Tensor] = []
        numbers: list[float] = []
        nesting = flatten(arguments, tensors, numbers)
        tensors += [_attribute(module, name) for name in self.weights]
        if nesting is None or len(tensors) != self.count:
            return None
        return (*tensors, numbers, nesting, module.kernel_setup, module.training)

    def call(self, module: Any, arguments: Sequence[Any], reference: Callable[..., Any]) -> Any:
        if change := module.as_built.change(module):
            return self._instead(change, reference, arguments)
        if not module.is_rebuilt_alike:
            return self._instead(_LOOSE, reference, arguments)
        operands = self.operands(module, arguments)
        if operands is None:
            return self._instead("the arguments are of another kind", reference, arguments)
        tensors = operands[: self.count]
        if torch.is_autocast_enabled("cuda" if tensors[0].is_cuda else "cpu"):
            return self._instead("autocast is on", reference, arguments)
        needs_gradients = torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
        is_traced = (
            torch.compiler.is_compiling()
            or type(tensors[0]) is not torch.Tensor
            or is_in_torch_dispatch_mode()
        )
        if not is_traced:
            if objection := self.contract.objection(tensors):
                return self._instead(objection, reference, arguments)
            if not needs_gradients or self.contract.gives_gradients(tensors):
                return self._launch(module.kernel_setup, tensors, arguments, module.training)
        if needs_gradients and self._writes:
            return self._instead("gradients are needed of a change in place", reference, arguments)
        if needs_gradients and module.training and module.as_built.may_draw:
            # Recomputing the reference for its gradients would draw other numbers.
            return self._instead("it may draw random numbers in training", reference, arguments)
        if is_traced:
            results = self.op(*operands)
        else:
            rest = self, arguments, operands[self.count :]
            results = _Recomputed.apply(*tensors, rest)  # type: ignore[no-untyped-call]
        return self.pack((results,) if isinstance(results, torch.Tensor) else results)

    def _instead(
        self, objection: str, reference: Callable[..., Any], arguments: Sequence[Any]
    ) -> Any:
        if not torch.compiler.is_compiling():
            self._warn(objection)
        return reference(*arguments)

    def _warn(self, objection: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{self.name} runs the reference instead of its kernel, since {objection}. "
                "This is said only once.",
                stacklevel=2,
            )

    def _launch(
        self, setup: str, tensors: Tensors, arguments: Sequence[Any], training: bool
    ) -> Any:
        kernel, first = self._built[setup][0], tensors[0]
        weights = tensors[self.count - len(self.weights) :]
        if first.is_cuda and first.get_device() != torch.cuda.current_device():
            with torch.cuda.device(first.device):
                return kernel(weights, arguments, training, first)
        return kernel(weights, arguments, training, first)

    def _reference(self, *operands: Any) -> Tensors:
        *tensors, numbers, nesting, setup, training = operands
        arguments = unflatten(nesting, iter(tensors), iter(numbers))
        weights = tensors[self.count - len(self.weights) :]
        return self.unpack(self._built[setup][1](weights, arguments, training, tensors[0]))

    def _run(self, *operands: Any) -> Any:
        *tensors, numbers, nesting, setup, training = operands
        with torch.no_grad():
            if objection := self.contract.objection(tensors):
                self._warn(objection)
                results = self._reference(*operands)
            else:
                arguments = unflatten(nesting, iter(tensors), iter(numbers))
                results = self.unpack(self._launch(setup, tensors, arguments, training))
            return _returned(_unshared(results, tensors))

    def _fake(self, *operands: Any) -> Any:
        return _returned([result.new_empty(result.shape) for result in self._reference(*operands)])

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.save_for_backward(*inputs[: self.count])
        ctx.others = inputs[self.count :]

    def _backward(self, ctx: Any, *upstream: torch.Tensor | None) -> tuple[Any, ...]:
        needed, is_nested = ctx.needs_input_grad[: self.count], torch.is_grad_enabled()
        with torch.enable_grad():
            tensors = [
                tensor.view_as(tensor) if is_nested else tensor.detach().requires_grad_(is_needed)
                for tensor, is_needed in zip(ctx.saved_tensors, needed, strict=True)
            ]
            results = self._reference(*tensors, *ctx.others)
        flowing = [
            (r, g)
            for r, g in zip(results, upstream, strict=True)
            if r.requires_grad and g is not None
        ]
        sources = list(itertools.compress(tensors, needed))
        gradients: Sequence[torch.Tensor | None] = [None] * len(sources)
        if flowing:
            outputs, weights = zip(*flowing, strict=True)
            gradients = torch.autograd.grad(
                outputs, sources, weights, create_graph=is_nested, allow_unused=True
            )
        found = iter(gradients)
        return (
            *(next(found) if is_needed else None for is_needed in needed),
            *[None] * len(ctx.others),
        )


class _Recomputed(torch.autograd.Function):
    """What the operator does with gradients on, for tensors that are known to fit."""

    @staticmethod
    def forward(ctx: Any, *given: Any) -> Any:
        *tensors, (operator, arguments, others) = given
        *_, setup, training = others
        ctx.save_for_backward(*tensors)
        ctx.operator, ctx.others = operator, others
        results = operator.unpack(operator._launch(setup, tensors, arguments, training))
        return _returned(_unshared(results, tensors))

    @staticmethod
    def backward(ctx: Any, *upstream: torch.Tensor | None) -> tuple[Any, ...]:
        return (*ctx.operator._backward(ctx, *upstream)[: ctx.operator.count], None)


def _attribute(module: Any, path: str) -> Any:
    for name in path.split("."):
        module = getattr(module, name)
    return module


def _unshared(results: Tensors, operands: Tensors) -> list[torch.Tensor]:
    """An operator's results are contiguous, and share memory with nothing."""
    storages = {tensor.untyped_storage().data_ptr() for tensor in operands}
    fresh = []
    for result in results:
        is_shared = result.untyped_storage().data_ptr() in storages or result.storage_offset()
        fresh.append(
            result.clone(memory_format=torch.contiguous_format)
            if is_shared
            else result.contiguous()
        )
        storages.add(fresh[-1].untyped_storage().data_ptr())
    return fresh


def _returned(results: Tensors) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None
