import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import simstudy
from simstudy.analysis.plots import checks
from simstudy.analysis.plots.kinds import KINDS
from simstudy.errors import InputError
from tests.support.browser import opened
from tests.support.drawings import marks

MIXED = "y ~ time * arm + (1 | id)"


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": np.arange(60).repeat(4), "time": np.tile(range(4), 60)})
    frame["arm"] = np.where(frame.id < 30, "<b>", "=1+1")
    frame["dose"] = rng.uniform(1, 5, 240)
    frame["y"] = 0.5 * frame.time + rng.normal(size=60).repeat(4) + rng.normal(size=240)
    frame["well"] = rng.uniform(size=240) < expit(frame.y - 1)
    frame["grade"] = pd.cut(frame.y, [-99, 0, 1.5, 99], labels=["low", "mid", "high"])
    return frame.sample(frac=1, random_state=1)


def plotted(figure):
    return pd.DataFrame(figure.spec["data"]["values"])


def test_the_errors_of_means_come_from_independent_units(trial):
    shown = plotted(simstudy.fit(trial, MIXED).plot("means", over="arm")).set_index("x")
    expected = trial.groupby(["arm", "id"]).y.mean().groupby("arm").agg(["mean", "sem"])
    np.testing.assert_allclose(shown.loc[expected.index, ["y", "se"]], expected)


def test_individual_lines_run_over_time_in_a_panel_for_each_arm(trial):
    figure = simstudy.fit(trial, MIXED).plot("data")
    assert [len(line) for line in marks(figure, "line")] == [4] * 62
    assert set(plotted(figure).panel) == {"arm = <b>", "arm = =1+1"}
    assert sorted(plotted(figure).query("x == 3").y) == sorted(trial.query("time == 3").y)


def test_an_outlier_is_named_and_survives_the_sampling_of_large_data():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(20_000, 2)), columns=["x", "y"])
    frame.loc[12_345] = 6, 30
    fit = simstudy.fit(frame, "y ~ x")
    for kind in ("residuals", "qq", "influence"):
        shown = plotted(fit.plot(kind))
        assert len(shown) < 3000
        assert shown.row[shown.y.idxmax()] == "12345"
    assert marks(fit.plot("influence"), "text")[0][0]["text"] == "12345"


def test_predictions_follow_the_coefficients(trial):
    fit = simstudy.fit(trial, "well ~ dose + arm", family="binomial")
    intercept, slope, arm = fit.terms.estimate
    shown = plotted(fit.plot("predictions"))
    eta = intercept + slope * shown.x + arm * (shown.group == "=1+1")
    np.testing.assert_allclose(shown.estimate, expit(eta))
    np.testing.assert_allclose(plotted(fit.plot("predictions", scale="logit")).estimate, eta)


def test_traces_have_a_line_for_each_chain_and_parameter(trial):
    fit = simstudy.fit(trial, "y ~ 1", method="mcmc", chains=4, draws=1000)
    lines = marks(fit.plot("trace"), "line")
    assert [len(line) for line in lines] == [checks.MOST_DRAWS] * 8


def test_a_drawn_data_set_has_a_picture():
    levels = {"subjects": 25, "occasions": 5, "scale_var": 0, "effect": 0}
    lines = marks(simstudy.plan("scale_power", factors=levels, replications=1).figure, "line")
    assert [len(line) for line in lines] == [5] * 27


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("residual", {}, "Did you mean 'residuals'"),
        ("means", {"over": "tim"}, "Did you mean 'time'"),
        ("qq", {"over": "time"}, "unknown option"),
        ("trace", {}, "mcmc"),
    ],
)
def test_a_plot_that_cannot_be_drawn_says_why(trial, kind, options, message):
    with pytest.raises(InputError, match=message):
        simstudy.fit(trial, MIXED).plot(kind, **options)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [k for k in KINDS if k != "trace"])
def test_every_kind_exports(trial, kind):
    assert simstudy.fit(trial, MIXED).plot(kind).to_svg().count("<path") > 5


@pytest.mark.browser
@pytest.mark.parametrize(
    ("formula", "family", "headings"),
    [
        (MIXED, "gaussian", ["Data", "Predictions", "Residuals", "Random effects"]),
        ("y ~ 1 + (1 | id)", "gaussian", ["Data", "Residuals", "Random effects"]),
        ("y ~ 1", "gaussian", ["Data", "Residuals"]),
        ("y ~ dose + I(2 * dose)", "gaussian", ["Data"]),
        (
            "well ~ time + arm + (1 | id)",
            "binomial",
            ["Data", "Predictions", "Residuals", "Random effects"],
        ),
        ("grade ~ factor(time) + arm", "ordinal", ["Data", "Predictions", "Residuals"]),
        ("grade ~ dose + arm", "multinomial", ["Data", "Predictions"]),
    ],
)
def test_the_page_draws_all_that_the_model_has(trial, tmp_path, formula, family, headings):
    simstudy.fit(trial, formula, family=family).to_html(tmp_path / "fit.html")
    with opened(tmp_path / "fit.html") as page:
        assert page.locator("h2").all_text_contents() == headings
        assert page.locator("figure svg").count() == page.locator("figure").count()
        assert page.locator("main b").count() == 0
