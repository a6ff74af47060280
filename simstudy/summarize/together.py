"""A family of tests taken together: any of them, all of them, and each by Holm's correction."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simstudy.numeric.arrays import Floats
from simstudy.summarize.block import Block, block_of
from simstudy.summarize.tally import Tally


def with_families(outcomes: Mapping[str, Any], study: Mapping[str, Any]) -> dict[str, Any]:
    """A cell's models and tests as `study.json` has them, and each family as one more test."""
    families = {}
    for name, family in study.get("together", {}).items():
        model = family["model"]
        own = {source: each for source, each in outcomes.items() if each["model"] == model}
        sources = {term: source for source, each in own.items() for term in each["truths"]}
        members = {term: sources[term] for term in family["terms"]}
        nulls = {term: own[source]["truths"][term][1] for term, source in members.items()}
        truths = {f"{name}[{label}]": (None, null) for label, null in _joint_nulls(nulls).items()}
        families[name] = {"model": model, "key": "", "truths": truths, "members": members}
    return {**outcomes, **families}


def _joint_nulls(nulls: Mapping[str, bool | None]) -> dict[str, bool | None]:
    """Rejecting any is an error if every null holds; rejecting all is one if any null does."""
    known = set(nulls.values())
    every = False if False in known else None if None in known else True
    some = True if True in known else None if None in known else False
    joint = {"any": every, "all": some, "holm:any": every, "holm:all": some}
    return joint | {f"holm({term})": null for term, null in nulls.items()}


def family_block(
    members: Mapping[str, str], tallies: Mapping[str, Tally], blocks: Mapping[str, Block]
) -> Block:
    """`members` gives the model or test of each term. The worst status of them counts."""
    columns = [blocks[name].p[:, tallies[name].terms.index(term)] for term, name in members.items()]
    p = _joint_p_values(np.column_stack(columns))
    status = np.max([blocks[name].status for name in members.values()], axis=0)
    return block_of([*[np.full(p.shape, np.nan)] * 4, p, status])


def _joint_p_values(p: Floats) -> Floats:
    """From the members' p-values, (sets, members), one for each of `_joint_nulls`."""
    order = np.argsort(p, axis=1)
    stepped = np.take_along_axis(p, order, axis=1) * np.arange(p.shape[1], 0, -1)
    holm = np.empty_like(p)
    np.put_along_axis(holm, order, np.minimum(np.maximum.accumulate(stepped, axis=1), 1), axis=1)
    joint = np.column_stack([p.min(1), p.max(1), holm.min(1), holm.max(1), holm])
    joint[np.isnan(p).any(axis=1)] = np.nan
    return joint
