"""Plots of a measure over two factors."""

from simstudy.report.figure import BLUE, INK, RED, Spec, layer, number
from simstudy.report.study_plots import parts
from simstudy.report.study_plots.parts import MEASURE, PANEL, calculate, expression

CONTOURS = [0.2, 0.5, 0.8, 0.9, 0.95]


def heat_map() -> Spec:
    def side(role: str) -> Spec:
        axis: Spec = {"title": expression(f"dimensions[view.{role}].name"), "ticks": False}
        axis |= {"labelExpr": parts.label(role), "labelOverlap": True, "labelPadding": 4}
        axis |= parts.TILT if role == "x" else {}
        order = "descending" if role == "y" else "ascending"
        return {"field": role, "type": "ordinal", "axis": axis, "sort": order}

    # A measure with a value to aim at gets a colour on each side of it.
    centred = f"{MEASURE}.centred"
    shade = [
        {"joinaggregate": [{"op": op, "field": "value", "as": op} for op in ("min", "max")]},
        *calculate(
            reach=f"max(datum.max - {MEASURE}.nominal, {MEASURE}.nominal - datum.min, 1e-300)",
            shade=f"{centred} ? (datum.value - {MEASURE}.nominal) / datum.reach"
            f" : datum.value / ({MEASURE}.most || max(datum.max, -datum.min, 1e-300))",
            text=f"format(datum.value, {MEASURE}.format)",
        ),
    ]
    scale = {"domain": [-1, 0, 1], "range": [RED, "#f7f7f7", BLUE], "interpolate": "lab"}
    room = "child_width / length(dimensions[view.x].labels) / 3.2"
    font = expression(f"min(11, {room}, child_height / length(dimensions[view.y].labels))")
    contrast = {"condition": {"test": "abs(datum.shade) > 0.7", "value": "white"}, "value": INK}
    tiles = layer(
        {"type": "rect", "stroke": "white"}, color=number("shade", scale=scale, legend=None)
    )
    texts = layer({"type": "text", "fontSize": font}, text="text", color=contrast)
    both = layer([tiles, texts], x=side("x"), y=side("y"), tooltip=parts.TOOLTIP)
    return parts.panels(parts.values() + shade, both)


def contours() -> Spec:
    """Marching squares: a contour crosses each side of a grid square where a straight line does."""

    def following(along: str, within: str, **names: str) -> Spec:
        leads = [{"op": "lead", "field": field, "as": name} for name, field in names.items()]
        return {"window": leads, "sort": [{"field": along}], "groupby": [within, *PANEL]}

    def corner(step: int) -> str:
        return f"datum.corners[(datum.side + {step}) % 4]"

    def crossing(axis: int) -> str:
        return f"lerp([{corner(0)}[{axis}], {corner(1)}[{axis}]], datum.share)"

    whole = "isValid(datum.right) && isValid(datum.above) && isValid(datum.across)"
    start, end = f"{corner(0)}[2]", f"{corner(1)}[2]"
    trace = [
        following("x", "y", right="value", x_next="x_position"),
        following("y", "x", above="value", across="right", y_next="y_position"),
        *calculate(
            corners="[[datum.x_position, datum.y_position, datum.value],"
            " [datum.x_next, datum.y_position, datum.right],"
            " [datum.x_next, datum.y_next, datum.across],"
            " [datum.x_position, datum.y_next, datum.above]]",
            side="[0, 1, 2, 3]",
            level=str(CONTOURS),
        ),
        {"flatten": ["side"]},
        {"flatten": ["level"]},
        *calculate(crosses=f"{whole} && ({start} < datum.level) != ({end} < datum.level)"),
        # One more row of each cell is kept for its dot. It makes a line of no length.
        {"filter": f"datum.crosses || (datum.side == 0 && datum.level == {CONTOURS[0]})"},
        *calculate(share=f"datum.crosses ? (datum.level - {start}) / ({end} - {start}) : 0"),
        *calculate(x_line=crossing(0), y_line=crossing(1)),
        parts.numbered("nth", "x", "y", "level", "crosses", *PANEL),
        *calculate(segment="join([datum.x, datum.y, datum.crosses, datum.nth > 2])"),
    ]
    place = {role: parts.position(role, tight=True) for role in "xy"}
    shades = ["#e69f00", "#56b4e9", "#000000", "#0072b2", "#009e73"]
    legend = {"title": None, "format": ".0%", "symbolType": "stroke"}
    color = {"field": "level", "scale": {"domain": CONTOURS, "range": shades}, "legend": legend}
    dots = layer({"type": "circle", "color": "#cbd2d9"}, tooltip=parts.TOOLTIP)
    lines = layer("line", x="x_line", y="y_line", color=color, detail="segment")
    return parts.panels(parts.values() + trace, layer([dots, lines], **place))
