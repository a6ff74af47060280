"""Linear hypotheses as rows over the coefficients: from text, and Type III."""

import re
from collections.abc import Sequence
from functools import reduce

import numpy as np

from simstudy.errors import InputError
from simstudy.infer.fitted import COEFFICIENTS
from simstudy.model.design import Design, Matrix
from simstudy.model.expression import NUMBER, Call, Expression, Name, parse_expression
from simstudy.model.naming import category_prefixes
from simstudy.model.spec import ModelSpec
from simstudy.model.spelling import match_name
from simstudy.numeric.arrays import Floats

_BRACKETS = reduce(lambda inner, _: rf"\((?:[^()]|{inner})*\)", range(4), r"\([^()]*\)")
_PART = rf"(?:[^\W\d][\w.]*(?:{_BRACKETS})?(?:\[[^\]]*\])?)"
_TOKEN = re.compile(rf"`[^`]*`|{NUMBER}|(?P<name>{_PART}(?:\s*:\s*{_PART})*)")
# The weight of each coefficient; that of "" is the constant.
Weights = dict[str, float]


def parse_contrast(text: object) -> tuple[tuple[str, float], ...]:
    """A sum such as `2 * z + 4 * z:time`. An equation is its left side less its right."""
    if not isinstance(text, str):
        raise InputError(f"expected a sum of coefficients such as 'a - b', not {text!r}")
    quoted = _TOKEN.sub(lambda found: f"`{found[0]}`" if found["name"] else found[0], text[:10_001])
    sides = re.split(r"==?(?=(?:[^`]*`[^`]*`)*[^`]*$)", quoted)
    if len(sides) > 2:
        raise InputError(f"'{text}' has more than one '=': give a list, with one equation each")
    source = f"({sides[0]}) - ({sides[1]})" if len(sides) == 2 else quoted
    return tuple(_weights(parse_expression(source, ()), text).items())


def _weights(node: Expression, text: str) -> Weights:
    if isinstance(node, Name):
        return {node.name: 1.0}
    if isinstance(node, float):
        return {"": node}
    if isinstance(node, Call):
        *first, last = (_weights(argument, text) for argument in node.arguments)
        left = first[0] if first else {}
        if node.function in ("+", "-", "I", "negative"):
            sign = 1 if node.function in ("+", "I") else -1
            return {name: left.get(name, 0) + sign * last.get(name, 0) for name in left | last}
        if node.function == "*" and left.keys() == {""}:
            left, last = last, left
        if last.keys() == {""} and (node.function == "*" or (node.function == "/" and last[""])):
            factor = last[""] if node.function == "*" else 1 / last[""]
            return {name: weight * factor for name, weight in left.items()}
    raise InputError(
        f"'{text}' is not a sum of coefficients times numbers; write a:b for a product"
    )


def contrast_rows(
    contrasts: Sequence[Sequence[tuple[str, float]]], design: Design
) -> tuple[Floats, Floats]:
    """Independent rows over all the parameters, and the value that each is tested against."""
    names = [parameter.name for parameter in design.parameters]
    valid = [p.name for p in design.parameters if p.kind in COEFFICIENTS]
    kept = np.empty((0, len(names) + 1))
    for contrast in contrasts:
        row = np.zeros(len(names) + 1)
        for name, weight in contrast:
            row[names.index(match_name(name, valid)) if name else -1] += weight
        if not row[:-1].any() or not np.isfinite(row).all():
            raise InputError(
                "a contrast needs finite weights, and a coefficient whose weight is not 0"
            )
        grown = np.vstack([kept, row])
        if not len(kept) or np.linalg.matrix_rank(grown[:, :-1]) > len(kept):
            kept = grown
        elif np.linalg.matrix_rank(grown) > len(kept):
            raise InputError("the rows of the contrast contradict each other")
    return kept[:, :-1], -kept[:, -1]


def effects(spec: ModelSpec, design: Design) -> dict[str, tuple[Matrix, str, list[str]]]:
    """Each term that has a Type III test: its matrix, its name there, and its names' prefixes."""
    found = {}
    for key in ("location", "scale", "between", "scale_between"):
        matrix, prefix = getattr(design, key), "" if key == "location" else f"{key}."
        prefixes = [prefix] if prefix else category_prefixes(spec, design)
        for term in matrix.terms if matrix else ():
            found[prefix + term] = matrix, term, prefixes
    return found


def effect_rows(effect: str, spec: ModelSpec, design: Design) -> tuple[Floats, list[int]]:
    """The Type III rows over all the parameters, and the places of the term's own coefficients."""
    matrix, term, prefixes = effects(spec, design)[effect]
    names = [parameter.name for parameter in design.parameters]
    start, size = names.index(prefixes[0] + matrix.names[0]), len(matrix.names)
    block = np.kron(np.eye(len(prefixes)), type_three(matrix, matrix.terms[term]))
    rows = np.zeros((len(block), len(names)))
    rows[:, start : start + block.shape[1]] = block
    return rows, [start + size * k + j for k in range(len(prefixes)) for j in matrix.terms[term]]


def type_three(matrix: Matrix, columns: Sequence[int]) -> Floats:
    """Orthonormal contrasts of a term's cell means, over equally weighted other factors.

    Numbers that are not in the term stand at 0.
    """
    levels, parts = matrix.levels, [dict(column) for column in matrix.parts]
    numbers = [{pair for pair in column.items() if pair[0] not in levels} for column in parts]
    codings = {}
    for factor in filter(levels.__contains__, parts[columns[0]]):
        whole = len({parts[column][factor] for column in columns}) == len(levels[factor])
        codings[factor] = (np.eye if whole else orthonormal_contrasts)(len(levels[factor]))

    def weights(column: dict[str, str]) -> Floats:
        found = np.ones(1)
        for factor, coding in codings.items():
            place = [levels[factor].index(column[factor])] if factor in column else slice(None)
            found = np.kron(found, coding[:, place].sum(axis=1).round(14))
        return found / np.prod([len(levels.get(name, [0])) for name in column.keys() - codings])

    cells = np.stack([weights(column) for column in parts], axis=1)
    own = dict.fromkeys(frozenset(numbers[column]) for column in columns)
    rows = np.vstack([cells * [key == other for other in numbers] for key in own])
    # Without its margins, a term may have lost a cell to the intercept.
    return rows if len(rows) == len(columns) else np.eye(len(parts))[list(columns)]


def orthonormal_contrasts(size: int) -> Floats:
    """Helmert's: each level against the mean of those before it."""
    rows = (np.diag(np.arange(size)) - np.tri(size, k=-1))[1:]
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)
