"""Which plots there are, in the order of the page."""

from typing import NamedTuple

from simstudy.report.figure import Spec
from simstudy.report.study_plots.curves import curves, nested_loop
from simstudy.report.study_plots.grids import contours, heat_map
from simstudy.report.study_plots.parts import PANEL
from simstudy.report.study_plots.replications import histograms, zips
from simstudy.summarize.measures import MEASURES

LINES, GRID, OVERLAID = ("x", "color", *PANEL), ("x", "y", *PANEL), ("column", "color", "row")


class Plot(NamedTuple):
    title: str
    # The first that has values is the default.
    measures: tuple[str, ...]
    spec: Spec = curves()
    # Filled in this order.
    roles: tuple[str, ...] = LINES
    # How many of the roles must have a factor, and whether those must be numbers.
    factors: int = 0
    numeric: bool = False
    # The column in which a row must have a value, beside the measure.
    needs: str = "term"


def _offered(plot: str, *first: str) -> tuple[str, ...]:
    """Each measure names the plot that offers it."""
    return (*first, *(name for name, measure in MEASURES.items() if measure.plot == plot))


REJECTIONS = ("power", "selection", "rejection", "size_adjusted_power")
PARTS, ENDINGS = _offered("bias_split"), ("on_boundary", "unusable")
ANY = (*REJECTIONS, "type1", "bias", *MEASURES, *ENDINGS)

PLOTS = {
    "power": Plot("Power", _offered("power", *REJECTIONS)),
    "contour": Plot("Power contours", REJECTIONS, contours(), GRID, factors=2, numeric=True),
    "type1": Plot("Type I error", ("type1",)),
    "bias": Plot("Bias and precision", _offered("bias", "bias")),
    "bias_split": Plot("The two parts of bias", PARTS[:1], curves(PARTS, "Bias")),
    "coverage": Plot("Coverage", _offered("coverage")),
    "zip": Plot("Zip plot of coverage", ("coverage",), zips(), PANEL, needs="zip_step"),
    "distribution": Plot(
        "Distribution of the estimates", ("mean",), histograms(), OVERLAID, needs="bin_step"
    ),
    "heatmap": Plot("Heat map", ANY, heat_map(), GRID, factors=2),
    "nested_loop": Plot("Nested-loop plot", ("rejection", *ANY), nested_loop(), (), factors=2),
    "convergence": Plot("Convergence", ENDINGS[:1], curves(ENDINGS, "Share of fits")),
}
_WILSON = "Bands and bars are 95% Wilson intervals."
_NORMAL = "Bands and bars are 95% Monte Carlo intervals."
CAPTIONS = {
    "power": f"The rejection rate where the null hypothesis is false. {_WILSON} "
    "The dashes mark 80%.",
    "contour": "Designs of equal power, interpolated between the cells that were run (dots).",
    "type1": f"The rejection rate where the null hypothesis is true. {_WILSON} "
    "The dashes mark alpha.",
    "bias": _NORMAL,
    "bias_split": "Bias from misspecification is the limit less the truth: more units do not "
    f"remove it. The rest is the mean estimate less the limit. {_NORMAL}",
    "coverage": f"{_WILSON} The dashes mark the nominal level.",
    "zip": "Intervals less the truth, ranked by how nearly they miss it, and thinned. The solid "
    "line across is the coverage, and the dashes are the nominal level.",
    "distribution": "The central 99% of the first replications. The dashes mark the truth.",
    "heatmap": "Where a measure has a nominal value, blue is above it and orange below.",
    "nested_loop": "Every cell, side by side. The steps below give each factor's level, rising in "
    "order.",
    "convergence": "Fits on a boundary are usable. Those that failed or did not converge are not, "
    f"and are left out of every measure. {_WILSON}",
}
