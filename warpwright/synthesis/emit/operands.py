"""Tiles for `tl.dot`: through a tensor descriptor where the card and the layout allow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd

from warpwright.analysis.dtypes import HALF, is_float, itemsize
from warpwright.analysis.sizes import Poly, Var, exact_quotient, nonnegative, poly, total
from warpwright.synthesis.emit import text
from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.emit.kernel import Launch, Setting
from warpwright.synthesis.emit.text import grouped, tl_type
from warpwright.synthesis.emit.tiling import digits
from warpwright.synthesis.emit.unpacking import Unpacker
from warpwright.synthesis.ir.expr import ALIGNMENT, Buffer, Expr, Load, find, variables_of
from warpwright.synthesis.ir.ops import rounding_of
from warpwright.synthesis.ir.program import Store
from warpwright.synthesis.ir.rewrite import Rewriter

MANY_BYTES = 2**24
"""So many quantised weights repay a descriptor, however little is multiplied. Without one they
pass through L1, and push their scales out of it."""
_ORIENTED = ("[:, None]", "[None, :]")


@dataclass(frozen=True)
class Span:
    """The part of an axis that a tile covers."""

    axis: Var
    name: str
    start: str
    block: str
    masked: bool
    laid: int | None = None
    """The side of a tile along which the kernel has already defined this axis, if any."""
    patch: tuple[Span, ...] = ()
    """Where several axes share the span: theirs, outermost first, and `axis` is the last."""

    @property
    def pieces(self) -> tuple[Span, ...]:
        return self.patch or (self,)

    def define(self, body: Body, side: int, axis: Var | None = None) -> None:
        vector = f"tl.arange(0, {self.block}){_ORIENTED[side]}"
        if not self.patch:
            self._define_as(body, axis or self.axis, vector)
            return
        numbers = digits(body, body.let("pixel", vector), [piece.block for piece in self.patch])
        for piece, number in zip(self.patch, numbers, strict=True):
            piece._define_as(body, piece.axis, grouped(number))

    def _define_as(self, body: Body, axis: Var, vector: str) -> None:
        vector += ".to(tl.int64)" * (body.wide and not self.axis.extent.constant)
        name = body.let(self.name, vector if self.start == "0" else f"{self.start} + {vector}")
        body.known[axis] = name
        body.tiled.add(axis)
        if self.masked:
            body.masks[axis] = body.let(f"in_{name}", f"{name} < {text.size(self.axis.extent)}")


def define_batch(body: Body, axes: Sequence[Var], numbers: Sequence[str]) -> None:
    """Name the axes that choose among a batch of matrices."""
    for axis, number in zip(axes, numbers, strict=True):
        body.known[axis] = body.let(
            "matrix", f"tl.cast({number}, tl.int64)" if body.wide else number
        )


class Operands:
    def __init__(self, launch: Launch, setting: Setting, described: bool = True) -> None:
        """Unless `described`, only large quantised operands get a descriptor."""
        self._launch, self._setting = launch, setting
        self._has_descriptors = "tma" in setting.device.features
        self._described = described

    def precision(self, dtype: str, tf32: bool) -> str:
        """The argument of `tl.dot` for the contract's TF32 rule.

        Where TF32 is not allowed, three TF32 products still give float32's accuracy.
        """
        if dtype != "float32":
            return ""
        device = self._setting.device
        if device.backend != "cuda" or "tf32" not in device.features:
            return ', input_precision="ieee"'
        return f', input_precision="{"tf32" if tf32 else "tf32x3"}"'

    def is_described(self, value: Expr, spans: Sequence[Span], dtype: str) -> bool:
        plain = isinstance(value, Load) and value.buffer.dtype == dtype
        return self._described and plain and self._is_box(value, spans)

    def _is_box(self, value: Expr, spans: Sequence[Span]) -> bool:
        if not isinstance(value, Load) or value.margins:
            return False
        return bool(self._order(value.buffer, value.offset, spans))

    def tile(self, body: Body, value: Expr, spans: Sequence[Span], dtype: str, summed: Span) -> str:
        """The operand over two spans, zero where the `summed` one overhangs."""
        if isinstance(value, Load) and self.is_described(value, spans, dtype):
            return self._through_descriptor(body, value, spans)
        turned = {}
        for side, span in enumerate(spans):
            own = (
                span.axis
                if span.laid == side
                else Var(f"{span.axis.name}/{side}", span.axis.extent)
            )
            if own not in body.known:
                span.define(body, side, own)
            turned[span.axis] = own
        as_turned = Rewriter({axis: own.poly for axis, own in turned.items()})
        for load in filter(self.is_many_bytes, find(Load, [value])):
            if as_turned(load) not in body.known and self._is_box(load, spans):
                widening = ".to(tl.float32)" * is_float(load.dtype)
                body.known[as_turned(load)] = self._through_descriptor(body, load, spans) + widening
        value = as_turned(value)
        value = value.args[0] if rounding_of(value) == dtype else value
        has_ptx = self._setting.device.backend == "cuda"
        unpacker = Unpacker(body, turned[summed.axis], dtype, has_ptx)
        if isinstance(value, Load) and not self.is_many_bytes(value):
            source, held = body.stored(value), value.buffer.dtype
        elif dtype in HALF and (source := unpacker.operand(value)):
            held = dtype
        else:
            source, held = body.tensor(value), value.dtype
        mask = body.mask([turned[summed.axis]])
        if mask and not (isinstance(value, Load) and turned[summed.axis] in value.variables):
            source = f"tl.where({mask}, {source}, 0.0)"
        if not value.variables >= {*turned.values()}:
            source = f"tl.broadcast_to({source}, [{', '.join(span.block for span in spans)}])"
        source = source if held == dtype else f"{grouped(source)}.to({tl_type(dtype)})"
        return body.let(
            f"{value.buffer.name}_tile" if isinstance(value, Load) else "operand", source
        )

    def is_many_bytes(self, load: Load) -> bool:
        """Whether it reads a large tensor of one-byte numbers, as quantised weights are."""
        is_bytes = itemsize(load.buffer.dtype) == 1 and load.buffer.dtype != "bool"
        return is_bytes and load.buffer.numel.at(self._setting.sizes) >= MANY_BYTES

    def store(self, body: Body, store: Store, spans: Sequence[Span]) -> None:
        """Write a tile, through a descriptor if its last side is contiguous."""
        order = self._order(store.buffer, store.offset, spans)
        whole = store.value.variables >= {span.axis for span in spans} and not store.margins
        if not self._described or order != list(spans) or not whole or store.buffer.dtype == "bool":
            body.store([store])
            return
        source = body.converted(store)
        name, corner, blocks = self._descriptor(body, store.buffer, store.offset, order)
        reshaped = f"{grouped(source)}.reshape({', '.join(blocks)})" if len(blocks) > 2 else source
        body.line(f"{name}.store([{corner}], {reshaped})")

    def _order(self, buffer: Buffer, offset: Poly, spans: Sequence[Span]) -> list[Span]:
        """The spans in a descriptor's order, the contiguous one last, if there can be one."""
        order = sorted(spans, key=lambda span: offset.stride(span.axis) == 1)
        tiled = [piece.axis for span in order for piece in span.pieces]
        elsewhere = _without(offset, tiled)
        steps = [*elsewhere.strides.values(), *(offset.stride(axis) for axis in tiled[:-1])]
        size = itemsize(buffer.dtype)
        aligned = all(k * size % ALIGNMENT == 0 for step in steps for k in step.terms.values())
        boxed = variables_of(offset) >= {*tiled} and not variables_of(elsewhere) & {*tiled}
        forward = all(map(nonnegative, steps)) and offset.stride(tiled[-1]) == 1
        run = order[-1].pieces[-1].block
        wide = not run.isdigit() or int(run) * size >= ALIGNMENT
        return order if self._has_descriptors and aligned and boxed and forward and wide else []

    def _descriptor(
        self, body: Body, buffer: Buffer, offset: Poly, order: Sequence[Span]
    ) -> tuple[str, str, list[str]]:
        """Its name in the kernel, the tile's corner and the tile's shape."""
        pieces = [piece for span in order for piece in span.pieces]
        sides = [(p.axis.extent, offset.stride(p.axis), p.start, p.block) for p in pieces]
        if (elsewhere := _without(offset, [piece.axis for piece in pieces])) != 0:
            # One more side, one element thick, stands for all that chooses among the matrices.
            step = _common_step(elsewhere)
            place = body.index(elsewhere // step)
            sides.insert(0, ((buffer.numel + step - 1) // step, step, place, "1"))
        extents, strides, places, blocks = zip(*sides, strict=True)
        lists = (
            map(text.size, extents),
            map(text.size, strides),
            map(self._launch.on_host, blocks),
        )
        source = f"TensorDescriptor({buffer.name}, [{'], ['.join(map(', '.join, lists))}])"
        known = self._launch.descriptors
        name = next((name for name, other in known.items() if other == source), "")
        if not name:
            twins = sum(other.startswith(f"{buffer.name}_tiles") for other in known)
            name = f"{buffer.name}_tiles{twins + 1 if twins else ''}"
            known[name] = source
            self._launch.aligned.add(buffer)
        narrow = [p if p.isdigit() or not body.wide else f"tl.cast({p}, tl.int32)" for p in places]
        return name, ", ".join(narrow), list(blocks)

    def _through_descriptor(self, body: Body, value: Load, spans: Sequence[Span]) -> str:
        order = self._order(value.buffer, value.offset, spans)
        name, corner, blocks = self._descriptor(body, value.buffer, value.offset, order)
        source = f"{name}.load([{corner}])"
        source += f".reshape({order[0].block}, {order[1].block})" * (len(blocks) > 2)
        return body.let(f"{value.buffer.name}_tile", source + ".T" * (order[-1] != spans[-1]))


def _without(offset: Poly, axes: Sequence[Var]) -> Poly:
    return offset - total(offset.stride(axis) * axis.poly for axis in axes)


def _common_step(offset: Poly) -> Poly:
    """A size that divides every term: the least of its strides, or else a number."""
    strides = list(offset.strides.values())
    shared = (s for s in strides if all(exact_quotient(other, s) is not None for other in strides))
    return next(shared, poly(gcd(*offset.terms.values())))
