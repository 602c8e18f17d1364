"""Rank a model's modules by how far they run above their floor, and capture the best as tasks."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from warpwright.analysis.devices import find_device
from warpwright.analysis.roofline import Work, floor_us
from warpwright.contract.contract import Tf32
from warpwright.contract.errors import InputError
from warpwright.contract.readings import Ceilings
from warpwright.evaluator.capture.export import ATTACHMENT
from warpwright.evaluator.measure.ceilings import measure_ceilings
from warpwright.evaluator.measure.gate import estimate
from warpwright.evaluator.whole_model import clock
from warpwright.evaluator.whole_model.records import CapturedTask, Prospect, Ranking, Wanted
from warpwright.evaluator.whole_model.subject import Subject, blaming_the_model, caller, copies_of
from warpwright.evaluator.whole_model.survey import Group, survey
from warpwright.evaluator.whole_model.swapping import capture_group, code_of
from warpwright.evaluator.whole_model.training import Lesson

LEAST_SHARE = 0.01
"""A module that could save less of the model's time than this is not worth a search."""
_LAUNCH_US = 4.0
"""The least that an operation is estimated to take."""
_BUSY_SHARE = 0.85
"""A model whose GPU works for less of its time than this waits for the host."""
_PASSES_IN_A_STEP = 3
"""A backward pass is estimated at twice the forward one."""


@dataclass(frozen=True)
class _Cost:
    """Of one call."""

    time_us: float
    floor_us: float
    measured: bool

    @property
    def slack_us(self) -> float:
        return max(self.time_us - self.floor_us, 0.0)


def rank(subject: Subject, target: str, tf32: Tf32, wanted: Wanted) -> Ranking:
    """The first of the wanted modules that can be captured get a task."""
    groups = survey(subject)
    _require_called(wanted.only, groups)
    with subject.running("rank"):
        ceilings = measure_ceilings() if subject.on_gpu else find_device(target).ceilings()
        costs = {group: _estimated(group, ceilings, tf32) for group in groups}
        if subject.on_gpu:
            times = _times_us(groups)
            costs |= {g: _Cost(times[g], costs[g].floor_us, measured=True) for g in times}
    total = costs[groups[-1]].time_us
    savings = _savings(costs, LEAST_SHARE * total, wanted.only)
    top = wanted.top
    prospects: list[Prospect] = []
    names: Counter[str] = Counter()
    for group in sorted(savings, key=savings.__getitem__, reverse=True):
        has_room = sum(prospect.task is not None for prospect in prospects) < top
        with subject.borrowed():
            task, passed_over = _task(group) if has_room else (None, f"It is not in the top {top}.")
        prospects.append(
            Prospect(
                name=_unique(group.module_name, names),
                module=group.module_name,
                paths=tuple(group.members.values()),
                calls=group.calls,
                inputs=group.inputs,
                measured=costs[group].measured,
                time_us=group.calls * costs[group].time_us,
                floor_us=group.calls * costs[group].floor_us,
                saving_us=savings[group],
                task=task,
                passed_over=passed_over,
            )
        )
    return Ranking(measured=subject.on_gpu, time_us=total, prospects=tuple(prospects))


def _require_called(names: Sequence[str], groups: Sequence[Group]) -> None:
    called = dict.fromkeys(group.module_name for group in groups)
    if unknown := [name for name in names if name not in called]:
        cause = f"On the example, the model calls no module of the class {unknown[0]}."
        raise InputError(cause, f"It calls {', '.join(called)}.")


def _savings(costs: dict[Group, _Cost], least_us: float, only: Sequence[str]) -> dict[Group, float]:
    """What each group could save beyond the chosen groups inside it, for those worth a search.

    A module that runs once around chosen ones is the model's backbone, not one of its parts.
    """
    savings: dict[Group, float] = {}
    covered: dict[Group, float] = {}
    for group, cost in costs.items():
        covered[group] = sum(covered[inner] for inner in group.inner)
        saving = group.calls * max(cost.slack_us - covered[group], 0)
        is_worth_it = saving >= least_us and (group.calls > 1 or not covered[group])
        if group.module_name in only if only else is_worth_it:
            savings[group] = saving
            if not group.obstacle:
                covered[group] = cost.slack_us
    return savings


def _estimated(group: Group, ceilings: Ceilings, tf32: Tf32) -> _Cost:
    """One kernel would read and write only the call's own tensors, but do all of its products."""
    operations = group.operations
    if not operations:
        return _Cost(0.0, 0.0, measured=False)
    moved = sum(work.min_bytes for work in operations)
    flops = sum(work.matmul_flops for work in operations)
    fused = Work(
        min_bytes=min(group.least_bytes, moved),
        reference_bytes=moved,
        matmul_flops=flops,
        flops=flops,
        matmul_dtype=max(operations, key=lambda work: work.matmul_flops).matmul_dtype,
    )
    floor, *each = (max(floor_us(w, ceilings, tf32), _LAUNCH_US) for w in (fused, *operations))
    passes = _PASSES_IN_A_STEP if group.backward else 1
    return _Cost(passes * sum(each), passes * floor, measured=False)


def _times_us(groups: Sequence[Group]) -> dict[Group, float]:
    """Alone, a small module waits for the host. In a model that keeps the GPU busy it does not."""
    *parts, model = groups
    with blaming_the_model():
        whole = _repeatable(model)
        times = {model: _wall_us(whole)}
        host_bound = clock.busy_us(whole) < _BUSY_SHARE * times[model]
        for group in parts:
            if group.operations and not group.obstacle:  # side effects cannot be repeated
                saves_launches = host_bound and len(group.operations) > 1
                times[group] = (_wall_us if saves_launches else clock.busy_us)(_repeatable(group))
    return times


def _wall_us(call: Callable[[], object]) -> float:
    (costs,) = clock.on_gpu([call])
    return estimate(costs.samples).value


def _repeatable(group: Group) -> Callable[[], object]:
    module, example = group.module, group.example
    if group.backward:
        return Lesson(module, example).taken_by(module, copies_of(example))
    return caller(module, example)


def _task(group: Group) -> tuple[CapturedTask | None, str]:
    """Or else the reason why there is none."""
    if group.obstacle:
        return None, group.obstacle
    try:
        captured = capture_group(group)
    except InputError as error:
        return None, error.cause
    tensors = group.example.named_tensors().values()
    task = CapturedTask(
        source=captured.source,
        attachments={ATTACHMENT: captured.attachment},
        strided_inputs=not all(tensor.is_contiguous() for tensor in tensors),
        backward=group.backward,
        code=code_of(group, captured),
    )
    return task, ""


def _unique(module: str, taken: Counter[str]) -> str:
    name = re.sub(r"\W", "_", module)[:80]
    taken[name.casefold()] += 1
    count = taken[name.casefold()]
    return name if count == 1 else f"{name}-{count}"
