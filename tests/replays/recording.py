"""Record a run's model replies and readings, and play them back with no model and no GPU.

    python -m tests.replays.recording HOME RUN > tests/replays/NAME.json

The agents, edits, search and stop rules run for real. The built-in kernels and the tuner's choices
are recorded too, so that a better generator or tuner does not make a recording stale.
"""

import sys
from dataclasses import dataclass

import sqlalchemy as sa

from warpwright.agents.models import external
from warpwright.analysis.opgraph import Trace
from warpwright.contract.candidate import Direction, Draft
from warpwright.contract.errors import AnswerNeeded, TaskError
from warpwright.contract.ledger import Setup
from warpwright.contract.readings import Baseline, Evaluation, Machine, PointReading, Profile, Sweep
from warpwright.contract.record import Record
from warpwright.contract.request import RunRequest
from warpwright.contract.settings import Settings
from warpwright.graph.nodes import evaluator
from warpwright.graph.trial import Judged, Written
from warpwright.service import runs
from warpwright.store.store import Store
from warpwright.store.tables import memos
from warpwright.tools.tuner import Tuned


class Reading(Record):
    draft: Draft
    tuned: Tuned
    evaluation: Evaluation


class Recording(Record):
    request: RunRequest
    setup: Setup
    trace: Trace
    baseline: Baseline
    free: list[tuple[Direction, Draft]]
    replies: dict[str, str]
    readings: list[Reading]
    uncompiled: dict[str, str] = {}
    """By source, the errors of the drafts that were sent back away from the GPU."""
    profiles: list[Profile]
    final: Evaluation | None
    trials: list[tuple[int, str, int | None, int, bool]]


def trials(ledger):
    return [(c.number, c.direction, c.parent, c.repairs, c.kept) for c in ledger.candidates]


def record(store, run_id):
    ledger = store.ledgers.get(run_id)
    query = sa.select(memos.c.key, memos.c.record).where(memos.c.run_id == run_id)
    with store.database.read() as connection:
        kept = dict(connection.execute(query.order_by(memos.c.key)).all())

    def named(prefix, kind):
        found = {key: text for key, text in kept.items() if key.startswith(prefix)}
        return {key.removeprefix(prefix): kind.model_validate_json(t) for key, t in found.items()}

    written = named("written:", Written)
    return Recording(
        request=ledger.request.model_copy(update={"model": "external", "base_url": None}),
        setup=ledger.setup,
        trace=next(iter(named("TraceJob:", Trace).values())),
        baseline=ledger.survey.baseline,
        free=[
            (
                ledger.direction(c.direction).model_copy(update={"origin": "builtin"}),
                written[f"{c.number}:0"].draft,
            )
            for c in ledger.candidates
            if c.origin != "model"
        ],
        replies={call.key: call.reply for call in store.calls.all(run_id)},
        readings=[
            Reading(draft=written[key].draft, tuned=judged.tuned, evaluation=judged.evaluation)
            for key, judged in named("judged:", Judged).items()
            if judged.evaluation
        ],
        uncompiled={
            written[key].draft.source: judged.reason
            for key, judged in named("judged:", Judged).items()
            if judged.repairable and not (judged.evaluation or written[key].fault)
        },
        profiles=list(named("ProfileJob:", Profile).values()),
        final=ledger.outcome and ledger.outcome.final,
        trials=trials(ledger),
    )


@dataclass
class Playback:
    """The executor, the tuner and the built-in author of a recorded run."""

    recording: Recording
    away: bool = False

    def run(self, job, cancel=None):
        recording = self.recording
        if job.kind == "machine" and self.away:
            return Machine()
        if job.kind == "sweep":
            errors = (e for text, e in recording.uncompiled.items() if job.source.startswith(text))
            reading = PointReading(point={}, error=next(errors, None))
            return Sweep(readings=dict.fromkeys(job.points, (reading,)))
        if job.kind == "describe" and job.contract.reference != recording.setup.contract.reference:
            raise TaskError("The recorded run refused this reference.")
        if job.kind in ("evaluate", "profile"):
            judged = (r.evaluation for r in recording.readings if r.tuned.source == job.source)
            evaluation = next(judged, recording.final)
            if job.kind == "evaluate":
                return evaluation
            place = (evaluation.candidate_hash, job.cell)
            return next(p for p in recording.profiles if (p.candidate_hash, p.cell) == place)
        return {
            "machine": recording.setup.machine,
            "describe": recording.setup.description,
            "trace": recording.trace,
            "baseline": recording.baseline,
        }[job.kind]

    def tune(self, draft, *_, **__):
        for reading in self.recording.readings:
            if reading.draft.source == draft.source:
                return reading.tuned
        raise AnswerNeeded("The recorded run had not judged this draft yet.")

    def propose(self, situation):
        return tuple(direction for direction, _ in self.recording.free)

    def implement(self, situation, assignment):
        return next(draft for d, draft in self.recording.free if d.id == assignment.direction.id)


def replay(recording, store, monkeypatch):
    """Go as far as the recorded run went. If its drafts were compiled away, so are they now."""
    playback = Playback(recording)
    monkeypatch.setattr(runs, "Generator", lambda: playback)
    monkeypatch.setattr(evaluator, "tune", playback.tune)
    run_id = runs.create(store, recording.request).id
    while runs.drive(store, run_id, playback).status == "waiting":
        known = [q for q in store.calls.questions(run_id) if q.key in recording.replies]
        if not (known or playback.away):
            break
        playback.away = bool(known and recording.uncompiled)
        for question in known:
            external.answer(store, question, recording.replies[question.key])
    return store.ledgers.get(run_id)


if __name__ == "__main__":
    home = Store.open(Settings(home=sys.argv[1], database_url=None))
    print(record(home, home.runs.find(sys.argv[2]).id).model_dump_json(exclude_defaults=True))
