"""The least work that a reference needs, the work that it does, and the floor that follows."""

from collections.abc import Container, Mapping

from warpwright.analysis.masks import live_share
from warpwright.analysis.opclasses import op_class
from warpwright.analysis.opgraph import Node, OpGraph, Ref, TensorType, Trace, needed
from warpwright.analysis.sizes import poly
from warpwright.analysis.updates import Update, partial_updates
from warpwright.contract.contract import Tf32, allows_tf32
from warpwright.contract.errors import NotFoundError
from warpwright.contract.readings import Ceilings
from warpwright.contract.record import Record

Sizes = Mapping[str, int]


class Work(Record):
    min_bytes: int
    """Each input read once and each output written once."""
    reference_bytes: int
    """What eager PyTorch moves: every operator reads its operands and writes its results."""
    matmul_flops: int
    """Matmul and convolution, less what a mask built from positions discards."""
    flops: int
    """`matmul_flops`, and one for each element of every other operator."""
    matmul_dtype: str | None
    convolves: bool = False
    """Whether the largest product is a convolution."""


def work(trace: Trace, cell: str) -> Work:
    if (variant := trace.variant_for(cell)) is None:
        raise NotFoundError(f"The reference was not traced at the shape {cell}.")
    graph, sizes = variant.graph, variant.sizes[cell]
    types = graph.types()
    results: dict[str, list[TensorType]] = {name: [kind] for name, kind in types.items()}
    for node in graph.nodes:
        if node.family == "getitem":
            results.setdefault(node.reads[0], []).append(types[node.name])

    updates = partial_updates(graph, sizes)
    in_place: dict[str, list[TensorType]] = {}
    for update in updates.values():
        in_place |= {name: [part, part] for name, part in update.parts.items()}
        in_place |= {name: [] for name in update.closings}

    moved = other_flops = 0
    for node in graph.nodes:
        if op_class(node) != "view":
            touched = [types[name] for name in node.reads] + results.get(node.name, [])
            touched = in_place.get(node.name, touched)
            moved += sum(kind.nbytes(sizes) for kind in touched)
            other_flops += max((kind.numel(sizes) for kind in touched), default=0)

    products = _product_flops(graph, sizes)
    least = _bytes_once(graph, sizes, updates) + _bytes_read_again(graph, sizes)
    largest = max(products, key=products.__getitem__, default="")
    return Work(
        min_bytes=least,
        reference_bytes=max(moved, least),
        matmul_flops=sum(products.values()),
        flops=sum(products.values()) + other_flops,
        matmul_dtype=types[largest].dtype if products else None,
        convolves=any(n.name == largest and op_class(n) == "convolution" for n in graph.nodes),
    )


def floor_us(work: Work, ceilings: Ceilings, tf32: Tf32 = "none") -> float:
    """An estimate of the least time: an honest kernel that only reads, or skips rows, passes it."""
    rates = ceilings.matmul_flops_per_second
    rate = rates.get(work.matmul_dtype or "") or max(rates.values(), default=float("inf"))
    if work.matmul_dtype == "float32":  # where TF32 is ruled out, three such products make one
        rate = max(rate, rates.get("tf32", 0) / (1 if allows_tf32(tf32, work.convolves) else 3))
    return 1e6 * max(work.min_bytes / ceilings.bytes_per_second, work.matmul_flops / rate)


def _bytes_once(graph: OpGraph, sizes: Sizes, updates: Mapping[str, Update]) -> int:
    """Of an input that is written in part, only that part and what is read afterwards count."""
    types = graph.types()
    stored = {*graph.roots} - {graph.mutations[name] for name in updates}
    total = sum(types[name].nbytes(sizes) for name in stored)
    for name in (value.name for value in graph.inputs):
        if update := updates.get(name):
            read = sum(_bytes_read(graph, final, sizes, update.final) for final in update.final)
            total += min(update.nbytes(sizes) + read, types[name].nbytes(sizes))
        else:
            total += _bytes_needed(graph, name, sizes)
    return total


def _bytes_needed(graph: OpGraph, name: str, sizes: Sizes) -> int:
    whole = graph.types()[name].nbytes(sizes)
    return whole if name in graph.outputs else _bytes_read(graph, name, sizes)


def _bytes_read(graph: OpGraph, name: str, sizes: Sizes, aside: Container[str] = ()) -> int:
    """All of a value, unless every operator that reads it only picks a part."""
    whole, used = graph.types()[name].nbytes(sizes), 0
    for node in graph.nodes:
        if name in node.reads and not node.family.endswith("_like") and node.name not in aside:
            picks = op_class(node) == "gather" or node.family in ("slice", "select")
            part = node.type if picks and node.reads[0] == name else None
            used += part.nbytes(sizes) if part else whole
    return min(whole, used)


def _bytes_read_again(graph: OpGraph, sizes: Sizes) -> int:
    """A backward pass reads the largest input that it depends on, or something made from that."""
    gradients = filter(None, graph.gradients.of.values()) if graph.gradients else ()
    read = {name for node in needed(graph.nodes, gradients) for name in node.reads}
    again = (v.name for v in graph.inputs if v.name in read and v.kind != "upstream")
    return max((_bytes_needed(graph, name, sizes) for name in again), default=0)


def _product_flops(graph: OpGraph, sizes: Sizes) -> dict[str, int]:
    types = graph.types()
    shares = {
        types[node.name].numel(sizes): live_share(graph, node.reads[0], sizes)
        for node in graph.nodes
        if node.family in ("_softmax", "_safe_softmax")
    }
    flops = {}
    for node in graph.nodes:
        if node.type and op_class(node) in ("matmul", "convolution"):
            scores = (types[name].numel(sizes) for name in (node.name, *node.reads))
            share = min(shares.get(numel, 1.0) for numel in scores)
            flops[node.name] = round(2 * _multiplications(node, types, sizes) * share)
    return flops


def _multiplications(node: Node, types: Mapping[str, TensorType], sizes: Sizes) -> int:
    if op_class(node) == "matmul":
        depth = poly(types[node.reads[-2]].shape[-1]).at(sizes)
        return types[node.name].numel(sizes) * depth
    image, weight = node.args["input"], node.args["weight"]
    assert isinstance(image, Ref) and isinstance(weight, Ref)
    taps = types[weight.ref].numel(sizes) // poly(types[weight.ref].shape[0]).at(sizes)
    return types[image.ref if node.args["transposed"] else node.name].numel(sizes) * taps
