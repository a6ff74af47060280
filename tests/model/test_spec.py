import json
import pickle

import pytest

from simstudy.errors import InputError
from simstudy.model.keys import whole_number
from simstudy.model.options import parse_model

MIXED = "y ~ x + (1 | id)"
AR1 = {"structure": "ar1", "time": "t", "subject": "id"}


@pytest.mark.parametrize(
    ("keys", "method", "df"),
    [
        ({"formula": "y ~ x"}, "ols", "residual"),
        ({"formula": "y ~ x", "weights": "w"}, "wls", "residual"),
        ({"formula": "y ~ x", "residual": AR1}, "reml", "satterthwaite"),
        ({"formula": MIXED, "method": None}, "reml", "satterthwaite"),
        ({"formula": MIXED, "method": "ML", "scale": "~ x"}, "ml", "satterthwaite"),
        ({"formula": MIXED, "scale": "~ (1 | id)"}, "ml", "normal"),
        ({"formula": MIXED, "between": "~ x"}, "ml", "normal"),
        ({"formula": MIXED, "family": "binomial"}, "ml", "normal"),
        ({"formula": MIXED, "family": "poisson", "nagq": 7}, "agq", "normal"),
    ],
)
def test_defaults(keys, method, df):
    spec = parse_model(keys)
    assert (spec.method, spec.df) == (method, df)
    assert hash(pickle.loads(pickle.dumps(spec))) == hash(spec)


def test_content_is_what_decides_the_fit():
    def content(**keys):
        return json.dumps(parse_model({"formula": MIXED, **keys}).content())

    assert content() == content(formula="y~1+x+(1|id)", method="reml", se="model")
    changes = [
        {}, {"method": "ml"}, {"df": "normal"}, {"scale": "~ x"}, {"residual": AR1},
        {"formula": "log(y) ~ x + (1 | id)"}, {"formula": "y ~ x + (1 | site)"},
        {"formula": "y ~ x + offset(z) + (1 | id)"}, {"levels": {"x": ["b", "a"]}},
    ]  # fmt: skip
    assert len({content(**keys) for keys in changes}) == len(changes)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"formla": "y ~ x"}, "Did you mean 'formula'"),
        ({"formula": "~ x"}, "formula: expected a formula with an outcome"),
        ({"formula": 3}, "formula: expected a formula"),
        ({"family": "gausian"}, "family: unknown family 'gausian'. Did you mean 'gaussian'"),
        ({"method": "ols"}, "method: 'ols' does not apply"),
        ({"method": "pql"}, "method: 'pql' does not apply"),
        ({"method": "reml", "scale": "~ (1 | id)"}, "method: 'reml' does not apply"),
        ({"scale": "y ~ x"}, "scale: .* no outcome"),
        ({"scale": "~ (1 | site)"}, "one grouping factor"),
        ({"scale": "~ (x + z | id)"}, "at most one slope"),
        ({"scale": "~ (0 + x | id)"}, "an intercept"),
        ({"scale": "~ (1 | id)", "nagq": 3}, "at least 5"),
        ({"scale": "~ (1 | id)", "residual": AR1}, "no residual structure"),
        ({"scale": "~ x", "family": "poisson"}, "needs the gaussian family"),
        ({"scale": "~ x", "residual": {**AR1, "structure": "un"}}, "variances of its own"),
        ({"scale_between": "~ x"}, "exactly one random intercept"),
        ({"formula": "y ~ (0 + x | id)", "between": "~ x"}, "exactly one random intercept"),
        ({"formula": "y ~ x", "residual": "ar1"}, "subject: COLUMN"),
        ({"residual": {**AR1, "structure": "ar2"}}, "residual.structure: unknown"),
        ({"formula": "cbind(s, f) ~ x"}, "family: binomial"),
        ({"formula": "y ~ (1 | a:b) + (0 + x | b:a)"}, "two orders"),
        ({"nagq": 7}, "no quadrature"),
        ({"nagq": 2.5, "family": "binomial"}, "whole number"),
        ({"se": "hc3"}, "se: 'hc3' does not apply"),
        ({"formula": "y ~ x", "se": "cr2"}, "cluster: COLUMN"),
        ({"df": "kenward_roger", "method": "ml"}, "df: 'kenward_roger' does not apply"),
        ({"df": "satterthwaite", "family": "binomial"}, "does not apply"),
        ({"priors": {"x": "normal(0, 1)"}}, "method: mcmc"),
        ({"levels": ["a", "a"]}, "different levels"),
    ],
)
def test_what_cannot_be_fitted_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        parse_model({"formula": MIXED, **keys})


@pytest.mark.parametrize("value", [1.5, "1", None, True, -1, float("nan"), float("inf")])
def test_what_is_no_whole_number_is_refused_at_once_however_wide_the_range(value):
    with pytest.raises(InputError, match="expected a whole number"):
        whole_number(0, 2**63 - 1)(value)
