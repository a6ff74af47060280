import numpy as np
import pytest
from pytest import approx
from scipy import stats

import simstudy
from simstudy.errors import InputError
from simstudy.infer.tests.mixture import (
    block_weights,
    boundary_blocks,
    mixture_p,
    simulated_weights,
)
from tests.support.analysed import Trial, near_rate, rate
from tests.support.designs import table

DATA = {
    "units": {"school": 40, "id": 2, "time": 4},
    "variables": {"x": "normal(0, 1)", "z": "normal(0, 1)", "n": "poisson(3)"},
    "formula": "y ~ x",
    "truth": {"Intercept": 0, "x": 0.3, "var(residual)": 1},
}
SCALED = {"formula": "y ~ x + (1 | id)", "scale": "~ x + (1 | id)"}


def pair(small, large, data=DATA, **keys):
    return Trial(data, {"a": small, "b": large}, {"t": {"compare": ["a", "b"], **keys}})


def over_time(structure, formula="y ~ x"):
    return {
        "formula": formula,
        "residual": {"structure": structure, "time": "time", "subject": "id"},
    }


def counts(formula, family="poisson", **keys):
    return {"formula": formula, "family": family, **keys}


@pytest.mark.parametrize(
    ("small", "large", "sizes"),
    [
        ("y ~ x", "y ~ x + z", []),
        ("y ~ time", "y ~ factor(time)", []),
        ("y ~ x", "y ~ poly(x, 3)", []),
        ("y ~ offset(x)", "y ~ x", []),
        ("y ~ x", "y ~ x + (1 | id)", [1]),
        ("y ~ x + (1 | id)", "y ~ x + (x | id)", [1]),
        ("y ~ x + (x || id)", "y ~ x + (x | id)", []),
        ("y ~ x", "y ~ x + (x || id) + (1 | school)", [1, 1, 1]),
        ("y ~ x + (1 | id)", "y ~ x + (x + z | id)", [2]),
        ("y ~ x + (1 | school)", "y ~ x + (0 + factor(time) | school)", [3]),
        ("y ~ x + iid(0 + time | school)", "y ~ x + ar1(0 + time | school)", []),
        ("y ~ x + (1 | school)", "y ~ x + cs(0 + time | school)", [1]),
        ("y ~ x", SCALED, [2]),
        ("y ~ x + (1 | id)", SCALED, [1]),
        ("y ~ x", SCALED | {"correlated": False}, [1, 1]),
        (SCALED | {"correlated": False}, SCALED, []),
        ("y ~ x", over_time("ar1"), []),
        (over_time("cs"), over_time("hf"), []),
        (over_time("vc"), over_time("arh1"), []),
        ("y ~ x + (time | id)", over_time("un"), []),
        (counts("n ~ x"), counts("n ~ x + (1 | id)", "negbin"), [1, 1]),
    ],
)
def test_nested_models_and_their_boundary(small, large, sizes):
    trial = pair(small, large)
    assert boundary_blocks([*trial.models.values()], [*trial.designs.values()]) == sizes
    with pytest.raises(InputError, match=r"not nested.*write \[b, a\]"):
        pair(large, small)


@pytest.mark.parametrize(
    ("small", "large", "message"),
    [
        ("y ~ x", "y ~ z + time", "lacks the location term 'x'.*by: aic"),
        ("y ~ x", "y ~ I(2 * x)", "nothing is tested"),
        ("y ~ x", "exp(y) ~ x + z", "different outcomes"),
        ("y ~ offset(z)", "y ~ x", "offset"),
        ("y ~ x + (1 | school)", "y ~ x + (x | id)", r"\(Intercept \| school\)"),
        ("y ~ x + (x | id)", "y ~ x + (x + z + time || id)", "random term"),
        (over_time("ar1"), over_time("csh"), "structure ar1"),
        (over_time("csh"), over_time("toep", "y ~ x * z"), "residual variance"),
        ("n ~ x", counts("n ~ x + z"), "gaussian and a poisson"),
        (counts("n ~ x"), counts("n ~ x + (1 | id)", method="pql"), "quasi-likelihood"),
        ("y ~ x", {"formula": "y ~ x + (1 | id)", "method": "two_step"}, "no likelihood"),
    ],
)
def test_models_that_do_not_compare_are_refused(small, large, message):
    with pytest.raises(InputError, match=message):
        pair(small, large)


@pytest.mark.slow
@pytest.mark.parametrize(
    "large",
    [
        "(1 | id)",
        "(1 | school) + (1 | id)",
        "(time || id)",
        "(time | id)",
        "(time || id) + (1 | school)",
    ],
)
def test_the_mixture_holds_its_size(large):
    data = DATA | {"units": {"school": 150, "id": 2, "time": 4}}
    outcome = pair("y ~ x", f"y ~ x + {large}", data).run(3000)["t"]
    for alpha in (0.05, 0.25):
        assert rate(outcome, alpha=alpha) == near_rate(alpha, 3000)


@pytest.mark.parametrize("size", [2, 3, 4])
def test_a_blocks_weights_give_the_length_of_a_projection_on_its_cone(size):
    noise = np.random.default_rng(1).standard_normal((60_000, size, size))
    lengths = (np.maximum(np.linalg.eigvalsh(noise + noise.mT) / 2, 0) ** 2).sum(axis=1)
    for weights in (block_weights(size), simulated_weights(size)):
        p = mixture_p(lengths, 0, weights)
        for alpha in (0.01, 0.05, 0.5):
            assert np.mean(p < alpha) == near_rate(alpha, 60_000)


def test_a_slope_takes_half_of_each_chi_square_and_reml_is_kept():
    frame = table().assign(y=lambda f: f.y + f.id % 3 + f.x * (f.id % 2))
    small, large = (simstudy.fit(frame, f"y ~ x + ({effects} | id)") for effects in ("1", "x"))
    found, statistic = large.compare(small), 2 * (large.loglik - small.loglik)
    assert (found.likelihood, found.statistic) == ("reml", approx(statistic))
    assert found.p == approx(stats.chi2.sf(statistic, [1, 2]).mean())


def test_fixed_effects_are_compared_by_ml_on_the_same_rows():
    frame = table().assign(z=lambda f: f.z.mask(f.index % 7 == 0), y=lambda f: f.y + f.id % 3)
    formulas = ("y ~ x + (1 | id)", "y ~ x + z + (1 | id)")
    small, large = (simstudy.fit(frame, formula) for formula in formulas)
    logliks = [simstudy.fit(frame.dropna(), formula, method="ml").loglik for formula in formulas]
    assert small.compare(large).p == approx(stats.chi2.sf(2 * np.diff(logliks)[0], 1))
    with pytest.raises(InputError, match="same table"):
        small.compare(simstudy.fit(frame.dropna(), formulas[1]))


def test_a_lag_that_changes_its_units_with_the_random_terms_is_not_nested():
    by_time = table().assign(y=lambda f: f.y + f.id % 3).sort_values(["time", "id"])
    mixed = simstudy.fit(by_time, "y ~ lag(x) + (1 | id)")
    with pytest.raises(InputError, match=r"lacks the location term 'lag\(x\)'"):
        mixed.compare(simstudy.fit(by_time, "y ~ lag(x)"))
    with pytest.raises(InputError, match="per="):
        mixed.random_tests()
    stated = simstudy.fit(by_time, "y ~ lag(x, per=id) + (1 | id)").random_tests()
    in_order = simstudy.fit(by_time.sort_index(), "y ~ lag(x) + (1 | id)").random_tests()
    assert stated.statistic.item() == approx(in_order.statistic.item())


def test_quadrature_is_compared_with_laplace_by_laplace():
    trial = pair(counts("n ~ x + (1 | id)"), counts("n ~ x + z + (1 | id)", method="laplace"))
    alike = pair(*(counts(f"n ~ {x} + (1 | id)", method="laplace") for x in ("x", "x + z")))
    np.testing.assert_array_equal(trial.run(10)["t"].p, alike.run(10)["t"].p)


def test_criteria_and_their_counts():
    fit = simstudy.fit(table().assign(y=lambda f: f.y + f.id % 3), "y ~ x + z + (1 | id)")
    for count, size, rows, units in [("all", 5, 80, 80), ("sas", 2, 77, 20), ("spss", 2, 77, 77)]:
        each = [2, 2 * rows / (rows - size - 1), np.log(units), np.log(units) + 1]
        assert list(fit.criteria(count).values()) == approx(size * np.array(each) - 2 * fit.loglik)


def test_aic_picks_a_needless_predictor_as_often_as_its_f_test_says():
    outcome = pair("y ~ x", "y ~ x + z", by="aic").run(4000)["t"]
    assert rate(outcome) == near_rate(stats.f.sf(317 * np.expm1(2 / 320), 1, 317), 4000)


def test_a_selection_among_several_picks_one():
    models = {"a": "y ~ z", "b": "y ~ x", "c": "y ~ x + z"}
    outcome = Trial(DATA, models, {"t": {"compare": [*models], "by": "bic"}}).run(200)["t"]
    assert outcome.terms == ("t", "t[a]", "t[b]", "t[c]")
    assert ((outcome.p[:, 1:] == 0).sum(axis=1) == 1).all()
    assert rate(outcome, 2) > 0.9
    np.testing.assert_array_equal(outcome.p[:, 0], outcome.p[:, 3])


@pytest.mark.parametrize(
    ("small", "large", "null"),
    [
        ("y ~ 1", "y ~ x", False),
        ("y ~ x", "y ~ x + z", True),
        ("y ~ x", SCALED, True),
        ("y ~ x + offset(z)", "y ~ x + z", None),
        ("y ~ x", over_time("cs"), False),
        (over_time("ar1"), over_time("un"), True),
        (over_time("cs"), over_time("un"), False),
    ],
)
def test_whether_the_smaller_model_is_true(small, large, null):
    drawn = over_time("ar1") | {"truth": DATA["truth"] | {"rho(residual)": 0.4}}
    assert pair(small, large, DATA | drawn).truth("t") == (None, null)


@pytest.mark.parametrize(
    ("variance", "small", "truth"),
    [
        ("var(Intercept | id)", {"formula": "y ~ x + g:x + (x | id)"}, 0.36 / 0.86),
        ("var(residual)", {"formula": "y ~ g * x + (x | id)"}, 0.25 / 1.25),
        ("var(x | id)", {"formula": "y ~ g + x + z + (x | id)"}, 0.16 / 0.46),
    ],
)
def test_pseudo_r_squared_has_a_truth_to_which_it_tends(variance, small, truth):
    large = "y ~ g * x + z + (x | id)"
    data = {
        "units": {"id": 400, "time": 8},
        "variables": {"g": "normal(0, 1, per=id)", "x": "normal(0, 1)", "z": "normal(0, 1)"},
        "formula": large,
        "truth": {"Intercept": 0, "g": 0.6, "x": 1, "z": 0.5, "g:x": 0.4, "var(residual)": 1}
        | {"var(Intercept|id)": 0.5, "var(x|id)": 0.3},
    }
    trial = pair(small, large, data, pseudo_r2=variance)
    assert trial.truth("t") == (approx(truth, abs=0.004), None)
    assert trial.run(100)["t"].estimate.mean() == approx(truth, abs=0.02)


def test_pseudo_r_squared_of_the_scale():
    large = {"formula": "y ~ 1 + (1 | id)", "scale": "~ g + (1 | id)"}
    data = large | {
        "units": {"id": 200, "time": 20},
        "variables": {"g": "allocate(0, 1, per=id)"},
        "truth": {"Intercept": 0, "scale.Intercept": 0, "scale.g": 0.8, "var(Intercept|id)": 1}
        | {"var(scale.Intercept|id)": 0.24},
    }
    trial = pair(large | {"scale": "~ (1 | id)"}, large, data, pseudo_r2="var(scale.Intercept|id)")
    assert trial.truth("t") == (approx(0.4), None)
    assert trial.run(100)["t"].estimate.mean() == approx(0.4, abs=0.025)


@pytest.mark.slow
def test_an_mcmc_fit_takes_its_intervals_and_criteria_from_its_draws():
    models = {m: {"formula": f"y ~ {m} + (1 | id)", "method": "mcmc"} for m in ("z", "x")}
    tests = {by: {"compare": ["z", "x"], "by": by} for by in ("dic", "waic")}
    trial = Trial(DATA, models, tests | {"twice": {"model": "x", "contrast": "2 * x"}})
    found = trial.run(3)
    np.testing.assert_allclose(found["twice"].upper[:, 0], 2 * found["x"].upper[:, 1])
    np.testing.assert_allclose(found["dic"].estimate, found["waic"].estimate, rtol=0.1)
    assert trial.tests["twice"].needs_refit()
    fit = simstudy.fit(trial.frame(), **models["x"])
    ends = np.quantile(fit.fits.draws[0], [0.025, 0.975], axis=(0, 1)).T
    np.testing.assert_allclose(fit.terms[["lower", "upper"]], ends)
    assert list(fit.terms.p.isna()) == [False, False, True, True]
    assert "WAIC" in str(fit)
    with pytest.raises(InputError, match="dic or waic"):
        pair(*models.values(), by="aic")
