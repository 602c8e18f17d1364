"""Medians with bootstrap intervals, and the decision to keep a candidate. No torch, no GPU."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from warpwright.contract.readings import Estimate, Gate

MAX_LOSS = 0.03
"""No cell of a kept candidate may lose more than this, as it is ranked or as it is reported."""
_RESAMPLES = 2000


@dataclass(frozen=True)
class Costs:
    """One side's samples on one cell, grouped by the window in which they were taken."""

    windows: Sequence[Sequence[float]]
    resolution: float
    """The least relative difference that the instrument can tell from its own drift."""
    reported: "Costs | None" = None
    """What the user is told, where the side is ranked by something else."""

    @property
    def samples(self) -> NDArray[np.float64]:
        return np.concatenate([np.asarray(window, dtype=float) for window in self.windows])

    @property
    def drift(self) -> float:
        """How far the side differs from itself, between its even and its odd windows."""
        if len(self.windows) < 2:
            return 0.0
        even, odd = (np.median(np.concatenate(self.windows[start::2])) for start in (0, 1))
        return abs(math.log(even / odd))


def estimate(samples: Sequence[float] | NDArray[np.float64]) -> Estimate:
    values = np.asarray(samples, dtype=float)
    return _interval(float(np.median(values)), _medians(values, np.random.default_rng(0)))


def decide(sides: Mapping[str, tuple[Costs, Costs]]) -> Gate:
    """`sides` holds the candidate's costs and its rival's, by cell."""
    generator = np.random.default_rng(0)
    draws, gains, noises, losses = {}, {}, {}, {}
    for label, (ours, theirs) in sides.items():
        gains[label], draws[label] = _gain(ours, theirs, generator)
        both = [gains[label]]
        if ours.reported or theirs.reported:
            both.append(_gain(ours.reported or ours, theirs.reported or theirs, generator)[0])
        if lost := [1 - each.value for each in both if each.value < 1 - MAX_LOSS and each.high < 1]:
            losses[label] = max(lost)
        drift = math.hypot(ours.drift, theirs.drift) / 2
        noises[label] = max(ours.resolution, theirs.resolution, drift)
    geomean = math.exp(np.mean([math.log(gain.value) for gain in gains.values()]))
    gain = _interval(geomean, np.exp(np.mean(np.log(list(draws.values())), axis=0)))
    noise = math.hypot(*noises.values()) / len(noises)
    wins = tuple(c for c in gains if gains[c].low > 1 + noises[c] and c not in losses)
    measured = f"{gain.value:.3f}x ({gain.low:.3f} to {gain.high:.3f}; noise {noise:.1%})"
    if losses:
        worst = max(losses, key=lambda label: losses[label])
        reason = f"It loses {losses[worst]:.1%} at {worst}; over all cells, {measured}."
    elif gain.low > 1 + noise:
        reason = f"It gains {measured}."
    else:
        reason = f"Its gain does not clear the noise: {measured}."
    keep = not losses and gain.low > 1 + noise
    return Gate(keep=keep, reason=reason, gain=gain, cell_gains=gains, wins=wins, noise=noise)


def is_undecided(ours: Costs, theirs: Costs) -> bool:
    """Whether more samples of one cell could still turn it into a win, or save it from a loss."""
    gate = decide({"": (ours, theirs)})
    return any(gate.gain.low <= edge <= gate.gain.high for edge in (1 + gate.noise, 1 - MAX_LOSS))


def _gain(
    ours: Costs, theirs: Costs, generator: np.random.Generator
) -> tuple[Estimate, NDArray[np.float64]]:
    """With the bootstrap's draws."""
    draws = _medians(theirs.samples, generator) / _medians(ours.samples, generator)
    return _interval(float(np.median(theirs.samples) / np.median(ours.samples)), draws), draws


def _medians(values: NDArray[np.float64], generator: np.random.Generator) -> NDArray[np.float64]:
    resampled = generator.choice(values, size=(_RESAMPLES, len(values)))
    return np.asarray(np.median(resampled, axis=1))


def _interval(value: float, draws: NDArray[np.float64]) -> Estimate:
    low, high = np.quantile(draws, (0.025, 0.975))
    return Estimate(value=value, low=min(float(low), value), high=max(float(high), value))
