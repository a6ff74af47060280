"""Tables of estimates and tests for one fit: the first row of each batched result."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from simstudy.errors import InputError, unknown
from simstudy.fit.result import Ending
from simstudy.infer.fitted import Fitted, FTest
from simstudy.infer.terms import term_variables
from simstudy.infer.tests.anova.entries import require_gaussian
from simstudy.infer.tests.anova.mean_squares import UNBALANCED, MeanSquares
from simstudy.infer.tests.anova.repeated_measures import CORRECTIONS, RepeatedMeasures
from simstudy.infer.tests.criteria import require_likelihood
from simstudy.infer.tests.hypotheses import contrast_rows, effect_rows, effects, parse_contrast
from simstudy.infer.tests.wald import contrast_measures, wald_z
from simstudy.infer.uncertainty.profile import profile_limits
from simstudy.model.data import Batch, Categorical, Column, label
from simstudy.model.expression import names_in
from simstudy.model.families import FAMILIES
from simstudy.model.parameters import Kind
from simstudy.model.prediction import location_columns
from simstudy.model.spelling import match_name
from simstudy.numeric.arrays import Floats

MAX_MEANS, MAX_PAIRED = 10_000, 100


def frame(index: Iterable[Any], columns: Any, name: str = "term") -> pd.DataFrame:
    return pd.DataFrame(columns, index=pd.Index(list(index), name=name))


def _first(measures: Mapping[str, Floats] | FTest) -> dict[str, Any]:
    named = measures._asdict() if isinstance(measures, FTest) else measures
    return {name: values[0] for name, values in named.items()}


def type_three_table(fitted: Fitted) -> pd.DataFrame:
    rows = {}
    for effect, (_, term, _) in effects(fitted.spec, fitted.design).items():
        if term != "Intercept":
            hypothesis, columns = effect_rows(effect, fitted.spec, fitted.design)
            rows[effect] = _first(fitted.joint(hypothesis, columns=columns))
    table = frame(rows, list(rows.values())).reindex(columns=FTest._fields)
    if fitted.spec.method in ("ols", "wls") and fitted.spec.se == "model":
        table.insert(0, "sum_sq", table["statistic"] * table["df"] * fitted.fits.estimate[0, -1])
    return table


def contrast_table(fitted: Fitted, texts: Sequence[str], alpha: float) -> pd.DataFrame:
    if not texts:
        raise InputError("expected one or more contrasts, such as 'arm[b] - arm[c]'")
    parsed = [contrast_rows([parse_contrast(text)], fitted.design) for text in texts]
    rows, null = (np.concatenate(part) for part in zip(*parsed, strict=True))
    found = (contrast_measures(fitted, rows[[i]], null[i], alpha) for i in range(len(rows)))
    return frame(texts, [{name: v.item() for name, v in row.items()} for row in found], "contrast")


def joint_test(fitted: Fitted, texts: Sequence[str]) -> pd.Series:
    contrasts = [parse_contrast(text) for text in texts]
    slopes = [name for name in fitted.names[: fitted.n_location] if not name.endswith("Intercept")]
    if not (contrasts or slopes):
        raise InputError("the model has no predictor to test")
    rows, null = contrast_rows(contrasts or [((name, 1.0),) for name in slopes], fitted.design)
    return pd.Series(_first(fitted.joint(rows, null)))


def marginal_means(
    fitted: Fitted,
    batch: Batch,
    by: Sequence[str],
    at: Mapping[str, Any],
    pairs: bool,
    alpha: float,
) -> pd.DataFrame:
    if fitted.spec.family == "multinomial":
        raise InputError("a multinomial model has no single mean: ask for its predictions")
    axes = grid_axes(fitted, batch, by, at, MAX_PAIRED if pairs else MAX_MEANS)
    grid = list(product(*axes.values()))
    points = dict(zip(axes, zip(*grid, strict=True), strict=True))
    rows = np.zeros((len(grid), len(fitted.names)))
    rows[:, : fitted.n_location] = location_columns(fitted.spec, batch, fitted.design, points).T
    index = pd.MultiIndex.from_tuples(grid, names=list(axes)) if len(axes) > 1 else None
    names = [", ".join(map(label, point)) or "overall" for point in grid]
    if pairs:
        rows = np.array([b - a for a, b in combinations(rows, 2)]).reshape(-1, len(fitted.names))
        index = pd.Index([f"{b} - {a}" for a, b in combinations(names, 2)], name="difference")
    elif index is None:
        index = pd.Index(*([*axes.values()] or [names]), name=next(iter(axes), None))
    if not len(rows):
        raise InputError("differences need at least two means")
    table = pd.DataFrame(_first(contrast_measures(fitted, rows, 0.0, alpha)), index)
    if not pairs:
        return table.drop(columns="p")
    from statsmodels.stats.multitest import multipletests

    return table.assign(p_holm=multipletests(table["p"], method="holm")[1])


def grid_axes(
    fitted: Fitted, batch: Batch, by: Sequence[str], at: Mapping[str, Any], most: int = MAX_MEANS
) -> dict[str, list[Any]]:
    """The values that each predictor takes in a table of means or predictions."""
    axes = {name: _predictor_levels(fitted, batch, name) for name in by if name not in at}
    axes |= {name: np.atleast_1d(values).tolist() for name, values in at.items()}
    if not 0 < (count := np.prod([float(len(values)) for values in axes.values()])) <= most:
        raise InputError(f"{count:,.0f} combinations of predictors: expected from 1 to {most:,}")
    return axes


def _predictor_levels(fitted: Fitted, batch: Batch, name: str) -> list[Any]:
    """A factor's levels, or a number's distinct values, in the rows that were used."""
    variables = fitted.spec.formula.fixed.variables
    valid = dict.fromkeys(column for v in variables for column in names_in(v.expression))
    if name in fitted.design.location.levels:
        return list(fitted.design.location.levels[name])
    if name not in valid:
        raise unknown("predictor", name, valid)
    return distinct_values(batch.columns[name][fitted.design.kept])


def distinct_values(column: Column) -> list[Any]:
    if isinstance(column, Categorical):
        return list(column.used_levels())
    return np.unique(column).tolist()


def ratio_table(fitted: Fitted, terms: pd.DataFrame) -> pd.DataFrame:
    meanings = dict.fromkeys([Kind.SCALE, Kind.BETWEEN, Kind.SCALE_BETWEEN], "variance")
    if fitted.spec.family != "gaussian":
        meanings[Kind.LOCATION] = "odds" if FAMILIES[fitted.spec.family].has_levels else "rate"
    slopes = (p for p in fitted.fits.parameters if not p.name.endswith("Intercept"))
    of = {
        parameter.name: meanings[parameter.kind]
        for parameter in slopes
        if parameter.kind in meanings
    }
    with np.errstate(over="ignore"):
        table = np.exp(terms.loc[list(of), ["estimate", "lower", "upper"]])
    return table.rename(columns={"estimate": "ratio"}).assign(of=list(of.values()))


def wald_z_table(fitted: Fitted) -> pd.DataFrame:
    columns = fitted.variance_parameters
    found = np.reshape([wald_z(fitted, column) for column in columns], (-1, 2))
    return frame((fitted.names[column] for column in columns), {"z": found[:, 0], "p": found[:, 1]})


def profile_table(fitted: Fitted, names: Sequence[str], alpha: float) -> pd.DataFrame:
    require_likelihood(str(fitted.spec.formula), fitted.spec)
    names = [match_name(name, fitted.names) for name in names] or fitted.names
    lower, upper = profile_limits(fitted.fits, [fitted.names.index(name) for name in names], alpha)
    return frame(names, {"lower": lower[0], "upper": upper[0]})


def effects_table(fitted: Fitted) -> pd.DataFrame:
    design, predict = fitted.design, fitted.fits.predict_effects
    if predict is None or not (design.random or design.scale_random):
        raise InputError(f"this model, fitted by {fitted.spec.method}, predicts no random effects")
    if fitted.fits.ending[0] > Ending.BOUNDARY:
        raise InputError("the fit did not converge, so it predicts no random effects")
    labels = {group.name: group.labels for group in design.groupings}
    groups: dict[str, dict[str, Floats]] = {}
    for group, names, estimate, se in predict():
        for place, name in enumerate(names):
            groups.setdefault(group, {}).update(
                {name: estimate[:, place], f"se({name})": se[:, place]}
            )
    units = {group: frame(labels[group] or (), columns) for group, columns in groups.items()}
    return pd.concat(units, names=["group", "unit"])


def repeated_table(fitted: Fitted) -> pd.DataFrame:
    require_gaussian(fitted.spec)
    layout, rows = RepeatedMeasures(fitted.design), {}
    for term, columns in layout.matrix.terms.items():
        if variables := term_variables(layout.matrix, columns):
            rows[term] = _first(layout.f_test(term)) | {"subjects": layout.subjects[0]}
            w, df, p, epsilon = layout.sphericity(variables)
            if df:
                rows[term] |= {"mauchly_w": w[0], "mauchly_p": p[0]}
                for name in CORRECTIONS[1:]:
                    rows[term][f"epsilon_{name}"] = epsilon[name][0]
                    rows[term][f"p_{name}"] = layout.f_test(term, name).p[0]
    return frame(rows, list(rows.values()))


def mean_square_table(fitted: Fitted) -> pd.DataFrame:
    require_gaussian(fitted.spec)
    layout = MeanSquares(fitted.design)
    if np.isnan(layout.df).any():
        raise InputError(UNBALANCED)
    df, mean_square, random = layout.df[0], layout.mean_square[0], layout.terms[layout.n_fixed :]
    table = frame(layout.terms, {"df": df, "sum_sq": df * mean_square, "mean_sq": mean_square})[1:]
    rows = []
    for term in layout.terms[1:-1]:
        weights = zip(layout.error_weights(term)[0].round(6), random, strict=True)
        error = " + ".join(f"{w:g} {name}".removeprefix("1 ") for w, name in weights if w)
        rows.append(_first(layout.f_test(term)) | {"error": error.replace("+ -1", "-")})
    tests = frame(layout.terms[1:-1], rows).reindex(columns=["error", "statistic", "den_df", "p"])
    return table.join(tests).assign(variance=pd.Series(layout.variances[0], random))
