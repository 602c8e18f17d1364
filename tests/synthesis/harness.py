"""Runs what the generator writes, in a process of its own: the interpreter patches Triton."""

import textwrap
from dataclasses import dataclass, field

from warpwright.contract.contract import Contract, Reference, Tolerance
from warpwright.contract.shapes import parse_shapes

TASK = """\
import math

import torch
import torch.nn.functional as F
from torch import nn
from torch import arange, bfloat16, float16, rand, randint, randn

n = {n}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        {init}

    def forward(self, {names}):
{body}


def get_inputs():
    return [{inputs}]


def get_init_inputs():
    return []
"""
TOLERANCES = {"float32": 3e-5, "float64": 1e-10, "float16": 4e-3, "bfloat16": 3e-2}


@dataclass(frozen=True)
class Case:
    """`body` is an expression or the statements of `forward`; `inputs` maps names to source."""

    body: str
    inputs: dict[str, str]
    init: str = "pass"
    shapes: tuple[str, ...] = ("default",)
    n: int = 5

    def contract(self, **fields):
        body = textwrap.dedent(self.body).strip()
        body = textwrap.indent(body if "return " in body else f"return {body}", " " * 8)
        names, inputs = ", ".join(self.inputs), ", ".join(self.inputs.values())
        source = TASK.format(n=self.n, init=self.init, names=names, body=body, inputs=inputs)
        cells, ranges = parse_shapes(list(self.shapes))
        fields = {"tolerance": Tolerance(tf32="none")} | fields
        return Contract(reference=Reference(source=source), cells=cells, ranges=ranges, **fields)


@dataclass
class Outcome:
    """By direction id."""

    launches: dict[str, int] = field(default_factory=dict)
    library: dict[str, tuple[str, ...]] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    resources: dict[str, list] = field(default_factory=dict)

    @property
    def first(self):
        return next(iter(self.launches))


class Launches(list):
    watching = True

    def admit(self, launch):
        self.append(launch)
        return True


LAUNCHES = Launches()


def start(mode):
    """Small cases take the paths, such as tensor descriptors, that are meant for large ones."""
    import torch

    from warpwright.evaluator.backends import LANGUAGES
    from warpwright.synthesis import live_keys
    from warpwright.synthesis.emit import attention, matmul, operands
    from warpwright.synthesis.lowering import products

    attention.WORTH_DESCRIBING, matmul.WORTH_DESCRIBING = 2**16, 2**18
    operands.MANY_BYTES = 2**11
    products.WORTH_COMPENSATING = 2**20
    live_keys.FEWEST_KEYS, live_keys.FEWEST_SHARING = 256, 2
    torch.set_num_threads(1)
    LANGUAGES.load("triton").install(mode, "sm_90", LAUNCHES)


def drafts(contract):
    from warpwright.evaluator.protocol import TraceJob
    from warpwright.evaluator.tracing import trace
    from warpwright.synthesis.engine import implement, propose

    traced = trace(TraceJob(contract=contract))
    assert traced.failure is None, traced.failure
    return {d.id: implement(traced, contract, 8, d.id) for d in propose(traced, contract, 8)}


def load(source):
    """The file as a module in which going back to the reference is an error."""
    from warpwright.contract.record import digest
    from warpwright.evaluator.source import run_module

    module = run_module(source, f"kernel_{digest(source)}.py")
    module.Model.forward = lambda *_, **__: refuse()
    return module


def refuse():
    raise AssertionError("the kernel file went back to the reference")


def interpret(contract, points=1):
    """Checks every direction on every cell against the reference."""
    import copy

    import torch

    from warpwright.evaluator.task import Task
    from warpwright.evaluator.tensors import clone_arguments, named_leaves, named_state

    outcome = Outcome()
    for name, draft in drafts(contract).items():
        module = load(draft.source)
        for cell in contract.cells:
            task = Task(contract.reference, cell)
            reference, inputs = task.model(), task.inputs(seed=1)
            for parameter in reference.parameters():
                parameter.data += 0.1 * torch.randn_like(parameter)
            model = module.ModelNew(*task.init_inputs()).train(reference.training)
            state = copy.deepcopy(reference.state_dict())
            theirs, truth = clone_arguments(inputs), in_double(reference, inputs)
            expected = [task.forward(reference, theirs), theirs, named_state(reference)]
            for point in draft.starts.get(cell.label, [{}])[:points]:
                module.CONFIG |= point
                model.load_state_dict(state)
                ours = clone_arguments(inputs)
                LAUNCHES.clear()
                with torch.no_grad():
                    found = [model(*ours), ours, named_state(model)]
                context = f"{name} at {cell.label} with {point}"
                compare(named_leaves(found, ""), named_leaves(expected, ""), truth, context)
                outcome.launches.setdefault(name, len(LAUNCHES))
        outcome.library[name], outcome.sources[name] = draft.library_ops, draft.source
    return outcome


def in_double(reference, inputs):
    """The results in fp64, by name; none if the reference does not run so."""
    import copy

    import torch

    from warpwright.evaluator.tensors import clone_arguments, named_leaves

    wide = [x.double() if getattr(x, "dtype", None) == torch.float32 else x for x in inputs]
    try:
        with torch.no_grad():
            return named_leaves([copy.deepcopy(reference).double()(*clone_arguments(wide))], "")
    except RuntimeError:
        return {}


def compare(found, expected, truth, context):
    import torch

    assert found.keys() == expected.keys(), context
    for key, want in expected.items():
        got = found[key]
        if not isinstance(want, torch.Tensor):
            assert got == want, context
            continue
        assert (got.shape, got.dtype) == (want.shape, want.dtype), f"{context}: {key}"
        tolerance = TOLERANCES.get(str(want.dtype).removeprefix("torch."), 0)
        sizes = want.detach().double().nan_to_num(0, 0, 0).abs()
        # A reference in half precision rounds its intermediates, at the scale of the largest.
        scale = (sizes.max() / 2 if want.element_size() == 2 else sizes.mean()).item()
        rounds = want.dtype == torch.float32 and key in truth
        own_error = (want - truth[key]).abs().nan_to_num(0, 0, 0).max().item() if rounds else 0
        got, want = got.detach().double(), want.detach().double()
        torch.testing.assert_close(
            got,
            want,
            rtol=tolerance,
            atol=tolerance * scale + own_error,
            equal_nan=True,
            msg=lambda text, key=key: f"{context}: {key}: {text}",
        )


def compile_only(contract, points=1):
    """Compiles every direction for the first cell."""
    import torch
    from torch._subclasses import FakeTensorMode

    from warpwright.evaluator.task import Task

    outcome = Outcome()
    for name, draft in drafts(contract).items():
        module = load(draft.source)
        for point in draft.starts.get(contract.cells[0].label, [{}])[:points]:
            module.CONFIG |= point
            LAUNCHES.clear()
            with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
                task = Task(contract.reference, contract.cells[0])
                model = module.ModelNew(*task.init_inputs()).train(task.model().training)
                model(*task.inputs())
            outcome.resources.setdefault(name, []).append((point, [x.resources for x in LAUNCHES]))
    return outcome
