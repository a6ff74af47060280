"""What the Vega-Lite specifications of all the plots share.

A specification names no factor. It reads three parameters, so that a reader can rearrange it
without Python: `dimensions` describes the factors and the models, `measures` the measures, and
`view` says which measure is shown and which dimension has which role. Its data are the rows to
show, and a row's level of dimension `d` is `datum.at[d]`.
"""

from functools import reduce

from simstudy.report.figure import EXACT, FREE, GUIDE, Spec, layer, number

ROLES = ("x", "y", "color", "column", "row")
MEASURE = "measures[view.measure]"
PANEL = ("column", "row")


def expression(text: str) -> Spec:
    return {"expr": text}


def calculate(**formulas: str) -> list[Spec]:
    return [{"calculate": formula, "as": name} for name, formula in formulas.items()]


def numbered(name: str, *groups: str) -> Spec:
    """A new column that counts the rows of each group."""
    return {"window": [{"op": "row_number", "as": name}], "groupby": list(groups)}


def label(role: str, part: str = "labels") -> str:
    return f"dimensions[view.{role}].{part}[datum.value]"


def values(name: str = "view.measure") -> list[Spec]:
    """A measure and its 95% Monte Carlo interval, which has no width if it is unknown."""
    band = "' (' + format(datum.low, '.3~g') + ' to ' + format(datum.high, '.3~g') + ')'"
    ends = {end: f"datum[{name} + '_{end}']" for end in ("low", "high")}
    return calculate(
        value=f"datum[{name}]",
        **{end: f"isValid({at}) ? {at} : datum.value" for end, at in ends.items()},
        result=f"format(datum.value, '.3~g') + (datum.low < datum.high ? {band} : '')",
        nominal=f"isValid({MEASURE}.nominal) ? {MEASURE}.nominal : datum.value",
        fits="datum.usable + ' usable of ' + datum.replications",
    )


TOOLTIP = [{"field": name} for name in ("where", "result", "fits")]
# A level keeps its colour in every view. The legend belongs to a second cue, a shape or a dash,
# and lists only the levels that show.
COLOR = {"field": "ink", "scale": None}
CUE = {
    "field": "color",
    "legend": {
        "title": None,
        "labelExpr": label("color", "captions"),
        "symbolOpacity": expression("dimensions[view.color].name ? 1 : 0"),
        "symbolFillColor": expression(label("color", "inks")),
        "symbolStrokeColor": expression(label("color", "inks")),
    },
}
DASHES = CUE | {"scale": {"range": [[1, 0], [5, 2], [2, 2], [8, 2, 2, 2]]}}
TILT = {
    "labelAngle": expression("dimensions[view.x].tilted ? -30 : 0"),
    "labelAlign": expression("dimensions[view.x].tilted ? 'right' : 'center'"),
    "labelBaseline": "top",
}
NOMINAL_LINE = layer(
    GUIDE | {"opacity": expression(f"isValid({MEASURE}.nominal) ? 1 : 0")},
    y=number("nominal", aggregate="min"),
)


def position(role: str, tight: bool = False) -> Spec:
    """An axis with a tick at each level, whether the levels are numbers or names."""
    dimension = f"dimensions[view.{role}]"
    axis: Spec = {
        "title": expression(f"{dimension}.title"),
        "values": expression(f"{dimension}.positions"),
        "tickCount": 100,
        "labelExpr": f"{dimension}.labels[indexof({dimension}.positions, datum.value)]",
        "labelOverlap": expression(f"{dimension}.numeric ? 'greedy' : false"),
        "labelSeparation": 3,
        "labelFlush": False,
        "grid": False,
    } | (TILT if role == "x" else {})
    ends = {"padding": 10} if tight else {"domain": expression(f"{dimension}.range")}
    return number(f"{role}_position", axis=axis, scale=EXACT | ends)


def value_axis(title: str = "") -> Spec:
    ends = {"domainMin": expression(f"{MEASURE}.least"), "domainMax": expression(f"{MEASURE}.most")}
    axis: Spec = {"title": title or expression(f"{MEASURE}.title"), "tickCount": 5}
    return number("value", axis=axis, scale=FREE | ends)


def panels(transform: list[Spec], *layers: Spec) -> Spec:
    facet = {
        role: {"field": role, "header": {"labelExpr": label(role, "captions"), "orient": side}}
        for role, side in (("column", "top"), ("row", "right"))
    }
    return {"transform": transform, "facet": facet, "spec": {"layer": list(layers)}}


def arranged(spec: Spec, dimensions: int) -> Spec:
    """With the steps that give the rows their places in the view."""
    real = range(dimensions - 1)
    where = ", ".join(f"dimensions[{d}].captions[datum.at[{d}]]" for d in real)
    places = calculate(
        **{role: f"datum.at[view.{role}]" for role in ROLES},
        x_position="dimensions[view.x].positions[datum.x]",
        y_position="dimensions[view.y].positions[datum.y]",
        ink="dimensions[view.color].inks[datum.color]",
        where=f"join([{where}], ', ')",
    )
    if "facet" not in spec:
        loops = (f"view.loops[{depth}]" for depth in real[:-1])
        inner = "({0}) * length(dimensions[{1}].labels) + datum.at[{1}]".format
        places += calculate(step=reduce(inner, loops, "0"))
    return spec | {"transform": [*places, *spec.get("transform", [])]}
