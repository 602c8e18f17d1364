"""What a job may ask of its keeper: confined children, the GPU, and the time."""

import contextlib
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from warpwright.contract.record import Record
from warpwright.evaluator.processes.channel import Channel

_CACHE_NAME = r"^[a-z0-9-]{1,64}$"


class Assignment(Record):
    """The owner's word on what one job may touch. Confined processes cannot change it."""

    cache: Path
    """Holds a folder of compiled artefacts for each name that the job's children are given."""
    attachments: dict[str, Path] = {}
    gpu_lock: Path | None = None
    lock_log: Path | None = None
    name: str = ""
    """The job, as the log calls it."""
    instruments: bool = False
    compilers: tuple[Literal["inductor", "nvrtc"], ...] = ()
    """Those that the job will use and that not every job does. The warm parent loads them."""


class Spawn(Record):
    kind: Literal["spawn"] = "spawn"
    entry: str
    cache: str | None = Field(default=None, pattern=_CACHE_NAME)
    borrowed: str | None = Field(default=None, pattern=_CACHE_NAME)
    hosted: bool = False
    instrumented: bool = False


class Stop(Record):
    kind: Literal["stop"] = "stop"
    child: int
    grace: float = Field(default=0.0, ge=0, le=1)


class Lock(Record):
    kind: Literal["lock"] = "lock"
    hold: bool
    shared: bool = False
    purpose: str = Field(default="", max_length=64)


class Clock(Record):
    kind: Literal["clock"] = "clock"


Request = Annotated[Spawn | Stop | Lock | Clock, Field(discriminator="kind")]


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
        self._holds_gpu = False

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
    ) -> Child:
        """Fork a confined child from the warm parent, and call `entry(place)` in it.

        `entry` is "module:function". Children of one reference that name the same `cache` share
        compiled artefacts, across jobs too; it starts with a copy of the `borrowed` one.
        Only a `hosted` child gets a `Host` of its own.
        """
        self._keeper.send(
            Spawn(
                entry=entry,
                cache=cache,
                borrowed=borrowed,
                hosted=hosted,
                instrumented=instrumented,
            )
        )
        number = self._keeper.receive(Spawned).child
        return Child(self._keeper, number, Channel(self._keeper.take_descriptor()))

    def clock(self) -> float:
        """Seconds since the job began, less those spent waiting for other jobs to leave the GPU."""
        self._keeper.send(Clock())
        return self._keeper.receive(Time).seconds

    @contextlib.contextmanager
    def gpu(self, purpose: str, shared: bool = False) -> Iterator[None]:
        """Have the GPU alone, among all Warpwright processes on this machine.

        Work that is neither timed nor large may be `shared`: it only keeps out of others' timings.
        """
        if self._holds_gpu:
            yield
            return
        self._lock(Lock(hold=True, shared=shared, purpose=purpose))
        try:
            yield
        finally:
            self.release_gpu()

    def keep_gpu(self, purpose: str = "") -> None:
        """Have the GPU alone until the job has ended and its memory is free again."""
        if not self._holds_gpu:
            self._lock(Lock(hold=True, purpose=purpose))

    def release_gpu(self) -> None:
        self._lock(Lock(hold=False))

    def close(self) -> None:
        """Give the line up for good, before running code that must not have it."""
        self._keeper.close()

    def _lock(self, request: Lock) -> None:
        self._keeper.send(request)
        self._keeper.receive(Time)
        self._holds_gpu = request.hold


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
