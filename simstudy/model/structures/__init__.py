"""Covariance structures of residuals and of random effects: each is a class and a line here."""

from functools import cache

from simstudy.model.structures.lagged import Autoregressive, Exchangeable, Independent, Toeplitz
from simstudy.model.structures.spherical import HuynhFeldt
from simstudy.model.structures.structure import RESIDUAL as RESIDUAL
from simstudy.model.structures.structure import Form, Structure
from simstudy.model.structures.unstructured import Unstructured

STRUCTURES: dict[str, Structure] = {
    "iid": Independent(heterogeneous=False),
    "vc": Independent(heterogeneous=True),
    "cs": Exchangeable(heterogeneous=False, holds_intercept=True),
    "csh": Exchangeable(heterogeneous=True),
    "ar1": Autoregressive(heterogeneous=False),
    "arh1": Autoregressive(heterogeneous=True),
    "toep": Toeplitz(heterogeneous=False, holds_intercept=True),
    "hf": HuynhFeldt(heterogeneous=True, holds_intercept=True),
    "un": Unstructured(heterogeneous=True, holds_intercept=True),
}
# Those that users name. Residuals are `iid`, and random effects `un`, unless they name one.
RESIDUAL_STRUCTURES = tuple(name for name in STRUCTURES if name != "iid")
RANDOM_STRUCTURES = ("iid", "cs", "ar1", "hf")


@cache
def form_of(name: str, order: int, residual: bool = False) -> Form:
    """The working parameters of a structure over `order` random effects, or occasions."""
    structure = STRUCTURES[name]
    return structure.residual_form(order) if residual else structure.random_form(order)
