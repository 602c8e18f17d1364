"""`result.json`: what a run delivered and measured. It is a view of the ledger."""

from typing import Literal

from warpwright.contract.candidate import Direction
from warpwright.contract.contract import Contract
from warpwright.contract.ledger import (
    Bound,
    Candidate,
    Choice,
    Diagnosis,
    Failure,
    Ledger,
    Origin,
    Spend,
    Status,
    Stop,
)
from warpwright.contract.readings import (
    Ceilings,
    Conditions,
    Estimate,
    Evaluation,
    IncumbentName,
    KernelResources,
    Machine,
    Signature,
    Timing,
    Verdict,
)
from warpwright.contract.record import Record, digest
from warpwright.tools.start.returned_cuda import cuda_files


class ShapeResult(Record):
    """One cell. Whatever was not measured is `None` or absent, never zero."""

    cell: str
    signature: Signature | None = None
    candidate: int | None = None
    fallback: IncumbentName | None = None
    """The incumbent that `kernel.py` calls here, where no kernel of ours was as good."""
    reason: str = ""
    timing: Timing | None = None
    incumbents: dict[IncumbentName, Timing] = {}
    missing_incumbents: dict[IncumbentName, str] = {}
    best_incumbent: IncumbentName | None = None
    speedups: dict[IncumbentName, Estimate] = {}
    """Incumbent's cost over ours. Against the best, the interval is from interleaved samples;
    against the others, it spans the ends of the two intervals."""
    bound: Bound | None = None
    floor_ratio: float | None = None
    """Device time over the estimated floor."""


class Trial(Record):
    number: int
    parent: int | None
    direction: str
    origin: Origin
    change: str
    correct: bool
    kept: bool
    reason: str
    cost: float | None
    """Geomean over the cells of what the objective minimises."""
    points_tried: int
    seconds: float


class RunResult(Record):
    format: Literal[1] = 1
    id: str
    name: str
    status: Status
    request: str
    summary: str
    failure: Failure | None = None
    correct: bool = False
    """Whether `kernel.py` passed its checks as a whole; `verdict` says which could be run."""
    timed: bool = False
    speedup: float | None = None
    """Geomean over the cells against the best incumbent."""
    language: str | None = None
    stop: Stop | None = None
    stop_reason: str = ""
    contract_hash: str | None = None
    contract: Contract | None = None
    assumptions: tuple[str, ...] = ()
    machine: Machine | None = None
    conditions: Conditions | None = None
    ceilings: Ceilings | None = None
    shapes: tuple[ShapeResult, ...] = ()
    verdict: Verdict | None = None
    resources: tuple[KernelResources, ...] = ()
    notes: tuple[str, ...] = ()
    directions: tuple[Direction, ...] = ()
    trials: tuple[Trial, ...] = ()
    diagnoses: tuple[Diagnosis, ...] = ()
    spend: Spend = Spend()
    seconds: float = 0.0
    files: dict[str, str] = {}
    """The digest of each kernel file as it was delivered."""


def kernel_files(ledger: Ledger) -> dict[str, str]:
    return {"kernel.py": ledger.outcome.source, **cuda_files(ledger)} if ledger.outcome else {}


def summarise(ledger: Ledger) -> RunResult:
    """Of a run that has not finished, the shapes show the best candidates so far."""
    run, setup, outcome = ledger.run, ledger.setup, ledger.outcome
    final = outcome.final if outcome else None
    shapes = tuple(_shape(ledger, choice, final) for choice in _choices(ledger))
    return RunResult(
        id=run.id,
        name=run.name,
        status=run.status,
        request=ledger.request.request,
        summary=outcome.summary if outcome else run.summary,
        failure=run.failure,
        correct=final is not None and final.verdict.correct,
        timed=any(shape.timing for shape in shapes),
        speedup=outcome.speedup if outcome else None,
        language=outcome.language if outcome else setup.language if setup else None,
        stop=outcome.stop if outcome else None,
        stop_reason=outcome.stop_reason if outcome else "",
        contract_hash=setup.contract.hash if setup else None,
        contract=setup.contract if setup else None,
        assumptions=setup.assumptions if setup else (),
        machine=setup.machine if setup else None,
        conditions=final.conditions if final else None,
        ceilings=ledger.survey.baseline.ceilings if ledger.survey else None,
        shapes=shapes,
        verdict=final.verdict if final else None,
        resources=final.resources if final else (),
        notes=outcome.notes if outcome else (),
        directions=ledger.directions,
        trials=tuple(map(_trial, ledger.candidates)),
        diagnoses=ledger.diagnoses,
        spend=ledger.spend,
        seconds=ledger.seconds,
        files={name: digest(text) for name, text in kernel_files(ledger).items()},
    )


def _choices(ledger: Ledger) -> tuple[Choice, ...]:
    if ledger.outcome:
        return ledger.outcome.choices
    numbers = {cell: candidate.number for cell, candidate in ledger.winners.items()}
    cells = ledger.setup.contract.cells if ledger.setup else ()
    return tuple(Choice(cell=cell.label, candidate=numbers.get(cell.label)) for cell in cells)


def _shape(ledger: Ledger, choice: Choice, final: Evaluation | None) -> ShapeResult:
    cell, survey = choice.cell, ledger.survey
    peers = survey.baseline.incumbents if survey else ()
    incumbents = {peer.name: peer.timings[cell] for peer in peers if cell in peer.timings}
    best = min(incumbents, key=lambda name: incumbents[name].cost.value, default=None)
    timing = final.timings.get(cell) if final else None
    if final is None and choice.candidate is not None:
        timing = ledger.candidate(choice.candidate).timings.get(cell)
    if best and choice.rival:
        incumbents[best] = choice.rival
    speedups = {
        name: theirs.cost.over(timing.cost)
        for name, theirs in incumbents.items()
        if timing and timing.cost.low > 0
    }
    if best and choice.speedup:
        speedups[best] = choice.speedup
    bound = survey.bounds.get(cell) if survey else None
    floor = bound.floor_us if bound else None
    return ShapeResult(
        cell=cell,
        signature=ledger.setup.description.signatures.get(cell) if ledger.setup else None,
        candidate=choice.candidate,
        fallback=choice.incumbent,
        reason=choice.reason,
        timing=timing,
        incumbents=incumbents,
        missing_incumbents={p.name: p.missing[cell] for p in peers if cell in p.missing},
        best_incumbent=best,
        speedups=speedups,
        bound=bound,
        floor_ratio=timing.device_us.value / floor if timing and floor else None,
    )


def _trial(candidate: Candidate) -> Trial:
    shared = candidate.model_dump(include=set(Trial.model_fields))
    return Trial(
        **shared, correct=candidate.correct, cost=candidate.cost if candidate.timings else None
    )
