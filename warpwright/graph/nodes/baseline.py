"""Baseline: time the incumbents, trace the reference and work out each cell's floor."""

from concurrent.futures import ThreadPoolExecutor

from warpwright.analysis import roofline
from warpwright.analysis.devices import find_device
from warpwright.analysis.opgraph import Trace
from warpwright.contract.contract import Tf32
from warpwright.contract.ledger import Bound, Setup, Survey
from warpwright.contract.readings import Baseline, Ceilings
from warpwright.evaluator.protocol import BaselineJob
from warpwright.graph.context import RunContext
from warpwright.graph.state import State


def baseline(run: RunContext, state: State) -> State:
    setup = run.store.ledgers.setup(run.id)
    assert setup, "intake comes first"
    with ThreadPoolExecutor(1) as pool:
        tracing = pool.submit(run.trace, setup)
        measured = run.once("baseline", Baseline, lambda: _measure(run, setup))
        trace = tracing.result()
    cells = [cell.label for cell in setup.contract.cells if trace.variant_for(cell.label)]
    tf32 = setup.contract.tolerance.tf32
    bounds = {cell: _bound(trace, cell, measured.ceilings, tf32) for cell in cells}
    run.record(Survey(baseline=measured, bounds=bounds, trace_failure=trace.failure))
    return {"turn": "go on"}


def _measure(run: RunContext, setup: Setup) -> Baseline:
    contract, machine = setup.contract, setup.machine
    if machine.device is None:
        ceilings = find_device(contract.target).ceilings()
        return Baseline(contract_hash=contract.hash, machine=machine, ceilings=ceilings, seconds=0)
    if cached := run.store.baselines.get(contract, machine):
        run.note("The incumbents' timings come from an earlier run of this contract on this GPU.")
        return cached
    measured = run.run(BaselineJob(contract=contract))
    run.store.baselines.put(measured)
    return measured


def _bound(trace: Trace, cell: str, ceilings: Ceilings | None, tf32: Tf32) -> Bound:
    work = roofline.work(trace, cell)
    return Bound(
        min_bytes=work.min_bytes,
        reference_bytes=work.reference_bytes,
        flops=work.flops,
        matmul_flops=work.matmul_flops,
        matmul_dtype=work.matmul_dtype,
        floor_us=roofline.floor_us(work, ceilings, tf32) if ceilings else None,
    )
