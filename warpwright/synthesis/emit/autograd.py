"""The host side of a backward pass: its launcher, and the autograd function that calls both."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import groupby

from warpwright.analysis.dtypes import itemsize
from warpwright.analysis.opgraph import OpGraph
from warpwright.synthesis.emit.host import Host, function, shape_source, value_source
from warpwright.synthesis.emit.text import listed
from warpwright.synthesis.ir.expr import ALIGNMENT, Buffer, Unsupported
from warpwright.synthesis.ir.program import Call, Program, Stage, Step, View

Needs = frozenset[int]
"""Places among the forward pass's inputs: the gradients that something is computed for."""
Guarded = tuple[str, list[str]]
"""Lines, with the test under which they run, if there is one."""

_PRODUCT = re.compile(r"(b?mm|addmm|baddbmm|convolution(_backward)?)\.")
_FUNCTION = """\
class _Fused{suffix}(torch.autograd.Function):
    @staticmethod
    def forward(ctx, {parameters}):
        {forward}

    @staticmethod
    def backward(ctx, {upstream}):
        _refuse_second_derivatives()
        return _backward{suffix}({arguments})"""


class BackwardHost(Host):
    """It runs only the steps that the wanted gradients need, and only theirs is saved."""

    def __init__(self, graph: OpGraph, program: Program, forward: Host) -> None:
        super().__init__(graph, program)
        assert forward.graph.gradients is not None
        self.forward, self.gradients = forward, forward.graph.gradients
        self.symbols = dict(forward.bindings())
        views = dict(zip(graph.outputs, program.outputs, strict=True))
        found = (self.gradients.of.get(value.name) for value in forward.graph.inputs)
        self.results = {place: views[name] for place, name in enumerate(found) if name}
        self.needs: dict[Buffer, Needs] = {}
        for place, view in self.results.items():
            self.needs[view.buffer] = self.needs.get(view.buffer, Needs()) | {place}
        for step in reversed(program.steps):
            for buffer in step.reads:
                self.needs[buffer] = self.needs.get(buffer, Needs()) | self._needs_of(step)

    def functions(
        self, suffix: str, launches: Mapping[int, Sequence[str]], aligned: set[Buffer]
    ) -> list[str]:
        return [
            self._backward(f"_backward{suffix}", launches, aligned),
            self._autograd(suffix),
            self._entry(suffix),
        ]

    def _backward(
        self, name: str, launches: Mapping[int, Sequence[str]], aligned: set[Buffer]
    ) -> str:
        parts: list[Guarded] = []
        for value, buffer in zip(self.graph.inputs, self.program.inputs, strict=True):
            is_own = value.name in self.forward.graph.labels.values()
            if buffer.shape and not is_own and any(buffer in s.reads for s in self.program.steps):
                dense = f"{buffer.name}.contiguous()"
                if buffer in aligned:
                    dense = f"_aligned({dense}, {ALIGNMENT // itemsize(buffer.dtype)})"
                parts.append((self._test(self.needs[buffer]), [f"{buffer.name} = {dense}"]))
        parts.sort(key=lambda part: part[0])
        lines = [f"device = {self.program.inputs[-1].name}.device"]
        lines += guarded_lines(parts + self.guarded_steps(launches))
        places = range(len(self.forward.parameters) + 1)
        lines.append(f"return {listed([self._gradient(place) for place in places])}")
        return function(name, [*self.parameters, *self.symbols, "needs", "config"], lines)

    def guarded_steps(self, launches: Mapping[int, Sequence[str]]) -> list[Guarded]:
        return [
            (self.test_of(step), self.step_lines(number, launches))
            for number, step in enumerate(self.program.steps)
        ]

    def allocation(self, buffer: Buffer, step: Step) -> str:
        """A result takes the place of a tensor of our own that it is the last to be made from."""
        spent = self._replaced_by(buffer, step)
        if spent is None:
            return super().allocation(buffer, step)
        source = f"_reused({spent.name})" if spent in self.program.inputs else spent.name
        return source + f".view({shape_source(buffer.shape)})" * (spent.shape != buffer.shape)

    def _replaced_by(self, buffer: Buffer, step: Step) -> Buffer | None:
        if not isinstance(step, Stage) or not step.is_pointwise or step.multiplies:
            return None
        steps, store = self.program.steps, step.stores[0]
        later = {b for other in steps[steps.index(step) + 1 :] for b in other.reads}
        for spent in sorted(step.reads - later - self._not_ours, key=lambda b: b.name):
            offsets = {load.offset for load in step.loads if load.buffer == spent}
            alike = (spent.numel, spent.dtype) == (buffer.numel, buffer.dtype)
            if alike and store.buffer == buffer and offsets == {store.offset}:
                return spent
        return None

    @cached_property
    def _not_ours(self) -> set[Buffer]:
        """What a caller can see, or may share its memory with something that a caller can."""
        forward = self.forward
        saved = list(zip(forward.graph.outputs, forward.program.outputs, strict=True))
        private = {
            forward.graph.labels[name]
            for name, view in saved[self.gradients.results :]
            if view.buffer not in _maybe_aliased(forward.program)
        }
        pairs = zip(self.graph.inputs, self.program.inputs, strict=True)
        given = {buffer for value, buffer in pairs if value.name not in private}
        return given | self.program.kept | _maybe_aliased(self.program)

    def test_of(self, step: Step) -> str:
        return self._test(self._needs_of(step))

    def _needs_of(self, step: Step) -> Needs:
        return Needs().union(*(self.needs.get(buffer, ()) for buffer in step.writes))

    def _test(self, needs: Needs) -> str:
        """Nothing, where any backward pass needs it."""
        is_always = needs >= self.results.keys()
        return "" if is_always else " or ".join(f"needs[{place}]" for place in sorted(needs))

    def _gradient(self, place: int) -> str:
        if place not in self.results:
            return "None"
        view = self.results[place]
        sometimes = self._test(self.needs[view.buffer])
        return value_source(view) + f" if needs[{place}] else None" * bool(sometimes)

    def _autograd(self, suffix: str) -> str:
        forward, count = self.forward.graph, self.gradients.results
        parameters = ", ".join([*self.forward.parameters, "config"])
        outputs = [forward.labels[name] for name in forward.outputs]
        places = {place: name for name, place in self.gradients.upstream.items()}
        constant = {outputs[place] for place in range(count) if place not in places}
        if constant & {outputs[place] for place in places}:
            raise Unsupported("one value is returned both with and without a gradient")
        lines = [f"{_targets(outputs)} = _forward{suffix}({parameters})"]
        saved = self._saved()
        lines += ["needs = ctx.needs_input_grad"] * any("needs[" in item for item in saved)
        lines += [f"ctx.save_for_backward({', '.join(saved)})"] * bool(saved)
        lines += [f"{symbol} = {source}" for symbol, source in self.symbols.items()]
        lines.append(f"ctx.sizes, ctx.config = {listed(list(self.symbols))}, config")
        lines += [f"ctx.mark_non_differentiable({', '.join(sorted(constant))})"] * bool(constant)
        lines.append(f"return {_targets(outputs[:count])}")
        arguments = ["*ctx.saved_tensors", *places.values(), "*ctx.sizes"]
        return _FUNCTION.format(
            suffix=suffix,
            parameters=parameters,
            forward="\n        ".join(lines),
            upstream=", ".join(places.get(place, f"_{place}") for place in range(count)),
            arguments=", ".join([*arguments, "ctx.needs_input_grad", "ctx.config"]),
        )

    def _saved(self) -> list[str]:
        pairs = zip(self.forward.graph.inputs, self.forward.program.inputs, strict=True)
        renamed = {value.name: buffer.name for value, buffer in pairs}
        saved = []
        for value, buffer in zip(self.graph.inputs, self.program.inputs, strict=True):
            if value.kind == "saved":
                name, needs = renamed.get(value.name, value.name), self.needs.get(buffer)
                test = self._test(needs) if needs else ""
                saved.append(
                    "None" if not needs else f"{name} if {test} else None" if test else name
                )
        return saved

    def _entry(self, suffix: str) -> str:
        forward, count = self.forward.graph, self.gradients.results
        parameters = [*self.forward.parameters, "config"]
        results = [forward.labels[name] for name in forward.outputs[:count]]
        cut = f"[:{count}]" * (count < len(forward.outputs))
        lines = [
            f"run = _Fused{suffix}.apply if torch.is_grad_enabled() else _forward{suffix}",
            f"{_targets(results)} = run({', '.join(parameters)}){cut}",
            f"return {forward.returns.format(*results)}",
        ]
        return function(f"_launch{suffix}", parameters, lines)


def _maybe_aliased(program: Program) -> set[Buffer]:
    """Any library call but a product might return a view of its operand."""
    calls = (s for s in program.steps if isinstance(s, Call) and not _PRODUCT.match(s.op))
    return {buffer for call in calls for buffer in call.reads | call.writes}


def guarded_lines(parts: Sequence[Guarded]) -> list[str]:
    lines = []
    for test, group in groupby(parts, key=lambda part: part[0]):
        own = [line for _, part in group for line in part]
        lines += [f"if {test}:", *(f"    {line}" for line in own)] if test else own
    return lines


def forward_results(program: Program) -> str:
    """All outputs in a row. Autograd would forbid changing a view in place, so none is one."""

    def source(view: View) -> str:
        return value_source(view) + ".detach()" * (view.shape != view.buffer.shape)

    return _targets([source(view) for view in program.outputs])


def _targets(names: Sequence[str]) -> str:
    return listed(names) if len(names) == 1 else ", ".join(names)
