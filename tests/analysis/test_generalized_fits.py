import json
import subprocess
import sys

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import integrate, stats
from scipy.special import expit, softmax

import simstudy
from simstudy.errors import InputError
from tests.support.generalized import frame_of


def fit_of(*arguments, **keys):
    model, frame = frame_of(*arguments, clusters=40, **keys)
    fit = simstudy.fit(frame, **model)
    return fit, fit.terms.estimate


def mean_over(function, sd):
    return integrate.quad(lambda z: function(sd * z) * stats.norm.pdf(z), -9, 9)[0]


def test_probabilities_intervals_and_residuals_of_a_regression_equal_statsmodels():
    fit, _ = fit_of("binary", "none")
    columns = sm.add_constant(fit.data[["x", "arm"]].to_numpy())
    expected = sm.GLM(fit.data.y.to_numpy(), columns, sm.families.Binomial()).fit(tol=1e-12)
    table = expected.get_prediction([[1, 2, 0], [1, 2, 1]]).summary_frame().drop(columns="mean_se")
    assert fit.predict("arm", at={"x": 2}).to_numpy() == pytest.approx(table.to_numpy(), abs=1e-6)
    assert fit.residuals().residual.to_numpy() == pytest.approx(expected.resid_pearson, abs=1e-6)


def test_the_average_subject_feels_the_random_slope():
    fit, b = fit_of("binary", "slope", 2)
    eta, (first, second, rho) = b["Intercept"] + 3 * b["x"] + b["arm"], b.iloc[3:]
    sd = np.sqrt(first + 9 * second + 6 * rho * np.sqrt(first * second))
    expected = np.array([expit(eta), mean_over(lambda u: expit(eta + u), sd)])
    at = {"x": 3, "arm": 1}
    assert fit.predict(at=at).estimate.to_numpy() == pytest.approx(expected)
    odds = expected / (1 - expected)
    assert fit.predict(at=at, scale="odds").estimate.to_numpy() == pytest.approx(odds)
    assert fit.predict(at=at, scale="logit").estimate.to_numpy() == pytest.approx(np.log(odds))


def test_a_mean_count_follows_the_exposure_and_the_variance():
    fit, b = fit_of("negbin")
    weights = np.array([1, 2, 1, 0.5, 0])
    log_mean, se = weights @ b, np.sqrt(weights @ fit.covariance @ weights)
    rate = fit.predict(at={"x": 2, "arm": 1}).iloc[1]
    assert rate.to_numpy() == pytest.approx(
        np.exp(log_mean + se * stats.norm.ppf([0.5, 0.025, 0.975]))
    )
    assert fit.predict(at={"x": 2, "arm": 1, "days": 7}).iloc[1].tolist() == pytest.approx(7 * rate)


def test_ordered_categories_and_their_cumulative_odds():
    fit, b = fit_of("ordinal")
    at, sd = {"x": 1, "arm": 0}, np.sqrt(b.iloc[-1])
    gaps = b.filter(like="threshold").to_numpy() - b["x"]
    below = np.array([mean_over(lambda u, gap=gap: expit(gap - u), sd) for gap in gaps])
    found = fit.predict(at=at).estimate.xs("average", level="subject")
    assert found.to_numpy() == pytest.approx(np.diff([0, *below, 1]))
    logits = fit.predict(at=at, scale="logit").estimate.xs("typical", level="subject")
    assert logits.to_numpy() == pytest.approx(-gaps)
    assert logits.index.get_level_values("category").tolist() == ["above 1", "above 2", "above 3"]


@pytest.mark.parametrize(("df", "of_arm"), [("between_within", 38), ("containment", None)])
def test_thresholds_count_as_the_intercept_of_a_binary_model(df, of_arm):
    fit, _ = fit_of("binary")
    data = fit.data.assign(x=fit.data.x + 50, arm=fit.data.id.factorize()[0] % 2, same=3.0)
    binary, ordinal = (
        simstudy.fit(data, "y ~ x + arm + (1 | id)", family=family, df=df)
        for family in ("binomial", "ordinal")
    )
    assert ordinal.terms.df[["x", "arm"]].tolist() == [len(data) - 41, of_arm or len(data) - 41]
    assert ordinal.terms.df["arm"] == binary.terms.df["arm"]
    assert ordinal.vif().tolist() == pytest.approx([1 / (1 - data.x.corr(data.arm) ** 2)] * 2)
    assert simstudy.fit(data, "y ~ x + same", family="ordinal").reason.endswith("(same)")


def test_multinomial_averages_equal_simulation():
    fit, b = fit_of("multinomial")
    first, second, rho = b.iloc[-3:]
    covariance = [[first, cross := rho * np.sqrt(first * second)], [cross, second]]
    centre = b[["b.Intercept", "c.Intercept"]]
    eta = np.random.default_rng(0).multivariate_normal(centre, covariance, 400_000)
    expected = softmax(np.c_[np.zeros(len(eta)), eta], axis=1).mean(axis=0)
    found = fit.predict(at={"x": 0, "arm": 0}).estimate.xs("average", level="subject")
    assert found.to_numpy() == pytest.approx(expected, abs=2e-3)


def test_the_latent_icc_shares_the_logistic_variance():
    fit, b = fit_of("binary", "nested")
    total = b.iloc[3:].sum() + np.pi**2 / 3
    assert fit.icc() == pytest.approx({"id": b.iloc[3] / total, "id:visit": b.iloc[4] / total})


def test_a_boundary_fit_predicts_as_the_regression_does():
    fit, _ = fit_of("binary", variance=0, sets=[2])
    assert fit.status == "boundary"
    plain = simstudy.fit(fit.data, "y ~ x + arm", family="binomial").predict("arm").to_numpy()
    assert fit.predict("arm").to_numpy() == pytest.approx(plain.repeat(2, axis=0), abs=1e-6)


@pytest.mark.parametrize(
    ("coding", "event"),
    [(["no", "yes"], "yes"), ([False, True], "True"), ([1, 2], "2")],
)
def test_any_coding_of_a_binary_outcome_names_its_event(coding, event):
    fit, b = fit_of("binary")
    coded = fit.data.assign(y=np.array(coding)[fit.data.y.astype(int)])
    other = simstudy.fit(coded, str(fit.spec.formula), family="binomial")
    assert other.terms.estimate.tolist() == pytest.approx(b.tolist())
    assert f"the event is '{event}'".lower() in str(other).lower()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"at": {"xx": 1}}, "Did you mean 'x'"),
        ({"scale": "mean"}, "probability"),
        ({"at": {"x": []}}, "from 1"),
    ],
)
def test_a_prediction_that_makes_no_sense_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        fit_of("binary")[0].predict(**keys)


def test_quasi_likelihood_has_no_criteria_or_likelihood_tests():
    fit, _ = fit_of("binary", method="pql")
    for refused in (fit.criteria, fit.random_tests, fit.profile):
        with pytest.raises(InputError, match="likelihood"):
            refused()


def test_the_command_predicts(tmp_path):
    fit, _ = fit_of("binary")
    fit.data.to_csv(path := tmp_path / "data.csv", index=False)
    options = ["--family", "binomial", "--predict", "arm", "--predict-scale", "odds", "--json"]
    command = [sys.executable, "-m", "simstudy", "fit", path, str(fit.spec.formula), *options]
    printed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    expected = fit.predict("arm", scale="odds").estimate.tolist()
    assert [row["estimate"] for row in printed["predict(arm)"]] == pytest.approx(expected)
