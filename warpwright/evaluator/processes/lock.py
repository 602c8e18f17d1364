"""One GPU among all Warpwright processes of a machine, by a file lock.

Sharers may join a shared hold that others are waiting out. They cannot starve those for long,
since each goes on to want the GPU alone, and sharing in batches is what keeps the queue short.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from warpwright.contract.record import Record
from warpwright.contract.settings import Settings

Hold = Callable[[str], contextlib.AbstractContextManager[object]]
"""Given a purpose, has the GPU alone for as long as its context lasts."""

_FOLDER = Path("/tmp")
"""The same for every user and every `WARPWRIGHT_HOME`, as the GPU is."""
_POLL_SECONDS = 0.004


class Turn(Record):
    """One line of the lock's log. Times are seconds; `asked` counts from the epoch."""

    job: str
    purpose: str
    shared: bool
    asked: float
    waited: float
    held: float

    def append_to(self, log: Path) -> None:
        with contextlib.suppress(OSError), log.open("a") as lines:
            lines.write(self.model_dump_json() + "\n")


class Claim:
    """A wish for the GPU. Closing it gives the GPU back, and so does the end of the process."""

    def __init__(self, path: Path | None, shared: bool, purpose: str = "") -> None:
        self.shared, self._purpose = shared, purpose
        self._asked = time.time()
        self._granted: float | None = None
        self._file = None if path is None else _open(path)

    @property
    def granted(self) -> bool:
        return self._granted is not None

    def grant(self) -> None:
        self._granted = time.time()

    def turn(self, job: str) -> Turn:
        now = time.time()
        granted = self._granted or now
        return Turn(
            job=job,
            purpose=self._purpose,
            shared=self.shared,
            asked=round(self._asked, 3),
            waited=round(granted - self._asked, 3),
            held=round(now - granted, 3),
        )

    def attempt(self) -> bool:
        mode = fcntl.LOCK_SH if self.shared else fcntl.LOCK_EX
        try:
            if self._file is not None:
                fcntl.flock(self._file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def close(self) -> None:
        if self._file is not None:
            fcntl.flock(self._file, fcntl.LOCK_UN)  # a fork may hold a copy for a moment longer
            os.close(self._file)
            self._file = None


def lock_file(gpu_uuid: str) -> Path:
    return _FOLDER / f"warpwright-{gpu_uuid}.lock"


@contextlib.contextmanager
def alone_on(gpu_uuid: str, purpose: str) -> Iterator[None]:
    """For a process that is no job, and so has no keeper to wait on its behalf."""
    with contextlib.closing(Claim(lock_file(gpu_uuid), shared=False, purpose=purpose)) as claim:
        while not claim.attempt():
            time.sleep(_POLL_SECONDS)
        claim.grant()
        yield
    if log := Settings().lock_log:
        claim.turn(f"process {os.getpid()}").append_to(log)


def _open(path: Path) -> int:
    try:
        return os.open(path, os.O_RDONLY)  # another user's file can be locked, but not created
    except FileNotFoundError:
        return os.open(path, os.O_RDONLY | os.O_CREAT, 0o644)
