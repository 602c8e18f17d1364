"""Rank a model's modules by how far they run above their floor, and capture the best as tasks."""

import re
from collections import Counter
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
from warpwright.evaluator.whole_model.records import CapturedTask, Prospect, Ranking
from warpwright.evaluator.whole_model.subject import Subject, blaming_the_model, caller
from warpwright.evaluator.whole_model.survey import Group, survey
from warpwright.evaluator.whole_model.swapping import capture_group, code_of

LEAST_SHARE = 0.01
"""A module that could save less of the model's time than this is not worth a search."""
_LAUNCH_US = 4.0
"""The least that an operation is estimated to take."""


@dataclass(frozen=True)
class _Cost:
    """Of one call."""

    time_us: float
    floor_us: float
    measured: bool

    @property
    def slack_us(self) -> float:
        return max(self.time_us - self.floor_us, 0.0)


def rank(subject: Subject, target: str, tf32: Tf32, top: int) -> Ranking:
    """The `top` modules that can be captured get a task."""
    groups = survey(subject)
    with subject.running("rank"):
        ceilings = measure_ceilings() if subject.on_gpu else find_device(target).ceilings()
        costs = {group: _estimated(group, ceilings, tf32) for group in groups}
        if subject.on_gpu:  # a call with side effects cannot be repeated outside the model
            repeatable = [g for g in groups if g is groups[-1] or (g.operations and not g.obstacle)]
            costs |= {group: _timed(group, costs[group]) for group in repeatable}
    total = costs[groups[-1]].time_us
    savings = _savings(costs, least_us=LEAST_SHARE * total)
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


def _savings(costs: dict[Group, _Cost], least_us: float) -> dict[Group, float]:
    """What each group could save beyond the chosen groups inside it, for those worth a search.

    A module that runs once around chosen ones is the model's backbone, not one of its parts.
    """
    savings: dict[Group, float] = {}
    covered: dict[Group, float] = {}
    for group, cost in costs.items():
        covered[group] = sum(covered[inner] for inner in group.inner)
        saving = group.calls * (cost.slack_us - covered[group])
        if saving >= least_us and (group.calls > 1 or not covered[group]):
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
    return _Cost(sum(each), floor, measured=False)


def _timed(group: Group, estimated: _Cost) -> _Cost:
    with blaming_the_model():
        (costs,) = clock.on_gpu([caller(group.module, group.example)])
    return _Cost(estimate(costs.samples).value, estimated.floor_us, measured=True)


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
        code=code_of(group, captured),
    )
    return task, ""


def _unique(module: str, taken: Counter[str]) -> str:
    name = re.sub(r"\W", "_", module)[:80]
    taken[name.casefold()] += 1
    count = taken[name.casefold()]
    return name if count == 1 else f"{name}-{count}"
