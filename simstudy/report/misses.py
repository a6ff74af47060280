"""The cells whose Type I error, bias or coverage miss their mark by more than chance."""

from statistics import NormalDist

import numpy as np

from simstudy.numeric.arrays import Floats
from simstudy.report.findings import Finding
from simstudy.report.layout import Layout, ModelTerm
from simstudy.report.markup import Grid
from simstudy.summarize.measures import MEASURES

# How often chance alone may flag one measure of one term, in any of its cells.
FALSE_ALARMS = 0.01
LISTED_CELLS = 40
# What each checked measure is called, and on which side a miss does harm; 0 is both.
CHECKS = {"power": ("Type I error", 1), "bias": ("bias", 0), "coverage": ("coverage", -1)}


def miss_findings(layout: Layout, measure: str) -> list[Finding]:
    """The most harmful misses come first. Power is checked where the null is true."""
    alpha = layout.study["alpha"]
    mark = alpha if measure == "power" else MEASURES[measure].nominal(alpha)
    deviates = {term: _deviates(term, measure, mark) for term in layout.by_interest}
    checked = [term for term in deviates if not np.isnan(deviates[term]).all()]
    found = [each for t in checked if (each := _miss(layout, t, measure, mark, deviates[t]))]
    if checked and not found:
        text = f"In every cell, {CHECKS[measure][0]} is within Monte Carlo error of {mark:g}."
        return [Finding("", text)]
    return sorted(found, key=lambda finding: -finding.harm)


@np.errstate(all="ignore")
def _deviates(term: ModelTerm, measure: str, mark: float) -> Floats:
    """Each cell's distance from the mark, as a normal deviate."""
    if measure == "bias":
        # Student's t as a normal deviate (Wallace 1959); rounding error is no bias.
        t = term["bias"] / np.maximum(term["bias_mcse"], 1e-12 * abs(term["truth"]))
        # A mean that leaves out infinite estimates does not tell on which side the bias lies.
        df = np.where(term["n_infinite"], np.nan, term["n_estimates"] - 1)
        return np.sign(t) * np.sqrt((df - 0.5) * np.log1p(t**2 / df))
    # The signed root of the likelihood ratio, which holds at rates of 0 and 1 too.
    has_mark = measure == "coverage" or (not term.criterion and term["null"] == 1)
    rate = np.where(has_mark, term[measure], np.nan)
    shares, trials = np.array([rate, 1 - rate]), term[MEASURES[measure].trials]
    parts = np.where(shares == 0, 0, shares * np.log(shares / [[mark], [1 - mark]]))
    return np.sign(rate - mark) * np.sqrt(2 * trials * abs(parts.sum(axis=0)))


def _miss(
    layout: Layout, term: ModelTerm, measure: str, mark: float, deviates: Floats
) -> Finding | None:
    (name, harmful), cells = CHECKS[measure], (~np.isnan(deviates)).sum()
    is_miss = abs(deviates) > NormalDist().inv_cdf(1 - FALSE_ALARMS / 2 / cells)
    rows, misses = term.where(is_miss), deviates[is_miss]
    if not rows:
        return None
    # No estimate of a variance can fall below a truth of 0, and no interval on logs can hold it.
    expected = (rows["truth"] == 0) & term.name.startswith("var(")
    harm = np.where(expected, 0, misses * harmful if harmful else abs(misses))
    rows = rows.where(np.lexsort([-abs(rows[measure] - mark), harm <= 0, expected])[:LISTED_CELLS])
    labels, values = [factor.column(rows) for factor in layout.varied], rows.texts(measure)
    sides = {"above": (misses > 0).sum(), "below": (misses < 0).sum()}
    where = " and ".join(f"{side} {mark:g} in {count}" for side, count in sides.items() if count)
    if cells == 1:
        text = f": {name} is {values[0]}, {where.removesuffix(' in 1')}"
    else:
        text = f": {name} is {where} of {cells} cells; at worst {values[0]}"
    levels = ", ".join(f"{factor} = {worst}" for factor, worst, *_ in labels)
    text += f", where {levels}." if levels else "."
    if expected.any():
        which = "there" if expected.all() else f"in {expected.sum()} of those cells"
        text += f" The true variance is 0 {which}, which makes a miss expected."
    if measure == "bias" and not expected.all() and np.isfinite(rows["small_sample_bias"][0]):
        stays, goes = (rows.texts(f"{why}_bias")[0] for why in ("misspecification", "small_sample"))
        text += f" Of the worst, {stays} stays in large samples"
        text += f" and {goes} is due to the small sample."
    listing = Grid(labels, [[name, *values]]) if len(rows) > 1 else None
    return Finding(str(term), text, listing, harm.max())
