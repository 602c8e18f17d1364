"""The built-in algorithmist and implementer: from a trace to ranked directions and their files."""

import contextlib
from collections.abc import Iterator
from functools import lru_cache

from warpwright.analysis.devices import find_device
from warpwright.analysis.opgraph import Trace
from warpwright.analysis.roofline import Work, work
from warpwright.contract.candidate import Direction, Draft
from warpwright.contract.contract import Contract
from warpwright.contract.errors import NotFoundError
from warpwright.synthesis.emit.kernel import Setting
from warpwright.synthesis.emit.module import write_module
from warpwright.synthesis.ir.expr import Unsupported
from warpwright.synthesis.planning import INCUMBENT, Design, designs
from warpwright.synthesis.schedules import ATTENTION, Schedule
from warpwright.synthesis.training.designs import training_designs

BALANCE = 200
"""Matmul operations that take about as long as moving one byte."""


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


def _generate(
    trace: Trace, contract: Contract, multiprocessors: int
) -> Iterator[tuple[Direction, Draft]]:
    if not trace.variants:
        return
    device = find_device(contract.target)
    may_cooperate = not (contract.constraints.no_atomics or contract.constraints.deterministic)
    graphs = [variant.graph for variant in trace.variants]
    settings = [
        Setting(variant.sizes, device, multiprocessors, may_cooperate) for variant in trace.variants
    ]
    needed = work(trace, contract.cells[0].label)
    with contextlib.suppress(Unsupported):
        for design in (training_designs if contract.backward else designs)(
            graphs, settings, contract
        ):
            with contextlib.suppress(Unsupported):
                yield from _drafts(design, contract, needed)


def _drafts(design: Design, contract: Contract, needed: Work) -> Iterator[tuple[Direction, Draft]]:
    if design.suffix == INCUMBENT:
        yield _incumbent(design, contract, needed)
        return
    if not all(any(part.choices for part in plan.passes) for plan in design.plans):
        raise Unsupported("the graph falls into no kernel")
    beside_library = design.suffix in ("library", "channels-last") and not contract.backward
    tries_one = beside_library or design.suffix == "some-library"
    for schedule in design.plans[0].candidates()[: 1 if tries_one else None]:
        direction = _direction(design, schedule, needed)
        if beside_library and design.plans[0].only_moves:
            direction = direction.model_copy(update={"kind": "library"})
        taken: set[str] = set()
        variants = [plan.scheduled(schedule, taken) for plan in design.plans]
        summary = f"{direction.title}. {direction.rationale}"
        yield direction, write_module(variants, contract, summary)


def _incumbent(design: Design, contract: Contract, needed: Work) -> tuple[Direction, Draft]:
    title = "Call PyTorch's scaled-dot-product attention"
    rationale = "The reference is that attention written out, and the library's kernel may be best."
    fields = {"id": INCUMBENT, "kind": "library", "title": title, "rationale": rationale}
    taken: set[str] = set()
    variants = [plan.scheduled(ATTENTION, taken) for plan in design.plans]
    direction = _direction(design, ATTENTION, needed).model_copy(update=fields)
    return direction, write_module(variants, contract, f"{title}. {rationale}")


def _direction(design: Design, schedule: Schedule, needed: Work) -> Direction:
    moved = sum(sum(part.traffic(schedule).values()) for part in design.plans[0].passes)
    kind = f"{schedule.kind}+{design.suffix}" if design.suffix else schedule.kind
    return Direction(
        id=kind,
        kind=kind,
        title=schedule.title + design.addition,
        rationale=schedule.rationale,
        bytes_moved=moved,
        flops=needed.flops,
        expected_gain=(needed.reference_bytes + needed.matmul_flops / BALANCE)
        / max(moved + needed.matmul_flops / BALANCE, 1),
    )
