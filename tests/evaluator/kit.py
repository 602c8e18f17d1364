"""Small tasks and kernels, written from their one interesting line."""

import functools
import textwrap

from warpwright.contract.contract import Contract, Reference
from warpwright.contract.shapes import parse_shapes
from warpwright.evaluator.protocol import EvaluateJob, MachineJob

TASK = """
import torch
from torch import nn
import torch.nn.functional as F

{constants}

class Model(nn.Module):
    def __init__(self):
        super().__init__()
{init}

    def forward(self, {parameters}):
{forward}

def get_inputs():
    return [{inputs}]

def get_init_inputs():
    return []
"""
KERNEL = """
import torch
import triton
import triton.language as tl
from torch import nn
from triton.language.extra import libdevice

{preamble}

@triton.jit
def kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + index, mask={mask})
{body}
    tl.store(out_ptr + index, y, mask=index < n)

def launch(x, out=None, block=256):
    out = torch.empty_like(x) if out is None else out
    kernel[(triton.cdiv(x.numel(), block),)](x, out, x.numel(), BLOCK=block)
    return out

class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
{init}

    def forward(self, x):
{forward}
"""


def _indented(code, levels):
    return textwrap.indent(textwrap.dedent(code).strip("\n"), "    " * levels)


def task(
    forward="return x * 2", inputs="torch.randn(n)", constants="n = 300", init="", parameters="x"
):
    return TASK.format(
        constants=textwrap.dedent(constants),
        init=_indented(init, 2),
        parameters=parameters,
        forward=_indented(forward, 2),
        inputs=inputs,
    )


def kernel(body="y = x * 2", forward="return launch(x)", preamble="", init="", mask="index < n"):
    return KERNEL.format(
        preamble=textwrap.dedent(preamble),
        mask=mask,
        body=_indented(body, 1),
        init=_indented(init, 2),
        forward=_indented(forward, 2),
    )


def contract_for(source, shapes=("default",), **terms):
    cells, ranges = parse_shapes(list(shapes))
    return Contract(reference=Reference(source=source), cells=cells, ranges=ranges, **terms)


@functools.cache
def machine_of(executor):
    return executor.run(MachineJob())


def evaluate(executor, task_source, source, shapes=("default",), terms=None, **options):
    terms = {"target": machine_of(executor).target or "sm_90"} | (terms or {})
    contract = contract_for(task_source, shapes, **terms)
    return executor.run(
        EvaluateJob(contract=contract, source=source, **{"depth": "full"} | options)
    )


def judge(*arguments, **options):
    return evaluate(*arguments, **options).verdict
