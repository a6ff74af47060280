import pytest

from simstudy.errors import InputError
from tests.support.designs import BASIC, generating


def truth(**changes):
    return {"truth": BASIC["truth"] | changes}


def variable(expression):
    return {"variables": {"x": expression}}


SLOPES = {"formula": "y ~ x + (x + occasion | id)"} | truth(
    **{"var(x|id)": 1, "var(occasion|id)": 0, "cor(Intercept,x|id)": 0.9, "cor(x,occasion|id)": 0.9}
)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"varaibles": {}}, "Did you mean 'variables'"),
        ({"units": None}, "`units` is missing"),
        ({"units": [5, 4]}, "units: expected 'key: value'"),
        ({"units": {"id": 2.5, "occasion": 4}}, "units.id: a count must be a whole .* 2.5"),
        ({"units": {"id": 0, "occasion": 4}}, "units.id: a count must be a whole number from 1"),
        ({"units": {"id": 5, "occasion": "normal(5, 1)"}}, "units.occasion: a count"),
        ({"units": {"id": "m", "occasion": 4}}, "units.id: unknown name 'm'"),
        ({"units": {"id": 1e6, "occasion": 1e6}}, "over the limit of 10,000,000"),
        ({"units": {"id": 1e3, "occasion": "poisson(1e6)"}}, "over the limit of 10,000,000"),
        ({"units": {f"u{i}": 1 for i in range(11)}}, "over the limit of 10"),
        ({"crossed": ["ocasion"]}, "crossed: .*Did you mean 'occasion'"),
        (variable("norml(0, 1)"), "variables.x: .*Did you mean 'normal'"),
        (variable("normal(0, -1)"), "variables.x: the sd of normal.* not -1"),
        (variable("bernoulli(occasion)"), "from 0 to 1, not 2"),
        (variable("normal(0, 1, per=idd)"), "Did you mean 'id'"),
        (variable("normal(occasion, 1, per=id)"), "varies inside a unit"),
        (variable("normal(0, 1, 2)"), r"write normal\(mean, sd\)"),
        (variable("log(normal())"), "variables.x: it gives nan"),
        (variable("allocate(a, b)"), "unknown name 'a'"),
        (variable("allocate(0, 1, weights=[1])"), "a list of 2 numbers"),
        (variable("open('file')"), "unknown function 'open'"),
        (variable("y + 1"), r"only lag\(y\)"),
        (variable("lag(mean(y, per=id))"), r"only lag\(y\)"),
        (
            {"variables": {"x": "lag(y) > 0", "z": "x"}, "formula": "y ~ x + (1 | id:z)"},
            "'z' depends on the outcome",
        ),
        (variable(None), "'x' has no value"),
        ({"variables": {"x": "z", "z": 1}}, "unknown name 'z'"),
        ({"variables": {"n": 1, "x": "n"}}, "both a factor and a column"),
        ({"variables": {"x": 1, "id": 1}}, "already the name"),
        ({"formula": "y ~ xx + (1 | id)"}, "formula: .*Did you mean 'x'"),
        ({"formula": "y ~ x + (1 | idd)"}, "formula: .*Did you mean 'id'"),
        ({"formula": "y ~ I(x > n)"}, r"write \${factors.n}"),
        ({"formula": "sqrt(y) ~ x + (1 | id)"}, "cannot draw the outcome"),
        ({"truth": {"Intercept": 0, "x": 1}}, r"no true value for var\(residual\), var\(Inter"),
        (truth(xx=1), "truth: unknown parameter 'xx'. Did you mean 'x'. Valid: Intercept, x"),
        (truth(**{"var(Intercept|id)": 2}), "given twice"),
        (truth(**{"var(residual)": "1 - n"}), r"truth.var\(residual\): .*negative.* -4"),
        (truth(x="normal()"), "unknown function"),
        (truth(x="1 / 0"), "not a finite number"),
        (SLOPES, "no covariance matrix has"),
        (
            {"truth": SLOPES["truth"] | {"cor(Intercept,x|id)": 2}, "formula": SLOPES["formula"]},
            "-1 to 1",
        ),
        ({"residual": "cs"} | truth(**{"rho(residual)": -0.5}), "no covariance matrix has"),
        ({"errors": "t(2)"}, "errors: .*no finite"),
        ({"errors": "cauchy"}, "unknown distribution"),
        ({"effects": {"idd": "t(5)"}}, "Did you mean 'id'"),
        ({"missing": 0.2}, r"missing: .*bernoulli\(0.2\)"),
        ({"dropout": "expit(y)"}, "dropout: it must be true or false"),
        ({"levels": {"x": [1, 2]}}, "only a categorical outcome"),
        ({"resample": {"file": "absent.csv", "columns": ["z"]}}, "no file 'absent.csv'"),
        (
            {
                "family": "ordinal",
                "formula": "y ~ 1",
                "truth": {"threshold[1]": 1, "threshold[2]": 0},
            },
            "must be above",
        ),
        ({"family": "poisson", "formula": "y ~ 1", "truth": {"Intercept": 999}}, "not finite"),
    ],
)
def test_bad_input_is_refused_before_any_replication(change, message):
    with pytest.raises(InputError, match=message):
        generating(BASIC | change, {"n": 5})


def test_correlations_default_to_zero_and_may_be_perfect():
    keys = {**BASIC, "formula": "y ~ x + (x | id)"} | truth(**{"var(x|id)": "n / 10"})
    assert generating(keys, {"n": 5}).truth == {
        "Intercept": 1, "x": 0.5, "var(residual)": 1, "var(Intercept|id)": 1, "var(x|id)": 0.5,
        "cor(Intercept,x|id)": 0,
    }  # fmt: skip
    keys["truth"]["cor(x, Intercept | id)"] = -1
    assert generating(keys, {"n": 40}).roots[0].tolist() == [[1, 0], [-2, 0]]


def test_a_factor_may_hold_an_expression():
    by_factors = BASIC | {"errors": "shape", "variables": {"x": "kind"}}
    written = BASIC | {"errors": "t(5)", "variables": {"x": "choice(1, 2)"}}
    factors = {"shape": "t(5)", "kind": "choice(1, 2)"}
    assert generating(by_factors, factors) == generating(written)


@pytest.mark.parametrize(
    ("categories", "levels"), [("bc", ("reference", "b", "c")), ("23", (1, 2, 3))]
)
def test_truths_can_name_a_multinomials_categories(categories, levels):
    keys = {"units": {"id": 5}, "formula": "y ~ 1", "family": "multinomial"}
    keys["truth"] = {f"{category}.Intercept": 0 for category in categories}
    assert generating(keys).outcome.levels == levels
