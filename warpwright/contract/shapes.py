"""The shape matrix: cells and ranges, both in terms of a task's module-level constants."""

import ast
from typing import Self

from pydantic import ConfigDict, model_validator

from warpwright.contract.errors import InputError
from warpwright.contract.record import Record
from warpwright.contract.syntax import parse_expression

Constant = bool | int | float | str | tuple[int, ...]


class Cell(Record):
    """One shape: overrides of the task's constants. With none, the task's own shape."""

    model_config = ConfigDict(allow_inf_nan=False)  # JSON would hand "Infinity" back as a string

    overrides: dict[str, Constant] = {}

    @property
    def label(self) -> str:
        """The cell as `--shape` spells it. Records key their per-cell values by this."""
        pairs = (
            f"{name}={value}".replace(" ", "") for name, value in sorted(self.overrides.items())
        )
        return ",".join(pairs) or "default"


class SizeRange(Record):
    """A constant that may take any value from `low` to `high`, both included."""

    name: str
    low: int
    high: int

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not 0 <= self.low <= self.high:
            raise ValueError(f"the range of {self.name} must rise from 0 or more")
        return self

    @property
    def lowest_timed(self) -> int:
        """An empty call has nothing to tune. The judge still checks 0, as an edge of the range."""
        return min(max(self.low, 1), self.high)


def parse_shapes(texts: list[str]) -> tuple[tuple[Cell, ...], tuple[SizeRange, ...]]:
    """Read `--shape` values. `tokens=64..4096` gives a range, and a cell at each of its ends."""
    cells: dict[str, Cell] = {}
    ranges: dict[str, SizeRange] = {}
    for text in texts:
        fixed, spans = _parse_shape(text)
        for end in ({s.name: s.high for s in spans}, {s.name: s.lowest_timed for s in spans}):
            cell = Cell(overrides=fixed | end)
            cells[cell.label] = cell
        for span in spans:
            known = ranges.get(span.name, span)
            low, high = min(known.low, span.low), max(known.high, span.high)
            ranges[span.name] = SizeRange(name=span.name, low=low, high=high)
    return tuple(cells.values()), tuple(ranges.values())


def _parse_shape(text: str) -> tuple[dict[str, Constant], list[SizeRange]]:
    if text.strip() == "default":
        return {}, []
    mend = "Write NAME=N,... as in tokens=512,hidden=4096, or a range as in tokens=64..4096."
    try:
        call = parse_expression(f"shape({text.replace('..', ' @ ')})")
        if not isinstance(call, ast.Call) or call.args or not call.keywords:
            raise ValueError("it holds no NAME=N")
        fixed: dict[str, Constant] = {}
        spans = []
        names = [keyword.arg for keyword in call.keywords]
        for name, value in ((keyword.arg, keyword.value) for keyword in call.keywords):
            if name is None or names.count(name) > 1:
                raise ValueError("each name must appear once")
            if isinstance(value, ast.BinOp) and isinstance(value.op, ast.MatMult):
                low, high = ast.literal_eval(value.left), ast.literal_eval(value.right)
                if type(low) is type(high) is int and low > high >= 0:
                    cause = f"In the shape {text!r} the range of {name} falls."
                    raise InputError(cause, f"Write {name}={high}..{low}.")
                spans.append(SizeRange(name=name, low=low, high=high))
            else:
                fixed |= Cell(overrides={name: ast.literal_eval(value)}).overrides
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        raise InputError(f"The shape {text!r} cannot be read.", mend) from error
    return fixed, spans
