"""Sums over the rows of one cell: a run of rows that share all their random effects.

The cell's effects are b = F u, with u standard normal, and a row's predictors are its fixed part
plus z'b. Lanes hold eight values of the parameters. A name that ends in `_bar` is the
log-likelihood's derivative by what it names. Each function adds to the arrays that it fills.
"""

from typing import NamedTuple

from simstudy.fit.generalized import densities
from simstudy.model.families import multinomial
from simstudy.model.families.family import Pair
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.elementary import exp
from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import LaneArray, Lanes, local, splat
from simstudy.numeric.products import add_times


class Form(NamedTuple):
    """What a kernel is compiled for: all `Fixed`. A branch folds if it compares one of them."""

    # A place in `DENSITIES`. Several predictors a row take the multinomial's instead.
    density: int
    # Predictors a row, and random effects a cell.
    width: int
    size: int
    # 1 if all the effects are intercepts, so that exp(eta) needs no exp for each row.
    flat: int


class Observed(NamedTuple):
    """`effects` is z, (rows, size), and effect k adds to the predictor `targets[k]`."""

    outcome: Floats
    trials: Floats
    effects: Floats
    targets: Ints


class Cell(NamedTuple):
    """Rows `start:stop` of a block, and the parameters. `work` is (arrays, rows, width)."""

    form: Form
    observed: Observed
    work: LaneArray
    factor: LaneArray
    shape: Lanes
    start: int
    stop: int


# The arrays of `work`. `expand` leaves eta and its exp at the mode; quadrature uses the last two.
FIXED, EXP_FIXED, FIXED_BAR, MODE_ETA, MODE_EXP, NODE_SCORE, MEAN_SCORE = range(7)
# What is known of the row in hand, beside its weight: (4, width).
ETA, EXP_ETA, SCORE, SKEW = range(4)


@inline
def _target(cell: Cell, effect: int) -> int:
    return cell.observed.targets[effect] if cell.form.width > 1 else 0


@inline
def _z(cell: Cell, row: int, effect: int) -> float:
    return cell.observed.effects[cell.start if cell.form.flat == 1 else row, effect]


@inline
def _shift(cell: Cell, row: int, b: LaneArray, shift: LaneArray) -> None:
    for k in range(cell.form.size):
        shift[_target(cell, k)] += _z(cell, row, k) * b[k]


@inline
def _begin(cell: Cell, u: LaneArray, b: LaneArray, growth: LaneArray) -> None:
    """Find b, and the factor by which intercepts multiply every row's exp(eta)."""
    add_times(cell.factor, u, b, cell.form.size)
    _shift(cell, cell.start, b, growth)
    for a in range(cell.form.width):
        growth[a] = exp(growth[a])


@inline
def _move(cell: Cell, row: int, b: LaneArray, growth: LaneArray, known: LaneArray) -> None:
    """Set a row's predictors."""
    _shift(cell, row, b, known[ETA])
    for a in range(cell.form.width):
        known[ETA, a] += cell.work[FIXED, row, a]
        if cell.form.flat == 1:
            known[EXP_ETA, a] = cell.work[EXP_FIXED, row, a] * growth[a]
        else:
            known[EXP_ETA, a] = exp(known[ETA, a])


@inline
def _recall(cell: Cell, row: int, known: LaneArray) -> None:
    """Set a row's predictors to those at the mode."""
    for a in range(cell.form.width):
        known[ETA, a], known[EXP_ETA, a] = cell.work[MODE_ETA, row, a], cell.work[MODE_EXP, row, a]


@inline
def _density(cell: Cell, row: int, known: LaneArray, weight: LaneArray) -> Pair:
    """A row's log density, and its derivatives. The compiler drops whatever goes unused."""
    form, y, n = cell.form, cell.observed.outcome[row], cell.observed.trials[row]
    eta, t = known[ETA], known[EXP_ETA]
    if form.width > 1:
        multinomial.derivatives(y, t, known[SCORE], weight, form.width)
        return multinomial.log_density(y, eta, t, form.width)
    found = densities.derivatives(form.density, y, n, eta[0], t[0], cell.shape)
    known[SCORE, 0], weight[0, 0], known[SKEW, 0], _ = found
    return densities.log_density(form.density, y, n, eta[0], t[0], cell.shape)


@inline
def _add_slopes(cell: Cell, row: int, by_eta: LaneArray, by_b: LaneArray) -> None:
    for k in range(cell.form.size):
        by_b[k] += _z(cell, row, k) * by_eta[_target(cell, k)]


@inline
def _add_information(cell: Cell, row: int, weight: LaneArray, information: LaneArray) -> None:
    """Z'WZ."""
    for k in range(cell.form.size):
        for j in range(k + 1):
            part = _z(cell, row, k) * _z(cell, row, j) * weight[_target(cell, k), _target(cell, j)]
            information[k, j] = information[j, k] = information[k, j] + part


@inline
def _pass_back(cell: Cell, row: int, eta_bar: LaneArray, b_bar: LaneArray) -> None:
    for a in range(cell.form.width):
        cell.work[FIXED_BAR, row, a] += eta_bar[a]
    _add_slopes(cell, row, eta_bar, b_bar)


@inline
def expand(cell: Cell, u: LaneArray, total: Pair, by_b: LaneArray, information: LaneArray) -> Pair:
    """Add the rows' log densities to `total`, and sum their first two derivatives by b."""
    width = cell.form.width
    b, growth = local(splat(0.0), cell.form.size), local(splat(0.0), width)
    _begin(cell, u, b, growth)
    for row in range(cell.start, cell.stop):
        known, weight = local(splat(0.0), 4, width), local(splat(0.0), width, width)
        _move(cell, row, b, growth, known)
        total = densities.add_row(total, _density(cell, row, known, weight))
        _add_slopes(cell, row, known[SCORE], by_b)
        _add_information(cell, row, weight, information)
        for a in range(width):
            cell.work[MODE_ETA, row, a] = known[ETA, a]
            cell.work[MODE_EXP, row, a] = known[EXP_ETA, a]
    return total


@inline
def weigh(cell: Cell, u: LaneArray, scored: bool, by_b: LaneArray) -> Pair:
    """The rows' log density at a node. If `scored`, also their scores, and the sum of those."""
    width, total = cell.form.width, (splat(0.0), splat(1.0))
    b, growth = local(splat(0.0), cell.form.size), local(splat(0.0), width)
    _begin(cell, u, b, growth)
    for row in range(cell.start, cell.stop):
        known, weight = local(splat(0.0), 4, width), local(splat(0.0), width, width)
        _move(cell, row, b, growth, known)
        total = densities.add_row(total, _density(cell, row, known, weight))
        if scored:
            _add_slopes(cell, row, known[SCORE], by_b)
            for a in range(width):
                cell.work[NODE_SCORE, row, a] = known[SCORE, a]
    return total


@inline
def pull_information(
    cell: Cell, bar: LaneArray, share: float, b_bar: LaneArray, information: LaneArray
) -> None:
    """At the mode, pass back the derivatives of sum(bar * Z'WZ) + share * the log density."""
    size, width = cell.form.size, cell.form.width
    for row in range(cell.start, cell.stop):
        known, weight = local(splat(0.0), 4, width), local(splat(0.0), width, width)
        eta_bar, weight_bar = local(splat(0.0), width), local(splat(0.0), width, width)
        _recall(cell, row, known)
        _density(cell, row, known, weight)
        _add_information(cell, row, weight, information)
        for k in range(size):
            for j in range(size):
                part = _z(cell, row, k) * _z(cell, row, j) * bar[k, j]
                weight_bar[_target(cell, k), _target(cell, j)] += part
        if width > 1:
            multinomial.weight_slopes(known[EXP_ETA], weight_bar, eta_bar, width)
        else:
            eta_bar[0] = known[SKEW, 0] * weight_bar[0, 0]
        for a in range(width):
            eta_bar[a] += share * known[SCORE, a]
        _pass_back(cell, row, eta_bar, b_bar)


@inline
def pull_scores(cell: Cell, bar: LaneArray, b_bar: LaneArray, by_b: LaneArray) -> None:
    """At the mode, pass back the derivatives of sum(bar * by_b), where `by_b` sums the scores."""
    width = cell.form.width
    for row in range(cell.start, cell.stop):
        known, weight = local(splat(0.0), 4, width), local(splat(0.0), width, width)
        eta_bar, score_bar = local(splat(0.0), width), local(splat(0.0), width)
        _recall(cell, row, known)
        _density(cell, row, known, weight)
        _add_slopes(cell, row, known[SCORE], by_b)
        _shift(cell, row, bar, score_bar)
        for a in range(width):
            for other in range(width):
                eta_bar[a] -= weight[a, other] * score_bar[other]
        _pass_back(cell, row, eta_bar, b_bar)
