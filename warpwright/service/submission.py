"""A run as a client writes it: the body of `POST /v1/runs`, and a row of a batch."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import Field

from warpwright.contract.contract import Constraints, Libraries, Objective, Reference, Tolerance
from warpwright.contract.errors import InputError
from warpwright.contract.request import Budget, RunRequest
from warpwright.contract.shapes import Cell, Constant, SizeRange, parse_shapes

PRINTABLE = r"^[^\x00]*$"
Word = Annotated[str, Field(max_length=200, pattern=PRINTABLE)]
Words = Annotated[str, Field(max_length=20_000, pattern=PRINTABLE)]
Source = Annotated[str, Field(max_length=1_000_000, pattern=PRINTABLE)]
Shapes = Annotated[tuple[Word | dict[Word, Constant], ...], Field(max_length=64)]
FAULTS = {"extra_forbidden": "no such field", "string_pattern_mismatch": "holds a NUL character"}
EXAMPLES = {"shapes": '["tokens=512"]', "tolerance": '{"rtol": 0.001}'}
WRONG_CONTAINER = ("tuple_type", "model_type", "model_attributes_type")


class Options(Budget):
    """What a batch can set for all of its runs. Each is the `optimize` flag of that name."""

    model: Word | None = None
    fan_out: int | None = Field(default=None, ge=1, le=4)
    objective: Objective | None = None
    target: Word | None = None
    language: Word | None = None
    backward: bool = False
    tolerance: Tolerance | None = None
    libraries: Libraries | None = None

    def applied_to(self, base: RunRequest) -> RunRequest:
        """`base` with every option that is set here."""
        limits = set(Budget.model_fields)
        given = {name: getattr(self, name) for name in Options.model_fields.keys() - limits}
        if libraries := given.pop("libraries"):
            given["constraints"] = Constraints(libraries=libraries)
        given["budget"] = Budget(**self.model_dump(include=limits)).over(base.budget)
        return base.model_copy(update={name: value for name, value in given.items() if value})


class Submission(Options):
    """One optimisation. It needs a request, a task or both."""

    request: Words = Field(default="", description="What should be faster, in words.")
    task: Source | None = Field(default=None, description="The source of a task file.")
    start_from: Source | None = Field(default=None, description="The source of your own kernel.")
    launch: Source | None = Field(default=None, description="For bare CUDA, its launch TOML.")
    shapes: Shapes = Field(
        default=(), description='Cells such as "tokens=64..4096" or {"tokens": 512}.'
    )
    name: Word = ""

    def to_request(self) -> RunRequest:
        if not (self.request.strip() or self.task):
            raise InputError("There is nothing to optimise.", "Give a request, a task or both.")
        cells, ranges = read_shapes(self.shapes)
        asked = RunRequest(
            name=self.name,
            request=self.request,
            reference=Reference(source=source_of("task", self.task)) if self.task else None,
            start_from=source_of("start_from", self.start_from) if self.start_from else None,
            launch=self.launch,
            cells=cells,
            ranges=ranges,
        )
        return self.applied_to(asked)


def source_of(field: str, text: str) -> str:
    """No task or kernel fits on one line, so one line is someone trying to name a file."""
    if "\n" not in text.strip():
        raise InputError(
            f"{field} holds one line, not the source of a Python file.",
            "Send the file's contents; the service reads no paths.",
        )
    return text.removeprefix("\ufeff")


def read_shapes(shapes: Shapes) -> tuple[tuple[Cell, ...], tuple[SizeRange, ...]]:
    return parse_shapes([shape if isinstance(shape, str) else _spelled(shape) for shape in shapes])


def _spelled(shape: Mapping[str, Constant]) -> str:
    def spell(value: Constant) -> str:
        is_size = isinstance(value, str) and value.replace("..", "", 1).isdecimal()
        return str(value) if is_size else repr(value)

    return ",".join(f"{name}={spell(value)}" for name, value in shape.items()) or "default"


def explain(errors: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's errors as one sentence a field."""
    sentences: dict[str, str] = {}
    for error in errors:
        path = [str(part) for part in error["loc"] if part not in ("body", "query", "header")]
        value = error.get("input")
        shown = f" (got {value!a:.60})" if isinstance(value, str | int | float) else ""
        fault = FAULTS.get(error["type"], error["msg"] + shown)
        field = path[0] if path else "body"
        if error["type"] in WRONG_CONTAINER and field in EXAMPLES:
            fault = f"write it as in {EXAMPLES[field]}{shown}"
        sentences.setdefault(field, f"{'.'.join(path[:2]) or field}: {fault}.")
    return " ".join(sentences.values())
