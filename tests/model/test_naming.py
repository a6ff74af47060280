import numpy as np
import pytest

from simstudy.errors import InputError
from simstudy.model.spelling import find_name, match_name, normalise
from simstudy.model.structures import STRUCTURES
from tests.support.designs import names_of, table


def residual(structure):
    return {"residual": {"structure": structure, "time": "time", "subject": "id"}}


@pytest.mark.parametrize(
    ("formula", "keys", "names"),
    [
        (
            "y ~ 1 + (x | id) + (1 | site)",
            {},
            "Intercept var(residual) var(Intercept|site) var(Intercept|id) var(x|id) "
            "cor(Intercept,x|id)",
        ),
        ("y ~ 1 + (b || id)", {}, "Intercept var(residual) var(Intercept|id) var(b[v]|id)"),
        (
            "y ~ 1 + (1 | site / id)",
            {},
            "Intercept var(residual) var(Intercept|site) var(Intercept|site:id)",
        ),
        ("y ~ 1 + ar1(0 + time | id)", {}, "Intercept var(residual) var(time|id) rho(time|id)"),
        (
            "y ~ 1 + hf(0 + b | id)",
            {},
            "Intercept var(residual) var(b[u]|id) var(b[v]|id) lambda(b|id)",
        ),
        (
            "y ~ 1 + (1 | id)",
            {"scale": "~ x + (1 | id)", "between": "~ b", "scale_between": "~ z"},
            "Intercept scale.Intercept scale.x between.b[v] scale_between.z var(Intercept|id) "
            "var(scale.Intercept|id) cor(Intercept,scale.Intercept|id)",
        ),
        (
            "y ~ 1 + (1 | id)",
            {"scale": "~ (x | id)", "correlated": False},
            "Intercept scale.Intercept var(Intercept|id) var(scale.Intercept|id) var(scale.x|id) "
            "cor(scale.Intercept,scale.x|id)",
        ),
        (
            "y ~ 1",
            residual("toep"),
            "Intercept var(residual) rho(residual[1]) rho(residual[2])",
        ),
        (
            "y ~ 1",
            residual("csh"),
            "Intercept var(residual[0]) var(residual[1]) var(residual[2]) rho(residual)",
        ),
        (
            "y ~ 1",
            {"scale": "~ x", **residual("ar1")},
            "Intercept scale.Intercept scale.x rho(residual)",
        ),
        ("time ~ b", {"family": "ordinal"}, "b[v] threshold[1] threshold[2]"),
        ("time ~ 1 + (1 | id)", {"family": "negbin"}, "Intercept var(Intercept|id) theta"),
        (
            "a ~ x + (1 | id)",
            {"family": "multinomial"},
            "q.Intercept q.x r.Intercept r.x var(q.Intercept|id) var(r.Intercept|id) "
            "cor(q.Intercept,r.Intercept|id)",
        ),
        ("y ~ x + (x | id)", {"method": "two_step"}, "Intercept x"),
    ],
)
def test_names_and_their_order(formula, keys, names):
    assert names_of(formula, table(n_times=3), **keys) == names.split()


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("time : arm[ drug ]", "arm[drug]:time"),
        ("scale.b:a", "scale.a:b"),
        ("(Intercept)", "Intercept"),
        ("var(Intercept)", "var(Intercept)"),
        ("I(x ** 2)", "I(x^2)"),
        (
            "cor(scale.Intercept, (Intercept) | class:school)",
            "cor(Intercept,scale.Intercept|school:class)",
        ),
        ("cor(mean(x, per=id), b:a | id)", "cor(a:b,mean(x,per=id)|id)"),
        ("yes.b:a", "yes.a:b"),
        ("var(yes.b:a | id)", "var(yes.a:b|id)"),
    ],
)
def test_spellings_of_one_name(written, name):
    assert find_name(written, ["x", "no.a:b", "a:b", name]) == name


def test_different_parameters_stay_apart():
    names = ["a:b", "scale.a:b", "between.a:b", "var(a|b)", "var(b|a)", "t[1:2]", "t[2:1]"]
    assert len(set(map(normalise, names))) == len(names)
    assert find_name("S.x:P.y", ["S.y:P.x"]) is None
    with pytest.raises(InputError, match=r"Did you mean 'Intercept'\? Valid: Intercept, x"):
        match_name("intercept", ["Intercept", "x"])


@pytest.mark.parametrize(
    ("name", "values", "upper"),
    [
        ("iid", [2], [2, 0, 0, 2, 0, 2]),
        ("vc", [1, 4, 9], [1, 0, 0, 4, 0, 9]),
        ("cs", [2, -0.25], [2, -0.5, -0.5, 2, -0.5, 2]),
        ("csh", [1, 4, 9, 0.5], [1, 1, 1.5, 4, 3, 9]),
        ("ar1", [4, -0.5], [4, -2, 1, 4, -2, 4]),
        ("arh1", [1, 4, 9, 0.5], [1, 1, 0.75, 4, 3, 9]),
        ("toep", [2, 0.5, 0.1], [2, 1, 0.2, 2, 1, 2]),
        ("hf", [2, 4, 6, 1], [2, 2, 3, 4, 4, 6]),
        ("un", [1, 4, 9, 0.1, 0.2, 0.3], [1, 0.2, 0.6, 4, 1.8, 9]),
    ],
)
def test_structures(name, values, upper):
    (matrix,) = STRUCTURES[name].matrix(np.array([values], float), 3)
    np.testing.assert_allclose(matrix[np.triu_indices(3)], upper)
    np.testing.assert_allclose(matrix, matrix.T)
    assert len(STRUCTURES[name].parameters("id", "t", "abc")) == len(values)
