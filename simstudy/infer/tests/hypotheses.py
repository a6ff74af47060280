"""Linear hypotheses about the coefficients: contrasts read from text, and a term's of Type III."""

import re
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from simstudy.errors import InputError
from simstudy.infer.fitted import COEFFICIENTS
from simstudy.infer.terms import PREFIXES, match_term
from simstudy.model.design import Design, Matrix
from simstudy.model.expression import NUMBER, Call, Expression, Name, parse_expression
from simstudy.model.naming import category_prefixes
from simstudy.model.spec import ModelSpec
from simstudy.model.spelling import match_name
from simstudy.numeric.arrays import Floats

# A coefficient's name, such as `poly(x,2)[1]:arm[b]`, is quoted before the sum is parsed.
_BRACKETS = reduce(lambda inner, _: rf"\((?:[^()]|{inner})*\)", range(4), r"\([^()]*\)")
_PART = rf"(?:[^\W\d][\w.]*(?:{_BRACKETS})?(?:\[[^\]]*\])?)"
_TOKEN = re.compile(rf"`[^`]*`|{NUMBER}|(?P<name>{_PART}(?:\s*:\s*{_PART})*)")
# The weight of each coefficient; that of "" is the constant.
Weights = dict[str, float]


class Hypothesis(NamedTuple):
    """That `rows @ parameters` equals `null`."""

    rows: Floats
    null: Floats | float = 0.0
    # For the test of a term, the columns of its own coefficients.
    own: list[int] | None = None

    @property
    def used(self) -> list[int]:
        """The columns of the parameters that have any weight."""
        return np.flatnonzero(self.rows.any(axis=0)).tolist()


def parse_contrast(text: object) -> Weights:
    """A sum such as `2 * z + 4 * z:time`. An equation is its left side less its right."""
    if not isinstance(text, str):
        raise InputError(f"expected a sum of coefficients such as 'a - b', not {text!r}")
    quoted = _TOKEN.sub(lambda found: f"`{found[0]}`" if found["name"] else found[0], text[:10_001])
    sides = re.split(r"==?(?=(?:[^`]*`[^`]*`)*[^`]*$)", quoted)
    if len(sides) > 2:
        raise InputError(f"'{text}' has more than one '=': give a list, with one equation each")
    source = f"({sides[0]}) - ({sides[1]})" if len(sides) == 2 else quoted
    return _weights(parse_expression(source, ()), text)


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


def contrast_hypothesis(contrasts: Sequence[Weights], design: Design) -> Hypothesis:
    """That each sum is 0. One that follows from those before it is left out."""
    names = [parameter.name for parameter in design.parameters]
    valid = [p.name for p in design.parameters if p.kind in COEFFICIENTS]
    kept = np.empty((0, len(names) + 1))
    for contrast in contrasts:
        row = np.zeros(len(names) + 1)
        for name, weight in contrast.items():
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
    return Hypothesis(kept[:, :-1], -kept[:, -1])


def effects(design: Design) -> dict[str, tuple[str, str]]:
    """Each term that has a test, such as `scale.arm`, with its matrix's key and its name there."""
    matrices = {key: matrix for key in PREFIXES if (matrix := getattr(design, key))}
    return {PREFIXES[key] + term: (key, term) for key in matrices for term in matrices[key].terms}


def effect_hypothesis(effect: str, spec: ModelSpec, design: Design) -> Hypothesis:
    """A multinomial model's term is tested for all the categories at once."""
    valid = effects(design)
    key, term = valid[match_term(effect, valid)]
    matrix = getattr(design, key)
    prefixes = category_prefixes(spec, design) if key == "location" else [PREFIXES[key]]
    names = [parameter.name for parameter in design.parameters]
    block = np.kron(np.eye(len(prefixes)), type_three(matrix, matrix.terms[term]))
    rows, start = np.zeros((len(block), len(names))), names.index(prefixes[0] + matrix.names[0])
    rows[:, start : start + block.shape[1]] = block
    own = [names.index(each + matrix.names[j]) for each in prefixes for j in matrix.terms[term]]
    return Hypothesis(rows, own=own)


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
