"""The keeper of one job: forks its confined children, and leaves nothing of them behind.

It runs no task or candidate code and never opens the GPU, so it can always fork and always clean
up. The job ends when the owner's line closes, whether the owner finished, cancelled or died.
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
from warpwright.evaluator.processes.host import (
    Assignment,
    Clock,
    Ending,
    Host,
    Lock,
    Place,
    Request,
    Spawn,
    Spawned,
    Stop,
    Time,
)
from warpwright.evaluator.processes.lock import Claim
from warpwright.evaluator.processes.sandbox import confine

_KEPT_OUTPUT_BYTES = 4096
_MAX_CHILDREN = 128
_MESSAGE_SECONDS = 5.0
_LOCK_POLL_SECONDS = 0.004


@dataclass
class _Process:
    pid: int
    output: int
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


class Keeper:
    def __init__(self, owner: Channel, assignment: Assignment) -> None:
        self._owner = owner
        self._assignment = assignment
        self._folder = Path(tempfile.mkdtemp(prefix="warpwright-"))
        self._lines = [owner]
        self._children: dict[int, _Process] = {}
        self._printing: list[_Process] = []
        self._claims: dict[Channel, Claim] = {}
        self._start = time.monotonic()
        self._waited = 0.0

    def serve(self) -> None:
        try:
            with contextlib.suppress(ChannelClosedError):
                self._tell_time(self._owner)
            while self._owner in self._lines:
                self._step()
        finally:
            for process in self._children.values():
                process.kill()
            for process in self._children.values():
                process.reap()  # the GPU stays locked until their memory is back
            for line in list(self._claims):
                self._release_gpu(line)
            shutil.rmtree(self._folder, ignore_errors=True)

    def _step(self) -> None:
        granted = [claim.granted for claim in self._claims.values()]
        outputs = {process.output: process for process in self._printing}
        before = time.monotonic()
        timeout = None if all(granted) else _LOCK_POLL_SECONDS
        sources: list[int | Channel] = [*outputs, *self._lines]
        readable, _, _ = select.select(sources, [], [], timeout)
        if granted and not any(granted):
            self._waited += time.monotonic() - before
        for source in readable:
            if isinstance(source, Channel):
                self._answer(source)
            elif outputs[source] in self._printing and not outputs[source].drain():
                self._printing.remove(outputs[source])
        self._grant_gpu()

    def _answer(self, line: Channel) -> None:
        try:
            match line.receive_any(Request, _MESSAGE_SECONDS):
                case Spawn() as request:
                    self._spawn(request, line)
                case Stop() as request:
                    line.send(self._stop(request), timeout=_MESSAGE_SECONDS)
                case Lock(hold=True) as request:
                    self._release_gpu(line)
                    self._claims[line] = Claim(
                        self._assignment.gpu_lock, request.shared, request.purpose
                    )
                case Lock(hold=False):
                    self._release_gpu(line)
                    self._tell_time(line)
                case Clock():
                    self._tell_time(line)
        except (ChannelClosedError, TimeoutError):
            self._lines.remove(line)
            self._release_gpu(line)
            line.close()

    def _tell_time(self, line: Channel) -> None:
        seconds = time.monotonic() - self._start - self._waited
        line.send(Time(seconds=seconds), timeout=_MESSAGE_SECONDS)

    def _grant_gpu(self) -> None:
        """A job that has the GPU alone may share it with its own workers."""
        ours = any(claim.granted and not claim.shared for claim in self._claims.values())
        for line, claim in self._claims.items():
            if claim.granted:
                continue
            if ours and claim.shared:
                claim.close()
            elif not claim.attempt():
                continue
            claim.grant()
            with contextlib.suppress(ChannelClosedError, TimeoutError):
                self._tell_time(line)

    def _release_gpu(self, line: Channel) -> None:
        if claim := self._claims.pop(line, None):
            claim.close()
            if log := self._assignment.lock_log:
                claim.turn(self._assignment.name).append_to(log)

    def _stop(self, request: Stop) -> Ending:
        process = self._children.pop(request.child, None)
        if process is None:
            return Ending(status=None, output="")
        deadline = time.monotonic() + request.grace
        while not (ended := process.has_ended()) and time.monotonic() < deadline:
            time.sleep(0.005)
        process.kill()
        status = process.reap()
        process.drain()
        if process in self._printing:
            self._printing.remove(process)
        os.close(process.output)
        return Ending(
            status=status if ended else None, output=process.tail.decode(errors="replace")
        )

    def _spawn(self, request: Spawn, line: Channel) -> None:
        if len(self._children) >= _MAX_CHILDREN:
            raise ChannelClosedError
        near, far = Channel.pair()
        hosting, hosted = Channel.pair() if request.hosted else (None, None)
        output, printed = os.pipe()
        pid = os.fork()
        if pid == 0:
            self._become_child(request, far, hosted, printed)
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        os.set_blocking(output, False)
        os.close(printed)
        far.close()
        if hosting and hosted:
            hosted.close()
            self._lines.append(hosting)
        self._children[pid] = _Process(pid, output)
        self._printing.append(self._children[pid])
        with contextlib.closing(near):
            line.send(Spawned(child=pid), [near.fileno()], _MESSAGE_SECONDS)

    def _become_child(
        self, request: Spawn, channel: Channel, keeper: Channel | None, printed: int
    ) -> NoReturn:
        status = 1
        try:
            os.setpgid(0, 0)
            os.dup2(printed, 1)
            os.dup2(printed, 2)
            _close_all_but({channel.fileno(), keeper.fileno() if keeper else -1})
            confinement = self._move_in(request)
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

    def _move_in(self, request: Spawn) -> dict[str, bool]:
        assignment = self._assignment
        scratch = Path(tempfile.mkdtemp(dir=self._folder))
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
