"""Linear hypotheses about the coefficients, and how one is read from text."""

import re
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from simstudy.errors import InputError
from simstudy.infer.fitted import COEFFICIENTS
from simstudy.model.design import Design
from simstudy.model.expression import NUMBER, Call, Expression, Name, parse_expression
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
