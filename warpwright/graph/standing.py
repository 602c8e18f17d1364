"""How the kernels of a run stand: against each other, the incumbents and the floor."""

import statistics
from dataclasses import dataclass

from warpwright.agents.floors import floor_us
from warpwright.agents.protocols import Situation
from warpwright.contract.candidate import Direction
from warpwright.contract.contract import BY_TIME
from warpwright.contract.ledger import Candidate, Origin
from warpwright.contract.readings import Evaluation

NEAR_FLOOR = 1.05
LAUNCH_US = 5.0
"""A launch and one cold trip to memory, which the floor leaves out and no kernel can."""
UNSEEN_BEHIND_THE_HOST = 0.15
"""Device time to gain, as a share of the host's, that a host-bound cell's noise would hide."""


@dataclass(frozen=True)
class Decision:
    kept: bool
    reason: str
    wins: tuple[str, ...] = ()


def decide(situation: Situation, direction: Direction, evaluation: Evaluation) -> Decision:
    """Keep or reject a judged kernel, and name the cells on which it is now the best."""
    cells = tuple(cell.label for cell in situation.setup.contract.cells)
    best, gate = situation.ledger.best, evaluation.gate
    if not evaluation.verdict.correct:
        kept = only_compiled(evaluation) and (best is None or not best.correct)
        return Decision(kept, evaluation.verdict.reason, cells if kept else ())
    if best is None or not best.correct:
        return Decision(True, "The first correct kernel.", cells)
    if gate is None:
        return _decide_untimed(situation, direction, evaluation, best, cells)
    no_worse = {cell for cell, gain in gate.cell_gains.items() if gate.keep and gain.value >= 1}
    return Decision(gate.keep, gate.reason, tuple(c for c in cells if c in {*gate.wins, *no_worse}))


def could_gain(situation: Situation, direction: Direction) -> bool:
    """Whether a direction's estimated traffic leaves room to beat the best kernel on some cell."""
    winners = situation.ledger.winners
    if not any(is_own(situation, winner) and winner.correct for winner in winners.values()):
        return True
    if not situation.timed:
        return False
    first = situation.first_bound
    excess = direction.bytes_moved / first.min_bytes if first and first.min_bytes else 1.0
    return not all(_unbeatable(situation, cell, excess) for cell in winners)


def at_floor(situation: Situation) -> bool:
    winners = situation.ledger.winners
    return bool(winners) and all(_unbeatable(situation, cell, 1.0) for cell in winners)


def moves_least_bytes(situation: Situation, candidate: Candidate) -> bool:
    """Whether, by estimate, no reformulation could move noticeably less."""
    bound = situation.first_bound
    return bound is not None and _estimate(situation, candidate) <= NEAR_FLOOR * bound.min_bytes


def speedup_so_far(situation: Situation) -> float | None:
    """Geomean over the cells of the best incumbent's cost over the best kernel's."""
    ratios = []
    for cell, candidate in situation.ledger.winners.items():
        incumbent, ours = situation.survey.best_incumbent(cell), candidate.timings.get(cell)
        if incumbent is None or ours is None or 0 in (ours.cost.value, incumbent[1].cost.value):
            return None
        ratios.append(incumbent[1].cost.value / ours.cost.value)
    return statistics.geometric_mean(ratios) if ratios else None


def is_incumbent(origin: Origin, direction: Direction) -> bool:
    """The user's kernel and a library call are there to be beaten: no library policy binds them."""
    return origin == "user" or (origin != "model" and direction.kind == "library")


def is_own(situation: Situation, candidate: Candidate) -> bool:
    return not is_incumbent(candidate.origin, situation.ledger.direction(candidate.direction))


def only_compiled(evaluation: Evaluation | None) -> bool:
    """No fault was found, but only a GPU could run the kernel, and there is none."""
    if evaluation is None or evaluation.machine.device is not None:
        return False
    return evaluation.verdict.fault == "unverified"


def best_times_us(situation: Situation) -> dict[str, float]:
    """The time to beat on each cell; nothing where the objective is not time."""
    winners = situation.ledger.winners.items() if _by_time(situation) else ()
    return {cell: best.timings[cell].cost.value for cell, best in winners if cell in best.timings}


def floors_us(situation: Situation) -> dict[str, float]:
    return {cell: b.floor_us for cell, b in situation.survey.bounds.items() if b.floor_us}


def _by_time(situation: Situation) -> bool:
    return situation.setup.contract.objective in BY_TIME


def _unbeatable(situation: Situation, cell: str, excess: float) -> bool:
    """Whether a kernel that moves `excess` times the least bytes has nothing to gain on `cell`."""
    timing = situation.ledger.winners[cell].timings.get(cell)
    bound, ceilings = situation.survey.bounds.get(cell), situation.survey.baseline.ceilings
    floor = floor_us(situation, cell)
    if not (_by_time(situation) and timing and ceilings and bound and floor):
        return False
    traffic_us = 1e6 * excess * bound.min_bytes / ceilings.bytes_per_second
    reachable_us = max(floor, traffic_us) if excess > 1 else floor
    slack_us = max((NEAR_FLOOR - 1) * reachable_us, LAUNCH_US)
    if timing.host_bound:
        slack_us = max(slack_us, LAUNCH_US + UNSEEN_BEHIND_THE_HOST * timing.cost.value)
    return timing.device_us.value <= reachable_us + slack_us


def _decide_untimed(
    situation: Situation,
    direction: Direction,
    evaluation: Evaluation,
    best: Candidate,
    cells: tuple[str, ...],
) -> Decision:
    """With no clock: by estimated traffic, then by the compiler's spills."""
    least = situation.first_bound.min_bytes if situation.first_bound else 0
    ours, theirs = (
        max(claim, least) for claim in (direction.bytes_moved, _estimate(situation, best))
    )
    than = f"than candidate {best.number}"
    if ours * NEAR_FLOOR < theirs:
        return Decision(True, f"Not timed. By estimate it moves fewer bytes {than}.", cells)
    if ours <= theirs and _spills(evaluation) < _spills(best.evaluation):
        return Decision(True, f"Not timed. It spills fewer registers {than}.", cells)
    return Decision(False, f"Not timed, and neither lighter by estimate nor leaner {than}.")


def _estimate(situation: Situation, candidate: Candidate) -> int:
    """The bytes that a kernel moves. One of the user's that leans on PyTorch counts as unfused."""
    bound = situation.first_bound
    if candidate.origin == "user" and candidate.exempt and bound:
        return bound.reference_bytes
    return situation.ledger.direction(candidate.direction).bytes_moved


def _spills(evaluation: Evaluation | None) -> int:
    return sum(kernel.spill_bytes or 0 for kernel in evaluation.resources) if evaluation else 0
