"""Sizes as people write them: "4k x 4096", "hidden size 4096", "64 to 16384 tokens"."""

import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from warpwright.agents.vocabulary.words import COUNT, Words, count, quoted, rule
from warpwright.contract.errors import RequestError
from warpwright.contract.shapes import Cell, SizeRange

MAX_CELLS = 16

_DIM = r"(?:size|dim(?:ension)?|width)s?"
_LENGTH = r"(?:len(?:gth)?s?)"
NOUNS = {
    "vocab": r"(?:(?:token|word|entry) )?vocab(?:ulary)?(?: size)?|(?:num |n )?classes",
    "cache": rf"(?:tokens? )?(?:(?:kv|key value) )?cache(?: (?:size|{_LENGTH}))?|cached tokens"
    rf"|(?:kv|key) (?:seq(?:uence)? )?{_LENGTH}|keys",
    "head_dim": rf"head {_DIM}|d head|dims? per head",
    "q_heads": r"(?:num |n )?(?:query|q) heads?|query(?= (?:and|/|,) \d)|q(?= (?:and|/|,) \d)",
    "kv_heads": r"(?:num |n )?(?:kv|key(?:(?: and | / | )value)?|k) heads?",
    "heads": r"(?:num |n )?(?:attention )?heads?",
    "channels_in": r"(?:in|input) channels?|channels? in(?! (?:an?|the)\b)(?= [=:\d])|c in",
    "channels_out": r"(?:out|output) channels?|channels? out|c out|filters",
    "channels": r"(?:num |n )?channels?",
    "features_in": rf"(?:in|input) (?:features|{_DIM})|features in(?= [=:\d])|d in",
    "features_out": rf"(?:out|output) (?:features|{_DIM})|features out|d out",
    "inner": rf"(?:intermediate|inner|ffn|mlp)(?: {_DIM})?|d ff",
    "hidden": rf"hidden(?: (?:{_DIM}|units))?|(?:model|embed(?:ding)?|feature) {_DIM}|d model"
    r"|(?:num |n )?features|n embd|normalised shape",
    "batch": r"batch(?:es)?(?: sizes?)?|bs|bsz|images?(?! size)|samples|sequences(?! of length)",
    "seq": rf"(?:tokens? )?(?:seq(?:uences?)?|context|ctx)(?: (?:of )?{_LENGTH})?"
    r"|(?:time )?steps|positions|queries",
    "tokens": r"(?:num |n )?tokens?",
    "columns": rf"(?:num |n )?col(?:umn)?s?|row (?:{_LENGTH}|{_DIM})"
    r"|(?:elements|values) (?:per row|each)",
    "rows": r"(?:num |n )?rows?|vectors",
    "experts": r"(?:num |n )?experts",
    "points": r"(?:num |n )?points",
    "centroids": r"(?:num |n )?(?:centroids|clusters|cent(?:er|re)s|codes)",
    "count": r"(?:num |n )?(?:elements?|param(?:eter)?s|values|numbers|entries|items)|numel|count",
    "side": r"(?:image|spatial) size|resolution|side|pixels|px",
    "height": r"height",
    "width": r"width|wide",
    "length": rf"{_LENGTH}|long",
    "dim": r"dim(?:ension(?:al)?)?s?",
    "size": r"sizes?",
}
"""What a size may be called. Where two overlap, the earlier one is meant."""
LETTERS = {"b": "batch", "s": "seq", "t": "seq", "l": "seq", "d": "dim", "v": "vocab"}
LETTERS |= {"c": "channels", "w": "width", "e": "experts", "h": "h", "m": "m", "n": "n", "k": "k"}

_RANGE = (
    rf"between {COUNT} and {COUNT}|(?:(?:ranging|varying|anywhere) )?(?:from )?"
    rf"{COUNT}(?: (?:up to|to|through) |\s?-\s?){COUNT}|(?:up to|at most) {COUNT}"
)
_COMMA = r"\s*(?:,\s*(?:and\b|or\b)?|and\b|or\b|/)\s*"
_VALUES = rf"(?:{_RANGE}|{COUNT})(?:{_COMMA}(?:{_RANGE}|{COUNT})){{0,{MAX_CELLS}}}"
_TIMES = r"\s*(?:x|\*|by)\s*"
_TIMES_A_NUMBER = re.compile(rf"{_TIMES}(?=\d)")
_UNIT = re.compile(r"\s(?:tokens|words|entries|elements|images|samples|sequences)\b")
SHAPE = rf"{COUNT}(?:{_TIMES}{COUNT})+|[(\[]\s*{COUNT}(?:,\s{COUNT})+(?:,\s)?\s*[)\]]"


@dataclass(frozen=True)
class Size:
    values: tuple[int, ...]
    phrase: str = ""
    """The words that gave it; empty for a size that was assumed."""
    is_range: bool = False
    in_shape: bool = False
    """Sizes that come from whole shapes vary together, not in every combination."""


@dataclass
class Sizes:
    """The sizes of a request. Operations remove those that they use."""

    named: dict[str, Size] = field(default_factory=dict)
    shape: tuple[Size, ...] = ()
    notes: list[str] = field(default_factory=list)

    def unused(self) -> list[str]:
        return list(dict.fromkeys(size.phrase for size in (*self.named.values(), *self.shape)))

    def add(self, noun: str, size: Size) -> None:
        known = self.named.setdefault(noun, size)
        if known.values != size.values:
            raise RequestError(
                f"The request gives one size twice: {known.phrase!r} and {size.phrase!r}.",
                'To cover several, list them together, as in "8 and 2048 rows".',
            )

    def counts(self, phrase: str) -> tuple[int, ...]:
        spelt = re.findall(COUNT, phrase)
        self.notes += [f"{text} is read as {count(text)}." for text in spelt if not text.isdigit()]
        return tuple(map(count, spelt))

    def read(self, values: str, phrase: str) -> Size:
        counts = self.counts(values)
        if not rule(_RANGE).fullmatch(values):
            if rule(_RANGE).search(values):
                raise RequestError(f"{phrase!r} mixes a list with a range.", "Give one of the two.")
            return Size(tuple(sorted(set(counts), reverse=True)), phrase)
        low, high = (1, *counts)[-2:]
        if low > high:
            raise RequestError(f"The range {phrase!r} falls.", "Give its lower end first.")
        middle = round(math.sqrt(low * high))
        return (
            Size((high, middle, low), phrase, is_range=True) if low < high else Size((low,), phrase)
        )


def take_sizes(words: Words) -> Sizes:
    sizes = Sizes()
    _take_shapes(words, sizes)
    take_named(words, sizes, NOUNS)
    return sizes


def _take_shapes(words: Words, sizes: Sizes) -> None:
    matches = words.take(rf"(?:{SHAPE})(?: (?:images?|pixels|feature maps?|elements))?")
    if pairs := [match[0] for match in matches if re.search(r"[x*].*by.*[x*] ?\d", match[0])]:
        raise RequestError(
            f"{pairs[0]!r} is two shapes, which only a matmul of two inputs takes.",
            "Give the shape of the first input only, and name the other sizes.",
        )
    shapes = [sizes.counts(match[0]) for match in matches]
    if len({len(shape) for shape in shapes}) > 1:
        raise RequestError(
            f"The shapes {quoted(match[0] for match in matches)} differ in rank.",
            "Give the shape of the first input only; the others follow from it.",
        )
    phrase = " and ".join(match[0] for match in matches)
    sizes.shape = tuple(Size(axis, phrase, in_shape=True) for axis in zip(*shapes, strict=True))


def take_named(words: Words, sizes: Sizes, nouns: Mapping[str, str]) -> None:
    """Left to right, which tells "batch 4 seq 2048" from "4 rows 2048 columns"."""
    noun = "|".join(f"(?:{pattern})" for pattern in nouns.values())
    link = r"(?: (?:of|is|are|=|:|in))? [(\[{]?"
    letters = rf"(?<!_)(?:[{''.join(LETTERS)}] = )+|[mnk]\s"
    either = rule(
        rf"(?:(?:number of )?(?P<before>{noun}){link}|(?P<letters>{letters}))(?P<values>{_VALUES})"
        rf"|(?P<counts>{_VALUES}) (?P<after>{noun})"
    )
    while match := either.search(words.rest):
        start, end = match.span()
        values = match["values"] or match["counts"]
        if unit := match["before"] and _unit(match):
            end = unit.end()
        elif match["values"] and _counts_next_noun(words.rest, end, noun):
            values = _own_values(values)
            end = match.start("values") + len(values)
        for name in _nouns_of(match, nouns):
            sizes.add(name, sizes.read(values, words.text[start:end]))
        joined = _TIMES_A_NUMBER.match(words.rest, end)  # as in "512 tokens x 4096 hidden"
        words.use(start, joined.end() if joined else end)


def _unit(match: re.Match[str]) -> re.Match[str] | None:
    """The last word of "a vocabulary of 32000 tokens", which names no second size."""
    link = match.string[match.end("before") : match.start("values")]
    return _UNIT.match(match.string, match.end()) if "of" in link and ", " not in match[0] else None


def _nouns_of(match: re.Match[str], nouns: Mapping[str, str]) -> list[str]:
    if match["letters"]:
        return [LETTERS[letter] for letter in re.findall(r"[a-z]", match["letters"])]
    said = match.string[match.start("before" if match["before"] else "after") :]
    if match["before"] and rule(r"(?:rows?|vectors) of").match(said):
        return ["columns"]
    # A noun may stand hard against its number, as in "bs32".
    return [
        next(name for name, noun in nouns.items() if rule(rf"(?:{noun})(?:\d\w*)?").match(said))
    ]


def _counts_next_noun(text: str, at: int, noun: str) -> bool:
    """Whether a noun follows that has no number after it, and so owns the one before it."""
    ahead = text[at:].lstrip(" -")
    return bool(rule(noun).match(ahead)) and not rule(rf"(?:{noun})(?: [=:])? {COUNT}").match(ahead)


def _own_values(values: str) -> str:
    """The part of a list that is not the next noun's: "4096" of "4096, 1 and 16 tokens"."""
    breaks = [
        m for m in re.finditer(_COMMA, values) if not re.match(r",\d{3}\b", values[m.start() :])
    ]
    if not breaks or rule(_RANGE).fullmatch(values):
        return values
    ends_a_list = breaks[-1][0].strip() != "," and breaks[0][0].strip() == ","
    return values[: breaks[0 if ends_a_list else -1].start()]


def shape_matrix(constants: Mapping[str, Size]) -> tuple[tuple[Cell, ...], tuple[SizeRange, ...]]:
    """Cells over the sizes that vary, largest first. Lists multiply; ranges move together."""
    varying = {name: size for name, size in constants.items() if len(set(size.values)) > 1}
    groups: dict[str, list[str]] = {}
    for name, size in varying.items():
        group = "(ranges)" if size.is_range else "(shapes)" if size.in_shape else size.phrase
        groups.setdefault(group, []).append(name)
    choices = [
        [*dict.fromkeys(zip(*(varying[name].values for name in names), strict=True))]
        for names in groups.values()
    ]
    if (total := math.prod(map(len, choices))) > MAX_CELLS:
        raise RequestError(
            f"The sizes make {total} shapes; a request may name {MAX_CELLS}.",
            'Give a range, as in "64 to 4096 tokens", or choose shapes with --shape.',
        )
    names = list(itertools.chain(*groups.values()))
    points = [tuple(itertools.chain(*parts)) for parts in itertools.product(*choices)]
    points.sort(key=math.prod, reverse=True)
    cells = tuple(Cell(overrides=dict(zip(names, point, strict=True))) for point in points)
    ranges = tuple(
        SizeRange(name=name, low=min(size.values), high=max(size.values))
        for name, size in varying.items()
        if size.is_range
    )
    return cells, ranges
