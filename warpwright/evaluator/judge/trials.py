"""Trials: secret values for one cell, with what the reference makes of them."""

import secrets
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from warpwright.contract.contract import Contract
from warpwright.contract.errors import TaskError
from warpwright.contract.shapes import Cell
from warpwright.evaluator.gradients import load_task
from warpwright.evaluator.judge.variations import (
    OWN,
    STRIDED,
    TIES,
    TINY,
    Use,
    Variation,
    random_buffer,
    random_parameter,
)
from warpwright.evaluator.memory import GUARD_BYTES, Slot
from warpwright.evaluator.operations import CASTS, CLAMPS, LIBRARY, SCALES_AND_BIASES
from warpwright.evaluator.precision.oracle import Expectation, Oracle, Values
from warpwright.evaluator.task import Task, shapes_only
from warpwright.evaluator.tensors import (
    STATE_PREFIX,
    Tensors,
    can_vary,
    dtype_name,
    named_inputs,
    named_state,
    only_tensors,
)
from warpwright.evaluator.worker.messages import Fill, Scene
from warpwright.evaluator.worker.scenes import Setting

_SINGLE_INPUTS_TRIED = 4


@dataclass(frozen=True, eq=False)
class Trial:
    source: "Trials"
    variation: Variation
    random_state: bool
    values: Values
    expectation: Expectation

    @property
    def inputs(self) -> Tensors:
        return only_tensors(named_inputs(self.source.model, self.values.arguments))

    @property
    def circumstances(self) -> str:
        """As in "on large inputs and random parameters at tokens=4"."""
        state = " and random parameters" if self.random_state else ""
        at = f" at {self.source.cell.label}" if self.source.cell.overrides else ""
        return f"on {self.variation.inputs}{state}{at}"

    @property
    def telling_fills(self) -> tuple[Fill, ...]:
        """On one of these, a kernel that does any of the reference's work must change a value.

        There are none if that work may be to pick or rearrange, or lies outside the outputs.
        """
        rest = self.expectation.operations - LIBRARY - CASTS
        given = self.inputs | {STATE_PREFIX + name: t for name, t in self.values.state.items()}
        if given.keys() & self.expectation.rulers.keys():
            return ()
        if rest and not (rest <= SCALES_AND_BIASES | CLAMPS and all(map(can_vary, given.values()))):
            return ()
        return ("random", "tiny", "highest", "lowest") if rest & CLAMPS else ("random", "tiny")


class Trials:
    """Draws the trials of one cell. Every seed comes from the system, and stays in this process."""

    def __init__(
        self, contract: Contract, cell: Cell, device: torch.device, mutated: Collection[str]
    ) -> None:
        self.cell = cell
        self._task = load_task(contract.reference, cell, str(device), contract.backward)
        self.oracle = Oracle(self._task, contract.tolerance, mutated)
        self.model = self.oracle.model
        self.own_state = {name: tensor.detach() for name, tensor in named_state(self.model).items()}
        self._setting = Setting(self._task, self.model)
        self._generator = torch.Generator(device).manual_seed(secrets.randbits(62))
        self._specials: set[str] | None = None
        self._varies_state = bool(self.own_state)

    def scene(self, arguments: Sequence[Any], slots: Sequence[Slot]) -> Scene:
        return self._setting.scene(arguments, slots)

    def own(self, random_state: bool = True) -> Trial:
        """Fresh values from the task's own generator. The first trial keeps its parameters too."""
        arguments = self._task.inputs(secrets.randbits(62))
        if random_state and self._varies_state and self._specials is not None:
            if trial := self._well_defined(OWN, arguments, random_state=True):
                return trial
            self._varies_state = False
        trial = self._trial(OWN, arguments, random_state=False)
        self._specials = (self._specials or set()) | _specials(trial)
        return trial

    def varied(self, variation: Variation) -> Trial | None:
        """`None` if the reference is ill-defined on it, even with one input changed at a time."""
        if self._specials is None:
            self.own()
        trial, places = self._varied_at(variation)
        singles = secrets.SystemRandom().sample(places, len(places)) if len(places) > 1 else []
        for place in singles[:_SINGLE_INPUTS_TRIED]:
            trial = trial or self._varied_at(variation, only=place)[0]
        return trial

    def used(self, use: Use) -> Trial:
        """The task's own values, with another backward pass than the contract's."""
        *arguments, backward = self._task.inputs(secrets.randbits(62))
        variation = Variation(use.name, f"{OWN.inputs}, {use.name},")
        return self._trial(variation, [*arguments, *use.instead(backward)], random_state=False)

    def _varied_at(
        self, variation: Variation, only: int | None = None
    ) -> tuple[Trial | None, list[int]]:
        """With the places that can vary. The drawn values are let go: they may be gigabytes."""
        leaves, structure = pytree.tree_flatten(self._task.inputs(secrets.randbits(62)))
        places = [
            place
            for place, leaf in enumerate(leaves)
            if isinstance(leaf, torch.Tensor) and (leaf.is_floating_point() or variation is STRIDED)
        ]
        for place in places if only is None else [only]:
            leaves[place] = variation.apply(leaves[place], self._generator)
        arguments = pytree.tree_unflatten(leaves, structure)
        trial = self._well_defined(variation, arguments, self._varies_state)
        is_moot = trial and variation is TIES and trial.expectation.depends_on_ties
        return None if is_moot else trial, places

    def _well_defined(
        self, variation: Variation, arguments: Sequence[Any], random_state: bool
    ) -> Trial | None:
        try:
            trial = self._trial(variation, arguments, random_state)
        except TaskError:
            return None
        overflows = any(ruler.ill_defined for ruler in trial.expectation.rulers.values())
        return None if overflows or _specials(trial) - (self._specials or set()) else trial

    def _trial(self, variation: Variation, arguments: Sequence[Any], random_state: bool) -> Trial:
        values = Values(arguments, self._random_state() if random_state else self.own_state)
        expectation = self.oracle.expect(values, near_zero=variation is TINY)
        return Trial(self, variation, random_state, values, expectation)

    def _random_state(self) -> Tensors:
        """A buffer that is left out of the state dict is a constant of the code, and stays."""
        parameters, saved = dict(self.model.named_parameters()), self.model.state_dict()
        state = dict(self.own_state)
        for name in state.keys() & saved.keys():
            vary: Callable[..., torch.Tensor] = (
                random_parameter if name in parameters else random_buffer
            )
            state[name] = vary(state[name], self._generator)
        return state


def _specials(trial: Trial) -> set[str]:
    return {kind for ruler in trial.expectation.rulers.values() for kind in ruler.specials}


def lay_out(tensors: Tensors, start: int = 0) -> tuple[tuple[Slot, ...], int]:
    """Slots with a guard before and after each, and where the last guard ends."""
    slots, offset = [], start + GUARD_BYTES
    for name, tensor in tensors.items():
        slot = Slot(
            name=name,
            offset=offset,
            shape=tuple(tensor.shape),
            strides=tensor.stride(),
            dtype=dtype_name(tensor.dtype),
        )
        slots.append(slot)
        offset += -(-slot.size // GUARD_BYTES) * GUARD_BYTES + GUARD_BYTES
    return tuple(slots), offset


def hollow_scene(contract: Contract, cell: Cell) -> Scene:
    """A cell's scene for compiling, made without allocating its inputs."""
    with shapes_only():
        task = load_task(contract.reference, cell, "cpu", contract.backward)
        model, arguments = task.model(), task.inputs()
        slots, _ = lay_out(only_tensors(named_inputs(model, arguments)))
    return Setting(Task(contract.reference, cell), model).scene(arguments, slots)
