"""The profile job: hardware counters where they can be read, else the compiler and the clock."""

import math
from collections.abc import Sequence

import torch

from warpwright.analysis.devices import find_device
from warpwright.contract.errors import InputError, UnavailableError
from warpwright.contract.readings import Profile, Signature
from warpwright.contract.record import digest
from warpwright.contract.shapes import Cell
from warpwright.evaluator.backends import Launch
from warpwright.evaluator.jobs import Context
from warpwright.evaluator.judge.contestant import Allowance
from warpwright.evaluator.judge.examiner import Examiner
from warpwright.evaluator.judge.instruments import run_under
from warpwright.evaluator.judge.rehearsal import Rehearsal, plan
from warpwright.evaluator.judge.session import Session
from warpwright.evaluator.judge.timing import Side, Timer
from warpwright.evaluator.measure.card import Card
from warpwright.evaluator.profiling import ncu
from warpwright.evaluator.profiling.limiter import name_limiter
from warpwright.evaluator.protocol import ProfileJob
from warpwright.evaluator.refusal import Refusal
from warpwright.evaluator.toolkit import find_tool
from warpwright.evaluator.worker.messages import Program

_SECONDS = 120.0


class _NoCountersError(Exception):
    """Says why, in a clause."""


def profile(job: ProfileJob, context: Context) -> Profile:
    cells = {cell.label: cell for cell in job.contract.cells}
    if job.cell not in cells:
        raise InputError(f"The contract has no shape {job.cell}.", f"Use {' or '.join(cells)}.")
    session, cell = Session(job.contract, context), cells[job.cell]
    program = Program(source=job.source, language=job.language)
    try:
        launches = _compile(session, program, cell)
        try:
            source, note = "ncu", ""
            kernel, metrics = _count(job, session, cell)
        except _NoCountersError as reason:
            source, note = "compiler", f"No hardware counters: {reason}."
            kernel, metrics = _from_the_compiler(launches, session)
        if session.on_gpu:
            metrics |= _from_the_clock(session, program, cell, whole_call=source == "compiler")
    except Refusal as refusal:
        raise UnavailableError(f"The kernel cannot be profiled. {refusal.reason}") from refusal
    limiter, evidence = name_limiter(metrics)
    return Profile(
        candidate_hash=digest(job.source),
        cell=job.cell,
        source=source,
        kernel=kernel,
        limiter=limiter,
        evidence=evidence,
        metrics=metrics,
        note=note,
    )


def _compile(session: Session, program: Program, cell: Cell) -> Sequence[Launch]:
    requests = list(plan(session.contract, [cell]).values())
    rehearsal = Rehearsal(session.host, session.contract, program, requests, Allowance(_SECONDS))
    for result in rehearsal.results():
        if not isinstance(result, Refusal):
            return result.launches
        if not session.on_gpu:  # With one, the fault may lie in the fake tensors.
            raise result
    return ()


def _count(job: ProfileJob, session: Session, cell: Cell) -> tuple[str, dict[str, float]]:
    """The slowest kernel, by Nsight Compute's counters."""
    if not session.on_gpu:
        raise _NoCountersError("there is no GPU")
    if not job.counters:
        raise _NoCountersError("they were not asked for")
    if (tool := find_tool("ncu")) is None:
        raise _NoCountersError("ncu is not installed")
    prefix = ncu.command(tool)
    run = run_under(session.host, prefix, job.contract, cell, job.source, job.language, _SECONDS)
    if (found := ncu.slowest(ncu.parse(run.output))) is None:
        raise _NoCountersError(f"ncu read none ({ncu.complaint(run.output)})")
    return found


def _from_the_compiler(
    launches: Sequence[Launch], session: Session
) -> tuple[str, dict[str, float]]:
    """Of several kernels, the one that spills most, or else the one with most registers."""
    kernels = [(launch.resources, launch.grid) for launch in launches if launch.resources]
    if not kernels:
        return "", {}
    kernel, _ = max(kernels, key=lambda pair: (pair[0].spill_bytes or 0, pair[0].registers or 0))
    units = session.machine.multiprocessors or find_device(session.contract.target).multiprocessors
    grids = [math.prod(grid) for _, grid in kernels if grid]
    figures = {
        "registers": kernel.registers,
        "spill_bytes": kernel.spill_bytes,
        "shared_bytes": kernel.shared_bytes,
        "blocks_per_multiprocessor": max(grids) / units if grids else None,
    }
    return kernel.name, {name: value for name, value in figures.items() if value is not None}


def _from_the_clock(
    session: Session, program: Program, cell: Cell, whole_call: bool
) -> dict[str, float]:
    """The host's share, which no counter shows; with `whole_call`, time and bandwidth too."""
    session.reserve(session.judging_bytes(workers=1))
    worker = session.start(program, Allowance(_SECONDS))
    side = Side(Examiner(session.bench, worker, judges_values=False))
    session.warm_up()
    with session.working("check a profiled kernel"):
        Timer(session, Card(), "latency").compare(session.trials(cell), [side])
    paid = side.timing("latency").cost.value
    metrics = {"host_pct": max(100 * (1 - side.device_us / paid), 0.0)}
    if whole_call:
        peak = find_device(session.contract.target).peaks.bytes_per_second
        rate = _tensor_bytes(session.description.signatures[cell.label]) / side.device_us * 1e6
        metrics |= {"duration_us": side.device_us, "achieved_bandwidth_pct": 100 * rate / peak}
    return metrics


def _tensor_bytes(signature: Signature) -> int:
    read = (*signature.inputs, *signature.parameters)
    written = (*signature.outputs, *(spec for spec in read if spec.name in signature.mutated))
    specs = (*read, *written)
    return sum(math.prod(spec.shape) * int(getattr(torch, spec.dtype).itemsize) for spec in specs)
