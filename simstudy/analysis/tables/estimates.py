"""What every fit has: its parameters and what follows from them, how it ended, and its rows."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.model_at import ModelAt, intraclass_correlations, mixed_r_squared
from simstudy.errors import InputError, SimstudyError
from simstudy.fit.basis import orthonormal
from simstudy.fit.result import STATUSES, Ending
from simstudy.fit.two_step import identified_subjects
from simstudy.infer.analyse import model_outcome
from simstudy.infer.fitted import Fitted
from simstudy.infer.outcome import MEASURES
from simstudy.infer.requirements import require_likelihood
from simstudy.infer.terms import PREFIXES, with_intercept
from simstudy.infer.uncertainty.profile import profile_limits
from simstudy.model.data import Batch, is_missing
from simstudy.model.design import Design
from simstudy.model.families import FAMILIES
from simstudy.model.keys import one_of
from simstudy.model.naming import category_prefixes
from simstudy.model.parameters import Kind, Parameter
from simstudy.model.spec import ModelSpec
from simstudy.model.spelling import find_name, match_name
from simstudy.numeric.arrays import Floats

# What has no value is NaN in a table, without numpy's warning.
quietly = np.errstate(all="ignore")


def frame(index: Iterable[Any], columns: Any, name: str = "term") -> pd.DataFrame:
    return pd.DataFrame(columns, index=pd.Index(list(index), name=name))


def first(batched: Any) -> dict[str, Any]:
    """The one data set's entry of each array in a mapping or a named tuple."""
    named = batched if isinstance(batched, dict) else batched._asdict()
    return {name: values[0] for name, values in named.items()}


class Estimates:
    def __init__(
        self, data: pd.DataFrame, batch: Batch, fitted: Fitted, alpha: float, path: Path | None
    ) -> None:
        self.data, self.batch, self.fitted, self.alpha, self.path = data, batch, fitted, alpha, path
        self.spec, self.design, self.fits = fitted.spec, fitted.design, fitted.fits
        outcome = model_outcome(fitted, alpha)
        self.terms = frame(fitted.names, {name: getattr(outcome, name)[0] for name in MEASURES})
        self.status, self.reason = STATUSES[outcome.status[0]], outcome.reasons[outcome.reason[0]]
        self.loglik, self.usable = float(outcome.loglik[0]), bool(outcome.usable[0])
        if self.fits.ending[0] == Ending.RANK_DEFICIENT:
            self.reason += _repeated_columns(self.design)
        self.dropped = _dropped_rows(self.spec, batch, self.design)
        groups = [*self.design.groupings, *filter(None, [self.design.cluster])]
        self.n_units = {group.name: int(group.counts[0]) for group in groups}
        self._used = np.arange(batch.n_rows)[self.design.kept]
        if self.spec.method == "two_step" and self.usable:
            subjects = identified_subjects(self.design)
            self.n_units[groups[0].name] = int(subjects.sum())
            self._used = self._used[subjects[groups[0].codes]]
        self.n_obs, self.n_dropped = len(self._used), batch.n_rows - len(self._used)
        if left_out := int(self.design.bounds[1]) - self.n_obs:
            self.dropped["a subject whose own regression is not identified"] = left_out

    @property
    def rows(self) -> pd.DataFrame:
        """The rows of `data` that were used."""
        return self.data.iloc[np.sort(self._used)]

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """Of the estimates."""
        return pd.DataFrame(self.fitted.covariance[0], self.terms.index, self.terms.index)

    @quietly
    def ratios(self) -> pd.DataFrame:
        """The exponent of each coefficient on a log scale: variance, odds and rate ratios."""
        meanings = dict.fromkeys([Kind.SCALE, Kind.BETWEEN, Kind.SCALE_BETWEEN], "variance")
        if self.spec.family != "gaussian":
            meanings[Kind.LOCATION] = "odds" if FAMILIES[self.spec.family].has_levels else "rate"
        of = {p.name: meanings[p.kind] for p in self._but_intercepts() if p.kind in meanings}
        table = np.exp(self.terms.loc[list(of), ["estimate", "lower", "upper"]])
        return table.rename(columns={"estimate": "ratio"}).assign(of=list(of.values()))

    @quietly
    def r_squared(self) -> dict[str, float]:
        """`plain` and `adjusted` for a regression; otherwise `marginal` and `conditional`."""
        if self.spec.family != "gaussian" or self.spec.method == "two_step":
            raise InputError("R-squared needs a gaussian model with estimates of its variances")
        model = self._at_estimates()
        return _regression_r_squared(model) if self.spec.is_regression else mixed_r_squared(model)

    @quietly
    def icc(self) -> dict[str, float]:
        """Each grouping's share of the variance that the fixed effects leave.

        Outside the Gaussian family it is the latent ICC, on the scale of the link.
        """
        if self.spec.method == "two_step":
            raise InputError("the ICC needs a model with estimates of its variances")
        return intraclass_correlations(self._at_estimates())

    def profile(self, *names: str) -> pd.DataFrame:
        """Profile intervals, of the ML fit, for these parameters or for all."""
        self._require_likelihood()
        every = self.fitted.names
        chosen = [match_name(name, every) for name in names] or every
        lower, upper = profile_limits(self.fits, [every.index(n) for n in chosen], self.alpha)
        return frame(chosen, {"lower": lower[0], "upper": upper[0]})

    def effects(self, group: str | None = None) -> pd.DataFrame:
        """The predicted random effects and their errors, by unit of one grouping or of all."""
        if self.fits.predict_effects is None or not self.spec.groups:
            method = self.spec.method
            raise InputError(f"this model, fitted by {method}, predicts no random effects")
        self._require_convergence("no random effects")
        labels = {grouping.name: grouping.labels or () for grouping in self.design.groupings}
        tables = {name: frame(labels[name], own, "unit") for name, own in self._predicted.items()}
        if group is None:
            return pd.concat(tables, names=["group"])
        return tables[find_name(group, tables) or one_of("group", tables)(group)]

    @property
    def draws(self) -> Floats:
        """For a fit by MCMC: (chains, draws, parameters)."""
        if self.fits.draws is None:
            raise InputError("only a fit by method='mcmc' has chains")
        return self.fits.draws[0]

    @quietly
    def chains(self) -> pd.DataFrame:
        """For a fit by MCMC: each parameter's R-hat, effective sizes and prior."""
        from simstudy.fit.mcmc.mixing import mixing_of
        from simstudy.fit.mcmc.priors import priors_of

        table = frame(self.fitted.names, first(mixing_of(self.draws[None])))
        return table.assign(prior=[p.describe(0) for p in priors_of(self.spec, self.design)])

    def to_arviz(self) -> Any:
        """For a fit by MCMC: the draws, as ArviZ's `InferenceData`."""
        draws = dict(zip(self.fitted.names, np.moveaxis(self.draws, -1, 0), strict=True))
        try:
            import arviz
        except ImportError:
            raise SimstudyError('exporting draws needs ArviZ: pip install "arviz<1"') from None
        return arviz.from_dict(draws)

    @cached_property
    def _predicted(self) -> dict[str, dict[str, Floats]]:
        """For each grouping, the columns of its effects and their errors."""
        assert self.fits.predict_effects
        columns: dict[str, dict[str, Floats]] = {}
        for group, names, estimate, se in self.fits.predict_effects():
            for place, name in enumerate(names):
                columns.setdefault(group, {})[name] = estimate[:, place]
                columns[group][f"se({name})"] = se[:, place]
        return columns

    def _but_intercepts(self) -> list[Parameter]:
        prefixes = [*category_prefixes(self.spec, self.design), "scale."]
        intercepts = [f"{prefix}Intercept" for prefix in prefixes]
        return [parameter for parameter in self.fits.parameters if parameter.name not in intercepts]

    def _at_estimates(self) -> ModelAt:
        if self.spec.family != "gaussian":
            self._require_convergence("nothing")
        return ModelAt(self.spec, self.design, self.fits.estimate[0])

    def _require_convergence(self, predicted: str) -> None:
        if self.fits.ending[0] > Ending.BOUNDARY:
            raise InputError(f"the fit did not converge, so it predicts {predicted}")

    def _require_likelihood(self) -> None:
        require_likelihood(str(self.spec.formula), self.spec)


def _dropped_rows(spec: ModelSpec, batch: Batch, design: Design) -> dict[str, int]:
    """How many rows each cause removed. A row counts once, under the first that applies."""
    left = np.ones(batch.n_rows, np.bool_)
    left[design.kept] = False
    causes = {f"missing {name}": is_missing(batch.columns[name]) for name in spec.columns}
    if spec.weights:
        causes["a weight of 0"] = np.asarray(batch.columns[spec.weights] == 0)
    no_trials = "no trials, or " if design.trials is not None else ""
    lagged = any("lag(" in str(formula) for formula in spec.formulas.values())
    causes[f"{no_trials}no earlier value for lag()" if lagged else "no trials"] = left.copy()
    counts = {}
    for cause, rows in causes.items():
        counts[cause] = int((left & rows).sum())
        left &= ~rows
    return {cause: count for cause, count in counts.items() if count}


def _repeated_columns(design: Design) -> str:
    """The names of the columns that make a design rank deficient, to end a sentence."""
    names = []
    for key, prefix in PREFIXES.items():
        matrix = with_intercept(design, key)
        factor = orthonormal(np.array(matrix.values), design.bounds).factor[0]
        names += [prefix + matrix.names[j] for j in np.flatnonzero(np.diagonal(factor) == 0)]
    return f" ({', '.join(names[:10])})" if names else ""


def _regression_r_squared(model: ModelAt) -> dict[str, float]:
    design, intercept = model.design, model.spec.formula.fixed.intercept
    outcome, (size, rows) = design.outcome_less_offset(), design.location.values.shape
    weights = np.ones(rows) if design.weights is None else design.weights
    centre = intercept * (weights @ outcome) / weights.sum()
    residuals = outcome - model.fixed(design.location.values)[:, 0]
    left = (weights @ residuals**2) / (weights @ (outcome - centre) ** 2)
    adjusted = 1 - left * (rows - intercept) / (rows - size)
    return {"plain": float(1 - left), "adjusted": float(adjusted)}
