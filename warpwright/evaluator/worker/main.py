"""The worker's entry point: one reply to each request, until the judge has heard enough."""

import contextlib
import contextvars
import functools
import logging
import math
import os
import resource
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils import _pytree as pytree

from warpwright.analysis.devices import find_device
from warpwright.contract.errors import InputError, UnavailableError, WarpwrightError
from warpwright.evaluator.backends import LANGUAGES, OpaqueResultError
from warpwright.evaluator.measure.inductor import compiling_only, sparing_borrowed_cache
from warpwright.evaluator.memory import SharedMemory, Slot, open_device
from warpwright.evaluator.outcome import Failure
from warpwright.evaluator.processes.cores import PATIENCE
from warpwright.evaluator.processes.host import Place
from warpwright.evaluator.refusal import Fault, Refusal
from warpwright.evaluator.source import explain
from warpwright.evaluator.task import set_tf32, without_cuda
from warpwright.evaluator.worker import absent_gpu
from warpwright.evaluator.worker.calls import Caller
from warpwright.evaluator.worker.integrity import Integrity
from warpwright.evaluator.worker.messages import (
    Attach,
    Call,
    Compile,
    Load,
    Rehearse,
    Reply,
    Request,
    Scene,
)
from warpwright.evaluator.worker.models import FILE_NAME, Incumbent, KernelFile
from warpwright.evaluator.worker.scenes import unpickled
from warpwright.evaluator.worker.watch import Watch

_COMPILER_ERRORS = ("SyntaxError", "Compil", "OutOfResources", "PTXAS", "NVRTC")
_ILLEGAL_ACCESS = ("illegal memory access", "misaligned address")
_AUTOTUNE_PROCESSES = 6


def serve(place: Place) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    worker: Worker | None = None
    while True:
        request = place.channel.receive_any(Request)
        try:
            if isinstance(request, Load):
                worker, reply = Worker(request, place), Reply()
            else:
                assert worker is not None
                reply = worker.answer(request, place)
        except Refusal as refusal:
            reply = Reply(fault=refusal.fault, reason=refusal.reason)
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            reply = _reply_to(error)
        place.channel.send(reply)


class Worker:
    def __init__(self, load: Load, place: Place) -> None:
        self._tf32, self._source = load.tf32, load.program.source
        self._device = open_device("cuda" if load.mode == "device" else "cpu")
        self._memory: SharedMemory | None = None
        self._init = "", b""
        self._fake = FakeTensorMode(allow_non_fake_inputs=True)
        self._watch = Watch(on_gpu=load.mode == "device")
        program = load.program
        if load.mode != "device":
            absent_gpu.answer_for(find_device(load.target))
        if program.incumbent is None:
            LANGUAGES.load(program.language).install(load.mode, load.target, self._watch)
        self._integrity = Integrity()
        self._caller = Caller(self._device, self._watch, self._integrity)
        if load.mode == "device":
            with place.host.gpu("load a worker", shared=True):
                self._caller.warm_up()
            if program.incumbent is None:
                place.host.close()
        set_tf32(self._tf32)
        self._builder: Incumbent | KernelFile
        if program.incumbent and program.reference:
            self._builder = Incumbent(
                program.incumbent, program.reference, self._device, load.backward
            )
            if program.incumbent == "max-autotune":
                _compile_in_parallel()
        else:
            if program.has_fallbacks and load.mode == "device":
                self._lasting = contextlib.ExitStack()
                self._lasting.enter_context(sparing_borrowed_cache())
            self._builder = KernelFile(program.source, self._device, program.sees_gpu)
            self._integrity.require_untouched()

    def answer(self, request: Attach | Compile | Rehearse | Call, place: Place) -> Reply:
        set_tf32(self._tf32)
        if isinstance(request, Attach):
            if self._memory:
                self._memory.close()
            descriptor = place.channel.take_descriptor()
            self._memory = SharedMemory.attach(descriptor, request.size, self._device)
            return Reply()
        if isinstance(request, Call | Rehearse):
            request = request.model_copy(update={"scene": self._whole(request.scene, place)})
        if isinstance(request, Call):
            assert self._memory is not None
            instance = self._builder.instance(request.scene, request.point)
            reply = self._caller.serve(request, instance, self._memory)
            if request.watched:
                self._integrity.require_untouched()
            return reply
        if isinstance(request, Compile):
            assert isinstance(self._builder, Incumbent)
            _patiently(functools.partial(self._builder.compile, request.cell, place.host))
            return Reply()
        return self._rehearse(request) if self._device.type == "cpu" else self._prime(request)

    def _whole(self, scene: Scene, place: Place) -> Scene:
        if self._init[0] != scene.init_digest:
            with os.fdopen(place.channel.take_descriptor(), "rb") as file:
                self._init = scene.init_digest, file.read()
        return scene.model_copy(update={"init_arguments": self._init[1]})

    def _prime(self, request: Rehearse) -> Reply:
        """A call on zeros, as far as a fallback that `torch.compile` has yet to compile."""
        instance = self._builder.instance(request.scene, request.point)
        with self._device:
            arguments = pytree.tree_map_only(Slot, _hollow, unpickled(request.scene.arguments))
        with torch.no_grad(), compiling_only():
            instance.call(*pytree.tree_map_only(torch.Tensor, torch.Tensor.zero_, arguments))
        self._integrity.forget_threads()
        del arguments
        torch.cuda.empty_cache()
        return Reply()

    def _rehearse(self, request: Rehearse) -> Reply:
        """On a machine with a GPU, the branches for one come first; fake tensors may fail there."""
        _limit_cpu(request.cpu_seconds)
        if os.environ.get("CUDA_VISIBLE_DEVICES") and absent_gpu.ASKS_FOR_GPU.search(self._source):
            with contextlib.suppress(TypeError, RuntimeError, AssertionError):
                return self._call_on_fakes(self._for_gpu, request)
        return self._call_on_fakes(self._builder, request)

    @functools.cached_property
    def _for_gpu(self) -> KernelFile:
        return KernelFile(self._source, self._device, sees_gpu=True)

    def _call_on_fakes(self, builder: Incumbent | KernelFile, request: Rehearse) -> Reply:
        with self._fake, torch.no_grad():
            instance = builder.instance(request.scene, request.point)
            arguments = pytree.tree_map_only(Slot, _hollow, unpickled(request.scene.arguments))
            opaque = contextlib.suppress(OpaqueResultError)
            with opaque, self._watch.call(), without_cuda(self._device):
                instance.call(*arguments)
        return Reply(observed=(self._watch.observed(),))


def _limit_cpu(seconds: int | None) -> None:
    """Unlike a deadline, this does not depend on how busy the machine is."""
    hard = resource.getrlimit(resource.RLIMIT_CPU)[1]
    if hard == resource.RLIM_INFINITY:
        soft = hard if seconds is None else math.ceil(time.process_time()) + seconds
        resource.setrlimit(resource.RLIMIT_CPU, (soft, hard))


def _patiently(work: Callable[[], None]) -> None:
    """On a thread of its own, as a niceness cannot be taken back and this process will be timed."""
    with ThreadPoolExecutor(1, initializer=os.nice, initargs=(PATIENCE,)) as pool:
        pool.submit(contextvars.copy_context().run, work).result()


def _hollow(slot: Slot) -> torch.Tensor:
    return torch.empty_strided(slot.shape, slot.strides, dtype=slot.torch_dtype)


def _compile_in_parallel() -> None:
    from torch._inductor import config

    if os.access("/dev/shm", os.W_OK):  # its pool needs semaphores
        config.compile_threads = min(_AUTOTUNE_PROCESSES, len(os.sched_getaffinity(0)))
        config.worker_start_method = "fork"
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(config.compile_threads)  # for templates


def _reply_to(error: BaseException) -> Reply:
    if isinstance(error, InputError | UnavailableError):
        return Reply(failure=Failure.of(error))
    if isinstance(error, WarpwrightError):  # a backend's own findings
        return Reply(fault="compile-error", reason=str(error))
    explained = explain(error, FILE_NAME)
    kinds: list[Any] = list(type(error).__mro__)
    fault: Fault
    if any(mark in kind.__name__ for kind in kinds for mark in _COMPILER_ERRORS):
        fault, reason = "compile-error", f"It does not compile: {explained}"
    elif any(mark in explained for mark in _ILLEGAL_ACCESS):
        fault, reason = "out-of-bounds", f"It makes an illegal access: {explained.splitlines()[0]}"
    else:
        fault, reason = "error", f"It raises {explained}"
    return Reply(fault=fault, reason=reason)
