"""What is learnt about a whole model, as it crosses a process boundary."""

from pydantic import ConfigDict

from warpwright.contract.readings import Estimate, Precision
from warpwright.contract.record import Record

KERNEL_FILE = "kernel.py"


class Wanted(Record):
    """Which kinds of module get a search."""

    top: int
    only: tuple[str, ...] = ()
    """The names of classes; with none, any."""


class Kind(Record):
    """Calls that run the same operations on the same shapes, each with weights of its own."""

    name: str
    """Unique in its model, and safe as a folder's name."""
    module: str
    paths: tuple[str, ...]
    calls: int
    inputs: str
    measured: bool
    """Whether its time is from a GPU. If not, it is an estimate."""
    time_us: float
    """Of all the calls, as are the two figures that follow."""
    floor_us: float
    saving_us: float
    """What could be saved at best, beyond what the modules chosen inside it could."""


class CapturedTask(Record):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    source: str
    attachments: dict[str, bytes]
    strided_inputs: bool
    backward: bool
    code: str
    """A digest of what it computes, whatever the values of its weights and inputs."""


class Prospect(Kind):
    task: CapturedTask | None = None
    passed_over: str = ""
    """Why it has no task."""


class Ranking(Record):
    measured: bool
    """Whether the times are from a GPU. If not, they are estimates for the target."""
    time_us: float
    prospects: tuple[Prospect, ...]


class Swap(Record):
    """A kernel file, and how to tell the calls that it may serve."""

    name: str
    module: str
    inputs: str
    code: str
    source: str
    language: str = "triton"


class Decision(Record):
    kept: bool
    reason: str
    gain: Estimate | None = None
    """The whole model's time without this swap, over its time with it."""


class Times(Record):
    """Microseconds for one call of the whole model, from interleaved samples."""

    device: str
    eager: Estimate
    accelerated: Estimate | None
    """`None` where no swap was kept."""
    compiled: Estimate | None
    compile_failure: str = ""


class Proof(Record):
    decisions: dict[str, Decision]
    precision: tuple[Precision, ...] = ()
    """Of the model's outputs with every kept swap in place; empty if they were not checked."""
    not_checked: tuple[str, ...] = ()
    times: Times | None = None
