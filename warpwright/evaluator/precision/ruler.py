"""The ruler for one output.

A candidate's error may be `factor` times the reference's own, plus one unit of the output's type.
That must hold three times over: for the largest error against the largest value; for the largest
error against the values around it, so that nothing hides under a large maximum; and on average.
Where it fails, the ruler is widened element by element, by how far rounding moves the reference.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch

from warpwright.contract.contract import Tolerance
from warpwright.contract.readings import Precision

_TILE_ELEMENTS = 1 << 26
_DOUBLE_ELEMENTS = 1 << 22
"""Larger truths are kept in fp32, whose rounding is far below the ruler's floor."""
_SAMPLES = 32
_MIN_ROW = 32
_ROW_RANGE = 2.0**-24
"""A value this far below the largest of its row is held to no finer a scale than that."""
_SMALLEST_SCALE = 2.0**-100
"""Fast code flushes subnormal numbers to zero."""
_NEAR_MISS = 3
_SHORT_TYPE_ERROR = 0.02
_DEFAULT_FACTOR = Tolerance().factor

Tile = tuple[slice, slice]


@dataclass(frozen=True)
class Errors:
    peak: float
    """The largest absolute error."""
    local: float
    """The largest error over the scale of its neighbourhood."""
    mean: float
    """The root mean square of the same."""


@dataclass(frozen=True)
class Mismatch:
    """The elements that lie outside the ruler."""

    count: int
    worst: tuple[int, ...]
    allowed: float
    reference_error: float
    error: float


class _Typical(NamedTuple):
    """The size of the values in each row, or in each column."""

    of_all: torch.Tensor
    of_live: torch.Tensor
    """Where most are zero, as under a mask, that of the others. The zeros are held to `of_all`."""


class Ruler:
    def __init__(
        self, name: str, truth: torch.Tensor, reference: torch.Tensor, tolerance: Tolerance
    ) -> None:
        self.name, self._tolerance = name, tolerance
        reference = _real(reference)
        self._shape, self._dtype = reference.shape, reference.dtype
        self.discrete = not reference.is_floating_point() or reference.element_size() == 1
        self.fixed = not self.discrete and (tolerance.rtol, tolerance.atol) != (None, None)
        self._truth = _matrix(_real(truth).to(_working_type(reference)))
        self._spread: torch.Tensor | None = None
        self._special: torch.Tensor | None = None
        self._exempt: torch.Tensor | None = None
        self.specials: set[str] = set()
        """Which of "nan" and "inf" the truth holds."""
        if reference.is_floating_point() and reference.numel():
            self._set_specials_aside(_matrix(reference))
        self._measure_scales()
        self._own = self._errors(reference)
        if self.discrete and self._own.peak:
            self.widen(reference)

    @property
    def ill_defined(self) -> bool:
        """Whether the reference overflows or fails where its fp64 self does not, or the reverse."""
        return self._exempt is not None

    @property
    def is_constant(self) -> bool:
        return self._truth.numel() == 0 or self._scale <= self._tiny

    def precision(self, output: torch.Tensor) -> Precision | None:
        """How close the output is, or `None` if it lies outside the ruler."""
        errors, limits = self._errors(output), self._limits()
        if errors.peak > limits.peak or errors.local > limits.local or errors.mean > limits.mean:
            return None
        error, allowed = errors.peak, limits.peak
        if self.fixed:
            allowed = (self._tolerance.atol or 0) + (self._tolerance.rtol or 0) * self._scale
        elif self._spread is not None:
            error = self._errors(output, widened=False).peak
            allowed += float(self._spread.max())
        return Precision(
            output=self.name,
            error=error / self._scale,
            reference_error=self._own.peak / self._scale,
            allowed=allowed / self._scale,
        )

    def widen(self, probe: torch.Tensor) -> None:
        """Allow each element to lie as far from the truth as it does in `probe`."""
        if self._spread is None:
            self._spread = torch.zeros_like(self._truth, dtype=self._error_type)
        share = 1.0 if self.discrete else self._tolerance.factor / _DEFAULT_FACTOR
        values = _matrix(_real(probe))
        for tile in self._tiles():
            moved = self._distance(values, tile).nan_to_num_(0, 0, 0).mul_(share)
            self._spread[tile] = torch.maximum(self._spread[tile], moved)

    def mismatch(self, output: torch.Tensor) -> Mismatch:
        values, limits = _matrix(_real(output)), self._limits()
        count, worst, found = 0, -1.0, (0, 0.0, 0.0)
        for tile in self._tiles():
            error, scale = self._error(values, tile, widened=True), self._local_scale(tile)
            allowed = (scale * limits.local).clamp_(max=limits.peak)
            excess = (error / allowed).nan_to_num_(0, math.inf)
            count += int((excess > 1).sum())
            row, column = divmod(int(excess.argmax()), excess.shape[1])
            if float(excess[row, column]) > worst:
                worst = float(excess[row, column])
                index = (tile[0].start + row) * values.shape[1] + tile[1].start + column
                found = index, float(allowed[row, column]), float(error[row, column])
        place = torch.unravel_index(torch.tensor(found[0]), self._shape) if self._shape else ()
        return Mismatch(
            count=count,
            worst=tuple(map(int, place)),
            allowed=found[1],
            error=found[2],
            reference_error=self._own.peak / self._scale,
        )

    def complaint(self, output: torch.Tensor) -> str:
        """What is wrong with an output that `precision` refuses."""
        found, output = self.mismatch(output), _real(output)
        if not found.count:
            mean, limit = self._errors(output).mean, self._limits().mean
            return f"{self.name} is off by {mean:.2g} on average, where {limit:.2g} is allowed"
        value = output[found.worst].item()
        truth = self._truth.reshape(self._shape)[found.worst].item()
        if self._special is not None and not math.isfinite(
            special := self._special.reshape(self._shape)[found.worst].item()
        ):
            truth = special
        at = f"[{', '.join(map(str, found.worst))}]" if found.worst else ""
        text = f"{self.name}{at} is {value:.7g} where the reference gives {truth:.7g}"
        if math.isfinite(found.error) and not self.discrete:
            text += f" (off by {found.error:.2g}; {found.allowed:.2g} is allowed)"
        return f"{found.count} of {output.numel()} values are wrong: {text}"

    def is_nearly_right(self, output: torch.Tensor) -> bool:
        """Whether a refused output is as close as one of a 16-bit type, or only just too far."""
        near = max(_SHORT_TYPE_ERROR, _NEAR_MISS * self._limits().local)
        return not self.discrete and self._errors(output).local < near

    def lean(self, output: torch.Tensor) -> float:
        """From -1, if all its values are too near to zero, to 1 if all are too far from it."""
        tile = next(self._tiles())
        sides = (_matrix(_real(output))[tile].abs() - self._truth[tile].abs()).sign()
        return float(sides.sum() / sides.count_nonzero().clamp(min=1))

    def _limits(self) -> Errors:
        if self.discrete:
            return Errors(0, 0, 0)
        if self.fixed:
            return Errors(math.inf, 1, 1)
        factor = self._tolerance.factor
        unit = max(torch.finfo(self._dtype).eps, self._tolerance.floor)
        return Errors(
            peak=factor * self._own.peak + unit * self._scale,
            local=factor * self._own.local + unit,
            mean=factor * self._own.mean + unit,
        )

    def _errors(self, output: torch.Tensor, widened: bool = True) -> Errors:
        values, parts = _matrix(_real(output)), []
        for tile in self._tiles():
            error = self._error(values, tile, widened)
            peak = error.amax()
            error.div_(self._local_scale(tile))
            parts.append(torch.stack((peak, error.amax(), torch.linalg.vector_norm(error))))
        if not parts:
            return Errors(0, 0, 0)
        peaks, locals_, norms = zip(*torch.stack(parts).tolist(), strict=True)
        return Errors(max(peaks), max(locals_), math.hypot(*norms) / math.sqrt(values.numel()))

    def _error(self, values: torch.Tensor, tile: Tile, widened: bool) -> torch.Tensor:
        error = self._distance(values, tile).nan_to_num_(math.inf, math.inf)
        if widened and self._spread is not None:
            error.sub_(self._spread[tile]).clamp_(min=0)
        if self._special is not None:
            special, found = self._special[tile], values[tile].to(self._truth.dtype)
            same = (found == special) | (found.isnan() & special.isnan())
            error = torch.where(special.isfinite(), error, torch.where(same, 0, math.inf))
        return error if self._exempt is None else error.masked_fill_(self._exempt[tile], 0)

    def _distance(self, values: torch.Tensor, tile: Tile) -> torch.Tensor:
        found = values[tile].to(self._truth.dtype)
        return (found - self._truth[tile]).to(self._error_type).abs_()

    def _local_scale(self, tile: Tile) -> torch.Tensor:
        size = self._truth[tile].to(self._error_type).abs()
        if self.fixed:
            size.mul_(self._tolerance.rtol or 0).add_(self._tolerance.atol or 0)
            return size.clamp_(min=torch.finfo(size.dtype).tiny)
        typical = torch.minimum(self._rows.of_all[tile[0]], self._columns.of_all[:, tile[1]])
        if self._is_sparse:
            live = torch.minimum(self._rows.of_live[tile[0]], self._columns.of_live[:, tile[1]])
            typical = torch.where(size > 0, live, typical)
        return size.clamp_(min=typical.clamp_(min=self._row_floor[tile[0]]))

    def _set_specials_aside(self, reference: torch.Tensor) -> None:
        """NaN and infinity must match by position; the finite truth is measured without them."""
        largest = torch.finfo(self._dtype).max
        if self.discrete:
            reference = reference.float()
        bounds = torch.stack([*self._truth.aminmax(), *reference.aminmax()])
        if bool((bounds.abs() <= largest).all()):
            return
        rounded = self._truth.to(self._dtype).to(self._truth.dtype)
        reference, finite = reference.to(rounded.dtype), rounded.isfinite()
        same = torch.where(finite, reference.isfinite(), reference == rounded)
        same |= reference.isnan() & rounded.isnan()
        self._exempt = None if bool(same.all()) else ~same
        self._special, self._truth = rounded, self._truth.masked_fill(~finite, 0)
        found = {"nan": rounded.isnan(), "inf": rounded.isinf()}
        self.specials = {kind for kind, mask in found.items() if bool(mask.any())}

    def _measure_scales(self) -> None:
        tiny = 1.0 if self._dtype == torch.bool or self.discrete else torch.finfo(self._dtype).tiny
        self._tiny = self._scale = max(tiny * 2.0**-9 if self.discrete else tiny, _SMALLEST_SCALE)
        truth = self._truth
        if not truth.numel():
            return
        low, high = (bound.to(self._error_type) for bound in truth.aminmax(dim=1, keepdim=True))
        largest = torch.maximum(low.abs(), high.abs())
        self._scale = max(float(largest.amax()), self._tiny)
        self._row_floor = (largest * _ROW_RANGE).clamp_(min=self._tiny)
        self._rows = self._typical(1)
        if truth.shape[0] >= _MIN_ROW:
            self._columns = self._typical(0)
        else:
            unbounded = largest.new_full((1, 1), math.inf).expand(1, truth.shape[1])
            self._columns = _Typical(unbounded, unbounded)
        self._is_sparse = any(x.of_live is not x.of_all for x in (self._rows, self._columns))

    def _typical(self, axis: int) -> _Typical:
        """Along an axis: a sample's upper quartile, and for sparse lines the geometric mean."""
        step = max(self._truth.shape[axis] // _SAMPLES, 1)
        step += step > 1 and step % 2 == 0  # an odd step meets every phase of a tiled pattern
        sample = self._truth[:, ::step] if axis else self._truth[::step]
        rank = math.ceil(0.75 * sample.shape[axis])
        sizes = sample.to(self._error_type).abs()
        quartile = sizes.kthvalue(rank, dim=axis, keepdim=True).values
        is_sparse = (sizes > 0).sum(axis, keepdim=True) * 2 < sample.shape[axis]
        if self.discrete or self.fixed or not bool(is_sparse.any()):
            return _Typical(quartile, quartile)
        live = torch.maximum(quartile, self._geometric_mean(axis))
        return _Typical(quartile, torch.where(is_sparse, live, quartile))

    def _geometric_mean(self, axis: int) -> torch.Tensor:
        """Of all non-zero magnitudes along an axis: a sample can miss the few that there are."""
        logs, counts = self._truth.new_zeros(2, self._truth.shape[1 - axis], dtype=self._error_type)
        for tile in self._tiles():
            size = self._truth[tile].to(self._error_type).abs()
            counts[tile[1 - axis]] += size.sign().sum(axis)
            logs[tile[1 - axis]] += size.log_().nan_to_num_(0, 0, 0).sum(axis)
        return torch.exp(logs / counts.clamp(min=1)).unsqueeze(axis)

    @property
    def _error_type(self) -> torch.dtype:
        return torch.float32 if self._truth.dtype == torch.float32 else torch.float64

    def _tiles(self) -> Iterator[Tile]:
        rows, columns = self._truth.shape
        width = max(min(columns, _TILE_ELEMENTS), 1)
        height = _TILE_ELEMENTS // width
        for row in range(0, rows, height):
            for column in range(0, columns, width):
                yield slice(row, row + height), slice(column, column + width)


def _working_type(reference: torch.Tensor) -> torch.dtype:
    if reference.dtype in (torch.int32, torch.int64):
        return torch.int64
    wide = reference.dtype == torch.float64 or reference.numel() <= _DOUBLE_ELEMENTS
    return torch.float64 if wide else torch.float32


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _matrix(tensor: torch.Tensor) -> torch.Tensor:
    """Rows of trailing dimensions, as few of them as make a row long enough to have a scale."""
    width = 1
    for size in reversed(tensor.shape):
        width *= size
        if width >= _MIN_ROW:
            break
    return (
        tensor.reshape(tensor.numel() // max(width, 1), width)
        if tensor.numel()
        else tensor.reshape(0, 0)
    )
