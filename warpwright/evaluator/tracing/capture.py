"""Runs one specimen on fake tensors of symbolic size, and gives its graph."""

import contextlib
import inspect
import re
from collections.abc import Iterator
from math import prod
from typing import Any, Literal

import torch
from torch import nn
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.nn.attention import SDPBackend, sdpa_kernel

from warpwright.analysis.opgraph import Input, OpGraph, needed
from warpwright.evaluator.task import without_cuda
from warpwright.evaluator.tensors import argument_names, call_with, forward_signature
from warpwright.evaluator.tracing.backward import BackwardPass, differentiating
from warpwright.evaluator.tracing.library import LibraryCalls
from warpwright.evaluator.tracing.recorder import NodeWriter, Recorder
from warpwright.evaluator.tracing.specimen import Specimen, is_plain
from warpwright.evaluator.tracing.symbols import Symbols
from warpwright.evaluator.tracing.translate import Translator, Untraceable

Kind = Literal["argument", "parameter", "buffer", "constant"]


def capture(specimen: Specimen, symbols: Symbols) -> OpGraph:
    return _Capture(specimen, symbols).graph()


class _Capture:
    def __init__(self, specimen: Specimen, symbols: Symbols) -> None:
        self.specimen, self.slots = specimen, symbols.slots
        self.sizes = symbols.values[specimen.label]
        self.env = ShapeEnv(duck_shape=False)
        self.fake = FakeTensorMode(shape_env=self.env, allow_non_fake_inputs=True)
        self.symbols: dict[str, Any] = dict(self.sizes)
        self.names = {}
        for name, value in self.sizes.items():
            if value > 1:
                symbol = self.env.create_symbol(value, ConstantSource(name), DimDynamic.DYNAMIC)
                self.symbols[name] = self.env.create_symintnode(symbol, hint=value)
                self.names[symbol] = name
        self.tensors: dict[str, torch.Tensor] = {}
        """The fake tensors, by how `forward` reaches them."""
        self.plain: dict[str, Any] = {}
        """The other values that it read."""

    def graph(self) -> OpGraph:
        specimen, model = self.specimen, self.specimen.model
        roots = zip(argument_names(model, len(specimen.inputs)), specimen.inputs, strict=True)
        with self.fake:
            arguments = [self._stand_in(key, value, self.plain) for key, value in roots]
            state = {
                k: self._stand_in(specimen.access(k), v, {}) for k, v in specimen.state.items()
            }
        names = _names(list(self.tensors), taken=set(self.sizes))
        tensors = {names[access]: tensor for access, tensor in self.tensors.items()}
        sources = {
            names[key]: self.tensors[key].requires_grad_() for key in specimen.differentiated
        }
        recorder = Recorder(dict(tensors), specimen.backward)
        library = LibraryCalls(self.env)

        def forward(arguments: list[Any], state: dict[str, torch.Tensor]) -> Any:
            after = dict(state)
            result = call_with(model, after, arguments)
            for name, new in after.items():  # an attribute that was given a new tensor
                if new is not state[name]:
                    if (new.shape, new.dtype) != (state[name].shape, state[name].dtype):
                        raise Untraceable(f"forward changes the shape or type of {name}")
                    state[name].copy_(new)
            return result

        with self._recording(recorder, library):
            result = torch.func.functionalize(forward)(arguments, state)
        backward = None
        if specimen.backward:
            with self.fake:
                backward = BackwardPass(result, sources, recorder, taken={*tensors, *self.sizes})
            with self._recording(recorder, library):
                backward.run()

        translator = Translator(self.env, self.names, self.sizes)
        writer = recorder.nodes(translator)
        outputs: list[str] = []
        returns = _layout(result, writer, outputs)
        mutations = {name: writer.name_of(value) for name, value in recorder.mutations.items()}
        signature, defaults = _signature(model, len(arguments))
        plain = specimen.lengths() | self.plain | defaults | self._absent_parameters()
        plain |= specimen.globals_read()
        integers = {
            k: translator.extent(v) for k, v in plain.items() if isinstance(v, torch.SymInt)
        }
        inputs = tuple(
            Input(name=names[key], kind=self._kind(key), access=key, type=writer.type_of(tensor))
            for key, tensor in self.tensors.items()
        )
        graph = OpGraph(
            signature=signature,
            inputs=inputs,
            nodes=needed(writer.nodes, {*outputs, *mutations.values()}),
            outputs=tuple(outputs),
            returns=returns,
            mutations=mutations,
            guards=translator.guards(library.guards, library.slicing),
            assumed={key: _literal(value) for key, value in plain.items() if key not in integers},
            integers=integers,
            modules=specimen.structure(),
        )
        return backward.joined_to(graph, writer) if backward else graph

    @contextlib.contextmanager
    def _recording(self, recorder: Recorder, library: LibraryCalls) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(differentiating() if self.specimen.backward else torch.no_grad())
            modes = (sdpa_kernel(SDPBackend.MATH), enable_python_dispatcher(), self.fake)
            cpu = without_cuda(torch.device("cpu"))
            for context in (*modes, recorder, library, cpu, self._watching()):
                stack.enter_context(context)
            yield

    def _size(self, slot: str, value: int) -> Any:
        if slot not in self.slots:
            return value
        terms = self.slots[slot].terms.items()
        return sum(prod(self.symbols[atom.key] for atom in atoms) * k for atoms, k in terms)

    def _stand_in(self, key: str, value: Any, plain: dict[str, Any]) -> Any:
        """The value with fake tensors and symbolic integers. Plain leaves are noted in `plain`."""
        if isinstance(value, torch.Tensor):
            shape = [self._size(f"{key}.shape[{axis}]", n) for axis, n in enumerate(value.shape)]
            self.tensors[key] = torch.empty(shape, dtype=value.dtype, device="cpu")
            return self.tensors[key]
        fixed = is_plain(value) and not any(slot.startswith(f"{key}[") for slot in self.slots)
        if isinstance(value, tuple | list) and not fixed:
            plain[f"len({key})"] = len(value)
            items = (self._stand_in(f"{key}[{at}]", item, plain) for at, item in enumerate(value))
            return list(items) if isinstance(value, list) else tuple(items)
        if isinstance(value, dict):
            plain[f"sorted(map(str, {key}))"] = sorted(map(str, value))
            return {k: self._stand_in(f"{key}[{k!r}]", item, plain) for k, item in value.items()}
        plain[key] = self._size(key, value)
        return plain[key]

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        """Notes each plain attribute of a module that is read, since the graph bakes it in."""
        paths = {id(module): path for path, module in self.specimen.modules.items()}

        def read(module: nn.Module, name: str) -> Any:
            key = f"{paths.get(id(module))}.{name}"
            value = object.__getattribute__(module, name)
            self.plain.update(self.specimen.settings.get(key, {}))
            return (
                self._stand_in(key, value, self.plain) if key in self.specimen.attributes else value
            )

        nn.Module.__getattribute__ = read  # type: ignore[method-assign, assignment]
        try:
            yield
        finally:
            del nn.Module.__getattribute__

    def _absent_parameters(self) -> dict[str, None]:
        modules = self.specimen.modules.items()
        return {f"{p}.{n}": None for p, m in modules for n, v in m._parameters.items() if v is None}

    def _kind(self, access: str) -> Kind:
        specimen = self.specimen
        if access in specimen.arguments:
            return "argument"
        if access in {specimen.access(name) for name, _ in specimen.model.named_parameters()}:
            return "parameter"
        buffers = {specimen.access(name) for name, _ in specimen.model.named_buffers()}
        return "buffer" if access in buffers else "constant"


def _names(accesses: list[str], taken: set[str]) -> dict[str, str]:
    """An identifier for each input: its last word where that is enough."""
    whole = [re.sub(r"\W+", "_", access.removeprefix("self.")).strip("_") for access in accesses]
    last = [re.sub(r"\W+", "_", access.rpartition(".")[2]).strip("_") for access in accesses]
    names = {}
    for access, short, long in zip(accesses, last, whole, strict=True):
        name = short if last.count(short) == 1 else long
        while name in taken:
            name += "_"
        names[access] = name
        taken.add(name)
    return names


def _layout(value: Any, writer: NodeWriter, outputs: list[str]) -> str:
    """The result as a format string; its tensors are appended to `outputs`."""
    if isinstance(value, torch.Tensor):
        outputs.append(writer.name_of(value))
        return f"{{{len(outputs) - 1}}}"
    if isinstance(value, dict):
        pairs = (f"{key!r}: {_layout(item, writer, outputs)}" for key, item in value.items())
        return "{{" + ", ".join(pairs) + "}}"
    if not isinstance(value, tuple | list):
        return _literal(value).replace("{", "{{").replace("}", "}}")
    items = ", ".join(_layout(item, writer, outputs) for item in value)
    if isinstance(value, list):
        return f"[{items}]"
    plain = f"({items}{',' * (len(value) == 1)})"
    named = type(value).__module__ == "torch.return_types"
    return f"torch.return_types.{type(value).__name__}({plain})" if named else plain


def _literal(value: Any) -> str:
    if not is_plain(value) and value != {}:
        raise Untraceable(f"forward takes or returns a {type(value).__name__}")
    return (
        repr(value)
        if isinstance(value, str)
        else re.sub(r"\b(inf|nan)\b", r'float("\1")', repr(value))
    )


def _signature(model: nn.Module, given: int) -> tuple[str, dict[str, Any]]:
    """The parameters of `forward` as source, and the values of those that the task leaves out."""

    class Spelled(str):
        __repr__ = str.__str__

    parameters = []
    defaults: dict[str, Any] = {}
    for at, parameter in enumerate(forward_signature(model).parameters.values()):
        default = parameter.default
        if parameter.kind is parameter.VAR_POSITIONAL:
            defaults[f"len({parameter.name})"] = max(given - at, 0)
        elif at >= given or parameter.kind >= parameter.KEYWORD_ONLY:
            defaults[parameter.name] = {} if parameter.kind is parameter.VAR_KEYWORD else default
        if default is not parameter.empty:
            default = Spelled(_literal(default))
        parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(parameters))[1:-1], defaults
