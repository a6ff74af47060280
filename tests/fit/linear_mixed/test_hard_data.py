import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

import simstudy
from simstudy.errors import InputError
from simstudy.fit.linear_mixed.general import layout as sparse_layout
from simstudy.fit.result import Ending
from simstudy.infer.small_sample import satterthwaite_rows
from tests.support.mixed_models import MODELS, Twin, fitted, frame_for, over_time, small_frames


def errors(fits):
    return np.sqrt(np.diagonal(fits.covariance, axis1=1, axis2=2))


def layout(seed, subjects=12, occasions=4, between=0.0):
    rng = np.random.default_rng(seed)
    id_, time = np.indices((subjects, occasions)).reshape(2, -1)
    y = rng.normal(size=len(id_)) + between * rng.normal(size=subjects)[id_]
    return pd.DataFrame({"y": y, "id": id_, "time": time, "x": rng.normal(size=len(id_))})


def test_a_balanced_layout_has_the_anova_estimates_or_exactly_0():
    frames = [layout(seed) for seed in range(40)]
    fits = fitted({"formula": "y ~ 1 + (1 | id)"}, *frames)[2]
    y = np.array([frame.y for frame in frames]).reshape(-1, 12, 4)
    between, within = 4 * y.mean(2).var(1, ddof=1), y.var(2, ddof=1).mean(1)
    edge = between < within
    assert 10 < edge.sum() < 30
    assert_array_equal(fits.ending, np.where(edge, Ending.BOUNDARY, Ending.CONVERGED))
    assert_array_equal(fits.estimate[edge, 2], 0)
    assert_allclose(fits.estimate[:, 2], np.maximum(between - within, 0) / 4, atol=1e-7)
    assert_allclose(satterthwaite_rows(fits.sensitivity)[:, 0], np.where(edge, 47, 11), rtol=1e-5)
    pooled = y.var((1, 2), ddof=1)
    between, within = np.where(edge, pooled, between), np.where(edge, pooled, within)
    assert_allclose(errors(fits)[:, 2] ** 2, (between**2 / 11 + within**2 / 36) / 8, rtol=1e-5)


@pytest.mark.parametrize("random", ["(time | id)", "(time | id) + (1 | time)"])
def test_a_correlation_at_its_limit_is_exact_and_has_the_informations_error(random):
    frames, keys = [layout(seed) for seed in range(20)], {"formula": f"y ~ x + {random}"}
    fits = fitted(keys, *frames)[2]
    assert (fits.ending <= Ending.BOUNDARY).all()
    assert_array_equal(errors(fits) > 0, ~np.isnan(fits.estimate))
    limit, nothing = np.abs(fits.estimate[:, -1]) == 1, fits.estimate[:, -2] == 0
    assert limit.any() and nothing.any()
    assert (fits.ending[limit | nothing] == Ending.BOUNDARY).all()
    assert_array_equal(np.isnan(fits.estimate[:, -1]), nothing)
    index = np.flatnonzero(limit & (fits.estimate[:, 2:-1] > 1e-3).all(1))[0]
    twin = Twin(*fitted(keys, frames[index])[:2])
    information = twin.information(fits.estimate[index, 2:])[0]
    assert_allclose(errors(fits)[index, -1] ** 2, np.linalg.inv(information)[-1, -1], rtol=1e-2)


def test_a_flat_edge_adds_nothing_to_the_errors_of_other_variances():
    rng, id_ = np.random.default_rng(4290), np.arange(20).repeat(5)
    x, y = rng.normal(size=(2, 100))
    y += 0.5 * x * rng.normal(size=20)[id_]
    frame = pd.DataFrame({"y": y, "x": x, "one": 1.0, "id": id_})
    first, second = (
        fitted({"formula": f"y ~ x + (0 + {effects} | id)"}, frame)[2]
        for effects in ("one + x", "x + one")
    )
    assert first.estimate[0, 3] < 0.01 and first.estimate[0, -1] == 1
    assert_allclose(errors(first)[0, 2:5], errors(second)[0, [2, 4, 3]], rtol=1e-3)


@pytest.mark.parametrize("name", ["slope", "slope_scale", "nested", "ar1_crossed", "un"])
def test_units_order_and_labels_change_nothing(name):
    frame = frame_for(MODELS[name], 1)
    plain = fitted(MODELS[name], frame)[2]
    moved = frame.assign(y=1e6 + 1e3 * frame.y, time=2000 + frame.time, id=100 - frame.id)
    moved = fitted(MODELS[name], moved.sample(frac=1, random_state=0))[2]
    p = len(plain.sensitivity.covariance[0])
    df = len(frame) - p * (MODELS[name].get("method") != "ml")
    assert_allclose(moved.loglik + df * np.log(1e3), plain.loglik, atol=1e-6)
    assert_allclose(moved.estimate[0, 1], 1e3 * plain.estimate[0, 1], rtol=1e-5)
    assert_allclose(errors(moved)[0, 1], 1e3 * errors(plain)[0, 1], rtol=1e-5)


@pytest.mark.parametrize("random", ["(1 | id)", "(1 | id) + (1 | time)"])
def test_effects_may_dwarf_the_residuals(random):
    frames = [layout(seed, 30, 6, between=1e3) for seed in range(10)]
    fits = fitted({"formula": f"y ~ 1 + {random}"}, *frames)[2]
    assert_allclose(satterthwaite_rows(fits.sensitivity), 29, rtol=1e-3)
    # In a balanced layout Kenward and Roger's adjustment is 0.
    adjusted = fitted({"formula": f"y ~ 1 + {random}", "df": "kenward_roger"}, *frames)[2]
    assert_allclose(errors(adjusted)[:, 0], errors(fits)[:, 0], rtol=3e-4)
    assert_allclose(satterthwaite_rows(adjusted.sensitivity), 29, rtol=1e-3)


def test_the_determinant_of_many_units_does_not_overflow():
    frame = layout(0, 800, 4, between=1e3)
    y = frame.y.to_numpy().reshape(800, 4)
    between, within = 4 * y.mean(1).var(ddof=1), y.var(1, ddof=1).mean()
    deviance = 799 * np.log(between) + 2400 * np.log(within) + np.log(3200)
    expected = -(deviance + 3199 * (1 + np.log(2 * np.pi))) / 2
    assert_allclose(fitted({"formula": "y ~ 1 + (1 | id)"}, frame)[2].loglik, expected, atol=1e-4)


@pytest.mark.parametrize("formula", ["y ~ t + (t | id)", "y ~ x + (x || id) + (1 | item)"])
def test_small_data_sets_are_usable(formula):
    fits = fitted({"formula": formula, "method": "ml"}, *small_frames(300, 6, 6))[2]
    assert (fits.ending <= Ending.BOUNDARY).all()
    assert (satterthwaite_rows(fits.sensitivity) > 0).all()


@pytest.mark.parametrize(
    "keys", [{"formula": "y ~ time + (time | id)"}, over_time("vc", "y ~ time + (time | id)")]
)
def test_a_residual_variance_can_be_exactly_0(keys):
    frames = []
    for seed in range(12):
        rng, frame = np.random.default_rng(seed), layout(seed, 40)
        lines = rng.normal(size=(2, 40))[:, frame.id]
        frame["y"] = 0.15 * frame.y + lines[0] + lines[1] * frame.time
        frames.append(
            frame if "residual" in keys else frame.groupby("id").sample(2, random_state=0)
        )
    fits = fitted(keys, *frames)[2]
    zero = (fits.estimate[:, 2:-3] == 0).any(1)
    assert zero.any() and (fits.ending[zero] == Ending.BOUNDARY).all()
    assert (errors(fits) > 0).all()
    index = np.flatnonzero(zero)[0]
    twin = Twin(*fitted(keys, frames[index])[:2])
    assert_allclose(fits.loglik[index], twin.solve(fits.estimate[index, 2:])[2], atol=1e-7)
    assert np.isfinite(fits.predict_effects()[0].se).all()


@pytest.mark.parametrize(
    "keys",
    [
        {"formula": "y ~ x + (1 | id:time)"},
        {"formula": "y ~ factor(id) + (1 | id)"},
        {"formula": "y ~ factor(time) + (1 | id) + (1 | time)"},
        {"formula": "y ~ x + (0 + factor(time) | id)"},
        {"formula": "y ~ x + (1 + I(0 * x) | id)"},
        over_time("cs", "y ~ x + (1 | id)"),
        over_time("un", "y ~ x + (1 | id)"),
        over_time("un", "y ~ x + factor(id)"),
        *(
            {"formula": "y ~ x", "residual": {"structure": s, "time": "once", "subject": "x"}}
            for s in ("cs", "ar1", "arh1", "hf")
        ),
    ],
    ids=str,
)
def test_an_unidentified_model_says_so(keys):
    fits = fitted(keys, layout(0, between=1).assign(once=0))[2]
    assert fits.ending[0] == Ending.NOT_IDENTIFIED
    assert np.isnan(fits.estimate).all()


@pytest.mark.parametrize(
    "keys", [{"formula": "y ~ x + (x | id)"}, over_time("ar1", "y ~ x + (1 | id)")]
)
def test_each_bad_data_set_has_its_own_ending(keys):
    good = layout(0, between=1)
    cases = {
        Ending.RANK_DEFICIENT: good.assign(x=3.0),
        Ending.PERFECT_FIT: good.assign(y=1 + good.x),
        Ending.TOO_FEW_ROWS: good[good.id == 0],
        Ending.NOT_FINITE: good.assign(y=good.y * 1e200),
    }
    fits = fitted(keys, *cases.values(), good.assign(y=np.nan), good)[2]
    assert fits.ending[:5].tolist() == [*cases, Ending.TOO_FEW_ROWS]
    assert np.isnan(fits.estimate[:5]).all() and np.isfinite(fits.loglik[5])
    assert np.isnan(fitted(keys, *cases.values())[2].loglik).all()


@pytest.mark.parametrize("structure", ["cs", "ar1"])
def test_a_longer_data_set_in_the_batch_changes_nothing(structure):
    short, keys = layout(0, 30, 3), over_time(structure, "y ~ x")
    short["y"] -= 0.8 * short.groupby("id").y.transform("mean")
    alone, together = (fitted(keys, short, *more)[2] for more in ([], [layout(1, 30, 9)]))
    assert alone.estimate[0, -1] < -1 / 8
    assert_array_equal(together.estimate[0], alone.estimate[0])
    first = np.zeros(1, np.int64)
    assert_allclose(*(f.likelihood()(first, alone.estimate) for f in (alone, together)))


def test_sizes_beyond_the_limits_are_refused(monkeypatch):
    with pytest.raises(InputError, match="1,001 occasions"):
        simstudy.fit(layout(0, 2, 1001), **over_time("ar1", "y ~ x"))
    with pytest.raises(InputError, match="1,830 variances"):
        simstudy.fit(layout(0, 2, 60), **over_time("un", "y ~ x"))
    monkeypatch.setattr(sparse_layout, "MOST_ENTRIES", 50)
    with pytest.raises(InputError, match="crossed random effects"):
        fitted({"formula": "y ~ x + (1 | id) + (1 | time)"}, layout(0))


def test_unequal_variances_tell_a_random_intercept_from_csh():
    rng, sd = np.random.default_rng(1), np.array([1, 1.5, 2, 4])
    errors = np.sqrt(0.4) * rng.normal(size=(5000, 1)) + np.sqrt(0.6) * rng.normal(size=(5000, 4))
    id_, time = np.indices(errors.shape).reshape(2, -1)
    y = (rng.normal(size=(5000, 1)) + sd * errors).ravel()
    frame = pd.DataFrame({"y": y, "id": id_, "time": time})
    fits = fitted(over_time("csh", "y ~ 1 + (1 | id)"), frame)[2]
    assert fits.ending[0] == Ending.CONVERGED
    assert_allclose(fits.estimate[0, 1:], [*sd**2, 0.4, 1], rtol=0.15)


@pytest.mark.parametrize("structure", ["cs", "toep", "hf", "un"])
def test_a_structure_that_holds_the_random_intercept_is_refused(structure, tmp_path):
    data = {"units": {"id": 9, "time": 3}, "formula": "y ~ 1"}
    data["truth"] = {"Intercept": 0, "var(residual)": 1}
    model = over_time(structure, "y ~ 1 + (1 | id)")
    with pytest.raises(InputError, match=f"models.both.residual: the {structure} structure"):
        simstudy.run({"data": data, "models": {"both": model}}, output=tmp_path / "out")
    with pytest.raises(InputError, match="random intercept of id"):
        simstudy.fit(layout(0), **over_time(structure, "y ~ x + (x || id)"))


@pytest.mark.parametrize(
    "keys",
    [
        over_time("cs", "y ~ x + (1 | school)"),
        over_time("cs", "y ~ x + (0 + x | id)"),
        over_time("cs", "y ~ x + (1 | id)", weights="w"),
        over_time("cs", "y ~ x + (1 | id)", scale="~ x"),
    ],
    ids=str,
)
def test_such_a_structure_is_fitted_where_the_data_can_tell_them_apart(keys):
    frame = frame_for(keys, 0)
    fit, twin = simstudy.fit(frame, **keys), Twin(*fitted(keys, frame)[:2])
    assert_allclose(fit.loglik, twin.solve(fit.terms.estimate.to_numpy()[2:])[2], atol=1e-7)


@pytest.mark.parametrize(("seed", "occasion"), [(41, 1), (42, 2), (76, 0)])
def test_the_highest_maximum_may_leave_an_occasion_no_variance(seed, occasion):
    frame, keys = layout(seed, 30, 4, between=2), over_time("arh1", "y ~ 1 + (1 | id)")
    frame["y"] += np.random.default_rng(seed + 1).normal(size=(30, 4)).cumsum(1).ravel()
    spec, design, fits = fitted(keys, frame)
    twin, bounds = Twin(spec, design), [(1e-3, 99)] * 3 + [(-0.99, 0.99), (1e-3, 99)]
    on_edge = minimize(
        lambda rest: -twin.solve(np.insert(rest, occasion, 0))[2], [1, 1, 1, 0.5, 4], bounds=bounds
    )
    assert_allclose(fits.loglik, twin.solve(fits.estimate[0, 1:])[2], atol=1e-7)
    assert fits.loglik[0] > -on_edge.fun - 1e-6
