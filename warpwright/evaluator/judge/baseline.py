"""Timing the incumbents, and measuring the card's ceilings."""

import torch

from warpwright.contract.readings import Baseline, Incumbent, IncumbentName, Timing
from warpwright.evaluator.jobs import Context
from warpwright.evaluator.judge.contestant import Allowance, Contestant
from warpwright.evaluator.judge.examiner import Examiner
from warpwright.evaluator.judge.rehearsal import spare_cores
from warpwright.evaluator.judge.session import Session
from warpwright.evaluator.judge.timing import Side, Timer
from warpwright.evaluator.measure.card import Card
from warpwright.evaluator.measure.ceilings import load_libraries, measure_ceilings
from warpwright.evaluator.protocol import BaselineJob
from warpwright.evaluator.refusal import Refusal

_COMPILED: tuple[IncumbentName, ...] = ("compile", "max-autotune")
_TIMING_SECONDS = 300.0

Key = tuple[IncumbentName, str]


def measure_baseline(job: BaselineJob, context: Context) -> Baseline:
    session = Session(job.contract, context)
    if not session.on_gpu:
        return Baseline(
            contract_hash=job.contract.hash, machine=session.machine, seconds=session.seconds
        )
    cells, missing = session.largest_first, dict[Key, str]()
    eager = session.start_incumbent("eager", cells[0], _TIMING_SECONDS)
    workers: dict[Key, Contestant] = {("eager", cell.label): eager for cell in cells}
    compiled = () if job.contract.reference.is_kernel else _COMPILED
    waiting = [(name, cell) for cell in cells for name in compiled]
    ceilings = None
    while waiting or ceilings is None:
        wave, waiting = waiting[: spare_cores()], waiting[spare_cores() :]
        deadline = session.host.clock() + job.compile_seconds
        started = {
            (n, c.label): session.start_incumbent(n, c, job.compile_seconds) for n, c in wave
        }
        if ceilings is None:
            session.warm_up()
            with session.host.gpu("load libraries", shared=True):
                load_libraries()
            with session.host.gpu("ceilings"):
                ceilings = measure_ceilings()
                torch.cuda.empty_cache()
        for key, worker in started.items():
            if why := _await_compile(worker, deadline - session.host.clock(), job.compile_seconds):
                missing[key] = why
            else:
                workers[key] = worker
    card = Card()
    with session.measuring():
        timings = _time(session, card, workers, missing)
    names: tuple[IncumbentName, ...] = ("eager", *compiled)
    incumbents = tuple(
        Incumbent(
            name=name,
            timings={
                c.label: timings[name, c.label]
                for c in job.contract.cells
                if (name, c.label) in timings
            },
            missing={label: why for (owner, label), why in missing.items() if owner == name},
        )
        for name in names
    )
    return Baseline(
        contract_hash=job.contract.hash,
        machine=session.machine,
        incumbents=incumbents,
        ceilings=ceilings,
        conditions=card.conditions(session.own_processes),
        seconds=session.seconds,
    )


def _await_compile(worker: Contestant, seconds_left: float, cap: float) -> str | None:
    """Why a compile failed, if it did."""
    worker.allowance.left = max(seconds_left, 0)
    try:
        worker.settle()
    except Refusal as refusal:
        worker.close()
        return f"did not compile within {cap:g} s" if refusal.fault == "timeout" else refusal.reason
    worker.allowance = Allowance(_TIMING_SECONDS)
    return None


def _time(
    session: Session, card: Card, workers: dict[Key, Contestant], missing: dict[Key, str]
) -> dict[Key, Timing]:
    """Their results are judged too: a wrong `torch.compile` is no incumbent."""
    objective, timings = session.contract.objective, {}
    timer = Timer(session.bench, card, objective)
    for cell in session.largest_first:
        sides = {
            key: Side(
                Examiner(session.bench, worker, judges_values=key[0] != "eager"), trusted=True
            )
            for key, worker in workers.items()
            if key[1] == cell.label
        }
        timer.compare(session.trials(cell), list(sides.values()))
        for key, side in sides.items():
            if side.refusal:
                missing[key] = side.refusal.reason
            else:
                timings[key] = side.timing(objective)
    return timings
