import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import simstudy
from tests.support.analysed import Trial
from tests.support.designs import table

DROP = stats.chi2.ppf(0.95, 1)


def test_a_regression_has_closed_forms():
    fit = simstudy.fit(table(), "y ~ x + z")
    found, terms = fit.profile(), fit.terms
    margin = terms.se[:3] * np.sqrt(77 * np.expm1(DROP / 80))
    np.testing.assert_allclose(
        found[:3], np.c_[terms.estimate[:3] - margin, terms.estimate[:3] + margin], rtol=1e-4
    )
    ratio = terms.estimate["var(residual)"] * 77 / 80 / found.loc["var(residual)"]
    assert list(80 * (ratio - np.log(ratio) - 1)) == approx([DROP] * 2, abs=1e-3)


def test_a_lone_parameter_has_the_interval_of_its_likelihood():
    frame = table().assign(y=lambda f: 1 * (f.id % 5 == 0))
    ends = simstudy.fit(frame, "y ~ 1", family="binomial").profile().iloc[0]
    heights = stats.binom.logpmf(frame.y.sum(), 80, [frame.y.mean(), *stats.logistic.cdf(ends)])
    assert list(2 * (heights[0] - heights[1:])) == approx([DROP] * 2, abs=1e-3)


@pytest.mark.parametrize("spread", [0, 1])
def test_a_random_intercept_against_the_balanced_likelihood(spread):
    frame = table().assign(y=lambda f: f.y + spread * (f.id % 3))
    cells = frame.y.to_numpy().reshape(20, 4)
    within, between = 80 * cells.var(axis=1).mean(), 80 * cells.mean(axis=1).var()

    def deviance(variance):
        def given(residual):
            total = residual + 4 * variance
            return 60 * np.log(residual) + within / residual + 20 * np.log(total) + between / total

        return optimize.minimize_scalar(given, bounds=(0.1, 10)).fun

    best = min(deviance(0), optimize.minimize_scalar(deviance, bounds=(0, 10)).fun)
    row = simstudy.fit(frame, "y ~ 1 + (1 | id)", interval="profile").terms.loc["var(Intercept|id)"]
    assert deviance(row.upper) - best == approx(DROP, abs=1e-3)
    assert deviance(row.lower) - best == approx(DROP, abs=1e-3) if spread else row.lower == 0


COVARIANCES = {
    "singular": {"formula": "y ~ x + (x + time | id)"},
    "scale": {"formula": "y ~ x + (1 | id)", "scale": "~ x + (1 | id)"},
    "split": {"formula": "y ~ x + (x || id)", "scale": "~ (1 | id)"},
    "un": {"formula": "y ~ x", "residual": {"structure": "un", "time": "time", "subject": "id"}},
    "cs": {"formula": "y ~ x", "residual": {"structure": "cs", "time": "time", "subject": "id"}},
    "negbin": {"formula": "n ~ x + (1 | id)", "family": "negbin"},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", COVARIANCES)
def test_every_estimate_lies_in_its_interval_also_on_the_boundary(name):
    data = {
        "units": {"id": 25, "time": 4},
        "variables": {"x": "normal(0, 1)", "n": "poisson(3)"},
        "formula": "y ~ x + (1 | id)",
        "truth": {"Intercept": 0, "x": 0.3, "var(residual)": 1, "var(Intercept|id)": 0.5},
    }
    outcome = Trial(data, {"m": COVARIANCES[name] | {"interval": "profile", "method": "ml"}}).run(
        12
    )["m"]
    inside = (outcome.lower <= outcome.estimate) & (outcome.estimate <= outcome.upper)
    assert (inside & (outcome.lower < outcome.upper) | np.isnan(outcome.estimate)).all()
