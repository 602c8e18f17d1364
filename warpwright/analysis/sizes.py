"""Integer polynomials over sizes and loop indices, with floor division.

`a % b` is kept as `a - b * (a // b)`. A reshape followed by its inverse then cancels by plain
addition, and only floor division needs rules of its own.
"""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from math import prod
from typing import NamedTuple

from warpwright.contract.syntax import parse_expression


class Atom:
    """An indivisible factor of a term. Atoms with equal keys are equal."""

    key: str
    is_size = False
    """Sizes are known before a launch; everything else varies inside a kernel."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __lt__(self, other: Atom) -> bool:
        return (self.is_size, self.key) < (other.is_size, other.key)

    @property
    def poly(self) -> Poly:
        return Poly({(self,): 1})

    def bounds(self) -> tuple[Poly, Poly]:
        """The least and the greatest value, in terms of sizes."""
        return self.poly, self.poly


class Symbol(Atom):
    """A size of at least 1."""

    is_size = True

    def __init__(self, name: str) -> None:
        self.name = self.key = name


class Var(Atom):
    """An index that runs from 0 up to its extent."""

    def __init__(self, name: str, extent: Poly) -> None:
        self.name, self.extent = name, extent
        self.key = f"{name}<{extent}>"

    def bounds(self) -> tuple[Poly, Poly]:
        return ZERO, self.extent - 1


class Floor(Atom):
    """A quotient that `Poly.__floordiv__` could not simplify."""

    def __init__(self, numerator: Poly, denominator: Poly) -> None:
        self.numerator, self.denominator = numerator, denominator
        self.is_size = numerator.is_size
        self.key = f"(({numerator}) // ({denominator}))"

    def bounds(self) -> tuple[Poly, Poly]:
        if self.is_size:
            return self.poly, self.poly
        low, high = self.numerator.bounds
        return low // self.denominator, high // self.denominator


Monomial = tuple[Atom, ...]


class Poly:
    """A sum of products of atoms, with integer coefficients."""

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        kept = ((monomial, factor) for monomial, factor in terms.items() if factor)
        self.terms = dict(sorted(kept, key=lambda term: (-len(term[0]), term[0])))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int):
            return self.constant == other
        return isinstance(other, Poly) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return self._key

    def __add__(self, other: Poly | int) -> Poly:
        terms = dict(self.terms)
        for monomial, factor in poly(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return Poly(terms)

    def __mul__(self, other: Poly | int) -> Poly:
        terms: dict[Monomial, int] = {}
        for right, right_factor in poly(other).terms.items():
            for left, left_factor in self.terms.items():
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + left_factor * right_factor
        return Poly(terms)

    def __neg__(self) -> Poly:
        return self * -1

    def __sub__(self, other: Poly | int) -> Poly:
        return self + -other

    def __floordiv__(self, other: Poly | int) -> Poly:
        """Floor division by a positive size."""
        return _floor(self, poly(other))

    def __mod__(self, other: Poly | int) -> Poly:
        return self - self // other * other

    @cached_property
    def _key(self) -> str:
        return self.render(lambda atom: atom.key)

    @property
    def constant(self) -> int | None:
        return self.terms.get((), 0) if self.terms.keys() <= {()} else None

    @cached_property
    def is_size(self) -> bool:
        return all(atom.is_size for monomial in self.terms for atom in monomial)

    def atoms(self) -> Iterator[Atom]:
        """Every atom, those inside quotients included."""
        for monomial in self.terms:
            for atom in monomial:
                yield atom
                if isinstance(atom, Floor):
                    yield from atom.numerator.atoms()
                    yield from atom.denominator.atoms()

    @cached_property
    def strides(self) -> dict[Monomial, Poly]:
        """The terms grouped by their varying part; `()` holds what does not vary."""
        grouped: dict[Monomial, Poly] = {}
        for monomial, factor in self.terms.items():
            varying = tuple(atom for atom in monomial if not atom.is_size)
            stride = Poly({monomial[len(varying) :]: factor})
            grouped[varying] = grouped.get(varying, ZERO) + stride
        return grouped

    def stride(self, atom: Atom) -> Poly:
        return self.strides.get((atom,), ZERO)

    @cached_property
    def bounds(self) -> tuple[Poly, Poly]:
        """Sizes that the value lies between. Raises `Unbounded` where they cannot be told."""
        low = high = ZERO
        rest = self
        for digit in self.digits():
            rest -= digit.value * digit.stride
            reach = (digit.modulus - 1) * digit.stride
            if not nonnegative(digit.stride) and not nonnegative(-digit.stride):
                raise Unbounded
            low, high = (low, high + reach) if nonnegative(digit.stride) else (low + reach, high)
        for varying, stride in rest.strides.items():
            if len(varying) > 1:
                raise Unbounded
            least, most = varying[0].bounds() if varying else (ONE, ONE)
            if varying and not nonnegative(stride):
                if not nonnegative(-stride):
                    raise Unbounded
                least, most = most, least
            low, high = low + least * stride, high + most * stride
        return low, high

    def digits(self) -> list[Digit]:
        """The sum's quotients of each index, regrouped into multiples of that index's digits."""
        found, rest = [], self
        quotients = [m[0] for m in self.strides if len(m) == 1 and isinstance(m[0], Floor)]
        below: dict[Poly, tuple[Poly, Poly]] = {}
        for quotient in sorted(quotients, key=lambda q: magnitude(q.denominator)):
            source, unit = below.get(quotient.numerator, (quotient.numerator, ONE))
            below[quotient.numerator] = (quotient.poly, quotient.denominator)
            varying = [monomial for monomial in source.strides if monomial]
            stride = exact_quotient(rest.strides.get(varying[0], ZERO), source.strides[varying[0]])
            modulus = exact_quotient(quotient.denominator, unit)
            if stride is None or modulus is None or stride == 0:
                continue
            if all(rest.strides.get(m) == source.strides[m] * stride for m in varying):
                found.append(Digit(source, modulus, stride, source - quotient.poly * modulus))
                rest -= found[-1].value * stride
        return found

    def substitute(self, replace: Callable[[Atom], Poly | None]) -> Poly:
        """Put `replace(atom)` in place of each atom for which it gives something."""

        def rebuilt(atom: Atom) -> Poly:
            if (new := replace(atom)) is not None:
                return new
            if isinstance(atom, Floor):
                return atom.numerator.substitute(replace) // atom.denominator.substitute(replace)
            return atom.poly

        return total(product(map(rebuilt, m)) * factor for m, factor in self.terms.items())

    def at(self, sizes: Mapping[str, int]) -> int:
        """The value of a size in one cell."""

        def value(atom: Atom) -> int:
            if isinstance(atom, Floor):
                return atom.numerator.at(sizes) // atom.denominator.at(sizes)
            return sizes[atom.key]

        return sum(prod(map(value, monomial)) * factor for monomial, factor in self.terms.items())

    def render(self, name: Callable[[Atom], str]) -> str:
        parts = []
        for monomial, factor in sorted(self.terms.items(), key=_reading_order):
            factors = [name(atom) for atom in monomial]
            if abs(factor) != 1 or not factors:
                factors.append(str(abs(factor)))
            parts.append(("- " if factor < 0 else "+ ") + " * ".join(factors))
        text = " ".join(parts) or "+ 0"
        return text[2:] if text[0] == "+" else "-" + text[2:]


class Digit(NamedTuple):
    """`stride * (source % modulus)` inside a sum."""

    source: Poly
    modulus: Poly
    stride: Poly
    value: Poly


class Unbounded(ArithmeticError):
    """A polynomial's range cannot be told."""


ZERO, ONE = Poly({}), Poly({(): 1})


def poly(value: Poly | int | str) -> Poly:
    """A polynomial from a number, or from a Python expression over symbols."""
    if isinstance(value, Poly):
        return value
    return Poly({(): value}) if isinstance(value, int) else _parse(parse_expression(value))


def total(values: Iterable[Poly]) -> Poly:
    return sum(values, start=ZERO)


def product(values: Iterable[Poly]) -> Poly:
    result = ONE
    for value in values:
        result *= value
    return result


@lru_cache(maxsize=1 << 16)
def nonnegative(value: Poly) -> bool:
    """Whether the value is provably at least 0."""
    if not value.is_size:
        with contextlib.suppress(Unbounded):
            if nonnegative(value.bounds[0]):
                return True
        return (raised := _from_least_sizes(value)) is not None and nonnegative(raised)
    if not all(nonnegative(a.numerator) for a in value.atoms() if isinstance(a, Floor)):
        return False
    shifted = value.substitute(lambda atom: atom.poly + (1 if isinstance(atom, Symbol) else 0))
    return all(factor >= 0 for factor in shifted.terms.values())


def _from_least_sizes(value: Poly) -> Poly | None:
    """An index below `n - 6` exists only if `n > 6`, so `n + 6` can stand for `n`."""
    atoms, shifts = set(value.atoms()), dict[Atom, int]()
    for extent in (atom.extent for atom in atoms if isinstance(atom, Var)):
        for symbol in (atom for atom in extent.atoms() if isinstance(atom, Symbol)):
            if (shift := (symbol.poly - extent).constant or 0) > shifts.get(symbol, 0):
                shifts[symbol] = shift
    if not shifts or not all(isinstance(atom, Var | Symbol | Floor) for atom in atoms):
        return None

    def raised(atom: Atom) -> Poly | None:
        if isinstance(atom, Var):
            return Var(atom.name, atom.extent.substitute(raised)).poly
        return atom.poly + shifts[atom] if atom in shifts else None

    return value.substitute(raised)


def exact_quotient(numerator: Poly, denominator: Poly) -> Poly | None:
    """The polynomial that gives `numerator` when multiplied by `denominator`, if there is one."""
    if not denominator.terms:
        return None
    lead, lead_factor = next(iter(denominator.terms.items()))
    quotient = ZERO
    while numerator.terms:
        monomial, factor = next(iter(numerator.terms.items()))
        left = list(monomial)
        for atom in lead:
            if atom not in left:
                return None
            left.remove(atom)
        if factor % lead_factor:
            return None
        step = Poly({tuple(left): factor // lead_factor})
        quotient, numerator = quotient + step, numerator - step * denominator
    return quotient


def _reading_order(term: tuple[Monomial, int]) -> tuple[bool, bool, int, int]:
    """Large strides first, then sizes, and what is subtracted last."""
    monomial, factor = term
    return factor < 0, all(atom.is_size for atom in monomial), -len(monomial), -abs(factor)


def magnitude(size: Poly) -> tuple[int, int]:
    """A key that orders sizes without knowing their symbols' values."""
    return max(map(len, size.terms), default=0), sum(size.terms.values())


def _divide_terms(value: Poly, divisor: Poly) -> tuple[Poly, Poly]:
    """`value` as `quotient * divisor + rest`, moving only terms that divide exactly."""
    quotient = rest = ZERO
    for varying, stride in value.strides.items():
        pieces = [stride]
        if not varying and exact_quotient(stride, divisor) is None:
            pieces = [Poly({monomial: factor}) for monomial, factor in stride.terms.items()]
        for piece in pieces:
            if (share := exact_quotient(piece, divisor)) is None:
                rest += piece * Poly({varying: 1})
            else:
                quotient += share * Poly({varying: 1})
    return quotient, rest


@lru_cache(maxsize=1 << 16)
def _floor(numerator: Poly, denominator: Poly) -> Poly:
    if (whole_digits := _floor_by_digits(numerator, denominator)) is not None:
        return whole_digits
    quotient, rest = _divide_terms(numerator, denominator)
    if rest == 0:
        return quotient
    if (step := denominator.constant) is not None:
        carried = rest.terms.get((), 0) // step
        if all(factor > 0 for monomial, factor in rest.terms.items() if monomial):
            quotient, rest = quotient + carried, rest - carried * step
    for whole in (0, -1, 1):
        left = rest - denominator * whole
        if nonnegative(left) and nonnegative(denominator - 1 - left):
            return quotient + whole
    if step is not None:
        residue = Poly({monomial: factor % step for monomial, factor in rest.terms.items()})
        if nonnegative(residue) and nonnegative(denominator - 1 - residue):
            return quotient + Poly({m: factor // step for m, factor in rest.terms.items()})
    constant = rest.terms.get((), 0)
    for inner in {atom for monomial in rest.terms for atom in monomial}:
        if isinstance(inner, Floor) and rest == inner.poly + constant:
            whole_numerator = inner.numerator + inner.denominator * constant
            return quotient + whole_numerator // (inner.denominator * denominator)
    return quotient + _floor_in_two_steps(rest, denominator)


def _floor_by_digits(numerator: Poly, denominator: Poly) -> Poly | None:
    """The quotient, if taking each `a % b` as an index of its own leaves none of them divided."""
    digits: dict[Atom, Poly] = {}
    for digit in numerator.digits():
        index = Var(f"({digit.value})", digit.modulus)
        digits[index] = digit.value
        numerator += (index.poly - digit.value) * digit.stride
    if not digits:
        return None
    result = numerator // denominator
    inside = (a for q in result.atoms() if isinstance(q, Floor) for a in q.numerator.atoms())
    return None if any(atom in digits for atom in inside) else result.substitute(digits.get)


def _floor_in_two_steps(value: Poly, denominator: Poly) -> Poly:
    """`(g * a + b) // (g * m)` is `(a + b // g) // m`, which is simpler when `b // g` is."""
    strides = {stride for varying, stride in value.strides.items() if varying and stride != 1}
    for common in sorted(strides, key=lambda s: (magnitude(s), str(s)), reverse=True):
        if nonnegative(common - 1) and (outer := exact_quotient(denominator, common)) is not None:
            high, low = _divide_terms(value, common)
            reduced = high + low // common
            if _quotients(reduced) <= _quotients(value):
                return reduced // outer
    return Floor(value, denominator).poly


def _quotients(value: Poly) -> int:
    return sum(isinstance(atom, Floor) for atom in value.atoms())


def _parse(node: ast.expr) -> Poly:
    match node:
        case ast.Constant(value=int(value)):
            return poly(value)
        case ast.Name(id=name):
            return Symbol(name).poly
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_parse(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_parse(left), _parse(right))
    raise ValueError(f"{ast.unparse(node)} is no integer size")


_OPERATORS: dict[type[ast.operator], Callable[[Poly, Poly], Poly]] = {
    ast.Add: Poly.__add__,
    ast.Sub: Poly.__sub__,
    ast.Mult: Poly.__mul__,
    ast.FloorDiv: Poly.__floordiv__,
    ast.Mod: Poly.__mod__,
}
