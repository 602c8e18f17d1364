"""Find formulas among the words: "gelu(x) * y", "h[t] = a[t] * h[t-1] + x[t]"."""

import ast
import re

from warpwright.agents.vocabulary.expressions import Expression, is_variable, variables
from warpwright.agents.vocabulary.operation import Operation, Use
from warpwright.agents.vocabulary.operations.attention import ATTENTION, ATTENTION_FORMULA
from warpwright.agents.vocabulary.operations.products import OPERANDS
from warpwright.agents.vocabulary.order import FORMULA
from warpwright.agents.vocabulary.sizes import LETTERS
from warpwright.agents.vocabulary.words import IS, REAL, Words
from warpwright.contract.syntax import parse_expression

_MAX_LENGTH = 300
_ATOM = re.compile(
    r"-?(?:[a-z]\w*(?:\{t ?- ?1\}|(?<=_t)-1\b)?|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|(?=\())"
)
_METHOD = re.compile(r"\.[a-z]\w*")
_OPERATOR = re.compile(r"\s*(?:\*\*|[-+*/@^]|[<>]=?)\s*")
_TARGET = re.compile(r"([a-z]\w*(?:\[t\])?)\s*=\s*")


def take_formulas(words: Words) -> list[Use]:
    uses = [Use(ATTENTION, *match.span()) for match in words.take(ATTENTION_FORMULA)]
    for start in (match.start() for match in re.finditer(r"(?<![\w.)\]-])[-\w(]", words.rest)):
        target = _TARGET.match(words.rest, start)
        begin = target.end() if target else start
        end = _expression_end(words.rest, begin)
        if tree := _parse(words.rest[begin:end]):
            expression = Expression(tree, _python(target[1]) if target else "")
            uses.append(_use(expression, start, end))
            words.use(start, end)
    return uses


def _use(expression: Expression, start: int, end: int) -> Use:
    operation = Operation(
        FORMULA,
        "",
        expression.build,
        settings={name: _given_value(name) for name in variables(expression.tree)}
        | ({"operands": OPERANDS} if expression.has_product else {}),
        layout=expression.layout,
        dtype="float32" if expression.state else "bfloat16",
    )
    for call in expression.calls.values():
        call.start = call.end = start
    return Use(operation, start, end, inner=list(expression.calls.values()))


def _given_value(name: str) -> str:
    """How a variable is made a number. "K=4096" is a size, but "k = 0.5" cannot be."""
    if name in LETTERS:
        return rf"{name} = (?=-?\d*\.)({REAL})"
    return rf"{name}{' = ' if len(name) == 1 else IS}({REAL})"


def _expression_end(text: str, at: int) -> int:
    """Where the longest run of operands and operators that starts here ends."""
    end = at
    while (after := _operand_end(text, at)) > at:
        end = after
        if not (operator := _OPERATOR.match(text, end)):
            break
        at = operator.end()
    return end


def _operand_end(text: str, start: int) -> int:
    if not (atom := _ATOM.match(text, start)):
        return start
    at = atom.end()
    while True:
        if method := _METHOD.match(text, at):
            at = method.end()
        elif text[at : at + 1] in ("(", "[") and (closed := _bracket_end(text, at)):
            at = closed
        else:
            return at


def _bracket_end(text: str, at: int) -> int | None:
    depth = 0
    for index in range(at, min(len(text), at + _MAX_LENGTH)):
        depth += (text[index] in "([") - (text[index] in ")]")
        if depth == 0:
            return index + 1
    return None


def _python(text: str) -> str:
    text = re.sub(r"_\{t ?- ?1\}|_t-1\b", "[t-1]", text.replace("^t", ".t").replace("^", "**"))
    return re.sub(r"_t\b", "[t]", text)


def _parse(text: str) -> ast.expr | None:
    """The formula, unless this is prose that happens to parse: "gate/up", "bias + gelu"."""
    if len(text) > _MAX_LENGTH or not re.search(r"[(+*@^\s]", text):
        return None
    if re.search(r"\d[a-df-z_]|\de(?![-+]?\d)", re.sub(r"[a-z]\w*", "a", text)):
        return None  # "4k * n" and the like, about which Python's parser would warn
    try:
        tree = parse_expression(_python(text))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    names = variables(tree)
    has_call = any(isinstance(node, ast.Call) for node in ast.walk(tree))
    computes = isinstance(tree, ast.BinOp | ast.Call | ast.UnaryOp)
    is_symbolic = has_call or "*" in text or any(len(name) == 1 for name in names)
    return tree if computes and names and is_symbolic and all(map(is_variable, names)) else None
