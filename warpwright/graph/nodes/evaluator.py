"""Evaluator: tune a draft, judge it against the best so far, and say where the loop goes next."""

import time
from functools import partial

from warpwright.agents.given import UNTOUCHED
from warpwright.agents.protocols import Assignment, Situation
from warpwright.contract.candidate import Direction, Draft
from warpwright.contract.errors import AnswerNeeded
from warpwright.contract.ledger import Origin
from warpwright.contract.readings import Evaluation
from warpwright.evaluator.protocol import EvaluateJob, Rival
from warpwright.graph import plan, screening, standing
from warpwright.graph.context import RunContext
from warpwright.graph.state import State, Turn
from warpwright.graph.stopping import HALT, Halt, halt, reason_to_stop
from warpwright.graph.trial import Judged, Written, conclude, judged_key, last_attempt, written_key
from warpwright.tools.tuner import Tuned, tune

REPAIRS = 2


def evaluator(run: RunContext, state: State) -> State:
    trials = {n: at for n in state["trials"] if (at := last_attempt(run, n)) is not None}
    faulty: list[int] = []
    held: dict[int, AnswerNeeded] = {}
    for trial, attempt in trials.items():
        try:
            faulty += [] if _settle(run, trial, attempt) else [trial]
        except AnswerNeeded as away_from_its_gpu:
            held[trial] = away_from_its_gpu
    why = run.store.memos.get(run.id, HALT, Halt)
    if held and (why or not faulty):
        raise next(iter(held.values()))
    situation = run.situation()
    if not why and not held and len(faulty) < len(trials):
        why = reason_to_stop(situation, run.team)
    if why:
        for trial in faulty:
            conclude(run, trial, trials[trial])
        return halt(run, why)
    return {"turn": "repair", "trials": [*faulty, *held]} if faulty else {"turn": _turn(situation)}


def _settle(run: RunContext, trial: int, attempt: int) -> bool:
    """Judge an attempt and enter its trial in the ledger, unless it is due a repair."""
    written = run.recall(written_key(trial, attempt), Written)
    may_repair = written.origin == "model" and attempt < REPAIRS
    judge = partial(_judge, run, written, trial, may_repair)
    if run.once(judged_key(trial, attempt), Judged, judge).repairable and may_repair:
        return False
    conclude(run, trial, attempt)
    return True


def _turn(situation: Situation) -> Turn:
    last = situation.ledger.candidates[-1]
    if plan.needs_diagnosis(situation.ledger):
        return "third reject"
    if last.origin != "model" or not plan.live_directions(situation):
        return "used up"
    return "keep" if last.kept else "reject"


def _judge(run: RunContext, written: Written, trial: int, may_repair: bool) -> Judged:
    draft = written.draft
    if written.fault or draft is None:
        return Judged(reason=written.fault, repairable=True)
    situation = run.situation()
    for earlier in situation.ledger.candidates:
        if earlier.draft == draft.source:
            return Judged(reason=f"It is the same kernel as candidate {earlier.number}.")
    if may_repair and (error := screening.compile_error(run, situation, draft)):
        return Judged(reason=error, repairable=True)
    started = time.monotonic()
    assignment = written.assignment(situation.ledger, trial)
    tuned = _tuned(run, situation, written.origin, assignment, draft)
    job = _job(situation, written, draft, tuned.source)
    job, evaluation = _evaluated(run, job, written.origin, assignment.direction)
    decision = standing.decide(situation, assignment.direction, evaluation)
    return Judged(
        reason=decision.reason,
        kept=decision.kept,
        wins=decision.wins,
        repairable=not (evaluation.verdict.correct or standing.only_compiled(evaluation)),
        exempt=bool(job.fallback_cells),
        tuned=tuned,
        evaluation=evaluation,
        seconds=time.monotonic() - started,
    )


def _tuned(
    run: RunContext, situation: Situation, origin: Origin, assignment: Assignment, draft: Draft
) -> Tuned:
    if origin == "user" and assignment.direction.id == UNTOUCHED:
        return Tuned(source=draft.source)
    tuned = tune(
        draft,
        situation.setup.contract,
        situation.setup.description,
        run,
        timed=situation.timed,
        anchors=assignment.parent.points if assignment.parent else None,
        to_beat_us=None if origin == "user" else standing.best_times_us(situation),
    )
    if tuned.note:
        run.note(f"Candidate {assignment.number} was not tuned. {tuned.note}")
    return tuned


def _evaluated(
    run: RunContext, job: EvaluateJob, origin: Origin, direction: Direction
) -> tuple[EvaluateJob, Evaluation]:
    """The user's kernel meets every check if it can, and is let off the library policy if not."""
    cells = tuple(cell.label for cell in job.contract.cells)
    exempt = job.model_copy(update={"fallback_cells": cells})
    if origin != "user" and standing.is_incumbent(origin, direction):
        return exempt, run.run(exempt)
    evaluation = run.run(job)
    if origin == "user" and evaluation.verdict.fault in ("library-call", "no-kernel"):
        return exempt, run.run(exempt)
    return job, screening.at_hidden_sizes(run, job, evaluation) if origin == "model" else evaluation


def _job(situation: Situation, written: Written, draft: Draft, source: str) -> EvaluateJob:
    """A first kernel may end the search, so unless a model is to read its verdict it meets the
    hidden shapes now, while other directions can still take its place."""
    contract = situation.setup.contract
    winners = situation.ledger.winners if situation.timed else {}
    rivals = {cell: Rival(source=c.source, language=c.language) for cell, c in winners.items()}
    return EvaluateJob(
        contract=contract,
        source=source,
        language=draft.language,
        depth="screen" if rivals else "full" if written.origin == "model" else "final",
        sanitizes=written.origin in ("model", "user"),
        rivals=rivals,
        allowed_ops=written.library_ops(situation.ledger),
        floors_us=standing.floors_us(situation),
    )
