"""Repeated-measures analysis of variance, on the subjects who have every occasion."""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from simstudy.errors import InputError
from simstudy.fit.basis import orthonormal
from simstudy.infer.terms import term_variables, varies_within
from simstudy.infer.tests.hypotheses import orthonormal_contrasts, type_three
from simstudy.infer.tests.tails import FTest, chi_square_p, f_test
from simstudy.model.design import Design, Matrix
from simstudy.model.grouping import batch_codes, first_rows
from simstudy.numeric.arrays import Bools, Floats
from simstudy.numeric.blocks import block_sums, bounds_of
from simstudy.numeric.linalg import inverses, lower_inverses

CORRECTIONS = ("none", "greenhouse_geisser", "huynh_feldt", "huynh_feldt_lecoutre")


class Sphericity(NamedTuple):
    """Mauchly's test, and each correction's epsilon before it is capped at 1."""

    w: Floats
    df: int
    p: Floats
    epsilon: dict[str, Floats]


class RepeatedMeasures:
    """Factors that vary within subjects make the occasions, and cross all the other terms."""

    def __init__(self, design: Design) -> None:
        if not design.groupings:
            raise InputError(
                "a repeated-measures ANOVA needs subjects: add (1 | id) to the formula"
            )
        subject, self.matrix = design.groupings[0], design.location
        varies = varies_within(self.matrix.values, subject, design.bounds)
        self.within = _within_factors(self.matrix, varies)
        units, n_units = batch_codes(subject, design.bounds), int(subject.counts.sum())
        cells, n_cells = units, 1
        for factor in self.within:
            size = len(self.matrix.levels[factor])
            columns = self.matrix.terms[factor]
            codes = np.arange(size - len(columns), size) @ self.matrix.values[list(columns)]
            cells, n_cells = cells * size + codes.astype(np.int64), n_cells * size
        outcome = design.outcome_less_offset()
        counts = np.bincount(cells, minlength=n_units * n_cells).reshape(n_units, n_cells)
        sums = np.bincount(cells, outcome, n_units * n_cells).reshape(n_units, n_cells)
        complete = counts.min(axis=1) > 0
        self.means = (sums[complete] / counts[complete]).T
        self.subjects = block_sums(complete * 1.0, bounds_of(subject.counts)).astype(np.int64)
        own = [parts for parts in self.matrix.parts if not dict(parts).keys() & self.within]
        own = list(dict.fromkeys([(), *own]))
        rows, ones = first_rows(units, n_units)[complete], np.ones(complete.sum())
        values = [self.matrix.values[self.matrix.parts.index(parts), rows] for parts in own[1:]]
        self.between = Matrix((), np.array([ones, *values]), {}, tuple(own), self.matrix.levels)
        self.error_df = np.where(self.subjects > len(own), self.subjects - len(own), np.nan)

    def f_test(self, term: str, correction: str = "none") -> FTest:
        variables = term_variables(self.matrix, term)
        traits = variables - set(self.within)
        columns = [j for j, parts in enumerate(self.between.parts) if set(dict(parts)) == traits]
        if not columns:
            raise InputError(f"the ANOVA of '{term}' needs the term '{':'.join(sorted(traits))}'")
        factor, size = self._factor(variables), len(self.between.parts)
        rows = type_three(self.between, columns) @ lower_inverses(factor[:, :size, :size]).mT
        estimate, error = rows @ factor[:, size:, :size].mT, factor[:, size:, size:]
        explained = np.linalg.trace(estimate.mT @ inverses(rows @ rows.mT) @ estimate)
        left = np.linalg.trace(error @ error.mT)
        statistic = np.where(left > 0, explained / len(columns) / (left / self.error_df), np.nan)
        epsilon = np.minimum(self.sphericity(variables).epsilon[correction], 1) * error.shape[1]
        return f_test(statistic, len(columns) * epsilon, self.error_df * epsilon)

    def sphericity(self, variables: set[str]) -> Sphericity:
        size, df = len(self.between.parts), self.error_df
        root = self._factor(variables)[:, size:, size:]
        error, d = root @ root.mT, root.shape[1]
        trace = np.linalg.trace(error)
        box = trace**2 / np.linalg.trace(error @ error)
        room = d * np.maximum(df - box, 0)
        estimates = box / d, (self.subjects * box - 2) / room, ((df + 1) * box - 2) / room
        epsilon = dict.fromkeys(CORRECTIONS, box * 0 + 1)
        if d > 1:
            epsilon |= zip(CORRECTIONS[1:], np.fmax(estimates, 1 / d), strict=True)
        w = np.prod(np.linalg.diagonal(root) ** 2 * d / trace[:, None], axis=1)
        scale = np.where(df >= d, df - (2 * d**2 + d + 2) / (6 * d), np.nan)
        second = (d**2 - 4) * (d - 1) * (2 * d**3 + 6 * d**2 + 3 * d + 2) / (288 * (d * scale) ** 2)
        free = math.comb(d + 1, 2) - 1
        near, far = (chi_square_p(-scale * np.log(w), free + extra) for extra in (0, 4))
        p = near + second * (far - near) if d > 1 else w * np.nan
        return Sphericity(w, free, p, epsilon)

    def contrasts(self, variables: set[str]) -> Floats:
        """Orthonormal rows over the occasions: contrasts of these factors, means of the others."""
        sizes = {factor: len(self.matrix.levels[factor]) for factor in self.within}
        codings = (
            orthonormal_contrasts(size) if factor in variables else np.full((1, size), size**-0.5)
            for factor, size in sizes.items()
        )
        return reduce(lambda rows, coding: np.kron(rows, coding), codings)

    def _factor(self, variables: set[str]) -> Floats:
        pairs = zip(self.contrasts(variables).T, self.means, strict=True)
        scores = sum(weights[:, None] * means for weights, means in pairs)
        columns = np.vstack([self.between.values, scores])
        return orthonormal(columns, bounds_of(self.subjects)).factor


def _within_factors(matrix: Matrix, varies: Bools) -> list[str]:
    within: list[str] = []
    for term, columns in matrix.terms.items():
        variables = term_variables(matrix, term)
        if varies[:, list(columns)].any() and variables.isdisjoint(within):
            if term not in matrix.levels:
                mend = f"write factor({term})" if len(variables) == 1 else "add its main effects"
                raise InputError(
                    f"'{term}' varies within subjects, so a repeated-measures ANOVA needs it as "
                    f"a factor: {mend}"
                )
            within.append(term)
    if not within:
        raise InputError("a repeated-measures ANOVA needs a factor that varies within subjects")
    return within
