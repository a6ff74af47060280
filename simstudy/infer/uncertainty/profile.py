"""Profile-likelihood intervals, for any estimator that has a likelihood.

They are those of the full likelihood about its own maximum, also for a REML fit.
"""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from simstudy.fit.partial_correlations import conditioning, from_partial, to_partial
from simstudy.fit.result import Ending, Fits, Likelihood
from simstudy.infer.uncertainty.intervals import ANY, CORRELATION, POSITIVE
from simstudy.model.parameters import Kind, Parameter
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.differences import from_values
from simstudy.numeric.optimizer import maximize

# In standard errors, as is all in the working coordinates.
DIFFERENCE, PRECISION, FLAT, FARTHEST = 2e-3, 1e-5, 1e-3, 1e9
PASSES = 60
# A singular matrix of correlations may be impossible once rounded, and a residual variance of 0.
INSIDE, ABOVE_ZERO = 1e-7, 1e-5


@np.errstate(all="ignore")
def profile_limits(fits: Fits, columns: Sequence[int], alpha: float) -> tuple[Floats, Floats]:
    """The lower and upper limits, (sets, columns); NaN where the search fails."""
    ends = np.full((2, len(fits.ending), len(columns)), np.nan)
    sets = np.flatnonzero(fits.ending <= Ending.BOUNDARY)
    if len(sets) and columns:
        assert fits.likelihood is not None
        likelihood, z = fits.likelihood(), -NormalDist().inv_cdf(alpha / 2)
        estimate, se = fits.estimate[sets], np.sqrt(np.linalg.diagonal(fits.covariance))[sets]
        for place, column in enumerate(columns):
            surface = _Surface(likelihood, sets, fits.parameters, column, estimate, se)
            point, top = surface.climb(np.arange(len(sets)), surface.start)
            estimate = surface.natural(np.arange(len(sets)), point)
            ends[:, sets, place] = _search(surface, point, top, z).reshape(-1, 2).T
        ends[:, np.isnan(fits.estimate[:, columns])] = np.nan
    return ends[0], ends[1]


class _Surface:
    """The likelihood in coordinates without bounds, of which `column` sets that parameter alone.

    A variance is a square. A partial correlation is the sine of an angle.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        sets: Ints,
        parameters: Sequence[Parameter],
        column: int,
        estimate: Floats,
        se: Floats,
    ) -> None:
        self.likelihood, self.sets, self.column = likelihood, sets, column
        self.squares = np.array([p.kind in (Kind.VARIANCE, Kind.POSITIVE) for p in parameters])
        self.angles = np.array([p.kind == Kind.CORRELATION for p in parameters])
        self.steps = conditioning(parameters, parameters[column])
        # The boundary of theta is at infinity, so its reciprocal stands in.
        self.inverted = np.array([p.kind == Kind.POSITIVE and not p.group for p in parameters])
        se = np.where(self.inverted, np.nan_to_num(se / estimate**2, nan=0.1, posinf=0.1), se)
        estimate = np.where(self.inverted, 1 / estimate, estimate)
        # Starting a little inside keeps the differences off the boundary's flat spots.
        values = np.where(self.angles, 0.999 * np.nan_to_num(estimate), estimate)
        to_partial(values.T, self.steps)
        root = np.sqrt(np.abs(values))
        working = np.where(self.angles, np.arcsin(np.clip(values, -1, 1)), values)
        self.unit = np.where(self.squares, np.sqrt(np.abs(values) + se) - root, se)
        self.unit[:, self.angles] = np.clip(np.nan_to_num(se[:, self.angles], nan=1), 0.01, 0.5)
        self.start = np.where(self.squares, root, working) / self.unit

    def natural(self, problems: Ints, points: Floats) -> Floats:
        values = points * self.unit[problems]
        values[:, self.squares] **= 2
        values[:, self.squares] += ABOVE_ZERO * self.unit[problems][:, self.squares] ** 2
        values[:, self.inverted] **= -1
        values[:, self.angles] = np.sin(values[:, self.angles]) * (1 - INSIDE)
        from_partial(values.T, self.steps)
        return values

    def room(self, problems: Ints, points: Floats, side: Floats) -> Floats:
        """How far the column can go to each side, once its points are folded into one period."""
        own, unit = points[:, self.column], self.unit[problems, self.column]
        if self.angles[self.column]:
            own[:] = np.arcsin(np.sin(own * unit)) / unit
            return np.pi / 2 / unit - side * own
        if self.squares[self.column]:
            own[:] = np.abs(own)
        return np.where(self.squares[self.column] & (side < 0), own, FARTHEST)

    def climb(self, problems: Ints, start: Floats, hold: bool = False) -> tuple[Floats, Floats]:
        """The points and heights of maxima over all coordinates, or over all but the column's.

        The height is minus infinity where none is found.
        """
        free = np.flatnonzero((np.arange(start.shape[1]) != self.column) | (not hold))

        def value(rows: Ints, moved: Floats) -> Floats:
            points = start[rows]
            points[:, free] = moved
            return self.likelihood(self.sets[problems[rows]], self.natural(problems[rows], points))

        objective = from_values(value, DIFFERENCE)
        found = maximize(objective, start[:, free], tolerance=1e-7, noise=1e-8, max_passes=PASSES)
        point = start.copy()
        point[:, free] = found.point
        # At a singular matrix some angles have no effect, and the optimiser wanders along them.
        level = (np.abs(found.gradient) < FLAT).all(axis=1)
        return point, np.where(found.converged | level, found.value, -np.inf)


def _search(surface: _Surface, point: Floats, top: Floats, z: float) -> Floats:
    """Each set's two limits in turn, where the root of the deviance reaches z."""
    column, problems = surface.column, np.arange(len(top)).repeat(2)
    side = np.tile([1.0, -1.0] if surface.inverted[column] else [-1.0, 1.0], len(top))
    ends = POSITIVE if surface.squares[column] else CORRELATION if surface.angles[column] else ANY
    point, top, limit = point[problems], top[problems], np.full(len(problems), np.nan)
    roots = _Secant(z, surface.room(problems, point, side))
    centre, open_ = point[:, column].copy(), np.flatnonzero(np.isfinite(top))
    for _ in range(PASSES):
        if not len(open_):
            break
        point[:, column] = centre + side * roots.distance
        found, height = surface.climb(problems[open_], point[open_], hold=True)
        root = np.sqrt(2 * np.maximum(top[open_] - height, 0))
        # Beyond the limit lie other, lower ridges, so only points inside it serve as starts.
        point[open_[root < z]] = found[root < z]
        at_end = (root < z) & (roots.distance >= roots.room)[open_]
        values = surface.natural(problems[open_], found)[:, column]
        done = roots.advance(open_, root) | at_end
        limit[open_[done]] = np.where(at_end, np.take(ends, open_ % 2), values)[done]
        open_ = open_[~done]
    return limit


class _Secant:
    """Bracketed searches for the distance at which a function that rises from 0 reaches z."""

    def __init__(self, z: float, room: Floats) -> None:
        self.z, self.room, self.distance = z, room, np.minimum(z, room)
        self.inner, self.last_distance, self.last_value = np.zeros((3, len(room)))
        self.outer = np.full(len(room), np.inf)

    def advance(self, open_: Ints, value: Floats) -> Bools:
        """Take the values at the present distances, say which are found, and move the others."""
        z, here = self.z, self.distance[open_]
        inner = self.inner[open_] = np.where(value < z, here, self.inner[open_])
        outer = np.where(value < z, self.outer[open_], here)
        slope = (value - self.last_value[open_]) / (here - self.last_distance[open_])
        guess = here + (z - value) / slope
        # A bracket that closes short of z had its outer end on a lower ridge: open it again.
        outer[(outer < 1.001 * inner) & (z - value > 0.02)] = np.inf
        self.outer[open_] = outer
        sound = (guess > inner) & (guess < np.minimum(outer, 4 * here))
        guess = np.where(sound, guess, np.minimum((inner + outer) / 2, 4 * here))
        self.last_distance[open_], self.last_value[open_] = here, value
        self.distance[open_] = np.minimum(guess, self.room[open_])
        return np.abs(value - z) < np.where(outer - inner < 1e-9, 0.02, PRECISION)
