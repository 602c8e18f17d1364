"""Assembles a kernel file: kernels, launchers, the reference, and `ModelNew`."""

import ast
import json
import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from warpwright.analysis.dtypes import itemsize
from warpwright.analysis.opgraph import OpGraph
from warpwright.contract.candidate import Draft, Point
from warpwright.contract.contract import Contract
from warpwright.contract.syntax import parse_module
from warpwright.synthesis.emit.autograd import BackwardHost, forward_results
from warpwright.synthesis.emit.chunk_loop import ChunkedHost
from warpwright.synthesis.emit.helpers import helpers_used_by, host_helpers_used_by
from warpwright.synthesis.emit.host import Host
from warpwright.synthesis.emit.kernel import Knob, Launch
from warpwright.synthesis.emit.layout import WIDTH, wrapped
from warpwright.synthesis.emit.reference import embedded_reference
from warpwright.synthesis.emit.text import listed
from warpwright.synthesis.ir.expr import ALIGNMENT, Buffer
from warpwright.synthesis.ir.program import Call, Program
from warpwright.synthesis.training.chunks import ChunkedProgram
from warpwright.tools.source.statements import write

OPTIONAL_IMPORTS = {
    "math.": "import math",
    "libdevice.": "from triton.language.extra import libdevice",
    "TensorDescriptor": "from triton.tools.tensor_descriptor import TensorDescriptor",
}


@dataclass(frozen=True)
class Scheduled:
    """One variant of the reference, with a launch for each stage by its place among the steps."""

    graph: OpGraph
    program: Program
    launches: dict[int, Launch]
    backward: "Scheduled | None" = None

    @property
    def passes(self) -> list["Scheduled"]:
        return [self, self.backward] if self.backward else [self]

    @property
    def aligned(self) -> set[Buffer]:
        return {buffer for launch in self.launches.values() for buffer in launch.aligned}


def write_module(variants: Sequence[Scheduled], contract: Contract, summary: str) -> Draft:
    passes = [part for variant in variants for part in variant.passes]
    launches = [launch for part in passes for launch in part.launches.values()]
    knobs = _Knobs(launches)
    kernels = [kernel for launch in launches for kernel in launch.kernels]
    functions, branches = [], []
    signature = variants[0].graph.signature
    inputs = "inputs" if not re.search(r"\binputs\b", signature) else "kernel_inputs"
    for number, variant in enumerate(variants):
        suffix = f"_{number + 1}" * (len(variants) > 1)
        host = Host(variant.graph, variant.program)
        functions.append(host.serves(f"_serves{suffix}", _guards(variant)))
        functions += _launchers(variant, host, knobs, suffix)
        call = [
            f"{inputs} = {listed(host.arguments)}",
            f"if _serves{suffix}(*{inputs}):",
            f"    return _launch{suffix}(*{inputs}, CONFIG)",
        ]
        tests = host.assumptions()
        branches += [*_if_all(tests), *(f"    {line}" for line in call)] if tests else call
    branches.append(f"return super().forward({_passed_on(signature)})")
    model = "\n        ".join(
        [f"class ModelNew(Model):\n    def forward(self, {signature}):", *branches]
    )

    parts = embedded_reference(contract)
    imports = [part.text for part in parts if part.is_import]
    reference = write([part for part in parts if not part.is_import]).strip("\n")
    code = [
        *helpers_used_by(kernels),
        *kernels,
        *host_helpers_used_by([*functions, model]),
        *functions,
    ]
    imports += ["import torch", "import triton", "import triton.language as tl"]
    imports += [
        line for word, line in OPTIONAL_IMPORTS.items() if any(word in part for part in code)
    ]
    ordered = sorted(
        set(imports), key=lambda line: ("__future__" not in line, line[0] == "f", line)
    )
    top = "\n\n".join([_docstring(summary), "\n".join(ordered), wrapped(knobs.declarations())])
    source = "\n\n\n".join([top, *map(wrapped, code), reference, wrapped(model)]) + "\n"
    calls = [s.op for part in passes for s in part.program.steps if isinstance(s, Call)]
    return Draft(
        source=source,
        change=summary.partition(". ")[0],
        starts=knobs.starts(),
        library_ops=tuple(sorted({op.partition(".")[0] for op in calls})),
    )


def _guards(variant: Scheduled) -> list[str]:
    launches = (launch for part in variant.passes for launch in part.launches.values())
    return [guard for launch in launches for guard in launch.guards] + [
        f"{buffer.name}.storage_offset() % {ALIGNMENT // itemsize(buffer.dtype)} == 0"
        for buffer in variant.program.inputs
        if buffer in variant.aligned
    ]


def _launchers(variant: Scheduled, host: Host, knobs: "_Knobs", suffix: str) -> list[str]:
    def lines(part: Scheduled) -> dict[int, list[str]]:
        return {at: knobs.host_lines(launch) for at, launch in part.launches.items()}

    if (backward := variant.backward) is None:
        return [host.launcher(f"_launch{suffix}", lines(variant))]
    forward = host.launcher(f"_forward{suffix}", lines(variant), forward_results(variant.program))
    kind = ChunkedHost if isinstance(backward.program, ChunkedProgram) else BackwardHost
    second = kind(backward.graph, backward.program, host)
    return [forward, *second.functions(suffix, lines(backward), backward.aligned)]


class _Knobs:
    """The knobs of all launches under distinct names."""

    def __init__(self, launches: Sequence[Launch]) -> None:
        self._launches = launches

    def _key(self, launch: Launch, knob: str) -> str:
        return f"{launch.name}.{knob}" if len(self._launches) > 1 else knob

    def host_lines(self, launch: Launch) -> list[str]:
        """A knob that the launch names more than once gets a variable."""
        uses = Counter(re.findall(r"<(\w+)>", "\n".join(launch.host)))
        reads = {knob: f'config["{self._key(launch, knob)}"]' for knob in uses}
        named = [f"{knob} = {read}" for knob, read in reads.items() if uses[knob] > 1]
        reads |= {knob: knob for knob in uses if uses[knob] > 1}
        return named + [re.sub(r"<(\w+)>", lambda m: reads[m[1]], line) for line in launch.host]

    def starts(self) -> dict[str, tuple[Point, ...]]:
        """For each cell, every launch's best guess together, then every second guess, and so on."""
        points: dict[str, list[Point]] = {}
        for label in dict.fromkeys(label for launch in self._launches for label in launch.starts):
            own = [launch for launch in self._launches if label in launch.starts]
            guesses = [_distinct(launch.starts[label]) for launch in own]
            points[label] = [
                {
                    self._key(launch, knob): value
                    for launch, options in zip(own, guesses, strict=True)
                    for knob, value in options[rank % len(options)].items()
                }
                for rank in range(max(map(len, guesses)))
            ]
        return {label: tuple(options) for label, options in points.items()}

    def declarations(self) -> str:
        config: Point = {}
        for options in reversed(self.starts().values()):
            config |= options[0]
        space = {
            self._key(launch, knob): _near(
                values, [p[knob] for ps in launch.starts.values() for p in ps], not launch.settled
            )
            for launch in self._launches
            for knob, values in launch.space.items()
        }
        return (
            f"CONFIG = {_literal({key: config[key] for key in space})}\nSPACE = {_literal(space)}"
        )


def _near(values: Sequence[Knob], started: Sequence[object], steps: int) -> list[Knob]:
    """At most one step beyond the starting points: far larger tiles take the compiler minutes."""
    places = [at for at, value in enumerate(values) if value in started] or [0, len(values)]
    return list(values[max(min(places) - steps, 0) : max(places) + 1 + steps])


def _distinct(points: Sequence[Point]) -> list[Point]:
    return list({json.dumps(point, sort_keys=True): point for point in points}.values())


def _literal(value: object) -> str:
    return repr(value).replace("'", '"')


def _if_all(tests: Sequence[str]) -> list[str]:
    if len(line := f"if {' and '.join(tests)}:") <= WIDTH - 8:
        return [line]
    return ["if (", f"    {tests[0]}", *(f"    and {test}" for test in tests[1:]), "):"]


def _docstring(summary: str) -> str:
    closing = "Calls that the kernels were not written for go to the reference, `Model`."
    return (
        '"""' + "\n\n".join(textwrap.fill(part, WIDTH - 3) for part in (summary, closing)) + '\n"""'
    )


def _passed_on(signature: str) -> str:
    function = parse_module(f"def forward({signature}): ...").body[0]
    assert isinstance(function, ast.FunctionDef)
    given = function.args
    passed = [argument.arg for argument in (*given.posonlyargs, *given.args)]
    passed += [f"*{given.vararg.arg}"] if given.vararg else []
    passed += [f"{argument.arg}={argument.arg}" for argument in given.kwonlyargs]
    return ", ".join(passed + ([f"**{given.kwarg.arg}"] if given.kwarg else []))
