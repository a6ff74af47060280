"""How the kernels reach a row's density: a family's own, or a quasi-likelihood's normal one."""

from simstudy.model.families import FAMILIES
from simstudy.model.families.family import Density, Four, Pair
from simstudy.numeric.elementary import exp, log
from simstudy.numeric.jit import inline, switch
from simstudy.numeric.lanes import Lanes, any_lane, maximum, minimum, splat


@inline
def working(y: Lanes, n: Lanes, eta: Lanes, t: Lanes, shape: Lanes) -> Pair:
    """The normal outcome of a quasi-likelihood's working model, with variance 1 / n + shape."""
    return -0.5 * n / (1.0 + n * shape) * (y - eta) * (y - eta), splat(1.0)


@inline
def working_derivatives(y: Lanes, n: Lanes, eta: Lanes, t: Lanes, shape: Lanes) -> Four:
    weight = n / (1.0 + n * shape)
    return weight * (y - eta), weight, splat(0.0), splat(0.0)


@inline
def working_normaliser(y: Lanes, n: Lanes, shape: Lanes) -> Lanes:
    return -0.5 * log(1.0 + n * shape)


WORKING = Density(working, working_derivatives, working_normaliser)
DENSITIES = (*dict.fromkeys(d for family in FAMILIES.values() for d in family.densities), WORKING)

# Each takes the density's place in `DENSITIES` first.
log_density = switch(*(density.log_density for density in DENSITIES))
derivatives = switch(*(density.derivatives for density in DENSITIES))
normaliser = switch(*(density.normaliser for density in DENSITIES))


@inline
def add_row(total: Pair, row: Pair) -> Pair:
    """Add a log density to a running one, and take the logarithm before it can overflow."""
    value, divisor = total[0] + row[0], total[1] * row[1]
    if any_lane(divisor > 1e100):
        return value - log(divisor), splat(1.0)
    return value, divisor


@inline
def node_weight(value: Lanes, divisor: Lanes) -> Lanes:
    """The exp of such a sum. A node so far out that its density overflows has no weight."""
    return exp(minimum(maximum(splat(-1e300), value), 400.0)) / divisor
