"""Plots of a cell's single estimates and intervals, from the summary's plot samples."""

from simstudy.report.figure import EXACT, GUIDE, INK, RED, Spec, layer, number
from simstudy.report.study_plots import parts
from simstudy.report.study_plots.parts import PANEL, calculate, expression


def zips() -> Spec:
    """Intervals ranked by how nearly they miss the truth (Morris, White and Crowther 2019)."""
    unpack = [
        *calculate(rank="sequence(length(datum.zip_lower))", size="length(datum.zip_lower)"),
        {"flatten": ["zip_lower", "zip_upper", "rank"]},
        *calculate(
            centile="(datum.rank + 0.5) / datum.size",
            zero="0",
            start="datum.zip_lower * datum.zip_step",
            end="datum.zip_upper * datum.zip_step",
            interval="datum.zip_lower > 0 || datum.zip_upper < 0 ? 'misses' : 'covers'",
        ),
    ]
    percent = {"format": "%", "tickCount": 4}
    scale = {"domain": ["covers", "misses"], "range": ["#9cc3de", RED]}
    bars = layer(
        {"type": "rule", "strokeWidth": expression("0.8 * child_height / datum.size")},
        x=number("start", title=None, axis={"tickCount": 3, "grid": False}),
        x2="end",
        y=number("centile", title="Centile", scale={"domain": [0, 1]}, axis=percent),
        color={"field": "interval", "scale": scale, "title": None},
    )
    seen = {"type": "rule", "color": INK}
    return parts.panels(
        parts.values() + unpack,
        bars,
        layer(seen, x=number("zero", aggregate="min", title=None)),
        layer(seen, y=number("value", aggregate="min")),
        parts.NOMINAL_LINE,
    ) | {"resolve": {"scale": {"x": "independent"}}}


def histograms() -> Spec:
    total = {"op": "sum", "field": "bin_heights", "as": "all"}
    unpack = [
        *calculate(bin="sequence(length(datum.bin_heights))"),
        {"flatten": ["bin_heights", "bin"]},
        {"joinaggregate": [total], "groupby": ["color", *PANEL]},
        *calculate(
            estimate="datum.bin_start + (datum.bin + 0.5) * datum.bin_step",
            mark="isValid(datum.truth) ? datum.truth : datum.value",
            known="isValid(datum.truth) ? 1 : 0",
            density="datum.bin_heights / datum.all / datum.bin_step",
        ),
    ]
    axis = {"tickCount": 4, "grid": False}
    x = number("estimate", title="Estimate", scale=EXACT, axis=axis)
    shape = {"x": x, "y": number("density", stack=None, axis=None), "color": parts.COLOR}
    outline = {"type": "line", "interpolate": "step", "strokeWidth": 1.25}
    known = number("known", scale=None)
    return parts.panels(
        parts.values() + unpack,
        layer(outline, **shape, strokeDash=parts.DASHES),
        layer({"type": "area", "interpolate": "step", "opacity": 0.18}, **shape),
        layer(GUIDE, x=number("mark", aggregate="min"), opacity=known, detail="color"),
    ) | {"resolve": {"scale": {"y": "independent"}}}
