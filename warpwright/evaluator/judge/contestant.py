"""The judge's hold on one worker. Whatever goes wrong with it becomes a `Refusal`."""

import contextlib
import os
import signal
import time
from collections.abc import Sequence

from warpwright.contract.contract import Contract
from warpwright.contract.record import Record, digest
from warpwright.evaluator.backends import Mode
from warpwright.evaluator.memory import tells_of_no_memory
from warpwright.evaluator.processes.channel import ChannelClosedError
from warpwright.evaluator.processes.host import Ending, Host
from warpwright.evaluator.refusal import Refusal
from warpwright.evaluator.worker.messages import Call, Load, Program, Rehearse, Reply, Scene

_ENTRY = "warpwright.evaluator.worker.main:serve"
_INCUMBENTS = "incumbents"
_POLL_SECONDS = 0.25
_LAST_WORDS = 300
_ON_GPU_SECONDS, _ON_GPU_SHARE = 20.0, 1 / 6


def cache_of(program: Program) -> str:
    """A file's compiled artefacts can be written by that file alone, and an incumbent's by none."""
    return _INCUMBENTS if program.incumbent else digest(program.source)


class Allowance:
    """The seconds for which a judge will wait for one program, over all its workers."""

    def __init__(self, seconds: float) -> None:
        self.seconds = self.left = seconds
        self.on_gpu = max(min(seconds, _ON_GPU_SECONDS), _ON_GPU_SHARE * seconds)
        """For one reply, while others may be waiting for the GPU."""


class Contestant:
    """A worker, which starts loading its program at once."""

    def __init__(
        self, host: Host, contract: Contract, program: Program, mode: Mode, allowance: Allowance
    ) -> None:
        self.program, self.mode, self.allowance = program, mode, allowance
        self.calls = self.instance_calls = 0
        self.ran_out_of_memory = False
        self._instance: object = None
        self._host = host
        borrowed = _INCUMBENTS if program.has_fallbacks and mode == "device" else None
        hosted = mode == "device"
        self._child = host.spawn(
            _ENTRY,
            cache=cache_of(program),
            borrowed=borrowed,
            hosted=hosted,
            patient=mode == "compile",
        )
        self._unanswered = 0
        self._given = ""
        self._loaded = False
        self._refusal: Refusal | None = None
        tf32 = contract.tolerance.tf32
        self.send(
            Load(
                program=program,
                backward=contract.backward,
                mode=mode,
                target=contract.target,
                tf32=tf32,
            )
        )

    @property
    def is_alive(self) -> bool:
        return self._refusal is None

    def count_calls(self, scene: Scene, count: int) -> None:
        if scene.instance_key != self._instance:
            self._instance, self.instance_calls = scene.instance_key, 0
        self.calls += count
        self.instance_calls += count

    def send(self, request: Record, descriptors: Sequence[int] = ()) -> None:
        """Ask without waiting. If the worker has gone, `receive` will say how."""
        self._unanswered += 1
        with contextlib.ExitStack() as files, contextlib.suppress(ChannelClosedError, TimeoutError):
            if isinstance(request, Call | Rehearse) and request.scene.init_digest != self._given:
                self._given = request.scene.init_digest
                file = files.enter_context(os.fdopen(os.memfd_create("arguments"), "w+b"))
                file.write(request.scene.init_arguments)
                file.seek(0)
                descriptors = [file.fileno()]
            self._child.channel.send(request, descriptors, max(self.allowance.left, 1.0))

    def receive(self) -> Reply:
        """The reply to the oldest request that has had none."""
        if self._refusal:
            raise self._refusal
        self._unanswered -= 1
        try:
            self._wait()
            reply = self._child.channel.receive(Reply, timeout=max(self.allowance.left, 1.0))
        except TimeoutError:
            raise self._end(self._hang()) from None
        except ChannelClosedError:
            self._refusal = _crash(self._child.stop(grace=1.0))
            raise self._refusal from None
        if reply.failure:
            raise reply.failure.error()
        if reply.fault:
            self.ran_out_of_memory |= tells_of_no_memory(reply.reason)
            refusal = Refusal(reply.fault, reply.reason)
            raise refusal if self._loaded else self._end(refusal)
        self._loaded = True
        return reply

    def settle(self) -> None:
        """Wait until it has done all that was sent."""
        while self._unanswered or not self.is_alive:
            self.receive()

    def ask(self, request: Record, descriptors: Sequence[int] = ()) -> Reply:
        self.settle()
        self.send(request, descriptors)
        return self.receive()

    def close(self) -> None:
        if self.is_alive:
            self._end(Refusal("crash", "Its process has been ended."))

    def _wait(self) -> None:
        """It may be waiting for the GPU, and only the keeper's clock stops for that."""
        clock = self._host.clock
        started = time.monotonic()
        if self._child.channel.ready(min(_POLL_SECONDS, max(self.allowance.left, 0))):
            self.allowance.left -= time.monotonic() - started
            return
        began, left = clock() - _POLL_SECONDS, self.allowance.left
        limit = min(left, self.allowance.on_gpu) if self._host.has_turn else left
        while not self._child.channel.ready(_POLL_SECONDS):
            if clock() - began > limit:
                self.allowance.left = left - limit
                raise TimeoutError
        self.allowance.left = left - (clock() - began)

    def _hang(self) -> Refusal:
        limit = f"{self.allowance.seconds:g} s"
        if self.allowance.left > 0 and self._host.has_turn:
            cause = (
                f"It hangs: it timed out after {self.allowance.on_gpu:g} s of one call on the GPU."
            )
            mend = "If it only needs longer, allow more time: a call may take a sixth of it."
            return Refusal("timeout", f"{cause} {mend}")
        if self.mode == "interpret" and self.calls:
            mend = "The interpreter is slow: use smaller shapes, or allow more time."
            return Refusal("timeout", f"It timed out after {self.calls} calls in {limit}. {mend}")
        return Refusal("timeout", f"It hangs: it timed out, with no result within {limit}.")

    def _end(self, refusal: Refusal) -> Refusal:
        self._child.stop()
        self._refusal = refusal
        return refusal


def _crash(ending: Ending) -> Refusal:
    if ending.status == -signal.SIGXCPU:
        return Refusal("compile-error", "It takes too long to compile.")
    said = ending.output.strip()[-_LAST_WORDS:] if ending.status else ""
    return Refusal("crash", f"Its process {ending} before returning a result. {said}".strip())
