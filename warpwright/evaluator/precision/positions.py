"""The ruler for an output that holds indices, and the choice between the two rulers."""

import torch

from warpwright.contract.contract import Tolerance
from warpwright.contract.readings import Precision
from warpwright.evaluator.precision.modes import Selection
from warpwright.evaluator.precision.ruler import Mismatch, Ruler


class PositionRuler(Ruler):
    """For the indices from argmax, top-k or sort: judges the values that they point at."""

    def __init__(
        self, name: str, selection: Selection, reference: torch.Tensor, tolerance: Tolerance
    ) -> None:
        self._selection = selection
        chosen = self._chosen(reference)
        truth = selection.source.gather(selection.axis, selection.positions)
        near_tie = Tolerance(factor=tolerance.factor, floor=tolerance.floor)
        super().__init__(name, truth, chosen, near_tie)

    def precision(self, output: torch.Tensor) -> Precision | None:
        return None if self._invalid(output) else super().precision(self._chosen(output))

    def is_nearly_right(self, output: torch.Tensor) -> bool:
        return False

    def widen(self, probe: torch.Tensor) -> None:
        super().widen(self._chosen(probe))

    def mismatch(self, output: torch.Tensor) -> Mismatch:
        return super().mismatch(output if output.is_floating_point() else self._chosen(output))

    def complaint(self, output: torch.Tensor) -> str:
        if problem := self._invalid(output):
            return f"{self.name} {problem}"
        wrong = super().complaint(self._chosen(output))
        return f"{self.name} selects other elements, and not at near-ties; by value, {wrong}"

    def _chosen(self, output: torch.Tensor) -> torch.Tensor:
        source, axis = self._selection.source, self._selection.axis
        positions = output.long().reshape(self._selection.positions.shape)
        return source.gather(axis, positions.clamp(0, source.shape[axis] - 1))

    def _invalid(self, output: torch.Tensor) -> str | None:
        axis, extent = self._selection.axis, self._selection.source.shape[self._selection.axis]
        positions = output.long().reshape(self._selection.positions.shape)
        if bool(((positions < 0) | (positions >= extent)).any()):
            return f"holds an index outside 0..{extent - 1}"
        if self._selection.distinct and bool(
            (positions.sort(axis).values.diff(dim=axis) == 0).any()
        ):
            return "selects the same element twice"
        return None


def ruler_for(
    name: str,
    truth: torch.Tensor,
    reference: torch.Tensor,
    tolerance: Tolerance,
    selections: list[Selection],
) -> Ruler:
    if reference.dtype in (torch.int16, torch.int32, torch.int64) and truth.numel():
        for selection in selections:
            if leading := _leading_part(selection, truth):
                return PositionRuler(name, leading, reference, tolerance)
    return Ruler(name, truth, reference, tolerance)


def _leading_part(selection: Selection, output: torch.Tensor) -> Selection | None:
    """The selection cut to the output, if the output is all of it or its first few."""
    positions, axis = selection.positions, selection.axis
    count, rest = divmod(output.numel() * positions.shape[axis], max(positions.numel(), 1))
    if rest or not 0 < count <= positions.shape[axis]:
        return None
    leading = positions.narrow(axis, 0, count)
    if not torch.equal(leading.flatten(), output.flatten().long()):
        return None
    return Selection(selection.source, axis, leading, selection.distinct)
