"""The keys that ask more of the summary: `together`, `differences` and `focus`."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from simstudy.errors import InputError, located, unknown
from simstudy.model.keys import mapping, one_of, read
from simstudy.model.spelling import find_name, match_name
from simstudy.study.condition.scalars import as_text
from simstudy.study.spec import UNTESTED, Cell


def parse_summary_keys(condition: Mapping[str, Any], cells: Sequence[Cell]) -> dict[str, Any]:
    """As `Study` holds them."""
    together, differences = {}, {}
    for name, entry in condition["together"].items():
        with located("together", name):
            if name in cells[0].keys:
                raise InputError("a model or a test has this name already")
            together[name] = _set_of_tests(entry, cells)
    for name, pair in condition["differences"].items():
        with located("differences", name):
            if not isinstance(pair, list) or len(pair) != 2 or pair[0] == pair[1]:
                raise InputError(f"expected two models, as in [first, second], not {pair!r}")
            differences[name] = [_model(model, cells[0]) for model in pair]
    focus = read(mapping(condition), "focus", lambda value: _focus(value, cells))
    return {"together": together, "differences": differences, "focus": focus}


def _focus(value: Any, cells: Sequence[Cell]) -> dict[str, str] | None:
    """A term that no model has is let pass: it may be inherited by a condition that drops it."""
    keys = mapping(value if isinstance(value, dict) else {"term": value}, ("term", "measure"))
    measure = read(keys, "measure", one_of("measure", ("power", "coverage", "bias"))) or "power"
    terms = dict.fromkeys(term for c in cells for truths in c.truths.values() for term in truths)
    stated = as_text(keys.get("term"))
    if term := find_name(stated, terms):
        return {"term": term, "measure": measure}
    warnings.warn(f"focus: {unknown('term', stated, terms)}", stacklevel=1)
    return None


def _set_of_tests(value: Any, cells: Sequence[Cell]) -> dict[str, Any]:
    entry = mapping({"terms": value} if isinstance(value, list) else value, ("model", "terms"))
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
