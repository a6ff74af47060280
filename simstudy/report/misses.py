"""The cells whose Type I error, bias or coverage miss their mark by more than chance."""

from statistics import NormalDist

import numpy as np

from simstudy.numeric.arrays import Floats
from simstudy.report.findings import Finding
from simstudy.report.layout import Layout, ModelTerm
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
    deviates, found, checked = _deviates(layout, measure, mark), [], False
    for term in layout.by_interest:
        deviate = deviates[term.rows]
        cells = int(np.count_nonzero(~np.isnan(deviate)))
        if cells and not (term.criterion and measure == "power"):
            checked = True
            is_miss = abs(deviate) > NormalDist().inv_cdf(1 - FALSE_ALARMS / 2 / cells)
            if (misses := np.where(is_miss, deviate, 0)).any():
                found.append(_miss(layout, term, measure, mark, misses, cells))
    if checked and not found:
        text = f"In every cell, {CHECKS[measure][0]} is within Monte Carlo error of {mark:g}."
        return [Finding("", text)]
    return [finding for _, finding in sorted(found, key=lambda pair: -pair[0])]


@np.errstate(all="ignore")
def _deviates(layout: Layout, measure: str, mark: float) -> Floats:
    """Each row's distance from the mark, as a normal deviate."""
    columns, values = layout.columns, layout.columns[measure]
    if measure == "bias":
        # Student's t as a normal deviate (Wallace 1959); rounding error is no bias.
        t = values / np.maximum(columns["bias_mcse"], 1e-12 * abs(columns["truth"]))
        # A mean that leaves out infinite estimates does not tell on which side the bias lies.
        df = np.where(columns["n_infinite"], np.nan, columns["n_estimates"] - 1)
        return np.sign(t) * np.sqrt((df - 0.5) * np.log1p(t**2 / df))
    # The signed root of the likelihood ratio, which holds at rates of 0 and 1 too.
    rate = np.where(columns["null"] == 1, values, np.nan) if measure == "power" else values
    shares, trials = np.array([rate, 1 - rate]), columns[MEASURES[measure].trials]
    parts = np.where(shares == 0, 0, shares * np.log(shares / [[mark], [1 - mark]]))
    return np.sign(rate - mark) * np.sqrt(2 * trials * abs(parts.sum(axis=0)))


def _miss(
    layout: Layout, term: ModelTerm, measure: str, mark: float, misses: Floats, cells: int
) -> tuple[float, Finding]:
    """How much harm a term's misses do, and their sentence. `misses` is 0 where there is none."""
    name, harmful = CHECKS[measure]
    # No estimate of a variance can fall below a truth of 0, and no interval on logs can hold it.
    expected = (term["truth"] == 0) & term.name.startswith("var(")
    harm = np.where(expected, 0, misses * harmful if harmful else abs(misses))
    order = np.lexsort([-abs(term[measure] - mark), harm <= 0, expected])
    order = order[misses[order] != 0]
    rows, expected = term.rows[order], expected[order]
    sides = {"above": (misses > 0).sum(), "below": (misses < 0).sum()}
    where = " and ".join(f"{side} {mark:g} in {count}" for side, count in sides.items() if count)
    worst = layout.text(measure, rows[0])
    if cells == 1:
        text = f": {name} is {worst}, {where.removesuffix(' in 1')}"
    else:
        text = f": {name} is {where} of {cells} cells; at worst {worst}"
    levels = ", ".join(f"{factor.name} = {factor.label(rows[0])}" for factor in layout.varied)
    text += f", where {levels}." if levels else "."
    if expected.any():
        which = "there" if expected.all() else f"in {expected.sum()} of those cells"
        text += f" The true variance is 0 {which}, which makes a miss expected."
    if measure == "bias" and not expected[0]:
        text += _parts_of_bias(layout, rows[0])
    header = [*(factor.name for factor in layout.varied), name]
    table = layout.listing(layout.varied, rows[:LISTED_CELLS], measure)
    listing = (header, table, len(layout.varied)) if len(rows) > 1 else None
    return harm.max(), Finding(str(term), text, listing, warns=bool(harm.max() > 0))


def _parts_of_bias(layout: Layout, row: int) -> str:
    if not np.isfinite(layout.columns["small_sample_bias"][row]):
        return ""
    stays, goes = layout.text("misspecification_bias", row), layout.text("small_sample_bias", row)
    return f" Of the worst, {stays} stays in large samples and {goes} is due to the small sample."
