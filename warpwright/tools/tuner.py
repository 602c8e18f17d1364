"""Tune a draft in a few batched sweeps, anchored on the best point known, and pin the result.

A sweep costs a process start and compiles its points side by side, so each one covers all cells.
Each also times the anchor and the leaders again, and only the last decides: readings taken in
different sweeps steer the search but never choose between two points.
"""

import math
import statistics
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from warpwright.contract.candidate import EVERY_CELL, Draft, Point
from warpwright.contract.contract import Contract
from warpwright.contract.errors import InputError
from warpwright.contract.readings import Description, PointReading, Sweep
from warpwright.contract.record import Record
from warpwright.evaluator.protocol import Executor, SweepJob
from warpwright.tools.pinning import KernelSpace, pin, read_space, tied_cells
from warpwright.tools.proposals import Trial, propose
from warpwright.tools.space import distinct, point_key

SWEEPS = 3
NEW_POINTS_PER_SWEEP = 24
NEW_POINTS_AFTER_STARTS = 14
ENOUGH_STARTS = 4
"""So many of an author's guesses fill a first sweep, and lie nearer the best than one guess."""
LEAST_NEW_POINTS_PER_CELL = 6
SHARED_LEADERS = 3
LEAST_MARGIN, MOST_MARGIN = 0.015, 0.05
PLATEAU_POINTS = 4
CLEAR_GAIN = 1.1
HOPELESS, HOPELESS_AFTER_STARTS = 1.5, 1.25
"""A draft whose first sweep ends this far behind the best kernel is not tuned further."""
UNTIMED_FALLBACKS = 4


class Tuned(Record):
    source: str
    """The draft with its points pinned and its `SPACE` removed."""
    points: dict[str, Point] = {}
    """By cell label. Pass them as the anchors of a draft that descends from this one."""
    tried: int = 0
    note: str = ""
    """Why nothing was tuned, where the draft's author could mend that."""


@dataclass
class _Search:
    """The search for one point, shared by cells that the kernel file cannot tell apart."""

    labels: tuple[str, ...]
    space: KernelSpace
    anchor: Point
    starts: list[Point]
    remembered: bool
    to_beat: float
    sweeps: list[list[Trial]] = field(default_factory=list)

    @property
    def history(self) -> list[Trial]:
        return list({point_key(t.point): t for trials in self.sweeps for t in trials}.values())

    def cost(self, point: Point, sweep: int = -1) -> float:
        return next((t.cost for t in self.sweeps[sweep] if t.point == point), math.inf)

    @property
    def leader(self) -> Point:
        return min(self.sweeps[-1], key=lambda t: t.cost).point if self.sweeps else self.anchor

    @property
    def margin(self) -> float:
        """The gain that noise could not explain: how far the anchor's own readings differ."""
        costs = [self.cost(self.anchor, sweep) for sweep in range(len(self.sweeps))]
        spread = max(costs) / min(costs) - 1 if max(costs) < math.inf else 0.0
        return min(max(spread, LEAST_MARGIN), MOST_MARGIN)

    @property
    def choice(self) -> Point:
        wins = self.cost(self.leader) * (1 + self.margin) < self.cost(self.anchor)
        return self.leader if wins else self.anchor

    @property
    def improving(self) -> bool:
        """Whether another sweep is likely to pay."""
        if not self.sweeps or math.isinf(best := self.cost(self.leader)):
            return True
        behind = HOPELESS_AFTER_STARTS if len(self.starts) >= ENOUGH_STARTS else HOPELESS
        if best > behind * self.to_beat or self._on_a_plateau():
            return False
        if len(self.sweeps) == 1:
            return best * (1 + self.margin) < self.cost(self.starts[0]) or not self.remembered
        before = min(self.sweeps[-2], key=lambda trial: trial.cost).point
        return best * (1 + self.margin) < self.cost(before)

    def _on_a_plateau(self) -> bool:
        """Whether several points tie for the lead because memory or the host limits them all.

        Knobs that do nothing make ties as well, so the tie must also be all that was timed, or
        far ahead of the first guess, or hold a point whose every neighbour has been tried.
        """
        best = self.cost(self.leader)
        timed = [trial for trial in self.sweeps[-1] if trial.cost < math.inf]
        tied = [trial.point for trial in timed if trial.cost <= best * (1 + self.margin)]
        tried = [trial.point for trial in self.history]
        return len(tied) >= PLATEAU_POINTS and (
            len(tied) == len(timed)
            or (len(self.sweeps) == 1 and best * CLEAR_GAIN < self.cost(self.starts[0]))
            or any(all(near in tried for near in self.space.around(p).neighbours()) for p in tied)
        )

    def untried(self, count: int) -> list[Point]:
        """The author's starts, all of them, then points around the best guess so far."""
        if self.sweeps:
            centre = self.space.around(self.leader)
            near = len(self.starts) >= ENOUGH_STARTS
            return propose(
                centre, self.history, min(count, NEW_POINTS_AFTER_STARTS) if near else count
            )
        centre = self.space.around(self.starts[0])
        count = (
            min(count, len(centre.neighbours()) + len(self.starts)) if self.remembered else count
        )
        starts = [point for point in self.starts if point != self.anchor]
        if len(self.starts) >= ENOUGH_STARTS:
            return starts
        return distinct(starts + propose(centre, [], count))[: max(count, len(starts))]


_Sweeper = Callable[[Sequence[tuple[_Search, list[Point]]]], Sweep]


def tune(
    draft: Draft,
    contract: Contract,
    description: Description,
    executor: Executor,
    *,
    timed: bool,
    anchors: Mapping[str, Point] | None = None,
    to_beat_us: Mapping[str, float] | None = None,
    cancel: threading.Event | None = None,
) -> Tuned:
    """Choose a point for each cell. `timed` says whether the executor has a GPU.

    `anchors` are the current best points by cell label; a cell without one starts from `CONFIG`.
    `to_beat_us` is the best kernel's time on each cell, where time is the objective.
    A draft that cannot be tuned comes back unchanged, for the evaluator to judge.
    """
    try:
        space = read_space(draft.source)
    except InputError as error:
        return Tuned(source=draft.source, note=str(error))
    if space is None:
        return Tuned(source=draft.source)
    signatures = {cell.label: description.signatures[cell.label] for cell in contract.cells}
    searches = [
        _search(labels, space, draft, anchors or {}, to_beat_us or {}, timed)
        for labels in tied_cells(draft.source, signatures)
    ]
    tried: set[tuple[str, str]] = set()

    def sweep(batches: Sequence[tuple[_Search, list[Point]]]) -> Sweep:
        points = {label: tuple(batch) for search, batch in batches for label in search.labels}
        tried.update((label, point_key(p)) for label, batch in points.items() for p in batch)
        job = SweepJob(
            contract=contract, source=draft.source, language=draft.language, points=points
        )
        return executor.run(job, cancel)

    if all(search.space.size == 1 for search in searches):
        chosen = [search.anchor for search in searches]
    else:
        chosen = _fastest(searches, sweep) if timed else _first_that_fit(searches, sweep)
    by_label = {k: p for search, p in zip(searches, chosen, strict=True) for k in search.labels}
    points = {label: by_label[label] for label in signatures}
    return Tuned(source=pin(draft.source, points, signatures), points=points, tried=len(tried))


def _search(
    labels: tuple[str, ...],
    space: KernelSpace,
    draft: Draft,
    anchors: Mapping[str, Point],
    to_beat_us: Mapping[str, float],
    timed: bool,
) -> _Search:
    known = [space.around(anchors[label]).anchor for label in labels if label in anchors]
    listed = [point for label in (*labels, EVERY_CELL) for point in draft.starts.get(label, ())]
    given = [space.around(point).anchor for point in listed]
    starts = distinct([*known, *given, space.anchor])
    # With no clock to overrule it, the author's guess for this cell is better than `CONFIG`.
    anchor = starts[0] if known or not timed else space.anchor
    for point in starts:
        space = space.around(point)
    to_beat = max(to_beat_us.get(label, math.inf) for label in labels)
    return _Search(labels, space, anchor, starts, draft.remembered, to_beat)


def _fastest(searches: list[_Search], sweep: _Sweeper) -> list[Point]:
    cells = sum(len(search.labels) for search in searches)
    count = max(NEW_POINTS_PER_SWEEP // cells, LEAST_NEW_POINTS_PER_CELL)
    for _ in range(SWEEPS):
        fresh = [search.untried(count) if search.improving else [] for search in searches]
        if not any(fresh) and searches[0].sweeps:
            break
        shared = distinct(search.leader for search in searches)[:SHARED_LEADERS]
        batches = [
            (search, distinct([search.anchor, search.leader, *shared, *points]))
            for search, points in zip(searches, fresh, strict=True)
        ]
        result = sweep(batches)
        for search, points in batches:
            search.sweeps.append([Trial(p, _cost(_readings(result, search, p))) for p in points])
        if all(math.isinf(search.cost(search.leader)) for search in searches):
            break  # The fault is the draft's, not a point's.
    return _fewest_points(searches)


def _fewest_points(searches: list[_Search]) -> list[Point]:
    """Each search's choice, or a point that serves several and is as good within the noise."""
    chosen: dict[int, Point] = {}

    def served(point: Point) -> list[int]:
        return [i for i, s in enumerate(searches) if i not in chosen and _as_good(s, point)]

    options = distinct(
        [search.choice for search in searches] + [trial.point for trial in searches[0].sweeps[-1]]
    )
    while len(chosen) < len(searches):
        point = max(options, key=lambda option: len(served(option)))
        chosen |= dict.fromkeys(served(point), point)
    return [chosen[index] for index in range(len(searches))]


def _as_good(search: _Search, point: Point) -> bool:
    cost, limit = search.cost(point), search.cost(search.choice) * (1 + search.margin / 2)
    return point == search.choice or (cost <= limit and cost < math.inf)


def _first_that_fit(searches: list[_Search], sweep: _Sweeper) -> list[Point]:
    """Without a clock: the first point that compiles, fits and does not spill."""
    first = sweep([(search, [search.anchor]) for search in searches])
    spills = [_spill(_readings(first, search, search.anchor)) for search in searches]
    batches = [
        (search, search.untried(UNTIMED_FALLBACKS)[:UNTIMED_FALLBACKS] if spill else [])
        for search, spill in zip(searches, spills, strict=True)
    ]
    needed = [(search, points) for search, points in batches if points]
    second = sweep(needed) if needed else first
    chosen = []
    for (search, points), spill in zip(batches, spills, strict=True):
        trials = [Trial(point, _spill(_readings(second, search, point))) for point in points]
        chosen.append(min([Trial(search.anchor, spill), *trials], key=lambda t: t.cost).point)
    return chosen


def _readings(result: Sweep, search: _Search, point: Point) -> list[PointReading]:
    """One reading for each of the search's cells, or none at all if the point failed on any."""
    found = [
        next((r for r in result.readings.get(label, ()) if r.point == point and not r.error), None)
        for label in search.labels
    ]
    return [] if None in found else [reading for reading in found if reading]


def _cost(readings: list[PointReading]) -> float:
    costs = [reading.cost for reading in readings if reading.cost is not None]
    if not costs or len(costs) < len(readings):
        return math.inf
    # The memory objective can read zero bytes.
    return statistics.geometric_mean(max(cost, math.ulp(1.0)) for cost in costs)


def _spill(readings: list[PointReading]) -> float:
    kernels = [kernel for reading in readings for kernel in reading.resources]
    return sum(kernel.spill_bytes or 0 for kernel in kernels) if readings else math.inf
