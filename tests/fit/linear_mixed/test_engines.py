import numpy as np
import pytest
from numpy.testing import assert_allclose

from simstudy.fit.linear_mixed.choice import choose_engine
from simstudy.fit.linear_mixed.general.engine import General
from simstudy.fit.linear_mixed.grouped.engine import Grouped
from simstudy.fit.linear_mixed.problem import Problem
from tests.support.mixed_models import MODELS, differences, fitted, frame_for

FIRST = np.zeros(1, np.int64)


def problem_and_point(name):
    spec, design, _ = fitted(MODELS[name], frame_for(MODELS[name], 0))
    problem = Problem(design, spec)
    swing = np.random.default_rng(0).uniform(-0.2, 0.2, len(problem.kinds))
    return problem, problem.usual(FIRST)[0] + swing


@pytest.mark.parametrize("name", [name for name in MODELS if name != "regression"])
def test_derivatives_agree_with_differences(name):
    problem, point = problem_and_point(name)
    engine = choose_engine(problem)

    def at(point):
        return [part[0] for part in engine.objective(FIRST, point[None])]

    _, gradient, hessian = at(point)
    assert_allclose(gradient, differences(lambda x: at(x)[0], point, 1e-5), rtol=1e-6, atol=1e-6)
    expected = differences(lambda x: at(x)[1], point, 1e-5)
    assert_allclose(hessian, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("name", ["scale", "uncorrelated", "three_effects", "slope_scale"])
def test_both_engines_give_the_same_numbers(name):
    problem, point = problem_and_point(name)
    engines = choose_engine(problem), General(problem)
    assert isinstance(engines[0], Grouped)
    fast, general = (
        [*engine.objective(FIRST, point[None]), *np.tril(engine.products(FIRST)[0])]
        for engine in engines
    )
    for first, second in zip(fast, general, strict=True):
        assert_allclose(first, second, atol=2e-5 * np.abs(first).max())
