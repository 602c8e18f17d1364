"""What a job may ask of its keeper: confined children, the GPU, and the time."""

import contextlib
import signal
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from warpwright.contract.record import Record
from warpwright.evaluator.processes.channel import Channel
from warpwright.evaluator.processes.lock import STRETCH_SECONDS

Compiler = Literal["inductor", "nvrtc"]

_CACHE_NAME = r"^[a-z0-9-]{1,64}$"


class Assignment(Record):
    """The owner's word on what one job may touch. Confined processes cannot change it."""

    cache: Path
    """Holds a folder of compiled artefacts for each name that the job's children are given."""
    attachments: dict[str, Path] = {}
    gpu_lock: Path | None = None
    lock_log: Path | None = None
    name: str = "machine"
    """The task, as the log calls it."""
    instruments: bool = False
    compilers: tuple[Compiler, ...] = ()
    """Those that the job will use and that not every job does. The warm parent loads them."""


class Spawn(Record):
    kind: Literal["spawn"] = "spawn"
    entry: str
    cache: str | None = Field(default=None, pattern=_CACHE_NAME)
    borrowed: str | None = Field(default=None, pattern=_CACHE_NAME)
    hosted: bool = False
    instrumented: bool = False
    patient: bool = False


class Stop(Record):
    kind: Literal["stop"] = "stop"
    child: int
    grace: float = Field(default=0.0, ge=0, le=1)


class Lock(Record):
    kind: Literal["lock"] = "lock"
    shared: bool
    purpose: str = Field(max_length=64)


class Unlock(Record):
    kind: Literal["unlock"] = "unlock"


class Reserve(Record):
    kind: Literal["reserve"] = "reserve"
    share: float = Field(gt=0, le=1)


class Dismiss(Record):
    kind: Literal["dismiss"] = "dismiss"


class Clock(Record):
    kind: Literal["clock"] = "clock"


Request = Annotated[
    Spawn | Stop | Lock | Unlock | Reserve | Dismiss | Clock, Field(discriminator="kind")
]


class Spawned(Record):
    child: int


class Time(Record):
    seconds: float


class Ending(Record):
    """How a child ended, and the last of what it printed."""

    status: int | None
    """Its exit status; the negative of a signal; `None` if it was still running."""
    output: str

    def __str__(self) -> str:
        if self.status is None:
            return "broke off the exchange with its judge"
        if self.status >= 0:
            return f"exited with status {self.status}"
        names = {number.value: number.name for number in signal.Signals}
        name = names.get(-self.status, f"signal {-self.status}")
        return f"crashed with {name} ({signal.strsignal(-self.status)})"


class Child:
    """A confined process, and the channel to it."""

    def __init__(self, keeper: Channel, number: int, channel: Channel) -> None:
        self._keeper = keeper
        self._number = number
        self.channel = channel

    def stop(self, grace: float = 0.0) -> Ending:
        """End it and all that it started, after `grace` seconds in which it may end by itself."""
        self._keeper.send(Stop(child=self._number, grace=grace))
        ending = self._keeper.receive(Ending)
        self.channel.close()
        return ending


class Host:
    """A line to the keeper of one job."""

    def __init__(self, keeper: Channel) -> None:
        self._keeper = keeper
        self._turn: Lock | None = None
        self._turn_began = 0.0

    def read_greeting(self) -> None:
        """A keeper tells its owner the time as soon as it exists."""
        self._keeper.receive(Time)

    def spawn(
        self,
        entry: str,
        *,
        cache: str | None = None,
        borrowed: str | None = None,
        hosted: bool = False,
        instrumented: bool = False,
        patient: bool = False,
    ) -> Child:
        """Fork a confined child from the warm parent, and call `entry(place)` in it.

        `entry` is "module:function". Children of one reference that name the same `cache` share
        compiled artefacts, across jobs too; it starts with a copy of the `borrowed` one.
        Only a `hosted` child gets a `Host` of its own. A `patient` one leaves the CPU to others.
        """
        self._keeper.send(
            Spawn(
                entry=entry,
                cache=cache,
                borrowed=borrowed,
                hosted=hosted,
                instrumented=instrumented,
                patient=patient,
            )
        )
        number = self._keeper.receive(Spawned).child
        return Child(self._keeper, number, Channel(self._keeper.take_descriptor()))

    def clock(self) -> float:
        """The keeper's seconds, less those spent waiting for other jobs to leave GPU or cores."""
        return self._ask(Clock())

    @property
    def has_turn(self) -> bool:
        return self._turn is not None

    def reserve(self, share: float) -> None:
        """Wait for a share of the GPU's memory, in place of any earlier one. Not during a turn."""
        self._turn = None
        self._ask(Reserve(share=share))

    @contextlib.contextmanager
    def gpu(self, purpose: str, shared: bool = False) -> Iterator[None]:
        """Have the GPU alone, among all Warpwright processes on this machine.

        Work that is not timed may be `shared`: it only keeps out of others' timings.
        """
        before = self._turn
        if before and not before.shared:
            yield
            return
        self._take(Lock(shared=shared, purpose=purpose))
        try:
            yield
        finally:
            self._take(before)

    def give_way(self) -> None:
        """Let the timings go first that have waited for a shared turn. The GPU must be idle."""
        turn = self._turn
        if turn and turn.shared and time.monotonic() - self._turn_began > STRETCH_SECONDS:
            self._take(turn)

    def keep_gpu(self, purpose: str) -> None:
        """Have the GPU and its memory alone, until the job has ended and that is free again."""
        if self._turn is None or self._turn.shared:
            self.reserve(1.0)
            self._take(Lock(shared=False, purpose=purpose))

    def dismiss(self) -> None:
        """End all other children. Room and turn are given back as soon as their memory is."""
        self._turn = None
        self._ask(Dismiss())

    def close(self) -> None:
        """Give the line up for good, before running code that must not have it."""
        self._keeper.close()

    def _take(self, turn: Lock | None) -> None:
        self._ask(turn or Unlock())
        self._turn, self._turn_began = turn, time.monotonic()

    def _ask(self, request: Record) -> float:
        self._keeper.send(request)
        return self._keeper.receive(Time).seconds


class Place:
    """What a confined child is given. Its working directory is its own scratch folder."""

    def __init__(self, channel: Channel, host: Host | None, confinement: dict[str, bool]) -> None:
        self.channel = channel
        self.confinement = confinement
        self._host = host

    @property
    def host(self) -> Host:
        if self._host is None:
            raise RuntimeError("this process was spawned without a host")
        return self._host
