"""The built-in algorithmist and implementer: from a trace to ranked directions and their files."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count

from warpwright.analysis.devices import find_device
from warpwright.analysis.dtypes import HALF
from warpwright.analysis.opclasses import op_class
from warpwright.analysis.opgraph import OpGraph, Trace, Variant
from warpwright.analysis.roofline import Work, work
from warpwright.contract.candidate import Direction, Draft
from warpwright.contract.contract import Contract
from warpwright.contract.errors import NotFoundError
from warpwright.synthesis.attention import products_in_attention, with_attention
from warpwright.synthesis.emit.kernel import Setting
from warpwright.synthesis.emit.module import Scheduled, write_module
from warpwright.synthesis.epilogues import fused
from warpwright.synthesis.fusion import in_place
from warpwright.synthesis.ir.expr import Mix, Unsupported, find
from warpwright.synthesis.ir.ops import COMPARISONS
from warpwright.synthesis.ir.program import Call, Program, Stage
from warpwright.synthesis.lowering.builder import Strategy
from warpwright.synthesis.lowering.lower import lower
from warpwright.synthesis.rewrites import rewritten
from warpwright.synthesis.schedules import Schedule, bytes_moved, schedules_for

MOST_KERNELS = 48
"""A graph that falls into more pieces than this has nothing to gain from them."""
SIGNIFICANT = 0.05
"""A stage that moves a smaller share of the bytes is not worth a direction of its own."""
BALANCE = 200
"""Matmul operations that take about as long as moving one byte."""
_AFFIXES = re.compile(r"native_|_forward|_with_indices")
_PLAIN = {
    *[
        "add",
        "sub",
        "mul",
        "div",
        "neg",
        "pow",
        "cat",
        "flip",
        "where",
        "clamp",
        "slices",
        "carried",
    ],
    *COMPARISONS,
}
_AROUND_THE_LIBRARY = {
    "library": ", around the library's products",
    "channels-last": ", around the library's channels-last convolution",
}


def propose(trace: Trace, contract: Contract, multiprocessors: int) -> tuple[Direction, ...]:
    """The directions that rules can take, the most promising first."""
    return tuple(direction for direction, _ in _options(trace, contract, multiprocessors))


def implement(trace: Trace, contract: Contract, multiprocessors: int, direction_id: str) -> Draft:
    for direction, draft in _options(trace, contract, multiprocessors):
        if direction.id == direction_id:
            return draft
    raise NotFoundError(f"No built-in direction is named {direction_id}.")


def _options(
    trace: Trace, contract: Contract, multiprocessors: int
) -> list[tuple[Direction, Draft]]:
    return _cached(trace.model_dump_json(), contract.model_dump_json(), multiprocessors)


@lru_cache(maxsize=8)
def _cached(
    trace_json: str, contract_json: str, multiprocessors: int
) -> list[tuple[Direction, Draft]]:
    trace, contract = (
        Trace.model_validate_json(trace_json),
        Contract.model_validate_json(contract_json),
    )
    options: dict[str, tuple[Direction, Draft]] = {}
    for direction, draft in _generate(trace, contract, multiprocessors):
        options.setdefault(draft.source.partition("\nimport ")[2], (direction, draft))
    return list(options.values())


@dataclass(frozen=True)
class _Plan:
    """One variant, fused, with the schedules worth trying for each of its stages."""

    graph: OpGraph
    program: Program
    setting: Setting
    choices: dict[int, list[Schedule]]

    def stage(self, number: int) -> Stage:
        stage = self.program.steps[number]
        assert isinstance(stage, Stage)
        return stage

    def chosen(self, preferred: Schedule) -> dict[int, Schedule]:
        return {n: preferred if preferred in own else own[0] for n, own in self.choices.items()}

    def traffic(self, chosen: dict[int, Schedule]) -> dict[int, int]:
        return {
            number: sum(buffer.nbytes.at(self.setting.sizes) for buffer in step.reads | step.writes)
            if isinstance(step, Call)
            else bytes_moved(step, chosen[number], self.setting)
            for number, step in enumerate(self.program.steps)
        }

    def candidates(self) -> list[Schedule]:
        """The schedules of the stages that matter, the busiest stage's first."""
        traffic = self.traffic({number: own[0] for number, own in self.choices.items()})
        ranked = sorted(self.choices, key=lambda n: (not self.stage(n).multiplies, -traffic[n]))
        large = [n for n in ranked if traffic[n] >= SIGNIFICANT * sum(traffic.values())] or ranked[
            :1
        ]
        others = (schedule for number in large for schedule in self.choices[number][1:])
        return list(dict.fromkeys([self.choices[ranked[0]][0], *others]))


def _plan(graph: OpGraph, setting: Setting, strategy: Strategy) -> _Plan:
    program = lower(graph, setting.sizes, strategy)
    if len(program.steps) > 8 * MOST_KERNELS:
        raise Unsupported("the graph falls into too many stages")
    program = in_place(fused(with_attention(program)))
    stages = {n: step for n, step in enumerate(program.steps) if isinstance(step, Stage)}
    if not 0 < len(stages) <= MOST_KERNELS:
        raise Unsupported("the graph falls into no kernel, or too many")
    return _Plan(graph, program, setting, {n: schedules_for(s, setting) for n, s in stages.items()})


def _lowerable(variant: Variant) -> OpGraph:
    """The rewritten graph, unless it turns out to have no rules, as a loop that is not linear."""
    graph = rewritten(variant.graph)
    if graph is not variant.graph:
        try:
            lower(graph, next(iter(variant.sizes.values())), Strategy())
        except Unsupported:
            return variant.graph
    return graph


def _attention(graph: OpGraph, setting: Setting) -> frozenset[str]:
    """The products that turn out to be attention when every one is given the chance."""
    products = frozenset(node.name for node in graph.nodes if op_class(node) == "matmul")
    if len(products) < 2:
        return frozenset()
    trial = lower(graph, setting.sizes, Strategy(attention=products))
    return products_in_attention(with_attention(trial))


def _strategies(graph: OpGraph, contract: Contract) -> dict[str, Strategy]:
    """By the suffix that they give a direction's id."""
    strategies = {"": Strategy(own_products=True)}
    if contract.constraints.libraries == "matmul":
        convolved = {n.type.dtype for n in graph.nodes if n.type and n.family == "convolution"}
        if convolved & {*HALF} or (convolved and contract.tolerance.tf32 != "none"):
            strategies["channels-last"] = Strategy(channels_last=True)
        strategies["library"] = Strategy()
    return strategies


def _generate(
    trace: Trace, contract: Contract, multiprocessors: int
) -> Iterator[tuple[Direction, Draft]]:
    if not trace.variants:
        return
    device, tf32 = find_device(contract.target), contract.tolerance.tf32
    may_cooperate = not (contract.constraints.no_atomics or contract.constraints.deterministic)
    graphs = [_lowerable(variant) for variant in trace.variants]
    settings = [
        Setting(variant.sizes, device, multiprocessors, may_cooperate) for variant in trace.variants
    ]
    try:
        attention = list(map(_attention, graphs, settings))
    except Unsupported:
        return
    needed = work(trace, contract.cells[0].label)
    for suffix, strategy in _strategies(graphs[0], contract).items():
        with contextlib.suppress(Unsupported):
            sized = replace(strategy, multiprocessors=multiprocessors, tf32=tf32)
            plans = [
                _plan(graph, setting, replace(sized, attention=products))
                for graph, setting, products in zip(graphs, settings, attention, strict=True)
            ]
            for schedule in plans[0].candidates():
                direction = _direction(plans[0], schedule, suffix, needed)
                taken: set[str] = set()
                variants = [_scheduled(plan, schedule, taken) for plan in plans]
                yield (
                    direction,
                    write_module(variants, contract, f"{direction.title}. {direction.rationale}"),
                )


def _direction(plan: _Plan, schedule: Schedule, suffix: str, needed: Work) -> Direction:
    moved = sum(plan.traffic(plan.chosen(schedule)).values())
    kind = f"{schedule.kind}+{suffix}" if suffix else schedule.kind
    return Direction(
        id=kind,
        kind=kind,
        title=schedule.title + _AROUND_THE_LIBRARY.get(suffix, ""),
        rationale=schedule.rationale,
        bytes_moved=moved,
        flops=needed.flops,
        expected_gain=(needed.reference_bytes + needed.matmul_flops / BALANCE)
        / max(moved + needed.matmul_flops / BALANCE, 1),
    )


def _scheduled(plan: _Plan, preferred: Schedule, taken: set[str]) -> Scheduled:
    launches = {}
    for number, schedule in plan.chosen(preferred).items():
        stage = plan.stage(number)
        launches[number] = schedule.emit(_name(stage, taken), stage, plan.setting)
    return Scheduled(plan.graph, plan.program, launches)


def _name(stage: Stage, taken: set[str]) -> str:
    """A kernel is named after its most telling operators."""
    words = [_AFFIXES.sub("", operator).strip("_") for operator in stage.origins]
    telling = [word for word in words if word not in _PLAIN] or words or ["copy"]
    stem = "_".join(dict.fromkeys(telling[:1] + telling[1:][-2:]))
    stem = "attention" if find(Mix, stage.values) else stem
    name = next(n for k in count(1) if (n := stem + f"_{k}" * (k > 1)) not in taken)
    taken.add(name)
    return name
