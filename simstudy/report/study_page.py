"""report.html: the findings, the plots and the methods of one study."""

import base64

import numpy as np
from numpy.typing import NDArray

from simstudy.report import findings
from simstudy.report.figure import Spec
from simstudy.report.headline import overview
from simstudy.report.methods import methods
from simstudy.report.page import render
from simstudy.report.series import Layout
from simstudy.report.views import PANEL_SIZES, Gallery
from simstudy.report.words import counted
from simstudy.summarize.shapes import MOST_ROWS


def study_page(layout: Layout) -> str:
    study, is_huge = layout.study, len(layout.summary.rows["cell"]) > MOST_ROWS
    # The page of a huge study has only the rates and the bias.
    gallery = Gallery(layout, ["bias"] if is_huge else layout.summary.measures)
    groups = {
        "Power": list(findings.power_findings(layout)),
        "Type I error": findings.miss_findings(layout, "type1"),
        "Bias": findings.miss_findings(layout, "bias"),
        "Coverage": findings.miss_findings(layout, "coverage"),
    }
    fits = layout.summary.done
    return render(
        "report.html",
        _data(gallery),
        title=study["name"],
        description=study["description"],
        facts=[
            counted(len(study["cells"]), "cell"),
            counted(len(layout.models), "model"),
            f"{fits:,} fits and tests",
        ],
        cautions=list(findings.cautions(layout)),
        findings={name: found for name, found in groups.items() if found},
        overview=overview(layout, len(layout.series)),
        methods=methods(layout),
        plots=gallery.plots,
    )


def _data(gallery: Gallery) -> Spec:
    layout = gallery.layout
    plots = {
        name: {"spec": gallery.spec(plot), "roles": plot.roles, "measures": plot.measures}
        | {"factors": plot.factors, "numeric": plot.numeric, "needs": plot.needs}
        for name, plot in gallery.plots.items()
    }
    first = layout.by_interest[0].term if layout.series else None
    return {
        "name": layout.study["name"],
        "terms": [_term(gallery, term) for term in layout.terms],
        "first": layout.terms.index(first) if first else None,
        "dimensions": gallery.dimensions,
        "measures": gallery.measures,
        "plots": plots,
        "sizes": PANEL_SIZES,
        "columns": {name: _packed(values) for name, values in gallery.columns.items()},
    }


def _term(gallery: Gallery, term: str) -> Spec:
    """The term's first views: of all its models together, and of each."""
    models = [series.model for series in gallery.layout.select(term)]
    preference = gallery.preference(term)
    choices = []
    for model in [None] * (len(models) > 1) + models:
        rows = gallery.rows(term, model)
        views = {name: gallery.view(plot, rows, preference) for name, plot in gallery.plots.items()}
        index = None if model is None else gallery.layout.models.index(model)
        choices.append({"model": index, "views": views})
    return {"name": term, "choices": choices}


def _packed(values: NDArray) -> Spec:
    """As the bytes of a typed array, which are far quicker to write and to read than digits."""
    if values.dtype.kind == "f":
        with np.errstate(all="ignore"):
            values = values.astype(np.float32)
    packed = values.astype(values.dtype.newbyteorder("<")).tobytes()
    return {
        "type": f"{values.dtype.name.capitalize()}Array",
        "width": values.shape[1] if values.ndim > 1 else 0,
        "bytes": base64.b64encode(packed).decode(),
    }
