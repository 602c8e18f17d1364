"""One GPU among all Warpwright processes of a machine, by file locks.

A job first claims room, a share of the GPU's memory, and then takes turns: shared ones for work
that is not timed, and alone for timings. Nobody waits for room during a turn, so none deadlocks.
A claim that has waited too long shuts a door on newcomers, so none starves.
"""

import contextlib
import math
import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from warpwright.contract.record import Record
from warpwright.contract.settings import Settings

if sys.platform != "win32":  # the commands that judge nothing work there too
    import fcntl

Hold = Callable[[str], contextlib.AbstractContextManager[object]]
"""Given a purpose, has the GPU alone for as long as its context lasts."""
Kind = Literal["alone", "shared", "room"]

POLL_SECONDS = 0.004
STRETCH_SECONDS = 0.4
"""Sharers and timings alternate about this often. Each change of hands idles the GPU a little."""
_FOLDER = Path("/tmp")
"""The same for every user and every `WARPWRIGHT_HOME`, as the GPU is."""
_ROOM_PATIENCE_SECONDS = 15.0
_ROOM_UNITS = 40


class Logged(Record):
    """One line of the lock's log. Times are seconds; `asked` counts from the epoch."""

    job: str
    purpose: str
    kind: Kind
    asked: float
    waited: float
    held: float

    def append_to(self, log: Path) -> None:
        with contextlib.suppress(OSError), log.open("a") as lines:
            lines.write(self.model_dump_json() + "\n")


class Claim(ABC):
    """A wish for the GPU. Closing it gives that back, and so does the end of the process."""

    def __init__(self, lock: Path | None, kind: Kind, purpose: str) -> None:
        self.kind, self._lock, self._purpose = kind, lock, purpose
        self._files: dict[str, int] = {}
        self._asked = time.time()
        self._granted: float | None = None

    @property
    def granted(self) -> bool:
        return self._granted is not None

    def attempt(self) -> bool:
        if self._lock is None or self._acquire():
            self.grant()
        return self.granted

    def grant(self) -> None:
        self._granted = time.time()

    def close(self) -> None:
        for file in self._files.values():
            fcntl.flock(file, fcntl.LOCK_UN)  # a fork may hold a copy for a moment longer
            os.close(file)
        self._files = {}

    def logged(self, job: str) -> Logged:
        now = time.time()
        granted = self._granted or now
        return Logged(
            job=job,
            purpose=self._purpose,
            kind=self.kind,
            asked=round(self._asked, 3),
            waited=round(granted - self._asked, 3),
            held=round(now - granted, 3),
        )

    @abstractmethod
    def _acquire(self) -> bool: ...

    def _has_waited(self, seconds: float) -> bool:
        return time.time() - self._asked > seconds

    def _take(self, name: str, mode: int) -> bool:
        assert self._lock is not None
        if name not in self._files:
            self._files[name] = _open(self._lock.with_suffix("") / name if name else self._lock)
        try:
            fcntl.flock(self._files[name], mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _drop(self, name: str) -> None:
        if name in self._files:
            fcntl.flock(self._files[name], fcntl.LOCK_UN)

    def _is_open(self, door: str) -> bool:
        is_open = self._take(door, fcntl.LOCK_EX)
        self._drop(door)
        return is_open


class Turn(Claim):
    def __init__(self, lock: Path | None, shared: bool, purpose: str = "") -> None:
        super().__init__(lock, "shared" if shared else "alone", purpose)
        self._timings_began: float | None = None
        self._is_due = False

    def join(self) -> None:
        """Beside a sharer of the same job, which may be waiting for this one: no door stops it."""
        if self._lock is not None:
            self._take("", fcntl.LOCK_SH)
        self.grant()

    def _acquire(self) -> bool:
        return self._share() if self.kind == "shared" else self._take_alone()

    def _share(self) -> bool:
        """Having waited out a stretch of timings, it shuts their door until its own turn is over.

        Time spent while other sharers leave does not count, or timings might never get in.
        """
        is_open = self._is_open("door-to-sharing") or self._is_due
        may_enter = is_open or not self._is_open("door-to-timing")
        is_free = self._take("", fcntl.LOCK_SH)
        if is_free and not may_enter:
            self._drop("")
        if not is_free and self._timings_began is None:
            self._timings_began = time.time()
        if self._timings_began and time.time() - self._timings_began > STRETCH_SECONDS:
            self._is_due = self._take("door-to-timing", fcntl.LOCK_SH)
        return is_free and may_enter

    def _take_alone(self) -> bool:
        if self._is_open("door-to-timing") and self._take("", fcntl.LOCK_EX):
            self._drop("door-to-sharing")
            return True
        if self._has_waited(STRETCH_SECONDS):
            self._take("door-to-sharing", fcntl.LOCK_SH)
        return False


class Room(Claim):
    def __init__(self, lock: Path | None, share: float) -> None:
        super().__init__(lock, "room", f"{share:.0%} of the memory")
        self._wanted = math.ceil(min(share, 1) * _ROOM_UNITS)
        self._units: set[str] = set()

    def _acquire(self) -> bool:
        if not self._take("room-door", fcntl.LOCK_EX):
            return False
        for name in (f"room-{unit}" for unit in range(_ROOM_UNITS)):
            if len(self._units) < self._wanted and self._take(name, fcntl.LOCK_EX):
                self._units.add(name)
        has_all = len(self._units) == self._wanted
        if has_all or not self._has_waited(_ROOM_PATIENCE_SECONDS):
            while self._units and not has_all:
                self._drop(self._units.pop())
            self._drop("room-door")
        return has_all


def lock_file(gpu_uuid: str) -> Path:
    return _FOLDER / f"warpwright-{gpu_uuid}.lock"


@contextlib.contextmanager
def alone_on(gpu_uuid: str, purpose: str) -> Iterator[None]:
    """For a process that is no job, and so has no keeper to wait on its behalf."""
    with contextlib.closing(Turn(lock_file(gpu_uuid), shared=False, purpose=purpose)) as turn:
        while not turn.attempt():
            time.sleep(POLL_SECONDS)
        yield
    if log := Settings().lock_log:
        turn.logged(f"process {os.getpid()}").append_to(log)


def _open(path: Path) -> int:
    try:
        return os.open(path, os.O_RDONLY)  # another user's file can be locked, but not created
    except FileNotFoundError:
        with contextlib.suppress(FileExistsError):
            path.parent.mkdir()
            path.parent.chmod(0o1777)
        return os.open(path, os.O_RDONLY | os.O_CREAT, 0o644)
