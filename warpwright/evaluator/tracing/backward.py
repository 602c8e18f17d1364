"""Records autograd's own backward pass through a traced forward one."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.autograd.graph import saved_tensors_hooks

from warpwright.analysis.opgraph import Gradients, Input, OpGraph, needed
from warpwright.evaluator.tensors import Tensors, named_leaves, only_tensors
from warpwright.evaluator.tracing.recorder import NodeWriter, Recorder
from warpwright.evaluator.tracing.translate import Untraceable


@contextlib.contextmanager
def differentiating() -> Iterator[None]:
    """Gradient mode for a functional graph, in which no value changes after it is saved."""
    copy = torch.ops.aten.copy.default
    unversioned = saved_tensors_hooks(lambda tensor: tensor, lambda tensor: tensor)
    with mock.patch.dict(copy.py_kernels, {torch._C.DispatchKey.Autograd: _copy}):
        copy._dispatch_cache.clear()
        try:
            with torch.enable_grad(), unversioned:
                yield
        finally:
            copy._dispatch_cache.clear()


def _copy(old: torch.Tensor, new: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    """An assignment to a slice becomes `aten.copy`, for which PyTorch has no derivative."""
    return new.to(old.dtype).expand(old.shape).clone(memory_format=torch.contiguous_format)


class BackwardPass:
    def __init__(self, result: Any, sources: Tensors, recorder: Recorder, taken: set[str]) -> None:
        """Makes an upstream gradient for each differentiable output, as a further input."""
        if any(value.requires_grad for value in recorder.mutations.values()):
            raise Untraceable("the reference writes a differentiable value into an input or buffer")
        self._sources = sources
        self._outputs = list(only_tensors(named_leaves(result, "output")).values())
        self._places: dict[str, int] = {}
        self._upstream: Tensors = {}
        self._found: dict[str, torch.Tensor | None] = {}
        for place, output in enumerate(self._outputs):
            if output.requires_grad:
                name = f"grad_out{place + 1 if place else ''}"
                while name in taken:
                    name += "_"
                self._places[name] = place
                self._upstream[name] = torch.empty(output.shape, dtype=output.dtype)
                recorder.add_input(name, self._upstream[name])

    def run(self) -> None:
        roots = [self._outputs[place] for place in self._places.values()]
        found = torch.autograd.grad(
            roots, [*self._sources.values()], [*self._upstream.values()], allow_unused=True
        )
        if all(gradient is None for gradient in found):
            raise Untraceable("no output has a gradient")
        self._found = dict(zip(self._sources, found, strict=True))

    def joined_to(self, forward: OpGraph, writer: NodeWriter) -> OpGraph:
        of = {name: None if g is None else writer.name_of(g) for name, g in self._found.items()}
        outputs = (*forward.outputs, *dict.fromkeys(filter(None, of.values())))
        upstream = (
            Input(name=name, kind="upstream", access=name, type=writer.type_of(tensor))
            for name, tensor in self._upstream.items()
        )
        gradients = Gradients(results=len(forward.outputs), upstream=self._places, of=of)
        return forward.model_copy(
            update={
                "inputs": (*forward.inputs, *upstream),
                "nodes": needed(writer.nodes, {*outputs, *forward.mutations.values()}),
                "outputs": outputs,
                "gradients": gradients,
            }
        )
