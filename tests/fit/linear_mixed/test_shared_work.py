"""Pools, families of subjects, links and EM, on the data that decide whether they are used."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from simstudy.fit.linear_mixed.em import Em
from simstudy.fit.linear_mixed.general.engine import General
from simstudy.fit.linear_mixed.general.passes import Passes
from simstudy.fit.linear_mixed.problem import Problem
from simstudy.fit.result import Ending
from tests.support.mixed_models import Twin, differences, fitted, over_time


def panel(seed, subjects, occasions):
    rng = np.random.default_rng(seed)
    id_, time = np.indices((subjects, occasions)).reshape(2, -1)
    x, y = rng.normal(size=(2, len(id_)))
    y += rng.normal(size=subjects)[id_] + rng.normal(size=occasions)[time]
    return pd.DataFrame({"y": y, "x": x, "w": np.exp(x / 3), "id": id_, "time": time})


def assert_is_the_dense_maximum(spec, design, fits):
    twin, values = Twin(spec, design), fits.estimate[0, 2:]
    assert fits.ending[0] == Ending.CONVERGED
    assert_allclose(fits.loglik[0], twin.solve(values)[2], atol=1e-8)
    gradient = differences(lambda at: twin.solve(at)[2], values)
    assert_allclose(gradient * np.sqrt(np.diag(fits.covariance[0])[2:]), 0, atol=1e-4)


@pytest.mark.parametrize(("weights", "n_pools"), [(None, 3), ("w", 0)])
def test_units_are_pooled_by_size_unless_all_differ(weights, n_pools):
    keys = {"formula": "y ~ x + (1 | id) + (1 | time)", "weights": weights}
    spec, design, fits = fitted(keys, panel(0, 140, 4).query("time <= 1 + id % 3"))
    assert Passes(Problem(design, spec)).pools.n_pools.tolist() == [n_pools]
    assert_is_the_dense_maximum(spec, design, fits)


@pytest.mark.parametrize(("kept", "n_families"), [("time <= id % 4", 1), ("time != id % 4", 4)])
def test_only_subjects_cut_short_share_a_factor(kept, n_families):
    spec, design, fits = fitted(over_time("toep", "y ~ x"), panel(0, 60, 4).query(kept))
    assert Passes(Problem(design, spec)).subjects.sets.tolist() == [0, n_families]
    assert_is_the_dense_maximum(spec, design, fits)


@pytest.mark.parametrize("structure", ["ar1", "cs"])
def test_links_take_any_lags_and_sizes_in_any_order_and_batch(structure):
    frames = [panel(seed, 40, 12 + seed).sample(frac=0.7, random_state=0) for seed in range(4)]
    keys = over_time(structure, "y ~ x", weights="w")
    spec, design, alone = fitted(keys, frames[2])
    assert_is_the_dense_maximum(spec, design, alone)
    together = fitted(keys, frames[0].assign(y=np.nan), *frames[1:])[2]
    for field in ("estimate", "covariance", "loglik"):
        assert_array_equal(getattr(together, field)[2], getattr(alone, field)[0])


@pytest.mark.parametrize(("structure", "occasions"), [("ar1", 2), ("cs", 2), ("cs", 5)])
def test_a_common_correlation_is_not_identified_beside_fixed_subjects(structure, occasions):
    fits = fitted(over_time(structure, "y ~ x + factor(id)"), panel(0, 8, occasions))[2]
    assert fits.ending[0] == Ending.NOT_IDENTIFIED


@pytest.mark.parametrize("spread", [1, 1000])
def test_exchangeable_residuals_are_a_random_intercept(spread):
    frame = panel(1, 30, 6).sample(frac=0.6, random_state=0)
    frame["y"] += spread * np.sin(frame.id)
    ours = fitted(over_time("cs", "y ~ x"), frame)[2]
    expected = fitted({"formula": "y ~ x + (1 | id)"}, frame)[2]
    (total, rho), (within, between) = ours.estimate[0, 2:], expected.estimate[0, 2:]
    assert_allclose([total * (1 - rho), total * rho], [within, between], rtol=2e-3)
    assert_allclose(ours.loglik, expected.loglik, atol=1e-5)
    assert_allclose(ours.covariance[0, :2, :2], expected.covariance[0, :2, :2], rtol=2e-3)


@pytest.mark.parametrize("structure", ["ar1", "cs"])
def test_links_find_no_maximum_where_the_likelihood_is_unbounded(structure):
    frame = panel(0, 12, 4)
    steady = frame.assign(y=np.sin(frame.id))
    opposed = frame.assign(y=np.sin(frame.id) * (-1) ** frame.time)
    fits = fitted(over_time(structure, "y ~ 1"), steady, opposed, frame)[2]
    assert (fits.ending > Ending.BOUNDARY).tolist() == [True, True, False]


def test_a_chain_that_peaks_at_a_rho_of_1_regresses_the_differences():
    frames = [panel(seed, 5, 4) for seed in range(30)]
    frames = [frame.assign(y=frame.groupby("id").y.cumsum()) for frame in frames]
    fits = fitted(over_time("ar1", "y ~ x + factor(id)"), *frames)[2]
    assert (fits.ending <= Ending.BOUNDARY).all() and (fits.ending == Ending.BOUNDARY).sum() > 5
    for index in np.flatnonzero(fits.ending == Ending.BOUNDARY):
        x, y = frames[index].groupby("id")[["x", "y"]].diff().dropna().to_numpy().T
        assert_allclose(fits.estimate[index, [1, -1]], [x @ y / (x @ x), 1], atol=1e-5)


def test_em_steps_near_the_maximum_of_unstructured_residuals():
    spec, design, fits = fitted(over_time("un", "y ~ x"), panel(0, 60, 4).query("time <= id % 9"))
    problem, first = Problem(design, spec), np.zeros(1, np.int64)
    settled = Em.of(General(problem)).settle(first)
    values = problem.values(first, problem.entries(first, settled), np.zeros(1))
    assert_allclose(values[0], fits.estimate[0, 2:], atol=1e-3)


def test_many_occasions_have_the_sample_covariance_or_end_within_few_passes(monkeypatch):
    keys, passes, objective = over_time("un", "y ~ factor(time)"), [], General.objective
    monkeypatch.setattr(General, "objective", lambda *given: passes.append(1) or objective(*given))
    enough, too_few = panel(0, 18, 14), panel(0, 40, 14).query("time < 5 + id % 10")
    fits = fitted(keys, enough, too_few, panel(0, 13, 14))[2]
    assert fits.ending.tolist() == [Ending.CONVERGED, *2 * [Ending.ITERATION_LIMIT]]
    expected = enough.y.to_numpy().reshape(18, 14).var(0, ddof=1)
    assert_allclose(fits.estimate[0, 14:28], expected, rtol=1e-5)
    assert len(passes) < 80


def test_scouts_find_higher_maxima_among_very_few_subjects(monkeypatch):
    keys, frames = over_time("un", "y ~ x"), [panel(seed, 5, 3) for seed in range(100)]
    fits = fitted(keys, *frames)[2]
    with monkeypatch.context() as patch:
        patch.setattr(Em, "of", lambda engine: None)
        gains = fits.loglik - fitted(keys, *frames)[2].loglik
    index = np.nanargmax(gains)
    assert gains[index] > 0.01 and np.nanmin(gains) > -1e-6
    spec, design, alone = fitted(keys, frames[index])
    assert_array_equal(alone.estimate[0], fits.estimate[index])
    assert_allclose(alone.loglik[0], Twin(spec, design).solve(alone.estimate[0, 2:])[2], atol=1e-7)
