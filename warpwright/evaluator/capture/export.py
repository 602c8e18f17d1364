"""A module and example inputs become a task file, through `torch.export`."""

import keyword
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.resources import files

import jinja2
import torch
from torch import nn
from torch.export import Dim, ExportedProgram
from torch.utils import _pytree as pytree

from warpwright.contract.errors import InputError, TaskError
from warpwright.contract.shapes import Cell, SizeRange
from warpwright.evaluator.capture.calls import Call, Flat, find_tensor
from warpwright.evaluator.capture.fidelity import Twins
from warpwright.evaluator.capture.forward import write_forward
from warpwright.evaluator.capture.recording import record, serialise, weight_pools
from warpwright.evaluator.capture.sizes import Ranges, Served, Sizes, check_ranges

ATTACHMENT = "recorded.safetensors"
_RESERVED = (*keyword.kwlist, "device", "torch", "math", "operator", "self", "float", "training")


@dataclass(frozen=True)
class Captured:
    source: str
    attachment: bytes
    cells: tuple[Cell, ...]
    ranges: tuple[SizeRange, ...]
    served: tuple[Served, ...]
    """The shapes that the contract covers, for each tensor among the arguments."""
    state: Mapping[str, str | torch.Tensor]
    """For each of the task's weights, its path in the module or else the tensor itself."""
    result_structure: pytree.TreeSpec
    differentiable: tuple[bool, ...]
    """For each tensor among the arguments and then each weight, whether it has a gradient."""
    any_mode: bool
    """Whether it is known to be the code in `train()` and in `eval()`."""


def capture(
    module: nn.Module,
    name: str,
    example: Call,
    ranges: Ranges,
    *,
    backward: bool = False,
    sample_weights: bool = False,
) -> Captured:
    """With `sample_weights`, a large weight is kept only as a sample of its values."""
    tensors = example.named_tensors()
    if not tensors or any(not tensor.numel() or tensor.is_meta for tensor in tensors.values()):
        raise InputError(
            "The example inputs hold no tensor, or one with no values.",
            "Pass the arguments of one real call, as a tuple.",
        )
    check_ranges(tensors, ranges)
    flat = Flat(module, example)
    values = list(tensors.values())
    program = _export(flat, values, bool(ranges), backward)
    local_names = {*_RESERVED, *(node.name for node in program.graph.nodes)}
    arguments = {given: _identifier(local_names, given) for given in tensors}
    sizes = Sizes(program, list(tensors), ranges, partial(_identifier, local_names))
    served = tuple(map(sizes.served, tensors))
    origins, weights = _state(program, module, {*_RESERVED, *dir(nn.Module), *arguments.values()})
    twins = Twins(flat, program, list(weights.values()))
    if any(span.low == 1 for span in sizes.ranges):
        twins.require_same_at_one(values, served)
    if backward:
        twins.require_same_gradients(values, _differentiable(values))
    recordings = [
        record(arguments[given], tensor, sizes.spelled(given), sizes.constants)
        for given, tensor in tensors.items()
    ]
    operands = [*(f"self.{weight}" for weight in weights), *arguments.values()]
    body = write_forward(program.graph_module, operands)
    words = set(re.findall(r"(?:self\.)?\w+", " ".join(body)))
    used = {weight: value for weight, value in weights.items() if f"self.{weight}" in words}
    pools = weight_pools(used) if sample_weights else {}
    source = _template().render(
        name=name,
        file=ATTACHMENT,
        imports=sorted(words & {"math", "operator"}),
        sizes=sizes.constants,
        state={weight: _is_learned(value) for weight, value in used.items()},
        inputs=recordings,
        marked=[backward and tensor.requires_grad for tensor in values],
        pooled={weight: list(used[weight].shape) for weight in pools},
        needs_device="device" in words,
        body=body,
    )
    return Captured(
        source=source,
        attachment=serialise(used | pools | {each.name: each.values for each in recordings}),
        cells=sizes.cells,
        ranges=sizes.ranges,
        served=served,
        state={weight: origins[weight] for weight in used},
        result_structure=flat.result_structure(),
        differentiable=tuple(
            backward and has for has in (*_differentiable(values), *map(_is_learned, used.values()))
        ),
        any_mode=backward and _serves_both_modes(flat, values, program),
    )


def _export(
    flat: Flat, tensors: Sequence[torch.Tensor], must_be_free: bool, backward: bool
) -> ExportedProgram:
    """Every size that can be free is, so that a machine with no GPU can shrink the task."""
    examples = tuple(tensor.detach() for tensor in tensors)
    free = (tuple({a: Dim.AUTO for a, n in enumerate(t.shape) if n > 1} for t in examples),)
    failure: Exception | None = None
    for dynamic in [free] if must_be_free else [free, None]:
        try:
            with torch.set_grad_enabled(backward):
                return torch.export.export(flat, examples, dynamic_shapes=dynamic, strict=False)
        except Exception as error:
            failure = error
    said = next(iter(str(failure).strip().splitlines()), "").rstrip(".")
    raise TaskError(
        f"The code could not be exported. {type(failure).__name__}: {said}.",
        "Check that it runs on the example inputs, and does not branch on a tensor's values.",
    ) from failure


def _serves_both_modes(
    flat: Flat, tensors: Sequence[torch.Tensor], program: ExportedProgram
) -> bool:
    """Whether `train()` and `eval()` give one graph, as they do without dropout or batch norm."""
    modes = {module: module.training for module in flat.inner.modules()}
    try:
        for module, mode in modes.items():
            module.training = not mode
        other = _export(flat, tensors, must_be_free=False, backward=True)
    except TaskError:
        return False
    finally:
        for module, mode in modes.items():
            module.training = mode
    return str(other.graph) == str(program.graph)


def _differentiable(tensors: Sequence[torch.Tensor]) -> list[bool]:
    """As a task has it: those that require gradients or, if none does, all that could."""
    marks = [tensor.requires_grad for tensor in tensors]
    return (
        marks if any(marks) else [t.is_floating_point() and t.element_size() > 1 for t in tensors]
    )


def _is_learned(weight: torch.Tensor) -> bool:
    return isinstance(weight, nn.Parameter) and weight.requires_grad


def _state(
    program: ExportedProgram, module: nn.Module, taken: set[str]
) -> tuple[dict[str, str | torch.Tensor], dict[str, torch.Tensor]]:
    """Where each of the graph's weights comes from, and its value now."""
    origins: dict[str, str | torch.Tensor] = {}
    values = {}
    for spec in program.graph_signature.input_specs:
        if spec.target is not None:
            path = spec.target.removeprefix("inner.")
            name = _identifier(taken, path)
            live = find_tensor(module, path)
            values[name] = program.constants[spec.target] if live is None else live
            origins[name] = values[name] if live is None else path
    return origins, values


def _identifier(taken: set[str], text: str) -> str:
    name = re.sub(r"\W+", "_", text).strip("_")
    name = name if name[:1].isalpha() else f"part_{name}"
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _template() -> jinja2.Template:
    text = files(__package__).joinpath("task.py.j2").read_text("utf-8")
    return jinja2.Environment(trim_blocks=True, keep_trailing_newline=True).from_string(text)
