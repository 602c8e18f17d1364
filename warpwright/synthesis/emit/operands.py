"""Tiles for `tl.dot`: through a tensor descriptor where the card and the layout allow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from warpwright.analysis.dtypes import itemsize
from warpwright.analysis.sizes import ZERO, Poly, Var, nonnegative
from warpwright.synthesis.emit import text
from warpwright.synthesis.emit.body import Body
from warpwright.synthesis.emit.kernel import Launch, Setting
from warpwright.synthesis.emit.text import grouped, tl_type
from warpwright.synthesis.ir.expr import Buffer, Expr, Load, variables_of
from warpwright.synthesis.ir.ops import rounding_of
from warpwright.synthesis.ir.program import Store
from warpwright.synthesis.ir.rewrite import Rewriter

ALIGNMENT = 16
"""A descriptor's base and strides are multiples of this many bytes."""
MOST_DESCRIBED = 5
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

    def define(self, body: Body, side: int, axis: Var | None = None) -> None:
        axis = axis or self.axis
        vector = f"tl.arange(0, {self.block}){_ORIENTED[side]}"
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
        self._launch, self._setting = launch, setting
        self._described = described and "tma" in setting.device.features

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
        plain = isinstance(value, Load) and not value.margins and value.buffer.dtype == dtype
        return (
            plain
            and isinstance(value, Load)
            and bool(self._order(value.buffer, value.offset, spans))
        )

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
        value = Rewriter({axis: own.poly for axis, own in turned.items()})(value)
        value = value.args[0] if rounding_of(value) == dtype else value
        if isinstance(value, Load):
            source, held = body.stored(value), value.buffer.dtype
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

    def store(self, body: Body, store: Store, spans: Sequence[Span]) -> None:
        """Write a tile, through a descriptor if its last side is contiguous."""
        order = self._order(store.buffer, store.offset, spans)
        sides = [span.axis for span in spans]
        if (
            order[-2:] != sides
            or not store.value.variables >= {*sides}
            or store.buffer.dtype == "bool"
        ):
            body.store([store])
            return
        source = body.converted(store)
        name, corner, blocks = self._descriptor(body, store.buffer, store.offset, order, spans)
        reshaped = f"{grouped(source)}.reshape({', '.join(blocks)})" if len(order) > 2 else source
        body.line(f"{name}.store([{corner}], {reshaped})")

    def _order(self, buffer: Buffer, offset: Poly, spans: Sequence[Span]) -> list[Var]:
        """The axes of a descriptor for this access, the contiguous one last, if it has one."""
        axes = sorted(variables_of(offset))
        tiled = sorted((span.axis for span in spans), key=lambda axis: offset.stride(axis) == 1)
        linear = set(offset.strides) <= {(), *((axis,) for axis in axes)}
        if not (self._described and linear and {*axes} >= {*tiled} and len(axes) <= MOST_DESCRIBED):
            return []
        order = [*(axis for axis in axes if axis not in tiled), *tiled]
        steps = [offset.strides.get((), ZERO), *(offset.stride(axis) for axis in order[:-1])]
        size = itemsize(buffer.dtype)
        aligned = all(k * size % ALIGNMENT == 0 for step in steps for k in step.terms.values())
        usable = aligned and all(map(nonnegative, steps)) and offset.stride(order[-1]) == 1
        return order if usable else []

    def _descriptor(
        self, body: Body, buffer: Buffer, offset: Poly, order: Sequence[Var], spans: Sequence[Span]
    ) -> tuple[str, str, list[str]]:
        """Its name in the kernel, the tile's corner and the tile's shape."""
        by_axis: Mapping[Var, Span] = {span.axis: span for span in spans}
        blocks = [by_axis[axis].block if axis in by_axis else "1" for axis in order]
        start = offset.strides.get((), ZERO)
        base = buffer.name if start == 0 else f"{buffer.name}.view(-1)[{text.size(start)}:]"
        shape = ", ".join(text.size(axis.extent) for axis in order)
        strides = ", ".join(text.size(offset.stride(axis)) for axis in order)
        tile = ", ".join(map(self._launch.on_host, blocks))
        source = f"TensorDescriptor({base}, [{shape}], [{strides}], [{tile}])"
        known = self._launch.descriptors
        name = next((name for name, other in known.items() if other == source), "")
        if not name:
            twins = sum(other.startswith(f"{buffer.name}_tiles") for other in known)
            name = f"{buffer.name}_tiles{twins + 1 if twins else ''}"
            known[name] = source
            self._launch.aligned.add(buffer)
        places = [by_axis[axis].start if axis in by_axis else body.known[axis] for axis in order]
        narrow = [p if p == "0" or not body.wide else f"tl.cast({p}, tl.int32)" for p in places]
        return name, ", ".join(narrow), blocks

    def _through_descriptor(self, body: Body, value: Load, spans: Sequence[Span]) -> str:
        order = self._order(value.buffer, value.offset, spans)
        name, corner, blocks = self._descriptor(body, value.buffer, value.offset, order, spans)
        source = f"{name}.load([{corner}])"
        source += f".reshape({', '.join(blocks[-2:])})" * (len(order) > 2)
        return body.let(f"{value.buffer.name}_tile", source + ".T" * (order[-1] != spans[-1].axis))
