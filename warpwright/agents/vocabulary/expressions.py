"""Turn a formula into PyTorch: its calls are vocabulary entries, its variables become inputs."""

import ast
import re
from collections.abc import Iterator

from warpwright.agents.vocabulary import layouts
from warpwright.agents.vocabulary.operation import Use
from warpwright.agents.vocabulary.operations import OPERATIONS
from warpwright.agents.vocabulary.operations.products import COLUMNS, matmul_axes
from warpwright.agents.vocabulary.operations.scans import sequence_axes, write_recurrence
from warpwright.agents.vocabulary.program import POSITIVE, UNIFORM, Program, Value, tidy
from warpwright.agents.vocabulary.words import COUNT, real, rule
from warpwright.contract.errors import RequestError

_VECTORS = ("w", "weight", "bias", "gamma", "beta", "scale", "shift")
_SCALARS = {"eps": 1e-6, "alpha": 1.0, "temperature": 1.0}
_TENSORS = "gate|up|residual|res|logits|scores|mask|keep|input|hidden|target|pred|decay|grad|pi"
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_SEVERAL_ARGUMENTS = {"max": 2, "maximum": 2, "min": 2, "minimum": 2, "pow": 2}
_SEVERAL_ARGUMENTS |= {"clamp": 3, "clip": 3, "where": 3, "lerp": 3}
_MEND = "A formula may use + - * / ** @, numbers and the vocabulary's operations; or use --task."


def is_variable(name: str) -> bool:
    return name in _VECTORS or name in _SCALARS or bool(re.fullmatch(rf"[a-z]\d?|{_TENSORS}", name))


def variables(node: ast.AST) -> list[str]:
    return list(dict.fromkeys(_names(node)))


def _names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.Subscript):
        yield from _names(node.value)
    elif isinstance(node, ast.Call):
        for argument in _call(node)[1]:
            yield from _names(argument)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _names(child)


def _call(node: ast.Call) -> tuple[str, list[ast.expr]]:
    """The function's name and its arguments, with `x.relu()` read as `relu(x)`."""
    if isinstance(node.func, ast.Attribute):
        return node.func.attr, [node.func.value, *node.args]
    return ast.unparse(node.func), node.args


def _unknown(node: ast.AST) -> RequestError:
    return RequestError(f"In the formula, {ast.unparse(node)!r} is not understood.", _MEND)


def _is_product(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult)


def _entry(node: ast.Call) -> Use:
    name, (_, *extra) = _call(node)
    for operation in OPERATIONS:
        match = rule(operation.pattern).fullmatch(name)
        if match and not (operation.opens or operation.closes):
            use = Use(operation, said={k: v for k, v in match.groupdict().items() if v})
            phrases = [ast.unparse(keyword).replace("'", "") for keyword in node.keywords]
            for phrase in phrases + [f"dim={ast.unparse(argument)}" for argument in extra]:
                _tell(use, phrase, node)
            return use
    raise _unknown(node.func)


def _tell(use: Use, phrase: str, node: ast.Call) -> None:
    for setting, pattern in use.operation.settings.items():
        if match := rule(pattern).fullmatch(phrase):
            return use.tell(setting, next((group for group in match.groups() if group), phrase))
    raise _unknown(node)


class Expression:
    def __init__(self, tree: ast.expr, target: str) -> None:
        self.tree = tree
        self.state = target.removesuffix("[t]") if target.endswith("[t]") else ""
        nodes = list(ast.walk(tree))
        self.calls: dict[ast.Call, Use] = {}
        for node in nodes:
            if isinstance(node, ast.Call):
                name, arguments = _call(node)
                if not arguments:
                    raise _unknown(node)
                if _SEVERAL_ARGUMENTS.get(name) != len(arguments) or node.keywords:
                    self.calls[node] = _entry(node)
        products = [node for node in nodes if isinstance(node, ast.BinOp) and _is_product(node)]
        self._matrices = {name for product in products for name in variables(product.right)}
        self.first_product = products[-1] if products else None

    @property
    def has_product(self) -> bool:
        return self.first_product is not None

    def is_vector(self, name: str) -> bool:
        is_bias = name == "b" and (self.has_product or "w" in variables(self.tree))
        return (name in _VECTORS or is_bias) and name not in self._matrices

    def _first(self, use: Use) -> str:
        """The variable that stands for the input, or for the step before this one."""
        names = [
            n for n in variables(self.tree) if n not in (*_SCALARS, *use.said, "pi", self.state)
        ]
        names = [n for n in names if not self.is_vector(n) and n not in self._matrices] or names
        if not names:
            raise RequestError(
                f"The formula {ast.unparse(self.tree)!r} has no tensor in it.", _MEND
            )
        return "x" if "x" in names else names[0]

    def layout(self, program: Program, use: Use) -> Value:
        inner = next((c for c in reversed(self.calls.values()) if c.operation.layout), None)
        if self.state:
            axes = sequence_axes(program)
        elif product := self.first_product:
            axes = matmul_axes(program, use, transposed=isinstance(product.right, ast.Attribute))
        elif inner and inner.operation.layout:
            return inner.operation.layout(program, inner)
        else:
            axes = layouts.rows(program)
        return program.input(self._first(use), axes)

    def build(self, program: Program, use: Use, x: Value) -> Value:
        first = self._first(use)
        if not use.is_first:
            program.assume(f"In the formula, {first} is the result of the step before it.")
        writer = _Writer(self, program, use, {first: program.named(x)})
        if not self.state:
            return writer.write(self.tree, x.axes)
        if self.has_product or any(not call.operation.pointwise for call in self.calls.values()):
            raise RequestError("A recurrence may use element-wise operations only.", _MEND)
        return write_recurrence(program, writer.known[first], writer.step)


class _Writer:
    def __init__(self, formula: Expression, program: Program, use: Use, known: dict[str, Value]):
        self.formula, self.program, self.use, self.known = formula, program, use, known
        self._previous = ""

    def step(self, previous: str, axes: tuple[str, ...]) -> str:
        self._previous = previous
        return self.write(self.formula.tree, axes).code

    def write(self, node: ast.expr, axes: tuple[str, ...]) -> Value:
        """`axes` are those that a variable gets if this is where it first appears."""
        match node:
            case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
                return self._number(number if abs(number) < 2**31 else real(f"{number:.17e}"))
            case ast.Name(id=name) if name != self.formula.state:
                return self._variable(name, axes[-1:] if self.formula.state else axes)
            case ast.Subscript(value=ast.Name(id=name)) if self.formula.state:
                return self._at_time(node, name, axes)
            case ast.UnaryOp(op=ast.USub()):
                operand = self.write(node.operand, axes)
                return operand.becomes(f"-{operand}")
            case ast.BinOp(op=ast.MatMult()):
                return self._product(node, axes)
            case ast.BinOp() if type(node.op) in _OPERATORS:
                return self._arithmetic(node, axes)
            case ast.Compare(ops=[op], comparators=[right]) if type(op) in _COMPARISONS:
                a, b = self._operands([node.left, right], axes)
                return _broadcast(node, a, b).becomes(f"{a} {_COMPARISONS[type(op)]} {b}")
            case ast.Call():
                return self._apply(node, axes)
        raise _unknown(node)

    def _number(self, number: float) -> Value:
        return Value(repr(number), (), "")

    def _variable(self, name: str, axes: tuple[str, ...]) -> Value:
        if name == "pi":
            return Value("torch.pi", (), "")
        if name in self.use.said or name in _SCALARS:
            return self._number(self.use.real(self.program, name, _SCALARS.get(name, 1.0)))
        if name not in self.known:
            is_vector = self.formula.is_vector(name)
            self.known[name] = self.program.input(name, axes[-1:] if is_vector else axes)
        return self.known[name]

    def _at_time(self, node: ast.Subscript, name: str, axes: tuple[str, ...]) -> Value:
        index = ast.unparse(node.slice)
        if (name, index) == (self.formula.state, "t - 1"):
            return Value(self._previous, axes[-1:], self.program.dtype)
        if name == self.formula.state or index != "t":
            raise _unknown(node)
        if name not in self.known:
            self.known[name] = self.program.input(name, axes)
        if self.known[name].axes != axes:
            raise _unknown(node)
        return self.known[name].becomes(f"{self.known[name].code}[:, t]", axes[-1:])

    def _operands(self, nodes: list[ast.expr], axes: tuple[str, ...]) -> list[Value]:
        """Products first, since a new variable beside one takes the product's shape."""
        values: dict[ast.expr, Value] = {}
        for node in sorted(nodes, key=lambda node: not any(map(_is_product, ast.walk(node)))):
            values[node] = self.write(node, axes)
            if any(map(_is_product, ast.walk(node))) and values[node].axes[-1:] != ("1",):
                axes = values[node].axes
        return [values[node] for node in nodes]

    def _arithmetic(self, node: ast.BinOp, axes: tuple[str, ...]) -> Value:
        a, b = self._operands([node.left, node.right], axes)
        if isinstance(node.op, ast.Div):
            self.program.refill(b, POSITIVE)
        if isinstance(node.op, ast.Pow) and not re.fullmatch(r"\d+", b.code):
            self.program.refill(a, POSITIVE)
        for gate, other in ((node.left, b), (node.right, a)):
            if isinstance(node.op, ast.Mult) and other.code == self._previous:
                for name in variables(gate):  # a factor below one keeps the state bounded
                    self.program.refill(self.known.get(name, other), UNIFORM)
        return _broadcast(node, a, b).becomes(f"{a} {_OPERATORS[type(node.op)]} {b}")

    def _product(self, node: ast.BinOp, axes: tuple[str, ...]) -> Value:
        left, right = self.write(node.left, axes), node.right
        transposed = isinstance(right, ast.Attribute) and right.attr == "t"
        right = right.value if isinstance(right, ast.Attribute) and transposed else right
        if not isinstance(right, ast.Name) or right.id in self.known or not left.axes:
            raise _unknown(node)
        inner, columns = left.axes[-1], self.program.size(COLUMNS)
        operands = self.use.said.get("operands", "") if node is self.formula.first_product else ""
        batch = left.axes[:-2] if len(re.findall(COUNT, operands)) > 4 else ()
        stored = (columns, inner) if transposed else (inner, columns)
        matrix = self.program.input(right.id, (*batch, *stored))
        self.known[right.id] = matrix
        turn = (".mT" if batch else ".T") * transposed
        return left.becomes(f"{left} @ {matrix}{turn}", (*left.axes[:-1], columns))

    def _apply(self, node: ast.Call, axes: tuple[str, ...]) -> Value:
        name, arguments = _call(node)
        if node not in self.formula.calls:
            return self._apply_to_several(node, name, self._operands(arguments, axes))
        if name == "sqrt" and ast.unparse(arguments[0]) == "d" and "d" not in self.known:
            self.program.assume("In the formula, d is the length of the input's last axis.")
            return Value(f"{next(iter(self.known.values()))}.shape[-1] ** 0.5", (), "")
        use, x = self.formula.calls[node], self.write(arguments[0], axes)
        if node is not self.formula.tree:
            use.said.setdefault("keep", "")
        if x.dtype:
            return use.operation.build(self.program, use, x)
        if name != "sqrt":
            raise _unknown(node)
        return x.becomes(f"{x} ** 0.5")

    def _apply_to_several(self, node: ast.Call, name: str, values: list[Value]) -> Value:
        result = _broadcast(node, *values)
        if name in ("max", "maximum", "min", "minimum"):
            a, b = sorted(values, key=lambda value: not value.dtype)
            bound = "min" if name.startswith("max") else "max"
            code = f"torch.{name[:3]}imum({a}, {b})" if b.dtype else f"{a}.clamp({bound}={b})"
        elif name == "where" and not re.search(r"[<>]", values[0].code):
            raise _unknown(node)
        elif values[0].dtype:
            code = f"torch.{name}({', '.join(value.code for value in values)})"
        else:
            raise _unknown(node)
        return result.becomes(tidy(code))


def _broadcast(node: ast.expr, *values: Value) -> Value:
    axes: tuple[str, ...] = ()
    for value in values:
        rank = max(len(axes), len(value.axes))
        pairs = list(zip(*(("1",) * (rank - len(a)) + a for a in (axes, value.axes)), strict=True))
        if any("1" not in pair and pair[0] != pair[1] for pair in pairs):
            raise RequestError(f"The shapes in {ast.unparse(node)!r} do not fit together.", _MEND)
        axes = tuple(b if a == "1" else a for a, b in pairs)
    dtype = next((value.dtype for value in values if value.dtype), "")
    if not dtype and isinstance(node, ast.Call):
        raise _unknown(node)
    return Value("", axes, dtype)
