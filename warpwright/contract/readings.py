"""What the evaluator observed. Per-cell values are keyed by the cell's label."""

from typing import Literal

from warpwright.contract.candidate import Point
from warpwright.contract.record import Record
from warpwright.contract.shapes import Cell, Constant


class TensorSpec(Record):
    name: str
    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...] | None = None
    """`None` for a contiguous tensor."""
    position: int | None = None
    """For an input, which of `forward`'s arguments holds it, counted from 0 after `self`."""


class Signature(Record):
    """The tensors of one cell, read without allocating them."""

    inputs: tuple[TensorSpec, ...]
    parameters: tuple[TensorSpec, ...] = ()
    outputs: tuple[TensorSpec, ...] = ()
    mutated: tuple[str, ...] = ()
    """Names of the inputs and buffers that the reference changes in place."""
    gradients: tuple[str, ...] = ()
    """Under a contract with a backward pass, the inputs and `self.` parameters that have one."""
    training: bool = True
    """Whether the model is judged in training mode. One that holds dropout is not."""


class Description(Record):
    """A task that loads, runs and is deterministic."""

    constants: dict[str, Constant]
    signatures: dict[str, Signature]
    small_cells: tuple[Cell, ...] = ()
    """The shrunken shapes on which a machine without a GPU checks kernels: one for each cell, in
    the contract's order. A small cell stands for itself, and two cells may share one."""
    largest_results: dict[str, int] = {}
    """The most elements that one operation of the reference makes, where that can be told."""


class Machine(Record):
    """Where an executor runs."""

    device: str | None = None
    """The GPU's name, or `None` where kernels run under the interpreter and are not timed."""
    target: str | None = None
    multiprocessors: int | None = None
    versions: dict[str, str] = {}
    confinement: dict[str, bool] = {}
    """Which layers of the sandbox hold."""


class Ceilings(Record):
    bytes_per_second: float
    matmul_flops_per_second: dict[str, float]
    """By operand type: "bfloat16", "float16", "tf32", "float32" and so on."""
    measured: bool


class Estimate(Record):
    """A median with its 95% bootstrap interval."""

    value: float
    low: float
    high: float

    def over(self, other: "Estimate") -> "Estimate":
        """The ratio, with the widest interval that the two allow."""
        return Estimate(
            value=self.value / other.value, low=self.low / other.high, high=self.high / other.low
        )


class Timing(Record):
    """One implementation on one cell, with a cold L2."""

    device_us: Estimate
    wall_us: Estimate
    """From the call until its result is ready, on an idle GPU."""
    host_us: Estimate | None = None
    """How long the call itself takes to return. A stream of calls runs at the slower of this and
    `device_us`, and that is the cost of the latency and throughput objectives."""
    host_bound: bool = False
    samples: int
    joules: Estimate | None = None
    peak_bytes: int | None = None
    cost: Estimate
    """What the objective minimises: microseconds that the user pays, joules or bytes."""
    flags: tuple[str, ...] = ()


class Conditions(Record):
    """The card's state while it was timed."""

    sm_mhz: int | None = None
    memory_mhz: int | None = None
    throttled: tuple[str, ...] = ()
    other_processes: int = 0


class Precision(Record):
    """The worst case seen for one output, relative to that output's scale."""

    output: str
    error: float
    reference_error: float
    allowed: float


class KernelResources(Record):
    """What the compiler says of one kernel. An absent figure is `None`, never zero."""

    name: str
    target: str
    registers: int | None = None
    spill_bytes: int | None = None
    shared_bytes: int | None = None
    atomics: bool | None = None
    binary_hash: str | None = None


class Verdict(Record):
    correct: bool
    reason: str
    fault: str | None = None
    """The kind of fault as a stable word, such as "wrong-values", "compile-error" or "timeout"."""
    precision: tuple[Precision, ...] = ()
    checks: tuple[str, ...] = ()
    not_checked: tuple[str, ...] = ()
    """Each check that could not be run here, with the reason."""
    kernels: tuple[str, ...] = ()
    library_calls: tuple[str, ...] = ()

    @property
    def covers_gradients(self) -> bool:
        return self.correct and any("gradient" in check for check in self.checks)


class Gate(Record):
    """A candidate against its rival, from samples interleaved on one card."""

    keep: bool
    reason: str
    gain: Estimate
    """Geomean over the cells of rival cost over candidate cost. A host-bound side is ranked by the
    mean of its host and device times: what a stream of calls pays, and what a CUDA graph does."""
    cell_gains: dict[str, Estimate]
    wins: tuple[str, ...] = ()
    """The cells where the candidate is better by more than the noise."""
    noise: float


class Evaluation(Record):
    contract_hash: str
    candidate_hash: str
    machine: Machine
    verdict: Verdict
    timings: dict[str, Timing] = {}
    """Empty without a GPU, and for a candidate that is not correct."""
    rival_timings: dict[str, Timing] = {}
    gate: Gate | None = None
    resources: tuple[KernelResources, ...] = ()
    conditions: Conditions | None = None
    seconds: float

    def speedup(self, cell: str) -> Estimate | None:
        """The rival's cost over the candidate's. Where the host is no limit, that is the gate's."""
        ours, theirs = self.timings.get(cell), self.rival_timings.get(cell)
        if ours and theirs and (ours.host_bound or theirs.host_bound):
            return theirs.cost.over(ours.cost)
        return self.gate.cell_gains.get(cell) if self.gate else None


IncumbentName = Literal["eager", "compile", "max-autotune"]


class Incumbent(Record):
    name: IncumbentName
    timings: dict[str, Timing] = {}
    missing: dict[str, str] = {}
    """Cells without a timing, with the reason (a compile that ran past its cap, say)."""


class Baseline(Record):
    contract_hash: str
    machine: Machine
    incumbents: tuple[Incumbent, ...] = ()
    """Empty without a GPU."""
    ceilings: Ceilings | None = None
    conditions: Conditions | None = None
    seconds: float


class PointReading(Record):
    """A quick, unjudged look at one tuning point. It steers the tuner and is never reported."""

    point: Point
    cost: float | None = None
    error: str | None = None
    resources: tuple[KernelResources, ...] = ()


class Sweep(Record):
    readings: dict[str, tuple[PointReading, ...]]


class Profile(Record):
    """A profile digested to one limiter, bound to the candidate that it was taken from."""

    candidate_hash: str
    cell: str
    source: str
    """The instrument: "ncu" or "compiler"."""
    kernel: str
    limiter: str
    evidence: tuple[str, ...] = ()
    """The two or three keys of `metrics` behind the limiter."""
    metrics: dict[str, float] = {}
    note: str = ""
    """Why there are no hardware counters, where there are none."""
