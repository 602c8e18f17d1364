"""Timing several implementations of one cell in turn, on the same buffers and the same core."""

import ctypes
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from warpwright.contract.contract import BY_TIME, Objective
from warpwright.contract.readings import Timing
from warpwright.evaluator.judge.bench import Answer
from warpwright.evaluator.judge.examiner import Examiner
from warpwright.evaluator.judge.session import Session
from warpwright.evaluator.judge.trials import Trials
from warpwright.evaluator.measure.card import Card
from warpwright.evaluator.measure.gate import Costs, estimate, is_undecided
from warpwright.evaluator.refusal import Refusal
from warpwright.evaluator.worker.messages import Style

_LONG_US = 500.0
_ROUNDS, _MAX_ROUNDS = 3, 6
_SAMPLES_A_ROUND, _FEWEST = 8, 2
_MICROSECONDS_A_ROUND = 8000
"""A long kernel needs few samples: its time varies little."""
_WALL_FRAMES = 4
_MAX_LEAD_IN = 30
_HOST_WINDOWS_IF_CLOSE, _CLOSE = 3, 0.75
_CLEAR_LOSS = 1.3
_DEVICE_RESOLUTION, _EVENT_RESOLUTION_US = 0.01, 0.15
_HOST_RESOLUTION = 0.03
_ENERGY_RESOLUTION = 0.015
_ENERGY_SECONDS, _ENERGY_SETTLING_SECONDS = 1.6, 0.3
_SHORTEST_STREAM = 0.35
"""A warm L2 can speed a stream of calls up, but not beyond this share of its expected time."""
_MEMORY_RESOLUTION = 0.001
_FAR_BELOW_FLOOR = 0.7
_UNACCOUNTED_SHARE, _UNACCOUNTED_US = 0.25, 60.0
"""By how much a call may seem longer to the judge than to its worker."""
_MOST_SECOND_LOOKS, _PAUSE_SECONDS = 20, 0.005
"""A busy host delays calls for a while. A false claim stays false however often it is checked."""
_COLD_HOST = 4
"""How much longer the host takes over a call alone than over one in a loop."""
_ROUND_TRIP_SECONDS, _FLUSH_SECONDS = 3e-3, 600e-6
_OTHER_WORK = 0.02
"""A round that moves every side by this much had other work to do."""
_FRESH_SHARE, _FRESH_US = 1.5, 30.0
_MORE_FIRST_SIGHTS = 4


@dataclass
class Side:
    """One implementation, and its samples on one cell, a list for each window."""

    examiner: Examiner
    exempt: bool = False
    trusted: bool = False
    """A rival or an incumbent: if it fails, it drops out and the timing goes on."""
    refusal: Refusal | None = None
    device: list[list[float]] = field(default_factory=list)
    wall: list[list[float]] = field(default_factory=list)
    host: list[list[float]] = field(default_factory=list)
    joules: list[list[float]] = field(default_factory=list)
    first_sights: list[float] = field(default_factory=list)
    unclaimed: list[float] = field(default_factory=list)
    """For each wall window, microseconds a call that the judge waited beyond the claimed time."""
    peak_bytes: int = 0
    flags: list[str] = field(default_factory=list)

    @property
    def device_us(self) -> float:
        return _median(self.device)

    @property
    def host_bound(self) -> bool:
        return _median(self.host) > self.device_us

    @property
    def may_be_host_bound(self) -> bool:
        return _median(self.host) > _CLOSE * self.device_us

    @property
    def is_long(self) -> bool:
        """Whether its host and wall times are asides, for which one round will do."""
        return self.device_us > _LONG_US and not self.may_be_host_bound

    def calls_a_round(self, fewest: int) -> int:
        return max(min(_SAMPLES_A_ROUND, math.ceil(_MICROSECONDS_A_ROUND / self.device_us)), fewest)

    def costs(self, objective: Objective) -> Costs:
        if objective == "energy":
            return Costs(self.joules, _ENERGY_RESOLUTION)
        if objective == "memory":
            return Costs([[max(self.peak_bytes, 1)]], _MEMORY_RESOLUTION)
        if self.host_bound:
            return Costs(self.host, _HOST_RESOLUTION)
        return Costs(self.device, max(_DEVICE_RESOLUTION, _EVENT_RESOLUTION_US / self.device_us))

    def ranked(self, objective: Objective) -> Costs:
        """What the gate compares. A CUDA graph pays the device's time alone, so that counts too."""
        if objective not in BY_TIME or not self.host_bound:
            return self.costs(objective)
        means = [[blend(sample, self.device_us) for sample in window] for window in self.host]
        return Costs(means, _HOST_RESOLUTION, reported=self.costs(objective))

    def timing(self, objective: Objective) -> Timing:
        return Timing(
            device_us=estimate(_flat(self.device)),
            wall_us=estimate(_flat(self.wall)),
            host_us=estimate(_flat(self.host)),
            host_bound=self.host_bound,
            samples=len(_flat(self.device)),
            joules=estimate(_flat(self.joules)) if self.joules else None,
            peak_bytes=self.peak_bytes,
            cost=estimate(self.costs(objective).samples),
            flags=tuple(self.flags),
        )

    def charge(self, microseconds: float, flag: str) -> None:
        """Replace what its worker claimed by what the judge has reason to believe."""
        extra = microseconds - self.device_us
        self.device = [[sample + extra for sample in window] for window in self.device]
        self.wall = [[max(sample, microseconds) for sample in window] for window in self.wall]
        self.flags.append(flag)


class Timer:
    def __init__(self, session: Session, card: Card, objective: Objective) -> None:
        self._bench, self._host = session.bench, session.host
        self._card, self._objective = card, objective
        self._core: int | None = None

    def compare(self, trials: Trials, sides: Sequence[Side], floor_us: float | None = None) -> None:
        """Fill in the sides' samples. A candidate comes first, and its rival, if any, second."""
        self._refill(trials)
        for side in sides:
            self._window(side, "device", frames=1)  # loads code and fills the allocator
        torch.cuda.synchronize()
        with self._host.gpu("time the incumbents" if sides[0].trusted else "time a candidate"):
            self._core = ctypes.CDLL(None).sched_getcpu()
            self._sample(trials, sides)
            for side in sides:
                if not side.trusted:
                    self._cross_check(side, sides, floor_us)
                    self._check_first_sights(trials, side)
            if self._objective == "energy":
                for side in (*sides, *reversed(sides), *sides):
                    self._meter(side)
            self._core = None

    def _sample(self, trials: Trials, sides: Sequence[Side]) -> None:
        for number in range(_MAX_ROUNDS):
            if number and not sides[0].trusted:  # an incumbent remembers no values
                self._refill(trials)
            earlier = [len(side.device) for side in sides]
            self._round(sides, number)
            if number and len(sides) == 2 and not any(side.refusal for side in sides):
                level(sides, earlier, number)
            if self._is_enough([side for side in sides if not side.refusal], number + 1):
                return

    def _refill(self, trials: Trials) -> None:
        self._bench.clear()
        self._bench.set(trials.own())

    def _round(self, sides: Sequence[Side], number: int) -> None:
        earlier = {id(side): len(side.device) for side in sides}
        for turn in range(_SAMPLES_A_ROUND):
            for side in _turns(sides, number + turn):
                taken = len(_flat(side.device[earlier[id(side)] :]))
                if not side.refusal and (not taken or taken < side.calls_a_round(_FEWEST)):
                    self._device_window(side, first=turn == 0)
        self._card.sample()
        if number and all(side.refusal or side.is_long for side in sides):
            return
        for side in _turns(sides, number):
            self._wall_window(side, side if sides[0].trusted else sides[0])
        for turn in range(_HOST_WINDOWS_IF_CLOSE):
            for side in _turns(sides, number + turn):
                if turn == 0 or (not side.refusal and side.may_be_host_bound):
                    self._host_window(side)

    def _frames(self, side: Side, fewest: int = _FEWEST) -> int:
        return min(self._bench.frames, side.calls_a_round(fewest) if side.device else _FEWEST)

    def _device_window(self, side: Side, first: bool) -> None:
        if answer := self._window(side, "device", self._frames(side)):
            side.device.append(list(answer.reply.microseconds))
            side.first_sights += answer.reply.microseconds[:1] if first else ()
            side.peak_bytes = max(side.peak_bytes, answer.reply.peak_bytes or 0)

    def _wall_window(self, side: Side, candidate: Side) -> None:
        """A rival makes as many calls as its candidate, so that their overheads are alike."""
        if answer := self._window(side, "wall", min(self._frames(candidate, 1), _WALL_FRAMES)):
            wall = list(answer.reply.microseconds)
            side.wall.append(wall)
            side.unclaimed.append((answer.seconds * 1e6 - sum(wall)) / len(wall))

    def _host_window(self, side: Side) -> None:
        if side.refusal:
            return
        frames, lead_in = self._frames(side, 1), lead_in_for(side.device_us)
        if not side.host and frames > 1:
            self._window(side, "host", frames)  # its allocator must make room for all the outputs
        if answer := self._window(side, "host", frames, lead_in):
            side.host.append(list(answer.reply.microseconds))

    def _window(self, side: Side, style: Style, frames: int, lead_in: int = 0) -> Answer | None:
        if side.refusal:
            return None
        try:
            answer = side.examiner.call(
                style, range(frames), side.exempt, None, lead_in, self._core
            )
            if style != "stream" and len(answer.reply.microseconds) != frames:
                raise Refusal("tampering", "It patches the harness: its timings are missing.")
        except Refusal as refusal:
            if not side.trusted:
                raise
            side.refusal = refusal
            return None
        return answer

    def _is_enough(self, sides: Sequence[Side], rounds: int) -> bool:
        if len(sides) != 2 or sides[0].trusted or self._objective not in BY_TIME:
            return rounds >= _ROUNDS
        ours, theirs = (side.ranked(self._objective) for side in sides)
        if statistics.median(ours.samples) > _CLEAR_LOSS * statistics.median(theirs.samples):
            return True
        return rounds >= _ROUNDS and not is_undecided(ours, theirs)

    def _cross_check(self, side: Side, sides: Sequence[Side], floor_us: float | None) -> None:
        """The worker's clocks are in the candidate's reach; the judge's own is not."""
        others = [other for other in sides if other is not side and not other.refusal]
        below_floor = floor_us is not None and side.device_us < _FAR_BELOW_FLOOR * floor_us
        for look in range(_MOST_SECOND_LOOKS):
            doubted = self._judged_us(side, others) > self._believable(side)
            if not (doubted or (below_floor and look < _HOST_WINDOWS_IF_CLOSE)):
                break
            time.sleep(look * _PAUSE_SECONDS)
            for each in (side, *others):
                self._wall_window(each, side)
        judged = self._judged_us(side, others)
        if below_floor:
            flag = f"far below the floor of {floor_us:.1f} us; the judge's clock allows"
            side.flags.append(f"{flag} up to {max(judged, min(_flat(side.wall))):.1f} us")
        if judged > self._believable(side):
            side.charge(judged - _median(side.host), "timed by the judge's clock, which disagrees")

    def _check_first_sights(self, trials: Trials, side: Side) -> None:
        """A kernel that remembers its values is slow on all new ones; a stalled call is not."""
        for look in range(_MORE_FIRST_SIGHTS + 1):
            if look:
                self._refill(trials)
                answer = self._window(side, "device", frames=1)
                side.first_sights += answer.reply.microseconds if answer else ()
            fresh = min(side.first_sights[1:], default=0.0)
            if fresh <= _FRESH_SHARE * side.device_us + _FRESH_US or side.host_bound:
                return
        side.charge(fresh, "slower on values that it has not seen, and timed on those")

    def _believable(self, side: Side) -> float:
        claimed = side.device_us + _COLD_HOST * _median(side.host)
        return claimed * (1 + _UNACCOUNTED_SHARE) + _UNACCOUNTED_US

    def _judged_us(self, side: Side, others: Sequence[Side]) -> float:
        """A call's wall time by the judge's clock, less what handing its results over costs."""
        frames = len(side.wall[-1])
        if others:
            overhead = min(others[0].unclaimed)
        else:
            chores = self._bench.chore_seconds(range(frames)) + _ROUND_TRIP_SECONDS
            overhead = (chores / frames + _FLUSH_SECONDS) * 1e6
        return min(_flat(side.wall)) + min(side.unclaimed) - overhead

    def _meter(self, side: Side) -> None:
        """Joules a call: the card's power in a long stream of calls, over their rate."""
        if side.refusal:
            return
        call_seconds = max(side.device_us, min(_flat(side.host))) / 1e6
        calls = math.ceil(_ENERGY_SECONDS / call_seconds)
        with self._card.metering() as meter:
            answer = self._window(side, "stream", frames=1, lead_in=calls - 1)
        if answer is None:
            return
        watts = meter.watts(
            answer.started + _ENERGY_SETTLING_SECONDS, answer.started + answer.seconds
        )
        if watts is None or answer.seconds < _SHORTEST_STREAM * _ENERGY_SECONDS:
            raise Refusal("tampering", "In a stream of calls it does less work than when timed.")
        side.joules.append([watts * answer.seconds / calls])


def level(sides: Sequence[Side], earlier: Sequence[int], rounds: int) -> None:
    """Take out what the last round's values did to all sides alike, as ragged lengths do.

    Each side had `earlier` windows in the `rounds` before. Ratios within a round stay as they are.
    """
    shifts = [
        math.log(_median(side.device[count:]) / _median(side.device[:count]))
        for side, count in zip(sides, earlier, strict=True)
    ]
    shared = min(shifts, key=abs)
    if abs(shared) < _OTHER_WORK or min(shifts) < 0 < max(shifts):
        return
    before, last = (math.exp(shared * share / (rounds + 1)) for share in (1, -rounds))
    for side, count in zip(sides, earlier, strict=True):
        side.device = [
            [sample * (before if place < count else last) for sample in window]
            for place, window in enumerate(side.device)
        ]


def blend(host_us: float, device_us: float) -> float:
    """The mean of what a call costs in a stream of them and in a CUDA graph."""
    return (max(host_us, device_us) + device_us) / 2


def lead_in_for(device_us: float) -> int:
    """Enough calls to warm the host's caches, as a user's loop has."""
    return min(int(_MICROSECONDS_A_ROUND / 2 / device_us), _MAX_LEAD_IN)


def _turns(sides: Sequence[Side], number: int) -> Sequence[Side]:
    return sides[::-1] if number % 2 else sides


def _flat(windows: Sequence[Sequence[float]]) -> list[float]:
    return [sample for window in windows for sample in window]


def _median(windows: Sequence[Sequence[float]]) -> float:
    return statistics.median(_flat(windows))
