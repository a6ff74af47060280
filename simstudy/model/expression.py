"""Expressions as plain trees. They are parsed and allow-listed, and never run as code."""

import ast
import math
import re
import unicodedata
import warnings
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeGuard

from simstudy.errors import InputError, unknown

MAX_LENGTH = 10_000
MAX_DEPTH = 100
# The keywords that take names of columns, and not their values.
UNIT_KEYS = ("per", "by")

STRING = r"\"[^\"]*\"|'[^']*'"
NUMBER = r"(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
NAME = r"`[^`]+`|[^\W\d][\w.]*"
_TOKEN = re.compile(rf"{STRING}|{NUMBER}|(?P<name>{NAME})|!=|&&?|\|\|?|[!^#]|%%|%/%")
# R's spellings mean what an R user expects, with R's precedence but for `%%` and `%/%`.
_SPELLINGS = {
    "&": " and ", "&&": " and ", "|": " or ", "||": " or ", "!": " not ", "^": "**",
    "%%": "%", "%/%": "//", "#": "?",
    "True": "1", "TRUE": "1", "true": "1", "False": "0", "FALSE": "0", "false": "0",
    "and": "and", "or": "or", "not": "not", "if": "if", "else": "else",
}  # fmt: skip
_OPERATORS = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%",
    ast.Pow: "^", ast.USub: "negative", ast.UAdd: "I", ast.Not: "not", ast.And: "and",
    ast.Or: "or", ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">",
    ast.GtE: ">=",
}  # fmt: skip


@dataclass(frozen=True)
class Name:
    """A factor, a unit or a column."""

    name: str

    def __repr__(self) -> str:
        return f"`{self.name}`"


@dataclass(frozen=True)
class Call:
    """A function or an operator. The function `list` holds the items of `[a, b]`."""

    function: str
    arguments: tuple["Expression", ...]
    keywords: tuple[tuple[str, "Expression"], ...] = ()

    def __repr__(self) -> str:
        parts = [*map(repr, self.arguments), *(f"{key}={item!r}" for key, item in self.keywords)]
        return f"{self.function}({','.join(parts)})"

    def keyword(self, name: str) -> "Expression | None":
        return dict(self.keywords).get(name)


# Its `repr` is its canonical form.
Expression = float | str | Name | Call


def composed(text: str) -> str:
    """An accent is typed as one character on some systems and as two on others."""
    return unicodedata.normalize("NFC", text)


def folded(text: str) -> str:
    """Equal for texts that differ only in letter case, spacing or the form of a character."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def parse_expression(source: object, functions: Collection[str]) -> Expression:
    """Parse a number, or a text that calls only the given functions."""
    if not isinstance(source, str | int | float):
        raise InputError(f"expected a number or an expression, not {source!r}")
    text = composed(str(source).strip())
    if isinstance(source, float) and not math.isfinite(source):
        raise InputError(f"{text} is not a finite number")
    if len(text) > MAX_LENGTH:
        raise InputError(f"the expression is longer than the limit of {MAX_LENGTH:,} characters")
    return _parse(text, tuple(functions))


@lru_cache(maxsize=4096)
def _parse(text: str, functions: tuple[str, ...]) -> Expression:
    return _Reader(text, functions).read()


@lru_cache(maxsize=4096)
def walk(expression: Expression, units: bool = True) -> tuple[Expression, ...]:
    """The expression and all that it holds; `units` includes what follows `per=` and `by=`."""
    children: list[Expression] = []
    if isinstance(expression, Call):
        children += expression.arguments
        children += [item for key, item in expression.keywords if units or key not in UNIT_KEYS]
    return (expression, *(node for child in children for node in walk(child, units)))


def names_in(expression: Expression, *, units: bool = True) -> list[str]:
    return list({node.name: None for node in walk(expression, units) if isinstance(node, Name)})


def calls_in(expression: Expression, *functions: str) -> list[Call]:
    return [node for node in walk(expression) if is_call(node, *functions)]


def is_call(expression: Expression | None, *functions: str) -> TypeGuard[Call]:
    return isinstance(expression, Call) and expression.function in functions


def items_of(expression: Expression) -> tuple[Expression, ...]:
    """Those of a list, or else the one."""
    return expression.arguments if is_call(expression, "list") else (expression,)


def states_levels(expression: Expression) -> bool:
    return is_call(expression, "factor") and expression.keyword("levels") is not None


def plain_column(expression: Expression) -> str | None:
    """The column that `x` or `factor(x)` names."""
    match expression:
        case Name(name) | Call("factor", (Name(name),)):
            return name
    return None


def _differs_from_r(node: ast.BinOp) -> bool:
    """R takes the remainder in `a * b %% c` first, and Python the product."""
    match node:
        case ast.BinOp(ast.BinOp(op=ast.Mult() | ast.Div()) as left, ast.Mod() | ast.FloorDiv()):
            return left.col_offset == node.col_offset
    return False


class _Reader:
    """Names go to Python's parser as placeholders, so that `class` or `Sepal.Length` can be one."""

    def __init__(self, text: str, functions: Collection[str]) -> None:
        self.text = text
        self.functions = functions
        self.names: dict[str, str] = {}

    def read(self) -> Expression:
        source = _TOKEN.sub(self._respell, self.text).replace("\n", " ").strip()
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self._refusal("cannot be read") from None
        return self._convert(tree, 0)

    def _respell(self, token: re.Match[str]) -> str:
        if token[0] in _SPELLINGS or not token["name"]:
            return _SPELLINGS.get(token[0], token[0])
        placeholder = f"_{len(self.names)}"
        self.names[placeholder] = token[0].strip("`")
        return f" {placeholder}"

    def _refusal(self, fault: str) -> InputError:
        return InputError(
            f"'{self.text[:200]}' {fault}: an expression holds only numbers, quoted labels, "
            "names, arithmetic, comparisons and the listed functions"
        )

    def _convert(self, node: ast.expr, depth: int) -> Expression:
        if depth > MAX_DEPTH:
            raise InputError(f"the expression is nested deeper than the limit of {MAX_DEPTH}")

        def call(function: str, *children: ast.expr) -> Call:
            return Call(function, tuple(self._convert(child, depth + 1) for child in children))

        match node:
            case ast.Constant(value=str(label)):
                return label
            case ast.Constant(value=int(number) | float(number)) if number < 1e308:
                return float(number)
            case ast.Name(id=placeholder) if placeholder in self.names:
                return Name(self.names[placeholder])
            case ast.List(elts=items) | ast.Tuple(elts=items) if depth:
                return call("list", *items)
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return call(_OPERATORS[type(op)], operand)
            case ast.BinOp() if re.search("%/?%", self.text) and _differs_from_r(node):
                raise InputError(
                    f"'{self.text[:200]}' needs brackets: a * (b %% c) or (a * b) %% c"
                )
            case ast.BinOp(op=op, left=left, right=right) if type(op) in _OPERATORS:
                return call(_OPERATORS[type(op)], left, right)
            case ast.BoolOp(op=op, values=[first, *others]):
                rest = others[0] if len(others) == 1 else ast.BoolOp(op, others)
                return call(_OPERATORS[type(op)], first, rest)
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _OPERATORS:
                return call(_OPERATORS[type(op)], left, right)
            case ast.Compare(left=left, ops=[op, *ops], comparators=[middle, *rest]) if ops:
                if not isinstance(middle, ast.Name | ast.Constant):
                    raise self._refusal("chains comparisons around more than a name")
                return call(
                    "and", ast.Compare(left, [op], [middle]), ast.Compare(middle, ops, rest)
                )
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return call("where", test, body, orelse)
            case ast.Call(func=ast.Name(id=placeholder), args=arguments, keywords=keywords):
                function = self.names.get(placeholder, placeholder)
                if function not in self.functions:
                    raise unknown("function", function, self.functions)
                named = {
                    self.names.get(item.arg or "", "**"): self._convert(item.value, depth + 1)
                    for item in keywords
                }
                if len(named) < len(keywords):
                    raise self._refusal("repeats an argument")
                return replace(call(function, *arguments), keywords=tuple(sorted(named.items())))
        raise self._refusal("is not allowed")
