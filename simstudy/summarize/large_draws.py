"""What each estimate tends to as the top-level units grow without limit, from large draws.

A large draw is many of the cell's own data sets joined as independent units. So whatever depends
on the number of units, such as an allocation or a truth, stays as it is in the cell.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from simstudy.generate.draw import draw
from simstudy.generate.spec import DataSpec
from simstudy.infer.analyse import analyse
from simstudy.infer.fit_cache import for_likelihood
from simstudy.infer.outcome import Outcome
from simstudy.model.data import Batch
from simstudy.model.expression import calls_in, names_in
from simstudy.model.functions import poly_arguments
from simstudy.model.spec import ModelSpec
from simstudy.store.reader import Store
from simstudy.study.spec import Cell, Study
from simstudy.summarize import limits
from simstudy.summarize.limits import Effort, Limit

# Beyond any study's own replications, so that the two are independent.
FIRST_REPLICATION = 1 << 31
# The draws amount to this share of the replications, or twice it to reach this many rows.
SHARE, WANTED_ROWS = 1 / 20, 100_000
FEWEST_SETS = 8
# With many cells and fewer replications, even the least draws would be much of the run.
FEWEST_REPLICATIONS = 100
DRAW_ROWS, MOST_DRAWS, MOST_ROWS = 250_000, 8, 2_000_000
# What Python spends on a cell, in rows.
CELL_ROWS = 10_000


def missing(store: Store, study: Study) -> list[Callable[[], dict[str, Limit]]]:
    """Jobs of about a second each, for the limits that have a meaning and are not stored yet."""
    effort, known = Effort.of(store.record), set(limits.load(store))
    is_trial = not effort.free_rows and study.replications < FEWEST_REPLICATIONS
    if is_trial or not study.limits:
        return []
    groups: list[list[tuple[Cell, list[str]]]] = []
    rows = math.inf
    for cell in study.cells:
        keys = {name: effort.key(key) for name, key in cell.keys.items()}
        names = [name for name in keys if keys[name] not in known and has_limit(cell, name)]
        if names and isinstance(cell.data, DataSpec):
            known.update(keys[name] for name in names)
            if rows > MOST_ROWS:
                groups.append([])
                rows = 0
            groups[-1].append((cell, names))
            draws, sets = _sizes(cell.data, effort)
            rows += (CELL_ROWS + draws * sets * cell.data.expected_rows) * len(names)
    return [partial(_job, cells, study.seed, effort) for cells in groups]


def _job(cells: Sequence[tuple[Cell, list[str]]], seed: int, effort: Effort) -> dict[str, Limit]:
    found = ((cell, find_limits(cell, names, seed, effort)) for cell, names in cells)
    return {effort.key(cell.keys[name]): own[name] for cell, own in found for name in own}


def has_limit(cell: Cell, name: str) -> bool:
    """A test has one only if it estimates something. Users' own methods have none."""
    if name in cell.tests:
        estimates = any(truth.value is not None for truth in cell.truths[name].values())
        return estimates and all(has_limit(cell, model) for model in cell.tests[name].models)
    data, model = cell.data, cell.models[name]
    if not (isinstance(data, DataSpec) and isinstance(model, ModelSpec)):
        return False
    if data.population.crossed or data.expected_rows * FEWEST_SETS > MOST_ROWS:
        return False
    units = [unit for unit, _ in data.population.units]
    predictors = [v.expression for v in model.predictors]
    if len(units) == 1 and (data.population.lagged or any(calls_in(p, "lag") for p in predictors)):
        return False
    # The coefficients of orthonormal polynomials grow with the rows.
    if not all(poly_arguments(call)[2] for p in predictors for call in calls_in(p, "poly")):
        return False
    # The parameters must not grow in number with the units, and the units must be independent.
    if any(units[0] in names_in(predictor, units=False) for predictor in predictors):
        return False
    groups = [*data.model.groups, *model.groups]
    groups += [spec.residual.subject for spec in (data.model, model) if spec.residual]
    return all(set(group) & set(units) for group in groups)


def _sizes(data: DataSpec, effort: Effort) -> tuple[int, int]:
    """How many large draws, and of how many data sets each."""
    rows = max(data.expected_rows, 1)
    # The other families take several times as long over a row.
    slow_rows = rows * (1 if data.model.family == "gaussian" else 4)
    wanted = min(WANTED_ROWS / slow_rows, 2 * SHARE * effort.replications)
    total = max(SHARE * effort.replications, wanted, effort.free_rows / slow_rows, FEWEST_SETS)
    each = min(total, max(DRAW_ROWS / rows, FEWEST_SETS))
    return min(round(total / each), MOST_DRAWS), math.ceil(each)


def find_limits(cell: Cell, names: Sequence[str], seed: int, effort: Effort) -> dict[str, Limit]:
    assert isinstance(cell.data, DataSpec)
    draws, sets = _sizes(cell.data, effort)
    models = {n: _quickest(m) for n, m in cell.models.items() if isinstance(m, ModelSpec)}
    outcomes = []
    for start in range(FIRST_REPLICATION, FIRST_REPLICATION + draws * sets, sets):
        batch = _joined(draw(cell.data, seed, range(start, start + sets)))
        outcomes.append(analyse(batch, models, cell.tests, names, alpha=0.05))
    return {name: _limit([outcome[name] for outcome in outcomes], sets) for name in names}


def _quickest(model: ModelSpec) -> ModelSpec:
    """A model with the same limit. A posterior mean tends to the maximum of the likelihood."""
    if model.method == "mcmc":
        model = replace(model, method="ml", priors=(), chains=None, draws=None)
    return for_likelihood(model, model.method, model.nagq)


def _joined(batch: Batch) -> Batch:
    """One data set, in which each of the batch's units is distinct."""
    units, sizes = {}, np.diff(batch.bounds)
    for name, codes in batch.units.items():
        counts = np.maximum.reduceat(codes, batch.bounds[:-1][sizes > 0]) + 1
        units[name] = codes + (np.cumsum(counts) - counts).repeat(sizes[sizes > 0])
    return replace(batch, bounds=batch.bounds[[0, -1]], units=units)


def _limit(draws: Sequence[Outcome], sets: int) -> Limit:
    if any(not outcome.usable[0] for outcome in draws):
        return Limit(0, {})
    estimate = np.mean([outcome.estimate[0] for outcome in draws], axis=0)
    se = np.sqrt(np.mean([outcome.se[0] ** 2 for outcome in draws], axis=0) / len(draws))
    pairs = zip(estimate.tolist(), se.tolist(), strict=True)
    terms = dict(zip(draws[0].terms, pairs, strict=True))
    vanishing = [
        term[len("var(") : -1].rpartition("|")[::2]
        for term, (value, error) in terms.items()
        if term.startswith("var(") and not value > 3 * error
    ]
    kept = [term for term in terms if not any(_rests_on(term, *effect) for effect in vanishing)]
    return Limit(len(draws) * sets, {term: terms[term] for term in kept})


def _rests_on(term: str, effect: str, group: str) -> bool:
    """Whether the term means nothing once this random effect has no variance."""
    if term.startswith("cor(") and term.endswith(f"|{group})"):
        return term.startswith(f"cor({effect},") or term.endswith(f",{effect}|{group})")
    prefix = {"Intercept": "between.", "scale.Intercept": "scale_between."}.get(effect)
    return bool(prefix and term.startswith(prefix))
