"""Moves average pooling through the convolution before it, into that one's filters."""

from dataclasses import dataclass

from warpwright.analysis.opgraph import Argument, Extent, Node, OpGraph, Ref
from warpwright.analysis.sizes import poly
from warpwright.synthesis.rewrites.editor import Editor

_AFFINE = ("add.Tensor", "sub.Tensor", "mul.Tensor", "div.Tensor")


@dataclass(frozen=True)
class _Side:
    """The new convolution along one axis. Its tap `u` sums the old taps `t` for which
    `t * gap == u * pace + start + j * step`, over the pool's places `j`."""

    taps: int
    stride: int
    padding: int
    output_padding: int
    gap: int
    pace: int
    start: int
    step: int


def pool_filters(graph: OpGraph) -> OpGraph:
    """The mean of some results is the result of the mean of their filters, which is less work."""
    for node in graph.nodes:
        if node.family in ("avg_pool2d", "avg_pool3d") and (window := _window(node)):
            editor = Editor(graph, node)
            if pooled := _pooled(editor, node.reads[0], window, editor.shape(node.name)):
                return pool_filters(editor.replaced_by(pooled))
    return graph


def _window(pool: Node) -> tuple[int, ...]:
    """Its sizes, if the windows lie side by side within the image."""
    rank = 3 if pool.family == "avg_pool3d" else 2
    size, stride, padding = (
        _numbers(pool.args[k], rank) for k in ("kernel_size", "stride", "padding")
    )
    plain = not (pool.args["ceil_mode"] or pool.args["divisor_override"])
    return (
        size
        if plain and padding == (0,) * rank and (stride == size or pool.args["stride"] == ())
        else ()
    )


def _numbers(given: Argument, rank: int) -> tuple[int, ...]:
    numbers = tuple(n for n in given if isinstance(n, int)) if isinstance(given, tuple) else ()
    return numbers * rank if given == numbers[:1] else numbers if len(numbers) == rank else ()


def _pooled(
    editor: Editor, name: str, window: tuple[int, ...], shape: tuple[Extent, ...]
) -> str | None:
    if (node := editor.own(name)) is None:
        return None
    if node.family == "convolution":
        return _convolution(editor, node, window, shape)
    if node.op not in _AFFINE or editor.shape(node.reads[0]) != editor.shape(name):
        return None
    if any(set(editor.shape(other)[-len(window) :]) - {1} for other in node.reads[1:]):
        return None
    inner = _pooled(editor, node.reads[0], window, shape)
    return inner and editor.add(node.op, {**node.args, "self": Ref(ref=inner)}, shape)


def _convolution(
    editor: Editor, node: Node, window: tuple[int, ...], shape: tuple[Extent, ...]
) -> str | None:
    rank, (image, weight) = len(window), map(editor.shape, node.reads[:2])
    settings = [_numbers(node.args[key], rank) for key in ("stride", "padding", "dilation")]
    sizes = _numbers(weight[2:], rank)
    if len(weight) != rank + 2 or not all((sizes, *settings)):
        return None
    sides = []
    for axis, (length, size, stride, padding, gap) in enumerate(
        zip(window, sizes, *settings, strict=True), start=2
    ):
        if node.args["transposed"]:
            side = _transposed(length, size, stride, padding, gap, image[axis], shape[axis])
        else:
            side = _forward(length, size, stride, padding, gap)
        if side is None:
            return None
        sides.append(side)

    def each(field: str) -> tuple[int, ...]:
        return tuple(getattr(side, field) for side in sides)

    summing: dict[str, Argument] = {"self": node.args["weight"], "window": window}
    summing |= {field: each(field) for field in ("gap", "pace", "start", "step")}
    filters = editor.add("pooled_filters", summing, (*weight[:2], *each("taps")))
    changed: dict[str, Argument] = {"weight": Ref(ref=filters), "dilation": (1,) * rank}
    changed |= {field: each(field) for field in ("stride", "padding", "output_padding")}
    return editor.add(node.op, {**node.args, **changed}, shape)


def _forward(window: int, size: int, stride: int, padding: int, dilation: int) -> _Side | None:
    taps = (window - 1) * stride + (size - 1) * dilation + 1
    side = _Side(taps, stride * window, padding, 0, gap=dilation, pace=1, start=0, step=-stride)
    return side if taps <= window * size else None


def _transposed(
    window: int, size: int, stride: int, padding: int, dilation: int, given: Extent, wanted: Extent
) -> _Side | None:
    if stride % window or dilation != 1:
        return None
    before = (padding + window - 1) // window
    taps, stride = (size - 1 - padding) // window + before + 1, stride // window
    extra = (poly(wanted) - ((poly(given) - 1) * stride - 2 * before + taps)).constant
    if extra is None or not 0 <= extra < stride:
        return None
    return _Side(taps, stride, before, extra, 1, window, padding - before * window, step=1)
