import numpy as np
import pytest

from simstudy.fit.random_effects import exact_limits, named_matrices, nearest_edges
from simstudy.model.structures import RANDOM_STRUCTURES, RESIDUAL_STRUCTURES, form_of
from simstudy.model.structures.structure import of_kind
from simstudy.numeric.complex_step import slopes

FORMS = [(name, False) for name in RANDOM_STRUCTURES] + [(n, True) for n in RESIDUAL_STRUCTURES]


@pytest.fixture(params=FORMS, ids=str)
def form(request):
    return form_of(request.param[0], 4, request.param[1])


@pytest.fixture
def points(form):
    return np.random.default_rng(1).normal(size=(6, form.size))


def test_any_point_gives_a_valid_matrix_of_the_structure(form, points):
    matrices = form.matrix(points)
    assert np.linalg.eigvalsh(matrices).min() > 0
    np.testing.assert_allclose(
        named_matrices(form, form.structure.values(matrices)), matrices, atol=1e-12
    )


def test_each_edge_is_singular(form, points):
    for column in np.flatnonzero(of_kind(form.kinds, "sa")):
        moved = points.copy()
        moved[:, column] = nearest_edges(points, form.kinds)[:, column]
        smallest = np.linalg.eigvalsh(form.matrix(moved))[:, 0]
        np.testing.assert_allclose(smallest, 0, atol=1e-12)


def test_pull_back_is_the_chain_rule(form, points):
    gradient = np.random.default_rng(2).normal(size=(6, 4, 4))
    gradient += gradient.mT
    expected = (slopes(form.matrix, points) * gradient).sum((-2, -1)).T
    np.testing.assert_allclose(form.pull_back(points, gradient), expected, atol=1e-11)


def test_near_recovers_an_ordinary_matrix(form):
    matrix = form.matrix(form.usual[None])
    np.testing.assert_allclose(np.diag(matrix[0]), 1)
    if form.structure.pattern != "toeplitz":
        np.testing.assert_allclose(form.matrix(form.near(matrix)), matrix, atol=1e-12)


def test_impossible_correlations_give_nan():
    values = np.array([[1, 1, 1, 0.9, 0.9, -0.9], [1, 0, 1, np.nan, 1, np.nan]])
    matrices = named_matrices(form_of("un", 3), values)
    assert np.isnan(matrices[0]).all()
    np.testing.assert_array_equal(matrices[1], [[1, 0, 1], [0, 0, 0], [1, 0, 1]])


def test_only_a_boundary_fit_has_a_near_limit_made_exact():
    near = np.array([[1 - 2e-11, -1 + 1e-15, 0.999]] * 2)
    found = exact_limits(near, np.array([[True], [False]]))
    np.testing.assert_array_equal(found, [[1, -1, 0.999], [1 - 2e-11, -1, 0.999]])
