"""Reads formulas in the syntax of lme4, with R's algebra of terms."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from simstudy.errors import InputError
from simstudy.model.evaluate import substitute
from simstudy.model.expression import (
    MAX_LENGTH,
    NAME,
    NUMBER,
    STRING,
    Call,
    Name,
    composed,
    is_call,
    parse_expression,
    plain_column,
    walk,
)
from simstudy.model.formula import Bar, Formula, Terms, Variable, squeeze
from simstudy.model.functions import FUNCTIONS
from simstudy.model.structures import RANDOM_STRUCTURES

MAX_TERMS = 1_000
MAX_NESTING = 30

_TOKEN = re.compile(rf"{STRING}|{NUMBER}|{NAME}|\|\||\*\*|%in%|\S")
_SPACED_NAME = "A name with spaces goes in backticks, as in `body mass`"
_WHOLE_TERMS = ("poly", "offset", "cbind")
# The operators that cross terms, from the loosest to the tightest.
_CROSSINGS = (("*", "/"), ("%in%",), (":",))


def parse_formula(text: object) -> Formula:
    """Parse `y ~ terms`, or the one-sided `~ terms`."""
    if not isinstance(text, str):
        raise InputError(f"expected a formula such as 'y ~ x + (1 | id)', not {text!r}")
    if len(text) > MAX_LENGTH:
        raise InputError(f"the formula is longer than the limit of {MAX_LENGTH:,} characters")
    return _parse(composed(text.strip()))


@lru_cache(maxsize=1024)
def _parse(text: str) -> Formula:
    return _Parser(text).formula()


class _Sum(NamedTuple):
    """Part of a formula. `intercept` is None where it says nothing of one."""

    terms: tuple[frozenset[Variable], ...] = ()
    intercept: bool | None = None
    bars: tuple[Bar, ...] = ()


def _distinct(terms: Iterable[frozenset[Variable]]) -> tuple[frozenset[Variable], ...]:
    found: dict[frozenset[Variable], None] = {}
    for term in terms:
        found[term] = None
        if len(found) > MAX_TERMS:
            raise InputError(f"the formula expands to more than the limit of {MAX_TERMS:,} terms")
    return tuple(found)


def _cross(left: _Sum, symbol: str, right: _Sum) -> _Sum:
    terms = (first | second for first in left.terms for second in right.terms)
    if symbol == "/":
        terms = (term.union(*left.terms) for term in right.terms)
    if symbol == "%in%":
        terms = (term.union(*right.terms) for term in left.terms)
    kept = {"*": left.terms + right.terms, "/": left.terms, "^": right.terms}.get(symbol, ())
    intercept = left.intercept if right.intercept is None else right.intercept
    return _Sum(_distinct(chain(kept, terms)), intercept)


class _Parser:
    """Recursive descent, from the loosest operator to the tightest: + -, * /, %in%, :, ^."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = list(_TOKEN.finditer(text))
        self.place = 0
        self.depth = 0
        self.seen: dict[Variable, int] = {}

    def formula(self) -> Formula:
        tildes = [place for place, token in enumerate(self.tokens) if token[0] == "~"]
        if len(tildes) != 1:
            raise InputError(f"'{self.text}' needs one '~', as in 'y ~ x' or '~ x'")
        left = self.text[: self.tokens[tildes[0]].start()].strip()
        if re.fullmatch(r"\w+( +\w+)+", left):
            raise InputError(f"cannot read the outcome '{left}'. {_SPACED_NAME}")
        outcome = _variable(left, ("cbind",)) if left else None
        self.place = tildes[0] + 1
        whole = self._sum()
        if self.place < len(self.tokens):
            bare = self._peek() in ("|", "||")
            raise self._error("put a random term in brackets" if bare else "expected '+'")
        offsets = tuple(v for term in whole.terms for v in term if v.calls("offset"))
        if any(len(term) > 1 and not term.isdisjoint(offsets) for term in whole.terms):
            raise InputError("an offset cannot be part of an interaction")
        fixed = self._ordered(
            whole._replace(terms=tuple(term for term in whole.terms if term.isdisjoint(offsets)))
        )
        if outcome in fixed.variables:
            raise InputError(f"the outcome '{left}' cannot also be a predictor")
        return Formula(self.text, outcome, fixed, whole.bars, offsets)

    def _ordered(self, part: _Sum) -> Terms:
        terms = (tuple(sorted(term, key=self.seen.__getitem__)) for term in part.terms)
        return Terms(part.intercept is not False, tuple(sorted(terms, key=len)))

    def _peek(self, ahead: int = 0) -> str:
        place = self.place + ahead
        return self.tokens[place][0] if place < len(self.tokens) else ""

    def _accept(self, *symbols: str) -> str:
        symbol = self._peek() if self._peek() in symbols else ""
        self.place += bool(symbol)
        return symbol

    def _error(self, fault: str) -> InputError:
        rest = self.text[self.tokens[self.place].start() :] if self._peek() else ""
        where = f"at '{rest[:40]}'" if rest else "at its end"
        before = self.tokens[self.place - 1][0]
        if rest[:1] in ("'", '"') or (rest[:1].isalnum() and before[-1].isalnum()):
            fault += f". {_SPACED_NAME}"
        return InputError(f"cannot read '{self.text[:200]}' {where}: {fault}")

    def _sum(self) -> _Sum:
        terms: tuple[frozenset[Variable], ...] = ()
        bars: list[Bar] = []
        intercept = None
        sign = self._accept("+", "-") or "+"
        while sign:
            part = self._product()
            if part.intercept is not None:
                intercept = part.intercept == (sign == "+")
            if sign == "+":
                terms = _distinct([*terms, *part.terms])
                bars += part.bars
            elif part.bars:
                raise self._error("a random term cannot be subtracted")
            else:
                terms = tuple(term for term in terms if term not in part.terms)
            sign = self._accept("+", "-")
            if sign == "+":
                sign = self._accept("-") or sign
        return _Sum(terms, intercept, tuple(bars))

    def _plain(self, part: _Sum) -> _Sum:
        if part.bars or not part.terms:
            raise self._error("only variables can be crossed or nested")
        return part

    def _product(self, level: int = 0) -> _Sum:
        if level == len(_CROSSINGS):
            return self._power()
        left = self._product(level + 1)
        while symbol := self._accept(*_CROSSINGS[level]):
            right = self._plain(self._product(level + 1))
            left = _cross(self._plain(left), symbol, right)
        return left

    def _power(self) -> _Sum:
        base = result = self._atom()
        if self._accept("^", "**"):
            if len(self._plain(base).terms) == 1:
                raise self._error("'^' crosses terms; write a power as I(x^2)")
            if not re.fullmatch("[1-9][0-9]?", self._peek()):
                raise self._error("expected a small whole number")
            n_variables = len(frozenset().union(*base.terms))
            for _ in range(min(int(self._accept(self._peek())), n_variables) - 1):
                result = _cross(base, "^", result)
        return result

    def _atom(self) -> _Sum:
        token = self._peek()
        if self._accept("0", "1"):
            return _Sum(intercept=token == "1")
        if token == "(":
            return self._bracket("un")
        if not re.fullmatch(NAME, token):
            raise self._error("expected a variable; arithmetic goes inside I()")
        if self._peek(1) == "(" and token in (*RANDOM_STRUCTURES, "diag", "us"):
            self.place += 1
            return self._bracket("un" if token == "us" else token, needs_bar=True)
        start = self.tokens[self.place].start()
        self.place += 1
        depth = int(bool(self._accept("(")))
        while depth:
            if not self._peek():
                raise self._error("a bracket is not closed")
            depth += {"(": 1, ")": -1}.get(self._accept(self._peek()), 0)
        variable = _variable(self.text[start : self.tokens[self.place - 1].end()], _WHOLE_TERMS[:2])
        self.seen.setdefault(variable, len(self.seen))
        return _Sum((frozenset([variable]),))

    def _bracket(self, structure: str, needs_bar: bool = False) -> _Sum:
        self.place += 1
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise InputError(f"the formula is nested deeper than the limit of {MAX_NESTING}")
        # Each random term names its interactions by its own order, and leaves the others' alone.
        outer = dict(self.seen)
        inside = self._sum()
        if bar := self._accept("|", "||"):
            if bar == "||" and structure != "un":
                raise self._error(f"{structure}() takes '|', not '||'")
            inside = _Sum(bars=self._bars(inside, "diag" if bar == "||" else structure))
            self.seen = outer
        elif needs_bar:
            raise self._error(f"expected a random term, as in {structure}(0 + trial | id)")
        if not self._accept(")"):
            raise self._error("expected ')'")
        self.depth -= 1
        return inside

    def _bars(self, inside: _Sum, structure: str) -> tuple[Bar, ...]:
        effects = self._ordered(inside)
        self.seen = {}
        groups = self._ordered(self._plain(self._product())).terms
        if inside.bars or any(variable.calls("offset") for variable in effects.variables):
            raise self._error("a random term holds neither another one nor an offset")
        if not effects.intercept and not effects.terms:
            raise self._error("the random term has no effects")
        if structure in ("ar1", "hf") and effects.intercept:
            raise self._error(f"write {structure}(0 + ...), with one effect for each occasion")
        if structure not in ("un", "diag") and not effects.intercept:
            effects = _by_level(effects)
        return tuple(Bar(effects, tuple(map(_column, group)), structure) for group in groups)


def _variable(text: str, whole_terms: tuple[str, ...]) -> Variable:
    expression = parse_expression(text, (*FUNCTIONS, *whole_terms))
    for node in list(walk(expression))[1:]:
        if is_call(node, *_WHOLE_TERMS):
            raise InputError(f"{node.function}() cannot stand inside another function: '{text}'")
    return Variable(squeeze(text), substitute(expression, {}))


def _by_level(effects: Terms) -> Terms:
    """A structure over a single variable is over its levels, even where these are numbers."""
    if len(effects.variables) > 1 or not isinstance(effects.variables[0].expression, Name):
        return effects
    (variable,) = effects.variables
    return Terms(False, ((replace(variable, expression=Call("factor", (variable.expression,))),),))


def _column(group: Variable) -> str:
    if (name := plain_column(group.expression)) is None:
        raise InputError(f"a grouping factor must be a column, not '{group.name}'")
    return name
