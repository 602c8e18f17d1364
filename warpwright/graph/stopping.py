"""When a run stops searching."""

from warpwright.agents.protocols import Situation
from warpwright.contract.errors import BudgetSpent, ModelError
from warpwright.contract.ledger import Stop
from warpwright.contract.record import Record
from warpwright.graph import plan, standing
from warpwright.graph.context import RunContext, Team
from warpwright.graph.state import State

FRUITLESS_DIAGNOSES = 2
HALT = "halt"


class Halt(Record):
    stop: Stop
    reason: str


def halt(run: RunContext, why: Halt) -> State:
    """Keep the reason for the report, and turn to it."""
    run.store.memos.put(run.id, HALT, why)
    return {"turn": "stop"}


def model_halt(error: ModelError) -> Halt:
    return Halt(stop="spend" if isinstance(error, BudgetSpent) else "model", reason=str(error))


def reason_to_stop(situation: Situation, team: Team) -> Halt | None:
    """Asked after every trial, so a run has always made one."""
    has_model = team.model is not None
    if team.solved(situation):
        reason = "An earlier run finished this search, and its kernel has passed the checks again."
        return Halt(stop="stored", reason=reason)
    return (
        _goal_met(situation, has_model)
        or _budget_spent(situation)
        or _stalled(situation, has_model)
    )


def _goal_met(situation: Situation, has_model: bool) -> Halt | None:
    ledger = situation.ledger
    best, target = ledger.best, situation.setup.budget.target_speedup
    generated = any(standing.is_own(situation, candidate) for candidate in ledger.candidates)
    if best is None or (not generated and plan.free_assignment(situation)):
        return None
    if has_model and ledger.advice and all(c.origin != "model" for c in ledger.candidates):
        return None  # Only the model can act on the user's advice, and it has not had a trial.
    if not situation.timed:
        lightest = best.correct and standing.moves_least_bytes(situation, best)
        settled = best.origin == "model" or lightest
        if plan.free_assignment(situation) or (has_model and not settled):
            return None
        if not best.correct:
            return Halt(stop="compiled", reason="A kernel compiles, and there is no GPU to run it.")
        return Halt(stop="checked", reason="A kernel is checked, and there is no GPU to time it.")
    if standing.at_floor(situation):
        return Halt(stop="floor", reason=_at_the_floor(situation))
    if target and (standing.speedup_so_far(situation) or 0) >= target:
        return Halt(stop="target", reason=f"The target of {target:g}x is reached.")
    return None


def _at_the_floor(situation: Situation) -> str:
    near = (
        f"Every shape is within {standing.NEAR_FLOOR}x of the estimated floor, "
        f"or within a launch ({standing.LAUNCH_US:g} us) of it"
    )
    if any(best.timings[cell].host_bound for cell, best in situation.ledger.winners.items()):
        return f"{near}, or waits for the host so long that a further gain would not show."
    return f"{near}."


def _budget_spent(situation: Situation) -> Halt | None:
    ledger, budget = situation.ledger, situation.setup.budget
    trials = plan.trials_spent(ledger)
    if budget.max_trials and trials >= budget.max_trials:
        return Halt(stop="trials", reason=f"The limit on trials, {budget.max_trials}, is reached.")
    if budget.max_seconds and trials and ledger.seconds >= budget.max_seconds:
        return Halt(stop="seconds", reason=f"The budget of {budget.max_seconds:g} s is spent.")
    return None


def _stalled(situation: Situation, has_model: bool) -> Halt | None:
    ledger = situation.ledger
    model_is_next = has_model and ledger.candidates[-1].origin != "model"
    rounds = plan.rejects_in_a_row(ledger) // plan.REJECTS_PER_DIAGNOSIS
    if rounds > FRUITLESS_DIAGNOSES and not model_is_next:
        return Halt(stop="stalled", reason="Two diagnoses in a row brought no keep.")
    return None
