"""A summary as the plots read it: its dimensions, its measures and its columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.numeric.arrays import Floats
from simstudy.report.figure import PALETTE, Spec
from simstudy.report.layout import Layout
from simstudy.summarize.measures import MEASURES, Measure
from simstudy.summarize.summary import Columns

# Plots also tell rejection rates apart by their meaning, and show how the fits ended.
PLOTTED = MEASURES | {
    "type1": Measure("Type I error", nominal=lambda alpha: alpha, least=0),
    "rejection": Measure("Rejection rate", least=0, most=1),
    "selection": Measure("Selection rate", least=0, most=1),
    "on_boundary": Measure("On a boundary", least=0, most=1),
    "unusable": Measure("Not usable", least=0),
}
Z95 = 1.959963984540054
# Viridis without its pale end, for ordered levels.
RAMP = np.array([[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [200, 205, 30]])
# Levels that span this ratio, and are spaced more evenly in logs, get a log axis.
LOG_RATIO = 16


def dimensions(layout: Layout) -> list[Spec]:
    """The factors that vary, then the model, then one that stands for nothing."""
    found = [_dimension(f.name, f.labels, f.levels if f.is_numeric else []) for f in layout.varied]
    models = _dimension("model", layout.models, []) | {"captions": layout.models}
    return [*found, models, _dimension("", [""], []) | {"captions": [""]}]


def _dimension(name: str, labels: list[str], numbers: list[Any]) -> Spec:
    positions, title = np.array(numbers or range(len(labels)), float), name
    if len(numbers) > 2 and 0 < LOG_RATIO * numbers[0] <= numbers[-1]:
        logs = np.log(positions)
        if np.diff(logs).max() / np.ptp(logs) < np.diff(positions).max() / np.ptp(positions):
            positions, title = logs, f"{name} (log scale)"
    margin = 0.06 * np.ptp(positions) if numbers else 0.5
    shown = labels if len(labels) <= 5 else [labels[0], "\N{HORIZONTAL ELLIPSIS}", labels[-1]]
    return {
        "name": name,
        "title": title,
        "numeric": bool(numbers),
        "labels": labels,
        "captions": [f"{name} = {label}" for label in labels],
        "legend": f"{name} ({', '.join(shown)})",
        "positions": positions.tolist(),
        "range": [float(positions[0] - margin), float(positions[-1] + margin)],
        "tilted": not numbers and sum(map(len, labels)) > 18,
        "inks": _inks(len(labels), ordered=bool(numbers)),
    }


def _inks(count: int, ordered: bool) -> list[str]:
    if count <= (3 if ordered else len(PALETTE)):
        return PALETTE[:count]
    places = np.linspace(0, len(RAMP) - 1, count)
    channels = [np.interp(places, range(len(RAMP)), channel) for channel in RAMP.T]
    return ["#" + bytes(rgb).hex() for rgb in np.transpose(channels).astype(int).tolist()]


def measures(layout: Layout) -> dict[str, Spec]:
    """Each measure's title, its nominal value, the fixed ends of its axis and its format."""
    described = {}
    for name, shown in ({own: Measure(own) for own in layout.measures} | PLOTTED).items():
        nominal = shown.nominal(layout.study["alpha"])
        described[name] = {
            **{field: getattr(shown, field) for field in ("title", "least", "most")},
            "centred": nominal is not None,
            "nominal": shown.goal or nominal,
            "format": ".2f" if shown.most else ".3f" if nominal else ".2~g",
        }
    return described


def columns(layout: Layout, measures: Sequence[str]) -> Columns:
    """Each row's `term` and levels (`at`), and the rates and these measures or all, with bands."""
    rows = layout.columns
    name, model, selects = np.zeros((3, len(rows["cell"])), np.int32)
    for term in layout.terms:
        name[term.at] = layout.term_names.index(term.name)
        model[term.at] = layout.models.index(term.model)
        selects[term.at] = bool(term.criterion)
    at = np.column_stack(
        [*(factor.codes[rows["cell"]] for factor in layout.varied), model, 0 * model]
    )
    whole = {"term": name, "at": at, "usable": rows["usable"], "replications": rows["replications"]}
    found: Columns = {key: values.astype(np.int32) for key, values in whole.items()}
    found |= {"truth": rows["truth"], **layout.plot_samples}
    with np.errstate(all="ignore"):
        bands = {key: _band(rows, key) for key in measures or layout.measures} | _rates(
            rows, selects == 1
        )
    for key, band in bands.items():
        if not np.isnan(band[0]).all():
            found |= dict(zip([key, f"{key}_low", f"{key}_high"], band, strict=True))
    return found


def _band(rows: Columns, measure: str) -> tuple[Floats, ...]:
    value = np.where(np.isinf(rows[measure]), np.nan, rows[measure])
    reach, shown = Z95 * rows[f"{measure}_mcse"], MEASURES.get(measure, Measure(measure))
    ends = (0, 1) if shown.trials or shown.least == 0 else (-np.inf, np.inf)
    return value, *np.clip([value - reach, value + reach], *ends)


def _rates(rows: Columns, selects: NDArray) -> dict[str, tuple[Floats, ...]]:
    null, fits = np.where(selects, np.nan, rows["null"]), rows["replications"]
    meanings = {"rejection": True, "selection": selects, "power": null == 0, "type1": null == 1}
    rates = {name: np.where(applies, rows["power"], np.nan) for name, applies in meanings.items()}
    return {name: with_wilson_band(rate, rows["n_tests"]) for name, rate in rates.items()} | {
        "coverage": with_wilson_band(rows["coverage"], rows["n_intervals"]),
        "on_boundary": with_wilson_band(rows["boundary"] / fits, fits),
        "unusable": with_wilson_band(1 - rows["usable"] / fits, fits),
    }


def with_wilson_band(rate: Floats, trials: Floats) -> tuple[Floats, ...]:
    """A rate and the ends of its 95% score interval, which keeps a width at 0 and at 1."""
    weight = Z95**2 / trials
    centre = (rate + weight / 2) / (1 + weight)
    half = np.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return rate, np.maximum(centre - half, 0), np.minimum(centre + half, 1)
