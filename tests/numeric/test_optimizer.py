import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der, rosen_hess

from simstudy.numeric.differences import from_values
from simstudy.numeric.optimizer import Derivatives, maximize

STARTS = np.random.default_rng(1).uniform(-3, 3, size=(20, 3))


def valley(_, points):
    return Derivatives(*(-np.array([f(x) for x in points]) for f in (rosen, rosen_der, rosen_hess)))


@pytest.mark.parametrize(
    "objective",
    [
        valley,
        from_values(lambda *at: valley(*at).value, step=1e-5),
    ],
)
def test_finds_the_top_of_a_curved_valley(objective):
    optimum = maximize(objective, STARTS)
    assert optimum.converged.all()
    np.testing.assert_allclose(optimum.point + optimum.step, 1, atol=1e-6)
    np.testing.assert_allclose(optimum.hessian[0], -rosen_hess(np.ones(3)), rtol=1e-3, atol=1e-2)


def test_a_problem_alone_takes_the_same_path():
    together, alone = maximize(valley, STARTS), maximize(valley, STARTS[7:8])
    assert (together.point[7] == alone.point[0]).all()
    assert together.passes[7] == alone.passes[0]


def test_leaves_a_saddle_and_reaches_a_boundary_along_a_flat_direction():
    best_variance = np.array([2.0, -1.0])

    def closeness(sets, points):
        return -((points[:, 0] ** 2 - best_variance[sets]) ** 2)

    optimum = maximize(from_values(closeness), np.array([[0.0, 0.0], [1.0, 0.0]]))
    assert optimum.converged.all()
    np.testing.assert_allclose(optimum.point[:, 0] ** 2, [2, 0], atol=1e-5)


def test_the_last_step_stays_on_a_flat_curved_ridge():
    """As where two entries of a factor count only through the sum of their squares."""

    def ring(_, points):
        excess, slope = (points**2).sum(axis=1) - 1, 1e-7 * np.array([1.0, 0.0])
        outer = points[:, :, None] * points[:, None]
        hessian = -8 * outer - 4 * excess[:, None, None] * np.eye(2)
        return Derivatives(
            points @ slope - excess**2, slope - 4 * excess[:, None] * points, hessian
        )

    angles = np.linspace(0.1, 3, 20)
    starts = (1 + 1e-7) * np.c_[np.cos(angles), np.sin(angles)]
    found = maximize(ring, starts, tolerance=1e-6).stepped()
    assert found.converged.all()
    np.testing.assert_allclose((found.point**2).sum(axis=1), 1, atol=1e-3)


def test_an_unbounded_or_impossible_problem_ends_unconverged():
    slope = np.array([1.0, np.nan])
    optimum = maximize(from_values(lambda sets, x: slope[sets] * x[:, 0], 1.0), np.zeros((2, 1)))
    assert not optimum.converged.any()
    assert optimum.passes.tolist() == [200, 1]


def test_a_step_gains_most_of_what_its_radius_allows():
    """Against points all round the circle, for quadratics with saddles, bowls and no slope."""
    rng = np.random.default_rng(0)
    roots, scales = rng.normal(size=(200, 2, 2)), 10.0 ** rng.integers(-2, 6, (200, 1))
    hessians = (roots + roots.mT) * scales[..., None]
    gradients = rng.normal(size=(200, 2)) * scales * rng.choice([0, 1e-3, 1, 100], (200, 1))

    def quadratic(sets, points):
        bent = (hessians[sets] @ points[..., None])[..., 0]
        value = ((gradients[sets] + bent / 2) * points).sum(axis=-1)
        return Derivatives(value, gradients[sets] + bent, hessians[sets])

    angles = np.linspace(0, 2 * np.pi, 500)[:, None]
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    highest = quadratic(np.arange(200), circle).value.max(axis=0)
    found = maximize(quadratic, np.zeros((200, 2)), max_passes=2)
    assert (np.linalg.norm(found.point, axis=1) <= 1.1).all()
    assert (found.value >= np.maximum(0.5 * highest, 0)).all()


def test_no_step_is_longer_than_the_largest_radius():
    rising = from_values(lambda _, x: x[:, 0], 1.0)
    found = maximize(rising, np.zeros((1, 1)), largest_radius=1, max_passes=11)
    assert 7.5 <= found.point[0, 0] <= 11
