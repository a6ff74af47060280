"""The stages of a fit: standardise, start, search, and read off estimates with their errors."""

from dataclasses import replace
from functools import partial

import numpy as np

from simstudy.fit.linear_mixed import marginal
from simstudy.fit.linear_mixed.choice import choose_engine, is_alone
from simstudy.fit.linear_mixed.engine import Engine
from simstudy.fit.linear_mixed.estimates import read_estimates
from simstudy.fit.linear_mixed.likelihood import MixedLikelihood
from simstudy.fit.linear_mixed.problem import Problem
from simstudy.fit.linear_mixed.search import first_start, search
from simstudy.fit.result import Ending, Fits, Sensitivity
from simstudy.fit.subsets import some_sets
from simstudy.model.design import Design, Occasions
from simstudy.model.grouping import positions
from simstudy.model.keys import refusal
from simstudy.model.spec import ModelSpec, Residual
from simstudy.model.structures import STRUCTURES
from simstudy.numeric.arrays import Floats, Ints
from simstudy.numeric.blocks import block_of_row, block_sums

# Random effects' standard deviations, as multiples of the residual one.
SMALL_RESIDUALS, NO_RESIDUALS = 30.0, 1e5


# A data set that cannot be fitted is NaN throughout, and its ending says why.
@np.errstate(all="ignore")
def fit(design: Design, spec: ModelSpec) -> Fits:
    at = design.occasions
    problem = Problem(design, spec, is_alone("ar1", design, spec))
    engine, fits = choose_engine(problem), _blank(problem)
    sets = np.flatnonzero(fits.ending == Ending.CONVERGED)
    if at and problem.open_ended and not problem.chained:
        sets = _fit_shorter(problem, at, sets, fits)
    if len(sets):
        ratios = _fit_sets(problem, engine, sets, fits)
        if not (design.scale or at):
            _free_residual_variance(problem, sets[ratios > SMALL_RESIDUALS], fits)
    return replace(
        fits,
        likelihood=partial(MixedLikelihood, problem, engine),
        predict_effects=partial(marginal.predict_effects, problem, fits.estimate),
    )


def check_identified(design: Design, spec: ModelSpec) -> None:
    """Refuse a random intercept that no data could tell from the residual structure."""
    name, at = spec.residual_structure, design.occasions
    varying = design.weights is not None or (design.scale and design.scale.names != ("Intercept",))
    if at is None or varying or not STRUCTURES[name].holds_intercept:
        return
    for term in design.random:
        own = term.group.name == at.subject.name and term.structure == "un"
        if own and "Intercept" in term.effects.names:
            raise refusal(
                "residual",
                f"the {name} structure already holds a random intercept of {at.subject.name}, "
                "so the two cannot both be estimated: drop one, or choose ar1",
            )


def _blank(problem: Problem) -> Fits:
    def unknown(*shape: int) -> Floats:
        return np.full((len(problem.design), *shape), np.nan)

    parameters, p, sensitivity = problem.design.parameters, problem.n_fixed, None
    size, v = len(parameters), len(parameters) - p
    if problem.spec.df in ("satterthwaite", "kenward_roger"):
        sensitivity = Sensitivity(unknown(p, p), unknown(v, p, p), unknown(v, v))
    numbers = unknown(size), unknown(size, size), unknown()
    return Fits(parameters, *numbers, problem.faults(), sensitivity=sensitivity)


def _fit_sets(problem: Problem, engine: Engine, sets: Ints, fits: Fits) -> Floats:
    """Fill their rows of `fits`, and say by what factor the effects exceed the residuals."""
    start, identified = first_start(problem, engine, sets)
    fits.ending[sets], ratios = Ending.NOT_IDENTIFIED, np.zeros(len(sets))
    if not len(sets := sets[identified]):
        return ratios
    optimum = search(problem, engine, sets, start[identified])
    found = read_estimates(problem, engine, sets, optimum)
    ratios[identified] = problem.ratios(optimum.point)
    found.ending[(ratios[identified] > NO_RESIDUALS) & ~optimum.converged] = Ending.PERFECT_FIT
    _copy(fits, sets, found)
    return ratios


def _copy(fits: Fits, sets: Ints, part: Fits) -> None:
    fits.ending[sets], unusable = part.ending, sets[part.ending > Ending.BOUNDARY]
    targets = [fits.estimate, fits.covariance, fits.loglik, *(fits.sensitivity or ())]
    sources = [part.estimate, part.covariance, part.loglik, *(part.sensitivity or ())]
    for target, source in zip(targets, sources, strict=False):
        target[sets] = source
        if len(unusable):
            target[unusable] = np.nan


def _fit_shorter(problem: Problem, at: Occasions, sets: Ints, fits: Fits) -> Ints:
    """Fit apart the data sets with fewer occasions than the batch has, and return the others."""
    lengths = np.full(len(problem.design), 2)
    np.maximum.at(lengths, block_of_row(problem.design.bounds), at.times + 1)
    for length in np.unique(lengths[sets][lengths[sets] < len(at.labels)]):
        chosen = sets[lengths[sets] == length]
        design = replace(problem.design, occasions=replace(at, labels=at.labels[:length]))
        _copy(fits, chosen, fit(some_sets(design, chosen), problem.spec))
    return sets[lengths[sets] == len(at.labels)]


def _free_residual_variance(problem: Problem, sets: Ints, fits: Fits) -> None:
    """Fit again where units have no more rows than effects.

    Only there can the residual variance be 0, which variances relative to it never reach.
    """
    design = problem.design
    for group, effects in problem.levels[::-1] if len(sets) else ():
        size, times = effects.stop - effects.start, positions(group, design.bounds)
        saturated = block_sums(1.0 * (times >= size), design.bounds)[sets] == 0
        chosen, sets = sets[saturated], sets[~saturated]
        if len(chosen):
            whole = replace(design, occasions=Occasions(group, times, tuple(map(str, range(size)))))
            spec = replace(problem.spec, residual=Residual("iid", None, (group.name,)))
            _copy(fits, chosen, fit(some_sets(whole, chosen), spec))
