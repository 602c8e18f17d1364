"""Ledgers with made-up readings, for testing what is delivered from them."""

from datetime import UTC, datetime
from types import ModuleType

from warpwright.contract.candidate import Direction
from warpwright.contract.contract import Contract, Reference
from warpwright.contract.ledger import Bound, Candidate, Choice, Ledger, Outcome, Run, Setup, Survey
from warpwright.contract.readings import (
    Baseline,
    Ceilings,
    Description,
    Estimate,
    Evaluation,
    Gate,
    Incumbent,
    KernelResources,
    Machine,
    Precision,
    Signature,
    TensorSpec,
    Timing,
    Verdict,
)
from warpwright.contract.request import Budget, RunRequest
from warpwright.contract.shapes import Cell, SizeRange
from warpwright.delivery.kernel import assemble

MODEL = """\
import torch
from torch import nn

SHIFT = 0.5


class Model(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(hidden))

    def forward(self, x, residual):
        total = x + residual
        return total * self.weight + SHIFT, total
"""
TASK = f"""{MODEL}

tokens = 4096
hidden = 8


def get_inputs():
    return [torch.randn(tokens, hidden), torch.randn(tokens, hidden)]


def get_init_inputs():
    return [hidden]
"""
TOKENS = (4096, 256, 16)
CELLS = tuple(f"tokens={tokens}" for tokens in TOKENS)


def kernel_source(name):
    """A kernel file in the generator's style. It notes its name on each result."""
    return f'''"""The {name} kernel."""

{MODEL}

CONFIG = {{"name": "{name}"}}


def scaled(total, weight):
    # Shared by every kernel.
    return total * weight + SHIFT


def launch(x, residual, weight, CONFIG):
    total = x + residual
    out = scaled(total, weight)
    out.ran = CONFIG["name"]
    return out, total


class ModelNew(Model):
    def forward(self, x, residual):
        return launch(x, residual, self.weight, CONFIG=CONFIG)
'''


def load(source):
    module = ModuleType("kernel")
    exec(compile(source, "kernel.py", "exec"), vars(module))
    return module


def estimate(value):
    return Estimate(value=value, low=value * 0.99, high=value * 1.01)


def timings(*microseconds):
    return {
        cell: Timing(device_us=estimate(us), wall_us=estimate(us), cost=estimate(us), samples=50)
        for cell, us in zip(CELLS, microseconds, strict=True)
    }


def _setup(machine, task):
    def signature(tokens):
        x, residual = (
            TensorSpec(name=name, shape=(tokens, 8), dtype="float32", position=position)
            for position, name in enumerate(("x", "residual"))
        )
        weight = TensorSpec(name="weight", shape=(8,), dtype="float32")
        outputs = tuple(
            TensorSpec(name=f"output[{n}]", shape=x.shape, dtype=x.dtype) for n in (0, 1)
        )
        return Signature(inputs=(x, residual), parameters=(weight,), outputs=outputs)

    return Setup(
        contract=Contract(
            reference=Reference(source=task),
            cells=tuple(Cell(overrides={"tokens": tokens}) for tokens in TOKENS),
            ranges=(SizeRange(name="tokens", low=16, high=4096),),
        ),
        description=Description(
            constants={"tokens": 4096, "hidden": 8},
            signatures=dict(zip(CELLS, map(signature, TOKENS), strict=True)),
            small_cells=(Cell(overrides={"tokens": 7}),) * 3,
        ),
        machine=machine,
        language="triton",
        budget=Budget(),
        assumptions=("No dtype is given, so it is float32.",),
    )


def _survey(machine):
    incumbents = (
        Incumbent(name="eager", timings=timings(1200, 80, 9)),
        Incumbent(name="compile", timings=timings(300, 24, 12)),
        Incumbent(name="max-autotune", missing={CELLS[0]: "it did not compile within 60 s."}),
    )
    ceilings = Ceilings(
        bytes_per_second=3e12, matmul_flops_per_second={"bfloat16": 7e14}, measured=True
    )
    return Survey(
        baseline=Baseline(
            contract_hash="",
            machine=machine,
            incumbents=incumbents if machine.device else (),
            ceilings=ceilings if machine.device else None,
            seconds=1,
        ),
        bounds={
            cell: Bound(
                min_bytes=n * 132_000,
                reference_bytes=n * 800_000,
                flops=n * 99_000,
                floor_us=n * 0.044,
            )
            for cell, n in zip(CELLS, TOKENS, strict=True)
        },
    )


def _evaluation(machine, times, correct=True, **more):
    verdict = Verdict(
        correct=correct,
        reason="It matches the reference." if correct else "Output 0 is wrong from row 64 on.",
        precision=(
            Precision(output="output 0", error=3.9e-3, reference_error=5.2e-3, allowed=2.3e-2),
        ),
        checks=("fresh inputs", "poisoned outputs", "hidden sizes"),
        not_checked=("memory errors: compute-sanitizer is not installed",),
    )
    return Evaluation(
        contract_hash="",
        candidate_hash="",
        machine=machine,
        verdict=verdict,
        timings=timings(*times) if machine.device and correct else {},
        resources=(KernelResources(name="fused", target="sm_90", registers=48, spill_bytes=0),),
        seconds=2,
        **more,
    )


def searched(sources=None, timed=True, task=TASK, request="Fuse the residual add into the scale."):
    """A run whose search has ended: trials 1 and 3 were kept, and trial 2 was wrong."""
    machine = Machine(device="Made-up GPU" if timed else None, versions={"torch": "2.11"})
    sources = {1: kernel_source("first"), 2: "", 3: kernel_source("third")} | (sources or {})
    trials = ((1, (260, 20, 14), CELLS), (2, (), ()), (3, (200, 22, 14), CELLS[:1]))
    now = datetime(2026, 1, 2, 3, 4, tzinfo=UTC)
    return Ledger(
        run=Run(id="r1", name="scaled_sum", status="running", created_at=now, updated_at=now),
        request=RunRequest(request=request),
        setup=_setup(machine, task),
        survey=_survey(machine),
        directions=(
            Direction(
                id="fuse",
                kind="fuse",
                title="One block a row",
                rationale="Each input is read once, and the sum never goes to memory twice.",
                bytes_moved=540_672_000,
                flops=1,
                expected_gain=6.1,
            ),
        ),
        candidates=tuple(
            Candidate(
                number=number,
                parent=None if number == 1 else 1,
                direction="fuse",
                change=f"Change {number}",
                source=sources[number],
                diff="@@ -1 +1 @@\n-BLOCK = 1\n+BLOCK = 2\n",
                kept=bool(wins),
                reason="It is faster." if wins else "Output 0 is wrong from row 64 on.",
                evaluation=_evaluation(machine, times, correct=bool(wins)),
                wins=wins,
            )
            for number, times, wins in trials
        ),
        phase_seconds={"evaluator": 41.0},
    )


def choices(*runners):
    return tuple(
        Choice(cell=cell, candidate=runner)
        if isinstance(runner, int)
        else Choice(cell=cell, incumbent=runner, reason="Ours was slower there.")
        for cell, runner in zip(CELLS, runners, strict=True)
    )


def finished(*runners, **options):
    ledger, chosen = searched(**options), choices(*(runners or (3, 1, "eager")))
    machine = ledger.setup.machine
    gains = dict(zip(CELLS, map(estimate, (1.5, 1.2, 1.0)), strict=True))
    gate = Gate(keep=True, reason="", gain=estimate(1.216), cell_gains=gains, noise=0.01)
    rivals = {"gate": gate, "rival_timings": timings(303, 24, 9)} if machine.device else {}
    if machine.device:
        beside = rivals["rival_timings"]
        chosen = tuple(
            c.model_copy(update={"rival": beside[c.cell], "speedup": gains[c.cell]}) for c in chosen
        )
    outcome = Outcome(
        stop="floor",
        stop_reason="It is close to the floor.",
        summary="The kernel is correct.",
        choices=chosen,
        source=assemble(ledger, chosen),
        final=_evaluation(machine, (202, 20, 9), **rivals),
        speedup=1.216 if machine.device else None,
    )
    run = ledger.run.model_copy(update={"status": "done"})
    return ledger.model_copy(update={"run": run, "outcome": outcome})
