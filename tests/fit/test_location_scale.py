from functools import partial
from unittest import mock

import numpy as np
import pytest

from simstudy.fit.location_scale.estimate import prepare
from simstudy.fit.location_scale.likelihood import NODES
from simstudy.fit.location_scale.start import start_of
from simstudy.fit.result import Ending
from simstudy.numeric.differences import from_values
from simstudy.numeric.kernel_cache import KernelCache
from tests.support.location_scale import brute_force, design_of, draw_frame, fit_frames, named

SLOPE = "y ~ g + x + (1 + x | id)"
slow = partial(pytest.param, marks=pytest.mark.slow)
MODELS = [
    pytest.param({}, id="intercepts"),
    pytest.param({"correlated": False, "scale": "~ g + x + (1 | id)"}, id="uncorrelated"),
    pytest.param({"between": "~ g + x", "weights": "wt"}, id="between"),
    pytest.param({"formula": SLOPE}, id="slope"),
    pytest.param({"formula": "y ~ x + (1 + x || id)"}, id="independent slope"),
    pytest.param({"formula": SLOPE, "between": "~ g"}, id="slope and between"),
    slow({"formula": "y ~ g + x"}, id="random scale alone"),
    slow({"scale": None, "between": "~ g + x"}, id="between alone"),
    slow({"scale_between": "~ g + x", "between": "~ x"}, id="scale_between"),
    slow({"scale": "~ x + (1 + x | id)"}, id="scale slope"),
    slow({"formula": SLOPE, "scale": "~ x + (1 + x | id)", "scale_between": "~ g"}, id="all"),
]
FIRST = np.zeros(1, np.int64)


@pytest.mark.parametrize("keys", MODELS)
def test_the_maximum_and_its_curvature_match_brute_force(keys):
    # With a scale slope, the third seed's maximum is at or next to a singular matrix.
    seed = 5 if "(1 + x | id)" in (keys.get("scale") or "") else 3
    frame = draw_frame(seed, 60, range(1, 14), scale_var=0.5, slopes=0.5)
    fits = fit_frames(frame, **keys)
    assert fits.ending[0] == Ending.CONVERGED
    by_subject = brute_force(frame, named(fits), keys.get("weights"))
    assert fits.loglik[0] == pytest.approx(by_subject.sum(), abs=1e-4)

    likelihood, se = fits.likelihood(), np.sqrt(fits.covariance[0].diagonal())
    ours = likelihood.by_unit(FIRST, fits.estimate)[0]
    np.testing.assert_allclose(np.sort(ours[ours != 0]), np.sort(by_subject), atol=1e-4)
    in_errors = from_values(lambda sets, steps: likelihood(sets, fits.estimate + steps * se), 1e-2)
    _, gradient, hessian = in_errors(FIRST, np.zeros_like(fits.estimate))
    assert np.abs(np.linalg.solve(hessian[0], gradient[0])).max() < 5e-3
    np.testing.assert_allclose(np.linalg.inv(-hessian[0]).diagonal(), 1, atol=5e-3)


@pytest.mark.parametrize("keys", MODELS)
def test_derivatives_match_differences_away_from_the_maximum(keys):
    climb = prepare(*design_of(draw_frame(1, 13, range(1, 9), slopes=0.3), **keys))
    point = start_of(climb.working, climb.guess, FIRST)
    point += np.random.default_rng(0).normal(0, 0.1, point.shape)
    climb.integrator.rules[:] = NODES.index(61)
    expected = from_values(climb.value, 1e-3)(FIRST, point)
    found, _ = climb.integrator.derivatives(climb.working, FIRST, point)
    np.testing.assert_allclose(found.gradient, expected.gradient, atol=2e-3, rtol=1e-4)
    np.testing.assert_allclose(np.tril(found.hessian), np.tril(expected.hessian), 1e-3, 5e-3)


def test_a_data_set_gives_the_same_bits_in_any_batch():
    frames = [draw_frame(seed, 9 + 5 * seed, range(1, 9), seed % 3 * 0.6) for seed in range(8)]
    frames.insert(3, frames[0].assign(x=1.0))
    together = fit_frames(frames)
    for index, frame in enumerate(frames):
        alone = fit_frames(frame)
        for field in ("estimate", "covariance", "loglik", "ending"):
            np.testing.assert_array_equal(getattr(together, field)[index], getattr(alone, field)[0])


@pytest.mark.parametrize("keys", [{}, {"formula": SLOPE}])
def test_order_labels_and_units_change_nothing(keys):
    frame = draw_frame(5, 50, range(2, 12), slopes=0.5)
    plain = fit_frames(frame, **keys)
    shuffled = frame.sample(frac=1, random_state=0).assign(id=lambda own: 7 - 3 * own.id)
    np.testing.assert_allclose(fit_frames(shuffled, **keys).estimate, plain.estimate, rtol=1e-7)

    moved = fit_frames(frame.assign(y=1e6 + 300 * frame.y, x=2000 + frame.x / 12), **keys)
    assert moved.loglik[0] == pytest.approx(plain.loglik[0] - len(frame) * np.log(300), abs=1e-6)
    for name, factor in {"x": 3600, "scale.g": 1, "var(scale.Intercept|id)": 1}.items():
        assert named(moved)[name] == pytest.approx(named(plain)[name] * factor, rel=1e-6)


@pytest.mark.parametrize("location_var", [0, 1])
@pytest.mark.parametrize("size", [(25, 5), (12, 3), (60, 20)])
def test_null_fits_are_usable_and_never_below_a_nested_model(size, location_var):
    frames = [draw_frame(seed, *size, 0, location_var) for seed in range(100)]
    free, independent = fit_frames(frames), fit_frames(frames, correlated=False)
    for fits in (free, independent):
        assert set(fits.ending) == {Ending.CONVERGED, Ending.BOUNDARY}
        assert (fits.covariance.diagonal(axis1=1, axis2=2)[np.isfinite(fits.estimate)] > 0).all()
    assert (free.loglik > independent.loglik - 1e-5).all()
    zero = (independent.estimate[:, -2:] == 0).any(axis=1)
    np.testing.assert_array_equal(zero, independent.ending == Ending.BOUNDARY)
    inside = np.abs(free.estimate[:, -1]) < 1
    np.testing.assert_array_equal(inside, free.ending == Ending.CONVERGED)


def test_null_random_slopes_converge_and_keep_their_errors():
    frames = [draw_frame(seed, 30, 8, 0) for seed in range(100)]
    fits = fit_frames(frames, formula=SLOPE)
    assert set(fits.ending) <= {Ending.CONVERGED, Ending.BOUNDARY}
    at_limit = np.abs(fits.estimate) == 1
    assert (at_limit.sum(axis=1) == 3).any()
    assert (fits.covariance.diagonal(axis1=1, axis2=2)[at_limit] > 0.05**2).all()


def test_a_flat_direction_stays_out_of_the_errors():
    """A slope without variance leaves one, but says next to nothing about the scale variance."""
    frames = [draw_frame(seed, 80, 8, scale_var=0.5) for seed in range(100)]
    errors = [
        named(fits, np.sqrt(fits.covariance.diagonal(axis1=1, axis2=2)).T)[
            "var(scale.Intercept|id)"
        ]
        for fits in (fit_frames(frames, formula=SLOPE), fit_frames(frames))
    ]
    np.testing.assert_allclose(*errors, rtol=0.2)


def test_a_tiny_scale_variance_has_the_error_of_its_curvature():
    seeds = (850, 1145, 1931, 2231, 3066, 3428)
    fits = fit_frames([draw_frame(seed, 30, 5, 0) for seed in seeds], correlated=False)
    assert ((fits.estimate[:, -1] > 0) & (fits.estimate[:, -1] < 0.002)).all()
    likelihood, se = fits.likelihood(), np.sqrt(fits.covariance.diagonal(axis1=1, axis2=2))
    # Just inside the range, so that differences have room.
    inside = fits.estimate + 2e-3 * se * (np.arange(se.shape[1]) == se.shape[1] - 1)
    in_errors = from_values(lambda own, by: likelihood(own, inside[own] + by * se[own]), 1e-3)
    hessian = in_errors(np.arange(len(seeds)), 0 * se).hessian
    np.testing.assert_allclose(np.linalg.inv(-hessian)[:, -1, -1], 1, atol=0.03)


def test_a_wide_spread_of_variances_gets_more_nodes():
    frame = draw_frame(2, 80, 3, scale_var=4)
    fits = fit_frames(frame)
    assert fits.loglik[0] == pytest.approx(
        brute_force(frame, named(fits), grid=301).sum(), abs=2e-4
    )
    assert abs(fit_frames(frame, nagq=5).loglik[0] - fits.loglik[0]) > 0.01


def test_very_uneven_small_samples_seldom_end_below_a_nested_model():
    """Their likelihood has many peaks, and one start leaves 4% on too low a one."""
    frames = [draw_frame(seed, 20, 4, scale_var=4, location_var=0.3) for seed in range(300)]
    free, independent = fit_frames(frames), fit_frames(frames, correlated=False)
    assert (free.loglik < independent.loglik - 0.01).sum() <= 1
    assert np.isnan(free.loglik).sum() <= 3


def test_a_likelihood_without_a_maximum_is_not_converged():
    """Enough predictors can fit some subjects exactly, whose variances then go to 0."""
    names, rng = list("abcdefhijk"), np.random.default_rng(0)
    frames = [draw_frame(seed, 20, 4, scale_var=1) for seed in range(40)]
    for frame in frames:
        frame[names] = rng.normal(size=(len(frame), len(names)))
    fits = fit_frames(frames, formula=f"y ~ {' + '.join(names)} + (1 | id)")
    assert set(fits.ending) == {Ending.CONVERGED, Ending.BOUNDARY, Ending.ITERATION_LIMIT}
    # Most are given up under the first rule.
    assert np.median(fits.nodes[fits.ending == Ending.ITERATION_LIMIT]) == NODES[0]


def test_a_kernel_is_loaded_once_for_a_model():
    frame = draw_frame(0)
    fit_frames(frame)
    with mock.patch.object(KernelCache, "load_overload") as load:
        fit_frames(frame)
    load.assert_not_called()


def test_data_that_cannot_be_fitted_get_an_ending():
    frame = draw_frame(0)
    cases = {
        Ending.RANK_DEFICIENT: frame.assign(x=2 * frame.g),
        Ending.TOO_FEW_ROWS: frame.drop_duplicates("id"),
        Ending.PERFECT_FIT: frame.assign(y=frame.x),
        Ending.CONVERGED: frame,
    }
    fits = fit_frames([*cases.values(), frame.assign(y=np.nan)])
    assert fits.ending.tolist() == [*cases, Ending.TOO_FEW_ROWS]
    assert np.isnan(fits.loglik).tolist() == [True, True, True, False, True]


def test_predicted_effects_are_posterior_means():
    """By Fisher's identity, an intercept's score is the sum of the precision times the effects."""
    fits = fit_frames(draw_frame(4, 70, range(1, 12), 0.5))
    (predicted,), values = fits.predict_effects(), named(fits)
    assert predicted.effects == ("Intercept", "scale.Intercept")
    np.testing.assert_allclose(predicted.estimate.mean(axis=0), 0, atol=1e-4)
    second_moments = (predicted.estimate**2 + predicted.se**2).mean(axis=0)
    expected = [values["var(Intercept|id)"], values["var(scale.Intercept|id)"]]
    np.testing.assert_allclose(second_moments, expected, rtol=1e-3)
