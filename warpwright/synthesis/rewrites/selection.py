"""Picks the largest few of a row without sorting it, and without searching all of it."""

import math

from warpwright.analysis.dtypes import is_float
from warpwright.analysis.opgraph import Argument, Extent, Node, OpGraph, Ref
from warpwright.synthesis.rewrites.editor import Editor

LONGEST_SEARCHED = 8192
SHORTEST_CHUNK = 16


def top_for_sort(graph: OpGraph) -> OpGraph:
    """A sort of which only the front is read is a top-k. A stable one stays."""
    for node in graph.nodes:
        if node.family != "sort" or node.args.get("stable"):
            continue
        editor, dim = Editor(graph, node), node.args["dim"]
        results, shape = editor.readers(node.name), editor.shape(node.reads[0])
        if not isinstance(dim, int) or not shape or any(x.name in graph.roots for x in results):
            continue
        fronts = [reader for result in results for reader in editor.readers(result.name)]
        ends = [_end(reader, dim % len(shape), len(shape)) for reader in fronts]
        if all(ends) and isinstance(length := shape[dim], int) and 2 * max(ends) <= length:
            top = _top(editor, node.reads[0], max(ends), dim, node.args["descending"])
            names = {x.name: top[1 if x.args["index"] else 0] for x in results}
            picks = {x.name: _again(editor, x.renamed(names)) for x in fronts}
            return top_for_sort(editor.replaced(picks))
    return graph


def top_of_chunks(graph: OpGraph) -> OpGraph:
    """The k largest of a long row lie in the k chunks with the largest maxima."""
    for node in graph.nodes:
        if node.family != "topk":
            continue
        editor, k = Editor(graph, node), node.args["k"]
        shape = editor.shape(node.reads[0])
        along_rows = shape and node.args["dim"] in (-1, len(shape) - 1)
        if not (along_rows and is_float(editor.dtype(node.reads[0])) and isinstance(k, int)):
            continue
        if isinstance(length := shape[-1], int) and (chunk := _chunk(length, k)):
            top = _by_chunks(editor, node, k, length // chunk, chunk)
            names = {x.name: top[1 if x.args["index"] else 0] for x in editor.readers(node.name)}
            return top_of_chunks(editor.replaced(names))
    return graph


def _end(reader: Node, dim: int, rank: int) -> int:
    """How far along the axis a node reads; 0 if that may be anywhere."""
    if reader.family not in ("slice", "select") or reader.args["dim"] not in (dim, dim - rank):
        return 0
    index, start, end = (reader.args.get(key) for key in ("index", "start", "end"))
    if isinstance(index, int):
        return max(index + 1, 0)
    from_front = start is None or (isinstance(start, int) and start >= 0)
    return max(end, 0) if from_front and isinstance(end, int) else 0


def _again(editor: Editor, node: Node) -> str:
    return editor.add(node.op, node.args, editor.shape(node.name), editor.dtype(node.name))


def _top(editor: Editor, source: str, k: int, dim: int, largest: Argument) -> tuple[str, str]:
    """The values and their places."""
    shape = list(editor.shape(source))
    shape[dim] = k
    args: dict[str, Argument] = {"self": Ref(ref=source), "k": k, "dim": dim, "largest": largest}
    both = Ref(ref=editor.add("topk.default", args | {"sorted": True}, None))
    return (
        editor.add("getitem", {"of": both, "index": 0}, shape),
        editor.add("getitem", {"of": both, "index": 1}, shape, "int64"),
    )


def _chunk(length: int, k: int) -> int | None:
    """A divisor of a long row that leaves two short searches, a power of two if there is one."""
    if length <= LONGEST_SEARCHED or k < 1:
        return None
    sizes = range(SHORTEST_CHUNK, LONGEST_SEARCHED // k + 1)
    usable = (n for n in sizes if length % n == 0 and 4 * k <= length // n <= LONGEST_SEARCHED)
    even = math.isqrt(length // k)
    return min(usable, key=lambda n: (n.bit_count() > 1, abs(math.log(n / even))), default=None)


def _by_chunks(editor: Editor, node: Node, k: int, count: int, chunk: int) -> tuple[str, str]:
    largest, (*rows, _) = node.args["largest"], editor.shape(node.reads[0])
    whole, picked = (*rows, count, chunk), (*rows, k, chunk)
    keys = chunks = Ref(ref=editor.viewed(node.reads[0], whole))
    if not largest:  # NaN counts as largest, and must not hide its chunk's least
        lost = Ref(ref=editor.add("isnan.default", {"self": chunks}, whole, "bool"))
        filling: dict[str, Argument] = {"self": chunks, "mask": lost, "value": math.inf}
        keys = Ref(ref=editor.add("masked_fill.Scalar", filling, whole))
    extreme = "amax.default" if largest else "amin.default"
    best = editor.add(extreme, {"self": keys, "dim": (-1,)}, (*rows, count))
    chosen = editor.viewed(_top(editor, best, k, -1, largest)[1], (*rows, k, 1))

    def gathered(source: Ref, dim: int, index: str, dtype: str = "") -> Ref:
        args: dict[str, Argument] = {"self": source, "dim": dim, "index": Ref(ref=index)}
        args["sparse_grad"] = False
        return Ref(ref=editor.add("gather.default", args, editor.shape(index), dtype))

    def integer(op: str, args: dict[str, Argument], shape: tuple[Extent, ...] = picked) -> str:
        return editor.add(op, args, shape, "int64")

    spread = integer("expand.default", {"self": Ref(ref=chosen)})
    candidates = editor.viewed(gathered(chunks, -2, spread).ref, (*rows, k * chunk))
    values, places = _top(editor, candidates, k, -1, largest)
    within = Ref(ref=integer("arange.default", {}, (chunk,)))
    origins = integer("add.Tensor", {"self": within, "other": Ref(ref=chosen), "alpha": chunk})
    flat = Ref(ref=editor.viewed(origins, (*rows, k * chunk)))
    return values, gathered(flat, -1, places, "int64").ref
