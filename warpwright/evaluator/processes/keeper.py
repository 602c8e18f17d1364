"""The keeper of one judge: forks its confined children, and leaves nothing of them behind.

It runs no task or candidate code and never opens the GPU, so it can always fork and always clean
up. All ends when the owner's line closes, whether the owner finished, cancelled or died.
"""

import contextlib
import os
import pkgutil
import select
import shutil
import signal
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from warpwright.evaluator.processes.channel import Channel, ChannelClosedError
from warpwright.evaluator.processes.claims import Claims
from warpwright.evaluator.processes.cores import PATIENCE
from warpwright.evaluator.processes.host import (
    Assignment,
    Clock,
    Dismiss,
    Ending,
    Host,
    Lock,
    Place,
    Request,
    Reserve,
    Spawn,
    Spawned,
    Stop,
    Time,
    Unlock,
)
from warpwright.evaluator.processes.lock import POLL_SECONDS, Claim
from warpwright.evaluator.processes.sandbox import confine

_KEPT_OUTPUT_BYTES = 4096
_MAX_CHILDREN = 128
_MESSAGE_SECONDS = 5.0


@dataclass
class _Process:
    pid: int
    output: int
    scratch: Path
    line: Channel | None
    tail: bytes = b""

    def drain(self) -> bool:
        """Keep the end of what it printed; false once it can print no more."""
        try:
            data = os.read(self.output, 1 << 16)
        except BlockingIOError:
            return True
        self.tail = (self.tail + data)[-_KEPT_OUTPUT_BYTES:]
        return bool(data)

    def has_ended(self) -> bool:
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)

    def reap(self) -> int:
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


@dataclass
class _Departure:
    """Children that have been killed, and the claims that hold until their memory is back."""

    processes: list[_Process]
    claims: list[Claim]


class Keeper:
    def __init__(self, owner: Channel, assignment: Assignment) -> None:
        self._owner = owner
        self._assignment = assignment
        self._folder = Path(tempfile.mkdtemp(prefix="warpwright-"))
        self._lines = [owner]
        self._children: dict[int, _Process] = {}
        self._printing: list[_Process] = []
        self._claims = Claims(assignment)
        self._departures: list[_Departure] = []

    def serve(self) -> None:
        try:
            self._tell_time(self._owner)
            while self._owner in self._lines:
                self._step()
        finally:
            for line in self._lines:
                self._dismiss(line, everyone=True)
            self._dismiss(self._owner, everyone=True)
            for departure in self._departures:
                self._see_off(departure)
            shutil.rmtree(self._folder, ignore_errors=True)

    def _step(self) -> None:
        outputs = {process.output: process for process in self._printing}
        timeout = POLL_SECONDS if self._departures else self._claims.poll_seconds
        sources: list[int | Channel] = [*outputs, *self._lines]
        readable, _, _ = select.select(sources, [], [], timeout)
        for source in readable:
            if isinstance(source, Channel):
                self._answer(source)
            elif outputs[source] in self._printing and not outputs[source].drain():
                self._printing.remove(outputs[source])
        while self._departures and all(p.has_ended() for p in self._departures[0].processes):
            self._see_off(self._departures.pop(0))
        for line in self._claims.grant():
            self._tell_time(line)

    def _answer(self, line: Channel) -> None:
        try:
            match line.receive_any(Request, _MESSAGE_SECONDS):
                case Spawn() as request:
                    self._spawn(request, line)
                case Stop() as request:
                    line.send(self._stop(request), timeout=_MESSAGE_SECONDS)
                case Lock() | Reserve() as request:
                    self._claims.ask(line, request)
                case Unlock():
                    self._claims.end_turn(line)
                    self._tell_time(line)
                case Dismiss():
                    self._dismiss(line)
                    self._tell_time(line)
                case Clock():
                    self._tell_time(line)
        except (ChannelClosedError, TimeoutError):
            self._lines.remove(line)
            for claim in self._claims.withdraw(line):
                self._claims.close(claim)
            line.close()

    def _tell_time(self, line: Channel) -> None:
        with contextlib.suppress(ChannelClosedError, TimeoutError):  # its next read will fail too
            line.send(Time(seconds=self._claims.clock()), timeout=_MESSAGE_SECONDS)

    def _dismiss(self, line: Channel, everyone: bool = False) -> None:
        leaving = [p for p in self._children.values() if everyone or p.line is not line]
        for process in leaving:
            del self._children[process.pid]
            process.kill()
        self._departures.append(_Departure(leaving, self._claims.withdraw(line)))

    def _see_off(self, departure: _Departure) -> None:
        for process in departure.processes:
            self._bury(process)
        for claim in departure.claims:
            self._claims.close(claim)

    def _bury(self, process: _Process) -> int:
        status = process.reap()
        process.drain()
        if process in self._printing:
            self._printing.remove(process)
        os.close(process.output)
        shutil.rmtree(process.scratch, ignore_errors=True)
        return status

    def _stop(self, request: Stop) -> Ending:
        process = self._children.pop(request.child, None)
        if process is None:
            return Ending(status=None, output="")
        deadline = time.monotonic() + request.grace
        while not (ended := process.has_ended()) and time.monotonic() < deadline:
            time.sleep(0.005)
        process.kill()
        status = self._bury(process)
        return Ending(
            status=status if ended else None, output=process.tail.decode(errors="replace")
        )

    def _spawn(self, request: Spawn, line: Channel) -> None:
        if len(self._children) >= _MAX_CHILDREN:
            raise ChannelClosedError
        near, far = Channel.pair()
        hosting, hosted = Channel.pair() if request.hosted else (None, None)
        output, printed = os.pipe()
        scratch = Path(tempfile.mkdtemp(dir=self._folder))
        pid = os.fork()
        if pid == 0:
            self._become_child(request, far, hosted, printed, scratch)
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        os.set_blocking(output, False)
        os.close(printed)
        far.close()
        if hosting and hosted:
            hosted.close()
            self._lines.append(hosting)
        self._children[pid] = _Process(pid, output, scratch, hosting)
        self._printing.append(self._children[pid])
        with contextlib.closing(near):
            line.send(Spawned(child=pid), [near.fileno()], _MESSAGE_SECONDS)

    def _become_child(
        self, request: Spawn, channel: Channel, keeper: Channel | None, printed: int, scratch: Path
    ) -> NoReturn:
        status = 1
        try:
            os.setpgid(0, 0)
            os.dup2(printed, 1)
            os.dup2(printed, 2)
            _close_all_but({channel.fileno(), keeper.fileno() if keeper else -1})
            if request.patient and self._assignment.gpu_lock:
                os.nice(PATIENCE)
            confinement = self._move_in(request, scratch)
            entry = pkgutil.resolve_name(request.entry)
            entry(Place(channel, Host(keeper) if keeper else None, confinement))
            status = 0
        except ChannelClosedError:
            status = 0
        except SystemExit as exit_:
            status = exit_.code if isinstance(exit_.code, int) else 0
        except BaseException:
            traceback.print_exc()
        finally:
            with contextlib.suppress(Exception):
                sys.stdout.flush()
                sys.stderr.flush()
            os._exit(status)

    def _move_in(self, request: Spawn, scratch: Path) -> dict[str, bool]:
        assignment = self._assignment
        cache = scratch / "cache"
        cache.mkdir()
        if request.cache:
            with contextlib.suppress(OSError):  # in a home that cannot be written, nothing is kept
                (assignment.cache / request.cache).mkdir(parents=True, exist_ok=True)
                os.utime(assignment.cache / request.cache)
                cache = assignment.cache / request.cache
        readable = list(assignment.attachments.values())
        if request.borrowed:
            readable.append(assignment.cache / request.borrowed)
        for name, path in assignment.attachments.items():
            (scratch / name).symlink_to(path)
        os.chdir(scratch)
        tempfile.tempdir = str(scratch)
        os.environ.update(
            HOME=str(scratch),
            TMPDIR=str(scratch),
            XDG_CACHE_HOME=str(cache),
            CUDA_CACHE_PATH=str(cache / "cuda"),
            TRITON_CACHE_DIR=str(cache / "triton"),
            TORCHINDUCTOR_CACHE_DIR=str(cache / "inductor"),
            TORCH_EXTENSIONS_DIR=str(cache / "extensions"),
        )
        instrumented = request.instrumented and assignment.instruments
        confinement = confine([scratch, cache], readable, instrumented)
        if request.borrowed:  # only now, for what is copied was written by untrusted code
            with contextlib.suppress(OSError):
                shutil.copytree(readable[-1], cache, dirs_exist_ok=True)
        return confinement


def _close_all_but(kept: set[int]) -> None:
    """Point the keeper's descriptors at /dev/null, so that none is closed twice or reused."""
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in [int(entry.name) for entry in Path("/proc/self/fd").iterdir()]:
        if descriptor > 2 and descriptor not in kept | {null}:
            os.dup2(null, descriptor, inheritable=False)
