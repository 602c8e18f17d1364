"""The seam between the orchestrator and an executor: jobs in, records out, all of it JSON."""

import threading
from typing import Annotated, ClassVar, Generic, Literal, Protocol, TypeVar

from pydantic import Field

from warpwright.analysis.opgraph import Trace
from warpwright.contract.candidate import Point
from warpwright.contract.contract import Contract
from warpwright.contract.readings import (
    Baseline,
    Description,
    Evaluation,
    IncumbentName,
    Machine,
    Profile,
    Sweep,
)
from warpwright.contract.record import Record
from warpwright.contract.shapes import Cell
from warpwright.evaluator.whole_model.records import Proof, Ranking, Swap, Wanted

Result = TypeVar("Result", bound=Record)


class Job(Record, Generic[Result]):
    """A unit of work for one executor. Equal jobs have equal content hashes."""

    result: ClassVar[type[Record]]


class MachineJob(Job[Machine]):
    kind: Literal["machine"] = "machine"
    result = Machine


class DescribeJob(Job[Description]):
    """Load the task and read its shapes. Raises `TaskError` for a task that cannot serve."""

    kind: Literal["describe"] = "describe"
    result = Description
    contract: Contract


class TraceJob(Job[Trace]):
    kind: Literal["trace"] = "trace"
    result = Trace
    contract: Contract
    extra_cells: tuple[Cell, ...] = ()
    """Shapes to cover besides the contract's: the shrunken ones, where there is no GPU."""


class BaselineJob(Job[Baseline]):
    kind: Literal["baseline"] = "baseline"
    result = Baseline
    contract: Contract
    compile_seconds: float = 60.0
    """The cap on each `torch.compile`."""


class Rival(Record):
    """What a candidate is timed against on one cell: an incumbent, or another kernel file."""

    incumbent: IncumbentName | None = None
    source: str | None = None
    language: str = "triton"


class EvaluateJob(Job[Evaluation]):
    """Judge a candidate and, on a GPU, time it. A faulty candidate is a verdict, not an error."""

    kind: Literal["evaluate"] = "evaluate"
    result = Evaluation
    contract: Contract
    source: str
    language: str = "triton"
    depth: Literal["screen", "full", "final"] = "screen"
    """"screen" goes on to the full battery by itself if the candidate would be kept or wins a
    cell; "full" always runs it; "final" adds the hidden shapes."""
    sanitizes: bool = True
    """Whether "final" also runs compute-sanitizer, which takes seconds."""
    rivals: dict[str, Rival] = {}
    """By cell label. With none there is no gate."""
    fallback_cells: tuple[str, ...] = ()
    """Cells on which the file declares that it calls an incumbent."""
    allowed_ops: tuple[str, ...] = ()
    """ATen operations, as "sort" or "sort.stable", that the file may call beside its own kernels.
    The orchestrator declares those that its generator left to PyTorch; a candidate cannot."""
    floors_us: dict[str, float] = {}
    timeout: float = 120.0


class SweepJob(Job[Sweep]):
    """Compile tuning points side by side and time them one by one; without a GPU, only compile."""

    kind: Literal["sweep"] = "sweep"
    result = Sweep
    contract: Contract
    source: str
    language: str = "triton"
    points: dict[str, tuple[Point, ...]]
    timeout: float = 120.0


class ProfileJob(Job[Profile]):
    kind: Literal["profile"] = "profile"
    result = Profile
    contract: Contract
    source: str
    language: str = "triton"
    cell: str
    counters: bool = True
    """Use hardware counters where they can be read; they take ten seconds or more."""


class RankJob(Job[Ranking]):
    """Profile the task as a whole model, and capture the wanted kinds of module as tasks."""

    kind: Literal["rank"] = "rank"
    result = Ranking
    contract: Contract
    wanted: Wanted
    timeout: float = 300.0


class ProveJob(Job[Proof]):
    """Try kernels that have passed their own checks in the whole model, and time what is kept."""

    kind: Literal["prove"] = "prove"
    result = Proof
    contract: Contract
    swaps: tuple[Swap, ...]
    timeout: float = 300.0


AnyJob = Annotated[
    MachineJob
    | DescribeJob
    | TraceJob
    | BaselineJob
    | EvaluateJob
    | SweepJob
    | ProfileJob
    | RankJob
    | ProveJob,
    Field(discriminator="kind"),
]


class Executor(Protocol):
    def run(self, job: Job[Result], cancel: threading.Event | None = None) -> Result:
        """Do one job; callable from several threads. Setting `cancel` raises `CancelledError`."""
        ...
