"""Plots of a measure as lines: over one factor, or over all the cells in a row."""

from simstudy.report.figure import EXACT, MUTED, Spec, layer, number
from simstudy.report.study_plots import parts
from simstudy.report.study_plots.parts import calculate, expression


def curves(split: tuple[str, ...] = (), title: str = "") -> Spec:
    """Lines with bands over a number, or points with bars over names. `split` are shown at once."""
    transform, dashes = parts.values(), {}
    if split:
        transform = [{"fold": list(split), "as": ["key", "_"]}, *parts.values("datum.key")]
        transform += calculate(part="measures[datum.key].title")
        dashes["strokeDash"] = {
            "field": "part",
            "sort": {"field": "key", "op": "min"},
            "title": None,
        }
    numeric = "dimensions[view.x].numeric"
    dodge = "((datum.color + 0.5) / length(dimensions[view.color].labels) - 0.5) / 2"
    transform += calculate(x_position=f"datum.x_position + ({numeric} ? 0 : {dodge})")
    shade = f"{numeric} ? min(0.16, 0.5 / length(dimensions[view.color].inks)) : 0"
    band = {"y": "low", "y2": "high"}
    marks = [
        layer({"type": "area", "opacity": expression(shade)}, **band),
        layer(
            {"type": "rule", "strokeWidth": expression(f"{numeric} ? 0 : 1.5")}, **band, **dashes
        ),
        layer({"type": "line", "strokeWidth": expression(f"{numeric} ? 1.75 : 0")}, **dashes),
        layer({"type": "point", "size": 42}, shape=parts.CUE, tooltip=parts.TOOLTIP),
    ]
    place = {"x": parts.position("x"), "y": parts.value_axis(title)}
    return parts.panels(
        transform, parts.NOMINAL_LINE, layer(marks, **place, color=parts.COLOR, detail="key")
    )


def nested_loop() -> Spec:
    """Every cell in a row, above the factors' steps (Rücker and Schwarzer 2014)."""
    edges = [*calculate(edge="[datum.step, datum.step + 1]"), {"flatten": ["edge"]}]
    step = {"x": number("edge", axis=None, scale=EXACT), "order": "step"}
    # A gap in the cells starts a new line.
    runs = [parts.numbered("place", "color") | {"sort": [{"field": "step"}]}]
    runs += calculate(run="datum.step - datum.place")
    style = {"color": parts.COLOR, "strokeDash": parts.DASHES, "tooltip": parts.TOOLTIP}
    line = {"type": "line", "strokeWidth": 1.25}
    lines = layer(line, **step, **style, y=parts.value_axis(), detail="run")
    top: Spec = {"layer": [lines | {"transform": runs + edges}, parts.NOMINAL_LINE]}
    top |= {"transform": parts.values(), "width": 700, "height": 260}

    factors, factor = "length(view.loops)", "view.loops[datum.loop]"
    height = f"datum.at[{factor}] / (length(dimensions[{factor}].labels) - 1)"
    ladder = [parts.numbered("copy", "step"), {"filter": "datum.copy == 1"}]
    ladder += [*calculate(loop=f"sequence({factors})"), {"flatten": ["loop"]}]
    ladder += calculate(rung=f"0.7 * ({height} - 0.5) - datum.loop")
    axis: Spec = {"title": None, "grid": False, "ticks": False, "labelPadding": 6}
    axis["values"] = expression(f"sequence(0, -({factors}), -1)")
    axis["labelExpr"] = "dimensions[view.loops[-datum.value]].legend"
    y = number("rung", axis=axis, scale={"nice": False, "padding": 4})
    steps = layer(line | {"color": MUTED, "strokeWidth": 1}, **step, y=y, detail="loop")
    steps |= {"transform": ladder + edges, "width": 700, "height": 110, "view": {"stroke": None}}
    return {"vconcat": [top, steps], "spacing": 6, "resolve": {"scale": {"x": "shared"}}}
