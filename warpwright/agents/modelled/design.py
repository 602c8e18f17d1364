"""The algorithmist's reply, and the roofline's check of its arithmetic."""

import math
import re
from textwrap import shorten
from typing import Literal

from pydantic import Field
from simpleeval import InvalidExpression, SimpleEval

from warpwright.agents.floors import least_us
from warpwright.agents.modelled.replies import Form
from warpwright.agents.protocols import Situation
from warpwright.contract.candidate import Direction
from warpwright.contract.contract import BY_TIME
from warpwright.contract.errors import UnusableReply

KINDS = (
    "fusion",
    "online",
    "on-chip",
    "chunking",
    "algebra",
    "skipping",
    "splitting",
    "tensor-cores",
    "scheduling",
)
"""Rewards are learned per kind, so the model chooses from a closed list."""
FAR_OFF = 2.0
"""The roofline's counts are estimates too, so only a claim this far from them is called wrong."""
LARGEST_COUNT = 1e24


class Reformulation(Form):
    kind: str
    title: str = Field(min_length=1)
    plan: str = Field(min_length=1)
    blocking: str
    bytes_after: str
    matmul_flops_after: str
    expected_gain: float = Field(gt=0)
    risk: Literal["none", "low", "high"]
    edits_best: bool = False
    changed_precondition: str = ""


class Design(Form):
    equations: str
    bytes_before: str
    flops_before: str
    reformulations: list[Reformulation] = Field(min_length=1)


def to_direction(situation: Situation, design: Design, idea: Reformulation) -> Direction:
    """An idea with its counts worked out, and its claims cut down to what the roofline allows."""
    moved, flops = count(situation, idea.bytes_after), count(situation, idea.matmul_flops_after)
    bound = situation.first_bound
    before = count(situation, design.bytes_before), count(situation, design.flops_before)
    gain, notes = idea.expected_gain, []
    if bound and not 1 / FAR_OFF <= before[0] / max(bound.reference_bytes, 1) <= FAR_OFF:
        notes.append(f"eager moves {bound.reference_bytes:.3g} bytes")
    if bound and moved * FAR_OFF < bound.min_bytes:
        notes.append(f"{moved:.3g} bytes is less than the inputs and outputs")
        moved = bound.min_bytes
    if gain > (most := _most_gain(situation, moved, flops)):
        notes.append(f"the gain is at most {most:.3g}x, not {gain:.3g}x")
        gain = most
    parts = {
        "": shorten(idea.plan, 900),
        "Blocking: ": shorten(idea.blocking, 250),
        "Maths: ": shorten(design.equations, 500),
        "Before: ": f"{before[0]:.3g} bytes, {before[1]:.3g} FLOPs",
        "Retried because: ": shorten(idea.changed_precondition, 200),
        "Roofline check: ": "; ".join(notes),
    }
    best = situation.ledger.best
    editable = idea.edits_best and best and best.language == situation.setup.language
    return Direction(
        id="-".join(re.findall(r"\w+", idea.title.lower()))[:48].strip("-") or idea.kind,
        kind=idea.kind if idea.kind in KINDS else "other",
        title=shorten(idea.title, 100),
        rationale=" ".join(f"{name}{text.rstrip('.')}." for name, text in parts.items() if text),
        bytes_moved=moved,
        flops=flops,
        expected_gain=gain,
        risk=idea.risk,
        origin="model",
        refines=best.number if best and editable else None,
    )


def count(situation: Situation, arithmetic: str) -> int:
    """The value of a model's arithmetic, which may use the task's constants."""
    setup = situation.setup
    constants = setup.description.constants | setup.contract.cells[0].overrides
    sizes = {name: float(v) for name, v in constants.items() if isinstance(v, int | float)}
    expression = arithmetic.partition("=")[0].replace("^", "**").replace("×", "*").strip()
    try:
        value = float(SimpleEval(names=sizes, functions={"min": min, "max": max}).eval(expression))
    except (InvalidExpression, SyntaxError, ArithmeticError, TypeError, ValueError, RecursionError):
        value = math.nan
    if not 0 <= value < LARGEST_COUNT:
        raise UnusableReply(f"{shorten(arithmetic, 60)!r} is not plain arithmetic for a count.")
    return round(value)


def _most_gain(situation: Situation, moved: int, flops: int) -> float:
    """Eager's time, measured or else estimated, over the least that these counts can take."""
    survey, contract = situation.survey, situation.setup.contract
    cell = contract.cells[0].label
    bound = survey.bounds.get(cell)
    eager = [i.timings.get(cell) for i in survey.baseline.incumbents if i.name == "eager"]
    eager_us = eager[0].cost.value if eager and eager[0] else 0.0
    if bound and not eager_us:
        eager_us = least_us(
            situation, bound.reference_bytes, bound.matmul_flops, bound.matmul_dtype
        )
    after_us = least_us(situation, moved, flops)
    by_time = contract.objective in BY_TIME
    return eager_us / after_us if by_time and eager_us and after_us else math.inf
