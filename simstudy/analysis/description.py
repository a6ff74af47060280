"""What is said of a fit. One description gives the printed text and the page's tables."""

import math
from collections.abc import Mapping
from contextlib import suppress
from textwrap import indent
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.tables import Tables
from simstudy.errors import InputError
from simstudy.model.families import FAMILIES
from simstudy.model.parameters import Kind
from simstudy.report.markup import Grid

HEADINGS = {
    Kind.LOCATION: "Location",
    Kind.THRESHOLD: "Thresholds",
    Kind.SCALE: "Scale (log of the residual variance)",
    Kind.BETWEEN: "Between (log of the random intercept's variance)",
    Kind.SCALE_BETWEEN: "Scale between (log of the scale intercept's variance)",
}


class Description:
    """Tables stand under their headings. `further` holds results of the fit's methods."""

    def __init__(self, fit: Tables, further: Mapping[str, Any] | None = None) -> None:
        estimated = fit.terms["estimate"].notna().any()
        self.facts, self.notes = _facts(fit), _notes(fit) if estimated else []
        self.parameters, self.further = (
            {heading: _grid(table) for heading, table in tables.items()}
            for tables in (_parameter_tables(fit) if estimated else {}, further or {})
        )

    def __str__(self) -> str:
        parts = [
            "\n".join(f"{key + ':':<15}{value}" for key, value in self.facts.items()),
            *(_section(*table) for table in self.parameters.items()),
            "\n".join(self.notes),
            *(_section(*table) for table in self.further.items()),
        ]
        return "\n\n".join(filter(None, parts))


def _section(heading: str, grid: Grid) -> str:
    return f"{heading}\n{indent(str(grid), '  ')}" if grid.labels[0][1:] else f"{heading}: none"


def _parameter_tables(fit: Tables) -> dict[str, pd.DataFrame]:
    kinds, tables = pd.Series([p.kind for p in fit.fits.parameters], fit.terms.index), {}
    for kind, heading in HEADINGS.items():
        rows = fit.terms[kinds == kind]
        tables[heading] = rows.drop(columns="df") if np.isinf(rows["df"]).all() else rows
    sd = np.sqrt(fit.terms["estimate"][kinds == Kind.VARIANCE])
    tables["Variances and correlations"] = fit.terms.assign(sd=sd)[~kinds.isin(HEADINGS)]
    tables["Ratios"] = fit.ratios()
    if fit.spec.method == "mcmc":
        tables["Chains and priors"] = fit.chains()
    return {name: rows.dropna(axis=1, how="all") for name, rows in tables.items() if len(rows)}


def _grid(table: Any) -> Grid:
    """Of a data frame, of a named series as a column, or of any other mapping as a row."""
    if not isinstance(table, pd.DataFrame):
        named = isinstance(table, pd.Series) and table.name is not None
        table = table.to_frame() if named else pd.DataFrame([dict(table)], [""])
    levels = map(table.index.get_level_values, range(table.index.nlevels))
    numbers = [[name, *(_text(name, value) for value in column)] for name, column in table.items()]
    return Grid([[level.name or "", *map(str, level)] for level in levels], numbers)


def _text(column: str, value: Any) -> str:
    """Most numbers get four significant digits or more, and no exponent at ordinary sizes."""
    if not isinstance(value, float):
        return str(value)
    # A predictor may be called `p` too, and its random effects may be negative.
    if "p" in column.split("_") and value >= 0:
        return "<0.0001" if value < 1e-4 else f"{value:.4f}"
    if value == 0 or not math.isfinite(value):
        return "" if math.isnan(value) else f"{value:zg}"
    if column in ("df", "den_df"):
        return f"{value:.1f}".removesuffix(".0")
    size = math.floor(math.log10(abs(value)))
    return f"{value:.{max(3 - size, 0 if size > 3 else 2)}f}" if -5 < size < 9 else f"{value:.3e}"


def _facts(fit: Tables) -> dict[str, str]:
    """What was fitted, to which rows, and how it ended."""
    spec = fit.spec
    lines = {key.replace("_", " ").capitalize(): str(text) for key, text in spec.formulas.items()}
    if spec.residual:
        over = f" over {spec.residual.time}" if spec.residual.time else ""
        subject = ":".join(spec.residual.subject)
        lines["Residual"] = f"{spec.residual.structure}{over} within {subject}"
    lines["Fit"] = f"{spec.family}, by {spec.method}"
    if nodes := spec.nagq if fit.fits.nodes is None else fit.fits.nodes[0]:
        lines["Fit"] += " (Laplace)" if nodes == 1 else f" (adaptive quadrature, {nodes} nodes)"
    if spec.weights:
        lines["Fit"] += f", weighted by {spec.weights}"
    if fit.design.categories:
        lines["Outcome"] = FAMILIES[spec.family].describe(fit.design.categories)
    units = "".join(f"; {count:,} units of {name}" for name, count in fit.n_units.items())
    lines["Rows"] = f"{fit.n_obs:,} used{units}"
    if fit.dropped:
        causes = ", ".join(f"{count:,} with {cause}" for cause, count in fit.dropped.items())
        lines["Dropped"] = f"{fit.n_dropped:,} of {len(fit.data):,} rows: {causes}"
    lines["Status"] = fit.status + f" ({fit.reason})" * bool(fit.reason)
    return lines


def _summaries(fit: Tables) -> dict[str, dict[str, float]]:
    """Those of the one-line summaries that this model has."""
    found = {}
    for name in ("criteria", "r_squared", "icc"):
        with suppress(InputError):
            found[name] = getattr(fit, name)()
    return {name: values for name, values in found.items() if values}


def _notes(fit: Tables) -> list[str]:
    spec, summaries, lines = fit.spec, _summaries(fit), []
    if criteria := summaries.pop("criteria", None):
        listed = ", ".join(f"{name.upper()} {value:.2f}" for name, value in criteria.items())
        kinds = {"reml": "Restricted log-likelihood", "mcmc": "Log-likelihood at the means"}
        kind = kinds.get(spec.method, "Log-likelihood")
        lines.append(f"{kind} {fit.loglik:.3f}; {listed}")
    for name, values in summaries.items():
        listed = ", ".join(f"{key} {value:.3f}" for key, value in values.items())
        lines.append(f"{'ICC' if name == 'icc' else 'R-squared'}: {listed}")
    how = f"standard errors: {spec.se}; df: {spec.df}; variances' intervals: {spec.interval}"
    how = "posterior means, standard deviations and quantiles" if spec.method == "mcmc" else how
    return [*lines, f"{100 * (1 - fit.alpha):g}% intervals; {how}"]


def record(fit: Tables) -> dict[str, Any]:
    """The same as plain data, for programs."""
    spec = fit.spec
    model = {key: str(formula) for key, formula in spec.formulas.items()}
    model |= {key: getattr(spec, key) for key in ("family", "method", "se", "df", "interval")}
    facts = {"model": model, "categories": list(fit.design.categories)}
    names = (
        "status",
        "reason",
        "n_obs",
        "n_units",
        "n_dropped",
        "dropped",
        "alpha",
        "loglik",
        "terms",
    )
    return plain(facts | {name: getattr(fit, name) for name in names} | _summaries(fit))


def plain(value: Any) -> Any:
    """Tables become lists of records. JSON has no NaN or infinity, so they become null."""
    if isinstance(value, pd.DataFrame):
        table = value.reset_index(allow_duplicates=True)
        for name in table.columns[table.columns.duplicated()]:
            raise InputError(f"JSON cannot hold two columns called '{name}': rename the predictor")
        value = table.to_dict("records")
    if isinstance(value, dict | pd.Series):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
