import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from scipy import stats

import simstudy
from tests.support.designs import table


@pytest.mark.parametrize("weights", [None, "z"])
def test_agrees_with_statsmodels(weights):
    frame = table(17, 3)
    fit = simstudy.fit(frame, "y ~ a + x + offset(time)", weights=weights, alpha=0.1)
    theirs = smf.wls("I(y - time) ~ a + x", frame, weights=frame.z if weights else 1.0).fit()
    expected = np.c_[theirs.params, theirs.bse, theirs.conf_int(0.1), theirs.pvalues]
    np.testing.assert_allclose(fit.terms.drop(columns="df")[:-1], expected, rtol=1e-10)
    assert fit.terms.estimate["var(residual)"] == approx(theirs.scale)
    assert fit.loglik == approx(theirs.llf)
    assert fit.r_squared() == approx({"plain": theirs.rsquared, "adjusted": theirs.rsquared_adj})
    assert fit.joint_test().p == approx(theirs.f_pvalue)


def test_satterthwaite_df_are_the_residual_ones():
    plain, asked = (simstudy.fit(table(), "y ~ a + x", df=df) for df in (None, "satterthwaite"))
    assert asked.terms.equals(plain.terms)
    assert asked.anova().equals(plain.anova())


@pytest.mark.parametrize("rows", [12, 255, 256, 257, 1001])
@pytest.mark.parametrize("own", [1, 0.3, 1e-2, 1e-5])
def test_nearly_collinear_columns_keep_their_digits(rows, own):
    noise = np.random.default_rng(rows).standard_normal((rows, 7))
    columns = noise[:, :1] + own * noise[:, 1:6]
    frame = pd.DataFrame(columns, columns=[*"abcde"]).assign(y=columns.sum(axis=1) + noise[:, 6])
    theirs = smf.ols("y ~ a + b + c + d + e", frame).fit()
    terms = simstudy.fit(frame, "y ~ a + b + c + d + e").terms[:-1]
    np.testing.assert_allclose(terms.se, theirs.bse, rtol=1e-9)
    np.testing.assert_allclose(terms.estimate / terms.se, theirs.tvalues, rtol=1e-9, atol=1e-9)


def test_units_and_origin_change_no_test():
    frame = table()
    moved = frame.assign(time=frame.time + 2020.0, y=frame.y * 1e-9, x=frame.x * 1e9)
    first, second = (simstudy.fit(f, "y ~ x + time + I(time^2)").terms.p for f in (frame, moved))
    np.testing.assert_allclose(first[["x", "I(time^2)"]], second[["x", "I(time^2)"]], rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "rows", "reason"),
    [
        (
            "y ~ x + I(2 * x + 1)",
            30,
            "rank deficient design: a predictor repeats the others (I(2*x+1))",
        ),
        ("y ~ x + z", 3, "too few rows"),
        ("I(x + z) ~ x + z", 30, "no residual variation"),
    ],
)
def test_a_fit_that_cannot_be_made_says_why(formula, rows, reason):
    fit = simstudy.fit(table()[:rows], formula)
    assert fit.status == "failed"
    assert reason in str(fit)
    assert fit.terms.estimate.isna().all()


def own_coefficients(frame):
    usable = frame.groupby("id").filter(lambda rows: len(rows) > 1)
    return np.array([np.polyfit(own.time, own.y, 1)[::-1] for _, own in usable.groupby("id")])


@pytest.mark.parametrize("random", ["(1 + time | id)", "(1 | id)"])
def test_two_step_is_a_t_test_on_each_subjects_coefficients(random):
    frame = table().drop(index=[1, 2, 3, 9, 14])
    fit = simstudy.fit(frame, f"y ~ time + {random}", method="two_step")
    theirs = stats.ttest_1samp(own_coefficients(frame), 0)
    np.testing.assert_allclose(fit.terms.p, theirs.pvalue)
    np.testing.assert_allclose(fit.terms.df, 18)
    assert (fit.n_obs, fit.n_units, sum(fit.dropped.values())) == (74, {"id": 19}, 1)
    np.testing.assert_allclose(fit.covariance * 19, np.cov(own_coefficients(frame).T))


def test_two_step_regresses_coefficients_on_subjects_traits():
    frame = table().drop(index=[2, 9, 14]).assign(arm=lambda f: f.id % 2)
    terms = simstudy.fit(frame, "y ~ arm * time + (time | id)", method="two_step").terms
    own = own_coefficients(frame)
    theirs = stats.ttest_ind(own[1::2], own[::2])
    np.testing.assert_allclose(terms.p[["arm", "arm:time"]], theirs.pvalue)


def test_two_step_and_the_mixed_model_agree_when_balanced():
    frame = table(30, 5)
    effects = np.random.default_rng(1).normal(size=(2, 30))[:, frame.id]
    frame = frame.assign(y=frame.y + 2 * effects[0] + effects[1] * frame.time, arm=frame.id % 3)
    fits = [
        simstudy.fit(frame, "y ~ arm * time + (time | id)", method=m) for m in ("two_step", "reml")
    ]
    np.testing.assert_allclose(fits[0].terms, fits[1].terms[:4], rtol=1e-3)
    np.testing.assert_allclose(*(fit.contrast("arm + 2 * arm:time") for fit in fits), rtol=1e-3)
