"""The host side of a program: the test of whether it serves a call, and its launcher."""

import re
from collections.abc import Iterator, Mapping, Sequence

from warpwright.analysis.opgraph import OpGraph
from warpwright.analysis.sizes import Poly, Symbol, exact_quotient, poly
from warpwright.synthesis.emit import text
from warpwright.synthesis.emit.text import listed
from warpwright.synthesis.ir.expr import Buffer, Unsupported
from warpwright.synthesis.ir.program import Call, Program, Step, Value, View, strides_of


class Host:
    def __init__(self, graph: OpGraph, program: Program) -> None:
        self.graph, self.program = graph, program
        self.slots = {
            f"{buffer.name}.shape[{axis}]": extent
            for buffer in program.inputs
            for axis, extent in enumerate(buffer.shape)
        }
        self.integers = {
            re.sub(r"\W+", "_", access).strip("_") + "_value": (access, poly(extent))
            for access, extent in graph.integers.items()
        }
        self.slots |= {name: extent for name, (_, extent) in self.integers.items()}
        self.parameters = [*(buffer.name for buffer in program.inputs), *self.integers]
        self.arguments = [
            *(v.access for v in graph.inputs),
            *(a for a, _ in self.integers.values()),
        ]

    def assumptions(self) -> list[str]:
        """What `forward` tests before it touches a tensor."""
        modules = self.graph.modules.items()
        sized = [f"len({access})" for access, _ in modules]
        tests = {access: f'_is({access}, "{kind}")' for access, kind in modules}
        for access, value in self.graph.assumed.items():
            tests[access] = f"{access} {'is' if value == 'None' else '=='} {value}"
        order = [key for pair in zip(self.graph.modules, sized, strict=True) for key in pair]
        return [tests[key] for key in dict.fromkeys([*order, *tests]) if key in tests]

    def serves(self, name: str, guards: Sequence[str]) -> str:
        inputs = self.program.inputs
        bindings = list(self.bindings())
        readable = {m[1]: None for _, line in bindings for m in re.finditer(r"(\w+)\.shape", line)}
        lines = []
        if ranks := [f"{b.name}.dim() != {len(b.shape)}" for b in inputs if b.name in readable]:
            lines += [f"if {' or '.join(ranks)}:", "    return False"]
        lines += [f"{symbol} = {source}" for symbol, source in bindings]
        tests = [f"{symbol} > 0" for symbol, _ in bindings]
        differentiable = self.graph.gradients.of if self.graph.gradients else {}
        for value, b in zip(self.graph.inputs, inputs, strict=True):
            test = "_fits" if value.name in differentiable else "_matches"
            tests.append(f"{test}({b.name}, {shape_source(b.shape)}, torch.{b.dtype})")
        tests += [f"{name} == {text.size(extent)}" for name, (_, extent) in self.integers.items()]
        tests += [f"{buffer.name}.is_contiguous()" for buffer in self.program.mutations]
        for buffer in self.program.mutations:
            tests += [f"_apart({buffer.name}, {other.name})" for other in inputs if other != buffer]
        tests += [f"({test})" if " or " in test else test for test in (*self.graph.guards, *guards)]
        tests = list(dict.fromkeys(tests)) or ["True"]
        lines += ["return (", f"    {tests[0]}", *(f"    and {test}" for test in tests[1:]), ")"]
        return function(name, self.parameters, lines)

    def launcher(self, name: str, launches: Mapping[int, Sequence[str]], results: str = "") -> str:
        """`launches` has the lines that launch each stage, by its place among the steps."""
        program, lines = self.program, []
        loose = [b for b in program.inputs if any(b in step.reads for step in program.steps)]
        for buffer in loose:
            if buffer.shape and buffer not in program.mutations:
                lines.append(f"{buffer.name} = {buffer.name}.contiguous()")
        for number in range(len(program.steps)):
            lines += self.step_lines(number, launches)
        for target, new in program.mutations.items():
            lines += [f"{target.name}.copy_({new.name})"] * (new != target)
        results = results or self.graph.returns.format(*map(value_source, program.outputs))
        lines.append(f"return {results}")

        for symbol, source in reversed(list(self.bindings())):
            if re.search(rf"\b{symbol}\b", "\n".join(lines)):
                lines.insert(0, f"{symbol} = {source}")
        if not program.inputs:
            raise Unsupported("the reference takes no tensor")
        lines.insert(0, f"device = {program.inputs[0].name}.device")
        return function(name, [*self.parameters, "config"], lines)

    def step_lines(self, number: int, launches: Mapping[int, Sequence[str]]) -> list[str]:
        step = self.program.steps[number]
        fresh = sorted(step.writes - {*self.program.inputs}, key=lambda buffer: buffer.name)
        if isinstance(step, Call):
            return [*_call(step), *self._releases(number)]
        allocations = [f"{buffer.name} = {self.allocation(buffer, step)}" for buffer in fresh]
        return [*allocations, *launches[number], *self._releases(number)]

    def allocation(self, buffer: Buffer, step: Step) -> str:
        return (
            f"torch.empty({shape_source(buffer.shape)}, dtype=torch.{buffer.dtype}, device=device)"
        )

    def _releases(self, number: int) -> list[str]:
        """Free what this step was the last to read, if a later one will allocate."""
        program, later = self.program, self.program.steps[number + 1 :]
        spent = program.steps[number].reads - program.kept - {*program.inputs}
        names = sorted(b.name for b in spent if not any(b in step.reads for step in later))
        return [f"del {', '.join(names)}"] if names and later else []

    def bindings(self) -> Iterator[tuple[str, str]]:
        """Each symbol, from the first slot in which it is the only unknown."""
        known: set[Symbol] = set()
        wanted = {
            a for extent in self.slots.values() for a in extent.atoms() if isinstance(a, Symbol)
        }
        while wanted - known:
            before = len(known)
            for slot, extent in sorted(self.slots.items(), key=lambda pair: len(str(pair[1]))):
                unknown = {a for a in extent.atoms() if isinstance(a, Symbol)} - known
                if len(unknown) == 1 and (source := _solved(slot, extent, symbol := unknown.pop())):
                    known.add(symbol)
                    yield symbol.name, source
            if len(known) == before:
                raise Unsupported("a size cannot be read from the inputs")


def _solved(slot: str, extent: Poly, symbol: Symbol) -> str | None:
    offset = extent.terms.get((), 0)
    factor = exact_quotient(extent - offset, symbol.poly)
    if factor is None or symbol in set(factor.atoms()):
        return None
    source = f"{slot} {'-' if offset > 0 else '+'} {abs(offset)}" if offset else slot
    if factor == 1:
        return source
    divisor = str(factor) if factor.constant else f"max({text.size(factor)}, 1)"
    return f"{text.grouped(source)} // {divisor}"


def function(name: str, parameters: Sequence[str], lines: Sequence[str]) -> str:
    return "\n    ".join([f"def {name}({', '.join(parameters)}):", *lines])


def shape_source(shape: Sequence[Poly]) -> str:
    return listed([text.size(extent) for extent in shape])


def _call(call: Call) -> list[str]:
    arguments = [
        *map(value_source, call.args),
        *(f"{k}={value_source(v)}" for k, v in call.keywords.items() if v != "None"),
    ]
    if call.op == "tensor":
        (buffer,) = call.writes
        shape = shape_source(buffer.shape)
        return [f"{buffer.name} = torch.tensor({', '.join(arguments)}).view({shape})"]
    if call.op == "attention":
        (buffer,) = call.writes
        source = f"_attention({', '.join(arguments)}).permute{call.order}.contiguous()"
        return [f"{buffer.name} = {source}.view({shape_source(buffer.shape)})"]
    if call.op == "view_as_real.default":  # PyTorch conjugates lazily
        arguments[0] += ".resolve_conj()"
    source = f"torch.ops.aten.{call.op}({', '.join(arguments)})"
    if call.order:
        source += f".permute{call.order}"
    if None in call.results:
        return [f"{call.results[None].name} = {source}.contiguous()"]
    picks = (f"{buffer.name} = results[{at}].contiguous()" for at, buffer in call.results.items())
    return [f"results = {source}", *picks]


def value_source(value: Value) -> str:
    if isinstance(value, View):
        return _view(value)
    if isinstance(value, tuple):
        return f"[{', '.join(map(value_source, value))}]"
    return text.size(value) if isinstance(value, Poly) else value


def _view(view: View) -> str:
    buffer: Buffer = view.buffer
    if view.is_whole:
        return (
            buffer.name
            if view.shape == buffer.shape
            else f"{buffer.name}.view({shape_source(view.shape)})"
        )
    if (
        len(view.shape) == 2
        and View(buffer, view.shape[::-1], view.strides[::-1], view.offset).is_whole
    ):
        return f"{_view(View(buffer, view.shape[::-1], tuple(strides_of(view.shape[::-1]))))}.T"
    dense = strides_of(view.shape)
    strides = [d if n == 1 else s for n, s, d in zip(view.shape, view.strides, dense, strict=True)]
    start = f", {buffer.name}.storage_offset() + {text.size(view.offset)}" * (view.offset != 0)
    return f"{buffer.name}.as_strided({shape_source(view.shape)}, {shape_source(strides)}{start})"
