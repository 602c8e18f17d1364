"""The floor that a search aims at.

The survey's floor counts the reference's work. A reference that computes everything and masks
most of it away makes that far too high, which a design or a fast kernel then shows.
"""

from warpwright.agents.protocols import Situation
from warpwright.analysis import roofline

REFUTED = 0.8
"""An honest kernel may pass an estimate, but one below this part of it proves it wrong."""


def least_us(situation: Situation, moved: int, flops: int, dtype: str | None = "bfloat16") -> float:
    """The time of these bytes and matmul FLOPs at the ceilings; zero if those are unknown."""
    ceilings = situation.survey.baseline.ceilings
    work = roofline.Work(
        min_bytes=moved, reference_bytes=moved, matmul_flops=flops, flops=flops, matmul_dtype=dtype
    )
    tf32 = situation.setup.contract.tolerance.tf32
    return roofline.floor_us(work, ceilings, tf32) if ceilings else 0.0


def floor_us(situation: Situation, cell: str) -> float | None:
    """The first that no kernel has refuted: the design's, then that of the bytes alone."""
    bound = situation.survey.bounds.get(cell)
    if bound is None or not bound.floor_us:
        return None
    winner = situation.ledger.winners.get(cell)
    timing = winner.timings.get(cell) if winner else None
    by_bytes = least_us(situation, bound.min_bytes, 0)
    designed = bound.floor_us * _designed_share(situation)
    standing = [
        floor
        for floor in (designed, min(designed, by_bytes))
        if timing is None or timing.device_us.value >= REFUTED * floor
    ]
    return next(iter(standing), None)


def _designed_share(situation: Situation) -> float:
    """How far the model's leanest direction lowers the floor of the first cell."""
    first = situation.first_bound
    designs = [d for d in situation.ledger.directions if d.origin == "model"]
    if not (first and first.floor_us and designs):
        return 1.0
    share = min(least_us(situation, d.bytes_moved, d.flops) for d in designs) / first.floor_us
    return share if 0 < share < REFUTED else 1.0
