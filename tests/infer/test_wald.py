import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from statsmodels.stats.anova import anova_lm

import simstudy
from simstudy.errors import InputError
from simstudy.infer.tests.hypotheses import parse_contrast
from tests.support.analysed import Trial
from tests.support.designs import BASIC, table


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ("2 * z + 4 * z:time", {"z": 2, "z:time": 4}),
        (
            "(a[p q] + a[r-s] : x)/2 - (Intercept)",
            {"a[p q]": 0.5, "a[r-s] : x": 0.5, "Intercept": -1},
        ),
        ("-I(x^2) * 1e-3 = log(z) + 2", {"I(x^2)": -0.001, "log(z)": -1, "": -2}),
        ("`2.x` == scale.a[x=1]", {"2.x": 1, "scale.a[x=1]": -1}),
    ],
)
def test_a_contrast_is_read_as_weights(text, weights):
    assert dict(parse_contrast(text)) == weights


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"contrast": "x * time"}, "not a sum"),
        ({"contrast": "x / 0"}, "not a sum"),
        ({"contrast": "x - x"}, "not 0"),
        ({"contrast": "x - tim"}, "contrast: unknown parameter 'tim'. Did you mean 'time'"),
        ({"contrast": "var(residual)"}, "unknown parameter"),
        ({"contrast": ["x = 0", "2 * x = 1"]}, "contradict"),
        ({"contrast": "__import__('os').getcwd()"}, "cannot be read|not allowed"),
        ({"contrast": []}, "expected a sum"),
        ({"effect": "z"}, "effect: unknown term 'z'"),
        ({"effect": "x", "model": "n"}, "model: unknown model 'n'"),
        ({"efect": "x"}, "Did you mean 'effect'"),
        ({"effect": "x", "contrast": "x"}, "does not go with"),
        ({"model": "m"}, "expected one of the keys"),
        ({"wald_z": "x"}, "unknown parameter 'x'"),
        ({"compare": ["m", "m"]}, "different models"),
        ({"diagnostic": "white", "lags": 2}, "only with"),
        ({"rm_anova": "time"}, r"write factor\(x\)"),
        ({"ems": "x"}, "balanced"),
    ],
)
def test_a_bad_entry_is_refused(keys, message):
    data = BASIC | {"units": {"id": 6, "time": 4}}
    with pytest.raises(InputError, match=message):
        Trial(data, {"m": "y ~ x + time + (1 | id)"}, {"t": keys})


def test_truths_of_contrasts_and_effects():
    data = BASIC | {"variables": {"a": "allocate('p', 'q', per=id)", "b": "choice('u', 'v')"}}
    truth = {"Intercept": 1, "a[q]": 0.1, "b[v]": 0, "a[q]:b[v]": -0.2, "var(residual)": 1}
    tests = {
        "sum": {"contrast": "Intercept + 2 * a[q]"},
        "equal": {"contrast": "3 * a[q] = 0.3"},
        "both": {"contrast": "b[v]; a[q]"},
        "a": {"effect": "a"},
        "b": {"effect": "b"},
    }
    trial = Trial(data | {"formula": "y ~ a * b", "truth": truth}, {"m": "y ~ b * a"}, tests)
    expected = [(1.2, False), (0, True), (None, False), (None, True), (None, False)]
    assert [trial.truth(name) for name in tests] == expected


def test_type_three_tests_are_those_of_sum_coding():
    frame = table(40).assign(c=lambda f: np.where(f.z > 1.4, "k", "l"))
    theirs = anova_lm(
        smf.ols("y ~ C(a, Sum) * C(b, Sum) * C(c, Sum) + C(a, Sum) * x", frame).fit(), typ=3
    )
    theirs.index = theirs.index.str.replace(r"C\((.), Sum\)", r"\1", regex=True)
    ours = simstudy.fit(frame, "y ~ a * b * c + a * x").anova()
    expected = theirs.loc[ours.index, ["sum_sq", "F", "PR(>F)"]]
    np.testing.assert_allclose(ours[["sum_sq", "statistic", "p"]], expected)


@pytest.mark.parametrize("keys", [{}, {"df": "kenward_roger"}, {"se": "cr2"}])
def test_type_three_tests_do_not_depend_on_the_reference_level(keys):
    frame = table().assign(y=lambda f: f.y + f.id % 3)
    first, second = (
        simstudy.fit(frame, "y ~ a * b + (1 | id)", levels=levels, **keys).anova()
        for levels in (None, {"a": ["r", "p", "q"], "b": ["v", "u"]})
    )
    np.testing.assert_allclose(first, second, rtol=1e-5)


def test_contrasts_agree_with_statsmodels():
    fit, theirs = simstudy.fit(table(), "y ~ a + x"), smf.ols("y ~ a + x", table()).fit()
    one = theirs.t_test("a[T.q] - 2 * x = 1")
    assert list(fit.contrast("a[q] - 2 * x = 1").iloc[0, [1, 5]]) == approx(
        [one.sd.item(), one.pvalue.item()]
    )
    several = fit.joint_test("a[q] = 0.5", "a[r]", "a[q] - a[r] = 0.5")
    assert (several.df, several.p) == (2, approx(theirs.f_test("a[T.q] = 0.5, a[T.r]").pvalue))


def test_marginal_means_weigh_cells_equally():
    frame = table()
    fit, cells = simstudy.fit(frame, "y ~ a * b"), frame.groupby(["a", "b"]).y.mean()
    pd.testing.assert_series_equal(fit.means("a", "b").estimate, cells, check_names=False)
    by_a = cells.groupby("a").mean()
    assert dict(fit.means("a").estimate) == approx(dict(by_a))
    assert fit.means("a", pairs=True).estimate["r - q"] == approx(by_a["r"] - by_a["q"])
    assert fit.means().estimate.item() == approx(cells.mean())
    line = simstudy.fit(frame, "y ~ poly(x, 2)").means(at={"x": [0, 2]}).estimate
    assert list(line) == approx(np.polyval(np.polyfit(frame.x, frame.y, 2), [0, 2]))


def growth():
    """200 students, of whom 180 and 160 stay."""
    rng, years = np.random.default_rng(0), np.repeat([3, 2, 1], [160, 20, 20])
    frame = pd.DataFrame({"id": np.arange(200).repeat(years)})
    urgency, level, slope = rng.normal(size=(3, 200))[:, frame.id]
    time = frame.groupby("id").cumcount()
    return frame.assign(time=time, urgency=urgency, y=level + slope * time + rng.normal(size=540))


@pytest.mark.parametrize(
    ("df", "expected"),
    [
        ("containment", [198, 160, 178, 160]),
        ("between_within", [198, 198, 338, 338]),
        ("residual", [536] * 4),
        ("normal", [np.inf] * 4),
    ],
)
def test_counted_df_under_dropout(df, expected):
    fit = simstudy.fit(growth(), "y ~ urgency * time + (1 + time | id)", df=df)
    assert list(fit.terms.df[:4]) == expected
    assert fit.contrast("urgency + 2 * time").df.item() == min(expected[1:3])


@pytest.mark.parametrize(
    ("formula", "df", "expected"),
    [
        ("y ~ plot * factor(time) + (1 | site) + (1 | site:plot)", "containment", [12, 45, 45]),
        ("y ~ plot * factor(time) + (1 | site) + (1 | site:plot)", "between_within", [12, 45, 45]),
        ("y ~ x + (1 | id) + (1 | time)", "containment", [56]),
        ("y ~ x + (1 | id) + (1 | time)", "between_within", [56]),
    ],
)
def test_counted_df_of_a_split_plot_and_of_crossed_units(formula, df, expected):
    frame = table().assign(plot=lambda f: (f.id // 4).astype(str))
    assert list(simstudy.fit(frame, formula, df=df).anova().den_df) == expected
