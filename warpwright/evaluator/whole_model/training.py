"""One training step of a live module: its forward pass, and the gradients of what it learns."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import nn

from warpwright.evaluator.capture.calls import Call, Flat
from warpwright.evaluator.gradients import step
from warpwright.evaluator.tensors import (
    STATE_PREFIX,
    Backward,
    Stepped,
    Tensors,
    clone_exactly,
    named_inputs,
    named_outputs,
)


class Lesson:
    """Which gradients a call has, and where they start.

    A scalar among the results is the loss. With none, every result gets a random gradient.
    """

    def __init__(self, module: nn.Module, example: Call) -> None:
        flat, self._example = Flat(module, example), example
        tensors = example.named_tensors().values()
        given = [clone_exactly(t.detach()).requires_grad_(t.requires_grad) for t in tensors]
        inputs = named_inputs(flat, given)
        parameters = {name: p for name, p in flat.named_parameters() if p.requires_grad}
        sources = {name: tensor for name, tensor in inputs.items() if tensor.requires_grad}
        sources |= {STATE_PREFIX + name: value for name, value in parameters.items()}
        with torch.enable_grad():
            outputs = named_outputs(flat(*given))
        upstream = _upstream(outputs)
        places = {name: place for place, name in enumerate(inputs)}
        wanted = Backward(upstream, places, tuple(parameters), shapes={})
        self.plan = wanted.only(_reached(outputs, upstream, sources))
        self._parameters: Tensors = {name: parameters[name] for name in self.plan.parameters}

    def taken_by(self, module: nn.Module, tensors: Sequence[torch.Tensor]) -> Callable[[], Stepped]:
        """`module` shares the original's parameters, whose own `grad` is left alone."""
        flat = Flat(module, self._example)
        return functools.partial(step, flat, [*tensors, self.plan], self._parameters)


def _upstream(outputs: Tensors) -> Tensors:
    learnt = {name: output for name, output in outputs.items() if output.requires_grad}
    losses = {name: torch.ones_like(output) for name, output in learnt.items() if not output.dim()}
    with torch.random.fork_rng({output.device for output in learnt.values() if output.is_cuda}):
        return losses or {name: torch.randn_like(output) for name, output in learnt.items()}


def _reached(outputs: Tensors, upstream: Tensors, sources: Tensors) -> set[str]:
    if not (upstream and sources):
        return set()
    roots = [outputs[name] for name in upstream]
    found = torch.autograd.grad(roots, [*sources.values()], [*upstream.values()], allow_unused=True)
    return {name for name, gradient in zip(sources, found, strict=True) if gradient is not None}
