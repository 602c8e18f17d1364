"""What a judge asks of a worker, and the worker's one kind of answer."""

from typing import Annotated, Literal

from pydantic import Field

from warpwright.contract.candidate import Point
from warpwright.contract.contract import Reference, Tf32
from warpwright.contract.readings import IncumbentName
from warpwright.contract.record import Record
from warpwright.contract.shapes import Cell, Constant
from warpwright.evaluator.backends import Launch, Mode
from warpwright.evaluator.memory import Slot
from warpwright.evaluator.outcome import Failure
from warpwright.evaluator.refusal import Fault
from warpwright.evaluator.tensors import STATE_PREFIX

Style = Literal["guarded", "ablated", "traced", "device", "wall", "host", "stream"]
"""How calls are made. In every style their results go to the judge.

guarded: new tensors are poisoned and fenced. ablated: the same, with the file's own kernels left
out. traced: the same, with a `Fill` for inputs, parameters and the library's results. device:
between two events, behind a flush of L2. wall: alone on an idle GPU, until its result is ready.
host: in a loop, until it returns. stream: untimed, for the energy counter.
"""
Fill = Literal["random", "tiny", "highest", "lowest"]


class Program(Record):
    """A kernel file, or an incumbent made from the reference."""

    source: str = ""
    language: str = "triton"
    incumbent: IncumbentName | None = None
    reference: Reference | None = None
    has_fallbacks: bool = False
    """Whether the file calls incumbents too, and so can use what they have compiled."""
    sees_gpu: bool = False
    """Whether, on the CPU, it takes the branches that it has for a GPU."""


class Load(Record):
    kind: Literal["load"] = "load"
    program: Program
    backward: bool
    mode: Mode
    target: str
    tf32: Tf32


class Attach(Record):
    """Comes with the descriptor of the shared memory, which replaces any earlier one."""

    kind: Literal["attach"] = "attach"
    size: int


class Scene(Record):
    """How to build and call the model at one cell. Pickles travel only towards the worker."""

    cell: Cell
    constants: dict[str, Constant]
    """The overridden constants that the reference's own code reads, as the file's copy must."""
    training: bool
    starts: dict[str, str]
    """The reference's parameters and buffers that begin as one number, each with that number."""
    init_digest: str
    init_arguments: bytes = Field(default=b"", exclude=True, repr=False)
    """They may be all of a model's weights, so they go as a file, and only when they change."""
    arguments: str
    """With a `Slot` in place of each tensor."""

    @property
    def instance_key(self) -> object:
        """Scenes with equal keys are served by one instance of the model."""
        return self.constants, self.training, self.init_digest


class Compile(Record):
    """Have an incumbent compile itself for a cell."""

    kind: Literal["compile"] = "compile"
    cell: Cell


class Rehearse(Record):
    """Call the model so that it compiles: on fake tensors, or on zeros if it is on the device."""

    kind: Literal["rehearse"] = "rehearse"
    scene: Scene
    point: Point | None = None
    cpu_seconds: int | None = None
    """The worker, or a compiler that it starts, is ended when it has used this much more."""


class Call(Record):
    kind: Literal["call"] = "call"
    scene: Scene
    style: Style
    watched: bool
    state: tuple[Slot, ...]
    load_state: bool
    structure: str
    results: tuple[Slot, ...]
    frames: tuple[int, ...]
    """One call for each of these offsets, to which arguments' and results' slots are relative."""
    point: Point | None = None
    lead_in: int = 0
    """Calls to make beforehand, untimed and without a pause."""
    core: int | None = None
    fill: Fill = "random"

    @property
    def changes_state(self) -> bool:
        return any(slot.name.startswith(STATE_PREFIX) for slot in self.results)


Request = Annotated[Load | Attach | Compile | Rehearse | Call, Field(discriminator="kind")]
Microseconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Observed(Record):
    """What one watched call did."""

    launches: tuple[Launch, ...] = ()
    """Without repeats."""
    operations: tuple[str, ...] = ()
    """The ATen operations that computed something, without repeats."""
    only_copies_library: bool = False
    """Whether, in a traced call, its kernels changed nothing before or after a library call."""


class Reply(Record):
    fault: Fault | None = None
    reason: str = ""
    failure: Failure | None = None
    """What is wrong with the machine or the request, and not with the candidate."""
    observed: tuple[Observed, ...] = ()
    microseconds: tuple[Microseconds, ...] = ()
    """For each call, by the clock of its style."""
    peak_bytes: int | None = Field(default=None, ge=0)
