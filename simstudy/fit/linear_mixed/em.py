"""EM's steps, which find starts for Newton's method where `un` residuals are all of V.

Such a step takes one gradient, where Newton's takes one for each of the many parameters. Where the
likelihood has no maximum, they end in a singular S, and so in NaN.
"""

import numpy as np

from simstudy.fit.linear_mixed.engine import Engine
from simstudy.fit.linear_mixed.general.engine import General
from simstudy.fit.linear_mixed.general.passes import GRADIENT
from simstudy.model.grouping import batch_codes
from simstudy.model.structures.unstructured import CholeskyForm
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.blocks import block_sums, bounds_of
from simstudy.numeric.linalg import semidefinite_factors

# The first is a step relative to S, and the second a distance.
SETTLED, SAME_PLACE, FEWEST_STEPS = 1e-6, 0.05, 30
# Each scout starts with a faint variance along one direction, which then decides the coefficients.
SCOUTS, KEPT_SCOUTS, FAINT = 32, 2, 1e-3


class Em:
    def __init__(self, engine: General, form: CholeskyForm) -> None:
        self.problem, self.passes, self.form = engine.problem, engine.passes, form
        self.subject = self.problem.design.groupings[0]

    @classmethod
    def of(cls, engine: Engine) -> "Em | None":
        design, form = engine.problem.design, engine.problem.residual
        if isinstance(engine, General) and isinstance(form, CholeskyForm):
            return None if design.random or design.scale else cls(engine, form)
        return None

    def is_identified(self) -> Bools:
        """Where that is sure: a change of V that X can hide has a rank of 2 p at most."""
        sizes = np.bincount(batch_codes(self.subject, self.problem.design.bounds))
        complete = block_sums(1.0 * (sizes == self.form.order), bounds_of(self.subject.counts))
        return complete > 2 * self.problem.n_fixed

    def settle(self, sets: Ints) -> Floats:
        return self._climb(sets, np.eye(self.form.order)[None])[0][:, 0]

    def scout(self, sets: Ints, ended: Floats) -> Floats:
        """The highest points that scouts reach away from where a search ended, or else NaN."""
        order, turns = self.form.order, np.arange(1, SCOUTS + 1) ** 2
        axes = np.sin(2 * np.pi * np.outer(turns, np.sqrt(np.arange(order) + 2.3)))
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
        starts = np.eye(order) - (1 - FAINT) * axes[:, :, None] * axes[:, None]
        ends, deviance = self._climb(sets, starts, self.form.matrix(ended))
        return np.take_along_axis(ends, deviance.argsort(kind="stable")[:, :KEPT_SCOUTS, None], 1)

    def _climb(self, sets: Ints, starts: Floats, homes: Floats | None = None) -> tuple[Floats, ...]:
        """Where each start leads in each data set, and the deviance. NaN if that is near home."""
        owners, own = np.arange(len(sets)).repeat(len(starts)), np.tile(starts, (len(sets), 1, 1))
        ends, deviance, active = own.copy(), np.empty(len(own)), np.arange(len(own))
        for _ in range(max(self.form.size, FEWEST_STEPS)):
            if not len(active):
                break
            found = self.passes.run(GRADIENT, sets[owners[active]], own.reshape(len(own), -1))
            steps = own @ found.gradient.reshape(own.shape)
            steps /= self.subject.counts[sets[owners[active]], None, None]
            own -= steps @ own
            own = (own + own.mT) / 2
            if homes is not None:
                own[np.abs(own - homes[owners[active]]).max((1, 2)) < SAME_PLACE] = np.nan
            ends[active], deviance[active] = own, found.terms.sum(1) + 0 * own[:, 0, 0]
            going = ((steps * steps.mT).sum((1, 2)) > SETTLED**2) & np.isfinite(deviance[active])
            active, own = active[going], own[going]
        points = semidefinite_factors(ends)[:, self.form.rows, self.form.columns]
        return points.reshape(len(sets), len(starts), -1), deviance.reshape(len(sets), -1)
