"""A figure is a Vega-Lite specification: the same one goes to pages, files and notebooks."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.errors import unknown
from simstudy.numeric.arrays import Ints
from simstudy.store.atomic import write_atomically

Spec = dict[str, Any]

INK, MUTED, FAINT = "#1f2933", "#616e7c", "#e9edf1"
# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
PALETTE = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999"]
BLUE, RED = PALETTE[:2]
_TEXT = {"labelColor": INK, "titleColor": INK, "labelFontSize": 11, "titleFontSize": 12}
THEME: Spec = {
    "$schema": "https://vega.github.io/schema/vega-lite/v6.json",
    "background": "white",
    "config": {
        "font": "Helvetica, Arial, sans-serif",
        "aria": False,
        "view": {"stroke": "#cbd2d9", "continuousHeight": 240}
        | {"continuousWidth": 380, "discreteWidth": 380},
        "axis": {**_TEXT, "titleFontWeight": 400, "gridColor": FAINT, "domain": False}
        | {"tickColor": "#cbd2d9", "labelLimit": 260, "titlePadding": 6},
        "header": {**_TEXT, "title": None, "labelFontSize": 12, "labelPadding": 4},
        "legend": {**_TEXT, "orient": "top", "titleOrient": "left", "labelLimit": 260}
        | {"columns": 8, "offset": 10, "symbolOpacity": 1},
        "title": {"anchor": "start", "fontSize": 13, "color": INK, "offset": 10},
        "facet": {"spacing": 12},
        "mark": {"color": BLUE},
        "point": {"filled": True, "opacity": 1},
        # Shade with `fillOpacity` or `strokeOpacity`: `opacity` makes a PNG ten times as slow.
        "circle": {"opacity": 1},
        "range": {"category": PALETTE},
    },
}
GUIDE = {"type": "rule", "color": MUTED, "strokeDash": [4, 3]}
FREE, EXACT = {"zero": False}, {"zero": False, "nice": False}
PNG_DPI = 300


def number(field: str, **settings: object) -> Spec:
    return {"field": field, "type": "quantitative", **settings}


def layer(marks: str | Spec | list[Spec], data: Any = None, **channels: object) -> Spec:
    """A mark, or several layers that inherit these channels. A channel may be a field's name."""
    encoding = {c: {"field": to} if isinstance(to, str) else to for c, to in channels.items()}
    own = {} if data is None else {"data": records(data)}
    return {"layer" if isinstance(marks, list) else "mark": marks, "encoding": encoding, **own}


def evenly(count: int, most: int) -> Ints:
    """At most so many places, spread over `count`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def records(columns: Any) -> Spec:
    """Named columns as a plot's data. JSON has no NaN or infinity, so those become missing."""
    arrays, null = [np.asarray(values) for _, values in columns.items()], np.array(None)
    lists = [np.where(np.isfinite(a), a, null) if a.dtype.kind == "f" else a for a in arrays]
    names, rows = list(columns), zip(*(values.tolist() for values in lists), strict=True)
    return {"values": [dict(zip(names, row, strict=True)) for row in rows]}


@dataclass(frozen=True, repr=False)
class Figure:
    """Shows itself in a notebook. `spec` can be edited, or given to `altair.Chart.from_dict`."""

    spec: Spec

    @classmethod
    def of(cls, spec: Spec, **more: Any) -> "Figure":
        """In the theme of all our figures. It shares no part that a user might edit."""
        parts = THEME | spec | more
        return cls({key: part if key == "data" else deepcopy(part) for key, part in parts.items()})

    def to_svg(self) -> str:
        import vl_convert

        return vl_convert.vegalite_to_svg(self.spec, allowed_base_urls=[])

    def save(self, path: Path | str) -> None:
        """As `.svg`, `.pdf` or `.png`."""
        import vl_convert

        path = Path(path).expanduser()
        converters: dict[str, Callable[[str], bytes]] = {
            ".svg": str.encode,
            ".pdf": vl_convert.svg_to_pdf,
            ".png": lambda svg: vl_convert.svg_to_png(svg, ppi=PNG_DPI),
        }
        if path.suffix.lower() not in converters:
            raise unknown("figure format", path.suffix, converters)
        write_atomically(path, converters[path.suffix.lower()](self.to_svg()))

    _repr_svg_ = to_svg
