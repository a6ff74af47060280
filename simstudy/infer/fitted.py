"""A model's fits with the standard errors and df that its `se` and `df` keys ask for."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from simstudy.fit.result import Fits, Sensitivity
from simstudy.infer.uncertainty import counted_df
from simstudy.infer.uncertainty.sandwich import Sandwich
from simstudy.model.design import Design
from simstudy.model.parameters import Kind
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats
from simstudy.numeric.linalg import inverses

COEFFICIENTS = (Kind.LOCATION, Kind.THRESHOLD, Kind.SCALE, Kind.BETWEEN, Kind.SCALE_BETWEEN)
COUNTED = ("residual", "between_within", "containment")


class FTest(NamedTuple):
    """One entry for each data set. With an infinite `den_df`, `df` times F is a chi-square."""

    statistic: Floats
    df: Floats
    den_df: Floats
    p: Floats


def f_test(statistic: Floats, df: Floats | float, den_df: Floats) -> FTest:
    from scipy.special import chdtrc, fdtrc

    p = np.where(np.isinf(den_df), chdtrc(df, df * statistic), fdtrc(df, den_df, statistic))
    return FTest(statistic, np.broadcast_to(np.float64(df), p.shape), den_df, p)


@dataclass(frozen=True)
class Fitted:
    """Contrasts are matrices with one column for each parameter."""

    spec: ModelSpec
    design: Design
    fits: Fits

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.fits.parameters)

    @cached_property
    def n_location(self) -> int:
        return sum(parameter.kind == Kind.LOCATION for parameter in self.fits.parameters)

    @property
    def variance_parameters(self) -> list[int]:
        """The columns of all that are not coefficients."""
        return [i for i, p in enumerate(self.fits.parameters) if p.kind not in COEFFICIENTS]

    @cached_property
    def sandwich(self) -> Sandwich | None:
        return None if self.spec.se == "model" else Sandwich(self.spec, self.design, self.fits)

    @cached_property
    def covariance(self) -> Floats:
        if self.sandwich is None:
            return self.fits.covariance
        covariance, size = self.fits.covariance.copy(), self.n_location
        covariance[:, :size], covariance[:, :, :size] = 0, 0
        covariance[:, :size, :size] = self.sandwich.covariance
        return covariance

    @cached_property
    def df(self) -> Floats:
        """Of each parameter: infinite for a normal test, NaN where there is no test."""
        df = np.empty(self.fits.estimate.shape)
        df[:] = [np.inf if p.kind in COEFFICIENTS else np.nan for p in self.fits.parameters]
        location = df[:, : self.n_location]
        if self.fits.df is not None:
            location[:] = self.fits.df.reshape(len(df), -1)
        elif self.spec.df in COUNTED:
            location[:] = counted_df.coefficient_df(self.spec, self.design, self.n_location)
        elif self.spec.df != "normal":
            location[:] = self._estimated_df(None)
        return df

    def contrast(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        """The estimate, standard error and df of each row: (sets, rows)."""
        estimate, covariance = self._combined(rows)
        se = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
        if self._estimates_df(rows):
            return estimate, se, self._estimated_df(rows[:, : self.n_location])
        return (
            estimate,
            se,
            np.stack([self.df[:, row != 0].min(1, initial=np.inf) for row in rows], axis=1),
        )

    def joint(
        self, rows: Floats, null: Floats | float = 0.0, columns: list[int] | None = None
    ) -> FTest:
        """Wald's test that the rows equal `null`. Counted df are the fewest among `columns`."""
        estimate, covariance = self._combined(rows)
        estimate -= null
        wald = (estimate[:, None, :] @ inverses(covariance) @ estimate[:, :, None])[:, 0, 0]
        location, scale = rows[:, : self.n_location], np.ones(len(wald))
        if not self._estimates_df(rows):
            den_df = self.df[:, columns or rows.any(axis=0)].min(axis=1)
        elif self.sandwich is not None:
            den_df, scale = self.sandwich.hotelling(location)
        else:
            from simstudy.infer.small_sample import kenward_roger, satterthwaite

            if self.spec.df == "kenward_roger":
                den_df, scale = kenward_roger(self._sensitivity, location)
            else:
                den_df = satterthwaite(self._sensitivity, location)
        return f_test(scale * wald / len(rows), len(rows), den_df)

    def _combined(self, rows: Floats) -> tuple[Floats, Floats]:
        # Leaving out unused parameters keeps out the NaN of a correlation on the boundary.
        used = np.flatnonzero(rows.any(axis=0))
        weights = np.ascontiguousarray(rows[:, used])
        estimate = np.ascontiguousarray(self.fits.estimate[:, used, None])
        covariance = np.ascontiguousarray(self.covariance[:, used[:, None], used])
        return (weights @ estimate)[..., 0], weights @ covariance @ weights.T

    def _estimates_df(self, rows: Floats) -> bool:
        estimated = self.spec.df not in (*COUNTED, "normal") and self.fits.df is None
        return estimated and not rows[:, self.n_location :].any()

    def _estimated_df(self, rows: Floats | None) -> Floats:
        if self.sandwich is None:
            from simstudy.infer.small_sample import satterthwaite_rows

            return satterthwaite_rows(self._sensitivity, rows)
        rows = np.eye(self.n_location) if rows is None else rows
        return np.stack([self.sandwich.hotelling(row[None])[0] for row in rows], axis=1)

    @property
    def _sensitivity(self) -> Sensitivity:
        assert self.fits.sensitivity is not None
        return self.fits.sensitivity
