"""A model's fits with the standard errors and df that its `se` and `df` keys ask for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy.fit.result import Fits
from simstudy.infer.small_sample import kenward_roger, satterthwaite, satterthwaite_rows
from simstudy.infer.uncertainty.counted_df import counted_df
from simstudy.infer.uncertainty.sandwich import Sandwich
from simstudy.model.design import Design
from simstudy.model.parameters import Kind
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats

COEFFICIENTS = (Kind.LOCATION, Kind.THRESHOLD, Kind.SCALE, Kind.BETWEEN, Kind.SCALE_BETWEEN)


@dataclass(frozen=True)
class Fitted:
    """`rows` are sums of the parameters: a matrix with one column for each parameter."""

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
    def variance_columns(self) -> list[int]:
        """Those of all the parameters that are not coefficients."""
        return [i for i, p in enumerate(self.fits.parameters) if p.kind not in COEFFICIENTS]

    @cached_property
    def covariance(self) -> Floats:
        if self._sandwich is None:
            return self.fits.covariance
        covariance, size = self.fits.covariance.copy(), self.n_location
        covariance[:, :size], covariance[:, :, :size] = 0, 0
        covariance[:, :size, :size] = self._sandwich.covariance
        return covariance

    @cached_property
    def df(self) -> Floats:
        """Of each parameter: infinite for a normal test, NaN where there is no test."""
        df = np.full(self.fits.estimate.shape, np.inf)
        df[:, self.variance_columns] = np.nan
        location = df[:, : self.n_location]
        if self.fits.df is not None:
            location[:] = self.fits.df
        elif self._estimates_df:
            location[:] = self._estimated_df(None)
        elif self.spec.df != "normal":
            location[:] = counted_df(self.spec, self.design, self.n_location)
        return df

    def row_df(self, rows: Floats) -> Floats:
        """(sets, rows). Unless they are estimated, the fewest among a row's coefficients."""
        if self._estimates_df and not rows[:, self.n_location :].any():
            return self._estimated_df(rows[:, : self.n_location])
        return np.stack([self.df[:, row != 0].min(1, initial=np.inf) for row in rows], axis=1)

    def joint_df(self, rows: Floats, columns: list[int]) -> tuple[Floats, Floats | float]:
        """The denominator df of the F test of all the rows, and a factor to scale F by.

        Unless they are estimated, the df are the fewest among the coefficients in `columns`.
        """
        if not self._estimates_df or rows[:, self.n_location :].any():
            return self.df[:, columns].min(axis=1), 1.0
        rows = rows[:, : self.n_location]
        if self._sandwich:
            return self._sandwich.hotelling(rows)
        assert self.fits.sensitivity
        if self.spec.df == "kenward_roger":
            return kenward_roger(self.fits.sensitivity, rows)
        return satterthwaite(self.fits.sensitivity, rows), 1.0

    @cached_property
    def _sandwich(self) -> Sandwich | None:
        return None if self.spec.se == "model" else Sandwich(self.spec, self.design, self.fits)

    @property
    def _estimates_df(self) -> bool:
        """Least squares has no sensitivity: its Satterthwaite df are the residual ones."""
        asked = self.spec.df in ("satterthwaite", "kenward_roger")
        return asked and bool(self._sandwich or self.fits.sensitivity)

    def _estimated_df(self, rows: Floats | None) -> Floats:
        """Of sums of the location's coefficients; with None, of each of them."""
        if self._sandwich is None:
            assert self.fits.sensitivity
            return satterthwaite_rows(self.fits.sensitivity, rows)
        rows = np.eye(self.n_location) if rows is None else rows
        return np.stack([self._sandwich.hotelling(row[None])[0] for row in rows], axis=1)
