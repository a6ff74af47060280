"""EM's steps, which find starts for Newton's method where `un` residuals are all of V.

Such a step takes one gradient, where Newton's takes one for each of the many parameters.
"""

import numpy as np

from simstudy.fit.linear_mixed.engine import Engine
from simstudy.fit.linear_mixed.general import General
from simstudy.fit.linear_mixed.passes import GRADIENT, Passes
from simstudy.model.structures.unstructured import CholeskyForm
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.linalg import semidefinite_factors

MOST_STEPS, SETTLED, NEARLY_SETTLED = 30, 1e-5, 1e-3
# Each scout starts with a faint variance along one direction, which then decides the coefficients.
SCOUTS, FAINT, SAME_PLACE = 32, 1e-3, 0.03


class Em:
    def __init__(self, passes: Passes, form: CholeskyForm, n_subjects: Ints) -> None:
        self.passes, self.form, self.n_subjects = passes, form, n_subjects

    @classmethod
    def of(cls, engine: Engine) -> "Em | None":
        if not isinstance(engine, General):
            return None
        design, form = engine.problem.design, engine.problem.residual
        if (
            design.random
            or design.scale
            or not (design.occasions and isinstance(form, CholeskyForm))
        ):
            return None
        return cls(engine.passes, form, design.occasions.subject.counts)

    def settle(self, sets: Ints, points: Floats) -> Floats:
        return self._points(self._climb(sets, self.form.matrix(points), SETTLED)[0])

    def scout(self, sets: Ints, ended: Floats) -> tuple[Floats, Bools]:
        """The highest point that the scouts reach, and whether all come to where a search ended."""
        order, turns = self.form.order, np.arange(1, SCOUTS + 1) ** 2
        axes = np.sin(2 * np.pi * np.outer(turns, np.sqrt(np.arange(order) + 2.3)))
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
        starts = np.eye(order) - (1 - FAINT) * axes[:, :, None] * axes[:, None]
        repeated, starts = np.repeat(sets, SCOUTS), np.tile(starts, (len(sets), 1, 1))
        ends, deviance = self._climb(repeated, starts, NEARLY_SETTLED)
        ends = ends.reshape(len(sets), SCOUTS, order, order)
        agree = np.abs(ends - self.form.matrix(ended)[:, None]).max((1, 2, 3)) < SAME_PLACE
        highest = np.nan_to_num(deviance, nan=np.inf).reshape(-1, SCOUTS).argmin(1)
        return self._points(ends[np.arange(len(sets)), highest]), agree

    def _climb(self, sets: Ints, matrices: Floats, tolerance: float) -> tuple[Floats, Floats]:
        """Move each S in place. Also gives the deviance before its last step."""
        active, deviance = np.arange(len(sets)), np.empty(len(sets))
        for _ in range(MOST_STEPS):
            own = matrices[active]
            found = self.passes.run(GRADIENT, sets[active], own.reshape(-1, self.form.order**2))
            steps = own @ found.gradient.reshape(own.shape) @ own
            steps /= self.n_subjects[sets[active], None, None]
            matrices[active], deviance[active] = own - steps, found.terms.sum(1)
            if not len(active := active[np.abs(steps).max((1, 2)) > tolerance]):
                break
        return matrices, deviance

    def _points(self, matrices: Floats) -> Floats:
        return semidefinite_factors(matrices)[:, self.form.rows, self.form.columns]
