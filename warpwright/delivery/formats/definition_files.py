"""FlashInfer-Bench and SOL-ExecBench: a definition in JSON, and its workloads in JSON Lines.

The two share one schema, which SOL-ExecBench extends with derived axes and custom inputs.
"""

import json
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from warpwright.contract.errors import TaskError
from warpwright.delivery.formats.documents import Document, validated
from warpwright.delivery.formats.shelf import Shelf, text_of

_WORKLOADS_MEND = (
    "Put them beside it as workload.jsonl, or under workloads/ as in a FlashInfer-Trace folder."
)


class Axis(Document):
    type: Literal["const", "var", "expr"] = "var"
    value: NonNegativeInt | None = None
    expression: str | None = None


class TensorSpec(Document):
    shape: tuple[str, ...] | None
    """`None` for a Python number."""
    dtype: str


class Definition(Document):
    name: Annotated[str, Field(min_length=1)]
    axes: dict[str, Axis]
    inputs: dict[str, TensorSpec]
    reference: str
    constraints: tuple[str, ...] | None = None
    custom_inputs_entrypoint: str | None = None


class Input(Document):
    type: Literal["random", "scalar", "safetensors", "custom"] = "random"
    value: bool | int | float = 0
    path: str = ""
    tensor_key: str = ""


class Workload(Document):
    axes: dict[str, NonNegativeInt]
    inputs: dict[str, Input] = {}


@dataclass(frozen=True)
class DefinitionFiles:
    shelf: Shelf
    path: PurePath
    definition: Definition
    workloads: tuple[Workload, ...]
    format: Literal["flashinfer-bench", "sol-execbench"]

    def recording(self, given: Input) -> bytes:
        """Paths are relative to the data set's root, which is some folder above the definition."""
        relative = PurePath(given.path)
        if (
            relative.suffix == ".safetensors"
            and not relative.is_absolute()
            and ".." not in relative.parts
        ):
            for folder in self.path.parents:
                for start in range(len(relative.parts)):
                    if self.shelf.holds(file := folder.joinpath(*relative.parts[start:])):
                        return self.shelf.fetch(file)
        raise TaskError(
            f"A workload of {self.path} needs the recorded tensors {given.path!r}, which are not "
            "found.",
            "Download the data set's .safetensors files, and keep them at that relative path.",
        )


def find_definition(shelf: Shelf, path: PurePath) -> PurePath | None:
    """The definition that a path means: itself, or that of a problem's folder."""
    folder = path.parent if path.name == "workload.jsonl" else path
    if shelf.holds(folder / "definition.json"):
        return folder / "definition.json"
    if path.suffix != ".json" or not shelf.holds(path):
        return None
    text = text_of(shelf, path)
    return path if '"axes"' in text and '"reference"' in text else None


def read_definition(shelf: Shelf, path: PurePath) -> DefinitionFiles:
    file = _workloads_file(shelf, path)
    lines = text_of(shelf, file).split("\n") if file else []
    definition = validated(Definition, _json(text_of(shelf, path), str(path)), str(path))
    workloads, is_trace = [], False
    for number, line in enumerate(lines, 1):
        if line.strip():
            row = _json(line, where := f"Line {number} of {file}")
            if isinstance(row, dict) and "workload" in row:
                row, is_trace = row["workload"], True
            workloads.append(validated(Workload, row, where))
    if not workloads:
        raise TaskError(f"No workloads are found for {path}.", _WORKLOADS_MEND)
    name: Literal["flashinfer-bench", "sol-execbench"] = (
        "flashinfer-bench" if is_trace else "sol-execbench"
    )
    return DefinitionFiles(shelf, path, definition, tuple(workloads), name)


def _workloads_file(shelf: Shelf, path: PurePath) -> PurePath | None:
    places = [path.with_suffix(".jsonl"), path.with_name("workload.jsonl")]
    for folder in path.parents:
        if folder.name == "definitions":
            inner = path.relative_to(folder).with_suffix(".jsonl")
            places += [
                folder.parent / "workloads" / inner,
                folder.parent / "traces/workloads" / inner,
            ]
    return next((place for place in places if shelf.holds(place)), None)


def _json(text: str, where: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise TaskError(f"{where} is not valid JSON: {error}.", "Mend it.") from error
