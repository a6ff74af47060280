import numpy as np
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from scipy import stats
from statsmodels.sandbox.stats.runs import runstest_1samp
from statsmodels.stats import diagnostic
from statsmodels.stats.outliers_influence import variance_inflation_factor
from statsmodels.stats.stattools import durbin_watson

import simstudy
from simstudy.infer.tests.diagnostics import ASSUMPTIONS
from tests.support.analysed import Trial, near_rate, rate
from tests.support.designs import table

DATA = {
    "units": {"id": 1, "time": 150},
    "variables": {"x": "uniform(0, 2)"},
    "formula": "y ~ x + time",
    "truth": {"Intercept": 0, "x": 1, "time": 0, "var(residual)": 1},
}


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@pytest.mark.parametrize("rows", [60, 200])
def test_residual_tests_agree_with_statsmodels(rows):
    frame = table(50)[:rows].assign(y=lambda f: f.y * f.z**2)
    theirs = smf.ols("y ~ x + z + b", frame).fit()
    residuals, columns = theirs.resid.to_numpy(), theirs.model.exog
    expected = {
        "breusch_pagan": diagnostic.het_breuschpagan(residuals, columns, robust=False)[:2],
        "breusch_pagan_koenker": diagnostic.het_breuschpagan(residuals, columns)[:2],
        "white": diagnostic.het_white(residuals, columns)[:2],
        "runs": runstest_1samp(residuals, cutoff=0, correction=False),
        "autocorrelation": diagnostic.acorr_ljungbox(residuals, [3]).iloc[0],
        "shapiro_wilk": stats.shapiro(residuals),
        "kolmogorov_smirnov": diagnostic.lilliefors(residuals, pvalmethod="approx"),
    }
    ours = simstudy.fit(frame, "y ~ x + z + b").diagnostics(lags=3)
    for name, pair in expected.items():
        assert list(ours.loc[name, ["statistic", "p"]]) == approx(list(pair), rel=1e-5), name
    assert ours.statistic["durbin_watson"] == approx(durbin_watson(residuals))


@pytest.mark.parametrize("rows", [5, 6, 11, 12])
def test_shapiro_wilk_in_small_samples(rows):
    ours = simstudy.fit(table()[:rows], "y ~ 1").diagnostics().loc["shapiro_wilk"]
    assert (ours.statistic, ours.p) == approx(tuple(stats.shapiro(table().y[:rows])), rel=1e-5)


def test_influence_and_inflation_agree_with_statsmodels():
    frame = table().assign(z=lambda f: f.z + f.x)
    fit, theirs = simstudy.fit(frame, "y ~ x + z + a"), smf.ols("y ~ x + z + a", frame).fit()
    columns = ["hat_diag", "standard_resid", "student_resid", "cooks_d", "dffits"]
    np.testing.assert_allclose(fit.influence(), theirs.get_influence().summary_frame()[columns])
    assert fit.vif()["x"] == approx(variance_inflation_factor(theirs.model.exog, 3))


def each_test(data):
    return Trial(data, {"m": "y ~ x + time"}, {name: {"diagnostic": name} for name in ASSUMPTIONS})


def test_each_test_holds_its_size():
    trial = each_test(DATA)
    outcomes = trial.run(2000)
    for name in ASSUMPTIONS:
        assert trial.truth(name) == (None, True)
        assert rate(outcomes[name]) == near_rate(0.05, 2000), name


def over_time(structure):
    return {"residual": {"structure": structure, "time": "time", "subject": "id"}}


@pytest.mark.parametrize(
    ("name", "drawn", "truth", "fitted"),
    [
        ("durbin_watson", over_time("ar1"), {"rho(residual)": 0.6}, over_time("cs")),
        (
            "shapiro_wilk",
            {"formula": "y ~ 1 + (1 | id)", "effects": {"id": "chisq(1)"}},
            {"var(Intercept|id)": 0.5},
            {"formula": "y ~ 1 + (1 | id)"},
        ),
    ],
)
def test_a_rate_above_alpha_is_not_called_type_one_error(name, drawn, truth, fitted):
    data = {"units": {"id": 300, "time": 4}, "formula": "y ~ 1"} | drawn
    data["truth"] = {"Intercept": 0, "var(residual)": 1} | truth
    trial = Trial(data, {"m": {"formula": "y ~ 1"} | fitted}, {"t": {"diagnostic": name}})
    assert rate(trial.run(100)["t"]) > 0.2
    assert trial.truth("t") == (None, None)


def test_durbin_watson_holds_its_size_in_a_short_series():
    outcome = each_test(DATA | {"units": {"id": 1, "time": 12}}).run(20_000)["durbin_watson"]
    assert rate(outcome) == near_rate(0.05, 20_000)


@pytest.mark.parametrize(
    ("assumption", "keys", "truth"),
    [
        ("normality", {"errors": "chisq(2)"}, {"var(residual)": 1}),
        ("constant variance", {"scale": "~ x"}, {"scale.Intercept": 0, "scale.x": 1.5}),
        (
            "independence",
            {"residual": {"structure": "ar1", "time": "time", "subject": "id"}},
            {"var(residual)": 1, "rho(residual)": 0.6},
        ),
    ],
)
def test_each_test_finds_what_it_looks_for(assumption, keys, truth):
    trial = each_test(DATA | keys | {"truth": {"Intercept": 0, "x": 1, "time": 0} | truth})
    outcomes = trial.run(100)
    for name, examined in ASSUMPTIONS.items():
        assert (trial.truth(name)[1] is False) == (examined == assumption)
        assert rate(outcomes[name]) > 0.8 or examined != assumption, name
