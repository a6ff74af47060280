import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import simstudy
from simstudy.cli.main import main
from simstudy.errors import InputError
from tests.support.designs import table

FORMULA = "y ~ x + a + (1 | id)"


@pytest.fixture(scope="module")
def frame():
    return table().assign(y=lambda f: f.y * (1 + f.id % 2) + f.id % 4 + f.x * (f.id % 3))


@pytest.fixture
def command(frame, tmp_path, capsys):
    def run(*words, data=frame):
        data.to_csv(tmp_path / "data.csv", index=False)
        code = main(["fit", str(tmp_path / "data.csv"), *words])
        return code, *capsys.readouterr()

    return run


def test_it_says_which_rows_it_dropped_and_why(frame):
    holes = frame.assign(y=frame.y.mask(frame.index < 3), x=frame.x.mask(frame.index.isin([2, 9])))
    fit = simstudy.fit(holes.assign(z=frame.z.mask(frame.index == 20, 0)), FORMULA, weights="z")
    assert fit.dropped == {"missing y": 3, "missing x": 1, "a weight of 0": 1}
    assert fit.n_obs == len(fit.rows) == 75
    assert "5 of 80 rows: 3 with missing y, 1 with missing x, 1 with a weight of 0" in str(fit)


def test_two_step_drops_the_rows_of_a_subject_without_a_slope(frame):
    short = frame.drop(index=[9, 10, 11]).sample(frac=1, random_state=1)
    fit = simstudy.fit(short, "y ~ time + (time | id)", method="two_step")
    assert (fit.n_obs, fit.n_units, [*fit.dropped.values()]) == (76, {"id": 19}, [1])
    pd.testing.assert_frame_equal(fit.rows, short[short.id != 2])


def test_identifiers_that_are_equal_as_numbers_stay_apart(frame, tmp_path):
    codes = frame.id.map(lambda unit: f"{1 + unit // 2}.1{'0' * (unit % 2)}")
    frame.assign(id=codes).to_csv(tmp_path / "data.csv", index=False)
    expected = simstudy.fit(frame, FORMULA).loglik
    assert simstudy.fit(tmp_path / "data.csv", FORMULA).loglik == approx(expected)


@pytest.mark.parametrize("index", ["id", ["id", "a"]])
def test_a_named_index_serves_as_columns(frame, index):
    fit = simstudy.fit(frame.set_index(index), FORMULA)
    assert fit.loglik == approx(simstudy.fit(frame, FORMULA).loglik)
    assert "Intercept" in fit.to_html()


def test_a_structure_past_its_limit_is_refused_before_fitting():
    long = pd.DataFrame({"y": np.sin(np.arange(1200)), "t": np.arange(1200), "id": [0, 1] * 600})
    with pytest.raises(InputError, match="limit"):
        simstudy.fit(long, "y ~ 1", residual={"structure": "ar1", "time": "t", "subject": "id"})


def test_row_order_changes_nothing_and_rows_keep_their_labels(frame):
    first, second = (
        simstudy.fit(f, FORMULA) for f in (frame, frame.sample(frac=1, random_state=1))
    )
    np.testing.assert_allclose(first.terms, second.terms, rtol=1e-6)
    pd.testing.assert_frame_equal(first.residuals(), second.residuals().sort_index(), atol=1e-6)
    shift = first.residuals().eval("fitted - fixed").groupby(frame.id).mean()
    np.testing.assert_allclose(shift, first.effects("id").Intercept)


def test_r_squared_and_icc_average_the_variances_over_rows(frame):
    fit = simstudy.fit(frame, "y ~ x + (x | id)", scale="~ z")
    b = fit.terms.estimate
    covariance = b["cor(Intercept,x|id)"] * np.sqrt(b["var(Intercept|id)"] * b["var(x|id)"])
    random = (
        b["var(Intercept|id)"] + 2 * covariance * frame.x + b["var(x|id)"] * frame.x**2
    ).mean()
    residual, fixed = (
        np.exp(b["scale.Intercept"] + b["scale.z"] * frame.z).mean(),
        (b.x * frame.x).var(),
    )
    total = fixed + random + residual
    assert fit.icc() == approx({"id": random / (random + residual)})
    assert fit.r_squared() == approx(
        {"marginal": fixed / total, "conditional": 1 - residual / total}
    )


def test_a_location_scale_fit(frame):
    fit = simstudy.fit(frame, FORMULA, scale="~ z + (1 | id)")
    b = fit.terms.estimate
    assert list(fit.ratios().iloc[0, :3]) == approx(
        np.exp(fit.terms.loc["scale.z"].iloc[[0, 3, 4]])
    )
    residual = np.exp(
        b["scale.Intercept"] + b["scale.z"] * frame.z + b["var(scale.Intercept|id)"] / 2
    )
    assert fit.icc()["id"] == approx(1 / (1 + residual.mean() / b["var(Intercept|id)"]))
    assert list(fit.effects("id")) == [
        "Intercept",
        "se(Intercept)",
        "scale.Intercept",
        "se(scale.Intercept)",
    ]
    dropped, fixed = fit.random_tests(), simstudy.fit(frame, FORMULA, scale="~ z", method="ml")
    assert list(dropped.index) == ["Intercept | id", "scale.Intercept | id"]
    assert dropped.statistic.iloc[1] == approx(2 * (fit.loglik - fixed.loglik), abs=1e-6)
    assert fit.anova().p["scale.z"] == approx(fit.terms.p["scale.z"])


def test_predictors_may_have_the_names_of_what_is_reported(frame, command):
    data = frame.assign(p=frame.x, myIntercept=frame.z, se=frame.id % 2, group=frame.x)
    assert simstudy.fit(data, "y ~ x + myIntercept").joint_test().df == 2
    slopes = simstudy.fit(data, "y ~ p + (p | id)").effects().p
    printed = command("y ~ p + (p | id)", "--show", "effects", data=data)[1].splitlines()[-20:]
    assert [float(line.split()[4]) for line in printed] == approx(list(slopes), abs=1e-3)
    assert "group | id" in simstudy.fit(data, "y ~ group + (group | id)").to_html()
    code, _, err = command("y ~ se", "--means", "se", "--json", data=data)
    assert (code, "two columns called 'se'" in err) == (2, True)


def test_a_quasi_likelihood_fit_has_no_criteria(frame):
    fit = simstudy.fit(
        frame.assign(y=frame.y > 1), "y ~ x + (1 | id)", family="binomial", method="pql"
    )
    assert "the event is 'true'" in str(fit)
    assert "AIC" not in str(fit)
    for ask in (fit.criteria, fit.random_tests, fit.profile):
        with pytest.raises(InputError, match="quasi-likelihood"):
            ask()


def test_the_command_prints_json_with_the_numbers_of_the_function(frame, command):
    more = [
        "--show",
        "anova,effects",
        "--contrast",
        "a[q] - a[r]",
        "--means",
        "a",
        "--count",
        "sas",
    ]
    code, out, _ = command(FORMULA, "--json", "--df", "normal", "--alpha", "0.1", *more)
    found = json.loads(out, parse_constant=pytest.fail)
    fit = simstudy.fit(frame, FORMULA, df="normal", alpha=0.1)
    assert (code, found["status"], found["n_obs"]) == (0, "converged", 80)
    assert {row["term"]: row["upper"] for row in found["terms"]} == approx(dict(fit.terms.upper))
    assert found["criteria"] == approx(fit.criteria("sas"))
    assert [len(found[key]) for key in ("anova", "effects", "contrasts", "means(a)")] == [
        2,
        20,
        1,
        3,
    ]


def test_the_command_writes_a_page_with_the_further_tables(command, tmp_path):
    code, _, err = command(FORMULA, "--show", "anova,vif", "--html", str(tmp_path / "fit.html"))
    page = (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert (code, err) == (0, f"wrote {tmp_path / 'fit.html'}\n")
    assert all(heading in page for heading in ("Type III tests", "Variance inflation", "Influence"))


def test_the_command_stacks_a_wide_file(frame, command):
    wide = frame.pivot(index="id", columns="time", values="y").add_prefix("y_").reset_index()
    code, out, _ = command("y ~ time", "--wide", "y=y_*", "--residual", "ar1", data=wide)
    residual = {"structure": "ar1", "time": "time", "subject": "id"}
    assert (code, out.strip()) == (0, str(simstudy.fit(frame, "y ~ time", residual=residual)))
    assert command("y ~ time", "--residual", json.dumps(residual))[:2] == (0, out)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["y ~ xx"], "data.csv: unknown column 'xx'. Did you mean 'x'"),
        (["y ~ x", "--se", "hc5"], "se: unknown se 'hc5'"),
        (["y ~ x", "--alpha", "5"], "alpha: expected"),
        (["y ~ x", "--show", "anvoa"], "Did you mean 'anova'"),
        (["y ~ x", "--show", "effects"], "predicts no random effects"),
        (["y ~ x", "--means", "b"], "unknown predictor 'b'"),
        (["y ~ x", "--time", "time"], "goes with"),
    ],
)
def test_bad_input_gets_one_message(command, words, message):
    code, out, err = command(*words)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err
