"""Work that the warm parent does once, so that no job has to. None of it opens the GPU."""

import contextlib
import functools
import importlib
import os
from collections.abc import Callable
from unittest import mock

import torch

_MODULES = (
    "torch._dynamo",
    "warpwright.cuda",
    "warpwright.evaluator.backends.triton_compiled",
    "warpwright.evaluator.backends.triton_interpreted",
    "warpwright.evaluator.describe",
    "warpwright.evaluator.judge.baseline",
    "warpwright.evaluator.judge.evaluate",
    "warpwright.evaluator.judge.sweep",
    "warpwright.evaluator.tracing",
    "warpwright.evaluator.worker.main",
)


def load_evaluator() -> None:
    imports = [functools.partial(importlib.import_module, name) for name in _MODULES]
    steps: list[Callable[[], object]] = [*imports, _warm_tensors, _warm_statistics, warm_triton]
    _attempt([*steps, _warm_triton_driver] if _has_gpu() else steps)


@functools.cache
def load_compiler(name: str) -> None:
    if _has_gpu():
        _attempt([{"inductor": _warm_inductor, "nvrtc": _warm_nvrtc}[name]])


def _has_gpu() -> bool:
    return bool(os.environ.get("CUDA_VISIBLE_DEVICES")) and torch.version.cuda is not None


def _attempt(steps: list[Callable[[], object]]) -> None:
    with contextlib.ExitStack() as stack:
        if _has_gpu():  # merely counting GPUs starts the driver, which no fork could then use
            stack.enter_context(mock.patch.object(torch._C, "_cuda_getDeviceCount", lambda: 1))
            stack.enter_context(mock.patch.object(torch.cuda, "_device_count_nvml", lambda: 1))
            stack.enter_context(mock.patch.object(torch._C, "_cuda_init", side_effect=RuntimeError))
        for step in steps:
            with contextlib.suppress(Exception):  # the job that needs it will say what is wrong
                step()


def _warm_tensors() -> None:
    from warpwright.evaluator.task import shapes_only
    from warpwright.evaluator.worker.watch import Watch

    with shapes_only():
        torch.randn(2, 2).softmax(0).float() + 1
    with Watch(on_gpu=False).call(fenced=True):
        torch.empty(2)


def _warm_statistics() -> None:
    from warpwright.evaluator.measure.gate import estimate

    estimate([1.0])


def warm_triton() -> None:
    from triton.backends.compiler import GPUTarget
    from triton.compiler.compiler import make_backend
    from triton.runtime.cache import triton_key

    triton_key()  # hashes the compiler's library, which takes half a second
    make_backend(GPUTarget("cuda", 90, 32)).hash()  # asks the assembler for its version
    importlib.import_module("triton.compiler.code_generator")


def _warm_triton_driver() -> None:
    from triton.backends.nvidia import driver

    utilities = driver.CudaUtils()  # builds a C module, which a candidate's own cache would lack
    driver.CudaUtils = lambda: utilities


def _warm_inductor() -> None:
    importlib.import_module("torch._inductor.codecache").torch_key()
    for name in ("compile_fx", "lowering", "scheduler", "codegen.triton", "fx_passes.post_grad"):
        importlib.import_module(f"torch._inductor.{name}")


def _warm_nvrtc() -> None:
    """It compiles nothing: NVRTC would start the driver, which no fork could then use."""
    for name in ("cuda_driver", "cuda_extension"):
        importlib.import_module(f"warpwright.evaluator.backends.{name}")
    importlib.import_module("cuda.bindings.nvrtc").nvrtcVersion()
