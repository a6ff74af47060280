"""Which plots there are, in the order of the page."""

from collections.abc import Callable
from typing import NamedTuple

from simstudy.report.figure import Spec
from simstudy.report.study_plots.curves import curves, nested_loop
from simstudy.report.study_plots.grids import contours, heat_map
from simstudy.report.study_plots.replications import histograms, zips
from simstudy.summarize.measures import MEASURES

LINES, GRID = ("x", "color", "column", "row"), ("x", "y", "column", "row")


class Plot(NamedTuple):
    title: str
    caption: str
    # The first that has values is the default.
    measures: tuple[str, ...]
    draw: Callable[[], Spec] = curves
    # Filled in this order.
    roles: tuple[str, ...] = LINES
    # How many of the roles must have a factor, and whether those must be numbers.
    factors: int = 0
    numeric: bool = False
    # The column in which a row must have a value, beside the measure.
    needs: str = "term"


def _offered(plot: str, *first: str) -> tuple[str, ...]:
    """Each measure names the plot that offers it."""
    return tuple(dict.fromkeys([*first, *(n for n, m in MEASURES.items() if m.plot == plot)]))


REJECTIONS = ("power", "selection", "rejection", "size_adjusted_power")
BIAS_PARTS, ENDINGS = _offered("bias_split"), ("on_boundary", "unusable")
ANY = tuple(dict.fromkeys([*REJECTIONS, "type1", "bias", *MEASURES, *ENDINGS]))
WILSON = "Bands and bars are 95% Wilson intervals."
NORMAL = "Bands and bars are 95% Monte Carlo intervals."

PLOTS = {
    "power": Plot(
        "Power",
        f"The rejection rate where the null hypothesis is false. {WILSON} The dashes mark 80%.",
        _offered("power", *REJECTIONS),
    ),
    "contour": Plot(
        "Power contours",
        "Designs of equal power, interpolated between the cells that were run (dots).",
        REJECTIONS,
        contours,
        GRID,
        factors=2,
        numeric=True,
    ),
    "type1": Plot(
        "Type I error",
        f"The rejection rate where the null hypothesis is true. {WILSON} The dashes mark alpha.",
        ("type1",),
    ),
    "bias": Plot("Bias and precision", NORMAL, _offered("bias", "bias")),
    "bias_split": Plot(
        "The two parts of bias",
        "Bias from misspecification is the limit less the truth: more units do not remove it. "
        f"The rest is the mean estimate less the limit. {NORMAL}",
        BIAS_PARTS[:1],
        lambda: curves(BIAS_PARTS, "'Bias'"),
    ),
    "coverage": Plot(
        "Coverage", f"{WILSON} The dashes mark the nominal level.", _offered("coverage")
    ),
    "zip": Plot(
        "Zip plot of coverage",
        "Intervals less the truth, ranked by how nearly they miss it, and thinned. The solid "
        "line across is the coverage, and the dashes are the nominal level.",
        ("coverage",),
        zips,
        ("column", "row"),
        needs="zip_step",
    ),
    "distribution": Plot(
        "Distribution of the estimates",
        "The central 99% of the first replications. The dashes mark the truth.",
        ("mean",),
        histograms,
        ("column", "color", "row"),
        needs="bin_step",
    ),
    "heatmap": Plot(
        "Heat map",
        "Where a measure has a nominal value, blue is above it and orange below.",
        ANY,
        heat_map,
        GRID,
        factors=2,
    ),
    "nested_loop": Plot(
        "Nested-loop plot",
        "Every cell, side by side. The steps below give each factor's level, rising in order.",
        tuple(dict.fromkeys(["rejection", *ANY])),
        nested_loop,
        roles=(),
        factors=2,
    ),
    "convergence": Plot(
        "Convergence",
        "Fits on a boundary are usable. Those that failed or did not converge are not, and are "
        f"left out of every measure. {WILSON}",
        ENDINGS[:1],
        lambda: curves(ENDINGS, "'Share of fits'"),
    ),
}
