"""The contract in a few lines: the part of every prompt that never changes within a run."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from warpwright.analysis.devices import find_device
from warpwright.contract.ledger import Setup
from warpwright.contract.readings import TensorSpec
from warpwright.contract.syntax import parse_module

GENERATORS = ("get_inputs", "get_init_inputs")
MOST_TENSORS = 12
MOST_SHAPES = 6
_BACKWARD = (
    "Forward plus backward is what is timed. The gradients of {} are judged like outputs: launch "
    "both passes from a torch.autograd.Function."
)


@dataclass(frozen=True)
class TaskText:
    reference: str
    inputs: str
    """The input generators, which only a design or a first version needs."""
    tensors: str
    other_shapes: str
    goal: str


def describe_task(setup: Setup) -> TaskText:
    contract = setup.contract
    first, *others = (cell.label for cell in contract.cells)
    signature = setup.description.signatures[first]
    tensors = f"Shape {first}: {_tensors(signature.inputs + signature.parameters)}"
    tensors += f" -> {_tensors(signature.outputs, named=False)}"
    if signature.mutated:
        tensors += f"; updates {', '.join(signature.mutated)} in place"
    ranges = [f"any {span.name} from {span.low} to {span.high}" for span in contract.ranges]
    reference, inputs = _split(contract.reference.source)
    shapes = "; ".join(others[:MOST_SHAPES] + ranges)
    return TaskText(reference, inputs, tensors, shapes, _goal(setup))


def rules(setup: Setup) -> str:
    """What the evaluator will hold a kernel to."""
    contract, limits = setup.contract, setup.contract.constraints
    tolerance = contract.tolerance
    precision = (
        f"Error against fp64 may be {tolerance.factor:g}x the reference's own, "
        "in every row, also on inputs x100 and /1000."
    )
    if tolerance.rtol is not None or tolerance.atol is not None:
        precision = f"Match within rtol={tolerance.rtol or 0:g}, atol={tolerance.atol or 0:g}."
    gradients = setup.description.signatures[contract.cells[0].label].gradients
    matmul = ", or do a plain matmul" if limits.libraries == "matmul" else ""
    conditions = {
        f"torch may only allocate and view{matmul}.": True,
        precision: True,
        "TF32 is allowed.": tolerance.tf32 == "all",
        "Convolutions may use TF32.": tolerance.tf32 == "convolutions"
        and "conv" in contract.reference.source.lower(),
        "No atomics.": limits.no_atomics,
        "Results must be bitwise repeatable.": limits.deterministic,
        f"Allocate at most {limits.max_memory_bytes} bytes.": limits.max_memory_bytes,
        "Inputs may have any strides.": limits.strided_inputs,
        "Any size may be shrunk for checking, so mask every edge.": not setup.machine.device,
        _BACKWARD.format(", ".join(gradients)): gradients,
    }
    return " ".join(sentence for sentence, holds in conditions.items() if holds)


def _goal(setup: Setup) -> str:
    contract, machine = setup.contract, setup.machine
    device = find_device(contract.target)
    measure = "time" if contract.objective == "throughput" else contract.objective
    version = machine.versions.get(setup.language)
    return (
        f"Minimise {measure} on {machine.device or device.card} ({contract.target}, "
        f"{machine.multiprocessors or device.multiprocessors} SMs, "
        f"{device.shared_bytes_per_block // 1024} KB shared, cold L2"
        f"{f', {setup.language} {version}' if version else ''})."
    )


def _tensors(tensors: Sequence[TensorSpec], named: bool = True) -> str:
    texts = [
        f"{t.name + ' ' if named else ''}{t.dtype}[{','.join(map(str, t.shape))}]" for t in tensors
    ]
    return ", ".join(texts[:MOST_TENSORS] + ["..."] * (len(texts) > MOST_TENSORS))


def _split(source: str) -> tuple[str, str]:
    """The reference and its input generators, without imports, comments or blank lines."""
    module = parse_module(source)
    for node in ast.walk(module):
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            node.body = node.body[1:] or node.body
    parts: tuple[list[str], list[str]] = [], []
    for statement in module.body:
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            generates = isinstance(statement, ast.FunctionDef) and statement.name in GENERATORS
            parts[generates].extend(filter(None, ast.unparse(statement).split("\n")))
    return "\n".join(parts[0]), "\n".join(parts[1])
