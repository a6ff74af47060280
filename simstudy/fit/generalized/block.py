"""One block of rows as the traced kernel sees it, and what it does with each row.

The effects of a row's cell are F u, with u standard normal. Its predictors are their fixed part
plus Z F u. Cells and rows count from the start of their block.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from simstudy.fit.generalized.layout import COLUMNS, OFFSET, OUTCOME, TRIALS, Joins, Layout
from simstudy.model.families.family import Density, Expansion, Pair
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.elementary import exp, log
from simstudy.numeric.jit import inline
from simstudy.numeric.lanes import any_lane, splat
from simstudy.numeric.symbols import Number, Numbers
from simstudy.numeric.traced import Array, Value, call, each, lanes, loop, scratch, summed, variable


class Form(NamedTuple):
    """What a kernel is compiled for."""

    density: Density
    normaliser: Callable[..., Number] | None
    width: int
    # The predictor that each of a cell's effects adds to, and the places of F that are not 0.
    targets: tuple[int, ...]
    free: tuple[tuple[int, int], ...]
    # How many effects are the cell's own, and whether Z is all ones.
    inner: int
    flat: bool
    # Whether the lanes hold eight blocks, or else one block at eight points.
    packed: bool


class Model(NamedTuple):
    """A batch. The columns of `data` are z and then x."""

    data: Floats
    layout: Layout
    joins: Joins
    # For each parameter: its column of the data, its predictor, and its entry of (1, u).
    entries: Ints
    most_cells: int
    most_rows: int
    # Lanes over all the effects, and over the entries of L: see `laplace`.
    mode: Floats
    root: Floats
    mode_bar: Floats
    root_bar: Floats


class Block:
    """The block in hand."""

    def __init__(self, form: Form, model: Numbers) -> None:
        self.form, self.model, self.width, self.size = form, model, form.width, len(form.targets)
        self.mode, self.root, self.mode_bar, self.root_bar = map(lanes, model[-4:])
        # With one grouping, a packed block is one cell.
        self.single = form.packed and form.inner == self.size
        # How many columns there are, and how many parameters but for the shape.
        self.columns, self.count = model.data.extents[0] - COLUMNS, model.entries.extents[0]
        # Each row's predictors and their exp: the fixed part, and at the mode.
        self.fixed, self.centre = (scratch(model.most_rows, shape=(2, form.width)) for _ in "ab")
        self.found = scratch(self.count * form.packed + 1, self.count)
        self.gradient = self.found[0]

    def start(self, index: Value, point: Array) -> Number:
        """Take a block in hand at a direct point, and return its densities' normalisers."""
        model, cells, levels = self.model, self.model.layout.cells, self.model.layout.packing.levels
        self.first_cell, self.first_row = cells[index], levels[index]
        self.n_cells = 1 if self.single else cells[index + 1] - cells[index]
        first = model.joins.bounds[index]
        self.effects = first, first + self.size if self.single else model.joins.bounds[index + 1]
        self.given = (lanes(model.data) if self.form.packed else model.data).after(0, levels[index])
        self.data, columns = self.given.after(COLUMNS), self.columns - self.size
        self.factor, self.shape = np.zeros((self.size, self.size), object), point[self.count]
        for place, entry in enumerate(self.form.free):
            self.factor[entry] = point[columns * self.width + place]
        total, firsts = variable(0), np.arange(self.width).astype(object) * columns
        for row in loop(levels[index + 1] - levels[index]):
            parts = (point[firsts + c] * self.data[c + self.size, row] for c in loop(columns))
            fixed = summed(parts, self.width) + self.given[OFFSET, row]
            self.fixed[row] = [fixed, exps(fixed)]
            if self.form.normaliser:
                total[()] += call(self.form.normaliser, *self._outcome(row), self.shape)
        return total[()]

    def _outcome(self, row: Number) -> Pair:
        return self.given[OUTCOME, row], self.given[TRIALS, row]

    def cells(self) -> Iterator[Value]:
        return loop(self.n_cells)

    def span(self, cell: Value) -> tuple[Value, Value]:
        """The start and the end of the cell's rows."""
        bounds, own = self.model.layout.rows, self.first_cell + cell
        return bounds[own] - self.first_row, bounds[own + 1] - self.first_row

    def joins(self, cell: Value) -> tuple[Numbers, Numbers]:
        """The places of the cell's effects, and of their pairs."""
        joins, own = self.model.joins, self.first_cell + cell
        return joins.effects.of(self.size)[own], joins.places.of(self.size, self.size)[own]

    def rows(self, span: Pair, derive: Callable[..., Numbers] = np.asarray) -> Iterator[Pair]:
        """Each row, with its Z or what is derived from that: only once, if Z never changes."""
        adds = np.equal.outer(range(self.width), self.form.targets).astype(object) * 1
        shared = derive(adds) if self.form.flat else None
        for row in loop(*span):
            z = [self.data[k, row] for k in range(self.size)]
            yield row, shared if self.form.flat else derive(adds * z)

    def expand(self, row: Value, eta: Numbers, t: Numbers) -> Expansion:
        """The row's density at these predictors, whose exp is `t`."""
        return self.form.density(*self._outcome(row), eta, t, self.shape)

    def at_mode(self, row: Value) -> Expansion:
        return self.expand(row, *self.centre[row])


def exps(numbers: Numbers) -> Numbers:
    return each(exp, numbers * 1.0)


@inline
def add_row(total: Pair, row: Pair) -> Pair:
    """Add a log density to a running one, and take the logarithm before it can overflow."""
    value, divisor = total[0] + row[0], total[1] * row[1]
    if any_lane(divisor > 1e100):
        return value - log(divisor), splat(1.0)
    return value, divisor
