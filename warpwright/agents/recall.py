"""Earlier runs' knowledge as an author of its own, and as advice to the built-in one."""

import statistics
from contextlib import suppress
from dataclasses import dataclass

from warpwright.agents.protocols import Assignment, Author, Situation
from warpwright.contract.candidate import EVERY_CELL, NEUTRAL_PRIOR, Direction, Draft, Point
from warpwright.contract.errors import InputError, NotFoundError
from warpwright.contract.ledger import Stop
from warpwright.seeds_db import advice
from warpwright.seeds_db.learning import keep_winners, solution_id
from warpwright.seeds_db.library import Library
from warpwright.seeds_db.records import Seed, Solution, Structure
from warpwright.store.ledgers import Ledgers
from warpwright.tools.pinning import read_space

MOST_SEEDS = 2
STORED_SPEED = 0.95
"""The part of its stored speed that a kernel must reach again; clocks drift between runs."""
SEARCHED_OUT: tuple[Stop, ...] = ("floor", "checked", "stalled", "exhausted")


@dataclass(frozen=True)
class Recall:
    """Proposes stored kernels. Each is judged again like any other candidate."""

    library: Library
    ledgers: Ledgers

    def propose(self, situation: Situation) -> tuple[Direction, ...]:
        bound = situation.first_bound
        return tuple(
            Direction(
                id=seed.id,
                kind=seed.kind,
                title=seed.title,
                rationale=f"The stored winner of {seed.name!r} ({seed.confidence}). "
                "Its traffic is not estimated.",
                bytes_moved=bound.min_bytes if bound else 0,
                flops=bound.flops if bound else 0,
                expected_gain=1.0,
                origin="seed",
            )
            for seed in self._seeds(situation)
        )

    def implement(self, situation: Situation, assignment: Assignment) -> Draft:
        seed = self.library.get(Seed, assignment.direction.id)
        assert seed, "seeds are never removed"
        solution = self._solution(situation)
        as_stored = solution is not None and seed.id in solution.seeds
        points = {} if as_stored else _points(situation, [seed])
        return Draft(
            source=seed.source if as_stored else seed.draft,
            language=seed.language,
            change=f"Seed {seed.id}: {seed.title}",
            starts={cell: (point,) for cell, point in points.items()},
            remembered=bool(points and seed.device),
            library_ops=seed.library_ops,
        )

    def solved(self, situation: Situation) -> bool:
        """Whether an earlier search's winners have all passed again, at their stored speed."""
        ledger, solution = situation.ledger, self._solution(situation)
        passed = {candidate.direction for candidate in ledger.candidates if candidate.correct}
        if solution is None or passed != set(solution.seeds):
            return False
        speeds = [
            stored / timing.cost.value
            for cell, stored in solution.costs.items()
            if stored and (timing := ledger.winners[cell].timings.get(cell)) and timing.cost.value
        ]
        return not speeds or statistics.geometric_mean(speeds) >= STORED_SPEED

    def _solution(self, situation: Situation) -> Solution | None:
        """An earlier search of this contract, unless this run is asked or able to go further."""
        ledger, setup = situation.ledger, situation.setup
        found = self.library.get(Solution, solution_id(setup))
        if found is None or ledger.advice or ledger.request.start_from or found.stop == "model":
            return None
        as_able = found.had_model or ledger.request.model == "none" or found.stop == "floor"
        as_patient = found.stop in SEARCHED_OUT or found.budget == setup.budget
        return found if as_able and as_patient else None

    def _seeds(self, situation: Situation) -> list[Seed]:
        """This contract's winners or, failing those, kernels that the built-in author could not
        write again: those of the run that this one follows up, or any for the same graph."""
        setup, parent = situation.setup, situation.ledger.run.parent
        if solution := self.library.get(Solution, solution_id(setup)):
            return [seed for name in solution.seeds if (seed := self.library.get(Seed, name))]
        structure = Structure.of(setup, situation.trace)
        with suppress(NotFoundError):
            if parent and (earlier := self.ledgers.get(parent)).best:
                keep_winners(self.library, earlier, [earlier.best], structure)
        usable = [
            seed
            for seed in self.library.all(Seed, setup.contract.target)
            if seed.structure.fingerprint == structure.fingerprint
            and seed.language == setup.language
            and seed.origin != "builtin"
            and (not seed.library_ops or setup.contract.constraints.libraries != "none")
        ]
        usable.sort(key=lambda seed: seed.contract_hash != setup.contract.hash)
        return list({seed.draft: seed for seed in usable}.values())[:MOST_SEEDS]


@dataclass(frozen=True)
class Informed:
    """An author whose directions and tuning start with what won on similar tasks."""

    author: Author
    library: Library

    def propose(self, situation: Situation) -> tuple[Direction, ...]:
        directions = with_priors(self.library, situation, self.author.propose(situation))
        if not situation.timed:
            return directions
        return tuple(sorted(directions, key=lambda direction: -direction.prior))

    def implement(self, situation: Situation, assignment: Assignment) -> Draft:
        draft = self.author.implement(situation, assignment)
        try:
            space = read_space(draft.source)
        except InputError:
            return draft
        if space is None or not situation.timed:
            return draft
        structure = Structure.of(situation.setup, situation.trace)
        related = self.library.related(Seed, structure, situation.setup.contract.target)
        seeds = [s for _, s in related if s.device and s.kind == assignment.direction.kind]
        starts, remembered = dict(draft.starts), []
        for cell, point in _points(situation, seeds[:MOST_SEEDS]).items():
            own = starts.get(cell) or starts.get(EVERY_CELL) or (space.anchor,)
            # Only the values in this file's own space are known to be correct in it.
            known = {k: v for k, v in point.items() if k in space.anchor and v in space.values(k)}
            starts[cell] = (own[0] | known, *own)
            remembered.append(known.keys() >= space.axes.keys())
        trusted = bool(remembered) and all(remembered)
        return draft.model_copy(update={"starts": starts, "remembered": trusted})


def with_priors(
    library: Library, situation: Situation, directions: tuple[Direction, ...]
) -> tuple[Direction, ...]:
    structure = Structure.of(situation.setup, situation.trace)
    priors = advice.priors(library, structure, situation.setup.contract.target)
    return tuple(
        d.model_copy(update={"prior": priors.get(d.kind, NEUTRAL_PRIOR)}) for d in directions
    )


def _points(situation: Situation, seeds: list[Seed]) -> dict[str, Point]:
    cells = (cell.label for cell in situation.setup.contract.cells)
    return advice.starting_points(seeds, {c: situation.survey.bounds.get(c) for c in cells})
