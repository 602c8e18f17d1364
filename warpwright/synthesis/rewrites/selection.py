"""Picks the largest few of a row without sorting it."""

from warpwright.analysis.dtypes import is_float
from warpwright.analysis.opgraph import Argument, Node, OpGraph, Ref
from warpwright.synthesis.rewrites.editor import Editor


def top_for_sort(graph: OpGraph) -> OpGraph:
    """A sort of which only the front is read is a top-k.

    A stable one stays, and so does one of integers: those tie, and a top-k orders ties otherwise.
    """
    for node in graph.nodes:
        if node.family != "sort" or node.args.get("stable"):
            continue
        editor, dim = Editor(graph, node), node.args["dim"]
        results, shape = editor.readers(node.name), editor.shape(node.reads[0])
        if not isinstance(dim, int) or not shape or not is_float(editor.dtype(node.reads[0])):
            continue
        if any(result.name in graph.roots for result in results):
            continue
        fronts = [reader for result in results for reader in editor.readers(result.name)]
        ends = [_end(reader, dim % len(shape), len(shape)) for reader in fronts]
        if all(ends) and isinstance(length := shape[dim], int) and 2 * max(ends) <= length:
            top = _top(editor, node.reads[0], max(ends), dim, node.args["descending"])
            names = {x.name: top[1 if x.args["index"] else 0] for x in results}
            picks = {x.name: _again(editor, x.renamed(names)) for x in fronts}
            return top_for_sort(editor.replaced(picks))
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
