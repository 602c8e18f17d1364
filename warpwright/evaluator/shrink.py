"""Shapes small enough for Triton's interpreter, changing as little of the task as will do."""

import ast
import contextlib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from warpwright.contract.contract import Reference
from warpwright.contract.errors import TaskError
from warpwright.contract.shapes import Cell, Constant
from warpwright.evaluator.constants import derived_names
from warpwright.evaluator.task import Task, shapes_only
from warpwright.evaluator.tensors import named_leaves, named_outputs, named_state, only_tensors

SMALL_ELEMENTS = 1 << 16
"""A cell whose inputs and parameters are each no larger than this is left as it is."""
_BATCH_ELEMENTS = 1 << 14
"""Shrinking a batch costs no coverage, so it goes further."""
_OUTPUT_ELEMENTS = 1 << 18
_CONVOLUTION_TAPS = 1 << 20
"""The elements of one convolution's result, times the positions in its filter."""
_FEWEST_PIXELS = 64
"""Of a convolution's result. A norm over fewer would check little but rounding."""
_GROUPS_TRIED = 6
_KEPT_DIVISOR = 128
_SHORT_ROW = 127
_WIDE_MODEL = 512
"""A wider model shrinks before a short row does: the interpreter pays by the row, however short."""
_SMALLEST_INNER = 8
_SMALLEST_IN_LOOP = 16
"""With fewer steps a loop stays unrolled, and its real kernel would go unchecked."""

Shapes = dict[str, tuple[int, ...]]
Constants = dict[str, Constant]


@dataclass(frozen=True)
class _Size:
    """An integer constant, or one place in a tuple of them."""

    name: str
    place: int | None

    def get(self, constants: Constants) -> int:
        value = constants[self.name]
        return int(value[self.place or 0] if isinstance(value, tuple) else value)

    def set(self, constants: Constants, number: int) -> Constants:
        value = constants[self.name]
        if not isinstance(value, tuple):
            return {self.name: number}
        return {self.name: tuple(number if i == self.place else v for i, v in enumerate(value))}


Group = tuple[_Size, ...]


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

    def rank(self, number: int) -> tuple[int, int]:
        """Lower ranks are shrunk first: outer axes, long rows, a wide model, short rows, any model.

        Sizes that build the model are shrunk evenly.
        """
        if self.builds_model:
            return 2 if number > _WIDE_MODEL else 4, 0
        if not self.innermost:
            return 0, self.first_axis
        return 1 if number > _SHORT_ROW else 3, self.first_axis


def shrink(reference: Reference, cell: Cell) -> Cell:
    """The cell itself if it is small, or if no smaller shape suits the reference."""
    if reference.is_kernel:
        return cell
    with contextlib.suppress(TaskError), shapes_only():
        shrinker = _Shrinker(reference, cell)
        small = shrinker.search(careful=False)
        if small == cell.overrides:
            return cell
        work = shrinker.work(small)
        if work is None and shrinker.work(cell.overrides):
            work = shrinker.work(small := shrinker.search(careful=True))
        return Cell(overrides=shrinker.lighten(small, work) if work else small)
    return cell


class _Work(TorchDispatchMode):
    """What a call costs the interpreter, where its inputs' sizes do not tell."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.excess = 0.0
        """Above 1, it is too much."""
        self.has_enough_pixels = True

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is torch.ops.aten.convolution.default and isinstance(result.numel(), int):
            taps = result.numel() * math.prod(args[1].shape[2:])
            self.excess = max(self.excess, taps / _CONVOLUTION_TAPS)
            self.has_enough_pixels &= result.numel() >= _FEWEST_PIXELS * result.shape[1]
        return result


class _Shrinker:
    def __init__(self, reference: Reference, cell: Cell) -> None:
        self._reference = reference
        self._cell = cell
        task = Task(reference, cell)
        self._constants = task.constants
        self._shapes, self._arguments = self._measure(cell.overrides)
        self._sizes: list[_Size] = []
        if any(math.prod(shape) > SMALL_ELEMENTS for shape in self._shapes.values()):
            derived = derived_names(task.tree, task.constants) - set(cell.overrides)
            self._sizes = [size for size in _sizes(task.constants) if size.name not in derived]
        self._roles = {size: role for size in self._sizes if (role := self._role(size))}
        self._loops = _loops_over_sizes(task.tree)
        self._ties: dict[_Size, Group] = {}
        """For a size that has been shrunk, those that went with it."""

    def search(self, careful: bool) -> Constants:
        """Halve one size at a time. A `careful` search runs the reference after each step."""
        overrides, shapes, roles = dict(self._cell.overrides), self._shapes, dict(self._roles)
        self._ties = {}
        while size := _next_size(roles, shapes, self._constants | overrides):
            for group, tried in self._steps(size, overrides):
                with contextlib.suppress(TaskError):
                    measured, _ = self._measure(tried)
                    if not careful or self.work(tried):
                        overrides, shapes, self._ties[size] = tried, measured, group
                        break
            else:
                del roles[size]
        return overrides

    def lighten(self, overrides: Constants, work: _Work) -> Constants:
        """Small inputs can still make much work. The model itself stays as it is now."""
        sizes = [size for size, role in self._roles.items() if not role.builds_model]
        while sizes and work.excess > 1 and work.has_enough_pixels:
            constants = self._constants | overrides
            size = max(sizes, key=lambda size: size.get(constants))
            self._ties.setdefault(size, (size,))
            for _, tried in self._steps(size, overrides):
                less = self.work(tried)
                if less and less.excess < work.excess and less.has_enough_pixels:
                    overrides, work = tried, less
                    break
            else:
                sizes.remove(size)
        return overrides

    def work(self, overrides: Constants) -> _Work | None:
        """`None` if the reference does not run."""
        try:
            task = Task(self._reference, Cell(overrides=overrides))
            model, inputs, work = task.model(), task.inputs(), _Work()
            with work:
                outputs = named_outputs(task.forward(model, inputs))
        except TaskError:
            return None
        counts = (n for output in outputs.values() if isinstance(n := output.numel(), int))
        work.excess = max(work.excess, max(counts, default=0) / _OUTPUT_ELEMENTS)
        return work

    def _steps(self, size: _Size, overrides: Constants) -> Iterator[tuple[Group, Constants]]:
        """The ways to halve a size, with any that have to keep their ratio to it."""
        constants = self._constants | overrides
        now = size.get(constants)
        for group in [self._ties[size]] if size in self._ties else self._groups(size, constants):
            for number in _smaller(now, self._roles[size], self._loops):
                if not any(each.get(constants) * number % now for each in group):
                    yield group, overrides | _scaled(group, constants, number, now)

    def _groups(self, size: _Size, constants: Constants) -> list[Group]:
        """Alone; with each equal size, and all of them; with a multiple or a factor."""
        number = size.get(constants)
        others = {other: other.get(constants) for other in self._sizes if other != size}
        equal = [other for other, n in others.items() if n == number]
        related = [o for o, n in others.items() if n > 2 and not (n % number and number % n)]
        partners = [(), *((o,) for o in equal), tuple(equal), *((o,) for o in related)]
        return [(size, *group) for group in dict.fromkeys(partners)][:_GROUPS_TRIED]

    def _measure(self, overrides: Constants) -> tuple[Shapes, str]:
        task = Task(self._reference, Cell(overrides=overrides))
        state = named_state(task.model())
        tensors = only_tensors(named_leaves(task.inputs(), "inputs")) | state
        built_from = repr((task.init_inputs(), [tensor.shape for tensor in state.values()]))
        sized = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        known = {name: s for name, s in sized.items() if all(isinstance(n, int) for n in s)}
        return known, built_from  # a size that follows from values, as a histogram's, is not

    def _role(self, size: _Size) -> _Role | None:
        for group in self._groups(size, self._constants) if size.get(self._constants) > 0 else ():
            with contextlib.suppress(TaskError):
                doubled = _scaled(group, self._constants, 2, 1)
                return self._role_in(*self._measure(self._cell.overrides | doubled))
        return None

    def _role_in(self, shapes: Shapes, arguments: str) -> _Role | None:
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


def _sizes(constants: Constants) -> list[_Size]:
    sizes = []
    for name, value in constants.items():
        if isinstance(value, tuple):
            sizes += [_Size(name, place) for place in range(len(value))]
        elif type(value) is int:
            sizes.append(_Size(name, None))
    return sizes


def _scaled(group: Group, constants: Constants, numerator: int, denominator: int) -> Constants:
    changed: Constants = {}
    for size in group:
        changed |= size.set(constants | changed, size.get(constants) * numerator // denominator)
    return changed


def _next_size(roles: dict[_Size, _Role], shapes: Shapes, constants: Constants) -> _Size | None:
    def is_too_large(role: _Role) -> bool:
        limit = _BATCH_ELEMENTS if role.is_batch and not role.innermost else SMALL_ELEMENTS
        return any(math.prod(shapes.get(name, ())) > limit for name in role.tensors)

    wanted = [size for size, role in roles.items() if is_too_large(role)]
    now = {size: size.get(constants) for size in wanted}
    return min(wanted, key=lambda size: (roles[size].rank(now[size]), -now[size]), default=None)


def _loops_over_sizes(tree: ast.AST) -> bool:
    functions = (
        n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef) and n.name != "__init__"
    )
    loops = (n for function in functions for n in ast.walk(function) if isinstance(n, ast.For))
    return any(re.search(r"\b(range|unbind|split)\(", ast.unparse(loop.iter)) for loop in loops)


def _smaller(number: int, role: _Role, loops: bool) -> list[int]:
    """About half, keeping the powers of two that divide it; an odd size stays odd."""
    divisor = math.gcd(number, _KEPT_DIVISOR)
    half = number // 2
    options = [half | 1] if number % 2 else [half // divisor * divisor, half]
    smallest = _SMALLEST_INNER if role.innermost or role.builds_model else 2
    smallest = _SMALLEST_IN_LOOP if loops and not role.builds_model else smallest
    return [option for option in dict.fromkeys(options) if smallest <= option < number]
