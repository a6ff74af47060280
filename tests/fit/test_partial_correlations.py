from itertools import combinations

import numpy as np
import pytest

from simstudy.fit.partial_correlations import conditioning, from_partial, to_partial
from simstudy.model.parameters import Kind, Parameter

EFFECTS = ["a", "b", "c", "scale.a", "scale.b"]


@pytest.mark.parametrize(
    ("leading", "order"), [((), [0, 1, 2, 3, 4]), (("c", "scale.a"), [2, 3, 0, 1, 4])]
)
@pytest.mark.parametrize("held", [[], [(0, 2), (1, 2), (3, 4)]])
def test_they_match_the_inverse_matrix_and_lead_back(leading, order, held):
    pairs = [pair for pair in combinations(range(5), 2) if pair not in held]
    parameters = [Parameter("", Kind.CORRELATION, "id", (EFFECTS[a], EFFECTS[b])) for a, b in pairs]
    plain, matrix = np.random.default_rng(0).uniform(-0.4, 0.4, len(pairs)), np.eye(5)
    matrix[*np.transpose(pairs)] = matrix.T[*np.transpose(pairs)] = plain
    steps, values = (
        conditioning(parameters, Parameter("", Kind.CORRELATION, "id", leading)),
        plain[:, None].copy(),
    )
    to_partial(values, steps)
    for pair, found in zip(pairs, values[:, 0], strict=True):
        kept = [*pair, *order[: min(map(order.index, pair))]]
        inverse = np.linalg.inv(matrix[np.ix_(kept, kept)])
        assert found == pytest.approx(-inverse[0, 1] / np.sqrt(inverse[0, 0] * inverse[1, 1]))

    moved = values + 1e-7 * np.eye(len(pairs))
    from_partial(moved, steps)
    jacobian = from_partial(values, steps)
    np.testing.assert_allclose(values[:, 0], plain)
    np.testing.assert_allclose(jacobian, np.linalg.det((moved - values) / 1e-7), rtol=1e-5)
