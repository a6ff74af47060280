"""What a cell's summary is made of: its models, its tests, and its tests taken together."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from simstudy.numeric.arrays import Floats
from simstudy.study.spec import Truth

Record = Mapping[str, Any]


class Entry(NamedTuple):
    """The rows that one model, test or family of tests gives in one cell."""

    model: str
    key: str
    truths: Mapping[str, Truth]
    # For a family, where each member's p-value is found: (a model or a test, the term).
    members: tuple[tuple[str, str], ...] = ()


def cell_entries(study: Record, cell: Record) -> dict[str, Entry]:
    entries = {
        name: Entry(
            outcome["model"],
            outcome["key"],
            {term: Truth(*truth) for term, truth in outcome["truths"].items()},
        )
        for name, outcome in cell["outcomes"].items()
    }
    families = {}
    for name, family in study.get("together", {}).items():
        model, terms = family["model"], family["terms"]
        sources = {t: source for source, e in entries.items() if e.model == model for t in e.truths}
        members = tuple((sources[term], term) for term in terms)
        nulls = [entries[source].truths[term].null for source, term in members]
        families[name] = Entry(model, "", _family_truths(name, terms, nulls), members)
    return entries | families


def _family_truths(name: str, terms: Sequence[str], nulls: list[bool | None]) -> dict[str, Truth]:
    """Rejecting any is an error if every null holds; rejecting all is one if any null does."""
    unknown = None in nulls
    every = False if False in nulls else None if unknown else True
    some = True if True in nulls else None if unknown else False
    by_label = {"any": every, "all": some, "holm:any": every, "holm:all": some}
    by_label |= {f"holm({term})": null for term, null in zip(terms, nulls, strict=True)}
    return {f"{name}[{label}]": Truth(None, null) for label, null in by_label.items()}


def family_p_values(p: Floats) -> Floats:
    """From the members' p-values, (sets, members), one for each of the family's terms."""
    order = np.argsort(p, axis=1)
    stepped = np.take_along_axis(p, order, axis=1) * np.arange(p.shape[1], 0, -1)
    holm = np.empty_like(p)
    np.put_along_axis(holm, order, np.minimum(np.maximum.accumulate(stepped, axis=1), 1), axis=1)
    joint = np.column_stack([p.min(1), p.max(1), holm.min(1), holm.max(1), holm])
    joint[np.isnan(p).any(axis=1)] = np.nan
    return joint


def selections(study: Record) -> dict[str, str]:
    """The tests that count a criterion's choices, and so have no nominal size."""
    tests = study["condition"].get("tests") or {}
    return {name: keys["by"] for name, keys in tests.items() if keys and keys.get("by")}


def compared_models(study: Record, entries: Mapping[str, Entry]) -> list[tuple[str, str]]:
    """The pairs that the condition names, or else each model with the first."""
    models = [name for name, entry in entries.items() if entry.model == name]
    pairs = study.get("differences", {}).values() or [(model, models[0]) for model in models[1:]]
    return [(first, second) for first, second in pairs if {first, second} <= set(models)]
