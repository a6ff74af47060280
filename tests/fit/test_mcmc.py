import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import simstudy
from simstudy.errors import InputError
from simstudy.fit.estimators import fit_design
from simstudy.fit.mcmc.mixing import mixing_of
from simstudy.fit.result import Ending
from tests.support.location_scale import MODEL, design_of, draw_frame

PRIORS = {"location": "normal(0, 10)", "scale": "normal(0, 5)", "sd": "half_t(3, 1)"}


def sample(frames, seeds=None, **keys):
    design, spec = design_of(frames, method="mcmc", **keys)
    return fit_design(design, spec, np.arange(len(design)) if seeds is None else np.array(seeds))


def test_a_regression_has_its_conjugate_posterior():
    frame = draw_frame(0, 3, 4)
    priors = {"location": "flat", "var": "inverse_gamma(3, 2)"}
    fit = simstudy.fit(frame, "y ~ x", method="mcmc", priors=priors, draws=10_000)
    columns = np.column_stack([np.ones(12), frame.x])
    slope, (squares,) = np.linalg.lstsq(columns, frame.y)[:2]
    shape, scale = 3 + (12 - 2) / 2, 2 + squares / 2
    spread = np.sqrt(np.linalg.inv(columns.T @ columns)[1, 1] * scale / shape)
    exact = {
        "x": stats.t(2 * shape, slope[1], spread),
        "var(residual)": stats.invgamma(shape, 0, scale),
    }
    assert fit.status == "converged"
    for name, posterior in exact.items():
        expected = [posterior.mean(), posterior.std(), *posterior.interval(0.95)]
        found = fit.terms.loc[name, ["estimate", "se", "lower", "upper"]].to_numpy(float)
        np.testing.assert_allclose(found, expected, atol=0.08 * posterior.std())
    tail = min(exact["x"].cdf(0), exact["x"].sf(0))
    assert fit.terms.loc["x", "p"] == pytest.approx(2 * tail, abs=0.02)


def test_criteria_match_their_definitions():
    frame = draw_frame(1, 20, 2)
    fit = simstudy.fit(frame, "y ~ x", method="mcmc", chains=2, draws=500)

    def densities(values):
        intercept, slope, variance = np.atleast_2d(values).T[..., None]
        return stats.norm.logpdf(frame.y, intercept + slope * frame.x.to_numpy(), variance**0.5)

    each = densities(fit.fits.draws.reshape(-1, 3))
    dic = 2 * densities(fit.terms["estimate"]).sum() - 4 * each.sum(axis=1).mean()
    waic = -2 * (np.log(np.exp(each).mean(axis=0)) - each.var(axis=0, ddof=1)).sum()
    assert fit.criteria() == pytest.approx({"dic": dic, "waic": waic})


def test_chains_depend_on_their_seed_and_data_alone():
    frames = [draw_frame(seed, 20 + seed, 5) for seed in range(4)]
    frames[1] = frames[1].assign(x=1.0)
    together = sample(frames, [5, 6, 7, 8], draws=300)
    assert together.ending[1] == Ending.RANK_DEFICIENT
    alone = sample(frames[2], [7], draws=300)
    for field in ("draws", "estimate", "covariance", "loglik"):
        np.testing.assert_array_equal(getattr(together, field)[2], getattr(alone, field)[0])
    assert (sample(frames[2], [9], draws=300).estimate != alone.estimate).all()


def test_default_priors_follow_the_units():
    frame = draw_frame(2, 15, 5)
    plain, moved = sample(frame), sample(frame.assign(y=500 + 40 * frame.y, x=frame.x / 1000))
    factors = np.array([40, 40, 40_000, 1, 1, 1600, 1, 1])
    shifts = np.array([500, 0, 0, 2 * np.log(40), 0, 0, 0, 0])
    errors = ((moved.estimate - shifts) / factors - plain.estimate)[0]
    assert np.abs(errors / np.sqrt(plain.covariance[0].diagonal())).max() < 0.1


def test_the_effective_size_is_that_of_repeated_runs():
    fits = sample([draw_frame(5, 5, 3)] * 150, formula="y ~ x + (1 | id)", scale=None)
    below = (fits.draws < np.median(fits.draws, axis=(0, 1, 2))).mean(axis=(1, 2))
    stated = 1 / (1 / mixing_of(fits.draws).ess_bulk).mean()
    assert 0.25 / below.var(axis=0).mean() == pytest.approx(stated, rel=0.25)


def test_lkj_is_a_power_of_the_determinant():
    """Also where the model holds a correlation at 0."""
    frame, keys = draw_frame(6, 12, 6, slopes=0.5), {"formula": "y ~ (x || id)", "draws": 10_000}
    flat, peaked = (sample(frame, **keys, priors={"cor": f"lkj({eta})"}) for eta in (1, 3))
    columns = [own.name.startswith("cor(") for own in flat.parameters]
    draws = flat.draws[..., columns].reshape(-1, 2) ** 2
    expected = np.average(draws, axis=0, weights=(1 - draws.sum(axis=1)) ** 2)
    np.testing.assert_allclose(
        (peaked.draws[..., columns] ** 2).mean((0, 1, 2)), expected, rtol=0.04
    )


def test_nothing_to_sample_gives_no_numbers():
    frame = draw_frame(0, 10, 3)
    impossible = sample(frame, priors={"sd": "uniform(-2, -1)"})
    deficient = sample(frame.assign(x=1.0))
    assert (impossible.ending[0], deficient.ending[0]) == (Ending.NOT_MIXED, Ending.RANK_DEFICIENT)
    assert np.isnan([impossible.estimate, deficient.estimate]).all()


def test_too_few_draws_are_not_converged():
    fit = simstudy.fit(draw_frame(3), **MODEL, method="mcmc", draws=30)
    assert (fit.status, fit.reason) == ("not_converged", "the chains have not mixed")


def test_effective_sizes_and_r_hat_see_what_they_should():
    rng, memory = np.random.default_rng(0), 0.6
    draws = rng.normal(size=(1, 4, 20_000, 4))
    for step in range(1, draws.shape[2]):
        draws[0, :, step, 1] += memory * draws[0, :, step - 1, 1]
    draws[0, 0, :, 2] += 0.5
    draws[0, 0, :, 3] *= 2
    mixing = mixing_of(draws)
    expected = [80_000, 80_000 * (1 - memory) / (1 + memory)]
    np.testing.assert_allclose(mixing.ess_bulk[0, :2], expected, rtol=0.06)
    assert (mixing.r_hat[0] > 1.01).tolist() == [False, False, True, True]
    stuck = mixing_of(np.ones((1, 4, 100, 1)))
    assert not stuck.mixed[0] and stuck.ess_tail == 0


@pytest.mark.slow
def test_arviz_reads_the_draws_and_agrees():
    arviz = pytest.importorskip("arviz")
    fit = simstudy.fit(draw_frame(4), **MODEL, method="mcmc")
    theirs = arviz.summary(fit.to_arviz(), round_to="none").loc[fit.terms.index]
    np.testing.assert_allclose(theirs["mean"], fit.terms["estimate"])
    for column, tolerance in {"r_hat": 1e-6, "ess_bulk": 0.02, "ess_tail": 0.02}.items():
        np.testing.assert_allclose(fit.chains()[column], theirs[column], rtol=tolerance)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"scale.h": "normal(0, 1)"}, "priors.scale.h: .*Did you mean 'scale.g'"),
        ({"x": "normal(0)"}, r"expected normal\(mean, sd\)"),
        ({"x": "normal(0, -1)"}, "must be above 0"),
        ({"x": "half_normal(1)"}, "does not suit"),
        ({"x": "__import__('os')"}, "priors.x"),
        ({"cor": "uniform(1, -1)"}, "is empty"),
        ({"sd": "flat", "var": "flat"}, "two priors"),
    ],
)
def test_bad_priors_are_refused(priors, message):
    with pytest.raises(InputError, match=message):
        simstudy.fit(draw_frame(0), **MODEL, method="mcmc", priors=priors)


@pytest.mark.slow
@pytest.mark.parametrize("slope", [False, True])
def test_simulation_based_calibration(slope):
    """With truths drawn from the prior, their ranks among the draws are uniform."""
    rng, subjects, size = np.random.default_rng(1), 25, 2 + slope
    ids, frames, truths = np.repeat(np.arange(subjects), 6), [], []
    for _ in range(150 if slope else 400):
        b, t = rng.normal(0, 1, 3), rng.normal(0, 0.5, 2)
        sd = np.abs(rng.normal(0, 0.7, size))
        # A Wishart matrix with size + 3 degrees of freedom has LKJ(2) correlations.
        correlation = np.corrcoef(rng.normal(size=(size, size + 4)))
        effects = (
            sd[:, None] * np.linalg.cholesky(correlation) @ rng.normal(size=(size, subjects))
        )[:, ids]
        g, (x, noise) = ids % 2, rng.normal(size=(2, len(ids)))
        mean = b[0] + b[1] * g + (b[2] + slope * effects[1]) * x + effects[0]
        y = mean + np.exp((t[0] + t[1] * g + effects[-1]) / 2) * noise
        frames.append(pd.DataFrame({"id": ids, "g": g, "x": x, "y": y}))
        between_location = [correlation[0, 1]] * slope
        truths.append(
            [*b, *t, *sd[:-1] ** 2, *between_location, sd[-1] ** 2, *correlation[-1, :-1]]
        )
    priors = {
        "location": "normal(0, 1)",
        "scale": "normal(0, 0.5)",
        "sd": "half_normal(0.7)",
        "cor": "lkj(2)",
    }
    formula = f"y ~ g + x + ({'1 + x' if slope else '1'} | id)"
    fits = sample(frames, formula=formula, priors=priors)
    assert (fits.ending == Ending.CONVERGED).mean() > 0.97
    ranks = (fits.draws < np.array(truths)[:, None, None]).mean(axis=(1, 2))
    assert min(stats.kstest(column, "uniform").pvalue for column in ranks.T) > 0.002
    assert np.mean((ranks < 0.025) | (ranks > 0.975)) == pytest.approx(0.05, abs=0.015)


@pytest.mark.slow
def test_agrees_with_pymc(tmp_path):
    python = os.environ.get("PYMC_PYTHON")
    if not python:
        pytest.skip("PYMC_PYTHON does not name a Python that has pymc and nutpie")
    frame = draw_frame(7, 30, 5).rename(columns={"g": "x1", "x": "x2"})
    frame.to_csv(tmp_path / "data.csv")
    script = Path(__file__).parents[2] / "scripts" / "pymc_location_scale.py"
    done = subprocess.run(
        [python, script, tmp_path / "data.csv", "5000"], stdout=subprocess.PIPE, check=True
    )
    theirs = pd.DataFrame(json.loads(done.stdout.splitlines()[-1])["terms"]).T
    keys = {"scale": "~ x1 + (1 | id)", "method": "mcmc", "priors": PRIORS, "draws": 10_000}
    ours = simstudy.fit(frame, "y ~ x1 + x2 + (1 | id)", **keys).terms.loc[theirs.index]
    assert (np.abs(ours["estimate"] - theirs["mean"]) < 0.06 * theirs["sd"]).all()
    np.testing.assert_allclose(ours["se"], theirs["sd"], rtol=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["posmood_between", "schizophrenia_ordinal"])
def test_a_large_sample_is_near_its_maximum_likelihood_fit(name, reference_case):
    model, _, path = reference_case(name)
    keys = {key: model.get(key) for key in ("formula", "scale", "between", "family")}
    exact, sampled = (simstudy.fit(path, **keys, method=method) for method in ("ml", "mcmc"))
    assert sampled.status == "converged"
    assert (
        np.abs(sampled.terms["estimate"] - exact.terms["estimate"]) < 0.4 * exact.terms["se"]
    ).all()
    np.testing.assert_allclose(sampled.terms["se"], exact.terms["se"], rtol=0.15)
