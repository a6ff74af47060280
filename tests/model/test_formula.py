import numpy as np
import pytest

from simstudy.errors import InputError
from simstudy.model.formula_parser import parse_formula
from tests.support.designs import design_of, names_of, table


@pytest.mark.parametrize(
    ("terms", "columns"),
    [
        ("a * b", "Intercept a[q] a[r] b[v] a[q]:b[v] a[r]:b[v]"),
        ("0 + b + a", "b[u] b[v] a[q] a[r]"),
        ("x * b - 1", "x b[u] b[v] x:b[v]"),
        ("b:x", "Intercept b[u]:x b[v]:x"),
        ("x + b:x", "Intercept x x:b[v]"),
        ("a / b", "Intercept a[q] a[r] a[p]:b[v] a[q]:b[v] a[r]:b[v]"),
        ("a + b %in% a", "Intercept a[q] a[r] a[p]:b[v] a[q]:b[v] a[r]:b[v]"),
        ("a:b", "Intercept a[p]:b[u] a[q]:b[u] a[r]:b[u] a[p]:b[v] a[q]:b[v]"),
        ("0 + b:a", "b[u]:a[p] b[v]:a[p] b[u]:a[q] b[v]:a[q] b[u]:a[r] b[v]:a[r]"),
        ("(x + z + b)^2 - z:x", "Intercept x z b[v] x:b[v] z:b[v]"),
        ("x * z %in% time", "Intercept x z:time x:z:time"),
        ("x / z %in% time", "Intercept x x:z:time"),
        ("x * (z - 1)", "x z x:z"),
        ("x:(0 + z)", "x:z"),
        ("x:z + z:x + z + -1", "z x:z"),
        ("I(x ** 2) + log( z ) + offset(x)", "Intercept I(x^2) log(z)"),
        ("poly(x, 2)", "Intercept poly(x,2)[1] poly(x,2)[2]"),
        ("factor(b, ref='v')", "Intercept factor(b,ref='v')[u]"),
    ],
)
def test_terms_are_coded_as_in_r(terms, columns):
    location = design_of(f"y ~ {terms}").location
    assert location.names == tuple(columns.split())
    assert np.linalg.matrix_rank(location.values) == len(location.names)


@pytest.mark.parametrize("terms", ["a * b * x", "0 + a / x", "a + a:b", "x + x:a + np.log(z)"])
def test_columns_equal_those_of_patsy(terms):
    patsy = pytest.importorskip("patsy")
    theirs = np.asarray(patsy.dmatrix(terms, table())).T
    ours = design_of(f"y ~ {terms.replace('np.', '')}").location.values
    assert sorted(map(tuple, ours.round(12))) == sorted(map(tuple, theirs.round(12)))


def test_poly_is_the_orthonormal_basis():
    x = table().x.to_numpy() + 1000
    basis, triangle = np.linalg.qr(np.vander(x - x.mean(), 4, increasing=True))
    ours = design_of("y ~ poly(x, 3)", table().assign(x=x)).location.values[1:]
    np.testing.assert_allclose(ours, (basis * np.sign(np.diag(triangle))).T[1:], atol=1e-10)
    raw = design_of("y ~ poly(x, degree=2, raw=TRUE)").location.values
    np.testing.assert_array_equal(raw[2], table().x ** 2)


def test_numeric_levels_sort_as_numbers_and_text_by_its_bytes():
    frame = table().assign(k=[55, 62, 7, 7] * 20, w=["a", "B", "é", "Z"] * 20)
    assert names_of("y ~ factor(k)", frame)[1:3] == ["factor(k)[55]", "factor(k)[62]"]
    assert names_of("y ~ k", frame.astype({"k": str}))[1:3] == ["k[55]", "k[62]"]
    assert names_of("y ~ w", frame)[1:4] == ["w[Z]", "w[a]", "w[é]"]
    assert names_of("y ~ w", frame, levels={"w": ["é", "a", "B", "Z"]})[1] == "w[a]"


def test_any_column_name_works():
    frame = table().rename(columns={"x": "âge (ans)", "id": "class", "z": "Sepal.Length"})
    assert names_of("y ~ `âge (ans)` + log(Sepal.Length) + (1 | class)", frame) == [
        "Intercept", "âge(ans)", "log(Sepal.Length)", "var(residual)", "var(Intercept|class)",
    ]  # fmt: skip


def test_spacing_does_not_change_a_formula():
    assert parse_formula("y~x*b+(1|id)") == parse_formula(" y ~ 1 + x + b + x : b + ( 1 | id )")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y = x", "needs one '~'"),
        ("y ~ x +", "at its end"),
        ("y ~ x z", "at 'z'"),
        ("y ~ x + 1 | id", "brackets"),
        ("y ~ (1 | id", r"expected '\)'"),
        ("y ~ log(x", "not closed"),
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ 2 * x", r"inside I\(\)"),
        ("y ~ x * (1 | id)", "only variables"),
        ("y ~ (0 | id)", "no effects"),
        ("y ~ (1 | log(id))", "must be a column"),
        ("y ~ ar1(time | id)", r"write ar1\(0 \+"),
        ("y ~ x:offset(z)", "offset"),
        ("y ~ log(poly(x, 2))", "inside another"),
        ("y ~ y + x", "cannot also be"),
        ("y ~ print(x)", "unknown function 'print'"),
        ("y ~ I(normal(0, 1))", "unknown function 'normal'"),
        ("y ~ (1 | idd)", "Did you mean 'id'"),
        ("y ~ (1 | id) + (x | id)", "twice"),
        ("y ~ poly(time, 4)", "more distinct values"),
        ("y ~ body mass", "backticks"),
        ("body mass ~ x", "backticks"),
        ("y ~ (1 | 'the id')", "backticks"),
        ("y ~ xz + `x z`", "two variables are 'xz'"),
        ("y ~ 0", "nothing to estimate"),
        ("y ~ " + "*".join(f"x{i}" for i in range(40)), "limit of 1,000 terms"),
        ("y ~ " + "(" * 50 + "x" + ")" * 50, "limit of 30"),
        ("y ~ factor(x) * factor(z)", "limit of 5,000 columns"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(InputError, match=message):
        design_of(formula)
