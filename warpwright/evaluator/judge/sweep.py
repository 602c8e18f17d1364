"""A quick look at many tuning points: compiled side by side, then timed one by one."""

import contextlib
import statistics
from collections.abc import Sequence

from warpwright.contract.candidate import Point
from warpwright.contract.readings import PointReading, Sweep
from warpwright.contract.shapes import Cell
from warpwright.evaluator.jobs import Context
from warpwright.evaluator.judge.bench import Answer
from warpwright.evaluator.judge.contestant import Allowance
from warpwright.evaluator.judge.examiner import Examiner
from warpwright.evaluator.judge.footprint import PROCESS_BYTES
from warpwright.evaluator.judge.rehearsal import Rehearsal, Result, plan, resources_of
from warpwright.evaluator.judge.session import Session
from warpwright.evaluator.judge.timing import blend, lead_in_for
from warpwright.evaluator.protocol import SweepJob
from warpwright.evaluator.refusal import Refusal
from warpwright.evaluator.worker.messages import Observed, Program, Rehearse, Style

_EXTRA_SPILL_BYTES = 64
"""A point that spills this much more than the first of its cell is not worth timing."""
_COMPILE_SECONDS = 15
_POINT_SECONDS = 15.0
_LEAST_POINT_SECONDS, _SLOWEST_POINT = 3.0, 10
"""Once a point has run, a compiled one gets ten times as long, and this much at least."""
_LONG_CALL_US = 1000.0
"""The time of such a call varies so little that a third of the samples will do."""
_FIRST_SAMPLES = 3
_CONTENDER = 1.1
"""Points slower than the best by this factor keep their first few samples."""
_FINALISTS, _FINAL_SAMPLES = 6, 12
_LAUNCH_ERRORS = ("compile-error", "timeout", "interface")


def sweep(job: SweepJob, context: Context) -> Sweep:
    session = Session(job.contract, context)
    program, allowance = Program(source=job.source, language=job.language), Allowance(job.timeout)
    cells = [cell for cell in session.largest_first if job.points.get(cell.label)]
    scenes = plan(job.contract, cells)
    asked = [(label, point) for label in scenes for point in job.points[label]]
    requests = [_request(job, scenes[label], label, point) for label, point in asked]
    rehearsal = Rehearsal(session.host, job.contract, program, requests, allowance)
    needed = session.judging_bytes(workers=1)
    if session.may_wait_long_for(needed):
        rehearsal.results()
        session.reserve(needed)
    session.reserve(2 * PROCESS_BYTES)
    timer = _PointTimer(session, program) if session.on_gpu else None
    session.warm_up()
    compiled: dict[str, list[Result]] = {label: [] for label in scenes}
    for (label, _), result in zip(asked, rehearsal.results(), strict=True):
        compiled[label].append(result)
    readings = {}
    if timer:
        timer.await_loading()
    session.reserve(needed)
    with session.working("check tuning points"):
        for cell in cells:
            points = job.points[cell.label]
            results = compiled.get(cell.label, [Observed()] * len(points))
            found = [
                _compiled(*pair, timed=bool(timer)) for pair in zip(points, results, strict=True)
            ]
            readings[cell.label] = tuple(timer.time(cell, found, results) if timer else found)
    return Sweep(readings={label: readings.get(label, ()) for label in job.points})


def _request(job: SweepJob, scene: Rehearse, label: str, point: Point) -> Rehearse:
    """A cell's first point is the anchor, which has the job's whole time, as nvcc may need."""
    is_capped = job.language == "triton" and point != job.points[label][0]
    return scene.model_copy(
        update={"point": point, "cpu_seconds": _COMPILE_SECONDS if is_capped else None}
    )


def _compiled(point: Point, result: Result, timed: bool) -> PointReading:
    if not isinstance(result, Refusal):
        return PointReading(point=point, resources=resources_of(result))
    may_need_gpu = timed and result.fault not in _LAUNCH_ERRORS
    return PointReading(point=point, error=None if may_need_gpu else result.reason)


class _Entry:
    """The points of one cell that launch the same binaries on the same grids."""

    def __init__(self, reading: PointReading) -> None:
        self.point, self.is_compiled = reading.point, bool(reading.resources)
        self.error: str | None = None
        self.device_us: list[float] = []
        self.launches = 0
        self.peak_bytes = 0

    @property
    def median(self) -> float:
        return statistics.median(self.device_us)


class _PointTimer:
    def __init__(self, session: Session, program: Program) -> None:
        self._session, self._program = session, program
        self._examiner = self._start()
        self._first_seconds: float | None = None

    def await_loading(self) -> None:
        with contextlib.suppress(Refusal):  # each point will then fail, and say why
            self._examiner.contestant.settle()

    def time(
        self, cell: Cell, readings: Sequence[PointReading], results: Sequence[Result]
    ) -> list[PointReading]:
        self._session.bench.set(self._session.trials(cell).own())
        readings = [_unless_spilling(reading, readings[0]) for reading in readings]
        entries: dict[object, _Entry] = {}
        chosen = [
            None
            if reading.error
            else entries.setdefault(_identity(result, reading), _Entry(reading))
            for reading, result in zip(readings, results, strict=True)
        ]
        self._first_seconds = None
        for entry in entries.values():
            self._check(entry)
        with self._session.host.gpu("time tuning points"):
            host_us = self._rank([entry for entry in entries.values() if not entry.error])
        return [
            reading if entry is None else self._reading(reading, entry, host_us)
            for reading, entry in zip(readings, chosen, strict=True)
        ]

    def _reading(
        self, reading: PointReading, entry: _Entry, host_us: dict[int, float]
    ) -> PointReading:
        if entry.error:
            return reading.model_copy(update={"error": entry.error})
        cost = blend(host_us[entry.launches], entry.median)
        if self._session.contract.objective == "memory":
            cost += entry.peak_bytes
        return reading.model_copy(update={"cost": cost})

    def _check(self, entry: _Entry) -> None:
        """A first call loads the point's code, and shows whether it is worth timing."""
        if answer := self._call(entry, "guarded", 1):
            entry.launches = sum(len(seen.launches) for seen in answer.reply.observed)
            self._first_seconds = self._first_seconds or answer.seconds

    def _rank(self, entries: Sequence[_Entry]) -> dict[int, float]:
        """Samples them, the contenders more often. Gives the host's time by number of launches."""
        thrift = 1
        for entry in entries:
            self._sample(entry, _FIRST_SAMPLES // thrift)
            thrift = thrift if entry.error else 3 if entry.median > _LONG_CALL_US else 1
        working = sorted((e for e in entries if not e.error), key=lambda e: e.median)
        finalists = [e for e in working[:_FINALISTS] if e.median <= _CONTENDER * working[0].median]
        wanted = _FINAL_SAMPLES // (3 if working and working[0].median > _LONG_CALL_US else 1)
        while len(finalists) > 1 and (
            due := [e for e in finalists if not e.error and len(e.device_us) < wanted]
        ):
            for entry in due:
                self._sample(entry, wanted // 3)
        hosts = {e.launches: e for e in reversed(working) if not e.error}
        return {launches: self._host_us(entry) for launches, entry in hosts.items()}

    def _sample(self, entry: _Entry, count: int) -> None:
        if answer := self._call(entry, "device", min(count, self._session.bench.frames)):
            entry.device_us += answer.reply.microseconds
            entry.peak_bytes = answer.reply.peak_bytes or 0

    def _call(self, entry: _Entry, style: Style, count: int) -> Answer | None:
        seconds = _POINT_SECONDS
        if entry.is_compiled and self._first_seconds:
            seconds = min(max(_SLOWEST_POINT * self._first_seconds, _LEAST_POINT_SECONDS), seconds)
        worker = self._examiner.contestant
        worker.allowance = Allowance(seconds if worker.calls else _POINT_SECONDS)
        try:
            return self._examiner.call(style, range(count), point=entry.point)
        except Refusal as refusal:
            entry.error = refusal.reason
            if refusal.fault not in ("wrong-values", "unwritten-output", "compile-error"):
                worker.close()  # its context may be broken
                self._examiner = self._start()
            return None

    def _host_us(self, entry: _Entry) -> float:
        """Measured once for each number of launches: between points it is only noise."""
        try:
            answer = self._examiner.call(
                "host",
                range(1 if entry.median > _LONG_CALL_US else self._session.bench.frames),
                point=entry.point,
                lead_in=lead_in_for(entry.median),
            )
        except Refusal:
            return 0.0
        return min(answer.reply.microseconds)

    def _start(self) -> Examiner:
        worker = self._session.start(self._program, Allowance(_POINT_SECONDS))
        return Examiner(self._session.bench, worker)


def _identity(result: Result, reading: PointReading) -> object:
    launches = () if isinstance(result, Refusal) else result.launches
    hashes = [launch.resources and launch.resources.binary_hash for launch in launches]
    if not launches or not all(hashes) or not all(launch.grid for launch in launches):
        return repr(reading.point)
    return tuple(launch.model_dump_json(exclude={"blocks"}) for launch in launches)


def _unless_spilling(reading: PointReading, anchor: PointReading) -> PointReading:
    spilled, usual = (
        max((r.spill_bytes or 0 for r in x.resources), default=0) for x in (reading, anchor)
    )
    if reading.error or anchor.error or spilled <= usual + _EXTRA_SPILL_BYTES:
        return reading
    return reading.model_copy(update={"error": f"It spills {spilled} bytes a thread."})
