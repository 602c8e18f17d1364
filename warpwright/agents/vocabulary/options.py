"""How to search, as people say it: objective, budget, constraints, tolerance, target, language."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from warpwright.agents.vocabulary.words import COUNT, IS, NO, REAL, Words, listed, real
from warpwright.contract.contract import Constraints, Objective, Tolerance
from warpwright.contract.errors import RequestError
from warpwright.contract.request import Budget, Understanding

T = TypeVar("T")

_AMOUNT = r"(?<![\d.])(\d+(?:\.\d+)?)"
_LIMIT = (
    r"(?:(?:spend(?:ing)?|tak(?:e|ing)|try|stop(?:ping)?|give up|finish|search|use) )?"
    r"(?:(?:(?:time |cost )?(?:budget|limit)(?: of| is|:| =)?|at most|no more than|not more than"
    r"|(?:in )?(?:less than|under)|up to|within|after|max(?:imum)?(?: of)?|only|below) )?"
)
_AT_MOST = r"(?: (?:budget|max(?:imum)?|at most|or less|or fewer|tops|limit))?"
_SECONDS = {"s": 1, "m": 60, "h": 3600}
_LEAST = (
    r"(?:(?:minimis(?:e|ing)|min|minimal|minimum|reduc(?:e|ing)|low(?:e(?:r|st))?|less|least"
    r"|sav(?:e|ing)|cut|objective(?: is|:| =)?|care about|prioritise|focus on)(?: the)? )"
)
_OBJECTIVES: dict[Objective, str] = {
    "latency": rf"{_LEAST}?latency(?: (?:matters|critical|sensitive|objective))?",
    "throughput": r"(?:(?:maximis(?:e|ing)|max|maximum|high(?:e(?:r|st))?"
    r"|objective(?: is|:| =)?) )?"
    r"throughput(?: (?:matters|objective))?",
    "energy": rf"{_LEAST}?(?:energy|joules)(?: (?:use|usage|efficien(?:t|cy)|consumption))?"
    rf"|{_LEAST}power(?: (?:use|draw))?|power (?:efficien(?:t|cy)|consumption)",
    "memory": rf"(?:{_LEAST}|for )(?:peak )?(?:memory|vram)(?: (?:use|usage|footprint))?"
    r"(?! (?:bandwidth|traffic|bound|access|coalesc|load|read|writ))|peak memory"
    r"|as little memory as possible",
}
_CARDS = {
    "sm_80": r"a100|a800|a30|ampere",
    "sm_86": r"a10g?|a40|(?:rtx )?a6000|rtx 30[6-9]0",
    "sm_89": r"l4|l40s?|rtx 40[6-9]0|ada(?: lovelace)?",
    "sm_90": r"h100|h200|h800|h20|gh200|hopper",
    "sm_100": r"b100|b200|gb200|blackwell",
    "sm_120": r"rtx 50[6-9]0",
    "gfx90a": r"mi 2[15]0x?|cdna 2",
    "gfx942": r"mi 300[ax]?|mi 325x?|cdna 3",
    "gfx950": r"mi 35[05]x?|cdna 4",
}
_LANGUAGES = {
    "triton": r"triton",
    "cuda": r"cuda(?: c(?:\+\+)?)?(?! graphs?)",
    "hip": r"hip(?: c\+\+)?",
    "amdgcn": r"amdgcn(?: assembly)?|(?:amd|gcn) assembly",
}
_LIBRARIES = r"(?:vendor )?librar(?:y|ies)(?: calls?)?|cublas|cudnn|rocblas|hipblas(?:lt)?"
_CONSTRAINTS: tuple[tuple[str, str, object], ...] = (
    (
        rf"(?:{NO}|(?:avoid|don't use|do not use) )atomics?(?: adds?)?|atomic free",
        "no_atomics",
        True,
    ),
    (
        r"(?<!non-)(?<!non\s)(?<!not\s)(?:bit(?:wise| for bit)? )?"
        r"(?:deterministic(?:ally)?|reproducible)",
        "deterministic",
        True,
    ),
    (
        rf"(?:{NO}|(?:avoid|don't use|do not use) )(?:{_LIBRARIES})|from scratch",
        "libraries",
        "none",
    ),
    (
        r"non contiguous|strided (?:inputs?|tensors?)|(?:any|arbitrary) strides",
        "strided_inputs",
        True,
    ),
)
_FORWARD = (
    rf"(?:forward|fwd)(?: pass)? only|{NO}(?:backward(?: pass)?|grad(?:ient)?s?)"
    r"|inference(?: only| mode)?"
)
_BACKWARD = (
    r"(?:(?:forward|fwd) (?:and|plus|\+|/|&) )?(?:backwards?|bwd|backprop)(?: pass(?:es)?)?"
    r"|(?:with|including|and|plus)(?: (?:its|the))? gradients|training(?! mode)|differentiable"
    r"|autograd"
)


def take_options(words: Words) -> Understanding:
    """Read everything that is about the search and not about the computation."""
    try:
        budget, constraints, tolerance = _budget(words), _constraints(words), _tolerance(words)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0]).replace("_", " ")
        raise RequestError(
            f"The request sets {name} to {problem['input']}.", f"{problem['msg']}."
        ) from error
    passes = choose(words, "directions", {"forward only": _FORWARD, "backward": _BACKWARD})
    words.take(r"(?:forward|fwd)(?: pass)?(?<!feed.forward)")
    return Understanding(
        budget=budget,
        constraints=constraints,
        tolerance=tolerance,
        objective=choose(words, "objectives", _OBJECTIVES),
        target=_target(words),
        language=choose(words, "languages", _LANGUAGES),
        backward=passes == "backward",
    )


def choose(words: Words, what: str, patterns: Mapping[T, str]) -> T | None:
    return only(what, [key for key, pattern in patterns.items() if words.take(pattern)])


def only(what: str, values: Iterable[T]) -> T | None:
    distinct = list(dict.fromkeys(values))
    if len(distinct) > 1:
        raise RequestError(f"The request names several {what}: {listed(distinct)}.", "Keep one.")
    return distinct[0] if distinct else None


def _number(match: re.Match[str]) -> float:
    return real(next(group for group in match.groups() if group))


def _budget(words: Words) -> Budget:
    units = r"(secs?|seconds?|mins|minutes?|hrs?|hours?|(?:s|min|h)(?! [-=\d]))"
    seconds = [
        _number(match) * _SECONDS[match[2][0]]
        for match in words.take(rf"{_LIMIT}{_AMOUNT} {units}{_AT_MOST}")
    ]
    spoken = words.take(rf"{_LIMIT}(half )?(?:an?|one) (minute|hour){_AT_MOST}")
    seconds += [_SECONDS[match[2][0]] / (2 if match[1] else 1) for match in spoken]
    tries = r"(?:trials?|attempts?|tries|candidates?|iterations?)"
    trials = words.take(rf"{_LIMIT}{_AMOUNT} {tries}{_AT_MOST}|max {tries}{IS}{_AMOUNT}")
    cost = words.take(rf"{_LIMIT}(?:\$ {_AMOUNT}|{_AMOUNT} (?:dollars?|usd)){_AT_MOST}")
    tokens = words.take(
        rf"{_LIMIT}({COUNT}) (?:(?:model|llm|api) tokens|tokens? budget){_AT_MOST}"
        rf"|(?:budget{IS}|spend(?:ing)? {_LIMIT})({COUNT}) tokens|token budget{IS}({COUNT})"
    )
    goal = (
        r"(?:stop(?:ping)? (?:at|once it(?:'s| is))|until(?: it(?:'s| is))?|at least|aim for"
        r"|target)"
    )
    gains = words.take(
        rf"(?:{goal}(?: a)? )?{_AMOUNT} (?:x|\*|times) (?:faster|speed up|as fast)"
        rf"(?: than (?:compile|py ?torch|torch|eager|the baseline))?|{goal} {_AMOUNT}x(?! \d)"
    )
    fields = {
        "max_seconds": only("time limits", seconds),
        "max_trials": only("trial limits", map(_number, trials)),
        "max_cost": only("cost limits", map(_number, cost)),
        "max_tokens": only("token limits", map(_model_tokens, tokens)),
        "target_speedup": only("speed-ups", map(_number, gains)),
    }
    return Budget.model_validate(fields)


def _model_tokens(match: re.Match[str]) -> float:
    """Unlike sizes, spending is counted in thousands and millions."""
    text = next(group for group in match.groups() if group).replace(",", "")
    powers = {"thousand": "e3", "million": "e6", "billion": "e9", "k": "e3", "m": "e6", "b": "e9"}
    try:
        return real(re.sub(rf"\s?({'|'.join(powers)})$", lambda unit: powers[unit[1]], text))
    except ValueError as error:
        raise RequestError(f"{text!r} cannot be a number of tokens.", "Write it out.") from error


def _constraints(words: Words) -> Constraints | None:
    fields: dict[str, Any] = {
        name: value for pattern, name, value in _CONSTRAINTS if words.take(pattern)
    }
    memory = r"(?:(?:peak|extra|gpu) )?(?:memory|vram)"
    amount = rf"{_AMOUNT} ([kmg])i?b"
    limits = words.take(rf"(?:{memory} )?{_LIMIT}{amount} (?:of )?{memory}{_AT_MOST}")
    limits += words.take(rf"{memory} {_LIMIT}{amount}")
    limits += words.take(rf"(?:us(?:e|ing) )?(?:under|within|at most|less than) {amount}")
    sizes = (int(min(_number(m), 2**40) * 1024 ** ("kmg".index(m[2]) + 1)) for m in limits)
    if (limit := only("memory limits", sizes)) is not None:
        fields["max_memory_bytes"] = limit
    return Constraints(**fields) if fields else None


def _tolerance(words: Words) -> Tolerance | None:
    fields: dict[str, Any] = {}
    for name, pattern in (("rtol", "rtol|relative tolerance"), ("atol", "atol|absolute tolerance")):
        values = map(_number, words.take(rf"(?:{pattern}){IS}({REAL})"))
        if (value := only(f"values of {name}", values)) is not None:
            fields[name] = value
    both = map(_number, words.take(rf"tolerance{IS}({REAL})|({REAL}) tolerance"))
    if (value := only("tolerances", both)) is not None:
        fields = {"rtol": value, "atol": value} | fields
    if words.take(rf"{NO}tf32"):
        fields["tf32"] = "none"
    if words.take(r"(?:allow(?:ing)? )?tf32(?: is)?(?: (?:allowed|fine|ok|okay))?"):
        fields["tf32"] = "all"
    return Tolerance(**fields) if fields else None


def _target(words: Words) -> str | None:
    aim = r"(?:target(?:ing)?:? )?(?:(?:nvidia|amd)(?: instinct)? )?"
    targets = [name for name, card in _CARDS.items() if words.take(rf"{aim}(?:{card})s?")]
    targets += [f"sm_{match[1]}" for match in words.take(rf"{aim}sm (\d{{2,3}})a?")]
    targets += [match[1] for match in words.take(rf"{aim}(gfx\d[\da-f]{{2,3}})")]
    return only("targets", targets)
