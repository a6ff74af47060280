from functools import partial

import numpy as np
import pytest
from scipy import stats
from scipy.special import gammaln

from simstudy.fit.generalized import integral, refine
from simstudy.fit.generalized.nodes import nodes_for
from simstudy.fit.generalized.problem import Problem
from simstudy.fit.generalized.random_part import RandomPart
from simstudy.fit.result import Ending
from simstudy.model.build import build_design
from simstudy.model.families import FAMILIES
from simstudy.model.naming import category_prefixes
from simstudy.model.options import parse_model
from simstudy.numeric.differences import from_values
from tests.support.generalized import MODELS, Plain, errors, example, fitted, frame_of

ONLY = np.zeros(1, np.int64)


def inside(design, fits):
    """Near the estimates, but off every boundary."""
    usual = {"variance": 0.6, "correlation": 0.3, "positive": 2.5}
    pairs = zip(design.parameters, fits.estimate[0], strict=True)
    return np.array([usual.get(parameter.kind, value + 0.05) for parameter, value in pairs])


@pytest.mark.parametrize(("kind", "random"), [m for m in MODELS if m[1] != "crossed"])
def test_quadrature_equals_brute_force_unit_by_unit(kind, random):
    model, batch = example(kind, random, clusters=9, nagq=25)
    design, fits = fitted(model, batch)
    values, likelihood = inside(design, fits), fits.likelihood()
    expected = Plain(model["family"], design, values).by_unit()
    found = likelihood.by_unit(ONLY, values[None])[0]
    assert np.sort(found) == pytest.approx(np.sort(expected), abs=1e-5)
    assert likelihood(ONLY, values[None])[0] == pytest.approx(expected.sum(), abs=1e-5)


@pytest.mark.parametrize(("kind", "random"), [m for m in MODELS if m[1] != "none"])
def test_laplace_equals_its_dense_twin(kind, random):
    model, batch = example(kind, random, clusters=10, method="laplace")
    design, fits = fitted(model, batch)
    values = inside(design, fits)
    expected, _, _ = Plain(model["family"], design, values).laplace()
    assert fits.likelihood()(ONLY, values[None])[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("nodes", [1, 2, 5])
@pytest.mark.parametrize(("kind", "random"), MODELS)
def test_the_estimates_maximise_the_likelihood_and_the_errors_are_its_curvature(
    kind, random, nodes
):
    nodes = 1 if random == "crossed" else nodes
    _, fits = fitted(*example(kind, random, clusters=40, nagq=nodes))
    assert fits.ending[0] == Ending.CONVERGED
    se, likelihood = errors(fits), fits.likelihood()
    in_errors = from_values(lambda sets, z: likelihood(sets, fits.estimate + z * se), step=0.01)
    value, gradient, hessian = in_errors(ONLY, 0 * se)
    assert value == pytest.approx(fits.loglik, abs=1e-7)
    assert np.abs(gradient).max() < 1e-3
    expected = fits.covariance[0] / se / se.T
    assert np.linalg.inv(-hessian[0]) == pytest.approx(expected, abs=2e-3)


def away_from_the_maximum(kind, random):
    model, batch = example(kind, "slope")
    model["formula"] = model["formula"].replace("(1 + x | id)", random)
    spec = parse_model(model)
    rows = FAMILIES[spec.family].rows(design := build_design(spec, batch))
    problem = Problem(rows, RandomPart(design, category_prefixes(spec, design), rows))
    return problem, np.linspace(0.3, 1.4, len(problem.kinds))[None]


SHAPES = [
    *[(kind, "(1 | id)") for kind in ("binary", "trials", "poisson", "negbin", "multinomial")],
    ("binary", "(1 + x | id)"),
    ("binary", "(1 + x || id)"),
    ("binary", "cs(1 + x | id)"),
    ("binary", "(1 | id/visit)"),
    ("poisson", "(1 + x | id) + (1 | id:visit)"),
]


@pytest.mark.parametrize("nodes", [1, 2, 7])
@pytest.mark.parametrize(("kind", "random"), SHAPES)
def test_the_derivatives_are_those_of_the_value_away_from_the_maximum(kind, random, nodes):
    problem, point = away_from_the_maximum(kind, random)
    objective = partial(problem.integral(by_rule=True).derivatives, nodes=nodes)
    found, expected = objective(ONLY, point), from_values(lambda *at: objective(*at).value, 1e-3)
    _, gradient, hessian = expected(ONLY, point)
    assert found.gradient == pytest.approx(gradient, abs=1e-5 * np.abs(hessian).max())
    assert np.tril(found.hessian) == pytest.approx(
        np.tril(hessian), abs=1e-5 * np.abs(hessian).max()
    )


@pytest.mark.parametrize(("kind", "random"), SHAPES)
def test_packed_and_single_blocks_agree_away_from_the_maximum(kind, random):
    problem, point = away_from_the_maximum(kind, random)
    both = (integral.Integral(problem.rows, problem.random, packed) for packed in (False, True))
    parts = (each.derivatives(ONLY, point, 1) for each in both)
    for found, expected, tolerance in zip(*parts, (1e-9, 1e-7, 1e-4), strict=True):
        found, expected = (np.tril(a) if a.ndim == 3 else a for a in (found, expected))
        assert found == pytest.approx(expected, abs=tolerance * np.abs(expected).max())


@pytest.mark.parametrize(
    ("random", "variance"), [("intercept", 1), ("intercept", 16), ("nested", 2), ("slope", 1)]
)
def test_more_nodes_would_not_change_the_default(random, variance):
    model, batch = example("binary", random, variance, clusters=40, sets=range(6))
    chosen, finest = fitted(model, batch)[1], fitted(model | {"nagq": 61}, batch)[1]
    assert chosen.loglik == pytest.approx(finest.loglik, abs=1e-3)
    assert np.abs((chosen.estimate - finest.estimate) / errors(finest)).max() < 0.01
    assert errors(chosen) == pytest.approx(errors(finest), rel=0.005)


@pytest.mark.parametrize("random", ["(1 + x | id)", "(1 | id/visit)"])
@pytest.mark.parametrize("short", [0, 9e-5])
def test_three_nodes_serve_an_effect_without_variance(monkeypatch, random, short):
    problem, point = away_from_the_maximum("poisson", random)
    point[0, -1] = short
    found = problem.integral(by_rule=True).derivatives(ONLY, point, 11)
    monkeypatch.setattr(integral, "IDLE", 0)
    for part, expected in zip(
        found, problem.integral(True).derivatives(ONLY, point, 11), strict=True
    ):
        assert part == pytest.approx(expected, rel=1e-8, abs=1e-7)


def test_a_flat_likelihood_has_the_errors_of_its_very_maximum(monkeypatch):
    model, batch = example("binary", "slope", 0, clusters=8, sets=range(300), nagq=7)
    found = fitted(model, batch)[1]
    monkeypatch.setattr(refine, "FINE", 1e-12)
    expected = fitted(model, batch)[1]
    usable = expected.ending <= Ending.BOUNDARY
    assert errors(found)[usable, :3] == pytest.approx(errors(expected)[usable, :3], rel=0.005)


def test_a_spread_that_runs_away_is_not_refined_but_one_that_falls_back_is():
    model, batch = example("binary", "intercept", 60, clusters=10, sets=range(300))
    found = fitted(model, batch)[1]
    coarse, finest = (fitted(model | {"nagq": nodes}, batch)[1] for nodes in (11, 201))
    stopped = (found.ending == Ending.SEPARATION) & (found.nodes == 11)
    assert stopped.sum() > 10
    assert (finest.ending[stopped] == Ending.SEPARATION).mean() > 0.85
    assert ((coarse.ending == Ending.SEPARATION) & (found.ending == Ending.CONVERGED)).any()


def test_cells_whose_weights_find_no_room_give_the_same_fit(monkeypatch):
    model, batch = example("binary", "nested", nagq=5)
    expected = fitted(model, batch)[1]
    monkeypatch.setattr(integral, "nodes_for", lambda *sizes: nodes_for(*sizes)._replace(room=3))
    np.testing.assert_array_equal(fitted(model, batch)[1].estimate, expected.estimate)


@pytest.mark.parametrize("random", ["intercept", "slope", "nested", "crossed"])
def test_predicted_effects_are_the_modes_with_their_curvature(random):
    design, fits = fitted(*example("binary", random, 2, clusters=30, method="laplace"))
    _, mode, curvature = Plain("binomial", design, fits.estimate[0]).laplace()
    plain, covariance, start = (
        Plain("binomial", design, fits.estimate[0]),
        np.linalg.inv(curvature),
        0,
    )
    for term, loading, found in zip(
        design.random, plain.loadings, fits.predict_effects(), strict=True
    ):
        root = np.linalg.lstsq(term.effects.values.T, loading[:, 0])[0]
        turn = np.kron(np.eye(term.group.counts[0]), root)
        own, start = slice(start, start + len(turn)), start + len(turn)
        assert found.estimate.ravel() == pytest.approx(turn @ mode[own], abs=1e-5)
        variances = np.diag(turn @ covariance[own, own] @ turn.T)
        assert found.se.ravel() == pytest.approx(np.sqrt(variances), abs=1e-5)


@pytest.mark.parametrize("theta", [0.05, 3, 1e4, np.inf])
def test_the_negative_binomial_holds_for_small_and_huge_counts(theta):
    model, frame = frame_of("negbin", "none")
    frame["y"] = np.rint(np.geomspace(1, 1e5, len(frame))) - 1
    design, fits = fitted(model, frame)
    values, mean = np.array([[5.0, 0.0, 0.0, theta]]), np.exp(5 + design.offset)
    law = stats.poisson(mean) if np.isinf(theta) else stats.nbinom(theta, theta / (theta + mean))
    found = fits.likelihood().by_unit(ONLY, values)[0]
    assert found == pytest.approx(law.logpmf(design.outcome), rel=1e-9, abs=1e-9)
    assert FAMILIES["poisson"].rows(design).tallies[0] == pytest.approx(
        -gammaln(design.outcome + 1)
    )


@pytest.mark.parametrize(
    ("kind", "random", "name", "value"),
    [
        ("binary", "intercept", "var(Intercept|id)", -0.1),
        ("binary", "slope", "cor(Intercept,x|id)", 1.2),
        ("ordinal", "intercept", "threshold[2]", 9.0),
        ("negbin", "intercept", "theta", -1.0),
        ("poisson", "intercept", "x", 1e6),
        ("poisson", "crossed", "x", 1e6),
    ],
)
def test_impossible_values_have_no_likelihood_and_spoil_no_others(kind, random, name, value):
    design, fits = fitted(*example(kind, random))
    values = np.tile(inside(design, fits), (3, 1))
    before = fits.likelihood()(ONLY, values[:1])[0]
    values[1, [parameter.name for parameter in design.parameters].index(name)] = value
    found = fits.likelihood()(ONLY.repeat(3), values)
    assert found[1] < -1e100
    assert found[[0, 2]] == pytest.approx(before, abs=1e-7)
