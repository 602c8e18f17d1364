"""Timing the incumbents."""

import contextlib

from warpwright.contract.readings import Baseline, Incumbent, IncumbentName, Timing
from warpwright.evaluator.jobs import Context
from warpwright.evaluator.judge.contestant import Allowance, Contestant
from warpwright.evaluator.judge.examiner import Examiner
from warpwright.evaluator.judge.footprint import PROCESS_BYTES
from warpwright.evaluator.judge.session import Session
from warpwright.evaluator.judge.timing import Side, Timer
from warpwright.evaluator.measure.card import Card
from warpwright.evaluator.processes.cores import spare_cores
from warpwright.evaluator.protocol import BaselineJob
from warpwright.evaluator.refusal import Refusal

_COMPILED: tuple[IncumbentName, ...] = ("compile", "max-autotune")
_TIMING_SECONDS = 180.0

Key = tuple[IncumbentName, str]


def measure_baseline(job: BaselineJob, context: Context) -> Baseline:
    session = Session(job.contract, context)
    if not session.on_gpu:
        return Baseline(
            contract_hash=job.contract.hash, machine=session.machine, seconds=session.seconds
        )
    compiled = () if job.contract.reference.is_kernel else _COMPILED
    cells, missing = session.largest_first, dict[Key, str]()
    judging = session.judging_bytes(1 + len(compiled), len(compiled) * (len(cells) - 1))
    compiling = 2 * PROCESS_BYTES + len(compiled) * sum(f.compiling for f in session.footprints)
    session.reserve(compiling)
    eager = session.start_incumbent("eager", cells[0], _TIMING_SECONDS)
    workers: dict[Key, Contestant] = {("eager", cell.label): eager for cell in cells}
    waiting = [(name, cell) for cell in cells for name in compiled]
    while waiting:
        wave, waiting = waiting[: spare_cores()], waiting[spare_cores() :]
        deadline = session.host.clock() + job.compile_seconds
        started = {
            (n, c.label): session.start_incumbent(n, c, job.compile_seconds) for n, c in wave
        }
        session.warm_up()
        for key, worker in started.items():
            if why := _await_compile(worker, deadline - session.host.clock(), job.compile_seconds):
                missing[key] = why
            else:
                workers[key] = worker
    with contextlib.suppress(Refusal):  # its first window will fail too, and say why
        eager.settle()
    session.reserve(judging)
    session.warm_up()
    card = Card()
    with session.working("check the incumbents"):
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
    timer = Timer(session, card, objective)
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
