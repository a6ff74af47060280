"""Run the built-in studies of linear and generalized models, and write docs/studies.md's tables.

    python -m scripts.studies [NAME ...]

The runs stay in results/, and resume. `rodriguez_goldman` fits data that are not in the
repository, from the folder that SIMSTUDY_REFERENCE names.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import simstudy
from scripts.pages import ROOT, across, fill_tables

PAGE = "docs/studies.md"
# Long and Ervin (1998), Table 6: sizes of the test of x3 by OLS, HC0 and HC3, by the rows.
LONG_ERVIN = {25: [0.146, 0.210, 0.066], 100: [0.203, 0.131, 0.083], 1000: [0.238, 0.069, 0.061]}
# Maas and Hox (2005): how often intervals of these terms miss, by the number of groups.
MAAS_HOX_TERMS = ["var(Intercept|group)", "var(x|group)", "var(residual)", "Intercept"]
MAAS_HOX = {
    ("wald", 30): [0.089, 0.088, 0.058, 0.064],
    ("wald", 50): [0.074, 0.072, 0.056, 0.057],
    ("wald", 100): [0.060, 0.057, 0.049, 0.053],
}
# Rodríguez (2008): the mean estimates of three slopes and two standard deviations.
RODRIGUEZ = {
    "ml": [0.983, 0.990, 1.039, 0.973, 0.979],
    "pql": [0.808, 0.806, 0.831, 0.432, 0.781],
    "mql": [0.738, 0.744, 0.771, 0.100, 0.732],
}
Tables = list[pd.DataFrame]


def beside(ours: pd.DataFrame, published: dict[object, list[float]]) -> pd.DataFrame:
    """Three decimals, and in brackets the published figure of each row that has one."""
    shown = ours.map("{:.3f}".format)
    for row, figures in published.items():
        shown.loc[row] += [f" ({figure:.3f})" for figure in figures]
    return shown


def robust_se(summary: pd.DataFrame) -> Tables:
    rows = summary.query("term == 'x3'").assign(missed=1 - summary.coverage)
    sizes = across(rows.query("errors == 'heteroscedastic'"), ["n"], "model", "missed")
    return [
        beside(sizes.loc[list(LONG_ERVIN), ["ols", "hc0", "hc3"]], LONG_ERVIN),
        across(rows.query("n == 25"), ["errors"], "model", "missed"),
    ]


def cluster_count(summary: pd.DataFrame) -> Tables:
    missed = 1 - across(summary, ["model", "groups"], "term", "coverage")[MAAS_HOX_TERMS]
    missed.columns = ["Intercept variance", "Slope variance", "Residual variance", "Intercept"]
    return [beside(missed.loc[["wald", "default"]], MAAS_HOX)]


def random_coefficients(summary: pd.DataFrame) -> Tables:
    rows = summary.query("term == 'mean_slope' or (term == 'time' and model != 'fixed_lines')")
    return [across(rows, ["slope", "design", "slope_var"], "model", "power").sort_index()]


def growth_dropout(summary: pd.DataFrame) -> Tables:
    rows = summary.query("term in ['urgency:time', 'rm_anova']")
    fitted = summary.query("interaction == 0.145 and model != 'anova'").set_index(["model", "term"])
    terms = fitted.query("term == 'urgency' or term.str.startswith('year')")
    terms = terms.assign(boundary=terms.boundary / terms.replications)
    return [
        across(rows, ["model"], "interaction", "power"),
        terms[["bias", "coverage", "power", "boundary"]],
    ]


def covariance_choice(summary: pd.DataFrame) -> Tables:
    growing = summary.correlation.map({"cs": "csh", "ar1": "arh1"}).astype(str)
    rows = summary.assign(true=growing.where(summary.growth > 0, summary.correlation.astype(str)))
    picks = rows.term.str.extract(r"(?P<criterion>\w+)\[(?P<picked>\w+)\]$")
    right = rows.join(picks).query("picked == true")
    return [
        across(rows.query("term == 'arm[drug]:time'"), ["true", "subjects"], "model", "power"),
        across(right, ["true", "subjects"], "criterion", "power"),
    ]


def crossed_ratings(summary: pd.DataFrame) -> Tables:
    rows = summary.query("slope == 0 and term in ['sensory', 'home[large]', 'product_effect']")
    return [across(rows, ["term", "model"], "products", "power")]


def pql_bias(summary: pd.DataFrame) -> Tables:
    rows = summary.query("variance == 4 and term in ['x', 'var(Intercept|id)']")
    return [across(rows, ["term", "model"], "cluster_size", "bias")]


def binary_trial(summary: pd.DataFrame) -> Tables:
    rows = summary.query("term in ['arm[drug]:sqrt(week)', 'likelihood_ratio']")
    return [across(rows, ["term", "attrition"], "interaction", "power")]


def overdispersion(summary: pd.DataFrame) -> Tables:
    rows = summary.query("effect == 0 and term in ['x', 'group', 'overdispersion']")
    return [across(rows, ["term", "model"], "theta", "power")]


def ordinal_as_linear(summary: pd.DataFrame) -> Tables:
    rows = summary.query("term == 'group:time'")
    return [across(rows, ["floor", "model"], "interaction", "power")]


def rodriguez_goldman(reference: Path) -> Tables:
    data = pd.read_csv(reference / "published" / "rodriguez_goldman_sim.csv")
    right = "chldcov + famcov + commcov + (1 | community) + (1 | family)"

    def mean_estimates(method: str) -> list[float]:
        estimates = pd.DataFrame(
            simstudy.fit(data, f"{y} ~ {right}", family="binomial", method=method).terms.estimate
            for y in data.filter(regex=r"^y\d+$")
        )
        slopes = estimates[["chldcov", "famcov", "commcov"]]
        variances = estimates[["var(Intercept|family)", "var(Intercept|community)"]]
        return [*slopes.mean(), *np.sqrt(variances).mean()]

    titles = ["Child slope", "Family slope", "Community slope", "Family SD", "Community SD"]
    methods = pd.Index(list(RODRIGUEZ), name="method")
    return [beside(pd.DataFrame(map(mean_estimates, methods), methods, titles), RODRIGUEZ)]


STUDIES: dict[str, Callable[[pd.DataFrame], Tables]] = {
    show.__name__: show
    for show in (
        robust_se,
        cluster_count,
        random_coefficients,
        growth_dropout,
        covariance_choice,
        crossed_ratings,
        pql_bias,
        binary_trial,
        overdispersion,
        ordinal_as_linear,
    )
}


def main(names: list[str]) -> None:
    for name in names or [*STUDIES, "rodriguez_goldman"]:
        if name != "rodriguez_goldman":
            summary = simstudy.run(name, output=ROOT / "results" / name).summary
            fill_tables(PAGE, name, STUDIES[name](summary))
        elif reference := os.environ.get("SIMSTUDY_REFERENCE"):
            fill_tables(PAGE, name, rodriguez_goldman(Path(reference)))
        else:
            print(f"{name} is left as it stands: SIMSTUDY_REFERENCE is not set", file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1:])
