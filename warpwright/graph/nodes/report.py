"""Report: assemble the file to deliver, judge it as a whole, and close the ledger.

Each cell gets our best kernel unless, timed side by side, the best incumbent beats it. If the file
fails its check, the next best kernels are tried, and in the end the incumbents alone.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import geometric_mean

from warpwright.agents.protocols import Situation
from warpwright.contract.ledger import Candidate, Choice, Outcome
from warpwright.contract.readings import Evaluation, IncumbentName
from warpwright.delivery.kernel import assemble
from warpwright.evaluator.protocol import EvaluateJob, Rival
from warpwright.graph import standing
from warpwright.graph.context import RunContext
from warpwright.graph.state import State
from warpwright.graph.stopping import HALT, Halt
from warpwright.graph.summary import NONE_PASSED, summary
from warpwright.seeds_db.learning import learn
from warpwright.seeds_db.library import Library
from warpwright.seeds_db.records import Structure

WIDEST_TIE = 0.03
CLEAR_LOSS = 0.9
"""Device times repeat so well that below this speed-up no timing side by side is needed."""
RUNNERS_UP = 3


@dataclass(frozen=True)
class Delivery:
    choices: tuple[Choice, ...]
    source: str
    language: str
    final: Evaluation


def report(run: RunContext, state: State) -> State:
    situation, why = run.situation(), run.recall(HALT, Halt)
    delivery, notes = _deliver(run, situation)
    choices = tuple(_measured(situation, delivery.final, c) for c in delivery.choices)
    speedup = _speedup(choices)
    run.record(
        Outcome(
            stop=why.stop,
            stop_reason=why.reason,
            summary=summary(situation, choices, delivery.final, speedup),
            choices=choices,
            source=delivery.source,
            language=delivery.language,
            final=delivery.final,
            speedup=speedup,
            notes=tuple(notes),
        )
    )
    learn(Library(run.store.database), run.ledger(), Structure.of(situation.setup, situation.trace))
    return {"turn": "stop"}


def _deliver(run: RunContext, situation: Situation) -> tuple[Delivery, list[str]]:
    notes: list[str] = []
    for lineup in _lineups(situation):
        choices = tuple(_first_choice(situation, cell, c) for cell, c in lineup.items())
        delivery = _checked(run, situation, choices)
        if delivery.final.verdict.correct:
            revised = tuple(_against_incumbent(situation, delivery.final, c) for c in choices)
            if revised != choices:
                delivery = _checked(run, situation, revised)
        if delivery.final.verdict.correct or standing.only_compiled(delivery.final):
            return delivery, notes
        numbers = " and ".join(map(str, sorted({c.number for c in lineup.values()})))
        reason = delivery.final.verdict.reason
        notes.append(f"The file built from candidate {numbers} failed its final check: {reason}")
        run.note(notes[-1])
    best = {cell: _incumbent(situation, cell) for cell in _cells(situation)}
    plainest: dict[str, IncumbentName] = dict.fromkeys(best, "eager")
    for names in [best, plainest][: 1 + (best != plainest)]:
        choices = tuple(
            Choice(cell=c, incumbent=name, reason=NONE_PASSED) for c, name in names.items()
        )
        delivery = _checked(run, situation, choices)
        if delivery.final.verdict.correct:
            break
        notes.append(f"The fallback itself failed its check: {delivery.final.verdict.reason}")
    return delivery, notes


def _lineups(situation: Situation) -> Iterator[Mapping[str, Candidate]]:
    """The winner of each cell, then single kernels from the cheapest on."""
    ledger = situation.ledger
    if not ledger.winners:
        return
    winners = {cell: ledger.winners[cell] for cell in _cells(situation)}
    yield winners
    correct = [candidate for candidate in reversed(ledger.candidates) if candidate.correct]
    singles = (dict.fromkeys(winners, c) for c in sorted(correct, key=lambda c: c.cost))
    yield from [lineup for lineup in singles if lineup != winners][:RUNNERS_UP]


def _checked(run: RunContext, situation: Situation, choices: tuple[Choice, ...]) -> Delivery:
    ledger = situation.ledger
    ours = {c.cell: ledger.candidate(c.candidate) for c in choices if c.candidate is not None}
    own_cells = {cell for cell, best in ours.items() if not best.exempt}
    language = next((c.language for c in ours.values() if c.language != "triton"), "triton")
    rivals = {cell: Rival(incumbent=_incumbent(situation, cell)) for cell in _cells(situation)}
    job = EvaluateJob(
        contract=situation.setup.contract,
        source=assemble(ledger, choices),
        language=language,
        depth="final",
        rivals=rivals if situation.timed else {},
        fallback_cells=tuple(cell for cell in _cells(situation) if cell not in own_cells),
        allowed_ops=tuple(sorted({op for c in ours.values() for op in c.library_ops})),
        floors_us=standing.floors_us(situation),
    )
    return Delivery(choices, job.source, language, run.run(job))


def _against_incumbent(situation: Situation, final: Evaluation, choice: Choice) -> Choice:
    """Ours must hold its own both in a stream of calls and by the gate. Ties go to our kernel."""
    if choice.candidate is None:
        return choice
    speedup = _measured(situation, final, choice).speedup
    if speedup is None:
        return choice
    gain, tie = speedup.value, WIDEST_TIE
    if final.gate and (ranked := final.gate.cell_gains.get(choice.cell)):
        gain, tie = min(gain, ranked.value), min(tie, final.gate.noise)
    return choice if gain >= 1 - tie else _lost(situation, choice, gain)


def _first_choice(situation: Situation, cell: str, candidate: Candidate) -> Choice:
    choice = Choice(cell=cell, candidate=candidate.number)
    ours, best = candidate.timings.get(cell), situation.survey.best_incumbent(cell)
    if ours and best and not ours.host_bound and best[1].cost.value < CLEAR_LOSS * ours.cost.value:
        return _lost(situation, choice, best[1].cost.value / ours.cost.value)
    return choice


def _lost(situation: Situation, choice: Choice, gain: float) -> Choice:
    incumbent = _incumbent(situation, choice.cell)
    reason = f"Candidate {choice.candidate} reached only {gain:.2f}x of {incumbent} here."
    return Choice(cell=choice.cell, incumbent=incumbent, reason=reason)


def _incumbent(situation: Situation, cell: str) -> IncumbentName:
    best = situation.survey.best_incumbent(cell)
    return best[0] if best else "eager"


def _cells(situation: Situation) -> list[str]:
    return [cell.label for cell in situation.setup.contract.cells]


def _measured(situation: Situation, final: Evaluation, choice: Choice) -> Choice:
    """A busy host or card may slow the rival more than it slows ours. So the speed-up is the lesser
    of two: side by side, and with each at its best so far. A rival that failed has the latter."""
    cell, number = choice.cell, choice.candidate
    rival, speedup = final.rival_timings.get(cell), final.speedup(cell)
    ours, best = final.timings.get(cell), situation.survey.best_incumbent(cell)
    if ours and best:
        ledger, baseline = situation.ledger, best[1]
        earlier = baseline if number is None else ledger.candidate(number).timings.get(cell, ours)
        at_best = baseline.cost.over(min(ours.cost, earlier.cost, key=lambda cost: cost.value))
        if speedup is None or at_best.value < speedup.value:
            rival, speedup = baseline, at_best
    return choice.model_copy(update={"rival": rival, "speedup": speedup})


def _speedup(choices: tuple[Choice, ...]) -> float | None:
    """Over all the cells, or not at all."""
    gains = [choice.speedup.value for choice in choices if choice.speedup]
    has_kernel = any(choice.candidate is not None for choice in choices)
    return geometric_mean(gains) if has_kernel and len(gains) == len(choices) else None
