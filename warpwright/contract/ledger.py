"""Everything that a run has learnt. Reports, pages and prompts are views of a `Ledger`."""

import math
from datetime import datetime
from typing import Literal

from warpwright.contract.candidate import Direction, Point
from warpwright.contract.contract import Contract
from warpwright.contract.readings import (
    Baseline,
    Description,
    Estimate,
    Evaluation,
    IncumbentName,
    Machine,
    Profile,
    Timing,
)
from warpwright.contract.record import Record
from warpwright.contract.request import Budget, RunRequest

Status = Literal["queued", "running", "waiting", "done", "failed", "cancelled"]
FINISHED: tuple[Status, ...] = ("done", "failed", "cancelled")

Origin = Literal["builtin", "model", "seed", "user"]
Role = Literal["intake", "algorithmist", "implementer", "diagnoser"]
Stop = Literal[
    "floor",
    "target",
    "stored",
    "checked",
    "compiled",
    "trials",
    "seconds",
    "spend",
    "model",
    "stalled",
    "exhausted",
]


class Failure(Record):
    """Why a run failed, as the user is told."""

    cause: str
    mend: str = ""
    exit_code: int = 1


class Run(Record):
    """A run's row in a list."""

    id: str
    name: str
    status: Status
    created_at: datetime
    updated_at: datetime
    parent: str | None = None
    """The run that this one follows up."""
    batch: str | None = None
    summary: str = ""
    speedup: float | None = None
    failure: Failure | None = None


class Setup(Record):
    """What intake froze."""

    contract: Contract
    description: Description
    machine: Machine
    language: str
    budget: Budget
    assumptions: tuple[str, ...] = ()


class Bound(Record):
    """The least work that one cell needs, and the time that takes at the ceilings: an estimate."""

    min_bytes: int
    reference_bytes: int
    flops: int
    matmul_flops: int = 0
    matmul_dtype: str | None = None
    floor_us: float | None = None


class Survey(Record):
    """What there is to beat, and how far there is to go."""

    baseline: Baseline
    bounds: dict[str, Bound] = {}
    trace_failure: str | None = None

    def best_incumbent(self, cell: str) -> tuple[IncumbentName, Timing] | None:
        timed = [(i.name, i.timings[cell]) for i in self.baseline.incumbents if cell in i.timings]
        return min(timed, key=lambda pair: pair[1].cost.value, default=None)


class Spend(Record):
    """Tokens and money. `input_tokens` includes the cached ones."""

    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = 0.0
    """`None` where the model's price is not known."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(
            input_tokens=self.input_tokens + other.input_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            usd=None if self.usd is None or other.usd is None else self.usd + other.usd,
        )


class Question(Record):
    """A prompt that waits for an external model's answer."""

    run_id: str
    key: str
    role: Role
    trial: int | None = None
    prompt: str


class ModelCall(Record):
    """One answered call. Its key is its place in the run, so it is never paid for twice."""

    key: str
    role: Role
    model: str
    trial: int | None = None
    """The number of the candidate that it was spent on."""
    prompt: str
    reply: str
    outcome: str = "ok"
    detail: str = ""
    """What the server said of an outcome other than "ok"."""
    spend: Spend = Spend()
    seconds: float = 0.0


class Candidate(Record):
    """One trial: a kernel file, where it came from and what became of it."""

    number: int
    parent: int | None = None
    direction: str
    origin: Origin = "builtin"
    change: str = ""
    language: str = "triton"
    source: str
    """As judged, with its tuning points pinned."""
    draft: str = ""
    """As written, before tuning: the text that the next edit applies to."""
    diff: str = ""
    library_ops: tuple[str, ...] = ()
    exempt: bool = False
    """Whether it was judged as an incumbent, which may call any library."""
    kept: bool
    reason: str
    evaluation: Evaluation | None = None
    """`None` for a trial that never came to a kernel file."""
    wins: tuple[str, ...] = ()
    """The cells on which it became the best candidate."""
    repairs: int = 0
    points: dict[str, Point] = {}
    points_tried: int = 0
    spend: Spend = Spend()
    seconds: float = 0.0

    @property
    def correct(self) -> bool:
        return self.evaluation is not None and self.evaluation.verdict.correct

    @property
    def timings(self) -> dict[str, Timing]:
        return self.evaluation.timings if self.evaluation else {}

    @property
    def cost(self) -> float:
        """Geomean over the cells of what the objective minimises; infinite if not timed."""
        costs = [timing.cost.value for timing in self.timings.values()]
        return math.prod(cost ** (1 / len(costs)) for cost in costs) if costs else math.inf


class Diagnosis(Record):
    """What the plan got wrong. It steers the search and never decides a keep."""

    after: int
    """The number of the last candidate before it."""
    finding: str
    advice: str = ""
    measurement: str = ""
    """The measurement that separates the hypotheses, and what it showed."""
    profile: Profile | None = None
    retire: tuple[str, ...] = ()
    """Ids of the directions that are dead ends."""
    origin: Origin = "builtin"


class Message(Record):
    """The user's words during or after a run."""

    number: int
    text: str
    at: datetime
    is_advice: bool = True
    """Otherwise it asks for another contract or declines one, and this run does not act on it."""


class Choice(Record):
    """What the delivered file runs on one cell: a candidate or, where ours loses, an incumbent."""

    cell: str
    candidate: int | None = None
    incumbent: IncumbentName | None = None
    reason: str = ""
    rival: Timing | None = None
    """The best incumbent beside the delivered file, or at baseline if it then slowed or failed."""
    speedup: Estimate | None = None
    """Of the delivered file over `rival`."""


class Outcome(Record):
    """How a run ended, and what it delivers."""

    stop: Stop
    stop_reason: str
    summary: str
    choices: tuple[Choice, ...]
    source: str
    """The text of `kernel.py`."""
    language: str = "triton"
    final: Evaluation | None = None
    """`source` judged as a whole; on a GPU, timed against each cell's best incumbent."""
    speedup: float | None = None
    """Geomean over the cells against the best incumbent; `None` where nothing was timed."""
    notes: tuple[str, ...] = ()


class Ledger(Record):
    """One run, whole. A part that the run has not reached is `None` or empty."""

    run: Run
    request: RunRequest
    setup: Setup | None = None
    survey: Survey | None = None
    directions: tuple[Direction, ...] = ()
    candidates: tuple[Candidate, ...] = ()
    diagnoses: tuple[Diagnosis, ...] = ()
    messages: tuple[Message, ...] = ()
    spend: Spend = Spend()
    phase_seconds: dict[str, float] = {}
    """Time spent working, by node of the graph. Waiting for a person does not count."""
    outcome: Outcome | None = None

    @property
    def advice(self) -> list[str]:
        return [message.text for message in self.messages if message.is_advice]

    @property
    def seconds(self) -> float:
        return sum(self.phase_seconds.values())

    @property
    def winners(self) -> dict[str, Candidate]:
        """The best candidate so far on each cell."""
        return {cell: candidate for candidate in self.candidates for cell in candidate.wins}

    @property
    def best(self) -> Candidate | None:
        """The candidate that was kept last."""
        return next((c for c in reversed(self.candidates) if c.kept), None)

    def candidate(self, number: int) -> Candidate:
        return next(c for c in self.candidates if c.number == number)

    def direction(self, direction_id: str) -> Direction:
        return next(d for d in self.directions if d.id == direction_id)
