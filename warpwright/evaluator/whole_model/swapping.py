"""Find the modules that a kernel was written for, and put it in their place."""

import ast
import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from warpwright.contract.errors import InputError
from warpwright.contract.record import digest
from warpwright.evaluator.capture.calls import find_tensor
from warpwright.evaluator.capture.dropin import drop_in
from warpwright.evaluator.capture.export import Captured, capture
from warpwright.evaluator.whole_model.records import KERNEL_FILE, Swap
from warpwright.evaluator.whole_model.subject import Subject
from warpwright.evaluator.whole_model.survey import Group, survey


@dataclass(frozen=True)
class Fitting:
    """A kernel file, and the groups whose code it computes."""

    name: str
    kernel_file: Path
    groups: Mapping[Group, Captured]


def capture_group(group: Group) -> Captured:
    return capture(
        group.module,
        group.module_name,
        group.example,
        {},
        backward=group.backward,
        sample_weights=True,
    )


def code_of(group: Group, captured: Captured) -> str:
    """The exported forward with the types of its operands: all that a kernel depends on."""
    nodes = ast.walk(ast.parse(captured.source))
    forward = next(n for n in nodes if isinstance(n, ast.FunctionDef) and n.name == "forward")
    weights = (
        find_tensor(group.module, origin) if isinstance(origin, str) else origin
        for origin in captured.state.values()
    )
    types = [(weight.dtype, *weight.shape) for weight in weights if weight is not None]
    return digest(repr((ast.unparse(forward), group.inputs, types, captured.differentiable)))


def fit(subject: Subject, swaps: Sequence[Swap], folder: Path) -> list[Fitting]:
    """Inner modules come first. Each swap's file is `folder/NAME/kernel.py`."""
    found: dict[str, dict[Group, Captured]] = {}
    for group in survey(subject) if swaps else ():
        likely = [s for s in swaps if (s.module, s.inputs) == (group.module_name, group.inputs)]
        if likely and (captured := _captured(subject, group)):
            code = code_of(group, captured)
            if name := next((swap.name for swap in likely if swap.code == code), None):
                found.setdefault(name, {})[group] = captured
    return [Fitting(name, folder / name / KERNEL_FILE, groups) for name, groups in found.items()]


def swapped(model: nn.Module, fittings: Iterable[Fitting]) -> nn.Module:
    """The model itself is left alone. What is returned shares its weights and its state dict."""
    places = [(f.kernel_file, *each) for f in fittings for each in f.groups.items()]
    rebuilt: dict[nn.Module, nn.Module] = {}

    def rebuild(module: nn.Module) -> nn.Module:
        if module not in rebuilt:
            children = {
                name: None if child is None else rebuild(child)
                for name, child in module._modules.items()
            }
            twin = module
            if children != module._modules:
                twin = copy.copy(module)
                twin._modules = children
            for kernel_file, group, captured in places:
                if module in group.members:
                    twin = drop_in(twin, group.example, captured, kernel_file, group.backward)
            rebuilt[module] = twin
        return rebuilt[module]

    return rebuild(model)


def _captured(subject: Subject, group: Group) -> Captured | None:
    if group.obstacle:
        return None
    try:
        with subject.borrowed():
            return capture_group(group)
    except InputError:
        return None
