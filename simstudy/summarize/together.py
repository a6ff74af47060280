"""A family of tests taken together: any of them, all of them, and each by Holm's correction."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simstudy.numeric.arrays import Floats
from simstudy.summarize.block import Block, Places


def families(study: Mapping[str, Any], cell: int) -> dict[str, Any]:
    """Each as one more test of the cell. Its `members` name the source of each of its terms."""
    outcomes, found = study["cells"][cell]["outcomes"], {}
    for name, family in study.get("together", {}).items():
        own = [source for source in outcomes if outcomes[source]["model"] == family["model"]]
        sources = {term: source for source in own for term in outcomes[source]["truths"]}
        members = {term: sources[term] for term in family["terms"]}
        nulls = {f"holm({term})": outcomes[members[term]]["truths"][term][1] for term in members}
        # Rejecting any is an error if every null holds; rejecting all is one if any null does.
        every, *_, some = sorted(nulls.values(), key=[False, None, True].index)
        joint = {"any": every, "all": some, "holm:any": every, "holm:all": some} | nulls
        truths = {f"{name}[{label}]": (None, null) for label, null in joint.items()}
        found[name] = {"model": family["model"], "key": "", "truths": truths, "members": members}
    return found


def add_families(block: Block, places: Places, study: Mapping[str, Any], cell: int) -> None:
    """Fill in their rows from their members' p-values. The worst status of those counts."""
    for name, family in families(study, cell).items():
        members = [places[source][term] for term, source in family["members"].items()]
        rows, p = list(places[name].values()), block.fits[members, -1]
        adjusted = holm(p)
        joint = np.array([p.min(0), p.max(0), adjusted.min(0), adjusted.max(0), *adjusted])
        block.fits[rows, -1] = np.where(np.isnan(p).any(axis=0), np.nan, joint)
        block.status[rows] = block.status[members].max(axis=0)


def holm(p: Floats) -> Floats:
    """Holm's adjustment along the first axis."""
    stepped = (np.sort(p, axis=0).T * np.arange(len(p), 0, -1)).T
    ranks = p.argsort(axis=0).argsort(axis=0)
    return np.take_along_axis(np.maximum.accumulate(stepped).clip(max=1), ranks, axis=0)
