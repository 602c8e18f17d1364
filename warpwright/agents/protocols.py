"""What the graph asks of its agents. They read the ledger; only the graph writes to it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from warpwright.analysis.opgraph import Trace
from warpwright.contract.candidate import Direction, Draft
from warpwright.contract.ledger import Bound, Candidate, Diagnosis, Ledger, Setup, Survey
from warpwright.contract.readings import Profile
from warpwright.contract.request import RunRequest, Understanding


@dataclass(frozen=True)
class Situation:
    """A run past its baseline."""

    ledger: Ledger
    setup: Setup
    survey: Survey
    trace: Trace

    @property
    def timed(self) -> bool:
        return self.setup.machine.device is not None

    @property
    def first_bound(self) -> Bound | None:
        """Of the first cell, for which directions give their counts."""
        return self.survey.bounds.get(self.setup.contract.cells[0].label)


@dataclass(frozen=True)
class Assignment:
    """One trial's work."""

    number: int
    direction: Direction
    parent: Candidate | None
    """The kernel to change; `None` asks for the direction's first version."""
    attempt: int = 0
    """Which of the trial's repairs this is."""


class Intake(Protocol):
    def understand(
        self, request: RunRequest, fault: str | None = None, attempt: int = 0
    ) -> Understanding:
        """Read a request. `fault` says why the reference written last time could not serve."""
        ...


class Algorithmist(Protocol):
    def propose(self, situation: Situation) -> tuple[Direction, ...]:
        """Directions, best first. The graph ignores ids that the ledger already holds."""
        ...


class Implementer(Protocol):
    def implement(self, situation: Situation, assignment: Assignment) -> Draft: ...


class Author(Algorithmist, Implementer, Protocol):
    """A source of kernels that costs no tokens: it writes one for each direction it proposes."""


class Repairer(Protocol):
    def repair(
        self, situation: Situation, assignment: Assignment, draft: Draft | None, fault: str
    ) -> Draft:
        """Mend `draft`, which is `None` if the trial has not had a usable reply yet."""
        ...


Profiler = Callable[[Candidate, str], Profile | None]
"""Takes a fresh profile of a candidate on a cell, if this machine can."""


class Diagnoser(Protocol):
    def diagnose(self, situation: Situation, profile: Profiler) -> Diagnosis: ...


@dataclass(frozen=True)
class ModelAgents:
    """The agents that a model backs.

    Each call may raise `AnswerNeeded`, `ModelError`, `BudgetSpent` or `UnusableReply`.
    """

    intake: Intake
    algorithmist: Algorithmist
    implementer: Implementer
    repairer: Repairer
    diagnoser: Diagnoser
