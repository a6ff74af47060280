import numpy as np
import pandas as pd
import pytest

from simstudy.errors import InputError
from simstudy.model.evaluate import Scope, constant
from simstudy.model.expression import parse_expression
from simstudy.model.frames import to_batch
from simstudy.model.functions import FUNCTIONS

NAN = np.nan
FRAME = pd.DataFrame(
    {
        "class": [1, 2, 1, 2, 1],
        "t": [2, 0, 0, 1, 1],
        "x": [1, 4, 3, NAN, 8],
        "Sepal.Length": [1, 2, 3, 4, 5],
        "poids µg": [5, 4, 3, 2, 1],
        "arm": ["b", "a", None, "a", "b"],
    }
)


def value_of(text, frames=FRAME):
    return Scope(to_batch(frames)).column(parse_expression(text, FUNCTIONS))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-2^2 + 2**3", 4),
        ("7 // 2 + 7 %% 4", 6),
        ("(2 * 5) %% 3 + 2 * (5 %/% 3)", 3),
        ("2 * 5 % 3", 1),
        ("1e-3 + -.5", -0.499),
        ("expit(logit(0.3)) + sqrt(abs(-4)) + log(exp(1))", 3.3),
        ("minimum(1, 2) + maximum(1, 2) + round(2.567, 1)", 5.6),
        ("1 < n <= 5", 1),
        ("n > 1 & n < 3 | !TRUE", 0),
        ("10 if design == 'wide' else 20", 10),
        ("where(design != 'wide', log(-1), n)", 5),
    ],
)
def test_constants(text, expected):
    assert constant(text, {"n": 5, "design": "wide"}) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Sepal.Length + `poids µg`", [6, 6, 6, 6, 6]),
        ("x > 3", [0, 1, 0, NAN, 1]),
        ("x > 3 and t == 0", [0, 1, 0, 0, 0]),
        ("x > 3 or t == 1", [0, 1, 0, 1, 1]),
        ("where(x > 3, 1, 2)", [2, 1, 2, NAN, 1]),
        ("arm == 'b'", [1, 0, NAN, 0, 1]),
        ("mean(x, per=class)", [4, 4, 4, 4, 4]),
        ("mean(t, per=class)", [1, 0.5, 1, 0.5, 1]),
        ("mean(t, per=[class, arm])", [1.5, 0.5, NAN, 0.5, 1.5]),
        ("scale(Sepal.Length)", np.arange(-2, 3) / np.sqrt(2.5)),
        ("lag(x, per=class)", [NAN, NAN, 1, 4, 3]),
        ("lag(x, per=class, by=t, first=0)", [8, 0, 0, 4, 3]),
    ],
)
def test_columns(text, expected):
    np.testing.assert_allclose(value_of(text), expected)


def test_nothing_reaches_into_the_next_data_set():
    frames = [FRAME, FRAME.assign(t=FRAME.t + 10)]
    assert np.isnan(value_of("lag(t)", frames)[5])
    np.testing.assert_allclose(value_of("mean(t)", frames), [0.8] * 5 + [10.8] * 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os')", "unknown function '__import__'"),
        ("os.getcwd()", "unknown function 'os.getcwd'"),
        ("(1).real", "is not allowed"),
        ("x[0]", "is not allowed"),
        ("lambda: 1", "cannot be read"),
        ("[t for t in x]", "cannot be read"),
        ("f'{x}'", "cannot be read"),
        ("log(*x)", "is not allowed"),
        ("x # note", "cannot be read"),
        ("2 * x %% 3", "needs brackets"),
        ("2 / (x) %/% 3", "needs brackets"),
        ("1e999", "is not allowed"),
        ("sqr(x)", "Did you mean 'sqrt'"),
        ("log(x, 2)", "takes 1 argument"),
        ("mean(x, pre=t)", "Did you mean 'per'"),
        ("arm + 1", "holds text"),
        ("arm == 'c'", "unknown level 'c'"),
        ("factor(arm, ref=t)", "a quoted label"),
        ("x == 'a'", "cannot be compared"),
        ("-" * 150 + "x", "limit of 100"),
        ("x+" * 6000 + "x", "limit of 10,000"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        value_of(text)


def test_a_huge_power_is_refused_without_being_worked_out():
    with pytest.raises(InputError, match="not a finite number"):
        constant("9 ** 9 ** 9 ** 9", {})
