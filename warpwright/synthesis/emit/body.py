"""Writes a kernel's body: each expression once, named where that helps the reader."""

from __future__ import annotations

import keyword
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from warpwright.analysis.dtypes import is_float
from warpwright.analysis.sizes import ZERO, Atom, Poly, Symbol, Var
from warpwright.synthesis.emit import text
from warpwright.synthesis.emit.text import grouped, number, tl_type
from warpwright.synthesis.ir.expr import (
    Buffer,
    Const,
    Expr,
    Holds,
    Index,
    Load,
    Lookup,
    Op,
    required_by,
    variables_of,
    walk,
)
from warpwright.synthesis.ir.ops import RARE_FUNCTIONS, operands, rounding_of
from warpwright.synthesis.ir.program import Store

LONGEST = 64
"""A longer expression gets a line of its own."""
_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "truncdiv": "//", "fmod": "%"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
    **{"and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>"},
}
_TRITONS = "abs log sqrt rsqrt erf sin cos floor ceil where"
_OURS = """exp sigmoid tanh expm1 log1p pow round trunc quotient remainder maximum minimum fast_tanh
    ordered unordered to_tf32 leading trailing finite"""
_CALLS = {
    **{name: f"tl.{name}" for name in _TRITONS.split()},
    **{name: f"_{name}" for name in _OURS.split()},
    **{name: f"libdevice.{name}" for name in RARE_FUNCTIONS.split()},
    **{"floordiv": "_floor_div", "exact_div": "tl.div_rn", "rarely": "tl.where"},
}
_IN_DOUBLE = {"exact_div": "libdevice.div_rn"} | {
    name: f"libdevice.{name}" for name in ["tanh", "expm1", "log1p", "pow", "rsqrt"]
}
_IN_DOUBLE["sigmoid"] = "tl.sigmoid"
_NOUNS = {
    **{"add": "summed", "sub": "shifted", "mul": "scaled", "div": "ratio", "quotient": "ratio"},
    **{"exact_div": "ratio", "where": "chosen", "rsqrt": "inverse_root", "sqrt": "root"},
    **{"exp": "grown", "abs": "size", "maximum": "larger", "minimum": "smaller", "neg": "negated"},
}


def pointer(buffer: Buffer) -> str:
    return f"{buffer.name}_ptr"


class Body:
    def __init__(self, stores: Sequence[Store], reserved: Iterable[str], wide: bool) -> None:
        """With `wide`, an address may not fit 32 bits."""
        self.wide = wide
        self.lines: list[str] = []
        self.buffers: dict[Buffer, None] = {}
        self.known: ChainMap[Expr | Atom | Poly, str] = ChainMap()
        """The source of each value and axis that is in scope."""
        self.masks: dict[Var, str] = {}
        """For each axis whose tile can overhang, the name of its mask."""
        self.tiled: set[Var] = set()
        self.special: Callable[[Expr], str] | None = None
        """Writes the nodes that belong to the schedule: reductions, scans and products."""
        self.eviction: Callable[[Load], str | None] = lambda load: None
        roots = [store.value for store in stores]
        self._uses = Counter(roots) + Counter(c for node in walk(roots) for c in node.args)
        self._names = {
            "tl",
            "triton",
            "min",
            "max",
            "sum",
            "abs",
            "round",
            "pow",
            "range",
            *reserved,
        }
        loads = [node.offset for node in walk(roots) if isinstance(node, Load)]
        self._offsets = Counter(map(_varying, [*loads, *(store.offset for store in stores)]))
        self._depth = 1

    def line(self, source: str) -> None:
        self.lines.append("    " * self._depth + source if source else "")

    def comment(self, remark: str) -> None:
        if self.lines and not self.lines[-1].endswith(":"):
            self.line("")
        self.line(f"# {remark}")

    def name(self, hint: str) -> str:
        joint = "_" * hint[-1].isdigit()
        options = (hint if n == 1 else f"{hint}{joint}{n}" for n in count(1))
        name = next(o for o in options if o not in self._names and not keyword.iskeyword(o))
        self._names.add(name)
        return name

    def let(self, hint: str, source: str) -> str:
        name = self.name(hint)
        self.line(f"{name} = {source}")
        return name

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        """An indented block. What is computed inside is forgotten afterwards."""
        self.line(f"{header}:")
        names, masks = set(self._names), dict(self.masks)
        self._depth, self.known = self._depth + 1, self.known.new_child()
        yield
        self._depth, self.known = self._depth - 1, self.known.parents
        self.masks = masks
        # Triton ties together what two branches call by one name, and an unrolled loop is no scope.
        if header.startswith("for") and "static_range" not in header:
            self._names = names

    def hoist(self, roots: Iterable[Expr], varying: Iterable[Var]) -> None:
        """Compute now whatever in `roots` does not vary with these axes."""
        axes = set(varying)

        def settled(node: Expr) -> bool:
            return node in self.known or not node.variables & axes

        for node in walk(roots, stop=settled):
            if settled(node) and not isinstance(node, Const):
                self.named(node)

    def branch_on_rare(self, roots: Iterable[Expr]) -> None:
        """Compute what is rarely needed only if some row of the tile needs it."""
        rare = [node for node in walk(roots) if operands(node, "rarely")]
        for condition in dict.fromkeys(node.args[0] for node in rare):
            own = [node for node in rare if node.args[0] == condition]
            names = [self.let("pick", self.value(node.args[2])) for node in own]
            flags = f"{self.named(condition)}.to(tl.int32)"
            if mask := self.mask(condition.variables):
                flags = f"tl.where({mask}, {flags}, 0)"
            with self.block(
                f"if {f'tl.max({flags})' if condition.variables & self.tiled else flags} > 0"
            ):
                for name, node in zip(names, own, strict=True):
                    self.line(f"{name} = {self.value(node.args[1])}")
            self.known.update(zip(own, names, strict=True))

    def named(self, node: Expr) -> str:
        source = self.value(node)
        if not source.isidentifier():
            source = self.known[node] = self.let(_hint(node), self.tensor(node))
        return source

    def tensor(self, node: Expr) -> str:
        """The value as a Triton tensor of its type, even if it is a plain number."""
        source = self.value(node)
        return f"tl.full([], {source}, {tl_type(node.dtype)})" if _is_literal(node) else source

    def value(self, node: Expr) -> str:
        if node in self.known:
            return self.known[node]
        source = self._written(node)
        shared = self._uses[node] > 1 or isinstance(node, Load) or len(source) > LONGEST
        if shared and not isinstance(node, Const) and not source.isidentifier():
            source = self.let(_hint(node), source)
        self.known[node] = source
        return source

    def index(self, index: Poly) -> str:
        return text.index(index, self._atom)

    def mask(self, axes: Iterable[Var], margins: Iterable[Poly] = ()) -> str | None:
        own = set(axes)
        tests = [name for axis, name in self.masks.items() if axis in own]
        tests += [grouped(self.value(Holds("bool", (), margin))) for margin in margins]
        return " & ".join(tests) or None

    def address(self, buffer: Buffer, offset: Poly) -> str:
        self.buffers[buffer] = None
        varying = _varying(offset)
        if self._offsets[varying] > 1 and len(varying.terms) > 1:
            if varying not in self.known:
                self.known[varying] = self.let("offsets", self.index(varying))
            offset += Symbol(self.known[varying]).poly - varying
        source = self.index(offset)
        if source == "0":
            return pointer(buffer)
        return f"{pointer(buffer)} + {grouped(source) if '-' in source else source}"

    def store(self, stores: Iterable[Store], condition: str | None = None) -> None:
        """Every value is computed before the first is stored, so a store may overwrite an input."""
        stores = list(stores)
        for index in (index for store in stores for index in store.lookups):
            self.named(index)
        for store, source in [(store, self.converted(store)) for store in stores]:
            tests = filter(None, [self.mask(variables_of(store.offset), store.margins), condition])
            mask = " & ".join(tests)
            address = self.address(store.buffer, store.offset)
            self.line(f"tl.store({address}, {source}{f', mask={mask}' if mask else ''})")

    def converted(self, store: Store) -> str:
        value, dtype = store.value, store.buffer.dtype
        value = value.args[0] if rounding_of(value) == dtype else value
        source = self.tensor(value)
        return source if value.dtype == dtype else f"{grouped(source)}.to({tl_type(dtype)})"

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Lookup) and atom not in self.known:
            last = text.size(atom.extent - 1)
            inside = f"tl.minimum(tl.maximum({self.tensor(atom.value)}, 0), {last})"
            self.known[atom] = self.let("picked", f"{inside}.to(tl.int{64 if self.wide else 32})")
        return self.known[atom]

    def _written(self, node: Expr) -> str:
        if isinstance(node, Const):
            literal = number(node.value)
            return (
                literal if _is_literal(node) else f"tl.full([], {literal}, {tl_type(node.dtype)})"
            )
        if isinstance(node, Index):
            return f"tl.cast({self.index(node.index)}, {tl_type(node.dtype)})"
        if isinstance(node, Holds):
            return self._comparison(node.margin)
        if isinstance(node, Load):
            widening = f".to({tl_type(node.dtype)})" * (node.dtype != node.buffer.dtype)
            return self.stored(node) + widening
        if isinstance(node, Op):
            return self._operation(node)
        assert self.special is not None
        return self.special(node)

    def _comparison(self, margin: Poly) -> str:
        if (test := required_by(margin)) is not None:
            return self.value(test)
        positive = Poly({m: factor for m, factor in margin.terms.items() if factor > 0})
        if margin.digits():
            return f"{self.index(margin)} >= 0"
        if positive.is_size and not margin.is_size:
            return f"{self.index(positive - margin)} < {self.index(positive + 1)}"
        source = f"{self.index(positive)} >= {self.index(positive - margin)}"
        return f"tl.cast({source}, tl.int1)" if margin.is_size else source

    def stored(self, node: Load) -> str:
        """A load, in its buffer's own type."""
        address = self.address(node.buffer, node.offset)
        for axis in sorted(node.variables & self.tiled - variables_of(node.offset)):
            address += f" + 0 * {self.known[axis]}"  # a mask may not be wider than its address
        options = [address]
        if mask := self.mask(node.variables, node.margins):
            options += [f"mask={mask}", f"other={0.0 if is_float(node.dtype) else 0}"]
        if policy := self.eviction(node):
            options.append(f'eviction_policy="{policy}"')
        return f"tl.load({', '.join(options)})"

    def _operation(self, node: Op) -> str:
        if node.name == "cast" and isinstance(node.args[0], Index):
            return f"tl.cast({self.index(node.args[0].index)}, {tl_type(node.dtype)})"
        first = self.value(node.args[0])
        if node.name == "cast":
            return f"{grouped(first)}.to({tl_type(node.dtype)})"
        if narrow := rounding_of(node):
            return f"{grouped(self.tensor(node.args[0]))}.to({tl_type(narrow)}).to(tl.float32)"
        if node.name in ("neg", "not"):
            return ("-" if node.name == "neg" else "~") + grouped(self.tensor(node.args[0]))
        if node.name in _INFIX:
            return self._infix(node)
        function = (node.dtype == "float64" and _IN_DOUBLE.get(node.name)) or _CALLS[node.name]
        free = node.dtype == "float32" and node.name in ("where", "maximum", "minimum")
        call = f"{function}({', '.join(map(self.value if free else self.tensor, node.args))})"
        return f"{call}.to({tl_type(node.dtype)})" if node.name == "floordiv" else call

    def _infix(self, node: Op) -> str:
        left, right = node.args
        sources = [self.tensor(left) if _is_literal(right) else self.value(left), self.value(right)]
        sums, products = ("add", "sub"), ("mul", "div")
        tight = (
            [sums + products, products]
            if node.name in sums
            else [products * (node.name in products), ()]
        )
        if node.dtype == "bool" and left.dtype != "bool":
            tight = [sums + products] * 2
        first, second = (
            source
            if isinstance(arg, Const) or (isinstance(arg, Op) and arg.name in names)
            else grouped(source)
            for arg, source, names in zip(node.args, sources, tight, strict=True)
        )
        return f"{first} {_INFIX[node.name]} {second}"


def _varying(offset: Poly) -> Poly:
    return offset - offset.strides.get((), ZERO)


def _is_literal(node: Expr) -> bool:
    """Triton would round a plain float to 32 bits, and its `&` does not take a plain bool."""
    return isinstance(node, Const) and node.dtype not in ("float64", "bool")


def _hint(node: Expr) -> str:
    if isinstance(node, Load):
        return node.buffer.name
    if node.dtype == "bool":
        return "test"
    if isinstance(node, Op):
        if node.name in ("div", "exact_div") and isinstance(node.args[0], Const):
            return "inverse"
        return "rounded" if rounding_of(node) else _NOUNS.get(node.name, node.name)
    return "value"
