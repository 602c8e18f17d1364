"""What a kernel must compute, on which shapes, how precisely and for which device."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, ValidationError

from warpwright.contract.errors import InputError
from warpwright.contract.record import Record
from warpwright.contract.shapes import Cell, SizeRange

Objective = Literal["latency", "throughput", "energy", "memory"]
BY_TIME: tuple[Objective, ...] = ("latency", "throughput")
Libraries = Literal["matmul", "none"]
Tf32 = Literal["none", "convolutions", "all"]
"""Which fp32 products may round their operands to TF32."""


def allows_tf32(rule: Tf32, convolution: bool) -> bool:
    return rule == "all" or (rule == "convolutions" and convolution)


def _switch_as_rule(given: object) -> object:
    return {"true": "all", "false": "none"}.get(str(given).lower(), given)


class Reference(Record):
    """A task file: `Model`, `get_inputs()` and `get_init_inputs()`."""

    source: str
    attachments: dict[str, str] = {}
    """File name to blob digest. The executor lays these beside the task's `__file__`."""
    is_kernel: bool = False
    """`Model` launches the user's own kernel: only on a GPU, and only at the contract's shapes."""


class Tolerance(Record):
    """The ruler: pass within `factor * e_ref + max(ulp, floor)` of the output's scale.

    `e_ref` is the reference's own error against itself in fp64. Giving `rtol` or `atol` replaces
    the ruler with `|out - truth| <= atol + rtol * |truth|`.
    """

    factor: float = Field(default=3.0, ge=0, allow_inf_nan=False)
    floor: float = Field(default=2.0**-17, ge=0, allow_inf_nan=False)
    rtol: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    atol: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    tf32: Annotated[Tf32, BeforeValidator(_switch_as_rule)] = "convolutions"
    """One rule for reference, incumbents and candidate. The default is PyTorch's own."""


def parse_tolerance(text: str | None) -> Tolerance | None:
    if text is None:
        return None
    fields: dict[str, str] = {}
    for part in (part.strip() for part in text.split(",")):
        name, equals, value = (piece.strip() for piece in part.partition("="))
        if equals:
            fields[name] = value
        else:
            fields |= {"tf32": "all"} if part == "tf32" else {"rtol": part, "atol": part}
    mend = "Write a number, or pairs as in rtol=1e-2,atol=1e-3 or factor=5,tf32=none."
    try:
        return Tolerance.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"The tolerance {text!r} cannot be read.", mend) from error


class Constraints(Record):
    """Conditions that the evaluator checks on every candidate."""

    libraries: Libraries = "matmul"
    no_atomics: bool = False
    deterministic: bool = False
    max_memory_bytes: int | None = Field(default=None, gt=0)
    strided_inputs: bool = False
    """Whether callers may pass inputs with strides other than the task's own."""


class Contract(Record):
    """Frozen under one hash. Readings of different contracts are never compared."""

    reference: Reference
    cells: tuple[Cell, ...] = Field(default=(Cell(),), min_length=1)
    ranges: tuple[SizeRange, ...] = ()
    tolerance: Tolerance = Tolerance()
    objective: Objective = "latency"
    constraints: Constraints = Constraints()
    target: str = "sm_90"
    backward: bool = False

    @property
    def hash(self) -> str:
        return self.content_hash()
