"""A linear mixed model in standard units, and the maps between its three kinds of parameters.

The outcome's covariance is d V, with V = Z G Z' + R and R[i, j] = S[i, j] exp((w_i + w_j)' t / 2).
The dispersion d is profiled out where the model has one, and is otherwise 1.

- Points are the optimiser's working parameters: each random term's, the residual's, then t.
- Entries are G, S and t, laid flat. Kernels see only these.
- Values are the parameters that users see, after the location coefficients.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from simstudy.fit.basis import orthonormal
from simstudy.fit.cross_products import factorize
from simstudy.fit.random_effects import Effects, named_matrices, spans
from simstudy.fit.result import Ending
from simstudy.model.design import Design, Grouping
from simstudy.model.spec import ModelSpec
from simstudy.model.structures import form_of
from simstudy.model.structures.structure import of_kind
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.blocks import block_sums
from simstudy.numeric.linalg import lower_inverses

# In standard units, this stands in for a residual variance of 0, which has no inverse.
SMALLEST_VARIANCE = 1e-9
# The factor of precision that the columns may lose. M may be a small difference of their sums.
LARGEST_LOSS = 1e3


class Level(NamedTuple):
    """A grouping factor, and the place in G of all its terms' effects."""

    group: Grouping
    effects: slice


class Problem:
    """All its columns are times the root of the weights, so that these appear nowhere else.

    If it is `chained`, S spans two successive occasions, which imply all the others.
    """

    def __init__(self, design: Design, spec: ModelSpec, chained: bool = False) -> None:
        self.design, self.spec, self.restricted = design, spec, spec.method == "reml"
        self.n_rows = design.bounds[1:] - design.bounds[:-1]
        self.n_fixed = len(design.location.names)
        self.residual_df = self.n_rows - self.restricted * self.n_fixed
        root_weights = None if design.weights is None else np.sqrt(design.weights)
        self.effects = Effects(design.random, design.bounds, root_weights)
        self._place_effects()
        self._standardize(root_weights)
        structure, self.chained = spec.residual_structure, chained
        occasions = 2 if chained else len(design.occasions.labels) if design.occasions else 1
        # As a stated structure, iid keeps its variance among the points, where it can reach 0.
        self.residual = form_of(structure, occasions, not spec.residual or structure != "iid")
        self.open_ended = self.residual.structure.open_ended and structure != "iid"
        self._standardize_scale()
        self.profiled = not ("s" in self.residual.kinds or self.anchored)
        self.dispersion_df = self.residual_df * self.profiled
        self.forms = [*self.effects.forms, self.residual]
        n_slopes = len(self.scale) - self.anchored
        self.kinds = self.effects.kinds + self.residual.kinds + "f" * n_slopes
        self.spans = spans([*(form.size for form in self.forms), n_slopes])
        self.entry_spans = spans([self.n_effects**2, occasions**2, len(self.scale)])

    def _place_effects(self) -> None:
        terms = self.design.random
        self.places, self.levels, self.n_effects = [slice(0)] * len(terms), [], 0
        for name, group in self.design.random_groupings.items():
            first = self.n_effects
            for index, term in enumerate(terms):
                if term.group.name == name:
                    last = self.n_effects + len(term.effects.names)
                    self.places[index], self.n_effects = slice(self.n_effects, last), last
            self.levels.append(Level(group, slice(first, self.n_effects)))

    def _standardize(self, root_weights: Floats | None) -> None:
        design, self.log_weights = self.design, np.zeros(len(self.design))
        predictors = design.location.values
        outcome = design.outcome_less_offset()
        if root_weights is not None:
            predictors, outcome = predictors * root_weights, outcome * root_weights
            self.log_weights = block_sums(2 * np.log(root_weights), design.bounds)
        self.columns = factorize(predictors, outcome, design.bounds, LARGEST_LOSS)
        self.basis = np.ascontiguousarray(self.columns.factor)
        self.pivots = self.basis.diagonal(0, 1, 2)
        self.sd = self.pivots[:, -1] + (self.pivots[:, -1] == 0)
        order = sorted(range(len(self.places)), key=lambda term: self.places[term].start)
        parts = [self.effects.columns[term] for term in order] or [predictors[:0]]
        self.effect_columns = np.ascontiguousarray(np.vstack(parts) if order[1:] else parts[0])

    @cached_property
    def data(self) -> Floats:
        """The orthonormal columns of X and y, then Z."""
        data = np.vstack([*self.columns.table, self.effect_columns])
        orthonormal(data[: self.n_fixed + 1], self.design.bounds)
        return data

    def _standardize_scale(self) -> None:
        """An intercept becomes the dispersion. Without one, a last column undoes y's scaling."""
        scale = self.design.scale
        self.anchored = scale is not None and scale.names[0] != "Intercept"
        if scale is None:
            self.scale = np.empty((0, len(self.design.outcome)))
            self.scale_basis = np.empty((len(self.design), 0, 0))
            return
        columns, self.scale_basis = orthonormal(scale.values.copy(), self.design.bounds)
        self.scale = (
            np.vstack([columns, np.ones_like(columns[:1])]) if self.anchored else columns[1:]
        )

    def contrast(self, sets: Ints, location: Floats) -> Floats:
        """The c for which [X y] c are the residuals from these coefficients, in standard units."""
        basis = self.basis[sets]
        fitted = (location[:, :, None] * basis[:, :-1]).sum(1)
        return (basis[:, -1] - fitted) / self.sd[sets, None]

    def has(self, kind: str) -> Bools:
        """Which working parameters are of this kind."""
        return of_kind(self.kinds, kind)

    def ratios(self, points: Floats) -> Floats:
        """By what factor the largest effects exceed the residuals."""
        return np.abs(points[:, : self.effects.size]).max(1, initial=0)

    def faults(self) -> Ints:
        """Why a data set cannot be fitted, or `CONVERGED` if it can."""
        ending = self.columns.faults()
        if self.residual.order < self.residual.structure.least_levels:
            ending[ending == Ending.CONVERGED] = Ending.NOT_IDENTIFIED
        if self.design.scale:
            ending[~self.scale_basis.diagonal(0, 1, 2).all(1)] = Ending.RANK_DEFICIENT
        check = self.sd + self.log_weights
        for basis in (self.scale_basis, *self.effects.bases):
            check += basis.sum((1, 2))
        ending[~np.isfinite(check)] = Ending.NOT_FINITE
        few = self.n_rows <= self.n_fixed
        for level in self.levels:
            few |= level.group.counts < 2
        ending[few] = Ending.TOO_FEW_ROWS
        return ending

    def usual(self, sets: Ints) -> Floats:
        """An ordinary point for each data set, whatever its outcome's pattern."""
        points = np.zeros((len(sets), len(self.kinds)))
        points[:, : self.spans[-1].start] = np.concatenate([form.usual for form in self.forms])
        if self.anchored:
            means = block_sums(self.scale[:-1], self.design.bounds) / self.n_rows[:, None]
            points[:, self.spans[-1]] = means[sets] * 2 * np.log(self.sd[sets, None])
        return points

    def split(self, entries: Floats) -> tuple[Floats, Floats, Floats]:
        """Views of G, S and t."""
        effects, residual, scale = (entries[..., span] for span in self.entry_spans)
        lead, occasions = entries.shape[:-1], self.residual.order
        return (
            effects.reshape(*lead, self.n_effects, self.n_effects),
            residual.reshape(*lead, occasions, occasions),
            scale,
        )

    def blocks(self, entries: Floats) -> list[Floats]:
        """Views of each form's matrix, then of the free part of t."""
        effects, residual, scale = self.split(entries)
        free = scale[..., : len(self.scale) - self.anchored]
        return [*(effects[..., place, place] for place in self.places), residual, free]

    def _joined(self, sets: Ints, parts: list[Floats]) -> Floats:
        entries = np.zeros((*parts[-1].shape[:-1], self.entry_spans[-1].stop), parts[-1].dtype)
        for block, part in zip(self.blocks(entries), parts, strict=True):
            block[...] = part
        if self.anchored:
            entries[..., -1] = -2 * np.log(self.sd[sets])
        return entries

    def entries(self, sets: Ints, points: Floats) -> Floats:
        """Of points (..., sets, size), which may be complex."""
        *own, slopes = (points[..., span] for span in self.spans)
        matrices = [form.matrix(part) for form, part in zip(self.forms, own, strict=True)]
        return self._joined(sets, [*matrices, slopes])

    def pull_back(self, points: Floats, gradient: Floats) -> Floats:
        """A gradient by the points, from one by the entries."""
        *matrices, slopes = self.blocks(gradient)
        parts = zip(self.forms, self.spans, matrices, strict=False)
        pulled = [form.pull_back(points[..., span], by) for form, span, by in parts if form.size]
        return np.concatenate([*pulled, slopes], -1)

    def room_for(self, entries: Floats, moves: Floats) -> Floats:
        """What G lacks, if it is near its boundary, to stay valid a move forth and a move back."""
        ends = self.split(np.stack([entries + moves, entries - moves]))[0]
        values, vectors = np.linalg.eigh(np.where(np.isfinite(ends), ends, 0.0))
        return (vectors * np.maximum(-values, 0)[..., None, :] @ vectors.mT).sum(0)

    def near(self, entries: Floats) -> Floats:
        """Points close to entries that may be invalid."""
        *matrices, slopes = self.blocks(entries)
        parts = zip(self.forms, matrices, strict=True)
        return np.concatenate([*(form.near(part) for form, part in parts if form.size), slopes], -1)

    def values(self, sets: Ints, entries: Floats, log_dispersion: Floats) -> Floats:
        """Of entries (..., sets, count), which may be complex."""
        *effects, residual, scale = self.blocks(entries)
        log_variance = (log_dispersion + 2 * np.log(self.sd[sets]))[..., None]
        variance = np.exp(log_variance)[..., None]
        first = self.residual.structure.values(residual * variance)
        if self.design.scale:
            scale = scale if self.anchored else np.concatenate([log_variance, scale], -1)
            scale = (scale[..., None] * lower_inverses(self.scale_basis[sets])).sum(-2)
            first = np.concatenate([scale, first[..., 1:]], -1)
        terms = self.effects.values(sets, [matrix * variance for matrix in effects])
        return np.concatenate([first, *terms], -1)

    def from_values(self, sets: Ints, values: Floats) -> tuple[Floats, Floats]:
        """The reverse of `values`, for rows of them. Impossible ones give NaN."""
        n_scale, n_own = self.scale_basis.shape[1], values.shape[1] - self.effects.size
        own, scale = values[:, n_scale:n_own], values[:, :n_scale]
        log_variance = log_unit = 2 * np.log(self.sd[sets])
        if n_scale:
            scale = (scale[:, :, None] * self.scale_basis[sets]).sum(1)
            if not self.anchored:
                log_variance, scale = scale[:, 0], scale[:, 1:]
            own = np.concatenate([np.exp(log_variance)[:, None], own], 1)
        elif self.profiled:
            own = own.copy()
            own[:, 0] += (own[:, 0] == 0) * SMALLEST_VARIANCE * self.sd[sets] ** 2
            log_variance = np.log(own[:, 0])
        matrices = self.effects.matrices_from(sets, values[:, n_own:])
        matrices.append(named_matrices(self.residual, own, whole=not self.open_ended))
        variance = np.exp(log_variance)[:, None, None]
        parts = [*(matrix / variance for matrix in matrices), scale]
        return self._joined(sets, parts), log_variance - log_unit
