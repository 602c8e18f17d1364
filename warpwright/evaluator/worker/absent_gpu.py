"""Letting a file that was written for a GPU run where there is none."""

import ast
import contextlib
import re
from types import SimpleNamespace
from typing import Any

import torch

from warpwright.analysis.devices import Device
from warpwright.evaluator.worker.absent_streams import stand_in_for_streams

ASKS_FOR_GPU = re.compile(r"\.is_(cuda|cpu)\b|\.type\s*(==|!=|in|not)|cuda\.is_available")


def answer_for(device: Device) -> None:
    """Have `torch.cuda` answer the questions that launch code asks, about the target."""
    if isinstance(device.arch, int):
        major, minor = divmod(device.arch, 10)
    else:  # gfx942 is 9.4, and gfx1201 is 12.0
        major, minor = int(device.arch[3:-2]), int(device.arch[-2], 16)
    properties = SimpleNamespace(
        name=device.card,
        gcnArchName=device.arch if device.backend == "hip" else device.card,
        major=major,
        minor=minor,
        multi_processor_count=device.multiprocessors,
        max_threads_per_multi_processor=device.max_waves_per_multiprocessor * device.wave_size,
        regs_per_multiprocessor=device.registers_per_multiprocessor,
        shared_memory_per_block_optin=device.shared_bytes_per_block,
        shared_memory_per_multiprocessor=device.shared_bytes_per_multiprocessor,
        L2_cache_size=device.cache_bytes,
        warp_size=device.wave_size,
    )
    answers: dict[str, Any] = {
        "get_device_properties": properties,
        "get_device_capability": (major, minor),
        "get_device_name": device.card,
        "is_available": False,
        "current_device": 0,
        "set_device": None,
        "device": contextlib.nullcontext(),
    }
    stand_in_for_streams()
    torch.compiler.set_stance("force_eager")  # a fallback would compile for the wrong machine
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)


class ClaimGpu(ast.NodeTransformer):
    """Answers yes to "is this a GPU?": `everywhere`, or only where a no would stop the call."""

    def __init__(self, everywhere: bool) -> None:
        self._everywhere = self._claiming = everywhere

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        node.test = self._claimed(node.test)
        return node

    def visit_If(self, node: ast.If) -> ast.AST:
        if isinstance(node.body[0], ast.Raise):
            node.test = self._claimed(node.test)
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if self._claiming and node.attr in ("is_cuda", "is_cpu") and type(node.ctx) is ast.Load:
            return ast.copy_location(ast.Constant(node.attr == "is_cuda"), node)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if self._claiming and ast.unparse(node.func).endswith("cuda.is_available"):
            return ast.copy_location(ast.Constant(True), node)
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        is_type = isinstance(node.left, ast.Attribute) and node.left.attr == "type"
        names_device = re.search("'(cuda|cpu)'", ast.unparse(node.comparators[0]))
        if self._claiming and is_type and names_device:
            node.left = ast.copy_location(ast.Constant("cuda"), node.left)
        return self.generic_visit(node)

    def _claimed(self, test: ast.expr) -> ast.expr:
        self._claiming = True
        claimed: ast.expr = self.visit(test)
        self._claiming = self._everywhere
        return claimed
