"""The state of a search in a few lines. Each view is bounded, so prompts do not grow with a run."""

import math
from dataclasses import dataclass
from statistics import geometric_mean
from textwrap import shorten

from warpwright.agents.floors import floor_us
from warpwright.agents.protocols import Situation
from warpwright.contract.candidate import Direction
from warpwright.contract.ledger import Candidate, Ledger
from warpwright.contract.readings import Timing
from warpwright.seeds_db import advice
from warpwright.seeds_db.library import Library
from warpwright.seeds_db.records import Seed, Structure

TRIALS_SHOWN = 4
DIRECTIONS_SHOWN = 8
CELLS_SHOWN = 4
KERNELS_SHOWN = 4
LESSONS_SHOWN = 3
WISHES_SHOWN = 4
DIAGNOSIS_LIFETIME = 6
"""How many trials a diagnosis is shown for."""
UNITS = {"energy": "J", "memory": "B"}


@dataclass(frozen=True)
class Advice:
    history: str = ""
    diagnosis: str = ""
    wishes: tuple[str, ...] = ()
    lessons: tuple[str, ...] = ()


def wishes(ledger: Ledger) -> tuple[str, ...]:
    """The user's own words: the request, which may say more than the contract, then messages."""
    texts = [ledger.request.request, *ledger.advice[-WISHES_SHOWN:]]
    return tuple(shorten(text, 400) for text in texts if text.strip())


def history(ledger: Ledger, direction: Direction) -> str:
    """A direction's last trials on one line."""
    trials = [c for c in ledger.candidates if c.direction == direction.id and c.origin == "model"]
    return "; ".join(trial_line(ledger, trial) for trial in trials[-TRIALS_SHOWN:])


def trial_line(ledger: Ledger, trial: Candidate) -> str:
    if not trial.correct:
        result = (trial.evaluation and trial.evaluation.verdict.fault) or "unusable"
    elif trial.parent and 0 < trial.cost < math.inf:
        parent = ledger.candidate(trial.parent)
        result = f"{parent.cost / trial.cost:.2f}x{_device_gain(parent, trial)}"
    else:
        result = "correct"
    return f"{shorten(trial.change, 70)} ({result})"


def diagnosis(ledger: Ledger) -> str:
    if not ledger.diagnoses:
        return ""
    last = ledger.diagnoses[-1]
    fresh = len(ledger.candidates) - last.after < DIAGNOSIS_LIFETIME
    return f"{shorten(last.finding, 200)} {shorten(last.advice, 320)}" if fresh else ""


def lessons(library: Library, situation: Situation) -> tuple[str, ...]:
    setup = situation.setup
    structure, target = Structure.of(setup, situation.trace), setup.contract.target
    seeds = [seed for _, seed in library.related(Seed, structure, target) if seed.device]
    won = [f"Won: {shorten(s.title, 70)} [{s.confidence}]" for s in seeds if s.origin == "model"]
    failed = advice.lessons(library, structure, target, setup.language, LESSONS_SHOWN)
    return (*won[:1], *(f"{lesson.text} [{lesson.confidence}]" for lesson in failed))


def standing(situation: Situation, candidate: Candidate) -> str:
    """A correct kernel's verdict. Its error is left out: slack is an invitation to cut corners."""
    cells = list(candidate.timings)[:CELLS_SHOWN]
    lines = [_cell_line(situation, candidate, cell) for cell in cells] or ["Correct; not timed."]
    kernels = candidate.evaluation.resources if candidate.evaluation else ()
    usage = [
        f"{kernel.name} {kernel.registers} regs, {(kernel.shared_bytes or 0) // 1024} KB shared"
        + (f", spills {kernel.spill_bytes} B" if kernel.spill_bytes else "")
        for kernel in {k.name: k for k in reversed(kernels) if k.registers}.values()
    ]
    return "\n".join([*lines, "; ".join(usage[:KERNELS_SHOWN])]).strip()


def roofline(situation: Situation) -> str:
    """What the first shape needs at least, and where the incumbents and the best kernel stand."""
    survey, cell = situation.survey, situation.setup.contract.cells[0].label
    facts = []
    if bound := survey.bounds.get(cell):
        facts.append(
            f"eager moves {bound.reference_bytes:.3g} bytes, the least is {bound.min_bytes:.3g}, "
            f"its matmuls take {bound.matmul_flops:.3g} FLOPs"
        )
    if ceilings := survey.baseline.ceilings:
        rate = max(ceilings.matmul_flops_per_second.values(), default=0)
        rate = ceilings.matmul_flops_per_second.get("bfloat16", rate)
        facts.append(f"ceilings {ceilings.bytes_per_second:.2g} B/s and {rate:.2g} 16-bit FLOP/s")
    facts += [
        f"{incumbent.name} {_cost(situation, incumbent.timings[cell].cost.value)}"
        for incumbent in survey.baseline.incumbents
        if cell in incumbent.timings
    ]
    return f"First shape: {'; '.join(facts)}."


def direction_lines(situation: Situation) -> list[str]:
    """The latest directions that were tried or are the model's, with how far each got."""
    ledger, cell = situation.ledger, situation.setup.contract.cells[0].label
    retired = {name for entry in ledger.diagnoses for name in entry.retire}
    lines = []
    for direction in ledger.directions:
        trials = [c for c in ledger.candidates if c.direction == direction.id]
        timings = [c.timings[cell] for c in trials if cell in c.timings]
        result = "correct" if any(c.correct for c in trials) else "failed" if trials else "untried"
        if fastest := min(timings, key=lambda timing: timing.cost.value, default=None):
            result = ", ".join([_cost(situation, fastest.cost.value), *_host_bound(fastest)])
        result += ", the best" if ledger.best and ledger.best.direction == direction.id else ""
        result += ", dead end" if direction.id in retired else ""
        if trials or direction.origin == "model":
            lines.append(f"{direction.id}: {shorten(direction.title, 80)} ({result})")
    return lines[-DIRECTIONS_SHOWN:]


def _cell_line(situation: Situation, candidate: Candidate, cell: str) -> str:
    timing, floor = candidate.timings[cell], floor_us(situation, cell)
    marks = [f"floor {floor:.4g} us"] if floor else []
    rivals = [pair[1] for pair in [situation.survey.best_incumbent(cell)] if pair]
    if (winner := situation.ledger.winners.get(cell)) and cell in winner.timings:
        rivals.append(winner.timings[cell])
    if rivals and (best := min(r.cost.value for r in rivals)) < timing.cost.value:
        marks.append(f"to beat {_cost(situation, best)}")
    marks += _host_bound(timing)
    if point := candidate.points.get(cell):
        marks.append(" ".join(f"{knob}={value}" for knob, value in point.items()))
    return f"{cell}: {_cost(situation, timing.cost.value)} ({'; '.join(marks)})"


def _host_bound(timing: Timing) -> list[str]:
    return [f"host-bound, device {timing.device_us.value:.3g} us"] * timing.host_bound


def _device_gain(parent: Candidate, trial: Candidate) -> str:
    """Where the host is the limit, its noise hides what a change did to the kernel."""
    pairs = [(parent.timings[c], t) for c, t in trial.timings.items() if c in parent.timings]
    if not any(timing.host_bound for pair in pairs for timing in pair):
        return ""
    gain = geometric_mean(old.device_us.value / new.device_us.value for old, new in pairs)
    return f", {gain:.2f}x on the device"


def _cost(situation: Situation, cost: float) -> str:
    return f"{cost:.4g} {UNITS.get(situation.setup.contract.objective, 'us')}"
