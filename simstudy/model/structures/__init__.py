"""Covariance structures of residuals and of random effects.

Each is one module here and one line of `STRUCTURES`. `structure.py` says what a module provides.
"""

from functools import cache

from simstudy.model.structures.autoregressive import Autoregressive
from simstudy.model.structures.exchangeable import Exchangeable
from simstudy.model.structures.huynh_feldt import HuynhFeldt
from simstudy.model.structures.independent import Independent
from simstudy.model.structures.structure import RESIDUAL, Form, Structure
from simstudy.model.structures.toeplitz import Toeplitz
from simstudy.model.structures.unstructured import Unstructured

__all__ = [
    "RANDOM_STRUCTURES",
    "RESIDUAL",
    "RESIDUAL_STRUCTURES",
    "STRUCTURES",
    "Form",
    "Structure",
    "form_of",
]

STRUCTURES: dict[str, Structure] = {
    "iid": Independent(heterogeneous=False),
    "vc": Independent(heterogeneous=True),
    "cs": Exchangeable(heterogeneous=False),
    "csh": Exchangeable(heterogeneous=True),
    "ar1": Autoregressive(heterogeneous=False),
    "arh1": Autoregressive(heterogeneous=True),
    "toep": Toeplitz(heterogeneous=False),
    "hf": HuynhFeldt(heterogeneous=True),
    "un": Unstructured(heterogeneous=True),
}
# Those that users name. Residuals are `iid`, and random effects `un`, unless they name one.
RESIDUAL_STRUCTURES = tuple(name for name in STRUCTURES if name != "iid")
RANDOM_STRUCTURES = ("iid", "cs", "ar1", "hf")


@cache
def form_of(name: str, order: int, residual: bool = False) -> Form:
    """The working parameters of a structure over `order` random effects, or occasions."""
    structure = STRUCTURES[name]
    return structure.residual_form(order) if residual else structure.random_form(order)
