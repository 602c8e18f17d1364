"""Top-k as k rounds of taking the largest, on integers that sort as the floats do.

A quick search gives up each key's last bits to hold its place, and so needs one reduction a round.
Its picks are then verified on the whole keys, and the exact search runs only where they fail.
"""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import pairwise

from warpwright.analysis.sizes import Poly, poly
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Expr, Op, Unsupported, const, holds, lookup, position
from warpwright.synthesis.ir.ops import op, where
from warpwright.synthesis.lowering.builder import SHORT, Builder, lowers
from warpwright.synthesis.lowering.pointwise import mapped
from warpwright.synthesis.lowering.tensor import Position, Tensor
from warpwright.synthesis.lowering.views import padded, put, reshaped

MOST_ROUNDS = 16
LONGEST_ROW = 8192
"""Each round is two passes, which is cheap only for a row in registers."""
SHORTEST_CHUNK = 64
LONGEST_QUICK_ROW = 1024
"""The places of a longer row take so many bits that the quick search would often fail."""
TAKEN, NOWHERE = -(2**31), 2**31 - 1
Pick = tuple[Tensor, Tensor]
"""A key and its place, for each row."""


@lowers("topk")
def _top(b: Builder, x: Tensor, k: int | Poly, dim: int, largest: bool, _: bool) -> list[Tensor]:
    """Ties go to the earlier place."""
    axis = dim % max(x.rank, 1)
    length = x.shape[axis].at(b.sizes) if x.rank else 0
    if not isinstance(k, int) or k > MOST_ROUNDS or length < 2 or x.sample()[1].dtype != "float32":
        raise Unsupported

    def turned(key: Expr) -> Expr:
        # Not a negation: ptxas can drop one that feeds a maximum of three (pytorch#190973).
        return key if largest else op("not", key)

    def whole_key(value: Expr) -> Expr:
        return turned(Op("int32", (value,), "ordered"))

    keys = Tensor(x.shape, "int32", lambda at: whole_key(x(at)))
    places = Tensor(x.shape, "int32", lambda at: position(at[axis], "int32"))
    if length > LONGEST_ROW:
        keys, places = _in_best_chunks(b, keys, axis, k)
    picks = _exact(b, keys, places, axis, k)
    if k > 1 and SHORT < (x.shape[axis].constant or 0) <= LONGEST_QUICK_ROW:
        guesses, wrong = _quick(b, keys, places, axis, k)
        picks = [
            (mapped(_rarely, wrong, key, guess), mapped(_rarely, wrong, place, guessed_place))
            for (key, place), (guess, guessed_place) in zip(picks, guesses, strict=True)
        ]
    values = [
        mapped(lambda key: Op("float32", (turned(key),), "unordered"), key) for key, _ in picks
    ]
    indices = [mapped(lambda i: ops.cast(i, "int64"), place) for _, place in picks]
    return [
        Tensor(b.shape, x.dtype, lambda at: _by_rank(values, at, at[axis])),
        Tensor(b.shape, "int64", lambda at: _by_rank(indices, at, at[axis])),
    ]


def _in_best_chunks(b: Builder, keys: Tensor, axis: int, k: int) -> tuple[Tensor, Tensor]:
    """The k largest lie in the k chunks with the largest maxima: those keys, and their places."""
    length = keys.shape[axis]
    chunk = max(SHORTEST_CHUNK, 1 << (length.at(b.sizes) // k).bit_length() // 2)

    def key_at(at: Position, place: Poly) -> Expr:
        return padded(keys, put(at, axis, place), const(TAKEN, "int32"), [axis])

    shape = put(keys.shape, axis, (length + chunk - 1) // chunk)
    chunks = Tensor(
        [*shape, poly(chunk)], "int32", lambda at: key_at(at[:-1], at[axis] * chunk + at[-1])
    )
    maxima = reshaped(b.reduce("max", chunks, [keys.rank], "chunk_best"), shape)
    numbers = Tensor(shape, "int32", lambda at: position(at[axis], "int32"))
    rounds = [number for _, number in _exact(b, maxima, numbers, axis, k)]
    chosen = Tensor(put(shape, axis, poly(k)), "int32", lambda at: _by_rank(rounds, at, at[axis]))
    b.realise(chosen, "best_chunks")

    def place(at: Position) -> Poly:
        return (
            lookup(chosen(put(at, axis, at[axis] // chunk)), shape[axis]) * chunk + at[axis] % chunk
        )

    found = put(shape, axis, poly(k * chunk))
    return (
        Tensor(found, "int32", lambda at: key_at(at, place(at))),
        Tensor(found, "int32", lambda at: position(place(at), "int32")),
    )


def _exact(b: Builder, keys: Tensor, places: Tensor, axis: int, k: int) -> list[Pick]:
    picks = []
    for _round in range(k):
        best = b.reduce("max", keys, [axis], "best")
        holders = mapped(
            lambda i, key, top: where(op("eq", key, top), i, NOWHERE), places, keys, best
        )
        place = b.reduce("min", holders, [axis], "place")
        keys = mapped(
            lambda key, i, taken: where(op("eq", i, taken), TAKEN, key), keys, places, place
        )
        picks.append((best, place))
    return picks


def _quick(
    b: Builder, keys: Tensor, places: Tensor, axis: int, k: int
) -> tuple[list[Pick], Tensor]:
    """The picks, and whether a row's are wrong."""
    length = keys.shape[axis]
    low = (1 << (length.at(b.sizes) - 1).bit_length()) - 1
    packed = mapped(lambda key, i: op("xor", op("or", key, low), i), keys, places)

    def pick(best: Tensor) -> Pick:
        place = mapped(lambda key: op("and", op("not", key), low), best)
        return Tensor(
            best.shape, "int32", lambda at: keys(put(at, axis, lookup(place(at), length)))
        ), place

    best = b.reduce("max", packed, [axis], "best")
    picks = [pick(best)]
    for _round in range(k - 1):
        # In arithmetic that wraps around, keys from `best` up lie furthest below it.
        top = mapped(lambda key: ops.add(key, NOWHERE), best)
        gap = b.reduce("min", mapped(lambda key, t: ops.sub(t, key), packed, top), [axis], "gap")
        best = mapped(ops.sub, top, gap)
        picks.append(pick(best))
    others = mapped(
        lambda key, own, last: where(op("lt", own, last), key, TAKEN), keys, packed, best
    )
    ranked = [*(key for key, _ in picks), b.reduce("max", others, [axis], "runner_up")]

    def unsorted(*found: Expr) -> Expr:
        return reduce(partial(op, "or"), (op("lt", *pair) for pair in pairwise(found)))

    return picks, mapped(unsorted, *ranked)


def _rarely(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    return Op(then.dtype, (condition, then, otherwise), "rarely")


def _by_rank(rounds: Sequence[Tensor], at: list[Poly], rank: Poly) -> Expr:
    value = rounds[0](at)
    for number, later in enumerate(rounds[1:], start=1):
        value = where(holds(rank - number), later(at), value)
    return value
