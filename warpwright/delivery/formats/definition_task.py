"""Write the task for a definition: its `run` as a `Model`, its axes as constants."""

import ast
import builtins
import keyword
import math
import re
from collections.abc import Callable, Sequence

from warpwright.contract.contract import Reference
from warpwright.contract.errors import TaskError
from warpwright.contract.request import Benchmark, RunRequest
from warpwright.contract.shapes import Cell, SizeRange
from warpwright.delivery.formats.definition_files import (
    Definition,
    DefinitionFiles,
    Input,
    TensorSpec,
    Workload,
)
from warpwright.delivery.formats.documents import parse_python, spread
from warpwright.tools.source.scopes import bound_names, rename
from warpwright.tools.splice import literal

CELLS_IN_A_RANGE, MOST_CELLS = 4, 8
_OURS = ("Model", "get_inputs", "get_init_inputs", "workload", "WORKLOADS", "recorded")
_FLOATS = r"b?float(16|32|64)"
_FILLS = {
    _FLOATS: "torch.randn({shape}, dtype=torch.{dtype})",
    r"float8_(e4m3fn|e5m2)": "torch.randn({shape}).clamp(-2, 2).to(torch.{dtype})",
    r"int8": "torch.randint(-128, 128, {shape}, dtype=torch.int8)",
    r"int(16|32|64)": "torch.randint(-1024, 1024, {shape}, dtype=torch.{dtype})",
    r"bool": "torch.rand({shape}) < 0.5",
}
_MODEL = """\
class Model(torch.nn.Module):
    def forward(self, {names}):
        return run({names})"""
_RECORDED = """\
def recorded(name):
    from pathlib import Path

    from safetensors.torch import load_file

    file, key = WORKLOADS[workload][name]
    return load_file(Path(__file__).with_name(file))[key]"""
_LFS_POINTER = b"version https://git-lfs"


def definition_request(files: DefinitionFiles, keep: Callable[[bytes], str]) -> RunRequest:
    task = _Task(files)
    usable = task.workloads()
    values = [task.values(workload) for workload in usable]
    varying = [name for name in values[0] if len({row[name] for row in values}) > 1]
    is_tied = task.recorded or files.definition.constraints or task.custom
    is_range = len(varying) == 1 and varying[0] in task.axes.values() and not is_tied
    chosen = spread(range(len(usable)), CELLS_IN_A_RANGE if is_range else MOST_CELLS)
    attachments: dict[str, str] = {}
    if task.recorded:
        # Recorded tensors fit one workload only, so a cell names the workload and not its sizes.
        table = {f"w{n}": values[n] | task.attach(usable[n], keep, attachments) for n in chosen}
        constants = [f"WORKLOADS = {literal(table)}", 'workload = "w0"']
        constants += [f"{name} = WORKLOADS[workload][{literal(name)}]" for name in values[0]]
        cells = [Cell(overrides={"workload": name}) for name in table]
    else:
        constants = [f"{name} = {value!r}" for name, value in values[0].items()]
        cells = [Cell(overrides={name: values[n][name] for name in varying}) for n in chosen]
    sizes = [int(row[varying[0]]) for row in values] if is_range else []
    notes = [
        f"The default shapes are {len(chosen)} of the {len(files.workloads)} workloads, from the "
        "largest to the smallest.",
        "Precision is judged by the contract's ruler, not by the benchmark's own tolerance.",
    ]
    return RunRequest(
        name=files.definition.name,
        reference=Reference(source=task.source(constants), attachments=attachments),
        cells=tuple(cells),
        ranges=(SizeRange(name=varying[0], low=min(sizes), high=max(sizes)),) if sizes else (),
        benchmark=Benchmark(format=files.format, task=files.definition.name, notes=tuple(notes)),
    )


class _Task:
    def __init__(self, files: DefinitionFiles) -> None:
        self._files, self._definition = files, files.definition
        entry = self._definition.custom_inputs_entrypoint
        module = parse_python(
            files.definition.reference,
            f"The reference of {files.path}",
            ["run", *filter(None, [entry])],
        )
        theirs = set(bound_names(module))
        self._renamed = {name: f"{name}_given" for name in _OURS if name in theirs}
        self._taken = {*theirs, *_OURS, *vars(builtins), "torch", "self", "made"}
        self.axes = {axis: _name(axis, self._taken) for axis in self._definition.axes}
        self._kinds = _kinds(self._definition, max(files.workloads, key=self._elements))
        self.custom = "custom" in self._kinds.values()
        if self.custom and not entry:
            raise TaskError(
                f"{files.path} has custom inputs but no custom_inputs_entrypoint.", "Add it."
            )
        self.recorded = [name for name, kind in self._kinds.items() if kind == "safetensors"]
        scalars = (name for name, kind in self._kinds.items() if kind == "scalar")
        self._scalars = {name: _name(name, self._taken) for name in scalars}

    def _elements(self, workload: Workload) -> tuple[int, int]:
        """The inputs' size; then, for axes that reach a shape only through others, their own."""
        fixed = {name: axis.value or 1 for name, axis in self._definition.axes.items()}
        sizes = fixed | workload.axes
        shapes = (spec.shape or () for spec in self._definition.inputs.values())
        elements = sum(math.prod(sizes.get(axis, 1) for axis in shape) for shape in shapes)
        return elements, math.prod(workload.axes.values())

    def workloads(self) -> list[Workload]:
        """Largest first, one for each set of values, and only those whose inputs are made alike."""
        alike = [w for w in self._files.workloads if _kinds(self._definition, w) == self._kinds]
        ordered = sorted(alike, key=self._elements, reverse=True)
        return list({tuple(self.values(w).values()): w for w in ordered}.values())

    def values(self, workload: Workload) -> dict[str, float]:
        free = [name for name, axis in self._definition.axes.items() if axis.type == "var"]
        if missing := [name for name in free if name not in workload.axes]:
            raise TaskError(
                f"A workload of {self._files.path} lacks the axis {missing[0]}.", "Add it."
            )
        sizes: dict[str, float] = {self.axes[name]: workload.axes[name] for name in free}
        return sizes | {ours: workload.inputs[name].value for name, ours in self._scalars.items()}

    def attach(
        self, workload: Workload, keep: Callable[[bytes], str], attachments: dict[str, str]
    ) -> dict[str, tuple[str, str]]:
        """Keep a workload's recorded tensors. Returns each one's file and key."""
        places = {}
        for name in self.recorded:
            given = workload.inputs[name]
            content = self._files.recording(given)
            if content.startswith(_LFS_POINTER):
                raise TaskError(
                    f"{given.path} is a Git LFS pointer.", "Fetch it with git lfs pull."
                )
            digest = keep(content)
            attachments[file := f"{digest[:12]}.safetensors"] = digest
            places[name] = file, given.tensor_key
        return places

    def source(self, constants: Sequence[str]) -> str:
        taken, axes = {"self", "run"}, self._definition.axes
        names = ", ".join(_name(name, taken) for name in self._definition.inputs)
        fixed = [self._fixed_axis(name) for name in axes if axes[name].type == "const"]
        derived = [self._derived_axis(name) for name in axes if axes[name].type == "expr"]
        reference = rename(self._definition.reference.replace("\r\n", "\n"), self._renamed).strip()
        blocks = [
            reference,
            *([] if "import torch" in reference.split("\n") else ["import torch"]),
            "\n".join([*constants, *fixed, *derived]),
            _MODEL.format(names=names),
            *([_RECORDED] if self.recorded else []),
            "def get_inputs():\n" + "\n".join(f"    {line}" for line in self._inputs()),
            "def get_init_inputs():\n    return []",
        ]
        return "\n\n\n".join(blocks) + "\n"

    def _fixed_axis(self, name: str) -> str:
        if (value := self._definition.axes[name].value) is None:
            raise TaskError(
                f"The constant axis {name} of {self._files.path} has no value.", "Add it."
            )
        return f"{self.axes[name]} = {value}"

    def _derived_axis(self, name: str) -> str:
        where = f"The axis {name} of {self._files.path}"
        match parse_python(self._definition.axes[name].expression or "", where).body:
            case [ast.Expr(value=value)]:
                return f"{self.axes[name]} = int({rename(ast.unparse(value), self.axes)})"
        raise TaskError(f"{where} is no expression.", "Write it as arithmetic over other axes.")

    def _inputs(self) -> list[str]:
        lines = []
        if self.custom and (entry := self._definition.custom_inputs_entrypoint):
            known = ", ".join(f"{literal(a)}: {b}" for a, b in (self.axes | self._scalars).items())
            lines.append(
                f"made = {self._renamed.get(entry, entry)}({{{known}}}, torch.get_default_device())"
            )
        values = (
            f"    {self._input(name, spec)}," for name, spec in self._definition.inputs.items()
        )
        return [*lines, "return [", *values, "]"]

    def _input(self, name: str, spec: TensorSpec) -> str:
        match self._kinds[name]:
            case "custom":
                return f"made[{literal(name)}]"
            case "safetensors":
                return f"recorded({literal(name)})"
            case "scalar":
                return self._scalars[name]
        if spec.shape is None:
            return "0.5" if "float" in spec.dtype else "True" if spec.dtype == "bool" else "1"
        sizes = [self.axes.get(axis, axis) for axis in spec.shape]
        for axis in spec.shape:
            if axis not in self.axes and not re.fullmatch(r"0|[1-9][0-9]*", axis):
                raise TaskError(
                    f"The input {name} uses the axis {axis}, which is not defined.", "Add it."
                )
        return _random(name, spec.dtype).format(shape=f"[{', '.join(sizes)}]", dtype=spec.dtype)


def _random(name: str, dtype: str) -> str:
    """Floats are normal, but a variance or a deviation is positive."""
    if re.search(r"(^|_)(r?std|var|variance)\d*$", name) and re.fullmatch(_FLOATS, dtype):
        return f"{_FILLS[_FLOATS]}.abs() + 0.1"
    for dtypes, fill in _FILLS.items():
        if re.fullmatch(dtypes, dtype):
            return fill
    raise TaskError(f"Random values of {dtype} cannot be made for {name}.", "Record them instead.")


def _name(wanted: str, taken: set[str]) -> str:
    """An identifier close to `wanted`, which is then taken."""
    name = re.sub(r"\W|^(?=\d)|^$", "_", wanted, flags=re.ASCII)
    while name in taken or keyword.iskeyword(name):
        name += "_"
    taken.add(name)
    return name


def _kinds(definition: Definition, workload: Workload) -> dict[str, str]:
    return {name: workload.inputs.get(name, Input()).type for name in definition.inputs}
