"""A whole model's outputs, held to the same ruler as a kernel's."""

from typing import Any

import torch
from torch import nn

from warpwright.contract.contract import Tolerance
from warpwright.contract.errors import TaskError
from warpwright.contract.readings import Precision
from warpwright.contract.shapes import Cell
from warpwright.evaluator.capture.calls import Flat
from warpwright.evaluator.precision.oracle import Oracle, Values
from warpwright.evaluator.task import Task
from warpwright.evaluator.tensors import (
    STATE_PREFIX,
    Tensors,
    named_inputs,
    named_outputs,
    named_state,
    specs_of,
)
from warpwright.evaluator.whole_model.subject import Subject, copies_of


class WrongOutputError(Exception):
    """A result of the changed model lies outside the ruler."""


class _Loaded(Task):
    """A task whose model exists already, so there is no file to load."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self.cell, self.device, self._model = Cell(), device, model

    def model(self) -> nn.Module:
        return self._model


class Outputs:
    """What the model returns, the inputs and buffers that it changes, and a step's gradients."""

    def __init__(self, subject: Subject, tolerance: Tolerance) -> None:
        self._subject = subject
        flat = Flat(subject.model, subject.example)
        last = [subject.lesson.plan] if subject.backward else []
        with subject.running("check the model"):
            state = {name: tensor.detach() for name, tensor in named_state(flat).items()}
            oracle = Oracle(_Loaded(flat, subject.device), tolerance, mutated=())
            values = Values([*copies_of(subject.example), *last], state)
            self._expected = oracle.expect(values)
            if self.caveat and subject.backward and subject.on_gpu:
                with torch.autograd.graph.save_on_cpu():  # activations in fp64 seldom fit the GPU
                    self._expected = oracle.expect(values)
        if not self._expected.specs:
            raise TaskError(
                "The model returns no tensor that could be checked.",
                "Return a tensor, or a tuple, list or dict of tensors.",
            )

    @property
    def caveat(self) -> str | None:
        """Why the truth is only the model's own result, if it is."""
        return self._expected.caveat

    def check(self, model: nn.Module) -> tuple[Precision, ...]:
        """Raises `WrongOutputError`, or whatever the model does."""
        found = []
        results = self._results(model)
        with self._subject.running("check the model"):
            for spec in self._expected.specs:
                result = results[spec.name]
                (actual,) = specs_of({spec.name: result})
                if (actual.shape, actual.dtype) != (spec.shape, spec.dtype):
                    raise WrongOutputError(f"{spec.name} is {actual.dtype}{list(actual.shape)}")
                if not (precision := self._expected.precision(spec.name, result)):
                    raise WrongOutputError(self._expected.rulers[spec.name].complaint(result))
                name = spec.name.replace(f"{STATE_PREFIX}inner.", "")
                found.append(precision.model_copy(update={"output": name}))
        return tuple(found)

    def _results(self, model: nn.Module) -> Tensors:
        subject = self._subject
        flat = Flat(model, subject.example)
        with subject.running("check the model"):
            arguments = copies_of(subject.example)
            if subject.backward:
                results: dict[str, Any] = named_outputs(subject.lesson.taken_by(model, arguments)())
            else:
                results = named_outputs(flat(*arguments))
            results |= named_inputs(flat, arguments)
            results |= {STATE_PREFIX + name: b.clone() for name, b in flat.named_buffers()}
        return {spec.name: results[spec.name].to(subject.device) for spec in self._expected.specs}
