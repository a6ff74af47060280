"""The findings in plain sentences: sizes that reach 80% power, and what misses its mark."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from simstudy.numeric.arrays import Bools, Floats
from simstudy.report.labels import TRIALS
from simstudy.report.markup import Cells
from simstudy.report.rounding import rounded, with_error
from simstudy.report.series import Layout, Series
from simstudy.report.words import counted, listed

TARGET_POWER = 0.8
# How often chance alone may flag one measure of one term, in any of its cells.
FALSE_ALARMS = 0.01
LISTED_CELLS = 40


@dataclass(frozen=True)
class Finding:
    """A sentence that starts with its subject, and perhaps the cells behind it."""

    subject: str
    text: str
    cells: Cells | None = None
    warns: bool = False


def cautions(layout: Layout) -> Iterator[str]:
    """What a reader must know before trusting any number."""
    summary = layout.summary
    if summary.done < summary.wanted:
        yield (
            f"Partial results: {summary.done:,} of {summary.wanted:,} fits and tests are on disk. "
            "Run the same command again to finish."
        )
    alike = defaultdict(list)
    for name, reasons in summary.reasons.items():
        if reasons:
            why = "; ".join(f"{reason} ({count:,})" for reason, count in reasons.most_common(3))
            alike[counted(reasons.total(), "replication"), why].append(name)
    for (total, why), names in alike.items():
        yield f"{listed(names)}: not usable in {total}, left out of every measure: {why}."


def span(series: Series, measure: str, among: Bools | bool = True) -> str:
    """The least and the greatest value over some cells."""
    values = np.where(among, series[measure], np.nan)
    if np.isnan(values).all():
        return rounded(np.nan, np.nan)
    ends = (np.nanargmin(values), np.nanargmax(values))
    return " to ".join(dict.fromkeys(rounded(*number(series, measure, row)) for row in ends))


def number(series: Series, measure: str, row: int | np.integer) -> tuple[float, float, int]:
    """What rounding needs: the value, its error, and a rate's trials."""
    source, at = series.summary.rows, series.rows[row]
    trials = int(source[TRIALS[measure]][at]) if measure in TRIALS else 0
    return float(source[measure][at]), float(source[f"{measure}_mcse"][at]), trials


def power_findings(layout: Layout) -> Iterator[Finding]:
    for series in layout.by_interest:
        powered = (series["null"] == 0) & ~np.isnan(series["power"])
        if not powered.any() or series.term in ("Intercept", "scale.Intercept"):
            continue
        if series.criterion:
            chosen = span(series, "power", powered)
            text = f"{series.criterion.upper()} picks the true, larger model at a rate of {chosen}"
            yield Finding(str(series), f": {text}.")
            continue
        finding = _size(layout, series, powered) if layout.sizes else _power(series, powered)
        inflated = (_misses(layout, series, "type1") > 0).any()
        caveat = " Its Type I error is inflated, so this flatters it." if inflated else ""
        yield replace(finding, text=finding.text + caveat, warns=bool(inflated))


def _power(series: Series, powered: Bools) -> Finding:
    if powered.sum() == 1:
        return Finding(
            str(series), f" has power {with_error(*number(series, 'power', powered.argmax()))}."
        )
    reached = (series["power"][powered] >= TARGET_POWER).sum()
    return Finding(
        str(series),
        f" has power {span(series, 'power', powered)}, and reaches 80% in {reached} of "
        f"{powered.sum()} cells.",
    )


def _size(layout: Layout, series: Series, powered: Bools) -> Finding:
    """The smallest size that was run from which power stays at the target, in each design."""
    size = layout.sizes[0]
    name, labels = layout.factors[size], layout.labels[size]
    levels, power = series.levels, series["power"]
    others = [f for f in layout.varied if f != size and np.ptp(levels[powered, f])]
    designs = defaultdict(list)
    for row in np.flatnonzero(powered):
        designs[tuple(levels[row, others].tolist())].append(row)
    table, needed = [], []
    for design, rows in designs.items():
        enough = np.minimum.accumulate(power[rows][::-1])[::-1] >= TARGET_POWER
        row = rows[enough.argmax()] if enough.any() else rows[-1]
        needed += [levels[row, size]] if enough.any() else []
        answer = f"{'' if enough.any() else 'over '}{labels[levels[row, size]]}"
        words = [layout.labels[f][level] for f, level in zip(others, design, strict=True)]
        table.append([*words, answer, with_error(*number(series, "power", row))])
    largest = f"{name} = {labels[levels[powered, size].max()]}"
    if not needed:
        best = rounded(*number(series, "power", np.where(powered, power, -1).argmax()))
        text = f" does not reach 80% power by {largest}; its highest power is {best}."
    else:
        sizes = " to ".join(dict.fromkeys([labels[min(needed)], labels[max(needed)]]))
        text = f" reaches 80% power at {name} = {sizes}"
        if not others:
            text += f", where it is {table[0][-1]}"
        elif min(needed) < max(needed):
            text += f", across {listed(layout.factors[f] for f in others)}"
        if short := len(designs) - len(needed):
            text += f"; in {short} of {len(designs)} designs it is still short at {largest}"
        text += "."
    header = [*(layout.factors[f] for f in others), f"{name} needed", "power there"]
    return Finding(
        str(series), text, (header, table[: 5 * LISTED_CELLS], len(others)) if others else None
    )


def _misses(layout: Layout, series: Series, check: str) -> Floats:
    """Each cell's distance from its mark as a normal deviate, or 0 if chance explains it."""
    deviate = _deviates(layout.study["alpha"], series, check)
    cells = max(1, int(np.count_nonzero(~np.isnan(deviate))))
    return np.where(abs(deviate) > NormalDist().inv_cdf(1 - FALSE_ALARMS / 2 / cells), deviate, 0)


def _deviates(alpha: float, series: Series, check: str) -> Floats:
    with np.errstate(all="ignore"):
        if check == "type1":
            rate = np.where((series["null"] == 1) & (not series.criterion), series["power"], np.nan)
            return _rate_deviate(rate, series["n_tests"], alpha)
        if check == "coverage":
            return _rate_deviate(series["coverage"], series["n_intervals"], 1 - alpha)
        # Student's t as a normal deviate (Wallace 1959); rounding error is no bias.
        t = series[check] / np.maximum(series[f"{check}_mcse"], 1e-12 * abs(series["truth"]))
        df = series["n_estimates"] - 1
        return np.sign(t) * np.sqrt((df - 0.5) * np.log1p(t**2 / df))


def _xlogy(x: Floats, y: Floats) -> Floats:
    return np.where(x == 0, 0, x * np.log(y))


def _rate_deviate(rate: Floats, trials: Floats, nominal: float) -> Floats:
    """The signed root of the likelihood ratio, which holds at rates of 0 and 1 too."""
    divergence = _xlogy(rate, rate / nominal) + _xlogy(1 - rate, (1 - rate) / (1 - nominal))
    return np.sign(rate - nominal) * np.sqrt(2 * trials * abs(divergence))


def miss_findings(layout: Layout, check: str) -> list[Finding]:
    """`check` is `type1`, `coverage` or `bias`. The most harmful misses come first."""
    alpha = layout.study["alpha"]
    mark = {
        "type1": _Mark("Type I error", "power", alpha, 1),
        "coverage": _Mark("coverage", "coverage", 1 - alpha, -1),
        "bias": _Mark("bias", "bias", 0, 0),
    }[check]
    found, checked = [], False
    for series in layout.by_interest:
        cells = int(np.count_nonzero(~np.isnan(_deviates(alpha, series, check))))
        checked |= bool(cells)
        if (misses := _misses(layout, series, check)).any():
            found.append(_miss(layout, series, mark, misses, cells))
    if not found and checked:
        return [
            Finding(
                "", f"In every cell, {mark.name} is within Monte Carlo error of {mark.value:g}."
            )
        ]
    return [finding for _, finding in sorted(found, key=lambda pair: -pair[0])]


class _Mark(NamedTuple):
    name: str
    measure: str
    value: float
    # The side on which a miss does harm; 0 for both.
    harmful: int


def _miss(
    layout: Layout, series: Series, mark: _Mark, misses: Floats, cells: int
) -> tuple[float, Finding]:
    # No estimate of a variance can fall below a truth of 0, and no interval on logs can hold it.
    bound = (series["truth"] == 0) & series.term.startswith("var(")
    harm = np.where(bound, 0, misses * mark.harmful if mark.harmful else abs(misses))
    distance = abs(series[mark.measure] - mark.value)
    order = [row for row in np.lexsort([-distance, harm <= 0, bound]) if misses[row]]
    worst = with_error(*number(series, mark.measure, order[0]))
    sides = {"above": (misses > 0).sum(), "below": (misses < 0).sum()}
    where = " and ".join(f"{side} {mark.value:g} in {n}" for side, n in sides.items() if n)
    if cells == 1:
        text = f": {mark.name} is {worst}, {where.removesuffix(' in 1')}"
    else:
        text = f": {mark.name} is {where} of {cells} cells; at worst {worst}"
    text += f", where {layout.describe(series.levels[order[0]])}." if layout.varied else "."
    if bound[order].any():
        which = "there" if bound[order].all() else f"in {bound[order].sum()} of those cells"
        text += f" The true variance is 0 {which}, which makes a miss expected."
    if mark.measure == "bias" and not bound[order[0]]:
        text += _split(series, order[0])
    table = _cells(layout, series, mark.measure, order) if len(order) > 1 else None
    return harm.max(), Finding(str(series), text, table, warns=bool(harm.max() > 0))


def _split(series: Series, row: int) -> str:
    if np.isnan(series["limit"][row]):
        return ""
    wrong, small = (
        with_error(*number(series, f"{part}_bias", row))
        for part in ("misspecification", "small_sample")
    )
    return f" Of the worst, {wrong} stays in large samples and {small} is due to the small sample."


def _cells(layout: Layout, series: Series, measure: str, rows: Sequence[int]) -> Cells:
    table = [
        [layout.labels[f][series.levels[row, f]] for f in layout.varied]
        + [with_error(*number(series, measure, row))]
        for row in rows[:LISTED_CELLS]
    ]
    name = "Type I error" if measure == "power" else measure
    return [*(layout.factors[f] for f in layout.varied), name], table, len(layout.varied)
