"""One block of rows as the kernel sees it, and what it does with each row.

The effects of a row's cell are F u, with u standard normal. Its predictors are their fixed part
plus V u, where V = Z F is its loading. A name that ends in `_bar` is the log-likelihood's
derivative by what it names.
"""

from typing import NamedTuple

from simstudy.fit.generalized import densities
from simstudy.fit.generalized.layout import COLUMNS, OFFSET, OUTCOME, TRIALS, Joins
from simstudy.model.families import multinomial
from simstudy.model.families.family import Pair
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.elementary import exp
from simstudy.numeric.jit import inline, switch
from simstudy.numeric.lanes import LaneArray, Lanes, as_lanes, splat
from simstudy.numeric.linalg import add_outer, add_times
from simstudy.numeric.sparse_cholesky import unsigned

# What is kept of each row: the fixed part of its predictors, and their value and exp at the mode.
FIXED, ETA, EXP_ETA = range(3)
# The vectors over the effects, and the matrices over the entries of L.
MODE, MODE_BAR, STEP = range(3)
ROOT, ROOT_BAR = range(2)


class Form(NamedTuple):
    """What a kernel is compiled for: all `Fixed`."""

    # A place in `DENSITIES`. Several predictors a row take the multinomial's instead.
    density: int
    # Predictors a row, and random effects a cell.
    width: int
    size: int
    # 1 if the lanes hold eight blocks, and 0 if they hold one block at eight points.
    packed: int


class Row(NamedTuple):
    """What is known of the row in hand. It lives in registers, and what goes unused is dropped."""

    loading: LaneArray
    eta: LaneArray
    exp_eta: LaneArray
    score: LaneArray
    skew: LaneArray
    weight: LaneArray


class Block(NamedTuple):
    """The columns of `data` are z and then x. Effect k adds to the predictor `targets[k]`."""

    form: Form
    data: Floats
    targets: Ints
    rows: Ints
    joins: Joins
    # The first and the end of its cells and of its effects, and its first row.
    cells: tuple[int, int]
    effects: tuple[int, int]
    first: int
    factor: LaneArray
    shape: Lanes
    # By the coefficients, and then by the rows of F.
    gradient: LaneArray
    row: Row
    # (its rows, 3, width), and then two arrays over the whole batch.
    kept: LaneArray
    vectors: LaneArray
    matrices: LaneArray


@inline
def gather(source: LaneArray, places: Ints, part: LaneArray) -> None:
    for k in range(len(part)):
        part[k] = source[unsigned(places[k])]


@inline
def add_part(part: LaneArray, places: Ints, total: LaneArray) -> None:
    """The reverse of `gather`."""
    for k in range(len(part)):
        total[unsigned(places[k])] += part[k]


_entry = switch(
    inline(lambda data, array, row: data[array, row, 0]),
    inline(lambda data, array, row: as_lanes(data)[array, row]),
)


@inline
def _read(block: Block, array: int, row: int) -> Lanes:
    return _entry(block.form.packed, block.data, array, row)


@inline
def _target(block: Block, effect: int) -> int:
    return block.targets[effect] if block.form.width > 1 else 0


@inline
def start_row(block: Block, row: int, coefficients: LaneArray) -> Lanes:
    """Keep the fixed part of the row's predictors, and return its density's normaliser."""
    first, y, n = COLUMNS + block.form.size, _read(block, OUTCOME, row), _read(block, TRIALS, row)
    for a in range(block.form.width):
        fixed, own = splat(0.0) + _read(block, OFFSET, row), a * (len(block.data) - first)
        for column in range(len(block.data) - first):
            fixed += _read(block, first + column, row) * coefficients[own + column]
        block.kept[row - block.first, FIXED, a] = fixed
    return densities.normaliser(block.form.density, y, n, block.shape)


@inline
def take(block: Block, row: int) -> None:
    """Take a row in hand: find its loading, and recall its predictors at the mode."""
    known, kept, size = block.row, block.kept[row - block.first], block.form.size
    for a in range(block.form.width):
        known.eta[a], known.exp_eta[a] = kept[ETA, a], kept[EXP_ETA, a]
        for j in range(size):
            known.loading[a, j] = splat(0.0)
    for k in range(size):
        for j in range(size):
            known.loading[_target(block, k), j] += (
                _read(block, COLUMNS + k, row) * block.factor[k, j]
            )


@inline
def take_at(block: Block, row: int, u: LaneArray) -> None:
    """Take a row in hand, with the predictors at a new guess of the mode."""
    known, kept = block.row, block.kept[row - block.first]
    take(block, row)
    for a in range(block.form.width):
        known.eta[a] = kept[FIXED, a]
    add_times(known.loading, u, known.eta)
    for a in range(block.form.width):
        kept[ETA, a] = known.eta[a]
        kept[EXP_ETA, a] = known.exp_eta[a] = exp(known.eta[a])


@inline
def density(block: Block, row: int) -> Pair:
    """The log density at the predictors in hand. It also sets their derivatives."""
    y, n = _read(block, OUTCOME, row), _read(block, TRIALS, row)
    form, known = block.form, block.row
    if form.width > 1:
        return multinomial.expand(y, n, known.eta, known.exp_eta, known.score, known.weight)
    eta, t = known.eta[0], known.exp_eta[0]
    found = densities.derivatives(form.density, y, n, eta, t, block.shape)
    known.score[0], known.weight[0, 0], known.skew[0], _ = found
    return densities.log_density(form.density, y, n, eta, t, block.shape)


@inline
def pull_weight(block: Block, row: int, weight_bar: LaneArray, eta_bar: LaneArray) -> None:
    """Set `eta_bar`, after `density`."""
    if block.form.width > 1:
        multinomial.weight_slopes(_read(block, TRIALS, row), block.row.exp_eta, weight_bar, eta_bar)
    else:
        eta_bar[0] = block.row.skew[0] * weight_bar[0, 0]


@inline
def pull_row(block: Block, row: int, u: LaneArray, eta_bar: LaneArray, v_bar: LaneArray) -> None:
    """Pass the bars of a row's predictors and loading back to the parameters, at a given u."""
    size, width, count = block.form.size, block.form.width, len(block.data) - COLUMNS
    add_outer(eta_bar, u, v_bar)
    for a in range(width):
        by_coefficient = block.gradient[a * (count - size) :]
        for column in range(count - size):
            by_coefficient[column] += _read(block, COLUMNS + size + column, row) * eta_bar[a]
    by_factor = block.gradient[width * (count - size) :]
    for k in range(size):
        for j in range(size):
            by_factor[k * size + j] += _read(block, COLUMNS + k, row) * v_bar[_target(block, k), j]
