"""One call of a kernel file in a fresh interpreter, for a tool that has started it to watch."""

import os
import subprocess
import sys
import time
from pathlib import Path

import torch
import triton

from warpwright.contract.contract import Contract
from warpwright.contract.record import Record
from warpwright.contract.shapes import Cell
from warpwright.evaluator.gradients import load_task
from warpwright.evaluator.memory import open_device
from warpwright.evaluator.preload import warm_triton
from warpwright.evaluator.processes.host import Place
from warpwright.evaluator.task import set_tf32
from warpwright.evaluator.tensors import clone_arguments
from warpwright.evaluator.worker.messages import Program
from warpwright.evaluator.worker.models import KernelFile
from warpwright.evaluator.worker.scenes import Setting

_ORDER, _OUTPUT = Path("order.json"), Path("output.txt")
_LOADED, _PROCEED, _DONE = Path("loaded"), Path("proceed"), Path("done")
_POLL_SECONDS = 0.01
_MAX_OUTPUT = 8 << 20


class Standalone(Record):
    prefix: tuple[str, ...]
    contract: Contract
    cell: Cell
    program: Program
    exact_memory: bool = False
    """Allocate each tensor alone, so that a checker knows where it ends."""


class Signal(Record):
    """From the supervisor: it has loaded, and then it has run. From the judge: the GPU is free."""


class Instrumented(Record):
    status: int | None
    output: str
    """What the tool and the interpreter printed."""


def supervise(place: Place) -> None:
    order = place.channel.receive(Standalone)
    _ORDER.write_text(order.model_dump_json(), encoding="utf-8")
    exact = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if order.exact_memory else {}
    with _OUTPUT.open("wb") as output:
        command = [*order.prefix, sys.executable, "-Pm", __name__]
        tool = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | exact)
    _signal_at(_LOADED, tool, place)
    place.channel.receive(Signal)
    _PROCEED.touch()
    _signal_at(_DONE, tool, place)
    status = tool.wait()
    printed = _OUTPUT.read_bytes()[-_MAX_OUTPUT:].decode(errors="replace")
    place.channel.send(Instrumented(status=status, output=printed))


def _signal_at(mark: Path, tool: subprocess.Popen[bytes], place: Place) -> None:
    while not mark.exists() and tool.poll() is None:
        time.sleep(_POLL_SECONDS)
    place.channel.send(Signal())


def _call_once(order: Standalone) -> None:
    device = open_device("cuda")
    set_tf32(order.contract.tolerance.tf32)
    task = load_task(order.contract.reference, order.cell, str(device), order.contract.backward)
    kernel_file = KernelFile(order.program.source, device)
    warm_triton()  # seconds that are better spent before the GPU is ours
    triton.runtime.driver.active.get_current_target()
    _LOADED.touch()
    while not _PROCEED.exists():
        time.sleep(_POLL_SECONDS)
    scene = Setting(task, task.model()).scene([], [])
    instance, arguments = kernel_file.instance(scene, None), task.inputs()
    with torch.no_grad():
        if not order.exact_memory:
            instance.call(*clone_arguments(arguments))
        torch.cuda.synchronize()
        torch.cuda.profiler.start()
        instance.call(*arguments)
        torch.cuda.synchronize()
        torch.cuda.profiler.stop()
    _DONE.touch()


if __name__ == "__main__":
    _call_once(Standalone.model_validate_json(_ORDER.read_text(encoding="utf-8")))
