"""Sums over the rows of one cell: a run of rows that share all their random effects.

The cell's effects are b = F u, with u standard normal, and a row's predictors are its fixed part
plus z'b. Lanes hold eight values of the parameters. A name that ends in `_bar` is the
log-likelihood's derivative by what it names.
"""

from typing import NamedTuple

from simstudy.fit.generalized import densities
from simstudy.model.families import multinomial
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.elementary import exp, log
from simstudy.numeric.jit import inline, switch
from simstudy.numeric.lanes import LaneArray, Lanes, local, splat


class Form(NamedTuple):
    """What a kernel is compiled for: all `Fixed`."""

    # A place in `DENSITIES`, unless the predictors are coupled, as the multinomial's are.
    density: int
    coupled: int
    # Predictors a row, and random effects a cell.
    width: int
    size: int
    # Whether all the effects are intercepts, so that exp(eta) needs no exp for each row.
    flat: int


class Observed(NamedTuple):
    """`effects` is z, (rows, size), and effect k adds to the predictor `targets[k]`."""

    outcome: Floats
    trials: Floats
    effects: Floats
    targets: Ints


class Cell(NamedTuple):
    """Rows `start:stop` of a block, and the parameters. `work` is (rows, arrays, width)."""

    form: Form
    observed: Observed
    work: LaneArray
    factor: LaneArray
    shape: Lanes
    start: int
    stop: int


# The arrays of a row. Its weight is a matrix, and takes `width` of them.
FIXED, EXP_FIXED, FIXED_BAR, ETA, EXP_ETA, SCORE, SIGNAL, WEIGHT = range(8)


@inline
def _target(cell: Cell, effect: int) -> int:
    return cell.observed.targets[effect] if cell.form.coupled else 0


@inline
def times(matrix: LaneArray, vector: LaneArray, product: LaneArray, size: int) -> None:
    for k in range(size):
        total = splat(0.0)
        for j in range(size):
            total += matrix[k, j] * vector[j]
        product[k] = total


@inline
def _shift(cell: Cell, row: int, b: LaneArray, shift: LaneArray) -> None:
    for a in range(cell.form.width):
        shift[a] = splat(0.0)
    for k in range(cell.form.size):
        shift[_target(cell, k)] += cell.observed.effects[row, k] * b[k]


@inline
def move(cell: Cell, u: LaneArray) -> None:
    """Set the rows' predictors."""
    form, work = cell.form, cell.work
    b, shift = local(splat(0.0), form.size), local(splat(0.0), form.width)
    growth = local(splat(0.0), form.width)
    times(cell.factor, u, b, form.size)
    if form.flat:
        _shift(cell, cell.start, b, shift)
        for a in range(form.width):
            growth[a] = exp(shift[a])
    for row in range(cell.start, cell.stop):
        if not form.flat:
            _shift(cell, row, b, shift)
        for a in range(form.width):
            eta = work[row, ETA, a] = work[row, FIXED, a] + shift[a]
            work[row, EXP_ETA, a] = work[row, EXP_FIXED, a] * growth[a] if form.flat else exp(eta)


@inline
def _single_density(form: Form, y: float, n: float, work: LaneArray, shape: Lanes) -> tuple:
    return densities.log_density(form.density, y, n, work[ETA, 0], work[EXP_ETA, 0], shape)


@inline
def _coupled_density(form: Form, y: float, n: float, work: LaneArray, shape: Lanes) -> tuple:
    return multinomial.log_density(y, work[ETA], work[EXP_ETA], form.width)


@inline
def _single_derivatives(form: Form, y: float, n: float, work: LaneArray, shape: Lanes) -> None:
    found = densities.derivatives(form.density, y, n, work[ETA, 0], work[EXP_ETA, 0], shape)
    work[SCORE, 0], work[WEIGHT, 0], work[SIGNAL, 0] = found[0], found[1], found[2]


@inline
def _coupled_derivatives(form: Form, y: float, n: float, work: LaneArray, shape: Lanes) -> None:
    multinomial.derivatives(y, work[EXP_ETA], work[SCORE], work[WEIGHT:], form.width)


@inline
def _single_bend(form: Form, work: LaneArray, weight_bar: LaneArray) -> None:
    work[SIGNAL, 0] *= weight_bar[0, 0]


@inline
def _coupled_bend(form: Form, work: LaneArray, weight_bar: LaneArray) -> None:
    multinomial.weight_slopes(work[EXP_ETA], weight_bar, work[SIGNAL], form.width)


_density = switch(_single_density, _coupled_density)
_derivatives = switch(_single_derivatives, _coupled_derivatives)
_bend = switch(_single_bend, _coupled_bend)


@inline
def log_density(cell: Cell) -> Lanes:
    form, y, n = cell.form, cell.observed.outcome, cell.observed.trials
    total, divisor = splat(0.0), splat(1.0)
    for row in range(cell.start, cell.stop):
        found = _density(form.coupled, form, y[row], n[row], cell.work[row], cell.shape)
        total, divisor = densities.add_row(total, divisor, found)
    return total - log(divisor)


@inline
def differentiate(cell: Cell) -> None:
    """Set the rows' scores and weights."""
    form, y, n = cell.form, cell.observed.outcome, cell.observed.trials
    for row in range(cell.start, cell.stop):
        _derivatives(form.coupled, form, y[row], n[row], cell.work[row], cell.shape)


@inline
def project(cell: Cell, source: int, by_b: LaneArray) -> None:
    """Turn derivatives by the rows' predictors into derivatives by b."""
    for k in range(cell.form.size):
        by_b[k] = splat(0.0)
    for row in range(cell.start, cell.stop):
        for k in range(cell.form.size):
            by_b[k] += cell.observed.effects[row, k] * cell.work[row, source, _target(cell, k)]


@inline
def information(cell: Cell, product: LaneArray) -> None:
    """Z'WZ F, to a product that starts at 0."""
    size, z = cell.form.size, cell.observed.effects
    sums = local(splat(0.0), size, size)
    for row in range(cell.start, cell.stop):
        for k in range(size):
            for j in range(k + 1):
                weight = cell.work[row, WEIGHT + _target(cell, k), _target(cell, j)]
                sums[k, j] += z[row, k] * z[row, j] * weight
    for k in range(size):
        for j in range(size):
            for i in range(size):
                product[k, j] += sums[max(k, i), min(k, i)] * cell.factor[i, j]


@inline
def bend(cell: Cell, information_bar: LaneArray, share: float) -> None:
    """Set the rows' signals to the derivatives of sum(information_bar * Z'WZ) + share g."""
    form, z = cell.form, cell.observed.effects
    for row in range(cell.start, cell.stop):
        weight_bar = local(splat(0.0), form.width, form.width)
        for k in range(form.size):
            for j in range(form.size):
                part = z[row, k] * z[row, j] * information_bar[k, j]
                weight_bar[_target(cell, k), _target(cell, j)] += part
        _bend(form.coupled, form, cell.work[row], weight_bar)
        for a in range(form.width):
            cell.work[row, SIGNAL, a] += share * cell.work[row, SCORE, a]


@inline
def respond(cell: Cell, v: LaneArray) -> None:
    """Set the rows' signals to the change in their scores as u moves by v."""
    form, work = cell.form, cell.work
    b, shift = local(splat(0.0), form.size), local(splat(0.0), form.width)
    times(cell.factor, v, b, form.size)
    for row in range(cell.start, cell.stop):
        _shift(cell, row, b, shift)
        for a in range(form.width):
            change = splat(0.0)
            for other in range(form.width):
                change -= work[row, WEIGHT + a, other] * shift[other]
            work[row, SIGNAL, a] = change


@inline
def pull(
    cell: Cell, source: int, share: Lanes, u: LaneArray, factor_bar: LaneArray, by_u: LaneArray
) -> None:
    """Pass a share of some derivatives by the rows' predictors back to all that made them.

    Adds to the fixed parts' bars, to `factor_bar` and to `by_u`.
    """
    size, work = cell.form.size, cell.work
    by_b = local(splat(0.0), size)
    project(cell, source, by_b)
    for row in range(cell.start, cell.stop):
        for a in range(cell.form.width):
            work[row, FIXED_BAR, a] += share * work[row, source, a]
    for k in range(size):
        for j in range(size):
            factor_bar[k, j] += share * by_b[k] * u[j]
            by_u[j] += share * by_b[k] * cell.factor[k, j]
