"""The files of an exported package. Writing them runs none of the task's or the kernel's code."""

import ast
import keyword
import re
import sys
from collections.abc import Callable, Sequence
from importlib import resources

from jinja2 import Environment, PackageLoader, StrictUndefined

from warpwright.contract.errors import InputError
from warpwright.contract.ledger import Outcome, Setup
from warpwright.contract.readings import Signature
from warpwright.contract.syntax import parse_expression
from warpwright.delivery.dispatch import reference_class
from warpwright.delivery.package.operands import admitted, tensors_of
from warpwright.evaluator import capture
from warpwright.evaluator.constants import assigned_names
from warpwright.tools.pinning import parse
from warpwright.tools.splice import Splicer, literal

_TAKEN = {"torch", "triton", "warpwright", "aten", "prim", "prims", "numpy", "tests", "benchmark"}
_LITTLE_WORDS = {"a", "an", "and", "by", "for", "of", "the", "then", "with"}
_OTHER_OPERANDS = {"numbers": "Scalar[]", "nesting": "str", "setup": "str", "training": "bool"}
_TOLERANCE_WITHOUT_READINGS = 1e-2


def default_name(title: str) -> str:
    words = re.findall(r"[a-z][a-z0-9]*", title.lower())
    return (
        "_".join([word for word in words if word not in _LITTLE_WORDS][:4] or ["fast"]) + "_kernel"
    )


def package_files(
    name: str, setup: Setup, outcome: Outcome, blobs: Callable[[str], bytes]
) -> dict[str, str | bytes]:
    """By path inside the folder that `pip install` is given."""
    is_taken = keyword.iskeyword(name) or name in _TAKEN or name in sys.stdlib_module_names
    if is_taken or not re.fullmatch(r"[a-z]([a-z0-9_]*[a-z0-9])?", name):
        raise InputError(
            f"{name!r} cannot name a package.",
            "Use a new name of lower-case letters, digits and underscores.",
        )
    contract, signature = (
        setup.contract,
        setup.description.signatures[setup.contract.cells[0].label],
    )
    if not tensors_of(signature):
        raise InputError(
            "The task takes no tensor, so it cannot be an operator.", "Use its kernel.py."
        )
    results = [spec.name for spec in signature.outputs]
    allowed = (
        [reading.allowed for reading in outcome.final.verdict.precision] if outcome.final else []
    )
    environment = Environment(
        loader=PackageLoader("warpwright.delivery.package"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["literal"] = literal
    environment.globals.update(
        name=name,
        contract=contract,
        outcome=outcome,
        gradients=_judged_gradients(signature, outcome),
        training=signature.training,
        has_kernel=any(choice.candidate is not None for choice in outcome.choices),
        admitted=admitted(setup),
        schema=_schema(signature),
        weights=tuple(spec.name for spec in signature.parameters),
        results=results,
        packed=_packed([_path(result) for result in results], range(len(results))),
        small_cells=setup.description.small_cells or contract.cells,
        tolerance=2 * max(allowed, default=_TOLERANCE_WITHOUT_READINGS),
        needs_cuda_core=bool(re.search(r"^from cuda\b", outcome.source, re.M)),
    )
    templates = {
        "pyproject.toml": "pyproject.toml.j2",
        "README.md": "README.md.j2",
        "benchmark.py": "benchmark.py.j2",
        "tests/test_operator.py": "test_operator.py.j2",
        f"{name}/__init__.py": "__init__.py.j2",
        f"{name}/examples.py": "examples.py.j2",
    }
    runtime = resources.files(__package__).joinpath("runtime").iterdir()
    return {
        **{path: environment.get_template(file).render() for path, file in templates.items()},
        **{f"{name}/runtime/{f.name}": f.read_bytes() for f in runtime if f.name.endswith(".py")},
        **{
            f"{name}/{file}": blobs(digest)
            for file, digest in contract.reference.attachments.items()
        },
        f"{name}/runtime/as_built.py": resources.files(capture)
        .joinpath("as_built.py")
        .read_bytes(),
        f"{name}/kernel.py": outcome.source,
        f"{name}/reference.py": reference_class(contract),
        f"{name}/task.py": _overridable(setup),
    }


def _judged_gradients(signature: Signature, outcome: Outcome) -> tuple[str, ...]:
    verdict = outcome.final.verdict if outcome.final else None
    judged = {reading.output for reading in verdict.precision} if verdict else set()
    inputs = (spec.name for spec in signature.inputs if f"gradient of {spec.name}" in judged)
    weights = (s.name for s in signature.parameters if f"gradient of self.{s.name}" in judged)
    return (*inputs, *weights)


def _schema(signature: Signature) -> str:
    parameters, taken = [], set(_OTHER_OPERANDS)
    for index, spec in enumerate(tensors_of(signature)):
        name = re.sub(r"\W+", "_", spec.name, flags=re.ASCII).strip("_")
        if name in taken or keyword.iskeyword(name) or not name[:1].isalpha():
            name = f"tensor_{index}"
        taken.add(name)
        parameters.append(
            f"Tensor(a{index}!) {name}" if spec.name in signature.mutated else f"Tensor {name}"
        )
    parameters += [f"{kind} {name}" for name, kind in _OTHER_OPERANDS.items()]
    returns = ", ".join(["Tensor"] * len(signature.outputs))
    return (
        f"({', '.join(parameters)}) -> {returns if len(signature.outputs) == 1 else f'({returns})'}"
    )


def _path(result: str) -> tuple[object, ...]:
    """The keys of a name such as `output[1]['loss']`."""
    nodes = ast.walk(parse_expression(result))
    return tuple(ast.literal_eval(n.slice) for n in nodes if isinstance(n, ast.Subscript))[::-1]


def _packed(paths: Sequence[tuple[object, ...]], numbers: Sequence[int]) -> str:
    """Source that nests `results` as these paths say. A position without a tensor is `None`."""
    if not paths or not paths[0]:
        return f"results[{numbers[0]}]" if paths else "None"

    def under(key: object) -> str:
        rows = [(path[1:], n) for path, n in zip(paths, numbers, strict=True) if path[0] == key]
        return _packed([path for path, _ in rows], [n for _, n in rows])

    keys = list(dict.fromkeys(path[0] for path in paths))
    positions = [key for key in keys if isinstance(key, int)]
    if positions == keys:
        items = [under(position) for position in range(max(positions) + 1)]
        return f"({', '.join(items)}{',' * (len(items) == 1)})"
    return "{" + ", ".join(f"{literal(key)}: {under(key)}" for key in keys) + "}"


def _overridable(setup: Setup) -> str:
    """The task, with the constants that cells set read from a global `SHAPE`, if it has one."""
    cells = (*setup.contract.cells, *setup.description.small_cells)
    names = {name for cell in cells for name in cell.overrides}
    source = setup.contract.reference.source
    splicer = Splicer(source)
    for statement in parse(source).body:
        for name in sorted(names.intersection(assigned_names(statement))):
            splicer.append(
                statement, f'\n{name} = globals().get("SHAPE", {{}}).get("{name}", {name})'
            )
    return splicer.result()
