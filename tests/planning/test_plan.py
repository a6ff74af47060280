"""Plans, conditions from pilots, and replays."""

import math

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.study.load import load_study
from tests.support.conditions import CLUSTERED, T_TEST, changed


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_plan_gives_what_the_truths_imply(tmp_path):
    data = CLUSTERED["data"] | {"missing": "bernoulli(0.25)"}
    plan = simstudy.plan(changed(CLUSTERED, data=data), factors={"d": [0, 2]}, replications=400)
    assert plan.cells["icc(id)"].tolist() == pytest.approx([0.2, 0.2])
    assert plan.cells.explained.tolist() == pytest.approx([0, 0.5])
    assert plan.cells.missing.tolist() == pytest.approx([0.25, 0.25], abs=0.02)
    assert (plan.truths["mixed", "arm"], plan.mcse(0.8)) == ([0, 2], pytest.approx(0.02))
    assert "2 cells x 400 replications" in repr(plan)
    assert not list(tmp_path.iterdir())
    results = simstudy.run(plan.study.condition, quiet=True, cluster={"workers": 1})
    size = sum(path.stat().st_size for path in (results.folder / "estimates").iterdir())
    assert plan.disk_bytes == pytest.approx(size, rel=0.5)


def test_a_random_scale_adds_to_the_residual_variance():
    levels = {"subjects": 20, "occasions": 5, "scale_var": 0.5, "effect": 0}
    plan = simstudy.plan("scale_power", factors=levels, replications=2)
    assert plan.cells["icc(id)"][0] == pytest.approx(1 / (1 + math.exp(0.25)))


PILOT = {
    "data": {
        "units": {"site": 6, "person": 10, "visit": 4},
        "variables": {
            "arm": 'allocate("placebo", "drug", per=person)',
            "age": "normal(50, 5, per=person)",
            "week": "2 + 3 * visit",
            "dose": "lognormal(0, 1)",
        },
        "formula": "y ~ arm + week + (1 | site) + (1 | person)",
        "truth": {"Intercept": 1, "arm[drug]": 1, "week": 0.1, "var(residual)": 1}
        | {"var(Intercept|site)": 1, "var(Intercept|person)": 1},
    },
    "models": {"m": "y ~ 1"},
}


@pytest.mark.parametrize("resample", [True, False])
@pytest.mark.parametrize(
    ("formula", "keys"),
    [
        ("y ~ arm + age", {}),
        ("y ~ arm * week + log(dose) + (1 | person)", {"df": "kenward_roger"}),
        ("y ~ arm + age + (1 | site / person)", {}),
        ("y ~ week + (1 | person) + (1 | visit)", {}),
        ("y ~ arm", {"residual": {"structure": "un", "time": "week", "subject": "person"}}),
        ("grade ~ arm + (1 | person)", {"family": "ordinal", "levels": ["low", "mid", "high"]}),
        ("cbind(hits, misses) ~ arm", {"family": "binomial"}),
    ],
)
def test_a_pilot_gives_its_own_model_and_size(formula, keys, resample):
    frame = simstudy.draw(PILOT).sample(frac=1, random_state=0)
    frame["grade"] = pd.qcut(frame.y, 3, ["low", "mid", "high"]).astype(str)
    frame["hits"], frame["misses"] = 2 * (frame.y > 2), 1 + (frame.y < 3)
    fit = simstudy.fit(frame, formula, **keys)
    simstudy.pilot(fit, "next", resample=resample)
    cell = load_study("next").cells[0]
    truths = {term: truth.value for term, truth in cell.truths["planned"].items()}
    assert truths == pytest.approx(fit.terms.estimate.to_dict(), rel=1e-5)
    assert cell.data.expected_rows == 240
    assert "cbind" in formula or cell.models["planned"] == fit.spec


@pytest.mark.parametrize("resample", [True, False])
@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ phase"])
def test_a_pilot_keeps_the_order_of_named_occasions(formula, resample):
    order, rng = ["pre", "mid", "post"], np.random.default_rng(0)
    serial = 0.7 ** np.abs(np.subtract.outer(range(3), range(3)))
    outcome = rng.multivariate_normal(np.zeros(3), serial, 1500).ravel()
    frame = pd.DataFrame({"id": np.arange(4500) // 3, "phase": order * 1500, "y": outcome})
    residual = {"structure": "ar1", "time": "phase", "subject": "id"}
    fit = simstudy.fit(frame, formula, residual=residual, levels={"phase": order})
    simstudy.pilot(fit, "next", resample=resample)
    drawn = simstudy.draw("next").pivot(index="id", columns="phase", values="y")
    np.testing.assert_allclose(drawn[order].corr(), serial, atol=0.07)


def test_predictors_are_resampled_by_cluster():
    frame = simstudy.draw(PILOT).iloc[:-1]
    fit = simstudy.fit(frame, "y ~ arm + age + dose + week + (1 | person)")
    path = simstudy.pilot(fit, "next")
    drawn = simstudy.draw("next", factors={"subjects": 300})
    clusters = [
        {
            tuple(rows[["arm", "age", "dose", "week"]].itertuples(index=False))
            for _, rows in f.groupby("person")
        }
        for f in (drawn, frame)
    ]
    assert len(clusters[0]) > 50
    assert clusters[0] <= clusters[1]
    assert "y" not in pd.read_parquet(path.with_name("next_predictors.parquet"))
    assert simstudy.draw("next", factors={"occasions": 6}).week.max() == 17
    with pytest.raises(simstudy.InputError, match="exists already"):
        simstudy.pilot(fit, "next")


def test_labels_that_look_like_numbers_stay_labels():
    frame, months = simstudy.draw(PILOT), ["08", "07", "1e3"]
    frame["month"] = pd.Categorical.from_codes(frame.person % 3, months)
    simstudy.pilot(simstudy.fit(frame, "y ~ month", levels={"month": months}), "next")
    assert list(load_study("next").cells[0].truths["planned"])[1:3] == ["month[07]", "month[1e3]"]


def test_coefficients_that_depend_on_the_size_are_refused():
    with pytest.raises(simstudy.InputError, match="change with the sample's size"):
        simstudy.pilot(simstudy.fit(simstudy.draw(PILOT), "y ~ poly(age, 2)"), "next")


def test_a_replay_gives_the_stored_fit_and_the_failures():
    data = T_TEST["data"] | {"variables": {"arm": "bernoulli(0.3)"}}
    settings = {"factors": {"n": [5, 30]}, "replications": 40, "cluster": {"workers": 1}}
    results = simstudy.run(changed(T_TEST, data=data), quiet=True, **settings)
    replayed = simstudy.replay(results.folder, 17, n=30)
    stored = results.estimates.query("n == 30 and replication == 17").estimate
    assert replayed.matches
    assert np.array_equal(replayed.estimates.estimate, stored)
    assert np.array_equal(simstudy.fit(replayed.data, "y ~ arm").terms.estimate, stored)
    assert simstudy.replay(results.folder, 40, n=30).matches is None

    failed = simstudy.failures(results.folder)
    assert len(failed) == (results.fits.status == "failed").sum() > 0
    assert failed.reason.str.contains("rank deficient").all()
    assert simstudy.replay(results.folder, failed.replication[0], n=5).data.arm.nunique() == 1
    with pytest.raises(simstudy.InputError, match="2 cells match"):
        simstudy.replay(results.folder, 0)
