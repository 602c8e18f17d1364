"""Shapes small enough for Triton's interpreter, changing as little of the task as will do."""

import contextlib
import math
from dataclasses import dataclass

from warpwright.contract.contract import Reference
from warpwright.contract.errors import TaskError
from warpwright.contract.shapes import Cell, Constant
from warpwright.evaluator.constants import derived_names
from warpwright.evaluator.task import Task, shapes_only
from warpwright.evaluator.tensors import named_leaves, named_state, only_tensors

SMALL_ELEMENTS = 1 << 16
"""A cell whose inputs and parameters are each no larger than this is left as it is."""
_BATCH_ELEMENTS = 1 << 14
"""Shrinking a batch costs no coverage, so it goes further."""
_KEPT_DIVISOR = 128
_SMALLEST_INNER = 8

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class _Size:
    """An integer constant, or one place in a tuple of them."""

    name: str
    place: int | None

    def get(self, constants: dict[str, Constant]) -> int:
        value = constants[self.name]
        return int(value[self.place or 0] if isinstance(value, tuple) else value)

    def set(self, constants: dict[str, Constant], number: int) -> dict[str, Constant]:
        value = constants[self.name]
        if not isinstance(value, tuple):
            return {self.name: number}
        return {self.name: tuple(number if i == self.place else v for i, v in enumerate(value))}


@dataclass(frozen=True)
class _Role:
    """What a size does to the task's tensors."""

    tensors: frozenset[str]
    builds_model: bool
    innermost: bool
    first_axis: int

    @property
    def is_batch(self) -> bool:
        return not self.builds_model and self.first_axis == 0

    @property
    def rank(self) -> tuple[bool, bool, int]:
        """Lower ranks are shrunk first. Sizes that build the model are shrunk evenly."""
        return (True, False, 0) if self.builds_model else (False, self.innermost, self.first_axis)


def shrink(reference: Reference, cell: Cell) -> Cell:
    """The cell itself if it is small, or if no smaller shape suits the reference."""
    if reference.is_kernel:
        return cell
    with contextlib.suppress(TaskError), shapes_only():
        shrinker = _Shrinker(reference, cell)
        small = shrinker.search(careful=False)
        if small == cell or shrinker.runs(small.overrides):
            return small
        return shrinker.search(careful=True) if shrinker.runs(cell.overrides) else small
    return cell


class _Shrinker:
    def __init__(self, reference: Reference, cell: Cell) -> None:
        self._reference = reference
        self._cell = cell
        task = Task(reference, cell)
        self._constants = task.constants
        self._shapes, self._arguments = self._measure(cell.overrides)
        self._roles: dict[_Size, _Role] = {}
        if any(math.prod(shape) > SMALL_ELEMENTS for shape in self._shapes.values()):
            derived = derived_names(task.tree, task.constants) - set(cell.overrides)
            sizes = [size for size in _sizes(task.constants) if size.name not in derived]
            self._roles = {size: role for size in sizes if (role := self._role(size))}

    def search(self, careful: bool) -> Cell:
        """Halve one size at a time. A `careful` search runs the reference after each step."""
        overrides, shapes, roles = dict(self._cell.overrides), self._shapes, dict(self._roles)
        while size := _next_size(roles, shapes, self._constants | overrides):
            constants = self._constants | overrides
            for number in _smaller(size.get(constants), roles[size]):
                tried = overrides | size.set(constants, number)
                with contextlib.suppress(TaskError):
                    measured, _ = self._measure(tried)
                    if not careful or self.runs(tried):
                        overrides, shapes = tried, measured
                        break
            else:
                del roles[size]
        return Cell(overrides=overrides)

    def runs(self, overrides: dict[str, Constant]) -> bool:
        try:
            task = Task(self._reference, Cell(overrides=overrides))
            task.forward(task.model(), task.inputs())
        except TaskError:
            return False
        return True

    def _measure(self, overrides: dict[str, Constant]) -> tuple[Shapes, str]:
        task = Task(self._reference, Cell(overrides=overrides))
        state = named_state(task.model())
        tensors = only_tensors(named_leaves(task.inputs(), "inputs")) | state
        built_from = repr((task.init_inputs(), [tensor.shape for tensor in state.values()]))
        sized = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        known = {name: s for name, s in sized.items() if all(isinstance(n, int) for n in s)}
        return known, built_from  # a size that follows from values, as a histogram's, is not

    def _role(self, size: _Size) -> _Role | None:
        doubled = size.set(self._constants, 2 * size.get(self._constants))
        try:
            shapes, arguments = self._measure(self._cell.overrides | doubled)
        except TaskError:
            return None
        grown = [
            (name, axis, len(shape))
            for name, shape in self._shapes.items()
            for axis, (old, new) in enumerate(zip(shape, shapes.get(name, ()), strict=False))
            if new > old
        ]
        if not grown:
            return None
        return _Role(
            tensors=frozenset(name for name, _, _ in grown),
            builds_model=arguments != self._arguments,
            innermost=any(0 < axis == rank - 1 for _, axis, rank in grown),
            first_axis=min(axis for _, axis, _ in grown),
        )


def _sizes(constants: dict[str, Constant]) -> list[_Size]:
    sizes = []
    for name, value in constants.items():
        if isinstance(value, tuple):
            sizes += [_Size(name, place) for place in range(len(value))]
        elif type(value) is int:
            sizes.append(_Size(name, None))
    return sizes


def _next_size(
    roles: dict[_Size, _Role], shapes: Shapes, constants: dict[str, Constant]
) -> _Size | None:
    def is_too_large(role: _Role) -> bool:
        limit = _BATCH_ELEMENTS if role.is_batch and not role.innermost else SMALL_ELEMENTS
        return any(math.prod(shapes.get(name, ())) > limit for name in role.tensors)

    wanted = [size for size, role in roles.items() if is_too_large(role)]
    return min(wanted, key=lambda size: (roles[size].rank, -size.get(constants)), default=None)


def _smaller(number: int, role: _Role) -> list[int]:
    """About half, keeping the powers of two that divide it; an odd size stays odd."""
    divisor = math.gcd(number, _KEPT_DIVISOR)
    half = number // 2
    options = [half | 1] if number % 2 else [half // divisor * divisor, half]
    smallest = _SMALLEST_INNER if role.innermost or role.builds_model else 2
    return [option for option in dict.fromkeys(options) if smallest <= option < number]
