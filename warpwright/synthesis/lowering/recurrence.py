"""The nodes that stand for a recovered loop: its slices, its states and their updates.

Their tensors have a leading axis of time. The first `skipped` steps leave the states as they start,
and their results are never used.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from warpwright.analysis.sizes import Poly, Var, product
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.axes import fills
from warpwright.synthesis.ir.expr import (
    Carried,
    Column,
    Expr,
    Op,
    Unsupported,
    Walk,
    const,
    holds,
    open_states,
    working_type,
)
from warpwright.synthesis.ir.program import Stage, Store, flatten, running, unflatten
from warpwright.synthesis.ir.walks import is_walkable
from warpwright.synthesis.lowering.builder import Builder, lowers
from warpwright.synthesis.lowering.tensor import Tensor
from warpwright.synthesis.lowering.views import from_front, padded


@lowers("slices")
def _slices(b: Builder, x: Tensor, dim: int, last: int, stride: int) -> Tensor:
    """A skipped step's slice may lie outside the tensor."""
    axis, keeps_axis = dim % x.rank, len(b.shape) > x.rank
    start = from_front(last, x.shape[axis]) - (b.shape[0] - 1) * stride

    def rule(at: list[Poly]) -> Expr:
        time, *place = at
        index = [*place[:axis], start + time * stride, *place[axis + keeps_axis :]]
        return padded(x, index, const(0, x.dtype), [axis])

    return b.result(rule)


@lowers("carried")
def _carried(b: Builder, name: str) -> Tensor:
    dtype, shape = working_type(b.dtype), b.shape[1:]
    return b.result(lambda at: Carried(dtype, (), name, at[0], flatten(at[1:], shape)))


@lowers("recurrence")
def _recurrence(b: Builder, update: Tensor, state: Tensor, start: Tensor, skipped: int) -> Tensor:
    """A scan, if the update is linear in its own element of the state."""
    if open_states(_linear(update.sample()[1], state.sample()[1])) or b.dtype == "bool":
        return b.result(update)
    zero = const(0, b.dtype)

    def gain(at: list[Poly]) -> Expr:
        return ops.where(holds(at[0] - skipped), _linear(update(at), state(at))[0], zero)

    def added(at: list[Poly]) -> Expr:
        (factor, rest), first = _linear(update(at), state(at)), start(at[1:])
        if skipped:
            return ops.where(holds(at[0] - skipped), rest, first)
        begun = ops.where(holds(-at[0]), ops.mul(factor, first), zero)
        return rest if first == zero else ops.add(rest, begun)

    return b.result(b.scan("linear", [b.result(gain), b.result(added)], 0))


@dataclass(frozen=True)
class _System:
    states: Sequence[Tensor]
    starts: Sequence[Tensor]
    updates: Sequence[Tensor]
    skipped: int

    def walk(self, result: Tensor) -> tuple[Poly, Walk]:
        """How many rows a step's result has, and its value at a row and a step."""
        time, *shape = result.shape
        step, rows = Column("col", time).poly, product(shape)
        value = result([step, *unflatten(running(Var("row", rows)), shape)])
        found: dict[str, tuple[Carried, Expr, Expr]] = {}
        pending = open_states([value])
        while pending:
            state = pending.pop()
            if state.name not in found:
                number = self.number(state)
                at = unflatten(state.place, self.starts[number].shape)
                update = self.updates[number]([step, *at])
                pending += open_states([update])
                update = ops.where(holds(step - self.skipped), update, state)
                found[state.name] = state, self.starts[number](at), update
            elif found[state.name][0] != state:
                raise Unsupported("a step reads several elements of one state")
        parts = (part for name in sorted(found) for part in found[name])
        return rows, Walk(value.dtype, (value, *parts), "steps", step)

    def number(self, state: Expr) -> int:
        assert isinstance(state, Carried)
        return [open_states([x.sample()[1]])[0].name for x in self.states].index(state.name)


@lowers("steps")
def _steps(b: Builder, result: Tensor, *system: Any) -> Tensor:
    if not open_states([result.sample()[1]]):
        return b.result(result)
    rows, walk = _System(*system).walk(result)
    buffer = b.buffer("results", b.shape, walk.dtype)
    offset = walk.column * rows + running(Var("row", rows))
    _add_stage(b, rows, b.shape[0], Store(buffer, offset, walk))
    return b.result(Tensor.of(buffer))


@lowers("final")
def _final(b: Builder, state: Tensor, beside: Tensor, *given: Any) -> Tensor:
    """It comes from the walk that gives `beside`, if that one holds all of the state."""
    system, time = _System(*given), state.shape[0]
    number = system.number(state.sample()[1])
    if not open_states([(update := system.updates[number]).sample()[1]]):
        return b.result(lambda at: update([time - 1, *at]))
    buffer = b.buffer("final", b.shape, working_type(b.dtype))
    for result in (beside, state):
        rows, walk = system.walk(result)
        for own in (own for own in walk.states if system.number(own) == number):
            last = Walk(own.dtype, (own, *walk.args[1:]), "final", walk.column)
            if fills(store := Store(buffer, own.place, last)):
                _add_stage(b, rows, time, store)
                return b.result(Tensor.of(buffer))
    raise Unsupported("no walk holds all of the state")


def _add_stage(b: Builder, rows: Poly, steps: Poly, store: Store) -> None:
    if not is_walkable(stage := Stage(rows, steps, (store,), ("recurrence",))):
        raise Unsupported("a step sums over axes of different lengths")
    b.steps.append(stage)


@lru_cache(maxsize=1024)  # a step may use each of its values twice
def _linear(value: Expr, state: Expr) -> tuple[Expr, Expr]:
    """`value` as `gain * state + rest`. What cannot be taken apart stays in the rest."""
    zero = const(0, value.dtype)
    if value == state:
        return const(1, value.dtype), zero
    if not isinstance(value, Op) or state not in open_states([value]):
        return zero, value
    if value.name == "where":
        if not all(state in open_states([branch]) for branch in value.args[1:]):
            return zero, value  # a reset forgets an infinite state, which a gain of 0 would not
        yes, no = (_linear(arg, state) for arg in value.args[1:])
        return ops.where(value.args[0], yes[0], no[0]), ops.where(value.args[0], yes[1], no[1])
    if value.name in ("add", "sub", "neg"):
        gains, rests = zip(*(_linear(arg, state) for arg in value.args), strict=True)
        return ops.op(value.name, *gains), ops.op(value.name, *rests)
    if value.name not in ("mul", "div"):
        return zero, value
    inner, factor = value.args
    if value.name == "mul" and state in open_states([factor]):
        inner, factor = factor, inner
    if open_states([factor]):
        return zero, value
    gain, rest = (
        part if part == zero else ops.op(value.name, part, factor) for part in _linear(inner, state)
    )
    return gain, rest
