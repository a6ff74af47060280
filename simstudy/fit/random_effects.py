"""Random terms on standardised columns: from working parameters to factors and named values."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from simstudy.fit.basis import orthonormal
from simstudy.model.design import RandomTerm
from simstudy.model.structures import Form, form_of
from simstudy.model.structures.structure import of_kind
from simstudy.numeric.arrays import Bools, Floats, Ints
from simstudy.numeric.linalg import inverses, lower_inverses, semidefinite_factors

# A parameter is on its edge if it is this near, and moving it there costs this little likelihood.
EDGE_DISTANCE, EDGE_LOSS = 0.01, 1e-8
ROUNDING = 1e-12


def spans(sizes: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def free_entries(orders: Sequence[int]) -> tuple[tuple[int, int], ...]:
    """Their rows and columns in a lower triangle where only the effects of one term covary."""
    terms = [range(span.start, span.stop) for span in spans(orders)]
    return tuple((row, column) for own in terms for row in own for column in own if column <= row)


def nearest_edges(points: Floats, kinds: str) -> Floats:
    """`kinds` has a form's letter for each column. A free parameter's edge is 0."""
    if "a" not in kinds:
        return np.zeros_like(points)
    return np.where(of_kind(kinds, "a"), (points // np.pi + 0.5) * np.pi, 0.0)


def snap(
    points: Floats, hessian: Floats, kinds: str, tolerance: float = EDGE_LOSS
) -> tuple[Floats, Bools]:
    """Put exactly on its edge whatever has converged to it, and say which fits are boundary.

    A bounded parameter may cost as much likelihood as the optimiser's `tolerance`.
    """
    edges = nearest_edges(points, kinds)
    distance = np.abs(points - edges)
    loss = np.abs(hessian.diagonal(0, 1, 2)) * distance**2
    bounded = of_kind(kinds, "sa")
    reached = (distance < EDGE_DISTANCE) & (loss < np.where(bounded, tolerance, EDGE_LOSS))
    return np.where(reached, edges, points), (reached & bounded).any(1)


def exact_limits(correlations: Floats, boundary: Bools | bool = True) -> Floats:
    """Correlations of a singular factor miss 1 or -1 by rounding, which a tiny variance inflates.

    Those of a slope on calendar time are truly as near, so only `boundary` fits get much leeway.
    """
    near = np.abs(correlations) > 1 - np.where(boundary, 1e-7, 1e-13)
    return np.where(near, np.sign(correlations), correlations)


@np.errstate(invalid="ignore", divide="ignore")
def named_matrices(form: Form, values: Floats, whole: bool = True) -> Floats:
    """The matrices of named values (rows, parameters), NaN where those are impossible.

    The correlation of an effect with no variance may be NaN. Unless `whole`, only the first two
    levels are judged.
    """
    missing = np.isnan(values) & (values == 0).any(1, keepdims=True)
    matrices = form.structure.matrix(np.where(missing, 0.0, values), form.order)
    if form.order > 1:
        judged = matrices if whole else matrices[:, :2, :2]
        raised = (judged * ROUNDING + 1e-300) * np.eye(judged.shape[1])
        matrices[np.isnan(inverses(judged + raised)[:, 0, 0])] = np.nan
    return matrices


class Effects:
    """The random terms of a batch. Points (..., size) hold each term's parameters in turn.

    An unstructured term's columns are made orthonormal in each data set, and a structured term's
    share one factor. So points are of order 1, and mean the same whatever the data's units.
    """

    def __init__(
        self, terms: Sequence[RandomTerm], bounds: Ints, root_weights: Floats | None = None
    ) -> None:
        self.forms = [form_of(term.structure, len(term.effects.names)) for term in terms]
        self.kinds = "".join(form.kinds for form in self.forms)
        self.size = len(self.kinds)
        self.spans = spans([form.size for form in self.forms])
        # For each term: its standardised columns, and B (sets, q, q), where B' u are its effects
        # on those columns if u are the user's.
        standard = [_standardize(term, bounds, root_weights) for term in terms]
        self.columns, self.bases = [own for own, _ in standard], [basis for _, basis in standard]
        self.inverse_bases = [1 / b if b.shape[1] == 1 else lower_inverses(b) for b in self.bases]

    def usual(self) -> Floats:
        """The point at which each standardised effect has a variance of 1."""
        return np.concatenate([np.zeros(0), *(form.usual for form in self.forms)])

    def factors(self, points: Floats) -> list[Floats]:
        """For each term, F (..., q, q), where F F' is the standardised effects' covariance."""
        parts = zip(self.forms, self.spans, strict=True)
        return [form.factor(points[..., span]) for form, span in parts]

    def natural(self, points: Floats) -> Floats:
        """The named variances and correlations, for points (..., sets, size)."""
        matrices = [factor @ factor.mT for factor in self.factors(points)]
        return np.concatenate([points[..., :0], *self.values(slice(None), matrices)], -1)

    @np.errstate(invalid="ignore", divide="ignore")
    def values(self, sets: Ints | slice, matrices: Sequence[Floats]) -> list[Floats]:
        """Each term's named values, from its standardised covariance (..., sets, q, q)."""
        found = []
        for form, inverse, matrix in zip(self.forms, self.inverse_bases, matrices, strict=True):
            back = inverse[sets]
            own = matrix * back**2 if form.order == 1 else back.mT @ matrix @ back
            found.append(form.structure.values(own))
        return found

    def matrices_from(self, sets: Ints, values: Floats) -> list[Floats]:
        """The reverse of `values`, for named values (rows, size). Impossible ones give NaN."""
        parts = zip(self.forms, self.spans, self.bases, strict=True)
        return [
            basis[sets].mT @ named_matrices(form, values[:, span]) @ basis[sets]
            for form, span, basis in parts
        ]

    def factors_from(self, sets: Ints, values: Floats) -> list[Floats]:
        return [semidefinite_factors(matrix) for matrix in self.matrices_from(sets, values)]


def _standardize(
    term: RandomTerm, bounds: Ints, root_weights: Floats | None
) -> tuple[Floats, Floats]:
    columns, identity = term.effects.values, np.eye(len(term.effects.names))
    if root_weights is None and term.effects.names == ("Intercept",):
        return columns, np.ones((len(bounds) - 1, 1, 1))
    columns = columns.copy() if root_weights is None else columns * root_weights
    if term.structure == "un":
        columns, basis = orthonormal(columns, bounds)
    else:
        basis = orthonormal(np.sqrt((columns**2).sum(0))[None], bounds).factor
        columns /= np.repeat(np.where(basis > 0, basis, 1).ravel(), np.diff(bounds))
        basis = basis * identity
    # A column that repeats others is now 0, and the fitter finds its variance unidentified.
    return columns, basis + identity * (basis == 0)
