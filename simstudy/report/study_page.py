"""report.html: the findings, the plots and the methods of one study."""

import base64
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from simstudy.report.figure import Spec
from simstudy.report.findings import cautions, power_findings
from simstudy.report.headline import ranges
from simstudy.report.layout import Layout
from simstudy.report.misses import miss_findings
from simstudy.report.page import render
from simstudy.report.study_plots.arrange import PANEL_SIZES, StudyPlots
from simstudy.report.study_plots.kinds import CAPTIONS


def study_page(layout: Layout) -> str:
    # The page of a study that is too large for plot samples has only the rates and the bias.
    plots = StudyPlots(layout, () if layout.plot_samples else ["bias"])
    type1, names = miss_findings(layout, "power"), layout.term_names
    findings = {
        "Power": [*power_findings(layout, {miss.subject for miss in type1 if miss.harm > 0})],
        "Type I error": type1,
        "Bias": miss_findings(layout, "bias"),
        "Coverage": miss_findings(layout, "coverage"),
    }
    data = {
        "terms": [{"name": name, "choices": [*_choices(plots, name)]} for name in names],
        "first": names.index(layout.by_interest[0].name) if names else None,
        "dimensions": plots.dimensions,
        "measures": plots.measures,
        "plots": {name: plot._asdict() for name, plot in plots.kinds.items()},
        "sizes": PANEL_SIZES,
        "columns": {name: _packed(values) for name, values in plots.columns.items()},
    }
    texts = {"cautions": cautions(layout), "findings": findings, "overview": ranges(layout)}
    return render("report.html", data, layout=layout, plots=plots.kinds, captions=CAPTIONS, **texts)


def _choices(plots: StudyPlots, name: str) -> Iterator[Spec]:
    """A term's first views: of all its models together, and of each."""
    models, preference = [term.model for term in plots.layout.select(name)], plots.preference(name)
    for model in [None] * (len(models) > 1) + models:
        rows = plots.rows(name, model)
        views = {kind: plots.view(plot, rows, preference, {}) for kind, plot in plots.kinds.items()}
        yield {"model": None if model is None else plots.layout.models.index(model), "views": views}


@np.errstate(all="ignore")
def _packed(values: NDArray) -> Spec:
    """As the bytes of a typed array, which are far quicker to write and to read than digits."""
    values = values.astype("<f4" if values.dtype.kind == "f" else values.dtype.newbyteorder("<"))
    return {
        "type": f"{values.dtype.name.capitalize()}Array",
        "width": values.shape[1] if values.ndim > 1 else 0,
        "bytes": base64.b64encode(values.tobytes()).decode(),
    }
