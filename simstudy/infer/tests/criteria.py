"""Information criteria, and the ways in which programs count parameters and observations."""

import numpy as np

from simstudy.errors import InputError
from simstudy.infer.fitted import Fitted
from simstudy.model.parameters import Kind
from simstudy.model.spec import ModelSpec
from simstudy.numeric.arrays import Floats

CRITERIA = ("aic", "aicc", "bic", "caic")
POSTERIOR_CRITERIA = ("dic", "waic")
COUNTS = ("all", "sas", "spss")
NO_LIKELIHOOD = {
    "pql": "pql is a quasi-likelihood fit: it maximises no likelihood of the data",
    "mql": "mql is a quasi-likelihood fit: it maximises no likelihood of the data",
    "two_step": "two_step maximises no likelihood",
    "mcmc": "mcmc samples the posterior and maximises no likelihood",
}


def require_likelihood(name: str, spec: ModelSpec) -> None:
    if spec.method in NO_LIKELIHOOD:
        mend = "compare by dic or waic" if spec.method == "mcmc" else "use its default method"
        raise InputError(
            f"likelihood tests and criteria cannot use '{name}', as {NO_LIKELIHOOD[spec.method]}. "
            f"Test a contrast instead, or {mend}"
        )


def criterion(fitted: Fitted, name: str, count: str = "all") -> Floats:
    """Smaller is better. `all` counts every parameter and every row, as R does."""
    fits, design = fitted.fits, fitted.design
    if name in POSTERIOR_CRITERIA:
        from simstudy.infer.uncertainty.posterior import posterior_criterion

        return posterior_criterion(fits, name)
    rows = units = np.diff(design.bounds).astype(np.float64)
    size = np.full(len(rows), float(len(fits.parameters)))
    if count != "all" and fitted.spec.method == "reml":
        size -= fitted.n_location
        rows = units = rows - fitted.n_location
    if count == "sas":
        kinds = np.array([parameter.kind for parameter in fits.parameters])
        size -= (fits.estimate[:, kinds == Kind.VARIANCE] == 0).sum(axis=1)
        size -= (~(np.abs(fits.estimate[:, kinds == Kind.CORRELATION]) < 1)).sum(axis=1)
        groups = design.groupings
        units = np.min([group.counts for group in groups], axis=0) if groups else rows
        rows = np.maximum(rows, size + 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        penalties = {
            "aic": 2.0,
            "aicc": 2 * rows / np.maximum(rows - size - 1, 0),
            "bic": np.log(units),
            "caic": np.log(units) + 1,
        }
    return -2 * fits.loglik + size * penalties[name]
