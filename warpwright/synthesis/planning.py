"""From a graph to its fused stages, and from those and a choice of schedules to launches."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from math import prod

from warpwright.analysis.dtypes import HALF
from warpwright.analysis.opclasses import op_class
from warpwright.analysis.opgraph import OpGraph
from warpwright.contract.contract import Contract
from warpwright.synthesis.attention import products_in_attention, with_attention
from warpwright.synthesis.emit.chunk_loop import HEADER, loop_header
from warpwright.synthesis.emit.kernel import Setting
from warpwright.synthesis.emit.module import Scheduled
from warpwright.synthesis.epilogues import fused
from warpwright.synthesis.fusion import in_place
from warpwright.synthesis.ir.expr import Dot, Load, Mix, Unsupported, bound_axes, find
from warpwright.synthesis.ir.ops import COMPARISONS
from warpwright.synthesis.ir.program import Call, Program, Stage
from warpwright.synthesis.library_attention import with_library_attention
from warpwright.synthesis.live_keys import with_live_keys
from warpwright.synthesis.lowering.builder import Strategy
from warpwright.synthesis.lowering.lower import lower
from warpwright.synthesis.lowering.products import PARTIAL
from warpwright.synthesis.rewrites import rewritten
from warpwright.synthesis.schedules import Schedule, bytes_moved, schedules_for
from warpwright.synthesis.training.chunks import ChunkedProgram

MOST_KERNELS = 48
"""A graph that falls into more pieces than this has nothing to gain from them."""
SIGNIFICANT = 0.05
"""A stage that moves a smaller share of the bytes is not worth a direction of its own."""
NEGLIGIBLE = 0.02
"""One that moves less than this on every shape is not worth tuning."""
MOST_PRODUCTS = 12
"""Tuning more products than this takes minutes, so they are left to the library if allowed."""
DEEPEST_FUSED = 4096
"""A deeper product takes so long that storing its result costs less than the library's lead."""
INCUMBENT = "scaled-dot-product-attention"
"""The design that is a library's kernel, and is there to be beaten."""
_AFFIXES = re.compile(r"native_|_forward|_with_indices")
_PLAIN = {*COMPARISONS, "add", "sub", "mul", "div", "neg", "pow", "where", "clamp"}
_PLAIN |= {"cat", "flip", "slices", "carried", "steps", "final"}


@dataclass(frozen=True)
class Plan:
    """One variant, fused, with the schedules worth trying for each of its stages."""

    graph: OpGraph
    program: Program
    setting: Setting
    choices: dict[int, list[Schedule]]
    backward: Plan | None = None

    @classmethod
    def of(cls, graph: OpGraph, program: Program, setting: Setting) -> Plan:
        stages = {n: step for n, step in enumerate(program.steps) if isinstance(step, Stage)}
        if len(stages) > MOST_KERNELS:
            raise Unsupported("the graph falls into too many kernels")
        return cls(
            graph, program, setting, {n: schedules_for(s, setting) for n, s in stages.items()}
        )

    @property
    def passes(self) -> list[Plan]:
        return [self, self.backward] if self.backward else [self]

    @property
    def multiplies(self) -> bool:
        """Whether a kernel of its own holds a matrix product."""
        return any(part.stage(number).multiplies for part in self.passes for number in part.choices)

    @property
    def only_moves(self) -> bool:
        """Whether its kernels only lay out what the library's convolutions take and give."""
        values = (value for number in self.choices for value in self.stage(number).values)
        calls = (step.op for step in self.program.steps if isinstance(step, Call))
        convolves = any(op.startswith("convolution") for op in calls)
        return convolves and all(isinstance(value, Load) for value in values)

    def stage(self, number: int) -> Stage:
        stage = self.program.steps[number]
        assert isinstance(stage, Stage)
        return stage

    def chosen(self, preferred: Schedule | None) -> dict[int, Schedule]:
        return {
            number: preferred if preferred and preferred in own else own[0]
            for number, own in self.choices.items()
        }

    def traffic(self, preferred: Schedule | None = None) -> dict[int, int]:
        """The bytes that each step of this pass is expected to move."""
        chosen = self.chosen(preferred)
        return {
            number: sum(buffer.nbytes.at(self.setting.sizes) for buffer in step.reads | step.writes)
            if isinstance(step, Call)
            else bytes_moved(step, chosen[number], self.setting)
            for number, step in enumerate(self.program.steps)
        }

    @cached_property
    def _worth_tuning(self) -> set[int]:
        found = {number for number in self.choices if self.stage(number).multiplies}
        for label, sizes in self.setting.cells.items():
            setting = replace(self.setting, cells={label: sizes})
            traffic = replace(self, setting=setting).traffic()
            found |= {n for n in self.choices if traffic[n] >= NEGLIGIBLE * sum(traffic.values())}
        return found

    def candidates(self) -> list[Schedule]:
        """The schedules of the stages that matter, the busiest stage's first."""
        stages, total = [], 0
        for part in self.passes:
            traffic = part.traffic()
            stages += [
                (part.stage(n).multiplies, traffic[n], own) for n, own in part.choices.items()
            ]
            total += sum(traffic.values())
        stages.sort(key=lambda stage: stage[:2], reverse=True)
        large = [stage for stage in stages if stage[1] >= SIGNIFICANT * total] or stages[:1]
        first = [own[0] for *_, own in stages[:1]]
        if self.multiplies:  # each direction would tune the same products again
            large = [stage for stage in large if stage[0] or stage[1] >= total / 2]
        return list(dict.fromkeys([*first, *(s for *_, own in large for s in own[1:])]))

    def scheduled(
        self, preferred: Schedule, taken: set[str], is_backward: bool = False
    ) -> Scheduled:
        launches = {}
        for number, schedule in self.chosen(preferred).items():
            stage = self.stage(number)
            name = _backward_name(stage) if is_backward else _name(stage)
            launches[number] = schedule.emit(_free(name, taken), stage, self.setting)
            if number not in self._worth_tuning:
                launches[number].settle()
        if isinstance(program := self.program, ChunkedProgram):
            launches[HEADER] = loop_header(_free("loop", taken), program, self.setting)
        backward = self.backward.scheduled(preferred, taken, True) if self.backward else None
        return Scheduled(self.graph, self.program, launches, backward)


@dataclass(frozen=True)
class Design:
    """A plan for each variant, and what sets it apart in a direction's id and title."""

    suffix: str
    addition: str
    plans: Sequence[Plan]


class Planner:
    """What all strategies for one graph have in common."""

    def __init__(self, graph: OpGraph, setting: Setting) -> None:
        self.graph, self.setting = _lowerable(graph, setting), setting
        self._attention = _attention(self.graph, setting)

    def program(self, strategy: Strategy) -> Program:
        program = lower(
            self.graph, self.setting.sizes, replace(strategy, attention=self._attention)
        )
        if len(program.steps) > 8 * MOST_KERNELS:
            raise Unsupported("the graph falls into too many stages")
        sizes = self.setting.sizes
        return in_place(with_live_keys(fused(with_attention(program, sizes)), sizes))

    def plan(self, program: Program) -> Plan:
        return Plan.of(self.graph, program, self.setting)


def designs(
    graphs: Sequence[OpGraph], settings: Sequence[Setting], contract: Contract
) -> Iterator[Design]:
    planners = list(map(Planner, graphs, settings))
    offered, found = strategies(planners[0].graph, settings[0], contract), []
    for suffix, (strategy, addition) in offered.items():
        with contextlib.suppress(Unsupported):
            found.append(Design(suffix, addition, [p.plan(p.program(strategy)) for p in planners]))
    found.sort(key=_repeats_the_library)
    by_suffix = {design.suffix: design for design in found}
    if {"", "library"} <= by_suffix.keys() and (own := _worth_generating(by_suffix[""].plans[0])):
        strategy = replace(offered["library"][0], generated=own)
        with contextlib.suppress(Unsupported):
            plans = [p.plan(p.program(strategy)) for p in planners]
            found.insert(0, Design("some-library", ", and leave the others to the library", plans))
    yield from found
    if found and contract.constraints.libraries == "matmul":
        with contextlib.suppress(Unsupported):
            programs = (with_library_attention(p.program, p.setting.sizes) for p in found[0].plans)
            yield Design(INCUMBENT, "", list(map(Planner.plan, planners, programs)))


def _repeats_the_library(design: Design) -> bool:
    """Whether several half-precision products have nothing fused on: cuBLAS does those as well."""
    plan = design.plans[0]
    values = [value for number in plan.choices for value in plan.stage(number).values]
    return sum(isinstance(value, Dot) and value.operands in HALF for value in values) > 1


def _worth_generating(plan: Plan) -> frozenset[str]:
    """The products that gain by fusion, if there are others, which cuBLAS does as well."""
    gaining, others = set[str](), set[str]()
    for stage in map(plan.stage, plan.choices):
        for dot in find(Dot, stage.values) if not find(Mix, stage.values) else ():
            depth = prod(axis.extent.at(plan.setting.sizes) for axis in bound_axes([dot]))
            gains = dot not in stage.values and (depth <= DEEPEST_FUSED or not stage.is_pointwise)
            if "convolution" in stage.origins or dot.source == PARTIAL:
                return frozenset()
            (gaining if gains or dot.operands not in HALF else others).add(dot.source)
    return frozenset(gaining if others else ())


def strategies(
    graph: OpGraph, setting: Setting, contract: Contract
) -> dict[str, tuple[Strategy, str]]:
    """By the suffix that they give a direction's id, each with what it adds to the title."""
    has_tf32 = setting.device.backend == "cuda" and "tf32" in setting.device.features
    library = Strategy(
        multiprocessors=setting.multiprocessors,
        tf32=contract.tolerance.tf32,
        has_tf32=has_tf32,
    )
    found = {"": (replace(library, own_products=True), "")}
    if contract.constraints.libraries == "matmul":
        convolved = {n.type.dtype for n in graph.nodes if n.type and n.family == "convolution"}
        if convolved & {*HALF} or (convolved and contract.tolerance.tf32 != "none"):
            addition = ", around the library's channels-last convolution"
            found["channels-last"] = replace(library, channels_last=True), addition
        found["library"] = library, ", around the library's products"
        if sum(op_class(node) in ("matmul", "convolution") for node in graph.nodes) > MOST_PRODUCTS:
            del found[""]
    return found


def _lowerable(graph: OpGraph, setting: Setting) -> OpGraph:
    """The rewritten graph, unless it turns out to have no rules, as a loop that is not linear."""
    better = rewritten(graph)
    if better is not graph:
        try:
            lower(better, setting.sizes, Strategy())
        except Unsupported:
            return graph
    return better


def _attention(graph: OpGraph, setting: Setting) -> frozenset[str]:
    """The products that turn out to be attention when every one is given the chance."""
    products = frozenset(node.name for node in graph.nodes if op_class(node) == "matmul")
    if not 2 <= len(products) <= 2 * MOST_KERNELS:
        return frozenset()
    trial = lower(graph, setting.sizes, Strategy(attention=products))
    return products_in_attention(with_attention(trial, setting.sizes))


def _name(stage: Stage) -> str:
    """A kernel is named after its most telling operators."""
    words = [_AFFIXES.sub("", operator).strip("_") for operator in stage.origins]
    telling = [word for word in words if word not in _PLAIN] or words
    telling = telling or [f"write_{stage.stores[0].buffer.name}"]
    stem = "_".join(dict.fromkeys(telling[:1] + telling[1:][-2:]))
    return "attention" if find(Mix, stage.values) else stem


def _backward_name(stage: Stage) -> str:
    """After the gradients that it writes, if it writes any."""
    written = sorted(stage.writes, key=lambda buffer: (-len(buffer.shape), buffer.name))
    names = [b.name.removeprefix("grad_") for b in written if b.name.startswith("grad_")]
    return "_".join(["grad", *names[:2]]) if names else f"{_name(stage)}_backward"


def _free(stem: str, taken: set[str]) -> str:
    name = next(n for k in count(1) if (n := stem + f"_{k}" * (k > 1)) not in taken)
    taken.add(name)
    return name
