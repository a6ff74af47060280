"""The keys that ask more of the summary: `together`, `differences` and `focus`."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from simstudy.errors import InputError, located, unknown
from simstudy.model.keys import mapping, one_of, read
from simstudy.model.naming import find_name, match_name
from simstudy.study.condition.factors import as_text
from simstudy.study.spec import UNTESTED, Cell


def parse_together(keys: Mapping[str, Any], cells: Sequence[Cell]) -> dict[str, Any]:
    together = {}
    for name, value in keys.items():
        with located(name):
            if name in cells[0].keys:
                raise InputError("a model or a test has this name already")
            entry = {"terms": value} if isinstance(value, list) else value
            together[name] = _set_of_tests(mapping(entry, ("model", "terms")), cells)
    return together


def parse_differences(keys: Mapping[str, Any], cell: Cell) -> dict[str, list[str]]:
    differences = {}
    for name, pair in keys.items():
        with located(name):
            if not isinstance(pair, list) or len(pair) != 2 or pair[0] == pair[1]:
                raise InputError(f"expected two models, as in [first, second], not {pair!r}")
            differences[name] = [_model(model, cell) for model in pair]
    return differences


def parse_focus(value: Any, cells: Sequence[Cell]) -> dict[str, str] | None:
    """A term that no model has is let pass: it may be inherited by a condition that drops it."""
    keys = mapping(value if isinstance(value, dict) else {"term": value}, ("term", "measure"))
    measure = read(keys, "measure", one_of("measure", ("power", "coverage", "bias"))) or "power"
    terms = dict.fromkeys(term for c in cells for truths in c.truths.values() for term in truths)
    stated = as_text(keys.get("term"))
    if term := find_name(stated, terms):
        return {"term": term, "measure": measure}
    warnings.warn(f"focus: {unknown('term', stated, terms)}", stacklevel=1)
    return None


def _set_of_tests(entry: Mapping[str, Any], cells: Sequence[Cell]) -> dict[str, Any]:
    models = list(cells[0].models)
    if "model" not in entry and len(models) > 1:
        raise InputError(f"add `model:`, one of {', '.join(models)}")
    model, stated = _model(entry.get("model", models[0]), cells[0]), entry.get("terms")
    if not isinstance(stated, list) or len(stated) < 2:
        raise InputError(f"`terms` must list two or more coefficients or tests, not {stated!r}")
    # Only those that every cell has.
    listed = {
        tuple(term for name in c.keys if c.listed_under(name) == model for term in c.truths[name])
        for c in cells
    }
    valid = [
        term
        for term in min(listed)
        if all(term in terms for terms in listed) and not term.startswith(UNTESTED)
    ]
    with located("terms"):
        terms = [match_name(as_text(term), valid) for term in stated]
        if len(set(terms)) < len(terms):
            raise InputError("a term is given twice")
    return {"model": model, "terms": terms}


def _model(name: Any, cell: Cell) -> str:
    if as_text(name) not in cell.models:
        raise unknown("model", name, cell.models)
    return as_text(name)
