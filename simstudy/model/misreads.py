"""Refuses text in a user's data that would otherwise pass silently for categories."""

import re
from collections.abc import Sequence

import numpy as np

from simstudy.errors import InputError
from simstudy.model.data import Categorical
from simstudy.model.expression import (
    Expression,
    calls_in,
    folded,
    names_in,
    plain_column,
    states_levels,
)
from simstudy.model.families import FAMILIES
from simstudy.model.functions import unit_names
from simstudy.model.spec import ModelSpec
from simstudy.model.structures import STRUCTURES

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# Also with a decimal comma, marks of thousands, a currency, a percent sign or a last minus.
_NUMBER_LIKE = re.compile(r"[-+\u2212$€£(\s]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[-%$€£)\s]*")
_DATE = re.compile(
    r"\d{1,4}[-/. ](\d{1,2}|[A-Za-z]{3,9})[-/. ]\d{2,4}\b.*|[A-Za-z]{3,9} \d+, \d{4}"
)
# More different numbers than this were not meant as labels.
FEW_LEVELS = 20


def refuse_misreads(
    name: str,
    column: Categorical,
    rows: Sequence[object],
    models: Sequence[ModelSpec],
    is_text: bool,
) -> None:
    """Check a column for what the models use it as. A pandas category does not count as text."""
    if is_text and any(name in _plain_columns(model) for model in models):
        _refuse_stray_word(name, column, rows)
        _refuse_false_labels(name, column, rows)
    is_group = any(name in group for model in models for group in model.groups)
    if is_text and is_group and not any(name in dict(model.levels) for model in models):
        _refuse_stray_word(name, column, rows, identifiers=True)
    for model in models:
        if fewest := ordered_columns(model).get(name):
            refuse_doubtful_order(name, column.levels, is_text and len(column.levels) >= fewest)


def _plain_columns(model: ModelSpec) -> set[str]:
    """The columns that a model reads without saying that they are categories."""
    sources = [v.expression for v in model.variables if not v.calls("factor")]
    names = {name for source in sources for name in names_in(source, units=False)}
    names |= {model.weights or "", (model.residual and model.residual.time) or ""}
    return names - dict(model.levels).keys()


def ordered_columns(model: ModelSpec, others: Sequence[Expression] = ()) -> dict[str, int]:
    """The columns whose order matters but is not stated, and from how many levels it does.

    `others` are further expressions, which may hold lags.
    """
    assert model.formula.outcome
    ordered = [model.formula.outcome] if FAMILIES[model.family].has_thresholds else []
    for bar in model.formula.random:
        if bar.is_structured and STRUCTURES[bar.structure].ordered:
            ordered += bar.effects.variables
    found = {plain_column(v.expression): 3 for v in ordered if not states_levels(v.expression)}
    if model.residual and STRUCTURES[model.residual.structure].ordered:
        found[model.residual.time] = 3
    for expression in (*others, *(variable.expression for variable in model.variables)):
        for lag in calls_in(expression, "lag"):
            found |= dict.fromkeys(unit_names(lag.keyword("by")), 2)
    return {name: found[name] for name in found if name and name not in dict(model.levels)}


def _refuse_false_labels(name: str, column: Categorical, rows: Sequence[object]) -> None:
    levels, mend = column.levels, f"or write factor({name}) if they are categories"
    if levels and all(map(_NUMBER_LIKE.fullmatch, levels)):
        odd = [code for code, level in enumerate(levels) if not NUMBER.fullmatch(level)]
        if odd or len(levels) > FEW_LEVELS:
            row, text = _first(column, odd or [0], rows)
            raise InputError(
                f"row {row}: the column '{name}' holds numbers as text, such as '{text}': "
                f"make them plain numbers, {mend}"
            )
    spellings: dict[str, int] = {}
    for code, level in enumerate(levels):
        if (other := spellings.setdefault(folded(level).rstrip("."), code)) != code:
            rarer = min(code, other, key=lambda which: np.count_nonzero(column.codes == which))
            raise InputError(
                f"row {_first(column, [rarer], rows)[0]}: the column '{name}' has both "
                f"'{levels[other]}' and '{level}': spell them alike, {mend} that differ"
            )


def _refuse_stray_word(
    name: str, column: Categorical, rows: Sequence[object], *, identifiers: bool = False
) -> None:
    """Identifiers may mix numbers with codes such as `103a`."""
    numeric = np.array([bool(_NUMBER_LIKE.fullmatch(level)) for level in column.levels], bool)
    words = np.flatnonzero(~numeric).tolist()
    if not words or not numeric.any():
        return
    if identifiers and any(re.search(r"\d", column.levels[code]) for code in words):
        return
    counts = column.counts()
    if counts[numeric].sum() >= counts[words].sum() or numeric.sum() > 2 * len(words):
        row, text = _first(column, words, rows)
        raise InputError(
            f"row {row}: the column '{name}' holds numbers, but here the text '{text}'. Correct "
            f"it, leave it empty if it is missing, or state the `levels` if they are categories"
        )


def refuse_doubtful_order(name: str, levels: tuple[str, ...], must_show: bool) -> None:
    """Text sorts by its bytes, which puts `week10` before `week2`, and `post` before `pre`.

    If `must_show`, the labels must show their order, as `r1`, `r2` or `a`, `b` do.
    """

    def by_numbers(level: str) -> list[str | int]:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", level))]

    if list(levels) != sorted(levels) or all(map(NUMBER.fullmatch, levels)):
        return
    is_numbered = len({by_numbers(level)[0] for level in levels}) == 1
    letters = {level[0] for level in levels if re.match(r"[^\W\d](\W|_|$)", level)}
    if (
        (must_show and not is_numbered and len(letters) < len(levels))
        or list(levels) != sorted(levels, key=by_numbers)
        or any(_DATE.fullmatch(level) and not re.match(r"\d{4}", level) for level in levels)
    ):
        raise InputError(
            f"the values of '{name}' have no evident order, and would be taken as "
            f"{', '.join(levels[:20])}: use a numeric column, or state their `levels`, lowest "
            f"first. Among a condition's variables, write factor({name}, levels=[...])"
        )


def _first(column: Categorical, codes: list[int], rows: Sequence[object]) -> tuple[object, str]:
    place = int(np.argmax(np.isin(column.codes, codes)))
    return rows[place], column.levels[column.codes[place]]
